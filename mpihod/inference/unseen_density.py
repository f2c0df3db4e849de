"""What the density of the whole field does to its correlations. See docs/likelihood.md.

A field is denser or emptier than the universe, and the same in that for all its patches, so resampling cannot
see what follows from it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.inference.first_fit import FirstFit
from mpihod.inference.joint_covariance import PILOT_BIAS_ERROR, unseen_density
from mpihod.inference.likelihood import Likelihood, one_halo_tables
from mpihod.inference.overlap import shared_volume
from mpihod.inference.problem import FitProblem
from mpihod.inference.profile import LognormalFactor
from mpihod.statistics.abundance import ABUNDANCE
from mpihod.statistics.data_vector import Block
from mpihod.statistics.pilot import field_density_error
from mpihod.statistics.windowed import WindowedPredictor
from mpihod.theory.correlation import mean_bias
from mpihod.theory.galaxies import Galaxies, pairs_within_haloes
from mpihod.theory.tables import density


class _Modes(NamedTuple):
    """Fractions of w for each fraction of density."""

    with_density: float  # measured in N-body beams
    of_amplitude: float  # this and the next were chosen on mocks
    of_two_halo: float


_OF_ONE_SAMPLE, _OF_JOINT_FIT = _Modes(0.5, 0.5, 1.5), _Modes(0.0, 0.5, 0.0)


def density_covariance(likelihood: Likelihood, first: FirstFit) -> FloatArray:
    """Three modes with the shapes of a first fit. The first moves with the counts, whose own errors the
    covariance holds already."""
    problem, data = likelihood.problem, likelihood.problem.fitted_data
    is_joint, modes = len(data.resampled) > 1, np.zeros((3, len(data)))
    sizes = _OF_JOINT_FIT if is_joint else _OF_ONE_SAMPLE
    for block in data.resampled:
        predictor, (w, *terms) = likelihood.predictors[block.key][0], first.expected[block.key]
        assert isinstance(predictor, WindowedPredictor)
        response = one_halo_response(predictor, [first.in_field[name] for name in block.tracers])
        one_halo, two_halo = np.abs(terms)
        modes[:, data.spans[block.key]] = _density_error(block, problem, is_joint) * np.array(
            [
                response[problem.fitted[block.key]] + sizes.with_density * w,
                sizes.of_amplitude * w,
                sizes.of_two_halo * w * two_halo / np.maximum(one_halo + two_halo, 1e-300),
            ]
        )
    # Beside a single correlation the counts are independent, so only its own sample's can move with it.
    moving = problem.tracers if is_joint else data.resampled[0].tracers
    of_counts = data.laid_out(lambda block: _error_of_count(block, is_joint) * (block.tracers[0] in moving))
    with_counts = np.outer(modes[0], of_counts)
    return (modes.T @ modes + with_counts + with_counts.T) * shared_volume(data, problem.tracers)


def _density_error(block: Block, problem: FitProblem, is_joint: bool) -> float:
    """A joint covariance has what the patches show of the counts, so only the rest is unseen there."""

    def of_tracer(name: str) -> float:
        count, own = problem.data.find(ABUNDANCE, name), problem.data.find(block.statistic, name)
        if is_joint and count and count.is_counted:
            return unseen_density(count)
        return field_density_error(own) if own and own.is_counted else 0.0

    return float(np.mean([of_tracer(name) for name in block.tracers]))


def _error_of_count(block: Block, is_joint: bool) -> FloatArray | float:
    """The part that moves with the first mode. It is zero for any block but a counted n_g."""
    if block.statistic != ABUNDANCE or block.shot_noise is None:
        return 0.0
    if is_joint:
        return unseen_density(block) * np.sqrt(1 - PILOT_BIAS_ERROR**2) * block.values
    return np.sqrt(np.maximum(block.errors**2 - block.shot_noise**2, 0))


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


def field_to_true_amplitude(block: Block, problem: FitProblem) -> LognormalFactor:
    """The true b² over the field's, for a model that is all two-halo term, as a linear bias is.

    The field's is a lognormal multiple of the true one, and the prior is flat in b. That multiple's mean is
    below 1, because the pairs are unbiased, and w, which rises with the count, divides them by its square.
    """
    if "unseen_density" not in problem.terms or not block.resampled_patches:
        return LognormalFactor()
    variance = field_density_error(block) ** 2
    spread = 1 + np.sum(np.square(_OF_ONE_SAMPLE)) * variance
    median = spread * (1 + 2 * _OF_ONE_SAMPLE.with_density * variance)
    return LognormalFactor(float(median), float(np.sqrt(np.log(spread))))
