"""Errors that follow a model, with sizes that are fitted to the measured errors of several samples at once.

The error that patches give one point is noisy, and is high where the point itself is. Samples of one field
scatter almost as one, so a joint fit would take that noise for real differences between them.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from mpihod.arrays import FloatArray
from mpihod.inference.joint_covariance import TargetErrors, measured_errors
from mpihod.statistics.data_vector import Block, BlockKey, DataVector
from mpihod.survey.tracer import Tracer

_FAINTEST_TERM = 1e-6  # of the shot noise. Between samples that share no volume, a power law is then left.
_BOUNDS = ((-7, 3), (-7, 3), (-2, 2))  # of the logarithms of the two sizes, and of the slope


class Expected(NamedTuple):
    """A model of one block. The two terms are without the integral constraint."""

    total: FloatArray
    one_halo: FloatArray
    two_halo: FloatArray


def smooth_errors(
    data: DataVector, tracers: Mapping[str, Tracer], expected: Mapping[BlockKey, Expected]
) -> tuple[TargetErrors, FloatArray]:
    """The errors, and for each point the share of its own measured variance that its smooth one retains.

    Blocks that are not `expected` keep their measured errors.
    """
    (total, shot_noise), own_share = measured_errors(data), np.ones(len(data))
    alike = defaultdict(list)
    for block in data.blocks:
        if block.key in expected:
            alike[_volume_of(block, tracers)].append(block)
    for blocks in alike.values():
        places, models = data.places(one.key for one in blocks), [expected[one.key] for one in blocks]
        shot = np.concatenate([_shot_noise_at(*pair) for pair in zip(blocks, models, strict=True)])
        _, one_halo, two_halo = np.hstack(models)
        scales = np.concatenate([one.scales for one in blocks])
        total[places] = fitted_errors(total[places], shot, one_halo, two_halo, scales)
        shot_noise[places], own_share[places] = shot, min(len(_BOUNDS) / len(places), 1)
    return TargetErrors(total, shot_noise), own_share


def fitted_errors(
    measured: FloatArray, shot: FloatArray, one_halo: FloatArray, two_halo: FloatArray, scales: FloatArray
) -> FloatArray:
    """√[shot² + (a₁ one_halo + a₂ scale^γ two_halo)²], under which the measured errors are likeliest."""
    terms = np.abs([one_halo, two_halo]) + _FAINTEST_TERM * shot
    terms /= np.max(terms / measured, axis=1, keepdims=True)
    scales = scales / scales[np.argmax(terms[1] / measured)]

    def variance(fitted: FloatArray) -> FloatArray:
        return (
            shot**2 + (np.exp(fitted[0]) * terms[0] + np.exp(fitted[1]) * terms[1] * scales ** fitted[2]) ** 2
        )

    def deviance(fitted: FloatArray) -> float:
        ratio = measured**2 / variance(fitted)
        return float(np.sum(ratio - np.log(ratio)))

    return np.sqrt(variance(minimize(deviance, np.array([-1.0, 0, 0]), bounds=_BOUNDS, tol=1e-10).x))


def _volume_of(block: Block, tracers: Mapping[str, Tracer]) -> Hashable:
    """The same for blocks of one statistic whose samples fill one volume."""
    depths = frozenset(tracers[name].z_range or tracers[name].series for name in block.tracers)
    return block.statistic, depths, frozenset(part.name for part in block.fields)


def _shot_noise_at(block: Block, model: Expected) -> FloatArray:
    """Its variance grows with the pairs."""
    assert block.window and block.shot_noise is not None and block.values_of_errors is not None
    expected, counted = block.window.baseline + np.maximum([model.total, block.values_of_errors], 0)
    return block.shot_noise * np.sqrt(expected / counted)
