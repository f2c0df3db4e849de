"""From a job's fields to its survey."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from mpihod.config.samples import Sample
from mpihod.config.schema import Job, validated
from mpihod.core.arrays import random_stream
from mpihod.core.workers import Workers
from mpihod.mocks.field import mock_field_keys, write_mock_field
from mpihod.parallel.store import Store
from mpihod.parallel.workers import ScratchWorkers
from mpihod.pipeline.plan import Plan, cosmology_of, haloes_of, setup_of
from mpihod.statistics.kinds import pair_statistics
from mpihod.statistics.null_test import with_null_test
from mpihod.statistics.requirements import check_angles, checked_numbers_of_randoms
from mpihod.survey.footprint import Footprint
from mpihod.survey.guards.densities import FALLING
from mpihod.survey.guards.verdicts import (
    WEIGHT_SCALE,
    Flags,
    refuse_unreliable_density,
    unanswered,
    without_density_problems,
)
from mpihod.survey.randoms.own import (
    cuts_of_field,
    cuts_of_sample,
    footprint_of,
    for_mocks,
    has_many_randoms,
)
from mpihod.survey.reading import OpenField, read_survey
from mpihod.survey.samples import (
    Survey,
)
from mpihod.survey.settings import FieldSettings
from mpihod.survey.tracer import Selection

log = logging.getLogger(__name__)

FLAGGED_UNTIL_FITTED = (WEIGHT_SCALE, FALLING)  # they ask what n_g means, which only a fit must know


def mock_folder(plan: Plan, store: Store, field: str) -> Path:
    return store.folder / "mock" / plan.mocks[field].stem.removeprefix("mock-")


def mock_files(plan: Plan, field: str) -> list[str]:
    """Those that show it to be drawn, within the output folder."""
    assert plan.job.mock
    files = mock_field_keys(plan.job.mock, mock_folder(plan, Store(Path()), field))
    parent = [files["parent"]["file"]] if "parent" in files else []
    return [files["catalogue"], *parent, *files.get("veto", ()), *files.get("randoms", ())]


def is_drawn(plan: Plan, store: Store, field: str) -> bool:
    return all((store.folder / name).exists() for name in mock_files(plan, field))


def draw_mock(plan: Plan, store: Store, settings: FieldSettings) -> None:
    job = plan.job
    assert job.mock
    with store.running(plan.mocks[settings.name]):
        rng, folder = random_stream(job.seed, "mock", settings.name), mock_folder(plan, store, settings.name)
        sky = for_mocks(footprint_of(settings))
        files = write_mock_field(job.mock, partial(haloes_of, job), sky, settings.z_error or 0, rng, folder)
    log.info("Drew %s objects into %s", f"{files.n_objects:,}", files.catalogue)


def survey_alone(plan: Plan, store: Store) -> tuple[Survey, Flags]:
    """For a look at it, in this process. A large catalogue passes through a temporary folder."""
    with TemporaryDirectory(prefix="mpihod-") as scratch:
        return survey_of(plan, store, ScratchWorkers(Path(scratch)), only_flagged=[FALLING])


def survey_of(
    plan: Plan, store: Store, workers: Workers, *, only_flagged: Collection[str] = ()
) -> tuple[Survey, Flags]:
    """Its mocks must have been drawn."""
    job = plan.job
    is_large = workers.once(lambda: any(map(has_many_randoms, job.fields)))
    survey, flags = read_survey(
        workers.spread(partial(_open_fields, plan, store), is_large=is_large),
        [sample.selection for sample in job.catalogue_samples],
        cosmology_of(job),
        workers,
        truncated_nz=job.clustering.nz == "truncated",
        needs_distances=any(kind.needs_distances for kind in pair_statistics(job.clustering.statistics)),
        theta_min_deg=job.clustering.theta_min_deg,
    )
    refuse_unreliable_densities(job, flags, only_flagged)
    if job.clustering.has_null_test:
        tracers, flags = workers.once(partial(with_null_test, survey, flags, cosmology_of(job), plan.mocks))
        survey = replace(survey, tracers=tracers)
    return survey, flags


def _selections_in(job: Job, field: FieldSettings) -> list[Selection]:
    return [sample.selection for sample in job.catalogue_samples if sample.selection.takes_from(field.name)]


def checked_footprints(job: Job, fields: Sequence[FieldSettings], workers: Workers) -> dict[str, Footprint]:
    """By field, before any cut. It refuses angles that are wider than a sample's fields."""
    footprints = {
        settings.name: footprint_of(
            settings,
            cuts_of_field(settings)
            + tuple(cut for selection in selections for cut in cuts_of_sample(selection)),
            workers,
        )
        for settings in fields
        if (selections := _selections_in(job, settings))
    }
    by_sample = {
        catalogue_sample.name: [
            sky for name, sky in footprints.items() if catalogue_sample.selection.takes_from(name)
        ]
        for catalogue_sample in job.catalogue_samples
    }
    workers.once(partial(check_angles, by_sample, job.clustering))
    return footprints


def _open_fields(plan: Plan, store: Store, workers: Workers) -> list[OpenField]:
    job = plan.job
    fields = {
        field.name: _reading_its_mock(plan, store, field) if field.name in plan.mocks else field
        for field in job.fields
    }
    return [
        OpenField.of(
            fields[name],
            uncut,
            _selections_in(job, fields[name]),
            job.cosmology.h,
            is_mock=name in plan.mocks,
            workers=workers,
        )
        for name, uncut in checked_footprints(job, list(fields.values()), workers).items()
    ]


def flags_of(sample: Sample, flags: Flags) -> dict[str, str]:
    return unanswered(flags.get(sample.name, {}), sample.settings.n_g, sample.settings.falling_density)


def refuse_unreliable_densities(job: Job, flags: Flags, only_flagged: Collection[str] = ()) -> None:
    for sample in job.catalogue_samples if "hod" in job.model.fit else ():
        if setup_of(job, [sample]).fits_density(sample.nominal_tracer):
            refuse_unreliable_density(
                sample.name, without_density_problems(flags_of(sample, flags), only_flagged)
            )


def _reading_its_mock(plan: Plan, store: Store, settings: FieldSettings) -> FieldSettings:
    assert plan.job.mock
    files = mock_field_keys(plan.job.mock, mock_folder(plan, store, settings.name).absolute())
    sky = {} if "randoms" in files else {"box": {"ra_deg": (0, 1), "dec_deg": (0, 1)}}
    drawn = validated(FieldSettings, files | sky, where="mock")
    update = {key: getattr(drawn, key) for key in files}
    return settings.model_copy(update=update | {"veto": settings.veto + drawn.veto, "cut_randoms": False})


def checked_randoms(job: Job, survey: Survey) -> dict[str, int]:
    """Their number, by field. It refuses a survey on which the job's pairs cannot be counted."""
    return checked_numbers_of_randoms(survey, job.correlations, job.clustering, cosmology_of(job))


def describe_fields(survey: Survey, n_randoms: Mapping[str, int]) -> list[str]:
    lines = []
    for field in survey.fields:
        removed = "; ".join(f"{count:,} {reason}" for reason, count in field.catalogue.removed.items())
        estimated = (
            " (from the randoms' spacing)" if field.settings.randoms and not field.settings.area_deg2 else ""
        )
        lines.append(
            f"Field {field.name}: {field.n_selected:,} galaxies in {field.footprint.area_deg2:.4g} deg²"
            f"{estimated}, with {n_randoms[field.name]:,} randoms. Removed: {removed}."
        )
        if field.collisions:
            lines[-1] += (
                f" It lacks close pairs, within at most {3600 * field.collisions.theta_deg:.0f}″, so fits "
                "leave out any scales that this spoils."
            )
    return lines
