"""Everything that a run found. `schema.py` says how `results.h5` holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mpihod.core.arrays import FloatArray, IntArray, random_stream
from mpihod.core.workers import Workers, as_rows
from mpihod.counting.regions import Region
from mpihod.sampling.fit import HodFit, SamplePosterior
from mpihod.simple_fits.fits import SimpleFits
from mpihod.statistics.data_vector import Block, Measurement
from mpihod.survey.footprint import MaskedFootprint
from mpihod.survey.randoms.own import RandomsFootprint
from mpihod.survey.samples import SurveyField
from mpihod.survey.selecting import GalaxyRows, MassLimit, Members, limiting_masses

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
    own_redshifts: Mapping[str, bool] | None = None  # by sample: whether its randoms keep their own redshifts
    has_random_weights: bool = False
    files_are_balanced: bool = False  # whether its files of randoms were normalised apart
    has_healpix_mask: bool = False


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
    large = {name: sums.members for name, sums in field.sums.items() if sums.members > _MOST_MEMBERS}
    return {name: _MOST_MEMBERS / members for name, members in large.items() if len(field.parts) > 1}


def view_field(field: SurveyField, region: Region, shown: Sequence[GalaxyRows]) -> FieldView:
    catalogue, randoms = field.catalogue, region.sorted_randoms[field.name]
    masses = None
    if (
        catalogue.z is not None
        and catalogue.log_mstar is not None
        and (known := np.flatnonzero(np.isfinite(catalogue.z + catalogue.log_mstar))).size
    ):
        few, cut = known[:: 1 + len(known) // _MOST_IN_OVERVIEW], field.settings.magnitude_limit
        log_mstar = catalogue.log_mstar[few]
        limiting = (
            limiting_masses(log_mstar, catalogue.extra[str(cut.column)][few], cut.limit) if cut else None
        )
        masses = MassOverview(catalogue.z[few], log_mstar, limiting, field.mass_limit)
    galaxies = np.concatenate([galaxy_rows.positions[:] for galaxy_rows in shown])
    firsts = np.cumsum([0, *(len(galaxy_rows.positions) for galaxy_rows in shown[:-1])], dtype=np.int32)

    def members(name: str) -> Members:
        parts = [galaxy_rows.members[name][:] for galaxy_rows in shown]
        index = np.concatenate([part["index"] + first for part, first in zip(parts, firsts, strict=True)])
        return Members(index, np.concatenate([part["weight"] for part in parts]))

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
        own_redshifts={name: name not in region.shuffled for name in field.members},
        has_random_weights=isinstance(field.footprint, RandomsFootprint) and field.footprint.is_weighted,
        has_healpix_mask=isinstance(field.footprint, MaskedFootprint)
        and any(hasattr(mask, "nside") for mask in (*field.footprint.keep, *field.footprint.veto)),
        files_are_balanced=field.balance is not None,
    )


FORMAT_VERSION = 2
RIVAL = "simulation = "  # begins the name of a variant that is fitted on another simulation


@dataclass(frozen=True)
class SimulatedClustering:
    """A fitted HOD in a simulation's haloes. Rows are the best fit and then draws from the posterior."""

    r_edges: FloatArray
    xi: FloatArray
    analytic_xi: FloatArray
    n_g: FloatArray
    w: FloatArray  # at the scales of the sample's first statistic, behind its window


def _fit_among(fits: Sequence[HodFit], sample: str) -> HodFit | None:
    return next((fit for fit in fits if any(posterior.name == sample for posterior in fit.samples)), None)


@dataclass(frozen=True, kw_only=True)
class Results:
    """A run. Masses, lengths and densities are in `units`, and mappings are by sample unless they say so."""

    format_version: int = FORMAT_VERSION  # of the file that it came from
    units: str
    job: str  # every setting, defaults included, as JSON
    versions: Mapping[str, str]  # by package
    samples: tuple[str, ...]  # in the job's order
    fields: tuple[FieldView, ...]
    measurements: Mapping[str, Measurement]
    crosses: tuple[Block, ...] = ()
    fits: tuple[HodFit, ...]
    separate_fits: tuple[HodFit, ...] = ()  # of each redshift of a joint fit alone
    variants: Mapping[str, tuple[HodFit, ...]]  # by the ingredient that was swapped
    simple_fits: Mapping[str, SimpleFits]
    simulations: Mapping[str, SimulatedClustering]
    truths: Mapping[str, Mapping[str, float]]  # of samples from a mock
    missing: Mapping[str, str]  # by task: why its result is not here
    # Only from format 1, which resampled the count even of a sample whose n_g was given.
    relative_densities: Mapping[str, FloatArray] = field(default_factory=dict)

    def fit_of(self, sample: str) -> HodFit | None:
        return _fit_among(self.fits, sample)

    def separate_fit_of(self, sample: str) -> HodFit | None:
        return _fit_among(self.separate_fits, sample)

    @property
    def posteriors(self) -> dict[str, SamplePosterior]:
        return {posterior.name: posterior for fit in self.fits for posterior in fit.samples}

    def flags_of(self, sample: str) -> dict[str, str]:
        """Each thing to be wary of in this sample: a short label, and what it means."""
        sources = (self.measurements.get(sample), self.simple_fits.get(sample), self.fit_of(sample))
        return {label: meaning for source in sources if source for label, meaning in source.flags.items()}
