"""The evidence Z = ∫ likelihood × prior, by which models of the same data are compared."""

from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp, ndtr, ndtri

from mpihod.core.arrays import BoolArray, FloatArray
from mpihod.core.workers import RankGroup, distribute
from mpihod.likelihood.gaussian import GaussianCore
from mpihod.likelihood.likelihood import Likelihood
from mpihod.likelihood.occupation_priors import log_satellite_fraction
from mpihod.likelihood.priors import Prior
from mpihod.sampling.diagnostics import effective_sample_size
from mpihod.sampling.sampler import Chain
from mpihod.sampling.transport import Transport, to_parameters, to_torus


def gaussian_ends(prior: Prior) -> FloatArray:
    """The cumulative probabilities at the bounds of each Gaussian."""
    return ndtr(prior.pulls(np.array([prior.lower, prior.upper])))


class _Draws:
    """Draws of the free parameters, on which the prior's further factors are imposed one by one.

    After each factor, draws that it favours replace the others, in the parameters that factors have joined so
    far. `share` is the mean of the product of the factors.
    """

    def __init__(self, prior: Prior, count: int, rng: np.random.Generator) -> None:
        even = rng.random((count, len(prior.free)))
        below, above = gaussian_ends(prior)
        gaussian = prior.gaussian
        self.free = prior.lower + even * (prior.upper - prior.lower)
        self.free[:, gaussian] = prior.mean[gaussian] + prior.sigma[gaussian] * ndtri(
            below + even[:, gaussian] * (above - below)
        )
        self.share, self._prior, self._rng, self._group = 1.0, prior, rng, np.arange(len(prior.free))

    def impose(self, factor: FloatArray | BoolArray, involved: BoolArray) -> None:
        joined = np.isin(self._group, self._group[involved])
        self.share *= float(factor.mean())
        if factor.any() and joined.any():
            self._group[joined] = self._group[joined][0]
            # Evenly spaced in the cumulative weight, which loses the fewest distinct draws.
            total = np.cumsum(factor, dtype=float)
            places = (self._rng.permutation(len(factor)) + self._rng.random()) / len(factor) * total[-1]
            self.free[:, joined] = self.free[np.ix_(np.searchsorted(total, places), joined)]

    def impose_link(self, number: int, parameter: str) -> None:
        """Few even draws would come near its mean, so the parameter is drawn again, from the link itself."""
        prior = self._prior
        place, slope = prior.free.index(parameter), prior.links[prior.names.index(parameter), number]
        lower, upper = prior.lower[place], prior.upper[place]
        pulls = self._rng.standard_normal(len(self.free))
        drawn = self.free[:, place] + (pulls - prior.link_pulls(self.free)[:, number]) / slope
        self.free[:, place] = np.clip(drawn, lower, upper)
        density_ratio = np.sqrt(2 * np.pi) / abs(slope) / (upper - lower)
        involved = prior.depended_on(np.flatnonzero(prior.links[:, number]).tolist())
        self.impose(density_ratio * (drawn == self.free[:, place]), involved)


def share_left(likelihood: Likelihood, work: tuple[int, np.random.Generator]) -> float:
    """The mean, over independent draws, of the orderings, the nesting, the links and the factors of f_sat.

    That may be one in a million or far less, so the thresholds are added one by one, from the lowest.
    """
    prior, parameters = likelihood.prior, likelihood.parameters
    draws, orderings = _Draws(prior, *work), dict(enumerate(prior.ordered))
    known = np.zeros(len(prior.free), bool)

    def followed_by(*names: str) -> BoolArray:
        return prior.depended_on([column for name in names for column in parameters.tracers[name].columns])

    def impose_orderings_of(settled: BoolArray) -> None:
        for number in [number for number, involved in orderings.items() if settled[involved].all()]:
            draws.impose(prior.beyond_orderings(draws.free)[:, number] < 0, orderings.pop(number))

    rising = list(dict.fromkeys([*chain(*likelihood.nested), *parameters.tracers]))
    for name in rising:
        for number, link in enumerate(parameters.links):
            if link.higher == name:
                draws.impose_link(number, parameters.tracers[name].names_in_fit[link.shape.parameter])
        known |= followed_by(name)
        impose_orderings_of(known)
        for number, pair in enumerate(likelihood.nested):
            if pair[1] == name and draws.share:
                excess = likelihood.evaluate(draws.free).excess
                assert excess is not None
                draws.impose(excess[:, number] <= 0, followed_by(*pair))
        for group in likelihood.flat_in_f_sat:
            if max(group, key=rising.index) == name and draws.share:
                population = likelihood.population(draws.free)
                f_sat = np.exp(log_satellite_fraction(group, population, likelihood.haloes_per_cell))
                draws.impose(f_sat, followed_by(*group))
    impose_orderings_of(np.ones_like(known))
    return draws.share


_SHARE_OF_CALLS = 0.02  # of the sampler's, for the integral over the posterior and for that over the prior
_FEWEST_DRAWS, _MOST_DRAWS = 200, 20_000
_BATCH, _BRIDGE_ITERATIONS, _REPEATS = 100, 100, 8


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
    first, second = (np.exp(log_weights - log_weights.max()) for log_weights in (from_draws, from_chain))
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
    shares = np.array(distribute(ranks, share_left, [(count, stream) for stream in rng.spawn(_REPEATS)]))
    if not shares.any():
        return None
    error = shares.std(ddof=1) / shares.mean() / np.sqrt(_REPEATS)
    return LogIntegral(float(np.log(widths).sum() + np.log(shares.mean())), float(error))
