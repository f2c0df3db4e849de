"""The two-halo term where haloes get in each other's way (Tinker et al. 2005; Coupon et al. 2012)."""

import math
from dataclasses import dataclass

import numpy as np

from mpihod.arrays import FloatArray, IntArray
from mpihod.compiled import compiled

_TOUCHING, _TRANSITION = 0.8, 0.29
_NEGLIGIBLE_SHARE = 1e-9


def coexistence(r_over_radii: FloatArray) -> FloatArray:
    """The probability that two haloes both exist, given their distance over the sum of their radii."""
    y = np.clip((r_over_radii - _TOUCHING) / _TRANSITION, 0, 1)
    return 3 * y**2 - 2 * y**3


def radial_bias_squared(xi_matter: FloatArray) -> FloatArray:
    """ζ(r), the scale dependence of halo bias (Tinker et al. 2005, eq. B7)."""
    return (1 + 1.17 * xi_matter) ** 1.49 / (1 + 0.69 * xi_matter) ** 2.09


@dataclass(frozen=True)
class ExclusionLattice:
    """Nodes in r and coarse cells in mass that share one spacing in ln r.

    Whether two haloes overlap then depends only on differences of indices, so a few numbers for each mass
    ratio serve all masses and separations.
    """

    r: FloatArray
    stride: int  # fine mass cells in a coarse one
    rebinning: FloatArray  # the weights of the fine cells around a coarse one
    first_node: IntArray  # by mass ratio: where, counted from the larger halo, the pair begins to coexist
    rise: FloatArray  # by mass ratio: how much its coexistence rises at each node from there

    @classmethod
    def for_radii(cls, radius: FloatArray, stride: int) -> "ExclusionLattice":
        step = stride * np.log(radius[1] / radius[0])
        coarse_cells = len(radius) // stride + 4  # the cubic rebinning spills over both ends
        sum_of_radii = 1 + np.exp(-step * np.arange(coarse_cells))  # in units of the larger
        first_node = np.ceil(np.log(sum_of_radii) / step).astype(np.int64)
        taps = np.arange(-1, int(np.log1p(_TRANSITION / _TOUCHING) / step) + 2)
        r_over_larger = _TOUCHING * np.exp(step * (first_node[:, None] + taps))
        rise = np.diff(coexistence(r_over_larger / sum_of_radii[:, None]), axis=1)
        rise[1:] *= 2  # unequal haloes pair up in two orders
        nodes = np.arange(coarse_cells + first_node[0] + len(taps)) - 1
        t = np.abs(np.arange(1 - 2 * stride, 2 * stride)) / stride
        catmull_rom = np.where(t < 1, 1 + t * t * (1.5 * t - 2.5), -0.5 * (t - 1) * (2 - t) ** 2)
        return cls(_TOUCHING * radius[0] * np.exp(step * nodes), stride, catmull_rom, first_node, rise)


@dataclass(frozen=True)
class ExcludedTwoHalo:
    lattice: ExclusionLattice
    haloes_per_cell: FloatArray
    bias: FloatArray
    profile: FloatArray  # u(k|M), of shape (mass, k)
    transform: FloatArray  # turns I(k)² into ζ(r) ξ(r), of shape (r, k)

    def __call__(self, centrals: FloatArray, satellites: FloatArray) -> FloatArray:
        """ξ_2h at the lattice's nodes, of shape (parameter set, r)."""
        lattice = self.lattice
        return _correlation(
            centrals, satellites, self.haloes_per_cell, self.bias, self.profile, self.transform,
            lattice.stride, lattice.rebinning, lattice.first_node, lattice.rise,
        )  # fmt: skip


@compiled
def _coexisting_share(
    share: FloatArray, stride: int, rebinning: FloatArray, first_node: IntArray, rise: FloatArray, nodes: int
) -> FloatArray:
    """(n′/n_g)² at each node: the mean coexistence of the hosts of two galaxies."""
    padded = np.zeros(len(share) + 8 * stride)
    padded[3 * stride : 3 * stride + len(share)] = share
    coarse = np.zeros(len(first_node))
    for cell in range(len(coarse)):
        around, total = padded[cell * stride + 1 :], 0.0
        for offset in range(len(rebinning)):
            total += rebinning[offset] * around[offset]
        coarse[cell] = total
    lightest, heaviest = 0, len(coarse) - 1
    while lightest < heaviest and abs(coarse[lightest]) < _NEGLIGIBLE_SHARE:
        lightest += 1
    while heaviest > lightest and abs(coarse[heaviest]) < _NEGLIGIBLE_SHARE:
        heaviest -= 1
    occupied = coarse[lightest : heaviest + 1]
    gained, pairs = np.zeros(nodes), np.empty(len(occupied))
    for ratio in range(len(occupied)):
        larger = occupied[ratio:]
        for smaller in range(len(larger)):
            pairs[smaller] = occupied[smaller] * larger[smaller]
        for tap in range(rise.shape[1]):
            target, weight = gained[lightest + ratio + first_node[ratio] + tap :], rise[ratio, tap]
            for smaller in range(len(larger)):
                target[smaller] += weight * pairs[smaller]
    coexisting = np.cumsum(gained)
    return coexisting / coexisting[-1]


@compiled
def _correlation(
    centrals: FloatArray,
    satellites: FloatArray,
    haloes: FloatArray,
    bias: FloatArray,
    profile: FloatArray,
    transform: FloatArray,
    stride: int,
    rebinning: FloatArray,
    first_node: IntArray,
    rise: FloatArray,
) -> FloatArray:
    """ξ_2h = (n′/n_g)² − 1 + ζ × the transform of I(k, r)² P, with I cut off where the density reaches n′."""
    nodes, wavenumbers = transform.shape
    xi = np.empty((len(centrals), nodes))
    for row in range(len(centrals)):
        share = haloes * (centrals[row] + satellites[row])
        per_galaxy = 1 / share.sum()
        share *= per_galaxy
        coexisting = _coexisting_share(share, stride, rebinning, first_node, rise, nodes)
        # n′ grows with r, so one sweep up the masses serves all nodes.
        integral, below, cell = np.zeros(wavenumbers), 0.0, 0
        for node in range(nodes):
            if not coexisting[node] > 0:
                xi[row, node] = -1.0
                continue
            reach = math.sqrt(coexisting[node])
            while cell < len(share) - 1 and below + share[cell] <= reach:
                if share[cell] != 0:
                    weight = haloes[cell] * bias[cell] * per_galaxy
                    central, satellite = weight * centrals[row, cell], weight * satellites[row, cell]
                    for k in range(wavenumbers):
                        integral[k] += central + satellite * profile[cell, k]
                    below += share[cell]
                cell += 1
            part = min((reach - below) / share[cell], 1.0) if share[cell] > _NEGLIGIBLE_SHARE**2 else 0.0
            weight = part * haloes[cell] * bias[cell] * per_galaxy
            central, satellite = weight * centrals[row, cell], weight * satellites[row, cell]
            clustering = 0.0
            for k in range(wavenumbers):
                clustering += transform[node, k] * (integral[k] + central + satellite * profile[cell, k]) ** 2
            xi[row, node] = coexisting[node] - 1 + clustering
    return xi
