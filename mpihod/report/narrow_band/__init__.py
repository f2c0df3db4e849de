"""The report's counterparts of Table 1 and Figures 1 to 5 of Geach et al. (2012)."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpihod.job.schema import Job
    from mpihod.report.pieces import Piece
    from mpihod.report.results import Results


def pieces(job: "Job", results: "Results") -> "list[Piece]":
    return []
