"""From occupation moments to predictions, for a batch of HODs: the likelihood's inner loop."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.compiled import compiled
from mpihod.hod.base import Moments
from mpihod.model.exclusion import ExcludedTwoHalo
from mpihod.model.product import product


class Terms(NamedTuple):
    """A batch of predictions. The terms have shape (parameter set, output)."""

    n_g: FloatArray
    one_halo: FloatArray
    two_halo: FloatArray

    @property
    def total(self) -> FloatArray:
        return self.one_halo + self.two_halo


@dataclass(frozen=True)
class Tables:
    """Turns occupation moments into any fixed linear function of ξ(r), such as w(θ) behind a window."""

    haloes_per_cell: FloatArray  # (mass,)
    bias: FloatArray  # (mass,)
    profile: FloatArray  # u(k|M), of shape (mass, k)
    central_satellite: FloatArray  # (mass, output)
    satellite_pairs: FloatArray  # (mass, output)
    two_halo: FloatArray  # (k, output), for the separations at which no haloes overlap
    excluded: ExcludedTwoHalo | None
    from_excluded: FloatArray  # (output, lattice node), for the other separations

    def __call__(self, moments: Moments) -> Terms:
        n_g, one_halo, two_halo = _terms(*moments, *self._transposed)
        if self.excluded is not None:
            two_halo += product(self.excluded(moments.centrals, moments.satellites), self.from_excluded)
        return Terms(n_g, one_halo, two_halo)

    @cached_property
    def _transposed(self) -> list[FloatArray]:
        biased = self.haloes_per_cell * self.bias
        others = self.profile * biased[:, None], self.central_satellite, self.satellite_pairs, self.two_halo
        return [self.haloes_per_cell, biased, *(np.ascontiguousarray(table.T) for table in others)]


@compiled
def _terms(
    centrals: FloatArray,
    satellites: FloatArray,
    central_satellite: FloatArray,
    satellite_pairs: FloatArray,
    haloes: FloatArray,
    biased_haloes: FloatArray,
    biased_profile: FloatArray,
    from_central_satellite: FloatArray,
    from_satellite_pairs: FloatArray,
    from_bias_squared: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    one_halo = product(central_satellite, from_central_satellite)
    one_halo += product(satellite_pairs, from_satellite_pairs)
    n_g, bias_squared = np.empty(len(centrals)), product(satellites, biased_profile)
    for row in range(len(centrals)):
        density, of_centrals = 0.0, 0.0
        for cell in range(len(haloes)):
            density += haloes[cell] * (centrals[row, cell] + satellites[row, cell])
            of_centrals += biased_haloes[cell] * centrals[row, cell]
        n_g[row], per_pair = density, 1 / max(density * density, 1e-200)
        for output in range(one_halo.shape[1]):
            one_halo[row, output] *= per_pair
        for k in range(bias_squared.shape[1]):
            bias_squared[row, k] = (bias_squared[row, k] + of_centrals) ** 2 * per_pair
    return n_g, one_halo, product(bias_squared, from_bias_squared)
