"""A footprint known through the user's own randoms, and the cuts that they share with the galaxies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from mpihod.core.arrays import BoolArray, FloatArray, IntArray, random_stream
from mpihod.core.errors import InputError
from mpihod.core.settings import Column
from mpihod.core.sphere import unit_vectors
from mpihod.core.workers import EndToEnd, Rows, Workers, column, concatenated
from mpihod.io import randoms as stored
from mpihod.io.cuts import Cut
from mpihod.io.masks import read_mask
from mpihod.io.randoms import FILE, numbers_in, random_rows, read_randoms, reading_of_randoms
from mpihod.io.settings import CatalogueSettings, Columns, RandomColumns, name_of, paths_of
from mpihod.survey.footprint import (
    REDSHIFT,
    Footprint,
    MaskedFootprint,
    Randoms,
    chord_holding,
    enclosing_box,
    in_box,
)
from mpihod.survey.randoms.spacing import WIDE, Spacing, TracedArea, traced_area
from mpihod.survey.settings import MAX_RANDOMS, Box, FieldSettings, FootprintSettings
from mpihod.survey.tracer import Selection

_CHUNK = 1 << 18
_GALAXIES_NEARBY, _RANDOMS_FOR_EVENNESS = 32, (10_000, 100_000)
_FEWEST_RANDOMS, _MOST_HELD = 100, 250_000
_MOST_BYTES_READ_ALONE = 30_000_000
_ALONE = Workers()


@dataclass(frozen=True)
class FileBalance:
    """By file of randoms: a factor on its weights, and the share of it that is as dense as the sparsest."""

    factors: tuple[float, ...]
    shares: tuple[float, ...]


def bands_of(count: int) -> list[slice]:
    """Runs of randoms that one task takes. In the order of positions, each is a band of declination."""
    bands = max(-(-count // stored.RANDOMS_PER_BAND), 1)
    return [slice(*ends) for ends in pairwise(count * band // bands for band in range(bands + 1))]


def _as_randoms(rows: np.ndarray, area_deg2: float) -> Randoms:
    ra_deg, dec_deg = (np.ascontiguousarray(rows[name]) for name in ("ra_deg", "dec_deg"))
    return Randoms(ra_deg, dec_deg, column(rows, "weight"), area_deg2, numbers_in(rows))


def _as_rows(randoms: Randoms) -> np.ndarray:
    return random_rows(randoms.ra_deg, randoms.dec_deg, randoms.weight, randoms.columns)


class RandomsFootprint:
    """The sky that the randoms trace. They may lie in files, and only a fair share is `held` in memory."""

    _NEIGHBOURS = 12

    def __init__(self, kept: Rows, held: Randoms, traced: TracedArea) -> None:
        self._kept, self.held, self.traced = kept, held, traced
        self.area_deg2, self.count = held.area_deg2, len(kept)
        self._after_cuts: dict[tuple[Cut, ...], RandomsFootprint] = {}

    @classmethod
    def of(cls, kept: Rows, area_of: Callable[[TracedArea], float], workers: Workers) -> "RandomsFootprint":
        """From `random_rows` in the order of their positions."""

        def trace(band: slice) -> tuple[Spacing, np.ndarray]:
            rows = kept[band]
            ra_deg, dec_deg = (np.ascontiguousarray(rows[name]) for name in ("ra_deg", "dec_deg"))
            spacing = Spacing.of(ra_deg, dec_deg, column(rows, "weight"), len(kept))
            if len(kept) <= _MOST_HELD:
                return spacing, rows
            lot = random_stream(0, "held randoms", band.start).random(len(rows), np.float32)
            return spacing, rows.take(np.flatnonzero(lot < _MOST_HELD / len(kept)))

        def combine(bands: list[tuple[Spacing, np.ndarray]]) -> RandomsFootprint:
            traced = TracedArea.of([spacing for spacing, _ in bands])
            return cls(kept, _as_randoms(concatenated([rows for _, rows in bands]), area_of(traced)), traced)

        return workers.combined("Finding the area", trace, bands_of(len(kept)), combine)

    @property
    def is_large(self) -> bool:
        return self.count > stored.RANDOMS_PER_BAND

    def after(self, cuts: Sequence[Cut], workers: Workers = _ALONE) -> "RandomsFootprint":
        """What is left by those of the cuts whose column the randoms have. Its area shrinks with its sky."""
        cuts = tuple(cut for cut in cuts if cut.key in self.held.columns)
        if cuts and cuts not in self._after_cuts:
            self._after_cuts[cuts] = self._subset(cuts, workers)
        return self._after_cuts[cuts] if cuts else self

    def balanced(
        self, balance: FileBalance, workers: Workers = _ALONE, *, by_thinning: bool = False
    ) -> "RandomsFootprint":
        """With its files normalised apart. Mocks follow the randoms' weights alone, so theirs are thinned."""

        def reweigh(band: slice) -> Rows:
            randoms = self.rows(band.start, band.stop)
            file = randoms.columns[FILE]
            weight = np.take(balance.factors, file) * (1 if randoms.weight is None else randoms.weight)
            if not by_thinning:
                return workers.keep(_as_rows(replace(randoms, weight=weight)))
            share = np.take(balance.shares, file)
            kept = random_stream(0, "even files", band.start).random(len(file)) < share
            return workers.keep(_as_rows(replace(randoms, weight=weight / share).take(kept)))

        kept = EndToEnd(workers.map("Weighting randoms", reweigh, bands_of(self.count)))
        return RandomsFootprint.of(kept, lambda _: self.area_deg2, workers)

    def is_even_once_counted(
        self, ra_deg: FloatArray, dec_deg: FloatArray, weight: FloatArray, counted: FloatArray
    ) -> bool:
        """Whether what these galaxies count for in n_g makes up for any unevenness of the randoms.

        The randoms trace the galaxies' weights. Times the local count per weight, they trace their counts.
        """
        if self.traced.is_even or len(weight) < _GALAXIES_NEARBY:
            return self.traced.is_even
        # So few that their density is smoothed over about as much sky as the galaxies' ratio.
        count = int(np.clip(len(weight) * WIDE / _GALAXIES_NEARBY, *_RANDOMS_FOR_EVENNESS))
        some = self.randoms(count, random_stream(0, "evenness")).take(slice(count))
        galaxies = KDTree(unit_vectors(ra_deg, dec_deg))
        _, nearby = galaxies.query(unit_vectors(some.ra_deg, some.dec_deg), _GALAXIES_NEARBY)
        ratio = counted[nearby].sum(axis=1) / weight[nearby].sum(axis=1)
        return traced_area(
            some.ra_deg, some.dec_deg, ratio * (1 if some.weight is None else some.weight)
        ).is_even

    def nearest(self, ra_deg: FloatArray, dec_deg: FloatArray) -> IntArray:
        """The row of the held random next to each position."""
        return self._tree.query(unit_vectors(ra_deg, dec_deg))[1]

    def for_mocks(self) -> "RandomsFootprint":
        """With all held, so that mocks see small holes, and no redshifts, since a mock has its own n(z)."""
        randoms = self.rows(0, self.count)
        columns = {key: values for key, values in randoms.columns.items() if key != REDSHIFT}
        randoms = replace(randoms, columns=columns)
        return RandomsFootprint(_as_rows(randoms), randoms, self.traced)

    def of_held(self, is_kept: BoolArray) -> "RandomsFootprint":
        """Some of the held randoms, with their share of the area."""
        randoms = replace(self.held.take(is_kept), area_deg2=self.area_deg2 * float(is_kept.mean()))
        return RandomsFootprint(_as_rows(randoms), randoms, self.traced)

    def _subset(self, cuts: Sequence[Cut], workers: Workers) -> "RandomsFootprint":
        def cut_band(band: slice) -> Rows:
            rows = self._kept[band]
            passed = passing(_as_randoms(rows, 0.0), cuts)
            return workers.keep(rows if passed.all() else rows.take(np.flatnonzero(passed)))

        def area_of(traced: TracedArea) -> float:
            if len(left) < _FEWEST_RANDOMS or not traced.whole_deg2:
                raise InputError(
                    f"The cuts on {' and '.join(str(cut.column) for cut in cuts)} leave {len(left):,} of the "
                    f"{self.count:,} randoms. Give more, or set cut_randoms = false if the randoms' columns "
                    "do not mean what the catalogue's do."
                )
            return self.area_deg2 * traced.share_of(self.traced)

        left = EndToEnd(workers.map("Cutting randoms", cut_band, bands_of(self.count)))
        if len(left) < self.count:
            return RandomsFootprint.of(left, area_of, workers)
        workers.discard([left])
        return self

    @cached_property
    def bounds(self) -> Box:
        ra_deg, dec_deg = self.held.ra_deg, self.held.dec_deg
        return enclosing_box(ra_deg, np.zeros_like(ra_deg), dec_deg, dec_deg)

    def contains(self, ra_deg: FloatArray, dec_deg: FloatArray) -> BoolArray:
        return np.ones(len(ra_deg), dtype=bool)

    def sample(self, ra_deg: FloatArray, dec_deg: FloatArray, rng: np.random.Generator) -> BoolArray:
        """Observed where a disc holds at least half the usual number of randoms, as it does up to an edge."""
        weight = self.held.weight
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
        among = self.held if count <= len(self.held.ra_deg) else self.rows(0, self.count)
        available = len(among.ra_deg)
        return among.take(rng.choice(available, min(available, max(count, _MOST_HELD)), replace=False))

    def rows(self, start: int, stop: int) -> Randoms:
        """In the order of their positions, so these are no fair sample."""
        return _as_randoms(self._kept[start:stop], self.area_deg2)

    @property
    def columns(self) -> set[str]:
        return set(self.held.columns)

    @property
    def is_weighted(self) -> bool:
        return self.held.weight is not None

    @cached_property
    def heaviest_weight(self) -> float:
        return 1.0 if self.held.weight is None else float(self.held.weight.max())

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(unit_vectors(self.held.ra_deg, self.held.dec_deg), balanced_tree=False)

    @cached_property
    def _full_weight(self) -> float:
        """The local mean weight that stands for complete sky: that of the best tenth of the footprint."""
        assert self.held.weight is not None
        _, nearest = self._tree.query(self._tree.data[:: 1 + self._tree.n // 10_000], self._NEIGHBOURS)
        return float(np.quantile(self.held.weight[nearest].mean(axis=1), 0.9))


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
    columns: Mapping[str, np.ndarray] | None = None,
    *,
    area_deg2: float | None,
) -> RandomsFootprint:
    """From arrays."""
    order = stored.order_by_position(ra_deg, dec_deg)
    return _checked(name, random_rows(ra_deg, dec_deg, weight, columns or {}).take(order), area_deg2, _ALONE)


def _checked(name: str, kept: Rows, area_deg2: float | None, workers: Workers) -> RandomsFootprint:
    """The number density rests on the area, so the randoms' spacing checks it, or gives it if it is None."""

    def area_of(traced: TracedArea) -> float:
        if traced.whole_deg2 <= 0:
            raise InputError(f"The randoms in {name} cover no area. Check their positions and weights.")
        check_area(name, traced, area_deg2)
        return area_deg2 or traced.whole_deg2

    if not _FEWEST_RANDOMS <= len(kept) <= MAX_RANDOMS:
        raise InputError(
            f"{name} holds {len(kept):,} randoms. Give from {_FEWEST_RANDOMS} to {MAX_RANDOMS:,}."
        )
    return RandomsFootprint.of(kept, area_of, workers)


def check_area(name: str, traced: TracedArea, area_deg2: float | None) -> None:
    if area_deg2 and not traced.allows(area_deg2):
        raise InputError(
            f"The randoms in {name} cover about {traced.whole_deg2:.3g} deg², but area_deg2 = {area_deg2:g}. "
            "Give their unmasked area before any cuts, in square degrees, or leave it out. Check that their "
            "RA and Dec are neither swapped nor in radians or hours, and that they are dense enough to show "
            "the holes."
        )


def cuts_of_field(settings: FieldSettings) -> tuple[Cut, ...]:
    limit = settings.magnitude_limit
    return (*([Cut(column=limit.column, max=limit.limit)] if limit else []), *settings.cuts)


def cuts_of_sample(selection: Selection) -> tuple[Cut, ...]:
    z_bin = [Cut(column=REDSHIFT, min=selection.z[0], max=selection.z[1])] if selection.z else []
    return (*z_bin, *selection.cuts)


def cuts_to_look_for(settings: FieldSettings, cuts: tuple[Cut, ...]) -> dict[Cut, tuple[Column, ...]]:
    """For each cut, what the randoms may call its column. A column number means nothing in their file."""
    named = settings.random_columns or RandomColumns()
    renamed: dict[Column, tuple[Column, ...]] = {
        getattr(settings.columns, role): (name,) if name else () for role, name in named if name is not None
    }
    usual = tuple(name for name in (settings.columns.z, "z", "redshift") if isinstance(name, str))
    renamed[REDSHIFT] = usual if named.z is None else (named.z,) if named.z else ()
    distinct = {cut.key: cut for cut in cuts if settings.cut_randoms}
    return {
        cut: renamed.get(cut.column, (cut.column,) if isinstance(cut.column, str) else ())
        for cut in distinct.values()
    }


def read_footprint(
    settings: FootprintSettings,
    default_columns: tuple[Column, Column],
    galaxies: CatalogueSettings | None = None,
    cut_columns: Mapping[Cut, Sequence[Column]] | None = None,
    workers: Workers = _ALONE,
) -> Footprint:
    """A field's footprint. Randoms are read as the `galaxies` are, or else from the `default_columns`."""
    if not settings.randoms:
        return workers.once(partial(_masked, settings), large=True)
    ra, dec = default_columns
    galaxies = galaxies or CatalogueSettings(columns=Columns(ra=ra, dec=dec))
    named = settings.random_columns or RandomColumns()
    reading = workers.once(partial(reading_of_randoms, settings.randoms, galaxies, named, cut_columns or {}))
    kept = read_randoms(reading, workers)
    return _checked(str(name_of(settings.randoms.file)), kept, settings.area_deg2, workers)


def _masked(settings: FootprintSettings) -> MaskedFootprint:
    keep = [read_mask(source) for source in settings.keep]
    veto = [read_mask(source, veto=True) for source in settings.veto]
    footprint = MaskedFootprint(settings.box, keep, veto)
    _ = footprint.area_deg2  # once, and not on every rank
    return footprint


@contextmanager
def _naming(settings: FieldSettings) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Field {settings.name!r}: {error}") from None


def has_many_randoms(settings: FieldSettings) -> bool:
    """Enough to share out the work of reading them."""
    paths = paths_of(settings.randoms.file) if settings.randoms else ()
    return sum(path.stat().st_size for path in paths) > _MOST_BYTES_READ_ALONE


def footprint_of(settings: FieldSettings, cuts: tuple[Cut, ...] = (), workers: Workers = _ALONE) -> Footprint:
    """The whole footprint. The user's own randoms come with the columns that the `cuts` will need."""
    with _naming(settings):
        position = settings.columns.ra, settings.columns.dec
        return read_footprint(settings, position, settings, cuts_to_look_for(settings, cuts), workers)


def for_mocks(footprint: Footprint) -> Footprint:
    return footprint.for_mocks() if isinstance(footprint, RandomsFootprint) else footprint


def after_cuts(
    settings: FieldSettings, footprint: Footprint, cuts: tuple[Cut, ...], workers: Workers = _ALONE
) -> Footprint:
    with _naming(settings):
        return footprint.after(cuts, workers) if isinstance(footprint, RandomsFootprint) else footprint
