"""A survey: its fields with their selected galaxies, and the tracer that describes each sample."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np
from scipy.special import chdtri

from mpihod.core.arrays import FloatArray
from mpihod.core.errors import InputError
from mpihod.core.workers import Workers
from mpihod.io.catalogue import Catalogue
from mpihod.survey.fibres.collisions import Collisions
from mpihod.survey.fibres.weights import PairWeights
from mpihod.survey.footprint import REDSHIFT, Footprint
from mpihod.survey.randoms.own import FileBalance, RandomsFootprint, after_cuts, cuts_of_field, cuts_of_sample
from mpihod.survey.selecting import (
    GalaxyRows,
    MassLimit,
    Members,
    SampleSums,
    counts_of_members,
    limiting_masses,
    mass_limit,
    select_samples,
)
from mpihod.survey.settings import FieldSettings
from mpihod.survey.tracer import MIN_GALAXIES, Selection, Tracer

_REDSHIFT_STEPS, _FALSE_ALARM, _HARMLESS_CHANGE = 5, 1e-3, 0.01


def _varies_with(weight: FloatArray, z: FloatArray) -> bool:
    """Whether the mean weight changes with redshift, as an FKP weight's does: an analysis of variance."""
    if len(z) < 2 * _REDSHIFT_STEPS:
        return False
    steps = np.array_split(weight[np.argsort(z)] / weight.mean(), _REDSHIFT_STEPS)
    between = sum(len(step) * (step.mean() - 1) ** 2 for step in steps)
    noise = np.mean([step.var(ddof=1) for step in steps]) * chdtri(_REDSHIFT_STEPS - 1, _FALSE_ALARM)
    return bool(between > max(noise, len(z) * _HARMLESS_CHANGE**2))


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
    balance: FileBalance | None = None  # of its files of randoms, which the footprints already have
    pair_weights: PairWeights | None = None
    collisions: Collisions | None = None  # that no weight or cut makes up for

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def n_selected(self) -> int:
        return sum(len(galaxy_rows.positions) for galaxy_rows in self.parts)

    def galaxies_of(self, sample: str) -> tuple[Catalogue, Members]:
        return self.of_samples[sample] if self.of_samples else (self.catalogue, self.members[sample])

    def counted(self, sample: str) -> FloatArray:
        """For each of `galaxies_of` it."""
        return counts_of_members(self.settings, *self.galaxies_of(sample))

    def is_counted_evenly(self, sample: str) -> bool:
        """Whether the whole area of the user's randoms is the one that turns its count into a density."""
        sky, (catalogue, members) = self.footprints[sample], self.galaxies_of(sample)
        return not isinstance(sky, RandomsFootprint) or sky.is_even_once_counted(
            catalogue.ra_deg[members.index],
            catalogue.dec_deg[members.index],
            members.weight,
            self.counted(sample),
        )

    def keeps_random_redshifts(self, selection: Selection) -> bool:
        """Whether the randoms have redshifts, and can follow all that shapes this sample's n(z).

        Otherwise they take the redshifts of its galaxies.
        """
        sky, settings = self.footprint, self.settings
        if not isinstance(sky, RandomsFootprint) or selection.log_mstar_min is not None:
            return False
        needed = {REDSHIFT, *(cut.key for cut in (*cuts_of_field(settings), *selection.cuts))}
        if settings.remove_stars or not needed <= sky.columns:
            return False
        catalogue, members = self.galaxies_of(selection.name)
        if sky.is_weighted or catalogue.z is None or not selection.z:
            return True
        return not _varies_with(catalogue.weight[members.index], catalogue.z[members.index])

    @cached_property
    def mass_limit(self) -> MassLimit | None:
        limit, catalogue = self.settings.magnitude_limit, self.catalogue
        if limit is None or catalogue.z is None or catalogue.log_mstar is None or not len(catalogue):
            return None
        limiting = limiting_masses(catalogue.log_mstar, catalogue.extra[str(limit.column)], limit.limit)
        known = np.isfinite(catalogue.z + limiting)
        return mass_limit(catalogue.z[known], limiting[known]) if known.any() else None

    @cached_property
    def relative_z_error(self) -> FloatArray:
        """σ_z / (1 + z) of each galaxy."""
        catalogue = self.catalogue
        z_error = np.full(len(catalogue), self.settings.z_error or 0.0)
        if catalogue.pdf_sigma is not None:
            z_error = catalogue.pdf_sigma
        elif catalogue.z_error is not None and catalogue.z is not None:
            z_error = np.nan_to_num(catalogue.z_error / (1 + np.abs(catalogue.z)))
        return z_error


@dataclass(frozen=True)
class Survey:
    """The mappings are by sample."""

    fields: tuple[SurveyField, ...]
    selections: Mapping[str, Selection]
    tracers: Mapping[str, Tracer]

    def fields_of(self, sample: str) -> list[SurveyField]:
        return [field for field in self.fields if sample in field.members]

    def area_deg2(self, sample: str) -> float:
        return sum(field.footprints[sample].area_deg2 for field in self.fields_of(sample))


def make_survey(
    selections: Sequence[Selection],
    inputs: Iterable[tuple[FieldSettings, Footprint, Catalogue]],
    *,
    truncated_nz: bool = False,
) -> Survey:
    """Apply each field's cuts, and find each sample's galaxies."""
    fields = tuple(
        whole_field(
            settings,
            footprint,
            catalogue,
            [selection for selection in selections if selection.takes_from(settings.name)],
        )
        for settings, footprint, catalogue in inputs
    )
    return Survey(
        fields,
        {selection.name: selection for selection in selections},
        tracers_of(selections, fields, truncated_nz),
    )


def whole_field(
    settings: FieldSettings, footprint: Footprint, catalogue: Catalogue, selections: Sequence[Selection]
) -> SurveyField:
    selected = select_samples(settings, footprint, catalogue, selections)
    footprints = footprints_of_samples(settings, footprint, selections, Workers())
    return SurveyField(settings, footprint, footprints, **vars(selected), parts=(selected.kept(Workers()),))


def footprints_of_samples(
    settings: FieldSettings, footprint: Footprint, selections: Sequence[Selection], workers: Workers
) -> dict[str, Footprint]:
    return {
        selection.name: after_cuts(settings, footprint, cuts_of_sample(selection), workers)
        for selection in selections
    }


def tracers_of(
    selections: Sequence[Selection], fields: Sequence[SurveyField], truncated_nz: bool
) -> dict[str, Tracer]:
    return {
        selection.name: _describe(
            selection, [field for field in fields if selection.name in field.members], truncated_nz
        )
        for selection in selections
    }


def _describe(selection: Selection, fields: Sequence[SurveyField], truncated_nz: bool) -> Tracer:
    """Refuses a sample that is as good as empty."""
    name = selection.name
    sums = reduce(add, (field.sums[name] for field in fields))
    if round(sums.effective_count) < MIN_GALAXIES:
        raise InputError(
            f"Sample {name!r} is {'too small' if sums.members else 'empty'}: it has "
            f"{sums.effective_count:.0f} galaxies, and needs {MIN_GALAXIES}. {_what_there_is(fields)} "
            f"Widen its z, {'thresholds, bins' if selection.column_range else 'log_mstar_min'} or cuts."
        )
    nz = selection.nz
    if nz is None and selection.z and sums.redshifts:
        nz = sums.redshifts.distribution(*selection.z, truncated=truncated_nz)
    masses = sums.log_mstar if sums.log_mstar and len(sums.log_mstar.values) else None
    return Tracer(
        name=name,
        series=selection.series,
        nz=nz,
        z=nz.median if nz else None,
        z_range=selection.z,
        log_mstar_min=selection.log_mstar_min,
        log_mstar_max=selection.log_mstar_max,
        column_range=selection.column_range,
        n_galaxies=sums.counted,
        effective_count=sums.effective_count,
        galaxies_per_weight=sums.counted / sums.weight,
        counts_by_z=sums.counted_by_z,
        log_mstar_median=masses.median if masses else None,
        mstar_mean=sums.mstar / float(masses.weights.sum()) if masses and sums.mstar else None,
        column_median=sums.column.median if sums.column else None,
        z_error=sums.redshifts.z_error / sums.weight if sums.redshifts else None,
    )


def _what_there_is(fields: Sequence[SurveyField]) -> str:
    largest = max(fields, key=lambda field: field.n_selected)
    catalogue = largest.catalogue
    spans = [
        f"{name} from {np.nanmin(values):.3g} to {np.nanmax(values):.3g}"
        for name, values in {"z": catalogue.z, "log_mstar": catalogue.log_mstar, **catalogue.extra}.items()
        if values is not None and np.isfinite(values).any()
    ]
    removed = [f"{count:,} {reason}" for reason, count in catalogue.removed.items() if count]
    left = f"The catalogue has {largest.n_selected:,}" + (f", with {', '.join(spans)}" if spans else "")
    return left + (f" (left out: {'; '.join(removed)})." if removed else ".")
