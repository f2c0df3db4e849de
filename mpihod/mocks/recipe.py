"""Mock surveys like those of one fit, which go through the same measurement and the same likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from mpihod.arrays import FloatArray, random_stream
from mpihod.errors import InputError
from mpihod.hod.base import Hod
from mpihod.hod.subsample import Subsample
from mpihod.inference.problem import FitProblem, FitSetup
from mpihod.inference.settings import ModelSettings
from mpihod.io.catalogue import Catalogue
from mpihod.io.cuts import Cut
from mpihod.mocks.population import MockPopulation
from mpihod.mocks.survey import draw_catalogue
from mpihod.statistics.block_plan import BlockPlan
from mpihod.statistics.count_plan import plan_counts
from mpihod.statistics.data_vector import DataVector
from mpihod.statistics.measuring import measure_cross, measure_tracer
from mpihod.statistics.settings import ClusteringSettings, DensitySettings
from mpihod.statistics.terms import PairSums
from mpihod.survey.footprint import after_cuts, footprint_of
from mpihod.survey.randoms import Footprint
from mpihod.survey.randoms_footprint import RandomsFootprint
from mpihod.survey.samples import Survey, make_survey
from mpihod.survey.settings import FieldSettings
from mpihod.survey.tracer import Selection, Tracer
from mpihod.theory.galaxies import CONTAMINATION

Truths = Mapping[str, Mapping[str, float]]  # the parameters of each sample

_REACH_SIGMAS = 4  # galaxies scatter into a redshift bin from this far


@lru_cache(maxsize=128)
def _footprint(settings: FieldSettings, cuts: tuple[tuple[Cut, ...], ...]) -> Footprint:
    footprint = footprint_of(settings, sum(cuts, ()))
    for in_turn in cuts:
        footprint = after_cuts(settings, footprint, in_turn)
    # A mock does not have the survey's n(z), so its randoms must take their redshifts from its own galaxies.
    return footprint.without_redshifts() if isinstance(footprint, RandomsFootprint) else footprint


@dataclass(frozen=True)
class MockField:
    """A field, and typical galaxies of it. Each mock galaxy takes the weight and redshift error of one."""

    settings: FieldSettings
    weight: FloatArray
    z_error: FloatArray  # over 1 + z
    objects_per_deg2: float = 0.0  # of the real sample
    completeness: float = 1.0  # of its mocks
    random_cuts: tuple[tuple[Cut, ...], ...] = ()  # of the real field, then of the real sample

    @property
    def footprint(self) -> Footprint:
        return _footprint(self.settings, self.random_cuts)


@dataclass(frozen=True)
class MockRecipe:
    """For one sample, the thresholds or bins of one series, or the two colours of one sample."""

    setup: FitSetup  # with the model that mocks realise: see `as_mocks_realise`
    selections: tuple[Selection, ...]
    fields: tuple[MockField, ...]
    clustering: ClusteringSettings
    z: float  # of the haloes
    seed: int
    crosses: tuple[tuple[str, ...], ...] = ()
    completeness: float | None = None

    @property
    def z_range(self) -> tuple[float, float]:
        """Before redshift errors."""
        first = self.selections[0]
        if first.nz:
            return first.nz.quantile(1e-3), first.nz.quantile(1 - 1e-3)
        assert first.z
        lo, hi = first.z
        reach = _REACH_SIGMAS * max(float(np.quantile(field.z_error, 0.9)) for field in self.fields)
        return max(lo - reach * (1 + lo), 0), hi + reach * (1 + hi)

    @cached_property
    def tracers(self) -> dict[str, Tracer]:
        """As the mocks' truth has them."""
        return {
            one.name: Tracer(
                name=one.name,
                series=one.series,
                z=self.z,
                z_is_given=True,
                log_mstar_min=one.log_mstar_min,
                log_mstar_max=one.log_mstar_max,
            )
            for one in self.selections
        }

    @cached_property
    def hods(self) -> dict[str, Hod]:
        return {name: self.setup.hod_of(tracer) for name, tracer in self.tracers.items()}

    def population(self, values: Truths) -> MockPopulation:
        """The parent galaxies of all the samples, with one HOD for each threshold."""
        by_threshold: dict[float | None, tuple[Hod, FloatArray]] = {}
        for name, hod in self.hods.items():
            parent = hod.parent if isinstance(hod, Subsample) else hod
            row = np.array([values[name][key] for key in parent.names])
            own = [parent]
            if len(self.hods) > 1 and parent.log_mstar_max is not None and parent.shares_parameters:
                own = [
                    replace(parent, log_mstar_min=edge, log_mstar_max=None)
                    for edge in (parent.log_mstar_min, parent.log_mstar_max)
                ]
            for one in own:
                other, other_row = by_threshold.setdefault(one.log_mstar_min, (one, row))
                if (
                    type(other) is not type(one)
                    or not np.array_equal(row, other_row)
                    or (one.log_mstar_max and len(by_threshold) > 1)
                ):
                    raise self._cannot_hold_together()
        if len({(one.z, one.fields) for one in self.selections}) > 1 or (
            None in by_threshold and len(by_threshold) > 1
        ):
            raise self._cannot_hold_together()
        hods, rows = zip(
            *(by_threshold[key] for key in sorted(by_threshold, key=lambda key: key or 0)), strict=True
        )
        first = self.selections[0]
        contamination, redshift_space = (
            values[first.name].get(CONTAMINATION, 0),
            self.setup.model.redshift_space,
        )
        return MockPopulation(
            hods, rows, self.z_range, first.nz, contamination=contamination, redshift_space=redshift_space
        )

    def _cannot_hold_together(self) -> InputError:
        return InputError(
            f"Mocks cannot hold {' and '.join(map(repr, self.hods))} together. They can hold the "
            'thresholds of one redshift bin, its mass bins with hod = "leauthaud11", or its two colours. '
            "Fit these one by one."
        )

    def truths(self, values: Truths) -> dict[str, dict[str, float]]:
        """Each sample's parameters, and all that follows from them."""
        theory, found = self.setup.theory, {}
        for name, hod in self.hods.items():
            row = np.array([[values[name][key] for key in hod.names]])
            derived = theory.derived(
                self.tracers[name], hod.moments(row, theory.model(self.z).log_mass)
            ) | hod.extra_quantities(row)
            found[name] = dict(values[name]) | {key: float(column[0]) for key, column in derived.items()}
        return found

    def draw(self, values: Truths, stream: str) -> Survey:
        """A mock of every field."""
        population, inputs = self.population(values), []
        for one in self.fields:
            rng = random_stream(self.seed, stream, one.settings.name)
            galaxies = draw_catalogue(
                replace(population, completeness=one.completeness), one.footprint, 0, rng
            )
            inputs.append(
                (
                    one.settings,
                    one.footprint,
                    self._with_subsamples(_observed(galaxies, one, rng), values, rng),
                )
            )
        selections = [
            replace(
                one,
                cuts=(Cut(column=f"in {one.name}", min=0.5),) * isinstance(self.hods[one.name], Subsample),
            )
            for one in self.selections
        ]
        return make_survey(selections, inputs, truncated_nz=self.clustering.nz == "truncated")

    def _with_subsamples(self, galaxies: Catalogue, values: Truths, rng: np.random.Generator) -> Catalogue:
        """A column for each colour or duty cycle. The colours share their lot, so no galaxy is in both."""
        extra, lot = dict(galaxies.extra), rng.random(len(galaxies))
        for name, hod in self.hods.items():
            if isinstance(hod, Subsample):
                shares = hod.shares(np.array([values[name][key] for key in hod.names]), extra["log_m_halo"])[
                    :, 0
                ]
                share = np.where(extra["is_central"] > 0, *shares)
                extra[f"in {name}"] = 1.0 * ((1 - lot if hod.colour == "blue" else lot) < share)
        return replace(galaxies, extra=extra)

    def measure(self, values: Truths, stream: str, like: DataVector | None = None) -> FitProblem:
        """Draw a mock, with randoms of its own, and measure it. With `like`, a kernel has that bandwidth."""
        survey, cosmology, settings = self.draw(values, stream), self.setup.cosmology, self.clustering
        bandwidths = {
            block.tracers: block.curve.bandwidth_dex for block in (like.blocks if like else ()) if block.curve
        }
        widest = settings.model_copy(
            update={"bandwidth_dex": max(bandwidths.values(), default=settings.bandwidth_dex)}
        )
        plan = plan_counts(
            survey, [*((name,) for name in self.tracers), *self.crosses], widest, cosmology, self.seed, stream
        )
        sums = plan.count()

        def inputs(names: tuple[str, ...]) -> tuple[list[BlockPlan], dict[str, PairSums], ClusteringSettings]:
            own = settings.model_copy(update={"bandwidth_dex": bandwidths.get(names, settings.bandwidth_dex)})
            return [one for one in plan.blocks if one.tracers == names], sums, own

        density = DensitySettings(completeness=self.completeness)
        measurements = [
            measure_tracer(tracer, *inputs((name,)), density, cosmology, self.seed)
            for name, tracer in survey.tracers.items()
        ]
        return FitProblem.of(
            self.setup, measurements, [measure_cross(*inputs(names), self.seed) for names in self.crosses]
        )

    def without_resampling(self) -> "MockRecipe":
        """For the values alone."""
        return replace(
            self,
            clustering=self.clustering.model_copy(update={"errors": "poisson", "patches": len(self.fields)}),
        )


def as_mocks_realise(model: ModelSettings) -> ModelSettings:
    """Lognormal haloes have the model's abundance, bias and velocities, at one z, and no exclusion."""
    return model.model_copy(update={"two_halo": "linear", "evolution": False})


def _observed(galaxies: Catalogue, field: MockField, rng: np.random.Generator) -> Catalogue:
    like, z_exact = rng.integers(len(field.weight), size=len(galaxies)), np.asarray(galaxies.z)
    z = z_exact + field.z_error[like] * (1 + z_exact) * rng.standard_normal(len(galaxies))
    return replace(galaxies, z=z, z_error=field.z_error[like] * (1 + np.abs(z)), weight=field.weight[like])
