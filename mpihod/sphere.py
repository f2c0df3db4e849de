"""Positions on the celestial sphere as unit vectors."""

import numpy as np
from numpy.typing import ArrayLike

from mpihod.arrays import FloatArray

SQUARE_DEGREES_PER_STERADIAN = (180 / np.pi) ** 2


def unit_vectors(ra_deg: ArrayLike, dec_deg: ArrayLike) -> FloatArray:
    """Cartesian directions, of shape (N, 3), in double precision whatever the input's."""
    ra = np.radians(np.asarray(ra_deg, dtype=np.float64))
    dec = np.radians(np.asarray(dec_deg, dtype=np.float64))
    cos_dec = np.cos(dec)
    return np.stack([cos_dec * np.cos(ra), cos_dec * np.sin(ra), np.sin(dec)], axis=-1)


def sky_positions(vectors: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """RA (0 to 360) and Dec in degrees of vectors of any length."""
    x, y, z = np.moveaxis(np.asarray(vectors, dtype=np.float64), -1, 0)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def chord(theta_deg: ArrayLike) -> FloatArray:
    """The straight distance between two unit vectors that are an angle theta apart."""
    return 2 * np.sin(np.radians(np.asarray(theta_deg, dtype=np.float64)) / 2)


def frame_at(centre: FloatArray) -> FloatArray:
    """The rotation that takes a direction to the x axis. Its rows point at it, east and north."""
    ra, dec = np.arctan2(centre[1], centre[0]), np.arctan2(centre[2], np.hypot(centre[0], centre[1]))
    return unit_vectors(np.degrees([ra, ra + np.pi / 2, ra]), np.degrees([dec, 0, dec + np.pi / 2]))
