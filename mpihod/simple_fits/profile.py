"""Δχ² intervals, and the fit of an amplitude behind a window: to an autocorrelation, or with a cross too."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import ndtr, ndtri

from mpihod.core.arrays import FloatArray
from mpihod.core.errors import InputError
from mpihod.hod.settings import GaussianPrior, PriorSetting
from mpihod.likelihood.covariance import measured_core
from mpihod.likelihood.covariance.term import Comparison
from mpihod.likelihood.covariance.unseen_density import LognormalFactor
from mpihod.likelihood.gaussian import residuals_of
from mpihod.likelihood.problem import FitProblem
from mpihod.simple_fits.templates import Template, biased_matter
from mpihod.statistics.data_vector import Block, DataVector
from mpihod.statistics.window import Window
from mpihod.theory.protocol import Nuisance
from mpihod.theory.settings import IntegralConstraint

LIMIT_SIGMAS = 2

# Equally likely values of a normal deviate, whose square stands for Δχ².
_DEVIATES = ndtri((np.arange(801) + 0.5) / 801)
_DELTA_CHI2_SCANNED = 16.0
_MOST_SIGMAS = 1e12
_PURITIES = 41


class Estimate(NamedTuple):
    """A best fit, the ends of its Δχ² = 1 interval, and its upper limit at Δχ² = 4. Any may be infinite."""

    value: float
    lo: float
    hi: float
    limit: float

    def through(self, rising: Callable[[FloatArray], FloatArray]) -> "Estimate":
        return Estimate(*rising(np.array(self)).tolist())


@dataclass(frozen=True)
class Profile:
    """χ² on a grid that holds its minimum and reaches past Δχ² = 16, unless the allowed range ends first."""

    x: FloatArray
    chi2: FloatArray
    to_true: LognormalFactor = LognormalFactor()  # the true x over the field's

    @classmethod
    def scan(cls, chi2_at: Callable[[FloatArray], FloatArray], lo: float, hi: float, points: int) -> Self:
        while True:
            x = np.linspace(lo, hi, points)
            chi2 = chi2_at(x)
            first, last = np.flatnonzero(chi2 <= chi2.min() + _DELTA_CHI2_SCANNED)[[0, -1]]
            if last - first > points / 2 or hi - lo < 1e-9:
                break
            lo, hi = x[max(first - 1, 0)], x[min(last + 1, points - 1)]
        around = x[np.clip(np.argmin(chi2) + np.array([-1, 1]), 0, points - 1)]
        best = minimize_scalar(
            lambda trial: chi2_at(np.array([trial]))[0],
            bounds=around,
            options={"xatol": 1e-5 * (x[1] - x[0])},
        )
        place = np.searchsorted(x, best.x)
        return cls(np.insert(x, place, best.x), np.insert(chi2, place, best.fun))

    @classmethod
    def above_zero(cls, chi2_at: Callable[[FloatArray], FloatArray], error: float) -> Self:
        """From zero to any size, on a grid that is even within about `error` and logarithmic beyond."""
        scanned = cls.scan(lambda x: chi2_at(error * np.sinh(x)), 0.0, np.arcsinh(_MOST_SIGMAS), 201)
        return cls(error * np.sinh(scanned.x), scanned.chi2)

    @property
    def best(self) -> float:
        return float(self.x[np.argmin(self.chi2)])

    def interval(self, delta_chi2: FloatArray, beyond: float | None = None) -> tuple[FloatArray, FloatArray]:
        """The outermost x within each Δχ² of the minimum. `beyond` stands for an upper end off the grid."""
        best, sigmas = int(np.argmin(self.chi2)), np.sqrt(self.chi2 - self.chi2.min())
        leftwards = np.minimum.accumulate(sigmas[: best + 1])[::-1]
        rightwards = np.minimum.accumulate(sigmas[best:][::-1])[::-1]
        lo = np.interp(np.sqrt(delta_chi2), leftwards, self.x[best::-1])
        hi = np.interp(np.sqrt(delta_chi2), rightwards, self.x[best:], right=beyond)
        if not (self.to_true.log_error and self.best):
            return lo, hi
        # The factor's error adds in quadrature, in the logarithm.
        with np.errstate(divide="ignore"):
            down, up = np.hypot(
                np.log(np.array([lo, hi]) / self.best), self.to_true.log_error * np.sqrt(delta_chi2)
            )
        centre = self.best * self.to_true.median
        return centre * np.exp(-down), centre * np.exp(up)


@dataclass(frozen=True)
class AmplitudeFit:
    """Fits a template's amplitude, b² ≥ 0, to an autocorrelation. Templates are at the window's nodes."""

    window: Window
    convention: IntegralConstraint
    values: FloatArray
    scales: FloatArray
    whitening: FloatArray
    errors: FloatArray

    @classmethod
    def of(cls, comparison: Comparison) -> Self:
        """For its one block."""
        (block,), core = comparison.data.blocks, measured_core(comparison)
        assert block.window
        convention = comparison.settings.integral_constraint
        return cls(block.window, convention, block.values, core.log_scales, core.whitening, core.error)

    def chi2(self, model: FloatArray) -> FloatArray:
        return np.sum((residuals_of(model, self.values, self.scales) @ self.whitening) ** 2, axis=-1)

    def profile(self, template: Template, purity: float) -> Profile:
        """Interlopers dilute all terms by the square of the purity, 1 − f (Geach et al. 2012, §4)."""
        rows = template.through(purity**2 * self.window.weights)

        def chi2_at(amplitude: FloatArray) -> FloatArray:
            return self.chi2(self.window.observe(rows(*[np.sqrt(amplitude)] * 2), self.convention))

        slope = self.window.observe(rows.terms[0], "subtract") @ self.whitening
        return Profile.above_zero(chi2_at, float(1 / np.linalg.norm(slope)))


def purities(priors: Mapping[Nuisance, PriorSetting]) -> list[float]:
    """Equally likely factors on a sample's part in a signal. The middle one is the median."""
    factors, middles = np.ones(1), (np.arange(_PURITIES) + 0.5) / _PURITIES
    for nuisance, prior in priors.items():
        if isinstance(prior, str):
            raise InputError(
                f"A power law or a linear bias cannot follow the formula for {nuisance.name}. Give that a "
                'value, a range or a Gaussian, or set model.fit = ["hod"].'
            )
        if isinstance(prior, GaussianPrior):
            ends = np.clip(prior.bounds, *(prior.range or nuisance.limits or prior.bounds))
            lo, hi = ndtr((ends - prior.mean) / prior.sigma)
            values = prior.mean + prior.sigma * ndtri(lo + (hi - lo) * middles)
        else:
            values = np.interp(middles, [0, 1], prior) if isinstance(prior, tuple) else np.array([prior])
        nuisance.check(values)
        factors = np.outer(factors, nuisance.dilution(values)).ravel()
    if len(factors) > _PURITIES:
        factors = np.quantile(factors, middles)
    return factors.tolist()


def estimate(
    profiles: Sequence[Sequence[Profile]], quantities: Sequence[Callable[[FloatArray], FloatArray]]
) -> Estimate:
    """A quantity that rises with the amplitude, from profiles by purity and then by template.

    Each template has its own function for the quantity, and is profiled over. The data cannot tell the
    purity, so under a prior the ends are percentiles over the purity and the profile.
    """
    side = np.where(_DEVIATES < 0, -1.0, 1.0)
    outermost = np.full((len(profiles), len(_DEVIATES)), -np.inf)
    for ends, at_purity in zip(outermost, profiles, strict=True):
        least = min(profile.chi2.min() for profile in at_purity)
        for profile, quantity in zip(at_purity, quantities, strict=True):
            spare = _DEVIATES**2 - (profile.chi2.min() - least)
            allowed = spare >= 0
            lo, hi = profile.interval(spare[allowed], beyond=np.inf)
            values = quantity(np.where(_DEVIATES[allowed] < 0, lo, hi))
            ends[allowed] = np.maximum(ends[allowed], side[allowed] * values)
    pooled = np.sort(side * outermost, axis=None)
    places = ndtr([0, -1, 1, LIMIT_SIGMAS]) * len(pooled) - 0.5
    return Estimate(*np.interp(places, np.arange(len(pooled)), pooled).tolist())


_DENSE_BIASES, _DENSE_DELTA_CHI2 = 61, 25.0


class CrossBiasFit:
    """Fits both biases to both blocks, with their joint covariance, and profiles over the dense one."""

    def __init__(self, problem: FitProblem, auto: Block, cross: Block, dense_purity: float) -> None:
        assert auto.window and cross.window
        theory, self._convention = problem.setup.analytic, problem.setup.model.integral_constraint
        of_auto, of_cross = (
            biased_matter(block, [problem.tracers[name] for name in block.tracers], theory)
            for block in (auto, cross)
        )
        self._core = measured_core(problem.comparison("plain", DataVector((auto, cross)), 2))
        alone = AmplitudeFit.of(problem.comparison("plain", DataVector((auto,))))
        profile = alone.profile(of_auto, dense_purity)
        unclustered = float(alone.chi2(np.zeros(len(auto.values))))
        self.dense_is_detected = unclustered - profile.chi2.min() >= LIMIT_SIGMAS**2
        (lo,), (hi,) = np.sqrt(profile.interval(np.array([_DENSE_DELTA_CHI2])))
        self._dense_bias, self._typical_bias = np.linspace(lo, hi, _DENSE_BIASES), (lo + hi) / 2
        rows = of_auto.through(dense_purity**2 * auto.window.weights)(self._dense_bias, self._dense_bias)
        self._auto = auto.window.observe(rows, self._convention)
        self._window, self._cross = cross.window, of_cross.through(dense_purity * cross.window.weights)
        self._cross_errors = cross.errors

    @property
    def chi2_unclustered(self) -> float:
        """If the two samples were uncorrelated."""
        return self._least_chi2(np.zeros((1, _DENSE_BIASES, len(self._cross_errors)))).item()

    def profile(self, purity: float) -> Profile:
        """Over the rare sample's bias."""

        def chi2_at(bias: FloatArray) -> FloatArray:
            rows = purity * self._cross(bias[:, np.newaxis], self._dense_bias)
            return self._least_chi2(self._window.observe(rows, self._convention))

        slope = self._window.observe(self._typical_bias * self._cross.terms[0], "subtract")
        return Profile.above_zero(chi2_at, float(1 / np.linalg.norm(slope / self._cross_errors)))

    def _least_chi2(self, cross: FloatArray) -> FloatArray:
        """For models of shape (rare bias, dense bias, point). A parabola refines each minimum."""
        auto = np.broadcast_to(self._auto, (len(cross), *self._auto.shape))
        chi2 = np.sum(self._core.whitened(np.concatenate([auto, cross], axis=-1)) ** 2, axis=-1)
        best = np.argmin(chi2, axis=1, keepdims=True)
        below, at, above = np.take_along_axis(chi2, np.clip(best + [-1, 0, 1], 0, _DENSE_BIASES - 1), 1).T
        is_inside = (best[:, 0] > 0) & (best[:, 0] < _DENSE_BIASES - 1)
        curvature = np.where(is_inside & (above + below > 2 * at), above + below - 2 * at, np.inf)
        return np.maximum(at - (above - below) ** 2 / (8 * curvature), 0)
