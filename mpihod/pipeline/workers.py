"""The ranks of a run as the science's workers. They hand arrays to each other through a scratch folder."""

import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from mpihod.parallel.progress import with_progress
from mpihod.parallel.scratch import ArrayFile
from mpihod.parallel.store import Store, Task
from mpihod.parallel.world import World
from mpihod.workers import Item, Result, Rows, Workers

SPREAD_STAGE = "prepare"


class ScratchWorkers(Workers):
    """One process, whose memory does not grow with the survey."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def map(self, title: str, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """It heeds a signal between items. A command that is cut off would leave its files behind."""
        return World().map(function, items)

    def keep(self, rows: np.ndarray) -> ArrayFile:
        try:
            return ArrayFile.written(self._folder, rows)
        except OSError as error:  # a failed write does not say which disk is full
            raise OSError(error.errno, error.strerror, str(self._folder)) from error

    def discard(self, kept: Iterable[Rows]) -> None:
        for path in _paths(kept):
            path.unlink()


class RankWorkers(ScratchWorkers):
    """They take the output folder only when they first need it, and empty their scratch at the end."""

    def __init__(self, world: World, store: Store, key: str, locks: ExitStack) -> None:
        super().__init__(store.folder / "tasks" / "scratch")
        self._world, self._store, self._key, self._locks = world, store, key, locks
        self._is_claimed, self._maps, self._serial_s = False, 0, 0.0

    def claim(self) -> None:
        def claim() -> None:
            self._locks.enter_context(self._store.claim())
            self._remove_scratch()  # of a run that was killed
            self._locks.callback(self._remove_scratch)

        if not self._is_claimed:
            self._world.from_root(claim)
        self._is_claimed = True

    def _remove_scratch(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def once(self, function: Callable[[], Result], *, large: bool = False) -> Result:
        start = time.monotonic()
        result = self._world.from_root(function, large=large)
        self._serial_s += time.monotonic() - start
        return result

    def take_serial_s(self) -> float:
        """The time in which only the root has worked, since the last call."""
        seconds, self._serial_s = self._serial_s, 0.0
        return seconds

    def map(self, title: str, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        def run(number: int) -> Result:
            with self._store.running(Task(SPREAD_STAGE, f"{self._maps}-{number}", self._key)):
                return function(items[number])

        if not self._maps:
            self.claim()
            self._world.from_root(self._folder.mkdir)
        self._maps += 1
        return with_progress(self._world, title, run, range(len(items)))

    def discard(self, kept: Iterable[Rows]) -> None:
        self._world.map(Path.unlink, _paths(kept))  # a file system takes time to free a gigabyte

    def discard_all(self) -> None:
        self._world.map(Path.unlink, self._world.from_root(lambda: list(self._folder.iterdir())))


def _paths(kept: Iterable[Rows]) -> list[Path]:
    return list(dict.fromkeys(one.path for one in kept if isinstance(one, ArrayFile)))
