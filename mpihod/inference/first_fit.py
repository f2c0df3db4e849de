"""The errors of a joint fit in a small field, evaluated at a first fit.

Samples of one field share most of their two-halo scatter, so a joint fit leans on small differences between
them, which noisy errors distort. It also leans on n_g, and patches miss how w follows the field's density.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mpihod.arrays import FloatArray, random_stream
from mpihod.inference.covariance_model import resampled_patches
from mpihod.inference.gaussian import GaussianCore
from mpihod.inference.joint_covariance import (
    PILOT_BIAS_ERROR,
    blended_covariance,
    joint_covariance,
    unseen_density,
)
from mpihod.inference.likelihood import Likelihood, one_halo_tables
from mpihod.inference.optimise import optimise
from mpihod.inference.overlap import shared_volume
from mpihod.inference.ranks import SingleRank
from mpihod.inference.residuals import GAUSSIAN_SCALE
from mpihod.inference.smooth_errors import Expected, smooth_errors
from mpihod.statistics.abundance import ABUNDANCE
from mpihod.statistics.data_vector import BlockKey, DataVector
from mpihod.statistics.windowed import WindowedPredictor
from mpihod.theory.correlation import mean_bias
from mpihod.theory.galaxies import Galaxies, pairs_within_haloes
from mpihod.theory.tables import density

# How far the whole of w moves, as a fraction, for each fraction of unseen density. Chosen on mocks.
_AMPLITUDE_PER_DENSITY = 0.5


def with_errors_at_first_fit(likelihood: Likelihood) -> Likelihood:
    problem, data = likelihood.problem, likelihood.problem.fitted_data
    if "first_fit" not in problem.terms or sum(bool(resampled_patches(block)) for block in data.blocks) < 2:
        return likelihood
    model, population = first_fit(likelihood)
    unseen = {name: unseen_density(problem.data.find(ABUNDANCE, name)) for name in problem.tracers}
    (of_density, of_pairs, amplitude), expected = np.zeros((3, len(model))), {}
    for block in data.blocks:
        span, kept = data.spans[block.key], problem.fitted[block.key]
        predictor, galaxies = likelihood.predictors[block.key][0], [population[one] for one in block.tracers]
        own_unseen = np.mean([unseen[name] for name in block.tracers])
        if block.statistic == ABUNDANCE:
            of_density[span] = own_unseen * np.sqrt(1 - PILOT_BIAS_ERROR**2) * block.values
        elif resampled_patches(block) and isinstance(predictor, WindowedPredictor):
            terms = (predictor.window.unconstrained(one[0])[kept] for one in predictor.tabulated(galaxies))
            expected[block.key] = Expected(model[span], *terms)
            of_pairs[span] = own_unseen * one_halo_response(predictor, galaxies)[kept]
            amplitude[span] = own_unseen * _AMPLITUDE_PER_DENSITY * model[span]
    core = _with_smooth_target(likelihood, expected)
    # The covariance holds the densities' mode already. The one-halo terms now move with it.
    gained = np.outer(of_density + of_pairs, of_density + of_pairs) - np.outer(of_density, of_density)
    covariance = core.covariance + (gained + np.outer(amplitude, amplitude)) * shared_volume(
        data, problem.tracers
    )
    return replace(likelihood, core=replace(core, covariance=covariance))


def _with_smooth_target(likelihood: Likelihood, expected: Mapping[BlockKey, Expected]) -> GaussianCore:
    """A logarithmic residual undoes the rise of an error with its point. Only a share of it now rises."""
    core, data, tracers = likelihood.core, likelihood.problem.fitted_data, likelihood.problem.tracers
    counted = DataVector(tuple(block for block in data.blocks if block.is_counted))
    places = data.places(counted.spans)
    as_measured = joint_covariance(counted, tracers)
    errors, own_share = smooth_errors(counted, tracers, expected)
    blend, covariance, scales = (
        blended_covariance(counted, tracers, errors),
        core.covariance.copy(),
        core.log_scales.copy(),
    )
    covariance[np.ix_(places, places)] += blend.covariance - as_measured
    # The long waves come from each block's own pilot, and so rise with its points too.
    smooth = (1 - blend.measured_share) * (1 - own_share) * np.diag(as_measured) / core.error[places] ** 2
    scales[places] /= 1 - smooth
    return replace(core, covariance=covariance, log_scales=np.minimum(scales, GAUSSIAN_SCALE))


def first_fit(likelihood: Likelihood) -> tuple[FloatArray, dict[str, Galaxies]]:
    """The model of the fitted data, and each tracer's galaxies.

    Thresholds with HODs of their own are fitted one by one. A descent in all their parameters at once stalls
    at the walls that keep them in order, and where it stalls depends on rounding.
    """
    data, names = likelihood.problem.fitted_data, list(likelihood.problem.tracers)
    one_by_one = likelihood.nested and all(any(key[1:] == (name,) for key in data.spans) for name in names)
    model, population = np.full(len(data), np.nan), dict[str, Galaxies]()
    for own in map(likelihood.of_tracer, names) if one_by_one else [likelihood]:
        best = optimise(own, SingleRank(own), random_stream(0, "first fit"))[np.newaxis]
        model[data.places(own.predictors)] = own.evaluate(best).model[0]
        population |= own.population(best)
    for key, span in data.spans.items():
        if np.isnan(model[span]).any():  # a cross-correlation
            model[span] = likelihood.predict_block(key, population)[0, likelihood.problem.fitted[key]]
    return model, population


def one_halo_response(predictor: WindowedPredictor, galaxies: Sequence[Galaxies]) -> FloatArray:
    """dw / d ln(count), when a long wave δ makes haloes 1 + b(M) δ times as many (Takada & Hu 2013).

    The pairs within haloes gain their hosts' bias, and w divides them by the product of the two counts.
    """
    tables, both = one_halo_tables(predictor), (galaxies[0], galaxies[-1])
    assert tables
    purity = np.array([np.ravel(one.purity)[0] for one in both])
    n_g = np.array([density(*one.moments[:2], tables.haloes_per_cell)[0] for one in both])
    gain = tables.bias / np.mean(purity * [mean_bias(one.moments, tables)[0] for one in both]) - 2
    central_satellite, satellite_pairs = (gain * one[0, : len(gain)] for one in pairs_within_haloes(*both))
    rows = central_satellite @ tables.central_satellite + satellite_pairs @ tables.satellite_pairs
    return predictor.window.observe(rows * np.prod(purity / n_g), "subtract")
