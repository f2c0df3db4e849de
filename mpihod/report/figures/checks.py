"""The fits against a mock's truth, against other ingredients, and against a simulation's haloes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpihod.analysis.findings import Findings, interval
from mpihod.analysis.fits import Shift, TruthOffset, compared_blocks, systematic_shifts, truth_offsets
from mpihod.core.arrays import FloatArray
from mpihod.report.figures.clustering import draw_measurement, labels_for, scale_for, set_scales
from mpihod.report.figures.parts import (
    Entry,
    SignedScale,
    corner_note,
    key,
    legend_above,
    most_letters,
    pages,
    points,
    sample_grid,
    short,
)
from mpihod.report.labels import drawn_symbols, length_label, sample_label
from mpihod.report.pieces import CHECKS, Piece, figure_piece
from mpihod.report.style import COLOURS, GREEN, GREY, MARKERS, PALE, PINK, Look, ink, log_axes, panels, plain
from mpihod.survey.tracer import Tracer

_ANALYTIC: Look = {"color": GREEN}
_SIMULATED: Look = {"color": PINK, "marker": "s", "markersize": 2.6}


def pieces(findings: Findings) -> Iterator[Piece]:
    def offsets(
        name: str, caption: str, samples: list[Tracer], draw: Callable[..., Figure]
    ) -> Iterator[Piece]:
        for page, some in pages(name, samples, 40):
            yield figure_piece(
                page, CHECKS, caption, partial(draw, findings, [tracer.name for tracer in some])
            )

    known = {truth_offset.sample for truth_offset in truth_offsets(findings)}
    caption = "The median less the mock's truth, over the error. Two thirds belong in the grey band."
    if findings.clustering and findings.clustering.nz == "truncated":
        caption += " Here n(z) is truncated, so the model overpredicts w(θ), and fits find too low a bias."
    if findings.clustering and findings.clustering.errors in ("galaxy_bootstrap", "poisson"):
        caption += " The measured errors leave out cosmic variance."
    yield from offsets(
        "truth", caption, [tracer for tracer in findings.fitted if tracer.name in known], draw_truths
    )
    caption = (
        "The shift of each median when one ingredient is swapped. The grey band is the statistical error."
    )
    yield from offsets(
        "systematics", caption, findings.fitted * bool(systematic_shifts(findings)), draw_systematics
    )
    simulated = [tracer for tracer in findings.fitted if tracer.name in findings.results.simulations]
    caption = (
        "ξ(r) of the best-fitting HOD in the simulation's haloes, and in the analytic model. The ratio is "
        "the median over the posterior's draws, with its 16–84% range."
    )
    for name, some in pages("simulation_xi", simulated):
        yield figure_piece(name, CHECKS, caption, partial(draw_simulated_xi, findings, some))
    caption = (
        "The same ξ(r), projected through the measurement's window. Beyond the separations that the box "
        "measures, it is the analytic model's."
    )
    first = {
        tracer.name: findings.results.measurements[tracer.name].data.blocks[0].statistic
        for tracer in simulated
    }
    for statistic in dict.fromkeys(first.values()):
        for name, some in pages(
            f"simulation_{statistic}", [tracer for tracer in simulated if first[tracer.name] == statistic]
        ):
            yield figure_piece(name, CHECKS, caption, partial(draw_simulated_data, findings, some))


def draw_truths(findings: Findings, samples: list[str]) -> Figure:
    return _draw_offsets(findings, samples, truth_offsets(findings), "(fitted − true) / σ")


def draw_systematics(findings: Findings, samples: list[str]) -> Figure:
    return _draw_offsets(findings, samples, systematic_shifts(findings), "shift / σ")


def _draw_offsets(
    findings: Findings, samples: list[str], rows: Sequence[TruthOffset | Shift], label: str
) -> Figure:
    """A panel for each quantity, with a line for each sample; or, for one sample, the other way round."""
    rows = [row for row in rows if row.sample in samples]
    labels = drawn_symbols(findings)
    names = {name: short(sample_label(findings, name)) for name in samples}
    quantities = {
        name: f"${labels[name]}$" if name in labels else plain(name)
        for name in [row.quantity for row in rows] or ["bias"]
    }
    is_alone = len(samples) == 1
    titles, ticks = (names, quantities) if is_alone else (quantities, names)
    variants = list(dict.fromkeys(getattr(row, "variant", "") for row in rows))
    lines = -(-len(titles) // 5)
    columns, tall = (
        -(-len(titles) // lines),
        (0.11 + 0.045 * len(variants) + 0.06 * is_alone) * len(ticks) + 0.25,
    )
    left = 1.1 if is_alone else 0.3 + 0.07 * most_letters(names.values())
    figure, all_axes = panels(
        lines,
        columns,
        size=(2.6 if is_alone else 1.25, tall),
        gap=(0.1, 0.85),
        margins=(left, 0.55, 0.2, 0.3),
        count=len(titles),
    )
    reach = 1.15 * np.nanmax([2.8, *(abs(row.sigmas) for row in rows)])
    tick = float(f"{0.6 * reach:.1g}")
    looks: list[Look] = [
        {"color": colour, "marker": marker}
        for colour, marker in zip((ink(), *COLOURS[2:]), MARKERS, strict=False)
    ]
    for number, (panel, axes) in enumerate(zip(titles, all_axes, strict=True)):
        axes.axvspan(-1, 1, color=PALE, linewidth=0, zorder=0)
        axes.axvline(0, color=GREY, linewidth=0.5)
        for place, variant in enumerate(variants):
            drawn = [
                row
                for row in rows
                if (is_alone or row.quantity == panel) and getattr(row, "variant", "") == variant
            ]
            y = np.array([list(ticks).index(row.quantity if is_alone else row.sample) for row in drawn])
            y = y + 0.22 * (place - (len(variants) - 1) / 2)
            axes.plot([row.sigmas for row in drawn], y, linestyle="none", **looks[place])
        axes.set(xlim=(-reach, reach), xticks=[-tick, 0, tick], ylim=(len(ticks) - 0.3, -0.7), xlabel=label)
        axes.set_title(titles[panel])
        named = [] if number % columns else list(ticks.values())
        axes.set_yticks(range(len(named)), named)
    legend_above(figure, [key(name, **look) for name, look in zip(variants, looks, strict=False) if name])
    return figure


def _draw_ratio(axes: Axes, x: FloatArray, simulated: FloatArray, analytic: FloatArray) -> None:
    """Rows are parameter sets. Ratios beyond the strip sit on its edge as arrowheads."""
    lo, ratio, hi = interval(simulated / np.where(analytic == 0, np.nan, analytic))
    axes.axhline(1, linewidth=0.8, **_ANALYTIC)
    points(axes, x, ratio, lo, hi, **_SIMULATED)
    for beyond, edge, arrow in ((ratio > 1.45, 1.43, "^"), (ratio < 0.55, 0.57, "v")):
        axes.plot(x[beyond], np.full(beyond.sum(), edge), linestyle="none", color=PINK, marker=arrow)
    axes.set(ylim=(0.5, 1.5), yticks=[0.7, 1, 1.3])


def _simulation_grid(
    findings: Findings, samples: Sequence[Tracer], labels: list[str], *more_entries: Entry
) -> tuple[Figure, list[list[Axes]]]:
    figure, stacks = sample_grid(findings, [tracer.name for tracer in samples], [*labels, "ratio"])
    for sample, stack in zip(samples, stacks, strict=True):
        corner_note(stack[0], sample_label(findings, sample.name))
    legend_above(figure, [*more_entries, key("analytic", **_ANALYTIC), key("simulation", **_SIMULATED)])
    return figure, stacks


def draw_simulated_xi(findings: Findings, samples: Sequence[Tracer]) -> Figure:
    simulations = [findings.results.simulations[tracer.name] for tracer in samples]
    edges, xi = (
        np.concatenate(parts)
        for parts in zip(
            *(
                (simulated_clustering.r_edges, simulated_clustering.xi[0])
                for simulated_clustering in simulations
            ),
            strict=True,
        )
    )
    labels = [length_label(findings.results.units), r"$\xi(r)$"]
    scale = SignedScale.to_show(xi, 0.1 * np.abs(xi))
    figure, stacks = _simulation_grid(findings, samples, labels)
    for simulation, (axes, strip) in zip(simulations, stacks, strict=True):
        for panel in (axes, strip):
            log_axes(panel, "x")
            panel.set_xlim(edges.min() / 1.3, edges.max() * 1.3)
        scale.apply(axes)
        r = np.sqrt(simulation.r_edges[1:] * simulation.r_edges[:-1])
        axes.plot(r, simulation.analytic_xi[0], **_ANALYTIC)
        axes.plot(r, simulation.xi[0], linestyle="none", **_SIMULATED)
        _draw_ratio(strip, r, simulation.xi, simulation.analytic_xi)
    return figure


def draw_simulated_data(findings: Findings, samples: Sequence[Tracer]) -> Figure:
    """Of each sample's first statistic."""
    blocks = [findings.results.measurements[tracer.name].data.blocks[0] for tracer in samples]
    by_key = {
        compared.block.key: compared for compared in compared_blocks(findings.results)[blocks[0].statistic]
    }
    data = key("data", color=ink(), marker="o")
    figure, stacks = _simulation_grid(findings, samples, labels_for(findings, blocks[0]), data)
    for sample, block, (axes, strip) in zip(samples, blocks, stacks, strict=True):
        fit = findings.posteriors[sample.name].blocks[block.statistic]
        simulated = findings.results.simulations[sample.name].w
        set_scales([axes, strip], blocks, scale_for([by_key[block.key] for block in blocks]))
        draw_measurement(axes, by_key[block.key])
        axes.plot(block.scales, fit.model, **_ANALYTIC)
        lo, _, hi = interval(simulated)
        axes.fill_between(block.scales, lo, hi, color=PINK, alpha=0.2, linewidth=0)
        axes.plot(block.scales, simulated[0], linestyle="none", **_SIMULATED)
        _draw_ratio(strip, block.scales, simulated[:1], fit.model)
    return figure
