"""Divide a survey into regions, and sort its galaxies and randoms into tiles, one batch at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import islice
from operator import add
from typing import Any

import numpy as np

from mpihod.core.arrays import FloatArray, IntArray, random_stream
from mpihod.core.workers import Workers, as_rows, column, merged
from mpihod.cosmology.universe import Cosmology
from mpihod.counting.factored import RadialSums
from mpihod.counting.points import LOTS, RANDOMS_FOR_GEOMETRY, Layout, PatchCatalogue, corners_of, weights_of
from mpihod.io.cuts import Cut
from mpihod.survey.footprint import REDSHIFT, Randoms
from mpihod.survey.guards.mismatch import overlaps
from mpihod.survey.patches import share_out
from mpihod.survey.randoms.own import RandomsFootprint, cuts_of_sample, own_randoms, passing
from mpihod.survey.samples import Survey, SurveyField
from mpihod.survey.selecting import Quantiles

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
        return list(zip(*(getattr(batch, name) for batch in batches), strict=True))

    return replace(
        batches[0],
        catalogues=[PatchCatalogue.joined(parts) for parts in across("catalogues")],
        shared={pair: reduce(add, (batch.shared[pair] for batch in batches)) for pair in batches[0].shared},
        corners=enclosing([batch.corners for batch in batches]),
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
        order = np.argsort(tile, kind="stable")
        distance = self._distances(column(positions, "z"))
        drawn = None
        if self.bootstraps:
            rng = random_stream(*self.stream, "bootstraps", field.name, number)
            drawn = _draw_with_replacement(len(positions), self.bootstraps, rng)
        weights, catalogues, distances = {}, [], []
        for name, kept in part.members.items():
            members, weights[name] = kept[:], np.zeros(len(positions))
            weights[name][members["index"]] = members["weight"]
            in_sample, sums = order[weights[name][order] > 0], field.sums[name]
            is_weighted = not sums.members == sums.weight == sums.weight_squares
            rows = as_rows(
                xyz=xyz.take(in_sample, axis=1).T,
                rows=positions["row"][in_sample],
                weight=weights[name][in_sample] if is_weighted else None,
                distance=None if distance is None else distance[in_sample],
                multiplicity=None if drawn is None else drawn[in_sample],
                bits=positions["bits"][in_sample] if field.pair_weights else None,
            )
            catalogues.append(
                self._catalogue(rows, tile[in_sample], field.footprint.area_deg2, is_random=False)
            )
            if distance is not None:
                most = max(SHUFFLED_DISTANCES // len(field.parts), 1000)
                distances.append(Quantiles.of(distance[in_sample], weights[name][in_sample], most))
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
            in_sample = order[kept[-1][order]]
            catalogues.append(
                self._catalogue(rows.take(in_sample), tile[in_sample], footprint.area_deg2, is_random=True)
            )
            share = RANDOMS_FOR_GEOMETRY / (own_randoms(footprint) or self.n_randoms)
            few.append(rows[kept[-1] & (lot < LOTS * share)])
        place_of = {name: list(samples).index(footprint) for name, footprint in field.footprints.items()}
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
        radial_sums = None
        if is_random and self.cosmology:
            columns = rows["xyz"], weights_of(rows), column(rows, "distance"), rows["lot"]
            radial_sums = RadialSums.of(*columns, tile // self.layout.tiles_per_patch, self.layout.patches)
        return PatchCatalogue.of(
            rows,
            tile,
            self.layout,
            self.workers,
            source=f"{'randoms' if is_random else 'galaxies'} of {self.field.name}",
            source_size=self.n_randoms if is_random else self.field.n_selected,
            area_deg2=area_deg2,
            is_random=is_random,
            radial_sums=radial_sums,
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
    if all(isinstance(run.rows, np.ndarray) for whole in catalogues for run in whole.runs):
        return list(catalogues)  # in memory, where a copy would only double it
    runs = merged("Gathering tiles", [whole.runs for whole in catalogues], _POINTS_PER_RUN, workers)
    return [replace(whole, runs=(run,)) for whole, run in zip(catalogues, runs, strict=True)]


@dataclass(frozen=True, eq=False)
class Region:
    """A field, or several that share sky. Only the mappings depend on which samples there are."""

    first_patch: int  # among those of all regions
    layout: Layout
    tile_corners: FloatArray  # (tile, lower or upper, axis): boxes round each tile's points
    sorted_galaxies: Mapping[str, SortedPoints]  # by field
    sorted_randoms: Mapping[str, SortedPoints]
    field_of: Mapping[str, str]  # by sample, as are the rest
    galaxies: Mapping[str, PatchCatalogue]
    randoms: Mapping[str, PatchCatalogue]
    shuffled: frozenset[str]  # the samples whose randoms take their galaxies' redshifts

    @property
    def patches(self) -> int:
        return self.layout.patches

    def distances(self, samples: Sequence[str]) -> list[Quantiles]:
        """Of each sample's galaxies."""
        of_fields = {name: self.sorted_galaxies[self.field_of[name]] for name in samples}
        return [galaxies.distances[galaxies.place_of[name]] for name, galaxies in of_fields.items()]


def lay_out(
    survey: Survey, n_randoms: Mapping[str, int], patches: int, stream: tuple[int, str]
) -> list[tuple[Layout, list[str]]]:
    """Each region, and the names of its fields."""
    groups = sharing_sky(survey)
    counts = share_out(patches, [group[0].footprint.area_deg2 for group in groups])

    def layout(widest: SurveyField, patches: int) -> Layout:
        rng = random_stream(*stream, "patches", widest.name)
        return Layout.of(
            widest.name, widest.footprint, patches, n_randoms[widest.name], widest.n_selected, rng
        )

    return [
        (layout(group[0], count), [field.name for field in group])
        for group, count in zip(groups, counts, strict=True)
    ]


def make_regions(
    survey: Survey,
    layouts: Sequence[tuple[Layout, list[str]]],
    n_randoms: Mapping[str, int],
    correlations: Sequence[tuple[str, ...]],
    bootstraps: int,
    cosmology: Cosmology | None,
    stream: tuple[int, str],
    workers: Workers,
) -> tuple[Region, ...]:
    """`n_randoms` is by field. With a cosmology, the points get distances."""
    fields = {field.name: field for field in survey.fields}
    sorters = [
        FieldSorter(
            field=(field := fields[name]),
            layout=layout,
            n_randoms=n_randoms[name],
            sample_cuts={sample: cuts_of_sample(survey.selections[sample]) for sample in field.members},
            crosses=[
                (correlation[0], correlation[1])
                for correlation in correlations
                if correlation[1:] and field.members.keys() >= set(correlation)
            ],
            bootstraps=bootstraps,
            cosmology=cosmology,
            stream=stream,
            workers=workers,
        )
        for layout, names in layouts
        for name in names
    ]
    randoms, galaxies = _sort(sorters, workers)
    regions = list[Region]()
    for layout, names in layouts:
        field_of = {sample: name for name in names for sample in fields[name].members}
        shuffled = frozenset(
            sample
            for sample, name in field_of.items()
            if not fields[name].keeps_random_redshifts(survey.selections[sample])
        )
        of_samples = {sample: randoms[name].of(sample) for sample, name in field_of.items()}
        for sample in shuffled if cosmology else ():
            batch = galaxies[field_of[sample]]
            distances = batch.distances[batch.place_of[sample]]
            of_samples[sample] = of_samples[sample].shuffled(
                distances.middles(SHUFFLED_DISTANCES)
                if len(distances.values)
                else np.full(SHUFFLED_DISTANCES, cosmology.hubble_distance)  # type: ignore[union-attr]
            )
        regions.append(
            Region(
                first_patch=sum(region.patches for region in regions),
                layout=layout,
                tile_corners=enclosing(
                    [kind[name].corners for kind in (randoms, galaxies) for name in names]
                ),
                sorted_galaxies={name: galaxies[name] for name in names},
                sorted_randoms={name: randoms[name] for name in names},
                field_of=field_of,
                galaxies={sample: galaxies[name].of(sample) for sample, name in field_of.items()},
                randoms=of_samples,
                shuffled=shuffled,
            )
        )
    return tuple(regions)


def _sort(
    sorters: Sequence[FieldSorter], workers: Workers
) -> tuple[dict[str, SortedPoints], dict[str, SortedPoints]]:
    """The randoms and the galaxies, each by field."""
    tasks = [
        *([partial(sorter.randoms, number) for number in range(sorter.random_batches)] for sorter in sorters),
        *(
            [partial(sorter.galaxies, number) for number in range(len(sorter.field.parts))]
            for sorter in sorters
        ),
    ]

    def join(batches: list[SortedPoints]) -> list[SortedPoints]:
        in_turn = iter(batches)
        return [joined(list(islice(in_turn, len(of_whole)))) for of_whole in tasks]

    every_task = [task for of_whole in tasks for task in of_whole]
    wholes = workers.combined("Sorting into tiles", lambda task: task(), every_task, join)
    catalogues = iter(gathered([catalogue for whole in wholes for catalogue in whole.catalogues], workers))
    wholes = [replace(whole, catalogues=list(islice(catalogues, len(whole.catalogues)))) for whole in wholes]
    names = [sorter.field.name for sorter in sorters]
    return dict(zip(names, wholes, strict=False)), dict(zip(names, wholes[len(names) :], strict=True))


def sharing_sky(survey: Survey) -> list[list[SurveyField]]:
    """Fields that overlap, and hold different samples, must share their patches. The widest comes first."""
    fields = {field.name: field for field in survey.fields if field.members}
    group_of = {name: [field] for name, field in fields.items()}
    if any(selection.fields for selection in survey.selections.values()):
        for first, second, _ in overlaps({name: field.footprint for name, field in fields.items()}):
            both = group_of[first] + group_of[second]
            samples = [name for field in both for name in field.members]
            if len(set(samples)) == len(samples):
                both.sort(key=lambda field: -field.footprint.area_deg2)
                group_of |= {field.name: both for field in both}
    return [group for name, group in group_of.items() if group[0].name == name]
