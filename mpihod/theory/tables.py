"""From occupation moments to predictions, for a batch of HODs: the likelihood's inner loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.compiled import compiled
from mpihod.hod.base import Moments
from mpihod.theory.exclusion import ExcludedTwoHalo
from mpihod.theory.product import product


class Terms(NamedTuple):
    """A batch of predictions. The terms have shape (parameter set, output)."""

    n_g: FloatArray
    one_halo: FloatArray
    two_halo: FloatArray

    @property
    def total(self) -> FloatArray:
        return self.one_halo + self.two_halo


class Pairs(NamedTuple):
    """The mean pairs of distinct galaxies in one halo between two samples, of shape (parameter set, mass).

    For a sample with itself they are the `Moments` of the same names.
    """

    central_satellite: FloatArray  # ½ ⟨Nc₁ Ns₂ + Nc₂ Ns₁⟩
    satellite_pairs: FloatArray  # ⟨Ns₁ Ns₂⟩, less the satellites that are in both samples


@dataclass(frozen=True)
class Tables:
    """Turns occupation moments into any fixed linear function of ξ(r), such as w(θ) behind a window."""

    haloes_per_cell: FloatArray  # (mass,)
    bias: FloatArray  # (mass,)
    central_satellite: FloatArray  # (mass, output)
    satellite_pairs: FloatArray  # (mass, output)
    two_halo: Callable[[Moments, Moments], FloatArray]  # between two samples, or one with itself

    def __call__(self, moments: Moments) -> Terms:
        return self.cross(moments, moments, moments[2:])

    def cross(self, first: Moments, second: Moments, pairs: tuple[FloatArray, FloatArray]) -> Terms:
        """The correlation between two samples, given their `Pairs`. Its n_g is √(n₁ n₂)."""
        n_g = density(first.centrals, first.satellites, self.haloes_per_cell)
        if second is not first:
            n_g = np.sqrt(n_g * density(second.centrals, second.satellites, self.haloes_per_cell))
        return Terms(n_g, _one_halo(*pairs, n_g, *self._transposed), self.two_halo(first, second))

    @cached_property
    def _transposed(self) -> list[FloatArray]:
        return [np.ascontiguousarray(table.T) for table in (self.central_satellite, self.satellite_pairs)]


@dataclass(frozen=True)
class BiasedTwoHalo:
    """The two-halo term of haloes that trace the matter: "linear", or "tinker05" with `excluded`."""

    haloes_per_cell: FloatArray  # (mass,)
    biased_haloes: FloatArray  # (mass,)
    biased_profile: FloatArray  # that times u(k|M), of shape (k, mass)
    from_bias_squared: FloatArray  # (output, k), for the separations at which no haloes overlap
    excluded: ExcludedTwoHalo | None
    from_excluded: FloatArray  # (output, lattice node), for the other separations

    def __call__(self, first: Moments, second: Moments) -> FloatArray:
        tables = self.haloes_per_cell, self.biased_haloes, self.biased_profile, self.from_bias_squared
        found = _apart(*first[:2], None if second is first else second[:2], *tables)
        if self.excluded is not None:
            found += product(self.excluded(first, second), self.from_excluded)
        return found


@compiled
def density(centrals: FloatArray, satellites: FloatArray, haloes: FloatArray) -> FloatArray:
    """Σ (Nc + Ns) × `haloes`, over as many cells as that has."""
    n_g = np.empty(len(centrals))
    for row in range(len(centrals)):
        density = 0.0
        for cell in range(len(haloes)):
            density += haloes[cell] * (centrals[row, cell] + satellites[row, cell])
        n_g[row] = density
    return n_g


@compiled
def _one_halo(
    central_satellite: FloatArray,
    satellite_pairs: FloatArray,
    n_g: FloatArray,
    from_central_satellite: FloatArray,
    from_satellite_pairs: FloatArray,
) -> FloatArray:
    found = product(central_satellite, from_central_satellite)
    found += product(satellite_pairs, from_satellite_pairs)
    for row in range(len(n_g)):
        per_pair = 1 / max(n_g[row] * n_g[row], 1e-200)
        for output in range(found.shape[1]):
            found[row, output] *= per_pair
    return found


@compiled
def _apart(
    centrals: FloatArray,
    satellites: FloatArray,
    other: tuple[FloatArray, FloatArray] | None,
    haloes: FloatArray,
    biased_haloes: FloatArray,
    biased_profile: FloatArray,
    from_bias_squared: FloatArray,
) -> FloatArray:
    """The two-halo term where no haloes overlap. `other` has a second sample's centrals and satellites."""
    bias = _bias(centrals, satellites, haloes, biased_haloes, biased_profile)
    other_bias = bias if other is None else _bias(other[0], other[1], haloes, biased_haloes, biased_profile)
    return product(bias * other_bias, from_bias_squared)


@compiled
def _bias(
    centrals: FloatArray,
    satellites: FloatArray,
    haloes: FloatArray,
    biased_haloes: FloatArray,
    biased_profile: FloatArray,
) -> FloatArray:
    """I(k), the galaxies' bias, of shape (parameter set, k)."""
    n_g, bias = density(centrals, satellites, haloes), product(satellites, biased_profile)
    for row in range(len(centrals)):
        of_centrals, per_galaxy = 0.0, 1 / max(n_g[row], 1e-100)
        for cell in range(len(haloes)):
            of_centrals += biased_haloes[cell] * centrals[row, cell]
        for k in range(bias.shape[1]):
            bias[row, k] = (bias[row, k] + of_centrals) * per_galaxy
    return bias
