"""HOD fits to measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mpihod.api.inputs import check_redshift, model_and_cosmology
from mpihod.api.measuring import AngularClustering
from mpihod.config.model import PriorSettings
from mpihod.config.reading import validated
from mpihod.cosmology import Cosmology, CosmologyLike
from mpihod.errors import InputError, nearest_name
from mpihod.inference.final_errors import with_final_errors
from mpihod.inference.fit import HodFit
from mpihod.inference.likelihood import make_likelihood
from mpihod.inference.posterior import summarise
from mpihod.inference.problem import FitProblem, FitSetup
from mpihod.inference.sampler import sample_to_the_end
from mpihod.inference.settings import SampleFitSettings, SamplerSettings
from mpihod.statistics.abundance import ABUNDANCE, abundance_block
from mpihod.statistics.data_vector import Block, DataVector
from mpihod.statistics.measurement import Measurement
from mpihod.statistics.settings import DensitySettings
from mpihod.survey.guards import refuse_unreliable_density, without_density_problems
from mpihod.survey.nz import RedshiftDistribution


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
    contamination: tuple[float, float] | float = 0.0,
    log_mstar_min: float | None = None,
    priors: Mapping[str, Any] | None = None,
    sampler: Mapping[str, Any] | None = None,
    seed: int = 0,
    **model: Any,
) -> HodFit:
    """Sample an HOD's posterior until it converges. The result's `samples` hold draws and intervals.

    A measurement from `measure` or `open_results` brings its own n(z) and n_g; that n_g is fitted if the
    sample has a redshift bin, a completeness or a given density, unless `fit_n_g` says otherwise. One from
    `measure_wtheta` needs `nz`; its density is fitted too if you give `z_range`, the redshift bin in which
    the sample is complete, or `n_g` and `n_g_err`.

    Several measurements of one survey are fitted jointly, with those of the `crosses` that lie between them.
    `samples` gives any of them, by name, a sample's own keys such as `colour`, `hod` or `priors`. `priors`
    and `sampler` are the job's tables of those names, and the other keywords are those of `[model]`.
    """
    if unused := sorted(model.keys() & {"fit", "joint", "systematics"}):
        raise InputError(
            f"fit_hod fits one HOD, jointly if it is given a list. For `{unused[0]}`, use a job file."
        )
    settings, cosmology = model_and_cosmology(cosmology, model, "fit_hod")
    density = validated(DensitySettings, {"n_g": n_g, "n_g_err": n_g_err}, where="fit_hod")
    listed = [measurement] if isinstance(measurement, Measurement) else list(measurement)
    if len(listed) > 1 and (density.n_g or log_mstar_min is not None):
        raise InputError(
            "fit_hod: n_g and log_mstar_min belong to one sample, so they cannot go with several."
        )
    listed = [_completed(one, cosmology, nz, z_range, density, log_mstar_min) for one in listed]
    names, shared = [one.name for one in listed], {"fit_n_g": fit_n_g, "contamination": contamination}
    if (
        len(set(names)) < len(names)
        or len({len(one.realisations.values) for one in listed if one.realisations}) > 1
    ):
        raise InputError(
            "fit_hod: a joint fit needs differently named samples of one survey, as from `measure`."
        )
    for name in (name for name in samples or {} if name not in names):
        raise InputError(
            f"fit_hod: `samples` names {name!r}, which is not fitted. {nearest_name(name, names)}"
        )
    options = {
        name: validated(SampleFitSettings, {**shared, **(samples or {}).get(name, {})}, where="fit_hod")
        for name in names
    }
    setup = FitSetup(
        cosmology,
        settings,
        validated(PriorSettings, {"priors": priors or {}}, where="fit_hod").priors,
        options,
    )
    for one in (one for one in listed if setup.fits_density(one.tracer)):
        if one.n_g is None and options[one.name].fit_n_g:
            raise InputError("fit_hod: fit_n_g needs z_range, or n_g and n_g_err.")
        refuse_unreliable_density(one.name, one.flags)
    between = DataVector(tuple(block for block in crosses if set(block.tracers) <= set(names)))
    likelihood = with_final_errors(make_likelihood(FitProblem.of(setup, listed, [between])))
    return summarise(
        likelihood,
        sample_to_the_end(
            likelihood, validated(SamplerSettings, sampler or {}, where="sampler"), seed, names[0]
        ),
    )


def _completed(
    measurement: Measurement,
    cosmology: Cosmology,
    nz: RedshiftDistribution | None,
    z_range: tuple[float, float] | None,
    density: DensitySettings,
    log_mstar_min: float | None,
) -> Measurement:
    """With what the call says of its redshifts and its density."""
    tracer, flags, abundance = (
        measurement.tracer,
        measurement.flags,
        measurement.data.find(ABUNDANCE, measurement.name),
    )
    if nz:
        tracer = replace(tracer, nz=nz, z=nz.median, z_is_given=False)
    if tracer.z is None:
        raise InputError("fit_hod: give nz, the sample's RedshiftDistribution.")
    check_redshift(tracer.z)
    if density.n_g and density.n_g_err:
        abundance, flags = (
            abundance_block(tracer, density.n_g, density.n_g_err),
            without_density_problems(flags),
        )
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
    return Measurement(tracer, replace(measurement.data, blocks=(*blocks, *filter(None, [abundance]))), flags)
