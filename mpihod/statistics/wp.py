"""The projected correlation w_p(r_p) = 2 ∫ ξ(r_p, π) dπ, from 0 to π_max (Davis & Peebles 1983).

The line of sight of a pair runs through its midpoint (Fisher et al. 1994).
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.integrate import trapezoid

from mpihod.arrays import FloatArray, IntArray
from mpihod.compiled import compiled
from mpihod.cosmology import Cosmology
from mpihod.errors import InputError
from mpihod.statistics.data_vector import Block
from mpihod.statistics.estimator import log_edges
from mpihod.statistics.pairs import projected_pair_counts
from mpihod.statistics.points import Points
from mpihod.statistics.published_tables import length_unit, read_block, with_transverse_window
from mpihod.statistics.settings import ClusteringSettings, PublishedSettings
from mpihod.statistics.statistic import Axis, Binning, PairStatistic, SkyScale
from mpihod.statistics.windowed import WindowedPredictor
from mpihod.survey.samples import Survey
from mpihod.survey.tracer import Tracer
from mpihod.theory.galaxies import Predictor
from mpihod.theory.theory import Theory

_LAYERS = 20  # in π. RR falls slowly with π, so that within a layer it is as good as constant.
_FEWEST_PAIRS_FOR_CORRFUNC = 100_000  # with fewer, its set-up takes longer than a plain loop
_LEAST_PI_MAX_SIGMAS = 3  # of a pair's redshift errors
_TURNOVER_MPC_PER_H = 50.0  # where the linear w_p has fallen to half of a power law of slope −0.8


class ProjectedCorrelation(PairStatistic):
    name, value_name, scale_names = "wp", "wp", ("rp", "rp_lo", "rp_hi")
    range_key = "rp"
    title, sacc_type = "w_p(r_p)", "galaxy_density_xi_projected"
    scale_axis, value_axis = Axis(r"$r_\mathrm{p}$", "Mpc", -1), Axis(r"$w_\mathrm{p}$", "Mpc", -1)
    needs_distances = True
    randoms_per_galaxy = 20

    def scale_range(self, settings: ClusteringSettings) -> tuple[float, float]:
        if settings.rp is None or settings.pi_max is None:
            raise InputError(
                'clustering: "wp" needs rp = [low, high] and pi_max, comoving and in the job\'s units.'
            )
        return settings.rp

    def binning(self, settings: ClusteringSettings, fewest_pairs_per_deg2: float) -> Binning:
        return Binning(log_edges(self.scale_range(settings), settings.bins), _LAYERS, settings.pi_max)

    def sky_scale(self, binning: Binning, tracers: Sequence[Tracer], cosmology: Cosmology | None) -> SkyScale:
        assert cosmology and tracers[0].nz and tracers[-1].nz
        first, second = tracers[0].nz, tracers[-1].nz
        z = np.linspace(min(first.z[0], second.z[0]), max(first.z[-1], second.z[-1]), 1001)
        distance = cosmology.comoving_distance(z)
        pairs = first(z) * second(z) / np.gradient(distance, z)  # per unit of z, and of π
        if not (per_length := trapezoid(pairs, z)) > 0:
            raise InputError(
                f"Samples {tracers[0].name!r} and {tracers[-1].name!r} have no redshifts in common, so "
                "they have no w_p. Remove that [[cross]] table."
            )
        deg_per_unit = float(np.degrees(per_length / trapezoid(pairs * distance, z)))
        if binning.edges[-1] * deg_per_unit > 90:
            raise InputError(
                f"clustering.rp spans over 90° at the distance of {tracers[0].name!r}. Lower its end."
            )
        turnover = _TURNOVER_MPC_PER_H / cosmology.h * cosmology.h_factor
        return SkyScale(deg_per_unit, min(float(binning.baseline * per_length), 1.0), turnover)

    def check_survey(self, survey: Survey, settings: ClusteringSettings, cosmology: Cosmology | None) -> None:
        self.scale_range(settings)
        assert cosmology and settings.pi_max
        for one in survey.fields:
            for name, members in one.members.items():
                if one.catalogue.z is None or survey.selections[name].z is None:
                    raise InputError(
                        f"w_p of {name!r} needs a redshift bin `z`, and columns.z in {one.name!r}."
                    )
                if not len(members.index):
                    continue
                z = np.abs(one.catalogue.z[members.index])
                sigma = (
                    one.relative_z_error[members.index]
                    * (1 + z)
                    * cosmology.hubble_distance
                    / cosmology.expansion_rate(z)
                )
                pair_sigma = np.sqrt(2 * np.average(sigma**2, weights=members.weight))
                if settings.pi_max < _LEAST_PI_MAX_SIGMAS * pair_sigma:
                    raise InputError(
                        f"Sample {name!r}: redshift errors move its pairs by {pair_sigma:.3g} along the "
                        f"line of sight, so pi_max = {settings.pi_max:g} would lose many of them. Use "
                        f'statistics = ["wtheta"], or a pi_max above {_LEAST_PI_MAX_SIGMAS * pair_sigma:.3g}.'
                    )

    def reach(self, points: Points, binning: Binning) -> FloatArray:
        """r_p is at least sin θ times the harmonic mean of the two distances."""
        assert points.distance is not None and binning.pi_max
        return _widest_chords(points.distance, binning.edges[-1], binning.pi_max)

    def uses_corrfunc(self, first: Points, second: Points | None, binning: Binning) -> bool:
        return second is None or len(first) * len(second) >= _FEWEST_PAIRS_FOR_CORRFUNC

    def count(self, first: Points, second: Points | None, binning: Binning) -> FloatArray:
        assert binning.pi_max
        if self.uses_corrfunc(first, second, binning):
            return projected_pair_counts(first, second, binning.edges, binning.pi_max, binning.layers)
        assert second is not None
        fewer, more = sorted((first, second), key=len)
        return fewer.weights @ self.counts_per_point(fewer, more, binning)

    def counts_per_point(self, first: Points, second: Points, binning: Binning) -> FloatArray:
        return _weighted_neighbours(first, second, second.weights[:, np.newaxis], binning)[..., 0]

    def resampled_counts(self, first: Points, second: Points | None, binning: Binning) -> FloatArray:
        other = first if second is None else second
        assert first.multiplicity is not None and other.multiplicity is not None
        theirs, counts = other.weights[:, np.newaxis] * other.multiplicity, 0
        for some in np.array_split(np.arange(len(first)), 1 + len(first) // 100):  # which bounds the memory
            own = first.weights[some, np.newaxis] * first.multiplicity[some]
            counts += np.einsum(
                "pr,pcr->rc", own, _weighted_neighbours(first.take(some), other, theirs, binning)
            )
        return np.divide(counts, 2 if second is None else 1)

    def predictor(self, block: Block, tracers: Sequence[Tracer], theory: Theory) -> Predictor:
        assert block.window and block.pi_max
        model = theory.projected(block.window.nodes, block.pi_max, tracers)
        return WindowedPredictor(model, block.window, theory.settings.integral_constraint)

    def read(self, path: Path, tracer: Tracer, settings: PublishedSettings, cosmology: Cosmology) -> Block:
        if settings.pi_max is None:
            raise InputError(
                f"Measurement {tracer.name!r} needs pi_max, the depth to which {path.name} was summed."
            )
        block = read_block(
            path,
            self.name,
            tracer.name,
            self.scale_names,
            self.value_name,
            needs_errors=not settings.covariance,
            scale_unit=length_unit(cosmology),
            value_unit=length_unit(cosmology),
        )
        return replace(with_transverse_window(path, block), pi_max=settings.pi_max)


@compiled
def _widest_chords(distance: FloatArray, rp_max: float, pi_max: float) -> FloatArray:
    nearest = np.maximum(distance - np.hypot(rp_max, pi_max), 1e-9 * distance)
    sine = rp_max * (distance + nearest) / (2 * distance * nearest)
    # Beyond a right angle the sine falls again, but only points near the observer get that far.
    return np.where(sine < 1, np.sqrt(2 - 2 * np.sqrt(1 - np.minimum(sine, 1) ** 2)), 2.0)


def _weighted_neighbours(first: Points, second: Points, weights: FloatArray, binning: Binning) -> FloatArray:
    """Each column of the second set's weights in each cell round each of the first: (point, cell, column)."""
    assert first.distance is not None and second.distance is not None and binning.pi_max
    order = np.argsort(second.distance, kind="stable")
    own, others = (
        np.ascontiguousarray(one.T)
        for one in (first.xyz * first.distance, (second.xyz * second.distance)[:, order])
    )
    reach = np.hypot(binning.edges[-1], binning.pi_max)
    spans = np.searchsorted(second.distance[order], np.add.outer(first.distance, [-reach, reach]))
    return _neighbours(own, others, weights[order], spans, binning.edges**2, binning.pi_max, binning.layers)


@compiled
def _neighbours(
    own: FloatArray,
    others: FloatArray,
    weights: FloatArray,
    spans: IntArray,
    edges_squared: FloatArray,
    pi_max: float,
    layers: int,
) -> FloatArray:
    found = np.zeros((len(own), (len(edges_squared) - 1) * layers, weights.shape[1]))
    for point in range(len(own)):
        x, y, z = own[point]
        for other in range(spans[point, 0], spans[point, 1]):
            dx, dy, dz = others[other, 0] - x, others[other, 1] - y, others[other, 2] - z
            lx, ly, lz = others[other, 0] + x, others[other, 1] + y, others[other, 2] + z
            pi_squared = (dx * lx + dy * ly + dz * lz) ** 2 / (lx * lx + ly * ly + lz * lz)
            rp_squared = dx * dx + dy * dy + dz * dz - pi_squared
            if pi_squared < pi_max**2 and edges_squared[0] <= rp_squared < edges_squared[-1]:
                layer = min(int(np.sqrt(pi_squared) / pi_max * layers), layers - 1)
                cell = (np.searchsorted(edges_squared, rp_squared, side="right") - 1) * layers + layer
                for column in range(weights.shape[1]):
                    found[point, cell, column] += weights[other, column]
    return found
