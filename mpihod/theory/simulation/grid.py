"""The cells in which a simulation holds ξ, and each statistic as weights on them.

In redshift space the cells are rings in r_p and layers in π, and in real space they are shells with the
rings' radii. A cell holds the mean of ξ over its volume. The grid runs on far beyond any box, where ξ is
linear.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.interpolate import CubicSpline
from scipy.special import eval_legendre, ndtr

from mpihod.core.arrays import FloatArray, IntArray
from mpihod.cosmology.universe import Cosmology
from mpihod.theory.projection import PairDistribution

# In Mpc/h. Bins of 0.2 dex that start at 0.1 Mpc/h, as many papers have them, are whole rings.
# They are thinnest where haloes exclude each other, which gives ξ a step.
_LOG_RADII = [(-3, -1, 0.1), (-1, 0, 0.05), (0, 1, 0.025), (1, 1.39, 1 / 30), (1.4, 4.01, 0.05)]
_RADII = np.append(0, 10 ** np.concatenate([np.arange(*run) for run in _LOG_RADII]))
THINNEST_LAYER = 0.25  # all others are multiples of it
_DEPTHS = np.concatenate(
    [
        *(np.arange(*run) for run in [(0, 4, 0.25), (4, 10, 0.5), (10, 24, 1), (24, 60, 2), (60, 120, 4)]),
        np.geomspace(120, 1e4, 49).round(),
    ]
)
_ANGLES, _POINTS_IN_SHELL = 96, 16


def gauss_rule(lo: FloatArray | float, hi: FloatArray | float, count: int) -> tuple[FloatArray, FloatArray]:
    """Gauss–Legendre points and weights, along a new last axis."""
    nodes, weights = leggauss(count)
    half = (np.asarray(hi) - lo)[..., np.newaxis] / 2
    return np.asarray(lo)[..., np.newaxis] + half * (nodes + 1), half * weights


@dataclass(frozen=True)
class Grid:
    """`rings` and `layers` count the cells from the centre outwards. With no layers, the cells are shells."""

    mpc_per_h: float  # in the job's units
    rings: int = len(_RADII) - 1
    layers: int = len(_DEPTHS) - 1

    @classmethod
    def whole(cls, cosmology: Cosmology) -> Self:
        return cls(cosmology.h_factor / cosmology.h)

    @property
    def whole_grid(self) -> "Grid":
        """Of the same kind of cells."""
        return Grid(self.mpc_per_h) if self.layers else Grid(self.mpc_per_h, layers=0)

    def out_to(self, radius: float, depth: float, limit: float) -> "Grid":
        """The cells that cover these, as far as they stay below `limit`. A depth of 0 gives shells."""

        def cells(edges: FloatArray, reach: float) -> int:
            return int(min(np.searchsorted(edges, reach * (1 - 1e-9)), np.searchsorted(edges, limit) - 1))

        return Grid(self.mpc_per_h, cells(self.radii, radius), cells(self.depths, depth))

    @property
    def radii(self) -> FloatArray:
        return self.mpc_per_h * _RADII[: self.rings + 1]

    @property
    def depths(self) -> FloatArray:
        return self.mpc_per_h * _DEPTHS[: self.layers + 1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.rings, max(self.layers, 1)

    @property
    def volumes(self) -> FloatArray:
        """Of shape (ring, layer). A layer lies both in front and behind."""
        if not self.layers:
            return 4 * np.pi / 3 * np.diff(self.radii**3)[:, np.newaxis]
        return np.outer(np.pi * np.diff(self.radii**2), 2 * np.diff(self.depths))

    def at_radii(self, radii: FloatArray) -> FloatArray:
        """The weights (…, ring) for ξ at these radii: the slope of a spline through the pairs within."""
        power, radii = 2 if self.layers else 3, radii.clip(self.radii[1] / 2, self.radii[-1])
        return self._within_radii(radii, 1) / (power * radii ** (power - 1))[..., np.newaxis]

    def means_within(self, radii: FloatArray) -> FloatArray:
        """The same for the mean of ξ inside each radius."""
        radii = radii.clip(self.radii[1], self.radii[-1])
        return self._within_radii(radii) / (radii ** (2 if self.layers else 3))[..., np.newaxis]

    @cached_property
    def _within_radii(self) -> CubicSpline:
        return _running_sum(self.radii, np.diff(self.radii ** (2 if self.layers else 3)), (1, 0.0))

    @cached_property
    def _within_depths(self) -> CubicSpline:
        return _running_sum(self.depths, np.diff(self.depths), (2, 0.0))  # ξ is even in π

    def projected(self, rp: FloatArray, pi_max: float) -> FloatArray:
        """w_p, of shape (r_p, ring, layer)."""
        return np.multiply.outer(self.at_radii(rp), 2 * self._within_depths(min(pi_max, self.depths[-1])))

    def excess_surface_density(self, rp: FloatArray) -> FloatArray:
        """ΔΣ over the mean density of matter, of the same shape."""
        return np.multiply.outer(self.means_within(rp) - self.at_radii(rp), 2 * np.diff(self.depths))

    def multipoles(self, s_lo: FloatArray, s_hi: FloatArray, ells: IntArray) -> FloatArray:
        """ξ_ℓ as a mean over the volume of each shell, of shape (scale, ring, layer)."""
        angle, step = gauss_rule(0, np.pi / 2, _ANGLES)  # they crowd along the fingers of God
        weights = np.empty((len(ells), *self.shape))
        for lo, hi in np.unique([s_lo, s_hi], axis=1).T:
            s, width = gauss_rule(lo, hi, _POINTS_IN_SHELL) if hi > lo else (np.array([hi]), np.ones(1))
            across = self.at_radii(np.outer(s, np.sin(angle)).ravel())
            along = self._within_depths(np.outer(s, np.cos(angle)).ravel(), 1)
            for row in np.flatnonzero((s_lo == lo) & (s_hi == hi)):
                of_angle = (
                    (2 * ells[row] + 1) * eval_legendre(ells[row], np.cos(angle)) * np.sin(angle) * step
                )
                weights[row] = across.T * np.outer(s**2 * width / (s**2 @ width), of_angle).ravel() @ along
        return weights

    def angular(self, theta_deg: FloatArray, pairs: PairDistribution) -> FloatArray:
        """w(θ), of shape (angle, ring, layer): each slab's w_p, weighted by its pairs at each depth."""
        lags = np.arange(pairs.by_lag.shape[1])
        # The distribution keeps its last value for ever, which is zero but for Limber's approximation.
        lags = np.append(lags, lags[-1] + self.depths[-1] / pairs.thickness)
        by_lag = np.column_stack([pairs.by_lag, pairs.by_lag[:, -1]])
        middles, widths = gauss_rule(self.depths[:-1] / pairs.thickness, self.depths[1:] / pairs.thickness, 8)
        by_layer = [2 * np.sum(np.interp(middles, lags, of_slab) * widths, axis=1) for of_slab in by_lag]
        across = self.at_radii(np.outer(2 * np.sin(np.radians(theta_deg) / 2), pairs.distance))
        return across.swapaxes(1, 2) @ np.array(by_layer)

    @cached_property
    def shares_in_shells(self) -> FloatArray:
        """Of shape (ring, layer, shell): how each cell's volume is divided between the shells."""
        radius, depth, sphere = np.meshgrid(self.radii, self.depths, self.radii, indexing="ij")
        top = np.minimum(depth, sphere)
        wall = np.minimum(np.sqrt(np.maximum(sphere**2 - radius**2, 0)), top)
        cap = (top - wall) * (sphere**2 - (top**2 + top * wall + wall**2) / 3)
        common = 2 * np.pi * (radius**2 * wall + cap)  # of a cylinder and a sphere
        return np.diff(np.diff(np.diff(common, axis=0), axis=1), axis=2) / self.volumes[..., np.newaxis]

    def smeared_across(self, offsets: FloatArray) -> FloatArray:
        """The matrices (offset, ring, ring) that move one of each pair by this much, in any direction.

        They conserve the pairs. Beyond the grid, ξ keeps the value of the last ring.
        """
        power, overlap = (2, _common_area) if self.layers else (3, _common_volume)
        common = overlap(self.radii[:, np.newaxis], self.radii, offsets[:, np.newaxis, np.newaxis])
        sizes = np.diff(self.radii**power) * (np.pi if self.layers else 4 * np.pi / 3)
        return _filled_from_edge(np.diff(np.diff(common, axis=1), axis=2) / sizes[:, np.newaxis])

    def smeared_along(self, sigmas: FloatArray) -> FloatArray:
        """The same (σ, layer, layer) for a Gaussian shift along the line of sight."""
        sigma = np.maximum(sigmas, 1e-9)[:, np.newaxis, np.newaxis]

        def twice_integrated(x: FloatArray) -> FloatArray:
            return x * ndtr(x / sigma) + sigma * np.exp(-0.5 * (x / sigma) ** 2) / np.sqrt(2 * np.pi)

        edges = self.depths
        common = twice_integrated(np.add.outer(edges, edges)) - twice_integrated(
            np.subtract.outer(edges, edges)
        )
        return _filled_from_edge(np.diff(np.diff(common, axis=1), axis=2) / np.diff(edges)[:, np.newaxis])


def _running_sum(edges: FloatArray, sizes: FloatArray, at_zero: tuple[int, float]) -> CubicSpline:
    """The weights on the cells' means that give their integral up to any point."""
    start = at_zero[0], np.full(len(sizes), at_zero[1])
    return CubicSpline(edges, np.tri(len(edges), len(sizes), -1) * sizes, bc_type=(start, "not-a-knot"))


def _filled_from_edge(matrices: FloatArray) -> FloatArray:
    matrices = np.maximum(matrices, 0)
    matrices[..., -1] += 1 - matrices.sum(axis=-1)
    return matrices


def _common_area(a: FloatArray, b: FloatArray, distance: FloatArray) -> FloatArray:
    """Of two discs of these radii."""
    four_triangles = np.sqrt(np.maximum(((a + b) ** 2 - distance**2) * (distance**2 - (a - b) ** 2), 0))
    sectors = [
        r**2 * np.arctan2(four_triangles, distance**2 + r**2 - other**2) for r, other in ((a, b), (b, a))
    ]
    return sectors[0] + sectors[1] - four_triangles / 2


def _common_volume(a: FloatArray, b: FloatArray, distance: FloatArray) -> FloatArray:
    """Of two spheres."""
    apart = np.maximum(distance, 1e-300)
    lens = np.maximum(a + b - apart, 0) ** 2 * (apart + 2 * (a + b) - 3 * (a - b) ** 2 / apart) * np.pi / 12
    return np.where(distance <= np.abs(a - b), 4 * np.pi / 3 * np.minimum(a, b) ** 3, lens)
