"""What the density of the whole field does to one sample's correlation. See docs/likelihood.md.

A field is denser or emptier than the universe, and the same in that for all its patches, so resampling cannot
see what follows from it. Joint fits allow for this in `first_fit`.
"""

from dataclasses import replace

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.inference.covariance_model import resampled_patches
from mpihod.inference.first_fit import first_fit, one_halo_response
from mpihod.inference.likelihood import Likelihood
from mpihod.inference.problem import FitProblem
from mpihod.statistics.abundance import ABUNDANCE
from mpihod.statistics.data_vector import Block
from mpihod.statistics.pilot import field_density_error
from mpihod.statistics.windowed import WindowedPredictor

# Fractions of w for each fraction of density. The first is measured in N-body beams, and the others were
# chosen on mocks: errors of the whole amplitude, and of the two-halo term's.
_WITH_DENSITY, _OF_AMPLITUDE, _OF_TWO_HALO = 0.5, 0.5, 1.5


def block_with_unseen_density(problem: FitProblem) -> Block | None:
    """The fit's one resampled autocorrelation, if the term applies to it."""
    resampled = [block for block in problem.fitted_data.blocks if resampled_patches(block)]
    applies = "unseen_density" in problem.terms and len(resampled) == 1 and len(resampled[0].tracers) == 1
    return problem.data.find(*resampled[0].key) if applies else None


def with_unseen_density(likelihood: Likelihood) -> Likelihood:
    """The covariance gains three modes, whose shapes are those of a first fit."""
    problem, core, data = likelihood.problem, likelihood.core, likelihood.problem.fitted_data
    if not (block := block_with_unseen_density(problem)) or not (error := field_density_error(block)):
        return likelihood
    (name,), span, kept = block.tracers, data.spans[block.key], problem.fitted[block.key]
    (model, population), predictor = first_fit(likelihood), likelihood.predictors[block.key][0]
    assert isinstance(predictor, WindowedPredictor)
    in_field = [likelihood.massive.removed_from(population)[0][name]]
    one_halo, two_halo = (
        abs(predictor.window.unconstrained(term[0]))[kept] for term in predictor.tabulated(in_field)
    )
    modes, w = np.zeros((3, len(model))), model[span]
    modes[:, span] = error * np.array(
        [
            one_halo_response(predictor, in_field)[kept] + _WITH_DENSITY * w,
            _OF_AMPLITUDE * w,
            _OF_TWO_HALO * w * two_halo / (one_halo + two_halo),
        ]
    )
    with_count = np.outer(modes[0], data.laid_out(lambda one: _cosmic_error_of_count(one, name)))
    covariance = core.covariance + modes.T @ modes + with_count + with_count.T
    return replace(likelihood, core=replace(core, covariance=covariance))


def _cosmic_error_of_count(block: Block, name: str) -> FloatArray | float:
    """The error of a counted n_g holds the field's density already. It is zero for any other block."""
    if block.key != (ABUNDANCE, name) or block.shot_noise is None:
        return 0.0
    return np.sqrt(np.maximum(block.errors**2 - block.shot_noise**2, 0))


def log_error_of_two_halo(block: Block, problem: FitProblem) -> float:
    """Of the amplitude of a model that is all two-halo term, as a linear bias is, in natural logarithms."""
    if "unseen_density" not in problem.terms or not resampled_patches(block):
        return 0.0
    fraction = np.linalg.norm([_WITH_DENSITY, _OF_AMPLITUDE, _OF_TWO_HALO]) * field_density_error(block)
    return float(np.sqrt(np.log1p(fraction**2)))
