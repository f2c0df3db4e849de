"""A job's posterior as a plain function, for a sampler of your own."""

from contextlib import ExitStack
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mpihod.arrays import FloatArray, random_stream
from mpihod.errors import InputError, nearest_name
from mpihod.inference.final_errors import with_final_errors
from mpihod.inference.likelihood import Likelihood, make_likelihood
from mpihod.inference.optimise import optimise, starting_cloud
from mpihod.inference.ranks import SingleRank
from mpihod.parallel.store import Store
from mpihod.parallel.world import World
from mpihod.pipeline.measuring import stored_problem
from mpihod.pipeline.plan import FitTask, Plan
from mpihod.pipeline.running import measure, stored_plan


class LogPosterior:
    """The natural logarithm of a fit's posterior, up to a constant. It is −inf where the prior forbids.

    Call it with the free parameters, in the order of `names`. One set gives a number. An array of shape
    (set, parameter) gives an array, and takes much less time per set.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood, prior = likelihood, likelihood.prior
        self.names, self.lower, self.upper = prior.free, prior.lower.copy(), prior.upper.copy()

    def __call__(self, parameters: ArrayLike) -> FloatArray | float:
        free = np.asarray(parameters, float)
        if free.shape[-1:] != (len(self.names),):
            raise InputError(
                f"The last axis must hold {', '.join(self.names)}, but the array has shape {free.shape}."
            )
        if not free.size:
            return np.zeros(free.shape[:-1])
        found = self._likelihood.log_posterior(np.ascontiguousarray(free.reshape(-1, len(self.names))))
        return found.reshape(free.shape[:-1]) if free.ndim > 1 else float(found[0])

    def starting_points(self, count: int, seed: int = 0) -> FloatArray:
        """Places for walkers to start, scattered around the best fit. The shape is (count, parameter)."""
        likelihood, rng = self._likelihood, random_stream(seed, "start")
        return starting_cloud(likelihood, optimise(likelihood, SingleRank(likelihood), rng), count, rng)


def log_posterior(
    job_file: str | PathLike[str], out: str | PathLike[str], sample: str | None = None
) -> LogPosterior:
    """The function that `mpihod fit` samples, for the HOD fit that holds `sample`.

    The job's measurements are read from the output folder `out`. Any that it lacks are made and stored there.
    A job with only one HOD fit needs no `sample`.
    """
    world, store = World(), Store(Path(out))
    plan = stored_plan(Path(job_file), store.folder, world)
    _fit_of(plan, sample)  # a wrong name should not wait for the counts
    with ExitStack() as locks:
        fit = _fit_of(plan := measure(plan, store, world, locks), sample)
        problem = stored_problem(plan, store, fit.samples, fit.correlations, fit.model)
    return LogPosterior(with_final_errors(make_likelihood(problem)))


def _fit_of(plan: Plan, sample: str | None) -> FitTask:
    fits = [fit for fit in plan.fits if not fit.variant]
    if not fits:
        raise InputError('log_posterior: the job fits no HOD. Add "hod" to model.fit.')
    if sample is None and len(fits) == 1:
        return fits[0]
    by_sample = {one.name: fit for fit in fits for one in fit.samples}
    if sample not in by_sample:
        raise InputError(
            f"log_posterior: `sample` must name a sample of the job. {nearest_name(sample or '', by_sample)}"
        )
    return by_sample[sample]
