"""How well jobs/hizels-reproduction.toml recovers the truth, with the default methods and priors.

Run as `python benchmarks/hizels_mocks.py [--mocks 200]`. It exits with 1 unless the mean of the HOD's bias is
within 15% of the truth. Only the seed changes between mocks. To save time, the job's fields get fewer randoms
and its sampler stops earlier, as set below. The fits see no planted group, since that is no part of the HOD.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel
from threadpoolctl import threadpool_limits

from mpihod.analysis.maps import MappedField, contrast_map, find_peaks
from mpihod.config.reading import read_job
from mpihod.config.schema import Job
from mpihod.core.arrays import random_stream
from mpihod.core.sphere import chord, unit_vectors
from mpihod.likelihood.problem import FitProblem
from mpihod.mocks.field import draw_field
from mpihod.parallel.store import Store
from mpihod.parallel.world import World
from mpihod.pipeline.fitting import fit_samples
from mpihod.pipeline.plan import cosmology_of, haloes_of, make_plan, setup_of
from mpihod.pipeline.publishing import gather_results, mock_truths
from mpihod.pipeline.running import measure
from mpihod.results.model import Results
from mpihod.simple_fits.fits import fit_linear_bias
from mpihod.survey.randoms.own import footprint_of

JOB = Path(__file__).parents[1] / "jobs" / "hizels-reproduction.toml"
RANDOMS, MIN_ESS, MAX_R_HAT = 20_000, 300, 1.1
FIRST_SEED = 10_001  # lower ones helped to choose the likelihood
TOLERANCE = 0.15
GROUP_MEMBERS = (8, 16)

Table = TypeVar("Table", bound=BaseModel)


def changed(settings: Table, **values: Any) -> Table:
    return settings.model_copy(update=values)


def run(job: Job) -> Results:
    assert job.mock
    quick = changed(
        job,
        mock=changed(job.mock, groups=()),
        fields=tuple(changed(field, n_randoms=RANDOMS) for field in job.fields),
        sampler=changed(job.sampler, min_ess=MIN_ESS, max_r_hat=MAX_R_HAT),
    )
    with tempfile.TemporaryDirectory() as folder, ExitStack() as locks:
        store = Store(Path(folder))
        plan = measure(make_plan(quick), store, World(), locks)
        fit_samples(plan, store, World())
        return gather_results(plan, store, mock_truths(plan, World()))


def biases(job: Job, results: Results) -> dict[str, tuple[float, ...]]:
    """Each fit's bias, with the ends of its 68% interval."""
    (sample,) = job.all_samples
    measurement = results.measurements[sample.name]
    lo, median, hi = results.posteriors[sample.name].interval("bias")
    found: dict[str, tuple[float, ...]] = {"HOD": (median, lo, hi)}
    for name, change in {
        "linear bias": {},
        "linear bias, without unseen_density": {"likelihood_without": ("unseen_density",)},
        "linear bias, without long_waves": {"likelihood_without": ("long_waves",)},
        "linear bias, gaussian": {"likelihood": "gaussian"},
        "linear bias, limber": {"projection": "limber"},
    }.items():
        problem = FitProblem.of(setup_of(job, [sample], changed(job.model, **change)), [measurement])
        found[name] = fit_linear_bias(problem, measurement["wtheta"]).estimates["bias"][:3]
    return found


def group_is_highest(job: Job, members: int) -> bool:
    """Whether the highest peak of the first field lies within the disc of the job's group."""
    assert (
        job.mock and job.mock.nz and job.mock.nz.z and job.report.overdensity and job.report.overdensity.fwhm
    )
    group, footprint = changed(job.mock.groups[0], members=members), footprint_of(job.fields[0])
    rng = random_stream(job.seed, "group")
    drawn, _ = draw_field(changed(job.mock, groups=(group,)), partial(haloes_of, job), footprint, 0, rng)
    galaxies, randoms = unit_vectors(drawn["ra"], drawn["dec"]), footprint.randoms(RANDOMS, rng)
    field = MappedField(
        galaxies, np.ones(len(galaxies)), unit_vectors(randoms.ra_deg, randoms.dec_deg), randoms.area_deg2
    )
    fwhm_deg = np.degrees(job.report.overdensity.fwhm / cosmology_of(job).comoving_distance(job.mock.nz.z))
    (peak,) = find_peaks(field, contrast_map(field, fwhm_deg), 1)
    offset = unit_vectors(peak.ra_deg, peak.dec_deg) - unit_vectors(group.ra_deg, group.dec_deg)
    return bool(np.linalg.norm(offset) < chord(group.radius_arcmin / 60))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mocks", type=int, default=200)
    parser.add_argument("--likelihood", choices=("lognormal", "gaussian"), default="lognormal")
    parser.add_argument("--no-maps", action="store_true", help="leave out the planted groups")
    options, job = parser.parse_args(), read_job(JOB)
    model = changed(
        job.model,
        projection="exact",
        integral_constraint="ratio",
        flat_f_sat=True,
        likelihood=options.likelihood,
    )
    job = changed(job, model=model, clustering=changed(job.clustering, errors="jackknife"))
    found, highest, counts, converged = defaultdict(list), defaultdict(list), [], 0
    for seed in range(FIRST_SEED, FIRST_SEED + options.mocks):
        results = run(seeded := changed(job, seed=seed))
        for name, interval in biases(job, results).items():
            found[name].append(interval)
        for members in () if options.no_maps else GROUP_MEMBERS:
            highest[members].append(group_is_highest(seeded, members))
        counts.append([field.n_selected for field in results.fields])
        converged += results.fits[0].converged
        print(f"seed {seed}: {counts[-1]} emitters, bias {found['HOD'][-1][0]:.2f}", file=sys.stderr)

    truth = results.truths[results.samples[0]]["bias"]
    print(f"{options.mocks} mocks of {np.mean(counts, axis=0).round()} emitters, with a bias of {truth:.3f}.")
    print(f"{converged} chains reached ESS {MIN_ESS} and R-hat {MAX_R_HAT}.\n")
    print(
        "| Fit | Mean bias | Offset | In σ | Scatter | Mean error | Truth in 68% interval |\n"
        + "|---" * 7
        + "|"
    )
    for name, intervals in found.items():
        bias, lo, hi = np.transpose(intervals)
        offsets = (bias - truth) / ((hi - lo) / 2)
        print(
            f"| {name} | {bias.mean():.2f} ± {bias.std() / np.sqrt(len(bias)):.2f} "
            f"| {bias.mean() / truth - 1:+.1%} "
            f"| {offsets.mean():+.2f} ± {offsets.std() / len(bias) ** 0.5:.2f} "
            f"| {bias.std():.2f} | {np.mean(hi - lo) / 2:.2f} "
            f"| {np.mean((lo < truth) & (truth < hi)):.0%} |"
        )
    for members, outcomes in highest.items():
        print(f"\nA group of {members} is the highest peak in {sum(outcomes)} of {len(outcomes)} maps.")
    return int(abs(np.mean(found["HOD"], axis=0)[0] / truth - 1) > TOLERANCE)


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
