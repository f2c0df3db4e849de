"""A small periodic box of clumped haloes, and brute-force statistics of any points in it."""

import numpy as np
from astropy.table import Table
from scipy.spatial import KDTree
from scipy.special import eval_legendre

from mpihod.cosmology.universe import Cosmology

SIZE, REDSHIFT, PI_MAX = 80.0, 0.2, 12.0
UNIVERSE = {"omega_m": 0.3, "omega_b": 0.049, "h": 0.7, "sigma8": 0.8, "n_s": 0.96}
COSMOLOGY = Cosmology(**UNIVERSE, units="Msun/h,Mpc/h")
EDGES = 10 ** np.linspace(-0.6, 1, 5)
KEYS = {
    "box_size": SIZE,
    "units": "Msun/h,Mpc/h",
    "mass_definition": "200m",
    "redshift": REDSHIFT,
    "cosmology": UNIVERSE,
}


def halo_table(seed=0, count=2400, log_masses=(12.2, 13.4)):
    """Those in clumps are the more concentrated, and fall towards their clump's centre."""
    rng = np.random.default_rng(seed)
    in_clump = np.arange(count) % 2
    offsets = rng.normal(0, 2.5, (count, 3)) * in_clump[:, np.newaxis]
    centres = np.where(
        in_clump[:, np.newaxis],
        rng.choice(rng.uniform(0, SIZE, (60, 3)), count),
        rng.uniform(0, SIZE, (count, 3)),
    )
    lightest, heaviest = 10.0 ** -np.array(log_masses)
    columns = [
        *((centres + offsets) % SIZE).T,
        *(rng.normal(0, 200, (count, 3)) - 30 * offsets).T,
        1 / rng.uniform(heaviest, lightest, count),
        rng.lognormal(1.7 + 0.4 * in_clump, 0.2),
    ]
    return Table(columns, names=["x", "y", "z", "vx", "vy", "vz", "mass", "c"])


def separations(first, second=None, reach=16.0):
    """r_p and |π| of each ordered pair of distinct points, and the pairs per volume if they were random."""
    other = first if second is None else second
    trees = (KDTree(points, boxsize=SIZE) for points in (first, other))
    pairs = next(trees).sparse_distance_matrix(next(trees), reach, output_type="ndarray")
    pairs = pairs[pairs["i"] != pairs["j"]] if second is None else pairs
    apart = (first[pairs["i"]] - other[pairs["j"]] + SIZE / 2) % SIZE - SIZE / 2
    return np.hypot(apart[:, 0], apart[:, 1]), np.abs(apart[:, 2]), len(first) * len(other) / SIZE**3


def multipoles(rp, pi, at_random, ells=(0, 2)):
    s, shells = np.hypot(rp, pi), 4 * np.pi / 3 * np.diff(EDGES**3)
    return np.concatenate(
        [
            np.histogram(s, EDGES, weights=(2 * ell + 1) * eval_legendre(ell, pi / s))[0] / shells / at_random
            - (ell == 0)
            for ell in ells
        ]
    )


def projected(rp, pi, at_random):
    return np.histogram(rp[pi < PI_MAX], EDGES)[0] / (np.pi * np.diff(EDGES**2) * at_random) - 2 * PI_MAX
