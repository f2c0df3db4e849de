"""⟨N|M⟩, fitted to the data or to a simulation's table, and the stellar-to-halo mass ratio that follows."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mpihod.analysis.findings import Findings, interval
from mpihod.analysis.fits import fitted_occupation
from mpihod.analysis.series import REDSHIFT, Abscissa
from mpihod.analysis.stellar_masses import MassRatio
from mpihod.core.arrays import FloatArray
from mpihod.report.data_files import table_of
from mpihod.report.figures.parts import (
    Entry,
    columns_for,
    corner_note,
    key,
    legend_above,
    pages,
    points,
    sample_grid,
)
from mpihod.report.figures.trends import TRUTH, draw_comparisons
from mpihod.report.labels import log_mass_label, sample_label, series_label
from mpihod.report.pieces import ACROSS_SAMPLES, OCCUPATION, Piece, figure_piece, table_piece
from mpihod.report.style import GREEN, GREY, ORANGE, PALE, PINK, Look, ink, log_axes, panels, paper
from mpihod.sampling.fit import OccupationDraws
from mpihod.simple_fits.occupation import Kind
from mpihod.survey.tracer import Tracer

HOD_LABEL = r"$\langle N\,|\,M_\mathrm{h}\rangle$"
_STARS_PER_BARYON = 0.06  # today (Fukugita & Peebles 2004)


def pieces(findings: Findings) -> Iterator[Piece]:
    caption = (
        "The mean number of galaxies in a halo: medians and 16–84% bands. The data say little about the grey "
        "ranges, which hold the lightest 5% of the galaxies' hosts and the heaviest 5% of the satellites'."
    )
    for name, some in pages("hod", findings.fitted):
        yield figure_piece(name, OCCUPATION, caption, partial(draw_hods, findings, some), slow=len(some) > 6)
    caption = (
        "The stellar mass of a halo's galaxies over its own mass, with 16–84% bands. Galaxies below the "
        "lowest sample are missing. The bar spans the halo masses whose centrals the samples resolve: to "
        "its right, all centrals take the top sample's mean mass. The dotted lines are the cosmic baryon "
        "fraction, and the 6% of it that is in stars today."
    )
    if not all(findings.are_joint(findings.thresholds_of(series)) for series in findings.series_with_ratio):
        caption += " The bands treat the samples as independent, though nested ones share galaxies."
    for name, numbers in pages("mass_ratio", range(len(findings.series_with_ratio)), 9):
        yield figure_piece(name, ACROSS_SAMPLES, caption, partial(draw_mass_ratios, findings, numbers))
    if findings.series_with_ratio:
        caption = (
            "The halo mass at which the stellar-to-halo mass ratio peaks. The samples resolve the grey "
            "range. An open symbol is no measurement: with an arrow it is a limit, because the peak lies at "
            "an end of that range, and without one the samples cannot place the peak."
        )
        yield figure_piece("mass_ratio_peak", ACROSS_SAMPLES, caption, partial(draw_peaks, findings))


def part_looks() -> dict[str, Look]:
    return {
        "total": {"color": ink(), "linestyle": "-"},
        "centrals": {"color": GREEN, "linestyle": "--"},
        "satellites": {"color": PINK, "linestyle": "-."},
    }


def _draw_parts(
    axes: Axes,
    log_mass: FloatArray,
    parts: Mapping[str, FloatArray],
    constrained: Sequence[float],
    colour: Any = None,
) -> None:
    """In one colour they are for comparing samples, and have neither labels nor shaded ranges."""
    for name, draws in parts.items():
        look = part_looks()[name] | ({"color": colour} if colour else {"label": name})
        lo, median, hi = np.maximum(interval(draws), 1e-12)
        axes.fill_between(log_mass, lo, hi, color=look["color"], alpha=0.2, linewidth=0)
        axes.plot(log_mass, median, linewidth=1, **look)
    for ends in () if colour else ((0, constrained[0]), (constrained[1], 20)):
        axes.axvspan(*ends, color=PALE, linewidth=0, zorder=0)


def _legend() -> list[Entry]:
    unconstrained = Patch(facecolor=PALE, linewidth=0), "unconstrained"
    return [*(key(name, **look) for name, look in part_looks().items()), unconstrained]


def hod_limits(occupations: Sequence[OccupationDraws]) -> FloatArray:
    """The rows are those of log M and of ⟨N|M⟩."""
    grid, ends = (
        occupations[0].log_mass,
        np.array([occupation.log_mass_constrained for occupation in occupations]),
    )
    limits = np.clip([ends.min() - 0.5, ends.max() + 0.5], grid[0], grid[-1])
    shown = (grid >= limits[0]) & (grid <= limits[1])
    heights = [
        np.median(occupation_draws.centrals + occupation_draws.satellites, axis=0)[shown].max(initial=1e-6)
        for occupation_draws in occupations
    ]
    return np.array([limits, (min(5e-3, min(heights) / 200), 3 * max(heights))])


def draw_hod(axes: Axes, occupation_draws: OccupationDraws, colour: Any = None) -> None:
    parts = {
        "total": occupation_draws.centrals + occupation_draws.satellites,
        "centrals": occupation_draws.centrals,
        "satellites": occupation_draws.satellites,
    }
    _draw_parts(
        axes, occupation_draws.log_mass, parts, occupation_draws.log_mass_constrained.tolist(), colour
    )


def draw_hods(findings: Findings, samples: Sequence[Tracer]) -> Figure:
    names = [tracer.name for tracer in samples]
    figure, stacks = sample_grid(findings, names, [log_mass_label(findings.results.units), HOD_LABEL])
    occupations = [findings.posteriors[name].occupation for name in names]
    masses, numbers = hod_limits(occupations)
    numbers[1] *= 4 if len(samples) > 2 else 1  # a narrow panel's label reaches over the curves
    ticks = np.arange(np.ceil(masses[0] + 0.15), masses[1] - 0.15, 1 if np.ptp(masses) > 2.3 else 0.5)
    for name, occupation_draws, (axes,) in zip(names, occupations, stacks, strict=True):
        axes.set(xlim=masses, xticks=ticks, ylim=numbers)
        log_axes(axes, "y")
        draw_hod(axes, occupation_draws)
        corner_note(axes, sample_label(findings, name), "left")
    legend_above(figure, _legend())
    return figure


def draw_mass_ratio(axes: Axes, findings: Findings, ratio: MassRatio, shown: Sequence[MassRatio]) -> None:
    """With limits that suit all those that are shown."""
    baryons, grid = findings.cosmology.omega_b / findings.cosmology.omega_m, ratio.log_mass
    ends = np.array([mass_ratio.constrained for mass_ratio in shown])
    limits = np.clip([ends.min() - 0.6, ends.max() + 0.4], grid[0], grid[-1])
    lowest = min(3e-4, *(10 ** np.median(mass_ratio.peaks[0][1].log_ratio) / 30 for mass_ratio in shown))
    axes.set(xlim=limits, ylim=(lowest, 4 * baryons), ylabel=r"$M_\bigstar\,/\,M_\mathrm{h}$")
    axes.set_xlabel(log_mass_label(findings.results.units))
    _draw_parts(axes, ratio.log_mass, ratio.parts, ratio.constrained)
    for height in (baryons, _STARS_PER_BARYON * baryons):
        axes.axhline(height, color=GREY, linestyle=":", linewidth=0.9)
    fraction = r"$\Omega_\mathrm{b}/\Omega_\mathrm{m}$"
    axes.text(limits[1] - 0.1, 1.15 * baryons, fraction, ha="right", va="bottom", color=GREY)
    bar: Look = {"color": GREY, "linewidth": 3, "solid_capstyle": "butt", "label": "resolved"}
    axes.plot(ratio.resolved, [baryons / 2] * 2, **bar)


def draw_mass_ratios(findings: Findings, numbers: Sequence[int]) -> Figure:
    ratios, columns = [findings.mass_ratios[number] for number in numbers], columns_for(len(numbers))
    size, margins = {1: (4.2, 3.0), 2: (3.1, 2.4)}.get(columns, (2.3, 2.1)), (0.8, 0.55, 0.2, 0.1)
    figure, all_axes = panels(
        -(-len(ratios) // columns), columns, size=size, gap=(0.8, 0.6), margins=margins, count=len(ratios)
    )
    for ratio, axes in zip(ratios, all_axes, strict=True):
        draw_mass_ratio(axes, findings, ratio, ratios)
        log_axes(axes, "y")
        axes.locator_params("x", nbins=5, steps=[1, 5, 10])
        corner_note(axes, series_label(findings, ratio.series), "left")
    legend_above(figure, [*_legend(), key("resolved", color=GREY, linewidth=3)])
    return figure


def draw_peaks(findings: Findings) -> Figure:
    figure, (axes,) = panels(margins=(0.75, 0.55, 0.2, 0.1))
    redshifts = [ratio.series.z for ratio in findings.mass_ratios]
    nudge, entries = 0.022 * max(np.ptp(redshifts), 0.4), {}
    looks: dict[str, Look] = {
        "total": {"color": ink(), "marker": "o"},
        "centrals": {"color": GREEN, "marker": "s"},
        "relation": {"color": ORANGE, "marker": "D"},
    }
    for ratio in findings.mass_ratios:
        z = ratio.series.z
        axes.fill_between([z - 2 * nudge, z + 2 * nudge], *ratio.resolved, color=PALE, linewidth=0, zorder=0)
        for (method, peak), x in zip(
            ratio.peaks, z + nudge * np.linspace(-1, 1, len(ratio.peaks)), strict=True
        ):
            look, (lo, median, hi) = looks[method], interval(peak.log_mass)
            face = look["color"] if peak.limit == "none" else paper()
            points(axes, [x], [median], [lo], [hi], markerfacecolor=face, markersize=4.5, **look)
            for side, end, arrow in (("lower", hi + 0.1, "^"), ("upper", lo - 0.1, "v")):
                if peak.limit == side:
                    axes.plot(
                        [x, x], [median, end], color=look["color"], linewidth=0.8, marker=arrow, markevery=[1]
                    )
            entries[method] = key(method, **look)
        # The peak belongs to the mock's relation, whichever HOD is fitted.
        if true := findings.results.truths.get(ratio.series.samples[0].name, {}).get("log_m_peak"):
            axes.plot([z + 2.7 * nudge], [true], color=GREY, **TRUTH)
            entries["truth"] = key("truth", color=GREY, **TRUTH)
    if any(peak.limit != "none" for ratio in findings.mass_ratios for _, peak in ratio.peaks):
        entries["open"] = key("not measured", color=GREY, marker="o", markerfacecolor=paper())
    others = draw_comparisons(axes, findings.comparisons, Abscissa(REDSHIFT), "log_m_peak")
    axes.update_datalim([(min(redshifts) - 0.1, 0), (max(redshifts) + 0.1, 0)], updatey=False)
    axes.margins(0.06, 0.1)
    axes.set(xlabel="$z$", ylabel=log_mass_label(findings.results.units, r"M_\mathrm{peak}"))
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    legend_above(
        figure, [*entries.values(), *others.values(), (Patch(facecolor=PALE, linewidth=0), "resolved")]
    )
    return figure


_MARKERS: dict[Kind, str] = {"total": "D", "centrals": "o", "satellites": "s"}


def given_occupation_pieces(findings: Findings) -> Iterator[Piece]:
    if not findings.settings.occupations:
        return
    caption = "The given mean occupations (points), and the HOD form that was fitted to them (lines)."
    yield figure_piece(
        "given_occupations", OCCUPATION, caption, partial(draw_occupations, findings), slow=True
    )
    caption = "The parameters of those fits, with errors from the curvature at the best fit."
    yield table_piece("given_occupation_fits", OCCUPATION, caption, partial(occupation_table, findings))


def occupation_table(findings: Findings) -> Table:
    fitted, units = findings.occupation_fits, findings.results.units
    rows = []
    for given, fit in fitted:
        row: dict[str, Any] = {"table": given.label}
        for name, value in fit.values.items():
            lo, hi = fit.intervals.get(name, (value, value))
            row |= {name: value, f"{name}_lo": lo, f"{name}_hi": hi}
        row |= {} if fit.chi2 is None else {"chi2": fit.chi2}
        rows.append(
            row | {"dof": fit.dof, "rms_dex": fit.rms_dex, "flags": " ".join(fit.flags.values()) or "none"}
        )
    return table_of(rows, {"units": units})


def draw_occupations(findings: Findings) -> Figure:
    fitted, units, lines = findings.occupation_fits, findings.results.units, part_looks()
    columns = columns_for(len(fitted))
    size = (3.9, 2.9) if columns == 1 else (3.0, 2.5)
    figure, all_axes = panels(
        -(-len(fitted) // columns), columns, size=size, margins=(0.75, 0.55, 0.2, 0.1), count=len(fitted)
    )
    for (given, fit), axes in zip(fitted, all_axes, strict=True):
        data = given.data
        log_mass = np.linspace(data.log_mass.min() - 0.2, data.log_mass.max() + 0.2, 200)
        log_axes(axes, "y")
        for kind, mean in fitted_occupation(given, fit, log_mass).items():
            axes.plot(log_mass, mean, **lines[kind], zorder=1 + (kind != "total"))
        for kind, mean in data.means.items():
            seen, error = mean > 0, data.errors.get(kind, 0)
            ends = (mean - error)[seen], (mean + error)[seen]
            look = {"color": lines[kind]["color"], "marker": _MARKERS[kind], "markersize": 3}
            points(axes, data.log_mass[seen], mean[seen], *ends, **look)
        every = np.concatenate(list(data.means.values()))
        lowest = max(every[every > 0].min(), 1e-7 * every.max())
        axes.set(xlim=log_mass[[0, -1]], ylim=(lowest / 3, 10 * every.max()))
        axes.set(xlabel=log_mass_label(units), ylabel=HOD_LABEL)
        quality = f"rms {fit.rms_dex:.2f} dex" if fit.chi2 is None else f"χ²/dof = {fit.chi2:.1f}/{fit.dof}"
        corner_note(axes, given.label, "left", below=quality)
    legend_above(figure, [key(kind, **look) for kind, look in lines.items()])
    return figure
