"""The fields on the sky, the galaxies in mass and redshift, and the samples' n(z)."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from mpihod.analysis.findings import Findings
from mpihod.arrays import FloatArray, IntArray
from mpihod.report.figures.parts import Entry, key, legend_above, look_of, short
from mpihod.report.labels import log_mass_label, series_label
from mpihod.report.pieces import SURVEY, Piece, figure_piece
from mpihod.report.style import BLUE, GREY, PALETTE, RED, SKY, Look, ink, panels, paper, tick_texts
from mpihod.results.field_view import FieldView, SkyPoints
from mpihod.sphere import unit_vectors

_PATCH_COLOURS = (*PALETTE, "#999999")
_MOST_GALAXIES = 40_000
_DOTS: Look = {"linestyle": "none", "marker": "o", "markeredgewidth": 0, "rasterized": True}


def pieces(findings: Findings) -> Iterator[Piece]:
    fields = findings.results.fields
    for field in fields:
        suffix = f"-{field.name}" * (len(fields) > 1)
        caption = (
            f"Field {field.name}: {field.area_deg2:.4g} deg² in {field.patches} patches, with "
            f"{field.n_randoms:,} randoms and {len(field.galaxies.patch):,} galaxies in any sample. The "
            "randoms are coloured by patch, and gaps in them are masked."
        )
        if field.shares:
            caption += " Those galaxies are a fair share of the large samples, all of which was measured."
        yield figure_piece(f"sky{suffix}", SURVEY, caption, partial(draw_sky, field), slow=True)
        if field.masses:
            caption = f"The selected galaxies of field {field.name}, and the samples' limits."
            if field.masses.limit:
                caption += (
                    " A limiting mass is the one that a galaxy would have if dimmed to the magnitude "
                    "limit. The completeness limit is their 90th percentile."
                )
            yield figure_piece(
                f"mass_redshift{suffix}", SURVEY, caption, partial(draw_masses, findings, field)
            )
    if any(measurement.nz for measurement in findings.results.measurements.values()):
        caption = "The redshift distributions through which the model is projected: a line for each sample."
        yield figure_piece("nz", SURVEY, caption, partial(draw_nz, findings))


def ra_cut_deg(ra_deg: FloatArray) -> float:
    """The middle of the widest gap in RA, where a map can be cut open."""
    ordered = np.sort(ra_deg % 360)
    gaps = np.diff(ordered, append=ordered[0] + 360)
    return float(ordered[np.argmax(gaps)] + gaps.max() / 2) if gaps.max() > 1 else 0.0


def around_pole(ra_deg: FloatArray, dec_deg: FloatArray, pole: int) -> tuple[FloatArray, FloatArray]:
    """Lambert's equal-area projection in degrees, as seen from inside the sphere. `pole` is 1 for north."""
    radius, angle = np.degrees(2 * np.sin(np.radians(90 - pole * dec_deg) / 2)), np.radians(ra_deg)
    return -radius * np.sin(angle), -pole * radius * np.cos(angle)


def draw_sky(field: FieldView) -> Figure:
    randoms, cut = field.randoms, ra_cut_deg(field.randoms.ra_deg)
    wraps = np.ptp((randoms.ra_deg - cut) % 360) > 90
    pole = int(np.sign(randoms.dec_deg[0])) if wraps and _beyond(randoms.dec_deg, 30) else 0

    def place(sky: SkyPoints) -> tuple[FloatArray, FloatArray]:
        if pole:
            return around_pole(sky.ra_deg, sky.dec_deg, pole)
        return (sky.ra_deg - cut) % 360 + cut % 360, sky.dec_deg

    x, y = place(randoms)
    x_limits, y_limits = (_padded(axis, 0.03) for axis in (x, y))
    if pole:
        x_limits = y_limits = np.array([-1.22, 1.22]) * np.hypot(x, y).max()
    squeeze = 1 if pole else np.cos(np.radians(y_limits.mean()))
    shape = float(np.clip(np.ptp(y_limits) / (np.ptp(x_limits) * squeeze), 0.05, 4))
    size = (7.0, 7.0 * shape) if shape < 0.45 else (3.6 / max(shape / 1.4, 1), 3.6 * min(shape, 1.4))
    rows, columns = (2, 1) if shape < 0.45 else (1, 2)
    margins = (0.1, 0.1, 0.1, 0.3) if pole else (0.75, 0.55, 0.25, 0.3)
    figure, (left, right) = panels(rows, columns, size=size, gap=(0.1 if pole else 0.8, 0.8), margins=margins)

    def diameter(count: int, cover: float) -> float:
        return float(np.clip(72 * np.sqrt(cover * size[0] * size[1] / count), 0.5, 3.5))

    colours = patch_colours(randoms)[randoms.patch]
    for number, colour in enumerate(_PATCH_COLOURS):
        own = colours == number
        left.plot(x[own], y[own], color=colour, markersize=diameter(len(x), 3.5), **_DOTS)
    step = 1 + len(field.galaxies.patch) // _MOST_GALAXIES
    x, y = (axis[::step] for axis in place(field.galaxies))
    right.plot(x, y, color=ink(), markersize=diameter(max(len(x), 1), 0.15), **_DOTS)
    for axes, title in ((left, "Randoms, by patch"), (right, "Galaxies" + f" (1 in {step})" * (step > 1))):
        axes.set(title=title, xlim=x_limits if pole else x_limits[::-1], ylim=y_limits)
        if pole:
            _polar_graticule(axes, pole, float(np.abs(randoms.dec_deg).min()))
        else:
            axes.set(xlabel="RA [deg]", ylabel="Dec [deg]")
            ticks = _round_values(x_limits[0], x_limits[1], 6 if size[0] > 3 else 3)
            axes.set_xticks(ticks, tick_texts(ticks.round(8) % 360))
            axes.yaxis.set_major_locator(MaxNLocator(5 if shape > 0.3 else 3, steps=[1, 2, 5, 10]))
    return figure


def _beyond(dec_deg: FloatArray, latitude_deg: float) -> bool:
    return bool(dec_deg.min() > latitude_deg or dec_deg.max() < -latitude_deg)


def _padded(values: FloatArray, fraction: float) -> FloatArray:
    return np.array([values.min(), values.max()]) + np.array([-1, 1]) * fraction * (np.ptp(values) or 1)


def _round_values(lo: float, hi: float, most: int) -> FloatArray:
    steps = [1, 3, 6, 10] if hi - lo > 60 else [1, 2, 5, 10]  # steps that divide 360°
    values = np.asarray(MaxNLocator(most, steps=steps).tick_values(lo, hi))
    return values[(values >= lo) & (values <= hi)]


def _polar_graticule(axes: Axes, pole: int, lowest_deg: float) -> None:
    axes.set_axis_off()
    reach = 90 - lowest_deg
    line: Look = {"color": GREY, "linewidth": 0.5}
    text: Look = {"ha": "center", "va": "center", "fontsize": 8}
    for ra in np.arange(0.0, 360, 45):
        x, y = around_pole(np.full(2, ra), pole * np.array([90, lowest_deg]), pole)
        axes.plot(1.03 * x, 1.03 * y, **line)
        axes.text(1.13 * x[1], 1.13 * y[1], f"{'RA ' * (not ra)}{ra:g}°", **text)
    for dec in pole * (90 - _round_values(reach / 100, 1.03 * reach, 3)):
        x, y = around_pole(np.linspace(22.5, 382.5, 181), np.full(181, dec), pole)
        axes.plot(x, y, **line)
        label = f"Dec {dec:+g}°".replace("-", "−")
        axes.text(x[0], y[0], label, bbox={"facecolor": paper(), "linewidth": 0, "pad": 1}, **text)


def patch_colours(randoms: SkyPoints) -> IntArray:
    """For each patch in turn, the colour whose nearest use so far is furthest away."""
    centres = np.array(
        [np.bincount(randoms.patch, axis) for axis in unit_vectors(randoms.ra_deg, randoms.dec_deg).T]
    ).T
    centres = centres / np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-300)
    colours, nearest = np.zeros(len(centres), int), np.full((len(_PATCH_COLOURS), len(centres)), -1.0)
    for patch in np.argsort(centres[:, np.argmax(np.ptp(centres, axis=0))]):
        colours[patch] = colour = np.argmin(nearest[:, patch])
        nearest[colour] = np.maximum(nearest[colour], centres @ centres[patch])
    return colours


def draw_masses(findings: Findings, field: FieldView) -> Figure:
    masses = field.masses
    assert masses
    figure, (axes,) = panels(size=(5.2, 3.5), margins=(0.75, 0.55, 0.2, 0.1))
    dots: Look = _DOTS | {"markersize": float(np.clip(170 / np.sqrt(len(masses.z)), 0.7, 3))}
    axes.plot(masses.z, masses.log_mstar, color=SKY, **dots)
    entries = [key("galaxies", color=SKY, marker="o")]
    if masses.log_mstar_limiting is not None and masses.limit:
        axes.plot(masses.z, masses.log_mstar_limiting, color="0.72", **dots)
        axes.plot(masses.limit.z, masses.limit.log_mstar, color=RED, linewidth=1.6)
        entries += [key("limiting masses", color="0.72", marker="o"), key("90% complete", color=RED)]
    bottom, top = _padded(np.nanpercentile(masses.log_mstar, [0.2, 99.98]), 0.1)
    z_limits = _padded(np.nanpercentile(masses.z, [0, 99.5]), 0.02)
    outlines = []
    for sample in (one for one in findings.measured if one.name in field.members):
        near, far = sample.z_range or z_limits
        lo, hi = sample.log_mstar_min or bottom, sample.log_mstar_max or top
        outlines.append([(near, lo), (far, lo), (far, hi), (near, hi), (near, lo)])
    # One path, because the edges that nested samples share would thicken if drawn one by one.
    outline = Path.make_compound_path(*(Path(corners) for corners in outlines))
    axes.add_patch(PathPatch(outline, fill=False, color=ink(), linewidth=0.55, zorder=3, snap=True))
    axes.set(xlim=z_limits, ylim=(bottom, top), xlabel="$z$", ylabel=log_mass_label("Msun", r"M_\bigstar"))
    legend_above(figure, [*entries, key("samples", color=ink(), linewidth=0.7)])
    return figure


def draw_nz(findings: Findings) -> Figure:
    figure, (axes,) = panels(margins=(0.75, 0.55, 0.2, 0.1))
    legend_above(figure, draw_nz_on(axes, findings))
    return figure


def draw_nz_on(axes: Axes, findings: Findings) -> list[Entry]:
    entries, ends = [], []
    for series in (one for one in findings.series if any(sample.nz for sample in one.samples)):
        colour = look_of(series, findings)["color"] if len(findings.series) > 1 else BLUE
        for nz in filter(None, (one.nz for one in series.samples)):
            axes.plot(np.pad(nz.z, 1, "edge"), np.pad(nz.density, 1), color=colour, linewidth=0.9)
            ends += [nz.quantile(0.001), nz.quantile(0.999)]
        entries.append(key(short(series_label(findings, series)), color=colour))
    axes.set(xlabel="$z$", ylabel="$n(z)$, of unit area", xlim=_padded(np.array(ends), 0.08), ylim=(0, None))
    axes.locator_params(nbins=6)
    return entries
