"""A change of variables, learnt during burn-in, that makes the posterior nearly uniform on a unit torus.

HOD posteriors have curved degeneracies, which the prior's bounds often cut off. Here each parameter in turn
is measured from its mean given the earlier ones in units of its spread given them, freed of its bounds, and
replaced by its quantile. The Jacobian keeps the prior as it was, so a poor map costs time but never biases
the result (Parno & Marzouk 2018).
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from mpihod.core.arrays import FloatArray, IntArray
from mpihod.core.compiled import compiled

_LEVELS = logit(np.array([0.004, 0.02, 0.07, 0.16, 0.3, 0.5, 0.7, 0.84, 0.93, 0.98, 0.996]))
_TAIL_STRETCH = 1.5  # the map's tails are wider than the samples', so that walkers find what those missed
_OWN_TERMS, _PARTNERS = 9, 7
_TERMS = _OWN_TERMS + _PARTNERS  # that each parameter offers to the later ones
_MEAN_TERMS, _SPREAD_TERMS = 14, 5
_LOG_SPREAD_RANGE = 3.0
_SPREAD_PER_SIGMA = math.sqrt(3) / math.pi  # of a logistic distribution
_EDGE = 1e-15


class Transport(NamedTuple):
    """Arrays are by stage. u is a parameter as a fraction of its prior's range."""

    order: IntArray  # the parameter at each stage
    lower: FloatArray
    width: FloatArray
    seen: FloatArray  # (stage, 4): the mean, standard deviation, least and greatest of u in training
    coefficients: FloatArray  # (stage, mean or log spread, term): a constant, then each stage's terms
    quantiles: FloatArray  # (stage, level) of the residual
    influence: FloatArray  # how far the stage's axis of the torus moves the parameters


def to_parameters(transport: Transport, torus: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The parameters at these points, and the log Jacobian of their fractions of the prior's ranges."""
    return _apply(torus, False, *transport[:-1])


def to_torus(transport: Transport, parameters: FloatArray) -> FloatArray:
    return _apply(np.ascontiguousarray(parameters), True, *transport[:-1])[0]


@compiled
def _broken_line(x: float, xs: FloatArray, ys: FloatArray) -> tuple[float, float]:
    """The value and slope of the line through the points, continued beyond them."""
    piece = 0
    while piece < len(xs) - 2 and x > xs[piece + 1]:
        piece += 1
    slope = (ys[piece + 1] - ys[piece]) / (xs[piece + 1] - xs[piece])
    return ys[piece] + slope * (x - xs[piece]), slope


@compiled
def _fill_terms(terms: FloatArray, stage: int, u: float, seen: FloatArray) -> None:
    """A line, and terms that hold still beyond the training: the line again, its square, exponentials, which
    are plateaus that end, and its products with the lines of the last few stages."""
    first, mean, sigma = 1 + _TERMS * stage, seen[stage, 0], seen[stage, 1]
    held = (min(max(u, seen[stage, 2]), seen[stage, 3]) - mean) / sigma
    terms[first], terms[first + 1], terms[first + 2] = (u - mean) / sigma, held, held * held
    rise = math.exp(min(max(held, -3.0), 3.0))
    for power in range(1, 4):
        terms[first + 1 + 2 * power], terms[first + 2 + 2 * power] = rise**power, rise**-power
    for back in range(min(stage, _PARTNERS)):
        terms[first + _OWN_TERMS + back] = held * terms[first + 1 - _TERMS * (back + 1)]


@compiled
def _all_terms(u: FloatArray, seen: FloatArray) -> FloatArray:
    terms = np.ones((len(u), 1 + _TERMS * len(seen)))
    for row in range(len(u)):
        for stage in range(len(seen)):
            _fill_terms(terms[row], stage, u[row, stage], seen)
    return terms


@compiled
def _residual(u: Any, mean: Any, spread: Any) -> Any:
    """(u − mean) / spread, but within a spread or so of 0 and 1 it runs off to ∓∞, as a logit does."""
    return (u - mean) / spread + np.log(np.expm1(-u / spread) / np.expm1((u - 1) / spread))


@compiled
def _fraction(residual: float, mean: float, spread: float) -> tuple[float, float]:
    """The u that has this `_residual`, and its derivative."""
    odds, below, above = math.exp(residual), math.exp(-mean / spread), math.exp((mean - 1) / spread)
    first, second = odds + below, 1 + odds * above
    return mean + spread * math.log(first / second), spread * odds * (1 - below * above) / (first * second)


@compiled
def _apply(
    points: FloatArray,
    inverse: bool,
    order: IntArray,
    lower: FloatArray,
    width: FloatArray,
    seen: FloatArray,
    coefficients: FloatArray,
    quantiles: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    mapped, log_jacobian = np.empty_like(points), np.zeros(len(points))
    terms = np.ones(coefficients.shape[2])
    for row in range(len(points)):
        for stage, parameter in enumerate(order):
            mean, log_spread = 0.0, 0.0
            for term in range(np.uint64(1 + _TERMS * stage)):
                mean += coefficients[stage, 0, term] * terms[term]
                log_spread += coefficients[stage, 1, term] * terms[term]
            mean, spread = min(max(mean, 0.0), 1.0), math.exp(log_spread)
            if inverse:
                u = min(max((points[row, parameter] - lower[stage]) / width[stage], _EDGE), 1 - _EDGE)
                level = _broken_line(_residual(u, mean, spread), quantiles[stage], _LEVELS)[0]
                mapped[row, stage] = 1 / (1 + math.exp(-level))
            else:
                v = min(max(points[row, stage] - math.floor(points[row, stage]), _EDGE), 1 - _EDGE)
                residual, slope = _broken_line(math.log(v / (1 - v)), _LEVELS, quantiles[stage])
                u, per_residual = _fraction(residual, mean, spread)
                mapped[row, parameter] = lower[stage] + width[stage] * u
                log_jacobian[row] += math.log(per_residual * slope / (v * (1 - v)))
            _fill_terms(terms, stage, u, seen)
    return mapped, log_jacobian


def learn_transport(
    samples: FloatArray, lower: FloatArray, upper: FloatArray, independent: float
) -> Transport:
    """Fit to samples worth `independent` independent ones. Too few of them give no curvature."""
    u = np.clip((samples - lower) / (upper - lower), _EDGE, 1 - _EDGE)
    order = np.argsort(-u.std(axis=0), kind="stable")  # what the data leave loose sets the ridge
    u, least_gain = np.ascontiguousarray(u[:, order]), 8 / min(independent, len(u))
    seen = np.column_stack([u.mean(axis=0), u.std(axis=0) + _EDGE, u.min(axis=0), u.max(axis=0)])
    terms = _all_terms(u, seen)
    gram, lines = terms.T @ terms, np.arange(1, terms.shape[1], _TERMS)
    coefficients, quantiles = np.zeros((len(order), 2, len(gram))), np.zeros((len(order), len(_LEVELS)))
    for stage, known in enumerate(lines):
        earlier, (of_mean, of_spread) = terms[:, :known], coefficients[stage, :, :known]
        select = partial(_forward_select, earlier, gram[:known, :known], least_gain)
        of_mean[:] = select(u[:, stage], [0, *lines[:stage]], lines[:stage], _MEAN_TERMS)
        mean = np.clip(earlier @ of_mean, 0, 1)
        distance = np.abs(u[:, stage] - mean) + _EDGE
        of_spread[:] = select(np.log(distance + 0.3 * np.median(distance)), [0], lines[:stage], _SPREAD_TERMS)
        # The offset inside the logarithm damps the slopes by about a quarter.
        of_spread *= min(1.3, _LOG_SPREAD_RANGE / max(np.ptp(earlier @ of_spread), 1e-9))
        sigma = np.sqrt(np.mean((distance / np.exp(earlier @ of_spread)) ** 2))
        of_spread[0] += np.log(_SPREAD_PER_SIGMA * sigma)
        quantiles[stage] = _widened_quantiles(
            _residual(u[:, stage].copy(), mean, np.exp(earlier @ of_spread))
        )
    influence = np.linalg.norm(np.linalg.qr(terms[:, lines], "r"), axis=1)
    return Transport(order, lower[order], (upper - lower)[order], seen, coefficients, quantiles, influence)


def _widened_quantiles(residual: FloatArray) -> FloatArray:
    measured = np.quantile(residual, 1 / (1 + np.exp(-_LEVELS)))
    slopes = np.diff(measured) / np.diff(_LEVELS)
    slopes = np.maximum(slopes, 0.2 * np.median(slopes) + 1e-9)
    slopes[0], slopes[-1] = _TAIL_STRETCH * slopes[:3].max(), _TAIL_STRETCH * slopes[-3:].max()
    quantiles, middle = np.append(0, np.cumsum(slopes * np.diff(_LEVELS))), len(_LEVELS) // 2
    return quantiles - quantiles[middle] + measured[middle]


def _forward_select(
    terms: FloatArray,
    gram: FloatArray,
    least_gain: float,
    target: FloatArray,
    given: list[int],
    barred: IntArray,
    most: int,
) -> FloatArray:
    """The coefficients of a least-squares fit that starts with the `given` terms.

    It adds the most useful one that is not `barred`, for as long as that takes `least_gain` of the variance
    that is left. `gram` is terms.T @ terms, and `basis` gathers the rows of its Cholesky factor.
    """
    products = (target - target.mean()) @ terms
    chosen, basis = list[int](), np.zeros((0, len(gram)))
    along, norms, variance = products, np.diag(gram), len(target) * target.var()
    for step in range(len(given) + most):
        gain = np.divide(along**2, norms, out=np.full(len(gram), -1.0), where=norms > 1e-9 * np.diag(gram))
        if step < len(given):
            best = given[step]
        else:
            gain[barred] = -1
            if gain[best := int(np.argmax(gain))] <= least_gain * variance:
                break
        if gain[best] >= 0:
            direction = (gram[best] - basis[:, best] @ basis) / np.sqrt(norms[best])
            along, variance = along - direction * along[best] / direction[best], variance - gain[best]
            norms, basis, chosen = norms - direction**2, np.vstack([basis, direction]), [*chosen, best]
    coefficients = np.zeros(len(gram))
    coefficients[chosen] = np.linalg.solve(gram[np.ix_(chosen, chosen)], products[chosen])
    coefficients[0] += target.mean()
    return coefficients
