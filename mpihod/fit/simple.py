"""Fits with one or two parameters, which need no sampler."""

from collections.abc import Mapping
from dataclasses import dataclass

from mpihod.arrays import FloatArray
from mpihod.cosmology import HaloPopulation
from mpihod.fit.target import Target
from mpihod.job.model import ModelKeys, PowerLawKeys


@dataclass(frozen=True)
class SimpleFits:
    @property
    def columns(self) -> dict[str, float]:
        """What these fits add to the sample's row of the summary."""
        return {}

    @property
    def w_model(self) -> FloatArray:
        """The better founded of the fits, at the measurement's angles and behind its window."""
        raise NotImplementedError

    @property
    def flags(self) -> Mapping[str, str]:
        return {}


def fit_simple(
    target: Target, haloes: HaloPopulation, model: ModelKeys, power_law: PowerLawKeys
) -> SimpleFits:
    raise NotImplementedError
