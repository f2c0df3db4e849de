"""How a term is counted: pair by pair, within subsets of the randoms, or in cells."""

from typing import NamedTuple

import numpy as np

from mpihod.statistics.cell_levels import CellLevel, TermSize, cell_levels, expected_ns
from mpihod.statistics.patch_catalogue import share_of_pairs
from mpihod.statistics.settings import ClusteringSettings
from mpihod.statistics.statistic import Binning, PairStatistic, SkyScale

# With fewer pairs, all are counted. A user's own randoms may be meant for a comparison with another code, so
# their field is counted in full until that takes several seconds.
_EXACT_UP_TO_PAIRS, _EXACT_UP_TO_PAIRS_OF_OWN = {"dd": 2e8, "dr": 2e7, "rr": 2e7}, 2e9
_NARROWEST_KERNEL_LN = 0.1
_SECONDS_PER_CHUNK, _MAX_CHUNKS = 2.0, 2048
_RANDOM_PER_GALAXY_PAIRS = 5  # in the wide bins, which alone are split, cosmic variance rules
_FEWEST_RANDOMS_PER_CALL, _MOST_SUBSETS = 300, 64
_NS_PER_PROJECTED_PAIR, _UNSPLIT_SHARE = 12, 0.1


class Method(NamedTuple):
    subsets: int
    levels: tuple[CellLevel, ...]
    seconds: float  # roughly, on one core


def method_of(
    statistic: PairStatistic,
    binning: Binning,
    scale: SkyScale,
    size: TermSize,
    settings: ClusteringSettings,
    *,
    has_own_randoms: bool,
) -> Method:
    widest_deg = min(binning.edges[-1] * scale.deg_per_unit, 180)
    pairs = size.all_pairs * share_of_pairs(0, widest_deg, size.area_deg2) * scale.depth_share
    is_exact = settings.exact_randoms or pairs <= _EXACT_UP_TO_PAIRS[size.kind]
    if statistic.needs_distances:
        subsets = 1 if is_exact or size.kind != "rr" else _subsets(size)
        return Method(
            subsets, (), 1e-9 * _NS_PER_PROJECTED_PAIR * pairs * min(1 / subsets + _UNSPLIT_SHARE, 1)
        )
    is_exact |= has_own_randoms and pairs <= _EXACT_UP_TO_PAIRS_OF_OWN
    is_exact |= bool(settings.galaxy_bootstraps) and size.kind != "rr"  # they need each galaxy's own pairs
    least_width_ln = _NARROWEST_KERNEL_LN if binning.widest_bandwidth_dex else 0.0
    levels = () if is_exact else cell_levels(binning.edges, least_width_ln, size)
    return Method(1, levels, 1e-9 * expected_ns(binning.edges, levels, size))


def parts_of_tiles(seconds: float, tiles: int) -> int:
    """Enough that a chunk is soon done, and so little is lost when a run is stopped."""
    return int(np.ceil(min(seconds / _SECONDS_PER_CHUNK, _MAX_CHUNKS) / tiles)) or 1


def _subsets(size: TermSize) -> int:
    quiet = 1 / (_RANDOM_PER_GALAXY_PAIRS * max(size.galaxies_per_random, 1e-9) ** 2)
    filling = np.sqrt(2 * size.all_pairs) / size.tiles / _FEWEST_RANDOMS_PER_CALL
    return max(int(min(quiet, filling, _MOST_SUBSETS)), 1)
