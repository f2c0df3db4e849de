"""A whole mock field as real data come: galaxies with magnitudes and PDFs, stars, a star mask, and files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy.table import Table
from scipy.spatial import KDTree

from mpihod.core.arrays import BoolArray, FloatArray
from mpihod.core.errors import InputError
from mpihod.core.files import whole_file, write_whole
from mpihod.core.sphere import chord, sky_positions, unit_vectors
from mpihod.mocks.fibres import assign_fibres
from mpihod.mocks.lognormal import local_axes, uniform_positions
from mpihod.mocks.population import (
    HaloesAt,
    MockPopulation,
    detected_fraction,
    galaxy_magnitudes,
    slab_populations,
    star_magnitudes,
    volume_element,
)
from mpihod.mocks.settings import Group, MockSettings, Photometry
from mpihod.mocks.survey import MAX_GALAXIES, MockSurvey, observed_redshifts
from mpihod.survey.footprint import Footprint
from mpihod.survey.randoms.own import own_randoms
from mpihod.survey.settings import Box
from mpihod.theory.analytic.halo_model import HaloModel

# The absolute magnitude of one solar mass of stars. Ks < 23.5 is then about as complete as VIDEO is.


MAX_POINTS = 2001
MAX_VALUES = 250_000_000

_CHUNK = 4096
_SUBDIVISIONS = 10


def grid_ends(settings: MockSettings) -> tuple[float, float]:
    return 0.0, round(settings.z[-1] + 0.1, 6)


def pdf_grid(settings: MockSettings, z_error: float) -> FloatArray:
    """Two points to each σ_z at z = 0."""
    first, last = grid_ends(settings)
    least_error = 2 * last / (MAX_POINTS - 1)
    if z_error < least_error:
        raise InputError(
            f"mock.pdfs needs the field's z_error to be at least {least_error:.2g}, and it is {z_error:g}. "
            "Raise it, or remove `pdfs`."
        )
    return np.linspace(first, last, round(2 * last / z_error) + 1)


def posteriors(
    settings: MockSettings,
    populations: Sequence[MockPopulation],
    z: FloatArray,
    log_mstar: FloatArray | None,
    z_error: float,
) -> FloatArray:
    """p(z_true) ∝ n(z_true | M*) N(z; z_true, z_error (1 + z_true)), of shape (galaxy, grid point)."""
    grid = pdf_grid(settings, z_error)
    if len(z) * len(grid) > MAX_VALUES:
        raise InputError(
            f"mock.pdfs would hold {len(z) * len(grid):,} numbers, and the limit is {MAX_VALUES:,}. "
            "Use a smaller field or a larger z_error, or remove `pdfs`."
        )
    steps, parent = _parent_counts(populations, grid)
    step = np.zeros(len(z), int) if log_mstar is None else np.searchsorted(steps, log_mstar, "right") - 1
    sigma = z_error * (1 + grid)
    pdfs = np.empty((len(z), len(grid)), dtype=np.float32)
    for start in range(0, len(z), _CHUNK):
        rows = slice(start, start + _CHUNK)
        pdf = parent[step[rows]] * np.exp(-0.5 * ((z[rows, np.newaxis] - grid) / sigma) ** 2) / sigma
        if settings.photometry and log_mstar is not None:
            cosmology = populations[0].haloes.cosmology
            pdf *= detected_fraction(cosmology, grid, log_mstar[rows, np.newaxis], settings.photometry.ks_max)
        pdfs[rows] = pdf / (pdf.sum(axis=1, keepdims=True) * (grid[1] - grid[0]))
    return pdfs


def _parent_counts(populations: Sequence[MockPopulation], grid: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The steps of stellar mass, and dN/dz from each to the next, averaged around each grid point."""
    offsets = (np.arange(_SUBDIVISIONS) + 0.5) / _SUBDIVISIONS - 0.5
    z = np.abs(grid[:, np.newaxis] + offsets * (grid[1] - grid[0])).ravel()
    steps = np.unique([hod.log_mstar_min or 0.0 for population in populations for hod in population.hods])
    counts = np.zeros((len(steps), len(z)))
    for population in populations:
        model = HaloModel(population.haloes, "linear")
        above = [
            np.sum(hod.occupation(values, model.log_mass), axis=(0, 1)) @ model.haloes_per_cell
            for hod, values in zip(population.hods, population.values, strict=True)
        ]
        inside = (z >= population.z_range[0]) & (z < population.z_range[1])
        volume = inside * volume_element(population.haloes.cosmology, z) * population.kept_fraction(z)
        # Every slab's steps end at the same mass.
        counts[-len(above) :] += np.outer(np.maximum(-np.diff(above, append=0), 0), volume)
    return steps, counts.reshape(len(steps), len(grid), _SUBDIVISIONS).mean(axis=2)


Columns = dict[str, np.ndarray]

_HOLE_RADII_ARCSEC = (10.0, 100.0)
_LOWEST_PHOTOMETRIC_Z = 1e-3


class Holes(NamedTuple):
    """The circles of a star mask."""

    ra_deg: FloatArray
    dec_deg: FloatArray
    radius_arcsec: FloatArray


def draw_field(
    settings: MockSettings,
    haloes_at: HaloesAt,
    footprint: Footprint,
    z_error: float,
    rng: np.random.Generator,
) -> tuple[Columns, Holes]:
    """The catalogue, in random order, and the holes that have been cut out of it and of `footprint`."""
    if settings.pdfs:
        pdf_grid(settings, z_error)  # refuses before the long work
    populations = slab_populations(settings, haloes_at)
    slabs: list[Columns] = []
    for population in populations:
        slabs.append(_galaxies(settings, population, footprint, z_error, rng))
        if sum(len(slab["ra"]) for slab in slabs) > MAX_GALAXIES:
            raise InputError(f"mock: the field holds over {MAX_GALAXIES:,} galaxies. Use a smaller `box`.")
    galaxies = _joined(slabs)
    if not len(galaxies["ra"]):
        raise InputError(
            "mock: no galaxy falls in the field. Check `parameters`, `completeness` and the box."
        )
    added = [_group(group, galaxies, z_error, rng) for group in settings.groups]
    if settings.photometry:
        added.append(_stars(settings.photometry, galaxies, footprint.bounds, rng))
    columns = _joined(
        [galaxies, *(_rows(part, footprint.sample(part["ra"], part["dec"], rng)) for part in added)]
    )

    holes = _holes(settings.star_mask_fraction, footprint.bounds, rng)
    columns = _rows(columns, rng.permutation(np.flatnonzero(~_in_holes(holes, columns))))
    count = len(columns["ra"])
    if settings.flux:
        columns["flux"] = settings.flux.limit * (1 + rng.pareto(settings.flux.slope, count))
    if settings.pdfs:
        columns["pdf"] = posteriors(settings, populations, columns["z"], columns.get("log_mstar"), z_error)
    columns["z"] = np.where(columns["z"] > 0, columns["z"], _LOWEST_PHOTOMETRIC_Z)
    if settings.fibres:
        columns["assigned"], columns["bitweights"] = assign_fibres(
            settings.fibres, columns["ra"], columns["dec"], rng
        )
    return {"id": np.arange(1, count + 1)} | columns, holes


def _galaxies(
    settings: MockSettings,
    population: MockPopulation,
    footprint: Footprint,
    z_error: float,
    rng: np.random.Generator,
) -> Columns:
    survey = MockSurvey(population.haloes, population.z_range, footprint.bounds, population.redshift_space)
    drawn = survey.draw(population, footprint, rng, z_error)
    columns: Columns = {"ra": drawn.ra_deg, "dec": drawn.dec_deg, "z": np.asarray(drawn.z)} | drawn.extra
    columns["is_central"] = columns["is_central"].astype(np.int16)
    if drawn.log_mstar is None:
        return columns
    columns["log_mstar"] = drawn.log_mstar
    if settings.photometry is None:
        return columns
    columns |= galaxy_magnitudes(population.haloes.cosmology, columns["z_true"], drawn.log_mstar, rng)
    columns["is_star"] = np.zeros(len(drawn), dtype=np.int16)
    return _rows(columns, columns["Ks"] < settings.photometry.ks_max)


def _lookalikes(galaxies: Columns, count: int, rng: np.random.Generator) -> Columns:
    """Objects that have no halo, with the other properties of galaxies picked at random."""
    copies = _rows(galaxies, rng.integers(len(galaxies["ra"]), size=count))
    return copies | {name: np.zeros_like(copies[name]) for name in ("is_central", "log_m_halo")}


def _group(group: Group, galaxies: Columns, z_error: float, rng: np.random.Generator) -> Columns:
    members = _rows(_lookalikes(galaxies, 1, rng), np.zeros(group.members, dtype=int))
    members["z"] = observed_redshifts(members.get("z_spec", members["z_true"]), z_error, rng)
    radius = np.radians(group.radius_arcmin / 60) * np.sqrt(rng.random(group.members))
    angle = rng.uniform(0, 2 * np.pi, group.members)
    local = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), np.ones(group.members)])
    members["ra"], members["dec"] = sky_positions(local @ local_axes(group.ra_deg, group.dec_deg))
    return members


def _stars(settings: Photometry, galaxies: Columns, bounds: Box, rng: np.random.Generator) -> Columns:
    """Stars, with the redshifts and masses that a fit of galaxy templates might give them."""
    count = rng.poisson(settings.stars_per_deg2 * bounds.area_deg2)
    if count > MAX_GALAXIES:
        raise InputError(f"mock: the field holds over {MAX_GALAXIES:,} stars. Lower `stars_per_deg2`.")
    stars = _lookalikes(galaxies, count, rng) | star_magnitudes(count, settings.ks_max, rng)
    stars["ra"], stars["dec"] = uniform_positions(bounds, count, rng)
    at_rest = {name: np.zeros(count) for name in ("z_true", "z_spec") if name in stars}
    return stars | at_rest | {"is_star": np.ones(count, dtype=np.int16)}


def _holes(fraction: float, bounds: Box, rng: np.random.Generator) -> Holes:
    """Circles with N(>r) ∝ r⁻², as many as cover `fraction` of the sky once overlaps are allowed for."""
    least, most = _HOLE_RADII_ARCSEC
    mean_area_deg2 = 2 * np.pi * np.log(most / least) / (least**-2 - most**-2) / 3600**2
    count = int(np.ceil(-np.log1p(-fraction) * bounds.area_deg2 / mean_area_deg2))
    radius_arcsec = np.linspace(most**-2, least**-2, 2 * count + 1)[1::2] ** -0.5
    ra_deg, dec_deg = uniform_positions(bounds, count, rng)
    return Holes(ra_deg.round(6), dec_deg.round(6), radius_arcsec.round(2))


def _in_holes(holes: Holes, columns: Columns) -> BoolArray:
    hidden = np.zeros(len(columns["ra"]), dtype=bool)
    if len(holes.ra_deg):
        tree = KDTree(unit_vectors(columns["ra"], columns["dec"]), balanced_tree=False)
        for rows in tree.query_ball_point(unit_vectors(*holes[:2]), chord(holes.radius_arcsec / 3600)):
            hidden[rows] = True
    return hidden


def _rows(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def _joined(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


_CATALOGUE, _STAR_MASK, _PARENT, _RANDOMS = "catalogue.fits", "stars.reg", "parent.fits", "randoms_{}.fits"
_RANDOMS_PER_GALAXY = 10  # in each file


@dataclass(frozen=True)
class MockFiles:
    catalogue: Path
    star_mask: Path | None
    n_objects: int


def write_mock_field(
    settings: MockSettings,
    haloes_at: HaloesAt,
    footprint: Footprint,
    z_error: float,
    rng: np.random.Generator,
    folder: Path,
) -> MockFiles:
    """Draw a field into `folder`. `footprint` is the field's own, without the mock's star mask."""
    if settings.random_files and own_randoms(footprint):
        raise InputError(
            "mock.random_files is for a field that has no `randoms` of its own. Remove one of the two."
        )
    columns, holes = draw_field(settings, haloes_at, footprint, z_error, rng)
    star_mask = folder / _STAR_MASK if settings.star_mask_fraction else None
    if star_mask:
        write_whole(star_mask, _ds9_regions(holes))
    if settings.fibres:
        _write(folder / _PARENT, columns)
        columns = _rows(columns, columns.pop("assigned"))
    for number in range(settings.random_files):
        randoms = footprint.randoms(_RANDOMS_PER_GALAXY * len(columns["ra"]), rng)
        positions = {"ra": randoms.ra_deg, "dec": randoms.dec_deg}
        _write(folder / _RANDOMS.format(number), _rows(positions, ~_in_holes(holes, positions)))
    _write(folder / _CATALOGUE, columns)  # last, since it marks the mock as drawn
    return MockFiles(folder / _CATALOGUE, star_mask, len(columns["ra"]))


def _write(path: Path, columns: Columns) -> None:
    with whole_file(path) as file:
        Table(columns, units={"ra": "deg", "dec": "deg"}, copy=False).write(file, format="fits")


def mock_field_keys(settings: MockSettings, folder: Path) -> dict[str, Any]:
    """The keys of a field that read what `write_mock_field` writes. `veto` adds to the field's own."""
    columns = {"id": "id", "ra": "ra", "dec": "dec"}
    if settings.z:
        columns["z"] = "z"
    if settings.log_mstar_min is not None:
        columns["log_mstar"] = "log_mstar"
    field: dict[str, Any] = {"catalogue": str(folder / _CATALOGUE), "columns": columns}
    if settings.pdfs:
        field["pdfs"] = {"column": "pdf", "z_grid": list(grid_ends(settings))}
    if settings.fibres:
        columns["bitweights"] = "bitweights"
        field["parent"] = {"file": str(folder / _PARENT), "assigned": "assigned"}
    if settings.random_files:
        field["randoms"] = [str(folder / _RANDOMS.format(number)) for number in range(settings.random_files)]
    elif settings.star_mask_fraction:
        field["veto"] = [str(folder / _STAR_MASK)]
    return field


def _ds9_regions(holes: Holes) -> str:
    circles = (f'circle({ra:.6f},{dec:.6f},{radius:.2f}")\n' for ra, dec, radius in zip(*holes, strict=True))
    return "# Region file format: DS9\nfk5\n" + "".join(circles)
