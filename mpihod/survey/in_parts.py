"""A field whose catalogue is too large for one process: its samples are selected part by part."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from mpihod.arrays import BoolArray, FloatArray, random_stream
from mpihod.io.catalogue import Catalogue
from mpihod.io.catalogue_parts import CatalogueParts
from mpihod.survey.masked_footprint import MaskedFootprint
from mpihod.survey.randoms import Footprint
from mpihod.survey.samples import GalaxyRows, Members, SampleSums, Selected, SurveyField, select_samples
from mpihod.survey.settings import FieldSettings
from mpihod.survey.tiles import in_box
from mpihod.survey.tracer import Selection
from mpihod.workers import Workers

_GALAXIES_FOR_GUARDS, _FEWEST_OF_A_PART = 200_000, 2000
_SHARE_FOR_A_SAMPLE = 0.25  # of those numbers


@dataclass(frozen=True)
class _Thinned:
    """The rows of a part whose lot, a random number from 0 to 1, is below `share`."""

    catalogue: Catalogue
    member_weights: Mapping[str, FloatArray]  # by sample; 0 for the other rows
    lot: FloatArray
    share: float

    def members(self, sample: str) -> Members:
        weight = self.member_weights[sample]
        return Members(index := np.flatnonzero(weight).astype(np.int32), weight[index])


@dataclass(frozen=True)
class _SelectedPart:
    galaxies: GalaxyRows
    sums: Mapping[str, SampleSums]
    removed: Mapping[str, int]
    selected: _Thinned
    of_samples: Mapping[str, _Thinned]
    within_bounds: _Thinned  # these two are from before any cut
    beyond_bounds: _Thinned


def field_in_parts(
    settings: FieldSettings,
    footprint: Footprint,
    footprints: Mapping[str, Footprint],
    catalogue: CatalogueParts,
    selections: Sequence[Selection],
    workers: Workers,
) -> tuple[SurveyField, tuple[FloatArray, FloatArray]]:
    """And the positions of some rows from before any cut, to compare with the footprint."""
    most = max(_GALAXIES_FOR_GUARDS // len(catalogue.parts), _FEWEST_OF_A_PART)

    def select_part(number: int) -> _SelectedPart:
        whole, rng = catalogue.load(number), random_stream(0, "galaxies for the guards", number)
        found, inside = select_samples(settings, footprint, whole, selections), np.ones(len(whole), bool)
        if isinstance(footprint, MaskedFootprint):
            inside = in_box(footprint.bounds, whole.ra_deg, whole.dec_deg)
        positions = Catalogue(whole.ra_deg, whole.dec_deg)
        return _SelectedPart(
            found.kept(workers),
            found.sums,
            found.catalogue.removed,
            _thin(found.catalogue, found.members, np.ones(len(found.catalogue), bool), most, rng),
            {name: _thin_sample(found, name, _SHARE_FOR_A_SAMPLE * most, number) for name in found.members},
            *(_thin(positions, {}, rows, most, rng) for rows in (inside, ~inside)),
        )

    parts = workers.map("Selecting samples", select_part, range(len(catalogue.parts)))
    workers.discard(one.numbers for one in catalogue.parts)
    selected, removed = _pooled([one.selected for one in parts]), Counter[str]()
    for one in parts:
        removed.update(one.removed)
    members = {name: selected.members(name) for name in selected.member_weights}
    pooled = {name: _pooled([one.of_samples[name] for one in parts]) for name in members}
    of_samples = {name: (one.catalogue, one.members(name)) for name, one in pooled.items()}
    sums = {name: reduce(add, (one.sums[name] for one in parts)) for name in members}
    uncut = Catalogue.joined(
        [
            _pooled([getattr(one, side) for one in parts]).catalogue
            for side in ("within_bounds", "beyond_bounds")
        ]
    )
    own = (
        replace(selected.catalogue, removed=dict(removed)),
        members,
        sums,
        tuple(one.galaxies for one in parts),
    )
    field = SurveyField(settings, footprint, footprints, *own, selected.share, of_samples)
    return field, (uncut.ra_deg, uncut.dec_deg)


def _thin(
    catalogue: Catalogue,
    members: Mapping[str, Members],
    among: BoolArray,
    most: int,
    rng: np.random.Generator,
) -> _Thinned:
    lot, share = rng.random(len(catalogue)), most / max(int(among.sum()), most)
    kept, weights = among & (lot < share), {}
    for name, one in members.items():
        weight = np.zeros(len(catalogue))
        weight[one.index] = one.weight
        weights[name] = weight[kept]
    return _Thinned(catalogue.subset(kept, "thinned"), weights, lot[kept], share)


def _thin_sample(found: Selected, sample: str, most: float, part: int) -> _Thinned:
    whole, members = found.catalogue, found.members[sample]
    lot = random_stream(0, "a sample for the guards", part).random(len(members.index))
    kept = lot < (share := most / max(len(lot), most))
    rows = members.index[kept]
    z, z_error = (None if values is None else values[rows] for values in (whole.z, whole.z_error))
    catalogue = Catalogue(whole.ra_deg[rows], whole.dec_deg[rows], whole.weight[rows], z, z_error)
    return _Thinned(catalogue, {sample: members.weight[kept]}, lot[kept], share)


def _pooled(parts: Sequence[_Thinned]) -> _Thinned:
    """At the least of their shares, so that every row had the same chance."""
    lot, share = np.concatenate([one.lot for one in parts]), min(one.share for one in parts)
    weights = {
        name: np.concatenate([one.member_weights[name] for one in parts])[lot < share]
        for name in parts[0].member_weights
    }
    catalogue = Catalogue.joined([one.catalogue for one in parts]).subset(lot < share, "thinned")
    return _Thinned(catalogue, weights, lot[lot < share], share)
