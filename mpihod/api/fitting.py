"""HOD fits to new or stored measurements, and a job's posterior as a plain function for your own sampler."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpihod.api.inputs import check_redshift, model_and_cosmology, simulation_from, with_origin
from mpihod.api.measuring import AngularClustering
from mpihod.config import unused
from mpihod.config.schema import PriorSettings, validated
from mpihod.core.arrays import FloatArray, random_stream
from mpihod.core.errors import InputError, nearest_name
from mpihod.core.workers import SingleRank
from mpihod.cosmology.universe import Cosmology, CosmologyLike, check_ingredients
from mpihod.likelihood.likelihood import Likelihood, make_likelihood
from mpihod.likelihood.problem import FitProblem, FitSetup
from mpihod.likelihood.settings import SampleFitSettings, SamplerSettings
from mpihod.likelihood.simulation import tabulation_for, with_simulation
from mpihod.parallel.store import Store
from mpihod.parallel.world import World
from mpihod.pipeline.checking import check_galaxies_count_once, check_hod_fit
from mpihod.pipeline.plan import FitTask, Plan
from mpihod.pipeline.running import measure, stored_plan
from mpihod.pipeline.tabulating import problem_with_theory
from mpihod.results import file
from mpihod.results.model import Results
from mpihod.sampling.fit import HodFit, summarise
from mpihod.sampling.optimise import with_final_errors
from mpihod.sampling.peaks import cloud_in_peaks, find_peaks
from mpihod.sampling.sampler import sample_to_the_end
from mpihod.statistics.data_vector import ABUNDANCE, Block, DataVector, Measurement
from mpihod.statistics.kinds.abundance import abundance_block
from mpihod.statistics.settings import DensitySettings
from mpihod.survey.guards.verdicts import refuse_unreliable_density, without_density_problems
from mpihod.survey.nz import RedshiftDistribution

_LARGEST_CHANGE_OF_DISTANCE = 0.003  # which changes a density by 1%


def fit_hod(
    measurement: Measurement | Sequence[Measurement],
    cosmology: CosmologyLike,
    *,
    crosses: Sequence[Block] = (),
    samples: Mapping[str, Mapping[str, Any]] | None = None,
    nz: RedshiftDistribution | None = None,
    z_range: tuple[float, float] | None = None,
    n_g: float | None = None,
    n_g_err: float | None = None,
    fit_n_g: bool | None = None,
    contamination: tuple[float, float] | float | str | Mapping[str, Any] | None = None,
    log_mstar_min: float | None = None,
    priors: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    sampler: Mapping[str, Any] | None = None,
    halo_catalogue: Mapping[str, Any] | None = None,
    seed: int = 0,
    **model: Any,
) -> HodFit:
    """Sample an HOD's posterior until it converges. The result's `samples` hold draws and intervals.

    A measurement from `measure` or `open_results` brings its own n(z) and n_g; that n_g is fitted if the
    sample has a redshift bin, a completeness or a given density, unless `fit_n_g` says otherwise. One from
    `measure_wtheta` needs `nz`; its density is fitted too if you give `z_range`, the redshift bin in which
    the sample is complete, or `n_g` and `n_g_err`.

    A measurement also brings its sample's keys, such as `contamination`, which the keywords here override.
    The cosmology must have the units, and give the distances, that it was measured with.

    Several measurements of one survey are fitted jointly, with those of the `crosses` that lie between them.
    `samples` gives any of them, by name, a sample's own keys such as `colour`, `hod` or `priors`. `priors`,
    `parameters`, `sampler` and `halo_catalogue` are the job's tables of those names. The other
    keywords are those of `[model]`.
    """
    if of_jobs := sorted(model.keys() & {"fit", "joint", "systematics"}):
        raise InputError(
            f"fit_hod fits one HOD, jointly if it is given a list. For `{of_jobs[0]}`, use a job file."
        )
    settings, cosmology = model_and_cosmology(cosmology, model, "fit_hod")
    density = validated(DensitySettings, {"n_g": n_g, "n_g_err": n_g_err}, where="fit_hod")
    listed = [measurement] if isinstance(measurement, Measurement) else list(measurement)
    if len(listed) > 1 and (density.n_g or log_mstar_min is not None):
        raise InputError(
            "fit_hod: n_g and log_mstar_min belong to one sample, so they cannot go with several."
        )
    if density.n_g and z_range:
        raise InputError("fit_hod: z_range would change nothing, since n_g is given. Remove it.")
    listed = [
        _completed(measurement, cosmology, nz, z_range, density, log_mstar_min) for measurement in listed
    ]
    names, keywords = [sample.name for sample in listed], {"fit_n_g": fit_n_g, "contamination": contamination}
    shared = {key: value for key, value in keywords.items() if value is not None}
    if (
        len(set(names)) < len(names)
        or len({len(sample.realisations.values) for sample in listed if sample.realisations}) > 1
    ):
        raise InputError(
            "fit_hod: a joint fit needs differently named samples of one survey, as from `measure`."
        )
    for name in (name for name in samples or {} if name not in names):
        raise InputError(
            f"fit_hod: `samples` names {name!r}, which is not fitted. {nearest_name(name, names)}"
        )
    options = {
        sample.name: validated(
            SampleFitSettings,
            {**sample.sample_keys, **shared, **(samples or {}).get(sample.name, {})},
            where="fit_hod",
        )
        for sample in listed
    }
    given = validated(
        PriorSettings, {"priors": priors or {}, "parameters": parameters or {}}, where="fit_hod"
    )
    setup = FitSetup(cosmology, settings, given.priors, options, given.parameters)
    for fitted in (measurement for measurement in listed if setup.fits_density(measurement.tracer)):
        if fitted.n_g is None and options[fitted.name].fit_n_g:
            raise InputError("fit_hod: fit_n_g needs z_range, or n_g and n_g_err.")
        refuse_unreliable_density(fitted.name, fitted.flags)
    between = DataVector(tuple(block for block in crosses if set(block.tracers) <= set(names)))
    if crosses and not between.blocks:
        raise InputError(
            "fit_hod: `crosses` would change nothing, since none lies between these samples. Remove it."
        )
    problem = FitProblem.of(setup, listed, [between])
    sampling = validated(SamplerSettings, sampler or {}, where="sampler")
    _check_as_a_job(problem, listed, sampling)
    if box := simulation_from(halo_catalogue, settings, "fit_hod"):
        problem = with_simulation(problem, tabulation_for(problem, box).in_this_process())
    likelihood = with_final_errors(make_likelihood(problem))
    return summarise(likelihood, sample_to_the_end(likelihood, sampling, seed, names[0]))


def _check_as_a_job(
    problem: FitProblem, measurements: Sequence[Measurement], sampler: SamplerSettings
) -> None:
    setup, tracers = problem.setup, list(problem.tracers.values())
    subjects = {
        sample.name: unused.Subject(
            setup.options_of(sample.name),
            [block.statistic for block in sample.data.blocks],
            any(block.window and block.window.constraint.any() for block in sample.data.blocks),
        )
        for sample in measurements
    }
    work = unused.Work(
        model=setup.model, subjects=list(subjects.values()), fits=["hod"], is_joint=len(subjects) > 1
    )
    unused.refuse(
        unused.unused_in_model(work, setup.priors, ""),
        unused.unused_priors(work, setup.priors),
        unused.unused_parameters(setup.parameters, map(setup.priors_of, subjects)),
        *(unused.unused_in_fit_of(subject, work, setup.priors, name) for name, subject in subjects.items()),
        where="fit_hod",
    )
    for tracer in tracers:
        check_ingredients(setup.analytic.haloes(tracer.z or 0))
    check_galaxies_count_once(problem, [sample.tracer for sample in measurements if ABUNDANCE in sample])
    check_hod_fit(setup, tracers, [block.key for block in problem.data.blocks], sampler)


def _check_same_distances(measurement: Measurement, cosmology: Cosmology) -> None:
    made_with, z = measurement.cosmology, max(measurement.z or 0, 0.01)
    if made_with is None:
        return
    change = float(cosmology.comoving_distance(z) / made_with.comoving_distance(z) - 1)
    if cosmology.units != made_with.units:
        fault = f"is in {made_with.units}, and the cosmology is in {cosmology.units}"
    elif abs(change) > _LARGEST_CHANGE_OF_DISTANCE:
        fault = f"was measured in another cosmology, whose distances differ by {abs(change):.1%}"
    else:
        return
    raise InputError(f"fit_hod: {measurement.name!r} {fault}. Pass measurement.cosmology, or measure again.")


def _completed(
    measurement: Measurement,
    cosmology: Cosmology,
    nz: RedshiftDistribution | None,
    z_range: tuple[float, float] | None,
    density: DensitySettings,
    log_mstar_min: float | None,
) -> Measurement:
    """With what the call says of its redshifts and its density."""
    if any(
        block.statistic != "wtheta"
        for block in measurement.data.blocks
        if block.statistic != ABUNDANCE or not density.n_g
    ):
        _check_same_distances(measurement, cosmology)  # angles, and a density given here, need none
    tracer = measurement.tracer
    flags = measurement.flags
    abundance = measurement.data.find(ABUNDANCE, measurement.name)
    if nz:
        tracer = replace(tracer, nz=nz, z=nz.median, z_is_given=False)
    if tracer.z is None:
        raise InputError("fit_hod: give nz, the sample's RedshiftDistribution.")
    check_redshift(tracer.z)
    if density.n_g and density.n_g_err:
        abundance = abundance_block(tracer, density.n_g, density.n_g_err)
        flags = without_density_problems(flags)
    elif z_range:
        if not isinstance(measurement, AngularClustering):
            raise InputError("fit_hod: this measurement has its own volume. Leave out z_range.")
        tracer = replace(tracer, z_range=z_range)
        abundance = measurement.count.scaled(1 / cosmology.shell_volume(*z_range, measurement.area_deg2))
    if density.n_g or z_range:
        tracer = replace(tracer, n_g_is_lower_limit=False)
    tracer = replace(
        tracer,
        n_g=abundance.values.item() if abundance else None,
        log_mstar_min=log_mstar_min or tracer.log_mstar_min,
    )
    blocks = [block for block in measurement.data.blocks if block.statistic != ABUNDANCE]
    data = replace(measurement.data, blocks=(*blocks, *filter(None, [abundance])))
    return Measurement(tracer, data, flags, sample_keys=measurement.sample_keys)


def open_results(path: str | PathLike[str]) -> Results:
    """Open a run, given its folder or its `results.h5`."""
    results = file.open_results(path)
    # Only a fit's keys are read, so that results still open if their job would be refused today.
    job, measurements = json.loads(results.job), dict(results.measurements)
    if "cosmology" not in job:
        return results
    spectrum = job["model"]["transfer_function"]
    cosmology = Cosmology(**job["cosmology"], units=job["units"], transfer_function=spectrum)
    published = {table["name"]: table for table in job["measurements"]}
    for name, measurement in results.measurements.items():
        table = published.get(name) or job["samples"][measurement.tracer.series]
        keys = {key: table[key] for key in SampleFitSettings.model_fields if key in table}
        options = SampleFitSettings.model_validate(keys, context={"check_files": False})
        measurements[name] = with_origin(measurement, cosmology, options)
    return replace(results, measurements=measurements)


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
        log_posteriors = self._likelihood.log_posterior(
            np.ascontiguousarray(free.reshape(-1, len(self.names)))
        )
        return log_posteriors.reshape(free.shape[:-1]) if free.ndim > 1 else float(log_posteriors[0])

    def starting_points(self, count: int, seed: int = 0) -> FloatArray:
        """Places for walkers to start, around each peak and along its ridges, of shape (count, parameter)."""
        likelihood, rng, rank = self._likelihood, random_stream(seed, "start"), SingleRank(self._likelihood)
        return cloud_in_peaks(likelihood, find_peaks(likelihood, rank, rng), count, rank, rng)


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
        problem = problem_with_theory(plan, store, fit)
    return LogPosterior(with_final_errors(make_likelihood(problem)))


def _fit_of(plan: Plan, sample: str | None) -> FitTask:
    fits = [fit for fit in plan.fits if not fit.variant]
    if not fits:
        raise InputError('log_posterior: the job fits no HOD. Add "hod" to model.fit.')
    if sample is None and len(fits) == 1:
        return fits[0]
    by_sample = {sample.name: fit for fit in fits for sample in fit.samples}
    if sample not in by_sample:
        raise InputError(
            f"log_posterior: `sample` must name a sample of the job. {nearest_name(sample or '', by_sample)}"
        )
    return by_sample[sample]
