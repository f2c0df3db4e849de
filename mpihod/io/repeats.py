"""Rows that repeat an earlier one. Any set of rows that holds all the copies can be searched on its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mpihod.arrays import FloatArray, IntArray
from mpihod.errors import InputError
from mpihod.io.duplicates import MAX_CHANCE_COINCIDENCES, ClosePairs, close_pairs_of, repeated_detections
from mpihod.io.identifiers import repeats
from mpihod.io.settings import CatalogueSettings

_ONE_OBJECT_DEG = 10 / 3600


def _no_rows() -> IntArray:
    return np.arange(0)


@dataclass(frozen=True, kw_only=True)
class Repeats:
    """Rows of the file, from 0."""

    same_id: IntArray = field(default_factory=_no_rows)
    ids_elsewhere: Sequence[object] = ()  # the repeated IDs whose rows lie apart on the sky
    same_place: IntArray = field(default_factory=_no_rows)
    coincidences: int = 0  # the rows at an earlier one's position, whatever else they hold
    close: ClosePairs | None = None  # among the other rows


def repeated_ids(rows: IntArray, ids: np.ndarray, dec_deg: FloatArray) -> Repeats:
    _, firsts, first_of = np.unique(ids, return_index=True, return_inverse=True)
    first = firsts[first_of]
    elsewhere = np.abs(dec_deg - dec_deg[first]) > _ONE_OBJECT_DEG
    return Repeats(same_id=rows[first != np.arange(len(ids))], ids_elsewhere=ids[elsewhere].tolist())


def repeated_places(
    rows: IntArray, position: tuple[FloatArray, FloatArray], others: Sequence[FloatArray], same_id: IntArray
) -> Repeats:
    """`others` are the columns that tell apart two galaxies whose rounded positions agree by chance."""
    same_place = repeats(*position)
    if coincidences := int(same_place.sum()):
        same_place = repeats(*position, *others)
    left = ~same_place & ~np.isin(rows, same_id)
    close = close_pairs_of(rows[left], position[0][left], position[1][left])
    return Repeats(same_place=rows[same_place], coincidences=coincidences, close=close)


def searched_for_places(search: Callable[[bool], list[Repeats]], n_rows: int) -> list[Repeats]:
    """`search` is told whether positions may agree by chance. They may, if few do in the whole catalogue."""
    found = search(True)
    return (
        found if sum(one.coincidences for one in found) <= MAX_CHANCE_COINCIDENCES * n_rows else search(False)
    )


def rows_to_drop(
    settings: CatalogueSettings, path: Path, found: Sequence[Repeats], n_rows: int, *, has_parts: bool
) -> Mapping[str, IntArray]:
    """By reason. Repeats that the settings say nothing of are refused."""
    same_id, same_place = (
        np.sort(np.concatenate([_no_rows(), *(getattr(one, kind) for one in found)]))
        for kind in ("same_id", "same_place")
    )
    if settings.duplicates == "keep":
        if len(same_id) and (settings.join or (settings.pdfs and settings.pdfs.file)):
            raise InputError(
                f"{path}: {len(same_id):,} rows repeat an earlier ID, first data row "
                f"{same_id[0] + 1}, so other files cannot be matched. Make the IDs unique."
            )
        return {}
    # Chips and tiles often number their objects from 1. To drop such rows as repeats would lose galaxies.
    if has_parts and (elsewhere := [name for one in found for name in one.ids_elsewhere]):
        raise InputError(
            f"{path}: {len(elsewhere):,} rows have the ID of an object elsewhere on the sky, first "
            f"{elsewhere[0]}, so each part seems to number its own. Remove `columns.id`, or "
            "make the IDs unique if other files are matched on them."
        )
    repeated = np.union1d(same_place, same_id)
    if len(repeated) and settings.duplicates == "refuse":
        raise InputError(
            f"{path}: {len(repeated):,} of {n_rows:,} rows repeat the "
            f"{'position' if len(same_place) else 'ID'} of an earlier one, first data row "
            f"{repeated[0] + 1}, which would inflate the number density. "
            'Set duplicates = "drop" in the field to use each once (or "keep", if they are distinct).'
        )
    close, radius_arcsec = repeated_detections([one.close for one in found if one.close])
    if len(close) and settings.duplicates == "refuse":
        raise InputError(
            f"{path}: {len(close):,} of {n_rows:,} rows lie within "
            f"{radius_arcsec:.2g}″ of an earlier one, first data row "
            f"{close[0] + 1}. Real pairs are far fewer, so these look like repeated detections. "
            'Set duplicates = "drop" in the field to use each once (or "keep", if they are distinct).'
        )
    return {
        reason: rows for reason, rows in (("listed twice", repeated), ("detected twice", close)) if len(rows)
    }
