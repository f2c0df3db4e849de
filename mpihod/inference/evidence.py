"""The evidence Z = ∫ likelihood × prior, by which models of the same data are compared."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from mpihod.arrays import FloatArray
from mpihod.inference.diagnostics import effective_sample_size
from mpihod.inference.gaussian import GaussianCore
from mpihod.inference.likelihood import Likelihood
from mpihod.inference.prior_mass import gaussian_ends, share_left
from mpihod.inference.ranks import RankGroup, distribute
from mpihod.inference.sampler import Chain
from mpihod.inference.transport import Transport, to_parameters, to_torus

_SHARE_OF_CALLS = 0.02  # of the sampler's, for the integral over the posterior and for that over the prior
_FEWEST_DRAWS, _MOST_DRAWS = 200, 20_000
_BATCH, _BRIDGE_ITERATIONS, _REPEATS = 500, 100, 8


class LogIntegral(NamedTuple):
    value: float
    error: float


def log_evidence(
    likelihood: Likelihood, chain: Chain, ranks: RankGroup, rng: np.random.Generator
) -> LogIntegral | None:
    """None if the draws miss the posterior or the prior's allowed region altogether."""
    draws = int(np.clip(_SHARE_OF_CALLS * chain.likelihood_calls, _FEWEST_DRAWS, _MOST_DRAWS))
    posterior = _over_posterior(likelihood, chain, draws, ranks, rng)
    prior = _over_prior(likelihood, draws, ranks, rng)
    if not (posterior and prior):
        return None
    return LogIntegral(
        posterior.value - prior.value + log_likelihood_constant(likelihood.core),
        float(np.hypot(posterior.error, prior.error)),
    )


def log_likelihood_constant(core: GaussianCore) -> float:
    """What the core leaves out of its Gaussian and Student densities, because no parameter changes it."""
    nu = core.student_nu
    student = int(core.is_student.sum()) if nu else 0
    constant = np.linalg.slogdet(core.whitening)[1] - (len(core.data) - student) / 2 * np.log(2 * np.pi)
    if student:
        constant += gammaln((nu + student) / 2) - gammaln(nu / 2) - student / 2 * np.log(nu * np.pi)
    return float(constant)


def _over_posterior(
    likelihood: Likelihood, chain: Chain, draws: int, ranks: RankGroup, rng: np.random.Generator
) -> LogIntegral | None:
    """Bridge sampling (Meng & Wong 1996) between the chain and even draws on the torus of its map.

    The map was learnt before the chain began. The error is that of Frühwirth-Schnatter (2004).
    """
    (steps, walkers, parameters), transport = chain.positions.shape, chain.transport
    proposed, log_jacobian = to_parameters(transport, rng.random((draws, parameters)))
    batches = np.array_split(proposed, 1 + draws // _BATCH)
    of_draws = np.concatenate(distribute(ranks, _log_posterior, batches)) + log_jacobian
    if steps < 4 or not np.isfinite(of_draws).any():
        return None
    thinned = slice(None, None, max(1, min(steps * walkers // _MOST_DRAWS, steps // 4)))
    of_chain = chain.log_posterior[thinned] + _log_jacobian(transport, chain.positions[thinned])
    log_odds = np.log(min(chain.ess, of_chain.size) / draws)  # of the independent points in the two sets
    log_integral = float(np.median(of_chain))
    for _ in range(_BRIDGE_ITERATIONS):
        from_draws = of_draws - log_integral - np.logaddexp(log_odds + of_draws - log_integral, 0)
        from_chain = -np.logaddexp(log_odds + of_chain - log_integral, 0)
        change = logsumexp(from_draws) - logsumexp(from_chain) + np.log(of_chain.size / draws)
        log_integral += float(change)
        if abs(change) < 1e-4:
            break
    first, second = (np.exp(one - one.max()) for one in (from_draws, from_chain))
    independent = effective_sample_size(second[..., np.newaxis]).item()
    variance = first.var() / first.mean() ** 2 / draws + second.var() / second.mean() ** 2 / independent
    return LogIntegral(log_integral + float(np.log(transport.width).sum()), float(np.sqrt(variance)))


def _log_posterior(likelihood: Likelihood, free: FloatArray) -> FloatArray:
    return likelihood.log_posterior(free)


def _log_jacobian(transport: Transport, positions: FloatArray) -> FloatArray:
    torus = to_torus(transport, positions.reshape(-1, positions.shape[-1]))
    return to_parameters(transport, torus)[1].reshape(positions.shape[:-1])


def _over_prior(
    likelihood: Likelihood, draws: int, ranks: RankGroup, rng: np.random.Generator
) -> LogIntegral | None:
    """∫ prior: that of each parameter's own, times the share that the factors between them leave."""
    prior, pairs = likelihood.prior, len(likelihood.nested)
    widths, (below, above) = prior.upper - prior.lower, gaussian_ends(prior)
    widths[prior.gaussian] = np.sqrt(2 * np.pi) * prior.sigma[prior.gaussian] * (above - below)
    count = max(draws // (_REPEATS * pairs), _FEWEST_DRAWS) if pairs else _MOST_DRAWS // _REPEATS
    shares = np.array(distribute(ranks, share_left, [(count, one) for one in rng.spawn(_REPEATS)]))
    if not shares.any():
        return None
    error = shares.std(ddof=1) / shares.mean() / np.sqrt(_REPEATS)
    return LogIntegral(float(np.log(widths).sum() + np.log(shares.mean())), float(error))
