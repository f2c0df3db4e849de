"""The points of a chunk and of the tiles around it, turned so that the chunk lies on the x axis."""

from collections.abc import Sequence
from itertools import groupby, product

import numpy as np

from mpihod.arrays import BoolArray, FloatArray, IntArray
from mpihod.compiled import compiled
from mpihod.sphere import frame_at
from mpihod.statistics.patch_catalogue import PatchCatalogue
from mpihod.statistics.points import Points
from mpihod.statistics.regions import Region
from mpihod.statistics.terms import Chunk

_MOST_TILES_AT_ONCE = 8


class Neighbourhood:
    """It holds the chunk's own points, and those of one group of tiles at a time."""

    def __init__(self, region: Region, chunk: Chunk) -> None:
        self.tile, self.tiles_per_patch = chunk.tile, region.layout.tiles_per_patch
        probed, box = region.layout.probe_corners[chunk.tile], region.tile_corners[chunk.tile].copy()
        self._frame, self._is_whole = frame_at(probed.mean(axis=0)), chunk.parts == 1
        cuts = np.concatenate(
            [[-np.inf], np.linspace(probed[0, 2], probed[1, 2], chunk.parts + 1)[1:-1], [np.inf]]
        )
        self._z_range = cuts[chunk.part : chunk.part + 2]
        box[:, 2] = np.clip(box[:, 2], *self._z_range)
        turned = np.array(list(product(*box.T))) @ self._frame.T
        self.box = np.array([turned.min(axis=0), turned.max(axis=0)])  # the same whichever samples there are
        lower, upper = region.tile_corners.swapaxes(0, 1)
        self.gaps = np.linalg.norm(np.maximum(np.maximum(lower - box[1], box[0] - upper), 0), axis=1)
        self._own: dict[int, tuple[Points, Points]] = {}
        self._loaded: dict[tuple[int, ...], Points] = {}

    def own(self, catalogue: PatchCatalogue) -> Points:
        return self._split(catalogue)[0]

    def later(self, catalogue: PatchCatalogue) -> Points:
        """Those in the later parts of the chunk's tile."""
        return self._split(catalogue)[1]

    def _split(self, catalogue: PatchCatalogue) -> tuple[Points, Points]:
        if id(catalogue) not in self._own:
            rows = catalogue.rows_in(self.tile, self.tile + 1)
            own, later = rows, rows[:0]
            if not self._is_whole:
                part = np.searchsorted(self._z_range, rows["xyz"][:, 2], side="right")
                own, later = rows[part == 1], rows[part == 2]
            self._own[id(catalogue)] = (
                catalogue.points(own, self._frame),
                catalogue.points(later, self._frame),
            )
        return self._own[id(catalogue)]

    def groups(self, reach: float) -> list[list[int]]:
        """The tiles within reach. Those of a group share a patch, and a side of the chunk's own tile."""

        def group(tile: int) -> tuple[int, int, int]:
            patch, place = divmod(tile, self.tiles_per_patch)
            return patch, place // _MOST_TILES_AT_ONCE, np.sign(tile - self.tile)

        return [list(tiles) for _, tiles in groupby(np.flatnonzero(self.gaps <= reach).tolist(), group)]

    def points_in(self, catalogue: PatchCatalogue, tiles: Sequence[int]) -> Points:
        if self._is_whole and list(tiles) == [self.tile]:
            return self.own(catalogue)
        if (key := (id(catalogue), *tiles)) not in self._loaded:
            rows = [catalogue.rows_in(tile, tile + 1) for tile in tiles]
            self._loaded[key] = catalogue.points(np.concatenate(rows) if rows[1:] else rows[0], self._frame)
        return self._loaded[key]

    def forget_group(self) -> None:
        self._loaded.clear()


def box_round(points: Points) -> FloatArray:
    return np.array([points.xyz.min(axis=1), points.xyz.max(axis=1)])


def near_box(points: Points, reach: FloatArray | float, box: FloatArray) -> IntArray:
    """The places of the points that are within their reach of the box."""
    return np.flatnonzero(_within_reach(points.xyz, np.atleast_1d(reach), box))


@compiled
def _within_reach(xyz: FloatArray, reach: FloatArray, box: FloatArray) -> BoolArray:
    x, y, z, near = xyz[0], xyz[1], xyz[2], np.empty(xyz.shape[1], dtype=np.bool_)
    (low_x, low_y, low_z), (high_x, high_y, high_z), is_common = box[0], box[1], len(reach) == 1
    for point in range(len(x)):
        gap_x = max(low_x - x[point], x[point] - high_x, 0.0)
        gap_y = max(low_y - y[point], y[point] - high_y, 0.0)
        gap_z = max(low_z - z[point], z[point] - high_z, 0.0)
        own = reach[0] if is_common else reach[point]
        near[point] = gap_x**2 + gap_y**2 + gap_z**2 <= (1.000001 * own) ** 2
    return near
