"""Fitted quantities against stellar mass, another column or redshift, and the haloes' descendants."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpihod.analysis.findings import Findings, interval
from mpihod.analysis.fits import descendants, halo_r0_lines
from mpihod.analysis.given_tables import OtherResults
from mpihod.analysis.series import REDSHIFT, Abscissa, Series
from mpihod.core.arrays import FloatArray
from mpihod.report.data_files import estimate_columns, table_of
from mpihod.report.figures.parts import (
    Entry,
    colour_of,
    columns_for,
    corner_note,
    key,
    legend_above,
    limit_arrow,
    limit_key,
    look_of,
    pages,
    points,
    short,
)
from mpihod.report.labels import (
    column_label,
    length_label,
    log_mass_label,
    quantity_label,
    series_label,
    symbols,
)
from mpihod.report.pieces import ACROSS_SAMPLES, EVOLUTION, Piece, figure_piece, table_piece
from mpihod.report.style import (
    GREEN,
    GREY,
    MARKERS,
    ORANGE,
    PINK,
    SKY,
    Look,
    ink,
    log_axes,
    panels,
    paper,
)
from mpihod.simple_fits.fits import SimpleFits

TRUTH: Look = {"marker": "x", "linestyle": "none", "markersize": 4.5, "markeredgewidth": 0.9}
_COMPARISON_MARKERS = "p<>*Xdhv^Dso"  # those that flagged fits also have, as open ones, come last
_PLACE_LABELS = {
    "log_mstar_median": "median " + log_mass_label("Msun", r"M_\bigstar"),
    "log_mstar_min": "threshold " + log_mass_label("Msun", r"M_\bigstar"),
    REDSHIFT: "$z$",
}
_HALO_MASSES = ("log_m_min", "log_m1")
_OF_ZHENG07 = {
    "m1_over_m_min": "The gap between the halo masses that host a first satellite and a central.",
    "alpha": "The slope of the satellites' occupation. At the dashed line it is proportional to halo mass.",
    "sigma_log_m": "The width of the centrals' step in halo mass.",
    "sigma_log_mstar": "The scatter of log M★ at fixed halo mass: sigma_log_m / √2 × d log M★ / d log M.",
}
_OF_ANY_HOD = {
    "bias": "The large-scale bias.",
    "f_sat": "The fraction of galaxies that are satellites.",
    "r0": "The comoving separation at which the model's ξ is 1.",
}


def pieces(findings: Findings) -> Iterator[Piece]:
    if len(findings.fitted) < 2 and not (findings.fitted and findings.settings.comparisons):
        return

    def has_trend(quantity: str) -> bool:
        """One point alone is none, and nor is a row of unconstrained ones."""
        limits = [
            findings.limit(name, quantity) for name, draws in findings.draws.items() if quantity in draws
        ]
        if any(quantity in other.intervals for other in findings.comparisons):
            return True
        return len(limits) > 1 and not all(limit and limit.side == "none" for limit in limits)

    def piece(name: str, caption: str, quantities: Sequence[str]) -> Iterator[Piece]:
        if shown := list(filter(has_trend, quantities)):
            yield figure_piece(name, ACROSS_SAMPLES, caption, partial(draw_trends, findings, shown))

    captions = _OF_ANY_HOD
    if findings.are_zheng07(findings.fitted):
        captions = _OF_ZHENG07 | captions
        every = [posterior.draws for posterior in findings.posteriors.values()]
        fixed = {name for name in every[0] if not any(np.ptp(of_plot.get(name, 0)) for of_plot in every)}
        captions = {name: caption for name, caption in captions.items() if name not in fixed}
        if not findings.series_with_scatter:
            del captions["sigma_log_mstar"]
        caption = "The halo masses that host a central and a first satellite. Bars span 16–84%."
        yield from piece("halo_masses", caption, _HALO_MASSES)
        placed = [
            series
            for series in findings.series
            if any(findings.abscissa.of(tracer) is not None for tracer in findings.with_fit(series.samples))
        ]
        for name, some in pages(
            "halo_masses_by_redshift",
            placed if findings.abscissa.key != REDSHIFT and any(map(has_trend, _HALO_MASSES)) else [],
            9,
        ):
            caption = "M_min (below) and M1 (above), with any other results of the nearest redshift."
            yield figure_piece(
                name, ACROSS_SAMPLES, caption, partial(draw_by_redshift, findings, some, placed)
            )
        caption = (
            "The halo mass below which there are no satellites, against M_min. The dashed line is equality."
        )
        if "log_m0" not in fixed and has_trend("log_m0"):
            yield figure_piece("log_m0", ACROSS_SAMPLES, caption, partial(draw_cut_off, findings))
    else:
        free = list(
            dict.fromkeys(
                name
                for sample in findings.posteriors
                for name in findings.free_parameters(sample)
                if name not in findings.setup.parameters
            )
        )
        for name, some_names in pages("parameters", free, 12):
            yield from piece(name, "The HOD's free parameters: medians, with 16–84% bars.", some_names)
    for name, caption in captions.items():
        yield from piece(name, caption, [name])


def _set_abscissa(axes: Axes, findings: Findings) -> None:
    """A column is drawn logarithmically if, like a flux, it spans a decade or is tiny or huge."""
    abscissa = findings.abscissa
    if abscissa.column is None:
        axes.set_xlabel(_PLACE_LABELS[abscissa.key])
        return
    name = short(column_label(findings, abscissa.column), 60)
    axes.set_xlabel(f"{'median' if abscissa.key == 'column_median' else 'threshold'} {name}")
    places = [place for tracer in findings.fitted if (place := abscissa.of(tracer)) is not None]
    lo, hi = min(places), max(places)
    if lo > 0 and (hi >= 10 * lo or not 1e-3 < hi < 1e5):
        log_axes(axes, "x")


def draw_comparisons(
    axes: Axes,
    comparisons: Sequence[OtherResults],
    abscissa: Abscissa,
    quantity: str,
    rows: Sequence[Any] = (),
) -> dict[str, Entry]:
    """`rows` picks from each table. Returns the legend's entries for those that had something to draw."""
    entries = {}
    for number, other in enumerate(comparisons):
        x = other.places_on(abscissa)
        if x is None or quantity not in other.intervals:
            continue
        lo, value, hi = other.intervals[quantity]
        is_drawn = np.isfinite(x + value) & (rows[number] if rows else True)
        if is_drawn.any():
            look = {
                "color": GREY,
                "marker": _COMPARISON_MARKERS[number],
                "markerfacecolor": paper(),
                "zorder": 1.5,
            }
            points(axes, x[is_drawn], value[is_drawn], lo[is_drawn], hi[is_drawn], **look)
            entries[f"comparison {number}"] = key(short(other.label), **look)
    return entries


def _is_flagged(findings: Findings, sample: str) -> bool:
    return bool((fit := findings.results.fit_of(sample)) and fit.flags)


def _draw_estimates(
    axes: Axes, findings: Findings, samples: Sequence[str], quantity: str, x: FloatArray, look: Look
) -> FloatArray:
    """Medians with their errors, arrows for limits, and dotted bars if unconstrained. Returns the heights."""
    lo, median, hi = np.transpose([interval(findings.draws[name][quantity]) for name in samples])
    hi, limits = np.minimum(hi, 1e12), [findings.limit(name, quantity) for name in samples]
    known = np.array([limit is None for limit in limits])
    points(axes, x[known], median[known], lo[known], hi[known], **look)
    if (is_open := known & [_is_flagged(findings, name) for name in samples]).any():
        emptied = {"linestyle": "none", "markerfacecolor": paper(), "markeredgewidth": 0.8, "zorder": 3}
        axes.plot(x[is_open], median[is_open], **look | emptied)
    for place, limit in enumerate(limits):
        if limit and limit.side == "none":
            axes.plot(
                [x[place]] * 2, [lo[place], hi[place]], color=look["color"], linestyle=":", linewidth=0.8
            )
        elif limit:
            limit_arrow(axes, x[place], limit, look["color"])
    return np.array([limit.value if limit else value for limit, value in zip(limits, median, strict=True)])


def _keys_of_marks(findings: Findings, samples: Sequence[str], quantity: str) -> dict[str, Entry]:
    limits = filter(None, (findings.limit(name, quantity) for name in samples))
    entries: dict[str, Entry] = {limit.side: limit_key(limit) for limit in limits}
    if any(_is_flagged(findings, name) and not findings.limit(name, quantity) for name in samples):
        entries["flagged"] = key("flagged fit", color=GREY, marker="o", markerfacecolor=paper())
    return entries


def _draw_series(
    axes: Axes, findings: Findings, series: Series, quantity: str, line: str = "-"
) -> dict[str, Entry]:
    placed = {tracer.name: findings.abscissa.of(tracer) for tracer in findings.with_fit(series.samples)}
    names = [name for name, place in placed.items() if place is not None and quantity in findings.draws[name]]
    if not names:
        return {}
    x, look = np.array([placed[name] for name in names]), look_of(series, findings)
    _draw_estimates(axes, findings, names, quantity, x, look | {"linestyle": line, "linewidth": 0.6})
    entries = {f"series {series.number}": key(short(series_label(findings, series)), **look)}
    entries |= _keys_of_marks(findings, names, quantity)
    truths = [findings.truths(name).get(quantity, np.nan) for name in names]
    if np.isfinite(truths).any():
        axes.plot(x, truths, color=look["color"], **TRUTH)
        entries["truth"] = key("truth", color=GREY, **TRUTH)
    return entries


def _finish(figure: Figure, entries: dict[str, Entry]) -> Figure:
    legend_above(figure, [entries[name] for name in sorted(entries, key=lambda name: "series" not in name)])
    return figure


def trend_panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = columns_for(count) if count < 10 else 3
    size = {1: (3.9, 2.8), 2: (3.1, 2.5), 3: (2.3, 1.9)}[columns]
    figure, all_axes = panels(
        -(-count // columns), columns, size=size, gap=(0.8, 0.6), margins=(0.75, 0.55, 0.2, 0.1), count=count
    )
    for axes in all_axes:
        axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
        axes.locator_params("y", nbins=8)
    return figure, all_axes


def draw_trend(axes: Axes, findings: Findings, quantity: str) -> dict[str, Entry]:
    _set_abscissa(axes, findings)
    entries: dict[str, Entry] = {}
    for series in findings.series:
        entries |= _draw_series(axes, findings, series, quantity)
    entries |= draw_comparisons(axes, findings.comparisons, findings.abscissa, quantity)
    if quantity == "alpha":
        axes.axhline(1, color=GREY, linestyle="--", linewidth=0.7)
    if quantity in ("f_sat", "sigma_log_m", "sigma_log_mstar"):
        # The scatter goes as one over a slope, so its error bars may have no end.
        axes.set_ylim(0, min(1.05 * axes.dataLim.y1, 2) if axes.dataLim.y1 > 0 else 1)
    axes.set_ylabel(quantity_label(findings, quantity))
    return entries


def draw_trends(findings: Findings, quantities: Sequence[str]) -> Figure:
    figure, all_axes = trend_panels(len(quantities))
    entries: dict[str, Entry] = {}
    for quantity, axes in zip(quantities, all_axes, strict=True):
        entries |= draw_trend(axes, findings, quantity)
        if quantity == "m1_over_m_min":
            log_axes(axes, "y")
    return _finish(figure, entries)


def draw_by_redshift(findings: Findings, shown: Sequence[Series], all_series: Sequence[Series]) -> Figure:
    figure, all_axes = trend_panels(len(shown))
    abscissa, redshifts = findings.abscissa, np.array([all_sery.z for all_sery in all_series])
    entries: dict[str, Entry] = {}
    nearest_z = [
        redshifts[np.argmin(np.abs(other.places["z_median"][:, np.newaxis] - redshifts), axis=1)]
        for other in findings.comparisons
    ]
    for series, axes in zip(shown, all_axes, strict=True):
        _set_abscissa(axes, findings)
        for quantity, line in zip(_HALO_MASSES, ("-", "--"), strict=True):
            entries[quantity] = key(
                f"${symbols(findings)[quantity]}$", color=GREY, linestyle=line, linewidth=0.8
            )
            entries |= _draw_series(axes, findings, series, quantity, line)
            rows = [z == series.z for z in nearest_z]
            entries |= draw_comparisons(axes, findings.comparisons, abscissa, quantity, rows)
        entries.pop(f"series {series.number}", None)
        corner_note(axes, series_label(findings, series), "left")
    corners = np.vstack([axes.dataLim.get_points() for axes in all_axes])
    bottom, top = corners[:, 1].min(), corners[:, 1].max()
    y_label = log_mass_label(findings.results.units)
    for axes in all_axes:
        axes.update_datalim(corners)
        axes.margins(x=0.1)
        axes.set(ylim=(bottom - 0.15, top + 0.35), ylabel=y_label)
    return _finish(figure, entries)


def draw_cut_off(findings: Findings) -> Figure:
    figure, (axes,) = trend_panels(1)
    entries: dict[str, Entry] = {}
    for series in findings.series:
        if names := [tracer.name for tracer in findings.with_fit(series.samples)]:
            lo, x, hi = np.transpose([interval(findings.draws[name]["log_m_min"]) for name in names])
            look = look_of(series, findings)
            heights = _draw_estimates(axes, findings, names, "log_m0", x, look)
            entries |= _keys_of_marks(findings, names, "log_m0")
            axes.hlines(heights, lo, hi, color=look["color"], linewidth=0.8)
            entries[f"series {series.number}"] = key(short(series_label(findings, series)), **look)
    entries |= draw_comparisons(axes, findings.comparisons, Abscissa("log_m_min"), "log_m0")
    ends = axes.get_xlim()
    axes.plot(ends, ends, color=GREY, linestyle="--", linewidth=0.7)
    axes.set(
        xlim=ends, xlabel=quantity_label(findings, "log_m_min"), ylabel=quantity_label(findings, "log_m0")
    )
    return _finish(figure, entries)


_POWER_LAW: dict[str, Any] = {"marker": "o", "markersize": 5}
_HOD: dict[str, Any] = {"marker": "s", "markersize": 4.5}


def evolution_pieces(findings: Findings) -> Iterator[Piece]:
    report, results = findings.settings, findings.results
    if any(fits.power_law for fits in results.simple_fits.values()) or (
        report.r0_log_masses and findings.fitted
    ):
        caption = (
            "The correlation length against redshift. Each line is for haloes of one mass: the separation at "
            "which b(M)² times the halofit correlation is 1. An HOD's r0 is where its own ξ is 1, "
            "and is drawn a little to the right of a power law's."
        )
        yield figure_piece("r0_redshift", EVOLUTION, caption, partial(draw_r0, findings))
    if descendants(findings):
        caption = (
            f"The haloes' later masses, in {results.units}, at the median and mean growth rates of "
            "Fakhouri et al. (2010). The errors are those of the starting mass, and leave out the scatter "
            "between haloes."
        )
        yield table_piece("descendants", EVOLUTION, caption, partial(descendant_table, findings))


def descendant_table(findings: Findings) -> Table:
    rows = []
    for descendant in descendants(findings):
        row: dict[str, Any] = {"sample": descendant.sample, "start": descendant.start, "z": descendant.z}
        for rate, (value, lo, hi) in descendant.log_mass.items():
            row |= estimate_columns(f"log_m_{rate}_rate", (lo, value, hi))
        rows.append(row)
    return table_of(rows, {"units": findings.results.units})


def draw_r0(findings: Findings) -> Figure:
    figure, (axes,) = panels(size=(4.2, 3.2), margins=(0.65, 0.55, 0.2, 0.1))
    entries = [*_draw_fitted(findings, axes), *_draw_comparisons(findings, axes)]
    z_max, top = min(1.15 * np.nanmax([axes.dataLim.x1, 0.1]), 12), 1.7 * np.nanmax([axes.dataLim.y1, 1])
    lines = halo_r0_lines(findings, z := np.linspace(0, z_max, 25))
    top = max(top, *(1.25 * r0[0] for r0 in lines.values()))
    for log_mass, r0 in lines.items():
        axes.plot(z, r0, color=GREY, linewidth=0.7, zorder=1)
        last = np.flatnonzero(r0[:-2] < 0.9 * top)[-1]
        box = {"facecolor": paper(), "linewidth": 0, "pad": 1}
        axes.text(
            z[last], r0[last], f"{log_mass:g}", color=GREY, size=7.5, ha="center", va="center", bbox=box
        )
    axes.set(xlim=(0, z_max), ylim=(0, top), xlabel="$z$", ylabel=length_label(findings.results.units, "r_0"))
    legend_above(figure, entries)
    axes.text(
        0.03,
        0.97,
        f"lines: {log_mass_label(findings.results.units)}",
        transform=axes.transAxes,
        va="top",
        color=GREY,
        size=7.5,
    )
    return figure


def _draw_fitted(findings: Findings, axes: Axes) -> list[Entry]:
    entries, colours = (
        dict[str, Entry](),
        {sample.name: colour_of(findings, [sample.name]) for sample in findings.measured},
    )

    def draw(text: str, z: float, r0: FloatArray, look: dict[str, Any]) -> None:
        points(axes, [z], *r0[:3, np.newaxis], color=colours[sample.name], **look)
        entries[text] = key(
            text, color=colours[sample.name] if len(set(colours.values())) == 1 else GREY, **look
        )

    for sample in findings.measured:
        fit, z = findings.results.simple_fits.get(sample.name, SimpleFits()).power_law, findings.z_of(sample)
        if fit and fit.detected:
            draw("power law", z, np.array(fit.estimates["r0"]), _POWER_LAW)
        elif fit:
            limit = np.full(3, fit.estimates["r0"].limit)
            draw("2σ upper limit", z, limit, _POWER_LAW | {"marker": "v", "markerfacecolor": paper()})
        if posterior := findings.posteriors.get(sample.name):
            draw("HOD", z * (1.015 if fit else 1), np.array(posterior.interval("r0"))[[1, 0, 2]], _HOD)
    return list(entries.values())


def _draw_comparisons(findings: Findings, axes: Axes) -> list[Entry]:
    entries, colours = [], (ink(), GREEN, ORANGE, PINK, SKY)
    for number, other in enumerate(
        comparison for comparison in findings.comparisons if "r0" in comparison.intervals
    ):
        look = {"color": colours[number % 5], "marker": MARKERS[2 + number % 4], "markerfacecolor": paper()}
        lo, r0, hi = other.intervals["r0"]
        points(axes, other.places["z_median"], r0, lo, hi, **look)
        entries.append(key(short(other.label), **look))
    return entries
