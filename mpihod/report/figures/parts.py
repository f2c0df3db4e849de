"""What several figures share: points with errors, legends, and grids with a panel for each sample."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.ticker import FixedLocator, NullLocator
from numpy.typing import ArrayLike

from mpihod.analysis.findings import Findings
from mpihod.analysis.series import Series
from mpihod.report.style import (
    BLUE,
    COLOURS,
    GREY,
    MARKERS,
    ORANGE,
    PALETTE,
    PINK,
    LogLabels,
    Look,
    ink,
    log_axes,
    panels,
    plain,
)
from mpihod.sampling.diagnostics import Limit

Item = TypeVar("Item")
Entry = tuple[Any, str]  # of a legend: an artist and its text

_PANELS_PER_FIGURE, _MOST_ROWS = 20, 5  # more would not be legible on a page
_MOST_LEGEND_ENTRIES = 24
_INCHES_PER_LETTER = 0.062
_NOTE_PLACES = {
    "right": (0.96, 0.96, "right", "top"),
    "left": (0.04, 0.96, "left", "top"),
    "above": (0.5, 1.015, "center", "bottom"),
}
_PANEL_WIDTHS = {1: 4.2, 2: 3.0, 3: 2.3, 4: 1.9, 5: 1.7}  # inches, by the number of columns
_NAMED_COLOURS = {"blue": PALETTE[0], "red": "#C62D1F", "green": PALETTE[2]}
_WORDS_OF_COLOURS = {
    "red": {"red", "passive", "quiescent", "quenched", "lrg", "lrgs"},
    "blue": {"blue", "starforming", "sf", "sfg", "sfgs"},
    "green": {"green"},
}
_FARTHEST_BELOW_ZERO, _FARTHEST_UNFITTED = 5, 30  # over the sizes of the other points


def shortened(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def short(name: str, most: int = 40) -> str:
    return plain(shortened(name, most))


def most_letters(texts: Iterable[str]) -> int:
    """In the longest, as it is drawn."""
    return max(len(re.sub(r"\\[a-z]+|[${}_]", "", text)) for text in texts)


def _named_colour(findings: Findings, sample: str) -> str | None:
    """The colour that the job gives its galaxies, or that its name does."""
    words = set(re.findall("[a-z]+", re.sub(r"star.forming", "starforming", sample.lower())))
    named = [colour for colour, names in _WORDS_OF_COLOURS.items() if words & names]
    return findings.setup.options_of(sample).colour or (named[0] if len(named) == 1 else None)


def colour_of(findings: Findings, samples: Sequence[str]) -> Any:
    """Of the fit to one sample, or to a pair. Red galaxies are red in any style."""
    colours = {_named_colour(findings, sample) for sample in samples}
    return ink() if len(colours) > 1 else _NAMED_COLOURS.get(colours.pop() or "", BLUE)


def shades_of(findings: Findings, sample: str) -> str:
    """The colour map for a sequence of samples like it."""
    return f"{colour.title()}s_r" if (colour := _named_colour(findings, sample)) else "viridis"


def look_of(series: Series, findings: Findings) -> Look:
    named = [_named_colour(findings, other.samples[0].name) for other in findings.series]
    alike = [number for number, colour in enumerate(named) if colour == named[series.number]]
    place = alike.index(series.number)
    if own_colour := named[series.number]:
        shades = shades_of(findings, series.samples[0].name)
        colour = shade(place + 1, len(alike) + 2, shades) if alike[1:] else _NAMED_COLOURS[own_colour]
    elif any(named):
        colour = (ink(), PINK, ORANGE)[place] if len(alike) <= 3 else shade(place, len(alike), "gray")
    else:
        colour = COLOURS[place] if len(alike) <= len(COLOURS) else shade(place, len(alike))
    return {"color": colour, "marker": MARKERS[series.number % len(MARKERS)]}


def shade(number: int, count: int, colours: str = "viridis") -> Any:
    """A colour for each step of a sequence."""
    return colormaps[colours](0.76 * number / max(count - 1, 1))


def points(axes: Axes, x: ArrayLike, y: ArrayLike, lo: ArrayLike, hi: ArrayLike, **look: Any) -> None:
    """Error bars as one line with gaps, which draws several times faster than `errorbar`."""
    gaps = np.full(np.shape(x), np.nan)
    ends = np.column_stack([lo, hi, gaps]).ravel()
    axes.plot(np.repeat(x, 3), ends, color=look["color"], linewidth=0.8, zorder=look.get("zorder", 3))
    look = {"linestyle": "none", "marker": "o", "markeredgewidth": 0.8, "zorder": 3, **look}
    axes.plot(x, y, **look)


def key(text: str, **look: Any) -> Entry:
    look.setdefault("linestyle", "none" if "marker" in look else "-")
    return Line2D([], [], **look), text


def legend_above(figure: Figure, entries: Sequence[Entry]) -> None:
    """Make the figure taller to hold a legend, so that it covers no data."""
    if not entries:
        return
    handles, texts = zip(*entries[:: math.ceil(len(entries) / _MOST_LEGEND_ENTRIES)], strict=True)
    width, height = figure.get_size_inches()
    room = max(int((width - 0.3) / (0.45 + _INCHES_PER_LETTER * most_letters(texts))), 1)
    rows = math.ceil(len(texts) / room)
    scale = height / (height + 0.175 * rows + 0.1)
    figure.set_size_inches(width, height / scale)
    places = [axes.get_position(original=True).bounds for axes in figure.axes]  # twins move together
    for axes, (left, bottom, wide, tall) in zip(figure.axes, places, strict=True):
        axes.set_position((left, bottom * scale, wide, tall * scale))
    for text in figure.texts:
        text.set_y(text.get_position()[1] * scale)
    layout: Look = {"columnspacing": 1.3, "handletextpad": 0.5, "handlelength": 1.7}
    figure.legend(handles, texts, loc="upper center", ncols=math.ceil(len(texts) / rows), **layout)


def corner_note(axes: Axes, label: str, side: str = "right", *, below: str = "") -> None:
    """A label in an upper corner, or on the side "above". In a narrow panel it breaks at its commas."""
    inches = axes.bbox.width / axes.figure.dpi
    most, lines = max(int(inches / _INCHES_PER_LETTER), 20), list[str]()
    for part in re.split(r"(?<=,) | (?=× )", label):
        if lines and len(lines[-1]) + len(part) + 1 <= most:
            lines[-1] += f" {part}"
        else:
            lines.append(part)
    text = "\n".join([*(short(line.rstrip(","), most) for line in lines), *filter(None, [below])])
    x, y, across, upright = _NOTE_PLACES[side]
    axes.text(x, y, text, transform=axes.transAxes, ha=across, va=upright, fontsize="small")


def _arrow(limit: Limit) -> Look:
    """A bar at the limit, and an arrow to the side that is allowed."""
    strokes = np.array([(-3, 0), (3, 0), (0, 0), (0, 8), (-2, 5), (0, 8), (2, 5), (0, 8)])
    path = Path(strokes * [1, -1 if limit.side == "upper" else 1], [Path.MOVETO, Path.LINETO] * 4)
    return {"marker": path, "markersize": 15, "markeredgewidth": 0.9, "linestyle": "none"}


def limit_arrow(axes: Axes, x: float, limit: Limit, colour: Any) -> None:
    axes.plot([x], [limit.value], color=colour, clip_on=False, **_arrow(limit))


def limit_key(limit: Limit) -> Entry:
    if limit.side == "none":
        return key("unconstrained", color=GREY, linestyle=":", linewidth=0.8)
    return key("95% limit", color=GREY, **_arrow(limit) | {"markersize": 11})


@dataclass(frozen=True)
class SignedScale:
    """A logarithmic axis, which turns linear near zero if it must show values at or below zero."""

    lo: float
    hi: float
    linear_width: float | None
    is_log: bool = True

    @classmethod
    def to_show(cls, values: np.ndarray, errors: np.ndarray, *, is_log: bool = True) -> "SignedScale":
        known = np.isfinite(values + errors)
        values, errors = (values[known], errors[known]) if known.any() else (np.ones(1), np.ones(1))
        if not is_log:
            lo, hi = (values - errors).min(), (values + errors).max()
            return cls(lo - 0.1 * (hi - lo), hi + 0.3 * (hi - lo), None, is_log=False)
        top = 2.5 * max((values + errors).max(), errors.min(), 1e-30)
        if values.min() > 0:
            return cls(np.maximum(values - errors, values / 3).min() / 1.5, top, None)
        width = 10 ** round(math.log10(max(np.quantile(errors, 0.1), top * 1e-6)))
        return cls(min(1.3 * (values - errors)[values <= 0].min(), -width / 2), max(top, 2 * width), width)

    @classmethod
    def without_strays(
        cls, values: np.ndarray, errors: np.ndarray, is_fitted: np.ndarray, *, is_log: bool = True
    ) -> "SignedScale":
        """Leaves out unfitted points far from the fitted ones and, if logarithmic, any far below zero."""
        known = np.isfinite(values + errors)
        if not (core := known & is_fitted if (known & is_fitted).any() else known).any():
            return cls.to_show(values, errors, is_log=is_log)
        sizes = (np.abs(values) + errors)[core]
        if not is_log:
            lo, hi = (values - errors)[core].min(), (values + errors)[core].max()
            kept = core | (np.abs(values - (lo + hi) / 2) < hi - lo)
            return cls.to_show(values[kept], np.minimum(errors, hi - lo)[kept], is_log=False)
        small = np.quantile(sizes, 0.25, method="lower")
        is_near = (values > sizes.min() / _FARTHEST_UNFITTED) & (values < _FARTHEST_UNFITTED * sizes.max())
        kept = np.where(values > 0, core | is_near, values >= -_FARTHEST_BELOW_ZERO * small)
        return cls.to_show(values[kept], np.minimum(errors, 2 * np.maximum(values, small))[kept])

    def with_headroom(self, share: float) -> "SignedScale":
        """Taller by this share of its height, to clear a label."""
        if not self.is_log:
            return replace(self, hi=self.hi + share * (self.hi - self.lo))
        return replace(self, hi=self.hi * (self.hi / (self.linear_width or self.lo)) ** share)

    def widened_to(self, lo: float, hi: float) -> "SignedScale":
        width = self.linear_width or (
            10 ** math.floor(math.log10(self.lo)) if self.is_log and lo <= 0 else None
        )
        return replace(self, lo=min(self.lo, lo), hi=max(self.hi, hi), linear_width=width)

    def apply(self, axes: Axes, *, own_ticks: bool = True) -> None:
        """Without `own_ticks`, a logarithmic axis keeps matplotlib's."""
        if self.linear_width is None and self.is_log:
            if own_ticks:
                log_axes(axes, "y")
            else:
                axes.set_yscale("log")
        elif self.linear_width:
            axes.set_yscale("asinh", linear_width=self.linear_width / 2)
            decades = self.linear_width * 10.0 ** np.arange(9)
            step = 1 + (np.sum(decades < self.hi) + np.sum(decades < -self.lo)) // 8
            decades = decades[step - 1 :: step]
            axes.yaxis.set_major_locator(
                FixedLocator([t for t in (*-decades, 0, *decades) if self.lo < t < self.hi])
            )
            axes.yaxis.set_major_formatter(LogLabels())
            axes.yaxis.set_minor_locator(NullLocator())
            axes.plot(
                [0, 1], [0, 0], transform=axes.get_yaxis_transform(), color="0.75", linewidth=0.6, zorder=0
            )
        axes.set_ylim(self.lo, self.hi)


def pages(
    name: str, items: Sequence[Item], most: int = _PANELS_PER_FIGURE
) -> Iterator[tuple[str, Sequence[Item]]]:
    """The items in batches that each fill a figure, with the figures' names."""
    for number, start in enumerate(range(0, len(items), most), start=1):
        yield name if number == 1 else f"{name}-{number}", items[start : start + most]


def columns_for(count: int) -> int:
    return count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4


def _cells(findings: Findings, names: Sequence[str]) -> list[tuple[int, int]]:
    """A column for each series and a row for each threshold or bin, if that fills most of the grid."""
    samples = [findings.results.measurements[name].tracer for name in names]
    column_of = {tracer.name: series.number for series in findings.series for tracer in series.samples}
    places = [(sample.rank, column_of[sample.name]) for sample in samples]
    rows, columns = (sorted(set(axis)) for axis in zip(*places, strict=True))
    full = len(set(places)) == len(places) > max(6, 0.6 * len(rows) * len(columns))
    if full and len(rows) <= _MOST_ROWS and 3 <= len(columns) <= max(_PANEL_WIDTHS):
        return [(rows.index(row), columns.index(column)) for row, column in places]
    return [divmod(number, columns_for(len(samples))) for number in range(len(samples))]


def sample_grid(
    findings: Findings,
    samples: Sequence[str],
    labels: Sequence[str],
    *,
    aspect: float = 0.72,
    right: float = 0.25,
    above: float = 0.0,
) -> tuple[Figure, list[list[Axes]]]:
    """Each sample's panel, and a strip below it if there is a third label after those of x and y.

    Only the outer panels get tick labels, so the caller must give all of them the same limits. `above`
    is further room around each, for a title and for ticks at its ends, in inches.
    """
    cells = _cells(findings, samples)
    rows, columns = (max(axis) + 1 for axis in zip(*cells, strict=True))
    wide, gap, left, bottom = _PANEL_WIDTHS[columns], 0.12 + above, 0.8, 0.55
    tall, strip = wide * aspect, (0.2 + 0.12 * wide) * (len(labels) > 2)
    figure, _ = panels(
        rows,
        columns,
        size=(wide, tall + strip),
        gap=(gap, gap),
        margins=(left, bottom, right, 0.1 + above),
        count=0,
    )
    inches, stacks = np.tile(figure.get_size_inches(), 2), []
    for row, column in cells:
        x, y = left + column * (wide + gap), bottom + (rows - 1 - row) * (tall + strip + gap)
        boxes = [(x, y + strip, wide, tall), (x, y, wide, strip)][: len(labels) - 1]
        stack = [figure.add_axes(tuple(box / inches)) for box in boxes]
        for axes, label in zip(stack, labels[1:], strict=True):
            lowest = axes is stack[-1] and (row + 1, column) not in cells
            leftmost = (row, column - 1) not in cells
            axes.tick_params(labelleft=leftmost, labelbottom=lowest)
            # A label at a fixed place spares matplotlib the measuring of every tick label.
            axes.xaxis.set_label_coords(0.5, -0.24 / (strip or tall))
            axes.yaxis.set_label_coords(-0.5 / wide, 0.5)
            axes.set_xlabel(labels[0] if lowest else "")
            axes.set_ylabel(label if leftmost else "")
        stacks.append(stack)
    return figure, stacks
