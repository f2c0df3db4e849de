"""A footprint that is known only through the user's own randoms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from mpihod.arrays import BoolArray, FloatArray
from mpihod.errors import InputError
from mpihod.io.cuts import Cut
from mpihod.sphere import unit_vectors
from mpihod.survey.randoms import REDSHIFT, Footprint, Randoms, chord_holding
from mpihod.survey.settings import MAX_RANDOMS, Box
from mpihod.survey.tiles import enclosing_box, in_box
from mpihod.survey.traced_area import TracedArea, traced_area

_CHUNK = 1 << 18
_FEWEST_RANDOMS, _MOST_TO_LOOK_AT = 100, 1_000_000


class RandomsFootprint:
    """The sky that the randoms trace."""

    _NEIGHBOURS = 12

    def __init__(self, randoms: Randoms, traced: TracedArea) -> None:
        self._randoms, self.traced = randoms, traced
        self.area_deg2, self.count = randoms.area_deg2, len(randoms.ra_deg)
        self._after_cuts: dict[tuple[Cut, ...], RandomsFootprint] = {}

    def after(self, cuts: Sequence[Cut]) -> "RandomsFootprint":
        """What is left by those of the cuts whose column the randoms have. Its area shrinks with its sky."""
        cuts = tuple(cut for cut in cuts if cut.key in self._randoms.columns)
        if cuts not in self._after_cuts:
            self._after_cuts[cuts] = self._subset(cuts)
        return self._after_cuts[cuts]

    def without_redshifts(self) -> "RandomsFootprint":
        columns = {name: values for name, values in self._randoms.columns.items() if name != REDSHIFT}
        return RandomsFootprint(replace(self._randoms, columns=columns), self.traced)

    def _subset(self, cuts: Sequence[Cut]) -> "RandomsFootprint":
        if (kept := passing(self._randoms, cuts)).all():
            return self
        left = self._randoms.take(kept)
        traced = traced_area(left.ra_deg, left.dec_deg, left.weight)
        if kept.sum() < _FEWEST_RANDOMS or not traced.whole_deg2:
            raise InputError(
                f"The cuts on {' and '.join(str(cut.column) for cut in cuts)} leave {kept.sum():,} of the "
                f"{self.count:,} randoms. Give more, or set cut_randoms = false if the randoms' columns do "
                "not mean what the catalogue's do."
            )
        return RandomsFootprint(
            replace(left, area_deg2=self.area_deg2 * traced.share_of(self.traced)), traced
        )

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
        if self.count > (most := max(count, _MOST_TO_LOOK_AT)):
            return self._randoms.take(rng.choice(self.count, most, replace=False))
        return self._randoms.take(rng.permutation(self.count))

    def rows(self, start: int, stop: int) -> Randoms:
        """In the order of their file, which may not be random."""
        return self._randoms.take(slice(start, stop))

    @property
    def columns(self) -> set[str]:
        return set(self._randoms.columns)

    @cached_property
    def heaviest_weight(self) -> float:
        return 1.0 if self._randoms.weight is None else float(self._randoms.weight.max())

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(unit_vectors(self._randoms.ra_deg, self._randoms.dec_deg), balanced_tree=False)

    @cached_property
    def _full_weight(self) -> float:
        """The local mean weight that stands for complete sky: that of the best tenth of the footprint."""
        assert self._randoms.weight is not None
        _, nearest = self._tree.query(self._tree.data[:: 1 + self._tree.n // 10_000], self._NEIGHBOURS)
        return float(np.quantile(self._randoms.weight[nearest].mean(axis=1), 0.9))


def own_randoms(footprint: Footprint) -> int:
    """How many the user gave: 0 where they are drawn."""
    return footprint.count if isinstance(footprint, RandomsFootprint) else 0


def passing(randoms: Randoms, cuts: Sequence[Cut]) -> BoolArray:
    """Which randoms pass all of the cuts whose column they have."""
    passed = np.ones(len(randoms.ra_deg), dtype=bool)
    for cut in cuts:
        if cut.key in randoms.columns:
            passed &= cut.passes(randoms.columns)
    return passed


def footprint_of_randoms(
    name: str,
    ra_deg: FloatArray,
    dec_deg: FloatArray,
    weight: FloatArray | None = None,
    columns: Mapping[str, FloatArray] | None = None,
    *,
    area_deg2: float | None,
) -> RandomsFootprint:
    """The number density rests on the area, so the randoms' spacing checks it, or gives it if it is None."""
    if not _FEWEST_RANDOMS <= len(ra_deg) <= MAX_RANDOMS:
        raise InputError(
            f"{name} holds {len(ra_deg):,} randoms. Give from {_FEWEST_RANDOMS} to {MAX_RANDOMS:,}."
        )
    traced = traced_area(ra_deg, dec_deg, weight)
    if traced.whole_deg2 <= 0:
        raise InputError(f"The randoms in {name} cover no area. Check their positions and weights.")
    if area_deg2 and not traced.allows(area_deg2):
        raise InputError(
            f"The randoms in {name} cover about {traced.whole_deg2:.3g} deg², but area_deg2 = {area_deg2:g}. "
            "Give their unmasked area before any cuts, in square degrees, or leave it out. Check that their "
            "RA and Dec are neither swapped nor in radians or hours, and that they are dense enough to show "
            "the holes."
        )
    return RandomsFootprint(
        Randoms(ra_deg, dec_deg, weight, area_deg2 or traced.whole_deg2, columns or {}), traced
    )
