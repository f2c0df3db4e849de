"""Positions, weights and distances, as the pair counters take them."""

from dataclasses import dataclass

import numpy as np

from mpihod.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False, kw_only=True)
class Points:
    xyz: FloatArray  # unit vectors, of shape (3, point)
    weight: FloatArray | None = None  # None where all are 1
    distance: FloatArray | None = None  # comoving
    multiplicity: IntArray | None = None  # (galaxy, realisation): how often a bootstrap drew it
    rows: IntArray | None = None  # of galaxies, in their catalogue
    lot: IntArray | None = None  # of randoms: a random number, by which they are split into subsets

    def __len__(self) -> int:
        return self.xyz.shape[1]

    @property
    def weights(self) -> FloatArray:
        return np.ones(len(self)) if self.weight is None else self.weight

    def take(self, index: IntArray) -> "Points":
        return Points(
            **{
                name: values.take(index, axis=int(name == "xyz"))
                for name, values in vars(self).items()
                if values is not None
            }
        )
