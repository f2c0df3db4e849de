"""Redshifts, masses and other columns of a catalogue as numbers, with NaN where the file has no value."""

from functools import partial
from pathlib import Path

import numpy as np
from astropy import units as u
from astropy.table import Column as TableColumn

from mpihod.arrays import FloatArray, IntArray
from mpihod.errors import InputError
from mpihod.io.mass_units import LITTLE_H, power_of_h
from mpihod.io.values import as_floats, cell_fault, equals_any, is_absent, is_nines
from mpihod.io.whole_column import in_any_row
from mpihod.settings import Column

_MAX_REDSHIFT = 30
_MAX_MEDIAN_REDSHIFT = 12
MAX_LOG_MSTAR = 20
_MIN_MEDIAN_LOG_MSTAR = 5
_MAX_MAGNITUDE = 50


def redshifts(path: Path, column: TableColumn) -> FloatArray:
    z = as_floats(path, column)
    # A small negative value is a measured blueshift; -1 and below is a flag.
    z = np.where(is_absent(z) | is_nines(z) | (z < -0.5) | equals_any(z, (9.99, 9.999, 9.9999)), np.nan, z)
    if (too_high := np.flatnonzero(z > _MAX_REDSHIFT)).size:
        fault = f"{z[too_high[0]]:g} is not a redshift. Check the column; divide a velocity by c."
        raise cell_fault(path, column, too_high[0], fault)
    if np.sum(z > _MAX_MEDIAN_REDSHIFT) > np.isfinite(z).sum() / 2:
        raise InputError(
            f"{path}: the median of column {column.name!r} is {np.nanmedian(z):g}, like a z-band "
            "magnitude. Name the column of redshifts in `columns.z`."
        )
    return z


def log_stellar_masses(
    path: Path, column: TableColumn, scale: str | None, h: float | None = None
) -> FloatArray:
    """log10 of the mass in Msun, free of h. A `scale`, "log" or "linear", overrides the unit's."""
    values = as_floats(path, column)
    values = np.where(is_absent(values) | is_nines(values), np.nan, values)
    positive = values[values > 0]
    typical = np.median(positive) if positive.size else np.nan
    unit = getattr(column.unit, "physical_unit", column.unit)
    log_h_factor = 0.0
    if unit is not None and (power := power_of_h(unit)):
        if h is None:
            raise InputError(f"{path}: column {column.name!r} is in {column.unit}, so reading it needs h.")
        unit, log_h_factor = unit / LITTLE_H**power, power * np.log10(h)
    solar_masses = unit.to(u.solMass) if unit is not None and unit.is_equivalent(u.solMass) else None
    if scale is None and solar_masses is not None and not isinstance(column.unit, u.DexUnit):
        # Logarithms are often labelled plain Msun, but no galaxy weighs 10 Msun.
        scale = "linear" if typical * solar_masses > MAX_LOG_MSTAR else "log"
    with np.errstate(divide="ignore", invalid="ignore"):
        log_mstar = (np.log10(values) if scale == "linear" else values) + np.log10(solar_masses or 1)
    log_mstar = np.where(log_mstar > 0, log_mstar + log_h_factor, np.nan)  # 0 and -1 flag a failed fit
    if (too_high := np.flatnonzero(log_mstar > MAX_LOG_MSTAR)).size:
        remedy = 'If the masses are linear, in Msun, set mass_scale = "linear".'
        fault = f"{values[too_high[0]]:g} is not log10 of a stellar mass. {remedy}"
        raise cell_fault(path, column, too_high[0], fault)
    if np.isfinite(log_mstar).any() and np.nanmedian(log_mstar) < _MIN_MEDIAN_LOG_MSTAR:
        raise InputError(
            f"{path}: the median of column {column.name!r}, {typical:g}, gives no galaxy's mass. Check the "
            "column and `mass_scale`. Masses must be in Msun or its log10, unless the file states their unit."
        )
    return log_mstar


def any_quantity(path: Path, column: TableColumn) -> FloatArray:
    values = as_floats(path, column)
    return np.where(is_absent(values), np.nan, values)


def quantity_or_magnitude(path: Path, column: TableColumn) -> FloatArray:
    """99 is a flag among magnitudes or their errors, and a value where others come near it."""
    values = any_quantity(path, column)
    flagged = is_nines(values)
    others = values[~flagged & np.isfinite(values)]
    labelled = column.unit in (u.mag, u.ABmag) or "mag" in column.name.lower()
    has_any = partial(in_any_row, column, matters_here=bool(flagged.any()) and not labelled)
    has_large = has_any("is large", bool(np.any(np.abs(others) >= _MAX_MAGNITUDE)))
    has_fractions = has_any("has a fraction", bool(np.any(others % 1 != 0)))
    return np.where(flagged, np.nan, values) if labelled or (has_fractions and not has_large) else values


def refuse_negative(path: Path, column: Column, values: FloatArray, rows: IntArray) -> None:
    if (negative := np.flatnonzero(values < 0)).size:
        raise InputError(
            f"{path}: column {column!r} is negative in {negative.size:,} rows, first {values[negative[0]]:g} "
            f"for data row {rows[negative[0]] + 1}. Check the column; write -99 or NaN for a missing value."
        )
