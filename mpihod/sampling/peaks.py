"""Separate peaks of a posterior: the search for them, and whether a chain has been to each.

Walkers start in every peak. The transport map then spans them all, so that a step can land in any, and each
gets its right share of the chain. If no step does, the walkers disagree and R-hat stays high.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mpihod.core.arrays import FloatArray
from mpihod.core.workers import RankGroup, distribute
from mpihod.likelihood.likelihood import Likelihood
from mpihod.sampling.optimise import (
    CANDIDATES,
    alike_for_all,
    curvature,
    descend,
    descend_roughly,
    optimise,
    residual_function,
    starting_cloud,
)

_FURTHER_STARTS, _GOOD_SHARE_OF_CANDIDATES = 8, 0.25
_HOPELESS_CHI2 = 100.0  # above the best fit's, after a rough descent
_VALLEY_DEPTH = 4.0  # in ln posterior, below the lower of two peaks
_LEAST_WEIGHT, _WEIGHT_TO_VISIT = 1e-3, 0.1  # beside the heaviest peak's
_MOST_PEAKS = 4
_ANCHORS = 8  # and one more for each parameter
_LEASH = 0.3  # of the prior's range, as is the standard deviation of a flat prior
_EMPTY_VALLEY, _LEAST_SHARE_OF_DRAWS = 0.1, 0.02


class PosteriorPeaks(NamedTuple):
    """The highest comes first."""

    places: FloatArray  # (peak, parameter)
    curvatures: FloatArray  # (peak, parameter, parameter)
    weights: FloatArray  # by Laplace's approximation, beside the heaviest's

    def unvisited(self, draws: FloatArray) -> FloatArray:
        """The places of the heavy peaks that no draw comes near. A lone peak is where the walkers began."""
        offsets = draws[np.newaxis] - self.places[:, np.newaxis]
        nearest = np.einsum("pdi,pij,pdj->pd", offsets, self.curvatures, offsets, optimize=True).min(axis=1)
        is_missed = (nearest > 2 * draws.shape[1] + 10) & (self.weights > _WEIGHT_TO_VISIT)
        return self.places[is_missed & (len(self.places) > 1)]

    def flags(self, draws: FloatArray, names: Sequence[str]) -> dict[str, str]:
        """Peaks on one curved ridge have draws between them, and are no cause for a flag."""
        for first, second in combinations(self.places, 2):
            step = (second - first) / draws.var(axis=0)
            along = (draws - first) @ step / ((second - first) @ step)
            near, valley, far = np.histogram(along, [-np.inf, 1 / 3, 2 / 3, np.inf])[0] / len(draws)
            if min(near, far) > max(valley / _EMPTY_VALLEY, _LEAST_SHARE_OF_DRAWS):
                axis = int(np.argmax(step * (second - first)))
                meaning = (
                    f"The posterior has separate peaks: {near:.0%} of it lies near {names[axis]} = "
                    f"{first[axis]:.3g}, and {far:.0%} near {second[axis]:.3g}. The intervals span both, "
                    "and a median may lie between them. To quote one, narrow that prior."
                )
                return {"several peaks": meaning}
        return {}


def find_peaks(likelihood: Likelihood, ranks: RankGroup, rng: np.random.Generator) -> PosteriorPeaks:
    """The best fit, and where descents from far away end, if a valley parts that from the other peaks."""
    places, rough = [optimise(likelihood, ranks, rng)], residual_function(likelihood, softened=True)
    ends = np.array(distribute(ranks, descend_roughly, _far_starts(likelihood, places[0], rng)))
    best_chi2, *chi2 = np.sum(rough(np.vstack([places[0], ends])) ** 2, axis=1)
    for number in np.argsort(chi2, kind="stable"):
        is_hopeful = chi2[number] < best_chi2 + _HOPELESS_CHI2 and len(places) < _MOST_PEAKS
        if is_hopeful and _is_apart(likelihood, ends[number], places):
            peak = descend(residual_function(likelihood), ends[number], likelihood.prior, 1e-5)
            if _is_apart(likelihood, peak, places):
                places.append(peak)
    heights = likelihood.for_best_fit().log_posterior(np.array(places))
    peaks = np.array(places)[np.argsort(-heights, kind="stable")]
    curvatures = np.array([curvature(likelihood, peak) for peak in peaks])
    log_weights = _log_weights(likelihood, peaks, curvatures)
    weights = np.exp(log_weights - log_weights.max()) if len(peaks) > 1 else np.ones(1)
    kept = (weights > _LEAST_WEIGHT) | (np.arange(len(peaks)) == 0)
    return PosteriorPeaks(peaks[kept], curvatures[kept], weights[kept])


def _far_starts(likelihood: Likelihood, best: FloatArray, rng: np.random.Generator) -> list[FloatArray]:
    """Among the better draws from the prior, each is the farthest from the best fit and the others."""
    prior, rough = likelihood.prior, residual_function(likelihood, softened=True)
    candidates = alike_for_all(likelihood, prior.draw(CANDIDATES, rng))
    good = candidates[
        np.argsort(np.sum(rough(candidates) ** 2, axis=1))[: int(_GOOD_SHARE_OF_CANDIDATES * CANDIDATES)]
    ]
    starts, distance = [best], np.full(len(good), np.inf)
    for _ in range(_FURTHER_STARTS):
        distance = np.minimum(distance, np.linalg.norm((good - starts[-1]) / candidates.std(axis=0), axis=1))
        starts.append(good[np.argmax(distance)])
    return starts[1:]


def _is_apart(likelihood: Likelihood, point: FloatArray, peaks: Sequence[FloatArray]) -> bool:
    """Whether the straight way from it to each of the peaks goes down before it goes up."""
    fractions = np.linspace(0, 1, 9)[:, np.newaxis]
    for peak in peaks:
        along = likelihood.for_best_fit().log_posterior(point + fractions * (peak - point))
        if not along.min() < min(along[0], along[-1]) - _VALLEY_DEPTH:
            return False
    return True


def cloud_in_peaks(
    likelihood: Likelihood, peaks: PosteriorPeaks, count: int, ranks: RankGroup, rng: np.random.Generator
) -> FloatArray:
    """Places for walkers to start: round each peak, and round points along the ridges that run from them.

    Where a parameter ceases to matter a wide plateau opens. It may hold most of the posterior, and walkers
    from the peak would take long to find it.
    """
    anchors = alike_for_all(likelihood, likelihood.prior.draw(_ANCHORS + len(likelihood.prior.free), rng))
    anchors = anchors[np.isfinite(residual_function(likelihood, softened=True)(anchors)).all(axis=1)]
    places = np.vstack([peaks.places, *distribute(ranks, _descend_on_a_leash, list(anchors))])
    log_weights = _log_weights(likelihood, places, np.array([curvature(likelihood, at) for at in places]))
    is_kept = log_weights > log_weights.max() + np.log(_LEAST_WEIGHT)
    is_kept[: len(peaks.places)] = True
    each = -(-count // is_kept.sum())
    work = [
        (place, each, stream) for place, stream in zip(places[is_kept], rng.spawn(len(places)), strict=False)
    ]
    return np.stack(distribute(ranks, _cloud, work), axis=1).reshape(each * len(work), -1)[:count]


def _descend_on_a_leash(likelihood: Likelihood, anchor: FloatArray) -> FloatArray:
    """A weak pull keeps it near the anchor in whatever the data leave loose."""
    prior, rough = likelihood.prior, residual_function(likelihood, softened=True)
    leash = _LEASH * (prior.upper - prior.lower)
    return descend(lambda free: np.hstack([rough(free), (free - anchor) / leash]), anchor, prior, 1e-2)


def _cloud(likelihood: Likelihood, work: tuple[FloatArray, int, np.random.Generator]) -> FloatArray:
    return starting_cloud(likelihood, *work)


def _log_weights(likelihood: Likelihood, places: FloatArray, curvatures: FloatArray) -> FloatArray:
    """Of the posterior near each place, by Laplace's approximation."""
    return likelihood.log_posterior(places) - np.linalg.slogdet(curvatures)[1] / 2
