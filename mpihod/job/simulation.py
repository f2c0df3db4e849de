"""The keys that describe the halo catalogue of a periodic simulation box."""

from typing import Annotated

from pydantic import Field

from mpihod.job.base import Column, InputFile, Positive, Section
from mpihod.job.model import Units

MAX_DRAWS = 1000


class HaloColumns(Section):
    x: Column = "x"
    y: Column = "y"
    z: Column = "z"
    mass: Column = "mass"  # or its log10
    concentration: Column | None = None
    parent_id: Column | None = None  # negative or 0 for a host
    is_subhalo: Column | None = None


class HaloCatalogueKeys(Section):
    """`units` and `mass_definition` are the file's, and need not be the job's. Lengths are comoving."""

    file: InputFile
    table: int | str | None = None
    columns: HaloColumns = HaloColumns()
    box_size: Positive
    units: Units
    mass_definition: str
    mass_factor: Positive = 1.0  # 1e10 for masses in 1e10 Msun/h
    position_factor: Positive = 1.0  # 1e-3 for positions in kpc/h
    redshift: Annotated[float, Field(ge=0, le=20)] | None = None
    draws: Annotated[int, Field(ge=1, le=MAX_DRAWS)] = 10
