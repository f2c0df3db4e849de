"""What a survey must have before its pairs are counted: sky in common, room for the bins, and randoms."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from mpihod.core.errors import InputError
from mpihod.core.sphere import chord
from mpihod.cosmology.universe import Cosmology
from mpihod.counting.counters import Binning
from mpihod.counting.points import share_of_pairs
from mpihod.counting.regions import sharing_sky
from mpihod.statistics.estimator import log_edges
from mpihod.statistics.kinds import pair_statistics
from mpihod.statistics.settings import ClusteringSettings
from mpihod.statistics.statistic import PairStatistic
from mpihod.survey.footprint import Footprint, diameter_deg
from mpihod.survey.randoms.own import own_randoms
from mpihod.survey.samples import Survey, SurveyField

_FEWEST_RANDOMS, _ENOUGH_RANDOMS, _FEWEST_RANDOMS_PER_GALAXY = 50_000, 50_000_000, 5
_WANTED_PAIRS_IN_FIRST_BIN = 1000


def check_angles(footprints: Mapping[str, Iterable[Footprint]], settings: ClusteringSettings) -> None:
    """Refuse a last bin that lies beyond all of a sample's fields. It needs no galaxies."""
    across_deg = _remembering_diameters()
    for statistic in (
        statistic for statistic in pair_statistics(settings.statistics) if not statistic.needs_distances
    ):
        for name, skies in footprints.items():
            _check_last_bin(statistic, name, max(map(across_deg, skies)), settings)


def _remembering_diameters() -> Callable[[Any], float]:
    """Many samples share one footprint."""
    return cache(diameter_deg)


def _check_last_bin(
    statistic: PairStatistic, sample: str, across: float, settings: ClusteringSettings
) -> None:
    start = log_edges(statistic.scale_range(settings), settings.bins)[-2]
    if start > across:
        raise InputError(
            f"clustering.{statistic.range_key} is wider than the field: its last bin starts at {start:.3g}, "
            f"and the sky of sample {sample!r} is only {across:.3g} across. Lower its upper end"
            + (f", to {across / 2:.2g} or less." if statistic.needs_distances else ". Angles are in degrees.")
        )


def checked_numbers_of_randoms(
    survey: Survey,
    correlations: Sequence[tuple[str, ...]],
    settings: ClusteringSettings,
    cosmology: Cosmology | None,
) -> dict[str, int]:
    """By field. It refuses a survey on which these correlations cannot be counted."""
    n_randoms = _numbers_of_randoms(survey, settings, cosmology)
    _check_crosses(survey, correlations, settings, cosmology)
    return n_randoms


def _check_crosses(
    survey: Survey,
    correlations: Sequence[tuple[str, ...]],
    settings: ClusteringSettings,
    cosmology: Cosmology | None,
) -> None:
    """Refuse a cross-correlation of samples that have no pairs."""
    crosses = [names for names in correlations if len(names) > 1]
    skies = (
        [{name for field in group for name in field.members} for group in sharing_sky(survey)]
        if crosses
        else []
    )
    for names in crosses:
        if not any(samples >= set(names) for samples in skies):
            raise InputError(
                f"Samples {names[0]!r} and {names[1]!r} have no sky in common, so they have no "
                "cross-correlation. Remove that [[cross]] table, or check their fields' footprints."
            )
        for statistic in pair_statistics(settings.statistics):
            statistic.sky_scale(
                binning_of(statistic, survey, settings), [survey.tracers[name] for name in names], cosmology
            )


def binning_of(statistic: PairStatistic, survey: Survey, settings: ClusteringSettings) -> Binning:
    pairs_per_deg2 = (
        (tracer.effective_count or 0) ** 2 / 2 / survey.area_deg2(name)
        for name, tracer in survey.tracers.items()
    )
    return statistic.binning(settings, min(pairs_per_deg2))


def _numbers_of_randoms(
    survey: Survey, settings: ClusteringSettings, cosmology: Cosmology | None
) -> dict[str, int]:
    """By field. The default is a round number whose noise is small beside that of the galaxies, in every bin.

    A number that is given is refused if its shot noise would be much of the error in the smallest bin.
    """
    numbers = {}
    for statistic in (statistics := pair_statistics(settings.statistics)):
        statistic.check_survey(survey, settings, cosmology)
    across_deg = _remembering_diameters()
    for statistic in (statistic for statistic in statistics if statistic.needs_distances):
        for name, tracer in survey.tracers.items():
            # At the sample's far end, where the field is widest.
            assert cosmology and tracer.nz
            chord_across = chord(
                max(across_deg(its_field.footprints[name]) for its_field in survey.fields_of(name))
            )
            _check_last_bin(
                statistic,
                name,
                float(chord_across * cosmology.comoving_distance(tracer.nz.quantile(0.999))),
                settings,
            )
    for field in survey.fields:
        needs = [
            (
                statistic,
                name,
                sums.effective_count,
                _first_bin_share(statistic, survey, field, name, settings, cosmology),
            )
            for statistic in statistics
            for name, sums in field.sums.items()
        ]
        wanted = [
            max(statistic.randoms_per_galaxy * count, np.sqrt(2 * _WANTED_PAIRS_IN_FIRST_BIN / share))
            for statistic, _, count, share in needs
        ]
        most = max([_ENOUGH_RANDOMS, *(_FEWEST_RANDOMS_PER_GALAXY * count for _, _, count, _ in needs)])
        # Nudged off the ties, where rounding errors would decide.
        default = int(float(f"{np.clip(max(wanted, default=0), _FEWEST_RANDOMS, most) + 0.37:.2g}"))
        numbers[field.name] = own_randoms(field.footprint) or field.settings.n_randoms or default
        for statistic, name, galaxies, share in needs:
            randoms = own_randoms(field.footprints[name]) or numbers[field.name]
            if (random_pairs := randoms**2 / 2 * share) < np.clip(25 * galaxies**2 / 2 * share, 25, 400):
                raise InputError(
                    f"Field {field.name!r} has too few randoms for the smallest bin: {randoms:,} put about "
                    f"{random_pairs:.0f} pairs in it. Use {max(default, 2 * randoms):,} randoms, or "
                    "raise the "
                    f"lower end of {statistic.scale_names[0]}."
                )
    return numbers


def _first_bin_share(
    statistic: PairStatistic,
    survey: Survey,
    field: SurveyField,
    sample: str,
    settings: ClusteringSettings,
    cosmology: Cosmology | None,
) -> float:
    binning = binning_of(statistic, survey, settings)
    scale = statistic.sky_scale(binning, [survey.tracers[sample]], cosmology)
    lo, hi = log_edges(statistic.scale_range(settings), settings.bins)[:2] * scale.deg_per_unit
    on_sky = share_of_pairs(lo, hi, field.footprints[sample].area_deg2)
    return on_sky * scale.depth_share * binning.filled_share[0]
