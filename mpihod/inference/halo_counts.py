"""The Poisson scatter in the number of a field's heaviest haloes, as the HOD that is being tried predicts it.

Patches measure that scatter from the few such haloes that happen to be there, and mostly find too little. An
HOD with many satellites in them predicts more, so these errors depend on the parameters.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.compiled import compiled
from mpihod.inference.halo_signals import HaloSignals
from mpihod.theory.galaxies import Galaxies
from mpihod.theory.tables import density

_ENOUGH_HALOES = 10  # for patches to measure their scatter. Chosen on mocks, where 30 does as well.


def count_covariance(
    signals: Sequence[HaloSignals],
    population: Mapping[str, Galaxies],
    in_field: Mapping[str, Galaxies],
    points: int,
) -> FloatArray:
    """Σ λ t tᵀ over the heavy haloes (Cooray & Hu 2001), of shape (parameter set, point, point).

    Only the haloes that `in_field` keeps count, and all blocks are taken to see the same ones.
    """
    first, shape = min(one.first for one in signals), population[signals[0].tracer].moments.centrals.shape
    scatter = np.zeros((shape[0], points, shape[1] - first))
    for one in signals:
        galaxies, heavier = population[one.tracer], np.cumsum(one.expected[::-1])[::-1]
        kept = in_field[one.tracer].hosts_kept
        n_g = density(*galaxies.moments[:2], one.haloes_per_cell) / np.ravel(galaxies.purity)
        _fill_scatter(
            scatter,
            one.span.start,
            one.first - first,
            one.first,
            *galaxies.moments[2:],
            n_g,
            np.ones(shape) if kept is None else kept,
            one.expected / (1 + heavier / _ENOUGH_HALOES),
            one.central_satellite,
            one.satellite_pairs,
        )
    return _outer_products(scatter)


@compiled
def _fill_scatter(
    scatter: FloatArray,
    first_point: int,
    first_column: int,
    first_cell: int,
    central_satellite: FloatArray,
    satellite_pairs: FloatArray,
    n_g: FloatArray,
    kept: FloatArray,
    haloes: FloatArray,
    per_central_satellite: FloatArray,
    per_satellite_pair: FloatArray,
) -> None:
    """√λ t, for each parameter set, point and mass cell."""
    a, b = np.empty(len(haloes)), np.empty(len(haloes))
    for row in range(len(n_g)):
        per_pair = 1 / max(n_g[row] * n_g[row], 1e-60)
        for cell in range(len(haloes)):
            weight = per_pair * np.sqrt(haloes[cell] * kept[row, first_cell + cell])
            a[cell] = weight * central_satellite[row, first_cell + cell]
            b[cell] = weight * satellite_pairs[row, first_cell + cell]
        for point in range(len(per_central_satellite)):
            own = scatter[row, first_point + point, first_column:]
            for cell in range(len(haloes)):
                own[cell] = (
                    a[cell] * per_central_satellite[point, cell] + b[cell] * per_satellite_pair[point, cell]
                )


@compiled
def _outer_products(scatter: FloatArray) -> FloatArray:
    rows, points, cells = scatter.shape
    found = np.empty((rows, points, points))
    for row in range(rows):
        for i in range(points):
            for j in range(i + 1):
                total = 0.0
                for cell in range(cells):
                    total += scatter[row, i, cell] * scatter[row, j, cell]
                found[row, i, j] = found[row, j, i] = total
    return found
