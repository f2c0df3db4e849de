"""The sky that a field covers: which galaxies are in it, its area, and randoms that trace it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
from scipy.spatial import KDTree

from mpihod.arrays import BoolArray, FloatArray, random_stream
from mpihod.errors import InputError
from mpihod.job.base import Column
from mpihod.job.footprint import MAX_RANDOMS, Box, FootprintKeys
from mpihod.survey.caps import Caps
from mpihod.survey.masks import Mask, read_mask
from mpihod.survey.sphere import SQUARE_DEGREES_PER_STERADIAN, unit_vectors
from mpihod.survey.tiles import Tiles, cap_extents, enclosing_box, in_box

logger = logging.getLogger(__name__)

_CHUNK = 1 << 18
_AREA_ERROR = 2.5e-4  # The standard error aimed at, so that the area is good to 0.1%.
_LEAST_FILLING = 1e-3  # Below this, drawing randoms would take a thousand tries for each.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Randoms:
    """Points that trace a footprint, in random order: any slice of them is a fair sample."""

    ra_deg: FloatArray
    dec_deg: FloatArray
    weight: FloatArray | None
    area_deg2: float


class Footprint(Protocol):
    @property
    def bounds(self) -> Box:
        """A box that holds the footprint."""

    @property
    def area_deg2(self) -> float:
        """The unmasked area."""

    def contains(self, ra_deg: FloatArray, dec_deg: FloatArray) -> BoolArray:
        """Which observed galaxies to keep."""

    def sample(self, ra_deg: FloatArray, dec_deg: FloatArray, rng: np.random.Generator) -> BoolArray:
        """Which mock galaxies are observed."""

    def randoms(self, count: int, rng: np.random.Generator) -> Randoms:
        """`count` new randoms, or all of the user's own."""


class MaskedFootprint:
    """The part of a box, or of the sky, that is inside any `keep` mask and no `veto` mask."""

    def __init__(self, box: Box | None, keep: Sequence[Mask] = (), veto: Sequence[Mask] = ()) -> None:
        self.box, self.keep, self.veto = box, tuple(keep), tuple(veto)
        if keep:
            outline = Caps.joined([mask.outline() for mask in keep])
            if not len(outline.chords):
                raise InputError("The `keep` masks have no area.")
            self.bounds = box or enclosing_box(*cap_extents(outline))
            self._tiles = Tiles.touching(self.bounds, outline)
        elif box:
            self.bounds, self._tiles = box, Tiles.whole(box)
        else:
            raise InputError("A footprint needs a box or a `keep` mask.")

    def coverage(self, ra_deg: FloatArray, dec_deg: FloatArray) -> FloatArray:
        """The fraction observed at each position: the largest of `keep`, times what each `veto` leaves."""
        ra_deg, dec_deg = np.asarray(ra_deg, dtype=np.float64), np.asarray(dec_deg, dtype=np.float64)
        coverage = np.zeros(len(ra_deg))
        for start in range(0, len(ra_deg), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            inside = start + np.flatnonzero(in_box(self.bounds, ra_deg[chunk], dec_deg[chunk]))
            if len(inside):
                coverage[inside] = self._mask_coverage(ra_deg[inside], dec_deg[inside])
        return coverage

    def contains(self, ra_deg: FloatArray, dec_deg: FloatArray) -> BoolArray:
        return self.coverage(ra_deg, dec_deg) > 0

    def sample(self, ra_deg: FloatArray, dec_deg: FloatArray, rng: np.random.Generator) -> BoolArray:
        return rng.random(len(ra_deg)) < self.coverage(ra_deg, dec_deg)

    def randoms(self, count: int, rng: np.random.Generator) -> Randoms:
        filling = self.area_deg2 / self._tiles.area_deg2
        positions = np.empty((2, count))
        filled = 0
        while filled < count:
            tries = min(_CHUNK, int(1.01 * (count - filled) / filling) + 100)
            ra_deg, dec_deg = self._tiles.positions(rng.random(tries), rng.random(tries))
            kept = np.flatnonzero(rng.random(tries) < self._mask_coverage(ra_deg, dec_deg))[: count - filled]
            positions[:, filled : filled + len(kept)] = ra_deg[kept], dec_deg[kept]
            filled += len(kept)
        return Randoms(positions[0], positions[1], None, self.area_deg2)

    @cached_property
    def area_deg2(self) -> float:
        """The integral of coverage, on finer and finer lattices until eight shifted copies agree."""
        if not (self.keep or self.veto):
            return self.bounds.area_deg2
        rng = random_stream(0, "area")  # The area belongs to the masks, whatever the job's seed.
        for points in 1 << np.arange(15, 23):
            fillings = [self._lattice_mean(points, rng) if self._tiles.area_deg2 else 0.0 for _ in range(8)]
            filling = float(np.mean(fillings))
            if filling < _LEAST_FILLING:
                raise InputError(
                    f"The masks leave {'almost ' if filling else ''}no area of RA {_span(self.bounds.ra_deg)}, "
                    f"Dec {_span(self.bounds.dec_deg)}. Check that `box` and `keep` overlap, and that no mask "
                    "of the observed sky is listed under `veto`."
                )
            error = np.std(fillings, ddof=1) / np.sqrt(len(fillings)) / filling
            if error < _AREA_ERROR:
                break
        else:
            logger.warning(
                "The masks are so finely divided that their area is uncertain by %.2f%%", 100 * error
            )
        return filling * self._tiles.area_deg2

    def _lattice_mean(self, points: int, rng: np.random.Generator) -> float:
        """Mean coverage on a randomly shifted Fibonacci lattice, which is unbiased and beats Poisson."""
        shift_u, shift_v = rng.random(2)
        total = 0.0
        for start in range(0, points, _CHUNK):
            i = np.arange(start, min(start + _CHUNK, points))
            positions = self._tiles.positions((i + shift_u) / points, (i * _GOLDEN_RATIO + shift_v) % 1)
            total += self._mask_coverage(*positions).sum()
        return total / points

    def _mask_coverage(self, ra_deg: FloatArray, dec_deg: FloatArray) -> FloatArray:
        coverage = np.full(len(ra_deg), 0.0 if self.keep else 1.0)
        for mask in self.keep:
            np.maximum(coverage, mask.coverage(ra_deg, dec_deg), out=coverage)
        for mask in self.veto:
            coverage *= 1 - mask.coverage(ra_deg, dec_deg)
        return coverage


class RandomsFootprint:
    """A footprint that is known only through the user's randoms and their stated area."""

    _NEIGHBOURS = 12

    def __init__(self, randoms: Randoms) -> None:
        self._randoms = randoms
        self.area_deg2 = randoms.area_deg2

    @cached_property
    def bounds(self) -> Box:
        ra_deg, dec_deg = self._randoms.ra_deg, self._randoms.dec_deg
        return enclosing_box(ra_deg, np.zeros_like(ra_deg), dec_deg, dec_deg)

    def contains(self, ra_deg: FloatArray, dec_deg: FloatArray) -> BoolArray:
        return np.ones(len(ra_deg), dtype=bool)

    def sample(self, ra_deg: FloatArray, dec_deg: FloatArray, rng: np.random.Generator) -> BoolArray:
        """Observed where a disc holds at least half the usual number of randoms, as it does up to an edge."""
        weight = self._randoms.weight
        reach = chord_holding(2 * self._NEIGHBOURS, self._tree.n, self.area_deg2)
        observed = in_box(self.bounds, ra_deg, dec_deg)
        for start in range(0, len(ra_deg), _CHUNK):
            rows = start + np.flatnonzero(observed[start : start + _CHUNK])
            vectors = unit_vectors(ra_deg[rows], dec_deg[rows])
            distances, nearest = self._tree.query(vectors, self._NEIGHBOURS, distance_upper_bound=reach)
            observed[rows] = np.isfinite(distances[:, -1])
            if weight is not None:
                local_weight = weight.take(nearest, mode="clip").mean(axis=1)
                observed[rows] &= rng.random(len(rows)) * self._full_weight < local_weight
        return observed

    def randoms(self, count: int, rng: np.random.Generator) -> Randoms:
        own = self._randoms
        order = rng.permutation(len(own.ra_deg))
        weight = None if own.weight is None else own.weight[order]
        return Randoms(own.ra_deg[order], own.dec_deg[order], weight, own.area_deg2)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(unit_vectors(self._randoms.ra_deg, self._randoms.dec_deg), balanced_tree=False)

    @cached_property
    def _full_weight(self) -> float:
        """The local mean weight that stands for complete sky: that of the best tenth of the footprint."""
        assert self._randoms.weight is not None
        _, nearest = self._tree.query(self._tree.data[:: 1 + self._tree.n // 10_000], self._NEIGHBOURS)
        return float(np.quantile(self._randoms.weight[nearest].mean(axis=1), 0.9))


def chord_holding(expected: float, count: int, area_deg2: float) -> float:
    """The chord of a cap that holds `expected` of `count` points spread over the area: π chord² is its area."""
    return float(np.sqrt(expected / count * area_deg2 / SQUARE_DEGREES_PER_STERADIAN / np.pi))


def read_footprint(keys: FootprintKeys, default_columns: tuple[Column, Column]) -> Footprint:
    """A field's footprint. `default_columns` are the catalogue's RA and Dec, which randoms may share."""
    if keys.randoms and keys.area_deg2:
        from mpihod.survey.catalogue import read_positions

        named = keys.random_columns
        ra, dec, weight = (named.ra, named.dec, named.weight) if named else (*default_columns, None)
        randoms = Randoms(*read_positions(keys.randoms, ra, dec, weight), keys.area_deg2)
        _check_own_randoms(keys.randoms, randoms)
        return RandomsFootprint(randoms)
    keep = [read_mask(source) for source in keys.keep]
    veto = [read_mask(source, veto=True) for source in keys.veto]
    return MaskedFootprint(keys.box, keep, veto)


def _check_own_randoms(path: Path, randoms: Randoms) -> None:
    """Compare the stated area, on which the number density rests, with the randoms' spacing."""
    count = len(randoms.ra_deg)
    if not 100 <= count <= MAX_RANDOMS:
        raise InputError(f"{path} holds {count:,} randoms. Give from 100 to {MAX_RANDOMS:,}.")
    rows = random_stream(0, "spacing").choice(count, min(count, 50_000), replace=False)
    vectors = np.unique(unit_vectors(randoms.ra_deg[rows], randoms.dec_deg[rows]), axis=0)
    spacing = np.median(KDTree(vectors).query(vectors[:: 1 + len(vectors) // 5000], [2])[0])
    # Half of a Poisson process's points have a neighbour within the cap that holds ln 2 of them.
    traced_deg2 = (spacing / chord_holding(np.log(2), len(vectors), 1.0)) ** 2
    if not 1 / 2.5 < traced_deg2 / randoms.area_deg2 < 2.5:
        raise InputError(
            f"The randoms in {path} cover about {traced_deg2:.2g} deg², but area_deg2 = {randoms.area_deg2:g}. "
            "Give the area in square degrees, and check that their RA and Dec are neither swapped nor in "
            "radians or hours."
        )


def _span(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.6g} to {interval[1]:.6g}"
