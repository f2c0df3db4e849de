"""Model less data, allowing for errors that rise and fall with the data's own noise.

A resampled or Poisson error grows with the pairs that a bin happens to hold. A Gaussian likelihood so heeds the
bins that fell low, and in a small field puts the amplitude of w too low. The error of ln(1 + w) varies far
less, so residuals are taken in that.
"""

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.fit.target import Target
from mpihod.job.model import LikelihoodForm

_GAUSSIAN = 1e30  # a scale at which the logarithm is linear


def residual_scales(target: Target, form: LikelihoodForm) -> FloatArray:
    """For each of `target.data`: the 1 + w or n_g at which its error holds. Given errors are Gaussian."""
    measurement, angles = target.measurement, target.kept.sum()
    scales = np.full(len(target.data), _GAUSSIAN)
    if form == "lognormal" and measurement.w_of_errors is not None:
        scales[:angles] = np.maximum(1 + measurement.w_of_errors[target.kept], 0.1)
    if form == "lognormal" and measurement.n_g_is_counted:
        scales[angles:] = measurement.n_g
    return scales


def residuals_of(model: FloatArray, data: FloatArray, scales: FloatArray) -> FloatArray:
    """Equal to model − data where that is small beside the scale, so the same covariance serves."""
    return scales * np.log1p(np.maximum((model - data) / scales, 1e-9 - 1))
