"""One sample's galaxies, or its randoms, in one field. They are kept tile by tile, and loaded on demand."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mpihod.arrays import FloatArray, IntArray
from mpihod.sphere import SQUARE_DEGREES_PER_STERADIAN, chord
from mpihod.statistics.layout import Layout
from mpihod.statistics.points import Points
from mpihod.workers import SortedRows, Workers, column

LOTS = 2**32


@dataclass(frozen=True, eq=False, kw_only=True)
class PatchCatalogue:
    """Its rows have the columns of `Points`."""

    runs: tuple[SortedRows, ...]  # by tile. A tile's points are those of all the runs, in turn.
    source: str  # names the whole that it is drawn from, such as the galaxies of one field
    source_size: int
    area_deg2: float
    is_random: bool
    weight_sums: FloatArray  # (patch, Σw or Σw²)
    resampled_weight: FloatArray | None  # Σw in each galaxy bootstrap
    sky_digest: str  # of all that angular counts depend on
    distance_digest: str
    shuffled_distances: FloatArray | None = None  # all equally likely: each random takes one by its lot

    @classmethod
    def of(cls, rows: np.ndarray, tile: IntArray, layout: Layout, workers: Workers, **facts: Any) -> Self:
        """From rows that are already in the order of their tiles."""
        weight, drawn, patch = (
            column(rows, "weight"),
            column(rows, "multiplicity"),
            tile // layout.tiles_per_patch,
        )
        sums = [np.bincount(patch, None if weight is None else weight**n, layout.patches) for n in (1, 2)]
        start = np.searchsorted(tile, np.arange(layout.tiles + 1))
        on_sky = (column(rows, name) for name in ("xyz", "lot"))
        return cls(
            runs=(SortedRows(workers.keep(rows), start),),
            weight_sums=np.transpose(sums).astype(float),
            resampled_weight=None if drawn is None else np.einsum("g,gr->r", weights_of(rows), drawn),
            sky_digest=digest_of(
                *on_sky, start, weight, drawn, np.array([facts["source_size"], facts["area_deg2"]])
            ),
            distance_digest=digest_of(column(rows, "distance")),
            **facts,
        )

    @classmethod
    def joined(cls, parts: Sequence["PatchCatalogue"]) -> "PatchCatalogue":
        drawn = [one.resampled_weight for one in parts if one.resampled_weight is not None]
        return replace(
            parts[0],
            runs=tuple(run for one in parts for run in one.runs),
            weight_sums=np.sum([one.weight_sums for one in parts], axis=0),
            resampled_weight=np.sum(drawn, axis=0) if drawn else None,
            sky_digest=digest_of(np.array([one.sky_digest for one in parts])),
            distance_digest=digest_of(np.array([one.distance_digest for one in parts])),
        )

    def __len__(self) -> int:
        return sum(len(run.rows) for run in self.runs)

    @property
    def effective_count(self) -> float:
        total, squares = self.weight_sums.sum(axis=0)
        return total**2 / squares if squares else 0.0

    def shuffled(self, distances: FloatArray) -> "PatchCatalogue":
        return replace(self, shuffled_distances=distances, distance_digest=digest_of(distances))

    def rows_in(self, first_tile: int, stop_tile: int) -> np.ndarray:
        held = [run for run in self.runs if run.start[first_tile] < run.start[stop_tile]] or self.runs[:1]
        rows = [run.between(first_tile, stop_tile) for run in held]
        return np.concatenate(rows) if len(rows) > 1 else rows[0]

    def points(self, rows: np.ndarray, frame: FloatArray | None = None) -> Points:
        """With `frame`, they are turned by that rotation."""
        own = {name: column(rows, name) for name in ("weight", "distance", "multiplicity", "rows", "lot")}
        if self.shuffled_distances is not None:
            own["distance"] = self.shuffled_distances[rows["lot"] // (LOTS // len(self.shuffled_distances))]
        xyz = np.ascontiguousarray(rows["xyz"].T)
        return Points(xyz=xyz if frame is None else frame @ xyz, **own)


def weights_of(rows: np.ndarray) -> FloatArray:
    return np.ones(len(rows)) if (weight := column(rows, "weight")) is None else weight


def digest_of(*arrays: np.ndarray | None) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"none" if array is None else repr(array.shape).encode())
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()


def share_of_pairs(theta_lo_deg: float, theta_hi_deg: float, area_deg2: float) -> float:
    """Of all pairs in a field, those in an annulus, if its edges are ignored."""
    annulus_deg2 = (
        np.pi * (chord(theta_hi_deg) ** 2 - chord(theta_lo_deg) ** 2) * SQUARE_DEGREES_PER_STERADIAN
    )
    return min(float(annulus_deg2 / area_deg2), 1.0)
