"""The ranks of a run as the science's workers. They hand arrays to each other through a scratch folder."""

import os
import shutil
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from mpihod.core.workers import EndToEnd, Excerpt, Item, Result, Rows, Whole, Workers
from mpihod.parallel.store import Store, Task
from mpihod.parallel.world import World, with_progress

_FILES_PER_DELETION = 100
_MOST_BYTES_HELD = 250 * 2**20


@dataclass(frozen=True)
class ArrayFile:
    path: Path
    dtype: np.dtype
    length: int

    @classmethod
    def written(cls, folder: Path, rows: np.ndarray) -> Self:
        (path := folder / uuid.uuid4().hex).write_bytes(rows.view(np.uint8).data)
        return cls(path, rows.dtype, len(rows))

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice, /) -> np.ndarray:
        """Plain reads, since a memory map would hold on to every page that it touches."""
        start, stop, _ = rows.indices(self.length)
        loaded = np.empty(stop - start, self.dtype)
        with self.path.open("rb") as file:
            file.seek(start * self.dtype.itemsize)
            if file.readinto(loaded.view(np.uint8).data) != loaded.nbytes:
                raise OSError(f"{self.path} is cut short")
        return loaded


class ScratchWorkers(Workers):
    """One process, whose memory does not grow with the survey."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def map(self, title: str, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """It heeds a signal between items. A command that is cut off would leave its files behind."""
        return World().map(function, items)

    def keep(self, rows: np.ndarray) -> Rows:
        try:
            return ArrayFile.written(self._folder, rows)
        except OSError as error:  # a failed write does not say which disk is full
            raise OSError(error.errno, error.strerror, str(self._folder)) from error

    def discard(self, kept: Iterable[Rows]) -> None:
        for path in set(_paths(kept)):
            path.unlink()


class RankWorkers(ScratchWorkers):
    """They take the output folder only when they first need it, and empty their scratch at the end."""

    def __init__(self, world: World, store: Store, stage: str, key: str, locks: ExitStack) -> None:
        super().__init__(store.folder / "tasks" / "scratch")
        self._world, self._store, self._stage, self._key, self._locks = world, store, stage, key, locks
        self._is_claimed, self._maps, self._serial_s = False, 0, 0.0
        self._spare_bytes = _MOST_BYTES_HELD if world.size == 1 else -1

    def keep(self, rows: np.ndarray) -> Rows:
        """One rank hands nothing on, so it needs files only to bound its memory."""
        if rows.nbytes > self._spare_bytes:
            return super().keep(rows)
        self._spare(-rows.nbytes)
        weakref.finalize(rows, self._spare, rows.nbytes)
        return rows

    def _spare(self, more_bytes: int) -> None:
        self._spare_bytes += more_bytes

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
        return self._run(title, function, items, self._world.map)

    def combined(
        self,
        title: str,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        combine: Callable[[list[Result]], Whole],
    ) -> Whole:
        if not items:
            return combine([])
        return self._run(title, function, items, partial(self._world.combined, combine=combine))

    def _run(self, title: str, function: Callable[[Item], Result], items: Sequence[Item], how: Any) -> Any:
        def run(number: int) -> Result:
            with self._store.running(Task(self._stage, f"{self._maps}-{number}", self._key)):
                return function(items[number])

        if not self._maps:
            self.claim()
            self._world.from_root(self._folder.mkdir)
        self._maps += 1
        return with_progress(self._world, title, run, range(len(items)), how)

    def discard(self, kept: Iterable[Rows]) -> None:
        self._delete(sorted(set(_paths(kept))))

    def discard_all(self) -> None:
        self._delete(
            [self._folder / name for name in self._world.from_root(partial(os.listdir, self._folder))]
        )

    def _delete(self, paths: Sequence[Path]) -> None:
        """All ranks take a share, since a file system is slow to free a gigabyte."""

        def delete(share: int) -> None:
            for path in paths[share::shares]:
                path.unlink()

        if shares := min(len(paths), max(self._world.size, len(paths) // _FILES_PER_DELETION)):
            self._world.map(delete, range(shares))


def _paths(kept: Iterable[Rows]) -> Iterator[Path]:
    for rows in kept:
        if isinstance(rows, EndToEnd):
            yield from _paths(rows.pieces)
        elif isinstance(rows, Excerpt):
            yield from _paths([rows.whole])
        elif isinstance(rows, ArrayFile):
            yield rows.path
