"""Maps of density contrast, as figures and FITS images, and their peaks (Geach et al. 2012, Fig. 5)."""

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
from matplotlib.patches import Circle, Rectangle
from matplotlib.ticker import MaxNLocator

from mpihod.analysis.findings import Findings
from mpihod.analysis.maps import SampleMap, overdensity_maps
from mpihod.naming import file_stem
from mpihod.report.figures.parts import short
from mpihod.report.labels import sample_label
from mpihod.report.pieces import Piece, figure_piece, table_piece
from mpihod.report.style import PALE, PALETTE, panels
from mpihod.survey.overdensity import ContrastMap, Peak

SECTION = "Overdensities"

_ZOOM_FWHMS = 3
_NUMBER: dict[str, Any] = {"weight": "bold", "size": 8, "ha": "center", "va": "center", "color": PALETTE[0]}
_MOST_DOTS, _MOST_NUMBERED = 3000, 10


def pieces(findings: Findings) -> Iterator[Piece]:
    units = findings.results.units
    length = units.partition(",")[2]
    for sample, every in overdensity_maps(findings).items():
        maps, label = [one for one in every if one.has_enough_galaxies], sample_label(findings, sample)
        caption = (
            f"The highest peaks of the sample {label}. `galaxies` lie within one FWHM of the peak, where "
            "`expected` would at the field's mean density."
        )
        if left_out := ", ".join(one.view.name for one in every if not one.has_enough_galaxies):
            caption += f" Too few galaxies for a map: {left_out}."
        caption += "".join(map(_note_on_share, maps))
        yield table_piece(f"peaks_{sample}", SECTION, caption, partial(peak_table, maps, units))
        for one in maps:
            name = f"overdensity_{sample}_{one.view.name}"
            caption = (
                f"The density contrast of the sample {label} in field {one.view.name}, from each "
                f"point's {one.settings.neighbours} nearest galaxies. Peaks are numbered, and the highest is "
                "enlarged. The circle is the FWHM of the smoothing, and grey is outside the footprint."
            ) + _note_on_share(one)
            yield figure_piece(name, SECTION, caption, partial(draw_map, one, length), slow=True)
            yield Piece(
                name=f"{name} image",
                kind="export",
                section=SECTION,
                caption=f"The map of field {one.view.name}, as a FITS image with WCS.",
                files=(f"exports/{file_stem(name)}.fits",),
                contents=partial(fits_image, one, length),
            )


def _note_on_share(one: SampleMap) -> str:
    note = f" In field {one.view.name}, this counts only a random {100 * one.share:.3g}% of the sample."
    return note if one.share < 1 else ""


def peak_table(maps: Sequence[SampleMap], units: str) -> Table:
    rows = [
        (one.view.name, number, *asdict(peak).values(), one.fwhm_used)
        for one in maps
        for number, peak in enumerate(one.peaks, start=1)
    ]
    names = ("field", "peak", *Peak.__dataclass_fields__, "fwhm")
    table = Table(rows=rows or None, names=names, meta={"units": units})
    if any(one.share < 1 for one in maps):
        table["share"] = [one.share for one in maps for _ in one.peaks]
    table.sort("contrast", reverse=True)
    return table


def fits_image(one: SampleMap, length: str) -> tuple[bytes]:
    header = one.image.wcs.to_header()
    header["BTYPE"] = ("density contrast", "NaN outside the footprint")
    header["NEIGHBRS"] = (one.settings.neighbours, "rank of the nearest neighbour")
    header["FWHM"] = (one.image.fwhm_deg, "[deg] of the Gaussian smoothing")
    header["FWHM_COM"] = (one.fwhm_used, f"[{length}] the same, comoving")
    if one.share < 1:
        header["SHARE"] = (one.share, "of the sample's galaxies that were used")
    content = io.BytesIO()
    fits.PrimaryHDU(one.image.contrast.astype(np.float32), header).writeto(content)
    return (content.getvalue(),)


def draw_map(one: SampleMap, length: str) -> Figure:
    figure, (whole, zoom) = panels(1, 2, size=(3.2, 3.2), gap=(0.75, 0), margins=(0.75, 0.55, 0.9, 0.3))
    image, peaks = one.image, one.peaks
    if not peaks:
        zoom.set_axis_off()
    centre = image.wcs.wcs.crval
    shown = _draw_sky(whole, one, centre[0], centre[1], 1.0)
    whole.set(
        xlabel=f"east of RA {centre[0]:.3f}° [deg]",
        ylabel=f"north of Dec {centre[1]:.3f}° [deg]".replace("-", "−"),
    )
    whole.set_title(f"{short(one.view.name)}, FWHM {one.fwhm_used:.3g} {length}")
    for number, peak in enumerate(peaks[:_MOST_NUMBERED], start=1):
        place = _offsets_deg(image, peak.ra_deg, peak.dec_deg, *centre)
        inwards = np.copysign(8, place * [1, -1])
        whole.annotate(str(number), tuple(place), tuple(inwards), textcoords="offset points", **_NUMBER)
    for peak in peaks[:1]:
        half_deg = _ZOOM_FWHMS * image.fwhm_deg
        corner = _offsets_deg(image, peak.ra_deg, peak.dec_deg, *centre) - half_deg
        whole.add_patch(Rectangle(tuple(corner), 2 * half_deg, 2 * half_deg, fill=False, linewidth=0.6))
        _draw_sky(zoom, one, peak.ra_deg, peak.dec_deg, 60.0)
        half = 60 * half_deg
        zoom.add_patch(Circle((0.75 * half, -0.75 * half), 30 * image.fwhm_deg, fill=False, linewidth=0.7))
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


def _draw_sky(axes: Axes, one: SampleMap, ra_deg: float, dec_deg: float, per_deg: float) -> AxesImage:
    image, members, galaxies = one.image, one.view.members[one.sample], one.view.galaxies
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
