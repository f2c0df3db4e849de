"""Pair counts the slow and obvious way."""

import numpy as np
from astropy.coordinates import SkyCoord, angular_separation


def separations_deg(first, second):
    (ra, dec), (other_ra, other_dec) = (np.radians(np.asarray(one, dtype=float)) for one in (first, second))
    return np.degrees(angular_separation(ra[:, None], dec[:, None], other_ra, other_dec))


def pair_list(first, weight, second=None, other_weight=None):
    """The separation and the weight of every pair, each once."""
    if second is None:
        upper = np.triu_indices(len(weight), 1)
        return separations_deg(first, first)[upper], np.outer(weight, weight)[upper]
    return separations_deg(first, second).ravel(), np.outer(weight, other_weight).ravel()


def counts(edges_deg, *points):
    theta_deg, weight = pair_list(*points)
    return np.bincount(np.searchsorted(edges_deg, theta_deg), weight, len(edges_deg) + 1)[1:-1]


def landy_szalay(count, galaxies, weight, randoms):
    """`count(first, weight, second, other_weight)` gives the pairs at each angle."""
    ones = np.ones(len(randoms[0]))
    dd = count(galaxies, weight) / ((weight.sum() ** 2 - weight @ weight) / 2)
    dr = count(galaxies, weight, randoms, ones) / (weight.sum() * len(ones))
    rr = count(randoms, ones) / (len(ones) * (len(ones) - 1) / 2)
    return (dd - 2 * dr + rr) / rr


def clustered_points(rng, count, width_deg=1.0, spread_deg=0.01):
    """Offsets in a square: half of the points alone, and half in groups of about five."""
    points = rng.uniform(0, width_deg, (2, count))
    hosts = rng.integers(count // 10, size=count // 2)
    points[:, count - len(hosts) :] = points[:, hosts] + rng.normal(0, spread_deg, (2, len(hosts)))
    return points % width_deg - width_deg / 2


def spatial_pairs(first, weight, second=None, other_weight=None):
    """r_p, π and the weight of every pair. Points are rows of RA, Dec and distance.

    The line of sight runs through each pair's midpoint.
    """
    a, b = (
        SkyCoord(*one[:2], unit="deg").cartesian.xyz.value.T * one[2][:, None]
        for one in (first, first if second is None else second)
    )
    apart, sight = a[:, None] - b, a[:, None] + b
    pi = np.abs(np.sum(apart * sight, axis=2)) / np.linalg.norm(sight, axis=2)
    rp = np.sqrt(np.maximum(np.sum(apart**2, axis=2) - pi**2, 0))
    weights = np.outer(weight, weight) / 2 if second is None else np.outer(weight, other_weight)
    return rp.ravel(), pi.ravel(), weights.ravel()


def rp_pi_counts(rp_edges, pi_edges, *points):
    rp, pi, weights = spatial_pairs(*points)
    return np.histogram2d(rp, pi, (rp_edges, pi_edges), weights=weights)[0].ravel()


def s_mu_counts(s_edges, mu_edges, *points):
    rp, pi, weights = spatial_pairs(*points)
    s = np.hypot(rp, pi)
    return np.histogram2d(s, pi / (s + 1e-300), (s_edges, mu_edges), weights=weights)[0].ravel()
