"""Priors that keep the HODs of neighbouring thresholds alike in shape. See docs/likelihood.md.

Thresholds share most of their galaxies, so five of them hold far less than five times the information. With
a flat prior for each, the room that those priors have where satellites are few would count five times over.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mpihod.hod.base import Hod
from mpihod.hod.settings import PriorSetting
from mpihod.hod.zheng07 import Zheng07
from mpihod.inference.nesting import neighbouring_thresholds
from mpihod.inference.problem import FitSetup
from mpihod.survey.tracer import Tracer


class Shape(NamedTuple):
    """A parameter, less another if it has a `reference`."""

    parameter: str
    reference: str | None
    drift: float  # the r.m.s. change between thresholds whose densities differ tenfold


class Link(NamedTuple):
    """A Gaussian prior, of mean zero, on the change in a shape from one tracer to the next."""

    lower: str
    higher: str
    shape: Shape
    sigma: float


ZHENG07_SHAPES = (
    Shape("sigma_log_m", None, 0.3),
    Shape("alpha", None, 0.3),
    Shape("log_m1", "log_m_min", 0.3),
    Shape("log_m0", "log_m1", 1.0),
)
_LEAST_DEX, _DEX_IF_UNKNOWN = 0.05, 1.0


def threshold_links(setup: FitSetup, tracers: Sequence[Tracer], hods: Mapping[str, Hod]) -> Iterator[Link]:
    """Each shape is a random walk in log n_g, so a threshold between two others leaves their prior as it was.

    A parameter to which the job gives a prior has that prior alone.
    """
    for pair in neighbouring_thresholds(tracers) if setup.model.smooth_thresholds else ():
        lower, higher = (one.name for one in pair)
        if isinstance(hods[lower], Zheng07) and isinstance(hods[higher], Zheng07):
            for shape in ZHENG07_SHAPES:
                if all(_is_left_to_default(shape, setup.priors_of(name)) for name in (lower, higher)):
                    yield Link(lower, higher, shape, shape.drift * _dex_apart(*pair) ** 0.5)


def _is_left_to_default(shape: Shape, given: Mapping[str, PriorSetting]) -> bool:
    """A formula for the reference may state the shape."""
    return shape.parameter not in given and not isinstance(given.get(shape.reference or ""), str)


def _dex_apart(lower: Tracer, higher: Tracer) -> float:
    if not (lower.n_g and higher.n_g):
        return _DEX_IF_UNKNOWN
    return max(abs(float(np.log10(lower.n_g / higher.n_g))), _LEAST_DEX)
