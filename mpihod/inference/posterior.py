"""From a finished chain to what the tables and figures show."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from mpihod.arrays import FloatArray, random_stream
from mpihod.hod.base import Moments
from mpihod.inference.diagnostics import chi2_flags, detection_flags
from mpihod.inference.evidence import log_evidence, log_likelihood_constant
from mpihod.inference.fit import (
    DERIVED_LABELS,
    PERCENTILES,
    BlockFit,
    FittedData,
    HodFit,
    Limit,
    OccupationDraws,
    SamplePosterior,
)
from mpihod.inference.gaussian import GaussianCore
from mpihod.inference.likelihood import Likelihood, predictors_of
from mpihod.inference.optimise import polish
from mpihod.inference.prior_limits import limits_and_flags
from mpihod.inference.ranks import RankGroup, SingleRank, distribute
from mpihod.inference.sampler import Chain
from mpihod.inference.settings import SIGMA8
from mpihod.statistics.data_vector import Block
from mpihod.statistics.registry import STATISTICS
from mpihod.statistics.windowed import ModelCurves, WindowedPredictor
from mpihod.theory.galaxies import Galaxies

_SHARE_IN_ABSENT_HALOES = 0.05  # which raises the bias by about a tenth
_DRAWS, _DRAWS_FOR_CURVES = 3000, 200
_XI_RADII_MPC = np.geomspace(0.01, 60, 80)


def summarise(likelihood: Likelihood, chain: Chain, ranks: RankGroup | None = None) -> HodFit:
    prior, problem, rng = likelihood.prior, likelihood.problem, random_stream(0, "draws")
    positions = chain.positions.reshape(-1, len(prior.free))
    best = polish(likelihood, np.array([chain.optimum, positions[np.argmax(chain.log_posterior)]]))
    draws = positions[rng.choice(len(positions), min(_DRAWS, len(positions)), replace=False)]
    population = _population(likelihood, np.vstack([best, draws]), ranks)
    few = {name: one.of_rows(slice(_DRAWS_FOR_CURVES + 1)) for name, one in population.items()}
    in_field, left_out = likelihood.massive.removed_from(few)
    core = likelihood.core_at(best)
    fitted = _fitted_data(likelihood, core, best, left_out[0])
    chi2, dof = float(likelihood.chi2(best[np.newaxis])[0]), len(fitted.data) - len(best)
    quantities = {name: quantities_of(likelihood, name, population[name]) for name in problem.tracers}
    biases = {name: own["bias"][1:] for name, own in quantities.items()}
    limits, prior_flags = limits_and_flags(draws, prior, biases, rng)
    flags = _data_flags(likelihood, fitted) | chi2_flags(chi2, dof, fitted.student_nu) | prior_flags
    flags |= _massive_halo_flags(likelihood, few, in_field)
    if not chain.converged:
        flags["unconverged"] = (
            f"After {chain.steps} steps ESS is {chain.ess:.0f} and R-hat {chain.r_hat:.3f}. Raise "
            "sampler.max_steps, or narrow the priors."
        )
    blocks = [_block_fit(likelihood, core, block, in_field) for block in problem.data.blocks]
    evidence = log_evidence(likelihood, chain, ranks or SingleRank(likelihood), random_stream(0, "evidence"))
    return HodFit(
        samples=tuple(
            _sample_posterior(
                likelihood,
                name,
                population[name],
                quantities[name],
                limits,
                {one.statistic: one for one in blocks if one.tracers == (name,)},
            )
            for name in problem.tracers
        ),
        crosses=tuple(one for one in blocks if len(one.tracers) > 1),
        free=prior.free,
        prior_lower=prior.lower,
        prior_upper=prior.upper,
        chain=chain.positions,
        log_posterior=chain.log_posterior,
        fitted_data=fitted,
        chi2=chi2,
        dof=dof,
        ess=chain.ess,
        r_hat=chain.r_hat,
        likelihood_calls=chain.likelihood_calls,
        converged=chain.converged,
        flags=flags,
        log_evidence=evidence.value if evidence else None,
        log_evidence_err=evidence.error if evidence else None,
        aic=2 * len(best) - 2 * (fitted.log_likelihood + log_likelihood_constant(likelihood.core)),
    )


def quantities_of(likelihood: Likelihood, name: str, galaxies: Galaxies) -> dict[str, FloatArray]:
    """A tracer's parameters, and all that follows from them, for each parameter set."""
    hod, grid = galaxies.hod, likelihood.grid
    at_nodes = [
        theory.derived(likelihood.problem.tracers[name], galaxies.moments) for theory in grid.theories
    ]
    derived = {key: grid.interpolate([one[key] for one in at_nodes], galaxies) for key in at_nodes[0]}
    return (
        dict(zip(hod.names, galaxies.values.T, strict=True))
        | dict(galaxies.nuisance)
        | derived
        | hod.extra_quantities(galaxies.values)
    )


def _population(likelihood: Likelihood, free: FloatArray, ranks: RankGroup | None) -> dict[str, Galaxies]:
    """A model that takes one row at a time is slow enough to share out."""
    if ranks is None or all(one.hod.is_batched for one in likelihood.parameters.tracers.values()):
        return likelihood.population(free)
    shares, values = (
        distribute(ranks, _moments, np.array_split(free, min(ranks.size, len(free)))),
        likelihood.prior.expand(free),
    )
    return {
        name: Galaxies(
            one.hod,
            values[:, one.columns],
            likelihood.log_mass,
            Moments(*np.concatenate([share[name] for share in shares], axis=1)),
            {key: values[:, column] for key, column in one.nuisance.items()},
        )
        for name, one in likelihood.parameters.tracers.items()
    }


def _moments(likelihood: Likelihood, free: FloatArray) -> dict[str, Moments]:
    return {name: galaxies.moments for name, galaxies in likelihood.population(free).items()}


def _fitted_data(
    likelihood: Likelihood, core: GaussianCore, best: FloatArray, left_out_by_volume: FloatArray
) -> FittedData:
    data = likelihood.problem.fitted_data
    model, *_, added = likelihood.evaluate(best[np.newaxis])
    return FittedData(
        blocks=tuple(data.spans),
        block_of_point=data.laid_out(lambda block: list(data.spans).index(block.key)),
        scales=data.laid_out(lambda block: block.scales),
        data=core.data,
        model=model[0],
        covariance=core.covariance,
        count_covariance=None if added is None else added[0],
        log_scales=core.log_scales,
        is_student=core.is_student,
        student_nu=core.student_nu,
        haloes_left_out=float(left_out_by_volume.sum()),
        left_out_by_volume=left_out_by_volume if len(left_out_by_volume) > 1 else None,
        log_likelihood=float(likelihood.log_likelihood(best[np.newaxis])[0]),
    )


def _massive_halo_flags(
    likelihood: Likelihood, whole: Mapping[str, Galaxies], in_field: Mapping[str, Galaxies]
) -> dict[str, str]:
    shares = {
        name: 1 - np.median(likelihood.density(name, in_field) / likelihood.density(name, whole))
        for name in whole
    }
    name = max(shares, key=shares.__getitem__)
    if shares[name] < _SHARE_IN_ABSENT_HALOES:
        return {}
    return {
        "absent haloes": f"The fit puts {shares[name]:.0%} of the galaxies of {name!r} in haloes too "
        "massive for this field to hold, so the prior on the satellites' slope sets its bias, f_sat, "
        "log_m_eff and r0. Narrow that prior, or use a larger volume."
    }


def _data_flags(likelihood: Likelihood, fitted: FittedData) -> dict[str, str]:
    problem, data, flags = likelihood.problem, likelihood.problem.fitted_data, {}
    if (pairs := data.laid_out(lambda block: block.window is not None)).any():
        flags = detection_flags(
            problem.name, fitted.data[pairs], fitted.model[pairs], fitted.covariance[np.ix_(pairs, pairs)]
        )
    published = [one for one in problem.tracers.values() if one.n_galaxies is None]
    linked = [{name for key in given.blocks for name in key[1:]} for given in data.given]
    if any(
        a.is_nested_with(b) and not any({a.name, b.name} <= names for names in linked)
        for a, b in combinations(published, 2)
    ):
        flags["independent samples"] = (
            "These thresholds share galaxies, but are fitted as independent, so the errors are too small. "
            "If you have their covariance, give it in [[joint]]."
        )
    return flags


def _block_fit(
    likelihood: Likelihood, core: GaussianCore, block: Block, population: Mapping[str, Galaxies]
) -> BlockFit:
    """The first parameter set is the best fit, and the others are draws."""
    problem, grid = likelihood.problem, likelihood.grid
    predictors = likelihood.predictors.get(block.key) or predictors_of(block, problem.tracers, grid)
    galaxies, longest = (
        [population[name] for name in block.tracers],
        max((one.log_mass for one in predictors), key=len),
    )
    if len(longest) > len(likelihood.log_mass):  # a block that is not fitted
        galaxies = [Galaxies.of(one.hod, one.values, longest, **one.nuisance) for one in galaxies]
    model = grid.interpolate([predictor(galaxies) for predictor in predictors], galaxies[0])[0]
    fitted, sigmas = (
        problem.fitted.get(block.key, np.zeros(len(model), bool)),
        (block.values - model) / block.errors,
    )
    if fitted.any():
        own = core.of_points(problem.fitted_data.places([block.key]))
        sigmas[fitted] = -own.residuals(model[fitted]) / own.error
    found = BlockFit(block.statistic, block.tracers, fitted, model, sigmas)
    if not (windowed := [one for one in predictors if isinstance(one, WindowedPredictor)]):
        return found
    window, convention = windowed[0].window, windowed[0].convention
    shown = window.around(block.scales_lo, block.scales_hi)
    at_nodes = [predictor.at_nodes(galaxies, shown).swapaxes(0, 1) for predictor in windowed]
    one_halo, two_halo, constraint = grid.interpolate(at_nodes, galaxies[0]).swapaxes(0, 1)
    kept = window.signal_kept(block.scales, window.nodes[shown])
    seen = window.constrained(kept * (one_halo + two_halo), constraint, convention)
    lo, _, hi = np.percentile(seen[1:], PERCENTILES, axis=0)
    curves = ModelCurves(window.nodes[shown], seen[0], lo, hi, one_halo[0], two_halo[0])
    return replace(found, integral_constraint=float(constraint[0, 0]), curves=curves)


def _sample_posterior(
    likelihood: Likelihood,
    name: str,
    galaxies: Galaxies,
    quantities: Mapping[str, FloatArray],
    limits: Mapping[str, Limit],
    blocks: Mapping[str, BlockFit],
) -> SamplePosterior:
    """The first parameter set is the best fit, and the others are draws."""
    hod, theory = galaxies.hod, likelihood.grid.theories[0]
    if SIGMA8 in quantities:
        theory = theory.with_sigma8(float(quantities[SIGMA8][0]))
    model = theory.model(likelihood.problem.tracers[name].z or 0)
    few = galaxies.values[: _DRAWS_FOR_CURVES + 1]
    moments, r = hod.moments(few, model.log_mass), _XI_RADII_MPC * theory.cosmology.h_factor
    galaxies_and_satellites = np.mean([moments.centrals + moments.satellites, moments.satellites], axis=1)
    hosts = np.cumsum(galaxies_and_satellites * model.haloes_per_cell, axis=1)
    lightest = np.interp(0.05 * hosts[0, -1], hosts[0], model.log_mass)
    heaviest = max(np.interp(0.95 * row[-1], row, model.log_mass) for row in hosts if row[-1] > 0)
    log_mass, best = (
        theory.cosmology.log_mass_from_msun(10) + np.arange(0, 5.51, 0.05),
        moments.of_rows(slice(1)),
    )
    names_in_fit = likelihood.parameters.tracers[name].names_in_fit
    labels = {
        key: label
        for statistic in STATISTICS.values()
        for key, label in statistic.nuisance.items()
        if key in names_in_fit
    }
    return SamplePosterior(
        name=name,
        parameters=hod.names,
        free={own: in_fit for own, in_fit in names_in_fit.items() if in_fit in likelihood.prior.free},
        labels=DERIVED_LABELS | labels | {parameter.name: parameter.label for parameter in hod.parameters},
        draws={key: column[1:] for key, column in quantities.items()},
        best={key: float(column[0]) for key, column in quantities.items()},
        blocks=blocks,
        occupation=OccupationDraws(
            log_mass, *hod.occupation(few[1:], log_mass), np.array([lightest, heaviest])
        ),
        r=r,
        xi=model.spatial_tables(r, exclusion_stride=2)(best).total[0],
        uncalibrated_share=float(model.uncalibrated_share(best)[0]) if model.two_halo == "nbody" else None,
        limits={own: limits[in_fit] for own, in_fit in names_in_fit.items() if in_fit in limits},
    )
