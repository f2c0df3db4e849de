"""Judgements of a column that must come out the same whichever of its rows are read together."""

from collections.abc import Set
from dataclasses import dataclass, field

from astropy.table import Column as TableColumn

CLAIMS = "claims"  # in a column's `meta`, if it is one part of a longer one

Claim = tuple[str, str]  # a column's name, and what may be true of some row of it


@dataclass(frozen=True)
class Claims:
    """Those of one part. It must be read again if another part proves one that it has denied."""

    known: Set[Claim] = frozenset()
    proved: set[Claim] = field(default_factory=set)
    denied: set[Claim] = field(default_factory=set)


def in_any_row(column: TableColumn, claim: str, is_true_here: bool, *, matters_here: bool) -> bool:
    """As far as is known. It `matters_here` if the answer changes what is made of these rows."""
    if (claims := column.meta.get(CLAIMS)) is None:
        return is_true_here
    if is_true_here or (column.name, claim) in claims.known:
        claims.proved.add((column.name, claim))
        return True
    if matters_here:
        claims.denied.add((column.name, claim))
    return False
