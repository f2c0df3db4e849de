"""How w(θ) and a counted density change when an n(z) is shifted or stretched.

The change of each term is a ratio, which depends little on the HOD. So it is worked out once for a
`TrialSample` of the same density, on a grid across the priors, and a likelihood only interpolates in that.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts2
from scipy.integrate import cumulative_trapezoid

from mpihod.core.arrays import FloatArray, IntArray
from mpihod.core.compiled import compiled
from mpihod.cosmology.universe import Cosmology
from mpihod.survey.nz import RedshiftDistribution
from mpihod.survey.tracer import Tracer
from mpihod.theory.analytic.slices import TrialSample, lagrange_weights, trial_sample
from mpihod.theory.protocol import Theory
from mpihod.theory.tables import product

_NODES = chebpts2(7)  # across each prior
_LAYERS, _DISTANCES = 160, 8
_CORE = 0.01  # of the peak of n(z). Pairs go as its square, so fainter tails hold next to none.
_LOWEST_Z = 0.005
_DEPTHS_MPC_PER_H = np.append(0, np.geomspace(1e-4, 100, 160))
_WIDEST_MPC_PER_H = 50.0  # beyond this the trial's w is too weak to take a ratio of
_LEAST_ONE_HALO = 0.01  # of the two-halo term, so that it has a ratio beyond the widest haloes too
_UNCORRELATED = 1e-3  # of the autocorrelations. A weaker cross-correlation is left as it is.


class Spans(NamedTuple):
    """The least and the greatest values that one sample's two errors can take."""

    shift: tuple[float, float] = (0.0, 0.0)
    stretch: tuple[float, float] = (1.0, 1.0)

    def grid(self) -> list[tuple[float, float]]:
        return list(itertools.product(_nodes(*self.shift), np.exp(_nodes(*np.log(self.stretch)))))


def _nodes(lo: float, hi: float) -> FloatArray:
    return np.array([lo]) if lo == hi else (lo + hi + (hi - lo) * _NODES) / 2


@dataclass(frozen=True)
class _Table:
    ends: FloatArray  # (axis, lower or upper). The axes are each sample's shift and ln stretch.
    sizes: IntArray
    ln_ratio: FloatArray  # (each term's outputs in turn, point of the grid)


@dataclass(frozen=True, eq=False)
class NzResponse:
    """Of w at `theta_deg`, of one sample or between two. With no angles, of a sample's density."""

    tracers: Sequence[Tracer]
    theory: Theory
    theta_deg: FloatArray | None = None
    _tables: dict[tuple[int, tuple[Spans, ...]], _Table] = field(default_factory=dict, repr=False)

    def ratio(self, weights: FloatArray, spans: tuple[Spans, ...], values: FloatArray) -> FloatArray:
        """The factor on `weights @ statistic`, of shape (term, parameter set, output).

        `values` has a row for each parameter set, of each sample's shift and stretch in turn.
        """
        if (table := self._tables.get((len(weights), spans))) is None:
            ends = np.reshape(spans, (-1, 2)).astype(float)
            ends[1::2] = np.log(ends[1::2])
            ratios = self._of_density(spans[0]) if self.theta_deg is None else self._of_w(weights, spans)
            sizes = np.where(ends[:, 0] < ends[:, 1], len(_NODES), 1)
            table = self._tables[len(weights), spans] = _Table(ends, sizes, np.log(ratios).copy())
        ln_ratio = product(_grid_weights(values, table.ends, table.sizes, _NODES), table.ln_ratio)
        return np.exp(ln_ratio).reshape(len(values), -1, len(weights)).swapaxes(0, 1)

    def _trial(self, spans: Sequence[Spans]) -> tuple[TrialSample, tuple[float, float]]:
        """And the redshifts across which it evolves."""
        ends = [
            np.add(_core(tracer.nz), of_sample.shift)
            for tracer, of_sample in zip(self.tracers, spans, strict=True)
        ]
        z_range = max(float(np.min(ends)), _LOWEST_Z), max(float(np.max(ends)), 2 * _LOWEST_Z)
        z = float(np.mean([tracer.z or 0.0 for tracer in self.tracers]))
        n_g = min(filter(None, (tracer.n_g for tracer in self.tracers)), default=None)
        return trial_sample(self.theory.cosmology, z_range, z, n_g), z_range

    def _of_density(self, spans: Spans) -> FloatArray:
        """The galaxies were counted in another volume than they are divided by. Scatter loses none."""
        (tracer,), cosmology = self.tracers, self.theory.cosmology
        assert tracer.nz
        trial, z_range = self._trial([spans])
        edges = np.linspace(*(tracer.z_range or _core(tracer.nz)), 65)

        def counts(shift: float) -> FloatArray:
            moved = np.maximum(edges + shift, 0)
            volumes = np.diff(cosmology.comoving_distance(moved) ** 3)
            return volumes * trial.n_g(np.clip((moved[1:] + moved[:-1]) / 2, *z_range))

        selected = np.ones(len(edges) - 1)
        if not tracer.z_range:
            selected = tracer.nz((edges[1:] + edges[:-1]) / 2) / np.diff(
                cosmology.comoving_distance(edges) ** 3
            )
        moved_counts = np.array([[selected @ counts(shift) for shift, _ in spans.grid()]])
        return np.maximum(moved_counts / (selected @ counts(0.0)), 1e-6)

    def _of_w(self, weights: FloatArray, spans: Sequence[Spans]) -> FloatArray:
        """w = a K b, where a and b are the two samples' shares in layers of distance."""
        cosmology, nzs = self.theory.cosmology, [tracer.nz for tracer in self.tracers if tracer.nz]
        grids = [[(0.0, 1.0), *of_sample.grid()] for of_sample in spans]  # the first is as it was given
        reached = [
            nz.median + shift + stretch * (np.array(_core(nz)) - nz.median)
            for nz, grid in zip(nzs, grids, strict=True)
            for shift, stretch in grid
        ]
        ends = cosmology.comoving_distance(np.maximum([np.min(reached), np.max(reached)], _LOWEST_Z))
        edges = np.linspace(ends[0], ends[1], _LAYERS + 1)
        z_edges = cosmology.redshift_at(edges)
        shares = [_moved_shares(nz, grid, z_edges) for nz, grid in zip(nzs, grids, strict=True)]
        by_lag, at_midpoints = self._mean_xi(edges, spans, cosmology)
        near, far = np.indices((_LAYERS, _LAYERS))
        cell = (near + far) * _LAYERS + np.abs(near - far)
        first, second, ratios = shares[0], shares[-1], []
        for of_output in np.vstack([np.tensordot(weights, of_term, 1) for of_term in by_lag]):
            kernel = (at_midpoints @ of_output).take(cell)
            floor = _UNCORRELATED * np.sqrt(
                abs((first[0] @ kernel @ first[0]) * (second[0] @ kernel @ second[0]))
            )
            if second is first:
                w = np.sum(first @ kernel * first, axis=1)
                given, moved, floor = w[0], w[1:], 0.0
            else:
                w = first @ kernel @ second.T
                given, moved = w[0, 0], w[1:, 1:].ravel()
            # A published w may have no integral constraint, and then that output is zero.
            ratios.append(np.abs((moved + floor) / (given + floor)) if given + floor else np.ones(len(moved)))
        return np.maximum(ratios, 1e-6)

    def _mean_xi(
        self, edges: FloatArray, spans: Sequence[Spans], cosmology: Cosmology
    ) -> tuple[FloatArray, FloatArray]:
        """The trial's ξ between two layers, of shape (term, angle, distance, layers apart).

        Also the weights (midpoint, distance) that interpolate it from a few distances to every midpoint.
        """
        assert self.theta_deg is not None
        (trial, z_range), thickness = self._trial(spans), edges[1] - edges[0]
        midpoints = edges[0] + thickness * (1 + np.arange(2 * _LAYERS - 1)) / 2
        ln_ends = np.log(midpoints[[0, -1]])
        distances = np.exp(ln_ends.mean() + np.ptp(ln_ends) / 2 * chebpts2(_DISTANCES))
        depth_edges = _DEPTHS_MPC_PER_H * trial.mpc_per_h
        depth = (depth_edges[1:] + depth_edges[:-1]) / 2
        lag = depth / thickness * (self.theory.settings.projection != "limber")
        in_lag = np.maximum(1 - np.abs(np.subtract.outer(lag, np.arange(_LAYERS))), 0)
        in_lag *= np.outer(np.diff(depth_edges) / thickness, 1 + (np.arange(_LAYERS) == 0))
        theta = np.radians(self.theta_deg)
        kept = np.minimum(_WIDEST_MPC_PER_H * trial.mpc_per_h / (theta * midpoints.mean()), 1)
        xi = [
            trial.xi(z, np.hypot.outer(kept * theta * distance, depth)) * kept[:, np.newaxis] ** 3
            for z, distance in zip(
                np.clip(cosmology.redshift_at(distances), *z_range), distances, strict=True
            )
        ]
        by_lag = np.stack(xi, axis=2) @ in_lag
        by_lag[0] += _LEAST_ONE_HALO * by_lag[1]
        return by_lag, lagrange_weights(np.log(distances), np.log(midpoints))


def _core(nz: RedshiftDistribution | None) -> tuple[float, float]:
    assert nz
    dense = np.flatnonzero(nz.density > _CORE * nz.density.max())
    return float(nz.z[max(dense[0] - 1, 0)]), float(nz.z[min(dense[-1] + 1, len(nz.z) - 1)])


def _moved_shares(
    nz: RedshiftDistribution, grid: Sequence[tuple[float, float]], z_edges: FloatArray
) -> FloatArray:
    """Of shape (shift and stretch, layer). What is moved below z = 0 is shared among the rest."""
    z, median = np.union1d(nz.z, np.linspace(*_core(nz), 1001)), nz.median
    shift, stretch = np.transpose(grid)[..., np.newaxis]
    before = median + (np.append(0, z_edges) - shift - median) / stretch
    below = np.interp(before, z, cumulative_trapezoid(nz(z), z, initial=0))
    return np.diff(below[:, 1:]) / np.maximum(1 - below[:, :1], 1e-6)


@compiled
def _grid_weights(values: FloatArray, ends: FloatArray, sizes: IntArray, nodes: FloatArray) -> FloatArray:
    """Lagrange's, of shape (parameter set, point of the grid). The last axis of the grid runs fastest."""
    weights, along = np.ones((len(values), np.prod(sizes))), np.empty(len(nodes))
    for row in range(len(values)):
        filled = 1
        for axis in range(len(sizes)):
            if sizes[axis] == 1:
                continue
            value = np.log(values[row, axis]) if axis % 2 else values[row, axis]
            x = (2 * value - ends[axis, 0] - ends[axis, 1]) / (ends[axis, 1] - ends[axis, 0])
            for node in range(len(nodes)):
                along[node] = 1.0
                for other in range(len(nodes)):
                    if other != node:
                        along[node] *= (x - nodes[other]) / (nodes[node] - nodes[other])
            for point in range(filled - 1, -1, -1):
                weight = weights[row, point]
                for node in range(len(nodes)):
                    weights[row, point * len(nodes) + node] = weight * along[node]
            filled *= len(nodes)
    return weights
