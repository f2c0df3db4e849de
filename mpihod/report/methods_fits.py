"""What the methods section says of a run's fits: their data, and the likelihood's terms that applied."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mpihod.analysis.findings import Findings
from mpihod.arrays import FloatArray
from mpihod.inference.fit import HodFit
from mpihod.inference.problem import FitProblem
from mpihod.inference.residuals import GAUSSIAN_SCALE
from mpihod.inference.simple import SimpleFit
from mpihod.report.methods_data import grouped
from mpihod.statistics.abundance import ABUNDANCE
from mpihod.statistics.data_vector import Block, DataVector


class Points(NamedTuple):
    """Those of one block that were fitted. The ends are rounded, so that like samples compare equal."""

    statistic: str
    is_cross: bool
    size: int
    first: float
    last: float


class Terms(NamedTuple):
    """Of a likelihood. Each applies only to some kinds of errors: see docs/likelihood.md."""

    percival: bool = False
    shrinkage: bool = False
    log_pairs: bool = False
    log_density: bool = False
    long_waves: bool = False
    student_nu: float = 0.0
    massive_haloes: bool = False
    halo_counts: bool = False
    unseen_density: bool = False
    errors_follow_hod: bool = False
    is_joint: bool = False
    first_fit: bool = False


@dataclass(frozen=True)
class SimpleFacts:
    """Of the power laws, or of the linear biases. The lists name samples."""

    points: dict[Points, list[str]]  # of their autocorrelations
    from_cross: list[str]
    terms: dict[Terms, list[str]]
    statistics: set[str]


@dataclass(frozen=True)
class FitFacts:
    """Of the HOD fits, unless they say otherwise. The lists name samples."""

    points: dict[tuple[Points, ...], list[str]]
    statistics: set[str]
    terms: dict[Terms, list[str]]
    joint: list[HodFit]
    joins_counted: bool  # whether a fit has several counted blocks of pairs
    joins_published: bool  # or a published table and other data, with no covariance between them
    evolving: list[str]
    constrained: set[str]  # the statistics, in fits of any kind, whose model has the integral constraint
    unconstrained: set[str]  # and those whose model has none
    constraints_of_w: list[float]
    power_law: SimpleFacts | None
    linear_bias: SimpleFacts | None


def fit_facts(findings: Findings) -> FitFacts:
    results = findings.results
    problems = [problem_of(findings, [own.name for own in fit.samples]) for fit in results.fits]
    terms, points = dict[str, Terms](), dict[str, tuple[Points, ...]]()
    for fit, problem in zip(results.fits, problems, strict=True):
        terms |= dict.fromkeys(problem.tracers, terms_of(fit, problem))
        for name in problem.tracers:
            own = (block for block in problem.fitted_data.blocks if name in block.tracers)
            points[name] = tuple(dict.fromkeys(_points(block, block.scales) for block in own))
    in_hod_fits = [block for problem in problems for block in problem.fitted_data.blocks]
    simple = [
        results.measurements[name][fit.statistic]
        for name, fits in results.simple_fits.items()
        if name in results.measurements
        for fit in fits.by_name.values()
    ]
    windows = [
        (block.statistic, block.window.constraint.any())
        for block in (*in_hod_fits, *simple)
        if block.window and block.statistic in ("wtheta", "wp")
    ]
    fitted_w = [own.blocks["wtheta"] for own in results.posteriors.values() if "wtheta" in own.blocks]
    return FitFacts(
        points=grouped(points, points.__getitem__),
        statistics={block.statistic for block in in_hod_fits},
        terms=grouped(terms, terms.__getitem__),
        joint=[fit for fit in results.fits if len(fit.samples) > 1],
        joins_counted=any(len(_counted_pairs(problem.fitted_data)) > 1 for problem in problems),
        joins_published=any(_joins_published(problem.fitted_data) for problem in problems),
        evolving=[
            one.name
            for one in findings.fitted
            if findings.setup.model.evolution and one.nz and not one.z_is_given
        ],
        constrained={statistic for statistic, has_constraint in windows if has_constraint},
        unconstrained={statistic for statistic, has_constraint in windows if not has_constraint},
        constraints_of_w=[one.integral_constraint for one in fitted_w if one.integral_constraint],
        power_law=_simple_facts(findings, "power_law"),
        linear_bias=_simple_facts(findings, "linear_bias"),
    )


def problem_of(findings: Findings, names: Sequence[str]) -> FitProblem:
    results = findings.results
    crosses = DataVector(tuple(block for block in results.crosses if set(block.tracers) <= set(names)))
    return FitProblem.of(findings.setup, [results.measurements[name] for name in names], [crosses])


def terms_of(fit: HodFit, problem: FitProblem) -> Terms:
    """From the comparison that the fit stored and, for the rest, by the rules of `CovarianceModel`."""
    assert fit.fitted_data
    stored, switched_on, pairs = fit.fitted_data, problem.terms_in_use, _counted_pairs(problem.fitted_data)
    logged = {stored.blocks[one][0] for one in stored.block_of_point[stored.log_scales < GAUSSIAN_SCALE]}
    from_patches = problem.fitted_data.resampled
    is_noisy = any(block.independent_samples for block in pairs)
    shrinkage = len(pairs) > 1 or ("shrinkage" in switched_on and bool(from_patches) and is_noisy)
    return Terms(
        percival=is_noisy and not shrinkage,
        shrinkage=shrinkage,
        log_pairs=bool(logged - {ABUNDANCE}),
        log_density=ABUNDANCE in logged,
        long_waves="long_waves" in switched_on,
        student_nu=stored.student_nu,
        massive_haloes="massive_haloes" in switched_on,
        halo_counts="halo_counts" in switched_on,
        unseen_density="unseen_density" in switched_on,
        errors_follow_hod=problem.errors_follow_hod,
        is_joint=len(from_patches) > 1,
        first_fit="first_fit" in switched_on,
    )


def _counted_pairs(data: DataVector) -> list[Block]:
    return [block for block in data.blocks if block.is_counted and block.window]


def _joins_published(data: DataVector) -> bool:
    tables = [block for block in data.blocks if block.statistic != ABUNDANCE]
    return any(not block.is_counted for block in tables) and any(block.is_counted for block in tables)


def _points(block: Block, scales: FloatArray) -> Points:
    if block.statistic == ABUNDANCE:
        return Points(ABUNDANCE, False, 1, 0, 0)
    first, last = (float(f"{end:.3g}") for end in (scales.min(), scales.max()))
    return Points(block.statistic, len(block.tracers) > 1, len(scales), first, last)


def _simple_facts(findings: Findings, kind: str) -> SimpleFacts | None:
    results = findings.results
    fits: dict[str, SimpleFit] = {
        name: one.by_name[kind]
        for name, one in results.simple_fits.items()
        if kind in one.by_name and name in results.measurements
    }
    if not fits:
        return None
    blocks = {name: results.measurements[name][fit.statistic] for name, fit in fits.items()}

    def terms(name: str) -> Terms:
        block, is_joint = blocks[name], bool(fits[name].crossed_with)
        switched_on, is_noisy = problem_of(findings, [name]).terms, bool(block.independent_samples)
        has_all_terms = kind == "linear_bias" and not is_joint and bool(block.resampled_patches)
        shrinkage = is_joint or (has_all_terms and is_noisy and "shrinkage" in switched_on)
        return Terms(
            percival=is_noisy and not shrinkage,
            shrinkage=shrinkage,
            log_pairs="log_residuals" in switched_on and block.values_of_errors is not None,
            long_waves=has_all_terms and "long_waves" in switched_on,
            unseen_density=has_all_terms and "unseen_density" in switched_on,
        )

    return SimpleFacts(
        points=grouped(
            (name for name, fit in fits.items() if not fit.crossed_with),
            lambda name: _points(blocks[name], blocks[name].scales[fits[name].fitted]),
        ),
        from_cross=[name for name, fit in fits.items() if fit.crossed_with],
        terms=grouped(fits, terms),
        statistics={fit.statistic for fit in fits.values()},
    )
