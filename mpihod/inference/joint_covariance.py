"""The covariance of one or several counted blocks together, from the realisations that they share.

Patches are few, maybe fewer than the data, so the realisations' covariance is shrunk towards a structured
one: shot noise, which samples share in proportion to the galaxies that they share, and smooth cosmic
variance.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from mpihod.arrays import BoolArray, FloatArray, IntArray
from mpihod.errors import InputError
from mpihod.inference.overlap import shared_volume
from mpihod.inference.shrinkage import best_target, shrink
from mpihod.statistics.data_vector import Block, DataVector
from mpihod.statistics.resampling import scatter
from mpihod.survey.tracer import Tracer

FEWEST_SAMPLES = 6
_OWN_VARIANCE = 1e-3  # keeps the target regular for samples that are all but the same
PILOT_BIAS_ERROR = 0.2  # how well one sample's pilot power law gives its bias, relative to another's


class TargetErrors(NamedTuple):
    """Of each point, in the structured covariance."""

    total: FloatArray
    shot_noise: FloatArray


class Blend(NamedTuple):
    covariance: FloatArray
    measured_share: float  # the weight of the realisations, beside that of the target


def joint_covariance(data: DataVector, tracers: Mapping[str, Tracer]) -> FloatArray:
    return blended_covariance(data, tracers).covariance


def measured_errors(data: DataVector) -> TargetErrors:
    """Sparse bins state more error than their realisations show."""
    return TargetErrors(
        data.laid_out(lambda block: block.errors if block.window else _seen_error(block)),
        data.laid_out(lambda block: np.asarray(block.shot_noise)),
    )


def blended_covariance(
    data: DataVector, tracers: Mapping[str, Tracer], smooth: TargetErrors | None = None
) -> Blend:
    """The target has the measured errors, unless `smooth` ones are given."""
    realisations = [block.realisations for block in data.blocks if block.realisations]
    first = data.blocks[0]
    if len(realisations) < len(data.blocks):
        raise InputError(
            f'A joint fit of {first.label} needs realisations, which errors = "poisson" does not make.'
        )
    if (samples := min(one.independent for one in realisations)) < FEWEST_SAMPLES:
        raise InputError(
            f"The joint fit of {first.label} needs at least {FEWEST_SAMPLES} patches or realisations, "
            f"not {samples}. Only patches on each sample's own sky count. Ask for more in [clustering]."
        )
    as_measured = measured_errors(data)
    error, shot_noise = smooth or as_measured
    if not np.all(as_measured.total > 0):
        raise InputError(
            f"The joint fit of {first.label} has a bin with no error. Use fewer clustering.bins."
        )
    measured = scatter(np.hstack([one.values for one in realisations]), jackknife=realisations[0].jackknife)
    correlation = measured / np.outer(error, error)
    np.fill_diagonal(correlation, (as_measured.total / error) ** 2)

    shot = np.minimum(shot_noise / error, 1)
    target = best_target(correlation, _structure(data, tracers, shot), np.array([0.3, 0.3, 1.0]))
    correlation, measured_share = shrink(correlation, target, samples)
    if any(block.window and block.independent_samples is None for block in data.blocks):
        correlation *= _same_scale(data)
    # The errors are noisy too, and so make each residual a Student's t.
    covariance = correlation * np.outer(error, error) * (samples - 1) / (samples - 3)

    # Patches cannot see the density of the whole field, which moves all samples in it together.
    unseen = data.laid_out(lambda block: 0.0 if block.window else unseen_density(block) * block.values)
    own = PILOT_BIAS_ERROR**2
    covariance += np.outer(unseen, unseen) * (
        (1 - own) * shared_volume(data, tracers) + own * np.eye(len(data))
    )
    return Blend(covariance, measured_share)


def unseen_density(abundance: Block) -> float:
    """The part of a counted n_g's error that its realisations do not show, as a fraction of n_g."""
    return float(
        np.sqrt(max(abundance.covariance.item() - _seen_error(abundance) ** 2, 0)) / abundance.values.item()
    )


def _seen_error(abundance: Block) -> float:
    assert abundance.realisations and abundance.shot_noise is not None
    variance = scatter(abundance.realisations.values, jackknife=abundance.realisations.jackknife).item()
    return max(variance**0.5, abundance.shot_noise.item())


def _angles_deg(data: DataVector) -> FloatArray:
    """Of each point. A density stands at the widest."""
    angles_deg = data.laid_out(
        lambda block: block.scales * block.window.deg_per_unit if block.window else 0.0
    )
    return np.where(angles_deg > 0, angles_deg, angles_deg.max())


def _distances(values: FloatArray) -> FloatArray:
    return np.abs(values[:, np.newaxis] - values)


def _same_scale(data: DataVector) -> BoolArray:
    """Diagonal errors keep the covariance between blocks, at the scales nearest to one of the finest's."""

    def nearest(block: Block) -> IntArray:
        finest = max((one.scales for one in data.blocks if one.statistic == block.statistic), key=len)
        return np.argmin(np.abs(np.log(block.scales[:, np.newaxis] / finest)), axis=1)

    place, statistic = data.laid_out(nearest), data.laid_out(lambda block: block.statistic)
    return (place[:, np.newaxis] == place) & (statistic[:, np.newaxis] == statistic)


def _shared_fractions(data: DataVector, tracers: Mapping[str, Tracer]) -> dict[tuple[str, str], float]:
    """The galaxies that two tracers share, over the geometric mean of their numbers."""
    found = {}
    for a, b in itertools.product(tracers.values(), repeat=2):
        fewer, more = sorted((a.n_galaxies or 1, b.n_galaxies or 1))
        found[a.name, b.name] = np.sqrt(fewer / more) if a is b or a.is_nested_with(b) else 0.0
    for block in (block for block in data.blocks if len(block.tracers) == 2):
        sums = [
            (own.shared_galaxies.sum(), part.counts.galaxy_sums[:, 1].sum(), own.galaxy_sums[:, 1].sum())
            for part in block.fields
            if (own := part.counts.second)
        ]
        (shared, squares, other_squares), (first, second) = np.sum(sums, axis=0), block.tracers
        found[first, second] = found[second, first] = shared / np.sqrt(squares * other_squares)
    return found


def _shot_correlation(first: Block, second: Block, shared: Mapping[tuple[str, str], float]) -> FloatArray:
    """From the pairs, or the galaxies, that two blocks both count."""
    (a, b), (c, d) = ((block.tracers[0], block.tracers[-1]) for block in (first, second))
    if first.statistic != second.statistic:
        return np.zeros((len(first.values), len(second.values)))
    if not (first.window and second.window):
        return np.array([[shared[a, c]]])
    pairs = (shared[a, c] * shared[b, d] + shared[a, d] * shared[b, c]) / np.sqrt(
        (1 + shared[a, b] ** 2) * (1 + shared[c, d] ** 2)
    )
    rows, columns = (window.average.sum(axis=0) for window in (first.window, second.window))
    nodes = min(rows.shape[1], columns.shape[1])  # they begin alike, and differ only beyond the data
    rows, columns = (one[:, :nodes] / np.linalg.norm(one, axis=1, keepdims=True) for one in (rows, columns))
    return pairs * rows @ columns.T


def _structure(
    data: DataVector, tracers: Mapping[str, Tracer], shot: FloatArray
) -> Callable[[FloatArray], FloatArray]:
    """The correlation matrix, given how fast cosmic variance decorrelates from sample to sample, with the
    angle, and from one statistic to another. `shot` is shot noise over the error."""
    shared, listed = _shared_fractions(data, tracers), list(tracers.values())
    shot_noise = np.block(
        [[_shot_correlation(first, second, shared) for second in data.blocks] for first in data.blocks]
    )
    shot_noise = np.outer(shot, shot) * shot_noise + _OWN_VARIANCE * np.eye(len(shot))
    are_nested = all(one.is_nested_with(listed[0]) for one in listed)
    place = {
        one.name: np.log(one.n_galaxies or 1) if are_nested else number for number, one in enumerate(listed)
    }
    samples_apart = _distances(data.laid_out(lambda block: np.mean([place[name] for name in block.tracers])))
    statistic = data.laid_out(lambda block: block.statistic)
    angles_apart, kinds_apart = _distances(np.log(_angles_deg(data))), statistic[:, np.newaxis] != statistic
    cosmic = np.sqrt(1 - shot**2)

    def correlation(rates: FloatArray) -> FloatArray:
        decay = rates[0] * samples_apart + rates[1] * angles_apart + rates[2] * kinds_apart
        return shot_noise + np.outer(cosmic, cosmic) * np.exp(-decay)

    return correlation
