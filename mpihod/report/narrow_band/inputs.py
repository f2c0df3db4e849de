"""The user's tables that a fit is compared with."""

from mpihod.job.schema import Job


def check_inputs(job: Job) -> None:
    """Refuse a faulty table before any heavy work."""
