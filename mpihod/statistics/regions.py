"""Divide a survey into regions and patches, and give each sample its galaxies and randoms in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from mpihod.arrays import FloatArray, random_stream
from mpihod.cosmology import Cosmology
from mpihod.statistics.layout import Layout
from mpihod.statistics.patch_catalogue import PatchCatalogue
from mpihod.statistics.settings import ClusteringSettings
from mpihod.statistics.sorting import (
    SHUFFLED_DISTANCES,
    FieldSorter,
    SortedPoints,
    enclosing,
    gathered,
    joined,
)
from mpihod.survey.mismatch import overlaps
from mpihod.survey.patches import share_out
from mpihod.survey.random_cuts import cuts_of_sample
from mpihod.survey.randoms import REDSHIFT, Footprint
from mpihod.survey.randoms_footprint import RandomsFootprint
from mpihod.survey.samples import Survey, SurveyField
from mpihod.survey.tracer import Selection
from mpihod.workers import Workers


@dataclass(frozen=True, eq=False)
class Region:
    """A field, or several that share sky. Only the mappings depend on which samples there are."""

    first_patch: int  # among those of all regions
    layout: Layout
    tile_corners: FloatArray  # (tile, lower or upper, axis): boxes round each tile's points
    sorted_galaxies: Mapping[str, SortedPoints]  # by field
    sorted_randoms: Mapping[str, SortedPoints]
    field_of: Mapping[str, str]  # by sample, as are the rest
    galaxies: Mapping[str, PatchCatalogue]
    randoms: Mapping[str, PatchCatalogue]
    shuffled: frozenset[str]  # the samples whose randoms take their galaxies' redshifts

    @property
    def patches(self) -> int:
        return self.layout.patches


def lay_out(
    survey: Survey, n_randoms: Mapping[str, int], patches: int, stream: tuple[int, str]
) -> list[tuple[Layout, list[str]]]:
    """Each region, and the names of its fields."""
    groups = sharing_sky(survey)
    counts = share_out(patches, [group[0].footprint.area_deg2 for group in groups])

    def layout(widest: SurveyField, patches: int) -> Layout:
        rng = random_stream(*stream, "patches", widest.name)
        return Layout.of(
            widest.name, widest.footprint, patches, n_randoms[widest.name], widest.n_selected, rng
        )

    return [
        (layout(group[0], count), [one.name for one in group])
        for group, count in zip(groups, counts, strict=True)
    ]


def make_regions(
    survey: Survey,
    layouts: Sequence[tuple[Layout, list[str]]],
    n_randoms: Mapping[str, int],
    correlations: Sequence[tuple[str, ...]],
    settings: ClusteringSettings,
    cosmology: Cosmology | None,
    stream: tuple[int, str],
    workers: Workers,
) -> tuple[Region, ...]:
    """`n_randoms` is by field. With a cosmology, the points get distances."""
    fields = {one.name: one for one in survey.fields}
    sorters = [
        FieldSorter(
            field=(field := fields[name]),
            layout=layout,
            n_randoms=n_randoms[name],
            sample_cuts={sample: cuts_of_sample(survey.selections[sample]) for sample in field.members},
            crosses=[
                (one[0], one[1]) for one in correlations if one[1:] and field.members.keys() >= set(one)
            ],
            bootstraps=settings.galaxy_bootstraps,
            cosmology=cosmology,
            stream=stream,
            workers=workers,
        )
        for layout, names in layouts
        for name in names
    ]
    randoms, galaxies = _sort(sorters, workers)
    regions = list[Region]()
    for layout, names in layouts:
        field_of = {sample: name for name in names for sample in fields[name].members}
        shuffled = frozenset(
            sample
            for sample, name in field_of.items()
            if not _have_redshifts_for(fields[name].footprint, survey.selections[sample])
        )
        of_samples = {sample: randoms[name].of(sample) for sample, name in field_of.items()}
        for sample in shuffled if cosmology else ():
            own = galaxies[field_of[sample]]
            distances = own.distances[own.place_of[sample]]
            of_samples[sample] = of_samples[sample].shuffled(
                distances.middles(SHUFFLED_DISTANCES)
                if len(distances.values)
                else np.full(SHUFFLED_DISTANCES, cosmology.hubble_distance)  # type: ignore[union-attr]
            )
        regions.append(
            Region(
                first_patch=sum(one.patches for one in regions),
                layout=layout,
                tile_corners=enclosing(
                    [kind[name].corners for kind in (randoms, galaxies) for name in names]
                ),
                sorted_galaxies={name: galaxies[name] for name in names},
                sorted_randoms={name: randoms[name] for name in names},
                field_of=field_of,
                galaxies={sample: galaxies[name].of(sample) for sample, name in field_of.items()},
                randoms=of_samples,
                shuffled=shuffled,
            )
        )
    return tuple(regions)


def _sort(
    sorters: Sequence[FieldSorter], workers: Workers
) -> tuple[dict[str, SortedPoints], dict[str, SortedPoints]]:
    """The randoms and the galaxies, each by field."""
    tasks = [
        *([partial(one.randoms, number) for number in range(one.random_batches)] for one in sorters),
        *([partial(one.galaxies, number) for number in range(len(one.field.parts))] for one in sorters),
    ]
    batches = iter(
        workers.map("Sorting into tiles", lambda task: task(), [one for own in tasks for one in own])
    )
    wholes = [joined(list(islice(batches, len(own)))) for own in tasks]
    catalogues = iter(gathered([one for whole in wholes for one in whole.catalogues], workers))
    wholes = [replace(whole, catalogues=list(islice(catalogues, len(whole.catalogues)))) for whole in wholes]
    names = [one.field.name for one in sorters]
    return dict(zip(names, wholes, strict=False)), dict(zip(names, wholes[len(names) :], strict=True))


def sharing_sky(survey: Survey) -> list[list[SurveyField]]:
    """Fields that overlap, and hold different samples, must share their patches. The widest comes first."""
    fields = {one.name: one for one in survey.fields if one.members}
    group_of = {name: [one] for name, one in fields.items()}
    if any(selection.fields for selection in survey.selections.values()):
        for first, second, _ in overlaps({name: one.footprint for name, one in fields.items()}):
            both = group_of[first] + group_of[second]
            samples = [name for one in both for name in one.members]
            if len(set(samples)) == len(samples):
                both.sort(key=lambda one: -one.footprint.area_deg2)
                group_of |= {one.name: both for one in both}
    return [group for name, group in group_of.items() if group[0].name == name]


def _have_redshifts_for(footprint: Footprint, selection: Selection) -> bool:
    """Their n(z) is the whole catalogue's, and not that of a sample with a cut that they cannot share."""
    needed = {REDSHIFT, *(cut.key for cut in selection.cuts)}
    return (
        isinstance(footprint, RandomsFootprint)
        and selection.log_mstar_min is None
        and needed <= footprint.columns
    )
