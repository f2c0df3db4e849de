"""Files of randoms that cover different sky, at densities that the galaxies do not share.

Two caps may come with the same number of randoms each, whatever their areas. Left so, the difference would
pass for clustering. But a survey may also thin its randoms where it is incomplete, so the galaxies decide.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from mpihod.core.arrays import FloatArray, IntArray, random_stream
from mpihod.core.sphere import unit_vectors
from mpihod.core.workers import Workers
from mpihod.io.randoms import FILE
from mpihod.survey.footprint import Randoms
from mpihod.survey.randoms.own import FileBalance, RandomsFootprint, bands_of
from mpihod.survey.randoms.spacing import Spacing, TracedArea

_PROBES_PER_FILE, _MOST_GALAXIES = 1000, 50_000
_MINGLED = 0.3  # neighbours in another file over those in its own: 1 on shared sky, and few at a border
_SIGMAS = 4


class SampleSky(NamedTuple):
    """A sample's galaxies, or a fair share of them, and its randoms."""

    ra_deg: FloatArray
    dec_deg: FloatArray
    weight: FloatArray
    footprint: RandomsFootprint


def file_balance(
    uncut: RandomsFootprint, samples: Sequence[SampleSky], workers: Workers
) -> FileBalance | None:
    """How to even out the files' densities, if the galaxies match that better than the files as they are.

    The factors come from the randoms and their areas alone. Factors from the galaxies would also erase the
    true differences between the files' skies, which are signal.
    """

    def sizes_in(band: slice) -> IntArray:
        return np.bincount(uncut.rows(band.start, band.stop).columns[FILE])

    def group_files(of_bands: list[IntArray]) -> tuple[IntArray, FloatArray]:
        sizes = np.zeros(max(map(len, of_bands)))
        for of_band in of_bands:
            sizes[: len(of_band)] += of_band
        group_of_file = _groups_on_one_sky(uncut.held, len(sizes))
        return group_of_file, np.bincount(group_of_file, sizes).astype(float)

    group_of_file, numbers = workers.combined("", sizes_in, bands_of(uncut.count), group_files)
    if np.count_nonzero(numbers) == 1:
        return None
    by_number, by_weight = _evening_factors(uncut, group_of_file, numbers, workers)
    if np.all(by_number == 1) and np.all(by_weight == 1):
        return None
    return workers.once(partial(_best_for_galaxies, uncut, samples, group_of_file, by_number, by_weight))


def _best_for_galaxies(
    uncut: RandomsFootprint,
    samples: Sequence[SampleSky],
    group_of_file: IntArray,
    by_number: FloatArray,
    by_weight: FloatArray,
) -> FileBalance | None:
    group, groups = group_of_file[uncut.held.columns[FILE]], len(by_number)
    galaxies, of_randoms = np.zeros((2, len(samples), groups))
    for number, (ra_deg, dec_deg, weight, sky) in enumerate(samples):
        some, step = sky.held, 1 + len(weight) // _MOST_GALAXIES
        nearest = uncut.nearest(ra_deg[::step], dec_deg[::step])
        galaxies[number] = np.bincount(group[nearest], weight[::step], groups)
        of_randoms[number] = np.bincount(group_of_file[some.columns[FILE]], some.weight, groups)

    def misfit(factors: FloatArray) -> float:
        shares = of_randoms * factors
        expected = galaxies.sum(axis=1) @ (shares / shares.sum(axis=1, keepdims=True))
        return float(np.sum((np.sqrt(galaxies.sum(axis=0)) - np.sqrt(expected)) ** 2))

    best = min(np.ones(groups), by_number, by_weight, key=misfit)
    if np.all(best == 1):
        return None
    kept = by_number / by_number.max()
    return FileBalance(tuple(best[group_of_file].tolist()), tuple(kept[group_of_file].tolist()))


def _groups_on_one_sky(randoms: Randoms, files: int) -> IntArray:
    """A label for each file. Those whose points mingle share one."""
    file, rng = randoms.columns[FILE], random_stream(0, "files of randoms")
    sizes = np.bincount(file, minlength=files)
    rows = np.flatnonzero(rng.random(len(file)) * sizes[file] < _PROBES_PER_FILE)
    vectors, file = unit_vectors(randoms.ra_deg[rows], randoms.dec_deg[rows]), file[rows]
    neighbour = KDTree(vectors).query(vectors, [2])[1][:, 0]
    meetings = coo_array((np.ones(len(file)), (file, file[neighbour])), (len(sizes),) * 2).tocsr().tocoo()
    mingle = meetings.data > _MINGLED * meetings.diagonal()[meetings.row]
    links = coo_array((meetings.data[mingle], (meetings.row[mingle], meetings.col[mingle])), meetings.shape)
    return connected_components(links, directed=False)[1]


def _evening_factors(
    uncut: RandomsFootprint, group_of_file: IntArray, numbers: FloatArray, workers: Workers
) -> tuple[FloatArray, FloatArray]:
    """Those that give every group the same number per area, and those that give the same weight per area.

    A group whose density is the usual one, within the error of its area, has the factor 1.
    """
    groups = len(numbers)

    def trace(band: slice) -> tuple[dict[int, Spacing], FloatArray]:
        randoms = uncut.rows(band.start, band.stop)
        group, spacings = group_of_file[randoms.columns[FILE]], {}
        for number in np.flatnonzero(np.bincount(group)).tolist():
            rows = np.flatnonzero(group == number)
            spacings[number] = Spacing.of(randoms.ra_deg[rows], randoms.dec_deg[rows], None, numbers[number])
        return spacings, np.bincount(group, randoms.weight, groups).astype(float)

    def combine(bands: list[tuple[dict[int, Spacing], FloatArray]]) -> tuple[list[TracedArea], FloatArray]:
        of_groups = ([band[group] for band, _ in bands if group in band] for group in range(groups))
        return list(map(TracedArea.of, of_groups)), np.sum([weights for _, weights in bands], axis=0)

    traced, weights = workers.combined("Comparing files", trace, bands_of(uncut.count), combine)
    area_deg2, error = np.transpose([(area.whole_deg2, area.relative_error) for area in traced])

    def factors(totals: FloatArray) -> FloatArray:
        known, evening = (area_deg2 > 0) & (totals > 0), np.ones(groups)
        if known.any():
            density = totals[known] / area_deg2[known]
            usual = np.quantile(density, 0.5, weights=area_deg2[known], method="inverted_cdf")
            differs = np.abs(np.log(density / usual)) > _SIGMAS * np.hypot(error[known], error[known].min())
            evening[known] = np.where(differs, usual / density, 1)
        return evening

    return factors(numbers), factors(weights)
