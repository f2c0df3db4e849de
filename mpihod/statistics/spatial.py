"""What the statistics that need distances share: their place on the sky, and what shuffled randoms hide.

Randoms that take the galaxies' redshifts inherit the structures that fill a slice of the field, so RR is
highest at small π. That is where the clustered pairs lie, so these are divided by more than the mean over π
that the integral constraint allows for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.integrate import trapezoid
from scipy.special import betainc

from mpihod.core.arrays import FloatArray
from mpihod.core.errors import InputError
from mpihod.cosmology.universe import Cosmology
from mpihod.counting.counters import Binning, SkyScale
from mpihod.statistics.estimator import centres
from mpihod.statistics.pilot import PILOT_SLOPE
from mpihod.statistics.settings import ClusteringSettings
from mpihod.statistics.statistic import PairStatistic
from mpihod.survey.samples import Survey
from mpihod.survey.selecting import Quantiles
from mpihod.survey.tracer import Tracer

_LEAST_DEPTH_SIGMAS = 3  # of a pair's redshift errors
_TURNOVER_MPC_PER_H = 50.0  # where the linear w_p has fallen to half of a power law of slope −0.8
_PAIRWISE_DISPERSION_OVER_C = 500 / 299_792.458  # 500 km/s, as is usual for galaxies within a few Mpc
_SLICE_MPC_PER_H = 1.0  # thinner than any structure in redshift space


class SpatialStatistic(PairStatistic):
    depth_key: ClassVar[str]  # what sets its reach along the line of sight, as a message names it
    randoms_per_galaxy = 20

    def sky_scale(self, binning: Binning, tracers: Sequence[Tracer], cosmology: Cosmology | None) -> SkyScale:
        assert cosmology and tracers[0].nz and tracers[-1].nz
        first, second = tracers[0].nz, tracers[-1].nz
        z = np.linspace(min(first.z[0], second.z[0]), max(first.z[-1], second.z[-1]), 1001)
        distance = cosmology.comoving_distance(z)
        pairs = first(z) * second(z) / np.gradient(distance, z)  # per unit of z, and of π
        if not (per_length := trapezoid(pairs, z)) > 0:
            raise InputError(
                f"Samples {tracers[0].name!r} and {tracers[-1].name!r} have no redshifts in common, so "
                f"they have no {self.title}. Remove that [[cross]] table."
            )
        deg_per_unit = float(np.degrees(per_length / trapezoid(pairs * distance, z)))
        if binning.edges[-1] * deg_per_unit > 90:
            raise InputError(
                f"clustering.{self.range_key} spans over 90° at the distance of {tracers[0].name!r}. Lower "
                "its end."
            )
        turnover = _TURNOVER_MPC_PER_H / cosmology.h * cosmology.h_factor
        return SkyScale(deg_per_unit, min(float(2 * binning.depth * per_length), 1.0), turnover)

    def check_survey(self, survey: Survey, settings: ClusteringSettings, cosmology: Cosmology | None) -> None:
        depth = self.binning(settings, 0).depth
        assert cosmology
        for field in survey.fields:
            for name, members in field.members.items():
                if field.catalogue.z is None or survey.selections[name].z is None:
                    raise InputError(
                        f"{self.title} of {name!r} needs a redshift bin `z`, and columns.z in {field.name!r}."
                    )
                if not len(members.index):
                    continue
                z = np.abs(field.catalogue.z[members.index])
                sigma = (
                    field.relative_z_error[members.index]
                    * (1 + z)
                    * cosmology.hubble_distance
                    / cosmology.expansion_rate(z)
                )
                pair_sigma = np.sqrt(2 * np.average(sigma**2, weights=members.weight))
                if depth < (least := _LEAST_DEPTH_SIGMAS * pair_sigma):
                    raise InputError(
                        f"Sample {name!r}: redshift errors move its pairs by {pair_sigma:.3g} along the "
                        f"line of sight, so {self.depth_key} = {depth:g} would lose many of them. Use "
                        f'statistics = ["wtheta"], or a {self.depth_key} above {least:.3g}.'
                    )


@dataclass(frozen=True)
class LayerShares:
    """How pairs spread over the layers of π."""

    unclustered: FloatArray  # (layer,), for the smooth n(z)
    clustered: FloatArray  # (bin, layer), for a power law with exponential velocities (Davis & Peebles 1983)

    @classmethod
    def of(cls, binning: Binning, tracers: Sequence[Tracer], cosmology: Cosmology) -> Self:
        first, second, median_z = tracers[0].nz, tracers[-1].nz, tracers[0].z
        assert first and second and median_z is not None and binning.pi_max
        edges = np.linspace(0, binning.pi_max, binning.layers + 1)
        pi = (edges[1:] + edges[:-1]) / 2
        z = np.linspace(max(min(first.z[0], second.z[0]), 1e-3), max(first.z[-1], second.z[-1]), 2001)
        distance = cosmology.comoving_distance(z)
        # At one r_p, pairs fall as the square of the distance.
        density, other = (nz(z) / np.gradient(distance, z) / distance for nz in (first, second))
        partners = np.interp(np.add.outer([pi, -pi], distance), distance, other, left=0, right=0)
        unclustered = partners.sum(axis=0) @ (density * np.gradient(distance))

        rp = centres(binning.edges)[:, np.newaxis]
        in_real_space = np.diff(betainc(0.5, PILOT_SLOPE / 2, edges**2 / (edges**2 + rp**2)))
        dispersion = _PAIRWISE_DISPERSION_OVER_C * (1 + median_z) * cosmology.hubble_distance
        rate = np.sqrt(2) * cosmology.expansion_rate(median_z) / dispersion
        clustered = in_real_space @ np.exp(-rate * np.abs(np.add.outer([pi, -pi], pi))).sum(axis=0)
        return cls(unclustered, clustered / clustered.sum(axis=1, keepdims=True))

    def signal_kept(self, random_pairs: FloatArray) -> FloatArray:
        """The share of the signal that is left in each bin, given a field's RR in each cell."""
        by_layer = random_pairs.reshape(self.clustered.shape).sum(axis=0)
        excess = np.divide(
            by_layer, self.unclustered, out=np.zeros(len(by_layer)), where=self.unclustered > 0
        )
        if not (known := excess > 0).any():
            return np.ones(len(self.clustered))
        return self.clustered @ np.divide(
            excess[known].mean(), excess, out=np.ones(len(by_layer)), where=known
        )


def excess_of_shuffled(
    binning: Binning, distances: Sequence[Quantiles], tracers: Sequence[Tracer], cosmology: Cosmology
) -> FloatArray:
    """By what share shuffled randoms outnumber smooth ones in each cell of s and μ, of shape (bin, layer)."""
    step = _SLICE_MPC_PER_H / cosmology.h * cosmology.h_factor
    if not all(len(of_sample.values) for of_sample in distances):
        return np.zeros((len(binning.edges) - 1, binning.layers))
    every = np.concatenate([of_sample.values for of_sample in distances])
    ends = np.arange(every.min(), every.max() + 3 * step, step)
    z, middles = cosmology.redshift_at(ends), ends[:-1] + step / 2
    shuffled = [np.histogram(of_sample.values, ends, weights=of_sample.weights)[0] for of_sample in distances]
    smooth = [tracer.nz((z[1:] + z[:-1]) / 2) * np.diff(z) for tracer in tracers if tracer.nz]
    if not all(profile.any() for profile in smooth):
        return np.zeros((len(binning.edges) - 1, binning.layers))

    def pairs_by_gap(profiles: Sequence[FloatArray]) -> FloatArray:
        # At one r_p, pairs fall as the square of the distance.
        first, second = (profile / profile.sum() / middles for profile in (profiles[0], profiles[-1]))
        pairs = np.correlate(first, second, "full")
        return (pairs + pairs[::-1])[len(middles) :]  # but for a gap of 0, where a galaxy meets itself

    found, expected = pairs_by_gap(shuffled), pairs_by_gap(smooth)
    ratio = np.divide(found, expected, out=np.ones(len(found)), where=(found > 0) & (expected > 0))
    pi = np.outer(centres(binning.edges), (np.arange(binning.layers) + 0.5) / binning.layers)
    return np.interp(pi, step * np.arange(1, len(middles)), ratio - 1)
