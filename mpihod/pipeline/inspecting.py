"""The commands that only look: `check` and `status`."""

from collections import Counter
from itertools import groupby
from pathlib import Path

from mpihod.config.reading import read_job
from mpihod.parallel.store import Store, Task, TaskRecord
from mpihod.parallel.world import World
from mpihod.pipeline import counting, surveying
from mpihod.pipeline.costs import costs_of
from mpihod.pipeline.plan import Plan, make_plan
from mpihod.pipeline.running import checked_plan, has_report, reading_task, report_task
from mpihod.pipeline.surveying import flags_of
from mpihod.pipeline.workers import SPREAD_STAGE
from mpihod.report.terminal import aligned
from mpihod.survey.footprint import footprint_of
from mpihod.survey.guards import Flags


def describe_job(job_file: Path, folder: Path) -> str:
    """Read and check all inputs, and list the samples and the tasks."""
    plan, store = checked_plan(job_file, World()), Store(folder)
    job, lines, tracers, costs = plan.job, [], {}, ""
    flags: Flags = {}
    undrawn = [
        settings
        for settings in job.fields
        if settings.name in plan.mocks and not surveying.is_drawn(plan, store, settings.name)
    ]
    footprints = surveying.checked_footprints(job, job.fields) if undrawn else {}
    for settings in undrawn:
        area_deg2 = (footprints.get(settings.name) or footprint_of(settings)).area_deg2
        lines.append(
            f"Field {settings.name}: a mock of {area_deg2:.4g} deg², not yet drawn. `mpihod mock` draws it."
        )
    if job.samples and not undrawn:
        survey, flags = surveying.survey_alone(plan, store)
        n_randoms = surveying.checked_randoms(job, survey)
        lines += surveying.describe_fields(survey, n_randoms)
        tracers, costs = dict(survey.tracers), str(costs_of(plan, survey, n_randoms))
    rows = [["sample", "galaxies", "median z", "median log M*", ""]]
    for sample in job.all_samples:
        if tracer := tracers.get(sample.name):
            mass = "" if tracer.log_mstar_median is None else f"{tracer.log_mstar_median:.2f}"
            note = " ".join(f"{label}: {meaning}" for label, meaning in flags_of(sample, flags).items())
            rows.append([sample.name, f"{tracer.n_galaxies:.0f}", f"{tracer.z:.3f}", mass, note])
        else:
            rows.append([sample.name, "", "", "", "published" * sample.is_published])
    tasks = {
        "mock fields": len(plan.mocks),
        "patches to count": job.clustering.patches if job.samples else 0,
        "measurements": len(plan.measurements),
        "simple fits": len(plan.simple_fits),
        "HOD fits": len(plan.fits),
    }
    work = (
        "Tasks: "
        + ", ".join(f"{name} ({count})" for name, count in tasks.items() if count)
        + ", and the report."
    )
    return "\n\n".join(
        block for block in ("\n".join(lines), aligned(rows), work, costs, "The job is ready to run.") if block
    )


def count_array_tasks(job_file: Path, *, per_bin: bool) -> int:
    return len(checked_plan(job_file, World()).units_of_work(per_bin=per_bin))


def task_records(plan: Plan, store: Store) -> dict[Task, TaskRecord]:
    """Every task that is known so far, in the order in which they run."""
    records = {}

    def add(task: Task, done: bool) -> None:
        record = store.record(task)
        lost = record.state == "done" and not done
        records[task] = (
            TaskRecord("done", record.seconds, record.memory_mb)
            if done
            else TaskRecord("waiting")
            if lost
            else record
        )

    def add_begun(stage: str, key: str) -> None:
        for number, record in enumerate(store.records_of_stage(stage, key)):
            records[Task(stage, str(number), key)] = record

    for name, task in plan.mocks.items():
        add(task, surveying.is_drawn(plan, store, name))
    if plan.job.samples:
        counted = not counting.needs_counting(plan, store)
        add(reading_task(plan), store.record(reading_task(plan)).state == "done")
        add_begun(SPREAD_STAGE, plan.survey.key)
        add(plan.survey, store.has(plan.survey))
        survey = counting.survey_record(plan, store)
        for task in map(survey.chunk_task, range(survey.chunks)) if survey else ():
            add(task, counted or store.has(task))
        if survey:
            add_begun(counting.MERGE_STAGE, survey.chunk_task(0).key)
    for task in (*plan.measurements.values(), *plan.simple_fits.values(), *(fit.task for fit in plan.fits)):
        add(task, store.has(task))
    report = report_task(plan, {})
    add_begun("draw", report.key)
    add(report, has_report(store, report))
    return records


def _row_name(task: Task) -> str:
    """The many small tasks of a stage share a row."""
    names = {
        SPREAD_STAGE: "sort into tiles",
        "pairs": "count pairs",
        counting.MERGE_STAGE: "add up counts",
        "draw": "draw figures",
    }
    return names.get(task.stage, f"{task.stage} {task.name}")


def describe_status(job_file: Path, folder: Path) -> str:
    records = task_records(counting.as_counted(make_plan(read_job(job_file)), Store(folder)), Store(folder))
    rows = [["task", "state", "time", "peak memory", ""]]

    def add_row(name: str, state: str, own: list[TaskRecord]) -> None:
        seconds, memory_mb = sum(one.seconds for one in own), max(one.memory_mb for one in own)
        message = next((one.message for one in own if one.message), "")
        rows.append(
            [
                name,
                state,
                f"{seconds:.1f} s" if seconds else "",
                f"{memory_mb:.0f} MB" if memory_mb else "",
                message,
            ]
        )

    for name, run in groupby(records, _row_name):
        own = [records[task] for task in run]
        tally = Counter(record.state for record in own)
        add_row(
            name, ", ".join(f"{n} {state}" for state, n in tally.items()) if own[1:] else own[0].state, own
        )
    states = Counter(record.state for record in records.values())
    return (
        aligned(rows)
        + "\n\n"
        + ", ".join(f"{states[state]} {state}" for state in ("done", "running", "failed", "waiting"))
    )
