"""Count every pair once, by patch pair, in chunks that any rank can take.

A term's counts depend on its own points alone, to the last bit: not on the ranks, nor on the other terms.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.sphere import chord
from mpihod.statistics.cell_levels import CellLevel
from mpihod.statistics.cells import MARGIN_CELLS, CellCounter
from mpihod.statistics.neighbourhood import Neighbourhood, box_round, near_box
from mpihod.statistics.points import Points
from mpihod.statistics.regions import Region
from mpihod.statistics.statistic import Binning
from mpihod.statistics.terms import Chunk, PairSums, Term

_UNSPLIT_REACH = 0.2  # of the widest separation: closer pairs are few, and strongly clustered
_FEWEST_PAIRS_TO_SPLIT = 2e6  # between two tiles. Below it, more calls cost more.


class _Tally:
    """One term's pairs in a chunk, by the patch of their second point."""

    def __init__(self, term: Term) -> None:
        self.term, drawn = term, term.first.resampled_weight
        self.rows = defaultdict[int, FloatArray](lambda: np.zeros(term.binning.cells))
        self.bootstrap = None if drawn is None else np.zeros((len(drawn), term.binning.cells))
        self._used_corrfunc = False

    def count(self, first: Points, second: Points | None, binning: Binning) -> FloatArray:
        self._used_corrfunc |= self.term.statistic.uses_corrfunc(first, second, binning)
        return self.term.statistic.count(first, second, binning)

    def sums(self, patch: int) -> PairSums:
        filled = {partner: counts for partner, counts in self.rows.items() if counts.any()}
        patch_pairs = np.array([sorted((patch, partner)) for partner in filled], dtype=int).reshape(-1, 2)
        counts = np.reshape(list(filled.values()), (-1, self.term.binning.cells))
        return PairSums(patch_pairs, counts, self.bootstrap, self._used_corrfunc)


class _Counter(ABC):
    """Counts some bins of a term, or of several with the same second catalogue."""

    term: Term
    reach: float  # a chord

    @abstractmethod
    def add(self, patch: int, others: Points | None) -> None:
        """The chunk's pairs with these points or, for None, those within it."""


def count_chunk(terms: Iterable[Term], region: Region, chunk: Chunk) -> dict[str, PairSums]:
    """By key, for those of the terms that the chunk belongs to."""
    tallies = [_Tally(term) for term in terms if (term.region, term.parts) == (chunk.region, chunk.parts)]
    around = Neighbourhood(region, chunk)
    counters = list(_counters([one for one in tallies if len(around.own(one.term.first))], around))
    for group in around.groups(max((one.reach for one in counters), default=-1)):
        patch = group[0] // around.tiles_per_patch
        for counter in counters:
            term, tiles = counter.term, [tile for tile in group if around.gaps[tile] <= counter.reach]
            if term.second is None and group[0] == chunk.tile:
                counter.add(patch, None)
                others = around.later(term.first)
            elif tiles and (
                term.second is not None or group[0] > chunk.tile
            ):  # from the pair's earlier point
                others = around.points_in(term.first if term.second is None else term.second, tiles)
            else:
                continue
            if len(others):
                counter.add(patch, others)
        around.forget_group()
    return {one.term.key: one.sums(chunk.tile // around.tiles_per_patch) for one in tallies}


def _counters(tallies: Sequence[_Tally], around: Neighbourhood) -> Iterator[_Counter]:
    sharing = defaultdict(list)
    for tally in tallies:
        term, own = tally.term, around.own(tally.term.first)
        yield from ((_InCells if one.cell_size else _InThinBins)(tally, own, one) for one in term.levels)
        if not (bins := _exact_binning(term).cells):
            continue
        if term.second is not None and term.is_counted_per_galaxy:
            own_distances = term.key if term.statistic.needs_distances else ""
            key = term.statistic.name, term.first.source, term.second.sky_digest, own_distances, bins
            sharing[key].append(tally)
        else:
            yield _PairByPair(tally, own)
    for together in sharing.values():
        yield _PerGalaxy(together, [around.own(one.term.first) for one in together], around.box)


def _exact_binning(term: Term) -> Binning:
    edges = term.binning.edges
    return replace(term.binning, edges=edges[: term.levels[0].first_bin + 1]) if term.levels else term.binning


class _InCells(_Counter):
    def __init__(self, tally: _Tally, own: Points, level: CellLevel) -> None:
        self.term, self._tally, self._bins = tally.term, tally, slice(level.first_bin, level.stop_bin)
        edges = chord(self.term.binning.edges[level.first_bin : level.stop_bin + 1])
        self.reach = 1.03 * edges[-1] + MARGIN_CELLS * level.cell_size  # the projection shears a little
        self._counter = CellCounter(own, edges, level.cell_size)

    def add(self, patch: int, others: Points | None) -> None:
        self._tally.rows[patch][self._bins] += self._counter.pairs(others)


class _InThinBins(_Counter):
    """Wide bins that few pairs fall in. Only the points that could have such a partner are counted."""

    def __init__(self, tally: _Tally, own: Points, level: CellLevel) -> None:
        self.term, self._tally, self._bins = tally.term, tally, slice(level.first_bin, level.stop_bin)
        edges = self.term.binning.edges[level.first_bin : level.stop_bin + 1]
        self._own, self._binning = own, replace(self.term.binning, edges=edges)
        self._least, self.reach = chord(edges[[0, -1]]).tolist()

    def add(self, patch: int, others: Points | None) -> None:
        if not len(own := self._facing(self._own, self._own if others is None else others)):
            return
        if others is not None and not len(others := self._facing(others, own)):
            return
        self._tally.rows[patch][self._bins] += self._tally.count(own, others, self._binning)

    def _facing(self, points: Points, partners: Points) -> Points:
        near = points.take(near_box(points, self.reach, box := box_round(partners)))
        farthest = np.linalg.norm(np.abs(near.xyz - box[..., None]).max(axis=0), axis=0)
        return near.take(np.flatnonzero(1.000001 * farthest >= self._least))


class _PairByPair(_Counter):
    def __init__(self, tally: _Tally, own: Points) -> None:
        self.term, self._tally, self._binning = tally.term, tally, _exact_binning(tally.term)
        self._own, self._box = own, box_round(own)
        self.reach = float(np.max(self.term.statistic.reach(own, self._binning)))

    def add(self, patch: int, others: Points | None) -> None:
        own, binning = self._own, self._binning
        if others is not None:
            if not len(others := self._near(others, binning, self._box)):
                return
            if not len(own := self._near(own, binning, box_round(others))):
                return
        self._tally.rows[patch][: binning.cells] += self._pairs(own, others)
        if self._tally.bootstrap is not None:
            self._tally.bootstrap += self.term.statistic.resampled_counts(own, others, binning)

    def _near(self, points: Points, binning: Binning, box: FloatArray) -> Points:
        return points.take(near_box(points, self.term.statistic.reach(points, binning), box))

    def _pairs(self, first: Points, second: Points | None) -> FloatArray:
        count, subsets, edges = self._tally.count, self.term.subsets, self._binning.edges
        if subsets == 1 or len(first) * len(first if second is None else second) < _FEWEST_PAIRS_TO_SPLIT:
            return count(first, second, self._binning)
        boundary = max(int(np.searchsorted(edges, _UNSPLIT_REACH * edges[-1], side="right")) - 1, 0)
        close, wide = (replace(self._binning, edges=own) for own in (edges[: boundary + 1], edges[boundary:]))
        seconds: list[Points] | list[None] = [None] * subsets if second is None else _split(second, subsets)
        pairs = zip(_split(first, subsets), seconds, strict=True)
        counts = subsets * np.sum([count(*pair, wide) for pair in pairs], axis=0)
        if not boundary:
            return counts
        if second is not None:
            first, second = (
                self._near(first, close, box_round(second)),
                self._near(second, close, box_round(first)),
            )
        return np.append(count(first, second, close), counts)


def _split(randoms: Points, subsets: int) -> list[Points]:
    assert randoms.lot is not None
    subset = (randoms.lot % subsets).astype(np.uint8)
    ends = np.cumsum(np.bincount(subset, minlength=subsets))[:-1]
    return [randoms.take(index) for index in np.split(np.argsort(subset, kind="stable"), ends)]


class _PerGalaxy(_Counter):
    """Each galaxy meets the randoms once, for all samples and all realisations."""

    def __init__(self, tallies: Sequence[_Tally], own: Sequence[Points], box: FloatArray) -> None:
        self.term, self._binning = tallies[0].term, _exact_binning(tallies[0].term)
        rows = np.concatenate([one.rows for one in own if one.rows is not None])
        _, distinct, place = np.unique(rows, return_index=True, return_inverse=True)
        places = np.split(place, np.cumsum([len(one) for one in own])[:-1])
        self._samples = list(zip(tallies, own, places, strict=True))
        distances = [one.distance for one in own if one.distance is not None]
        self._everyone = Points(
            xyz=np.hstack([one.xyz for one in own]), distance=np.concatenate(distances) if distances else None
        ).take(distinct)
        self.reach = float(np.max(self.term.statistic.reach(self._everyone, self._binning)))
        self._box = box

    def add(self, patch: int, others: Points | None) -> None:
        assert others is not None
        statistic, binning = self.term.statistic, self._binning
        if not len(near := near_box(others, statistic.reach(others, binning), self._box)):
            return
        counts = statistic.counts_per_point(self._everyone, others.take(near), binning)
        for tally, points, index in self._samples:
            tally.rows[patch][: binning.cells] += points.weights @ counts[index]
            if tally.bootstrap is not None and points.multiplicity is not None:
                tally.bootstrap += (points.multiplicity.T * points.weights) @ counts[index]
