"""A grid for finding each point's neighbours on the sky.

Candidates are found in the (y, z) plane. A projection only shortens distances, so no pair is missed anywhere
on the sphere. It is fastest for points near the x axis.
"""

import math
from typing import NamedTuple

import numpy as np

from mpihod.arrays import FloatArray, IntArray
from mpihod.compiled import compiled

_ROWS_PER_REACH, _COLUMNS_PER_REACH, _MAX_CELLS_PER_SIDE = 8, 32, 1024


class Grid(NamedTuple):
    """Points sorted into rows of cells, so that the candidates in a row lie side by side in memory."""

    xyz: FloatArray
    order: IntArray
    cell_start: IntArray
    y_min: float
    z_min: float
    width: float
    height: float
    columns: int
    rows: int


@compiled
def make_grid(xyz: FloatArray, reach: float) -> Grid:
    y_min, z_min = xyz[1].min(), xyz[2].min()
    y_span, z_span = xyz[1].max() - y_min, xyz[2].max() - z_min
    # Narrow cells waste fewer candidates, but each row has a fixed cost that sparse points do not repay.
    spacing = math.sqrt(y_span * z_span / xyz.shape[1])
    width = max(reach / _COLUMNS_PER_REACH, y_span / _MAX_CELLS_PER_SIDE, spacing / 2)
    height = max(reach / _ROWS_PER_REACH, z_span / _MAX_CELLS_PER_SIDE, 4 * spacing)
    columns, rows = int(y_span / width) + 2, int(z_span / height) + 2
    cell = np.empty(xyz.shape[1], dtype=np.int64)
    cell_start = np.zeros(rows * columns + 1, dtype=np.int64)
    for point in range(len(cell)):
        cell[point] = int((xyz[2, point] - z_min) / height) * columns + int((xyz[1, point] - y_min) / width)
        cell_start[cell[point] + 1] += 1
    cell_start = np.cumsum(cell_start)
    free, order, in_order = cell_start.copy(), np.empty_like(cell), np.empty_like(xyz)
    for point in range(len(cell)):
        order[free[cell[point]]] = point
        for axis in range(3):
            in_order[axis, free[cell[point]]] = xyz[axis, point]
        free[cell[point]] += 1
    return Grid(in_order, order, cell_start, y_min, z_min, width, height, columns, rows)


@compiled
def candidates(grid: Grid, y: float, z: float, reach: float, spans: IntArray) -> int:
    """Fill `spans` with the runs of grid points that may be within reach. Returns how many runs there are."""
    reach *= 1 + 1e-9
    y, z, count = y - grid.y_min, z - grid.z_min, 0
    for row in range(
        max(int((z - reach) / grid.height), 0), min(int((z + reach) / grid.height) + 1, grid.rows)
    ):
        gap = max(row * grid.height - z, z - (row + 1) * grid.height, 0.0)
        half_width = math.sqrt(max(reach * reach - gap * gap, 0.0))
        left = max(int((y - half_width) / grid.width), 0)
        right = min(int((y + half_width) / grid.width) + 1, grid.columns)
        if left < right:
            spans[count, 0] = grid.cell_start[row * grid.columns + left]
            spans[count, 1] = grid.cell_start[row * grid.columns + right]
            count += 1
    return count


@compiled
def close_pairs(xyz: FloatArray, reach: float) -> tuple[IntArray, IntArray, FloatArray]:
    """Each pair once: its earlier point, its later one, and their distance."""
    grid = make_grid(xyz, reach)
    spans, (xs, ys, zs) = np.empty((grid.rows, 2), dtype=np.int64), (grid.xyz[0], grid.xyz[1], grid.xyz[2])
    ends, squares, found = np.empty((2, 0), dtype=np.int32), np.empty(0), 0
    for point in range(len(xs)):
        if found + len(xs) > len(squares):
            room = 3 * (found + len(xs))
            wider, longer = np.empty((2, room), dtype=np.int32), np.empty(room)
            for pair in range(found):
                wider[0, pair], wider[1, pair], longer[pair] = ends[0, pair], ends[1, pair], squares[pair]
            ends, squares = wider, longer
        x, y, z, own = xs[point], ys[point], zs[point], grid.order[point]
        for span in range(candidates(grid, y, z, reach, spans)):
            for other in range(max(spans[span, 0], point + 1), spans[span, 1]):
                squares[found] = (xs[other] - x) ** 2 + (ys[other] - y) ** 2 + (zs[other] - z) ** 2
                ends[0, found], ends[1, found] = min(own, grid.order[other]), max(own, grid.order[other])
                found += squares[found] <= reach * reach
    return ends[0, :found], ends[1, :found], np.sqrt(squares[:found])
