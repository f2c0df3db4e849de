"""Likelihoods whose model is a formula, so that a posterior can be summed over a grid."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields

import numpy as np

from mpihod.likelihood.gaussian import GaussianCore
from mpihod.likelihood.likelihood import Evaluation, Likelihood
from mpihod.likelihood.parameters import ParameterMap
from mpihod.likelihood.priors import make_prior


@dataclass(frozen=True, kw_only=True)
class ToyLikelihood(Likelihood):
    model: Callable
    is_slow = False

    def population(self, free):
        return {}

    def evaluate(self, free):
        return Evaluation(self.model(self.prior.expand(free)), np.zeros(len(free)), None)


def toy_likelihood(model, prior, covariance, student_nu=0.0):
    """The data are all zero. With `student_nu`, all but the last are Student's t."""
    points = len(covariance)
    is_student = (np.arange(points) < points - 1) & (student_nu > 0)
    core = GaussianCore("toy", np.zeros(points), covariance, np.full(points, 1e30), student_nu, is_student)
    unused = {one.name: None for one in fields(Likelihood) if one.default is MISSING}
    return ToyLikelihood(**unused | {"parameters": ParameterMap(prior, {}), "core": core, "model": model})


def curved_degeneracy():
    """A plateau in x that bends into a narrow ridge, like M0 against α, and runs into the prior."""

    def model(values):
        x, y, z = values.T
        return np.column_stack([y + np.exp(2 * (x - 3)), z - 0.5 * y**2, y + 1])

    prior = make_prior({"x": (0.0, 5.0), "y": (-2.0, 2.0), "z": (0.0, 3.0)}, [("z", "x")])
    return toy_likelihood(model, prior, np.diag([0.15, 0.2, 0.6]) ** 2)
