"""One trial of a fit's error bars: draw a mock like its data, fit that, and look for the truth."""

from dataclasses import replace

import numpy as np

from mpihod.arrays import random_stream
from mpihod.errors import InputError
from mpihod.inference.coverage import MockFit, fit_mock
from mpihod.inference.final_errors import with_final_errors
from mpihod.inference.likelihood import Likelihood, make_likelihood
from mpihod.inference.settings import SamplerSettings
from mpihod.mocks.errors import with_errors_of
from mpihod.mocks.recipe import MockRecipe, Truths
from mpihod.statistics.data_vector import DataVector


def fit_to_mock(
    recipe: MockRecipe, values: Truths, sampler: SamplerSettings, name: str, real: DataVector | None = None
) -> MockFit:
    """Any `real` data that were not counted, such as lensing, are the true model plus their noise."""
    real, truths = real or DataVector(), recipe.truths(values)
    counted = {block.key: block for block in real.blocks if block.is_counted}
    given = real.of_points(
        {block.key: np.ones(len(block.values), bool) for block in real.blocks if not block.is_counted}
    )
    try:
        has_mock_errors = recipe.clustering.errors == "mocks"
        problem = (
            recipe.without_resampling().measure(values, name, real)
            if has_mock_errors
            else recipe.measure(values, name)
        )
        blocks = [
            with_errors_of(block, counted[block.key]) if has_mock_errors else block
            for block in problem.data.blocks
            if block.key not in given.spans
        ]
        likelihood = make_likelihood(replace(problem, data=DataVector(tuple(blocks)) + given))
        likelihood = _with_given_data_drawn(
            likelihood, truths, random_stream(recipe.seed, name, "given data")
        )
        return fit_mock(with_final_errors(likelihood), truths, sampler, recipe.seed, name)
    except InputError as error:
        return MockFit(failure=str(error))


def _with_given_data_drawn(likelihood: Likelihood, truths: Truths, rng: np.random.Generator) -> Likelihood:
    core, is_given = (
        likelihood.core,
        likelihood.problem.fitted_data.laid_out(lambda block: not block.is_counted),
    )
    if not is_given.any():
        return likelihood
    true = {
        in_fit: truths[name][own]
        for name, one in likelihood.parameters.tracers.items()
        for own, in_fit in one.names_in_fit.items()
    }
    model = likelihood.evaluate(np.array([[true[name] for name in likelihood.prior.free]])).model[0]
    noise = np.linalg.cholesky(core.covariance[np.ix_(is_given, is_given)]) @ rng.standard_normal(
        is_given.sum()
    )
    data = core.data.copy()
    data[is_given] = model[is_given] + noise
    return replace(likelihood, core=replace(core, data=data))
