"""Objects that were detected twice, a fraction of an arcsecond apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.special import bdtrc

from mpihod.arrays import FloatArray, IntArray
from mpihod.sphere import chord, unit_vectors

# Rounded positions coincide now and then, for galaxies that differ in redshift or mass.
MAX_CHANCE_COINCIDENCES = 1e-3

_RADII_ARCSEC = 2 ** np.arange(-5, 0.1, 0.5)
_RING = 3  # Unless w is steeper than θ^−1.37, the ring from θ to 3θ holds more pairs than the disc within θ.
_FALSE_ALARM = 1e-4


@dataclass(frozen=True)
class ClosePairs:
    """Among some rows. The counts are by radius."""

    searched: int
    inside: IntArray
    wider: IntArray  # within `_RING` times the radius
    later_rows: IntArray  # of each pair within the widest radius
    chords: FloatArray


def close_pairs_of(rows: IntArray, ra_deg: FloatArray, dec_deg: FloatArray) -> ClosePairs:
    vectors, radii = unit_vectors(ra_deg, dec_deg), chord(_RADII_ARCSEC / 3600)
    nearest, _ = KDTree(vectors, balanced_tree=False).query(
        vectors, [2], distance_upper_bound=_RING * radii[-1]
    )
    crowded = np.flatnonzero(np.isfinite(nearest))
    tree = KDTree(vectors[crowded])
    inside, wider = ((tree.count_neighbors(tree, reach) - tree.n) // 2 for reach in (radii, _RING * radii))
    earlier, later = crowded[tree.query_pairs(radii[-1], output_type="ndarray").T]
    chords = np.linalg.norm(vectors[earlier] - vectors[later], axis=1)
    return ClosePairs(len(rows), inside, wider, rows[later], chords)


def repeated_detections(found: Sequence[ClosePairs]) -> tuple[IntArray, float]:
    """The rows that repeat an earlier one, and within how many arcseconds.

    None does unless the closest pairs outnumber the slightly wider ones, as those of real galaxies never do.
    """
    inside, wider = np.sum([(one.inside, one.wider) for one in found], axis=0)
    excess = np.where(bdtrc(inside - 1, wider, 0.5) < _FALSE_ALARM, 2 * inside - wider, 0)
    if excess.max() <= MAX_CHANCE_COINCIDENCES * sum(one.searched for one in found):
        return np.arange(0), 0.0
    radius_arcsec = float(_RADII_ARCSEC[excess.argmax()])
    rows = [one.later_rows[one.chords <= chord(radius_arcsec / 3600)] for one in found]
    return np.unique(np.concatenate(rows)), radius_arcsec
