"""Sort a field's galaxies and randoms into tiles, one batch at a time, so that no process holds them all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from mpihod.arrays import FloatArray, IntArray, random_stream
from mpihod.cosmology import Cosmology
from mpihod.io.cuts import Cut
from mpihod.statistics.layout import Layout, corners_of
from mpihod.statistics.patch_catalogue import LOTS, PatchCatalogue, weights_of
from mpihod.statistics.window import RANDOMS_FOR_GEOMETRY
from mpihod.survey.quantiles import Quantiles
from mpihod.survey.randoms import REDSHIFT, Randoms
from mpihod.survey.randoms_footprint import RandomsFootprint, own_randoms, passing
from mpihod.survey.samples import SurveyField
from mpihod.workers import SortedRows, Workers, as_rows, column

SHUFFLED_DISTANCES = 2**16
_RANDOMS_PER_BATCH = _POINTS_PER_RUN = 1_000_000
_RANDOMS_TO_SHOW = 200_000
_LOWEST_Z = 1e-4

SamplePair = tuple[str, str]


@dataclass(frozen=True)
class SharedPoints:
    """Σ w₁ w₂ over the points that are in two samples, or twice in one."""

    by_patch: FloatArray
    resampled: FloatArray  # in each galaxy bootstrap

    def __add__(self, other: "SharedPoints") -> "SharedPoints":
        return SharedPoints(self.by_patch + other.by_patch, self.resampled + other.resampled)


@dataclass(frozen=True, eq=False)
class SortedPoints:
    """A field's galaxies or its randoms, or a batch of them. Randoms may serve several samples."""

    catalogues: Sequence[PatchCatalogue]
    place_of: Mapping[str, int]  # each sample's, among those
    shared: Mapping[SamplePair, SharedPoints]
    corners: FloatArray  # (tile, lower or upper, axis): boxes round all its points, in a sample or not
    distances: Sequence[Quantiles] = ()  # of each catalogue's galaxies
    few: Sequence[np.ndarray] = ()  # a fair sample of each catalogue's randoms, to measure its shape
    shown: Sequence[np.ndarray] = ()  # a fair sample of all the randoms: their RA, Dec and patch

    def of(self, sample: str) -> PatchCatalogue:
        return self.catalogues[self.place_of[sample]]


def joined(batches: Sequence[SortedPoints]) -> SortedPoints:
    def across(name: str) -> list[tuple[Any, ...]]:
        return list(zip(*(getattr(one, name) for one in batches), strict=True))

    return replace(
        batches[0],
        catalogues=[PatchCatalogue.joined(parts) for parts in across("catalogues")],
        shared={pair: reduce(add, (one.shared[pair] for one in batches)) for pair in batches[0].shared},
        corners=enclosing([one.corners for one in batches]),
        distances=[reduce(add, parts) for parts in across("distances")],
        few=[np.concatenate(parts) for parts in across("few")],
        shown=[np.concatenate(parts) for parts in across("shown")],
    )


def enclosing(corners: Sequence[FloatArray]) -> FloatArray:
    return np.stack([np.min(corners, axis=0)[:, 0], np.max(corners, axis=0)[:, 1]], axis=1)


def batches_of_randoms(n_randoms: int) -> int:
    return -(-n_randoms // _RANDOMS_PER_BATCH)


@dataclass(frozen=True)
class FieldSorter:
    """With a cosmology, the points get distances."""

    field: SurveyField
    layout: Layout
    n_randoms: int
    sample_cuts: Mapping[str, tuple[Cut, ...]]
    crosses: Sequence[SamplePair]
    bootstraps: int
    cosmology: Cosmology | None
    stream: tuple[int, str]  # the job's seed, and the name of the survey or mock
    workers: Workers

    @property
    def random_batches(self) -> int:
        return batches_of_randoms(self.n_randoms)

    def galaxies(self, number: int) -> SortedPoints:
        """Those of one part of the catalogue."""
        field, part = self.field, self.field.parts[number]
        positions = part.positions[:]
        xyz, tile = self.layout.place(positions["ra_deg"], positions["dec_deg"])
        order, distance, drawn = (
            np.argsort(tile, kind="stable"),
            self._distances(column(positions, "z")),
            None,
        )
        if self.bootstraps:
            rng = random_stream(*self.stream, "bootstraps", field.name, number)
            drawn = _draw_with_replacement(len(positions), self.bootstraps, rng)
        weights, catalogues, distances = {}, [], []
        for name, kept in part.members.items():
            members, weights[name] = kept[:], np.zeros(len(positions))
            weights[name][members["index"]] = members["weight"]
            own, sums = order[weights[name][order] > 0], field.sums[name]
            is_weighted = not sums.members == sums.weight == sums.weight_squares
            rows = as_rows(
                xyz=xyz.take(own, axis=1).T,
                rows=positions["row"][own],
                weight=weights[name][own] if is_weighted else None,
                distance=None if distance is None else distance[own],
                multiplicity=None if drawn is None else drawn[own],
            )
            catalogues.append(self._catalogue(rows, tile[own], field.footprint.area_deg2, is_random=False))
            if distance is not None:
                most = max(SHUFFLED_DISTANCES // len(field.parts), 1000)
                distances.append(Quantiles.of(distance[own], weights[name][own], most))
        pairs = [*self.crosses, *((name, name) for name in weights if self.bootstraps)]
        shared = {(a, b): self._shared(tile, weights[a] * weights[b], drawn) for a, b in pairs}
        place_of = {name: place for place, name in enumerate(weights)}
        return SortedPoints(catalogues, place_of, shared, corners_of(xyz, tile, self.layout.tiles), distances)

    def randoms(self, number: int) -> SortedPoints:
        """One batch, from a seed of its own."""
        field, randoms = self.field, self._batch(number)
        xyz, tile = self.layout.place(randoms.ra_deg, randoms.dec_deg)
        rng = random_stream(*self.stream, "lots", field.name, number)
        lot, order = rng.integers(LOTS, size=len(tile), dtype=np.uint32), np.argsort(tile, kind="stable")
        distance = self._distances(randoms.columns.get(REDSHIFT))
        rows = as_rows(xyz=xyz.T, weight=randoms.weight, distance=distance, lot=lot)
        samples = {footprint: name for name, footprint in field.footprints.items()}
        kept, catalogues, few = [], [], []
        for footprint, name in samples.items():
            kept.append(passing(randoms, () if footprint is field.footprint else self.sample_cuts[name]))
            own = order[kept[-1][order]]
            catalogues.append(self._catalogue(rows.take(own), tile[own], footprint.area_deg2, is_random=True))
            share = RANDOMS_FOR_GEOMETRY / (own_randoms(footprint) or self.n_randoms)
            few.append(rows[kept[-1] & (lot < LOTS * share)])
        place_of = {name: list(samples).index(one) for name, one in field.footprints.items()}
        squares = weights_of(rows) ** 2 if self.crosses else np.zeros(0)
        shared = {
            (a, b): self._shared(tile, squares * kept[place_of[a]] * kept[place_of[b]], None)
            for a, b in self.crosses
        }
        chance: FloatArray | float = min(_RANDOMS_TO_SHOW / self.n_randoms, 1.0)
        if isinstance(field.footprint, RandomsFootprint) and randoms.weight is not None:
            chance *= randoms.weight / field.footprint.heaviest_weight
        some = np.flatnonzero(lot < LOTS * chance)
        shown = [randoms.ra_deg[some], randoms.dec_deg[some], tile[some] // self.layout.tiles_per_patch]
        corners = corners_of(xyz, tile, self.layout.tiles)
        return SortedPoints(catalogues, place_of, shared, corners, few=few, shown=shown)

    def _batch(self, number: int) -> Randoms:
        start, stop = (self.n_randoms * place // self.random_batches for place in (number, number + 1))
        if isinstance(footprint := self.field.footprint, RandomsFootprint):
            return footprint.rows(start, stop)
        return footprint.randoms(
            stop - start, random_stream(*self.stream, "randoms", self.field.name, number)
        )

    def _distances(self, z: FloatArray | None) -> FloatArray | None:
        if z is None or self.cosmology is None:
            return None
        return self.cosmology.comoving_distance(np.maximum(z, _LOWEST_Z)) if len(z) else z

    def _catalogue(
        self, rows: np.ndarray, tile: IntArray, area_deg2: float, *, is_random: bool
    ) -> PatchCatalogue:
        return PatchCatalogue.of(
            rows,
            tile,
            self.layout,
            self.workers,
            source=f"{'randoms' if is_random else 'galaxies'} of {self.field.name}",
            source_size=self.n_randoms if is_random else self.field.n_selected,
            area_deg2=area_deg2,
            is_random=is_random,
        )

    def _shared(self, tile: IntArray, product: FloatArray, drawn: IntArray | None) -> SharedPoints:
        by_patch = np.bincount(tile // self.layout.tiles_per_patch, product, self.layout.patches)
        if drawn is None:
            return SharedPoints(by_patch.astype(float), np.zeros(0))
        both = np.flatnonzero(product)
        return SharedPoints(
            by_patch.astype(float), np.einsum("g,gr,gr->r", product[both], drawn[both], drawn[both])
        )


def _draw_with_replacement(count: int, realisations: int, rng: np.random.Generator) -> IntArray:
    """One draw of the whole catalogue serves all samples, so that they are resampled together."""
    multiplicity = np.empty((realisations, count), dtype=np.uint8)
    for row in multiplicity:
        row[:] = np.bincount(rng.integers(max(count, 1), size=count), minlength=count)
    return np.ascontiguousarray(multiplicity.T)


def gathered(catalogues: Sequence[PatchCatalogue], workers: Workers) -> list[PatchCatalogue]:
    """With each tile's points side by side, so that loading a tile is one read, however many the batches."""
    spans = []
    for number, one in enumerate(catalogues):
        if len(one.runs) > 1:
            start = np.sum([run.start for run in one.runs], axis=0)
            firsts = np.unique(start[:-1] // _POINTS_PER_RUN, return_index=True)[1].tolist()
            spans += [(number, *ends) for ends in zip(firsts, [*firsts[1:], len(start) - 1], strict=True)]

    def gather(span: tuple[int, int, int]) -> SortedRows:
        one, first, stop = catalogues[span[0]], span[1], span[2]
        tiles = np.arange(first, stop, dtype=np.int16)
        tile = np.concatenate([np.repeat(tiles, np.diff(run.start[first : stop + 1])) for run in one.runs])
        return SortedRows.of(one.rows_in(first, stop), tile, len(one.runs[0].start) - 1, workers)

    runs: dict[int, tuple[SortedRows, ...]] = {}
    for (number, *_), run in zip(spans, workers.map("Gathering tiles", gather, spans), strict=True):
        runs[number] = (*runs.get(number, ()), run)
    workers.discard(run.rows for number in runs for run in catalogues[number].runs)
    return [replace(one, runs=runs.get(number, one.runs)) for number, one in enumerate(catalogues)]
