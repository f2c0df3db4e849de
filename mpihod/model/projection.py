"""From ξ(r) to w(θ), as a matrix."""

import math

import numpy as np
from scipy.integrate import cumulative_trapezoid

from mpihod.arrays import FloatArray, IntArray
from mpihod.compiled import compiled
from mpihod.cosmology import Cosmology
from mpihod.job.model import Projection
from mpihod.survey.nz import RedshiftDistribution

_LAYERS = 1536
_SLAB_WIDTH_LN = 0.02
_MIN_SLABS, _MAX_SLABS = 16, 128


def projection_matrix(
    theta_deg: FloatArray,
    r_edges: FloatArray,
    nz: RedshiftDistribution,
    cosmology: Cosmology,
    projection: Projection,
    refine: int = 1,
) -> FloatArray:
    """The weights W, of shape (angle, shell), for which w = W @ ξ, with ξ at the geometric centres of shells.

    w(θ) = ∬ n(z₁) n(z₂) ξ(r₁₂) dz₁ dz₂. With χ the mean of the two distances and Δ their difference,
    r₁₂² = (2χ sin ½θ)² + (Δ cos ½θ)². So a shell's weight is the share of all pairs whose Δ puts them in it.
    Limber's approximation takes pairs to be as common at every Δ as at Δ = 0.
    """
    distance, share = _layers(nz, cosmology, _LAYERS * refine)
    thickness = distance[1] - distance[0]
    slab = _slabs(distance, share, refine)
    own_pairs = np.bincount(slab, share**2)
    slab_distance = np.bincount(slab, (share**2 + 1e-300) * distance) / np.bincount(slab, share**2 + 1e-300)
    half_angle = np.radians(theta_deg) / 2
    pairs: FloatArray
    if projection == "limber":
        across, along, pairs = 2 * half_angle, np.ones_like(half_angle), np.column_stack([own_pairs] * 2)
    else:
        across, along, pairs = 2 * np.sin(half_angle), np.cos(half_angle), _pairs_by_lag(share, slab)
    return _shell_weights(across, along, r_edges / thickness, slab_distance / thickness, pairs)


def _layers(nz: RedshiftDistribution, cosmology: Cosmology, count: int) -> tuple[FloatArray, FloatArray]:
    """Equally thick layers in comoving distance, and the share of the galaxies in each."""
    z = np.linspace(nz.quantile(1e-6), nz.quantile(1 - 1e-6), 8 * count + 1)
    distance = cosmology.comoving_distance(z)
    edges = np.linspace(distance[0], distance[-1], count + 1)
    share = np.diff(np.interp(edges, distance, cumulative_trapezoid(nz(z), z, initial=0)))
    return (edges[1:] + edges[:-1]) / 2, share / share.sum()


def _slabs(distance: FloatArray, share: FloatArray, refine: int) -> IntArray:
    """Group the layers into slabs, each thin enough to stand at one distance."""
    # Slabs crowd where there are pairs to project, so that the long tails of photometric n(z) cost little.
    need = np.cumsum((share / share.max()) ** 0.5 * (distance[1] - distance[0]) / distance)
    count = refine * np.clip(np.ceil(need[-1] / _SLAB_WIDTH_LN), _MIN_SLABS, _MAX_SLABS)
    return np.unique(np.ceil(count * need / need[-1]), return_inverse=True)[1]


@compiled
def _pairs_by_lag(share: FloatArray, slab: IntArray) -> FloatArray:
    """The share of pairs by the slab of their midpoint, and by how many layers apart they are."""
    pairs = np.zeros((slab[-1] + 1, len(share) + 2))
    for near in range(len(share)):
        for far in range(near, len(share)):
            half = 0.5 * share[near] * share[far]
            pairs[slab[(near + far) // 2], far - near] += half
            pairs[slab[(near + far + 1) // 2], far - near] += half
    return pairs


@compiled
def _gained(pairs: FloatArray, below: int, t: float) -> tuple[float, float]:
    """∫ p dΔ and ∫ p Δ² dΔ for |Δ| from `below` to `below + t`, where p is linear between lags."""
    p, slope = pairs[below], pairs[below + 1] - pairs[below]
    zeroth, first, second = p + slope * t / 2, p / 2 + slope * t / 3, p / 3 + slope * t / 4
    return 2 * t * zeroth, 2 * t * (below * below * zeroth + t * (2 * below * first + t * second))


@compiled
def _shell_weights(
    across: FloatArray, along: FloatArray, r_edges: FloatArray, distance: FloatArray, pairs: FloatArray
) -> FloatArray:
    """Lengths are in layers, and `pairs` keeps its last value for ever."""
    squared_edges, squared_centres = r_edges**2, r_edges[1:] * r_edges[:-1]
    weights, levers = np.zeros((2, len(across), len(squared_centres)))
    last = pairs.shape[1] - 2
    share_within, spread_within = np.zeros((2, last + 1))
    for slab in range(len(distance)):
        for below in range(last):
            share, spread = _gained(pairs[slab], below, 1.0)
            share_within[below + 1] = share_within[below] + share
            spread_within[below + 1] = spread_within[below] + spread
        for angle in range(len(across)):
            transverse = distance[slab] * across[angle]
            share_inside = spread_inside = 0.0
            for shell in range(max(np.searchsorted(r_edges, transverse) - 1, 0), len(squared_centres)):
                lag = math.sqrt(max(squared_edges[shell + 1] - transverse**2, 0.0)) / along[angle]
                below = int(min(lag, last))
                share, spread = _gained(pairs[slab], below, lag - below)
                share, spread = share + share_within[below], spread + spread_within[below]
                weights[angle, shell] += share - share_inside
                levers[angle, shell] += (share - share_inside) * (transverse**2 - squared_centres[shell])
                levers[angle, shell] += (spread - spread_inside) * along[angle] ** 2
                share_inside, spread_inside = share, spread
    # Behind a narrow filter, all pairs at a wide angle lie on one side of one shell. The slope of ξ in r²,
    # from the neighbouring shells, allows for that. Its curvature adds 1/24 of the second difference.
    tilt, bend = levers[:, 1:-1] / (squared_centres[2:] - squared_centres[:-2]), weights[:, 1:-1] / 24
    weights[:, 2:] += bend + tilt
    weights[:, 1:-1] -= 2 * bend
    weights[:, :-2] += bend - tilt
    return weights
