"""The model's predictions for N-body simulations, with projections by plain quadrature."""

import json
from pathlib import Path

import numpy as np
from astropy.table import Table
from scipy.optimize import brentq, least_squares
from scipy.spatial import KDTree

from mpihod.core.arrays import spline_weights
from mpihod.cosmology.settings import Ingredients
from mpihod.cosmology.universe import Cosmology, HaloPopulation
from mpihod.hod.base import Moments
from mpihod.hod.zheng07 import Zheng07
from mpihod.theory.analytic.halo_model import HaloModel

NBODY = Ingredients(mass_function="nbody", halo_bias="nbody")
CRITICAL_DENSITY = 0.277536627  # in h Msun / pc² for each Mpc/h


def read_cases(path):
    """Each case, with the separations that the file's cases share."""
    content = json.loads((Path(__file__).parents[1] / "reference" / path).read_text())
    return [{key: content[key] for key in ("r", "rp", "pi_max")} | case for case in content["cases"]]


def case_name(case):
    return f"{case['z']}-{case['parameters']['log_m_min']}-{case['cosmology']['sigma8']}"


def projected_weights(edges, rp, pi_max=np.inf):
    """The length of each line of sight within each shell."""
    return 2 * np.diff(np.sqrt(np.maximum(edges**2 - np.square(rp)[:, None], 0)).clip(max=pi_max))


def excess_weights(edges, rp):
    """The mean of the projection within each radius, less its value there."""
    rp = np.array(rp)[:, None]
    half_chord = np.sqrt(np.maximum(edges**2 - rp**2, 0))
    # The volume of a sphere within a cylinder, in a form that does not cancel for a large sphere.
    volume = (
        np.minimum(edges, rp) ** 2 * (edges**2 + edges * half_chord + half_chord**2) / (edges + half_chord)
    )
    return np.diff(4 / 3 * volume / rp**2 - 2 * half_chord)


def over_simulation(case, two_halo="nbody", ingredients=NBODY):
    """The model over the emulator, less one, for ξ, w_p, ΔΣ and n_g."""
    cosmology = Cosmology(**case["cosmology"], units="Msun/h,Mpc/h")
    hod = Zheng07(HaloPopulation(cosmology, case["z"], ingredients))
    model = HaloModel(hod.haloes, two_halo)
    moments = hod.moments(hod.values_from(case["parameters"], "case")[None], model.log_mass)
    at_r = spline_weights(np.log(model.r), np.log(case["r"]))
    terms = model.tables(np.vstack([at_r, projected_weights(model.r_edges, case["rp"], case["pi_max"])]))(
        moments
    )
    matter = model.matter_tables(excess_weights(model.r_edges, case["rp"]))(moments)
    found = {
        "xi": terms.total[0, : len(at_r)],
        "wp_real_space": terms.total[0, len(at_r) :],
        "delta_sigma": matter.total[0] * CRITICAL_DENSITY * cosmology.omega_m,
        "n_g": terms.n_g,
    }
    return {name: values / case[name] - 1 for name, values in found.items()}


def bin_weights(r, edges):
    """The weights that turn ξ at `r` into its mean over the volume of each bin."""
    points = np.geomspace(edges[:-1], edges[1:], 9)[1::2]
    weights = spline_weights(np.log(r), np.log(points.ravel())).reshape(*points.shape, -1)
    return (weights * points[..., None] ** 3).sum(axis=0) / (points**3).sum(axis=0)[:, None]


class Abacus:
    """HOD mocks in AbacusSummit, and the model with each HOD moved in mass until it has the mock's n_g."""

    def __init__(self, path):
        content = json.loads(Path(path).read_text())
        self.cases, self.edges = content["real_space"], np.array(content["edges"])
        self.r, self.pi_max = np.sqrt(self.edges[1:] * self.edges[:-1]), content["pi_max"]
        self.xi, self.n_g = (np.array([case[name] for case in self.cases]) for name in ("xi", "n_g"))
        cosmology = Cosmology(**content["cosmology"], units=content["units"])
        self.model = model = HaloModel(HaloPopulation(cosmology, content["z"], NBODY), "nbody")
        self.hod = hod = Zheng07(model.haloes)
        self.tables = tables = model.tables(bin_weights(model.r, self.edges))
        is_mass = np.char.startswith(hod.names, "log_m")

        def matched(case):
            given = hod.values_from(case["parameters"], "case")[None]
            dex = brentq(
                lambda dex: tables(hod.moments(given + dex * is_mass, model.log_mass)).n_g[0] - case["n_g"],
                -0.3,
                0.3,
            )
            return given[0] + dex * is_mass

        self.moments = hod.moments(np.array([matched(case) for case in self.cases]), model.log_mass)
        terms = tables(self.moments)
        self.one_halo, self.errors = terms.total - terms.two_halo, terms.total / self.xi - 1

    def bin_weights(self, r):
        return bin_weights(r, self.edges)

    def fit(self, case, held=None):
        """The best HOD and its χ², for ξ to 33 Mpc/h and n_g with 5% errors. `held` keeps its truth."""
        values, used = self.hod.values_from(case["parameters"], "case"), self.r < 33
        free = np.array(self.hod.names) != held
        bounds = np.array([parameter.prior for parameter in self.hod.parameters])[free].T

        def misses(trial):
            values[free] = trial
            terms = self.tables(self.hod.moments(values[None], self.model.log_mass))
            return (np.append((terms.total[0] / case["xi"])[used], terms.n_g / case["n_g"]) - 1) / 0.05

        best = least_squares(misses, values[free], bounds=bounds)
        values[free] = best.x
        return dict(zip(self.hod.names, values, strict=True)), 2 * best.cost


def missing_waves(cosmology, z, side):
    """Wavenumbers, and the linear variance at each that a periodic box lacks. It may be negative."""
    fundamental, steps = 2 * np.pi / side, np.arange(-14, 15) ** 2
    squares, modes = np.unique(steps[:, None, None] + steps[:, None] + steps, return_counts=True)
    continuum = np.linspace(1e-3, 14, 3000) * fundamental
    k = np.append(continuum, fundamental * np.sqrt(squares[1:]))
    per_volume = np.append(continuum**2 * np.diff(continuum)[0] / (2 * np.pi**2), -modes[1:] / side**3)
    # Among shorter waves than this taper lets through, the lattice is as good as the continuum.
    return k, cosmology.power(k, z) * per_volume * np.exp(-((k / fundamental / 4) ** 2))


def threshold_model(cosmology, z, side, edges):
    """ξ in a box of the haloes above a mass, as a function of that mass, and the mass of a given density."""
    model = HaloModel(HaloPopulation(cosmology, z, NBODY), "nbody")
    weights, (k, variance) = bin_weights(model.r, edges), missing_waves(cosmology, z, side)
    tables, step = model.tables(weights), model.log_mass[1] - model.log_mass[0]
    missing = weights @ np.sinc(np.outer(model.r, k) / np.pi) @ variance

    def xi(log_threshold):
        above = np.clip((model.log_mass - log_threshold) / step + 0.5, 0, 1)
        bias = np.average(model.bias, weights=above * model.haloes_per_cell)
        return tables(Moments.independent(above[None], 0 * above[None])).total[0] - bias**2 * missing

    def log_threshold(density):
        ln_above = np.log(np.cumsum(model.haloes_per_cell[::-1]))
        return np.interp(np.log(density), ln_above, model.log_mass[::-1] - step / 2)

    return xi, log_threshold


def count_pairs(first, second, side, edges):
    """Pairs in a periodic box, and as many as random points would have. Pass one array twice for its own."""
    is_auto = first is second
    pairs = np.diff(KDTree(first, boxsize=side).count_neighbors(KDTree(second, boxsize=side), edges))
    random_pairs = len(first) * (len(second) - is_auto) * np.diff(4 / 3 * np.pi * edges**3) / side**3
    return np.array([pairs, random_pairs]) / (1 + is_auto)


def over_boxes():
    """Each sample of the boxes that no fit has seen, with the model's ξ over the box's, less one."""
    content = json.loads((Path(__file__).parents[1] / "reference" / "nbody_boxes.json").read_text())
    cosmology = Cosmology(**content["cosmology"], units="Msun/h,Mpc/h")
    for box in content["boxes"]:
        xi, log_threshold = threshold_model(cosmology, box["z"], box["side"], np.array(box["edges"]))
        log_mass = log_threshold(box["n"])
        yield box | {"log_mass": log_mass, "errors": xi(log_mass) / box["xi"] - 1}


def over_pkdgrav(path):
    """For the groups above three masses: the errors in ξ at their density, and the mass that best fits ξ."""
    table, side, edges = Table.read(path), 100.0, np.geomspace(0.5, 5, 6)
    xi, log_threshold = threshold_model(
        Cosmology(0.31, 0.045, 0.68, 0.83, 0.96, "Msun/h,Mpc/h"), 7.715, side, edges
    )
    for log_mass in (9.7, 10.0, 10.5):
        groups = table[table["mass"] > 10**log_mass]
        positions = np.column_stack([groups[axis] for axis in "xyz"]).astype(float) % side
        pairs, random_pairs = count_pairs(positions, positions, side, edges)
        simulated, matched = pairs / random_pairs - 1, log_threshold(len(groups) / side**3)
        fitted = least_squares(
            lambda trial, simulated=simulated: np.log(xi(trial[0]) / simulated), [log_mass]
        ).x[0]
        yield {
            "log_mass": log_mass, "haloes": len(groups), "matched": matched, "fitted": fitted,
            "errors": xi(matched) / simulated - 1,
        }  # fmt: skip
