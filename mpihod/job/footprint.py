"""The keys of a field that say which part of the sky it covers."""

from typing import Annotated

from pydantic import Field

from mpihod.job.base import Column, InputFile, Interval, Positive, Section

MAX_RANDOMS = 200_000_000


class Box(Section):
    ra_deg: tuple[float, float]
    dec_deg: Interval


class RandomColumns(Section):
    ra: Column
    dec: Column
    weight: Column | None = None


class FootprintKeys(Section):
    box: Box | None = None
    keep: tuple[InputFile, ...] = ()
    veto: tuple[InputFile, ...] = ()
    n_randoms: Annotated[int, Field(ge=100, le=MAX_RANDOMS)] | None = None
    randoms: InputFile | None = None
    random_columns: RandomColumns | None = None
    area_deg2: Annotated[Positive, Field(le=41_253)] | None = None
