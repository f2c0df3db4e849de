"""Table 1 for a paper. It needs no LaTeX package."""

import re

from astropy.table import Row, Table

from mpihod.report.findings import Findings, Series
from mpihod.report.numbers import rounded
from mpihod.report.style import mass_unit

_WORDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {character: rf"\text{word}{{}}" for character, word in _WORDS.items()}
    | {"≤": r"$\leq$", "…": r"\dots{}"}
)
_LEFT_OUT = ("m1_over_m_min", "log_m_eff")  # to fit the width of a page


def escape(text: str) -> str:
    """The braces keep a leading [ or * from being read as part of the line break before it."""
    return f"{{{text.translate(_ESCAPES)}}}"


def table1_latex(findings: Findings, table: Table) -> str:
    labels, units = next(iter(findings.posteriors.values())).labels, findings.results.units
    quantities = [name for name in table.colnames if f"{name}_lo" in table.colnames and name not in _LEFT_OUT]
    heads = [f"${labels[name]}$" if name in labels else escape(name) for name in quantities]
    heads = ["Sample", r"$N_\mathrm{g}$", *heads, r"$\chi^2/\mathrm{d.o.f.}$"]
    lines, rows = [" & ".join(heads) + r" \\"], iter(table)
    for series in findings.series:
        if samples := findings.with_fit(series.samples):
            lines += [r"\hline", rf"\multicolumn{{{len(heads)}}}{{l}}{{{_heading(series)}}} \\"]
        for sample, row in zip(samples, rows, strict=False):
            lo, hi = sample.log_mstar_min, sample.log_mstar_max
            first = escape(sample.name) if lo is None else f"$>{lo:g}$" if hi is None else f"{lo:g}--{hi:g}"
            count = findings.results.measurements[sample.name].n_galaxies
            cells = [first, f"{count:.0f}" if count else "", *(_cell(row, name) for name in quantities)]
            quality = f"{row['chi2']:.1f}/{row['dof']}" + ("" if row["converged"] else r"$^\dagger$")
            lines.append(" & ".join([*cells, quality]) + r" \\")
    length = r"$h^{-1}$\,Mpc" if "/h" in units else "Mpc"
    notes = [
        "Medians of the posteriors, with their 16th and 84th percentiles.",
        r"Samples are given by $\log M_*$." * ("log_mstar_min" in table.colnames),
        rf"Halo masses are in ${mass_unit(units)}$, and $r_0$ is in comoving {length}.",
        r"$^\dagger$The chain has not converged." * (not all(table["converged"])),
    ]
    opening = [
        r"\begin{table*}",
        r"\centering\scriptsize\setlength{\tabcolsep}{3pt}\renewcommand{\arraystretch}{1.4}",
        rf"\caption{{{' '.join(filter(None, notes))}}}",
        r"\label{tab:hod}",
        rf"\begin{{tabular}}{{l{'c' * (len(heads) - 1)}}}",
        r"\hline",
    ]
    return "\n".join([*opening, *lines, r"\hline", r"\end{tabular}", r"\end{table*}", ""])


def _heading(series: Series) -> str:
    z_range = series.samples[0].z
    place = rf"${z_range[0]:g} \leq z < {z_range[1]:g}$, " if z_range else ""
    name = "" if re.fullmatch(r"\S+ ≤ z < \S+|z = \S+", series.label) else f"{escape(series.label)}, "
    return rf"{name}{place}$z_\mathrm{{med}} = {series.z:.2f}$"


def _cell(row: Row, name: str) -> str:
    if name in row.columns and getattr(row[name], "mask", False):
        return ""
    texts = rounded(row[f"{name}_lo"], row[name], row[f"{name}_hi"])
    value, above, below = (re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", text) for text in texts)
    return f"${{{value}}}^{{+{above}}}_{{-{below}}}$"
