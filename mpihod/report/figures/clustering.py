"""Each statistic under its best fit, the data by field under every model, and ξ(r) of all the fits."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator

from mpihod.analysis.findings import Findings
from mpihod.analysis.fits import ComparedBlock, drawn_blocks, simple_correlation
from mpihod.core.arrays import BoolArray, FloatArray
from mpihod.report.figures.parts import (
    Entry,
    SignedScale,
    colour_of,
    corner_note,
    key,
    legend_above,
    most_letters,
    pages,
    points,
    sample_grid,
    short,
    shortened,
)
from mpihod.report.labels import axes_of, axis_label, length_label, sample_label, samples_label, title_of
from mpihod.report.pieces import CLUSTERING, Piece, figure_piece
from mpihod.report.style import (
    BLUE,
    GREEN,
    GREY,
    MARKERS,
    ORANGE,
    PALE,
    PINK,
    SKY,
    Look,
    ink,
    log_axes,
    panels,
    paper,
    plain,
)
from mpihod.simple_fits.fits import SimpleFit, SimpleFits
from mpihod.statistics.data_vector import Block
from mpihod.statistics.kinds import statistic_of

RESIDUAL_LABEL = "Δ/σ"
BAND: Look = {"linewidth": 0, "alpha": 0.25}
_ONE_HALO: Look = {"color": GREY, "linestyle": "--", "linewidth": 0.9}
_TWO_HALO: Look = {"color": GREY, "linestyle": ":", "linewidth": 1.1}


def pieces(findings: Findings, featured: str) -> Iterator[Piece]:
    for statistic, every in drawn_blocks(findings.results).items():
        if all(len(shown.block.values) == 1 for shown in every):
            caption = f"The measured {title_of(every[0].statistic)}"
            caption += ", and the best fit's." if any(compared.hod for compared in every) else "."
            for name, some in pages(statistic, every, 40):
                yield figure_piece(name, CLUSTERING, caption, partial(draw_single_points, findings, some))
            continue
        compareds, crosses = (
            [shown for shown in every if len(shown.block.tracers) == count] for count in (1, 2)
        )
        for name, some in (*pages(statistic, compareds), *pages(f"{statistic}_cross", crosses)):
            draw = partial(draw_fits, findings, some)
            yield figure_piece(name, CLUSTERING, _caption(some), draw, slow=len(some) > 6)
        if len(compareds) > 4 and (
            enlarged := [compared for compared in compareds if compared.block.tracers == (featured,)]
        ):
            draw = partial(draw_fits, findings, enlarged)
            yield figure_piece(f"{statistic}_featured", CLUSTERING, "One sample, enlarged.", draw)


def _caption(shown: Sequence[ComparedBlock]) -> str:
    first = shown[0]
    caption = (
        f"The {'cross-correlation' if first.block.tracers[1:] else 'measured'} {title_of(first.statistic)}."
    )
    if any(compared.block.is_counted for compared in shown):
        caption += " It has no correction for the integral constraint."
    if fits := [compared.fit for compared in shown if compared.fit]:
        caption += " The band around the best fit spans 16–84%." * any(
            compared.hod and compared.hod.curves for compared in shown
        )
        if any(compared.hod and compared.hod.integral_constraint for compared in shown):
            caption += " The best fit and its two-halo term include the integral constraint."
        if any(fit.fitted_data and fit.fitted_data.haloes_left_out > 0.01 for fit in fits):
            caption += (
                " As in the fit, the model leaves out the massive haloes that the field shows no sign of."
            )
        caption += (
            " Δ/σ is the data less the best fit, as χ² takes it, over the fit's own error. χ² also allows for"
            " the correlations between points."
        )
    elif any(compared.simple for compared in shown):
        caption += " The fit is the linear bias where there is one, and else the power law."
    if any(compared.model is not None for compared in shown):
        caption += " The errors of fitted points are those that the fit used."
    caption += " Arrowheads at an edge are points beyond it."
    caption += " Triangles are upper limits." * any(compared.block.is_limit.any() for compared in shown)
    if scale_for(shown).linear_width:
        caption += " The axis turns linear near zero, to show negative values."
    return caption


def labels_for(findings: Findings, block: Block) -> list[str]:
    """Of the axes of its scale and its value."""
    scale, value = axes_of(statistic_of(block))
    if block.ells is not None:
        value = value._replace(symbol=rf"$\xi_{block.ells[0]}$")
    return [axis_label(axis, findings.results.units) for axis in (scale, value)]


def scale_for(shown: Sequence[ComparedBlock], *, with_fields: bool = False) -> SignedScale:
    columns = [
        (
            values,
            compared.errors.mean(axis=0),
            np.ones(len(values)) if compared.fitted is None else compared.fitted,
        )
        for compared in shown
        for values in (
            compared.block.values_or_limits,
            *(part.values for part in compared.block.fields if with_fields),
        )
    ]
    values, errors, fitted = np.hstack(columns)
    return SignedScale.without_strays(
        values, errors, fitted > 0, is_log=axes_of(shown[0].statistic)[1].is_log
    )


def has_log_scales(block: Block) -> bool:
    return axes_of(statistic_of(block))[0].is_log and bool(block.scales.min() > 0)


def scale_limits(blocks: Sequence[Block]) -> tuple[float, float]:
    """A little past round numbers, so that the tick labels of neighbouring panels stay apart."""
    scales = np.concatenate([[*block.scales_lo, *block.scales, *block.scales_hi] for block in blocks])
    curves = [block.curve.theta_deg for block in blocks if block.curve]
    scales = np.concatenate(curves) if len(curves) == len(blocks) else scales
    if not all(map(has_log_scales, blocks)):
        margin = 0.07 * np.ptp(scales) or 0.1
        return scales.min() - margin, scales.max() + margin
    lo, hi = scales[scales > 0].min(), scales.max()
    margin = max((hi / lo) ** 0.07, 1.1)
    return lo / margin, hi * margin


def set_scales(stack: Sequence[Axes], blocks: Sequence[Block], values: SignedScale) -> None:
    """Give a panel, and any strip below it, limits that hold all these blocks."""
    for axes in stack:
        if all(map(has_log_scales, blocks)):
            log_axes(axes, "x")
        axes.set_xlim(scale_limits(blocks))
    values.apply(stack[0])


def draw_measurement(axes: Axes, compared: ComparedBlock, colour: Any = None, *, shift: float = 1.0) -> None:
    """Call it once the axes have their limits. `shift` multiplies the scales, to part several samples."""
    block, fitted = compared.block, compared.fitted
    if curve := block.curve:
        axes.fill_between(curve.theta_deg, curve.w_lo, curve.w_hi, color=colour or GREY, **BAND)
        axes.plot(curve.theta_deg, curve.w, color=colour or GREY, linewidth=0.6)
    seen = ~block.is_limit
    is_fitted = None if fitted is None else fitted[seen]
    draw_data(
        axes, shift * block.scales[seen], block.values[seen], compared.errors[:, seen], is_fitted, colour
    )
    if not seen.all():
        axes.plot(block.scales[~seen], block.values_or_limits[~seen], "v", color=colour or ink())


def draw_data(
    axes: Axes, x: FloatArray, y: FloatArray, error: FloatArray, fitted: BoolArray | None, colour: Any = None
) -> None:
    """Points that the fit left out are open, and those beyond the axes sit on the edge as arrowheads.

    The errors may have a row for each side.
    """
    below, above = np.broadcast_to(error, (2, len(x)))
    fitted, colour = np.ones(len(x), bool) if fitted is None else fitted, colour or ink()
    size = 0.75 * matplotlib.rcParams["lines.markersize"]
    bottom, top = axes.get_ylim()
    for is_drawn, face in ((fitted, colour), (~fitted, paper())):
        inset = 0.04 / (axes.bbox.height / axes.figure.dpi)
        for is_beyond, height, arrow in ((y < bottom, inset, "v"), (y > top, 1 - inset, "^")):
            if (places := x[is_drawn & is_beyond]).size:
                look: Look = {"color": colour, "markerfacecolor": face, "markeredgewidth": 0.8}
                axes.plot(
                    places, np.full(len(places), height), arrow, transform=axes.get_xaxis_transform(), **look
                )
        if is_drawn.any():
            ends = (y - below)[is_drawn], (y + above)[is_drawn]
            points(axes, x[is_drawn], y[is_drawn], *ends, color=colour, markerfacecolor=face, markersize=size)


def draw_model(
    axes: Axes, compared: ComparedBlock, colour: Any = BLUE, *, terms: bool = True, band: bool = True
) -> None:
    if compared.hod and (curves := compared.hod.curves):
        if band:
            axes.fill_between(curves.scales, curves.total_lo, curves.total_hi, color=colour, **BAND)
        if terms:
            one_halo, two_halo = compared.terms
            matters = np.abs(one_halo) > 0.01 * np.quantile(np.abs(curves.total), 0.1)
            axes.plot(curves.scales, np.where(matters, one_halo, np.nan), label="one halo", **_ONE_HALO)
            axes.plot(curves.scales, two_halo, label="two haloes", **_TWO_HALO)
        axes.plot(curves.scales, curves.total, color=colour)
    elif compared.hod:
        marker = "_" * (len(compared.hod.model) == 1)
        axes.plot(compared.block.scales, compared.hod.model, color=colour, marker=marker, markersize=12)
    elif compared.simple:
        axes.plot(compared.simple.theta_deg, compared.simple.w, color=colour)


def draw_residuals(strip: Axes, compared: ComparedBlock, colour: Any = None) -> None:
    if (sigmas := compared.residual_sigmas) is not None:
        reach = strip.get_ylim()[1]
        sigmas = np.where(np.abs(sigmas) > 0.85 * reach, 2 * sigmas, sigmas)  # or the edge would cut it
        draw_data(strip, compared.block.scales, sigmas, np.zeros(len(sigmas)), compared.fitted, colour)


def residual_reach(shown: Sequence[ComparedBlock]) -> float:
    """Enough for every fitted point."""
    fitted = [
        compared.residual_sigmas[compared.fitted]
        for compared in shown
        if compared.residual_sigmas is not None
    ]
    return max(3.3, 1.2 * np.abs(np.concatenate([[0], *fitted])).max())


def residual_strip(axes: Axes, reach: float) -> None:
    axes.axhspan(-1, 1, color=PALE, linewidth=0, zorder=0)
    tick = float(f"{0.6 * reach:.1g}")
    axes.set_ylim(-reach, reach)
    axes.yaxis.set_major_locator(FixedLocator([-tick, 0, tick]))


def chi2_note(compared: ComparedBlock) -> str:
    """It says so if the χ² takes in more than these points."""
    if not (compared.fit and compared.hod):
        return ""
    if not compared.hod.fitted.any():
        return "not fitted"
    scope = "" if compared.is_whole_fit else "joint fit: " if compared.fit.samples[1:] else "all data: "
    return f"{scope}χ²/dof = {compared.fit.chi2:.1f}/{compared.fit.dof}"


def draw_fits(findings: Findings, shown: Sequence[ComparedBlock]) -> Figure:
    blocks, with_model = (
        [drawn.block for drawn in shown],
        [drawn for drawn in shown if drawn.model is not None],
    )
    labels = [*labels_for(findings, blocks[0]), *[RESIDUAL_LABEL] * bool(with_model)]
    figure, stacks = sample_grid(findings, [block.tracers[0] for block in blocks], labels)
    scale = scale_for(shown).with_headroom(0.35 if len(shown) > 9 else 0.2 if len(shown) > 2 else 0.05)
    for compared, stack in zip(shown, stacks, strict=True):
        set_scales(stack, blocks, scale)
        draw_measurement(stack[0], compared)
        draw_model(stack[0], compared, colour_of(findings, compared.block.tracers))
        is_first_of_fit = compared is next(other for other in shown if other.fit is compared.fit)
        note = chi2_note(compared) if is_first_of_fit or not np.any(compared.fitted) else ""
        corner_note(stack[0], samples_label(findings, compared.block.tracers), below=note)
        for strip in stack[1:]:
            residual_strip(strip, residual_reach(shown))
            draw_residuals(strip, compared)
    legend_above(figure, _fit_legend(findings, shown))
    return figure


def _common_colour(findings: Findings, groups: Iterable[Sequence[str]]) -> Any:
    """For a legend that serves the panels of all these samples, or pairs."""
    first, *others = {colour_of(findings, samples) for samples in groups}
    return ink() if others else first


def _fit_legend(findings: Findings, shown: Sequence[ComparedBlock]) -> list[Entry]:
    entries = [key("data", color=ink(), marker="o")]
    if not all(drawn.fitted is None or drawn.fitted.all() for drawn in shown):
        entries.append(key("not fitted", color=ink(), marker="o", markerfacecolor=paper()))
    if any(compared.block.curve for compared in shown):
        entries.append((Patch(color=GREY, **BAND), "kernel, 16–84%"))
    colour = _common_colour(findings, (compared.block.tracers for compared in shown))
    entries += [key("best fit", color=colour)] * any(compared.model is not None for compared in shown)
    terms = [key("one halo", **_ONE_HALO), key("two haloes", **_TWO_HALO)]
    return entries + terms * any(drawn.hod and drawn.hod.curves for drawn in shown)


def draw_single_points(findings: Findings, shown: Sequence[ComparedBlock]) -> Figure:
    """A statistic with one value for each sample gets a line for each."""
    names = [plain(shortened(samples_label(findings, drawn.block.tracers), 48)) for drawn in shown]
    margins = (0.3 + 0.065 * most_letters(names), 0.55, 0.3, 0.1)
    figure, (axes,) = panels(size=(3.2, 0.18 * len(shown) + 0.3), margins=margins)
    model: Look = {"marker": "|", "markersize": 9, "markeredgewidth": 1.5, "linestyle": "none"}
    for row, compared in enumerate(shown):
        face = ink() if compared.fitted is None or compared.fitted.all() else paper()
        axes.errorbar(
            compared.block.values, row, xerr=compared.errors, fmt="o", color=ink(), mfc=face, lw=0.8
        )
        if compared.model is not None:
            axes.plot(compared.model, row, color=colour_of(findings, compared.block.tracers), **model)
    if (
        axes_of(shown[0].statistic)[1].is_log
        and (lowest := min(drawn.block.values[0] for drawn in shown)) > 0
    ):
        log_axes(axes, "x")
        axes.set_xlim(max(axes.dataLim.x0, lowest / 30) / 1.5, 1.5 * axes.dataLim.x1)
    axes.set(xlabel=labels_for(findings, shown[0].block)[1], ylim=(len(shown) - 0.3, -0.7))
    axes.set_yticks(range(len(shown)), names)
    entries = [entry for entry in _fit_legend(findings, shown) if entry[1] in ("data", "not fitted")]
    model["color"] = _common_colour(findings, (compared.block.tracers for compared in shown))
    legend_above(figure, entries + [key("best fit", **model)] * any(drawn.hod for drawn in shown))
    return figure


_LOOKS: dict[str, dict[str, Any]] = {
    "power law": {"color": PINK, "linestyle": "--"},
    "linear bias": {"color": GREEN, "linestyle": "-."},
}
_BAND: dict[str, Any] = {"linewidth": 0, "alpha": 0.2}
XI_LABEL, LOWEST_XI = r"$\xi(r)$", 5e-3
_R_RANGE_MPC = (0.05, 50)


def model_comparison_pieces(findings: Findings) -> Iterator[Piece]:
    results = findings.results
    for statistic, every in drawn_blocks(results).items():
        compareds = [
            compared
            for compared in every
            if len(compared.block.tracers) == 1 and len(compared.block.values) > 1
        ]
        several_fields, simple = (
            any(compared.block.fields[1:] for compared in compareds),
            any(compared.simple for compared in compareds),
        )
        caption = (
            f"The measured {title_of(every[0].statistic)}, with no correction for the integral constraint."
        )
        if several_fields:
            caption += " Each field's own estimate is drawn beside the combined one, without its errors."
        if simple:
            caption += " The fits include the constraint, and are faint where they were not fitted."
        if any(compared.model is not None for compared in compareds):
            caption += " The errors are the HOD fit's, or else the linear bias's or the power law's."
        caption += " Thick bars are Poisson errors." * any(
            compared.block.is_counted for compared in compareds
        )
        for name, some in pages(f"{statistic}_models", compareds if several_fields or simple else []):
            draw = partial(draw_models, findings, some)
            yield figure_piece(name, CLUSTERING, caption, draw, slow=len(some) > 6)
    caption = "The real-space correlation of each best fit, for the galaxies alone. Bands are Δχ² = 1."
    caption += " The given tables were not fitted." * bool(findings.settings.xi_tables)
    fitted = [
        tracer.name
        for tracer in findings.measured
        if tracer.name in {*results.simple_fits, *findings.posteriors}
    ]
    for name, names in pages(
        "xi_models", fitted if results.simple_fits or findings.settings.xi_tables else []
    ):
        draw = partial(draw_spatial, findings, names)
        yield figure_piece(name, CLUSTERING, caption, draw, slow=len(names) > 6)


def _simple_fits(findings: Findings, sample: str) -> dict[str, SimpleFit]:
    fits = findings.results.simple_fits.get(sample, SimpleFits())
    return {name.replace("_", " "): fit for name, fit in fits.by_name.items()}


def _open_markers() -> Iterator[dict[str, Any]]:
    for colour, marker in zip(cycle((ORANGE, SKY, GREY, ink())), cycle(MARKERS[1:4] + MARKERS[5:])):
        yield {"color": colour, "marker": marker, "markerfacecolor": "none", "markersize": 4}


def draw_models(findings: Findings, shown: Sequence[ComparedBlock]) -> Figure:
    blocks = [drawn.block for drawn in shown]
    names, labels = [block.tracers[0] for block in blocks], labels_for(findings, blocks[0])
    figure, stacks = sample_grid(findings, names, labels, aspect=0.8)
    scale = scale_for(shown, with_fields=True).with_headroom(0.05 if len(shown) == 1 else 0.3)
    entries: dict[str, Entry] = {}
    for compared, block, (axes,) in zip(shown, blocks, stacks, strict=True):
        set_scales([axes], blocks, scale)
        drawn, notes = _draw_fields(axes, compared), []
        for name, fit in _simple_fits(findings, block.tracers[0]).items() if compared.simple else ():
            lo, hi = block.scales_lo[fit.fitted].min(), block.scales_hi[fit.fitted].max()
            axes.plot(fit.theta_deg, fit.w, alpha=0.3, color=_LOOKS[name]["color"], linestyle=":")
            inside = (fit.theta_deg >= lo) & (fit.theta_deg <= hi)
            axes.plot(fit.theta_deg, np.where(inside, fit.w, np.nan), **_LOOKS[name])
            drawn.append(key(name, **_LOOKS[name]))
            notes.append(f"{name}: χ²/dof = {fit.chi2:.1f}/{fit.dof}")
        if compared.hod and compared.hod.curves:
            axes.plot(
                compared.hod.curves.scales,
                compared.hod.curves.total,
                color=colour_of(findings, block.tracers),
            )
            drawn.append(key("HOD", color=_common_colour(findings, ([name] for name in names))))
            notes.append(f"HOD, {chi2_note(compared)}")
        corner_note(axes, sample_label(findings, block.tracers[0]), below="\n".join(notes) * (len(shown) < 3))
        entries |= {entry[1]: entry for entry in drawn}
    legend_above(figure, list(entries.values()))
    return figure


def _draw_fields(axes: Axes, compared: ComparedBlock) -> list[Entry]:
    block = compared.block
    scales, values, parts = block.scales, block.values, block.fields
    if (error := block.shot_noise) is not None:
        axes.vlines(scales, values - error, values + error, color="0.7", linewidth=3, zorder=2.5)
    draw_data(axes, scales, values, compared.errors, None)
    entries = [key("all fields" if len(parts) > 1 else "data", color=ink(), marker="o")]
    entries += [key("Poisson error", color="0.7", linewidth=3)] * (error is not None)
    step = (scales.max() / scales.min()) ** (0.4 / len(values) / max(len(parts), 2))
    for number, (part, look) in enumerate(
        zip(parts if len(parts) > 1 else (), _open_markers(), strict=False)
    ):
        aside = step ** ((number // 2 + 1) * (1 if number % 2 else -1))
        axes.plot(scales * aside, part.values, linestyle="none", markeredgewidth=0.8, **look)
        entries.append(key(short(part.name), **look))
    return entries


def draw_xi(axes: Axes, findings: Findings, sample: str) -> tuple[list[Entry], FloatArray, float]:
    """Returns the legend's entries, the range of r, and the highest ξ in it."""
    r = np.geomspace(*_R_RANGE_MPC, 80) * findings.cosmology.h_factor
    z, entries, highest = findings.z_of(findings.results.measurements[sample].tracer), [], 10.0
    for name, fit in _simple_fits(findings, sample).items():
        xi, lo, hi, limit = simple_correlation(fit, r, z, findings.cosmology)
        look = _LOOKS[name] if fit.detected else _LOOKS[name] | {"linestyle": ":"}
        axes.plot(r, xi if fit.detected else limit, **look)
        if fit.detected:
            axes.fill_between(r, lo, hi, color=look["color"], **_BAND)
        entries.append(key(name if fit.detected else f"{name}, 2σ upper limit", **look))
        highest = max(highest, xi[0])
    if posterior := findings.posteriors.get(sample):
        axes.plot(posterior.r, posterior.xi, color=colour_of(findings, [sample]))
        entries.append(key("HOD", color=colour_of(findings, [sample])))
        highest = max(highest, np.interp(r[0], posterior.r, posterior.xi))
    for number, (given_correlation, look) in enumerate(
        zip(findings.given_correlations, _open_markers(), strict=False)
    ):
        look = look | ({} if number else {"color": ink()})
        points(
            axes,
            given_correlation.r,
            given_correlation.xi,
            given_correlation.xi - given_correlation.xi_err,
            given_correlation.xi + given_correlation.xi_err,
            **look,
        )
        entries.append(key(short(given_correlation.label), **look))
        highest = np.max(given_correlation.xi[given_correlation.r >= r[0]], initial=highest)
    return entries, r[[0, -1]], highest


def draw_spatial(findings: Findings, samples: Sequence[str]) -> Figure:
    labels = [length_label(findings.results.units), XI_LABEL]
    figure, stacks = sample_grid(findings, samples, labels, aspect=0.8)
    entries, highest = dict[str, Entry](), 0.0
    for sample, (axes,) in zip(samples, stacks, strict=True):
        log_axes(axes)
        drawn, r_limits, top = draw_xi(axes, findings, sample)
        entries, highest = entries | {entry[1]: entry for entry in drawn}, max(highest, top)
        corner_note(axes, sample_label(findings, sample))
    for (axes,) in stacks:
        axes.set(xlim=r_limits, ylim=(LOWEST_XI, 3 * highest))
    if "HOD" in entries:
        entries["HOD"] = key("HOD", color=_common_colour(findings, ([sample] for sample in samples)))
    legend_above(figure, list(entries.values()))
    return figure
