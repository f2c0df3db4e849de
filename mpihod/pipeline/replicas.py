"""Mock surveys that imitate a fit's samples, and go through the same measurement and fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from mpihod.arrays import FloatArray, random_stream
from mpihod.errors import InputError
from mpihod.fit.likelihood import CONTAMINATION
from mpihod.fit.posterior import HodFit
from mpihod.hod.base import Hod
from mpihod.hod.registry import make_hod
from mpihod.job.samples import FieldKeys, Sample, SampleKeys
from mpihod.job.schema import Job
from mpihod.measure.abundance import effective_volume
from mpihod.measure.counting import count_field
from mpihod.measure.from_counts import CountedSample
from mpihod.measure.measurement import Measurement
from mpihod.mock.occupation import Ladder
from mpihod.mock.survey import draw_catalogue
from mpihod.mock.tracer import Tracer
from mpihod.model.derived import derived_quantities
from mpihod.model.halo_model import HaloModel
from mpihod.pipeline import measuring, surveying
from mpihod.pipeline.fitting import fits_n_g
from mpihod.pipeline.plan import cosmology_of, haloes_of
from mpihod.survey.catalogue import Catalogue
from mpihod.survey.nz import RedshiftDistribution
from mpihod.survey.pdfs import read_pdfs
from mpihod.survey.redshifts import gridded_redshifts
from mpihod.survey.samples import Census

Values = Sequence[Mapping[str, float]]  # the parameters of each sample
Counts = list[tuple[CountedSample, Census]]

_EXEMPLARS = 2000
_REACH_SIGMAS = 4  # galaxies scatter into a redshift bin from this far
_NO_SELECTION = {"cuts": (), "magnitude_limit": None, "remove_stars": None, "pdfs": None}
_DRAWS_TO_TRY = 200

_footprint = lru_cache(maxsize=128)(surveying.footprint_of)


@dataclass(frozen=True)
class Exemplars:
    """A field, and typical galaxies of it. Each mock galaxy takes the weight and redshift error of one."""

    keys: FieldKeys
    weight: FloatArray
    z_error: FloatArray  # over 1 + z


@dataclass(frozen=True)
class Replica:
    """The recipe for mocks of one sample, or of the samples of a joint fit. `job` holds those alone."""

    job: Job
    fields: tuple[Exemplars, ...]
    z: float  # of the haloes
    selection: RedshiftDistribution | None = None

    @property
    def z_range(self) -> tuple[float, float]:
        """Of the true redshifts."""
        if self.selection:
            return self.selection.quantile(1e-3), self.selection.quantile(1 - 1e-3)
        assert self.job.samples[0].z
        lo, hi = self.job.samples[0].z
        reach = _REACH_SIGMAS * max(float(np.quantile(field.z_error, 0.9)) for field in self.fields)
        return max(lo - reach * (1 + lo), 0), hi + reach * (1 + hi)

    def with_keys(self, section: str, **keys: Any) -> "Replica":
        changed = getattr(self.job, section).model_copy(update=keys)
        return replace(self, job=self.job.model_copy(update={section: changed}))

    def hod(self, log_mstar_min: float | None, log_mstar_max: float | None = None) -> Hod:
        return _hod(self.job.model.hod, haloes_of(self.job, self.z), log_mstar_min, log_mstar_max)

    def tracer(self, values: Values) -> Tracer:
        samples = self.job.catalogue_samples
        rungs = sorted(zip(samples, values, strict=True), key=lambda pair: pair[0].log_mstar_min or 0)
        hods = [self.hod(sample.log_mstar_min, sample.log_mstar_max) for sample, _ in rungs]
        rows = [np.array([own[name] for name in hods[0].names]) for _, own in rungs]
        if len(hods) > 1 and hods[0].log_mstar_max is not None:
            if not hods[0].shares_parameters:
                raise InputError(
                    f"Mocks cannot hold the mass bins of {samples[0].name!r} together, because this HOD "
                    'does not relate them. Use hod = "leauthaud11", or joint = false.'
                )
            hods = [self.hod(edge) for edge in self.job.samples[0].log_mstar_bins]
            rows = rows[:1] * len(hods)
        kept, contamination = self.job.samples[0].completeness or 1, values[0].get(CONTAMINATION, 0)
        return Tracer(tuple(hods), tuple(rows), self.z_range, self.selection, kept, contamination)

    def truths(self, values: Values) -> list[dict[str, float]]:
        """Each sample's parameters, and all that follows from them."""
        model, found = HaloModel(haloes_of(self.job, self.z), "linear"), []
        for sample, own in zip(self.job.catalogue_samples, values, strict=True):
            hod = self.hod(sample.log_mstar_min, sample.log_mstar_max)
            row = np.array([[own[name] for name in hod.names]])
            derived = derived_quantities(model, hod.moments(row, model.log_mass)) | hod.extra_quantities(row)
            found.append(dict(own) | {name: float(column[0]) for name, column in derived.items()})
        return found

    def draw(self, values: Values, stream: str) -> surveying.Survey:
        """A mock of every field."""
        tracer, inputs = self.tracer(values), []
        for field in self.fields:
            rng, footprint = random_stream(self.job.seed, stream, field.keys.name), _footprint(field.keys)
            inputs.append(
                (field.keys, footprint, _observed(draw_catalogue(tracer, footprint, 0, rng), field, rng))
            )
        return surveying.make_survey(self.job, inputs)

    def count(self, values: Values, stream: str) -> Counts:
        """Draw a mock, with randoms of its own, and count its pairs."""
        survey = self.draw(values, stream)
        arranged = surveying.arrange_survey(self.job, survey, stream)
        by_field = list(map(count_field, arranged.fields, arranged.plans))
        return list(zip(measuring.counted_samples(arranged, by_field), survey.censuses.values(), strict=True))

    def measure(self, counts: Counts, like: Sequence[Measurement] = ()) -> list[Measurement]:
        """With `like`, each sample's kernel has the bandwidth of that measurement."""
        measurements = []
        for number, (sample, own) in enumerate(zip(self.job.catalogue_samples, counts, strict=True)):
            curve = like[number].curve if like else None
            job = self.with_keys("clustering", bandwidth_dex=curve.bandwidth_dex).job if curve else self.job
            measurements.append(measuring.measure_counted(job, sample, *own))
        return measurements

    def without_resampling(self, like: Sequence[Measurement]) -> "Replica":
        """For w alone, with bins that reach as far as the kernels of `like`."""
        widest_dex = max((one.curve.bandwidth_dex for one in like if one.curve), default=None)
        return self.with_keys(
            "clustering", errors="poisson", patches=len(self.fields), bandwidth_dex=widest_dex
        )


_hod = lru_cache(maxsize=256)(make_hod)


def _observed(galaxies: Catalogue, field: Exemplars, rng: np.random.Generator) -> Catalogue:
    like, z_true = rng.integers(len(field.weight), size=len(galaxies)), galaxies.extra["z_true"]
    z = z_true + field.z_error[like] * (1 + z_true) * rng.standard_normal(len(galaxies))
    return replace(galaxies, z=z, z_error=field.z_error[like] * (1 + np.abs(z)), weight=field.weight[like])


def replicate(job: Job, survey: surveying.Survey, samples: Sequence[Sample], fit: HodFit) -> Replica:
    """Mocks of these samples, thinned until the best fit gives them the survey's number of galaxies.

    Their completeness is known, so that n_g needs no more allowance than the real one had.
    """
    lowest = min(range(len(samples)), key=lambda number: samples[number].log_mstar_min or 0)
    sample, keys, best = samples[lowest], samples[lowest].keys, fit.samples[lowest].best
    assert isinstance(keys, SampleKeys)
    census, number = survey.censuses[sample.name], job.catalogue_samples.index(sample)
    fields, objects = zip(*(_exemplars(field, number) for field in survey.fields), strict=True)
    selection, cosmology = census.nz if keys.nz else None, cosmology_of(job)
    volume = (
        effective_volume(census.nz, survey.area_deg2, cosmology)
        if selection or not sample.z
        else cosmology.shell_volume(*sample.z, survey.area_deg2)
    )
    expected = volume * best["n_g"] / (1 - best.get(CONTAMINATION, 0))
    mock_keys = {"cuts": (), "completeness": min(sum(objects) / expected, 1), "fit_n_g": fits_n_g(sample)}
    if selection:
        mock_keys["z"] = None
    if len(samples) == 1 and sample.log_mstar_max is not None:
        mock_keys["log_mstar_bins"] = (sample.log_mstar_min, sample.log_mstar_max)
    elif len(samples) == 1 and sample.log_mstar_min is not None:
        mock_keys["log_mstar_min"] = (sample.log_mstar_min,)
    if len(samples) == 1:
        mock_keys["name"] = sample.name
    model = job.model.model_copy(update={"two_halo": "linear"})
    own = {"samples": (keys.model_copy(update=mock_keys),), "measurements": (), "model": model}
    return Replica(job.model_copy(update=own), fields, census.nz.median, selection)


def _exemplars(field: surveying.SurveyField, sample: int) -> tuple[Exemplars, float]:
    """Also how many of the field's objects lie in the sample."""
    catalogue, members = field.sampled.catalogue, field.sampled.members[sample]
    keys = field.keys.model_copy(update=_NO_SELECTION)
    if not len(members.index):
        return Exemplars(keys, np.ones(1), np.zeros(1)), 0.0
    z_error = np.full(len(catalogue), keys.z_error or 0.0)
    if field.keys.pdfs:
        for chunk in gridded_redshifts(read_pdfs(field.keys, catalogue)):
            z_error[chunk.index] = chunk.relative_sigma
    elif catalogue.z_error is not None and catalogue.z is not None:
        z_error = catalogue.z_error / (1 + np.abs(catalogue.z))
    in_bin = members.weight / catalogue.weight[members.index]
    chosen = random_stream(0, "exemplars").choice(members.index, _EXEMPLARS, p=in_bin / in_bin.sum())
    weight = catalogue.weight[chosen]
    return Exemplars(keys, weight / weight.mean(), z_error[chosen]), float(in_bin.sum())


def best_values(replica: Replica, fit: HodFit) -> Values:
    """The best fit or, if mocks cannot nest its thresholds, the nearest draw for which they can."""
    best = [sample.best for sample in fit.samples]
    spreads = [
        ((own.draws[name] - own.best[name]) / own.draws[name].std()) ** 2
        for own in fit.samples
        for name in own.parameters
        if np.ptp(own.draws[name]) > 0
    ]
    nearest = np.argsort(np.sum(spreads, axis=0))
    return _first_nested(replica, [best, *(_draw(fit, row) for row in nearest[:_DRAWS_TO_TRY])])


def posterior_values(replica: Replica, fit: HodFit, rng: np.random.Generator) -> Values:
    rows = rng.integers(len(fit.samples[0].draws["n_g"]), size=_DRAWS_TO_TRY)
    return _first_nested(replica, (_draw(fit, row) for row in rows))


def _draw(fit: HodFit, row: int) -> Values:
    return [{name: float(column[row]) for name, column in sample.draws.items()} for sample in fit.samples]


def _first_nested(replica: Replica, candidates: Iterable[Values]) -> Values:
    model = HaloModel(haloes_of(replica.job, replica.z), "linear")
    for values in candidates:
        tracer = replica.tracer(values)
        try:
            Ladder.of(tracer, model.log_mass, model.haloes_per_cell)
        except InputError:
            continue
        return values
    raise InputError(
        f"Mocks cannot nest the thresholds of {replica.job.catalogue_samples[0].name!r}: in the fit, a "
        'higher one has more centrals or satellites than a lower. Use hod = "leauthaud11", or joint = false.'
    )
