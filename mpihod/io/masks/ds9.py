"""DS9 regions, on the sky or in an image's pixels.

Each shape has a plane of its own, in which an ellipse is the unit circle and a box is the square of
half-side 1. One 3 × 3 matrix takes a position there, in homogeneous coordinates: from a unit vector by the
gnomonic projection about the shape's centre, or from (x, y, 1) in pixels.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from mpihod.core.arrays import BoolArray, FloatArray, IntArray
from mpihod.core.compiled import compiled
from mpihod.core.errors import InputError
from mpihod.core.sphere import unit_vectors
from mpihod.io.masks.base import Caps, only_holes, refuse_unused_keys
from mpihod.io.masks.ds9_syntax import PIXEL_SYSTEMS, Region, parse_regions
from mpihod.io.masks.frames import FRAMES, PixelGrid, read_pixel_grid, vectors_from_frame
from mpihod.io.settings import MaskSource

_ELLIPSE, _BOX, _POLYGON = range(3)
_KIND_NUMBERS = {"ellipse": _ELLIPSE, "box": _BOX, "polygon": _POLYGON}


@dataclass(frozen=True, kw_only=True)
class _Shapes:
    """Shapes in one coordinate system. Shape i's corners are `corners[starts[i]:starts[i + 1]]`.

    A point is in a region if the `votes` of those of its shapes that hold the point add up to its `quorum`.
    """

    kinds: IntArray
    to_plane: FloatArray
    inner: FloatArray
    sectors: FloatArray  # first angle, extent, and the ratio of the axes by which the plane bends angles
    corners: FloatArray
    starts: IntArray
    regions: IntArray
    votes: IntArray
    quorums: IntArray
    caps: Caps
    grid: PixelGrid | None

    def hold(self, ra_deg: FloatArray, dec_deg: FloatArray, vectors: FloatArray) -> BoolArray:
        held = np.zeros(len(vectors), dtype=bool)
        for points, shapes in self.caps.pairs(vectors):
            if not len(points):
                continue
            positions = vectors[points]
            if self.grid:
                distinct, repeats = np.unique(points, return_inverse=True)
                x, y = self.grid.pixels(ra_deg[distinct], dec_deg[distinct])
                positions = np.column_stack([x, y, np.ones_like(x)])[repeats]
            geometry = self.kinds, self.to_plane, self.inner, self.sectors, self.corners, self.starts
            inside = _in_shapes(*geometry, positions, shapes)
            held[self._in_regions(points[inside], shapes[inside])] = True
        return held

    def _in_regions(self, points: IntArray, shapes: IntArray) -> IntArray:
        n_regions = len(self.quorums)
        if n_regions == len(self.kinds):
            return points
        pairs, pair_of = np.unique(points * n_regions + self.regions[shapes], return_inverse=True)
        points, regions = np.divmod(pairs, n_regions)
        return points[np.bincount(pair_of, self.votes[shapes]) == self.quorums[regions]]


@dataclass(frozen=True)
class RegionMask:
    """Inside any included shape and no excluded one, whatever their order in the file."""

    included: list[_Shapes]
    excluded: list[_Shapes]

    def coverage(self, ra_deg: FloatArray, dec_deg: FloatArray) -> FloatArray:
        vectors = unit_vectors(ra_deg, dec_deg)
        coverage = np.zeros(len(vectors))
        for groups, value in ((self.included, 1), (self.excluded, 0)):
            for shapes in groups:
                coverage[shapes.hold(ra_deg, dec_deg, vectors)] = value
        return coverage

    def outline(self) -> Caps:
        return Caps.joined([shapes.caps for shapes in self.included])


def read_ds9(source: MaskSource, text: str, *, veto: bool) -> RegionMask:
    grid_of = cache(partial(read_pixel_grid, source))
    groups: dict[tuple[bool, str, int | None], list[Region]] = defaultdict(list)
    for region in parse_regions(source, text, grid_of):
        groups[region.excluded, region.within[0].system, region.tile].append(region)
    refuse_unused_keys(source, "a DS9 region file", "frame", "wcs", *(["hdu"] if source.wcs else []))
    included: list[_Shapes] = []
    excluded: list[_Shapes] = []
    for (is_excluded, system, tile), regions in groups.items():
        placed = _place(source, regions, grid_of(tile) if system in PIXEL_SYSTEMS else None)
        (excluded if is_excluded else included).append(placed)
    if not grid_of.cache_info().currsize:
        refuse_unused_keys(source, "a DS9 region file with nothing in pixels", "frame")
    if not (included or veto):
        raise only_holes(source, 'all its shapes are excluded, with "-" or include=0')
    return RegionMask(included, excluded) if included else RegionMask(excluded, [])


def _place(source: MaskSource, regions: list[Region], grid: PixelGrid | None) -> _Shapes:
    shapes = [shape for region in regions for shape in region.within + region.without]
    system = shapes[0].system
    kinds = np.array([_KIND_NUMBERS[shape.kind] for shape in shapes])
    outer, inner = np.array([(shape.outer, shape.inner) for shape in shapes]).transpose(1, 0, 2)
    points = np.array([point for shape in shapes for point in shape.points])
    starts = np.cumsum([0, *(len(shape.points) for shape in shapes)])
    owner = np.repeat(np.arange(len(shapes)), np.diff(starts))

    if grid:
        positions, axes = _pixel_axes(points, starts, grid, physical=system == "physical")
    else:
        positions, axes = _sky_axes(points, starts, system)
        outer, inner = np.tan(np.radians([outer, inner]))
    angle = np.radians([shape.angle_deg for shape in shapes])
    turned = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]).transpose(2, 0, 1)
    axes[:, :2] = outer[:, :, None] * (turned @ axes[:, :2])
    to_plane = np.ascontiguousarray(np.linalg.inv(axes).transpose(0, 2, 1))

    projected = np.einsum("nij,nj->ni", to_plane[owner], positions)
    if not (projected[:, 2] > 1e-6).all():
        raise InputError(f"{source.file} has a polygon that is wider than a hemisphere. Split it.")
    corners = projected[:, :2] / projected[:, 2:]

    # A circle about each shape's centre, in degrees or pixels, that holds the shape.
    farthest_corner = np.maximum.reduceat(np.hypot(*(corners * outer[owner]).T), starts[:-1])
    radius = np.choose(kinds, [outer.max(axis=1), np.hypot(*outer.T), farthest_corner])
    if grid:
        bearing = np.linspace(0, 2 * np.pi, 8, endpoint=False)
        steps = radius[:, None, None] * np.column_stack([np.cos(bearing), np.sin(bearing)]) / outer[:, None]
        rims = axes[:, None, 2] + steps @ axes[:, :2]
        centres = grid.vectors(axes[:, 2, 0], axes[:, 2, 1])
        caps = Caps.around(centres, grid.vectors(rims[..., 0], rims[..., 1]), margin=1.15)
    else:
        caps = Caps(axes[:, 2], 2 * np.sin(np.arctan(radius) / 2) + 1e-12)
    counts = np.array([(len(region.within), len(region.without)) for region in regions])
    return _Shapes(
        kinds=kinds,
        to_plane=to_plane,
        inner=inner / outer,
        sectors=np.column_stack(
            [np.radians([shape.sector_deg for shape in shapes]), outer[:, 1] / outer[:, 0]]
        ),
        corners=corners,
        starts=starts,
        regions=np.repeat(np.arange(len(regions)), counts.sum(axis=1)),
        votes=np.repeat(np.tile([1, -1], len(regions)), counts.ravel()),
        quorums=counts[:, 0],
        caps=caps,
        grid=grid,
    )


def _sky_axes(points: FloatArray, starts: IntArray, system: str) -> tuple[FloatArray, FloatArray]:
    """The points as unit vectors, and the rows (west, north, centre) of each shape in its own frame."""
    positions = vectors_from_frame(FRAMES[system], *points.T)
    centres = np.add.reduceat(positions, starts[:-1])
    centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-300)
    lon_deg, _ = points[starts[:-1]].T
    east = vectors_from_frame(FRAMES[system], lon_deg + 90, np.zeros_like(lon_deg))
    north = np.cross(centres, east)
    north /= np.linalg.norm(north, axis=1, keepdims=True)
    return positions, np.stack([np.cross(centres, north), north, centres], axis=1)


def _pixel_axes(
    points: FloatArray, starts: IntArray, grid: PixelGrid, *, physical: bool
) -> tuple[FloatArray, FloatArray]:
    """The points as (x, y, 1) in the image, and the rows (step in x, step in y, centre) of each shape."""
    to_image = grid.physical_to_image if physical else np.eye(3)
    positions = np.column_stack([points, np.ones(len(points))]) @ to_image
    axes = np.tile(to_image, (len(starts) - 1, 1, 1))
    axes[:, 2] = np.add.reduceat(positions, starts[:-1]) / np.diff(starts)[:, None]
    return positions, axes


@compiled
def _in_shapes(
    kinds: IntArray,
    to_plane: FloatArray,
    inner: FloatArray,
    sectors: FloatArray,
    corners: FloatArray,
    starts: IntArray,
    positions: FloatArray,
    shapes: IntArray,
) -> BoolArray:
    inside = np.zeros(len(shapes), dtype=np.bool_)
    for k, i in enumerate(shapes):
        x = y = scale = 0.0
        for axis in range(3):
            x += to_plane[i, 0, axis] * positions[k, axis]
            y += to_plane[i, 1, axis] * positions[k, axis]
            scale += to_plane[i, 2, axis] * positions[k, axis]
        x, y, a, b = x / scale, y / scale, inner[i, 0], inner[i, 1]
        if kinds[i] == _ELLIPSE:
            inside[k] = x * x + y * y <= 1 and (x * b) ** 2 + (y * a) ** 2 >= (a * b) ** 2
        elif kinds[i] == _BOX:
            inside[k] = max(abs(x), abs(y)) <= 1 and (abs(x) >= a or abs(y) >= b)
        else:  # A ray from an inner point crosses an odd number of edges.
            x0, y0 = corners[starts[i + 1] - 1, 0], corners[starts[i + 1] - 1, 1]
            for corner in range(starts[i], starts[i + 1]):
                x1, y1 = corners[corner, 0], corners[corner, 1]
                if (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0):
                    inside[k] = not inside[k]
                x0, y0 = x1, y1
        if inside[k] and sectors[i, 1] < 2 * np.pi:
            inside[k] = (np.arctan2(y * sectors[i, 2], x) - sectors[i, 0]) % (2 * np.pi) <= sectors[i, 1]
    return inside
