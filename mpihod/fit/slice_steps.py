"""A run of zeus steps."""

import logging
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.fit.transport import Transport, to_parameters, to_straight

_SLICE_WIDTH = 7.0  # in the straightened posterior's standard deviations


class _AxisMove:
    """A zeus move along each axis in turn. Were the axes independent, one sweep would forget the start."""

    def __init__(self, first_step: int) -> None:
        self._half_steps = 2 * first_step

    def get_direction(self, others: FloatArray, scale: float) -> tuple[FloatArray, bool]:
        directions = np.zeros_like(others)
        directions[:, self._half_steps // 2 % others.shape[1]] = scale
        self._half_steps += 1
        return directions, False


def take_steps(
    log_posterior: Callable[[FloatArray], FloatArray],
    transport: Transport,
    start: FloatArray,
    steps: range,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray, int]:
    """The walkers' parameters and log posteriors after each step, and the number of likelihood calls.

    The result depends on the arguments alone, so a chain resumes exactly from any run's end.
    """
    calls = 0

    def log_density(straight: FloatArray) -> FloatArray:
        nonlocal calls
        calls += len(straight)
        parameters, log_jacobian = to_parameters(transport, straight)
        return log_posterior(parameters) + log_jacobian

    with _borrowed_globals(rng):
        import zeus

        # The slice's width is known here, so maxsteps=1 spares zeus the search for it.
        sampler = zeus.EnsembleSampler(
            *start.shape, log_density, moves=[_AxisMove(steps.start)], mu=_SLICE_WIDTH, tune=False, maxsteps=1,
            vectorize=True, verbose=False, check_walkers=False,
        )  # fmt: skip
        # zeus's own method would unpack every result, one walker at a time, in search of blobs.
        sampler.compute_log_prob = lambda straight: (log_density(straight), None)
        sampler.run_mcmc(to_straight(transport, start), len(steps), progress=False)
    straight = sampler.get_chain()
    parameters, log_jacobian = to_parameters(transport, straight.reshape(-1, start.shape[1]))
    return (
        parameters.reshape(straight.shape),
        sampler.get_log_prob() - log_jacobian.reshape(len(steps), -1),
        calls,
    )


@contextmanager
def _borrowed_globals(rng: np.random.Generator) -> Iterator[None]:
    """zeus draws from both global generators and strips the root logger. Seed those, then put all back."""
    root = logging.getLogger()
    handlers, level, numpy_state, python_state = (
        root.handlers[:],
        root.level,
        np.random.get_state(),
        random.getstate(),
    )
    np.random.seed(rng.integers(2**32, size=4))
    random.seed(int(rng.integers(2**63)))
    try:
        yield
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)
        np.random.set_state(numpy_state)
        random.setstate(python_state)
