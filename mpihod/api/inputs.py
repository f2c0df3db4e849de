"""Arrays and tables as a notebook hands them over."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from astropy.units import Quantity
from numpy.typing import ArrayLike

from mpihod.config.schema import validated
from mpihod.core.arrays import FloatArray
from mpihod.core.errors import InputError
from mpihod.core.settings import MAX_REDSHIFT
from mpihod.cosmology.settings import CosmologySettings
from mpihod.cosmology.universe import Cosmology, CosmologyLike, as_cosmology
from mpihod.io.columns import as_written
from mpihod.likelihood.settings import ModelSettings, SampleFitSettings
from mpihod.statistics.data_vector import Measurement
from mpihod.survey.footprint import REDSHIFT, Footprint
from mpihod.survey.randoms.own import footprint_of_randoms, read_footprint
from mpihod.survey.settings import FootprintSettings
from mpihod.theory.simulation.settings import HaloCatalogueSettings


def footprint_from(
    footprint: Mapping[str, Any] | None,
    randoms_deg: tuple[ArrayLike, ArrayLike] | None,
    area_deg2: float | None,
    random_weight: ArrayLike | None = None,
    random_z: ArrayLike | None = None,
) -> tuple[Footprint, int | None]:
    """The sky, and how many randoms were asked for."""
    given = {"random_weight": random_weight, "random_z": random_z}
    of_randoms = {name: finite(values, name) for name, values in given.items() if values is not None}
    for name, values in of_randoms.items():
        if randoms_deg is None or values.shape != np.shape(randoms_deg[0]):
            raise InputError(f"{name} needs one value for each of the randoms in randoms_deg.")
    if (weight := of_randoms.get("random_weight")) is not None and np.any(weight < 0):
        raise InputError("random_weight has negative values. Leave those randoms out.")
    if footprint is not None and randoms_deg is None and area_deg2 is None:
        settings = validated(FootprintSettings, footprint, where="footprint")
        if not settings.randoms:
            return read_footprint(settings, ("ra", "dec")), settings.n_randoms
    elif footprint is None and randoms_deg is not None and (area_deg2 is None or area_deg2 > 0):
        ra, dec = positions(*randoms_deg, "randoms")
        columns = {} if random_z is None else {REDSHIFT: as_written(of_randoms["random_z"])}
        return footprint_of_randoms("randoms_deg", ra, dec, weight, columns, area_deg2=area_deg2), len(ra)
    raise InputError(
        "measure_wtheta: give either a footprint (box, masks), or randoms_deg and any area_deg2."
    )


def positions(ra_deg: ArrayLike, dec_deg: ArrayLike, whose: str) -> tuple[FloatArray, FloatArray]:
    ra, dec = finite(ra_deg, f"The {whose}' RA", "deg"), finite(dec_deg, f"The {whose}' Dec", "deg")
    if ra.ndim != 1 or ra.shape != dec.shape or np.any(np.abs(dec) > 90):
        raise InputError(f"The {whose}' RA and Dec must be equally long lists, with Dec within ±90°.")
    return ra % 360, dec


def finite(values: ArrayLike, what: str, unit: str | None = None) -> FloatArray:
    """Plain float64, from lists, masked arrays, and astropy columns or quantities in any angular unit."""
    array = np.ma.filled(np.ma.asarray(values, dtype=np.float64), np.nan)
    if unit and (own_unit := getattr(values, "unit", None)):
        array = Quantity(np.asarray(array), own_unit).to_value(unit)
    if not np.isfinite(array).all():
        raise InputError(f"{what} has {np.sum(~np.isfinite(array)):,} missing values. Leave those rows out.")
    return np.asarray(array)


def model_and_cosmology(
    cosmology: CosmologyLike, model: Mapping[str, Any], where: str
) -> tuple[ModelSettings, Cosmology]:
    settings, cosmology = validated(ModelSettings, model, where=where), as_cosmology(cosmology)
    validated(
        CosmologySettings,
        {key: getattr(cosmology, key) for key in CosmologySettings.model_fields},
        where="Cosmology",
    )
    if "transfer_function" in model:
        cosmology = replace(cosmology, transfer_function=settings.transfer_function)
    return settings, cosmology


def simulation_from(
    table: Mapping[str, Any] | None, model: ModelSettings, where: str
) -> HaloCatalogueSettings | None:
    if (table is None) == (model.theory == "simulation"):
        raise InputError(
            f'{where}: theory="simulation" and halo_catalogue go together. Give both, or neither.'
        )
    return (
        None if table is None else validated(HaloCatalogueSettings, table, where=f"{where}: halo_catalogue")
    )


def with_origin(measurement: Measurement, cosmology: Cosmology, settings: SampleFitSettings) -> Measurement:
    """So that `fit_hod` can refuse other units, and keep to what the sample's table says of its fit."""
    defaults = SampleFitSettings()
    keys = {key: getattr(settings, key) for key, default in defaults if getattr(settings, key) != default}
    return replace(measurement, cosmology=cosmology, sample_keys=keys)


def check_redshift(z: float) -> None:
    if not 0 <= z <= MAX_REDSHIFT:
        raise InputError(f"The halo model runs from z = 0 to {MAX_REDSHIFT}, not {z:g}.")
