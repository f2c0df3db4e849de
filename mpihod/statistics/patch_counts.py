"""The pair counts of one block in one field, from which every realisation follows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from mpihod.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Bootstraps:
    """The counts in each galaxy-bootstrap realisation."""

    dd: FloatArray  # (realisation, cell)
    dr: FloatArray
    galaxy_sums: FloatArray  # (realisation, Σw or Σw²)


@dataclass(frozen=True)
class SecondSample:
    """What a cross-correlation knows of its second sample. It shares some points with the first."""

    dr: FloatArray  # its galaxies, with the first sample's randoms
    galaxy_sums: FloatArray
    random_sums: FloatArray
    shared_galaxies: FloatArray  # (patch,): Σ w₁ w₂ over the galaxies that are in both samples
    shared_randoms: FloatArray
    bootstrap_dr: FloatArray | None = None
    bootstrap_sums: FloatArray | None = None  # (realisation, Σw₂ or Σ w₁ w₂ of the shared galaxies)


@dataclass(frozen=True)
class PatchCounts:
    """Weighted counts, of shape (patch pair, cell).

    An autocorrelation holds each pair once. A cross-correlation holds each galaxy of the first sample with
    each of the second, and its `dr` is with the second sample's randoms.
    """

    patch_pairs: IntArray  # (patch pair, 2), the lower patch first; only those that hold pairs
    dd: FloatArray
    dr: FloatArray
    rr: FloatArray
    galaxy_sums: FloatArray  # (patch, Σw or Σw²)
    random_sums: FloatArray
    bootstraps: Bootstraps | None = None
    second: SecondSample | None = None
    used_corrfunc: bool | None = None  # for any of these pairs. Older results do not say.

    @property
    def covered_patches(self) -> int:
        """Those that hold its sky: not all, if it shares them with a wider field, or its randoms are cut."""
        covered = self.random_sums[:, 0] > 0
        return int((covered & (self.second.random_sums[:, 0] > 0) if self.second else covered).sum())

    def mapped(self, function: Callable[[FloatArray], FloatArray]) -> "PatchCounts":
        """With `function` applied to every array of counts."""
        drawn, second = self.bootstraps, self.second
        if drawn:
            drawn = replace(drawn, dd=function(drawn.dd), dr=function(drawn.dr))
        if second:
            of_bootstraps = None if second.bootstrap_dr is None else function(second.bootstrap_dr)
            second = replace(second, dr=function(second.dr), bootstrap_dr=of_bootstraps)
        return replace(
            self,
            dd=function(self.dd),
            dr=function(self.dr),
            rr=function(self.rr),
            bootstraps=drawn,
            second=second,
        )
