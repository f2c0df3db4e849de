"""What the studies of `theory = "simulation"` share: a box, halotools' galaxies in it, and their clustering.

The galaxies and their counts owe nothing to mpihod's tables or its counters.
"""

import argparse
from pathlib import Path

import numpy as np
from astropy.cosmology import FlatLambdaCDM
from Corrfunc.theory import DD, DDrppi, DDsmu
from halotools import empirical_models as models
from halotools.sim_manager import UserSuppliedHaloCatalog
from numpy.polynomial.legendre import Legendre

from mpihod.cosmology.universe import Cosmology
from mpihod.likelihood.problem import FitProblem, FitSetup
from mpihod.likelihood.settings import ModelSettings
from mpihod.statistics.data_vector import Block, DataVector, GivenCovariance
from mpihod.statistics.kinds.abundance import abundance_block
from mpihod.statistics.window import published_window, window_of_bins
from mpihod.survey.tracer import Tracer
from mpihod.theory.simulation.settings import HaloCatalogueSettings

UNIVERSE = {"omega_m": 0.31, "omega_b": 0.049, "h": 0.68, "sigma8": 0.81, "n_s": 0.965}
COSMOLOGY = Cosmology(**UNIVERSE, units="Msun/h,Mpc/h")
ASTROPY = FlatLambdaCDM(100 * UNIVERSE["h"], UNIVERSE["omega_m"])
EDGES, PI_MAX, MU_BINS = 10 ** np.linspace(-1, 1.4, 13), 40, 100
COMPONENTS = {
    "centrals": "halotools.empirical_models:Zheng07Cens",
    "satellites": "halotools.empirical_models:Zheng07Sats",
    "mass_definition": "200m",
}


def box_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "haloes", type=Path, help="x, y, z, vx, vy, vz, mass (200m) and concentration, in h units"
    )
    parser.add_argument("--secondary", default="vmax", help="the column for assembly bias")
    parser.add_argument("--box-size", type=float, default=160)
    parser.add_argument("--redshift", type=float, default=0.1)
    return parser


def catalogue_settings(options, axes="xyz", **more):
    """The last of the file's `axes` is the line of sight."""
    turned = {f"{v}{new}": f"{v}{old}" for new, old in zip("xyz", axes, strict=True) for v in ("", "v")}
    return HaloCatalogueSettings(
        file=options.haloes,
        box_size=options.box_size,
        redshift=options.redshift,
        cosmology=UNIVERSE,
        units="Msun/h,Mpc/h",
        mass_definition="200m",
        columns={"concentration": "concentration", "secondary": options.secondary} | turned,
        **more,
    )


def problem_of(z, edges, values, covariance, priors, model, ells=(0, 2)):
    """A fit to w_p, these multipoles and n_g, whose `values` and `covariance` run in that order."""
    tracer, lo, hi = Tracer(name="box", z=z, z_is_given=True), edges[:-1], edges[1:]
    middles, errors, bins = np.sqrt(lo * hi), np.sqrt(np.diag(covariance)), len(lo)

    def block(statistic, points, repeats, **more):
        scales = dict(
            zip(("scales", "scales_lo", "scales_hi"), np.tile([middles, lo, hi], repeats), strict=True)
        )
        return Block(
            statistic=statistic,
            tracers=("box",),
            values=values[points],
            covariance=covariance[points, points],
            **scales,
            **more,
        )

    blocks = [block("wp", slice(bins), 1, window=published_window(middles, lo, hi), pi_max=PI_MAX)]
    if ells:
        window = window_of_bins(np.tile(middles, len(ells)))
        blocks.append(
            block("multipoles", slice(bins, -1), len(ells), window=window, ells=np.repeat(ells, bins))
        )
    blocks.append(abundance_block(tracer, values[-1], errors[-1]))
    data = DataVector(tuple(blocks), (GivenCovariance(tuple(block.key for block in blocks), covariance),))
    return FitProblem(
        FitSetup(COSMOLOGY, ModelSettings(theory="simulation", **model), priors), {"box": tracer}, data
    )


def halotools_catalogue(box, z):
    """With the halves that mpihod drew, since haloes of one mass have no other order."""
    axes = {f"halo_{axis}": values for axis, values in zip("xyz", box.positions.T, strict=True)}
    axes |= {f"halo_v{axis}": values for axis, values in zip("xyz", box.velocities.T, strict=True)}
    number = np.arange(len(box.radius))
    return UserSuppliedHaloCatalog(
        redshift=z,
        Lbox=box.size,
        particle_mass=1.0,
        cosmology=ASTROPY,
        simname="box",
        halo_id=number,
        halo_hostid=number,
        halo_upid=np.full(len(number), -1),
        halo_mvir=10**box.log_mass,
        halo_m200b=10**box.log_mass,
        halo_m200m=10**box.log_mass,
        halo_rvir=box.radius,
        halo_r200m=box.radius,
        halo_nfw_conc=box.concentration,
        halo_nfw_conc_percentile=np.where(box.is_above_median, 0.75, 0.25),
        **axes,
    )


class Populated:
    """halotools' own mock factory, with velocity bias laid over its galaxies."""

    def __init__(self, box, z, centrals, satellites, concentration_bias=1.0):
        place = {"redshift": z, "cosmology": ASTROPY, "mdef": "200m"}
        # halotools rounds each concentration up to a bin, so the haloes are put just below the nearest.
        bins = np.geomspace(0.5, 150, 115)
        self.catalogue, self.box = halotools_catalogue(box, z), box
        nearest = np.abs(np.log(np.divide.outer(box.concentration, bins))).argmin(axis=1)
        self.catalogue.halo_table["halo_nfw_conc"] = bins[nearest] * (1 - 1e-6)
        orbits = models.BiasedNFWPhaseSpace(
            concentration_bins=bins, conc_gal_bias_bins=np.array([concentration_bias]), **place
        )
        centrals.list_of_haloprops_needed = ["halo_nfw_conc_percentile"]
        self.model = models.HodModelFactory(
            centrals_occupation=centrals,
            centrals_profile=models.TrivialPhaseSpace(**place),
            satellites_occupation=satellites,
            satellites_profile=orbits,
        )
        self.model.param_dict["conc_gal_bias"], self.virial_velocity = (
            concentration_bias,
            orbits.virial_velocity,
        )

    def __call__(self, seed, alpha_c=0.0, alpha_s=1.0):
        """Positions in real space and in redshift space, each of shape (3, galaxy)."""
        if hasattr(self.model, "mock"):
            self.model.mock.populate(seed=seed)
        else:
            self.model.populate_mock(self.catalogue, seed=seed, Num_ptcl_requirement=0)
        galaxies, size = self.model.mock.galaxy_table, self.box.size
        sigma = self.virial_velocity(np.array(galaxies["halo_m200m"])) / np.sqrt(2)
        within = np.where(
            galaxies["gal_type"] == "centrals",
            alpha_c * sigma * np.random.default_rng(seed).standard_normal(len(galaxies)),
            alpha_s * (galaxies["vz"] - galaxies["halo_vz"]),
        )
        z = self.catalogue.redshift
        real = np.array([galaxies[axis] for axis in "xyz"], float) % size
        shift = (galaxies["halo_vz"] + within) * (1 + z) / (100 * ASTROPY.efunc(z))
        return real, np.array([*real[:2], (real[2] + shift) % size])


def spatial_pairs(positions, size, edges=EDGES):
    """Ordered pairs over those of one random pair, so that dividing by N² gives 1 + ξ."""
    pairs = DD(1, 1, edges, *positions, boxsize=size)["npairs"]
    return pairs * size**3 / (4 * np.pi / 3 * np.diff(edges**3))


def projected_pairs(positions, size, edges=EDGES, others=None):
    second = {} if others is None else dict(zip(("X2", "Y2", "Z2"), others, strict=True))
    pairs = DDrppi(others is None, 1, PI_MAX, edges, *positions, boxsize=size, **second)["npairs"]
    return pairs.reshape(-1, PI_MAX).sum(axis=1) * size**3 / (np.pi * np.diff(edges**2))


def multipole_pairs(positions, size, ells=(0, 2), edges=EDGES):
    pairs = DDsmu(1, 1, edges, 1.0, MU_BINS, *positions, boxsize=size)["npairs"].reshape(-1, MU_BINS)
    mu = np.linspace(0, 1, MU_BINS + 1)
    weights = [(2 * ell + 1) * MU_BINS * np.diff(Legendre.basis(ell).integ()(mu)) for ell in ells]
    return (weights @ pairs.T * size**3 / (4 * np.pi / 3 * np.diff(edges**3))).ravel()
