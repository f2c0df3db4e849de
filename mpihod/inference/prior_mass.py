"""How much of the parameters' own, independent priors is left by all that joins them."""

from itertools import chain

import numpy as np
from scipy.special import ndtr, ndtri

from mpihod.arrays import BoolArray, FloatArray
from mpihod.inference.likelihood import Likelihood
from mpihod.inference.priors import Prior
from mpihod.inference.satellite_prior import log_satellite_fraction


def gaussian_ends(prior: Prior) -> FloatArray:
    """The cumulative probabilities at the bounds of each Gaussian."""
    return ndtr(prior.pulls(np.array([prior.lower, prior.upper])))


class _Draws:
    """Draws of the free parameters, on which the prior's further factors are imposed one by one.

    After each factor, draws that it favours replace the others, in the parameters that factors have joined so
    far. `share` is the mean of the product of the factors.
    """

    def __init__(self, prior: Prior, count: int, rng: np.random.Generator) -> None:
        even, (below, above), gaussian = (
            rng.random((count, len(prior.free))),
            gaussian_ends(prior),
            prior.gaussian,
        )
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
        own, slope = prior.free.index(parameter), prior.links[prior.names.index(parameter), number]
        lower, upper = prior.lower[own], prior.upper[own]
        pulls = self._rng.standard_normal(len(self.free))
        drawn = self.free[:, own] + (pulls - prior.link_pulls(self.free)[:, number]) / slope
        self.free[:, own] = np.clip(drawn, lower, upper)
        density_ratio = np.sqrt(2 * np.pi) / abs(slope) / (upper - lower)
        involved = prior.depended_on(np.flatnonzero(prior.links[:, number]).tolist())
        self.impose(density_ratio * (drawn == self.free[:, own]), involved)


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
