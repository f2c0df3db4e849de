"""A footprint that is known only through the user's own randoms."""

from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from mpihod.arrays import BoolArray, FloatArray, random_stream
from mpihod.errors import InputError
from mpihod.job.footprint import MAX_RANDOMS, Box
from mpihod.survey.randoms import Randoms, chord_holding
from mpihod.survey.sphere import unit_vectors
from mpihod.survey.tiles import enclosing_box, in_box

_CHUNK = 1 << 18


class RandomsFootprint:
    """The sky that the randoms trace, with the area that the user states."""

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


def check_own_randoms(path: Path, randoms: Randoms) -> None:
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
            f"The randoms in {path} cover about {traced_deg2:.2g} deg², but area_deg2 = "
            f"{randoms.area_deg2:g}. Give the area in square degrees, and check that their RA and Dec are "
            "neither swapped nor in radians or hours."
        )
