"""Clustering from arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Column as TableColumn
from astropy.table import MaskedColumn
from numpy.typing import ArrayLike

from mpihod.api.inputs import finite, footprint_from, positions
from mpihod.arrays import IntArray
from mpihod.config.reading import validated
from mpihod.config.samples import SampleSettings, samples_of
from mpihod.cosmology import Cosmology, CosmologyLike, as_cosmology
from mpihod.errors import InputError, nearest_name
from mpihod.formulas import parse_formula
from mpihod.io.catalogue import Catalogue
from mpihod.io.column_formulas import evaluated, operands
from mpihod.io.duplicates import close_pairs_of, repeated_detections
from mpihod.io.settings import Duplicates, Weights
from mpihod.results.field_view import shown_galaxies
from mpihod.statistics.abundance import ABUNDANCE
from mpihod.statistics.count_plan import plan_counts
from mpihod.statistics.data_vector import Block, DataVector
from mpihod.statistics.measurement import Measurement
from mpihod.statistics.measuring import measure_cross, measure_tracer
from mpihod.statistics.requirements import check_angles
from mpihod.statistics.settings import ClusteringSettings, DensitySettings
from mpihod.survey.guards import guard_survey, probe_randoms, without_density_problems
from mpihod.survey.mismatch import check_match
from mpihod.survey.randoms import Footprint
from mpihod.survey.samples import make_survey
from mpihod.survey.settings import FieldSettings
from mpihod.survey.tracer import Selection
from mpihod.workers import Workers


@dataclass(frozen=True, kw_only=True)
class AngularClustering(Measurement):
    """A measurement from arrays. `fields[0].counts` holds its pair counts by patch pair."""

    area_deg2: float
    count: Block  # the number of galaxies, which a volume turns into a density
    patch: IntArray  # of each galaxy, in the order given; −1 if it is masked or has no weight

    @property
    def n_galaxies_err(self) -> float:
        """Poisson and cosmic variance."""
        return self.count.errors.item()


@dataclass(frozen=True)
class SurveyMeasurement:
    """The measurements of several samples of one field, and their cross-correlations."""

    measurements: Mapping[str, Measurement]  # by sample
    crosses: tuple[Block, ...]
    patch: IntArray  # of each galaxy, in the order given; −1 if it is in no sample


def measure_wtheta(
    ra_deg: ArrayLike,
    dec_deg: ArrayLike,
    *,
    weight: ArrayLike | None = None,
    weights: Weights | None = None,
    duplicates: Duplicates = "refuse",
    footprint: Mapping[str, Any] | None = None,
    randoms_deg: tuple[ArrayLike, ArrayLike] | None = None,
    area_deg2: float | None = None,
    name: str = "sample",
    seed: int = 0,
    **clustering: Any,
) -> AngularClustering:
    """Landy–Szalay w(θ) of these galaxies, with its covariance.

    Give the sky that they cover either as `footprint`, with a field's keys `box`, `keep`, `veto` and
    `n_randoms`, or as the RA and Dec of your own `randoms_deg`, whose `area_deg2` is estimated if you leave
    it out. `weights` and `duplicates` are a field's keys. The other keywords are those of `[clustering]`,
    such as `theta_deg=(0.002, 0.2)`, `bins`, `errors` and `patches`.
    """
    settings = _clustering(clustering, "measure_wtheta")
    if settings.statistics != ("wtheta",):
        raise InputError("measure_wtheta measures w(theta) alone. For other statistics, use `measure`.")
    sky, catalogue = footprint_from(footprint, randoms_deg, area_deg2), _catalogue(ra_deg, dec_deg, weight)
    field_keys = {"weights": weights, "duplicates": duplicates}
    found = _measure(catalogue, sky, field_keys, [Selection(name=name)], {}, [], settings, None, seed)
    measured = found.measurements[name]
    count = measured[ABUNDANCE]
    tracer = replace(measured.tracer, n_galaxies=count.values.item(), n_g=None)
    data = DataVector((measured["wtheta"],))
    return AngularClustering(
        tracer, data, measured.flags, area_deg2=sky[0].area_deg2, count=count, patch=found.patch
    )


def measure(
    ra_deg: ArrayLike,
    dec_deg: ArrayLike,
    z: ArrayLike,
    cosmology: CosmologyLike,
    *,
    z_error: float,
    samples: Sequence[Mapping[str, Any]],
    cross: Sequence[tuple[str, str]] = (),
    log_mstar: ArrayLike | None = None,
    columns: Mapping[str, ArrayLike] | None = None,
    weight: ArrayLike | None = None,
    weights: Weights | None = None,
    duplicates: Duplicates = "refuse",
    footprint: Mapping[str, Any] | None = None,
    randoms_deg: tuple[ArrayLike, ArrayLike] | None = None,
    area_deg2: float | None = None,
    seed: int = 0,
    **clustering: Any,
) -> SurveyMeasurement:
    """The clustering and densities of several samples of one field, with shared realisations.

    `samples` are a job's `[[samples]]` tables, and `cross` names pairs of them. `columns` holds the arrays
    that their `cuts`, `thresholds` and `bins` name, alone or in a formula. The rest is as in
    `measure_wtheta`; for w_p give `statistics=["wp"]`, `rp` and `pi_max`.
    """
    settings, catalogue = _clustering(clustering, "measure"), _catalogue(ra_deg, dec_deg, weight)
    catalogue = replace(
        catalogue,
        z=finite(z, "z"),
        log_mstar=None if log_mstar is None else finite(log_mstar, "log_mstar"),
    )
    listed = [
        one
        for series, table in enumerate(samples)
        for one in samples_of(validated(SampleSettings, table, where="samples"), series)
    ]
    names, given = [one.name for one in listed], columns or {}
    for one in listed:
        if one.log_mstar_min is not None and log_mstar is None:
            raise InputError(f"measure: sample {one.name!r} has a stellar-mass limit. Give log_mstar.")
        for cut in one.selection.cuts:
            column = _column(str(cut.column), given, one.name, len(catalogue))
            catalogue = replace(
                catalogue, extra=catalogue.extra | {cut.key: cut.numbers(Path("columns"), column)}
            )
    for name in (name for pair in cross for name in pair if name not in names):
        raise InputError(f"measure: cross names {name!r}, which is no sample. {nearest_name(name, names)}")
    if len(set(names)) < len(names):
        raise InputError("measure: two samples have one name. Give each its own.")
    field_keys = {"weights": weights, "duplicates": duplicates, "z_error": z_error}
    sky, densities = (
        footprint_from(footprint, randoms_deg, area_deg2),
        {one.name: one.settings for one in listed},
    )
    return _measure(
        catalogue,
        sky,
        field_keys,
        [one.selection for one in listed],
        densities,
        [tuple(one) for one in cross],
        settings,
        as_cosmology(cosmology),
        seed,
    )


def _column(name: str, given: Mapping[str, ArrayLike], sample: str, galaxies: int) -> TableColumn:
    """One of the given arrays, or a formula of them."""
    if name in given:
        if np.shape(given[name]) != (galaxies,):
            raise InputError(f"measure: columns[{name!r}] needs one value for each galaxy.")
        return MaskedColumn(given[name], name=name)
    if not any(one in given for one in operands(name)):
        raise InputError(f"measure: sample {sample!r} cuts on {name!r}. Give it in `columns`.")
    return evaluated(
        parse_formula(name, "measure: `columns` has no such array, so it is read as a formula"),
        lambda convert, one: convert(Path("columns"), _column(str(one), given, sample, galaxies)),
    )


def _clustering(clustering: Mapping[str, Any], where: str) -> ClusteringSettings:
    settings = validated(ClusteringSettings, clustering, where=where)
    if settings.errors == "mocks":
        raise InputError(f'{where}: errors="mocks" needs a model, and so a job file.')
    return settings


def _catalogue(ra_deg: ArrayLike, dec_deg: ArrayLike, weight: ArrayLike | None) -> Catalogue:
    ra, dec = positions(ra_deg, dec_deg, "galaxies")
    weight = np.ones(len(ra)) if weight is None else finite(weight, "weight")
    if weight.shape != ra.shape or np.any(weight < 0):
        raise InputError("Give one weight for each galaxy, and none below zero.")
    return Catalogue(ra, dec, weight)


def _measure(
    catalogue: Catalogue,
    sky: tuple[Footprint, int | None],
    field_keys: Mapping[str, Any],
    selections: Sequence[Selection],
    densities: Mapping[str, DensitySettings],
    crosses: Sequence[tuple[str, ...]],
    settings: ClusteringSettings,
    cosmology: Cosmology | None,
    seed: int,
) -> SurveyMeasurement:
    footprint, n_randoms = sky
    # The footprint is at hand, so the field's own box is only there to make the settings whole.
    field = validated(
        FieldSettings, {**field_keys, "box": {"ra_deg": (0, 1), "dec_deg": (0, 1)}}, where="measure"
    )
    field, patch = field.model_copy(update={"n_randoms": n_randoms}), np.full(len(catalogue), -1)
    check_match(field.name, footprint, catalogue.ra_deg, catalogue.dec_deg, probe_randoms(footprint))
    if field.duplicates != "keep":
        repeated, radius_arcsec = repeated_detections(
            [close_pairs_of(catalogue.rows, catalogue.ra_deg, catalogue.dec_deg)]
        )
        if len(repeated) and field.duplicates == "refuse":
            raise InputError(
                f"{len(repeated):,} galaxies lie within {radius_arcsec:.2g}″ of an earlier "
                'one. Give duplicates="drop" to use each once (or "keep", if they are distinct).'
            )
        catalogue = catalogue.subset(~np.isin(catalogue.rows, repeated), "repeated")
    check_angles({one.name: [footprint] for one in selections}, settings)
    survey = make_survey(selections, [(field, footprint, catalogue)], truncated_nz=settings.nz == "truncated")
    flags = guard_survey(survey, cosmology)
    plan = plan_counts(survey, [*((name,) for name in survey.tracers), *crosses], settings, cosmology, seed)
    sums, measurements = plan.count(), {}
    for name, tracer in survey.tracers.items():
        density, blocks = (
            densities.get(name, DensitySettings()),
            [one for one in plan.blocks if one.tracers == (name,)],
        )
        found = measure_tracer(tracer, blocks, sums, settings, density, cosmology, seed)
        measurements[name] = replace(
            found,
            flags={**found.flags, **(without_density_problems(flags[name]) if density.n_g else flags[name])},
        )
    shown = shown_galaxies(survey.fields[0], plan.regions[0], Workers(), 0).positions[:]
    patch[shown["row"]] = shown["patch"]
    between = measure_cross([one for one in plan.blocks if len(one.tracers) > 1], sums, settings, seed)
    return SurveyMeasurement(measurements, between.blocks, patch)
