"""Count the pairs of haloes in small N-body boxes, to calibrate `two_halo = "nbody"` or to test it.

Each catalogue is a FITS table of hosts, with x, y, z in Mpc/h and mass in Msun/h, and with REDSHIFT, BOX and
M_PART in its header. The counts of boxes with one side and redshift are added. Haloes are chosen by their
rank in mass, so that the boxes' masses need not be right.
"""

import argparse
import json
import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table
from scipy.interpolate import CubicSpline

from mpihod.core.arrays import FloatArray
from mpihod.cosmology.nbody_fits import coefficients, correction_terms, tinker_multiplicity
from mpihod.cosmology.universe import Cosmology, HaloPopulation
from mpihod.theory.analytic.nbody import LinearField

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "support"))
from simulations import NBODY, count_pairs, missing_waves  # noqa: E402

COSMOLOGY = {"omega_m": 0.31, "omega_b": 0.049, "h": 0.68, "sigma8": 0.81, "n_s": 0.965}
FEWEST_PARTICLES, FEWEST_HALOES = 40, 60
TEST_PARTICLES, TEST_EDGES = (55, 150), np.geomspace(0.6, 6, 6)
MASS_STEP_DEX = 0.01


@dataclass(frozen=True, kw_only=True)
class BoxField(LinearField):
    """The linear field without the waves that a box is too small for."""

    side: float
    missing: tuple[FloatArray, FloatArray]  # wavenumbers, and the variance at each

    def correlation(self, r: FloatArray) -> FloatArray:
        k, variance = self.missing
        return super().correlation(r) - np.sinc(np.outer(r, k) / np.pi) @ variance

    @cached_property
    def ln_sigma(self) -> CubicSpline:
        whole = LinearField(self.power, self.omega_m_at_z, self.mean_density, self.one_mpc)
        (k, variance), radius = self.missing, np.geomspace(1e-3, self.side / 4, 40)
        x = np.maximum(np.outer(radius, k), 1e-3)
        lacking = (3 * (np.sin(x) - x * np.cos(x)) / x**3) ** 2 @ variance
        return CubicSpline(np.log(radius), np.log(np.exp(2 * whole.ln_sigma(np.log(radius))) - lacking) / 2)


@dataclass(frozen=True)
class Box:
    """The counts between each two bins in mass, which run from light to heavy."""

    z: float
    side: float
    particle_mass: float
    ranks: FloatArray  # the haloes in one box above each bin's lower end, and a last zero
    edges: FloatArray
    pairs: FloatArray  # (pair of bins, separation)
    random_pairs: FloatArray

    @cached_property
    def field(self) -> BoxField:
        cosmology = Cosmology(**COSMOLOGY, units="Msun/h,Mpc/h")
        whole = LinearField.of(HaloPopulation(cosmology, self.z, NBODY))
        return BoxField(
            whole.power, whole.omega_m_at_z, whole.mean_density, whole.one_mpc,
            side=float(self.side), missing=missing_waves(cosmology, self.z, self.side),
        )  # fmt: skip

    @cached_property
    def log_mass(self) -> FloatArray:
        return np.log10(self.particle_mass) + np.arange(0.8, 5, MASS_STEP_DEX)

    @cached_property
    def samples(self) -> FloatArray:
        """The share of each mass in each bin, when the mass function in the box's field gives the ranks."""
        field, sigma = self.field, self.field.sigma(self.log_mass)
        correction = np.exp(correction_terms(sigma, field.omega_m_at_z) @ coefficients()["mass_function"])
        mass_share = tinker_multiplicity(sigma, 200, 1) * correction * -np.gradient(np.log(sigma))
        haloes = mass_share * field.mean_density * self.side**3 / 10**self.log_mass
        above = np.cumsum(haloes[::-1])[::-1]
        shares = np.minimum(above, self.ranks[:-1, None]) - np.maximum(above - haloes, self.ranks[1:, None])
        return shares.clip(0) / shares.clip(0).sum(axis=1, keepdims=True)

    @cached_property
    def shells(self) -> tuple[FloatArray, FloatArray]:
        """Two separations in each bin, and the weights of shape (bin, separation) that average over it."""
        r = np.geomspace(self.edges[:-1], self.edges[1:], 5)[1::2].T.ravel()
        volumes = np.repeat(np.eye(len(self.edges) - 1), 2, axis=1) * r**3
        return r, volumes / volumes.sum(axis=1, keepdims=True)


def read_boxes(path: Path) -> list[Box]:
    rows = json.loads(path.read_text(encoding="utf-8"))["boxes"]
    return [Box(**{name: np.array(v) if np.ndim(v) else v for name, v in row.items()}) for row in rows]


def heaviest_first(table: Table) -> FloatArray:
    positions = np.column_stack([table[axis] for axis in "xyz"]).astype(float) % table.meta["BOX"]
    return positions[np.argsort(-np.array(table["mass"]), kind="stable")]


def haloes_above(tables: list[Table], particles: int) -> int:
    return int(np.mean([np.sum(each["mass"] > (particles - 0.5) * each.meta["M_PART"]) for each in tables]))


def count_bins(tables: list[Table]) -> list[dict[str, Any]]:
    side, ranks = tables[0].meta["BOX"], [haloes_above(tables, FEWEST_PARTICLES)]
    while ranks[-1] > 4 * FEWEST_HALOES:
        ranks.append(ranks[-1] // 4)
    ranks.append(0)
    edges, counts = side / 6 * 10 ** (0.15 * np.arange(-15, 1)), np.array(0.0)
    for positions in map(heaviest_first, tables):
        bins = [positions[first:last] for last, first in pairwise(ranks)]
        counts = counts + [count_pairs(*two, side, edges) for two in combinations_with_replacement(bins, 2)]
    columns = {"ranks": ranks, "edges": edges, "pairs": counts[:, 0], "random_pairs": counts[:, 1]}
    return [{"particle_mass": tables[0].meta["M_PART"], **columns}]


def count_thresholds(tables: list[Table]) -> list[dict[str, Any]]:
    side, rows = tables[0].meta["BOX"], []
    for haloes in (haloes_above(tables, particles) for particles in TEST_PARTICLES):
        samples = [heaviest_first(table)[:haloes] for table in tables]
        pairs, random_pairs = sum(count_pairs(sample, sample, side, TEST_EDGES) for sample in samples)
        rows.append(
            {"n": haloes / side**3, "edges": TEST_EDGES, "pairs": pairs, "xi": pairs / random_pairs - 1}
        )
    return rows


def rounded(values: Any) -> Any:
    return [rounded(value) for value in values] if np.ndim(values) else float(f"{values:.6g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["calibration", "test"], help="bins in mass, or two thresholds")
    parser.add_argument("output", type=Path)
    parser.add_argument("catalogues", type=Path, nargs="+")
    arguments, groups = parser.parse_args(), defaultdict(list)
    for catalogue in map(Table.read, arguments.catalogues):
        groups[catalogue.meta["BOX"], catalogue.meta["REDSHIFT"]].append(catalogue)
    count = count_bins if arguments.what == "calibration" else count_thresholds
    lines = ",\n".join(
        json.dumps({"z": z, "side": side} | {name: rounded(values) for name, values in row.items()})
        for (side, z), tables in sorted(groups.items())
        for row in count(tables)
    )
    about = f"Pairs of haloes in N-body boxes, from `benchmarks/nbody/boxes.py {arguments.what}`."
    text = f'{{"about": "{about}",\n"cosmology": {json.dumps(COSMOLOGY)},\n"boxes": [\n{lines}\n]}}\n'
    arguments.output.write_text(text, encoding="utf-8")
