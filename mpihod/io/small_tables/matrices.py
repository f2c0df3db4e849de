"""A symmetric matrix from a file: a square, a triangle, or a list of its elements."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from astropy.io import fits

from mpihod.core.arrays import FloatArray
from mpihod.core.errors import InputError
from mpihod.core.formulas import parse_formula
from mpihod.io.small_tables.settings import CovarianceSettings
from mpihod.io.small_tables.sheet import (
    Sheet,
    comments_of,
    is_sacc,
    load_sacc,
    numpy_arrays,
    plain_sheet,
    text_lines,
)
from mpihod.io.small_tables.wording import Remarks, remarks_in
from mpihod.io.table_formats.source import reading
from mpihod.io.table_formats.text import holds_data
from mpihod.io.tables import is_fits

_LIST_KEYS = ("i", "j", "value")


@dataclass(frozen=True)
class Matrix:
    values: FloatArray
    remarks: Remarks


def read_matrix(settings: CovarianceSettings) -> Matrix:
    path = settings.file
    if is_sacc(path):
        if settings.columns or settings.table is not None:
            raise InputError(
                f"{path}: a SACC file has one matrix, whose rows follow its table. Write:\n"
                + settings.declaration("covariance", columns=None, table=None)
            )
        if (covariance := load_sacc(path).covariance) is None:
            raise InputError(f"{path} is a SACC file with no covariance. Name another file.")
        return Matrix(np.array(covariance.dense), remarks_in([]))
    if images := numpy_arrays(settings) or _images(settings):
        cells, comments = _one_image(settings, images), comments_of(path, [])
    else:
        cells, comments = _table_cells(settings)
    if settings.columns and images:
        raise InputError(f"{path}: `columns` is for a list of elements in a table. Remove it.")
    values = _square(settings, np.atleast_2d(cells))
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0] + 1
        raise InputError(f"{path}: row {row}, column {column} is not a finite number. Mend that value.")
    return Matrix(values, remarks_in(comments))


def _images(settings: CovarianceSettings) -> dict[str, np.ndarray]:
    if not is_fits(settings.file):
        return {}
    with reading(settings.file), fits.open(settings.file, memmap=False) as hdus:
        return {
            hdu.name or str(number): hdu.data
            for number, hdu in enumerate(hdus)
            if hdu.is_image and hdu.data is not None
            if settings.table is None or str(settings.table).upper() in (hdu.name, str(number))
        }


def _one_image(settings: CovarianceSettings, images: dict[str, np.ndarray]) -> FloatArray:
    squares = {
        name: image for name, image in images.items() if image.ndim == 2 and len(set(image.shape)) == 1
    }
    if len(choices := squares or images) > 1:
        likeliest = next((name for name in choices if name.lower().startswith("cov")), next(iter(choices)))
        raise InputError(
            f"{settings.file} holds {', '.join(choices)}. Choose one, as in:\n"
            + settings.declaration("covariance", table=likeliest)
        )
    with reading(settings.file):
        return np.asarray(next(iter(choices.values())), dtype=np.float64)


def _table_cells(settings: CovarianceSettings) -> tuple[FloatArray, list[str]]:
    """With the file's comments."""
    lines = text_lines(settings.file)
    if not settings.columns and (triangle := _ragged_triangle(lines)) is not None:
        return triangle, comments_of(settings.file, lines)
    sheet = plain_sheet(settings, lines)
    cells = _cells(sheet)
    return _declared_list(settings, sheet) if settings.columns else cells, list(sheet.comments)


def _ragged_triangle(lines: Sequence[str]) -> FloatArray | None:
    """Rows that grow or shrink by one number each, as a square whose other half is zero."""
    try:
        rows = [
            np.array(re.split(r"[,;\s]+", line.strip(",; \t")), float) for line in lines if holds_data(line)
        ]
    except ValueError:
        return None
    lengths, rising = list(map(len, rows)), list(range(1, len(rows) + 1))
    if len(rows) < 3 or lengths not in (rising, rising[::-1]):
        return None
    square = np.zeros((len(rows), len(rows)))
    square[(np.tril_indices if lengths == rising else np.triu_indices)(len(rows))] = np.concatenate(rows)
    return square


def _cells(sheet: Sheet) -> FloatArray:
    columns = []
    for place, column in enumerate(sheet.cells):
        is_label = place == 0 and all(re.match(r"[^\W\d]", str(cell)) for cell in column)
        if not is_label:
            columns.append(np.asarray(column, dtype=np.float64) if column.ndim > 1 else sheet.numbers(place))
    if not columns:
        raise InputError(f"{sheet.path} has no rows of numbers. Check that it is the right file.")
    return np.column_stack(columns)


def _declared_list(settings: CovarianceSettings, sheet: Sheet) -> FloatArray:
    entries = settings.columns or {}
    if sorted(entries) != sorted(_LIST_KEYS):
        raise InputError(f"{sheet.path}: the `columns` of a list of elements are i, j and value.")
    places = {f"c{place + 1}": place for place in range(len(sheet.cells))}
    places |= {name: place for place, name in enumerate(sheet.names)}

    def column(key: str) -> FloatArray:
        text = entry if isinstance(entry := entries[key], str) else f"c{entry}"
        if text in places:
            return sheet.numbers(places[text])
        formula = parse_formula(text, f"{sheet.path}: columns.{key}")
        formula.check_names(places)
        return formula({name: sheet.numbers(places[name]) for name in formula.names}) * np.ones(len(sheet))

    return np.column_stack([column(key) for key in _LIST_KEYS])


def _is_symmetric(values: FloatArray) -> bool:
    if values.shape[0] != values.shape[1] or not values.size:
        return False
    error = np.sqrt(np.abs(np.diag(values)))
    return bool(np.all(np.abs(values - values.T) <= 2e-3 * np.outer(error, error)))


def _square(settings: CovarianceSettings, cells: FloatArray) -> FloatArray:
    """Labels, and the order of a flat list, are told by the symmetry of what is left."""
    if cells.ndim == 2 and not settings.columns:
        side = math.isqrt(cells.size)
        flat = [cells.reshape(side, side)] if side**2 == cells.size else []
        for values in (
            cells,
            cells[:, 1:],
            cells[1:],
            cells[1:, 1:] if np.isnan(cells[0, 0]) else cells,
            *flat,
        ):
            if _is_symmetric(values) and (len(values) > 1 or cells.size == 1):
                return values
        if cells.shape[0] == cells.shape[1]:
            filled = np.nan_to_num(cells)
            is_triangle = not (np.triu(filled, 1).any() and np.tril(filled, -1).any())
            return filled + filled.T - np.diag(np.diag(filled)) if is_triangle else cells
    if cells.ndim == 2 and cells.shape[1] >= 3 and (listed := _from_list(cells[:, [0, 1, -1]])) is not None:
        if cells.shape[1] == 3:
            return listed
        raise InputError(
            f"{settings.file} is a list of elements with {cells.shape[1]} columns. Say which are "
            "meant, as in:\n"
            + settings.declaration("covariance", columns={"i": 1, "j": 2, "value": cells.shape[1]})
        )
    raise InputError(
        f"{settings.file} has shape {cells.shape}. Give a square matrix, or a row of i, j and the value for "
        "each element of it, or of one of its triangles."
    )


def _from_list(cells: FloatArray) -> FloatArray | None:
    """i and j may count from 0 or 1, or be the points' scales, in the order in which they first come."""
    labels, first, places = np.unique(cells[:, :2], return_index=True, return_inverse=True)
    if np.any(labels % 1):
        places = np.argsort(np.argsort(first))[places]
    rows, columns = places.reshape(-1, 2).T
    values = np.full((len(labels),) * 2, np.nan)
    values[rows, columns] = cells[:, 2]
    if np.isfinite(values).sum() < len(cells):
        return None
    values = np.where(np.isnan(values), values.T, values)
    return values if np.isfinite(values).all() else None
