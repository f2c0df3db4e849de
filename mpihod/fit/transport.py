"""A change of variables, learnt during burn-in, that straightens the posterior.

HOD posteriors are bent ridges, along which straight steps crawl. Here each parameter is measured from its
mean given the earlier ones, in units of its spread given them. A step along one new axis then follows the
ridge. The Jacobian keeps the prior as it was, so a poor map costs time but never biases the result
(Parno & Marzouk 2018).
"""

import math
from typing import NamedTuple

import numpy as np

from mpihod.arrays import FloatArray, IntArray
from mpihod.compiled import compiled

_KNOT_QUANTILES = (0.0, 0.1, 0.3, 0.5, 0.7, 0.85, 0.95)
_MEAN_TERMS, _SPREAD_TERMS, _PARENTS = 12, 4, 5
_MAX_LOG_SPREAD = 1.2
_TRAINING_POINTS = 3000


class Transport(NamedTuple):
    """Each term is a coefficient times two hinges, max(min(u, top) − knot, 0), of earlier parameters u."""

    order: IntArray  # the parameter at each stage
    centre: FloatArray
    unit: FloatArray
    top: FloatArray
    linear: FloatArray  # (stage, stage): the mean's slopes, with its constant on the diagonal
    log_spread: FloatArray
    term_start: IntArray  # where the terms of each stage's mean, and then of its log spread, begin
    term_stages: IntArray  # (term, 2); −1 stands for a factor of one
    term_knots: FloatArray
    term_coefficient: FloatArray


def to_parameters(transport: Transport, straight: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The parameters at these points, and the log Jacobian up to a constant."""
    return _apply(straight, False, *transport)


def to_straight(transport: Transport, parameters: FloatArray) -> FloatArray:
    return _apply(np.ascontiguousarray(parameters), True, *transport)[0]


@compiled
def _apply(
    points: FloatArray,
    inverse: bool,
    order: IntArray,
    centre: FloatArray,
    unit: FloatArray,
    top: FloatArray,
    linear: FloatArray,
    log_spread: FloatArray,
    term_start: IntArray,
    term_stages: IntArray,
    term_knots: FloatArray,
    term_coefficient: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    mapped, log_jacobian = np.empty_like(points), np.zeros(len(points))
    u, sums = np.empty(len(order)), np.empty(2)
    for row in range(len(points)):
        for stage, parameter in enumerate(order):
            sums[0], sums[1] = linear[stage, stage], log_spread[stage]
            for earlier in range(stage):
                sums[0] += linear[stage, earlier] * u[earlier]
            for kind in range(2):
                for term in range(term_start[2 * stage + kind], term_start[2 * stage + kind + 1]):
                    value = term_coefficient[term]
                    for factor in range(2):
                        source = term_stages[term, factor]
                        if source >= 0:
                            value *= max(min(u[source], top[source]) - term_knots[term, factor], 0.0)
                    sums[kind] += value
            log_jacobian[row] += sums[1]
            if inverse:
                u[stage] = (points[row, parameter] - centre[stage]) / unit[stage]
                mapped[row, stage] = (u[stage] - sums[0]) * math.exp(-sums[1])
            else:
                u[stage] = sums[0] + math.exp(sums[1]) * points[row, stage]
                mapped[row, parameter] = centre[stage] + unit[stage] * u[stage]
    return mapped, log_jacobian


def learn_transport(samples: FloatArray, prior_width: FloatArray, independent: float) -> Transport:
    """Fit to samples worth `independent` independent ones. Too few of them give a linear map."""
    samples = samples[np.linspace(0, len(samples) - 1, min(len(samples), _TRAINING_POINTS)).astype(int)]
    spread = np.maximum(samples.std(axis=0), 1e-9 * prior_width)
    order = np.argsort(-spread / prior_width, kind="stable")  # what the data leave loose sets the ridge
    centre, unit = samples.mean(axis=0)[order], spread[order]
    u = (samples[:, order] - centre) / unit
    knots = np.quantile(u, _KNOT_QUANTILES, axis=0).T
    linear, log_spread = np.zeros((len(order), len(order))), np.zeros(len(order))
    term_start: list[int] = [0]
    terms: list[tuple[int, int, float, float, float]] = []
    for stage in range(len(order)):
        base = np.column_stack([u[:, :stage], np.ones(len(u))])
        candidates, columns = _candidates(u, stage, knots)
        chosen, coefficients = _forward_select(base, columns, u[:, stage], independent, _MEAN_TERMS)
        linear[stage, : stage + 1] = coefficients[: stage + 1]
        residual = u[:, stage] - np.hstack([base, columns[:, chosen]]) @ coefficients
        terms += [
            (*candidates[one], value) for one, value in zip(chosen, coefficients[stage + 1 :], strict=True)
        ]
        term_start.append(len(terms))

        size = np.log(np.abs(residual) + 0.3 * residual.std() + 1e-6)
        chosen, coefficients = _forward_select(base[:, -1:], columns, size, independent, _SPREAD_TERMS)
        varying = columns[:, chosen] @ coefficients[1:]
        # The offset inside the logarithm damps the slopes by about a third.
        gain = min(1.4, 2 * _MAX_LOG_SPREAD / max(np.ptp(varying), 1e-9))
        log_spread[stage] = np.log(np.std(residual * np.exp(-gain * varying)) + 1e-6)
        terms += [
            (*candidates[one], gain * value) for one, value in zip(chosen, coefficients[1:], strict=True)
        ]
        term_start.append(len(terms))
    table = np.array(terms).reshape(-1, 5)
    return Transport(
        order, centre, unit, u.max(axis=0), linear, log_spread, np.array(term_start),
        table[:, :2].astype(np.int64), table[:, 2:4].copy(), table[:, 4].copy(),
    )  # fmt: skip


def _candidates(
    u: FloatArray, stage: int, knots: FloatArray
) -> tuple[list[tuple[int, int, float, float]], FloatArray]:
    """Hinges of every earlier parameter, and products of hinges of the few that matter most here."""

    def hinge(source: int, knot: float) -> FloatArray:
        return np.maximum(u[:, source] - knot, 0) if source >= 0 else np.ones(len(u))

    candidates = [(source, -1, knot, 0.0) for source in range(stage) for knot in knots[source]]
    relevance = np.abs(u[:, stage] @ u[:, :stage]) + np.abs((u[:, stage] ** 2 - 1) @ u[:, :stage])
    parents = sorted(np.argsort(-relevance)[:_PARENTS].tolist())
    candidates += [
        (first, second, first_knot, second_knot)
        for place, first in enumerate(parents)
        for second in parents[place:]
        for first_knot in knots[first][[0, 3, 5]]
        for second_knot in knots[second][[0, 3, 5]]
    ]
    columns = [hinge(first, a) * hinge(second, b) for first, second, a, b in candidates]
    return candidates, np.array(columns).reshape(-1, len(u)).T


def _forward_select(
    base: FloatArray, columns: FloatArray, target: FloatArray, independent: float, most: int
) -> tuple[list[int], FloatArray]:
    """Add the most useful column to the least-squares fit, for as long as its gain is more than chance."""
    basis = np.linalg.qr(base)[0]
    left, residual = columns - basis @ (basis.T @ columns), target - basis @ (basis.T @ target)
    norms, chosen = np.vecdot(left, left, axis=0), list[int]()
    least_norm = 1e-5 * np.vecdot(columns, columns, axis=0) + 1e-12
    while len(chosen) < min(most, columns.shape[1]):
        gain = np.where(norms > least_norm, (residual @ left) ** 2 / np.maximum(norms, least_norm), 0)
        best = int(np.argmax(gain))
        if gain[best] <= 8 / independent * (residual @ residual):
            break
        direction = left[:, best] - basis @ (basis.T @ left[:, best])
        direction /= np.linalg.norm(direction)
        basis, chosen = np.column_stack([basis, direction]), [*chosen, best]
        residual = residual - direction * (direction @ residual)
        norms = norms - (direction @ left) ** 2
    return chosen, np.linalg.lstsq(np.hstack([base, columns[:, chosen]]), target)[0]
