"""What every occupation model offers to the halo model, the fit and the mocks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mpihod.core.arrays import FloatArray, IntArray
from mpihod.core.errors import InputError, nearest_name
from mpihod.cosmology.universe import HaloPopulation
from mpihod.hod.settings import GaussianPrior, PriorSetting


@dataclass(frozen=True)
class Parameter:
    name: str
    label: str  # for figures and LaTeX, without the dollar signs
    prior: PriorSetting  # the default, in the job's units


class Ranking(NamedTuple):
    """What the thresholds of an HOD are in. They are logarithms, and the higher of two is the rarer."""

    name: str
    code: str  # in the names of parameters
    typical: float
    highest: float  # that more than a few galaxies pass


STELLAR_MASS = Ranking("stellar mass", "mstar", 10.5, 12.0)
MAGNITUDE = Ranking("magnitude", "light", 8.2, 9.8)  # −0.4 times −20.5 and −24.5
LUMINOSITY = Ranking("luminosity", "light", 42.0, 44.5)


class Occupation(NamedTuple):
    """⟨Nc|M⟩ and ⟨Ns|M⟩, each of shape (parameter set, mass)."""

    centrals: FloatArray
    satellites: FloatArray


class Moments(NamedTuple):
    """⟨Nc⟩, ⟨Ns⟩, ⟨Nc Ns⟩ and ⟨Ns(Ns−1)⟩, each of shape (parameter set, mass)."""

    centrals: FloatArray
    satellites: FloatArray
    central_satellite: FloatArray
    satellite_pairs: FloatArray

    @classmethod
    def independent(cls, centrals: FloatArray, satellites: FloatArray) -> "Moments":
        """The moments of Poisson satellites that take no notice of the central."""
        return cls(centrals, satellites, centrals * satellites, satellites * satellites)

    def of_cells(self, cells: int) -> "Moments":
        """On the first cells of the grid."""
        if cells == self.centrals.shape[1]:
            return self
        return Moments(*(np.ascontiguousarray(moment[:, :cells]) for moment in self))

    def of_rows(self, rows: slice) -> "Moments":
        return Moments(*(moment[rows] for moment in self))


@dataclass(frozen=True)
class Hod(ABC):
    """An occupation model for the galaxies of one sample.

    A model needs only `parameters` and `central_and_rate`, which is its one definition: fits call it for
    batches, and `components` wraps it for halotools. `values` holds parameters in the order of `parameters`,
    along its last axis. Halo masses are in the job's units and mass definition.
    """

    haloes: HaloPopulation
    log_mstar_min: float | None = None
    log_mstar_max: float | None = None

    @property
    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]: ...

    @abstractmethod
    def central_and_rate(self, values: FloatArray, log_mass: FloatArray) -> tuple[FloatArray, FloatArray]:
        """⟨Nc|M⟩ and λ(M), each of shape (row of `values`, mass).

        λ is the Poisson rate of satellites in a halo that is able to have them.
        """

    @property
    def satellites_need_central(self) -> bool:
        return True

    @property
    def orderings(self) -> tuple[tuple[str, str], ...]:
        """Pairs of parameters of which the first must stay below the second."""
        return ()

    @property
    def satellite_amplitude(self) -> str | None:
        """The parameter that scales the satellites, if its default prior is to have a factor f_sat."""
        return None

    @property
    def is_batched(self) -> bool:
        """Whether a batch costs microseconds per set, and so less than a message to another rank."""
        return False

    @property
    def shares_parameters(self) -> bool:
        """Whether one set of parameters describes every threshold and bin at a redshift."""
        return False

    @property
    def takes_mass_bins(self) -> bool:
        """Whether it can describe a sample with an upper limit in stellar mass."""
        return True

    @property
    def ranking(self) -> Ranking:
        return STELLAR_MASS

    @property
    def limits(self) -> tuple[float | None, float | None]:
        """The sample's threshold, and the upper end of its bin."""
        return self.log_mstar_min, self.log_mstar_max

    def between(self, low: float, high: float | None) -> "Hod":
        """The same model, for other limits."""
        return replace(self, log_mstar_min=low, log_mstar_max=high)

    def above(self, threshold: float) -> "Hod":
        return self.between(threshold, None)

    def extra_quantities(self, values: FloatArray) -> dict[str, FloatArray]:
        """What the model adds to a fit's summary, for each row of `values`."""
        return {}

    def check(self, values: FloatArray) -> None:  # noqa: B027
        """Raise InputError if a row of `values` gives an impossible occupation. Cheap, so call it first."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    def halotools_mass(self, log_mass: FloatArray) -> FloatArray:
        """The mass that the components expect: Msun/h, and never an integer."""
        cosmology = self.haloes.cosmology
        return 10.0**log_mass * (cosmology.h / cosmology.h_factor)

    def components(self, values: FloatArray) -> tuple[Any, Any]:
        """The centrals and the satellites as halotools components, with one set of parameters."""
        from mpihod.hod.adapters import Centrals, Satellites  # halotools takes seconds to load

        return Centrals(self, values), Satellites(self, values)

    def occupation(self, values: FloatArray, log_mass: FloatArray) -> Occupation:
        centrals, rate = self.central_and_rate(np.atleast_2d(values), log_mass)
        return Occupation(centrals, centrals * rate if self.satellites_need_central else rate)

    def moments(self, values: FloatArray, log_mass_grid: FloatArray) -> Moments:
        """The moments on a uniform grid, for sums over it that stand for integrals over mass."""
        centrals, rate = self.central_and_rate(values, log_mass_grid)
        satellites = centrals * rate if self.satellites_need_central else rate
        return Moments(centrals, satellites, centrals * rate, satellites * rate)

    def moments_of_series(
        self, series: Sequence["Hod"], values: FloatArray, log_mass_grid: FloatArray
    ) -> list[Moments]:
        """Those of each of several samples that share these parameters. A model may share the work too."""
        return [hod.moments(values, log_mass_grid) for hod in series]

    def counts_above(
        self, series: Sequence["Hod"], values: FloatArray, log_mass_grid: FloatArray, haloes: FloatArray
    ) -> FloatArray:
        """The galaxies that the cells' `haloes` hold above each threshold, as (threshold, parameter set)."""
        of_samples = self.moments_of_series(series, values, log_mass_grid)
        return np.array([np.vecdot(moments.centrals + moments.satellites, haloes) for moments in of_samples])

    def satellite_hosts(
        self, values: FloatArray, moments: Moments, log_mass_grid: FloatArray
    ) -> FloatArray | float:
        """The chance that a halo is one that can hold satellites."""
        return moments.centrals if self.satellites_need_central else 1.0

    @property
    def secondary(self) -> str | None:
        """halotools' name for a second property of the halo, if the model itself depends on one."""
        return None

    def contrasts(
        self,
        values: FloatArray,
        centrals: FloatArray,
        log_mass: FloatArray,
        a_cen: FloatArray,
        a_sat: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """The fractions by which ⟨Nc⟩ and λ rise in haloes above the median of a second property.

        They fall by as much in the others (Hearin et al. 2016). The strengths have the shape (set, 1).
        """
        return a_cen * (1 / np.maximum(centrals, 0.5) - 1), a_sat.repeat(len(log_mass), axis=1)

    def populate(
        self, values: FloatArray, log_mass: FloatArray, rng: np.random.Generator
    ) -> tuple[IntArray, IntArray]:
        """Draw the numbers of centrals and of satellites in each halo."""
        central, satellite = self.components(values)
        haloes = {central.prim_haloprop_key: self.halotools_mass(log_mass)}
        centrals = central.mc_occupation(table=haloes, seed=int(rng.integers(2**32)))  # noted in the table
        return centrals, satellite.mc_occupation(table=haloes, seed=int(rng.integers(2**32)))

    def values_from(self, given: Mapping[str, Any], where: str) -> FloatArray:
        """From numbers by name, or arrays of one shape. Those fixed or tied by default may be left out."""
        for name in given:
            if name not in self.names:
                raise InputError(f"{where}: the HOD has no {name!r}. {nearest_name(name, self.names)}")
        settings: dict[str, Any] = {parameter.name: parameter.prior for parameter in self.parameters}
        settings |= given
        resolved = [settings[value] if isinstance(value, str) else value for value in settings.values()]
        missing = [
            name
            for name, value in zip(self.names, resolved, strict=True)
            if isinstance(value, tuple | GaussianPrior)
        ]
        if missing:
            raise InputError(f"{where}: give a value for {', '.join(missing)}.")
        return np.stack(np.broadcast_arrays(*resolved), axis=-1).astype(float)


def broadcast_parameters(given: Mapping[str, ArrayLike], where: str) -> dict[str, FloatArray]:
    try:
        columns = np.broadcast_arrays(*(np.asarray(value, dtype=float) for value in given.values()))
    except (TypeError, ValueError):
        raise InputError(f"{where}: give each as a number, or as arrays of one shape.") from None
    for name, column in zip(given, columns, strict=True):
        if not (column.size and np.isfinite(column).all()):
            raise InputError(f"{where}: {name} has a missing value, or none. Give finite numbers.")
    return dict(zip(given, columns, strict=True))
