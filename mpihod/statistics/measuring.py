"""From counted terms to each sample's measurement."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.cosmology import Cosmology
from mpihod.statistics.abundance import abundance_block, selected_volume
from mpihod.statistics.block_plan import BlockPlan
from mpihod.statistics.data_vector import Block, DataVector
from mpihod.statistics.estimation import CountedBlock, estimate_block
from mpihod.statistics.measurement import Measurement
from mpihod.statistics.pilot import count_variances
from mpihod.statistics.settings import ClusteringSettings, DensitySettings
from mpihod.statistics.terms import PairSums
from mpihod.survey.tracer import Tracer


def measure_tracer(
    tracer: Tracer,
    plans: Sequence[BlockPlan],
    sums: Mapping[str, PairSums],
    settings: ClusteringSettings,
    density: DensitySettings,
    cosmology: Cosmology | None,
    seed: int,
) -> Measurement:
    """Its autocorrelations and its density. With no cosmology, that is the count of its galaxies."""
    counted = [CountedBlock(plan, sums, settings, seed) for plan in plans]
    blocks = [estimate_block(one) for one in counted]
    if density.n_g and density.n_g_err:
        abundance = abundance_block(tracer, density.n_g, density.n_g_err)
    else:
        area_deg2 = sum(one.geometry.area_deg2 for one in plans[0].fields)
        volume = selected_volume(tracer, area_deg2, cosmology) if cosmology else 1.0
        abundance = _count_density(tracer, counted[0], volume * (density.completeness or 1))
    is_known = bool(density.n_g or density.completeness or tracer.z_range)
    tracer = replace(tracer, n_g=abundance.values.item(), n_g_is_lower_limit=not is_known)
    flags = {label: meaning for block in blocks for label, meaning in block.flags.items()}
    return Measurement(tracer, DataVector((*blocks, abundance)), flags)


def measure_cross(
    plans: Sequence[BlockPlan], sums: Mapping[str, PairSums], settings: ClusteringSettings, seed: int
) -> DataVector:
    return DataVector(tuple(estimate_block(CountedBlock(plan, sums, settings, seed)) for plan in plans))


def _count_density(tracer: Tracer, counted: CountedBlock, volume: float) -> Block:
    """Its fractional variance is Poisson, plus the cosmic variance of each field."""
    total, (amplitude, _, window) = counted.totals.sum(), counted.pilot
    n_g, poisson = total * tracer.galaxies_per_weight / volume, counted.squares.sum() / total**2
    cosmic = (counted.totals / total) ** 2 @ count_variances(amplitude, window)
    return replace(
        abundance_block(tracer, n_g, n_g * np.sqrt(poisson + cosmic)),
        shot_noise=np.array([n_g * np.sqrt(poisson)]),
        realisations=counted.realisations(n_g * _relative_densities(counted)[:, np.newaxis])
        if counted.resampled
        else None,
    )


def _relative_densities(counted: CountedBlock) -> FloatArray:
    """Each realisation's density over the measured one."""
    total = counted.totals.sum()
    if not (weights := counted.patch_weights):
        return (
            np.sum([one.bootstraps.galaxy_sums[:, 0] for one in counted.counts if one.bootstraps], axis=0)
            / total
        )
    galaxies, areas = np.zeros((2, counted.plan.patches))
    for counts, own in zip(counted.counts, counted.plan.fields, strict=True):
        patches, randoms = (
            slice(own.first_patch, own.first_patch + len(counts.galaxy_sums)),
            counts.random_sums[:, 0],
        )
        galaxies[patches], areas[patches] = (
            counts.galaxy_sums[:, 0],
            own.geometry.area_deg2 * randoms / randoms.sum(),
        )
    return (weights.inside @ galaxies / total) / (weights.inside @ areas / areas.sum())
