"""Arrays that ranks hand to each other through the output folder. They last for one run."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np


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
        found = np.empty(stop - start, self.dtype)
        with self.path.open("rb") as file:
            file.seek(start * self.dtype.itemsize)
            if file.readinto(found.view(np.uint8).data) != found.nbytes:
                raise OSError(f"{self.path} is cut short")
        return found
