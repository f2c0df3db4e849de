"""A covariance from fewer samples than it has rows, steadied by a target with few parameters."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize

from mpihod.arrays import FloatArray

_INTENSITIES = np.geomspace(1e-3, 1, 120)


def best_target(
    sample: FloatArray, target_at: Callable[[FloatArray], FloatArray], start: FloatArray
) -> FloatArray:
    """The target under which the samples are likeliest. Its parameters stay within e^±5 of `start`."""

    def deviance(logs: FloatArray) -> float:
        target = target_at(start * np.exp(logs))
        return np.linalg.slogdet(target)[1] + np.trace(np.linalg.solve(target, sample))

    found = minimize(deviance, np.zeros(len(start)), bounds=[(-5, 5)] * len(start), tol=1e-6)
    return target_at(start * np.exp(found.x))


def shrink(sample: FloatArray, target: FloatArray, samples: int) -> tuple[FloatArray, float]:
    """c [(1 − λ) sample + λ target], with the λ and c that best predict a left-out sample; and 1 − λ.

    Leaving one out is a change of rank one, so its χ² and the determinant follow from its leverage. That is
    averaged over the samples, as in generalised cross-validation. At λ = 0, c is close to Hartlap's factor.
    """
    spectrum = np.maximum(eigh(sample, target, eigvals_only=True), 0)
    intensity, rank = _INTENSITIES[:, np.newaxis], samples - 1
    spectrum[:-rank] = 0  # bootstraps of few patches only seem to span more directions than those
    mixed = (1 - intensity) * spectrum + intensity
    chi2_kept = np.sum(spectrum / mixed, axis=1)
    unlevered = 1 - (1 - _INTENSITIES) * chi2_kept / rank
    scale = chi2_kept / unlevered / len(sample)
    best = np.argmin(len(sample) * np.log(scale) + np.log(mixed).sum(axis=1) + np.log(unlevered))
    blend = (1 - _INTENSITIES[best]) * sample + _INTENSITIES[best] * target
    return max(scale[best], 1) * blend, float(1 - _INTENSITIES[best])
