"""Cut a field that no one mock can hold into parts, which are drawn apart and measured as separate fields.

The parts' galaxies are independent. Pairs between parts would dilute the signal, so none is counted.
"""

from collections.abc import Callable, Iterator

import numpy as np

from mpihod.core.arrays import FloatArray, random_stream
from mpihod.survey.footprint import Footprint, MaskedFootprint, in_box
from mpihod.survey.randoms.own import RandomsFootprint
from mpihod.survey.settings import Box

_PROBES, _FEWEST_PROBES = 100_000, 50
_MARGIN_SPACINGS = 3
_GAP_TO_CUT_AT = 0.2  # as a share of the extent


def boxes_of(footprint: Footprint, is_small_enough: Callable[[Box], bool]) -> list[Box]:
    """Boxes that do not overlap, and share the footprint about equally. A small footprint keeps its own."""
    if is_small_enough(bounds := footprint.bounds):
        return [bounds]
    probes = footprint.randoms(_PROBES, random_stream(0, "parts of a field")).take(slice(_PROBES))
    west, margin_deg = bounds.ra_deg[0], _MARGIN_SPACINGS * np.sqrt(footprint.area_deg2 / len(probes.ra_deg))

    def halved(points: FloatArray, limits: FloatArray) -> Iterator[Box]:
        """Both have a row for RA, counted from the field's western edge, and one for Dec."""
        per_degree = np.array([np.cos(np.radians(np.abs(points[1]).min())), 1])  # of sky, where it is widest
        margin = margin_deg / np.array([max(np.cos(np.radians(np.abs(points[1]).max())), 1e-3), 1])
        around = np.column_stack([points.min(axis=1) - margin, points.max(axis=1) + margin])
        limits = np.clip(around, limits[:, :1], limits[:, 1:])
        box = Box(ra_deg=tuple(west + limits[0] - 360 * (west > 0)), dec_deg=tuple(limits[1]))
        if is_small_enough(box) or points.shape[1] < 2 * _FEWEST_PROBES:
            yield box
            return
        axis = int(np.argmax(np.ptp(points, axis=1) * per_degree))
        ordered = np.sort(points[axis])
        gaps = np.diff(ordered)
        last = np.argmax(gaps) if gaps.max() > _GAP_TO_CUT_AT * np.ptp(ordered) else len(gaps) // 2
        cut = ordered[last : last + 2].mean()
        for end, is_inside in ((1, points[axis] < cut), (0, points[axis] >= cut)):
            half = limits.copy()
            half[axis, end] = cut
            if is_inside.sum() >= _FEWEST_PROBES:  # an islet would have too few galaxies to measure
                yield from halved(points[:, is_inside], half)

    points = np.array([(probes.ra_deg - west) % 360, probes.dec_deg])
    return list(halved(points, np.array([(0, bounds.ra_width_deg), bounds.dec_deg], dtype=float)))


def part_of(footprint: Footprint, box: Box) -> Footprint:
    if isinstance(footprint, RandomsFootprint):
        held = footprint.held
        return footprint.of_held(in_box(box, held.ra_deg, held.dec_deg))
    assert isinstance(footprint, MaskedFootprint)
    return MaskedFootprint(box, footprint.keep, footprint.veto)
