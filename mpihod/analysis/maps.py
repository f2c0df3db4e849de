"""Maps of a sample's density contrast, and their peaks (Geach et al. 2012, Fig. 5)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpihod.analysis.findings import Findings
from mpihod.analysis.settings import OverdensitySettings
from mpihod.results.field_view import FieldView
from mpihod.sphere import unit_vectors
from mpihod.survey.overdensity import ContrastMap, MappedField, Peak, contrast_map, find_peaks

_DEFAULT_FWHM_MPC = 5.0


@dataclass(frozen=True)
class SampleMap:
    """One sample in one field. It is computed when first asked for."""

    sample: str
    view: FieldView
    settings: OverdensitySettings
    distance: float
    fwhm: float

    @property
    def share(self) -> float:
        """Of the sample's galaxies, those that the results list, and so the map is made from."""
        return (self.view.shares or {}).get(self.sample, 1.0)

    @property
    def has_enough_galaxies(self) -> bool:
        return self.view.members[self.sample].effective_count > 2 * self.settings.neighbours

    @cached_property
    def field(self) -> MappedField:
        view, members = self.view, self.view.members[self.sample]
        galaxies = unit_vectors(view.galaxies.ra_deg[members.index], view.galaxies.dec_deg[members.index])
        randoms = unit_vectors(view.randoms.ra_deg, view.randoms.dec_deg)
        return MappedField(galaxies, members.weight, randoms, view.area_deg2)

    @cached_property
    def image(self) -> ContrastMap:
        return contrast_map(
            self.field, float(np.degrees(self.fwhm / self.distance)), self.settings.neighbours
        )

    @cached_property
    def peaks(self) -> list[Peak]:
        return find_peaks(self.field, self.image, self.settings.peaks)

    @property
    def fwhm_used(self) -> float:
        return float(np.radians(self.image.fwhm_deg) * self.distance)


def overdensity_maps(findings: Findings) -> dict[str, list[SampleMap]]:
    """By sample, a map for each of its fields."""
    settings, cosmology, maps = findings.settings.overdensity, findings.cosmology, {}
    if settings is None:
        return {}
    fwhm = settings.fwhm or _DEFAULT_FWHM_MPC * cosmology.h_factor
    for sample in findings.measured:
        views = [view for view in findings.results.fields if sample.name in view.members]
        if views and (not settings.samples or sample.name in settings.samples):
            distance = float(cosmology.comoving_distance(findings.z_of(sample)))
            maps[sample.name] = [SampleMap(sample.name, view, settings, distance, fwhm) for view in views]
    return maps
