"""The factors of the prior that depend on the occupations: thresholds stay nested, and f_sat is nearly flat.

A prior that is flat in log M1 is flat in log f_sat, so most of it has next to no satellites. Data that see
the one-halo term only faintly cannot outweigh that, and their posterior has too few satellites.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from mpihod.core.arrays import FloatArray
from mpihod.core.compiled import compiled
from mpihod.likelihood.parameters import ParameterMap
from mpihod.likelihood.problem import FitSetup
from mpihod.theory.protocol import Galaxies

_SHARE_PER_DEX_THAT_MATTERS = 0.01


def excess_of_higher(lower: Galaxies, higher: Galaxies, haloes_per_cell: FloatArray) -> FloatArray:
    """The higher threshold's largest excess of galaxies, as a fraction, in the haloes that matter to it."""
    least_share = _SHARE_PER_DEX_THAT_MATTERS * (lower.log_mass[1] - lower.log_mass[0])
    return _excess(*lower.moments[:2], *higher.moments[:2], haloes_per_cell, least_share)


@compiled
def _excess(
    lower_centrals: FloatArray,
    lower_satellites: FloatArray,
    centrals: FloatArray,
    satellites: FloatArray,
    haloes: FloatArray,
    least_share: float,
) -> FloatArray:
    largest = np.empty(len(centrals))
    for row in range(len(centrals)):
        least, excess = 0.0, -1.0
        for cell in range(len(haloes)):
            least += least_share * haloes[cell] * (centrals[row, cell] + satellites[row, cell])
        for cell in range(len(haloes)):
            few = centrals[row, cell] + satellites[row, cell]
            # The quadrature of the satellites' onset dips below zero just before it.
            many = lower_centrals[row, cell] + max(lower_satellites[row, cell], 0.0)
            if few * haloes[cell] > least and few - many > excess * (few + many):
                excess = (few - many) / (few + many)
        largest[row] = excess
    return largest


_LEAST_FRACTION = 1e-30  # keeps the logarithm finite, so that a walker can start there

Group = tuple[str, ...]


def groups_with_factor(setup: FitSetup, parameters: ParameterMap) -> tuple[Group, ...]:
    """The tracers that share each parameter for the number of satellites, unless the user set its prior."""
    groups = defaultdict(list)
    for name, sample in parameters.tracers.items() if setup.model.flat_f_sat else ():
        if amplitude := sample.hod.satellite_amplitude:
            groups[amplitude, sample.names_in_fit[amplitude]].append(name)
    return tuple(
        tuple(names)
        for (parameter, _), names in groups.items()
        if not any(parameter in setup.priors_of(name) for name in names)
    )


def log_satellite_fraction(
    group: Group, population: Mapping[str, Galaxies], haloes_per_cell: Mapping[str, FloatArray]
) -> FloatArray:
    """Of the group's galaxies together, so that two colours have that of their parent."""
    counts = np.zeros((2, len(population[group[0]].values)))
    for name in group:
        _add_counts(counts, *population[name].moments[:2], haloes_per_cell[name])
    return _log_fraction(counts)


@compiled
def _add_counts(counts: FloatArray, centrals: FloatArray, satellites: FloatArray, haloes: FloatArray) -> None:
    for row in range(len(centrals)):
        of_centrals, of_satellites = 0.0, 0.0
        for cell in range(len(haloes)):
            of_centrals += haloes[cell] * centrals[row, cell]
            of_satellites += haloes[cell] * satellites[row, cell]
        counts[0, row] += of_centrals
        counts[1, row] += of_satellites


@compiled
def _log_fraction(counts: FloatArray) -> FloatArray:
    log_fraction = np.full(counts.shape[1], np.log(_LEAST_FRACTION))
    for row in range(len(log_fraction)):
        centrals, satellites = counts[0, row], counts[1, row]
        if satellites > _LEAST_FRACTION * centrals and centrals + satellites > 0:
            log_fraction[row] = np.log(satellites / (centrals + satellites))
    return log_fraction
