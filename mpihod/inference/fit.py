"""A finished HOD fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from mpihod.arrays import BoolArray, FloatArray, IntArray
from mpihod.inference.settings import SIGMA8
from mpihod.statistics.data_vector import BlockKey
from mpihod.statistics.windowed import ModelCurves
from mpihod.theory.galaxies import CONTAMINATION

PERCENTILES = (16, 50, 84)
DERIVED_LABELS = {
    "n_g": r"n_\mathrm{g}",
    "bias": "b",
    "f_sat": r"f_\mathrm{sat}",
    "log_m_eff": r"\log M_\mathrm{eff}",
    "r0": "r_0",
    CONTAMINATION: "f",
    SIGMA8: r"\sigma_8",
}


@dataclass(frozen=True)
class Limit:
    """What to quote for a parameter that reaches an end of its prior.

    With 95% probability it is below an "upper" limit, or above a "lower" one. "none" means that the data
    leave it unconstrained, and the value is then NaN.
    """

    side: Literal["upper", "lower", "none"]
    value: float


@dataclass(frozen=True)
class OccupationDraws:
    """⟨N|M⟩ for the first of the posterior's draws, of shape (draw, mass)."""

    log_mass: FloatArray
    centrals: FloatArray
    satellites: FloatArray
    log_mass_constrained: FloatArray  # around the hosts of the central 90% of galaxies, or satellites


@dataclass(frozen=True)
class BlockFit:
    """The best fit to one block, at all its points, with the bin average and the integral constraint."""

    statistic: str
    tracers: tuple[str, ...]
    fitted: BoolArray
    model: FloatArray
    residual_sigmas: FloatArray  # data less model: as χ² takes it, over the fit's error, where it is fitted
    integral_constraint: float = 0.0
    curves: ModelCurves | None = None


@dataclass(frozen=True, kw_only=True)
class SamplePosterior:
    """One sample's part of a fit. The samples of a joint fit share their draws, row by row."""

    name: str
    parameters: tuple[str, ...]  # the HOD's, whether free or not
    free: Mapping[str, str]  # the name in the fit of each of its own free parameters
    labels: Mapping[str, str]
    draws: Mapping[str, FloatArray]  # parameters and derived quantities
    best: Mapping[str, float]
    blocks: Mapping[str, BlockFit]  # by statistic
    occupation: OccupationDraws
    r: FloatArray
    xi: FloatArray
    uncalibrated_share: float | None = None  # of the best fit's galaxies, in haloes beyond the N-body range
    limits: Mapping[str, Limit] = field(default_factory=dict)  # by the parameter's own name

    @property
    def w_model(self) -> FloatArray:
        return self.blocks["wtheta"].model

    def interval(self, quantity: str) -> tuple[float, float, float]:
        """The 16th, 50th and 84th percentiles."""
        lo, median, hi = np.percentile(self.draws[quantity], PERCENTILES).tolist()
        return lo, median, hi


@dataclass(frozen=True)
class FittedData:
    """The comparison that a fit made, from which its χ² and likelihood follow. See docs/likelihood.md."""

    blocks: tuple[BlockKey, ...]
    block_of_point: IntArray
    scales: FloatArray
    data: FloatArray
    model: FloatArray  # the best fit
    covariance: FloatArray
    log_scales: FloatArray
    is_student: BoolArray
    student_nu: float
    haloes_left_out: float  # their expected number
    log_likelihood: float
    count_covariance: FloatArray | None = None  # the part of `covariance` that changes with the parameters
    left_out_by_volume: FloatArray | None = None  # if the samples lie in several


@dataclass(frozen=True, kw_only=True)
class HodFit:
    """The posterior of one sample, or of several that were fitted jointly, and how well they fit."""

    samples: tuple[SamplePosterior, ...]
    crosses: tuple[BlockFit, ...] = ()
    free: tuple[str, ...]
    prior_lower: FloatArray
    prior_upper: FloatArray
    chain: FloatArray  # (step, walker, free parameter), after burn-in
    log_posterior: FloatArray
    fitted_data: FittedData | None = None  # format 1 did not store it
    chi2: float
    dof: int
    ess: float
    r_hat: float
    likelihood_calls: int
    converged: bool
    flags: Mapping[str, str]
    log_evidence: float | None = None  # natural logarithm. Format 1 did not store these three.
    log_evidence_err: float | None = None
    aic: float | None = None
