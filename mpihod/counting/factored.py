"""RR in three dimensions, from the randoms' pairs on the sky and the distribution of their distances.

If a random's distance does not depend on where it lies, the chance that a pair at an angle θ falls in a cell
is a sum over two distances. Pairs on the sky are cheap to count, in cells.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial.legendre import leggauss

from mpihod.core.arrays import FloatArray, IntArray
from mpihod.core.compiled import compiled
from mpihod.counting.separations import PairGrid

RADIAL_STEP, _STEPS_PER_SLAB, _MOST_STEPS = 0.5, 64, 1500  # the first is in the job's unit of length
_LOT_GROUPS, _SPOTS, _SPOT_RAD = 1024, 4093, float(np.radians(0.5))
_SIGMAS, _FEWEST_EXPECTED = 3.5, 20
_THETA_BIN_LN, _FINE_ANGLES, _SCALE_NODES, _NEGLIGIBLE_SHARE = 0.25, 2000, 4, 3e-5
_NARROWEST_IN_SHELL = 0.25  # of the angle across the first shell. Closer pairs share one bin.


@dataclass(frozen=True)
class RadialSums:
    """What is kept of a catalogue of randoms to factor its RR, and to test whether that is right."""

    by_lot: FloatArray  # Σw in equal ranges of the lots, from which shuffled distances follow
    by_step: FloatArray  # Σw in steps of distance. This and the rest are empty for randoms that have none.
    by_slab: FloatArray  # (Σw or Σw², patch, slab of distance)
    by_spot: FloatArray  # (Σw, Σwr, Σw², Σw²r or Σw²r², spot): small squares of sky, which share numbers

    @classmethod
    def of(
        cls,
        xyz: FloatArray,
        weight: FloatArray,
        distance: FloatArray | None,
        lot: IntArray,
        patch: IntArray,
        patches: int,
    ) -> Self:
        distance = np.zeros(0) if distance is None else distance
        return cls(*_radial_sums(xyz, weight, distance, lot, patch, patches))

    def __add__(self, other: "RadialSums") -> "RadialSums":
        def added(first: FloatArray, second: FloatArray) -> FloatArray:
            shorter, longer = sorted((first, second), key=lambda sums: sums.shape[-1])
            total = longer.astype(float)
            total[..., : shorter.shape[-1]] += shorter
            return total

        return RadialSums(*map(added, vars(self).values(), vars(other).values()))

    def profile(self, shuffled_distances: FloatArray | None) -> FloatArray:
        """The share of the weight in each step of distance."""
        by_step = self.by_step
        if shuffled_distances is not None:
            weight = np.repeat(self.by_lot, len(shuffled_distances) // _LOT_GROUPS)
            by_step = np.bincount((shuffled_distances / RADIAL_STEP).astype(int), weight).astype(float)
        return by_step / by_step.sum()

    @property
    def is_separable(self) -> bool:
        """Whether all patches have one distribution of distances, and all patches and spots one mean."""
        weights, squares = self.by_slab
        expected, variance = (
            np.outer(sums.sum(axis=1), sums.sum(axis=0)) / sums.sum() for sums in self.by_slab
        )
        is_full = expected**2 > _FEWEST_EXPECTED * variance
        freedom = is_full.sum() - is_full.any(axis=0).sum() - is_full.any(axis=1).sum() + 1
        of_slabs = _is_chance(np.sum((weights - expected)[is_full] ** 2 / variance[is_full]), freedom)
        r = np.arange(weights.shape[1])
        of_patches = np.array(
            [weights.sum(axis=1), weights @ r, squares.sum(axis=1), squares @ r, squares @ r**2]
        )
        return of_slabs and _have_one_mean(of_patches) and _have_one_mean(self.by_spot)


@compiled
def _radial_sums(
    xyz: FloatArray, weight: FloatArray, distance: FloatArray, lot: IntArray, patch: IntArray, patches: int
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    steps = int(distance.max() / RADIAL_STEP) + 1 if len(distance) else 0
    by_lot, by_step, by_spot = np.zeros(_LOT_GROUPS), np.zeros(steps), np.zeros((5, _SPOTS))
    by_slab = np.zeros((2, patches, -(-steps // _STEPS_PER_SLAB)))
    for point in range(len(lot)):
        by_lot[lot[point] // (2**32 // _LOT_GROUPS)] += weight[point]
    for point, r in enumerate(distance):
        w, step = weight[point], int(r / RADIAL_STEP)
        by_step[step] += w
        by_slab[0, patch[point], step // _STEPS_PER_SLAB] += w
        by_slab[1, patch[point], step // _STEPS_PER_SLAB] += w * w
        spot = (int((xyz[point, 1] + 1) / _SPOT_RAD) + 241 * int((xyz[point, 2] + 1) / _SPOT_RAD)) % _SPOTS
        for row, moment in enumerate((w, w * r, w * w, w * w * r, w * w * r * r)):
            by_spot[row, spot] += moment
    return by_lot, by_step, by_slab, by_spot


def _have_one_mean(moments: FloatArray) -> bool:
    total, first, squares, squares_first, squares_second = moments[
        :, moments[0] ** 2 > _FEWEST_EXPECTED * moments[2]
    ]
    if len(total) < 2:
        return True
    mean = first.sum() / total.sum()
    variance = squares_second - 2 * mean * squares_first + mean**2 * squares
    return _is_chance(
        np.sum((first - mean * total) ** 2 / np.maximum(variance, 1e-9 * squares)), len(total) - 1
    )


def _is_chance(chi2: float, freedom: int) -> bool:
    return freedom < 1 or bool(chi2 < freedom + _SIGMAS * np.sqrt(2 * freedom))


class Factors(NamedTuple):
    edges_deg: FloatArray  # of the bins that the pairs are counted in on the sky
    shares: FloatArray  # (bin of angle, cell): what one pair there adds to each cell


def factors_of(grid: PairGrid, profile: FloatArray, other_profile: FloatArray) -> Factors:
    """Two points at r₁ and r₂, a chord c apart on the sky, have a midpoint at R and a separation s.

    Then dr₁ dr₂ dc² = R² dR d³s / (π r₁² r₂²). That is summed over R, and by Gauss's rule over each cell.
    """
    from scipy.interpolate import CubicSpline  # slow to import

    cell, s2, pi, volume = (nodes[:, np.newaxis] for nodes in _nodes(grid))
    filled = np.concatenate([np.flatnonzero(shares)[[0, -1]] for shares in (profile, other_profile)])
    merged = 1 + int(np.ptp(filled)) // _MOST_STEPS
    step, (nearest, farthest) = RADIAL_STEP * merged, RADIAL_STEP * np.array([filled.min(), filled.max() + 1])
    # A quarter of a step off the profiles' own nodes, their noise averages out as in an integral.
    middle = step * (np.arange(max((nearest - np.sqrt(s2.max())) // step, 1), farthest / step + 1) + 0.25)
    near, far = (np.sqrt(np.maximum(middle**2 + s2 / 4 + sign * middle * pi, step**2)) for sign in (-1, 1))

    def density(shares: FloatArray, r: FloatArray) -> FloatArray:
        padded = np.pad(np.add.reduceat(shares, np.arange(0, len(shares), merged)), 1) / step
        return np.interp(r / step + 0.5, np.arange(len(padded)), padded)

    in_order = density(profile, near) * density(other_profile, far)
    swapped = in_order if other_profile is profile else density(other_profile, near) * density(profile, far)
    pairs = (in_order + swapped) * volume * (step / np.pi) * (middle / (near * far)) ** 2
    log_chord2 = np.log(np.clip((s2 - (far - near) ** 2) / (near * far), 1e-30, 4))

    lo, hi = log_chord2[pairs > 0].min(), log_chord2[pairs > 0].max() + 1e-9
    if grid.is_polar:
        lo = min(np.log(grid.squared_edges[0] * (_NARROWEST_IN_SHELL / middle[-1]) ** 2), hi - 1)
    start = lo - 4 * grid.is_polar
    fine = (
        np.clip(log_chord2 - start, 0, (hi - start) * (1 - 1e-12)) * (_FINE_ANGLES / (hi - start))
    ).astype(int)
    by_angle = np.bincount(
        (cell * _FINE_ANGLES + fine).ravel(), pairs.ravel(), (cell.max() + 1) * _FINE_ANGLES
    )
    by_angle = by_angle.reshape(-1, _FINE_ANGLES)
    log_fine = start + (np.arange(_FINE_ANGLES) + 0.5) * (hi - start) / _FINE_ANGLES
    beyond = np.cumsum(by_angle.sum(axis=0)[::-1])[::-1] / by_angle.sum()
    hi = max(log_fine[beyond > _NEGLIGIBLE_SHARE][-1], lo + 0.1)  # a few randoms may lie next to the observer

    knots = np.exp(np.linspace(lo, hi, max(int((hi - lo) / (2 * _THETA_BIN_LN)), 2) + 2))
    knots = np.append(1e-6 * knots[0], knots) if grid.is_polar else knots
    # The pairs within each chord are smooth in its square, and their slope is what each node needs.
    slope = CubicSpline(knots, np.tri(len(knots), len(knots) - 1, -1))(
        np.exp(log_fine).clip(max=knots[-1]), 1
    )
    return Factors(np.degrees(2 * np.arcsin(np.sqrt(knots.clip(max=4)) / 2)), (by_angle @ slope).T)


def _nodes(grid: PairGrid) -> tuple[IntArray, FloatArray, FloatArray, FloatArray]:
    """Each node's cell, s², π, and share of d³s."""

    def gauss(edges: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
        (x, weights), half = leggauss(count), np.diff(edges)[:, np.newaxis] / 2
        return (edges[:-1, np.newaxis] + half * (x + 1)).ravel(), (half * weights).ravel()

    per_layer = 1 if grid.is_polar else 1 + int(grid.depth / grid.layers / (4 * RADIAL_STEP))
    per_bin = _SCALE_NODES if grid.is_polar else _SCALE_NODES - 1
    scale, width = (column[:, np.newaxis] for column in gauss(np.sqrt(grid.squared_edges), per_bin))
    along, height = gauss(np.linspace(0, 1 if grid.is_polar else grid.depth, grid.layers + 1), per_layer)
    cell = np.add.outer(np.arange(len(scale)) // per_bin * grid.layers, np.arange(len(along)) // per_layer)
    s2, pi = (scale**2, scale * along) if grid.is_polar else (scale**2 + along**2, along)
    volume = 2 * np.pi * scale ** (1 + grid.is_polar) * width * height
    return cell.ravel(), *(np.broadcast_to(column, cell.shape).ravel() for column in (s2, pi, volume))  # type: ignore[return-value]
