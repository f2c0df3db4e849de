"""How the science hands out work that is too large for one process, with no word of MPI."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import numpy as np

from mpihod.arrays import IntArray

Item = TypeVar("Item")
Result = TypeVar("Result")


class Rows(Protocol):
    """A structured array, in memory or in a file."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class Workers:
    """This process alone, with all in memory. The pipeline has one for ranks that share a folder.

    Every rank makes the same calls and gets every result, so bulky arrays go through `keep`.
    """

    def once(self, function: Callable[[], Result], *, large: bool = False) -> Result:
        return function()

    def map(self, title: str, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return [function(item) for item in items]

    def keep(self, rows: np.ndarray) -> Rows:
        """So that any worker can read a range of them."""
        return rows

    def discard(self, kept: Iterable[Rows]) -> None:
        pass


def as_rows(**columns: np.ndarray | None) -> np.ndarray:
    """The columns that are given, as one structured array."""
    given = {name: values for name, values in columns.items() if values is not None}
    kinds = [(name, values.dtype, values.shape[1:]) for name, values in given.items()]
    rows = np.empty(len(next(iter(given.values()))), kinds)
    for name, values in given.items():
        rows[name] = values
    return rows


def column(rows: np.ndarray, name: str) -> np.ndarray | None:
    return np.ascontiguousarray(rows[name]) if name in (rows.dtype.names or ()) else None


@dataclass(frozen=True, eq=False)
class SortedRows:
    """Rows in the order of a label, such as their tile of sky."""

    rows: Rows
    start: IntArray  # of each label's rows, and the end of the last

    @classmethod
    def of(cls, rows: np.ndarray, label: IntArray, labels: int, workers: Workers) -> Self:
        start = np.append(0, np.cumsum(np.bincount(label, minlength=labels)))
        return cls(workers.keep(rows.take(np.argsort(label, kind="stable"))), start)

    def between(self, first: int, stop: int) -> np.ndarray:
        return self.rows[self.start[first] : self.start[stop]]
