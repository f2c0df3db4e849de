"""A factor f_sat in the default prior, which makes it nearly flat in the satellite fraction.

A prior that is flat in log M1 is flat in log f_sat, so most of it has next to no satellites. Data that see
the one-halo term only faintly cannot outweigh that, and their posterior has too few satellites.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.compiled import compiled
from mpihod.inference.parameters import Parameters
from mpihod.inference.problem import FitSetup
from mpihod.theory.galaxies import Galaxies

_LEAST_FRACTION = 1e-30  # keeps the logarithm finite, so that a walker can start there

Group = tuple[str, ...]


def groups_with_factor(setup: FitSetup, parameters: Parameters) -> tuple[Group, ...]:
    """The tracers that share each parameter for the number of satellites, unless the user set its prior."""
    groups = defaultdict(list)
    for name, one in parameters.tracers.items() if setup.model.flat_f_sat else ():
        if own := one.hod.satellite_amplitude:
            groups[own, one.names_in_fit[own]].append(name)
    return tuple(
        tuple(names)
        for (own, _), names in groups.items()
        if not any(own in setup.priors_of(name) for name in names)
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
    found = np.full(counts.shape[1], np.log(_LEAST_FRACTION))
    for row in range(len(found)):
        centrals, satellites = counts[0, row], counts[1, row]
        if satellites > _LEAST_FRACTION * centrals and centrals + satellites > 0:
            found[row] = np.log(satellites / (centrals + satellites))
    return found
