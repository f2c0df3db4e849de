"""A large catalogue, read in parts that any worker can take. The parts depend on the files alone."""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from mpihod.arrays import IntArray
from mpihod.errors import InputError
from mpihod.io.catalogue import Catalogue, Request, main_table, read_rows, refuse_negatives, report_left_out
from mpihod.io.repeats import Repeats, repeated_ids, repeated_places, rows_to_drop, searched_for_places
from mpihod.io.settings import CatalogueSettings
from mpihod.io.table_formats.parts import Span, portion, portions
from mpihod.io.table_formats.source import guarded
from mpihod.io.tables import has_column
from mpihod.io.whole_column import Claim, Claims
from mpihod.workers import Rows, SortedRows, Workers, as_rows, column

ROWS_PER_PART, _MOST_PARTS_READ_WHOLE = 200_000, 5
_SQUARE_DEG = 0.25  # in RA and Dec. A repeated detection is missed if a square's side runs between the two.
_NUMBERS = ("ra_deg", "dec_deg", "weight", "z", "z_error", "log_mstar", "rows")


def plan_parts(settings: CatalogueSettings, request: Request) -> list[list[Span]]:
    """The spans of each part. There are no parts for a catalogue that is read whole."""
    if settings.join or settings.pdfs:  # their rows are matched across the whole of each file
        return []
    table = main_table(settings, request)
    if len(parts := portions(table, ROWS_PER_PART)) <= _MOST_PARTS_READ_WHOLE or not has_column(
        table, settings.columns.ra
    ):
        return []
    # Whether 12:34:56 is in hours or in degrees shows only in the column as a whole.
    (ra,) = next(guarded(table.path, table.blocks([table.find(settings.columns.ra) or 0])))
    return parts if ra.dtype.kind in "iuf" else []


@dataclass(frozen=True)
class _Part:
    """Its rows are counted from its own start."""

    numbers: Rows
    extra_keys: tuple[str, ...]
    removed: Mapping[str, int]
    by_place: SortedRows | None
    by_id: SortedRows | None
    states_unit: bool

    @property
    def n_rows(self) -> int:
        return len(self.numbers) + sum(self.removed.values())


@dataclass(frozen=True)
class CatalogueParts:
    settings: CatalogueSettings
    path: Path
    parts: Sequence[_Part]
    first_rows: Sequence[int]
    dropped: Mapping[str, IntArray]

    @property
    def states_unit(self) -> bool:
        return self.parts[0].states_unit

    def load(self, number: int) -> Catalogue:
        """Without the rows that repeat others, and with its rows counted from the start of the whole."""
        part = self.parts[number]
        numbers = part.numbers[:]
        catalogue = Catalogue(
            **{name: column(numbers, name) for name in _NUMBERS},  # type: ignore[arg-type]
            extra={key: numbers[str(place)].copy() for place, key in enumerate(part.extra_keys)},
            removed=dict(part.removed),
        )
        catalogue = replace(catalogue, rows=catalogue.rows + self.first_rows[number])
        refuse_negatives(self.settings, catalogue, lambda _: self.path)
        for reason, rows in self.dropped.items():
            catalogue = catalogue.subset(~np.isin(catalogue.rows, rows), reason)
        return catalogue


def read_parts(
    settings: CatalogueSettings, request: Request, spans: Sequence[Sequence[Span]], workers: Workers
) -> CatalogueParts:
    table, buckets = cache(lambda: main_table(settings, request)), len(spans)

    def read(number: int, claims: Claims) -> _Part:
        found = read_rows(settings, request, portion(table(), spans[number]), claims)
        own, by_place, by_id = found.catalogue, None, None
        if settings.duplicates != "keep":
            places = as_rows(
                **{name: getattr(own, name) for name in ("rows", "ra_deg", "dec_deg", "z", "log_mstar")}
            )
            square = own.dec_deg // _SQUARE_DEG * (360 / _SQUARE_DEG) + own.ra_deg // _SQUARE_DEG
            by_place = SortedRows.of(places, _bucket(square, buckets), buckets, workers)
            if own.ids is not None:
                ids = as_rows(rows=own.rows, ids=own.ids, dec_deg=own.dec_deg)
                by_id = SortedRows.of(ids, _bucket(_as_integers(own.ids), buckets), buckets, workers)
        extra = {str(place): values for place, values in enumerate(own.extra.values())}
        numbers = workers.keep(as_rows(**{name: getattr(own, name) for name in _NUMBERS}, **extra))
        return _Part(numbers, tuple(own.extra), own.removed, by_place, by_id, found.states_unit)

    def columns(runs: Sequence[SortedRows | None], bucket: int) -> dict[str, np.ndarray]:
        pieces = [run.between(bucket, bucket + 1) for run in runs if run]
        for piece, first_row in zip(pieces, first_rows, strict=False):
            piece["rows"] += first_row
        return {name: np.concatenate([one[name] for one in pieces]) for name in pieces[0].dtype.names or ()}

    def search_ids(bucket: int) -> Repeats:
        return repeated_ids(**columns([one.by_id for one in parts], bucket))

    def search_places(by_chance: bool, bucket: int) -> Repeats:
        own = columns([one.by_place for one in parts], bucket)
        rows, position = own.pop("rows"), (own.pop("ra_deg"), own.pop("dec_deg"))
        return repeated_places(rows, position, list(own.values()) if by_chance else [], same_id)

    def search_all_places(by_chance: bool) -> list[Repeats]:
        some = range(buckets if parts[0].by_place else 0)
        return workers.map("Comparing positions", partial(search_places, by_chance), some)

    def conclude() -> tuple[Path, Mapping[str, IntArray]]:
        removed = dict(sum((Counter(one.removed) for one in parts), Counter[str]()))
        report_left_out(table().path, n_rows, removed)
        dropped = rows_to_drop(
            settings, table().path, [*of_ids, *of_places], left, has_parts=bool(table().parts)
        )
        report_left_out(table().path, left, {reason: len(rows) for reason, rows in dropped.items()})
        return table().path, dropped

    parts = _read_until_agreed(read, len(spans), workers)
    left = sum(len(one.numbers) for one in parts)
    *first_rows, n_rows = np.cumsum([0, *(one.n_rows for one in parts)]).tolist()
    of_ids = workers.map("Comparing IDs", search_ids, range(buckets if parts[0].by_id else 0))
    same_id = np.concatenate([np.arange(0), *(one.same_id for one in of_ids)])
    of_places = searched_for_places(search_all_places, left)
    workers.discard(run.rows for one in parts for run in (one.by_place, one.by_id) if run)
    path, dropped = workers.once(conclude)
    return CatalogueParts(settings, path, parts, first_rows, dropped)


def _read_until_agreed(read: Callable[[int, Claims], _Part], count: int, workers: Workers) -> list[_Part]:
    """A part is read again if it took its column for what the other parts show that it is not."""

    def attempt(known: Set[Claim], number: int) -> tuple[_Part | InputError, Claims]:
        claims = Claims(known)
        try:
            return read(number, claims), claims
        except InputError as error:
            if not claims.denied:
                raise
            return error, claims

    found, known = dict[int, tuple[_Part | InputError, Claims]](), set[Claim]()
    while waiting := [one for one in range(count) if one not in found or found[one][1].denied & known]:
        found.update(zip(waiting, workers.map("Reading rows", partial(attempt, known), waiting), strict=True))
        known = known.union(*(claims.proved for _, claims in found.values()))
    parts = []
    for part, _ in found.values():
        if isinstance(part, InputError):
            raise part
        parts.append(part)
    return parts


def _bucket(numbers: np.ndarray, buckets: int) -> IntArray:
    """Fibonacci hashing, since IDs may all be multiples of one number."""
    mixed = numbers.astype(np.int64).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return (mixed % np.uint64(buckets)).astype(np.int16)


def _as_integers(ids: np.ndarray) -> IntArray:
    """Equal IDs give equal integers, even if one part holds its IDs as text and another as numbers."""
    if ids.dtype.kind != "U":
        return ids
    return np.array(
        [int(one) % 2**63 if one.isdecimal() else zlib.crc32(one.encode()) for one in ids.tolist()], np.int64
    )
