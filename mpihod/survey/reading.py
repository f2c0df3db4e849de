"""From a field's settings to its checked samples, part by part. Commands and notebooks both come this way."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, Self

import numpy as np
from astropy.table import Table

from mpihod.core.arrays import BoolArray, FloatArray, random_stream
from mpihod.core.workers import Workers
from mpihod.cosmology.universe import Cosmology
from mpihod.io.catalogue import Catalogue, Request
from mpihod.io.randoms import FILE
from mpihod.io.reader import CatalogueParts, Reading, read_parts
from mpihod.survey.fibres.collisions import find_collisions
from mpihod.survey.fibres.weights import pair_weights_of
from mpihod.survey.footprint import Footprint, MaskedFootprint, in_box
from mpihod.survey.guards.mismatch import check_match
from mpihod.survey.guards.verdicts import Flags, guard_survey, probe_randoms
from mpihod.survey.randoms.files import SampleSky, file_balance
from mpihod.survey.randoms.own import FileBalance, RandomsFootprint, after_cuts, check_area, cuts_of_field
from mpihod.survey.samples import Survey, SurveyField, footprints_of_samples, tracers_of, whole_field
from mpihod.survey.selecting import (
    GalaxyRows,
    Members,
    SampleSums,
    Selected,
    columns_to_cut_on,
    roles_that_may_be_missing,
    select_samples,
)
from mpihod.survey.settings import FieldSettings
from mpihod.survey.tracer import Selection

_GALAXIES_FOR_GUARDS, _FEWEST_OF_A_PART = 200_000, 500
_SHARE_FOR_A_SAMPLE = 0.25  # of those numbers


@dataclass(frozen=True)
class _Thinned:
    """The rows of a part whose lot, a random number from 0 to 1, is below `share`."""

    catalogue: Catalogue
    member_weights: Mapping[str, FloatArray]  # by sample; 0 for the other rows
    lot: FloatArray
    share: float

    def members(self, sample: str) -> Members:
        weight = self.member_weights[sample]
        return Members(index := np.flatnonzero(weight).astype(np.int32), weight[index])


@dataclass(frozen=True)
class _SelectedPart:
    galaxies: GalaxyRows
    sums: Mapping[str, SampleSums]
    removed: Mapping[str, int]
    selected: _Thinned
    of_samples: Mapping[str, _Thinned]
    within_bounds: _Thinned  # these two are from before any cut
    beyond_bounds: _Thinned


@dataclass(frozen=True)
class OpenField:
    """A field whose sky is known, and whose catalogue is still to be read."""

    settings: FieldSettings
    selections: Sequence[Selection]
    reading: Reading
    uncut_footprint: Footprint
    footprint: Footprint  # after the field's cuts
    footprints: Mapping[str, Footprint]  # after each sample's too
    is_mock: bool  # then its sky is right as it was drawn

    @classmethod
    def of(
        cls,
        settings: FieldSettings,
        uncut: Footprint,
        selections: Sequence[Selection],
        h: float | None,
        *,
        arrays: Table | None = None,
        is_mock: bool = False,
        workers: Workers | None = None,
    ) -> Self:
        workers = workers or Workers()
        required, optional = columns_to_cut_on(settings, selections)
        request = Request(required + optional, optional, h, roles_that_may_be_missing(settings, selections))
        reading = workers.once(partial(Reading.of, settings, request, arrays))
        footprint = after_cuts(settings, uncut, cuts_of_field(settings), workers)
        return cls(
            settings,
            selections,
            reading,
            uncut,
            footprint,
            footprints_of_samples(settings, footprint, selections, workers),
            is_mock,
        )


def read_survey(
    fields: Sequence[OpenField],
    selections: Sequence[Selection],
    cosmology: Cosmology | None,
    workers: Workers,
    *,
    truncated_nz: bool = False,
    needs_distances: bool = False,
    theta_min_deg: float | None = None,
) -> tuple[Survey, Flags]:
    """Read and check every field, and find each sample's galaxies and flags."""
    read = tuple(_read_field(field, workers) for field in fields)
    read = tuple(
        replace(field, **workers.once(partial(_fibres, opened, field, theta_min_deg or 0.0)))
        for opened, field in zip(fields, read, strict=True)
    )
    survey = Survey(
        read,
        {selection.name: selection for selection in selections},
        workers.once(partial(tracers_of, selections, read, truncated_nz)),
    )
    mocks = [field.settings.name for field in fields if field.is_mock]
    return survey, workers.spread(
        partial(guard_survey, survey, cosmology, mocks, needs_distances=needs_distances),
        is_large=any(len(field.parts) > 1 for field in read),
    )


def _read_field(opened: OpenField, workers: Workers) -> SurveyField:
    def check() -> None:
        if not opened.is_mock:
            check_match(opened.settings.name, sky, uncut.ra_deg, uncut.dec_deg, probe_randoms(sky))

    field, uncut = workers.spread(partial(_read_galaxies, opened), is_large=opened.reading.most_parts > 1)
    if (
        isinstance(sky := opened.uncut_footprint, RandomsFootprint)
        and FILE in sky.columns
        and (evened := workers.spread(partial(_balanced, opened, sky, field), is_large=sky.is_large))
    ):
        balance, sky, footprint, footprints = evened
        field = replace(field, footprint=footprint, footprints=footprints, balance=balance)
    workers.once(check)
    return field


def _read_galaxies(opened: OpenField, workers: Workers) -> tuple[SurveyField, Catalogue]:
    """The field, and the positions of galaxies from before any cut."""

    def whole() -> tuple[SurveyField, Catalogue]:
        uncut = parts.load(0)  # the guards can then have every galaxy
        field = whole_field(opened.settings, opened.footprint, uncut, opened.selections)
        return field, Catalogue(uncut.ra_deg, uncut.dec_deg)

    parts = read_parts(opened.reading, workers)
    return _thinned_field(opened, parts, workers) if len(parts) > 1 else workers.once(whole, large=True)


def _fibres(opened: OpenField, field: SurveyField, theta_min_deg: float) -> dict[str, Any]:
    """The field's `pair_weights`, and its `collisions`. A mock has none unless it was given fibres."""
    settings, catalogue, weights, collisions = field.settings, field.catalogue, None, None
    if catalogue.bits is not None and len(catalogue):
        weights = pair_weights_of(opened.reading, settings, catalogue, field.footprint)
    has_z_errors = not settings.pdfs and (settings.z_error is not None or catalogue.z_error is not None)
    if settings.find_collisions and has_z_errors and len(catalogue) and (weights or not opened.is_mock):
        z_error = float(np.median(field.relative_z_error))
        collisions = find_collisions(catalogue, z_error, field.footprint, weights, theta_min_deg)
    return {"pair_weights": weights, "collisions": collisions}


def _skies_of_samples(field: SurveyField) -> list[SampleSky]:
    skies = []
    for name, sky in field.footprints.items():
        catalogue, members = field.galaxies_of(name)
        if isinstance(sky, RandomsFootprint) and len(rows := members.index):
            skies.append(SampleSky(catalogue.ra_deg[rows], catalogue.dec_deg[rows], members.weight, sky))
    return skies


def _balanced(
    opened: OpenField, uncut: RandomsFootprint, field: SurveyField, workers: Workers
) -> tuple[FileBalance, Footprint, Footprint, dict[str, Footprint]] | None:
    """If its files need a balance: that, and the footprints before any cut, of the field and by sample."""
    if not (balance := file_balance(uncut, _skies_of_samples(field), workers)):
        return None
    settings, uncut = opened.settings, uncut.balanced(balance, workers)
    check_area(f"field {settings.name!r}", uncut.traced, settings.area_deg2)
    footprint = after_cuts(settings, uncut, cuts_of_field(settings), workers)
    return balance, uncut, footprint, footprints_of_samples(settings, footprint, opened.selections, workers)


def _thinned_field(
    opened: OpenField, catalogue: CatalogueParts, workers: Workers
) -> tuple[SurveyField, Catalogue]:
    """Every galaxy is selected, and a fair share is held for the guards. So are some from before any cut."""
    settings, footprint, selections = opened.settings, opened.footprint, opened.selections
    most = max(_GALAXIES_FOR_GUARDS // len(catalogue), _FEWEST_OF_A_PART)

    def select_part(number: int) -> _SelectedPart:
        whole, rng = catalogue.load(number), random_stream(0, "galaxies for the guards", number)
        selection, inside = select_samples(settings, footprint, whole, selections), np.ones(len(whole), bool)
        if isinstance(footprint, MaskedFootprint):
            inside = in_box(footprint.bounds, whole.ra_deg, whole.dec_deg)
        positions = Catalogue(whole.ra_deg, whole.dec_deg)
        return _SelectedPart(
            selection.kept(workers),
            selection.sums,
            selection.catalogue.removed,
            _thin(selection.catalogue, selection.members, np.ones(len(selection.catalogue), bool), most, rng),
            {
                name: _thin_sample(selection, name, _SHARE_FOR_A_SAMPLE * most, number)
                for name in selection.members
            },
            *(_thin(positions, {}, rows, most, rng) for rows in (inside, ~inside)),
        )

    pooled = workers.combined(
        "Selecting samples", select_part, range(len(catalogue)), partial(_pooled_field, opened)
    )
    workers.discard(catalogue.numbers)
    return pooled


def _pooled_field(opened: OpenField, parts: Sequence[_SelectedPart]) -> tuple[SurveyField, Catalogue]:
    selected, removed = _pooled([done.selected for done in parts]), Counter[str]()
    for part in parts:
        removed.update(part.removed)
    members = {name: selected.members(name) for name in selected.member_weights}
    pooled = {name: _pooled([done.of_samples[name] for done in parts]) for name in members}
    of_samples = {name: (thinned.catalogue, thinned.members(name)) for name, thinned in pooled.items()}
    sums = {name: reduce(add, (done.sums[name] for done in parts)) for name in members}
    uncut = Catalogue.joined(
        [
            _pooled([getattr(done, side) for done in parts]).catalogue
            for side in ("within_bounds", "beyond_bounds")
        ]
    )
    galaxies = (
        replace(selected.catalogue, removed=dict(removed)),
        members,
        sums,
        tuple(done.galaxies for done in parts),
    )
    field = SurveyField(
        opened.settings, opened.footprint, opened.footprints, *galaxies, selected.share, of_samples
    )
    return field, uncut


def _thin(
    catalogue: Catalogue,
    members: Mapping[str, Members],
    among: BoolArray,
    most: int,
    rng: np.random.Generator,
) -> _Thinned:
    lot, share = rng.random(len(catalogue)), most / max(int(among.sum()), most)
    kept, weights = among & (lot < share), {}
    for name, of_sample in members.items():
        weight = np.zeros(len(catalogue))
        weight[of_sample.index] = of_sample.weight
        weights[name] = weight[kept]
    return _Thinned(catalogue.subset(kept, "thinned"), weights, lot[kept], share)


def _thin_sample(selected: Selected, sample: str, most: float, part: int) -> _Thinned:
    whole, members = selected.catalogue, selected.members[sample]
    lot = random_stream(0, "a sample for the guards", part).random(len(members.index))
    kept = lot < (share := most / max(len(lot), most))
    rows = members.index[kept]
    names = ("ra_deg", "dec_deg", "weight", "z", "z_error", "count_weight", "pdf_sigma")
    catalogue = Catalogue(
        **{name: values[rows] for name in names if (values := getattr(whole, name)) is not None}
    )
    return _Thinned(catalogue, {sample: members.weight[kept]}, lot[kept], share)


def _pooled(parts: Sequence[_Thinned]) -> _Thinned:
    """At the least of their shares, so that every row had the same chance."""
    lot, share = np.concatenate([part.lot for part in parts]), min(part.share for part in parts)
    weights = {
        name: np.concatenate([part.member_weights[name] for part in parts])[lot < share]
        for name in parts[0].member_weights
    }
    catalogue = Catalogue.joined([part.catalogue for part in parts]).subset(lot < share, "thinned")
    return _Thinned(catalogue, weights, lot[lot < share], share)
