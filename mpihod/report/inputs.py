"""The files that a job hands to its report."""

from mpihod.job.schema import Job


def check_report_inputs(job: Job) -> None:
    """Refuse a faulty file in `[report]` before any heavy work."""
