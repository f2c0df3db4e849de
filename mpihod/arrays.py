"""Array types, and the random streams that make a run reproducible."""

import hashlib

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating]
IntArray = NDArray[np.integer]
BoolArray = NDArray[np.bool_]


def random_stream(seed: int, *names: str | int) -> np.random.Generator:
    """The generator that belongs to a job's seed and a task's name, whichever rank asks for it."""
    digest = hashlib.sha256(repr((seed, *map(str, names))).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))


def spline_weights(nodes: FloatArray, points: FloatArray, *, ends: str = "not-a-knot") -> FloatArray:
    """The matrix (point, node) of a cubic spline through the nodes, held constant beyond them."""
    from scipy.interpolate import CubicSpline  # slow to import, and most modules want only the types above

    return CubicSpline(nodes, np.eye(len(nodes)), bc_type=ends)(np.clip(points, nodes[0], nodes[-1]))
