"""The haloes in bins of mass and of a second property, and the pairs between those bins (Zheng & Guo 2016).

Only the haloes' centres are counted. Satellites lie around them by a known law, so their pairs follow from
those counts by a convolution, with no noise and for any velocities or concentration.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mpihod.core.arrays import BoolArray, FloatArray, IntArray, random_stream
from mpihod.counting.corrfunc import periodic_cell_counts
from mpihod.counting.points import Points
from mpihod.theory.simulation.grid import THINNEST_LAYER, Grid
from mpihod.theory.simulation.haloes import HaloBox
from mpihod.theory.simulation.profiles import CONCENTRATIONS

MASS_STEP_DEX = 0.025
_BIN_DEX, _EMPTY_CELLS = 0.1, 4
_FEWEST_FOR_SLOPE, _FEWEST_UNWEIGHTED = 30, 150
_SHARE_OF_CLUSTERS = 0.03  # of the haloes, at most
_MOST_LENSES_PER_BIN = 20_000
_MOST_TASKS, _PAIRS_PER_TASK = 64, 2e8
_NO_HALOES = 1e-25  # per volume. It gives an empty cell a profile.


@dataclass(frozen=True)
class Census:
    """How many haloes there are, per volume.

    An HOD is evaluated in narrow *cells* of mass, and pairs are counted between wider *bins*. With a second
    property, a mass has two *kinds* of halo: those below its median, and then those above.
    """

    log_mass: FloatArray  # (cell,)
    by_concentration: FloatArray  # (cell, kind, concentration)
    to_bins: FloatArray  # (bin, cell × kind): a bin's galaxies are this times the occupation
    bin_log_mass: FloatArray
    bin_concentrations: FloatArray  # (bin, concentration): shares of its haloes
    lightest: float  # log10 of the mass below which haloes are missing

    @classmethod
    def of(
        cls,
        log_mass: FloatArray,
        concentration: FloatArray,
        kind: IntArray,
        halo_bin: IntArray,
        density: FloatArray,
        *,
        has_slope: BoolArray,
        in_pairs: FloatArray | float = 1.0,
    ) -> Self:
        """The arrays are by halo, but for `has_slope`, which is by bin.

        `in_pairs` is a halo's weight in the counts, whose mean in each bin is 1.
        """
        kinds, lightest, in_bin = kind.max() + 1, float(log_mass.min()), np.bincount(halo_bin, density)
        steps = (log_mass - lightest) / MASS_STEP_DEX
        cells = lightest + MASS_STEP_DEX * np.arange(-_EMPTY_CELLS, int(steps.max()) + 2 + _EMPTY_CELLS)
        bin_log_mass, bin_kind = (
            np.bincount(halo_bin, density * in_pairs * of) / in_bin for of in (log_mass, kind)
        )
        by_concentration = np.zeros((len(cells), kinds, len(CONCENTRATIONS)))
        by_concentration[..., len(CONCENTRATIONS) // 2] = _NO_HALOES
        members, levers = np.zeros((2, len(in_bin), len(cells), kinds))
        bin_concentrations = np.zeros((len(in_bin), len(CONCENTRATIONS)))
        nodes = np.interp(np.log(concentration), np.log(CONCENTRATIONS), np.arange(len(CONCENTRATIONS)))
        for cell, share in _two_nearest(steps + _EMPTY_CELLS, len(cells)):
            haloes = share * density
            np.add.at(members, (halo_bin, cell, kind), haloes)
            np.add.at(levers, (halo_bin, cell, kind), haloes * (log_mass - bin_log_mass[halo_bin]))
            for node, part in _two_nearest(nodes, len(CONCENTRATIONS)):
                np.add.at(by_concentration, (cell, kind, node), haloes * part)
                np.add.at(bin_concentrations, (halo_bin, node), haloes * in_pairs * part / in_bin[halo_bin])
        to_bins = members + np.tensordot(_slopes(bin_log_mass, bin_kind.round(), has_slope).T, levers, 1)
        return cls(
            cells,
            by_concentration,
            to_bins.reshape(len(in_bin), -1),
            bin_log_mass,
            bin_concentrations,
            lightest,
        )

    @property
    def kinds(self) -> int:
        return self.by_concentration.shape[1]

    @cached_property
    def haloes(self) -> FloatArray:
        """Of shape (cell × kind,)."""
        return self.by_concentration.sum(axis=2).ravel()

    @cached_property
    def haloes_per_cell(self) -> FloatArray:
        return self.by_concentration.sum(axis=(1, 2))


@dataclass(frozen=True)
class BinnedBox:
    """The haloes in the order of their bins."""

    size: float
    census: Census
    positions: FloatArray  # (3, halo)
    seen_depth: FloatArray | None  # the third coordinate, in redshift space
    starts: IntArray
    weights: FloatArray  # of the haloes in the counts
    particles: FloatArray | None = None  # (3, particle)

    @classmethod
    def of(cls, box: HaloBox, *, is_split: bool, particles: FloatArray | None = None) -> Self:
        """With `is_split`, the haloes of one mass are told apart by their second property."""
        kind = box.is_above_median.astype(int) if is_split else np.zeros(len(box.log_mass), int)
        mass_bin = (box.log_mass - box.log_mass.min()) // _BIN_DEX
        halo_bin = np.unique(2 * mass_bin + kind, return_inverse=True)[1]
        members, each = np.bincount(halo_bin), np.full(len(kind), box.size**-3.0)
        # In a bin of a few clusters it matters which of them hold the satellites, and those go as the mass.
        is_rare = np.cumsum(members[::-1])[::-1] < _SHARE_OF_CLUSTERS * len(kind)
        weights = np.where((is_rare & (members < _FEWEST_UNWEIGHTED))[halo_bin], 10**box.log_mass, 1.0)
        weights /= (np.bincount(halo_bin, weights) / members)[halo_bin]
        census = Census.of(
            box.log_mass,
            box.concentration,
            kind,
            halo_bin,
            each,
            has_slope=members >= _FEWEST_FOR_SLOPE,
            in_pairs=weights,
        )
        # In random order within each bin, so that its first haloes are a fair sample.
        order = np.lexsort((random_stream(0, "haloes").random(len(halo_bin)), halo_bin))
        seen = None if box.velocities is None else box.seen_depth[order]
        starts = np.append(0, np.cumsum(members))
        return cls(
            box.size,
            census,
            np.ascontiguousarray(box.positions[order].T),
            seen,
            starts,
            weights[order],
            particles,
        )

    def of_bin(self, number: int, *, redshift_space: bool, most: int | None = None) -> Points:
        haloes = slice(*self.starts[number : number + 2])
        xyz, weights = self.positions[:, haloes], self.weights[haloes]
        if redshift_space:
            assert self.seen_depth is not None
            xyz = np.vstack([xyz[:2], self.seen_depth[haloes]])
        return Points(xyz=xyz[:, :most], weight=weights if np.ptp(weights) else None)

    def shares_of_work(self, grid: Grid) -> list[IntArray]:
        """The pairs of bins, in runs that take about equally long. They do not depend on the ranks."""
        members = np.diff(self.starts)
        first, second = np.tril_indices(len(members))
        pairs = np.cumsum(members[first] * (members[second] * grid.volumes.sum() / self.size**3 + 10.0))
        tasks = np.clip(np.ceil(pairs[-1] / _PAIRS_PER_TASK), 1, _MOST_TASKS)
        run = np.ceil(pairs / pairs[-1] * tasks)
        return np.split(np.column_stack([first, second]), np.flatnonzero(np.diff(run)) + 1)

    def correlations(self, bin_pairs: IntArray, grid: Grid) -> FloatArray:
        """ξ between each of these pairs of bins, of shape (pair, ring, layer)."""
        moved = bool(grid.layers)
        return np.array(
            [
                self._correlation(
                    self.of_bin(first, redshift_space=moved),
                    None if first == second else self.of_bin(second, redshift_space=moved),
                    grid,
                )
                for first, second in bin_pairs.tolist()
            ],
            np.float32,
        )

    def matter_correlation(self, number: int, grid: Grid) -> FloatArray:
        """ξ between a bin's haloes and the particles, in real space, of shape (ring, layer)."""
        assert self.particles is not None
        haloes = self.of_bin(number, redshift_space=False, most=_MOST_LENSES_PER_BIN)
        return self._correlation(haloes, Points(xyz=self.particles), grid)

    def _correlation(self, first: Points, second: Points | None, grid: Grid) -> FloatArray:
        """DD / RR − 1, where a periodic box gives RR exactly."""
        layer = THINNEST_LAYER * grid.mpc_per_h
        edges = np.rint(grid.depths / layer).astype(int)
        pairs = periodic_cell_counts(first, second, self.size, grid.radii, layer, int(edges[-1]))
        pairs = np.add.reduceat(pairs, edges[:-1], axis=1) if grid.layers else pairs
        at_random = len(first) * len(first if second is None else second) / self.size**3
        return pairs / (at_random * grid.volumes) - 1


def _two_nearest(place: FloatArray, count: int) -> Sequence[tuple[IntArray, FloatArray]]:
    """The nodes and weights of linear interpolation."""
    below = np.minimum(place.astype(int), count - 2)
    return (below, 1 - (place - below)), (below + 1, place - below)


def _slopes(bin_log_mass: FloatArray, kind: FloatArray, has_slope: BoolArray) -> FloatArray:
    """The matrix that gives the slope in log M of anything that is known in the bins.

    A sample may favour the heavy end of a bin. It then borrows that much of the next bin's clustering.
    """
    slopes = np.zeros((len(kind), len(kind)))
    for of_kind in np.unique(kind):
        bins = np.flatnonzero((kind == of_kind) & has_slope)
        if len(bins) > 1:
            slopes[np.ix_(bins, bins)] = np.gradient(np.eye(len(bins)), bin_log_mass[bins], axis=0)
    return slopes


@dataclass(frozen=True)
class HaloPairs:
    """ξ between the bins, for each pair (i, j) with j ≤ i in turn, of shape (pair, ring, layer)."""

    grid: Grid
    xi: FloatArray

    def of_bin(self, number: int) -> FloatArray:
        """With itself, and with each bin before it."""
        return self.xi[number * (number + 1) // 2 :][: number + 1]
