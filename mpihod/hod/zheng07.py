"""The five-parameter HOD of Zheng et al. (2007), for samples above a threshold in mass or light."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.compiled import compiled
from mpihod.errors import InputError
from mpihod.hod.base import Hod, Moments, Parameter

_LN10 = math.log(10)

# Satellites set in with a cusp at M0. Over this many cells above it, a Gauss rule that moves with M0 takes
# over from the grid. Its nodes crowd towards the cusp as t = u².
_ONSET_CELLS = 6
_u, _du = np.polynomial.legendre.leggauss(10)
_ONSET_NODES = ((_u + 1) / 2) ** 2
_ONSET_WEIGHTS = (_u + 1) / 2 * _du


@dataclass(frozen=True)
class Zheng07(Hod):
    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """With the priors of Hatfield et al. (2016, §4.5)."""
        from_msun = self.haloes.cosmology.log_mass_from_msun
        return (
            Parameter("log_m_min", r"\log M_\mathrm{min}", (from_msun(10), from_msun(15))),
            Parameter("sigma_log_m", r"\sigma_{\log M}", (0.0, 0.6)),
            Parameter("log_m0", r"\log M_0", (from_msun(8), from_msun(17))),
            Parameter("log_m1", r"\log M_1", (from_msun(10), from_msun(17))),
            Parameter("alpha", r"\alpha", (0.5, 2.5)),
        )

    @property
    def orderings(self) -> tuple[tuple[str, str], ...]:
        return (("log_m_min", "log_m1"), ("log_m0", "log_m1"))

    @property
    def is_batched(self) -> bool:
        return True

    @property
    def takes_mass_bins(self) -> bool:
        return False

    def check(self, values: FloatArray) -> None:
        if values[..., [1, 4]].min() < 0:
            raise InputError(
                "zheng07's sigma_log_m and alpha cannot be negative. Mend their priors or values."
            )

    def components(self, values: FloatArray) -> tuple[Any, Any]:
        from halotools.empirical_models import Zheng07Cens, Zheng07Sats

        log_m_min, log_m0, log_m1 = np.log10(self.halotools_mass(values[[0, 2, 3]]))
        centrals, satellites = Zheng07Cens(), Zheng07Sats(modulate_with_cenocc=False)
        centrals.param_dict.update(logMmin=log_m_min, sigma_logM=values[1])
        satellites.param_dict.update(logM0=log_m0, logM1=log_m1, alpha=values[4])
        return centrals, satellites

    def central_and_rate(self, values: FloatArray, log_mass: FloatArray) -> tuple[FloatArray, FloatArray]:
        return _central_and_rate(np.ascontiguousarray(values), log_mass)

    def moments(self, values: FloatArray, log_mass_grid: FloatArray) -> Moments:
        centrals, satellites, pairs = _moments(np.ascontiguousarray(values), log_mass_grid)
        return Moments(centrals, satellites, satellites, pairs)


@compiled
def _central(log_mass: float, log_m_min: float, sigma_log_m: float) -> float:
    """Nc = ½ [1 + erf((log M − log M_min) / σ)]. Beyond 6σ, erf is ±1 to the last bit."""
    if abs(log_mass - log_m_min) >= 6 * sigma_log_m:
        return 1.0 if log_mass > log_m_min else 0.0
    return 0.5 * (1 + math.erf((log_mass - log_m_min) / sigma_log_m))


@compiled
def _rate(mass: float, m0: float, m1: float, alpha: float) -> float:
    """λ = ((M − M0) / M1)^α."""
    return math.exp(alpha * math.log((mass - m0) / m1)) if mass > m0 else 0.0


@compiled
def _central_and_rate(values: FloatArray, log_mass: FloatArray) -> tuple[FloatArray, FloatArray]:
    mass = 10.0**log_mass
    centrals, rate = np.empty((len(values), len(mass))), np.empty((len(values), len(mass)))
    for row, (log_m_min, sigma_log_m, log_m0, log_m1, alpha) in enumerate(values):
        m0, m1 = 10.0**log_m0, 10.0**log_m1
        for cell in range(len(mass)):
            centrals[row, cell] = _central(log_mass[cell], log_m_min, sigma_log_m)
            rate[row, cell] = _rate(mass[cell], m0, m1, alpha)
    return centrals, rate


@compiled
def _grid_share(t: float) -> float:
    """How much of the integrand the grid carries, a fraction t through the onset. Twice differentiable."""
    return t**3 * (10 - 15 * t + 6 * t * t) if t < 1 else 1.0


@compiled
def _spread(cells: FloatArray, position: float, amount: float) -> None:
    """Add `amount` between cells, with the weights of a cubic (Catmull–Rom) interpolation."""
    below = int(math.floor(position))
    t = position - below
    if 1 <= below < len(cells) - 2:
        cells[below - 1] -= amount * 0.5 * t * (1 - t) ** 2
        cells[below] += amount * (1 + t * t * (1.5 * t - 2.5))
        cells[below + 1] += amount * t * (0.5 + t * (2 - 1.5 * t))
        cells[below + 2] -= amount * 0.5 * t * t * (1 - t)


@compiled
def _moments(values: FloatArray, log_mass: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Nc, Nc λ and Nc λ², such that sums over the grid are smooth in every parameter."""
    step = log_mass[1] - log_mass[0]
    onset_dex = _ONSET_CELLS * step
    shape = (len(values), len(log_mass))
    centrals, satellites, pairs = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    first_mass, mass_ratio = 10.0 ** log_mass[0], 10.0**step
    for row, (log_m_min, sigma_log_m, log_m0, log_m1, alpha) in enumerate(values):
        # A step sharper than a cell would jump from cell to cell. At two cells this adds 0.05% to σ.
        sigma = (sigma_log_m**8 + step**8) ** 0.125
        m0, m1, mass = 10.0**log_m0, 10.0**log_m1, first_mass
        for cell in range(len(log_mass)):
            central = _central(log_mass[cell], log_m_min, sigma)
            centrals[row, cell] = central
            if central > 0 and mass > m0:
                rate = _rate(mass, m0, m1, alpha)
                satellites[row, cell] = central * rate * _grid_share((log_mass[cell] - log_m0) / onset_dex)
                pairs[row, cell] = satellites[row, cell] * rate
            mass *= mass_ratio
        for node, t in enumerate(_ONSET_NODES):
            log_m = log_m0 + t * onset_dex
            central = _central(log_m, log_m_min, sigma)
            if central > 0:
                rate = _rate(math.exp(_LN10 * log_m), m0, m1, alpha)
                amount = central * rate * (1 - _grid_share(t)) * _ONSET_WEIGHTS[node] * _ONSET_CELLS
                _spread(satellites[row], (log_m - log_mass[0]) / step, amount)
                _spread(pairs[row], (log_m - log_mass[0]) / step, amount * rate)
    return centrals, satellites, pairs
