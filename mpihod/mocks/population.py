"""What a mock is to hold: nested thresholds that each realise their own HOD, in slabs of redshift."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.integrate import trapezoid
from scipy.special import ndtr

from mpihod.core.arrays import BoolArray, FloatArray, IntArray
from mpihod.core.errors import InputError
from mpihod.cosmology.universe import Cosmology, HaloPopulation
from mpihod.hod.base import Hod
from mpihod.hod.leauthaud11 import Leauthaud11
from mpihod.hod.registry import make_hod
from mpihod.mocks.settings import MockSettings
from mpihod.survey.nz import RedshiftDistribution, read_nz
from mpihod.survey.selecting import stellar_locus
from mpihod.theory.analytic.halo_model import HaloModel, derived_quantities

# Galaxies above the top threshold are spread over this range of stellar mass.


@dataclass(frozen=True, eq=False)
class MockPopulation:
    """Galaxies that fill `z_range` at a constant comoving density.

    `hods` holds one model, or one for each of several ascending stellar-mass thresholds, and `values` their
    parameters. `selection` thins the galaxies until their redshifts have that distribution, keeping
    the fraction `completeness` where it keeps most. `contamination` is the fraction of all objects that are
    unclustered interlopers. With `redshift_space`, haloes move with the linear velocity field and satellites
    within them, and `z_range` and `selection` apply to redshifts that include the Doppler shift.
    """

    hods: tuple[Hod, ...]
    values: tuple[FloatArray, ...]
    z_range: tuple[float, float]
    selection: RedshiftDistribution | None = None
    completeness: float = 1.0
    contamination: float = 0.0
    redshift_space: bool = False

    def __post_init__(self) -> None:
        if not self.hods or len(self.hods) != len(self.values):
            raise InputError("A mock needs at least one HOD, and one set of values for each.")
        if any(hod.haloes != self.haloes for hod in self.hods):
            raise InputError("The thresholds of a mock must share one halo population.")
        for lower, upper in pairwise(hod.log_mstar_min for hod in self.hods):
            if lower is None or upper is None or lower >= upper:
                raise InputError("The HODs of a mock must have ascending `log_mstar_min`.")
        if not 0 <= self.z_range[0] < self.z_range[1]:
            raise InputError(f"A mock cannot fill the redshifts {list(self.z_range)}. Give 0 <= low < high.")
        if not (0 < self.completeness <= 1 and 0 <= self.contamination < 1):
            raise InputError("A mock needs 0 < completeness <= 1 and 0 <= contamination < 1.")

    @property
    def haloes(self) -> HaloPopulation:
        return self.hods[0].haloes

    def kept_fraction(self, z: FloatArray) -> FloatArray:
        """The chance that a galaxy at redshift z is in the sample: n(z) / (dV/dz), scaled."""
        if self.selection is None:
            return np.full(len(z), self.completeness)
        grid = np.linspace(max(self.z_range[0], 1e-3), self.z_range[1], 2001)
        density = self.selection(grid) / volume_element(self.haloes.cosmology, grid)
        if not density.any():
            raise InputError(f"The mock's n(z) is zero throughout its redshifts, {list(self.z_range)}.")
        return self.completeness * np.interp(z, grid, density / density.max())


def volume_element(cosmology: Cosmology, z: FloatArray) -> FloatArray:
    """dV/dz per steradian."""
    return cosmology.hubble_distance * cosmology.comoving_distance(z) ** 2 / cosmology.expansion_rate(z)


HaloesAt = Callable[[float], HaloPopulation]

_STEP_DEX = 0.05
_TOP_LOG_MSTAR = 11.5


def slab_populations(settings: MockSettings, haloes_at: HaloesAt) -> list[MockPopulation]:
    """Each slab takes its haloes at the median redshift of its galaxies."""
    selection = read_nz(settings.nz) if settings.nz else None
    edges = settings.z or (tuple(selection.z[[0, -1]].tolist()) if selection else ())
    populations = []
    for slab, z_range in enumerate(pairwise(edges)):
        z = np.linspace(*z_range, 201)
        counts = selection(z) if selection else volume_element(haloes_at(float(z[100])).cosmology, z)
        if not counts.any():
            raise InputError(f"mock.nz is zero throughout mock.z = {list(z_range)}. Leave `z` out.")
        hod = make_hod(
            settings.hod, haloes_at(RedshiftDistribution.normalised(z, counts).median), settings.log_mstar_min
        )
        hods = _thresholds(settings, hod, z_range[0])
        values = (_values(settings, hod, slab),) * len(hods)
        moving = settings.redshift_space
        populations.append(
            MockPopulation(
                hods, values, z_range, selection, settings.completeness, settings.contamination, moving
            )
        )
    return populations


def _thresholds(settings: MockSettings, hod: Hod, z_lo: float) -> tuple[Hod, ...]:
    """Fine thresholds, from the lowest that can be seen, if one set of parameters serves them all."""
    if settings.log_mstar_min is None or not hod.shares_parameters:
        if settings.photometry:
            raise InputError('mock.photometry needs a stellar mass for each galaxy. Set hod = "leauthaud11".')
        return (hod,)
    steps = np.arange(
        settings.log_mstar_min, max(_TOP_LOG_MSTAR, settings.log_mstar_min + 0.5), _STEP_DEX
    ).round(6)
    if settings.photometry:
        lightest = lightest_detectable(hod.haloes.cosmology, z_lo, settings.photometry.ks_max)
        steps = steps[steps >= min(lightest - _STEP_DEX, steps[-1])]
    return tuple(replace(hod, log_mstar_min=step) for step in steps.tolist())


def _values(settings: MockSettings, hod: Hod, slab: int) -> FloatArray:
    given = {
        name: value[slab] if isinstance(value, tuple) else value
        for name, value in settings.parameters.items()
    }
    if isinstance(hod, Leauthaud11):
        given = dict(zip(hod.names, hod.published_values().tolist(), strict=True)) | given
    values = hod.values_from(given, "mock.parameters")
    hod.check(values)
    return values


def mock_truth(
    settings: MockSettings,
    haloes_at: HaloesAt,
    z_range: tuple[float, float] | None = None,
    log_mstar_min: float | None = None,
) -> dict[str, float]:
    """n_g, bias, f_sat, log_m_eff and r0 of a complete sample, before any thinning or contamination.

    Several slabs are averaged by their numbers of galaxies. The parameters of `keys.hod` are included where
    those slabs share them. The result is empty for a sample of which the mock knows nothing.
    """
    rows, volumes = [], []
    for population in slab_populations(settings, haloes_at):
        z_lo, z_hi = np.clip(z_range or population.z_range, *population.z_range)
        hod, values = replace(population.hods[0], log_mstar_min=settings.log_mstar_min), population.values[0]
        if log_mstar_min is not None and log_mstar_min != settings.log_mstar_min:
            if not hod.shares_parameters or log_mstar_min < (settings.log_mstar_min or np.inf):
                return {}
            hod = replace(hod, log_mstar_min=log_mstar_min)
        if z_lo < z_hi:
            model, z = HaloModel(population.haloes, "linear"), np.linspace(z_lo, z_hi, 201)
            derived = derived_quantities(model, hod.moments(values[np.newaxis], model.log_mass))
            by_name = dict(zip(hod.names, values, strict=True))
            by_name |= {name: column[0] for name, column in hod.extra_quantities(values[np.newaxis]).items()}
            rows.append((by_name, {name: column[0] for name, column in derived.items()}))
            volumes.append(trapezoid(volume_element(population.haloes.cosmology, z), z))
    if not rows:
        return {}
    shared = {
        name: value for name, value in rows[0][0].items() if all(share[name] == value for share, _ in rows)
    }
    columns = {name: np.array([derived[name] for _, derived in rows]) for name in rows[0][1]}
    galaxies = columns["n_g"] * volumes
    means = {name: np.average(column, weights=galaxies) for name, column in columns.items()}
    means["n_g"] = galaxies.sum() / np.sum(volumes)
    means["log_m_eff"] = np.log10(np.average(10 ** columns["log_m_eff"], weights=galaxies))
    return {name: float(value) for name, value in (shared | means).items()}


_KS_PER_SOLAR_MASS = 3.5
_KS_SCATTER = 0.3
_STAR_COUNT_SLOPE = 0.15  # dex per magnitude


def mean_ks(cosmology: Cosmology, z: FloatArray, log_mstar: FloatArray | float) -> FloatArray:
    """For one mass-to-light ratio and a spectrum that is flat in frequency."""
    distance_mpc = cosmology.comoving_distance(np.maximum(z, 1e-3)) / cosmology.h_factor
    return _KS_PER_SOLAR_MASS - 2.5 * log_mstar + 25 + 2.5 * np.log10(distance_mpc**2 * (1 + z))


def detected_fraction(
    cosmology: Cosmology, z: FloatArray, log_mstar: FloatArray, ks_max: float
) -> FloatArray:
    return ndtr((ks_max - mean_ks(cosmology, z, log_mstar)) / _KS_SCATTER)


def lightest_detectable(cosmology: Cosmology, z: float, ks_max: float) -> float:
    """The log stellar mass that needs three times the scatter to reach the limit."""
    return float(mean_ks(cosmology, np.array([z]), 0.0)[0] - ks_max - 3 * _KS_SCATTER) / 2.5


def galaxy_magnitudes(
    cosmology: Cosmology, z: FloatArray, log_mstar: FloatArray, rng: np.random.Generator
) -> dict[str, FloatArray]:
    """Heavier galaxies are redder, and all lie well above the stellar locus."""
    ks = rng.normal(mean_ks(cosmology, z, log_mstar), _KS_SCATTER)
    g_minus_i = rng.normal(1.2 + 0.4 * (log_mstar - 9.5), 0.4)
    return _bands(ks, g_minus_i, rng.normal(0.55 + 0.15 * z, 0.12), rng)


def star_magnitudes(count: int, ks_max: float, rng: np.random.Generator) -> dict[str, FloatArray]:
    faintest_share = rng.uniform(10 ** (-9 * _STAR_COUNT_SLOPE), 1, count)
    ks = ks_max + np.log10(faintest_share) / _STAR_COUNT_SLOPE
    return _bands(ks, rng.uniform(0.2, 3.0, count), rng.normal(0, 0.04, count), rng)


def _bands(
    ks: FloatArray, g_minus_i: FloatArray, above_locus: FloatArray, rng: np.random.Generator
) -> dict[str, FloatArray]:
    j = ks + stellar_locus(g_minus_i) + above_locus
    i = j + rng.normal(0.2 + 0.4 * g_minus_i, 0.15)
    return {"Ks": ks, "J": j, "i": i, "g": i + g_minus_i}


_TOP_STEP_DEX = 0.3
_MAX_LOSS_TO_NESTING = 0.02


class Members(NamedTuple):
    """The galaxies of a list of haloes. The stellar masses mean nothing for an HOD without a threshold."""

    host: IntArray
    is_central: BoolArray
    log_mstar: FloatArray


@dataclass(frozen=True)
class NestedOccupation:
    """⟨Nc|M⟩ and the satellites' rate λ(M), of shape (threshold, mass), falling as the threshold rises."""

    log_mstar: FloatArray  # the thresholds, and above them one that no galaxy passes
    centrals: FloatArray
    rate: FloatArray
    satellites_need_central: bool

    @classmethod
    def of(cls, population: MockPopulation, log_mass: FloatArray, haloes_per_cell: FloatArray) -> Self:
        steps = [
            hod.central_and_rate(np.atleast_2d(values), log_mass)
            for hod, values in zip(population.hods, population.values, strict=True)
        ]
        centrals, rate = (np.vstack([*part, np.zeros(len(log_mass))]) for part in zip(*steps, strict=True))
        if not (np.all((centrals >= 0) & (centrals <= 1)) and np.all(np.isfinite(rate) & (rate >= 0))):
            raise InputError("The mock's HOD gives a negative or NaN occupation, or more than one central.")
        thresholds = [hod.log_mstar_min or 0.0 for hod in population.hods]
        top = population.hods[-1].log_mstar_max or thresholds[-1] + _TOP_STEP_DEX
        log_mstar, need_central = np.array([*thresholds, top]), population.hods[0].satellites_need_central
        asked = cls(log_mstar, centrals, rate, need_central)
        nested = cls(log_mstar, np.minimum.accumulate(centrals), np.minimum.accumulate(rate), need_central)
        asked_density = asked.galaxies @ haloes_per_cell
        # A threshold with a millionth of the galaxies is as good as empty.
        loss = (asked_density - nested.galaxies @ haloes_per_cell) / (asked_density + 1e-6 * asked_density[0])
        if np.any(loss > _MAX_LOSS_TO_NESTING):
            raise InputError(
                f"The HODs are not nested: {loss.max():.0%} of the galaxies above log M* = "
                f"{log_mstar[loss.argmax()]:g} have no place in the lower thresholds. "
                "Draw each threshold on its own, or take the values from a joint fit."
            )
        return nested

    @property
    def satellites(self) -> FloatArray:
        return self.centrals * self.rate if self.satellites_need_central else self.rate

    @property
    def galaxies(self) -> FloatArray:
        return self.centrals + self.satellites

    @cached_property
    def occupied(self) -> FloatArray:
        """The chance that a halo of each mass holds any galaxy."""
        if self.satellites_need_central:
            return self.centrals[0]
        return self.centrals[0] - (1 - self.centrals[0]) * np.expm1(-self.rate[0])

    def populate(self, mass_cell: IntArray, rng: np.random.Generator) -> Members:
        """The galaxies of haloes that are known to be occupied."""
        rank = rng.random(len(mass_cell)) * self.occupied[mass_cell]
        has_central = rank < self.centrals[0, mass_cell]
        central_mass = np.full(len(mass_cell), np.inf)
        central_mass[has_central] = self._stellar_mass(
            self.centrals, mass_cell[has_central], rank[has_central]
        )

        # A halo with no central has a first satellite for certain, which uses up part of its Poisson rate.
        rate = self.rate[0, mass_cell]
        used = np.where(has_central, 0, -np.log1p(rng.random(len(rate)) * np.expm1(-rate)))
        host = np.repeat(np.arange(len(rate)), rng.poisson(np.maximum(rate - used, 0)) + ~has_central)
        satellite_mass = self._stellar_mass(self.rate, mass_cell[host], rng.random(len(host)) * rate[host])
        if self.satellites_need_central:  # at every threshold, so none may outrank its central
            satellite_mass = np.minimum(satellite_mass, central_mass[host])
        return Members(
            np.concatenate([np.flatnonzero(has_central), host]),
            np.repeat([True, False], [has_central.sum(), len(host)]),
            np.concatenate([central_mass[has_central], satellite_mass]),
        )

    def _stellar_mass(self, occupation: FloatArray, mass_cell: IntArray, rank: FloatArray) -> FloatArray:
        """The threshold at which each halo's occupation has fallen to `rank`."""
        step = np.zeros(len(rank), dtype=int)
        for row in occupation[1:-1]:
            step += rank < row[mass_cell]
        below, above = occupation[step, mass_cell], occupation[step + 1, mass_cell]
        return self.log_mstar[step] + (below - rank) / (below - above) * np.diff(self.log_mstar)[step]


def nfw_offsets(radius: FloatArray, concentration: FloatArray, rng: np.random.Generator) -> FloatArray:
    """A point from each NFW profile, cut off at its radius. The inverse is Robotham & Howlett's (2018)."""
    from scipy.special import lambertw

    enclosed = rng.uniform(1e-12, 1, len(radius)) * (np.log1p(concentration) - 1 / (1 + 1 / concentration))
    r = radius / concentration * (-1 / lambertw(-np.exp(-1 - enclosed)).real - 1)
    direction = rng.standard_normal((len(radius), 3))
    return direction * (r / np.linalg.norm(direction, axis=1))[:, np.newaxis]
