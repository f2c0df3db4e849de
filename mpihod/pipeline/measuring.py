"""The measuring stage: from counts and published tables to each sample's data."""

from collections.abc import Sequence
from dataclasses import replace

from mpihod.config.samples import Sample
from mpihod.config.schema import Job
from mpihod.inference.problem import FitProblem
from mpihod.inference.settings import ModelSettings
from mpihod.parallel.progress import with_progress
from mpihod.parallel.store import Store
from mpihod.parallel.world import World
from mpihod.pipeline.counting import SurveyRecord, survey_record, term_task
from mpihod.pipeline.plan import Correlation, Plan, cosmology_of, setup_of
from mpihod.pipeline.surveying import flags_of
from mpihod.statistics.data_vector import DataVector
from mpihod.statistics.measurement import Measurement
from mpihod.statistics.measuring import measure_cross, measure_tracer
from mpihod.statistics.published import published_measurement, with_joint_covariance, with_published
from mpihod.statistics.terms import PairSums


def measure_samples(plan: Plan, store: Store, world: World) -> None:
    """Those that are missing. With errors = "mocks", that must leave only published ones."""
    job, samples = plan.job, {one.name: one for one in plan.job.all_samples}

    def what_is_left() -> tuple[list[Correlation], SurveyRecord | None]:
        record = survey_record(plan, store)
        return [names for names, task in plan.measurements.items() if not store.has(task)], record

    waiting, record = world.from_root(what_is_left)

    def measure(names: Correlation) -> Measurement | DataVector:
        sample, cosmology = samples[names[0]], cosmology_of(job)
        if sample.is_published:
            return published_measurement(sample.nominal_tracer, sample.settings, sample.settings, cosmology)
        assert record
        blocks = [one for one in record.blocks if one.tracers == names]
        sums = {key: store.load(term_task(key), PairSums) for one in blocks for key in one.term_keys}
        if len(names) > 1:
            return measure_cross(blocks, sums, plan.clustering, job.seed)
        found = measure_tracer(
            record.tracers[sample.name], blocks, sums, plan.clustering, sample.settings, cosmology, job.seed
        )
        return with_published(
            replace(found, flags={**found.flags, **flags_of(sample, record.flags)}),
            sample.settings,
            cosmology,
        )

    def measure_and_save(names: Correlation) -> None:
        with store.running(task := plan.measurements[names]):
            store.save(task, measure(names))

    with_progress(world, "Resampling", measure_and_save, waiting)


def stored_problem(
    plan: Plan,
    store: Store,
    samples: Sequence[Sample],
    correlations: Sequence[Correlation],
    model: ModelSettings,
) -> FitProblem:
    measurements = [store.load(plan.measurements[(one.name,)], Measurement) for one in samples]
    crosses = [store.load(plan.measurements[names], DataVector) for names in correlations if len(names) > 1]
    return with_joint_covariances(
        plan.job, FitProblem.of(setup_of(plan.job, samples, model), measurements, crosses)
    )


def with_joint_covariances(job: Job, problem: FitProblem) -> FitProblem:
    for joint in job.joint:
        if joint.covariance and set(joint.samples) <= set(problem.tracers):
            problem = replace(
                problem, data=with_joint_covariance(problem.data, joint.samples, joint.covariance)
            )
    return problem
