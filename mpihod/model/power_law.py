"""The angular correlation of ξ(r) = (r / r0)^−γ, which at small angles is A θ^−β with β = γ − 1."""

import numpy as np
from scipy.special import gamma as gamma_function

from mpihod.arrays import FloatArray
from mpihod.cosmology import Cosmology
from mpihod.model.projection import projection_matrix
from mpihod.survey.nz import RedshiftDistribution

_STEPS = 2000
_SHELL_EDGES_MPC = np.geomspace(1e-7, 3e4, 2000)


class LimberInversion:
    """Between r0 and A, the value of w at one degree (Geach et al. 2012, eq. 7).

    The paper misprints the gamma functions, which are Γ(½) Γ((γ−1)/2) / Γ(γ/2).
    """

    def __init__(self, nz: RedshiftDistribution, cosmology: Cosmology) -> None:
        edges = np.union1d(nz.z, np.linspace(nz.z[0], nz.z[-1], _STEPS))
        z = (edges[1:] + edges[:-1]) / 2
        self._distance = cosmology.comoving_distance(z)
        self._pairs = nz(z) ** 2 * cosmology.expansion_rate(z) / cosmology.hubble_distance * np.diff(edges)

    def amplitude(self, r0: float, beta: float) -> float:
        along_sight = gamma_function(0.5) * gamma_function(beta / 2) / gamma_function((1 + beta) / 2)
        return float(r0 ** (1 + beta) * along_sight * self._pairs @ (np.radians(1) * self._distance) ** -beta)

    def r0(self, amplitude: FloatArray, beta: float) -> FloatArray:
        return (amplitude / self.amplitude(1.0, beta)) ** (1 / (1 + beta))


class ProjectedPowerLaw:
    """w(θ) = ∬ n(z₁) n(z₂) (r₁₂ / r0)^−γ dz₁ dz₂, with no approximation."""

    def __init__(self, theta_deg: FloatArray, nz: RedshiftDistribution, cosmology: Cosmology) -> None:
        edges = _SHELL_EDGES_MPC * cosmology.h_factor
        self._r = np.sqrt(edges[1:] * edges[:-1])
        self._weights = projection_matrix(theta_deg, edges, nz, cosmology, "exact")

    def w(self, r0: float, beta: float) -> FloatArray:
        return self._weights @ (self._r / r0) ** -(1 + beta)
