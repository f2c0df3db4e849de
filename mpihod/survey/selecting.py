"""Which rows of a catalogue, or of a part of one, are each sample's galaxies, and their weights and sums."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mpihod.core.arrays import BoolArray, FloatArray, IntArray
from mpihod.core.settings import Column
from mpihod.core.workers import Rows, Workers, as_rows
from mpihod.io.catalogue import Catalogue
from mpihod.io.cuts import Cut, within
from mpihod.io.pdfs import read_pdfs
from mpihod.survey.footprint import Footprint
from mpihod.survey.nz import (
    Redshifts,
    RedshiftSums,
    cell_edges,
    gaussian_redshifts,
    gridded_redshifts,
    weigh_by_redshift,
)
from mpihod.survey.randoms.own import cuts_of_field
from mpihod.survey.settings import FieldSettings, StarColumns
from mpihod.survey.tracer import Selection


@dataclass(frozen=True, eq=False)
class Quantiles:
    values: FloatArray
    weights: FloatArray

    @classmethod
    def of(cls, values: FloatArray, weights: FloatArray, most: int = 1001) -> Self:
        """The values themselves or, if they are more, the middles of `most` shares of equal weight."""
        whole = cls(values, weights)
        return whole if len(values) <= most else cls(whole.middles(most), np.full(most, weights.sum() / most))

    def __add__(self, other: "Quantiles") -> "Quantiles":
        return Quantiles(np.append(self.values, other.values), np.append(self.weights, other.weights))

    def middles(self, shares: int) -> FloatArray:
        at = (np.arange(shares) + 0.5) / shares
        return np.quantile(self.values, at, weights=self.weights, method="inverted_cdf")

    @property
    def median(self) -> float:
        return self.middles(1).item()


_STAR_MARGIN_MAG = 0.12
_COMPLETE_PERCENT = 90
_GALAXIES_PER_STEP, _MAX_STEPS = 100, 40


def stellar_locus(g_minus_i: FloatArray) -> FloatArray:
    """J − Ks of stars (Hatfield et al. 2016, eq. 1, whose middle branch misprints −0.88 as −0.58)."""
    middle = -0.88 + 0.82 * g_minus_i - 0.21 * g_minus_i**2
    return np.select([g_minus_i < 0.4, g_minus_i > 1.9], [-0.58, -0.08], middle)


def is_star(catalogue: Catalogue, bands: StarColumns) -> BoolArray:
    """Hatfield et al. 2016, eq. 2."""
    g, i, j, ks = (catalogue.extra[str(column)] for column in (bands.g, bands.i, bands.j, bands.ks))
    return j - ks < _STAR_MARGIN_MAG + stellar_locus(g - i)


def columns_to_cut_on(
    settings: FieldSettings, selections: Sequence[Selection]
) -> tuple[list[Column | Cut], list[Column | Cut]]:
    """What every galaxy needs a value in, and that in which it may lack one.

    A galaxy that is too red to be seen in g is no star, and one sample's cut takes nothing from another.
    """
    of_samples = [cut for selection in selections for cut in selection.cuts]
    shared = [
        cut
        for cut in of_samples
        if all(cut.key in (cut.key for cut in selection.cuts) for selection in selections)
    ]
    required = {cut.key: cut for cut in (*cuts_of_field(settings), *shared)}
    optional: dict[str, Column | Cut] = {str(column): column for _, column in settings.remove_stars or ()}
    optional |= {cut.key: cut for cut in of_samples}
    return [*required.values()], [wanted for key, wanted in optional.items() if key not in required]


def roles_that_may_be_missing(settings: FieldSettings, selections: Sequence[Selection]) -> list[str]:
    """Those of the field's `columns` that some sample does not select on."""
    has_masses = all(selection.log_mstar_min is not None for selection in selections)
    has_bins = settings.pdfs or all(selection.z for selection in selections)
    return [*(() if has_masses else ["log_mstar"]), *(() if has_bins else ["z", "z_error"])]


def select(catalogue: Catalogue, settings: FieldSettings, footprint: Footprint) -> Catalogue:
    """Apply the field's cuts in turn. The result's `removed` says how many objects each one took."""
    catalogue = catalogue.subset(
        footprint.contains(catalogue.ra_deg, catalogue.dec_deg), "outside the footprint"
    )
    if not catalogue.weight.all():
        catalogue = catalogue.subset(catalogue.weight > 0, "zero weight")
    for cut in cuts_of_field(settings):
        catalogue = catalogue.subset(cut.passes(catalogue.extra), cut.failure)
    if settings.remove_stars:
        catalogue = catalogue.subset(~is_star(catalogue, settings.remove_stars), "on the stellar locus")
    return catalogue


@dataclass(frozen=True)
class MassLimit:
    """The stellar mass above which 90% of the galaxies would pass the magnitude limit, against redshift."""

    z: FloatArray
    log_mstar: FloatArray

    def at(self, z: float) -> float:
        return float(np.interp(z, self.z, self.log_mstar))


def limiting_masses(log_mstar: FloatArray, magnitude: FloatArray, magnitude_limit: float) -> FloatArray:
    """The mass that each galaxy would have if it were dimmed to the limit."""
    return log_mstar + 0.4 * (magnitude - magnitude_limit)


def mass_limit(z: FloatArray, log_mstar_limiting: FloatArray) -> MassLimit:
    """The 90th percentile of the limiting masses, in redshift steps of equal numbers."""
    steps = np.array_split(np.argsort(z), np.clip(len(z) // _GALAXIES_PER_STEP, 1, _MAX_STEPS))
    return MassLimit(
        np.array([np.median(z[step]) for step in steps]),
        np.array([np.percentile(log_mstar_limiting[step], _COMPLETE_PERCENT) for step in steps]),
    )


@dataclass(frozen=True)
class Members:
    """A sample's galaxies in one field: their places in its catalogue, rising, and their weights."""

    index: IntArray
    weight: FloatArray

    @property
    def effective_count(self) -> float:
        """The number of equal weights that would have the same shot noise."""
        return float(self.weight.sum() ** 2 / np.sum(self.weight**2)) if len(self.index) else 0.0


@dataclass(frozen=True)
class SampleSums:
    """What is known of all of a sample's galaxies. Those of a catalogue's parts, and of fields, add."""

    members: int
    objects: float  # Σ of their probabilities of lying in the bin
    weight: float
    weight_squares: float
    counted: float  # the galaxies that they add to the number density
    counted_squares: float
    counted_by_z: FloatArray | None  # in equal steps across the redshift bin
    redshifts: RedshiftSums | None
    mstar: float | None  # Σ W M*, of those that have a mass
    log_mstar: Quantiles | None
    column: Quantiles | None

    def __add__(self, other: "SampleSums") -> "SampleSums":
        both = zip(vars(self).values(), vars(other).values(), strict=True)
        sums: list[Any] = [None if a is None or b is None else a + b for a, b in both]
        return SampleSums(*sums)

    @property
    def effective_count(self) -> float:
        return self.weight**2 / self.weight_squares if self.members else 0.0


@dataclass(frozen=True)
class GalaxyRows:
    """All the selected galaxies of one part of a catalogue, wherever they are kept."""

    positions: Rows  # ra_deg, dec_deg, row, and any z and bits
    members: Mapping[str, Rows]  # by sample: index and weight


@dataclass(frozen=True)
class Selected:
    """The galaxies of a catalogue, or of a part of one, that pass its field's cuts."""

    catalogue: Catalogue
    members: Mapping[str, Members]
    sums: Mapping[str, SampleSums]

    def kept(self, workers: Workers) -> GalaxyRows:
        catalogue = self.catalogue
        return GalaxyRows(
            workers.keep(
                as_rows(
                    ra_deg=catalogue.ra_deg,
                    dec_deg=catalogue.dec_deg,
                    z=catalogue.z,
                    row=catalogue.rows,
                    bits=catalogue.bits,
                )
            ),
            {name: workers.keep(as_rows(**vars(members))) for name, members in self.members.items()},
        )


def select_samples(
    settings: FieldSettings, footprint: Footprint, catalogue: Catalogue, selections: Sequence[Selection]
) -> Selected:
    catalogue = select(catalogue, settings, footprint)
    if settings.pdfs:
        catalogue = replace(catalogue, pdf_sigma=np.zeros(len(catalogue)))
    eligible = {selection.name: _passes_cuts(catalogue, selection) for selection in selections}
    z_bins = {selection.name: selection.z for selection in selections if selection.z}
    probability: dict[str, FloatArray] = {}
    redshifts: dict[str, RedshiftSums] = {}
    if z_bins or settings.pdfs:
        weighed = weigh_by_redshift(
            _redshifts(settings, catalogue),
            catalogue.weight,
            list(z_bins.values()),
            [eligible[name] for name in z_bins],
        )
        probability = dict(zip(z_bins, weighed[0], strict=True))
        redshifts = dict(zip(z_bins, weighed[1], strict=True))
    members = {}
    for name, passed in eligible.items():
        weight = catalogue.weight * probability.get(name, 1.0)
        index = np.flatnonzero(passed & (weight > 0)).astype(np.int32)
        members[name] = Members(index, weight[index])
    sums = {
        selection.name: _sums(
            settings, catalogue, selection, members[selection.name], redshifts.get(selection.name)
        )
        for selection in selections
    }
    return Selected(catalogue, members, sums)


def counts_of_members(settings: FieldSettings, catalogue: Catalogue, members: Members) -> FloatArray:
    """How many galaxies each member adds to the number density."""
    if settings.weights == "counts":
        return members.weight
    in_bin = members.weight / catalogue.weight[members.index]
    return in_bin if catalogue.count_weight is None else in_bin * catalogue.count_weight[members.index]


def _counted_by_z(
    settings: FieldSettings,
    catalogue: Catalogue,
    members: Members,
    z_bin: tuple[float, float] | None,
    redshifts: RedshiftSums | None,
) -> FloatArray | None:
    if not (z_bin and redshifts):
        return None
    first, last = np.searchsorted(cell_edges(*z_bin), z_bin)
    if catalogue.z is None or 2 * redshifts.sharp <= redshifts.weighted.sum():
        # Best photometric redshifts pile up at some values, which their errors smooth out.
        return redshifts.parent[first:last]
    each = counts_of_members(settings, catalogue, Members(members.index, catalogue.weight[members.index]))
    return np.histogram(catalogue.z[members.index], last - first, z_bin, weights=each)[0]


def _sums(
    settings: FieldSettings,
    catalogue: Catalogue,
    selection: Selection,
    members: Members,
    redshifts: RedshiftSums | None,
) -> SampleSums:
    index, weight, counted = members.index, members.weight, counts_of_members(settings, catalogue, members)
    log_mstar, has_mass = None, np.zeros(len(index), dtype=bool)
    if catalogue.log_mstar is not None:
        has_mass = np.isfinite(catalogue.log_mstar[index])
        log_mstar = catalogue.log_mstar[index[has_mass]]
    limits = selection.column_range
    return SampleSums(
        members=len(index),
        objects=float(np.sum(weight / catalogue.weight[index])),
        weight=float(weight.sum()),
        weight_squares=float(np.sum(weight**2)),
        counted=float(counted.sum()),
        counted_squares=float(np.sum(counted**2)),
        counted_by_z=_counted_by_z(settings, catalogue, members, selection.z, redshifts),
        redshifts=redshifts,
        mstar=None if log_mstar is None else float(np.sum(weight[has_mass] * 10**log_mstar)),
        log_mstar=None if log_mstar is None else Quantiles.of(log_mstar, weight[has_mass]),
        column=Quantiles.of(catalogue.extra[limits.column][index], weight) if limits else None,
    )


def _redshifts(settings: FieldSettings, catalogue: Catalogue) -> Iterator[Redshifts]:
    """It fills in the catalogue's `pdf_sigma` as it goes, so that the PDFs are read only once."""
    if settings.pdfs:
        assert catalogue.pdf_sigma is not None
        for chunk in gridded_redshifts(read_pdfs(settings, catalogue)):
            catalogue.pdf_sigma[chunk.index] = chunk.relative_sigma
            yield chunk
    if settings.pdfs or catalogue.z is None:
        return
    own_errors = catalogue.z_error
    sigma = own_errors if own_errors is not None else (settings.z_error or 0) * (1 + np.abs(catalogue.z))
    known = np.isfinite(catalogue.z + sigma)  # the others lie in no bin
    yield from gaussian_redshifts(np.where(known, catalogue.z, np.inf), np.where(known, sigma, 0))


def _passes_cuts(catalogue: Catalogue, selection: Selection) -> BoolArray:
    passed = np.ones(len(catalogue), dtype=bool)
    if selection.log_mstar_min is not None:
        assert catalogue.log_mstar is not None
        passed &= within(catalogue.log_mstar, selection.log_mstar_min, selection.log_mstar_max)
    for cut in selection.cuts:
        passed &= cut.passes(catalogue.extra)
    return passed
