"""The data alone: across thresholds or bins, by two estimators, and the correlations of their errors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpihod.analysis.findings import Findings
from mpihod.analysis.fits import ComparedBlock, correlation_matrix, drawn_blocks
from mpihod.analysis.series import Series
from mpihod.core.arrays import FloatArray
from mpihod.report.figures.clustering import (
    BAND,
    draw_data,
    draw_measurement,
    draw_model,
    has_log_scales,
    labels_for,
    scale_for,
    set_scales,
)
from mpihod.report.figures.parts import (
    SignedScale,
    columns_for,
    corner_note,
    key,
    legend_above,
    pages,
    sample_grid,
    shade,
    shades_of,
    short,
)
from mpihod.report.labels import (
    axes_of,
    column_label,
    length_label,
    limit_label,
    sample_label,
    samples_label,
    series_label,
    title_of,
)
from mpihod.report.pieces import CLUSTERING, Piece, figure_piece
from mpihod.report.style import BLUE, LogLabels, ink, log_axes, log_ticks, panels
from mpihod.statistics.data_vector import Block
from mpihod.statistics.kinds import STATISTICS


def pieces(findings: Findings, featured: str) -> Iterator[Piece]:
    for statistic, every in drawn_blocks(findings.results).items():
        title = title_of(every[0].statistic)
        blocks = [compared.block for compared in every if len(compared.block.values) > 1]
        by_sample = {
            compared.block.tracers[0]: compared
            for compared in every
            if len(compared.block.tracers) == 1 < len(compared.block.values)
        }
        if featured in by_sample and by_sample[featured].block.curve:
            caption = "The kernel estimate of one sample, with its 16–84% band, and the binned one."
            draw = partial(draw_estimators, findings, by_sample[featured].block)
            yield figure_piece(f"{statistic}_estimators", CLUSTERING, caption, draw)
        several = [
            of_bin
            for of_bin in findings.series
            if sum(sample.name in by_sample for sample in of_bin.samples) > 1
        ]
        for name, series in pages(f"{statistic}_by_mass", several, 6):
            columns = dict.fromkeys(of_bin.samples[0].limited_by[0] for of_bin in series)
            limits = " or ".join(column_label(findings, column) or "stellar mass" for column in columns)
            caption = f"The measured {title} by {limits}."
            if any(compared.model is not None for compared in by_sample.values()):
                caption += " Lines are the best fits, and the errors are theirs. Open points were not fitted."
            if _is_angular(blocks[0]):
                caption += " The upper axis is the comoving separation at the median redshift."
            yield figure_piece(name, CLUSTERING, caption, partial(draw_by_mass, findings, series, by_sample))
        caption = f"The correlation matrix of the measured {title}."
        if (
            any(block.is_counted for block in blocks)
            and findings.clustering
            and findings.clustering.is_diagonal
        ):
            caption += " It comes from the realisations. The errors of this job keep only the diagonal."
        correlated = [block for block in blocks if correlation_matrix(block) is not None]
        for name, some in pages("correlation" + f"_{statistic}" * (statistic != "wtheta"), correlated):
            draw = partial(draw_correlations, findings, some)
            yield figure_piece(name, CLUSTERING, caption, draw, slow=len(some) > 6)


def _is_angular(block: Block) -> bool:
    return axes_of(STATISTICS[block.statistic])[0].unit == "deg"


def draw_estimators(findings: Findings, block: Block) -> Figure:
    curve = block.curve
    assert curve
    figure, (axes,) = panels(margins=(0.8, 0.55, 0.2, 0.1))
    w, error = curve.binned_w, curve.binned_w_err
    scale = SignedScale.to_show(np.append(w, curve.w), np.append(error, (curve.w_hi - curve.w_lo) / 2))
    set_scales([axes], [block], scale)
    axes.fill_between(curve.theta_deg, curve.w_lo, curve.w_hi, color=BLUE, **BAND)
    axes.plot(curve.theta_deg, curve.w, color=BLUE)
    draw_data(axes, curve.binned_theta_deg, w, error, None)
    x_label, y_label = labels_for(findings, block)
    axes.set(xlabel=x_label, ylabel=y_label)
    corner_note(axes, sample_label(findings, block.tracers[0]))
    kernel = key(f"kernel of {curve.bandwidth_dex:.2g} dex", color=BLUE)
    legend_above(figure, [kernel, key("bins", color=ink(), marker="o")])
    return figure


def draw_by_mass(
    findings: Findings, all_series: Sequence[Series], blocks: Mapping[str, ComparedBlock]
) -> Figure:
    samples = [sample for series in all_series for sample in series.samples if sample.name in blocks]
    shown, columns = [blocks[sample.name].block for sample in samples], columns_for(len(all_series))
    scale = scale_for([blocks[sample.name] for sample in samples]).with_headroom(0.05)
    top = 0.45 if _is_angular(shown[0]) else 0.1
    figure, all_axes = panels(
        -(-len(all_series) // columns),
        columns,
        size=(3.1, 2.5) if columns < 3 else (2.3, 2.2),
        gap=(0.85, 0.55 + top),
        margins=(0.8, 0.55, 0.2, top),
        count=len(all_series),
    )
    rising = sorted(
        samples, key=lambda tracer: (tracer.limited_by[0], tracer.rank, tracer.log_mstar_max or 0)
    )
    limits = list(dict.fromkeys(limit_label(findings, tracer) for tracer in rising))
    shades, *other_shades = {shades_of(findings, sample.name) for sample in samples}
    shades = "viridis" if other_shades else shades  # one legend serves every panel
    colours = {limit: shade(number, len(limits), shades) for number, limit in enumerate(limits)}
    x_label, y_label = labels_for(findings, shown[0])
    for series, axes in zip(all_series, all_axes, strict=True):
        set_scales([axes], shown, scale)
        for number, sample in enumerate(tracer for tracer in series.samples if tracer.name in blocks):
            compared, colour = blocks[sample.name], colours[limit_label(findings, sample)]
            apart = 1.03 ** (number - len(series.samples) / 2 + 0.5) if has_log_scales(compared.block) else 1
            as_points = replace(compared, block=replace(compared.block, curve=None))  # bands would overlap
            draw_measurement(axes, as_points, colour, shift=apart)
            draw_model(axes, compared, colour, terms=False, band=False)
        axes.set(xlabel=x_label, ylabel=y_label)
        corner_note(axes, series_label(findings, series))
        if _is_angular(shown[0]):
            above = axes.twiny()
            log_axes(above, "x", on_top=True)
            above.set_xlim(*np.radians(axes.get_xlim()) * findings.cosmology.comoving_distance(series.z))
            above.set_xlabel(length_label(findings.results.units, r"r_\mathrm{p}"))
    legend_above(figure, [key(short(text, 60), color=colour) for text, colour in colours.items()])
    return figure


def _cell_edges(block: Block) -> FloatArray:
    scales = np.sort(block.scales)
    padded = np.pad(np.log10(scales) if has_log_scales(block) else scales, 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def draw_matrix(axes: Axes, block: Block, beside: Sequence[Block] = ()) -> Any:
    """Returns the image. Logarithmic scales are drawn as their logarithms, on linear axes."""
    matrix, is_log = correlation_matrix(block), has_log_scales(block)
    assert matrix is not None
    order, edges = np.argsort(block.scales), _cell_edges(block)
    ends = np.sort(np.concatenate([_cell_edges(other) for other in (block, *beside)]))[[0, -1]]
    image = axes.pcolorfast(edges, edges, matrix[np.ix_(order, order)], cmap="RdBu_r", vmin=-1, vmax=1)
    for axis in (axes.xaxis, axes.yaxis) if is_log else ():
        ticks = log_ticks(10 ** ends[0], 10 ** ends[1], 4)
        axis.set_ticks(np.log10(ticks), LogLabels().format_ticks(ticks))
    axes.set(xlim=ends, ylim=ends)
    return image


def draw_correlations(findings: Findings, blocks: Sequence[Block]) -> Figure:
    labels, names = labels_for(findings, blocks[0])[:1] * 2, [block.tracers[0] for block in blocks]
    figure, stacks = sample_grid(
        findings, names, labels, aspect=1, right=0.95, above=0.25 if blocks[1:] else 0.12
    )
    for block, (axes,) in zip(blocks, stacks, strict=True):
        image = draw_matrix(axes, block, blocks)
        corner_note(axes, samples_label(findings, block.tracers), "above")
    width, height = figure.get_size_inches()
    tall = min(height - 0.9, 3)
    bar = figure.add_axes(
        (1 - 0.83 / width, (0.55 + (height - 0.9 - tall) / 2) / height, 0.12 / width, tall / height)
    )
    figure.colorbar(image, cax=bar, ticks=[-1, -0.5, 0, 0.5, 1], label="correlation coefficient")
    return figure
