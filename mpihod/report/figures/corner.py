"""Corner plots. All panels share one Axes, measured in inches: an Axes for each is several times slower."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter

from mpihod.analysis.findings import Findings, interval
from mpihod.core.arrays import FloatArray
from mpihod.report.figures.parts import colour_of, short
from mpihod.report.labels import latex_exponent, limit_text, quantity_label, rounded, sample_label
from mpihod.report.pieces import POSTERIORS, Piece, figure_piece
from mpihod.report.style import BLUE, ink, tick_texts
from mpihod.sampling.diagnostics import Limit

_SIDE, _GAP, _LEFT, _BOTTOM, _TOP, _TICK = 1.1, 0.07, 0.72, 0.5, 0.3, 0.04
_CELLS, _BARS, _SMOOTHING_CELLS = 48, 24, 2.8
_FILLS = {0.95: 0.24, 0.68: 0.52}  # the opacity, by the probability within


def pieces(findings: Findings) -> Iterator[Piece]:
    for fit in findings.results.fits:
        sharing: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for posterior in (sample for sample in fit.samples if sample.free):
            sharing[tuple(posterior.free.values())].append(posterior.name)
        of_laws = next(
            (p for p in fit.samples if findings.setup.parameters.keys() <= p.free.keys() and fit.samples[1:]),
            None,
        )
        names = list(findings.setup.parameters)
        if of_laws and 0 < len(names) < len(of_laws.free):  # or else that sample's is the same plot
            caption = f"The job's own parameters, in the joint fit of {of_laws.name} and the others."
            draw = partial(_draw_sample, findings, of_laws.name, "", names)
            yield figure_piece(f"corner_parameters-{fit.samples[0].name}", POSTERIORS, caption, draw)
        for name, *others in sharing.values():
            title = sample_label(findings, name) + f", and {len(others)} more" * bool(others)
            if others and len(sharing) == len(findings.results.fits) == 1:
                title = f"Joint fit of {len(others) + 1} samples"
            caption = f"{title}: 68% and 95% regions, in {findings.results.units}."
            caption += " The priors set most of the error of a value in square brackets."
            if findings.truths(name).keys() & findings.free_parameters(name):
                caption += " Dashed lines mark the truth."
            yield figure_piece(
                f"corner-{name}", POSTERIORS, caption, partial(_draw_sample, findings, name, title)
            )


def _draw_sample(findings: Findings, sample: str, title: str, names: Sequence[str] = ()) -> Figure:
    names = names or findings.free_parameters(sample)
    figure = Figure(figsize=_size_inches(len(names)))
    draw_posterior(figure.add_axes((0, 0, 1, 1)), findings, sample, names, title)
    return figure


def draw_posterior(axes: Axes, findings: Findings, sample: str, names: Sequence[str], title: str) -> None:
    posterior, labels = findings.posteriors[sample], {name: quantity_label(findings, name) for name in names}
    draws = {name: posterior.draws[name] for name in names}
    draw_corner(
        axes,
        draws,
        labels,
        findings.truths(sample),
        posterior.limits,
        title,
        colour_of(findings, [sample]),
        [name for name in names if findings.is_from_prior(sample, name)],
    )


def _size_inches(parameters: int) -> tuple[float, float]:
    side = parameters * (_SIDE + _GAP)
    return _LEFT + max(side + 0.15, 1.9), _BOTTOM + side + _TOP + 0.1 + 0.1 * (parameters < 3)


@dataclass(frozen=True)
class _Scale:
    """One parameter's range, mapped onto the side of a panel."""

    lo: float
    hi: float

    @classmethod
    def around(cls, draws: FloatArray, truth: float | None) -> "_Scale":
        lo, hi = np.percentile(draws, [0.1, 99.9])
        margin = 0.05 * (hi - lo) or 0.5
        lo, hi = max(lo - margin, draws.min()), min(hi + margin, draws.max())  # a prior's end stays the frame
        if truth is not None:
            lo, hi = min(lo, truth - margin), max(hi, truth + margin)
        return cls(lo, hi) if lo < hi else cls(lo - margin, hi + margin)

    def inches(self, values: Any) -> Any:
        return _SIDE * (values - self.lo) / (self.hi - self.lo)

    @property
    def ticks(self) -> dict[float, str]:
        """By place. They keep clear of the ends, and so of the next panel's."""
        for most in (5, 8):
            values = np.asarray(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(self.lo, self.hi))
            if len(values := values[np.abs(self.inches(values) / _SIDE - 0.5) < 0.4]) > 1:
                break
        ticks = list(zip(self.inches(values), tick_texts(values), strict=True))
        crowded = len(ticks) > 1 and ticks[1][0] - ticks[0][0] < 0.07 * max(len(text) for _, text in ticks)
        return dict(ticks[:: 1 + int(crowded)])


def credible_regions(x: FloatArray, y: FloatArray, side: float) -> dict[float, Path]:
    """The smallest regions of the square [0, side]² that hold 95% and 68% of the draws."""
    cells = np.floor(np.array([y, x]) * _CELLS / side).astype(int)
    row, column = cells[:, ((cells >= 0) & (cells < _CELLS)).all(axis=0)]
    counts = np.bincount(row * _CELLS + column, minlength=_CELLS**2).reshape(_CELLS, _CELLS)
    # A posterior that is flat both ways is smoothed more, or its noise would be drawn as islands.
    is_flat = np.sqrt(np.linalg.eigvalsh(np.cov(row, column))[0]) > _CELLS / 4.5
    density = gaussian_filter(counts.astype(float), _SMOOTHING_CELLS * (1.7 if is_flat else 1))
    density[: row.min()] = density[row.max() + 1 :] = 0  # nothing leaks past a prior's end
    density[:, : column.min()] = density[:, column.max() + 1 :] = 0
    # The levels count draws, not the smoothed density, whose regions would be too wide.
    at_draws = np.pad(density[row, column], (0, len(x) - len(row)))
    grid = np.concatenate([[0], (np.arange(_CELLS) + 0.5) * side / _CELLS, [side]])
    contours = contour_generator(grid, grid, np.pad(density, 1, "edge"), fill_type="ChunkCombinedCode")
    regions = {}
    for share in _FILLS:
        (vertices,), (codes,) = contours.filled(np.quantile(at_draws, 1 - share), np.inf)  # type: ignore[misc]
        regions[share] = Path(np.zeros((1, 2))) if vertices is None else Path(vertices, codes)
    return regions


def draw_corner(
    axes: Axes,
    draws: Mapping[str, FloatArray],
    labels: Mapping[str, str],
    truths: Mapping[str, float],
    limits: Mapping[str, Limit],
    title: str,
    colour: Any = BLUE,
    from_prior: Collection[str] = (),
) -> None:
    names, pitch, (width, height) = list(draws), _SIDE + _GAP, _size_inches(len(draws))
    axes.set(xlim=(0, width), ylim=(0, height), xticks=[], yticks=[], aspect="equal")
    axes.set_axis_off()
    write = partial(axes.text, ha="center", fontsize=7.5)
    write(width - 0.1, height - 0.08, short(title, int(12.5 * width)), ha="right", va="top", fontsize=9)
    scales = [_Scale.around(draws[name], truths.get(name)) for name in names]
    places = [scale.inches(draws[name]) for name, scale in zip(names, scales, strict=True)]
    ticks = [scale.ticks for scale in scales]
    true = [
        [scale.inches(truths[name])] if name in truths else []
        for name, scale in zip(names, scales, strict=True)
    ]
    frames, marks, bars, regions = [], [], [], []
    for column, row in combinations_with_replacement(range(len(names)), 2):
        origin = np.array([_LEFT + column * pitch, _BOTTOM + (len(names) - 1 - row) * pitch])
        left, bottom = origin
        frames.append(origin + _SIDE * np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]))
        frames += [origin + [(x, 0), (x, _TICK)] for x in ticks[column]]
        marks += [origin + [(x, 0), (x, _SIDE)] for x in true[column]]
        if row == column:
            counts, edges = np.histogram(places[row], _BARS, (0, _SIDE))
            heights = np.pad(np.repeat(0.92 * _SIDE * counts / counts.max(), 2), 1)
            bars.append(origin + np.column_stack([np.repeat(edges, 2), heights]))
            numbers = rounded(*interval(draws[names[row]]))
            summary = "${{{}}}^{{+{}}}_{{-{}}}$".format(*map(latex_exponent, numbers))
            summary = f"[{summary}]" if names[row] in from_prior else summary
            summary = limit_text(limits[names[row]]).replace("-", "−") if names[row] in limits else summary
            write(left + _SIDE / 2, bottom + _SIDE + 0.07, summary, fontsize=5.5 if "times" in summary else 8)
        else:
            frames += [origin + [(0, y), (_TICK, y)] for y in ticks[row]]
            marks += [origin + [(0, y), (_SIDE, y)] for y in true[row]]
            outlines = credible_regions(places[column], places[row], _SIDE).values()
            regions += [Path(origin + path.vertices, path.codes) for path in outlines]
        if row == len(names) - 1:
            for x, text in ticks[column].items():
                write(left + x, bottom - 0.14, text)
            write(left + _SIDE / 2, 0.12, labels[names[column]], fontsize=8)
        if column == 0 < row:
            for y, text in ticks[row].items():
                write(left - 0.04, bottom + y - 0.035, text, ha="right")
            write(0.17, bottom + _SIDE / 2, labels[names[row]], fontsize=8, rotation=90, va="center")
    fills = [to_rgba(colour, opacity) for opacity in _FILLS.values()]
    for collection in (
        PathCollection(regions, facecolors=fills, edgecolors=colour, linewidths=0.5),
        PolyCollection(bars, facecolors=fills[0], edgecolors=colour, linewidths=0.8),
        LineCollection(marks, colors=ink(), linewidths=0.7, linestyles="--"),
        LineCollection(frames, colors=ink(), linewidths=0.6),
    ):
        axes.add_collection(collection, autolim=False)
