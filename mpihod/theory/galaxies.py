"""What a predictor is given: one tracer's occupation, for a batch of parameter sets."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.hod.base import Hod, Moments
from mpihod.theory.tables import Pairs

CONTAMINATION = "contamination"


class Galaxies(NamedTuple):
    hod: Hod
    values: FloatArray  # of the HOD's parameters, of shape (parameter set, parameter)
    log_mass: FloatArray
    moments: Moments
    nuisance: Mapping[str, FloatArray]  # any further parameters, each of shape (parameter set,)
    hosts_kept: FloatArray | None = (
        None  # the share of the haloes whose satellites `moments` holds, if not all
    )

    @classmethod
    def of(cls, hod: Hod, values: FloatArray, log_mass: FloatArray, **nuisance: FloatArray) -> "Galaxies":
        return cls(hod, values, log_mass, hod.moments(values, log_mass), nuisance)

    @property
    def purity(self) -> FloatArray | float:
        """The share that are not interlopers, of shape (parameter set, 1)."""
        return 1 - self.nuisance[CONTAMINATION][:, np.newaxis] if CONTAMINATION in self.nuisance else 1.0

    def of_rows(self, rows: slice) -> "Galaxies":
        nuisance = {name: column[rows] for name, column in self.nuisance.items()}
        kept = None if self.hosts_kept is None else self.hosts_kept[rows]
        return Galaxies(
            self.hod, self.values[rows], self.log_mass, self.moments.of_rows(rows), nuisance, kept
        )


class Predictor(Protocol):
    @property
    def log_mass(self) -> FloatArray:
        """The grid that it needs. The galaxies come on one that is the same, or that runs on beyond it."""

    def __call__(self, galaxies: Sequence[Galaxies]) -> FloatArray:
        """From one `Galaxies` for each tracer of its block, the model of shape (parameter set, point).

        A row must not depend on the others, to the last bit: multiply by matrices with `product`.
        """


# The one-halo and the two-halo term, each of shape (parameter set, output).
TabulatedTerms = Callable[[Sequence[Galaxies]], tuple[FloatArray, FloatArray]]


class TwoPointModel(Protocol):
    """A statistic at some scales, before its tables are built."""

    @property
    def log_mass(self) -> FloatArray: ...

    def tabulate(self, weights: FloatArray) -> TabulatedTerms:
        """For `weights @ statistic`, where `weights` has shape (output, scale)."""


def pairs_within_haloes(first: Galaxies, second: Galaxies) -> Pairs:
    """The mean pairs that one halo holds between two samples, which may share galaxies or not.

    A halo has one central at most, so no pair has two. Haloes that can hold satellites of the rarer sample
    can hold those of the other, as with thresholds in mass, and in them the satellites are Poisson.
    """
    if first is second:
        return Pairs(*first.moments[2:])
    a, b = first.moments, second.moments
    hosts = [one.hod.satellite_hosts(one.values, one.moments, one.log_mass) for one in (first, second)]
    per_host = 1 / np.maximum(np.maximum(hosts[0], hosts[1]), 1e-300)
    satellite_pairs = a.satellites * b.satellites * per_host
    if first.hosts_kept is not None and second.hosts_kept is not None:  # a pair is lost only once
        satellite_pairs /= np.maximum(first.hosts_kept, second.hosts_kept)
    return Pairs(
        (a.centrals * b.satellites + b.centrals * a.satellites) * per_host / 2,
        satellite_pairs,
    )
