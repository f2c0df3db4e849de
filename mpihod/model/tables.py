"""From occupation moments to predictions, for a batch of HODs: the likelihood's inner loop."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.compiled import compiled
from mpihod.hod.base import Moments
from mpihod.model.exclusion import ExcludedTwoHalo

_SKIP_STEP = 32  # whole SIMD blocks, so that a row's sums do not depend on the other rows of its batch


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
    from_excluded: FloatArray  # (lattice node, output), for the other separations

    def __call__(self, moments: Moments) -> Terms:
        n_g, one_halo, two_halo = _terms(*moments, *self._transposed)
        if self.excluded is not None:
            two_halo += self.excluded(moments.centrals, moments.satellites) @ self.from_excluded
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
    one_halo = _product(central_satellite, from_central_satellite)
    one_halo += _product(satellite_pairs, from_satellite_pairs)
    n_g, bias_squared = np.empty(len(centrals)), _product(satellites, biased_profile)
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
    return n_g, one_halo, _product(bias_squared, from_bias_squared)


@compiled
def _product(left: FloatArray, right: FloatArray) -> FloatArray:
    """left @ right.T, in tiles of four by four. It skips the light haloes, which hold no galaxies, and at
    these sizes takes under half the time of a call to BLAS."""
    rows, columns, cells = len(left), len(right), left.shape[1]
    product = np.empty((rows, columns))
    for row in range(0, rows, 4):
        i = row, min(row + 1, rows - 1), min(row + 2, rows - 1), min(row + 3, rows - 1)
        a, b, c, d = left[i[0]], left[i[1]], left[i[2]], left[i[3]]
        start = 0
        while start + _SKIP_STEP < cells:
            size = 0.0
            for m in range(np.uint64(start), np.uint64(start + _SKIP_STEP)):
                size += abs(a[m]) + abs(b[m]) + abs(c[m]) + abs(d[m])
            if size != 0:
                break
            start += _SKIP_STEP
        for column in range(0, columns, 4):
            j = (
                column,
                min(column + 1, columns - 1),
                min(column + 2, columns - 1),
                min(column + 3, columns - 1),
            )
            p, q, r, s = right[j[0]], right[j[1]], right[j[2]], right[j[3]]
            ap = aq = ar = as_ = bp = bq = br = bs = cp = cq = cr = cs = dp = dq = dr = ds = 0.0
            for m in range(np.uint64(start), np.uint64(cells)):
                ap, aq, ar, as_ = ap + a[m] * p[m], aq + a[m] * q[m], ar + a[m] * r[m], as_ + a[m] * s[m]
                bp, bq, br, bs = bp + b[m] * p[m], bq + b[m] * q[m], br + b[m] * r[m], bs + b[m] * s[m]
                cp, cq, cr, cs = cp + c[m] * p[m], cq + c[m] * q[m], cr + c[m] * r[m], cs + c[m] * s[m]
                dp, dq, dr, ds = dp + d[m] * p[m], dq + d[m] * q[m], dr + d[m] * r[m], ds + d[m] * s[m]
            tile = (ap, aq, ar, as_), (bp, bq, br, bs), (cp, cq, cr, cs), (dp, dq, dr, ds)
            for down in range(4):
                for across in range(4):
                    product[i[down], j[across]] = tile[down][across]
    return product
