"""Find the best fit, and a cloud of walkers round it. Walkers started across the whole prior get stuck."""

from functools import partial

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.errors import InputError
from mpihod.inference.least_squares import (
    CANDIDATES,
    Residuals,
    best_of_starts,
    descend,
    jacobian,
)
from mpihod.inference.likelihood import DENSITY_OF_NONE, Likelihood
from mpihod.inference.ranks import RankGroup, distribute

_STARTS = 6
_WALL_STEEPNESS, _WALL_MARGIN = 1e3, 2e-3


def residual_function(
    likelihood: Likelihood, *, softened: bool = False, with_tails: bool = False
) -> Residuals:
    """Whitened residuals, the pulls of Gaussian priors, and steep walls for the orderings.

    Softened, they agree near the data and grow as logarithms away from it, where n_g is off by decades.
    Student's tails move the peak a little, but flatten the way to it.
    """
    prior, core, data = likelihood.prior, likelihood.core, likelihood.core.data
    scale = np.where(data > 3 * core.error, 1e-9, 1) * core.error

    def residuals(free: FloatArray) -> FloatArray:
        model, log_probability, excess, _, added = likelihood.evaluate(free)
        if softened:
            difference = (np.arcsinh(model / scale) - np.arcsinh(data / scale)) * np.hypot(data, scale)
            whitened = difference @ core.whitening
        elif added is None:
            whitened = core.whitened(model)
        else:
            whitened, log_det_gain = core.whitened_with(model, added)
            log_probability = log_probability - log_det_gain / 2
        whitened = core.as_least_squares(whitened) if with_tails else whitened
        beyond = prior.beyond_orderings(free)
        beyond = beyond if excess is None else np.hstack([beyond, excess])
        walls = np.maximum(beyond + _WALL_MARGIN, 0) * (30 if softened else _WALL_STEEPNESS)
        return np.column_stack(
            [whitened, prior.all_pulls(free), np.sqrt(np.clip(-2 * log_probability, 0, 1e4)), walls]
        )

    return residuals


def optimise(likelihood: Likelihood, ranks: RankGroup, rng: np.random.Generator) -> FloatArray:
    """The best of several descents, each from one of the best of many draws from the prior."""
    prior = likelihood.prior
    softened, exact = residual_function(likelihood, softened=True), residual_function(likelihood)
    candidates = _alike_for_all(likelihood, prior.draw(CANDIDATES, rng))
    best, start = best_of_starts(
        softened, exact, prior, candidates, _STARTS, partial(distribute, ranks, _descend_roughly), 1e-5
    )
    if likelihood.nested:  # the walls are not rigid, but thresholds that are alike are in order
        way_back = best + np.append(0, np.geomspace(1e-3, 1, 32))[:, np.newaxis] * (start - best)
        best = way_back[np.argmax(likelihood.for_best_fit().log_posterior(way_back))]
    for name in (population := likelihood.population(best[np.newaxis])):
        if likelihood.density(name, population).item() < DENSITY_OF_NONE:
            raise InputError(
                f"The best HOD within the priors puts no galaxy in {name!r}. "
                "Widen them, and check the job's units."
            )
    return best


def _alike_for_all(likelihood: Likelihood, free: FloatArray) -> FloatArray:
    """Give every threshold the first one's HOD. Far out of order, the walls between them have no slope."""
    if not likelihood.nested:
        return free
    prior, values = likelihood.prior, likelihood.prior.expand(free)
    for lower, higher in likelihood.nested:
        columns = likelihood.parameters.tracers[lower].columns, likelihood.parameters.tracers[higher].columns
        if len(columns[0]) == len(columns[1]):
            values[:, columns[1]] = values[:, columns[0]]
    return values[:, [prior.names.index(name) for name in prior.free]]


def _descend_roughly(likelihood: Likelihood, start: FloatArray) -> FloatArray:
    return descend(residual_function(likelihood, softened=True), start, likelihood.prior, 1e-3)


def polish(likelihood: Likelihood, points: FloatArray) -> FloatArray:
    """The highest posterior, among these points and the minima nearest to them."""
    exact = residual_function(likelihood, with_tails=True)
    found = np.vstack([points, [descend(exact, point, likelihood.prior, 1e-7) for point in points]])
    return found[np.argmax(likelihood.for_best_fit().log_posterior(found))]


def starting_cloud(
    likelihood: Likelihood, best: FloatArray, count: int, rng: np.random.Generator
) -> FloatArray:
    """Plausible points near the best fit, spread as its curvature suggests."""
    likelihood, prior, data_points = likelihood.for_best_fit(), likelihood.prior, len(likelihood.core.data)
    exact = residual_function(likelihood)
    slopes = jacobian(exact, best, prior)[: data_points + prior.pull_count]
    precision = slopes.T @ slopes + np.diag((10 / (prior.upper - prior.lower)) ** 2)
    root = np.linalg.cholesky(np.linalg.inv(precision))
    floor = likelihood.log_likelihood(best[np.newaxis])[0] + prior.log_density(best) - len(best) - 5
    centres, cloud, scale = best[np.newaxis], np.zeros((0, len(best))), 1.0
    for attempt in range(200):
        trials = rng.choice(centres, 2 * count) + scale * rng.standard_normal((2 * count, len(best))) @ root.T
        good = trials[likelihood.log_posterior(trials) > floor - max(attempt - 40, 0) ** 2]
        cloud = np.vstack([cloud, good])
        if len(cloud) >= count:
            return cloud[:count]
        # A best fit in a corner of the prior has few allowed neighbours, but they have many.
        centres = cloud if len(cloud) else centres
        scale = scale * 0.7 if scale > 1e-3 else 1.0
    raise InputError("No HOD within the priors comes near the data. Widen them, and check the job's units.")
