"""The keys that name a pair of halotools components as the occupation model."""

from mpihod.job.base import Section


class CustomHod(Section):
    centrals: str
    satellites: str
