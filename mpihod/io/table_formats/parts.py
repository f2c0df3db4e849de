"""Several files, or several tables of one file, read as one table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mpihod.errors import InputError
from mpihod.io.paths import name_of
from mpihod.io.table_formats.source import Source, guarded

_BYTES_PER_ROW = 100  # a guess, for a file that does not state its rows


class Span(NamedTuple):
    """One of a table's parts, or a range of its rows."""

    part: int
    rows: slice | None = None


def end_to_end(parts: Sequence[Source]) -> Source:
    """The rows of all the parts, in order. The columns are numbered as in the first."""
    return parts[0] if len(parts) == 1 else _joined(parts)


def portions(table: Source, rows_each: int) -> list[list[Span]]:
    """The table in runs of about so many rows. Only the first span of a run may begin within a part."""
    found, filled = [list[Span]()], 0
    for number, part in enumerate(table.parts or [table]):
        n_rows = part.path.stat().st_size // _BYTES_PER_ROW if part.n_rows is None else part.n_rows
        cuts = (
            np.linspace(0, n_rows, 1 - -n_rows // rows_each).astype(int).tolist()
            if part.n_rows
            else [0, n_rows]
        )
        for start, stop in pairwise(cuts):
            if start or (filled and stop and filled + stop > rows_each):
                found.append([])
                filled = 0
            found[-1].append(Span(number, slice(start, stop) if cuts[2:] else None))
            filled += stop - start
    return found


def portion(table: Source, spans: Sequence[Span]) -> Source:
    whole = table if table.parts else _joined([table])
    return replace(whole, blocks=partial(whole.blocks, spans=spans))


def _joined(parts: Sequence[Source]) -> Source:
    first = parts[0]
    paths = tuple(dict.fromkeys(part.path for part in parts))
    in_file = len(paths) < len(parts)
    titles = [f"{part.path}, table {part.labels[0]!r}" if in_file else str(part.path) for part in parts]
    orders = [_order(first, part, titles[0], title) for part, title in zip(parts, titles, strict=True)]
    part_starts: dict[int, str] = {}

    def blocks(places: Sequence[int], spans: Sequence[Span] = ()) -> Iterator[list[np.ndarray]]:
        part_starts.clear()
        n_rows = 0
        shapes: dict[int, tuple[int, ...]] = {}
        for span in spans or map(Span, range(len(parts))):
            part, order, title = parts[span.part], orders[span.part], titles[span.part]
            part_starts[n_rows - (span.rows.start if span.rows else 0)] = title
            only = {"rows": span.rows} if span.rows else {}
            for block in guarded(part.path, part.blocks([order[place] for place in places], **only)):
                if not len(block[0]):
                    continue
                for place, column in zip(places, block, strict=True):
                    if shapes.setdefault(place, column.shape[1:]) != column.shape[1:]:
                        raise InputError(
                            f"{title}: column {first.names[place]!r} has {column[0].size} values in each "
                            "row, unlike the parts before it. Give all parts the same columns."
                        )
                n_rows += len(block[0])
                yield block

    return Source(
        path=name_of(paths),
        names=first.names,
        units=first.units,
        blocks=blocks,
        has_header=first.has_header,
        parts=parts,
        part_starts=part_starts,
    )


def _order(first: Source, part: Source, first_title: str, title: str) -> list[int]:
    """Where `part` has each column of `first`."""
    ours, theirs = list(first.names), list(part.names)
    if set(ours) != set(theirs):
        ours, theirs = ([name.casefold() for name in names] for names in (ours, theirs))
    order = list(range(len(ours)))
    if ours != theirs:
        if sorted(ours) != sorted(theirs) or len(set(ours)) < len(ours):
            differences = [
                f"{verb} {', '.join(map(repr, names[:10]))}"
                for verb, names in (
                    ("lacks", [first.names[n] for n, name in enumerate(ours) if name not in theirs]),
                    ("has", [part.names[n] for n, name in enumerate(theirs) if name not in ours]),
                )
                if names
            ]
            raise InputError(
                f"{title} {' and '.join(differences) or 'repeats other names'}, unlike {first_title}. "
                "The parts of one table need the same columns. Mend that part, or leave it out if it is none."
            )
        order = [theirs.index(name) for name in ours]
    for name, unit, place in zip(first.names, first.units, order, strict=True):
        if unit != part.units[place]:
            raise InputError(
                f"Column {name!r} is in {unit or 'no stated unit'} in {first_title}, but in "
                f"{part.units[place] or 'no stated unit'} in {title}. Give it one unit in all parts."
            )
    return order
