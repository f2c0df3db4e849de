"""Compact patches of equal area, for resampling."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mpihod.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Patches:
    """A tree of straight cuts, each sharing out the randoms in proportion to the patches on its sides.

    Unlike k-means, this gives equal areas exactly, and the same patches every time.
    """

    count: int
    axis: int = 0
    cut: float = 0.0
    sides: "tuple[Patches, Patches] | None" = None

    @classmethod
    def dividing(cls, xyz: FloatArray, count: int) -> Self:
        """Divide the region that the randoms `xyz`, of shape (3, point), trace."""
        if count == 1:
            return cls(1)
        spread = xyz.std(axis=1)
        _, shorter, longer = np.argsort(spread)
        # Cut between slabs that will themselves divide into near-squares.
        slabs = np.clip(round(np.sqrt(count * spread[longer] / max(spread[shorter], 1e-12))), 2, count)
        lower_count = round(count * (slabs // 2) / slabs)
        cut = float(np.quantile(xyz[longer], lower_count / count))
        lower = xyz[longer] < cut
        sides = cls.dividing(xyz[:, lower], lower_count), cls.dividing(xyz[:, ~lower], count - lower_count)
        return cls(count, int(longer), cut, sides)

    def label(self, xyz: FloatArray) -> IntArray:
        labels = np.zeros(xyz.shape[1], dtype=np.int16)
        pending = [(self, 0, np.arange(len(labels), dtype=np.int32))]
        while pending:
            node, first, points = pending.pop()
            if node.sides is None:
                labels[points] = first
                continue
            lower = xyz[node.axis, points] < node.cut
            pending.append((node.sides[0], first, points[lower]))
            pending.append((node.sides[1], first + node.sides[0].count, points[~lower]))
        return labels


def share_out(patches: int, areas_deg2: list[float]) -> list[int]:
    """Each field's number of patches, in proportion to its area. None has just one, if that can be helped."""
    counts = np.full(len(areas_deg2), 2 if patches >= 2 * len(areas_deg2) else 1)
    while counts.sum() < patches:
        counts[np.argmax(np.array(areas_deg2) / (counts + 0.5))] += 1
    return counts.tolist()
