"""Run walkers from the best fit until they have converged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mpihod.arrays import FloatArray, random_stream
from mpihod.inference.diagnostics import effective_sample_size, split_r_hat
from mpihod.inference.likelihood import Likelihood
from mpihod.inference.metropolis import updates_per_step
from mpihod.inference.optimise import optimise, starting_cloud
from mpihod.inference.ranks import Pool, RankGroup, SingleRank, distribute
from mpihod.inference.settings import SamplerSettings
from mpihod.inference.transport import Transport, learn_transport
from mpihod.inference.zeus_steps import Run, Steps, take_steps

# Burn-in's stages, as (temperature, sweeps). The map is learnt afresh after each. The hot ones
# let walkers find the plateaus, wide but low, that open where a parameter ceases to matter.
_BURN_IN = ((6, 5), (4, 6), (2.5, 6), (1.5, 6), (1, 10))
_FIRST_CHECK_SWEEPS = 25
_TRAINING_POINTS, _KEPT_FOR_TRAINING = 2500, 400
_RUN_STEPS = 50
_SWEEP_STEPS_WITH_METROPOLIS = 4


@dataclass(frozen=True)
class Chain:
    """All of a sampler's state. Random numbers follow from the step, so none need be kept."""

    optimum: FloatArray
    walkers: FloatArray  # (ensemble, walker, parameter)
    scales: FloatArray  # of each ensemble's steps, which zeus tunes
    transport: Transport
    positions: FloatArray  # (step, walker of any ensemble, parameter), since the map last changed
    log_posterior: FloatArray
    earlier: FloatArray  # some points of the stage before, so that the map does not forget rare regions
    stage: int = 0
    steps: int = 0  # burn-in included
    next_check: int = 0
    likelihood_calls: int = 0
    ess: float = 0.0
    r_hat: float = np.inf
    converged: bool = False
    finished: bool = False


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


def _updates(likelihood: Likelihood, settings: SamplerSettings) -> int:
    if settings.method != "transport":
        return 0
    return updates_per_step(len(likelihood.prior.free), len(likelihood.parameters.tracers))


def _sweep_steps(likelihood: Likelihood, settings: SamplerSettings) -> int:
    """The steps in which a walker moves along every axis, and the unit in which lengths are set."""
    return _SWEEP_STEPS_WITH_METROPOLIS if _updates(likelihood, settings) else len(likelihood.prior.free)


def _stage_steps(stage: int, likelihood: Likelihood, settings: SamplerSettings, steps_taken: int) -> int:
    sweep = _sweep_steps(likelihood, settings)
    if stage < len(_BURN_IN):
        return max(1, min(_BURN_IN[stage][1] * max(sweep, 4), settings.max_steps // (2 * len(_BURN_IN))))
    return min(_FIRST_CHECK_SWEEPS * sweep, settings.max_steps - steps_taken)


def _start(
    likelihood: Likelihood, settings: SamplerSettings, ranks: RankGroup, rng: np.random.Generator
) -> Chain:
    prior = likelihood.prior
    parameters = len(prior.free)
    walkers = settings.walkers or max(48, 2 * parameters)
    everyone = settings.ensembles * walkers
    optimum = optimise(likelihood, ranks, rng)
    cloud = starting_cloud(likelihood, optimum, max(everyone, 8 * parameters), rng)
    return Chain(
        optimum=optimum,
        walkers=cloud[:everyone].reshape(settings.ensembles, walkers, parameters),
        scales=np.ones(settings.ensembles),
        transport=learn_transport(cloud, prior.lower, prior.upper, independent=1),
        positions=np.zeros((0, everyone, parameters)),
        log_posterior=np.zeros((0, everyone)),
        earlier=cloud[:0],
        next_check=_stage_steps(0, likelihood, settings, 0),
    )


def _review(
    chain: Chain, likelihood: Likelihood, settings: SamplerSettings, rng: np.random.Generator
) -> Chain:
    """Stop, carry on, or learn a better map from the steps so far and count those as burn-in."""
    length = len(chain.positions)
    if chain.stage < len(_BURN_IN):
        return _next_stage(chain, likelihood, settings, rng)
    ess, r_hat = (
        float(effective_sample_size(chain.positions).min()),
        float(split_r_hat(chain.positions).max()),
    )
    converged = ess >= settings.min_ess and r_hat < settings.max_r_hat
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
    points = rng.permutation(relaxed[:, free].reshape(-1, parameters))[:_TRAINING_POINTS]
    independent = len(free) * (1 + len(relaxed) / _sweep_steps(likelihood, settings))
    prior, transport = likelihood.prior, chain.transport
    if len(points) > 8 * parameters:
        transport = learn_transport(np.vstack([points, chain.earlier]), prior.lower, prior.upper, independent)
    return replace(
        chain,
        walkers=walkers.reshape(chain.walkers.shape),
        transport=transport,
        positions=chain.positions[:0],
        log_posterior=chain.log_posterior[:0],
        earlier=points[:_KEPT_FOR_TRAINING],
        stage=chain.stage + 1,
        next_check=_stage_steps(chain.stage + 1, likelihood, settings, chain.steps),
    )
