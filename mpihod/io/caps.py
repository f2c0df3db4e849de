"""Circles on the sphere, and a tree that finds which of many circles hold each of many points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpihod.arrays import BoolArray, FloatArray, IntArray
from mpihod.compiled import compiled

_PAIRS_AT_ONCE = 1 << 18


def halving_order(points: FloatArray, smallest: int = 1) -> IntArray:
    """The order of 2^n points in which every half, quarter, eighth... is compact: a balanced k-d tree."""
    order = np.arange(len(points))
    axes = np.ascontiguousarray(points.T)
    for level in range((len(points) // smallest).bit_length() - 1):
        groups = order.reshape(1 << level, -1)
        coordinates = axes[:, groups]
        along_widest = coordinates[np.ptp(coordinates, axis=2).argmax(axis=0), np.arange(len(groups))]
        halves = np.argpartition(along_widest, groups.shape[1] // 2, axis=1)
        order = np.take_along_axis(groups, halves, axis=1).ravel()
    return order


@dataclass(frozen=True)
class Caps:
    """Each cap holds the unit vectors within `chords[i]` of `centres[i]`; none if that is negative."""

    centres: FloatArray
    chords: FloatArray

    @classmethod
    def around(cls, centres: FloatArray, rims: FloatArray, margin: float) -> "Caps":
        """Caps that reach `margin` times as far as the rims' points, of shape (caps, points, 3)."""
        chords = margin * np.linalg.norm(rims - centres[:, None], axis=2).max(axis=1)
        off_the_sky = np.isnan(chords)  # As at the edge of an all-sky projection.
        return cls(np.where(off_the_sky[:, None], [0.0, 0.0, 1.0], centres), np.nan_to_num(chords, nan=2.1))

    @classmethod
    def joined(cls, parts: Sequence["Caps"]) -> "Caps":
        return cls(np.concatenate([p.centres for p in parts]), np.concatenate([p.chords for p in parts]))

    def __getitem__(self, chosen: BoolArray) -> "Caps":
        return Caps(self.centres[chosen], self.chords[chosen])

    def pairs(self, vectors: FloatArray) -> Iterator[tuple[IntArray, IntArray]]:
        """Batches of (index of a point, index of a cap that holds it), with no point in two batches."""
        done = 0
        while done < len(vectors) and len(self.chords):
            points, caps, done = _search(*self._tree, vectors, done, _PAIRS_AT_ONCE)
            yield points, caps

    def hold(self, vectors: FloatArray) -> BoolArray:
        held = np.zeros(len(vectors), dtype=bool)
        for points, _ in self.pairs(vectors):
            held[points] = True
        return held

    @cached_property
    def _tree(self) -> tuple[FloatArray, IntArray, FloatArray]:
        """Bounding boxes in a heap: node i has children 2i and 2i + 1, and the later half are the caps."""
        leaves = 1 << (len(self.chords) - 1).bit_length()
        order = halving_order(np.resize(self.centres, (leaves, 3)))
        centres = np.resize(self.centres, (leaves, 3))[order]
        chords = np.pad(self.chords, (0, leaves - len(self.chords)), constant_values=-1.0)[order, None]
        reach = np.where(chords < 0, -np.inf, chords)
        levels = [np.hstack([centres - reach, centres + reach])]
        while len(levels[-1]) > 1:
            siblings = levels[-1].reshape(-1, 2, 6)
            levels.append(np.hstack([siblings[..., :3].min(axis=1), siblings[..., 3:].max(axis=1)]))
        return np.concatenate([levels[-1], *levels[::-1]]), order, np.hstack([centres, chords])


@compiled
def _search(
    boxes: FloatArray, order: IntArray, caps: FloatArray, vectors: FloatArray, start: int, batch: int
) -> tuple[IntArray, IntArray, int]:
    leaves = len(order)
    found_points = np.empty(batch + leaves, dtype=np.int64)
    found_caps = np.empty(batch + leaves, dtype=np.int64)
    pending = np.empty(64, dtype=np.int64)
    found, point = 0, start
    while point < len(vectors) and found < batch:
        x, y, z = vectors[point, 0], vectors[point, 1], vectors[point, 2]
        pending[0], waiting = 1, 1
        while waiting:
            waiting -= 1
            node = pending[waiting]
            if node >= leaves:
                leaf = node - leaves
                distance2 = (x - caps[leaf, 0]) ** 2 + (y - caps[leaf, 1]) ** 2 + (z - caps[leaf, 2]) ** 2
                found_points[found], found_caps[found] = point, order[leaf]
                found += distance2 <= caps[leaf, 3] * abs(caps[leaf, 3])
                continue
            for child in range(2 * node, 2 * node + 2):  # No branches: the processor cannot predict them.
                pending[waiting] = child
                waiting += (
                    (x >= boxes[child, 0]) & (y >= boxes[child, 1]) & (z >= boxes[child, 2])
                    & (x <= boxes[child, 3]) & (y <= boxes[child, 4]) & (z <= boxes[child, 5])
                )  # fmt: skip
        point += 1
    return found_points[:found], found_caps[:found], point
