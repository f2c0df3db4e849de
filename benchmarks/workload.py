"""A run's task times, and what they would come to on more ranks.

Tasks go to ranks as mpihod hands them out. This knows nothing of the network, the file system or the pool.
A fit takes one rank, and the first fits of errors = "mocks" are taken to run beside the final ones.
"""

import heapq
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

SERIAL = "start-up, planning and tables (serial)"
# Each names the stages of the store's records that it holds. Mock fields are drawn before the timing.
STEPS = {
    "reading, guards, randoms and sorting": ("prepare",),
    "pair counts": ("pairs",),
    "adding up": ("merge",),
    "resampling (a rank a sample)": ("measure", "cross"),
    "fits (a rank a fit)": ("simple", "fit"),
    "mocks for the errors": ("realise",),
    "figures and page": ("draw", "report"),
}
_IN_ROUNDS = ("prepare", "merge")  # the first word of such a task's name tells its round


@dataclass(frozen=True)
class Workload:
    tasks_s: dict[tuple[str, str], list[float]]  # by stage and round. Each ends before the next begins.
    serial_s: float = 0.0

    @classmethod
    def of(cls, folder: Path, wall_s: float, ranks: int = 1) -> Self:
        """What the spread tasks do not explain is serial."""
        tasks_s = defaultdict(list)
        for path in sorted((folder / "tasks").glob("*-*.json"), key=lambda one: one.stat().st_mtime_ns):
            stage, first_word = path.name.split("-")[:2]
            tasks_s[stage, first_word * (stage in _IN_ROUNDS)].append(json.loads(path.read_text())["seconds"])
        return cls(dict(tasks_s), max(wall_s - cls(tasks_s).wall_s(ranks), 0))

    def steps_s(self, ranks: int) -> dict[str, float]:
        return {SERIAL: self.serial_s} | {
            step: sum(
                _makespan_s(times_s, ranks) for key, times_s in self.tasks_s.items() if key[0] in stages
            )
            for step, stages in STEPS.items()
        }

    def wall_s(self, ranks: int) -> float:
        return sum(self.steps_s(ranks).values())

    def efficiency(self, ranks: int) -> float:
        return self.wall_s(1) / self.wall_s(ranks) / ranks


def _makespan_s(tasks_s: list[float], ranks: int) -> float:
    """Each task goes to the rank that is free first."""
    free_at = [0.0] * ranks
    for seconds in tasks_s:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)
