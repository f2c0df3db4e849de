"""How counted terms are put together again into a block's counts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.statistics.patch_counts import PatchCounts
from mpihod.statistics.shuffling import LayerShares
from mpihod.statistics.statistic import Binning, SkyScale
from mpihod.statistics.terms import PairSums
from mpihod.statistics.window import Geometry


@dataclass(frozen=True)
class FieldPlan:
    """One block in one field. `counts` has the sums of the weights, and awaits the pairs of the `terms`."""

    name: str
    first_patch: int
    geometry: Geometry
    counts: PatchCounts
    terms: Mapping[str, str]  # the keys of "dd", "dr", "rr" and, for a cross-correlation, "rd"
    doubled: tuple[str, ...] = ()  # those of a cross-correlation that an autocorrelation supplies
    shuffled: bool = False  # whether the randoms of both samples have the galaxies' own distances

    def filled(self, sums: Mapping[str, PairSums]) -> PatchCounts:
        found = {kind: sums[key] for kind, key in self.terms.items()}
        every, codes = (
            np.vstack([one.patch_pairs for one in found.values()]),
            [len(self.counts.galaxy_sums), 1],
        )
        patch_pairs = every[np.unique(every @ codes, return_index=True)[1]]

        def aligned(kind: str) -> FloatArray:
            counts = np.zeros((len(patch_pairs), found[kind].counts.shape[1]))
            counts[np.searchsorted(patch_pairs @ codes, found[kind].patch_pairs @ codes)] = found[kind].counts
            return counts * (1 + (kind in self.doubled))

        drawn, second, dd, dr = (
            self.counts.bootstraps,
            self.counts.second,
            found["dd"].bootstrap,
            found["dr"].bootstrap,
        )
        if drawn and dd is not None and dr is not None:
            drawn = replace(drawn, dd=dd * (1 + ("dd" in self.doubled)), dr=dr)
        if second:
            second = replace(second, dr=aligned("rd"), bootstrap_dr=found["rd"].bootstrap)
        return replace(
            self.counts,
            patch_pairs=patch_pairs,
            dd=aligned("dd"),
            dr=aligned("dr"),
            rr=aligned("rr"),
            bootstraps=drawn,
            second=second,
            used_corrfunc=any(one.used_corrfunc for one in found.values()),
        )


@dataclass(frozen=True)
class BlockPlan:
    """All that turns counted terms into one block, with no further look at a catalogue."""

    statistic: str
    tracers: tuple[str, ...]
    binning: Binning
    sky_scale: SkyScale
    patches: int  # of the whole survey
    fields: tuple[FieldPlan, ...]
    layer_shares: LayerShares | None = None  # if any field's randoms are shuffled

    @property
    def term_keys(self) -> list[str]:
        return [key for one in self.fields for key in one.terms.values()]
