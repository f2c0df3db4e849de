"""The terms of the likelihood that need a first fit. See docs/likelihood.md."""

from dataclasses import replace

import numpy as np

from mpihod.inference.covariance_model import CovarianceModel
from mpihod.inference.first_fit import FirstFit, first_fit
from mpihod.inference.gaussian import GaussianCore
from mpihod.inference.halo_counts import count_covariance
from mpihod.inference.likelihood import Likelihood
from mpihod.inference.overlap import shared_volume
from mpihod.inference.residuals import gentler
from mpihod.inference.unseen_density import density_covariance


def with_final_errors(likelihood: Likelihood) -> Likelihood:
    problem, core = likelihood.problem, likelihood.core
    terms = problem.terms_in_use & {"first_fit", "halo_counts", "unseen_density"}
    if not terms:
        return likelihood
    first = first_fit(likelihood)
    if "first_fit" in terms:
        core = CovarianceModel(problem.terms_in_use).with_smooth_target(
            core, problem.fitted_data, problem.tracers, first.expected
        )
    if "halo_counts" in terms and likelihood.signals:
        core = _with_halo_counts(core, likelihood, first)
    if "unseen_density" in terms:
        core = replace(core, covariance=core.covariance + density_covariance(likelihood, first))
    return replace(likelihood, core=core)


def _with_halo_counts(core: GaussianCore, likelihood: Likelihood, first: FirstFit) -> GaussianCore:
    """Errors that do not follow the HOD keep the first fit's scatter."""
    problem = likelihood.problem
    (added,) = count_covariance(likelihood.signals, first.population, first.in_field, len(core.data))
    core = replace(
        core, log_scales=gentler(core.log_scales, core.error**2 / (core.error**2 + np.diag(added)))
    )
    if likelihood.errors_follow_hod:
        return core
    return replace(
        core, covariance=core.covariance + added * shared_volume(problem.fitted_data, problem.tracers)
    )
