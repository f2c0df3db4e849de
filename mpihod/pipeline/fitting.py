"""The fitting stage. A fit that fails is recorded, and the others go on."""

import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mpihod.arrays import random_stream
from mpihod.errors import InputError
from mpihod.fit.likelihood import Likelihood, Part, make_likelihood
from mpihod.fit.posterior import HodFit, SamplePosterior, summarise
from mpihod.fit.sampler import Chain, sample
from mpihod.fit.settling import settled
from mpihod.fit.simple import fit_simple
from mpihod.fit.small_field import is_small_field
from mpihod.fit.target import Target
from mpihod.hod.registry import make_hod
from mpihod.interrupts import Interrupted, stop_requested
from mpihod.job.model import ModelKeys
from mpihod.job.samples import Sample
from mpihod.job.schema import Job
from mpihod.measure.measurement import Measurement
from mpihod.pipeline.plan import FitTask, Plan, haloes_of
from mpihod.pipeline.progress import show_activity, with_progress
from mpihod.pipeline.store import Store, Task
from mpihod.pipeline.world import World
from mpihod.report.results import SimulatedClustering

log = logging.getLogger(__name__)

CHECKPOINT = ".checkpoint.h5"
_CHECKPOINT_EVERY_S, _LOG_EVERY_S = 5.0, 60.0


@dataclass(frozen=True)
class FitOutcome:
    fit: HodFit
    simulations: Mapping[str, SimulatedClustering]


def fits_n_g(sample: Sample) -> bool:
    return sample.keys.density_is_known if sample.keys.fit_n_g is None else sample.keys.fit_n_g


def target_of(sample: Sample, measurement: Measurement, model: ModelKeys) -> Target:
    return Target(
        measurement, measurement.within(model.theta_deg), fits_n_g(sample), sample.keys.contamination
    )


def likelihood_of(
    job: Job, samples: Sequence[Sample], measurements: Sequence[Measurement], model: ModelKeys
) -> Likelihood:
    targets = [target_of(one, measured, model) for one, measured in zip(samples, measurements, strict=True)]
    hods = [
        make_hod(model.hod, haloes_of(job, measured.z or 0, model), one.log_mstar_min, one.log_mstar_max)
        for one, measured in zip(samples, measurements, strict=True)
    ]
    likelihood = make_likelihood(targets, hods, model, job.priors)
    needs_settling = len(targets) > 1 and is_small_field(measurements[0], model.likelihood)
    return settled(likelihood) if needs_settling else likelihood


def fit_samples(plan: Plan, store: Store, world: World, only: Collection[str] | None = None) -> list[int]:
    """Do the fits that are missing, or those of them that belong to these samples. Returns their statuses."""
    job = plan.job
    chosen = [one for one in job.all_samples if only is None or one.name in only]

    def waiting() -> tuple[list[Sample], list[FitTask]]:
        simple = [
            one
            for one in chosen
            if one.name in plan.simple_fits and not store.has(plan.simple_fits[one.name])
        ]
        return simple, [fit for fit in plan.fits if fit.samples[0] in chosen and not store.has(fit.task)]

    def measurement_of(one: Sample) -> Measurement:
        return store.load(plan.measurements[one.name], Measurement)

    def prepare(fit: FitTask) -> Likelihood:
        return likelihood_of(job, fit.samples, [measurement_of(one) for one in fit.samples], fit.model)

    def simple_fit(one: Sample) -> int:
        def work() -> Any:
            measurement = measurement_of(one)
            haloes = haloes_of(job, measurement.z or 0)
            return fit_simple(target_of(one, measurement, job.model), haloes, job.model, job.power_law)

        return _attempt(store, plan.simple_fits[one.name], work)

    def hod_fit(fit: FitTask, crew: Any) -> int:
        status = _attempt(
            store, fit.task, lambda: _fit_hod(job, store, fit, crew.context() if crew else prepare(fit), crew)
        )
        if not status:
            store.path(fit.task, CHECKPOINT).unlink(missing_ok=True)
        return status

    simple, hod = world.from_root(waiting)
    statuses = with_progress(world, "Fitting simple models", simple_fit, simple)
    return statuses + with_progress(
        world, "Fitting HODs", hod_fit, hod, partial(world.map_in_crews, prepare=prepare)
    )


def _attempt(store: Store, task: Task, work: Callable[[], Any]) -> int:
    try:
        with store.running(task):
            store.save(task, work())
    except Interrupted:
        raise
    except (InputError, OSError) as error:
        log.error("The fit of %s failed: %s", task.name, error)
        return 2 if isinstance(error, InputError) else 1
    except Exception:
        log.exception("The fit of %s failed", task.name)
        return 1
    return 0


def _fit_hod(job: Job, store: Store, fit: FitTask, likelihood: Likelihood, crew: Any) -> FitOutcome:
    task = fit.task
    if crew:  # errors that rest on a first fit can differ a little between kinds of processor
        crew.amend(partial(replace, noise=likelihood.noise))
    resume = store.load(task, Chain, CHECKPOINT) if store.has(task, CHECKPOINT) else None
    if resume:
        log.info("%s: resuming after step %d", task.name, resume.steps)
    started = saved = logged = time.monotonic()
    for chain in sample(likelihood, job.sampler, job.seed, fit.samples[0].name, resume=resume, crew=crew):
        show_activity(f"{task.name}: step {chain.steps}" + f", ESS {chain.ess:.0f}" * (chain.ess > 0))
        stopping, now = stop_requested(), time.monotonic()
        if stopping or now - saved > _CHECKPOINT_EVERY_S:
            store.save(task, chain, CHECKPOINT)
            saved = time.monotonic() + 20 * (time.monotonic() - now)  # long chains are saved less often
        if stopping:
            raise Interrupted
        if now - logged > _LOG_EVERY_S:
            log.info("%s: step %d, ESS %.0f, R-hat %.3f", task.name, chain.steps, chain.ess, chain.r_hat)
            logged = now
    result = summarise(likelihood, chain, crew)
    log.info(
        "%s: %s in %.1f s, ESS %.0f, R-hat %.3f, χ² %.1f for %d degrees of freedom",
        task.name, "converged" if result.converged else "did not converge", time.monotonic() - started,
        result.ess, result.r_hat, result.chi2, result.dof,
    )  # fmt: skip
    wanted = (
        zip(likelihood.parts, result.samples, strict=True) if job.halo_catalogue and not fit.variant else ()
    )
    return FitOutcome(result, {posterior.name: _simulate(job, part, posterior) for part, posterior in wanted})


def _simulate(job: Job, part: Part, posterior: SamplePosterior) -> SimulatedClustering:
    from mpihod.mock.simulation import read_halo_box, simulated_correlation

    keys, window = job.halo_catalogue, part.target.measurement.window
    assert keys
    rows = [[posterior.best[name], *posterior.draws[name][: keys.draws - 1]] for name in part.hod.names]
    box, rng = read_halo_box(keys, part.hod.haloes), random_stream(job.seed, "simulation", posterior.name)
    found = simulated_correlation(box, part.hod, np.transpose(rows), part.model, rng)
    dilution = (1 - posterior.best.get("contamination", 0.0)) ** 2
    w = window.observe(dilution * found.xi_on_shells @ (window.weights @ part.projection).T, part.convention)
    return SimulatedClustering(found.r_edges, found.xi, found.analytic_xi, found.n_g, w)
