"""The area that randoms cover, from the distances to their neighbours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaincinv, poch

from mpihod.core.arrays import FloatArray, IntArray, random_stream
from mpihod.core.compiled import compiled
from mpihod.io.randoms import STRIP_DEG, STRIPS, order_by_position, strip_of

_MOST_PROBES, _MOST_WIDE_PROBES = 100_000, 5000
_NEAR, _FAR, WIDE = 2, 8, 64  # ranks of neighbours
_DENSEST_SHARE = 0.1
_TOLERANCE = 0.15  # in the logarithm, so that an area that is 20% wrong is caught in spite of the noise
_SIGMAS = 4


@dataclass(frozen=True)
class Spacing:
    """Of a band of the randoms. The disc out to a kth neighbour has, on average, k times the area of one."""

    distinct: int
    weight: float
    near_deg2: FloatArray  # for each probe, the area of that disc over k
    far_deg2: FloatArray
    wide_deg2: FloatArray
    wide_weight: FloatArray  # the mean in each of those discs

    @classmethod
    def of(cls, ra_deg: FloatArray, dec_deg: FloatArray, weight: FloatArray | None, total: int) -> Self:
        """From randoms in the order of their positions, which are some of a `total`."""
        used = np.ones(len(ra_deg), dtype=bool)
        if weight is not None:
            used = weight > 0
            ra_deg, dec_deg, weight, used = ra_deg[used], dec_deg[used], weight[used], used[used]
        used[1:] = (ra_deg[1:] != ra_deg[:-1]) | (dec_deg[1:] != dec_deg[:-1])
        if not used.all():
            ra_deg, dec_deg, weight = ra_deg[used], dec_deg[used], None if weight is None else weight[used]
        count, rng = len(ra_deg), random_stream(0, "spacing")
        starts = np.searchsorted(strip_of(dec_deg), np.arange(STRIPS + 1, dtype=np.int16))

        def discs(most: int, rank: int) -> tuple[FloatArray, IntArray]:
            probes = round(count * most / max(total, most)) if count > WIDE else 0
            rows = np.sort(rng.choice(count, probes, replace=False, shuffle=False))
            squares, neighbours = _nearest(ra_deg, dec_deg, starts, rows, rank + 1)
            return np.pi * squares, neighbours

        small_deg2, _ = discs(_MOST_PROBES, _FAR)
        large_deg2, neighbours = discs(_MOST_WIDE_PROBES, WIDE)
        return cls(
            count,
            count if weight is None else float(weight.sum()),
            small_deg2[:, _NEAR] / _NEAR,
            small_deg2[:, _FAR] / _FAR,
            large_deg2[:, WIDE] / WIDE,
            np.ones(len(neighbours)) if weight is None else weight[neighbours].mean(axis=1),
        )


@compiled
def _nearest(
    ra_deg: FloatArray, dec_deg: FloatArray, starts: IntArray, probes: IntArray, count: int
) -> tuple[FloatArray, IntArray]:
    """The squared distances and the rows of the points nearest to each probe, itself first.

    The points are in strips, each in order of RA, so no tree is needed. The sky round a probe is taken as
    flat, and RA = 0 as an edge like any other.
    """
    squares, rows = np.empty((len(probes), count)), np.empty((len(probes), count), dtype=np.int64)
    place, bound = 0, np.inf  # A guess from the last probe spares most insertions. One too low is dropped.
    while place < len(probes):
        ra, dec, best, best_rows = ra_deg[probes[place]], dec_deg[probes[place]], squares[place], rows[place]
        for rank in range(count):
            best[rank] = bound
        squeeze, home = math.cos(math.radians(dec)), int((dec + 90) / STRIP_DEG)
        for turn in range(2 * STRIPS):
            strip = home + (turn + 1) // 2 * (1 if turn % 2 else -1)
            if (max(abs(strip - home) - 1, 0) * STRIP_DEG) ** 2 > best[-1]:
                break
            gap = max(abs(dec + 90 - (strip + 0.5) * STRIP_DEG) - STRIP_DEG / 2, 0.0) ** 2
            if not 0 <= strip < STRIPS or gap > best[-1]:
                continue
            first, stop = starts[strip], starts[strip + 1]
            middle, beyond = first, stop
            while middle < beyond:
                half = (middle + beyond) // 2
                middle, beyond = (half + 1, beyond) if ra_deg[half] < ra else (middle, half)
            for other, step in ((middle, 1), (middle - 1, -1)):
                while first <= other < stop:
                    across = (squeeze * (ra_deg[other] - ra)) ** 2
                    if across + gap > best[-1]:
                        break
                    square, rank = across + (dec_deg[other] - dec) ** 2, count - 1
                    if square < best[rank]:
                        while rank and best[rank - 1] > square:
                            best[rank], best_rows[rank] = best[rank - 1], best_rows[rank - 1]
                            rank -= 1
                        best[rank], best_rows[rank] = square, other
                    other += step
        if best[-1] < bound or bound == np.inf:
            place, bound = place + 1, 2 * best[-1]
        else:
            bound = np.inf
    return squares, rows


@dataclass(frozen=True)
class TracedArea:
    whole_deg2: float  # all sky that has randoms
    effective_deg2: float  # with each part counted by its density of randoms, over that of the densest
    relative_error: float

    @classmethod
    def of(cls, bands: Sequence[Spacing]) -> Self:
        """The bands' own edges are allowed for with those of the sky."""
        if not any(len(band.wide_deg2) for band in bands):
            return cls(0.0, 0.0, 0.0)
        distinct = sum(band.distinct for band in bands)
        near, far, wide = (
            (distinct - 1) * np.concatenate([getattr(band, name) for band in bands])
            for name in ("near_deg2", "far_deg2", "wide_deg2")
        )
        # A stray random stands for no sky.
        near, far = (np.minimum(areas, 30 * np.median(areas)) for areas in (near, far))
        if near.std() < 0.55 * near.mean():  # Poisson points give 0.71: these are a grid, or quasi-random
            whole_deg2, densest_of_even = float(np.median(wide)), 1.0
        else:
            # Discs that cross an edge are too large, by a share that grows as their radius: extrapolate.
            growth = poch(_FAR + 1, 0.5) / poch(_NEAR + 1, 0.5)
            whole_deg2 = float(near.mean() - (far.mean() - near.mean()) / (growth - 1))
            densest_of_even = gammaincinv(WIDE, _DENSEST_SHARE) / WIDE
        mean_weight = sum(band.weight for band in bands) / distinct
        wide *= mean_weight / np.concatenate([band.wide_weight for band in bands])
        effective_deg2 = float(np.quantile(wide, _DENSEST_SHARE) / densest_of_even)
        return cls(whole_deg2, min(effective_deg2, whole_deg2), 1.5 / np.sqrt(len(near)))

    @property
    def _tolerance(self) -> float:
        return float(np.exp(max(_TOLERANCE, _SIGMAS * self.relative_error)))

    @property
    def is_even(self) -> bool:
        return self.effective_deg2 * self._tolerance > self.whole_deg2

    def allows(self, area_deg2: float) -> bool:
        least_deg2 = self.whole_deg2 if self.is_even else self.effective_deg2
        return least_deg2 / self._tolerance < area_deg2 < self.whole_deg2 * self._tolerance

    def share_of(self, other: "TracedArea") -> float:
        """Of the sky of `other`, the part that these, a subset of its randoms, cover. Thinning leaves 1."""
        share = self.whole_deg2 / other.whole_deg2
        return share if share < 1 - _SIGMAS * self.relative_error else 1.0


def traced_area(ra_deg: FloatArray, dec_deg: FloatArray, weight: FloatArray | None = None) -> TracedArea:
    """Of randoms in memory, in any order."""
    rows = order_by_position(ra_deg, dec_deg)
    spacing = Spacing.of(ra_deg[rows], dec_deg[rows], None if weight is None else weight[rows], len(rows))
    return TracedArea.of([spacing])
