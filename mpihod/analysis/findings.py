"""A run with its samples in series by redshift. Everything here is computed when first asked for."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mpihod.analysis import stellar_masses
from mpihod.analysis.evolution import Draws, Evolution, evolutions_of, separate_draws
from mpihod.analysis.given_tables import (
    GivenCorrelation,
    GivenOccupation,
    OtherResults,
    read_comparisons,
    read_correlation,
    read_occupation,
)
from mpihod.analysis.series import Abscissa, Series, abscissa_of, stacked
from mpihod.analysis.settings import AnalysisSettings
from mpihod.analysis.stellar_masses import MassRatio, mass_ratio_of
from mpihod.core.arrays import FloatArray, random_stream
from mpihod.cosmology.universe import Cosmology
from mpihod.hod.settings import CustomHod
from mpihod.likelihood.problem import FitSetup
from mpihod.results.model import Results
from mpihod.sampling.diagnostics import Limit
from mpihod.sampling.fit import PERCENTILES, SamplePosterior
from mpihod.simple_fits.occupation import OccupationFit, fit_occupation
from mpihod.statistics.data_vector import DataVector
from mpihod.statistics.published import JointCovariance
from mpihod.statistics.settings import ClusteringSettings
from mpihod.survey.tracer import Tracer

DERIVED = ("bias", "f_sat", "log_m_eff", "r0")

_RISES_WITH = {"m1_over_m_min": "log_m1", "sigma_log_mstar": "sigma_log_m"}
_PERCENTILE_OF_LIMIT = {"upper": 95, "lower": 5}


def interval(draws: FloatArray) -> FloatArray:
    """The 16th, 50th and 84th percentiles along the first axis. Draws may be infinite."""
    return np.percentile(
        draws, PERCENTILES, axis=0, method="linear" if np.isfinite(draws).all() else "nearest"
    )


@dataclass(frozen=True)
class Findings:
    results: Results
    setup: FitSetup
    selections: Mapping[str, Hashable]  # by sample: equal for those that differ only in a threshold or bin
    clustering: ClusteringSettings | None = None  # if anything was counted
    joint_covariances: Sequence[JointCovariance] = ()
    mock_hod: str | CustomHod | None = None
    settings: AnalysisSettings = field(default_factory=AnalysisSettings)
    seed: int = 0
    column_labels: Mapping[str, str] = field(default_factory=dict)  # by column, where the job gives one
    used_mpi: bool = False

    @property
    def cosmology(self) -> Cosmology:
        return self.setup.cosmology

    @cached_property
    def posteriors(self) -> dict[str, SamplePosterior]:
        return self.results.posteriors

    @cached_property
    def measured(self) -> list[Tracer]:
        measurements = self.results.measurements
        return [measurements[name].tracer for name in self.results.samples if name in measurements]

    @cached_property
    def fitted(self) -> list[Tracer]:
        return self.with_fit(self.measured)

    def with_fit(self, samples: Sequence[Tracer]) -> list[Tracer]:
        return [sample for sample in samples if sample.name in self.posteriors]

    def z_of(self, sample: Tracer) -> float:
        return sample.z or (sample.nz.median if sample.nz else np.nan)

    def hod_of(self, sample: str) -> str | CustomHod:
        return self.setup.options_of(sample).hod or self.setup.model.hod

    def are_zheng07(self, samples: Sequence[Tracer]) -> bool:
        return all(self.hod_of(tracer.name) == "zheng07" for tracer in samples)

    def are_joint(self, samples: Sequence[Tracer]) -> bool:
        return len({id(self.results.fit_of(tracer.name)) for tracer in samples}) == 1

    @cached_property
    def series(self) -> list[Series]:
        alike: dict[Hashable, list[Tracer]] = defaultdict(list)
        for sample in self.measured:
            selection = self.selections[sample.name], str(self.hod_of(sample.name)), sample.limited_by
            alike[selection if any(sample.limited_by) else sample.name].append(sample)
        groups = [tuple(sorted(group, key=lambda tracer: tracer.rank)) for group in alike.values()]
        return [
            Series(number, float(np.median([self.z_of(tracer) for tracer in group])), group)
            for number, group in enumerate(groups)
        ]

    @cached_property
    def abscissa(self) -> Abscissa:
        return abscissa_of(self.fitted)

    @cached_property
    def joined_samples(self) -> list[tuple[str, ...]]:
        """The groups that a fit or a cross-correlation joins."""
        fits = [
            tuple(posterior.name for posterior in fit.samples) for fit in self.results.fits if fit.samples[1:]
        ]
        groups = {names[0]: names for names in fits}
        for pair in (block.tracers for block in self.results.crosses):
            if set(pair) <= self.results.measurements.keys():
                touched = [groups.pop(first) for first in list(groups) if set(groups[first]) & set(pair)]
                names = tuple(dict.fromkeys(name for group in (*touched, pair) for name in group))
                groups[names[0]] = names
        return list(groups.values())

    def data_of(self, samples: Sequence[str]) -> DataVector:
        """All the blocks of these samples, and those between them."""
        crosses = tuple(block for block in self.results.crosses if set(block.tracers) <= set(samples))
        data = sum((self.results.measurements[name].data for name in samples), DataVector())
        tracers = {name: self.results.measurements[name].tracer for name in samples}
        for joint in self.joint_covariances:
            data = joint.added_to(data, tracers, self.cosmology)
        return data + DataVector(crosses)

    def truths(self, sample: str) -> dict[str, float]:
        """Parameters count only if the mock's HOD is the fitted one: two models may share a name."""
        same_hod, known = self.mock_hod == self.hod_of(sample), self.results.truths.get(sample, {})
        return {name: value for name, value in known.items() if same_hod or name in ("n_g", *DERIVED)}

    def free_parameters(self, sample: str) -> list[str]:
        return list(self.posteriors[sample].free)

    def quoted_parameters(self, sample: str) -> list[str]:
        """The free ones, and those of its HOD that follow the user's own."""
        posterior = self.posteriors[sample]
        has_own = self.setup.parameters.keys() & posterior.free.keys()
        varying = [name for name in posterior.parameters if has_own and np.ptp(posterior.draws[name]) > 0]
        return list(dict.fromkeys([*varying, *posterior.free]))

    def is_from_prior(self, sample: str, quantity: str) -> bool:
        """Whether the priors set most of its error."""
        posterior = self.posteriors[sample]
        parent = quantity if quantity in posterior.draws else _RISES_WITH.get(quantity, "")
        return posterior.limited_by.get(parent) == "prior"

    @cached_property
    def evolutions(self) -> list[Evolution]:
        return evolutions_of(self.results, self.setup)

    @cached_property
    def separate_draws(self) -> dict[str, Draws]:
        return separate_draws(self.results, self.setup)

    def thresholds_of(self, series: Series) -> list[Tracer]:
        """The fitted samples of a series, if they span a range of stellar mass."""
        samples = self.with_fit(series.samples)
        return samples if len({tracer.log_mstar_min for tracer in samples}) > 1 else []

    @cached_property
    def series_with_scatter(self) -> list[Series]:
        return [
            series
            for series in self.series
            if (tracers := self.thresholds_of(series)) and self.are_zheng07(tracers)
        ]

    @cached_property
    def draws(self) -> dict[str, dict[str, FloatArray]]:
        """By sample, its posterior, with what follows from the parameters of `zheng07`."""
        draws = {name: dict(posterior.draws) for name, posterior in self.posteriors.items()}
        for of_sample in (draws[tracer.name] for tracer in self.fitted if self.are_zheng07([tracer])):
            of_sample["m1_over_m_min"] = 10 ** (of_sample["log_m1"] - of_sample["log_m_min"])
        for samples in map(self.thresholds_of, self.series_with_scatter):
            rows = [draws[tracer.name] for tracer in samples]
            log_m_min, sigma = (stacked([row[key] for row in rows]) for key in ("log_m_min", "sigma_log_m"))
            slopes = stellar_masses.relation_slope(
                np.array([tracer.log_mstar_min for tracer in samples]), log_m_min
            )
            scatters = stellar_masses.stellar_mass_scatter(sigma, slopes)
            for row, slope, scatter in zip(rows, slopes, scatters, strict=True):
                row |= {"mu": slope, "sigma_log_mstar": scatter}
        return draws

    def limit(self, sample: str, quantity: str) -> Limit | None:
        """A quantity that rises with a parameter is the same kind of limit as that parameter."""
        limits = self.posteriors[sample].limits
        if quantity in self.posteriors[sample].draws:
            return limits.get(quantity)
        parent = limits.get(_RISES_WITH.get(quantity, ""))
        if parent is None or parent.side == "none":
            return parent
        draws, percentile = self.draws[sample][quantity], _PERCENTILE_OF_LIMIT[parent.side]
        value = float(np.percentile(draws, percentile, method="nearest"))
        return Limit(parent.side, value) if np.isfinite(value) else Limit("none", np.nan)

    @cached_property
    def series_with_ratio(self) -> list[Series]:
        """Published measurements have no mean stellar masses, and so no ratio."""
        return [
            series
            for series in self.series
            if self.thresholds_of(series) and all(tracer.mstar_mean for tracer in series.samples)
        ]

    @cached_property
    def mass_ratios(self) -> list[MassRatio]:
        ratios = []
        for series in self.series_with_ratio:
            samples = self.thresholds_of(series)
            posteriors = [self.posteriors[tracer.name] for tracer in samples]
            ratios.append(
                mass_ratio_of(series, samples, posteriors, self.cosmology, is_joint=self.are_joint(samples))
            )
        return ratios

    @cached_property
    def comparisons(self) -> list[OtherResults]:
        return read_comparisons(self.settings, self.cosmology)

    @cached_property
    def given_correlations(self) -> list[GivenCorrelation]:
        return [read_correlation(table, self.cosmology) for table in self.settings.xi_tables]

    @cached_property
    def occupation_fits(self) -> list[tuple[GivenOccupation, OccupationFit]]:
        given = [read_occupation(table, self.setup) for table in self.settings.occupations]
        return [
            (
                table,
                fit_occupation(table.data, table.hod, table.priors, random_stream(self.seed, "occupation")),
            )
            for table in given
        ]
