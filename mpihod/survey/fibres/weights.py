"""Weights for pairs of galaxies that competed for fibres, in the conventions of pycorr.

A galaxy's bits say in which of n repeats of the fibre assignment it got a fibre. The real assignment is one
more. With c bits set, its `weight` in the catalogue already holds (n + 1) / (c + 1).
"""

import json
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.spatial import KDTree

from mpihod.core.arrays import FloatArray, IntArray, random_stream
from mpihod.core.errors import InputError
from mpihod.core.sphere import chord, facing_x, pair_batches, unit_vectors
from mpihod.io.catalogue import Catalogue, Request, assignments_of, bits_set, main_table
from mpihod.io.cuts import Cut
from mpihod.io.reader import Reading, read_rows
from mpihod.io.settings import CatalogueSettings, Columns, name_of
from mpihod.io.tables import has_column
from mpihod.survey.footprint import Footprint, chord_holding
from mpihod.survey.randoms.own import own_randoms
from mpihod.survey.settings import FieldSettings


@dataclass(frozen=True, eq=False)
class Upweights:
    """A factor on the pairs in each bin of angle, and 1 outside them (Percival & Bianchi 2017)."""

    chords: FloatArray  # the bins' edges
    factors: FloatArray

    def __call__(self, chords: FloatArray) -> FloatArray:
        return np.concatenate([[1], self.factors, [1]])[np.searchsorted(self.chords, chords, side="right")]


@dataclass(frozen=True, eq=False)
class PairWeights:
    """The inverse of a pair's chance to get two fibres (Bianchi & Percival 2017)."""

    assignments: int  # n
    upweights: Upweights | None = None

    def over_product(self, bits: IntArray, other_bits: IntArray, chords: FloatArray) -> FloatArray:
        """Each pair's weight over the product of its galaxies' own. It averages 1 if they did not compete."""
        independent = _inverse_mean_weights(self.assignments)[bits_set(bits), bits_set(other_bits)]
        factors = independent / (1 + bits_set(bits & other_bits))
        return factors * self.upweights(chords) if self.upweights else factors


@cache
def _inverse_mean_weights(assignments: int) -> FloatArray:
    """1 / ⟨1 / (1 + shared bits)⟩ of two independent galaxies, by the number of bits that each has set.

    The shared bits are hypergeometric. `unseen` matters only if both galaxies seldom get a fibre. It is
    pycorr's correction under normalization = "counter" (Bianchi & Verde 2020).
    """
    count = np.arange(assignments + 1)
    unset = assignments - count[:, np.newaxis]
    unseen = np.cumprod(np.maximum(unset - count, 0) / (assignments + 1 - count), axis=1)
    return np.outer(1 + count, 1 + count) / (assignments + 1) / (1 - unseen)


def pair_weights_of(
    reading: Reading, settings: FieldSettings, catalogue: Catalogue, sky: Footprint
) -> PairWeights:
    """For a field that has bitweights. `catalogue` holds its selected galaxies, or a fair share of them."""
    assert catalogue.bits is not None
    assignments = assignments_of(settings, catalogue.bits)
    _check_assignments(settings, catalogue.bits, assignments)
    _check_counted_once(settings, catalogue, assignments)
    if not settings.parent:
        return PairWeights(assignments)
    targets, with_fibres = (_near(sky, rows) for rows in _read_parent(reading, settings))
    _check_parent(settings, targets, with_fibres, catalogue.bits)
    return PairWeights(assignments, angular_upweights(targets, with_fibres, PairWeights(assignments)))


_ENOUGH_TO_SET_EVERY_BIT = 200  # galaxies
_MISSES_THAT_NO_BIT_ESCAPES = 50  # galaxies without a fibre in a typical assignment


def _check_assignments(settings: FieldSettings, bits: IntArray, assignments: int) -> None:
    used = int(bits_set(np.bitwise_or.reduce(bits, keepdims=True))[0])
    if used != assignments and len(bits) >= _ENOUGH_TO_SET_EVERY_BIT:
        remedy = (
            f"If the fibres were assigned {used} times over, give the field this line:\nassignments = {used}"
        )
        raise InputError(
            f"Field {settings.name!r}: the galaxies use {used} of the bits in column "
            f"{settings.columns.bitweights!r}, not {assignments}. "
            + (remedy if used else "It holds no fibre assignments, so remove `bitweights` from `columns`.")
        )
    always = int(bits_set(np.bitwise_and.reduce(bits, keepdims=True))[0])
    if always and len(bits) - bits_set(bits).sum() / assignments > _MISSES_THAT_NO_BIT_ESCAPES:
        raise InputError(
            f"Field {settings.name!r}: every galaxy has {always} of its bitweights' bits set, as if the real "
            "assignment were among them. That one is added for you, as in DESI's convention. Clear those "
            f"bits in the catalogue, and give the field this line:\nassignments = {used - always}"
        )


_GALAXIES_TO_COMPARE, _STEEPEST_SLOPE, _SLOPE_SIGMAS = 20_000, 0.3, 5


def _check_counted_once(settings: FieldSettings, catalogue: Catalogue, assignments: int) -> None:
    """Refuse a weight that makes up for missing fibres, as the bits do.

    Neighbours are compared, since a weight may rightly follow the completeness of whole parts of the sky.
    """
    assert catalogue.bits is not None
    roles = [role for role in ("weight", "count_weight") if getattr(settings.columns, role) is not None]
    if not roles or len(catalogue) < _ENOUGH_TO_SET_EVERY_BIT:
        return
    vectors = unit_vectors(catalogue.ra_deg, catalogue.dec_deg)
    rows = np.arange(0, len(vectors), 1 + len(vectors) // _GALAXIES_TO_COMPARE)
    neighbours = KDTree(vectors, balanced_tree=False).query(vectors[rows], [2])[1][:, 0]
    of_bits = (assignments + 1) / (1 + bits_set(catalogue.bits))
    step = np.log(of_bits[rows] / of_bits[neighbours])
    for role in roles if step.any() else ():
        given = np.maximum(getattr(catalogue, role) / of_bits, 1e-30)
        products = step * np.log(given[rows] / given[neighbours])
        if products.sum() > max(_STEEPEST_SLOPE * step @ step, _SLOPE_SIGMAS * np.linalg.norm(products)):
            column = getattr(settings.columns, role)
            raise InputError(
                f"Field {settings.name!r}: {role} = {json.dumps(column)} makes up for galaxies that got no "
                "fibre, and so do the bitweights. That would count them twice. Take that factor out of it. "
                f'For DESI, write {role} = "({column}) / WEIGHT_COMP", and keep the randoms\' weight as it '
                "was with `random_columns`."
            )


def _read_parent(reading: Reading, settings: FieldSettings) -> tuple[Catalogue, Catalogue]:
    """All the targets, and those that got a fibre, whose weights are those of their bits alone."""
    parent, columns = settings.parent, settings.columns
    assert parent
    positions = Columns(ra=parent.ra or columns.ra, dec=parent.dec or columns.dec)
    of_parent = CatalogueSettings.model_construct(
        catalogue=parent.file,
        table=parent.table,
        columns=positions,
        position_unit=None if parent.ra else settings.position_unit,
        assignments=settings.assignments,
    )
    if parent.assigned is None:
        targets = read_rows(of_parent, Request())
        kept = Columns(ra=columns.ra, dec=columns.dec, id=columns.id, bitweights=columns.bitweights)
        return targets, read_rows(settings.model_copy(update={"columns": kept}), Request(), reading.arrays)
    with_bits = positions.model_copy(update={"bitweights": parent.bitweights or columns.bitweights})
    is_assigned = Cut(column=parent.assigned, min=0.5)
    request = Request([is_assigned], [is_assigned], optional_roles=["bitweights"])
    rows = read_rows(of_parent.model_copy(update={"columns": with_bits}), request)
    return Catalogue(rows.ra_deg, rows.dec_deg), rows.subset(is_assigned.passes(rows.extra), "no fibre")


_RANDOMS_TO_TRACE, _RANDOMS_WITHIN_REACH = 200_000, 16


def _near(sky: Footprint, rows: Catalogue) -> Catalogue:
    """Those in this field. One parent catalogue may serve several."""
    if not own_randoms(sky):
        return rows.subset(sky.contains(rows.ra_deg, rows.dec_deg), "outside")
    randoms = sky.randoms(_RANDOMS_TO_TRACE, random_stream(0, "sky of the parent"))
    tree = KDTree(unit_vectors(randoms.ra_deg, randoms.dec_deg), balanced_tree=False)
    reach = chord_holding(_RANDOMS_WITHIN_REACH, tree.n, sky.area_deg2)
    gaps, _ = tree.query(unit_vectors(rows.ra_deg, rows.dec_deg), distance_upper_bound=reach)
    return rows.subset(np.isfinite(gaps), "outside")


# Of the targets, the share that the weights account for. Some can never get a fibre, but without `assigned`
# a shortfall may as well be a cut in redshift, which changes the clustering on the sky.
_LEAST_SHARE, _LEAST_SHARE_IF_ASSIGNED, _MOST_SHARE = 0.9, 0.6, 1.1


def _check_parent(
    settings: FieldSettings, targets: Catalogue, with_fibres: Catalogue, bits: IntArray
) -> None:
    parent = settings.parent
    assert parent and with_fibres.bits is not None
    where = f"Field {settings.name!r}: {name_of(parent.file)}"
    if with_fibres.bits[:0].dtype != bits.dtype or with_fibres.bits.shape[1] != bits.shape[1]:
        raise InputError(f"{where} has another number of bits than the catalogue. Check `parent.bitweights`.")
    total, noise = with_fibres.weight.sum(), 3 * np.linalg.norm(with_fibres.weight - 1)
    least = _LEAST_SHARE if parent.assigned is None else _LEAST_SHARE_IF_ASSIGNED
    if len(targets) and least * len(targets) - noise <= total <= _MOST_SHARE * len(targets) + noise:
        return
    remedy = "Give the catalogue of all targets, with or without a fibre, behind the same masks."
    if parent.assigned is None and total < len(targets):
        table = main_table(
            CatalogueSettings.model_construct(catalogue=parent.file, table=parent.table), Request()
        )
        column = "LOCATION_ASSIGNED" if has_column(table, "LOCATION_ASSIGNED") else "COLUMN"
        remedy = (
            "If the catalogue lacks some that got a fibre, as after a cut in redshift, add the parent's "
            f'column that marks those to `parent = {{ file = ... }}`:\nassigned = "{column}"'
        )
    raise InputError(
        f"{where} has {len(targets):,} targets in this field, but the bitweights of those with a fibre stand "
        f"for {total:,.0f}. {remedy}"
    )


_UPWEIGHTED_DEG = np.logspace(-5, -1, 41)  # no two fibres compete beyond
_FEWEST_PARENT_PAIRS = 100  # in a bin


def angular_upweights(targets: Catalogue, with_fibres: Catalogue, weights: PairWeights) -> Upweights:
    """The targets' pairs at each angle, over the weighted pairs of those with fibres."""
    edges = chord(_UPWEIGHTED_DEG)
    of_targets, of_fibres = _pairs(targets, edges, None), _pairs(with_fibres, edges, weights)
    ends = [len(of_targets)]  # of the wider bins, from the outermost inwards
    for start in reversed(range(1, len(of_targets))):
        if min(of_targets[start : ends[-1]].sum(), of_targets[:start].sum()) >= _FEWEST_PARENT_PAIRS:
            ends.append(start)
    starts = [0, *ends[:0:-1]]
    wanted = np.add.reduceat(of_targets, starts) / _all_pairs(targets.weight)
    counted = np.add.reduceat(of_fibres, starts) / _all_pairs(with_fibres.weight)
    return Upweights(
        edges[[*starts, -1]], np.divide(wanted, counted, out=np.ones(len(starts)), where=counted > 0)
    )


def _all_pairs(weight: FloatArray) -> float:
    return float(weight.sum() ** 2 - weight @ weight) / 2


def _pairs(points: Catalogue, edges: FloatArray, weights: PairWeights | None) -> FloatArray:
    counts = np.zeros(len(edges) + 1)
    for first, second, chords in pair_batches(facing_x(points.ra_deg, points.dec_deg), None, edges[-1]):
        weight = weight_of_pairs(points, first, second, chords, weights)
        counts += np.bincount(np.searchsorted(edges, chords, side="right"), weight, len(counts))
    return counts[1:-1]


def weight_of_pairs(
    points: Catalogue, first: IntArray, second: IntArray, chords: FloatArray, weights: PairWeights | None
) -> FloatArray:
    product = points.weight[first] * points.weight[second]
    if not weights or points.bits is None:
        return product
    return product * weights.over_product(points.bits[first], points.bits[second], chords)
