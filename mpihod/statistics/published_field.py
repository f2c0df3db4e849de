"""The field of a published w(θ): its random pairs, which give the integral constraint."""

import math
from functools import lru_cache

import numpy as np

from mpihod.core.arrays import FloatArray, random_stream
from mpihod.core.errors import InputError
from mpihod.core.sphere import unit_vectors
from mpihod.counting.points import RANDOMS_FOR_GEOMETRY, Points
from mpihod.io.pdf_formats import companions
from mpihod.io.small_tables.forms import ANGLE, ANGLE_WORDS, NUMBER, TableForm
from mpihod.io.small_tables.reader import read_table
from mpihod.io.small_tables.settings import TableSettings
from mpihod.statistics.data_vector import Block
from mpihod.statistics.estimator import centres
from mpihod.statistics.settings import PublishedSettings
from mpihod.statistics.window import Geometry
from mpihod.survey.randoms.own import read_footprint
from mpihod.survey.settings import Box, FootprintSettings

_DECADES, _BINS_PER_DECADE = 4, 200  # below the field's diameter
_RANDOM_PAIRS = TableForm(
    key="rr",
    dimensions={"theta_deg": ANGLE, "rr": NUMBER},
    scale="theta_deg",
    values=("rr",),
    scale_words=ANGLE_WORDS,
    value_words="rr|pairs|npairs|counts?",
)


def random_pairs(block: Block, settings: PublishedSettings) -> tuple[FloatArray, FloatArray] | None:
    """Angles in degrees, and the pairs at each, over the whole field. None if the job describes no field."""
    if settings.rr:
        return _read_random_pairs(settings.rr)
    box = _square(settings.area_deg2) if settings.area_deg2 else settings.box
    if not (box or settings.keep):
        return None
    sky = FootprintSettings.model_construct(box=box, keep=settings.keep, veto=settings.veto)
    try:
        geometry = _geometry(sky, _file_versions(sky))
    except InputError as error:
        raise InputError(f"Measurement {block.tracers[0]!r}: {error}") from None
    if block.scales_lo.max() > geometry.widest_deg:
        raise InputError(
            f"Measurement {block.tracers[0]!r} has w at {block.scales_lo.max():.3g}°, but its field is only "
            f"{geometry.widest_deg:.3g}° across. Give the whole field, and angles and areas in degrees."
        )
    edges_deg = geometry.widest_deg * np.logspace(-_DECADES, 0, _DECADES * _BINS_PER_DECADE + 1)
    return centres(edges_deg), geometry.pair_shares(edges_deg)


def _square(area_deg2: float) -> Box:
    """On the equator, with exactly this area."""
    half_side_deg = min(math.sqrt(area_deg2) / 2, 90)
    width_deg = area_deg2 / (2 * math.degrees(math.sin(math.radians(half_side_deg))))
    return Box(ra_deg=(0, min(width_deg, 360)), dec_deg=(-half_side_deg, half_side_deg))


def _file_versions(sky: FootprintSettings) -> tuple[tuple[int, int], ...]:
    named = [path for mask in (*sky.keep, *sky.veto) for path in (mask.file, mask.wcs) if path]
    states = [path.stat() for mask_file in named for path in (mask_file, *companions(mask_file))]
    return tuple((state.st_mtime_ns, state.st_size) for state in states)


@lru_cache(maxsize=32)
def _geometry(sky: FootprintSettings, _versions: tuple[tuple[int, int], ...]) -> Geometry:
    """Many measurements share one field, so it is kept until a mask's file changes."""
    rng = random_stream(0, "published field")
    randoms = read_footprint(sky, ("ra", "dec")).randoms(RANDOMS_FOR_GEOMETRY, rng)
    return Geometry.of(Points(xyz=unit_vectors(randoms.ra_deg, randoms.dec_deg).T), randoms.area_deg2)


def _read_random_pairs(settings: TableSettings) -> tuple[FloatArray, FloatArray]:
    table, path = read_table(settings, _RANDOM_PAIRS), settings.file
    theta_deg, pairs = table["theta_deg"], table["rr"]
    if pairs.min() < 0 or not pairs.any() or not 0 < theta_deg.min() <= theta_deg.max() <= 180:
        raise InputError(f"{path} needs angles in degrees above zero, and counts that are not negative.")
    if pairs[np.argmax(theta_deg)] > 0.9 * pairs.max():
        raise InputError(
            f"{path} stops at {theta_deg.max():.3g}°, where the counts still rise. The integral "
            "constraint needs the random pairs at all separations in the field."
        )
    return theta_deg, pairs
