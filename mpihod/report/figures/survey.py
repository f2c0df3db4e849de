"""The survey itself: its fields, its galaxies in mass and redshift, their n(z), and maps of their density."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Circle, PathPatch, Rectangle
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from mpihod.analysis.findings import Findings
from mpihod.analysis.maps import ContrastMap, Peak, SampleMap, overdensity_maps
from mpihod.core.arrays import FloatArray, IntArray
from mpihod.core.files import file_stem
from mpihod.core.sphere import unit_vectors
from mpihod.report.figures.parts import Entry, key, legend_above, look_of, short
from mpihod.report.labels import log_mass_label, sample_label, series_label
from mpihod.report.pieces import SURVEY, Piece, figure_piece, table_piece
from mpihod.report.style import GREY, PALE, PALETTE, RED, SKY, Look, ink, panels, paper, tick_texts
from mpihod.results.model import FieldView, SkyPoints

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

    def diameter(count: int, cover: float, largest: float = 3.5) -> float:
        return float(np.clip(72 * np.sqrt(cover * size[0] * size[1] / count), 0.5, largest))

    colours = patch_colours(randoms)[randoms.patch]
    for number, colour in enumerate(_PATCH_COLOURS):
        has_colour = colours == number
        left.plot(x[has_colour], y[has_colour], color=colour, markersize=diameter(len(x), 14, 8), **_DOTS)
    step = 1 + len(field.galaxies.patch) // _MOST_GALAXIES
    x, y = (axis[::step] for axis in place(field.galaxies))
    right.plot(x, y, color=ink(), markersize=diameter(max(len(x), 1), 0.15), **_DOTS)
    of_galaxies = (
        "Galaxies"
        + f" in field {short(field.name, 20)}" * (field.name != "field")
        + f" (1 in {step})" * (step > 1)
    )
    for axes, title in ((left, "Randoms, by patch"), (right, of_galaxies)):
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
    for sample in (tracer for tracer in findings.measured if tracer.name in field.members):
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
    for series in (series for series in findings.series if any(sample.nz for sample in series.samples)):
        colour = look_of(series, findings)["color"]
        for nz in filter(None, (tracer.nz for tracer in series.samples)):
            axes.plot(np.pad(nz.z, 1, "edge"), np.pad(nz.density, 1), color=colour, linewidth=0.9)
            ends += [nz.quantile(0.001), nz.quantile(0.999)]
        entries.append(key(short(series_label(findings, series)), color=colour))
    axes.set(xlabel="$z$", ylabel="normalised $n(z)$", xlim=_padded(np.array(ends), 0.08), ylim=(0, None))
    axes.locator_params(nbins=6)
    return entries


SECTION = "Overdensities"

_ZOOM_FWHMS = 3
_NUMBER: dict[str, Any] = {
    "weight": "bold",
    "size": 8,
    "ha": "center",
    "va": "center",
    "color": PALETTE[0],
    "path_effects": [withStroke(linewidth=2, foreground="white")],
}
_MOST_DOTS, _MOST_NUMBERED = 3000, 10


def overdensity_pieces(findings: Findings) -> Iterator[Piece]:
    units = findings.results.units
    length = units.partition(",")[2]
    for sample, every in overdensity_maps(findings).items():
        maps, label = (
            [sky_map for sky_map in every if sky_map.has_enough_galaxies],
            sample_label(findings, sample),
        )
        caption = (
            f"The highest peaks of the sample {label}. `galaxies` lie within one FWHM of the peak, where "
            "`expected` would at the field's mean density."
        )
        if left_out := ", ".join(sky_map.view.name for sky_map in every if not sky_map.has_enough_galaxies):
            caption += f" Too few galaxies for a map: {left_out}."
        caption += "".join(map(_note_on_share, maps))
        yield table_piece(f"peaks_{sample}", SECTION, caption, partial(peak_table, maps, units))
        for sample_map in maps:
            name = f"overdensity_{sample}_{sample_map.view.name}"
            caption = (
                f"The density contrast of the sample {label} in field {sample_map.view.name}, from each "
                f"point's {sample_map.settings.neighbours} nearest galaxies. Peaks are numbered, and the "
                "highest is enlarged. The circle is the FWHM of the smoothing, and grey is outside the "
                "footprint."
            ) + _note_on_share(sample_map)
            yield figure_piece(name, SECTION, caption, partial(draw_map, sample_map, length), slow=True)
            yield Piece(
                name=f"{name} image",
                kind="export",
                section=SECTION,
                caption=f"The map of field {sample_map.view.name}, as a FITS image with WCS.",
                files=(f"exports/{file_stem(name)}.fits",),
                contents=partial(fits_image, sample_map, length),
            )


def _note_on_share(sky_map: SampleMap) -> str:
    note = (
        f" In field {sky_map.view.name}, this counts only a random {100 * sky_map.share:.3g}% of the sample."
    )
    return note if sky_map.share < 1 else ""


def peak_table(maps: Sequence[SampleMap], units: str) -> Table:
    rows = [
        (sample_map.view.name, number, *asdict(peak).values(), sample_map.fwhm_used)
        for sample_map in maps
        for number, peak in enumerate(sample_map.peaks, start=1)
    ]
    names = ("field", "peak", *Peak.__dataclass_fields__, "fwhm")
    table = Table(rows=rows or None, names=names, meta={"units": units})
    if any(sample_map.share < 1 for sample_map in maps):
        table["share"] = [sample_map.share for sample_map in maps for _ in sample_map.peaks]
    table.sort("contrast", reverse=True)
    return table


def fits_image(sample_map: SampleMap, length: str) -> tuple[bytes]:
    header = sample_map.image.wcs.to_header()
    header["BTYPE"] = ("density contrast", "NaN outside the footprint")
    header["NEIGHBRS"] = (sample_map.settings.neighbours, "rank of the nearest neighbour")
    header["FWHM"] = (sample_map.image.fwhm_deg, "[deg] of the Gaussian smoothing")
    header["FWHM_COM"] = (sample_map.fwhm_used, f"[{length}] the same, comoving")
    if sample_map.share < 1:
        header["SHARE"] = (sample_map.share, "of the sample's galaxies that were used")
    content = io.BytesIO()
    fits.PrimaryHDU(sample_map.image.contrast.astype(np.float32), header).writeto(content)
    return (content.getvalue(),)


def draw_map(sample_map: SampleMap, length: str) -> Figure:
    figure, (whole, zoom) = panels(1, 2, size=(3.2, 3.2), gap=(0.75, 0), margins=(0.75, 0.55, 0.9, 0.3))
    image, peaks = sample_map.image, sample_map.peaks
    if not peaks:
        zoom.set_axis_off()
    centre = image.wcs.wcs.crval
    shown = _draw_sky(whole, sample_map, centre[0], centre[1], 1.0)
    whole.set(
        xlabel=f"east of RA {centre[0]:.3f}° [deg]",
        ylabel=f"north of Dec {centre[1]:.3f}° [deg]".replace("-", "−"),
    )
    unit = length.replace("Mpc/h", "$h^{-1}$ Mpc")
    whole.set_title(f"{short(sample_map.view.name)}, FWHM {sample_map.fwhm_used:.3g} {unit}")
    for number, peak in enumerate(peaks[:_MOST_NUMBERED], start=1):
        place = _offsets_deg(image, peak.ra_deg, peak.dec_deg, *centre)
        inwards = np.copysign(10, place * [1, -1])
        whole.annotate(str(number), tuple(place), tuple(inwards), textcoords="offset points", **_NUMBER)
    for peak in peaks[:1]:
        half_deg = _ZOOM_FWHMS * image.fwhm_deg
        corner = _offsets_deg(image, peak.ra_deg, peak.dec_deg, *centre) - half_deg
        whole.add_patch(Rectangle(tuple(corner), 2 * half_deg, 2 * half_deg, fill=False, linewidth=0.6))
        _draw_sky(zoom, sample_map, peak.ra_deg, peak.dec_deg, 60.0)
        half = 60 * half_deg
        zoom.add_patch(Circle((0.75 * half, -0.75 * half), 30 * image.fwhm_deg, fill=False, linewidth=0.7))
        zoom.text(0.75 * half, -0.75 * half, "FWHM", ha="center", va="center", size=7, color="black")
        zoom.set(xlim=(half, -half), ylim=(-half, half), xlabel="east [arcmin]", ylabel="north [arcmin]")
        zoom.set_title(
            f"δ = {peak.contrast:.1f} at RA {peak.ra_deg:.4f}°, Dec {peak.dec_deg:.4f}°".replace("-", "−")
        )
    bar = zoom.inset_axes((1.04, 0, 0.04, 1)) if peaks else whole.inset_axes((1.04, 0, 0.04, 1))
    figure.colorbar(shown, cax=bar, label=r"$\delta = \rho\,/\,\langle\rho\rangle - 1$")
    return figure


def _offsets_deg(image: ContrastMap, ra_deg: object, dec_deg: object, *origin_deg: float) -> np.ndarray:
    """East and north of an origin, on the map's own grid."""
    x, y = image.wcs.world_to_pixel_values(ra_deg, dec_deg)
    x0, y0 = image.wcs.world_to_pixel_values(*origin_deg)
    return np.array([x0 - x, y - y0]) * image.pixel_deg


def _draw_sky(axes: Axes, sample_map: SampleMap, ra_deg: float, dec_deg: float, per_deg: float) -> AxesImage:
    image, members, galaxies = (
        sample_map.image,
        sample_map.view.members[sample_map.sample],
        sample_map.view.galaxies,
    )
    x0, y0 = image.wcs.world_to_pixel_values(ra_deg, dec_deg)
    (rows, columns), step, is_zoom = image.contrast.shape, image.pixel_deg * per_deg, per_deg > 1
    left, right, bottom, top = step * np.array([x0 + 0.5, x0 + 0.5 - columns, -0.5 - y0, rows - 0.5 - y0])
    highest = max(float(np.nanmax(image.contrast)), 1e-3)
    shown = axes.imshow(
        image.contrast,
        "YlOrRd",
        origin="lower",
        extent=(left, right, bottom, top),
        vmax=highest,
        vmin=float(np.nanmin(image.contrast)),
        interpolation="bilinear" if is_zoom else "nearest",
    )
    if is_zoom:
        levels = [level for level in MaxNLocator(4).tick_values(0, highest) if 0 < level < highest]
        east, north = step * (x0 - np.arange(columns)), step * (np.arange(rows) - y0)
        axes.contour(east, north, image.contrast, levels, colors="0.35", linewidths=0.5)
    place = per_deg * _offsets_deg(
        image, galaxies.ra_deg[members.index], galaxies.dec_deg[members.index], ra_deg, dec_deg
    )
    near = np.abs(place).max(axis=0) < (per_deg * _ZOOM_FWHMS * image.fwhm_deg if is_zoom else np.inf)
    if near.sum() <= _MOST_DOTS:
        size = (10 if is_zoom else 2) * members.weight[near] / members.weight.max()
        axes.scatter(place[0, near], place[1, near], size, "black", linewidths=0, zorder=3)
    axes.set(facecolor=PALE, xlim=(left, right), ylim=(bottom, top))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return shown
