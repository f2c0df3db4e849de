"""Refusing a footprint that does not match the galaxies, since it would give a plausible but wrong w(θ)."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from mpihod.core.arrays import FloatArray, random_stream
from mpihod.core.errors import InputError
from mpihod.core.sphere import sky_positions, unit_vectors
from mpihod.io.masks.base import halving_order
from mpihod.survey.footprint import Footprint, MaskedFootprint, Randoms, chord_holding, describe, in_box

_MOST_GALAXIES = 50_000
_MOST_RANDOMS = 1 << 16
_RANDOMS_PER_CELL = 16

_SIZEABLE = 0.02  # Sky without galaxies adds about its share of the footprint to w.
_MOST_STRAYS = 0.01
_MOST_OVERLAP, _RANDOMS_FOR_OVERLAP = 0.05, 4000
_LARGEST_CLUMP = 20  # No survey has all of its galaxies in isolated groups that are richer than this.
_CLUMPS_IN_MARGIN = 15  # Four margins together lack so many with a chance of 2 in 10,000.

Repair = Callable[[FloatArray, FloatArray], tuple[FloatArray, FloatArray]]
_REPAIRS: dict[str, Repair] = {
    "RA and Dec are swapped": lambda ra, dec: (dec, (ra + 180) % 360 - 180),
    "RA and Dec are in radians": lambda ra, dec: (np.degrees((ra + 180) % 360 - 180), np.degrees(dec)),
    "RA is in hours": lambda ra, dec: (15 * ((ra + 180) % 360 - 180), dec),
}


def check_match(
    field_name: str,
    footprint: Footprint,
    galaxy_ra_deg: FloatArray,
    galaxy_dec_deg: FloatArray,
    randoms: Randoms,
) -> None:
    """Raise InputError unless the whole catalogue, before masking, could have been seen in the footprint."""
    probes = _Probes.of(randoms)
    fault = _fault(footprint, probes, galaxy_ra_deg, galaxy_dec_deg)
    if fault is None:
        return
    within_bounds = in_box(footprint.bounds, galaxy_ra_deg, galaxy_dec_deg).sum()
    for mistake, repair in _REPAIRS.items():
        ra_deg, dec_deg = repair(galaxy_ra_deg, galaxy_dec_deg)
        is_on_the_sky = np.abs(dec_deg).max(initial=0) <= 90 and np.abs(ra_deg).max(initial=0) <= 360.001
        # A handful of galaxies would match any footprint.
        keeps_galaxies = 2 * in_box(footprint.bounds, ra_deg, dec_deg).sum() >= within_bounds
        if is_on_the_sky and keeps_galaxies and _fault(footprint, probes, ra_deg, dec_deg) is None:
            raise InputError(
                f"Field {field_name!r}: the galaxies do not match the footprint, but they do if the "
                f"catalogue's {mistake}. Give RA and Dec in degrees, in that order, for both."
            )
    raise InputError(f"Field {field_name!r}: {fault}")


def overlaps(footprints: Mapping[str, Footprint]) -> Iterator[tuple[str, str, float]]:
    """The fields, given by name, that share sky, and how much of the first lies in the second."""
    rng = random_stream(0, "overlap")
    for name, footprint in footprints.items() if len(footprints) > 1 else ():
        randoms = footprint.randoms(_RANDOMS_FOR_OVERLAP, rng).take(slice(_RANDOMS_FOR_OVERLAP))
        for other in (other for other in footprints if other != name):
            shared = footprints[other].sample(randoms.ra_deg, randoms.dec_deg, rng)
            if (share := np.average(shared, weights=randoms.weight)) > _MOST_OVERLAP:
                yield name, other, float(share)


def check_no_overlap(footprints: Mapping[str, Footprint]) -> None:
    """Raise InputError if the fields of one sample share sky: it would count twice in the area."""
    for name, other, share in overlaps(footprints):
        raise InputError(
            f"Fields {name!r} and {other!r} overlap: {share:.0%} of the first lies in the second, so "
            "that sky would count twice. Make them one field with one catalogue, or give the shared sky to "
            "one of them. "
            "If they hold different kinds of galaxy, name each sample's own in its `fields`."
        )


@dataclass(frozen=True)
class _Probes:
    """2^n of the randoms, so ordered that each half, quarter, eighth... is a compact cell of equal area."""

    vectors: FloatArray
    tree: KDTree
    area_deg2: float

    @classmethod
    def of(cls, randoms: Randoms) -> "_Probes":
        rows = np.arange(min(len(randoms.ra_deg), 8 * _MOST_RANDOMS))
        if randoms.weight is not None:
            weight = randoms.weight[rows]
            rows = rows[random_stream(0, "probes").random(len(rows)) * np.mean(weight) < weight]
        rows = rows[: min(_MOST_RANDOMS, 1 << (len(rows).bit_length() - 1))]
        vectors = unit_vectors(randoms.ra_deg[rows], randoms.dec_deg[rows])
        # Cells with sides along RA and Dec fit best into the margin of a box that is too wide.
        ra_deg, dec_deg = sky_positions(vectors.mean(axis=0))
        local_axes = unit_vectors(ra_deg + np.array([0, 90, 0]), np.array([dec_deg, 0, dec_deg + 90]))
        vectors = vectors[halving_order(vectors @ local_axes.T, _RANDOMS_PER_CELL)]
        return cls(vectors, KDTree(vectors), randoms.area_deg2)

    def reach(self, expected: float) -> float:
        return chord_holding(expected, len(self.vectors), self.area_deg2)


def _fault(footprint: Footprint, probes: _Probes, ra_deg: FloatArray, dec_deg: FloatArray) -> str | None:
    rows = np.arange(len(ra_deg))
    if isinstance(footprint, MaskedFootprint):
        rows = rows[in_box(footprint.bounds, ra_deg, dec_deg)]
    if len(rows) > 4 * _MOST_GALAXIES:
        rows = random_stream(0, "galaxies").choice(rows, 4 * _MOST_GALAXIES, replace=False)
    kept = footprint.contains(ra_deg[rows], dec_deg[rows])
    if isinstance(footprint, MaskedFootprint) and (fault := _inside_out(footprint, probes, kept)):
        return fault
    rows = random_stream(0, "kept").permutation(rows[kept])[:_MOST_GALAXIES]
    vectors = unit_vectors(ra_deg[rows], dec_deg[rows])
    _, nearest = probes.tree.query(vectors, distance_upper_bound=probes.reach(30))
    is_stray = nearest == len(probes.vectors)
    if is_stray.all():
        where = f" One of them is at {_place(unit_vectors(ra_deg[0], dec_deg[0]))}." if len(ra_deg) else ""
        return (
            f"no galaxy is in the footprint, which lies within {describe(footprint.bounds)}.{where} "
            "Check the position columns, and that no mask is inside out."
        )
    if not isinstance(footprint, MaskedFootprint) and is_stray.sum() > max(2, _MOST_STRAYS * len(rows)):
        return (
            f"{is_stray.mean():.0%} of the galaxies are where there are no randoms, as at "
            f"{_place(vectors[is_stray][0])}. Give randoms for all of the catalogue's sky, or remove "
            "those galaxies."
        )
    by_probe = np.bincount(nearest[~is_stray], minlength=len(probes.vectors))
    if gap := _empty_sky(probes, by_probe):
        return (
            f"{gap}. Is the box too wide, a hole missing from `veto`, a mask inside out, or are the randoms "
            "for other sky? Or does a cut remove galaxies from sky that the footprint keeps?"
        )
    return _empty_margin(probes, vectors[~is_stray])


def empty_sky(ra_deg: FloatArray, dec_deg: FloatArray, randoms: Randoms) -> str | None:
    """How much of the randoms' sky these galaxies leave empty, and where, if clustering cannot explain it."""
    probes, rows = _Probes.of(randoms), random_stream(0, "kept").permutation(len(ra_deg))[:_MOST_GALAXIES]
    _, nearest = probes.tree.query(unit_vectors(ra_deg[rows], dec_deg[rows]))
    return _empty_sky(probes, np.bincount(nearest, minlength=len(probes.vectors)))


def _empty_margin(probes: _Probes, galaxies: FloatArray) -> str | None:
    """Voids do not run along a whole side of a field, so a margin shows with fewer galaxies than a hole."""
    centre_deg, _ = sky_positions(probes.vectors.mean(axis=0))

    def offsets_deg(vectors: FloatArray) -> FloatArray:
        ra_deg, dec_deg = sky_positions(vectors)
        return np.column_stack([(ra_deg - centre_deg + 180) % 360, dec_deg])

    seen, everywhere = offsets_deg(galaxies), offsets_deg(probes.vectors)
    share = np.any((everywhere < seen.min(axis=0)) | (everywhere > seen.max(axis=0)), axis=1).mean()
    if share < _SIZEABLE or share * len(galaxies) < _CLUMPS_IN_MARGIN * _LARGEST_CLUMP:
        return None
    west, east = (seen[:, 0].min() + centre_deg - 180) % 360, (seen[:, 0].max() + centre_deg - 180) % 360
    return (
        f"{share:.0%} of the footprint has no galaxies: they end at RA {west:.3f} and {east:.3f}, and at Dec "
        f"{seen[:, 1].min():+.3f} and {seen[:, 1].max():+.3f}. Is the box too wide, or does a cut remove sky?"
    )


def _inside_out(footprint: MaskedFootprint, probes: _Probes, kept: np.ndarray) -> str | None:
    if 2 * kept.sum() >= len(kept):
        return None
    if footprint.box is None and kept.any():
        # With no box, `keep` may pick fields out of a wider catalogue. Stars, unlike fields, are specks.
        steps = random_stream(0, "steps").normal(scale=probes.reach(0.02 * probes.tree.n), size=(2000, 3))
        moved = np.resize(probes.vectors[:: 1 + probes.tree.n // 2000], steps.shape) + steps
        if footprint.contains(*sky_positions(moved)).mean() > 0.4:
            return None
    return (
        f"the masks remove {1 - kept.mean():.0%} of the galaxies within {describe(footprint.bounds)}. "
        "Is one inside out? Observed sky goes under `keep`, and holes under `veto`. To pick out a small "
        "part on purpose, give its outline under `keep` with no `box`."
    )


def _empty_sky(probes: _Probes, galaxies_by_probe: np.ndarray) -> str | None:
    """Look, at every cell size, for more empty cells than the galaxies' own clustering explains."""
    largest_share, emptiest = _SIZEABLE, None
    excess = 1.0  # Variance / mean of the counts, which can only grow with the size of a cell.
    for level in range((len(galaxies_by_probe) // _RANDOMS_PER_CELL).bit_length() - 1, 0, -1):
        counts = galaxies_by_probe.reshape(1 << level, -1).sum(axis=1)
        empty = counts <= 0.02 * np.quantile(counts, 0.84)  # A few galaxies stray in at a gap's edge.
        typical, upper = np.quantile(counts[~empty], [0.5, 0.84])  # The edges of a gap leave these alone.
        excess = max(
            excess, counts.var() / counts.mean() if counts.mean() < 3 else (upper - typical) ** 2 / typical
        )
        surprise = _void_surprise(typical, excess * (1 + 3 / np.sqrt((~empty).sum())))  # With its error.
        if empty.mean() > max(largest_share, 20 * np.exp(-surprise)) and empty.sum() * surprise > 30:
            centres = probes.vectors.reshape(len(counts), -1, 3).mean(axis=1)
            isolation, _ = KDTree(centres[~empty]).query(centres[empty])
            largest_share, emptiest = empty.mean(), centres[empty][isolation.argmax()]
    if emptiest is None:
        return None
    return f"at least {largest_share:.0%} of the footprint has no galaxies, as at {_place(emptiest)}"


def _void_surprise(mean: float, excess: float) -> float:
    """-ln of the chance that clustering leaves a cell empty, given the counts' mean and variance / mean.

    This is the negative binomial's, with its logarithm held to 2: compact groups leave that many voids.
    """
    return max(mean / excess * np.clip(np.log(excess), 1, 2), mean / _LARGEST_CLUMP)


def _place(vector: FloatArray) -> str:
    ra_deg, dec_deg = sky_positions(vector)
    return f"RA {ra_deg:.3f}, Dec {dec_deg:+.3f}"
