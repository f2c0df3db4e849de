"""The posterior of a fit's parameters, for a whole batch of walkers at once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mpihod.arrays import FloatArray, IntArray
from mpihod.compiled import compiled
from mpihod.inference.covariance_model import CovarianceModel
from mpihod.inference.gaussian import GaussianCore
from mpihod.inference.halo_counts import count_covariance
from mpihod.inference.halo_signals import HaloSignals
from mpihod.inference.massive_haloes import MassiveHaloes, log_probability_of_at_most_one
from mpihod.inference.nesting import excess_of_higher, neighbouring_thresholds
from mpihod.inference.overlap import shared_volume
from mpihod.inference.parameters import Parameters, fit_parameters
from mpihod.inference.priors import Prior
from mpihod.inference.problem import FitProblem
from mpihod.inference.satellite_prior import Group, groups_with_factor, log_satellite_fraction
from mpihod.inference.sigma8 import TheoryGrid
from mpihod.statistics.data_vector import Block, BlockKey
from mpihod.statistics.registry import statistic_named
from mpihod.statistics.windowed import WindowedPredictor
from mpihod.survey.tracer import Tracer
from mpihod.theory.correlation import TabulatedCorrelation
from mpihod.theory.galaxies import Galaxies, Predictor
from mpihod.theory.tables import Tables, density

DENSITY_OF_NONE = 1e-20  # per Mpc³, far below one in the observable universe
_IMPOSSIBLE = -1e12  # a log probability, finite so that an optimiser can step back


class Evaluation(NamedTuple):
    """The model for a batch of parameter sets."""

    model: FloatArray  # (parameter set, fitted point)
    log_probability: FloatArray  # that the field lacks the haloes that the model leaves out
    excess: FloatArray | None  # (parameter set, pair of thresholds): above zero if they are out of order
    log_f_sat: FloatArray | float = 0.0  # summed over the groups whose prior has that factor
    count_covariance: FloatArray | None = None  # (parameter set, point, point), to add to the core's


@dataclass(frozen=True)
class Likelihood:
    """Its methods take free parameters of shape (set, parameter)."""

    problem: FitProblem
    parameters: Parameters
    grid: TheoryGrid
    log_mass: FloatArray
    haloes_per_cell: Mapping[str, FloatArray]  # by tracer
    predictors: Mapping[BlockKey, tuple[Predictor, ...]]  # of the fitted blocks, one for each theory
    core: GaussianCore
    signals: tuple[HaloSignals, ...]  # of the resampled autocorrelations
    massive: MassiveHaloes
    errors_follow_hod: bool = False  # each parameter set adds its own scatter of halo counts to the errors
    nested: tuple[tuple[str, str], ...] = ()  # tracers of which the second may hold no more galaxies
    flat_in_f_sat: tuple[Group, ...] = ()  # each puts a factor f_sat in the prior

    @property
    def prior(self) -> Prior:
        return self.parameters.prior

    @property
    def is_slow(self) -> bool:
        """Whether a batch costs more than sending it to other ranks."""
        tracers = self.parameters.tracers
        return len(tracers) > 1 or not all(one.hod.is_batched for one in tracers.values())

    def population(self, free: FloatArray) -> dict[str, Galaxies]:
        return self.parameters.population(self.prior.expand(free), self.log_mass)

    def of_tracer(self, name: str) -> "Likelihood":
        """Of one tracer's own blocks, in the free parameters that it depends on."""
        predictors = {key: own for key, own in self.predictors.items() if key[1:] == (name,)}
        return replace(
            self,
            parameters=self.parameters.of_tracer(name),
            predictors=predictors,
            core=self.core.of_points(self.problem.fitted_data.places(predictors)),
            signals=(),
            massive=self.massive.of_tracer(name),
            errors_follow_hod=False,
            nested=(),
            flat_in_f_sat=tuple((name,) for group in self.flat_in_f_sat if name in group),
        )

    def for_best_fit(self) -> "Likelihood":
        """The factor f_sat changes the measure in which the prior is flat, and so must not move the peak."""
        return replace(self, flat_in_f_sat=())

    def predict_block(self, key: BlockKey, population: Mapping[str, Galaxies]) -> FloatArray:
        """At all its points, whether fitted or not."""
        galaxies = [population[name] for name in key[1:]]
        return self.grid.interpolate([predictor(galaxies) for predictor in self.predictors[key]], galaxies[0])

    def evaluate(self, free: FloatArray) -> Evaluation:
        population = self.population(free)
        in_field, left_out = self.massive.removed_from(population)
        model = np.concatenate([self.predict_block(key, in_field) for key in self.predictors], axis=1)
        log_probability = log_probability_of_at_most_one(left_out)
        for name, galaxies in in_field.items():
            _rule_out_empty(log_probability, *galaxies.moments[:2], self.haloes_per_cell[name])
        excess = [
            excess_of_higher(population[lower], population[higher], self.haloes_per_cell[higher])
            for lower, higher in self.nested
        ]
        if len(self._fitted_points) < model.shape[1]:
            model = model.take(self._fitted_points, axis=1)
        log_f_sat: FloatArray | float = 0.0
        for group in self.flat_in_f_sat:
            log_f_sat += log_satellite_fraction(group, population, self.haloes_per_cell)
        added = (
            count_covariance(self.signals, population, in_field, model.shape[1])
            if self.errors_follow_hod
            else None
        )
        return Evaluation(model, log_probability, np.transpose(excess) if excess else None, log_f_sat, added)

    def core_at(self, free: FloatArray) -> GaussianCore:
        """With the whole covariance of one parameter set."""
        added = self.evaluate(free[np.newaxis]).count_covariance
        return self.core if added is None else replace(self.core, covariance=self.core.covariance + added[0])

    def log_likelihood(self, free: FloatArray) -> FloatArray:
        """Without any factor of the prior, and whether or not nested thresholds are in order."""
        found = self.evaluate(free)
        return (
            self.core.chi2_and_log_likelihood(found.model, found.count_covariance)[1] + found.log_probability
        )

    def density(self, name: str, population: Mapping[str, Galaxies]) -> FloatArray:
        return density(*population[name].moments[:2], self.haloes_per_cell[name])

    def chi2(self, free: FloatArray) -> FloatArray:
        """Infinite where nested thresholds are out of order."""
        return self._chi2_and_log_likelihood(free)[0]

    def log_posterior(self, free: FloatArray) -> FloatArray:
        allowed = self.prior.contains(free)
        if (count := np.count_nonzero(allowed)) == len(free):
            found = self._chi2_and_log_likelihood(free)[1]
        else:
            found = np.full(len(free), -np.inf)
            found[allowed] = self._chi2_and_log_likelihood(free[allowed])[1] if count else 0
        return found + self.prior.log_density(free) if self.prior.pull_count else found

    @cached_property
    def _fitted_points(self) -> IntArray:
        return np.flatnonzero(np.concatenate([self.problem.fitted[key] for key in self.predictors]))

    def _chi2_and_log_likelihood(self, free: FloatArray) -> FloatArray:
        """The second has the prior's factors f_sat in it."""
        model, log_probability, excess, log_f_sat, added = self.evaluate(free)
        found = self.core.chi2_and_log_likelihood(model, added)
        found[1] += log_probability + log_f_sat
        if excess is not None:
            found[:, (excess > 0).any(axis=1)] = [[np.inf], [-np.inf]]
        return found


@compiled
def _rule_out_empty(
    log_probability: FloatArray, centrals: FloatArray, satellites: FloatArray, haloes: FloatArray
) -> None:
    for row, n_g in enumerate(density(centrals, satellites, haloes)):
        if not n_g > DENSITY_OF_NONE:
            log_probability[row] = _IMPOSSIBLE


def make_likelihood(problem: FitProblem) -> Likelihood:
    """Without what needs a first fit, which `with_final_errors` adds."""
    tracers, data = problem.tracers, problem.fitted_data
    parameters = fit_parameters(problem.setup, list(tracers.values()), data.spans)
    grid = TheoryGrid.across(problem.setup.theory, parameters.prior)
    predictors = {
        block.key: predictors_of(block, tracers, grid)
        for block in problem.data.blocks
        if block.key in problem.fitted
    }
    grids = [one.log_mass for own in predictors.values() for one in own]
    grids += [theory.log_mass(tracer) for theory in grid.theories for tracer in tracers.values()]
    core = CovarianceModel(problem.terms_in_use).core(data, tracers, len(parameters.prior.free))
    signals = tuple(
        HaloSignals.of(
            block,
            data.spans[block.key],
            _of_points(tables, problem, block.key),
            tracers[block.tracers[0]],
            problem.setup.cosmology,
        )
        for block in data.resampled
        if len(block.tracers) == 1 and (tables := one_halo_tables(predictors[block.key][0]))
    )
    return Likelihood(
        problem=problem,
        parameters=parameters,
        grid=grid,
        log_mass=max(grids, key=len),
        haloes_per_cell={
            name: grid.theories[0].mean_haloes_per_cell(tracer)[1] for name, tracer in tracers.items()
        },
        predictors=predictors,
        core=core,
        signals=signals,
        massive=MassiveHaloes.of(signals, core.covariance, shared_volume(data, tracers))
        if "massive_haloes" in problem.terms_in_use
        else MassiveHaloes(),
        errors_follow_hod=bool(signals) and problem.errors_follow_hod,
        nested=_nested_pairs(parameters, tracers),
        flat_in_f_sat=groups_with_factor(problem.setup, parameters),
    )


def predictors_of(block: Block, tracers: Mapping[str, Tracer], grid: TheoryGrid) -> tuple[Predictor, ...]:
    statistic, own = statistic_named(block.statistic), [tracers[name] for name in block.tracers]
    return tuple(statistic.predictor(block, own, theory) for theory in grid.theories)


def one_halo_tables(predictor: Predictor) -> Tables | None:
    """Those behind the window of a block of galaxy pairs."""
    if isinstance(predictor, WindowedPredictor) and isinstance(predictor.tabulated, TabulatedCorrelation):
        return predictor.tabulated.typical
    return None


def _of_points(tables: Tables, problem: FitProblem, key: BlockKey) -> Tables:
    """The outputs that the fitted points' window takes: each field's points, and then the constraints."""
    kept = problem.fitted[key]
    fields = tables.central_satellite.shape[1] // (len(kept) + 1)
    rows = np.append(np.tile(kept, fields), np.ones(fields, bool))
    return replace(
        tables,
        central_satellite=tables.central_satellite[:, rows],
        satellite_pairs=tables.satellite_pairs[:, rows],
    )


def _nested_pairs(parameters: Parameters, tracers: Mapping[str, Tracer]) -> tuple[tuple[str, str], ...]:
    """Neighbouring thresholds that have HODs of their own."""
    return tuple(
        (lower.name, higher.name)
        for lower, higher in neighbouring_thresholds(tracers.values())
        if not any({lower.name, higher.name} <= set(group) for group in parameters.sharing)
    )
