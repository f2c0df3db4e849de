"""From a block's counts to its values, window and errors."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.errors import InputError
from mpihod.statistics.block_plan import BlockPlan
from mpihod.statistics.data_vector import Block, Curve, FieldPart, Realisations
from mpihod.statistics.estimator import Smoother, centres, landy_szalay, log_edges, top_hats
from mpihod.statistics.kernel import gaussians, kernel_fit_angles, mise_bandwidth_dex
from mpihod.statistics.pilot import long_wave_modes, pilot_amplitude, pilot_shape
from mpihod.statistics.registry import statistic_named
from mpihod.statistics.resampling import (
    NormalisedCounts,
    PatchWeights,
    everything,
    patch_weights,
    resample_galaxies,
    resample_patches,
    scatter,
)
from mpihod.statistics.settings import ClusteringSettings
from mpihod.statistics.terms import PairSums
from mpihod.statistics.window import Window, catalogue_window

_CURVE_POINTS = 81
_FEW_PAIRS = 25


class CountedBlock:
    """A block's counts in every field. Its methods give correlations, which are values over the baseline."""

    def __init__(
        self, plan: BlockPlan, sums: Mapping[str, PairSums], settings: ClusteringSettings, seed: int
    ) -> None:
        self.plan, self.settings, self.seed = plan, settings, seed
        self.counts = [one.filled(sums) for one in plan.fields]
        self.whole = [resample_patches(one, everything(len(one.galaxy_sums))) for one in self.counts]
        # These two are by counted bin, summed over the layers.
        self.unclustered = np.array([self._in_bins(one.galaxy_pairs[0] * one.rr[0]) for one in self.whole])
        self.dd = self._in_bins(np.sum([one.dd.sum(axis=0) for one in self.counts], axis=0))
        self.totals, self.squares = np.transpose([one.galaxy_sums.sum(axis=0) for one in self.counts])

    def _in_bins(self, cells: FloatArray) -> FloatArray:
        return cells.reshape(-1, self.plan.binning.layers).sum(axis=1)

    @cached_property
    def pair_weight(self) -> float:
        """The shot noise of a unit of weighted pairs. A pair of shared galaxies counts twice in a cross."""
        squares, total = self.squares.sum(), self.totals.sum()
        if not (seconds := [one.second for one in self.counts if one.second]):
            return (squares / total) ** 2
        other_total, other_squares = np.sum([one.galaxy_sums.sum(axis=0) for one in seconds], axis=0)
        shared = sum(one.shared_galaxies.sum() for one in seconds)
        return (squares * other_squares + shared**2) / (total * other_total)

    def correlation(self, smoother: Smoother) -> FloatArray:
        return landy_szalay(self.whole, smoother)[0]

    def window(self, smoother: Smoother) -> Window:
        plan, scale, pairs = self.plan, self.plan.sky_scale, self.unclustered @ smoother.weights.T
        if (empty := ~np.isfinite(self.correlation(smoother))).any():
            key = statistic_named(plan.statistic).scale_names[0]
            depth = " and pi_max to its depth" * bool(plan.binning.pi_max)
            raise InputError(
                f"Sample {' × '.join(plan.tracers)!r} has no random pairs near {key} = "
                f"{smoother.scales[empty][0]:.3g}. Narrow clustering.{key} to the field's size{depth}, or "
                "use more randoms."
            )
        edges_deg = plan.binning.edges * scale.deg_per_unit
        shares = pairs / pairs.sum(axis=0)
        for share, own, whole in zip(shares, plan.fields, self.whole, strict=True):
            if own.shuffled and plan.layer_shares:
                share *= plan.layer_shares.signal_kept(whole.rr[0])
        on_sky = catalogue_window([one.geometry for one in plan.fields], edges_deg, smoother.weights, shares)
        # Shuffled redshifts take out the mean over the sky at every depth, not only that of the whole volume.
        constraint_scale = 1.0 if plan.layer_shares else scale.depth_share
        nodes, baseline = on_sky.nodes / scale.deg_per_unit, plan.binning.baseline
        return replace(
            on_sky, nodes=nodes, baseline=baseline, constraint_scale=constraint_scale, **scale._asdict()
        )

    def shot_noise(self, pairs: FloatArray, smoother: Smoother) -> FloatArray:
        weights = smoother.weights / (smoother.weights @ self.unclustered.sum(axis=0))[:, None]
        return self.pair_weight * (weights * pairs) @ weights.T

    @cached_property
    def pilot(self) -> tuple[float, Smoother, Window]:
        """The pilot's amplitude, and the bins and window that it was fitted in."""
        edges = self.plan.binning.edges
        bins = top_hats(
            edges, log_edges(self.settings.theta_deg, 8) if self.plan.binning.widest_bandwidth_dex else edges
        )
        window, pairs = self.window(bins), bins.weights @ self.unclustered.sum(axis=0) / self.pair_weight
        return pilot_amplitude(self.correlation(bins), pairs, window), bins, window

    @cached_property
    def bandwidth_dex(self) -> float | None:
        if not (widest_dex := self.plan.binning.widest_bandwidth_dex):
            return None
        per_deg2 = [
            one.galaxy_pairs.item() / own.geometry.area_deg2
            for one, own in zip(self.whole, self.plan.fields, strict=True)
        ]
        by_rule = mise_bandwidth_dex(self.settings.theta_deg, sum(per_deg2) / self.pair_weight, self.pilot[0])
        return self.settings.bandwidth_dex or min(by_rule, widest_dex)

    @cached_property
    def patch_weights(self) -> PatchWeights | None:
        settings = self.settings
        if settings.errors in ("poisson", "galaxy_bootstrap"):
            return None
        return patch_weights(settings.errors, self.plan.patches, settings.n_realisations, self.seed)

    @cached_property
    def resampled(self) -> list[NormalisedCounts]:
        """Each field's counts in every realisation."""
        if not (weights := self.patch_weights):
            return [resample_galaxies(one) for one in self.counts if self.settings.galaxy_bootstraps]
        return [
            resample_patches(
                one, weights.of_patches(slice(own.first_patch, own.first_patch + len(one.galaxy_sums)))
            )
            for one, own in zip(self.counts, self.plan.fields, strict=True)
        ]

    def realisations(self, values: FloatArray) -> Realisations:
        patches = sum(one.covered_patches for one in self.counts) if self.patch_weights else 0
        return Realisations(values, self.settings.errors, patches)


def estimate_block(counted: CountedBlock) -> Block:
    plan, settings, baseline = counted.plan, counted.settings, counted.plan.binning.baseline
    _, smoother, window = counted.pilot
    if bandwidth_dex := counted.bandwidth_dex:
        smoother = gaussians(plan.binning.edges, kernel_fit_angles(settings, bandwidth_dex), bandwidth_dex)
        window = counted.window(smoother)
    realisations = None
    if counted.resampled:
        realisations = counted.realisations(baseline * landy_szalay(counted.resampled, smoother))
    values, poisson = (
        baseline * counted.correlation(smoother),
        baseline**2 * counted.shot_noise(counted.dd, smoother),
    )
    covariance = (
        scatter(realisations.values, jackknife=realisations.jackknife) if realisations else poisson.copy()
    )
    if not np.isfinite(covariance).all():
        raise InputError(
            f"Sample {' × '.join(plan.tracers)!r} has a bin whose random pairs all lie in one patch, so "
            f"its error is unknown. Narrow clustering.{statistic_named(plan.statistic).scale_names[0]}, or "
            "use more randoms."
        )
    block = Block(
        statistic=plan.statistic,
        tracers=plan.tracers,
        scales=smoother.scales,
        scales_lo=smoother.scales_lo,
        scales_hi=smoother.scales_hi,
        values=values,
        covariance=np.diag(np.diag(covariance)) if settings.is_diagonal else covariance,
        window=window,
        pi_max=plan.binning.pi_max,
        shot_noise=np.sqrt(np.diag(poisson)),
        values_of_errors=values,
        independent_samples=realisations.independent if realisations and not settings.is_diagonal else None,
        realisations=realisations,
        pairs=smoother.weights @ counted.dd,
        curve=_curve(counted, bandwidth_dex, len(values)) if bandwidth_dex else None,
        fields=_field_parts(counted, smoother),
    )
    block = _with_least_errors(block, counted, smoother)
    return (
        replace(block, long_waves=long_wave_modes(block)) if realisations and realisations.patches else block
    )


def _with_least_errors(block: Block, counted: CountedBlock, smoother: Smoother) -> Block:
    """A bin with few pairs, or none, cannot tell its own error. There the pilot says how many to expect."""
    assert block.window and block.shot_noise is not None
    unclustered, baseline = counted.unclustered.sum(axis=0), block.window.baseline
    expected = unclustered * (
        1 + counted.pilot[0] * pilot_shape(centres(counted.plan.binning.edges), block.window)
    )
    sparse = smoother.weights @ np.minimum(counted.dd, expected) / counted.pair_weight < _FEW_PAIRS
    if not sparse.any():
        return block
    least_variance = sparse * baseline**2 * np.diag(counted.shot_noise(expected, smoother))
    expected_values = baseline * ((smoother.weights @ expected) / (smoother.weights @ unclustered) - 1)
    shortfall = np.maximum(least_variance - np.diag(block.covariance), 0)
    return replace(
        block,
        covariance=block.covariance + np.diag(shortfall),
        values_of_errors=np.where(shortfall > 0, np.maximum(block.values, expected_values), block.values),
        shot_noise=np.maximum(block.shot_noise, np.sqrt(least_variance)),
        flags={
            "few pairs": f"Bins with under {_FEW_PAIRS} pairs ({sparse.sum()}) have at least the "
            "expected noise."
        },
    )


def _curve(counted: CountedBlock, bandwidth_dex: float, points: int) -> Curve:
    edges, theta_range_deg = counted.plan.binning.edges, counted.settings.theta_deg
    close = gaussians(edges, np.geomspace(*theta_range_deg, _CURVE_POINTS), bandwidth_dex)
    bins = top_hats(edges, log_edges(theta_range_deg, points))
    binned, lower, upper = _with_band(counted, bins)
    return Curve(
        close.scales, *_with_band(counted, close), bandwidth_dex, bins.scales, binned, (upper - lower) / 2
    )


def _with_band(counted: CountedBlock, smoother: Smoother) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The correlation, and its 16th and 84th percentiles."""
    correlation = counted.correlation(smoother)
    if not counted.resampled:
        error = np.sqrt(np.diag(counted.shot_noise(counted.dd, smoother)))
    elif (realisations := counted.realisations(landy_szalay(counted.resampled, smoother))).jackknife:
        error = np.sqrt(np.diag(scatter(realisations.values, jackknife=True)))
    else:
        lower, upper = np.percentile(realisations.values, [16, 84], axis=0)
        return correlation, lower, upper
    return correlation, correlation - error, correlation + error


def _field_parts(counted: CountedBlock, smoother: Smoother) -> tuple[FieldPart, ...]:
    """With the counts at the measured scales, which is all that resampling them again needs."""
    cells = len(smoother.scales) * counted.plan.binning.layers
    return tuple(
        FieldPart(
            own.name,
            float(total),
            counted.plan.binning.baseline * landy_szalay([whole], smoother)[0],
            counts.mapped(lambda pairs: smoother(pairs).reshape(len(pairs), cells)),
        )
        for own, total, whole, counts in zip(
            counted.plan.fields, counted.totals, counted.whole, counted.counts, strict=True
        )
    )
