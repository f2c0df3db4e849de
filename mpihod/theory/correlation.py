"""A statistic of galaxy pairs: the sum over redshift slices of an operator on ξ, with its redshift space."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.compiled import compiled
from mpihod.hod.base import Moments
from mpihod.theory.fingers_of_god import KeptPairs
from mpihod.theory.galaxies import Galaxies, pairs_within_haloes
from mpihod.theory.halo_model import HaloModel
from mpihod.theory.kaiser import KaiserTerms, kaiser_terms
from mpihod.theory.operators import Operator
from mpihod.theory.tables import Tables, density


@dataclass(frozen=True)
class CorrelationSlice:
    model: HaloModel
    operator: Operator
    kept: KeptPairs | None = None  # in redshift space


@dataclass(frozen=True)
class GalaxyCorrelation:
    """The slices are in order of their part in the whole."""

    slices: tuple[CorrelationSlice, ...]

    @property
    def log_mass(self) -> FloatArray:
        return max((one.model.log_mass for one in self.slices), key=len)

    def tabulate(self, weights: FloatArray) -> "TabulatedCorrelation":
        tables, kaiser = [], []
        for one in self.slices:
            operator, haloes = weights @ one.operator, one.model.haloes
            own = one.model.tables(operator.monopole)
            if one.kept:
                own = replace(
                    own,
                    central_satellite=own.central_satellite * one.kept.central_satellite[:, np.newaxis],
                    satellite_pairs=own.satellite_pairs * one.kept.satellite_pairs[:, np.newaxis],
                )
            tables.append(own)
            in_real_space = operator.quadrupole is None
            kaiser.append(
                None
                if in_real_space
                else kaiser_terms(operator, one.model.r_edges, haloes.cosmology, haloes.z)
            )
        parts = [one.operator.monopole[0].sum() for one in self.slices]
        return TabulatedCorrelation(tuple(tables), tuple(kaiser), parts[0] / sum(parts) if parts[1:] else 1.0)


@dataclass(frozen=True)
class TabulatedCorrelation:
    tables: tuple[Tables, ...]
    kaiser: tuple[KaiserTerms | None, ...]
    first_share: float  # the first slice's part in the whole

    def __call__(self, galaxies: Sequence[Galaxies]) -> tuple[FloatArray, FloatArray]:
        """Unclustered interlopers dilute each sample's part by 1 − f (Geach et al. 2012, §4)."""
        first, second = galaxies[0], galaxies[-1]
        pairs, one_halo, two_halo = pairs_within_haloes(first, second), [], list[FloatArray]()
        for tables, kaiser in zip(self.tables, self.kaiser, strict=True):
            cells = len(tables.haloes_per_cell)
            a = first.moments.of_cells(cells)
            b = a if second is first else second.moments.of_cells(cells)
            own_pairs = (
                a[2:]
                if b is a
                else (np.ascontiguousarray(pairs[0][:, :cells]), np.ascontiguousarray(pairs[1][:, :cells]))
            )
            terms = tables.cross(a, b, own_pairs)
            one_halo.append(terms.one_halo)
            if kaiser:
                two_halo.append(
                    terms.two_halo + kaiser(mean_bias(a, tables), None if b is a else mean_bias(b, tables))
                )
            else:
                two_halo.append(terms.two_halo)
        found = reduce(add, one_halo), reduce(add, two_halo)
        if first.nuisance or second.nuisance:
            return found[0] * (dilution := first.purity * second.purity), found[1] * dilution
        return found

    @property
    def typical(self) -> Tables:
        """The first slice's one-halo tables, scaled to stand for all."""
        first = self.tables[0]
        return replace(
            first,
            central_satellite=first.central_satellite / self.first_share,
            satellite_pairs=first.satellite_pairs / self.first_share,
        )


def mean_bias(moments: Moments, tables: Tables) -> FloatArray:
    return _mean_over_galaxies(moments.centrals, moments.satellites, tables.haloes_per_cell, tables.bias)


@compiled
def _mean_over_galaxies(
    centrals: FloatArray, satellites: FloatArray, haloes: FloatArray, of_halo: FloatArray
) -> FloatArray:
    n_g = density(centrals, satellites, haloes)
    return density(centrals, satellites, haloes * of_halo) / np.maximum(n_g, 1e-100)
