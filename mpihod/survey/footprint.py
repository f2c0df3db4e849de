"""The sky that a field covers: which galaxies are in it, its area, and randoms that trace it."""

from mpihod.job.base import Column
from mpihod.job.catalogue import PositionUnit
from mpihod.job.footprint import FootprintKeys
from mpihod.survey.catalogue import read_positions
from mpihod.survey.masked_footprint import MaskedFootprint
from mpihod.survey.masks import read_mask
from mpihod.survey.mismatch import check_match
from mpihod.survey.randoms import Footprint, Randoms
from mpihod.survey.randoms_footprint import RandomsFootprint, check_own_randoms

__all__ = ["Footprint", "Randoms", "check_match", "read_footprint"]


def read_footprint(
    keys: FootprintKeys, default_columns: tuple[Column, Column], default_unit: PositionUnit | None = None
) -> Footprint:
    """A field's footprint. The defaults are the catalogue's, which randoms share unless they name columns."""
    if keys.randoms and keys.area_deg2:
        named = keys.random_columns
        ra, dec, weight = (named.ra, named.dec, named.weight) if named else (*default_columns, None)
        randoms = Randoms(
            *read_positions(keys.randoms, ra, dec, weight, unit=None if named else default_unit),
            keys.area_deg2,
        )
        check_own_randoms(keys.randoms, randoms)
        return RandomsFootprint(randoms)
    keep = [read_mask(source) for source in keys.keep]
    veto = [read_mask(source, veto=True) for source in keys.veto]
    return MaskedFootprint(keys.box, keep, veto)
