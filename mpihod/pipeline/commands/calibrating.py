"""The `calibrate` command: test a job's error bars on mock surveys of its own fit."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from mpihod.config.schema import FEWEST_MOCKS
from mpihod.core.arrays import random_stream
from mpihod.core.errors import InputError
from mpihod.core.settings import MAX_REALISATIONS
from mpihod.mocks.recipe import from_posterior
from mpihod.mocks.trials import MockFit, coverages, fit_to_mock
from mpihod.parallel.store import Store, Task
from mpihod.parallel.world import World, announce
from mpihod.pipeline import running
from mpihod.pipeline.checking import check_mocks_can_hold_fits
from mpihod.pipeline.fitting import fit_samples
from mpihod.pipeline.mocking import MockedFit, mock_tasks, mocked_fits, run_mocks
from mpihod.pipeline.outputs import CALIBRATION, Outputs, calibration_files
from mpihod.pipeline.plan import FitTask, Plan
from mpihod.report.calibration import Calibration, SampleCalibration, closing_words, write_calibration


def run_calibration(job_file: Path, folder: Path, mocks: int | None, world: World) -> int:
    """Returns the exit status."""
    plan, store = running.checked_plan(job_file, folder, world), Store(folder)
    job = plan.job
    count = job.calibrate.mocks if mocks is None else mocks
    if not FEWEST_MOCKS <= count <= MAX_REALISATIONS:
        raise InputError(f"--mocks {mocks}: give a number from {FEWEST_MOCKS} to {MAX_REALISATIONS:,}.")
    if not _fits_to_calibrate(plan):
        raise InputError(
            f'{job_file} has nothing to calibrate. That takes [[samples]], and "hod" in model.fit.'
        )
    check_mocks_can_hold_fits(_fits_to_calibrate(plan))

    def fit_one_mock(mocked: MockedFit, task: Task) -> MockFit:
        recipe, truths, name = mocked.recipe, mocked.truths, f"calibration of {task.name}"
        if job.calibrate.truths == "posterior":
            recipe, truths = from_posterior(recipe, mocked.fit, random_stream(job.seed, name, "truth"))
        return fit_to_mock(recipe, truths, job.sampler, name, mocked.problem.data)

    def publish() -> int:
        outcomes = [[store.load(task, MockFit) for task in of_fit] for of_fit in tasks]
        calibration = _calibration(plan, subjects, outcomes)
        key, place = " ".join(task[-1].key for task in tasks), folder / CALIBRATION
        outputs, files = (
            Outputs(store),
            calibration_files(sample_calibration.name for sample_calibration in calibration.samples),
        )
        with store.writing_outputs():
            if store.note(CALIBRATION) != key:
                outputs.set_aside(f"{CALIBRATION}/")
                store.write_note(CALIBRATION, key)
            outputs.reserve(files)
            write_calibration(calibration, place)
            outputs.record(files)
        print(closing_words(calibration, place))
        return 0 if all(fit.converged for fits in outcomes for fit in fits) else running.UNCONVERGED

    with ExitStack() as locks:
        plan = running.measure(plan, store, world, locks)
        fits = _fits_to_calibrate(plan)
        if status := max(fit_samples(replace(plan, fits=fits, simple_fits={}), store, world), default=0):
            return status
        subjects = world.from_root(lambda: mocked_fits(plan, store, fits, plan.clustering))
        announce(world, 'The mocks realise two_halo = "linear", and are fitted with it')
        tasks = [mock_tasks("calibrate", fit, count, job.calibrate.truths) for fit in fits]
        run_mocks("Fitting mocks", store, world, subjects, tasks, fit_one_mock)
        return world.from_root(publish)


def _fits_to_calibrate(plan: Plan) -> tuple[FitTask, ...]:
    return tuple(fit for fit in plan.fits if not fit.variant and not fit.samples[0].is_published)


def _calibration(
    plan: Plan, subjects: Sequence[MockedFit], outcomes: Sequence[Sequence[MockFit]]
) -> Calibration:
    samples = []
    for subject, fits in zip(subjects, outcomes, strict=True):
        failures = [fit.failure for fit in fits if fit.failure]
        if len(fits) - len(failures) < FEWEST_MOCKS:
            raise InputError(f"The mocks of {subject.task.task.name!r} could not be fitted: {failures[0]}")
        unconverged = sum(not fit.converged for fit in fits) - len(failures)
        samples += [
            SampleCalibration(
                posterior.name, posterior.labels, coverages(fits, number), unconverged, tuple(failures)
            )
            for number, posterior in enumerate(subject.fit.samples)
        ]
    job = plan.job
    return Calibration(job.units, job.calibrate.truths, job.model.two_halo, len(outcomes[0]), tuple(samples))
