"""A first job file for a catalogue, with what can be read from the data filled in."""

import json
import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from astropy.cosmology import FlatLambdaCDM
from astropy.table import Column as TableColumn

from mpihod.config.known_surveys import KnownSurvey, caps_of, recognise
from mpihod.config.schema import validated
from mpihod.core.arrays import FloatArray
from mpihod.core.errors import InputError
from mpihod.io.catalogue import Catalogue, Request
from mpihod.io.columns import MAX_LOG_MSTAR, any_quantity, log_stellar_masses, redshifts
from mpihod.io.positions import (
    could_be_hours,
    could_be_radians,
    likely_unit,
    ra_range_deg,
    sides_deg,
    states_unit,
)
from mpihod.io.reader import read_catalogue
from mpihod.io.settings import CatalogueSettings, Columns, TableFiles
from mpihod.io.table_formats.source import Source, plain_name
from mpihod.io.tables import load_columns, open_table
from mpihod.survey.footprint import MaskedFootprint
from mpihod.survey.guards.mismatch import empty_sky
from mpihod.survey.guards.verdicts import probe_randoms
from mpihod.survey.settings import Box

# For each role, patterns for a whole name in lower case and without separators, the likeliest first.
_USUAL_NAMES = {
    "ra": ("ra", "(ra|alpha|alphawin|rightascension)(j?2000|icrs)?(deg)?", "(coord|target)ra|xworld"),
    "dec": ("dec", "(dec?|delta|deltawin|declination)(j?2000|icrs)?(deg)?", "(coord|target)dec|yworld"),
    "z": (
        "z|redshift",
        "(lp|ez)?(zbest|zphot|zph|photoz|zpeak|zpdf|zml|zm2|zb)",
        "zspec|specz|zsp|zcmb|zhelio",
    ),
    "log_mstar": (
        "(log(10)?|lg?)?(mstar|m\\*|mstell(ar)?|stellarmass)",
        "(lp|ez)?(log(10)?|lg?)?mass(med|best)?|logm",
    ),
}
_WEIGHT_NAMES = r".*(weight|wght|wgt).*|wei|wt|w(fkp|sys(tot)?|comp|cp|noz|col|tot(al)?|tsr|ssr)?"
_MOST_WEIGHTS_SHOWN = 12
_GALAXIES_PER_REDSHIFT_BIN = 4000
_MAX_REDSHIFT_BINS = 4
_FEWEST_IN_A_SAMPLE = 500
_H = 0.7  # the template's

_TEMPLATE = """\
# A job for mpihod. Settle each DECIDE, look over each CHECK, then try `mpihod check` on this file.
# Paths are relative to this file.

# DECIDE: the units of halo masses, lengths and densities. Uncomment one line.
# units = "Msun,Mpc"
# units = "Msun/h,Mpc/h"
seed = 1

[cosmology]  # CHECK: it sets distances and volumes. Use the one that any stellar masses assume.
omega_m = 0.3
omega_b = 0.049
h = 0.7
sigma8 = 0.8
n_s = 0.96

{fields}

{samples}

[clustering]
{clustering}

[model]
hod = "zheng07"
"""

_MASKS = """\
# keep = ["footprint.ply"]  # masks: mangle, DS9 regions, MOC, HEALPix, HealSparse or FITS images
# veto = ["stars.reg"]"""

_ANGULAR = """\
theta_deg = [{theta_min_deg:g}, {theta_max_deg:g}]
bins = 10
errors = "jackknife"
patches = 32
# With spectroscopic redshifts, put these in place of theta_deg, for w_p(r_p). Lengths are in the job's units.
# statistics = ["wp"]
# rp = [0.1, 20]
# pi_max = 60"""

_PROJECTED = """\
statistics = ["wp"]
{scales}
pi_max = 60
errors = "jackknife"
patches = 64"""

_BEYOND_COLLISIONS = """\
# CHECK: the fibres lose pairs closer than this angle, and the weights do not restore them.
theta_min_deg = {collision_deg:.3g}
rp = [{rp_min:.2g}, 30]  # It starts beyond that angle. Lengths are in the job's units.
bins = 8"""

_WITH_PAIR_WEIGHTS = """\
rp = [0.1, 30]  # Pair weights restore the pairs that the fibres lose. Lengths are in the job's units.
bins = 12"""

_TARGETS = """\
# CHECK: colour cuts take only some of the central galaxies, even of heavy haloes. This fits that share.
priors = { duty_cycle = [0, 1] }
# DECIDE: if the density falls across the bin, `fit` asks why. Uncomment one line, or narrow z.
# falling_density = "thinned"  # a random share is missing, as is usually assumed for colour cuts
# falling_density = "threshold"  # only brighter galaxies are seen farther away, as with a flux limit"""


@dataclass(frozen=True)
class _Survey:
    """What the data tell: the galaxies, and the lines of the job that it takes to read them."""

    galaxies: Catalogue
    lines: list[str]


def starter_job(catalogue: Path, job_folder: Path) -> str:
    """The text of a commented job that is to be saved in `job_folder`."""
    source = open_table(validated(TableFiles, {"file": catalogue}, where="init").file, ["ra", "dec"])
    if known := recognise(catalogue, source):
        return _job_of_known_survey(known, catalogue, job_folder)
    columns = _credible_columns(source, list(source.names))
    field = [
        "[[fields]]",
        f"name = {_quoted(_field_name(catalogue))}",
        f"catalogue = {_quoted_path(catalogue, job_folder)}",
    ]
    if not {"ra", "dec", "z"} <= columns.keys():
        names = ", ".join(map(_quoted, source.names[:60])) if source.has_header else "numbered from 1"
        field += _comment(f"DECIDE: name the missing columns. The file's {len(source.names)} are: {names}")
    shown = {"ra": "?", "dec": "?"} | columns
    pairs = ", ".join(f"{role} = {_quoted(name)}" for role, name in shown.items())
    field += ["# CHECK: the columns were guessed from their names.", f"columns = {{ {pairs} }}"]
    field += _about_weights(source.names)
    if "z_error" in columns:
        field += ["# CHECK: the z_error column must hold sigma_z itself, not sigma_z / (1 + z)."]
    else:
        field += [
            "# DECIDE: sigma_z / (1 + z); 0 for spectroscopy. Uncomment and set it.",
            "# z_error = 0.03",
        ]
    galaxies, theta_max_deg = None, 0.2
    if {"ra", "dec"} <= columns.keys():
        survey = _look_at_data(catalogue, source, columns)
        galaxies = survey.galaxies
        field += survey.lines
        box = _box(galaxies.ra_deg, galaxies.dec_deg)
        field += [*_about_box(box, galaxies), _box_line(box)]
        theta_max_deg = _largest_angle_deg(galaxies)
    else:
        field += [
            "# DECIDE: the field's extent.",
            "# box = { ra_deg = [149.6, 150.6], dec_deg = [1.7, 2.7] }",
        ]
    return _TEMPLATE.format(
        fields="\n".join([*field, _MASKS]),
        samples=_samples(galaxies),
        clustering=_ANGULAR.format(theta_min_deg=theta_max_deg / 100, theta_max_deg=theta_max_deg),
    )


def _field_name(catalogue: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", catalogue.name.split(".")[0])[:40] or "field"


def _quoted_path(file: Path, job_folder: Path) -> str:
    path = os.path.relpath(file.parent.resolve() / file.name, job_folder.resolve())
    # An absolute path to elsewhere stays so, and then the job can be moved.
    return _quoted(str(file) if file.is_absolute() and path.startswith(os.pardir) else path)


def _job_of_known_survey(survey: KnownSurvey, catalogue: Path, job_folder: Path) -> str:
    """Each cap is a field, with its own randoms."""
    roles = {
        "ra": "RA",
        "dec": "DEC",
        "z": "Z",
        "weight": survey.weight,
        "count_weight": survey.count_weight,
        "bitweights": survey.bitweights,
    }
    columns = {role: column for role, column in roles.items() if column}
    tables, of_caps = [], []
    for name, path in (caps_of(catalogue) or {_field_name(catalogue): catalogue}).items():
        files = validated(TableFiles, {"file": path}, where="init").file
        of_caps.append(redshifts(path, load_columns(open_table(files, list(columns.values())), ["Z"])["Z"]))
        randoms = [_quoted_path(file, job_folder) for file in survey.randoms_of(path, len(of_caps[-1]))]
        lines = [
            "[[fields]]",
            f"name = {_quoted(name)}",
            f"catalogue = {_quoted_path(path, job_folder)}",
            f"columns = {{ {', '.join(f'{role} = {_quoted(column)}' for role, column in columns.items())} }}",
            "z_error = 0",
        ]
        if not randoms:
            lines += ["# DECIDE: no randoms lie beside the catalogue. Give their file, or a pattern."]
            randoms = [_quoted(survey.randoms_pattern(path) or "?")]
        lines += [f"randoms = [{', '.join(randoms)}]" if randoms[1:] else f"randoms = {randoms[0]}"]
        if survey.random_weight is not None:
            lines += [f"random_columns = {{ weight = {json.dumps(survey.random_weight)} }}"]
        if survey.bitweights:
            lines += _about_parent(survey, path, job_folder)
        tables.append("\n".join(lines))
    z = np.concatenate(of_caps)
    z = z[z > 0]
    bins = _bins_within(survey.z_edges, z) or _bins_of_similar_size(z)
    samples = [
        f"[[samples]]\nz = [{low:g}, {high:g}]  # {np.sum((z >= low) & (z < high)):,} galaxies\n{_TARGETS}"
        for low, high in bins
    ]
    farthest_mpc = FlatLambdaCDM(100 * _H, 0.3).comoving_distance(bins[-1][1]).value
    beyond = _BEYOND_COLLISIONS.format(
        collision_deg=survey.collision_deg, rp_min=np.radians(survey.collision_deg) * farthest_mpc
    )
    about = _comment(
        f"CHECK: this looks like a clustering catalogue of {survey.name}. Pairs have the `weight`, and in "
        "the number density a row stands for `count_weight` galaxies. The area comes from the randoms' "
        "spacing, unless you give a field its area_deg2."
        + " The `bitweights` make up for missing fibres, so both weights leave out WEIGHT_COMP."
        * bool(survey.bitweights)
    )
    return _TEMPLATE.format(
        fields="\n".join([*about, "\n\n".join(tables)]),
        samples="\n\n".join(samples),
        clustering=_PROJECTED.format(scales=_WITH_PAIR_WEIGHTS if survey.bitweights else beyond),
    )


def _about_parent(survey: KnownSurvey, catalogue: Path, job_folder: Path) -> list[str]:
    if not (parent := survey.parent_of(catalogue)):
        return [
            "# CHECK: no file of all targets lies beside the catalogue. It restores the closest pairs.",
            '# parent = { file = "TRACER_full_HPmapcut.dat.fits", assigned = "LOCATION_ASSIGNED" }',
        ]
    file, assigned = _quoted_path(parent[0], job_folder), parent[1]
    return [f'parent = {{ file = {file}, assigned = "{assigned}" }}' if assigned else f"parent = {file}"]


def _bins_within(z_edges: Sequence[float], z: FloatArray) -> list[tuple[float, float]]:
    """The survey's own bins, as far as these galaxies fill them."""
    edges = np.unique(np.clip(z_edges, *np.round([z.min(), z.max()], 2))).tolist()
    return [
        (low, high) for low, high in pairwise(edges) if np.sum((z >= low) & (z < high)) >= _FEWEST_IN_A_SAMPLE
    ]


def _bins_of_similar_size(z: FloatArray) -> list[tuple[float, float]]:
    n_bins = int(np.clip(len(z) // _GALAXIES_PER_REDSHIFT_BIN, 1, _MAX_REDSHIFT_BINS))
    quantiles = np.quantile(z[z > 0], np.linspace(0.05, 0.95, n_bins + 1))
    step = 0.05 if np.ptp(quantiles) > 0.15 * n_bins else 0.01
    edges = np.unique(np.round(quantiles / step).clip(1)) * step
    edges = edges if len(edges) > 1 else edges[0] + np.array([-step / 2, step / 2])
    return list(pairwise(edges.round(3).tolist()))


def _credible_columns(source: Source, candidates: list[str]) -> dict[str, str]:
    """Guess by name, passing over a "z" that holds magnitudes or a "mass" that no galaxy has."""
    columns = _columns_by_name(candidates)
    for role, convert in (("z", redshifts), ("log_mstar", _masses_on_either_scale)):
        if name := columns.get(role):
            column = load_columns(source, [name])[name]
            try:
                credible = bool(np.isfinite(convert(source.path, column)).any())
            except InputError:
                credible = False
            if not credible:
                return _credible_columns(source, [other for other in candidates if other != name])
    return columns


def _looks_linear(path: Path, column: TableColumn) -> bool:
    masses = any_quantity(path, column)
    return column.unit is None and bool(np.sum(masses > MAX_LOG_MSTAR) > np.sum(masses > 0) / 2)


def _masses_on_either_scale(path: Path, column: TableColumn) -> FloatArray:
    return log_stellar_masses(path, column, "linear" if _looks_linear(path, column) else None, _H)


def _columns_by_name(names: Sequence[str]) -> dict[str, str]:
    squeezed = {name: plain_name(name).replace(".", "") for name in names}

    def first_match(patterns: Sequence[str]) -> str | None:
        return next(
            (name for pattern in patterns for name in names if re.fullmatch(pattern, squeezed[name])), None
        )

    columns = {role: name for role, patterns in _USUAL_NAMES.items() if (name := first_match(patterns))}
    if "z" in columns:
        # Only an error that is named after this very redshift will do.
        z = re.escape(squeezed[columns["z"]])
        if error := first_match([f"{z}(err(or)?|sigma|unc)|(e|err|sig(ma)?){z}"]):
            columns["z_error"] = error
    return columns


def _about_weights(names: Sequence[str]) -> list[str]:
    """A name cannot tell a weight for clustering from one for shear, so none is taken unasked."""
    candidates = [name for name in names if re.fullmatch(_WEIGHT_NAMES, plain_name(name))]
    if not candidates:
        return []
    return _comment(
        f"DECIDE: {'these columns may be weights' if candidates[1:] else 'this column may be a weight'}: "
        f"{', '.join(map(_quoted, candidates[:_MOST_WEIGHTS_SHOWN]))}. Galaxies count equally unless you add "
        f'weight = {_quoted(candidates[0])}, or a formula, to the columns above. Then set weights = "counts" '
        'if the weights make up for missing galaxies, or "relative" if their scale means nothing. If another '
        "column makes up for them, add that as count_weight instead."
    )


def _about_box(box: Box, galaxies: Catalogue) -> list[str]:
    if gap := empty_sky(galaxies.ra_deg, galaxies.dec_deg, probe_randoms(MaskedFootprint(box))):
        return _comment(
            f"DECIDE: the galaxies do not fill this box: {gap}. Empty sky would pass for clustering. Add the "
            'survey\'s masks as keep or veto, or replace the box with its randoms = "FILE".'
        )
    return ["# CHECK: the box just holds the galaxies. Unless they fill it, add masks or randoms."]


def _quoted(text: str) -> str:
    """A TOML string. JSON's escapes are a subset of TOML's, but leave DEL bare."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text, 100)]


def _look_at_data(path: Path, source: Source, columns: dict[str, str]) -> _Survey:
    lines, settings = [], {}
    table = load_columns(source, list(columns.values()))
    if "log_mstar" in columns and _looks_linear(source.path, table[columns["log_mstar"]]):
        settings["mass_scale"] = "linear"
        lines.append('mass_scale = "linear"  # CHECK: the masses look like Msun, not their log10.')

    def read(unit: str | None) -> Catalogue:
        keys = {"catalogue": path, "columns": Columns(**columns), "duplicates": "keep", "position_unit": unit}
        return read_catalogue(CatalogueSettings.model_validate(keys | settings), Request(h=_H))

    if states_unit(table[columns["ra"]]):
        return _Survey(read(None), lines)
    galaxies = read("deg")
    ra_deg, dec_deg = galaxies.ra_deg, galaxies.dec_deg
    if unit := likely_unit(ra_deg, dec_deg):
        lines.append(f'position_unit = "{unit}"  # CHECK: as degrees, the positions make no likely field.')
        return _Survey(read(unit), lines)
    if could_be_radians(ra_deg, dec_deg):
        lines += [
            '# DECIDE: the positions could be in "deg" or "rad". The box below is for "deg"; for "rad" it is',
            f"# {_box_line(_box(np.degrees((ra_deg + 180) % 360 - 180) % 360, np.degrees(dec_deg)))}",
            'position_unit = "?"',
        ]
    elif could_be_hours(ra_deg):
        lines.append('# CHECK: if RA is in hours, add position_unit = "hours" and multiply ra_deg by 15.')
    return _Survey(galaxies, lines)


def _box(ra_deg: FloatArray, dec_deg: FloatArray) -> Box:
    def outwards(low: float, high: float) -> tuple[float, float]:
        return np.ceil(low * 1e4 - 1.001) / 1e4, np.floor(high * 1e4 + 1.001) / 1e4

    west, east = outwards(*ra_range_deg(ra_deg))
    if east - west > 359:
        west, east = 0, 360
    south, north = np.clip(outwards(dec_deg.min(), dec_deg.max()), -90, 90)
    return Box(ra_deg=(west, east), dec_deg=(south, north))


def _box_line(box: Box) -> str:
    (west, east), (south, north) = box.ra_deg, box.dec_deg
    return f"box = {{ ra_deg = [{west:.4f}, {east:.4f}], dec_deg = [{south:.4f}, {north:.4f}] }}"


def _largest_angle_deg(galaxies: Catalogue) -> float:
    """A fifth of the field's shorter side, to one digit, and at most a degree."""
    return float(f"{np.clip(min(sides_deg(galaxies.ra_deg, galaxies.dec_deg)) / 5, 0.02, 1):.1g}")


def _samples(galaxies: Catalogue | None) -> str:
    if galaxies is None or galaxies.z is None or not np.any(galaxies.z > 0):
        return "[[samples]]\n# DECIDE: a redshift bin, or else `nz`, a table of z and n.\n# z = [0.5, 1.0]"
    z = galaxies.z
    text = "# CHECK: bins of similar size. A sample must be complete above its mass threshold."
    for low, high in _bins_of_similar_size(z):
        in_bin = (z >= low) & (z < high)
        text += f"\n[[samples]]\nz = [{low}, {high}]  # {in_bin.sum():,} galaxies\n"
        if galaxies.log_mstar is not None and in_bin.any():
            text += _thresholds(galaxies.log_mstar[in_bin])
    return text.rstrip()


def _thresholds(log_mstar: FloatArray) -> str:
    """From the median up, since a flux-limited survey is incomplete below about there."""
    lowest = np.ceil(np.median(log_mstar) * 10) / 10
    counts = {round(step, 1): np.sum(log_mstar >= round(step, 1)) for step in lowest + 0.3 * np.arange(3)}
    chosen = [log_mstar for log_mstar, n in counts.items() if n >= _FEWEST_IN_A_SAMPLE] or [min(counts)]
    sizes = "; ".join(f"{counts[log_mstar]:,}" for log_mstar in chosen)
    return f"log_mstar_min = [{', '.join(f'{log_mstar:.1f}' for log_mstar in chosen)}]  # {sizes}\n"
