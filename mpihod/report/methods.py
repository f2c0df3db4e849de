"""`methods.tex` and its appendix, which say what a run did, and `references.bib`, with what they cite.

The prose is in `templates/methods.tex`. See docs/outputs.md.
"""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from functools import cache, partial
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np

from mpihod.analysis.findings import Findings
from mpihod.cosmology.universe import Cosmology
from mpihod.likelihood.covariance import TERMS
from mpihod.report.labels import escape, length_unit
from mpihod.report.methods_facts import appendix_terms, data_facts, fit_facts, whose
from mpihod.report.methods_priors import hod_families, latex_number
from mpihod.report.pieces import Piece
from mpihod.statistics.kinds import STATISTICS
from mpihod.theory.nuisances import NUISANCES

_SECTION = "Methods section"
_APPENDIX_BEGINS = "\0"
_COSMOLOGIES = {  # Ω_m, h and σ8 of those that astropy names
    "planck2020": (0.3097, 0.6766, 0.8102),
    "planck2016": (0.3075, 0.6774, 0.8159),
    "planck2014": (0.3071, 0.6777, 0.8288),
    "hinshaw2013": (0.2865, 0.6932, 0.820),
    "komatsu2011": (0.272, 0.704, 0.810),
    "komatsu2009": (0.277, 0.702, 0.817),
    "spergel2007": (0.276, 0.701, 0.784),
    "spergel2003": (0.257, 0.72, 0.75),
}
_PARAGRAPH, _LINE_CHARACTERS = re.compile(r"\\par\b"), 100


def pieces(findings: Findings) -> Iterator[Piece]:
    latex = cache(partial(methods_latex, findings))
    for file, caption, contents in (
        ("methods.tex", "What this run did, as a paper's methods section", lambda: (latex().section,)),
        ("methods_appendix.tex", "Its appendix, with the likelihood's terms", lambda: (latex().appendix,)),
        ("references.bib", "The works that they cite", lambda: (references_of("".join(latex())),)),
    ):
        yield Piece(
            name=file, kind="export", section=_SECTION, caption=caption, files=(file,), contents=contents
        )


class Methods(NamedTuple):
    section: str
    appendix: str


def methods_latex(findings: Findings) -> Methods:
    results, fits = findings.results, fit_facts(findings)
    job, source = json.loads(results.job), cosmology_source(findings.cosmology)
    text = _template().render(
        job=job,
        results=results,
        model=findings.setup.model,
        cosmology=findings.cosmology,
        clustering=findings.clustering,
        length=length_unit(results.units),
        data=data_facts(findings, job),
        fits=fits,
        terms=appendix_terms(fits),
        cosmology_citation=rf" \citep{{{source}}}" * bool(source),
        used_mpi=findings.used_mpi,
        evolutions=findings.evolutions,
        appendix_begins=_APPENDIX_BEGINS,
        families=hod_families(findings),
        nuisances=NUISANCES,
        titles={name: statistic.title or name for name, statistic in STATISTICS.items()},
        whose=lambda names: whose(findings, names),
    )
    return Methods(*map(_in_paragraphs, text.rsplit(_APPENDIX_BEGINS, 1)))


def cosmology_source(cosmology: Cosmology) -> str | None:
    """The key of the paper whose parameters these are."""
    given = cosmology.omega_m, cosmology.h, cosmology.sigma8
    for key, published in _COSMOLOGIES.items():
        if np.allclose(given, published, rtol=0, atol=(2e-3, 1e-5, 1e-5)):  # Ω_m may hold the neutrinos
            return key
    return None


def _in_paragraphs(text: str) -> str:
    paragraphs = [
        textwrap.fill(" ".join(words), _LINE_CHARACTERS, break_long_words=False, break_on_hyphens=False)
        for paragraph in _PARAGRAPH.split(text)
        if (words := paragraph.split())
    ]
    heading = "% Written by mpihod. Edit a copy. It needs natbib, references.bib and both methods files."
    return "\n\n".join([heading, *paragraphs]) + "\n"


def cited_keys(latex: str) -> set[str]:
    citations = re.findall(r"\\cite[a-z]*(?:\[[^\]]*\])*\{([^}]*)\}", latex)
    return {key.strip() for keys in citations for key in keys.split(",")}


def references_of(latex: str) -> str:
    return "\n".join(bibliography()[key] for key in sorted(cited_keys(latex)))


@cache
def bibliography() -> dict[str, str]:
    """Every entry that mpihod has, by its key."""
    text = files("mpihod.report").joinpath("templates/references.bib").read_text(encoding="utf-8")
    parts: list[Any] = [*TERMS, *NUISANCES, *STATISTICS.values()]
    text += "".join(textwrap.dedent(part.bibtex).strip() + "\n" for part in parts)
    return {
        entry[1]: entry[0]
        for entry in re.finditer(r"^@\w+\{([^,\s]+),.*?\}\n(?=\s*(?:^[@%]|\Z))", text, re.M | re.S)
    }


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mpihod.report"),
        undefined=jinja2.StrictUndefined,
        # jinja's own delimiters are all common in LaTeX.
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        comment_end_string="#>",
        line_statement_prefix="%%",
    )
    environment.filters |= {
        "text": escape,
        "number": latex_number,
        "whole": _whole,
        "listed": _listed,
        "span": _span,
        "of": _count_of,
    }
    return environment.get_template("methods.tex")


def _whole(count: float) -> str:
    return f"{count:,.0f}"


def _count_of(count: float, noun: str) -> str:
    return f"{'one' if count == 1 else _whole(count)} {noun}{'s' * (count != 1)}"


def _listed(items: Iterable[str], word: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {word} {last}" if others else last


def _span(values: Iterable[float], digits: int = 3) -> str:
    """Such as "$3$", or "$3$ to $5$"."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(f"${latex_number(ordered[end], digits)}$" for end in (0, -1)))
