"""The tables as LaTeX. Each marks its flagged fits, its limits, and the values that a prior decides."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from string import ascii_lowercase

import numpy as np
from astropy.table import Row, Table

from mpihod.analysis.findings import Findings
from mpihod.analysis.series import Series
from mpihod.report.labels import (
    column_label,
    escape,
    is_from_prior,
    label_latex,
    latex_exponent,
    length_unit,
    limit_in,
    limit_text,
    mass_unit,
    own_name,
    rounded,
    sample_label,
    series_label,
    symbols,
)
from mpihod.survey.tracer import Tracer

Line = list[str]  # a row's cells. A line of one cell is a heading.

_LEFT_OUT = ("m1_over_m_min", "log_m_eff")  # to fit the width of a page
_UNCONSTRAINED = r"\ldots"
_MOST_COLUMNS, _MOST_LINES, _PARAMETERS_IN_A_LINE = 12, 44, 4
_MEDIANS = "Medians of the posteriors, with their 16th and 84th percentiles."
_FLAG_NOTES = {
    "bad chi2": r"The $\chi^2$ has a probability below 1\%",
    "presses on prior": "The posterior piles up at a limit of the prior",
    "unconstrained": "The bias follows an unconstrained parameter",
    "density not met": "No model has both the density and the clustering",
    "several peaks": "The posterior has several peaks",
    "absent haloes": "The fit puts galaxies in haloes too massive for the field",
    "no clustering": "No clustering is detected",
    "independent samples": "Nested samples are taken as independent",
    "unconverged": "The chain has not converged",
    "too few data": "There are no more data than parameters",
    "incomplete": "The sample is incomplete at the far end of its redshift bin",
    "few pairs": "Some bins hold few pairs",
    "no rr": "No integral constraint is applied",
}


class _FlagMarks:
    """A letter for each flag, in the order that they are met."""

    def __init__(self) -> None:
        self._letters: dict[str, str] = {}

    def of(self, flags: Iterable[str]) -> str:
        letters = [
            self._letters.setdefault(flag, ascii_lowercase[len(self._letters) % 26])
            for flag in flags
            if flag != "none"
        ]
        return rf"$^\mathrm{{{','.join(sorted(letters))}}}$" * bool(letters)

    @property
    def notes(self) -> list[str]:
        return [
            rf"$^\mathrm{{{letter}}}${_FLAG_NOTES.get(flag) or f'Flagged for {escape(flag)}'}."
            for flag, letter in self._letters.items()
        ]


def cell(row: Row, name: str) -> str:
    """A limit, or the column's value with its errors."""
    if limit := limit_in(row, name):
        return f"${_UNCONSTRAINED}$" if limit.side == "none" else f"${latex_exponent(limit_text(limit))}$"
    if row[name] is np.ma.masked:
        return ""
    if row[f"{name}_lo"] == row[f"{name}_hi"]:
        return "${}$".format(latex_exponent(f"{row[name]:.4g}"))
    value, above, below = map(latex_exponent, rounded(row[f"{name}_lo"], row[name], row[f"{name}_hi"]))
    estimate = f"{{{value}}}^{{+{above}}}_{{-{below}}}"
    return f"$[{estimate}]$" if is_from_prior(row, name) else f"${estimate}$"


def _cell_notes(table: Table, names: Sequence[str]) -> list[str]:
    sides = {limit.side for row in table for name in names if (limit := limit_in(row, name))}
    has_brackets = any(is_from_prior(row, name) for row in table for name in names)
    return [
        r"Limits are at 95\%." * bool(sides - {"none"}),
        rf"${_UNCONSTRAINED}$ means unconstrained." * ("none" in sides),
        "The priors set most of the error of a value in square brackets." * has_brackets,
    ]


def _wide_tables(notes: Iterable[str], label: str, heads: Line, lines: Sequence[Line]) -> str:
    """As many floats as it takes for each to fit a page. Each repeats the first column."""
    pages = np.array_split(np.arange(len(lines)), -(-len(lines) // _MOST_LINES))
    parts = np.array_split(np.arange(1, len(heads)), -(-(len(heads) - 1) // (_MOST_COLUMNS - 1)))
    text: list[str] = []
    for rows, columns in ((page, [0, *part]) for part in parts for page in pages):
        opening = [rf"\caption{{{' '.join(filter(None, notes))}}}", rf"\label{{{label}}}"]
        text += [
            r"\begin{table*}",
            r"\centering\scriptsize\setlength{\tabcolsep}{1pt}\renewcommand{\arraystretch}{1.4}",
            *([rf"\caption{{Table~\ref{{{label}}}, continued.}}"] if text else opening),
            r"\smallskip",
            r"\begin{tabular*}{\textwidth}{@{\extracolsep{\fill}}l" + "c" * (len(columns) - 1) + "}",
            r"\hline",
            " & ".join(heads[column] for column in columns) + r" \\",
        ]
        for line in (lines[row] for row in rows):
            if len(line) == 1:
                text += [r"\hline", rf"\multicolumn{{{len(columns)}}}{{l}}{{{line[0]}}} \\"]
            else:
                text.append(" & ".join(line[column] for column in columns) + r" \\")
        text += [r"\hline", r"\end{tabular*}", r"\end{table*}", ""]
    return "\n".join(text)


def _estimated(table: Table) -> list[str]:
    return [name for name in table.colnames if f"{name}_lo" in table.colnames]


def _heads(findings: Findings, names: Iterable[str]) -> Line:
    labels = symbols(findings)
    return [f"${labels[name]}$" if name in labels else escape(name) for name in names]


def table1_latex(findings: Findings, table: Table) -> str:
    units, marks = findings.results.units, _FlagMarks()
    quoted = [name for name in _estimated(table) if name not in _LEFT_OUT]
    # What the samples of the only fit all share is stated once, below them.
    is_one_joint_fit = len(findings.results.fits) == 1 < len(table)
    common = [name for name in quoted if is_one_joint_fit and len({cell(row, name) for row in table}) == 1]
    quantities = [name for name in quoted if name not in (*findings.setup.parameters, *common)]
    comparing = {
        name: head
        for name, head in {"log_evidence": r"$\ln Z$", "aic": "AIC"}.items()
        if name in table.columns
    }
    is_counted, has_density = "n_galaxies" in table.colnames, "n_g" in table.colnames
    exponent = int(np.floor(np.log10(np.ma.median(table["n_g"])))) if has_density else 0
    heads = [
        "Sample",
        *[r"$N_\mathrm{g}$"] * is_counted,
        *[r"$n_\mathrm{g}$"] * has_density,
        *_heads(findings, quantities),
        r"$\chi^2/\mathrm{d.o.f.}$",
        *comparing.values(),
    ]
    lines, rows = list[Line](), {row["sample"]: row for row in table}
    for series in findings.series:
        samples = findings.with_fit(series.samples)
        lines += [[_heading(findings, series)]] * bool(samples)
        for sample, row in ((sample, rows[sample.name]) for sample in samples):
            cells = [_row_name(findings, sample, series) + marks.of(findings.results.flags_of(sample.name))]
            cells += [f"{sample.n_galaxies:.0f}" if sample.n_galaxies else ""] * is_counted
            cells += [_density(findings, sample, 10.0**exponent)] * has_density
            cells += [*(cell(row, name) for name in quantities), f"{row['chi2']:.1f}/{row['dof']}"]
            lines.append(
                cells + ["" if row[name] is np.ma.masked else f"${row[name]:.1f}$" for name in comparing]
            )
    for fit in findings.results.fits:
        of_names = {name: rows[posterior.name] for posterior in fit.samples for name in posterior.free}
        shared = [name for name in quoted if name not in quantities and name in of_names]
        stated = [
            f"{head}: {cell(of_names[name], name)}"
            for name, head in zip(shared, _heads(findings, shared), strict=True)
        ]
        owner = f"Fit of {escape(fit.samples[0].name)}. " * bool(findings.results.fits[1:])
        for start in range(0, len(stated), _PARAMETERS_IN_A_LINE):
            lines.append([owner + r";\quad ".join(stated[start : start + _PARAMETERS_IN_A_LINE])])
    columns = dict.fromkeys(tracer.limited_by[0] for tracer in findings.fitted if any(tracer.limited_by))
    limited_by = [
        escape(column_label(findings, column)) if column else r"$\log M_\star$" for column in columns
    ]
    density_unit = rf"10^{{{exponent}}}\," + r"h^3\," * ("/h" in units) + r"\mathrm{Mpc}^{-3}"
    notes = [
        _MEDIANS,
        r"$N_\mathrm{g}$ is the number of galaxies, with any weights." * is_counted,
        rf"$n_\mathrm{{g}}$ is the measured density, in ${density_unit}$." * has_density,
        r"$b$ is the large-scale bias, $f_\mathrm{sat}$ the satellite fraction "
        "and $r_0$ the correlation length.",
        *_cell_notes(table, quoted),
        f"Samples are given by {' or '.join(limited_by)}." * bool(limited_by),
        rf"Halo masses are in ${mass_unit(units)}$, and $r_0$ is in comoving {length_unit(units)}.",
        r"The samples of a joint fit share its $\chi^2$."
        * any(len(fit.samples) > 1 for fit in findings.results.fits),
        rf"$Z$ is the evidence, and the error of $\ln Z$ is at most {table['log_evidence_err'].max():.2f}."
        if "log_evidence_err" in table.columns
        else "",
        *marks.notes,
    ]
    return _wide_tables(notes, "tab:hod", heads, lines)


def _density(findings: Findings, sample: Tracer, unit: float) -> str:
    measurement = findings.results.measurements[sample.name]
    if not measurement.n_g:
        return ""
    n_g, error = measurement.n_g / unit, (measurement.n_g_err or 0) / unit
    value, error_text, _ = map(latex_exponent, rounded(n_g - error, n_g, n_g + error))
    return rf"$\geq {value}$" if sample.n_g_is_lower_limit else rf"${value} \pm {error_text}$"


def _row_name(findings: Findings, sample: Tracer, series: Series) -> str:
    """Its threshold or bin, after its name unless the heading gives that."""
    lo, hi, name = sample.log_mstar_min, sample.log_mstar_max, own_name(sample)
    if bounds := sample.column_range:
        limit = latex_exponent(f"{bounds.limit:g}")
        if bounds.is_bin:
            limits = f"${limit}$ to ${latex_exponent(f'{bounds.max:g}')}$"
        else:
            limits = f"${'<' if bounds.min is None else '>'}{limit}$"
        if any(tracer.limited_by[0] != bounds.column for tracer in findings.fitted if any(tracer.limited_by)):
            limits = f"{escape(column_label(findings, bounds.column))} {limits}"
    elif lo is None:
        return escape(name or "all")
    else:
        limits = f"$>{lo:g}$" if hi is None else f"{lo:g}--{hi:g}"
    return f"{escape(name)}, {limits}" if name and len(set(map(own_name, series.samples))) > 1 else limits


def _heading(findings: Findings, series: Series) -> str:
    median = rf", $z_\mathrm{{med}} = {series.z:.2f}$" if series.samples[0].z_range else ""
    return label_latex(series_label(findings, series)) + median


def evolution_latex(findings: Findings, label: str, table: Table) -> str:
    quantities, marks, lines = _estimated(table), _FlagMarks(), list[Line]()
    for galaxies, rows in groupby(table, lambda row: row["galaxies"]):
        lines.append([label_latex(galaxies)])
        for row in rows:
            name = row["fit"] + marks.of(row["flags"].split("; ")) + r"$^\ast$" * bool(row["extrapolated"])
            lines.append([name, f"{row['z']:.2f}", *(cell(row, quantity) for quantity in quantities)])
    notes = [
        "The joint fit at each redshift"
        + ", and the fits of each redshift alone" * ("separate" in table["fit"])
        + ".",
        _MEDIANS,
        rf"Halo masses are in ${mass_unit(findings.results.units)}$.",
        r"Half the haloes of mass $M_\mathrm{min}$ have a central.",
        r"$\epsilon = M_\star / (f_\mathrm{b} M)$ is the share of a halo's baryons in its central."
        * ("efficiency" in quantities),
        *_cell_notes(table, quantities),
        r"$^\ast$Extrapolated beyond the thresholds at this redshift." * bool(table["extrapolated"].any()),
        *marks.notes,
    ]
    return _wide_tables(notes, f"tab:{label}", ["Fit", "$z$", *_heads(findings, quantities)], lines)


_OF_SIMPLE_FITS = {
    "r0": "r_0",
    "amplitude_1deg": r"A\,(1^\circ)",
    "amplitude_1arcsec": r"A\,(1'')",
    "beta": r"\beta",
    "bias": "b",
    "log_m": r"\log M_\mathrm{h}",
    "log_m_min": r"\log M_\mathrm{min}",
    "integral_constraint": "C",
    "chi2": r"\chi^2",
    "dof": r"\mathrm{d.o.f.}",
}
MODEL_NOTE = "Errors are Δχ² = 1 for the simple fits, and the 16th and 84th percentiles for the HOD."


def model_latex(findings: Findings, table: Table) -> str:
    results, units, lines = findings.results, findings.results.units, []
    for sample in dict.fromkeys(table["sample"]):
        of_sample, posterior = table[table["sample"] == sample], findings.posteriors.get(sample)
        fits = {**results.simple_fits[sample].by_name, "hod": results.fit_of(sample)}
        marks, body = _FlagMarks(), []
        of_data = marks.of(results.measurements[sample].flags)
        for model in dict.fromkeys(of_sample["model"]):
            labels = _OF_SIMPLE_FITS | (dict(posterior.labels) if posterior and model == "hod" else {})
            title = "HOD" if model == "hod" else model.replace("_", " ").capitalize()
            body.append(rf"\hline {title}{marks.of(fit.flags if (fit := fits[model]) else ())}")
            for row in of_sample[of_sample["model"] == model]:
                name = (
                    f"${labels[row['quantity']]}$" if row["quantity"] in labels else escape(row["quantity"])
                )
                body.append(rf" & {name} & {cell(row, 'value')} \\")
        notes = [
            f"Fits to the sample {label_latex(sample_label(findings, sample))}.{of_data}",
            MODEL_NOTE.replace("Δχ² = 1", r"$\Delta\chi^2 = 1$"),
            *_cell_notes(of_sample, ["value"]),
            r"The limits of the simple fits are at $2\sigma$." * ("upper_limit" in table.columns),
            f"Masses are in ${mass_unit(units)}$, and $r_0$ in {length_unit(units)}.",
            *marks.notes,
        ]
        lines += [r"\begin{table}", r"\centering\renewcommand{\arraystretch}{1.3}"]
        lines += [
            rf"\caption{{{' '.join(filter(None, notes))}}}",
            r"\smallskip",
            r"\begin{tabular}{llc}",
            *body,
        ]
        lines += [r"\hline", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)
