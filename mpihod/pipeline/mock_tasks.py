"""Many mocks of each of a plan's fits, as tasks that any rank can take."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mpihod.errors import InputError
from mpihod.inference.fit import HodFit
from mpihod.inference.problem import FitProblem
from mpihod.mocks.matching import matched_recipe
from mpihod.mocks.recipe import MockRecipe, Truths
from mpihod.parallel.progress import with_progress
from mpihod.parallel.store import Store, Task
from mpihod.parallel.world import World
from mpihod.pipeline.fitting import FitOutcome
from mpihod.pipeline.measuring import stored_problem
from mpihod.pipeline.plan import FitTask, Plan
from mpihod.pipeline.surveying import survey_alone
from mpihod.statistics.settings import ClusteringSettings


@dataclass(frozen=True)
class MockedFit:
    """One of the plan's fits, with what its mocks need."""

    task: FitTask
    problem: FitProblem
    fit: HodFit
    recipe: MockRecipe
    truths: Truths


def mocked_fits(
    plan: Plan, store: Store, fits: Sequence[FitTask], clustering: ClusteringSettings
) -> list[MockedFit]:
    (survey, _), found = survey_alone(plan, store), []
    for one in fits:
        if not store.has(one.task):
            raise InputError(
                f"Mocks need a first fit of {one.task.name!r}, which failed: {store.record(one.task).message}"
            )
        problem, fit = (
            stored_problem(plan, store, one.samples, one.correlations, one.model),
            store.load(one.task, FitOutcome).fit,
        )
        found.append(
            MockedFit(one, problem, fit, *matched_recipe(survey, problem, fit, clustering, plan.job.seed))
        )
    return found


def mock_tasks(stage: str, fit: FitTask, count: int, variety: str = "") -> list[Task]:
    key = hashlib.sha256(f"{fit.task.key} {variety}".encode()).hexdigest()
    return [Task(stage, f"{fit.task.name}, {number}", key) for number in range(count)]


def run_mocks(
    title: str,
    store: Store,
    world: World,
    fits: Sequence[MockedFit],
    tasks: Sequence[Sequence[Task]],
    work: Callable[[MockedFit, Task], object],
) -> None:
    """Store `work` for each of each fit's tasks that is not yet done."""

    def run(place: tuple[int, Task]) -> None:
        with store.running(task := place[1]):
            store.save(task, work(fits[place[0]], task))

    def waiting() -> list[tuple[int, Task]]:
        return [(number, task) for number, own in enumerate(tasks) for task in own if not store.has(task)]

    with_progress(world, title, run, world.from_root(waiting))
