"""Do the corrections for fibre assignment return the clustering, and the HOD, of the complete catalogue?

Run as `python benchmarks/fibres.py --case counts` or `--case fits`, with or without mpiexec. Each mock is
30 deg² of the galaxies in jobs/desi.toml, with its fibres.

`counts` sets w_p and ξ0 against the complete catalogue's, with the same randoms. `fits` takes each mock
through the default fit: with a θ cut and each galaxy's own completeness weight, as DESI does, and with no
correction at all.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from astropy.table import Table
from mock_field import SAMPLE, fit_with, options, over_mocks, print_fits, print_table

import mpihod
from mpihod.config.reading import read_job
from mpihod.core.arrays import FloatArray, random_stream
from mpihod.core.errors import InputError
from mpihod.counting.chunks import PairSums
from mpihod.io.catalogue import Catalogue, bits_set
from mpihod.likelihood.problem import FitProblem
from mpihod.mocks.fibres import ASSIGNMENTS, assign_fibres
from mpihod.mocks.field import draw_field
from mpihod.mocks.population import slab_populations
from mpihod.mocks.recipe import MockRecipe
from mpihod.mocks.trials import MockFit
from mpihod.pipeline.plan import cosmology_of, haloes_of, setup_of
from mpihod.statistics.measuring import CountedBlock, estimate_block
from mpihod.statistics.plan import plan_counts
from mpihod.statistics.settings import ClusteringSettings
from mpihod.survey.fibres.collisions import find_collisions
from mpihod.survey.fibres.weights import PairWeights, angular_upweights
from mpihod.survey.footprint import REDSHIFT, Footprint
from mpihod.survey.guards.verdicts import refuse_unreliable_density
from mpihod.survey.randoms.own import footprint_of, footprint_of_randoms
from mpihod.survey.samples import make_survey
from mpihod.survey.tracer import Selection

JOB = read_job(Path(__file__).parents[1] / "jobs" / "desi.toml")
FIELD, COSMOLOGY, Z_BIN = JOB.fields[0], cosmology_of(JOB), JOB.samples[0].z
MEDIAN_Z = slab_populations(JOB.mock, partial(haloes_of, JOB))[0].haloes.z
COUNTED = ClusteringSettings(
    statistics=("wp", "multipoles"),
    rp=(0.1, 12.8),
    s=(0.1, 12.8),
    ells=(0,),
    pi_max=40,
    bins=7,
    errors="poisson",
    patches=1,
)
RANDOMS, ASSIGNMENTS_PER_MOCK, MOCKS_WITHOUT = 250_000, 6, 12


def targets_of(seed: int, number: int) -> Table:
    rng = random_stream(seed, "fibres", number)
    targets = Table(draw_field(JOB.mock, partial(haloes_of, JOB), footprint_of(FIELD), 0.0, rng)[0])
    targets["inverse_chance"] = (ASSIGNMENTS + 1) / (
        1 + bits_set(np.array(targets["bitweights"]).view(np.uint64))
    )
    return targets


@cache
def _shared_random_pairs() -> dict[str, PairSums]:
    """By statistic. Every mock has the same randoms and patches, so the first one's RR serves all."""
    return {}


@cache
def _sky() -> Footprint:
    """With weights, as DESI's have, so that they keep their redshifts whatever the galaxies' weights do."""
    rng, near_and_far = random_stream(0, "randoms"), COSMOLOGY.comoving_distance(Z_BIN)
    randoms = footprint_of(FIELD).randoms(RANDOMS, rng)
    z = COSMOLOGY.redshift_at(rng.uniform(*near_and_far**3, RANDOMS) ** (1 / 3))
    return footprint_of_randoms(
        "randoms",
        randoms.ra_deg,
        randoms.dec_deg,
        np.ones(RANDOMS),
        {REDSHIFT: z},
        area_deg2=randoms.area_deg2,
    )


def clustering_of(galaxies: Catalogue, weights: PairWeights | None) -> FloatArray:
    """w_p and ξ0, of shape (statistic, bin)."""
    survey = make_survey([Selection(name=SAMPLE, z=Z_BIN)], [(FIELD, _sky(), galaxies)])
    survey = replace(survey, fields=(replace(survey.fields[0], pair_weights=weights),))
    plan = plan_counts(survey, [(SAMPLE,)], COUNTED, COSMOLOGY, 0, n_randoms={FIELD.name: RANDOMS})
    assert not plan.regions[0].shuffled, "or the shared RR would be of other randoms"
    rr_keys, rr = (
        {block.statistic: block.fields[0].terms["rr"] for block in plan.blocks},
        _shared_random_pairs(),
    )
    known = {rr_keys[statistic]: sums for statistic, sums in rr.items()}
    sums = (
        replace(plan, terms={key: term for key, term in plan.terms.items() if key not in known}).count()
        | known
    )
    rr |= {statistic: sums[key] for statistic, key in rr_keys.items()}
    return np.array([estimate_block(CountedBlock(block, sums, COUNTED, 0)).values for block in plan.blocks])


def counts_of(seed: int, number: int) -> tuple[dict[str, FloatArray], dict[str, bool]]:
    """The clustering, as a mean over several assignments of the targets, and whether collisions are found."""
    targets, rng = targets_of(seed, number), random_stream(seed, "assignments", number)
    complete = Catalogue(targets["ra"], targets["dec"], z=targets["z"])
    cases = defaultdict(list, {"complete": [clustering_of(complete, None)]})
    for repeat in range(ASSIGNMENTS_PER_MOCK):
        has_fibre, words = assign_fibres(JOB.mock.fibres, complete.ra_deg, complete.dec_deg, rng)
        bits, weights = words.view(np.uint64), PairWeights(ASSIGNMENTS)
        inverse_chance = (ASSIGNMENTS + 1) / (1 + bits_set(bits))
        galaxies = replace(complete, bits=bits, weight=inverse_chance).subset(has_fibre, "no fibre")
        upweighted = PairWeights(ASSIGNMENTS, angular_upweights(complete, galaxies, weights))
        cases["pair weights and upweighting"].append(clustering_of(galaxies, upweighted))
        if not repeat and number < MOCKS_WITHOUT:
            cases["pair weights alone"].append(clustering_of(galaxies, weights))
            cases["each galaxy's own weight"].append(clustering_of(galaxies, None))
    guarded = {
        "complete": (complete, None),
        "pair weights and upweighting": (galaxies, upweighted),
        "no correction": (complete.subset(has_fibre, "no fibre"), None),
    }
    return {name: np.mean(values, axis=0) for name, values in cases.items()}, {
        name: bool(find_collisions(rows, 0, _sky(), weights, 0)) for name, (rows, weights) in guarded.items()
    }


def print_ratios(results: Sequence[dict[str, FloatArray]]) -> None:
    """Each is the ratio of two means over the mocks, with its standard error."""
    edges = np.geomspace(*COUNTED.rp, COUNTED.bins + 1)
    for row, title in enumerate(("w_p", "ξ0")):
        table = [
            ["Over the complete catalogue's", "Mocks", *(f"from {edge:g}" for edge in edges[:-1]), "Mean"]
        ]
        for name in list(results[0])[1:]:
            values, complete = np.swapaxes(
                [[mock[name][row], mock["complete"][row]] for mock in results if name in mock], 0, 1
            )
            ratio = values.mean(axis=0) / complete.mean(axis=0)
            offsets = (values - ratio * complete) / complete.mean(axis=0)
            errors = np.column_stack([offsets, offsets.mean(axis=1)]).std(axis=0, ddof=1) / np.sqrt(
                len(values)
            )
            cells = (
                f"{mean:.3f} ± {error:.3f}"
                for mean, error in zip([*ratio, ratio.mean()], errors, strict=True)
            )
            table.append([name, str(len(values)), *cells])
        print_table(title, table)


def fits_of(seed: int, number: int) -> dict[str, MockFit]:
    targets = targets_of(seed, number)
    galaxies = targets[targets["assigned"]]
    cases = {
        "θ cut": {"theta_min_deg": 0.05, "weight": galaxies["inverse_chance"], "weights": "counts"},
        "No correction": {},
    }
    setup = setup_of(JOB, [])
    selection = Selection(name=SAMPLE, z=Z_BIN)
    truths = MockRecipe(setup, (selection,), (), JOB.clustering, MEDIAN_Z, seed).truths(
        {SAMPLE: JOB.mock.parameters}
    )

    def fit(keys: dict) -> MockFit:
        try:
            (measured,) = mpihod.measure(
                *(galaxies[name] for name in ("ra", "dec", "z")),
                COSMOLOGY,
                z_error=0,
                samples=[{"name": SAMPLE, "z": Z_BIN}],
                footprint={"box": FIELD.box},
                seed=number,
                **JOB.clustering.model_dump(exclude_defaults=True) | keys,
            ).measurements.values()
            refuse_unreliable_density(SAMPLE, measured.flags)
        except InputError as error:
            return MockFit(failure=str(error))
        return fit_with(FitProblem.of(setup, [measured]), truths, seed, str(number))

    return {name: fit(keys) for name, keys in cases.items()}


def main() -> None:
    given = options(__doc__, mocks=30, case="counts")
    if given.case == "fits":
        results = over_mocks(partial(fits_of, given.seed), given.mocks, given.keep)
        for name in results[0]:
            print_fits(name, [of_mock[name] for of_mock in results])
    else:
        clustering, alarms = zip(
            *over_mocks(partial(counts_of, given.seed), given.mocks, given.keep), strict=True
        )
        print_ratios(clustering)
        for name in alarms[0]:
            print(f"Collisions are found in {sum(mock[name] for mock in alarms)} of {len(alarms)}: {name}.")


if __name__ == "__main__":
    main()
