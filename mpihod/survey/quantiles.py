"""Weighted distributions in a few numbers, so that those of a catalogue's parts can be added."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mpihod.arrays import FloatArray


@dataclass(frozen=True, eq=False)
class Quantiles:
    values: FloatArray
    weights: FloatArray

    @classmethod
    def of(cls, values: FloatArray, weights: FloatArray, most: int = 1001) -> Self:
        """The values themselves or, if they are more, the middles of `most` shares of equal weight."""
        whole = cls(values, weights)
        return whole if len(values) <= most else cls(whole.middles(most), np.full(most, weights.sum() / most))

    def __add__(self, other: "Quantiles") -> "Quantiles":
        return Quantiles(np.append(self.values, other.values), np.append(self.weights, other.weights))

    def middles(self, shares: int) -> FloatArray:
        at = (np.arange(shares) + 0.5) / shares
        return np.quantile(self.values, at, weights=self.weights, method="inverted_cdf")

    @property
    def median(self) -> float:
        return self.middles(1).item()
