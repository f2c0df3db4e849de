"""Redshift distributions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.integrate import cumulative_trapezoid, trapezoid

from mpihod.arrays import FloatArray

_POINTS = 201


@dataclass(frozen=True)
class RedshiftDistribution:
    """n(z): linear between the points, zero outside them, and of unit integral."""

    z: FloatArray
    density: FloatArray

    @classmethod
    def normalised(cls, z: FloatArray, counts: FloatArray) -> Self:
        """From counts per unit redshift on any scale. Leading and trailing runs of zeros are dropped."""
        filled = np.flatnonzero(counts > 0)
        kept = slice(max(filled[0] - 1, 0), filled[-1] + 2)
        return cls(z[kept], counts[kept] / trapezoid(counts, z))

    @classmethod
    def flat(cls, z_lo: float, z_hi: float) -> Self:
        return cls.normalised(np.linspace(z_lo, z_hi, _POINTS), np.ones(_POINTS))

    @classmethod
    def gaussian(cls, centre: float, sigma: float, half_width: float | None = None) -> Self:
        """With `half_width`, cut off at that distance from the centre (Geach et al. 2012, eq. 8)."""
        reach = min(half_width or np.inf, 5 * sigma)
        z = np.linspace(max(centre - reach, 0), centre + reach, _POINTS)
        return cls.normalised(z, np.exp(-0.5 * ((z - centre) / sigma) ** 2))

    def __call__(self, z: FloatArray) -> FloatArray:
        return np.interp(z, self.z, self.density, left=0, right=0)

    def quantile(self, fraction: float) -> float:
        z = np.union1d(self.z, np.linspace(self.z[0], self.z[-1], 2001))
        return float(np.interp(fraction, cumulative_trapezoid(self(z), z, initial=0), z))

    @property
    def median(self) -> float:
        return self.quantile(0.5)


def smooth_histogram(z: FloatArray, weight: FloatArray, z_lo: float, z_hi: float) -> RedshiftDistribution:
    """n(z) from exact redshifts: a quadratic inside the bin, with sharp edges.

    The spikes of a small field are structure, not selection. Left in, they would raise ∫ n² dz, and with
    it the model's w(θ).
    """
    edges = np.linspace(z_lo, z_hi, 41)
    counts, _ = np.histogram(z, edges, weights=weight)
    quadratic = np.polynomial.Polynomial.fit((edges[1:] + edges[:-1]) / 2, counts, 2)
    grid = np.linspace(z_lo, z_hi, _POINTS)
    return RedshiftDistribution.normalised(grid, np.maximum(quadratic(grid), 0))
