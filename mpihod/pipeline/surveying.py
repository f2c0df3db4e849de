"""From a job's fields to its survey."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from mpihod.arrays import random_stream
from mpihod.config.reading import validated
from mpihod.config.samples import Sample
from mpihod.config.schema import Job
from mpihod.io.catalogue import Request, read_catalogue
from mpihod.io.catalogue_parts import plan_parts, read_parts
from mpihod.io.positions import refuse_unlikely_degrees
from mpihod.io.table_formats.parts import Span
from mpihod.mocks.files import mock_field_keys, write_mock_field
from mpihod.parallel.store import Store
from mpihod.pipeline.plan import Plan, cosmology_of, haloes_of, setup_of
from mpihod.pipeline.workers import ScratchWorkers
from mpihod.statistics.requirements import check_angles, checked_numbers_of_randoms
from mpihod.survey.footprint import after_cuts, footprint_of
from mpihod.survey.guards import (
    WEIGHT_SCALE,
    Flags,
    guard_survey,
    probe_randoms,
    refuse_unreliable_density,
    without_density_problems,
)
from mpihod.survey.in_parts import field_in_parts
from mpihod.survey.mismatch import check_match
from mpihod.survey.random_cuts import cuts_of_field, cuts_of_sample
from mpihod.survey.randoms import Footprint
from mpihod.survey.samples import Survey, SurveyField, footprints_of_samples, tracers_of, whole_field
from mpihod.survey.selection import columns_to_cut_on
from mpihod.survey.settings import FieldSettings
from mpihod.survey.tracer import Selection
from mpihod.workers import Workers

log = logging.getLogger(__name__)


def mock_folder(plan: Plan, store: Store, field: str) -> Path:
    return store.folder / "mock" / plan.mocks[field].stem.removeprefix("mock-")


def is_drawn(plan: Plan, store: Store, field: str) -> bool:
    assert plan.job.mock
    files = mock_field_keys(plan.job.mock, mock_folder(plan, store, field))
    return all(Path(file).exists() for file in (files["catalogue"], *files.get("veto", ())))


def draw_mock(plan: Plan, store: Store, settings: FieldSettings) -> None:
    job = plan.job
    assert job.mock
    with store.running(plan.mocks[settings.name]):
        rng, folder = random_stream(job.seed, "mock", settings.name), mock_folder(plan, store, settings.name)
        files = write_mock_field(
            job.mock, partial(haloes_of, job), footprint_of(settings), settings.z_error or 0, rng, folder
        )
    log.info("Drew %s objects into %s", f"{files.n_objects:,}", files.catalogue)


def survey_alone(plan: Plan, store: Store) -> tuple[Survey, Flags]:
    """For a look at it, in this process. A large catalogue passes through a temporary folder."""
    with TemporaryDirectory(prefix="mpihod-") as scratch:
        return read_survey(plan, store, ScratchWorkers(Path(scratch)))


@dataclass(frozen=True)
class _LargeField:
    """One whose catalogue is still to be read, in parts."""

    settings: FieldSettings
    uncut_footprint: Footprint
    footprint: Footprint
    footprints: Mapping[str, Footprint]
    request: Request
    spans: Sequence[Sequence[Span]]


def read_survey(plan: Plan, store: Store, workers: Workers, *, will_fit: bool = True) -> tuple[Survey, Flags]:
    """Read and check every field, and find each sample's galaxies. Mocks must have been drawn."""
    job, fields = plan.job, []
    selections = {sample.name: sample.selection for sample in job.catalogue_samples}
    for one in workers.once(partial(_open_fields, plan, store), large=True):
        fields.append(_read_in_parts(plan, one, workers) if isinstance(one, _LargeField) else one)

    truncated_nz = job.clustering.nz == "truncated"
    tracers = workers.once(partial(tracers_of, list(selections.values()), fields, truncated_nz))
    guard = partial(
        guard_survey, survey := Survey(tuple(fields), selections, tracers), cosmology_of(job), plan.mocks
    )
    # To share out work takes the output folder, which a small job that is refused should leave alone.
    flags = guard(workers) if any(one.parts[1:] for one in fields) else workers.once(guard)
    refuse_unreliable_densities(job, flags, will_fit=will_fit)
    return survey, flags


def _selections_in(job: Job, field: FieldSettings) -> list[Selection]:
    return [one.selection for one in job.catalogue_samples if one.selection.takes_from(field.name)]


def checked_footprints(job: Job, fields: Sequence[FieldSettings]) -> dict[str, Footprint]:
    """By field, before any cut. It refuses angles that are wider than a sample's fields."""
    footprints = {
        settings.name: footprint_of(
            settings, cuts_of_field(settings) + tuple(cut for one in own for cut in cuts_of_sample(one))
        )
        for settings in fields
        if (own := _selections_in(job, settings))
    }
    by_sample = {
        one.name: [sky for name, sky in footprints.items() if one.selection.takes_from(name)]
        for one in job.catalogue_samples
    }
    check_angles(by_sample, job.clustering)
    return footprints


def _open_fields(plan: Plan, store: Store) -> list[SurveyField | _LargeField]:
    job, opened = plan.job, list[SurveyField | _LargeField]()
    fields = {
        one.name: _reading_its_mock(plan, store, one) if one.name in plan.mocks else one for one in job.fields
    }
    for name, uncut in checked_footprints(job, list(fields.values())).items():
        settings, own = fields[name], _selections_in(job, fields[name])
        required, optional = columns_to_cut_on(settings, own)
        request = Request(required + optional, optional, job.cosmology.h)
        if spans := plan_parts(settings, request):
            footprint = after_cuts(settings, uncut, cuts_of_field(settings))
            footprints = footprints_of_samples(settings, footprint, own)
            _ = footprint.area_deg2  # once, and not on every rank
            opened.append(_LargeField(settings, uncut, footprint, footprints, request, spans))
            continue
        catalogue = read_catalogue(settings, **vars(request))
        if name not in plan.mocks:
            check_match(name, uncut, catalogue.ra_deg, catalogue.dec_deg, probe_randoms(uncut))
        opened.append(
            whole_field(settings, after_cuts(settings, uncut, cuts_of_field(settings)), catalogue, own)
        )
    return opened


def _read_in_parts(plan: Plan, large: _LargeField, workers: Workers) -> SurveyField:
    settings, uncut = large.settings, large.uncut_footprint
    catalogue = read_parts(settings, large.request, large.spans, workers)
    own = _selections_in(plan.job, settings)
    field, positions = field_in_parts(settings, large.footprint, large.footprints, catalogue, own, workers)

    def check_positions() -> None:
        if not catalogue.states_unit:
            refuse_unlikely_degrees(
                catalogue.path, *positions, sum(len(one.numbers) for one in catalogue.parts)
            )
        check_match(settings.name, uncut, *positions, probe_randoms(uncut))

    if settings.name not in plan.mocks:
        workers.once(check_positions)
    return field


def flags_of(sample: Sample, flags: Flags) -> dict[str, str]:
    own = dict(flags.get(sample.name, {}))
    return without_density_problems(own) if sample.settings.n_g else own


def refuse_unreliable_densities(job: Job, flags: Flags, *, will_fit: bool) -> None:
    """Until a fit needs n_g, weights whose meaning is not stated are taken as relative, and only flagged."""
    for sample in job.catalogue_samples if "hod" in job.model.fit else ():
        if setup_of(job, [sample]).fits_density(sample.nominal_tracer):
            own = {
                label: text
                for label, text in flags_of(sample, flags).items()
                if will_fit or label != WEIGHT_SCALE
            }
            refuse_unreliable_density(sample.name, own)


def _reading_its_mock(plan: Plan, store: Store, settings: FieldSettings) -> FieldSettings:
    assert plan.job.mock
    files = mock_field_keys(plan.job.mock, mock_folder(plan, store, settings.name).absolute())
    drawn = validated(FieldSettings, files | {"box": {"ra_deg": (0, 1), "dec_deg": (0, 1)}}, where="mock")
    update = {key: getattr(drawn, key) for key in files}
    return settings.model_copy(update=update | {"veto": settings.veto + drawn.veto, "cut_randoms": False})


def checked_randoms(job: Job, survey: Survey) -> dict[str, int]:
    """Their number, by field. It refuses a survey on which the job's pairs cannot be counted."""
    return checked_numbers_of_randoms(survey, job.correlations, job.clustering, cosmology_of(job))


def describe_fields(survey: Survey, n_randoms: Mapping[str, int]) -> list[str]:
    lines = []
    for one in survey.fields:
        removed = "; ".join(f"{count:,} {reason}" for reason, count in one.catalogue.removed.items())
        estimated = (
            " (from the randoms' spacing)" if one.settings.randoms and not one.settings.area_deg2 else ""
        )
        lines.append(
            f"Field {one.name}: {one.n_selected:,} galaxies in {one.footprint.area_deg2:.4g} deg²"
            f"{estimated}, with {n_randoms[one.name]:,} randoms. Removed: {removed}."
        )
    return lines
