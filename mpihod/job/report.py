"""The job's `[report]` table."""

from mpihod.job.base import Section


class ReportKeys(Section):
    pass
