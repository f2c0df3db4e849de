"""The look of the figures. Margins are fixed and ticks few, because layout passes and text take the time."""

import math
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, Literal

import matplotlib.style
import numpy as np
from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import TICKDOWN, TICKRIGHT, TICKUP
from matplotlib.ticker import Formatter, Locator, NullLocator

from mpihod.core.errors import InputError, nearest_name

PNG_DPI, RASTER_DPI = 130, 200

# Okabe & Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
# Places in the colour cycle, named for that palette. Another style puts its own colours there.
BLUE, RED, GREEN, PINK, ORANGE, SKY = COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5")
GREY, PALE = "#777777", "#8080802E"  # which show on any background
MARKERS = "osD^vP"

Look = dict[str, Any]  # keyword arguments of an artist

STYLE: dict[str, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "axes.linewidth": 0.7,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})",
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.fontsize": 8,
    "legend.frameon": False,
}

_MINOR_TICKS = np.outer(10.0 ** np.arange(-7, 8), np.arange(1, 10)).ravel()
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def style_parameters(style: str | Path | None) -> dict[str, Any]:
    """matplotlib's settings for a report: its own, and then those of the job's style."""
    chosen: Any = {}
    if isinstance(style, Path):
        chosen = matplotlib.rc_params_from_file(style, use_default_template=False)
        # A backend is a module to import, and the others name a program or code for one.
        chosen = {key: chosen[key] for key in chosen if not key.startswith(("backend", "pgf.", "ps.usedist"))}
    elif style == "default":
        chosen = {key: value for key, value in matplotlib.rcParamsDefault.items() if key in STYLE}
    elif style:
        if style not in matplotlib.style.available:
            hint = nearest_name(style, matplotlib.style.available)
            raise InputError(
                f"report.style: {style!r} is neither a matplotlib style nor a .mplstyle file. {hint}"
            )
        chosen = matplotlib.style.library[style]
    # Users' names are not TeX, and the figures place their own axes.
    fixed = ("text.usetex", "figure.autolayout", "figure.constrained_layout.use")
    return {**STYLE, **chosen, **dict.fromkeys(fixed, False)}


def fallback_fonts() -> dict[Any, Any]:
    """matplotlib's own font comes last, for the symbols that the chosen ones lack."""
    return {"font.family": [*matplotlib.rcParams["font.family"], "DejaVu Sans"]}


def ink() -> Any:
    """The colour of data points, which is black unless the background is dark."""
    return matplotlib.rcParams["text.color"]


def paper() -> Any:
    return matplotlib.rcParams["axes.facecolor"]


def plain(text: str) -> str:
    """A user's text, in Latin letters where the fonts lack its own. Only M★ and z are mathematics."""
    text = text.replace("$", r"\$").replace("M★", r"$M_\bigstar$")
    text = re.sub(r"(?<!\S)z(?= [<=] )", "$z$", text)
    if not text.isascii():
        known = _characters_of(*(_font_file(name) for name in fallback_fonts()["font.family"]))
        text = "".join(character if ord(character) in known else anyascii(character) for character in text)
    return text


def _font_file(family: str) -> str:
    return font_manager.findfont(font_manager.FontProperties(family=[family]))


@cache
def _characters_of(*font_files: str) -> frozenset[int]:
    return frozenset(code for file in font_files for code in font_manager.get_font(file).get_charmap())


def panels(
    rows: int = 1,
    columns: int = 1,
    *,
    size: tuple[float, float] = (3.9, 2.9),
    gap: tuple[float, float] = (0.75, 0.55),
    margins: tuple[float, float, float, float] = (0.75, 0.55, 0.2, 0.3),
    count: int | None = None,
) -> tuple[Figure, list[Axes]]:
    """A figure and its first `count` axes, row by row. In inches; margins are left, bottom, right, top."""
    left, bottom, right, top = margins
    width = left + columns * (size[0] + gap[0]) - gap[0] + right
    height = bottom + rows * (size[1] + gap[1]) - gap[1] + top
    figure, axes = Figure(figsize=(width, height)), []
    for number in range(rows * columns if count is None else count):
        row, column = divmod(number, columns)
        x, y = left + column * (size[0] + gap[0]), bottom + (rows - 1 - row) * (size[1] + gap[1])
        axes.append(figure.add_axes((x / width, y / height, size[0] / width, size[1] / height)))
    return figure, axes


def log_ticks(lo: float, hi: float, most: int = 6) -> np.ndarray:
    """Round numbers between two positive limits."""
    decades = 10.0 ** np.arange(math.floor(math.log10(lo)), math.ceil(math.log10(hi)) + 1)
    for steps in ([1], [1, 3], [1, 2, 5], np.arange(1, 10), np.arange(1, 10, 0.2)):
        ticks = np.outer(decades, steps).ravel()
        ticks = ticks[(ticks >= lo * 0.999) & (ticks <= hi * 1.001)]
        if len(ticks) >= 2 + (len(steps) == 2):
            break
    return ticks[:: math.ceil(len(ticks) / most) or 1]


def _as_power(value: float) -> str:
    """Without mathtext, which takes milliseconds for each label."""
    mantissa, exponent = f"{abs(value):.2e}".split("e")
    factor = "−" * (value < 0) + f"{float(mantissa):g}×" * (float(mantissa) != 1)
    return f"{factor}10{str(int(exponent)).translate(_SUPERSCRIPTS)}" if value else "0"


class LogLabels(Formatter):
    """Powers of ten for all the ticks of an axis, if any of them needs one."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: Iterable[float]) -> list[str]:
        values = list(map(float, values))
        if all(value == 0 or 0.999e-3 <= abs(value) < 1e4 for value in values):
            return [f"{value:g}".replace("-", "−") for value in values]
        return list(map(_as_power, values))


def tick_texts(values: np.ndarray) -> list[str]:
    """The labels of a linear axis, all with as many decimals as any of them needs."""
    for places in range(6):
        if np.allclose(values, values.round(places), rtol=1e-9, atol=1e-12):
            return [f"{value + 0:.{places}f}".replace("-", "−") for value in values.round(places)]
    return LogLabels().format_ticks(values)


class _FewLogTicks(Locator):
    def __call__(self) -> list[float]:
        assert self.axis
        lo, hi = sorted(self.axis.get_view_interval())
        return log_ticks(lo, hi).tolist()

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        if not 0 < v0 <= v1 < np.inf:
            return 0.1, 10
        return (v0, v1) if v0 < v1 else (v0 / 2, v1 * 2)


def log_axes(axes: Axes, which: Literal["x", "y", "xy"] = "xy", *, on_top: bool = False) -> None:
    """Logarithmic scales, with ticks that are cheap to draw. `on_top` is for a second x axis."""
    for name in which:
        axes.set(**{f"{name}scale": "log"})
        axis = axes.xaxis if name == "x" else axes.yaxis
        axis.set_major_locator(_FewLogTicks())
        axis.set_major_formatter(LogLabels())
        axis.set_minor_locator(NullLocator())
        # As markers of one line: matplotlib's own minor ticks would double the time of a grid of panels.
        x, y = (_MINOR_TICKS, 0 * _MINOR_TICKS + on_top)[:: 1 if name == "x" else -1]
        place = axes.get_xaxis_transform() if name == "x" else axes.get_yaxis_transform()
        look: dict[str, Any] = {
            "marker": TICKDOWN if on_top else TICKUP if name == "x" else TICKRIGHT,
            "markersize": 2,
            "markeredgewidth": 0.5,
        }
        axes.add_artist(Line2D(x, y, transform=place, color=ink(), linestyle="", label="_ticks", **look))
