"""The terms of the likelihood that need a first fit."""

from mpihod.inference.first_fit import with_errors_at_first_fit
from mpihod.inference.likelihood import Likelihood
from mpihod.inference.unseen_density import with_unseen_density


def with_final_errors(likelihood: Likelihood) -> Likelihood:
    """One step is for several resampled correlations and the other for one, so at most one of them acts."""
    return with_unseen_density(with_errors_at_first_fit(likelihood))
