"""Thresholds of one series, of which a higher one may not hold more galaxies than a lower one."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.compiled import compiled
from mpihod.survey.tracer import Tracer
from mpihod.theory.galaxies import Galaxies

_SHARE_PER_DEX_THAT_MATTERS = 0.01


def neighbouring_thresholds(tracers: Iterable[Tracer]) -> list[tuple[Tracer, Tracer]]:
    """Pairs of which the first holds all the galaxies of the second."""
    rising = sorted(tracers, key=lambda one: (one.series, one.limited_by, one.rank))
    return [(lower, higher) for lower, higher in pairwise(rising) if lower.is_nested_with(higher)]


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
    found, excess = np.empty(len(centrals)), np.empty(len(haloes))
    for row in range(len(centrals)):
        least = 0.0
        for cell in range(len(haloes)):
            least += least_share * haloes[cell] * (centrals[row, cell] + satellites[row, cell])
        for cell in range(len(haloes)):
            few = centrals[row, cell] + satellites[row, cell]
            # The quadrature of the satellites' onset dips below zero just before it.
            many = lower_centrals[row, cell] + max(lower_satellites[row, cell], 0.0)
            excess[cell] = (few - many) / (few + many + 1e-300) if few * haloes[cell] > least else -1.0
        found[row] = excess.max()
    return found
