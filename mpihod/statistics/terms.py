"""The pair counts that a survey needs, the chunks that they are counted in, and the adding up of those."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mpihod.arrays import FloatArray, IntArray
from mpihod.statistics.cell_levels import CellLevel
from mpihod.statistics.patch_catalogue import PatchCatalogue
from mpihod.statistics.regions import Region
from mpihod.statistics.statistic import Binning, PairStatistic

_CHUNKS_PER_GROUP = 64


@dataclass(frozen=True, eq=False)
class Term:
    """One of DD, DR and RR, in one region. Without `second`, the pairs are those within `first`."""

    statistic: PairStatistic
    binning: Binning
    region: int
    first: PatchCatalogue
    second: PatchCatalogue | None
    parts: int  # that each tile is cut into
    subsets: int  # of the randoms, within which wide pairs are counted (Keihänen et al. 2019)
    levels: tuple[CellLevel, ...]  # of the widest bins. Those before them are counted pair by pair.
    key: str  # a digest of all that its counts depend on

    @property
    def is_counted_per_galaxy(self) -> bool:
        """DR is, where samples can share that work, or where a bootstrap needs it."""
        is_dr = not self.first.is_random and self.second is not None and self.second.is_random
        return is_dr and (self.statistic.shares_random_counts or self.first.resampled_weight is not None)


class Chunk(NamedTuple):
    """The pairs whose first point lies in one part of one tile."""

    region: int
    tile: int
    part: int
    parts: int


@dataclass(frozen=True)
class PairSums:
    """The weighted pairs of a term, or of a chunk of it."""

    patch_pairs: IntArray  # (patch pair, 2), the lower patch first; only those that hold pairs
    counts: FloatArray  # (patch pair, cell)
    bootstrap: FloatArray | None = None  # (realisation, cell)
    used_corrfunc: bool = False


def chunks_of(terms: Iterable[Term], regions: Sequence[Region]) -> list[Chunk]:
    return [
        Chunk(region, tile, part, parts)
        for region, parts in sorted({(term.region, term.parts) for term in terms})
        for tile in range(regions[region].layout.tiles)
        for part in range(parts)
    ]


def groups_of(chunks: Sequence[Chunk]) -> list[list[int]]:
    """The numbers of the chunks that are added up first. Other terms do not change a term's groups."""

    def group(number: int) -> tuple[int, int, int]:
        region, tile, part, parts = chunks[number]
        return region, parts, (tile * parts + part) // _CHUNKS_PER_GROUP

    return [list(numbers) for _, numbers in groupby(range(len(chunks)), group)]


def added_up(chunks: Iterable[Mapping[str, PairSums]]) -> dict[str, PairSums]:
    """Each term's sum, by key. The last bit depends on the order."""
    by_key = defaultdict(list)
    for chunk in chunks:
        for key, sums in chunk.items():
            by_key[key].append(sums)
    merged = {}
    for key, parts in by_key.items():
        every = np.vstack([one.patch_pairs for one in parts])
        _, firsts, rows = np.unique(every @ [2**16, 1], return_index=True, return_inverse=True)
        counts = np.zeros((len(firsts), parts[0].counts.shape[1]))
        np.add.at(counts, rows, np.vstack([one.counts for one in parts]))
        drawn = [one.bootstrap for one in parts if one.bootstrap is not None]
        used_corrfunc = any(one.used_corrfunc for one in parts)
        merged[key] = PairSums(every[firsts], counts, np.sum(drawn, axis=0) if drawn else None, used_corrfunc)
    return merged
