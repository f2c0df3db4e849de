"""Metropolis updates on the torus, for joint fits and those with many parameters.

A slice step tries points until every walker has moved, in ever smaller batches. These updates try one point
for each walker, in one full batch, and so cover several times the distance in the same time.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

from mpihod.arrays import FloatArray

_FEWEST_PARAMETERS = 10
_ANGLES = (0.2, 5.0)  # in radians. Those beyond a right angle, a third of all, count as one.
_EDGE = 1e-15


def updates_per_step(parameters: int, samples: int) -> int:
    """A batch has a fixed cost for each sample, so one sample with few parameters can afford slice steps."""
    return parameters if parameters >= _FEWEST_PARAMETERS or samples > 1 else 0


def metropolis_update(
    log_density: Callable[[FloatArray], FloatArray],
    torus: FloatArray,
    current: FloatArray,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """New points and log densities. Each walker tries a move along some of the axes.

    A point's normal quantiles are rotated towards fresh ones, which leaves a uniform density as it is. A
    right angle is a leap to anywhere, and is often accepted where the map is good. A small angle is a short
    move even in the tails, which the torus squeezes, and so frees a walker where the map is poor.
    """
    walkers, axes = torus.shape
    moving = rng.random(torus.shape).argsort(axis=1) <= rng.integers(axes, size=(walkers, 1))
    least, most = np.log(_ANGLES)
    angle = np.minimum(np.exp(rng.uniform(least, most, (walkers, 1))), np.pi / 2)
    quantiles = ndtri(np.clip(torus % 1, _EDGE, 1 - _EDGE))
    rotated = np.cos(angle) * quantiles + np.sin(angle) * rng.standard_normal(torus.shape)
    trial = np.where(moving, ndtr(rotated), torus)
    proposed = log_density(trial)
    accepted = proposed > current - rng.exponential(size=walkers)
    return np.where(accepted[:, np.newaxis], trial, torus), np.where(accepted, proposed, current)
