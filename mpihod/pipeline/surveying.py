"""From a job's fields to points that are ready to count."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from mpihod.arrays import FloatArray, random_stream
from mpihod.errors import InputError
from mpihod.job.reading import validated
from mpihod.job.samples import FieldKeys
from mpihod.job.schema import Job
from mpihod.measure import estimator
from mpihod.measure.counting import CountPlan, plan_counts, split_threshold
from mpihod.measure.field import Field, arrange_field, number_of_randoms
from mpihod.pipeline.plan import Plan, haloes_of
from mpihod.pipeline.store import Store
from mpihod.survey.catalogue import Catalogue, read_catalogue
from mpihod.survey.footprint import read_footprint
from mpihod.survey.mismatch import check_match
from mpihod.survey.patches import share_out
from mpihod.survey.pdfs import read_pdfs
from mpihod.survey.randoms import Footprint
from mpihod.survey.redshifts import gaussian_redshifts, gridded_redshifts
from mpihod.survey.samples import Census, SampledField, sample_field, take_census
from mpihod.survey.selection import MassLimit, columns_to_cut_on, limiting_masses, mass_limit, select

log = logging.getLogger(__name__)

_RANDOMS_TO_CHECK_FOOTPRINT = 100_000


@dataclass(frozen=True)
class SurveyField:
    keys: FieldKeys
    footprint: Footprint
    sampled: SampledField
    n_randoms: int
    mass_limit: MassLimit | None

    @cached_property
    def relative_z_error(self) -> FloatArray:
        """σ_z / (1 + z) of each galaxy. With PDFs, this reads them again."""
        catalogue = self.sampled.catalogue
        z_error = np.full(len(catalogue), self.keys.z_error or 0.0)
        if self.keys.pdfs:
            for chunk in gridded_redshifts(read_pdfs(self.keys, catalogue)):
                z_error[chunk.index] = chunk.relative_sigma
        elif catalogue.z_error is not None and catalogue.z is not None:
            z_error = catalogue.z_error / (1 + np.abs(catalogue.z))
        return z_error


@dataclass(frozen=True)
class Survey:
    fields: tuple[SurveyField, ...]
    censuses: dict[str, Census]

    @property
    def area_deg2(self) -> float:
        return sum(field.footprint.area_deg2 for field in self.fields)


@dataclass(frozen=True)
class ArrangedSurvey:
    fields: tuple[Field, ...]
    plans: tuple[CountPlan, ...]
    widest_bandwidth_dex: float


def footprint_of(keys: FieldKeys) -> Footprint:
    try:
        return read_footprint(keys, (keys.columns.ra, keys.columns.dec), keys.position_unit)
    except InputError as error:
        raise InputError(f"Field {keys.name!r}: {error}") from None


def mock_folder(plan: Plan, store: Store, field: str) -> Path:
    return store.folder / "mock" / plan.mocks[field].stem.removeprefix("mock-")


def is_drawn(plan: Plan, store: Store, field: str) -> bool:
    return (mock_folder(plan, store, field) / "catalogue.fits").exists()


def draw_mock(plan: Plan, store: Store, keys: FieldKeys) -> None:
    from mpihod.mock.files import write_mock_field

    job = plan.job
    assert job.mock
    with store.running(plan.mocks[keys.name]):
        rng, folder = random_stream(job.seed, "mock", keys.name), mock_folder(plan, store, keys.name)
        files = write_mock_field(
            job.mock, partial(haloes_of, job), footprint_of(keys), keys.z_error or 0, rng, folder
        )
    log.info("Drew %s objects into %s", f"{files.n_objects:,}", files.catalogue)


def read_survey(plan: Plan, store: Store) -> Survey:
    """Read and check every field, and find each sample's galaxies. Mocks must have been drawn."""
    job, inputs = plan.job, []
    for keys in job.fields:
        keys = _reading_its_mock(plan, store, keys) if keys.name in plan.mocks else keys
        footprint = footprint_of(keys)
        required, optional = columns_to_cut_on(keys, job.catalogue_samples)
        catalogue = read_catalogue(keys, required + optional, may_be_missing=optional)
        if keys.name not in plan.mocks:
            randoms = footprint.randoms(_RANDOMS_TO_CHECK_FOOTPRINT, random_stream(0, "footprint check"))
            check_match(keys.name, footprint, catalogue.ra_deg, catalogue.dec_deg, randoms)
            if keys.randoms:
                keys = keys.model_copy(update={"n_randoms": len(randoms.ra_deg)})
        inputs.append((keys, footprint, catalogue))
    return make_survey(job, inputs)


def _reading_its_mock(plan: Plan, store: Store, keys: FieldKeys) -> FieldKeys:
    from mpihod.mock.files import mock_field_keys

    assert plan.job.mock
    files = mock_field_keys(plan.job.mock, mock_folder(plan, store, keys.name).absolute())
    drawn = validated(FieldKeys, files | {"box": {"ra_deg": (0, 1), "dec_deg": (0, 1)}}, where="mock")
    update = {key: getattr(drawn, key) for key in files}
    return keys.model_copy(update=update | {"veto": keys.veto + drawn.veto})


def make_survey(job: Job, inputs: Sequence[tuple[FieldKeys, Footprint, Catalogue]]) -> Survey:
    samples, clustering = job.catalogue_samples, job.clustering
    sampled = [
        _sample(job, keys, select(catalogue, keys, footprint)) for keys, footprint, catalogue in inputs
    ]
    censuses = {
        sample.name: take_census(sample, number, sampled, truncated_nz=clustering.nz == "truncated")
        for number, sample in enumerate(samples)
    }
    fields = []
    for (keys, footprint, _), field in zip(inputs, sampled, strict=True):
        largest = max(members.effective_count for members in field.members)
        n_randoms = number_of_randoms(keys.name, keys.n_randoms, largest, footprint.area_deg2, clustering)
        fields.append(SurveyField(keys, footprint, field, n_randoms, _mass_limit(keys, field.catalogue)))
    return Survey(tuple(fields), censuses)


def _sample(job: Job, keys: FieldKeys, catalogue: Catalogue) -> SampledField:
    if keys.pdfs and len(catalogue):
        redshifts = gridded_redshifts(read_pdfs(keys, catalogue))
    elif catalogue.z is not None:
        own_errors = catalogue.z_error
        sigma = own_errors if own_errors is not None else (keys.z_error or 0) * (1 + np.abs(catalogue.z))
        redshifts = gaussian_redshifts(catalogue.z, sigma)
    else:
        redshifts = iter(())
    return sample_field(catalogue, job.catalogue_samples, redshifts)


def _mass_limit(keys: FieldKeys, catalogue: Catalogue) -> MassLimit | None:
    limit = keys.magnitude_limit
    if limit is None or catalogue.z is None or catalogue.log_mstar is None or not len(catalogue):
        return None
    return mass_limit(
        catalogue.z, limiting_masses(catalogue.log_mstar, catalogue.extra[str(limit.column)], limit.limit)
    )


def incomplete_samples(job: Job, survey: Survey) -> dict[str, str]:
    """For each sample that reaches below a field's completeness limit: by how much."""
    found = {}
    for field in survey.fields:
        for sample in job.catalogue_samples:
            if field.mass_limit and sample.z and sample.log_mstar_min is not None:
                limit = field.mass_limit.at(sample.z[1])
                if sample.log_mstar_min < limit:
                    found[sample.name] = (
                        f"Field {field.keys.name!r} is 90% complete at z = {sample.z[1]:g} only above "
                        f"log M* = {limit:.2f}, so n_g is too low at a threshold of {sample.log_mstar_min:g}."
                    )
    return found


def arrange_survey(job: Job, survey: Survey, stream: str = "survey") -> ArrangedSurvey:
    """Draw the randoms, divide the fields into patches, and plan the counts."""
    clustering = job.clustering
    smallest = min(census.effective_count for census in survey.censuses.values())
    fewest_pairs_per_deg2 = smallest**2 / 2 / survey.area_deg2
    edges_deg = estimator.counted_edges_deg(clustering, fewest_pairs_per_deg2)
    patches = share_out(clustering.patches, [field.footprint.area_deg2 for field in survey.fields])
    fields, plans = [], []
    for field, its_patches in zip(survey.fields, patches, strict=True):
        name, catalogue = field.keys.name, field.sampled.catalogue
        randoms = field.footprint.randoms(field.n_randoms, random_stream(job.seed, stream, "randoms", name))
        arranged = arrange_field(
            name,
            catalogue.ra_deg,
            catalogue.dec_deg,
            field.sampled.members,
            randoms,
            patches=its_patches,
            bootstraps=clustering.galaxy_bootstraps,
            rng=random_stream(job.seed, stream, "draws", name),
        )
        threshold = split_threshold(clustering, own_randoms=field.keys.randoms is not None)
        fields.append(arranged)
        plans.append(plan_counts(arranged, edges_deg, split_above_pairs=threshold))
    return ArrangedSurvey(
        tuple(fields), tuple(plans), estimator.widest_bandwidth_dex(clustering, fewest_pairs_per_deg2)
    )


def describe_field(field: SurveyField) -> str:
    catalogue = field.sampled.catalogue
    removed = "; ".join(f"{count:,} {reason}" for reason, count in catalogue.removed.items())
    return (
        f"Field {field.keys.name}: {len(catalogue):,} galaxies in {field.footprint.area_deg2:.4g} deg², with "
        f"{field.n_randoms:,} randoms. Removed: {removed}."
    )
