"""Haloes so massive that the field cannot hold them, because each would stand out in its errors.

One halo lies in one patch. If it adds t to the data vector, resampling adds t tᵀ to the covariance C, so its
significance s = tᵀ C⁻¹ t is at most about 1. Haloes to which an HOD gives a larger s are therefore not in the
field, although they may rule the mean over all fields. The model leaves out their satellites, and the
likelihood gains the Poisson probability that the field holds no more than one of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.compiled import compiled
from mpihod.hod.base import Moments
from mpihod.inference.covariance import whitening
from mpihod.inference.halo_signals import HaloSignals
from mpihod.theory.galaxies import Galaxies


@dataclass(frozen=True)
class MassiveHaloes:
    # Each with its (3, cell) terms of s n_g⁴, which is a quadratic form in ⟨Nc Ns⟩ and ⟨Ns (Ns − 1)⟩.
    blocks: tuple[tuple[HaloSignals, FloatArray], ...] = ()

    @classmethod
    def of(cls, signals: Sequence[HaloSignals], covariance: FloatArray) -> Self:
        blocks = []
        for one in signals:
            whiten = whitening(covariance[one.span, one.span], one.tracer)
            a, b = (table.T @ whiten for table in (one.central_satellite, one.satellite_pairs))
            blocks.append((one, np.array([a * a, 2 * a * b, b * b]).sum(axis=2)))
        return cls(tuple(blocks))

    def of_tracer(self, name: str) -> "MassiveHaloes":
        return MassiveHaloes(tuple((one, gram) for one, gram in self.blocks if one.tracer == name))

    def removed_from(self, population: Mapping[str, Galaxies]) -> tuple[Mapping[str, Galaxies], FloatArray]:
        """The galaxies in this field, and the expected number of the haloes that were left out.

        A halo is kept with probability 1 / (1 + Σ s²), summed over the blocks, since they share their haloes.
        """
        shape = next(iter(population.values())).moments.centrals.shape
        if not self.blocks:
            return population, np.zeros(shape[0])
        odds, in_field = np.zeros(shape), dict(population)
        for one, gram in self.blocks:
            galaxies = population[one.tracer]
            purity = (np.ones((len(odds), 1)) * galaxies.purity).ravel()
            _add_squared_significance(odds, *galaxies.moments, one.haloes_per_cell, gram, one.first, purity)
        kept = 1 / (1 + odds)
        for name in {one.tracer for one, _ in self.blocks}:
            moments = population[name].moments
            in_field[name] = population[name]._replace(
                moments=Moments(moments.centrals, *(kept * one for one in moments[1:])), hosts_kept=kept
            )
        signals, _ = self.blocks[0]
        return in_field, _left_out(odds, signals.expected, signals.first)


def log_probability_of_at_most_one(expected: FloatArray) -> FloatArray:
    return np.log1p(expected) - expected


@compiled
def _add_squared_significance(
    odds: FloatArray,
    centrals: FloatArray,
    satellites: FloatArray,
    central_satellite: FloatArray,
    satellite_pairs: FloatArray,
    haloes: FloatArray,
    gram: FloatArray,
    first: int,
    purity: FloatArray,
) -> None:
    for row in range(len(odds)):
        n_g = 0.0
        for cell in range(len(haloes)):
            n_g += haloes[cell] * (centrals[row, cell] + satellites[row, cell])
        per_pair = purity[row] ** 2 / max(n_g * n_g, 1e-60)
        own, pairs, more = odds[row, first:], central_satellite[row, first:], satellite_pairs[row, first:]
        for cell in range(gram.shape[1]):
            a, b = pairs[cell] * per_pair, more[cell] * per_pair
            own[cell] += (
                min(a * a * gram[0, cell] + a * b * gram[1, cell] + b * b * gram[2, cell], 1e100) ** 2
            )


@compiled
def _left_out(odds: FloatArray, expected: FloatArray, first: int) -> FloatArray:
    found = np.zeros(len(odds))
    for row in range(len(odds)):
        own = odds[row, first:]
        for cell in range(len(expected)):
            found[row] += expected[cell] * own[cell] / (1 + own[cell])
    return found
