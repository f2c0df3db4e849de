"""The keys that make samples from thresholds or bins in any column."""

from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from mpihod.limits import MAX_SAMPLES
from mpihod.settings import ONE_OR_MORE, Column, Name, Settings
from mpihod.survey.tracer import ColumnRange

Limits = Annotated[tuple[float, ...], ONE_OR_MORE, Field(max_length=MAX_SAMPLES)]


class ColumnSeries(Settings):
    column: Column
    label: Name | None = None  # for axes and legends, as plain text

    @model_validator(mode="after")
    def _names_a_column(self) -> Self:
        if not str(self.column).strip() or not str(self.column).isprintable():
            raise ValueError("`column` must be a column's name or a formula, on one line.")
        return self

    @property
    def ranges(self) -> list[ColumnRange]:
        raise NotImplementedError


class Thresholds(ColumnSeries):
    min: Limits = ()
    max: Limits = ()

    @model_validator(mode="after")
    def _run_one_way(self) -> Self:
        if bool(self.min) == bool(self.max):
            raise ValueError(
                "give either `min`, to keep the values above a threshold, or `max`, to keep those below. "
                "A limit at the other end goes in `cuts`."
            )
        return self

    @property
    def ranges(self) -> list[ColumnRange]:
        column = str(self.column)
        return [ColumnRange(column, min=one) for one in self.min] + [
            ColumnRange(column, max=one) for one in self.max
        ]


class Bins(ColumnSeries):
    edges: Limits

    @model_validator(mode="before")
    @classmethod
    def _are_not_those_of_the_angles(cls, table: Any) -> Any:
        if isinstance(table, int | list):
            raise ValueError(
                'write { column = "NAME", edges = [...] }. The bins in angle or r_p go in [clustering].'
            )
        return table

    @model_validator(mode="after")
    def _are_in_order(self) -> Self:
        rising = sorted(set(self.edges))
        if len(rising) < 2 or list(self.edges) not in (rising, rising[::-1]):
            raise ValueError("`edges` holds two or more different numbers, in rising or falling order.")
        return self

    @property
    def ranges(self) -> list[ColumnRange]:
        return [ColumnRange(str(self.column), *sorted(ends)) for ends in pairwise(self.edges)]
