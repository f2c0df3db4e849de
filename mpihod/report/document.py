"""The report: its figures, its further tables and its page."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mpihod.job.schema import Job
from mpihod.report.results import Results


@dataclass(frozen=True)
class Piece:
    """A part of the report that any rank can write on its own."""

    name: str
    write: Callable[[Path], None]


def report_pieces(job: Job, results: Results) -> list[Piece]:
    return []


def write_page(job: Job, results: Results, pieces: list[Piece], folder: Path) -> None:
    pass
