"""What the mask formats share: circles on the sphere, the protocol, and finding data in a FITS file."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyUserWarning

from mpihod.core.arrays import BoolArray, FloatArray, IntArray
from mpihod.core.compiled import compiled
from mpihod.core.errors import InputError
from mpihod.io.settings import MaskSource

_PAIRS_AT_ONCE = 1 << 18


def halving_order(points: FloatArray, smallest: int = 1) -> IntArray:
    """The order of 2^n points in which every half, quarter, eighth... is compact: a balanced k-d tree."""
    order = np.arange(len(points))
    axes = np.ascontiguousarray(points.T)
    for level in range((len(points) // smallest).bit_length() - 1):
        groups = order.reshape(1 << level, -1)
        coordinates = axes.take(groups, axis=1)  # unlike indexing, this keeps each axis contiguous
        along_widest = coordinates[np.ptp(coordinates, axis=2).argmax(axis=0), np.arange(len(groups))]
        halves = np.argpartition(along_widest, groups.shape[1] // 2, axis=1)
        order = np.take_along_axis(groups, halves, axis=1).ravel()
    return order


@dataclass(frozen=True)
class Caps:
    """Each cap holds the unit vectors within `chords[i]` of `centres[i]`; none if that is negative."""

    centres: FloatArray
    chords: FloatArray

    @classmethod
    def around(cls, centres: FloatArray, rims: FloatArray, margin: float) -> "Caps":
        """Caps that reach `margin` times as far as the rims' points, of shape (caps, points, 3)."""
        chords = margin * np.linalg.norm(rims - centres[:, None], axis=2).max(axis=1)
        off_the_sky = np.isnan(chords)  # As at the edge of an all-sky projection.
        return cls(np.where(off_the_sky[:, None], [0.0, 0.0, 1.0], centres), np.nan_to_num(chords, nan=2.1))

    @classmethod
    def joined(cls, parts: Sequence["Caps"]) -> "Caps":
        return cls(np.concatenate([p.centres for p in parts]), np.concatenate([p.chords for p in parts]))

    def __getitem__(self, chosen: BoolArray) -> "Caps":
        return Caps(self.centres[chosen], self.chords[chosen])

    def pairs(self, vectors: FloatArray) -> Iterator[tuple[IntArray, IntArray]]:
        """Batches of (index of a point, index of a cap that holds it), with no point in two batches."""
        done = 0
        while done < len(vectors) and len(self.chords):
            points, caps, done = _search(*self._tree, vectors, done, _PAIRS_AT_ONCE)
            yield points, caps

    def hold(self, vectors: FloatArray) -> BoolArray:
        held = np.zeros(len(vectors), dtype=bool)
        for points, _ in self.pairs(vectors):
            held[points] = True
        return held

    @cached_property
    def _tree(self) -> tuple[FloatArray, IntArray, FloatArray]:
        """Bounding boxes in a heap: node i has children 2i and 2i + 1, and the later half are the caps."""
        leaves = 1 << (len(self.chords) - 1).bit_length()
        order = halving_order(np.resize(self.centres, (leaves, 3)))
        centres = np.resize(self.centres, (leaves, 3))[order]
        chords = np.pad(self.chords, (0, leaves - len(self.chords)), constant_values=-1.0)[order, None]
        reach = np.where(chords < 0, -np.inf, chords)
        levels = [np.hstack([centres - reach, centres + reach])]
        while len(levels[-1]) > 1:
            siblings = levels[-1].reshape(-1, 2, 6)
            levels.append(np.hstack([siblings[..., :3].min(axis=1), siblings[..., 3:].max(axis=1)]))
        return np.concatenate([levels[-1], *levels[::-1]]), order, np.hstack([centres, chords])


@compiled
def _search(
    boxes: FloatArray, order: IntArray, caps: FloatArray, vectors: FloatArray, start: int, batch: int
) -> tuple[IntArray, IntArray, int]:
    leaves = len(order)
    found_points = np.empty(batch + leaves, dtype=np.int64)
    found_caps = np.empty(batch + leaves, dtype=np.int64)
    pending = np.empty(64, dtype=np.int64)
    hits, point = 0, start
    while point < len(vectors) and hits < batch:
        x, y, z = vectors[point, 0], vectors[point, 1], vectors[point, 2]
        pending[0], waiting = 1, 1
        while waiting:
            waiting -= 1
            node = pending[waiting]
            if node >= leaves:
                leaf = node - leaves
                distance2 = (x - caps[leaf, 0]) ** 2 + (y - caps[leaf, 1]) ** 2 + (z - caps[leaf, 2]) ** 2
                found_points[hits], found_caps[hits] = point, order[leaf]
                hits += distance2 <= caps[leaf, 3] * abs(caps[leaf, 3])
                continue
            for child in range(2 * node, 2 * node + 2):  # No branches: the processor cannot predict them.
                pending[waiting] = child
                waiting += (
                    (x >= boxes[child, 0]) & (y >= boxes[child, 1]) & (z >= boxes[child, 2])
                    & (x <= boxes[child, 3]) & (y <= boxes[child, 4]) & (z <= boxes[child, 5])
                )  # fmt: skip
        point += 1
    return found_points[:hits], found_caps[:hits], point


_ROUNDING = 1e-4
_LEAST_PEAK_COVERAGE = 0.1


class Mask(Protocol):
    def coverage(self, ra_deg: FloatArray, dec_deg: FloatArray) -> FloatArray:
        """How much of the sky at each position is inside the mask, from 0 to 1."""

    def outline(self) -> Caps:
        """Caps that together hold every position with some coverage."""


def refuse_unused_keys(source: MaskSource, kind: str, *used: str) -> None:
    for key, value in source:
        if value is not None and key not in ("file", *used):
            raise InputError(f"{source.file} is {kind}, to which `{key}` does not apply. Remove the key.")


def line_fault(source: MaskSource, number: int, text: str, error: ValueError) -> InputError:
    full_stop = "" if str(error).endswith("?") else "."
    return InputError(f"{source.file}, line {number}: {text.strip()[:80]!r}: {error}{full_stop}")


def only_holes(source: MaskSource, how: str) -> InputError:
    return InputError(f"{source.file} keeps no sky: {how}. If these are holes, list the file under `veto`.")


def pixel_coverage(values: np.ndarray, source: MaskSource, nulls: Sequence[float] = ()) -> np.ndarray:
    """A map's values as coverage: within `source.values`, else non-zero integers, else fractions.

    `nulls` are the values with which the file marks a pixel that has no data. Such a pixel is outside.
    """
    is_null = np.isin(values, np.array(nulls, dtype=values.dtype if values.dtype.kind == "f" else None))
    if is_null.any():
        values = np.where(is_null, values.dtype.type(0), values)
    remedy = "Say which pixels are inside the mask, as in { file = ..., values = [lowest, highest] }."
    if source.values:
        lowest, highest = np.array(source.values, dtype=values.dtype if values.dtype.kind == "f" else float)
        coverage = (values >= lowest) & (values <= highest) & ~is_null
    elif values.dtype.kind in "biu":
        if values.min(initial=0) < 0:
            raise InputError(f"{source.file} has negative values, down to {values.min()}. {remedy}")
        coverage = values != 0
    else:
        coverage = np.where(values > -1e30, values, 0).astype(np.float32)  # NaN, and HEALPix's UNSEEN.
        lowest, highest = coverage.min(initial=0), coverage.max(initial=0)
        if lowest < -_ROUNDING or highest > 1 + _ROUNDING or 0 < highest < _LEAST_PEAK_COVERAGE:
            raise InputError(
                f"{source.file} has values from {lowest:.4g} to {highest:.4g}, which are not fractions of "
                f"a pixel that was observed. {remedy}"
            )
        np.clip(coverage, 0, 1, out=coverage)
    if not coverage.any():
        raise InputError(f"{source.file} has no pixel inside the mask. {remedy}")
    return coverage


@contextmanager
def data_hdu(source: MaskSource) -> Iterator[Any]:
    """The extension that the job names, or else the only one with data."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "File may have been truncated")
        try:
            with fits.open(source.file, lazy_load_hdus=False) as hdus:
                with_data = [hdu for hdu in hdus if hdu.header.get("NAXIS", 0) > 0]
                yield choose_hdu(hdus, with_data, source, f"{source.file}", "data")
        except AstropyUserWarning:
            raise InputError(f"{source.file} is cut short. Copy it again.") from None


def primary_card(source: MaskSource, keyword: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # Whoever reads the data reports on the file.
        return fits.getheader(source.file).get(keyword)


def choose_hdu(hdus: fits.HDUList, suitable: list[Any], source: MaskSource, name: str, what: str) -> Any:
    """One of the suitable extensions. To take the first of a mosaic's chips would lose the others."""
    if not suitable:
        raise InputError(f"{name} holds no {what}.")
    choices = ", ".join(f"{hdus.index(hdu)} ({hdu.name or 'unnamed'})" for hdu in suitable[:40])
    if source.hdu is not None:
        suitable = [
            hdu for hdu in suitable if str(source.hdu).upper() in (str(hdus.index(hdu)), hdu.name.upper())
        ]
    if len(suitable) != 1:
        raise InputError(
            f"{name} holds {what} in the extensions {choices}. Name one, as in {{ file = ..., hdu = N }}; "
            "a file may be listed once for each."
        )
    return suitable[0]
