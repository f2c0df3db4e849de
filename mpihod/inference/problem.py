"""All that a fit is given: its settings, its tracers and their data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

import numpy as np

from mpihod.arrays import BoolArray
from mpihod.cosmology import Cosmology
from mpihod.errors import InputError
from mpihod.hod.base import Hod
from mpihod.hod.registry import make_hod
from mpihod.hod.settings import PriorSetting
from mpihod.hod.subsample import subsample
from mpihod.inference.settings import SIGMA8, LikelihoodTerm, ModelSettings, SampleFitSettings
from mpihod.statistics.abundance import ABUNDANCE
from mpihod.statistics.data_vector import Block, BlockKey, DataVector
from mpihod.statistics.measurement import Measurement
from mpihod.statistics.registry import statistic_named
from mpihod.statistics.statistic import PairStatistic
from mpihod.survey.tracer import Tracer
from mpihod.theory.theory import Theory

_MOST_POINTS_TO_FOLLOW_HOD = 64


@dataclass(frozen=True)
class FitSetup:
    """The settings of a fit. `options` are by tracer, and a tracer that has none gets the defaults."""

    cosmology: Cosmology
    model: ModelSettings
    priors: Mapping[str, PriorSetting] = field(default_factory=dict)
    options: Mapping[str, SampleFitSettings] = field(default_factory=dict)

    @property
    def theory(self) -> Theory:
        return Theory(self.cosmology, self.model)

    def options_of(self, tracer: str) -> SampleFitSettings:
        return self.options.get(tracer, SampleFitSettings())

    def priors_of(self, tracer: str) -> dict[str, PriorSetting]:
        """The fit's priors are for the fit's HOD, so a tracer with another has only its own."""
        options = self.options_of(tracer)
        shared = self.priors if options.hod in (None, self.model.hod) else {}
        return {name: setting for name, setting in {**shared, **options.priors}.items() if name != SIGMA8}

    def hod_of(self, tracer: Tracer) -> Hod:
        options, haloes = self.options_of(tracer.name), self.theory.haloes(tracer.z or 0)
        parent = make_hod(options.hod or self.model.hod, haloes, tracer.log_mstar_min, tracer.log_mstar_max)
        return subsample(parent, options.colour, self.priors_of(tracer.name))

    def fits_density(self, tracer: Tracer) -> bool:
        chosen = self.options_of(tracer.name).fit_n_g
        return not tracer.n_g_is_lower_limit if chosen is None else chosen

    def fitted_range(self, statistic: str, tracers: Sequence[str]) -> tuple[float, float]:
        """Of a cross-correlation, the scales that are fitted in both tracers."""
        key = statistic_named(statistic).range_key
        ranges = [
            getattr(self.options_of(name), key, None) or getattr(self.model, key, None) or (0, np.inf)
            for name in tracers
        ]
        return max(lo for lo, _ in ranges), min(hi for _, hi in ranges)


@dataclass(frozen=True)
class FitProblem:
    setup: FitSetup
    tracers: Mapping[str, Tracer]
    data: DataVector  # all that was measured, whether it is fitted or not

    @classmethod
    def of(
        cls, setup: FitSetup, measurements: Sequence[Measurement], crosses: Sequence[DataVector] = ()
    ) -> "FitProblem":
        data = sum((*(one.data for one in measurements), *crosses), DataVector())
        return cls(setup, {one.name: one.tracer for one in measurements}, data)

    @property
    def name(self) -> str:
        return " + ".join(self.tracers)

    @cached_property
    def fitted(self) -> dict[BlockKey, BoolArray]:
        """The points of each block that is fitted."""
        found = {}
        for block in filter(self._is_fitted, self.data.blocks):
            statistic, (lo, hi) = (
                statistic_named(block.statistic),
                self.setup.fitted_range(block.statistic, block.tracers),
            )
            found[block.key] = kept = (block.scales >= lo) & (block.scales <= hi)
            if not kept.any():
                raise InputError(
                    f"{statistic.range_key} = [{lo:g}, {hi:g}] holds no point of {block.label}. Widen it."
                )
            if not block.is_counted:
                statistic.check_fitted(block.of_points(kept))
        for name in self.tracers:
            if self.setup.options_of(name).fit_n_g and (ABUNDANCE, name) not in found:
                raise InputError(f"Measurement {name!r} has fit_n_g = true, so it needs n_g and n_g_err.")
            if not any(name in key[1:] for key in found):
                raise InputError(
                    f"Nothing of {name!r} is fitted. Remove fit_autocorrelation = false, or add a [[cross]]."
                )
        return found

    @cached_property
    def fitted_data(self) -> DataVector:
        return self.data.of_points(self.fitted)

    @property
    def terms(self) -> frozenset[LikelihoodTerm]:
        """The likelihood's terms that are switched on. The papers' own kinds of errors keep their χ²."""
        model, kinds = (
            self.setup.model,
            {block.realisations.kind for block in self.data.blocks if block.realisations},
        )
        form = model.likelihood or ("gaussian" if kinds & {"delete_one", "galaxy_bootstrap"} else "lognormal")
        return (
            frozenset()
            if form == "gaussian"
            else frozenset(get_args(LikelihoodTerm)) - set(model.likelihood_without)
        )

    @property
    def terms_in_use(self) -> frozenset[LikelihoodTerm]:
        """Those of them that act on an HOD fit to these data, where that depends on its blocks alone."""
        resampled = self.fitted_data.resampled
        is_joint, has_autocorrelation = len(resampled) > 1, any(len(one.tracers) == 1 for one in resampled)
        applies = {
            "massive_haloes": has_autocorrelation,
            "halo_counts": has_autocorrelation,
            "unseen_density": has_autocorrelation or is_joint,
            "long_waves": is_joint,
            "first_fit": is_joint,
        }
        return frozenset(term for term in self.terms if applies.get(term, True))

    @property
    def errors_follow_hod(self) -> bool:
        """Each HOD then needs its own Cholesky factor, which is too slow for many points."""
        data = self.fitted_data
        return (
            "halo_counts" in self.terms_in_use
            and len(data.resampled) == 1
            and len(data) <= _MOST_POINTS_TO_FOLLOW_HOD
        )

    def _is_fitted(self, block: Block) -> bool:
        if block.statistic == ABUNDANCE:
            return self.setup.fits_density(self.tracers[block.tracers[0]])
        is_autocorrelation = len(block.tracers) == 1 and isinstance(
            statistic_named(block.statistic), PairStatistic
        )
        return not is_autocorrelation or self.setup.options_of(block.tracers[0]).fit_autocorrelation
