"""The counts that Corrfunc cannot return: those of each point, and those of many reweightings at once."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mpihod.core.arrays import FloatArray, IntArray
from mpihod.core.compiled import compiled
from mpihod.core.lanes import BYTES, load, repeated, store, where
from mpihod.core.sphere import Grid, candidates, candidates_of_box, make_grid
from mpihod.counting.points import Points

_MOST_DISCS_PER_POINT = 5
_X_AXIS = np.array([[1.0], [0], [0]])
LANES = 4  # separate histograms, so that runs of pairs in one bin do not wait for each other


class Bins(NamedTuple):
    """The leading bits of a float are its logarithm, near enough to look up its bin to within one."""

    upper_edge: FloatArray  # squared; bin 0 and the last bin take what is out of range
    table: IntArray
    shift: np.uint64
    first_key: np.uint64
    reach: float


def counts_per_point(
    xyz: FloatArray,
    other_xyz: FloatArray,
    other_weight: FloatArray | None,
    edges: FloatArray,
    *,
    is_rough: bool = False,
) -> FloatArray:
    """The weight of the others in each bin of distance from each point, of shape (point, bin).

    If it `is_rough`, points near the x axis may be compared in single precision, at twice the speed.
    """
    if xyz.shape[1] == 0 or other_xyz.shape[1] == 0:
        return np.zeros((xyz.shape[1], len(edges) - 1))
    grid = make_grid(np.ascontiguousarray(other_xyz), edges[-1])
    weight = np.ones(len(grid.order)) if other_weight is None else other_weight[grid.order]
    if suits_discs(edges):
        points = make_grid(np.ascontiguousarray(xyz), edges[0])
        if not is_rough:
            return _counts_in_discs(points, points.xyz, grid, grid.xyz, weight, edges)
        offsets, others = ((of.xyz - _X_AXIS).astype(np.float32) for of in (points, grid))
        unit = weight.max() or 1.0  # so that equal weights add up exactly
        return unit * _counts_in_discs(
            points, offsets, grid, others, (weight / unit).astype(np.float32), edges
        )
    return _counts_per_point(np.ascontiguousarray(xyz), grid, weight, make_bins(edges))


def suits_discs(edges: FloatArray) -> bool:
    """Discs take SIMD comparisons alone, but test a point once for each disc that holds it."""
    return bool(edges @ edges < _MOST_DISCS_PER_POINT * edges[-1] ** 2)


def resampled_pair_counts(first: Points, second: Points | None, edges: FloatArray) -> FloatArray:
    """Σ wᵢ nᵢ wⱼ nⱼ over the pairs, for each column n of the multiplicities, of shape (column, bin)."""
    other = first if second is None else second
    assert first.multiplicity is not None and other.multiplicity is not None
    grid = make_grid(np.ascontiguousarray(other.xyz), edges[-1])
    of_first = np.ascontiguousarray(first.xyz), first.weights, first.multiplicity
    return _resampled_pair_counts(
        *of_first, other.weights, other.multiplicity, second is None, grid, make_bins(edges)
    ).T


def make_bins(edges: FloatArray) -> Bins:
    return _bins_between(tuple(edges.tolist()))


@lru_cache(maxsize=32)
def _bins_between(edges: tuple[float, ...]) -> Bins:
    squared = np.array(edges, dtype=np.float64) ** 2
    mantissa_bits = max(int(np.ceil(-np.log2(np.min(squared[1:] / squared[:-1]) - 1))), 0) + 1
    shift = np.uint64(52 - mantissa_bits)
    first_key, last_key = np.array([squared[0] / 2, squared[-1]]).view(np.uint64) >> shift
    smallest_with_key = (np.arange(first_key, last_key + 1, dtype=np.uint64) << shift).view(np.float64)
    table = np.searchsorted(squared, smallest_with_key, side="right").astype(np.uint32)
    return Bins(np.append(squared, np.inf), table, shift, first_key, float(edges[-1]))


@compiled
def _counts_in_discs(
    points: Grid, xyz: FloatArray, grid: Grid, other_xyz: FloatArray, weight: FloatArray, radii: FloatArray
) -> FloatArray:
    """For a few neighbouring points at a time, which share their candidates. The grids only find those."""
    counts, spans = np.zeros((len(points.order), len(radii) - 1)), np.empty((grid.rows, 2), dtype=np.int64)
    limits, lanes = np.append(np.zeros(3), radii * radii).astype(xyz.dtype), BYTES // xyz.itemsize
    block, within = np.empty((3, lanes), xyz.dtype), np.empty((len(limits), lanes), xyz.dtype)
    for row in range(points.rows):
        stop = points.cell_start[(row + 1) * points.columns]
        for first in range(points.cell_start[row * points.columns], stop, lanes):
            for axis in range(3):
                for lane in range(lanes):
                    block[axis, lane] = xyz[axis, min(first + lane, stop - 1)]
            if _sum_in_discs(block, grid, other_xyz, weight, radii, limits, spans, within):
                for lane in range(min(lanes, stop - first)):
                    point = points.order[first + lane]
                    for index in range(len(radii) - 1):
                        counts[point, index] = within[index + 4, lane] - within[index + 3, lane]
    return counts


@compiled
def _sum_in_discs(
    block: FloatArray,
    grid: Grid,
    other_xyz: FloatArray,
    weight: FloatArray,
    radii: FloatArray,
    limits: FloatArray,
    spans: IntArray,
    within: FloatArray,
) -> bool:
    """Four discs at a time, from the widest inwards, which share their distances. False if all are empty."""
    xs, ys, zs, none = other_xyz[0], other_xyz[1], other_xyz[2], repeated(limits[0])
    x, y, z, runs = load(block, 0), load(block, 1), load(block, 2), 1
    west, east, south, north = block[1, 0], block[1, 0], block[2, 0], block[2, 0]
    for lane in range(block.shape[1]):
        west, east = min(west, block[1, lane]), max(east, block[1, lane])
        south, north = min(south, block[2, lane]), max(north, block[2, lane])
    box = np.float64(west), np.float64(east), np.float64(south), np.float64(north)
    for inner in range(len(radii) - 1, -1, -4):
        runs = candidates_of_box(grid, box, 1.002 * radii[inner], spans) if runs else 0  # for the rounding
        if not runs and inner == len(radii) - 1:
            return False
        limit_0, limit_1, limit_2, limit_3 = (
            limits[inner],
            limits[inner + 1],
            limits[inner + 2],
            limits[inner + 3],
        )
        total_0 = total_1 = total_2 = total_3 = none
        for run in range(runs):
            sum_0 = sum_1 = sum_2 = sum_3 = none  # short sums lose fewer digits
            for other in range(np.uint64(spans[run, 0]), np.uint64(spans[run, 1])):
                dx, dy, dz = x - xs[other], y - ys[other], z - zs[other]
                distance2, its_weight = dx * dx + dy * dy + dz * dz, weight[other]
                sum_0 = where(distance2 < limit_0, sum_0 + its_weight, sum_0)
                sum_1 = where(distance2 < limit_1, sum_1 + its_weight, sum_1)
                sum_2 = where(distance2 < limit_2, sum_2 + its_weight, sum_2)
                sum_3 = where(distance2 < limit_3, sum_3 + its_weight, sum_3)
            total_0, total_1, total_2, total_3 = (
                total_0 + sum_0,
                total_1 + sum_1,
                total_2 + sum_2,
                total_3 + sum_3,
            )
        store(within, inner, total_0)
        store(within, inner + 1, total_1)
        store(within, inner + 2, total_2)
        store(within, inner + 3, total_3)
    return True


@compiled
def _counts_per_point(xyz: FloatArray, grid: Grid, weight: FloatArray, bins: Bins) -> FloatArray:
    upper_edge, table, shift, first_key, reach = bins
    nearest, farthest = upper_edge[0] / 2, upper_edge[-2]
    counts = np.empty((xyz.shape[1], len(upper_edge) - 2))
    histogram = np.empty((len(upper_edge), LANES))
    spans, squared = np.empty((grid.rows, 2), dtype=np.int64), np.empty(len(weight))
    bits = squared.view(np.uint64)
    xs, ys, zs = grid.xyz[0], grid.xyz[1], grid.xyz[2]
    for point in range(xyz.shape[1]):
        x, y, z = xyz[0, point], xyz[1, point], xyz[2, point]
        histogram[:] = 0
        for span in range(candidates(grid, y, z, reach, spans)):
            # Unsigned indices spare numba its check for negative ones, which would stop vectorisation.
            start, stop = np.uint64(spans[span, 0]), np.uint64(spans[span, 1])
            for other in range(start, stop):
                distance2 = (xs[other] - x) ** 2 + (ys[other] - y) ** 2 + (zs[other] - z) ** 2
                distance2 = distance2 if distance2 > nearest else nearest
                squared[other] = distance2 if distance2 < farthest else farthest
            for other in range(start, stop):
                guess = table[(bits[other] >> shift) - first_key]
                bin_number = guess + np.uint32(squared[other] >= upper_edge[guess])
                histogram[bin_number, other % np.uint64(LANES)] += weight[other]
        for index in range(counts.shape[1]):
            total = 0.0
            for lane in range(LANES):
                total += histogram[index + 1, lane]
            counts[point, index] = total
    return counts


@compiled
def _resampled_pair_counts(
    xyz: FloatArray,
    weight: FloatArray,
    drawn: IntArray,
    other_weight: FloatArray,
    other_drawn: IntArray,
    is_auto: bool,
    grid: Grid,
    bins: Bins,
) -> FloatArray:
    upper_edge, table, shift, first_key, reach = bins
    counts, drawn_weights = np.zeros((len(upper_edge), drawn.shape[1])), np.empty(drawn.shape[1])
    spans = np.empty((grid.rows, 2), dtype=np.int64)
    xs, ys, zs, order = grid.xyz[0], grid.xyz[1], grid.xyz[2], grid.order
    for point in range(len(weight)):
        x, y, z = xyz[0, point], xyz[1, point], xyz[2, point]
        for column in range(len(drawn_weights)):
            drawn_weights[column] = weight[point] * drawn[point, column]
        for span in range(candidates(grid, y, z, reach, spans)):
            for other in range(np.uint64(spans[span, 0]), np.uint64(spans[span, 1])):
                distance2 = (xs[other] - x) ** 2 + (ys[other] - y) ** 2 + (zs[other] - z) ** 2
                if (order[other] > point or not is_auto) and upper_edge[0] <= distance2 < upper_edge[-2]:
                    guess = table[(np.float64(distance2).view(np.uint64) >> shift) - first_key]
                    bin_number = guess + np.uint32(distance2 >= upper_edge[guess])
                    partner = np.uint64(order[other])
                    its_weight = other_weight[partner]
                    for column in range(len(drawn_weights)):
                        counts[bin_number, column] += (
                            drawn_weights[column] * its_weight * other_drawn[partner, column]
                        )
    return counts[1:-1]
