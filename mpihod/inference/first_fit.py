"""A rough best fit, which gives the final errors their shapes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mpihod.arrays import FloatArray, random_stream
from mpihod.inference.likelihood import Likelihood
from mpihod.inference.optimise import optimise
from mpihod.inference.ranks import SingleRank
from mpihod.inference.smooth_errors import Expected
from mpihod.statistics.data_vector import BlockKey
from mpihod.statistics.windowed import WindowedPredictor
from mpihod.theory.galaxies import Galaxies


class FirstFit(NamedTuple):
    model: FloatArray  # of the fitted data
    population: Mapping[str, Galaxies]
    in_field: Mapping[str, Galaxies]  # less those of the haloes that the field cannot hold
    expected: Mapping[BlockKey, Expected]  # of the resampled blocks


def first_fit(likelihood: Likelihood) -> FirstFit:
    """Thresholds with HODs of their own are fitted one by one. A descent in all their parameters at once
    stalls at the walls that keep them in order, and where it stalls depends on rounding."""
    problem = likelihood.problem
    data, names = problem.fitted_data, list(problem.tracers)
    one_by_one = likelihood.nested and all(any(key[1:] == (name,) for key in data.spans) for name in names)
    model, population = np.full(len(data), np.nan), dict[str, Galaxies]()
    for own in map(likelihood.of_tracer, names) if one_by_one else [likelihood]:
        best = optimise(own, SingleRank(own), random_stream(0, "first fit"))[np.newaxis]
        model[data.places(own.predictors)] = own.evaluate(best).model[0]
        population |= own.population(best)
    in_field, expected = likelihood.massive.removed_from(population)[0], {}
    for key, span in data.spans.items():
        if np.isnan(model[span]).any():  # a cross-correlation
            model[span] = likelihood.predict_block(key, in_field)[0, problem.fitted[key]]
    for block in data.resampled:
        predictor = likelihood.predictors[block.key][0]
        assert isinstance(predictor, WindowedPredictor)
        one_halo, two_halo = (
            predictor.window.unconstrained(term[0])[problem.fitted[block.key]]
            for term in predictor.tabulated([in_field[name] for name in block.tracers])
        )
        expected[block.key] = Expected(model[data.spans[block.key]], one_halo, two_halo)
    return FirstFit(model, population, in_field, expected)
