"""What is kept of a field for its figures, and for users who want its patches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mpihod.arrays import FloatArray, IntArray, random_stream
from mpihod.statistics.regions import Region
from mpihod.survey.samples import GalaxyRows, Members, SurveyField
from mpihod.survey.selection import MassLimit, limiting_masses
from mpihod.workers import Workers, as_rows

_MOST_MEMBERS, _MOST_IN_OVERVIEW = 100_000, 50_000


@dataclass(frozen=True)
class SkyPoints:
    ra_deg: FloatArray
    dec_deg: FloatArray
    patch: IntArray


@dataclass(frozen=True)
class MassOverview:
    """A fair sample of all selected galaxies, whether in a sample or not."""

    z: FloatArray
    log_mstar: FloatArray
    log_mstar_limiting: FloatArray | None
    limit: MassLimit | None


@dataclass(frozen=True)
class FieldView:
    name: str
    area_deg2: float
    n_selected: int
    removed: Mapping[str, int]  # how many objects each cut took, in order
    n_randoms: int
    patches: int
    galaxies: SkyPoints  # those in any sample
    catalogue_rows: IntArray  # their rows in the catalogue's file, from 0
    members: Mapping[str, Members]  # by sample: places in `galaxies`, and weights
    randoms: SkyPoints  # a fair sample, drawn in proportion to their weights
    masses: MassOverview | None
    shares: Mapping[str, float] | None = None  # of each sample whose members are not all listed


def shown_galaxies(field: SurveyField, region: Region, workers: Workers, number: int) -> GalaxyRows:
    """Those of one part of the catalogue that the view keeps. Their positions come with their patch."""
    part, kept, shares = field.parts[number], {}, _shares(field)
    lot = random_stream(0, "shown galaxies", number).random(len(part.positions))
    is_shown = np.zeros(len(lot), dtype=bool)
    for name, rows in part.members.items():
        kept[name] = (members := rows[:])[lot[members["index"]] < shares.get(name, 1)]
        is_shown[kept[name]["index"]] = True
    positions, place = part.positions[:][is_shown], np.cumsum(is_shown) - 1
    for members in kept.values():
        members["index"] = place[members["index"]]
    ra_deg, dec_deg = positions["ra_deg"], positions["dec_deg"]
    shown = as_rows(
        ra_deg=ra_deg, dec_deg=dec_deg, row=positions["row"], patch=region.layout.patch_of(ra_deg, dec_deg)
    )
    return GalaxyRows(workers.keep(shown), {name: workers.keep(members) for name, members in kept.items()})


def _shares(field: SurveyField) -> dict[str, float]:
    large = {name: one.members for name, one in field.sums.items() if one.members > _MOST_MEMBERS}
    return {name: _MOST_MEMBERS / members for name, members in large.items() if len(field.parts) > 1}


def view_field(field: SurveyField, region: Region, shown: Sequence[GalaxyRows]) -> FieldView:
    catalogue, randoms = field.catalogue, region.sorted_randoms[field.name]
    masses = None
    if catalogue.z is not None and catalogue.log_mstar is not None:
        few, cut = slice(None, None, 1 + len(catalogue) // _MOST_IN_OVERVIEW), field.settings.magnitude_limit
        log_mstar = catalogue.log_mstar[few]
        limiting = (
            limiting_masses(log_mstar, catalogue.extra[str(cut.column)][few], cut.limit) if cut else None
        )
        masses = MassOverview(catalogue.z[few], log_mstar, limiting, field.mass_limit)
    galaxies = np.concatenate([one.positions[:] for one in shown])
    firsts = np.cumsum([0, *(len(one.positions) for one in shown[:-1])], dtype=np.int32)

    def members(name: str) -> Members:
        parts = [one.members[name][:] for one in shown]
        index = np.concatenate([one["index"] + first for one, first in zip(parts, firsts, strict=True)])
        return Members(index, np.concatenate([one["weight"] for one in parts]))

    return FieldView(
        name=field.name,
        area_deg2=field.footprint.area_deg2,
        n_selected=field.n_selected,
        removed=catalogue.removed,
        n_randoms=randoms.catalogues[0].source_size,
        patches=region.patches,
        galaxies=SkyPoints(galaxies["ra_deg"], galaxies["dec_deg"], galaxies["patch"]),
        catalogue_rows=galaxies["row"],
        members={name: members(name) for name in field.members},
        randoms=SkyPoints(*randoms.shown),
        masses=masses,
        shares=_shares(field) or None,
    )
