"""From each field's catalogue to weighted samples, and from those to tracers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from mpihod.arrays import BoolArray, FloatArray, IntArray
from mpihod.errors import InputError
from mpihod.io.catalogue import Catalogue
from mpihod.io.cuts import within
from mpihod.io.pdfs import read_pdfs
from mpihod.survey.footprint import after_cuts
from mpihod.survey.quantiles import Quantiles
from mpihod.survey.random_cuts import cuts_of_sample
from mpihod.survey.randoms import Footprint
from mpihod.survey.redshifts import (
    Redshifts,
    RedshiftSums,
    gaussian_redshifts,
    gridded_redshifts,
    weigh_by_redshift,
)
from mpihod.survey.selection import MassLimit, limiting_masses, mass_limit, select
from mpihod.survey.settings import FieldSettings
from mpihod.survey.tracer import MIN_GALAXIES, Selection, Tracer
from mpihod.workers import Rows, Workers, as_rows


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
    redshifts: RedshiftSums | None
    mstar: float | None  # Σ W M*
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

    positions: Rows  # ra_deg, dec_deg, z if there is one, and row
    members: Mapping[str, Rows]  # by sample: index and weight


@dataclass(frozen=True)
class Selected:
    """The galaxies of a catalogue, or of a part of one, that pass its field's cuts."""

    catalogue: Catalogue
    members: Mapping[str, Members]
    sums: Mapping[str, SampleSums]

    def kept(self, workers: Workers) -> GalaxyRows:
        own = self.catalogue
        return GalaxyRows(
            workers.keep(as_rows(ra_deg=own.ra_deg, dec_deg=own.dec_deg, z=own.z, row=own.rows)),
            {name: workers.keep(as_rows(**vars(one))) for name, one in self.members.items()},
        )


@dataclass(frozen=True)
class SurveyField:
    """A field's selected galaxies. The mappings are by sample, for the samples that take from it.

    Of a catalogue that was read in parts, `catalogue` and `members` hold only a fair `share`, for the guards.
    That may hold too few of a rare sample, so each has a share of its own in `of_samples`.
    """

    settings: FieldSettings
    footprint: Footprint
    footprints: Mapping[str, Footprint]  # other than `footprint` where a sample cuts the user's randoms
    catalogue: Catalogue
    members: Mapping[str, Members]
    sums: Mapping[str, SampleSums]
    parts: tuple[GalaxyRows, ...]
    share: float = 1.0
    of_samples: Mapping[str, tuple[Catalogue, Members]] | None = None  # positions, weights and redshifts

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def n_selected(self) -> int:
        return sum(len(one.positions) for one in self.parts)

    def galaxies_of(self, sample: str) -> tuple[Catalogue, Members]:
        return self.of_samples[sample] if self.of_samples else (self.catalogue, self.members[sample])

    def counted(self, sample: str) -> FloatArray:
        """For each of `galaxies_of` it."""
        return _counted(self.settings, *self.galaxies_of(sample))

    @cached_property
    def mass_limit(self) -> MassLimit | None:
        limit, own = self.settings.magnitude_limit, self.catalogue
        if limit is None or own.z is None or own.log_mstar is None or not len(own):
            return None
        return mass_limit(own.z, limiting_masses(own.log_mstar, own.extra[str(limit.column)], limit.limit))

    @cached_property
    def relative_z_error(self) -> FloatArray:
        """σ_z / (1 + z) of each galaxy. With PDFs, this reads them again."""
        catalogue = self.catalogue
        z_error = np.full(len(catalogue), self.settings.z_error or 0.0)
        if self.settings.pdfs:
            for chunk in gridded_redshifts(read_pdfs(self.settings, catalogue)):
                z_error[chunk.index] = chunk.relative_sigma
        elif catalogue.z_error is not None and catalogue.z is not None:
            z_error = catalogue.z_error / (1 + np.abs(catalogue.z))
        return z_error


@dataclass(frozen=True)
class Survey:
    """The mappings are by sample."""

    fields: tuple[SurveyField, ...]
    selections: Mapping[str, Selection]
    tracers: Mapping[str, Tracer]

    def fields_of(self, sample: str) -> list[SurveyField]:
        return [one for one in self.fields if sample in one.members]

    def area_deg2(self, sample: str) -> float:
        return sum(one.footprints[sample].area_deg2 for one in self.fields_of(sample))


def make_survey(
    selections: Sequence[Selection],
    inputs: Iterable[tuple[FieldSettings, Footprint, Catalogue]],
    *,
    truncated_nz: bool = False,
) -> Survey:
    """Apply each field's cuts, and find each sample's galaxies."""
    fields = tuple(
        whole_field(
            settings, footprint, catalogue, [one for one in selections if one.takes_from(settings.name)]
        )
        for settings, footprint, catalogue in inputs
    )
    return Survey(fields, {one.name: one for one in selections}, tracers_of(selections, fields, truncated_nz))


def whole_field(
    settings: FieldSettings, footprint: Footprint, catalogue: Catalogue, selections: Sequence[Selection]
) -> SurveyField:
    found = select_samples(settings, footprint, catalogue, selections)
    footprints = footprints_of_samples(settings, footprint, selections)
    return SurveyField(settings, footprint, footprints, **vars(found), parts=(found.kept(Workers()),))


def footprints_of_samples(
    settings: FieldSettings, footprint: Footprint, selections: Sequence[Selection]
) -> dict[str, Footprint]:
    return {one.name: after_cuts(settings, footprint, cuts_of_sample(one)) for one in selections}


def select_samples(
    settings: FieldSettings, footprint: Footprint, catalogue: Catalogue, selections: Sequence[Selection]
) -> Selected:
    catalogue = select(catalogue, settings, footprint)
    eligible = {one.name: _passes_cuts(catalogue, one) for one in selections}
    z_bins = {one.name: one.z for one in selections if one.z}
    probability: dict[str, FloatArray] = {}
    redshifts: dict[str, RedshiftSums] = {}
    if z_bins:
        found = weigh_by_redshift(
            _redshifts(settings, catalogue),
            catalogue.weight,
            list(z_bins.values()),
            [eligible[name] for name in z_bins],
        )
        probability = dict(zip(z_bins, found[0], strict=True))
        redshifts = dict(zip(z_bins, found[1], strict=True))
    members = {}
    for name, passed in eligible.items():
        weight = catalogue.weight * probability.get(name, 1.0)
        index = np.flatnonzero(passed & (weight > 0)).astype(np.int32)
        members[name] = Members(index, weight[index])
    sums = {
        one.name: _sums(settings, catalogue, one, members[one.name], redshifts.get(one.name))
        for one in selections
    }
    return Selected(catalogue, members, sums)


def _counted(settings: FieldSettings, catalogue: Catalogue, members: Members) -> FloatArray:
    """How many galaxies each member adds to the number density."""
    return (
        members.weight if settings.weights == "counts" else members.weight / catalogue.weight[members.index]
    )


def _sums(
    settings: FieldSettings,
    catalogue: Catalogue,
    selection: Selection,
    members: Members,
    redshifts: RedshiftSums | None,
) -> SampleSums:
    index, weight, counted = members.index, members.weight, _counted(settings, catalogue, members)
    log_mstar, own = (
        None if catalogue.log_mstar is None else catalogue.log_mstar[index],
        selection.column_range,
    )
    return SampleSums(
        members=len(index),
        objects=float(np.sum(weight / catalogue.weight[index])),
        weight=float(weight.sum()),
        weight_squares=float(np.sum(weight**2)),
        counted=float(counted.sum()),
        counted_squares=float(np.sum(counted**2)),
        redshifts=redshifts,
        mstar=None if log_mstar is None else float(np.sum(weight * 10**log_mstar)),
        log_mstar=None if log_mstar is None else Quantiles.of(log_mstar, weight),
        column=Quantiles.of(catalogue.extra[own.column][index], weight) if own else None,
    )


def _redshifts(settings: FieldSettings, catalogue: Catalogue) -> Iterable[Redshifts]:
    if settings.pdfs and len(catalogue):
        return gridded_redshifts(read_pdfs(settings, catalogue))
    if catalogue.z is None:
        return ()
    own_errors = catalogue.z_error
    sigma = own_errors if own_errors is not None else (settings.z_error or 0) * (1 + np.abs(catalogue.z))
    return gaussian_redshifts(catalogue.z, sigma)


def _passes_cuts(catalogue: Catalogue, selection: Selection) -> BoolArray:
    passed = np.ones(len(catalogue), dtype=bool)
    if selection.log_mstar_min is not None:
        assert catalogue.log_mstar is not None
        passed &= within(catalogue.log_mstar, selection.log_mstar_min, selection.log_mstar_max)
    for cut in selection.cuts:
        passed &= cut.passes(catalogue.extra)
    return passed


def tracers_of(
    selections: Sequence[Selection], fields: Sequence[SurveyField], truncated_nz: bool
) -> dict[str, Tracer]:
    return {
        one.name: _describe(one, [own for own in fields if one.name in own.members], truncated_nz)
        for one in selections
    }


def _describe(selection: Selection, fields: Sequence[SurveyField], truncated_nz: bool) -> Tracer:
    """Refuses a sample that is as good as empty."""
    name = selection.name
    sums = reduce(add, (one.sums[name] for one in fields))
    if round(sums.effective_count) < MIN_GALAXIES:
        raise InputError(
            f"Sample {name!r} is {'too small' if sums.members else 'empty'}: it has "
            f"{sums.effective_count:.0f} galaxies, and needs {MIN_GALAXIES}. {_what_there_is(fields)} "
            f"Widen its z, {'thresholds, bins' if selection.column_range else 'log_mstar_min'} or cuts."
        )
    nz = selection.nz
    if nz is None and selection.z and sums.redshifts:
        nz = sums.redshifts.distribution(*selection.z, truncated=truncated_nz)
    return Tracer(
        name=name,
        series=selection.series,
        nz=nz,
        z=nz.median if nz else None,
        z_range=selection.z,
        log_mstar_min=selection.log_mstar_min,
        log_mstar_max=selection.log_mstar_max,
        column_range=selection.column_range,
        n_galaxies=sums.weight,
        effective_count=sums.effective_count,
        galaxies_per_weight=sums.counted / sums.weight,
        log_mstar_median=sums.log_mstar.median if sums.log_mstar else None,
        mstar_mean=None if sums.mstar is None else sums.mstar / sums.weight,
        column_median=sums.column.median if sums.column else None,
    )


def _what_there_is(fields: Sequence[SurveyField]) -> str:
    largest = max(fields, key=lambda one: one.n_selected)
    catalogue = largest.catalogue
    spans = [
        f"{name} from {values.min():.3g} to {values.max():.3g}"
        for name, values in {"z": catalogue.z, "log_mstar": catalogue.log_mstar, **catalogue.extra}.items()
        if values is not None and len(values)
    ]
    removed = [f"{count:,} {reason}" for reason, count in catalogue.removed.items() if count]
    left = f"The catalogue has {largest.n_selected:,}" + (f", with {', '.join(spans)}" if spans else "")
    return left + (f" (left out: {'; '.join(removed)})." if removed else ".")
