"""The cost of 20,000 star holes against a million randoms, beside the cost of counting their pairs.

Run as `python benchmarks/masks.py`. Times are CPU seconds on one thread, and include reading the file.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from Corrfunc.theory import DD
from threadpoolctl import threadpool_limits

from mpihod.core.arrays import FloatArray
from mpihod.core.sphere import chord, unit_vectors
from mpihod.io.masks import read_mask
from mpihod.io.settings import MaskSource
from mpihod.survey.footprint import Randoms
from mpihod.survey.randoms.own import read_footprint
from mpihod.survey.settings import Box, FootprintSettings

HOLES = 20_000
RANDOMS = 1_000_000
PEER_SAMPLE = 2_000  # The peers' costs are proportional to the shapes or the points, and are scaled up.


def cpu_seconds(task: Callable[[], object]) -> float:
    start = time.process_time()
    task()
    return time.process_time() - start


def ds9_text(holes: Randoms, radius_deg: FloatArray) -> str:
    rows = zip(holes.ra_deg, holes.dec_deg, 3600 * radius_deg, strict=True)
    return "fk5\n" + "".join(f'circle({ra:.7f},{dec:.7f},{radius:.3f}")\n' for ra, dec, radius in rows)


def mangle_text(holes: Randoms, radius_deg: FloatArray) -> str:
    caps = np.column_stack([unit_vectors(holes.ra_deg, holes.dec_deg), chord(radius_deg) ** 2 / 2])
    return f"{len(caps)} polygons\n" + "".join(
        f"polygon {i} ( 1 caps, 1 weight, 0 pixel, 0 str):\n {' '.join(map(str, cap))}\n"
        for i, cap in enumerate(caps)
    )


def count_pairs(randoms: Randoms) -> None:
    x, y, z = np.ascontiguousarray(unit_vectors(randoms.ra_deg, randoms.dec_deg).T)
    DD(1, 1, chord(np.geomspace(0.001, 0.1, 11)), x, y, z, periodic=False)


def apply_mask(path: Path, randoms: Randoms) -> None:
    read_mask(MaskSource(file=path), veto=True).coverage(randoms.ra_deg, randoms.dec_deg)


def draw_randoms(box: Box, count: int, veto: tuple[Path, ...] = ()) -> Randoms:
    settings = FootprintSettings(box=box, veto=tuple(MaskSource(file=path) for path in veto))
    return read_footprint(settings, ("ra", "dec")).randoms(count, np.random.default_rng(count))


def print_peers(ds9: Path, mangle: Path, randoms: Randoms) -> None:
    import pymangle
    from regions import Regions

    text = "\n".join(ds9.read_text().splitlines()[: PEER_SAMPLE + 1])
    parsing = cpu_seconds(lambda: Regions.parse(text, format="ds9")) * HOLES / PEER_SAMPLE
    polygons = pymangle.Mangle(str(mangle))
    testing = cpu_seconds(
        lambda: polygons.weight(randoms.ra_deg[:PEER_SAMPLE], randoms.dec_deg[:PEER_SAMPLE])
    )
    print(f"  regions, to parse only: {parsing:.0f} s; pymangle: {testing * RANDOMS / PEER_SAMPLE:.0f} s")


def compare(area_deg2: float, folder: Path) -> None:
    side = area_deg2**0.5
    box = Box(ra_deg=(150, 150 + side), dec_deg=(0, side))
    randoms, holes = draw_randoms(box, RANDOMS), draw_randoms(box, HOLES)
    # A few bright stars and many faint ones, which together hide about a tenth of the field.
    radius_deg = side * 6e-4 * (1 + np.random.default_rng(0).pareto(2.5, HOLES))
    ds9, mangle = folder / "stars.reg", folder / "stars.ply"
    ds9.write_text(ds9_text(holes, radius_deg))
    mangle.write_text(mangle_text(holes, radius_deg))

    counting = cpu_seconds(partial(count_pairs, randoms))
    print(f"{area_deg2:g} deg²: Corrfunc's RR to 0.1° takes {counting:.1f} s")
    for name, path in (("DS9", ds9), ("mangle", mangle)):
        apply_mask(path, holes)  # Imports and compiles, which is done once.
        masking = cpu_seconds(partial(apply_mask, path, randoms))
        everything = cpu_seconds(partial(draw_randoms, box, RANDOMS, (path,)))
        print(
            f"  {name:6} read and apply: {masking:.2f} s, {masking / counting:.3f} of RR; "
            f"with the area and the drawing: {everything:.2f} s, {everything / counting:.3f} of RR"
        )
    print_peers(ds9, mangle, randoms)


if __name__ == "__main__":
    with threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        for area in (10.0, 1.0):
            compare(area, Path(scratch))
