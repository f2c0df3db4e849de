"""Model less data, allowing for errors that rise and fall with the data's own noise.

A resampled or Poisson error grows with the pairs that a bin happens to hold. A Gaussian likelihood so heeds
the bins that fell low, and in a small field puts the amplitude of w too low. A logarithm undoes that.
"""

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.statistics.data_vector import Block

GAUSSIAN_SCALE = 1e30  # at which the logarithm is linear
_LEAST_SIGNAL_SIGMAS = 2.0


def log_scales(block: Block, more_variance: FloatArray | float = 0) -> FloatArray:
    """The scale of each point's residual. Errors that the user gave are Gaussian.

    Shot noise has a variance V ∝ 1 + w or V ∝ n_g, and cosmic variance V ∝ w² or V ∝ n_g². A scale of
    1.5 V / V′ matches the quasi-likelihood of their sum to third order (Wedderburn 1974), which is unbiased
    for the mean.
    """
    if block.shot_noise is not None and block.window is None:
        return 1.5 * block.values / (2 - np.minimum(block.shot_noise / block.errors, 1) ** 2)
    if block.values_of_errors is None or block.shot_noise is None or block.window is None:
        return np.full(len(block.values), GAUSSIAN_SCALE)
    values, variance = np.maximum(block.values_of_errors, 0), block.errors**2 + more_variance
    shot = np.minimum(block.shot_noise**2, variance)
    signal = np.sqrt(values**2 + _LEAST_SIGNAL_SIGMAS**2 * variance)  # keeps the logarithm tame near zero
    return 1.5 * variance / (shot / (block.window.baseline + values) + 2 * (variance - shot) / signal)


def gentler(scales: FloatArray, rising_share: FloatArray) -> FloatArray:
    """The scales where only a share of each point's variance still rises with the point."""
    return np.minimum(scales / rising_share, GAUSSIAN_SCALE)


def residuals_of(model: FloatArray, data: FloatArray, scales: FloatArray) -> FloatArray:
    """Equal to model − data where that is small beside the scale, so the same covariance serves."""
    return scales * np.log1p(np.maximum((model - data) / scales, 1e-9 - 1))
