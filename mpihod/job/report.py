"""The job's `[report]` table."""

from typing import Annotated

from pydantic import Field

from mpihod.job.base import Name
from mpihod.job.narrow_band import MAX_COMPARISONS, GivenTable, NarrowBandKeys


class ReportKeys(NarrowBandKeys):
    comparisons: Annotated[tuple[GivenTable, ...], Field(max_length=MAX_COMPARISONS)] = ()
    featured_sample: Name | None = None
    corner_plots: bool = True
    exports: bool = True
