"""What every statistic offers. `registry.py` lists them, and docs/architecture.md says how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.cosmology import Cosmology
from mpihod.statistics.data_vector import Block
from mpihod.statistics.estimator import log_edges
from mpihod.statistics.points import Points
from mpihod.statistics.published_tables import read_block
from mpihod.statistics.settings import ClusteringSettings, PublishedSettings
from mpihod.survey.samples import Survey
from mpihod.survey.tracer import Tracer
from mpihod.theory.galaxies import Predictor
from mpihod.theory.theory import Theory


class Axis(NamedTuple):
    """How figures show a quantity. `symbol` and `unit` may hold LaTeX between dollar signs."""

    symbol: str
    unit: str = ""
    h_power: int = 0  # that the unit gains in a job with h units
    is_log: bool = True


class Statistic(ABC):
    """How a kind of data is named, read from a published table, and predicted."""

    name: ClassVar[str]  # in the job, and of its output table
    value_name: ClassVar[str]  # of its column. That of its error ends in _err.
    scale_names: ClassVar[tuple[str, str, str]]  # the columns of a point's scale, and of its bin's ends
    range_key: ClassVar[str] = ""  # the job's key that limits the fitted scales
    nuisance: ClassVar[Mapping[str, str]] = {}  # the LaTeX labels of further parameters that priors may free

    # For the report. Those that are left empty are made from the names above.
    title: ClassVar[str] = ""  # in a sentence, as plain text
    scale_axis: ClassVar[Axis | None] = None
    value_axis: ClassVar[Axis | None] = None
    pairs_name: ClassVar[str] = ""  # of a column for the galaxy pairs, if its table is to have one
    sacc_type: ClassVar[str] = ""
    sacc_scale: ClassVar[tuple[str, float] | None] = None  # the scale's tag, and the factor to its unit

    @abstractmethod
    def predictor(self, block: Block, tracers: Sequence[Tracer], theory: Theory) -> Predictor:
        """The model of all the block's points, for a batch of HODs."""

    def read(self, path: Path, tracer: Tracer, settings: PublishedSettings, cosmology: Cosmology) -> Block:
        """A published table. With `settings.covariance` it may lack errors, which are then NaN."""
        return read_block(
            path,
            self.name,
            tracer.name,
            self.scale_names,
            self.value_name,
            needs_errors=not settings.covariance,
        )

    def check_fitted(self, block: Block) -> None:  # noqa: B027
        """Raise InputError if these published points cannot be fitted."""


@dataclass(frozen=True)
class Binning:
    """The cells that pairs are counted in: bins of the scale, each in layers along the line of sight."""

    edges: FloatArray
    layers: int = 1
    pi_max: float | None = None
    widest_bandwidth_dex: float | None = None  # of a kernel

    @property
    def cells(self) -> int:
        return (len(self.edges) - 1) * self.layers

    @property
    def baseline(self) -> float:
        """The value at which there are twice as many pairs as without clustering."""
        return 2 * self.pi_max if self.pi_max else 1.0


class SkyScale(NamedTuple):
    """How a statistic's scales lie on the sky, for one sample."""

    deg_per_unit: float = 1.0
    depth_share: float = 1.0  # of the pairs at one angle, those that it counts
    turnover: float = np.inf  # the scale beyond which its power law steepens


class PairStatistic(Statistic):
    """A statistic that is measured from pair counts, by the estimator of Landy & Szalay (1993)."""

    needs_distances: ClassVar[bool] = (
        False  # without, its scales are angles, and wide ones are counted in cells
    )
    randoms_per_galaxy: ClassVar[int] = 50  # DR then adds 2% to the shot noise
    shares_random_counts: ClassVar[bool] = False  # whether `counts_per_point` is the fast way to DR

    @abstractmethod
    def scale_range(self, settings: ClusteringSettings) -> tuple[float, float]:
        """The outer edges of its bins."""

    @abstractmethod
    def reach(self, points: Points, binning: Binning) -> FloatArray | float:
        """The chord on the unit sphere beyond which these points, or each of them, have no pairs."""

    @abstractmethod
    def count(self, first: Points, second: Points | None, binning: Binning) -> FloatArray:
        """The weighted pairs in each cell, between two sets of points or, each once, within the first."""

    @abstractmethod
    def counts_per_point(self, first: Points, second: Points, binning: Binning) -> FloatArray:
        """The weight of the second set in each cell around each of the first, of shape (point, cell)."""

    @abstractmethod
    def resampled_counts(self, first: Points, second: Points | None, binning: Binning) -> FloatArray:
        """`count` in each galaxy bootstrap, of shape (realisation, cell)."""

    def uses_corrfunc(self, first: Points, second: Points | None, binning: Binning) -> bool:
        """Whether `count` hands these pairs to Corrfunc, which a paper should then cite."""
        return False

    def binning(self, settings: ClusteringSettings, fewest_pairs_per_deg2: float) -> Binning:
        return Binning(log_edges(self.scale_range(settings), settings.bins))

    def sky_scale(self, binning: Binning, tracers: Sequence[Tracer], cosmology: Cosmology | None) -> SkyScale:
        return SkyScale()

    def check_survey(self, survey: Survey, settings: ClusteringSettings, cosmology: Cosmology | None) -> None:
        """Raise InputError if it cannot be measured on these galaxies."""
