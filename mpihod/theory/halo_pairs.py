"""The two-halo term of "nbody": a quadratic form in the centrals and satellites at a few nodes in mass."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mpihod.arrays import FloatArray, IntArray, spline_weights
from mpihod.compiled import compiled
from mpihod.cosmology import HaloPopulation
from mpihod.hod.base import Moments
from mpihod.nbody_fits import coefficients
from mpihod.theory.nbody import (
    LINEAR_BEYOND_MPC,
    HaloHalo,
    LinearField,
    Peaks,
    node_weights,
    spline_coefficients,
)
from mpihod.theory.product import product
from mpihod.theory.smoothing import nfw_smoothing

_LN_R_STEP = 0.04
_NEAREST_MPC = 2e-3  # well inside the lightest halo
_TILE_ROWS = 4


def coarse_shells(haloes: HaloPopulation) -> FloatArray:
    """Separations fine enough for everything that the fits describe, out to where linear theory holds."""
    ln_r = np.arange(np.log(_NEAREST_MPC), np.log(LINEAR_BEYOND_MPC), _LN_R_STEP)
    return np.exp(ln_r) * haloes.cosmology.h_factor


def onto_coarse_shells(weights: FloatArray, r: FloatArray, coarse: FloatArray) -> tuple[FloatArray, int]:
    """The weights that act on ξ at `coarse`, and the first shell of `r` that they leave to linear theory."""
    beyond = int(np.searchsorted(r, coarse[-1] * np.exp(-2 * _LN_R_STEP)))
    return weights[:, :beyond] @ spline_weights(np.log(coarse), np.log(r[:beyond])), beyond


@dataclass(frozen=True)
class NbodyTwoHalo:
    first_cell: IntArray  # (node,)
    haloes_at_node: FloatArray  # (node, cell from the first)
    table: FloatArray  # (output, pair), for the upper triangle of: centrals, satellites at each node in turn
    onto_outputs: FloatArray | None  # with more outputs than coarse shells, the table's outputs are those

    @classmethod
    def tabulate(
        cls,
        haloes: HaloPopulation,
        log_mass: FloatArray,
        haloes_per_cell: FloatArray,
        r: FloatArray,
        weights: FloatArray,
    ) -> "NbodyTwoHalo":
        nodes, shares = node_weights(log_mass)
        near, beyond = onto_coarse_shells(weights, r, coarse_shells(haloes))
        far = weights[:, beyond:] @ LinearField.of(haloes).correlation(r[beyond:])
        operator, xi = np.column_stack([near, far]), _pair_correlations(haloes, tuple(nodes))
        width = np.count_nonzero(shares, axis=0).max() + 1
        first_cell = np.minimum(np.argmax(shares > 0, axis=0), len(log_mass) - width)
        cells = first_cell[:, None] + np.arange(width)
        at_node = np.take_along_axis(shares.T * haloes_per_cell, cells, axis=1)
        if len(operator) > len(xi):
            return cls(first_cell, at_node, xi, operator)
        return cls(first_cell, at_node, operator @ xi, None)

    def __call__(self, first: Moments, second: Moments) -> FloatArray:
        one = _shares(first.centrals, first.satellites, self.first_cell, self.haloes_at_node)
        other = one
        if second is not first:
            other = _shares(second.centrals, second.satellites, self.first_cell, self.haloes_at_node)
        found = _bilinear_form(one, other, self.table)
        return found if self.onto_outputs is None else product(found, self.onto_outputs)


@lru_cache(maxsize=4)  # 10 MB each; a sample's statistics and derived quantities share one
def _pair_correlations(haloes: HaloPopulation, log_mass: tuple[float, ...]) -> FloatArray:
    """ξ between galaxies in different haloes, of shape (coarse shell, pair), and a last row of b₁ b₂."""
    nodes, r, field = np.array(log_mass), coarse_shells(haloes), LinearField.of(haloes)
    peaks = Peaks.of(haloes, nodes)
    peaks = peaks._replace(bias=spline_coefficients(peaks.bias))
    pairs = HaloHalo(field, peaks, r)
    centres = np.empty((len(nodes), len(nodes), len(r)))
    centres[pairs.first, pairs.second] = centres[pairs.second, pairs.first] = (
        pairs.parts(coefficients())[0] - 1
    )
    smoothing = [
        nfw_smoothing(r, *halo).T for halo in zip(peaks.edge, haloes.concentration(nodes), strict=True)
    ]
    xi = np.empty((len(nodes), 2, len(nodes), 2, len(r) + 1))
    xi[..., -1] = np.outer(peaks.bias, peaks.bias)[:, None, :, None]
    for node, matrix in enumerate(smoothing):
        xi[node, 0, :, 0, :-1] = centres[node]
        xi[node, 1, :, 0, :-1] = xi[:, 0, node, 1, :-1] = centres[node] @ matrix
        xi[: node + 1, 1, node, 1, :-1] = xi[: node + 1, 1, node, 0, :-1] @ matrix
    first, second = np.triu_indices(2 * len(nodes))
    packed = xi.reshape(2 * len(nodes), 2 * len(nodes), -1)[first, second]
    packed[first == second] /= 2
    return np.ascontiguousarray(packed.T)


@compiled
def _shares(
    centrals: FloatArray, satellites: FloatArray, first_cell: IntArray, haloes: FloatArray
) -> FloatArray:
    """The share of each row's galaxies that are centrals, then satellites, of each node in turn."""
    shares = np.empty((len(centrals), 2 * len(haloes)))
    for row in range(len(centrals)):
        total = 0.0
        for node in range(len(haloes)):
            first, of_centrals, of_satellites = np.uint64(first_cell[node]), 0.0, 0.0
            for cell in range(np.uint64(haloes.shape[1])):
                of_centrals += haloes[node, cell] * centrals[row, first + cell]
                of_satellites += haloes[node, cell] * satellites[row, first + cell]
            shares[row, 2 * node], shares[row, 2 * node + 1] = of_centrals, of_satellites
            total += of_centrals + of_satellites
        shares[row] *= 1 / max(total, 1e-100)
    return shares


@compiled
def _bilinear_form(one: FloatArray, other: FloatArray, table: FloatArray) -> FloatArray:
    rows, kinds = one.shape
    found, pairs = np.empty((rows, len(table))), np.zeros((min(rows, _TILE_ROWS), table.shape[1]))
    filled_from = np.full(len(pairs), kinds)
    for tile in range(0, rows, _TILE_ROWS):  # a few rows at a time, whose pairs stay in the cache
        count = min(_TILE_ROWS, rows - tile)
        for row in range(count):
            a, b = one[tile + row], other[tile + row]
            lightest = 0
            while lightest < filled_from[row] and a[lightest] == 0 and b[lightest] == 0:
                lightest += 1
            filled_from[row] = lightest
            for kind in range(lightest, kinds):
                start, this_a, this_b = np.uint64(kind * (2 * kinds - kind - 1) // 2), a[kind], b[kind]
                for partner in range(np.uint64(kind), np.uint64(kinds)):
                    pairs[row, start + partner] = this_a * b[partner] + this_b * a[partner]
        found[tile : tile + count] = product(pairs[:count], table)
    return found
