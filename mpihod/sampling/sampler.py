"""Run zeus's ensemble of walkers from the best fit until they have converged. No other module uses zeus.

A slice step tries points until every walker has moved, in ever smaller batches, and each batch of a joint fit
has a fixed cost for every sample. So a large joint fit also takes Metropolis updates, which try one point for
each walker in one full batch. That is twice as fast with 9 parameters, and 10 times with 15.
"""

import logging
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from mpihod.core.arrays import FloatArray, random_stream
from mpihod.core.workers import Pool, RankGroup, SingleRank, distribute
from mpihod.likelihood.likelihood import Likelihood
from mpihod.likelihood.settings import SamplerSettings, SamplingMethod
from mpihod.sampling.diagnostics import effective_sample_size, split_r_hat
from mpihod.sampling.peaks import PosteriorPeaks, cloud_in_peaks, find_peaks
from mpihod.sampling.transport import Transport, learn_transport, to_parameters, to_torus

_FEWEST_PARAMETERS = 7  # of a joint fit that takes Metropolis updates
_ANGLES = (0.3, 50.0)  # in radians. Those beyond a right angle, two thirds of all, count as one.
_EDGE = 1e-15


def metropolis_update(
    log_density: Callable[[FloatArray], FloatArray],
    torus: FloatArray,
    current: FloatArray,
    influence: FloatArray,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """New points and log densities. Each walker tries a move along a few axes, chosen by their influence.

    A point's normal quantiles are rotated towards fresh ones, which leaves a uniform density as it is. A
    right angle is a leap to anywhere, and is often accepted where the map is good. A small angle is a short
    move even in the tails, which the torus squeezes, and so frees a walker where the map is poor.
    """
    walkers, axes = torus.shape
    turn = (rng.exponential(size=torus.shape) / influence).argsort(axis=1).argsort(axis=1)
    moving = turn + 1 <= (axes + 1) ** rng.random((walkers, 1))
    least, most = np.log(_ANGLES)
    angle = np.minimum(np.exp(rng.uniform(least, most, (walkers, 1))), np.pi / 2)
    quantiles = ndtri(np.clip(torus % 1, _EDGE, 1 - _EDGE))
    rotated = np.cos(angle) * quantiles + np.sin(angle) * rng.standard_normal(torus.shape)
    trial = np.where(moving, ndtr(rotated), torus)
    proposed = log_density(trial)
    accepted = proposed > current - rng.exponential(size=walkers)
    return np.where(accepted[:, np.newaxis], trial, torus), np.where(accepted, proposed, current)


LogDensity = Callable[[FloatArray], FloatArray]


_TORUS_SCALE = 2.0  # zeus's μ. Lines are then a turn or two long.
_ENDS_A_SLICE = 1e10  # a log density that is accepted at once, and to which a random height still adds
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


def take_steps(log_posterior: LogDensity, run: Run) -> Steps:
    """The result depends on the arguments alone, so a chain resumes exactly from any run's end."""
    calls, faults = 0, list[Exception]()

    def tempered(parameters: FloatArray) -> FloatArray:
        """zeus prints a traceback for any error, so one is held back until it has finished."""
        nonlocal calls
        calls += len(parameters)
        if not faults:
            try:
                return log_posterior(parameters) / run.temperature
            except Exception as error:
                faults.append(error)
        return np.full(len(parameters), _ENDS_A_SLICE)

    with _borrowed_globals(run.rng):
        steps = (_on_torus if run.method == "transport" else _in_parameters)(tempered, run)
    if faults:
        raise faults[0]
    return Steps(*steps, calls)


def _in_parameters(log_density: LogDensity, run: Run) -> tuple[FloatArray, FloatArray, float]:
    """zeus as it comes, with its own tuning (Karamanis & Beutler 2021)."""
    sampler = _sampler(log_density, run, mu=run.scale, tune=run.is_burn_in, maxsteps=_MOST_EXPANSIONS)
    sampler.run_mcmc(run.start, len(run.steps), progress=False)
    return sampler.get_chain(), sampler.get_log_prob(), float(sampler.scale_factor[-1])


def _sampler(log_density: LogDensity, run: Run, **options: Any) -> Any:
    import zeus

    return zeus.EnsembleSampler(
        *run.start.shape, log_density, vectorize=True, verbose=False, check_walkers=False, **options
    )


def _on_torus(log_density: LogDensity, run: Run) -> tuple[FloatArray, FloatArray, float]:
    """zeus's differential move, in the transported variables.

    The walkers fill the torus, so a line between two of them already spans it. There is no scale to tune,
    and no end of a slice to search for. Where the map is good, the first try lands anywhere in the posterior.
    """
    from zeus.moves import DifferentialMove

    def log_density_on_torus(torus: FloatArray) -> FloatArray:
        parameters, log_jacobian = to_parameters(run.transport, torus)
        return log_density(parameters) + log_jacobian

    move = DifferentialMove(tune=False, mu0=_TORUS_SCALE)
    sampler = _sampler(log_density_on_torus, run, moves=move, tune=False, maxsteps=1)
    points = to_torus(run.transport, run.start)
    current = log_density_on_torus(points)
    torus, on_torus = np.empty((len(run.steps), *points.shape)), np.empty((len(run.steps), len(points)))
    for row, step in enumerate(run.steps):
        for _ in range(run.updates):
            points, current = metropolis_update(
                log_density_on_torus, points, current, run.transport.influence, run.rng
            )
        if not run.updates or (step + 1) % _STEPS_PER_SLICE == 0:
            # zeus does not know of the torus, and its lines would grow with every turn that walkers made.
            ((points, current, _),) = sampler.sample(points % 1, log_prob0=current, progress=False)
        torus[row], on_torus[row] = points, current
    parameters, log_jacobian = to_parameters(run.transport, torus.reshape(-1, points.shape[1]))
    log_posterior = on_torus - log_jacobian.reshape(len(run.steps), -1)
    return parameters.reshape(torus.shape), log_posterior, run.scale


@contextmanager
def _borrowed_globals(rng: np.random.Generator) -> Iterator[None]:
    """zeus draws from both global generators and strips the root logger. Seed those, then put all back."""
    import_module("zeus")  # first, for its libraries draw random numbers as they load
    root = logging.getLogger()
    handlers = root.handlers[:]
    level = root.level
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    np.random.seed(rng.integers(2**32, size=4))
    random.seed(int(rng.integers(2**63)))
    try:
        yield
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)
        np.random.set_state(numpy_state)
        random.setstate(python_state)


# Burn-in's stages, as (temperature, sweeps). The map is learnt afresh after each. The hot ones
# show it the far tails, in which a walker would otherwise stick.
_BURN_IN = ((4, 3), (2, 3), (1, 5), (1, 8))
_FIRST_CHECK_SWEEPS = 25
_CLOUD_PER_PARAMETER, _TRAINING_PER_STAGE, _MOST_TRAINING = 80, 2500, 8000
_RUN_STEPS = 50
_SWEEP_STEPS_WITH_METROPOLIS = 4


@dataclass(frozen=True)
class Chain:
    """All of a sampler's state. Random numbers follow from the step, so none need be kept."""

    peaks: PosteriorPeaks
    walkers: FloatArray  # (ensemble, walker, parameter)
    scales: FloatArray  # of each ensemble's steps, which zeus tunes
    transport: Transport
    positions: FloatArray  # (step, walker of any ensemble, parameter), since the map last changed
    log_posterior: FloatArray
    earlier: FloatArray  # points of the start and of all stages so far, from which the map was learnt
    stage: int = 0
    steps: int = 0  # burn-in included
    next_check: int = 0
    likelihood_calls: int = 0
    ess: float = 0.0
    r_hat: float = np.inf
    converged: bool = False
    finished: bool = False

    @property
    def optimum(self) -> FloatArray:
        return self.peaks.places[0]

    @property
    def unvisited_peaks(self) -> FloatArray:
        return self.peaks.unvisited(self.positions.reshape(-1, self.positions.shape[2]))


def sample(
    likelihood: Likelihood,
    settings: SamplerSettings,
    seed: int,
    name: str,
    *,
    resume: Chain | None = None,
    ranks: RankGroup | None = None,
) -> Iterator[Chain]:
    """Yield the state after every few steps. The last one is `finished`, and any can be resumed from."""
    ranks = ranks or SingleRank(likelihood)
    wants_pool = (
        likelihood.is_slow and ranks.size > settings.ensembles if settings.pool == "auto" else settings.pool
    )
    # zeus ignores a pool when it is vectorised, and would send it single points. So the pool splits batches.
    pool = Pool(ranks, Likelihood.log_posterior) if wants_pool and ranks.size > 1 else None
    chain = resume or _start(likelihood, settings, ranks, random_stream(seed, name, "start"))
    yield chain
    while not chain.finished:
        steps = range(chain.steps, chain.steps + min(_RUN_STEPS, chain.next_check - len(chain.positions)))
        is_burn_in = chain.stage < len(_BURN_IN)
        runs = [
            Run(
                method=settings.method,
                transport=chain.transport,
                updates=_updates(likelihood, settings),
                scale=float(chain.scales[ensemble]),
                start=start,
                steps=steps,
                temperature=_BURN_IN[chain.stage][0] if is_burn_in else 1,
                is_burn_in=is_burn_in,
                rng=random_stream(seed, name, ensemble, steps.start),
            )
            for ensemble, start in enumerate(chain.walkers)
        ]
        results = [take_steps(pool, run) for run in runs] if pool else distribute(ranks, _run, runs)
        positions, log_posterior, scales, calls = zip(*results, strict=True)
        chain = replace(
            chain,
            scales=np.array(scales),
            walkers=np.array([run[-1] for run in positions]),
            positions=np.concatenate([chain.positions, np.hstack(positions)]),
            log_posterior=np.concatenate([chain.log_posterior, np.hstack(log_posterior)]),
            steps=steps.stop,
            likelihood_calls=chain.likelihood_calls + sum(calls),
        )
        if len(chain.positions) == chain.next_check:
            chain = _review(chain, likelihood, settings, random_stream(seed, name, "review", chain.steps))
        yield chain


def sample_to_the_end(likelihood: Likelihood, settings: SamplerSettings, seed: int, name: str) -> Chain:
    return next(chain for chain in sample(likelihood, settings, seed, name) if chain.finished)


def _run(likelihood: Likelihood, run: Run) -> Steps:
    return take_steps(likelihood.log_posterior, run)


def takes_metropolis_updates(parameters: int, samples: int) -> bool:
    return samples > 1 and parameters >= _FEWEST_PARAMETERS


def default_walkers(parameters: int, samples: int, settings: SamplerSettings) -> int:
    """R-hat asks each walker for about 50 effective samples, so every further one adds to the cost.

    Slices need more: they run between walkers, and their batches shrink.
    """
    if settings.method == "transport" and takes_metropolis_updates(parameters, samples):
        return max(32, parameters + parameters % 2)
    return max(48, 2 * parameters)


def _updates(likelihood: Likelihood, settings: SamplerSettings) -> int:
    """The Metropolis updates in each step."""
    parameters, samples = len(likelihood.prior.free), len(likelihood.parameters.tracers)
    return parameters * (settings.method == "transport" and takes_metropolis_updates(parameters, samples))


def _sweep_steps(likelihood: Likelihood, settings: SamplerSettings) -> int:
    """The steps in which a walker forgets much of where it was, and the unit in which lengths are set."""
    if _updates(likelihood, settings):
        return _SWEEP_STEPS_WITH_METROPOLIS
    parameters = len(likelihood.prior.free)
    return max(parameters - 2, 3) if settings.method == "transport" else max(parameters, 4)


def _stage_steps(stage: int, likelihood: Likelihood, settings: SamplerSettings, steps_taken: int) -> int:
    sweep = _sweep_steps(likelihood, settings)
    if stage < len(_BURN_IN):
        return max(1, min(_BURN_IN[stage][1] * sweep, settings.max_steps // (2 * len(_BURN_IN))))
    return min(_FIRST_CHECK_SWEEPS * sweep, settings.max_steps - steps_taken)


def _start(
    likelihood: Likelihood, settings: SamplerSettings, ranks: RankGroup, rng: np.random.Generator
) -> Chain:
    parameters = len(likelihood.prior.free)
    walkers = settings.walkers or default_walkers(parameters, len(likelihood.parameters.tracers), settings)
    everyone = settings.ensembles * walkers
    peaks = find_peaks(likelihood, ranks, rng)
    cloud = cloud_in_peaks(likelihood, peaks, max(everyone, _CLOUD_PER_PARAMETER * parameters), ranks, rng)
    return Chain(
        peaks=peaks,
        walkers=cloud[:everyone].reshape(settings.ensembles, walkers, parameters),
        scales=np.ones(settings.ensembles),
        transport=_learnt(cloud, likelihood, settings),
        positions=np.zeros((0, everyone, parameters)),
        log_posterior=np.zeros((0, everyone)),
        earlier=cloud,
        next_check=_stage_steps(0, likelihood, settings, 0),
    )


def _learnt(points: FloatArray, likelihood: Likelihood, settings: SamplerSettings) -> Transport:
    prior = likelihood.prior
    return learn_transport(points, prior.lower, prior.upper, len(points) / _sweep_steps(likelihood, settings))


def _review(
    chain: Chain, likelihood: Likelihood, settings: SamplerSettings, rng: np.random.Generator
) -> Chain:
    """Stop, carry on, or learn a better map from the steps so far and count those as burn-in."""
    length = len(chain.positions)
    if chain.stage < len(_BURN_IN):
        return _next_stage(chain, likelihood, settings, rng)
    ess = float(effective_sample_size(chain.positions).min())
    r_hat = float(split_r_hat(chain.positions).max())
    converged = ess >= settings.min_ess and r_hat < settings.max_r_hat and not len(chain.unvisited_peaks)
    chain = replace(chain, ess=ess, r_hat=r_hat, converged=converged)
    if converged or chain.steps >= settings.max_steps:
        return replace(chain, finished=True)
    to_mix = (r_hat**2 - 1) / (settings.max_r_hat**2 - 1)  # both fall as one over the length
    sweep = _sweep_steps(likelihood, settings)
    has_had_its_chance = length >= _FIRST_CHECK_SWEEPS * sweep * 2 ** (chain.stage - len(_BURN_IN))
    if to_mix > 2.5 and has_had_its_chance and chain.steps < settings.max_steps / 3:
        return _next_stage(chain, likelihood, settings, rng)
    more = int(length * np.clip(1.05 * max(to_mix, settings.min_ess / ess) - 1, 0.1, 0.6)) + 1
    return replace(chain, next_check=length + min(more, settings.max_steps - chain.steps))


def _next_stage(
    chain: Chain, likelihood: Likelihood, settings: SamplerSettings, rng: np.random.Generator
) -> Chain:
    length, everyone, parameters = chain.positions.shape
    relaxed = chain.positions[length // 4 :]
    # A walker that has stayed far below the others is stuck where the posterior has no weight.
    typical = chain.log_posterior[length // 4 :].mean(axis=0)
    free = np.flatnonzero(typical > np.median(typical) - 10 - np.sqrt(2 * parameters))
    walkers = relaxed[-1, rng.choice(free, everyone)]
    walkers[free] = relaxed[-1, free]
    points = rng.permutation(relaxed[:, free].reshape(-1, parameters))[:_TRAINING_PER_STAGE]
    points = rng.permutation(np.vstack([points, chain.earlier]))[:_MOST_TRAINING]
    return replace(
        chain,
        walkers=walkers.reshape(chain.walkers.shape),
        transport=_learnt(points, likelihood, settings),
        positions=chain.positions[:0],
        log_posterior=chain.log_posterior[:0],
        earlier=points,
        stage=chain.stage + 1,
        next_check=_stage_steps(chain.stage + 1, likelihood, settings, chain.steps),
    )
