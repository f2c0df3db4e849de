"""Redshift distributions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.integrate import cumulative_trapezoid, trapezoid

from mpihod.arrays import FloatArray
from mpihod.errors import InputError
from mpihod.job.samples import NzKeys
from mpihod.survey.tables import read_numbers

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


def read_nz(keys: NzKeys) -> RedshiftDistribution:
    if keys.z and keys.sigma:
        return RedshiftDistribution.gaussian(keys.z, keys.sigma, keys.half_width)
    if keys.filter and keys.rest_wavelength:
        wavelength, transmission = read_numbers(keys.filter, ("wavelength", "transmission")).values()
        # Measured filter curves dip a little below zero in their wings.
        path, z, counts = keys.filter, wavelength / keys.rest_wavelength - 1, np.maximum(transmission, 0)
        remedy = "Give rest_wavelength in the unit of the file's wavelengths."
    else:
        assert keys.file
        path, remedy = keys.file, "The columns are z and n."
        z, counts = read_numbers(path, ("z", "n")).values()
    order = np.argsort(z, kind="stable")
    z, counts = z[order], counts[order]
    if len(z) < 2 or counts.min() < 0 or not counts.any() or not np.all(np.diff(z) > 0):
        raise InputError(f"{path}: n(z) needs two or more distinct rows, none negative and not all zero.")
    nz = RedshiftDistribution.normalised(z, counts)
    if nz.z[0] < 0 or not 0 < nz.median <= 10:
        raise InputError(f"{path}: n(z) runs from z = {nz.z[0]:.4g} to {nz.z[-1]:.4g}. {remedy}")
    return nz
