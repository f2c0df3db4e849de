"""Randoms, and what every kind of footprint offers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from mpihod.arrays import BoolArray, FloatArray, IntArray, random_stream
from mpihod.sphere import SQUARE_DEGREES_PER_STERADIAN, unit_vectors
from mpihod.survey.settings import Box

REDSHIFT = "the redshift"  # its key among the randoms' columns, whatever their file calls it
_RANDOMS_FOR_DIAMETER, _OUTERMOST = 10_000, 200


@dataclass(frozen=True)
class Randoms:
    """Points that trace a footprint, in random order: any slice of them is a fair sample."""

    ra_deg: FloatArray
    dec_deg: FloatArray
    weight: FloatArray | None
    area_deg2: float
    columns: Mapping[str, FloatArray] = field(default_factory=dict)  # to cut on

    def take(self, rows: IntArray | BoolArray | slice) -> "Randoms":
        weight = None if self.weight is None else self.weight[rows]
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Randoms(self.ra_deg[rows], self.dec_deg[rows], weight, self.area_deg2, columns)


class Footprint(Protocol):
    @property
    def bounds(self) -> Box:
        """A box that holds the footprint."""

    @property
    def area_deg2(self) -> float:
        """The unmasked area."""

    def contains(self, ra_deg: FloatArray, dec_deg: FloatArray) -> BoolArray:
        """Which observed galaxies to keep."""

    def sample(self, ra_deg: FloatArray, dec_deg: FloatArray, rng: np.random.Generator) -> BoolArray:
        """Which mock galaxies are observed."""

    def randoms(self, count: int, rng: np.random.Generator) -> Randoms:
        """`count` new randoms. Of the user's own, at least so many, or all."""


def diameter_deg(footprint: Footprint) -> float:
    """The widest angle between two of its points, or a little less."""
    some = footprint.randoms(_RANDOMS_FOR_DIAMETER, random_stream(0, "diameter")).take(
        slice(_RANDOMS_FOR_DIAMETER)
    )
    vectors = unit_vectors(some.ra_deg, some.dec_deg)
    outermost = vectors[np.argsort(vectors @ vectors.mean(axis=0))[:_OUTERMOST]]
    return float(np.degrees(np.arccos(max(np.min(outermost @ vectors.T), -1))))


def chord_holding(expected: float, count: int, area_deg2: float) -> float:
    """The chord of a cap, of area π chord², that holds `expected` of `count` points spread over an area."""
    return float(np.sqrt(expected / count * area_deg2 / SQUARE_DEGREES_PER_STERADIAN / np.pi))
