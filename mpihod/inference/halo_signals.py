"""What one heavy halo adds to a measured autocorrelation, and how many such haloes the field should hold."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.integrate import trapezoid

from mpihod.arrays import FloatArray
from mpihod.cosmology import Cosmology
from mpihod.statistics.data_vector import Block
from mpihod.statistics.window import Window
from mpihod.survey.nz import RedshiftDistribution
from mpihod.survey.tracer import Tracer
from mpihod.theory.tables import Tables

_MOST_HALOES = 3000  # where a field expects more than this many heavier haloes, none of them can stand out


@dataclass(frozen=True)
class HaloSignals:
    """One halo adds t = (⟨Nc Ns⟩ `central_satellite` + ⟨Ns (Ns − 1)⟩ `satellite_pairs`) / n_g² to the block.

    Those two and `expected` begin at mass cell `first`.
    """

    tracer: str
    span: slice  # of the block in the fitted data
    first: int
    haloes_per_cell: FloatArray  # per volume, in all cells
    expected: FloatArray  # haloes in the field
    central_satellite: FloatArray  # (point, cell)
    satellite_pairs: FloatArray

    @classmethod
    def of(cls, block: Block, span: slice, tables: Tables, tracer: Tracer, cosmology: Cosmology) -> Self:
        """`tables` give the block's one-halo term behind its window."""
        assert block.window and tracer.nz
        volume, haloes = _one_halo_volume(block.window, tracer.nz, cosmology), tables.haloes_per_cell
        first = int(np.argmax(volume * np.cumsum(haloes[::-1])[::-1] < _MOST_HALOES))
        expected = volume * haloes[first:]
        central_satellite, satellite_pairs = (
            np.ascontiguousarray(block.window.observe(table[first:], "subtract").T / expected)
            for table in (tables.central_satellite, tables.satellite_pairs)
        )
        return cls(tracer.name, span, first, haloes, expected, central_satellite, satellite_pairs)


def _one_halo_volume(window: Window, nz: RedshiftDistribution, cosmology: Cosmology) -> float:
    """That of an evenly filled sample with the same one-halo term."""
    # Each field's share of close pairs is 2πθ dθ over its area.
    close = max(window.nodes[-1] / 100, 4 * window.nodes[0])
    x2 = (window.nodes / close) ** 2
    area_sr = np.sum(
        np.pi * np.radians(close * window.deg_per_unit) ** 2 / (window.constraint @ (x2 * np.exp(-x2)))
    )
    z = np.linspace(nz.quantile(1e-3), nz.quantile(1 - 1e-3), 200)
    per_z = np.gradient(cosmology.comoving_distance(z) ** 3 / 3, z)
    return float(area_sr / trapezoid(nz(z) ** 2 / per_z, z))
