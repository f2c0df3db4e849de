"""A run of slice-sampling steps. This is the one module that uses zeus."""

import logging
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.inference.metropolis import metropolis_update
from mpihod.inference.settings import SamplingMethod
from mpihod.inference.transport import Transport, to_parameters, to_torus

LogDensity = Callable[[FloatArray], FloatArray]

_AXES_IN_A_BLOCK = 5
_STEPS_PER_SLICE = 4  # where Metropolis updates do most of the work
_MOST_EXPANSIONS = 100  # of one slice. Two walkers at one point give a direction that never leaves it.


@dataclass(frozen=True)
class Run:
    method: SamplingMethod
    transport: Transport
    updates: int  # Metropolis updates in each step
    scale: float  # zeus's μ, the length of a step in units of the distance between two walkers
    start: FloatArray
    steps: range
    temperature: float
    is_burn_in: bool
    rng: np.random.Generator


class Steps(NamedTuple):
    positions: FloatArray  # (step, walker, parameter)
    log_posterior: FloatArray  # over the temperature
    scale: float
    likelihood_calls: int


class _TorusMove:
    """A zeus move that takes turns along all axes, a few, and one.

    Where the map is good, a step along all axes lands anywhere in the posterior at the first try. Steps along
    fewer axes still work where it is poor.
    """

    def __init__(self, first_step: int, rng: np.random.Generator) -> None:
        self._half_steps, self._rng = 2 * first_step, rng

    def get_direction(self, others: FloatArray, _scale: float) -> tuple[FloatArray, bool]:
        walkers, axes = others.shape
        turn, phase = divmod(self._half_steps // 2, 3)
        self._half_steps += 1
        if phase == 2:
            return np.eye(axes)[np.full(walkers, turn % axes)], False
        moving = 1 if phase == 0 else self._rng.permutation(axes) < _AXES_IN_A_BLOCK
        return self._rng.standard_normal((walkers, axes)) * moving, False


def take_steps(log_posterior: LogDensity, run: Run) -> Steps:
    """The result depends on the arguments alone, so a chain resumes exactly from any run's end."""
    calls = 0

    def tempered(parameters: FloatArray) -> FloatArray:
        nonlocal calls
        calls += len(parameters)
        return log_posterior(parameters) / run.temperature

    with _borrowed_globals(run.rng):
        found = (_on_torus if run.method == "transport" else _in_parameters)(tempered, run)
    return Steps(*found, calls)


def _in_parameters(log_density: LogDensity, run: Run) -> tuple[FloatArray, FloatArray, float]:
    """zeus's own differential move and tuning (Karamanis & Beutler 2021)."""
    sampler = _sampler(log_density, run, mu=run.scale, tune=run.is_burn_in, maxsteps=_MOST_EXPANSIONS)
    sampler.run_mcmc(run.start, len(run.steps), progress=False)
    return sampler.get_chain(), sampler.get_log_prob(), float(sampler.scale_factor[-1])


def _on_torus(log_density: LogDensity, run: Run) -> tuple[FloatArray, FloatArray, float]:
    def log_density_on_torus(torus: FloatArray) -> FloatArray:
        parameters, log_jacobian = to_parameters(run.transport, torus)
        return log_density(parameters) + log_jacobian

    # One turn of the torus holds every slice, so there is no scale to tune, and no end to search for.
    slices_so_far = run.steps.start // _STEPS_PER_SLICE if run.updates else run.steps.start
    start, move = to_torus(run.transport, run.start), _TorusMove(slices_so_far, run.rng)
    sampler = _sampler(log_density_on_torus, run, moves=[move], tune=False, maxsteps=1)
    if run.updates:
        points, current = start, log_density_on_torus(start)
        torus, on_torus = np.empty((len(run.steps), *start.shape)), np.empty((len(run.steps), len(start)))
        for row, step in enumerate(run.steps):
            for _ in range(run.updates):
                points, current = metropolis_update(log_density_on_torus, points, current, run.rng)
            if (step + 1) % _STEPS_PER_SLICE == 0:
                ((points, current, _),) = sampler.sample(points, log_prob0=current, progress=False)
            torus[row], on_torus[row] = points, current
    else:
        sampler.run_mcmc(start, len(run.steps), progress=False)
        torus, on_torus = sampler.get_chain(), sampler.get_log_prob()
    parameters, log_jacobian = to_parameters(run.transport, torus.reshape(-1, start.shape[1]))
    log_posterior = on_torus - log_jacobian.reshape(len(run.steps), -1)
    return parameters.reshape(torus.shape), log_posterior, run.scale


def _sampler(log_density: LogDensity, run: Run, **options: Any) -> Any:
    import zeus

    class BatchSampler(zeus.EnsembleSampler):
        def compute_log_prob(self, coords: FloatArray) -> tuple[FloatArray, None]:
            """The base class searches each result for blobs, and prints a traceback for an InputError."""
            return log_density(coords), None

    return BatchSampler(*run.start.shape, log_density, verbose=False, check_walkers=False, **options)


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
