"""The covariance of several samples' w and n_g together, from the realisations that they share."""

from collections.abc import Sequence

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.fit.target import Target
from mpihod.measure.resampling import scatter


def joint_covariance(targets: Sequence[Target], parameters: int) -> FloatArray:
    """In the order of the targets' `data`, laid end to end."""
    columns, errors = [], []
    for target in targets:
        measurement, realisations = target.measurement, target.measurement.realisations
        assert realisations is not None
        columns += [*realisations.w.T[target.kept], *[realisations.density] * target.fit_n_g]
        errors += [*measurement.w_err[target.kept], *[measurement.n_g_err] * target.fit_n_g]
    covariance = scatter(np.transpose(columns), jackknife=False)
    correlation = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    shrinkage = len(errors) / (len(errors) + len(columns[0]))
    return ((1 - shrinkage) * correlation + shrinkage * np.eye(len(errors))) * np.outer(errors, errors)
