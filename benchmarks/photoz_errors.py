"""Do the default priors and the null test allow for wrong redshifts? On mocks of 25 square degrees.

Run as `python benchmarks/photoz_errors.py`, with or without mpiexec. Each mock holds one HOD from z = 0.3 to
1.4, with stated errors of 0.03 (1 + z), and is spoilt in three ways. The bin 0.6 < z < 0.85 is fitted by
default, and as if its n(z) were exact and it had no interlopers. 1.1 < z < 1.35 serves for its null test.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from mock_field import COSMOLOGY, HOD, SAMPLE, fit_with, options, over_mocks, print_table, video_recipe

from mpihod.core.arrays import FloatArray, random_stream
from mpihod.hod.settings import PriorSetting
from mpihod.io.catalogue import Catalogue
from mpihod.likelihood.problem import FitProblem
from mpihod.mocks.lognormal import uniform_positions
from mpihod.mocks.recipe import MockRecipe
from mpihod.mocks.survey import draw_catalogue, observed_redshifts
from mpihod.mocks.trials import MockFit, coverages
from mpihod.statistics.measuring import measure_survey
from mpihod.statistics.null_test import LEAK, with_null_test
from mpihod.statistics.plan import plan_counts
from mpihod.statistics.settings import DensitySettings
from mpihod.survey.randoms.own import footprint_of
from mpihod.survey.samples import make_survey
from mpihod.survey.settings import Box, FieldSettings
from mpihod.survey.tracer import NullTest, Selection

Z_ERROR, SPOILT_SHARE, UNDERSTATED = 0.03, 0.1, 0.3
BOX = Box(ra_deg=(36, 41), dec_deg=(-2.5, 2.5))
FIELD = FieldSettings(box=BOX, z_error=Z_ERROR, n_randoms=1_000_000)
SLABS = {(0.3, 1.05): 0.73, (1.05, 1.4): 1.22}  # the redshift of the haloes in each
SELECTIONS = Selection(name=SAMPLE, z=(0.6, 0.85)), Selection(name="far", series=1, z=(1.1, 1.35))
KINDS = ("clean", "10% outliers", "errors understated by 30%", "10% interlopers")
EXACT = {"nz_shift": 0.0, "nz_stretch": 1.0, "outlier_fraction": 0.0}
STATED = {"contamination": (0.05, 0.15)}
SPOILT_MOCKS_FITTED_AS_EXACT = 4  # enough to show how far off those fits are
QUANTITIES = ("bias", "f_sat", "log_m_min", "log_m1", "alpha")


class Outcome(NamedTuple):
    default: MockFit
    exact: MockFit | None
    null_test: NullTest | None
    is_flagged: bool


def true_galaxies(recipe: MockRecipe, name: str) -> Catalogue:
    rng, slabs = random_stream(recipe.seed, name, "field"), []
    for z_range, z in SLABS.items():
        population = replace(replace(recipe, z=z).population({SAMPLE: HOD}), z_range=z_range)
        slabs.append(draw_catalogue(population, footprint_of(FIELD), 0, rng))
    return Catalogue.joined(slabs)


def observed(galaxies: Catalogue, kind: str, rng: np.random.Generator) -> Catalogue:
    """Outliers land anywhere in the catalogue's range. Interlopers have the redshifts of the galaxies."""
    assert galaxies.z is not None
    ra_deg, dec_deg = galaxies.ra_deg, galaxies.dec_deg
    z = observed_redshifts(galaxies.z, Z_ERROR / (1 - UNDERSTATED * (kind == KINDS[2])), rng)
    if kind == KINDS[1]:
        z = np.where(rng.random(len(z)) < SPOILT_SHARE, rng.uniform(min(SLABS)[0], max(SLABS)[1], len(z)), z)
    if kind == KINDS[3]:
        count = round(len(z) * SPOILT_SHARE / (1 - SPOILT_SHARE))
        ra_deg, dec_deg = np.hstack([[ra_deg, dec_deg], uniform_positions(BOX, count, rng)])
        z = np.append(z, rng.choice(z, count))
    return Catalogue(ra_deg, dec_deg, z=z)


def outcome(recipe: MockRecipe, galaxies: Catalogue, kind: str, number: int) -> Outcome:
    """All kinds share one field, and the noise of its redshifts."""
    name, clustering, seed = f"photo-z errors {number}", recipe.clustering, recipe.seed
    catalogue = observed(galaxies, kind, random_stream(seed, name, "redshifts"))
    survey = make_survey(SELECTIONS, [(FIELD, footprint_of(FIELD), catalogue)])
    tracers, flags = with_null_test(survey, {sample: {} for sample in survey.tracers}, COSMOLOGY)
    survey = replace(survey, tracers=tracers)
    plan = plan_counts(survey, [(SAMPLE,)], clustering, COSMOLOGY, seed, name)
    measured = measure_survey(
        plan, survey, {}, lambda _: clustering, lambda _: DensitySettings(), COSMOLOGY, seed
    )

    def fit(priors: Mapping[str, PriorSetting]) -> MockFit:
        problem = FitProblem.of(replace(recipe.setup, priors=priors), *measured)
        return fit_with(problem, recipe.truths({SAMPLE: HOD}), seed, name)

    return Outcome(
        fit(STATED if kind == KINDS[3] else {}),
        fit(EXACT) if kind == KINDS[0] or number < SPOILT_MOCKS_FITTED_AS_EXACT else None,
        tracers[SAMPLE].null_test,
        any(LEAK in labels for labels in flags.values()),
    )


def study(recipe: MockRecipe, number: int) -> dict[str, Outcome]:
    galaxies = true_galaxies(recipe, f"photo-z errors {number}")
    return {kind: outcome(recipe, galaxies, kind, number) for kind in KINDS}


def mean_cell(values: FloatArray, digits: int = 2) -> str:
    return f"{values.mean():+.{digits}f} ± {values.std(ddof=1) / np.sqrt(len(values)):.{digits}f}"


def print_offsets(mocks: list[dict[str, Outcome]]) -> None:
    heads = [f"{quantity}, {fit}" for quantity in QUANTITIES[:2] for fit in ("default", "exact n(z)")]
    rows = [["Mock", *heads, "Flagged", "Leak (σ)", "Its scatter", "Prior of outlier_fraction"]]
    for kind in KINDS:
        default, exact, tests, flagged = zip(*(mock[kind] for mock in mocks), strict=True)
        offsets = [
            coverages(fits)[quantity].offsets
            for quantity in QUANTITIES[:2]
            for fits in (default, list(filter(None, exact)))
        ]
        sigmas, mean, error = np.transpose(
            [(test.sigmas, test.outlier_fraction, test.outlier_fraction_err) for test in tests]
        )
        of_test = [mean_cell(sigmas), f"{sigmas.std(ddof=1):.2f}", f"{mean.mean():.3f} ± {error.mean():.3f}"]
        rows.append([kind, *map(mean_cell, offsets), str(sum(flagged)), *of_test])
    fits = [fit for mock in mocks for of_kind in mock.values() for fit in of_kind[:2] if fit]
    print_table(
        f"The median less the truth, in σ, over {len(mocks)} mocks. Of {len(fits)} fits, "
        f"{sum(fit.converged for fit in fits)} converged, and "
        f"{sum(bool(fit.failure) for fit in fits)} were refused",
        rows,
    )


def print_cost(clean: list[Outcome]) -> None:
    rows = [["Quantity", "Mean move (σ)", "R.m.s. move (σ)", "Error, default", "Error, exact n(z)", "Ratio"]]
    for quantity in QUANTITIES:
        (median, sigma), (exact_median, exact_sigma) = (
            np.transpose([(fit.samples[0][quantity].median, fit.samples[0][quantity].sigma) for fit in fits])
            for fits in ([mock.default for mock in clean], [mock.exact for mock in clean])
        )
        move = (median - exact_median) / sigma
        errors = [f"{np.median(values):.3g}" for values in (sigma, exact_sigma, sigma / exact_sigma)]
        rows.append([quantity, mean_cell(move), f"{np.sqrt(np.mean(move**2)):.2f}", *errors])
    print_table("On clean mocks, the default against the fit with an exact n(z), in the default's σ", rows)


def main() -> None:
    given = options(__doc__, mocks=25)
    recipe = replace(video_recipe(given.seed), z=next(iter(SLABS.values())))
    mocks = over_mocks(lambda number: study(recipe, number), given.mocks, given.keep)
    print_offsets(mocks)
    print_cost([mock["clean"] for mock in mocks])


if __name__ == "__main__":
    main()
