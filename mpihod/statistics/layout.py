"""A region's patches, for resampling, and their tiles, for storing and counting."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mpihod.arrays import FloatArray, IntArray
from mpihod.errors import InputError
from mpihod.sphere import frame_at, unit_vectors
from mpihod.survey.patches import Patches
from mpihod.survey.randoms import Footprint

_POINTS_PER_TILE, _LARGEST_TILE_DEG2, _MOST_TILES = 200_000, 100, 16_384
_PROBES_PER_TILE, _PROBES = 2000, (50_000, 200_000)


@dataclass(frozen=True, eq=False)
class Layout:
    """It depends on the footprint and on the numbers of points, but not on the samples."""

    rotation: FloatArray  # that takes the region's centre to the x axis
    tree: Patches
    tiles_per_patch: int
    probe_corners: FloatArray  # (tile, lower or upper, axis): boxes round the randoms that placed the tiles

    @classmethod
    def of(
        cls,
        name: str,
        footprint: Footprint,
        patches: int,
        randoms: int,
        galaxies: int,
        rng: np.random.Generator,
    ) -> Self:
        each = tiles_per_patch(patches, footprint.area_deg2, randoms, galaxies)
        tiles = patches * each
        count = min(int(np.clip(_PROBES_PER_TILE * tiles, *_PROBES)), randoms)
        probes = footprint.randoms(count, rng).take(slice(count))
        some = unit_vectors(probes.ra_deg, probes.dec_deg)
        if len(some) < 10 * patches:
            raise InputError(
                f"Field {name!r} has only {len(some):,} randoms for {patches} patches. Use more."
            )
        rotation = frame_at(some.mean(axis=0))
        tree = Patches.dividing(xyz := rotation @ some.T, patches, each)
        return cls(rotation, tree, each, corners_of(xyz, tree.label(xyz), tiles))

    @property
    def tiles(self) -> int:
        return self.tree.count

    @property
    def patches(self) -> int:
        return self.tiles // self.tiles_per_patch

    def place(self, ra_deg: FloatArray, dec_deg: FloatArray) -> tuple[FloatArray, IntArray]:
        """The turned unit vectors, of shape (3, point), and the tiles."""
        xyz = self.rotation @ unit_vectors(ra_deg, dec_deg).T
        return xyz, self.tree.label(xyz)

    def patch_of(self, ra_deg: FloatArray, dec_deg: FloatArray) -> IntArray:
        return self.place(ra_deg, dec_deg)[1] // self.tiles_per_patch


def tiles_per_patch(patches: int, area_deg2: float, randoms: int, galaxies: int) -> int:
    wanted = max(max(randoms, galaxies) / _POINTS_PER_TILE, area_deg2 / _LARGEST_TILE_DEG2)
    return max(int(min(wanted, randoms / 100, _MOST_TILES) // patches), 1)


def corners_of(xyz: FloatArray, tile: IntArray, tiles: int) -> FloatArray:
    """Boxes round each tile's points, of shape (tile, lower or upper, axis). An empty one is inside out."""
    lower, upper = np.full((3, tiles), 4.0), np.full((3, tiles), -4.0)
    for axis in range(3):
        np.minimum.at(lower[axis], tile, xyz[axis])
        np.maximum.at(upper[axis], tile, xyz[axis])
    return np.stack([lower.T, upper.T], axis=1)
