"""The few redshifts at which to evaluate the halo model of a sample that evolves across its n(z).

The model is interpolated by a polynomial between the nodes of a Gauss rule. There are as few nodes as bring a
`TrialSample` of the density `n_g` within the tolerance, and a lone one is at the median if that will do.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.interpolate import CubicSpline, RectBivariateSpline
from scipy.special import erfc

from mpihod.core.arrays import FloatArray
from mpihod.cosmology.universe import Cosmology, HaloPopulation
from mpihod.survey.nz import RedshiftDistribution
from mpihod.theory.analytic import nfw
from mpihod.theory.operators import Operator, projected_operator
from mpihod.theory.projection import PairDistribution
from mpihod.theory.settings import Projection

_DEFAULT_DENSITY_H3_PER_MPC3 = 1e-3
_M1_OVER_M_MIN = 15.0
_SIGMA_LOG_M = 0.4
_MASS_STEP_DEX = 0.1
_REDSHIFTS = 9


class TrialSample:
    """One HOD throughout `z_range`: centrals above a soft M_min, and (M − M_min) / 15 M_min satellites.

    M_min is such that the galaxies have the density `n_g` at `z`. The two-halo term is b² ξ_lin.
    """

    def __init__(
        self, cosmology: Cosmology, z_range: tuple[float, float], z: float, n_g: float | None
    ) -> None:
        self.mpc_per_h = cosmology.h_factor / cosmology.h
        density = n_g or _DEFAULT_DENSITY_H3_PER_MPC3 / self.mpc_per_h**3
        heaviest = cosmology.log_mass_from_msun(16.0)
        log_mass = np.arange(heaviest, heaviest - 8, -_MASS_STEP_DEX)
        densities = sum(_occupation(log_mass, log_mass[:, np.newaxis])) @ _haloes_per_cell(
            HaloPopulation(cosmology, z), log_mass
        )
        log_m_min = np.interp(np.log(density), np.log(densities), log_mass)
        log_mass = log_mass[log_mass > log_m_min - 4 * _SIGMA_LOG_M]
        centrals, satellites = _occupation(log_mass, log_m_min)

        edges, self._rp = (np.geomspace(1e-3, *end) * self.mpc_per_h for end in [(100, 100), (40, 30)])
        r, projection = np.sqrt(edges[1:] * edges[:-1]), projected_operator(self._rp, edges, np.inf).monopole
        redshifts, summaries, xi = np.linspace(z_range[0], z_range[1] + 1e-3, _REDSHIFTS), [], []
        for redshift in redshifts:
            haloes = HaloPopulation(cosmology, redshift)
            per_cell = _haloes_per_cell(haloes, log_mass)
            total = per_cell @ (centrals + satellites)
            bias = per_cell @ ((centrals + satellites) * haloes.bias(log_mass)) / total
            profile = r, haloes.radius(log_mass)[:, None], haloes.concentration(log_mass)[:, None]
            pairs = 2 * (per_cell * satellites) @ nfw.density(*profile)
            pairs += (per_cell * satellites**2) @ nfw.self_convolution(*profile)
            xi.append([pairs / total**2, bias**2 * cosmology.matter_correlation(r, redshift).clip(0)])
            summaries.append([total, bias, per_cell @ satellites / total])
        self._ln_summaries = CubicSpline(redshifts, np.log(summaries))
        self._r, self._ln_xi = r, CubicSpline(redshifts, np.log(np.maximum(xi, 1e-100)))
        wp = [projection @ np.add(*at_z) for at_z in xi]
        self._ln_wp = RectBivariateSpline(redshifts, np.log(self._rp), np.log(np.maximum(wp, 1e-100)))

    def n_g(self, z: FloatArray) -> FloatArray:
        return np.exp(self._ln_summaries(z)[..., 0])

    def bias_and_f_sat(self, z: FloatArray) -> FloatArray:
        return np.exp(self._ln_summaries(z)[..., 1:])

    def xi(self, z: float, r: FloatArray) -> FloatArray:
        """The one-halo and the two-halo term, along a new first axis."""
        return np.exp([np.interp(np.log(r), np.log(self._r), term, right=-np.inf) for term in self._ln_xi(z)])

    def wp(self, z: FloatArray, rp: FloatArray) -> FloatArray:
        """The arguments broadcast against each other."""
        return np.exp(self._ln_wp.ev(z, np.log(rp.clip(*self._rp[[0, -1]]))))


def _occupation(log_mass: FloatArray, log_m_min: FloatArray) -> tuple[FloatArray, FloatArray]:
    """⟨Nc⟩ and ⟨Ns⟩."""
    centrals = erfc((log_m_min - log_mass) / _SIGMA_LOG_M) / 2
    return centrals, np.maximum(10 ** (log_mass - log_m_min) - 1, 0) / _M1_OVER_M_MIN


def _haloes_per_cell(haloes: HaloPopulation, log_mass: FloatArray) -> FloatArray:
    return haloes.dn_dlog_m(log_mass) * _MASS_STEP_DEX + 1e-100


MAX_NODES = 8

_TOLERANCE = 0.008  # leaves room below 1% for HODs that are unlike the trial's
_TESTED_RP_MPC_PER_H = np.geomspace(0.02, 10, 10)
_TYPICAL_SLOPE = 0.8  # of w(θ)
_STEPS = 400

# The model stops evolving in this share at each end. One HOD leaves next to no haloes at the redshifts of a
# photometric sample's outliers, and so would give those few pairs an enormous one-halo term.
_FROZEN_SHARE = 0.002


trial_sample = lru_cache(maxsize=32)(TrialSample)  # a fit asks for the same averages several times


class RedshiftSlice(NamedTuple):
    z: float
    operator: Operator


class RedshiftAverage(NamedTuple):
    """The mean of a quantity is `weights @ values`, with its values at `z`. The weights sum to 1."""

    z: FloatArray
    weights: FloatArray


def redshift_slices(
    theta_deg: FloatArray,
    r_edges_at: Callable[[float], FloatArray],
    nz: RedshiftDistribution,
    other_nz: RedshiftDistribution | None,
    cosmology: Cosmology,
    projection: Projection,
    refine: int = 1,
    *,
    redshift_space: bool = True,
    n_g: float | None = None,
) -> list[RedshiftSlice]:
    """w(θ) is the sum of each slice's operator on ξ at its redshift, and on the shells `r_edges_at` that.

    On common shells the operators sum to `angular_operator`'s. Of two samples, give the rarer one's `n_g`.
    """
    pairs = PairDistribution.of(nz, other_nz, cosmology, projection, refine)
    share = pairs.close_pairs * pairs.distance**-_TYPICAL_SLOPE
    z, share = _without_tails(cosmology.redshift_at(pairs.distance), share)
    mean_z = float(share @ z)
    trial = TrialSample(cosmology, (z[0], z[-1]), mean_z, n_g)
    rp = np.outer(pairs.distance / (share @ pairs.distance), _TESTED_RP_MPC_PER_H * trial.mpc_per_h)
    w = pairs.close_pairs @ trial.wp(z[:, np.newaxis], rp)

    def error(nodes: FloatArray) -> FloatArray:
        at_nodes = trial.wp(nodes[:, np.newaxis, np.newaxis], rp)
        return np.einsum("s,sn,nsa->a", pairs.close_pairs, lagrange_weights(nodes, z), at_nodes) / w - 1

    nodes = _fewest_nodes(z, share, nz.median if nz.median == (other_nz or nz).median else mean_z, error)
    return [
        RedshiftSlice(
            node, pairs.operator(theta_deg, r_edges_at(node), redshift_space=redshift_space, slab_weight=part)
        )
        for node, part in zip(nodes.tolist(), lagrange_weights(nodes, z).T, strict=True)
    ]


def volume_average(
    selection: tuple[float, float] | RedshiftDistribution, cosmology: Cosmology, *, n_g: float | None = None
) -> RedshiftAverage:
    """For n_g, over the comoving volume of a redshift bin or the effective volume of an n(z).

    An n(z) is taken as the volume element times a completeness, so it is itself the weight.
    """
    if isinstance(selection, RedshiftDistribution):
        return _average(selection, cosmology, n_g, TrialSample.n_g)
    z = np.linspace(*selection, _STEPS + 1)
    volume = cosmology.comoving_distance(z) ** 2 / cosmology.expansion_rate(z)
    return _average(RedshiftDistribution.normalised(z, volume), cosmology, n_g, TrialSample.n_g, frozen=0.0)


def galaxy_average(
    nz: RedshiftDistribution, cosmology: Cosmology, *, n_g: float | None = None
) -> RedshiftAverage:
    """For the bias, f_sat and other means over the sample's galaxies."""
    return _average(nz, cosmology, n_g, TrialSample.bias_and_f_sat)


def _average(
    nz: RedshiftDistribution,
    cosmology: Cosmology,
    n_g: float | None,
    quantity: Callable[[TrialSample, FloatArray], FloatArray],
    frozen: float = _FROZEN_SHARE,
) -> RedshiftAverage:
    edges = np.union1d(nz.z, np.linspace(nz.z[0], nz.z[-1], _STEPS + 1))
    centres = (edges[1:] + edges[:-1]) / 2
    z, share = _without_tails(centres, nz(centres) * np.diff(edges), frozen)
    trial = trial_sample(cosmology, (float(z[0]), float(z[-1])), nz.median, n_g)
    mean = share @ quantity(trial, z)
    nodes = _fewest_nodes(
        z,
        share,
        nz.median,
        lambda nodes: share @ lagrange_weights(nodes, z) @ quantity(trial, nodes) / mean - 1,
    )
    return RedshiftAverage(nodes, share @ lagrange_weights(nodes, z))


def _without_tails(
    z: FloatArray, weight: FloatArray, frozen: float = _FROZEN_SHARE
) -> tuple[FloatArray, FloatArray]:
    """Ascending redshifts with their outermost held constant, and the weights as shares."""
    share = weight / weight.sum()
    ends = np.searchsorted(np.cumsum(share), [frozen, 1 - frozen]).clip(max=len(z) - 1)
    return z.clip(*z[ends]), share


def _fewest_nodes(
    z: FloatArray, share: FloatArray, median: float, error: Callable[[FloatArray], FloatArray]
) -> FloatArray:
    nodes = np.clip([median], z[0], z[-1])
    for count in range(1, min(MAX_NODES, len(np.unique(z))) + 1):
        if np.max(np.abs(error(nodes))) < _TOLERANCE:
            break
        nodes = _gauss_nodes(z, share, count)
    return nodes


def _gauss_nodes(z: FloatArray, share: FloatArray, count: int) -> FloatArray:
    """The eigenvalues of z among the weight's first orthonormal polynomials (Golub & Welsch 1969)."""
    polynomials = legvander(np.interp(z, z[[0, -1]], [-1, 1]), count - 1)
    orthonormal = np.linalg.qr(np.sqrt(share)[:, np.newaxis] * polynomials)[0]
    return np.linalg.eigvalsh(orthonormal.T * z @ orthonormal)


def lagrange_weights(nodes: FloatArray, z: FloatArray) -> FloatArray:
    """The weights (z, node) of the polynomial through the nodes. Each row sums to 1."""
    others = [np.delete(nodes, skipped) for skipped in range(len(nodes))]
    return np.column_stack(
        [
            np.prod((z[:, np.newaxis] - rest) / (node - rest), axis=1)
            for node, rest in zip(nodes, others, strict=True)
        ]
    )
