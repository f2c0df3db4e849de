"""What the methods section says of a run's fields, samples and measurements."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from mpihod.analysis.findings import Findings
from mpihod.io.cuts import Cut
from mpihod.report.labels import limit_label, sample_label, series_label
from mpihod.report.latex import label_latex
from mpihod.results.field_view import FieldView
from mpihod.statistics.abundance import ABUNDANCE
from mpihod.statistics.data_vector import Block
from mpihod.survey.tracer import Tracer

JobTable = Mapping[str, Any]  # as `Results.job` holds it
Item = TypeVar("Item")
Fact = TypeVar("Fact", bound=Hashable)


@dataclass(frozen=True)
class FieldFacts:
    view: FieldView
    table: JobTable
    cuts: list[str]  # what is true of the objects that each takes out


@dataclass(frozen=True)
class SeriesFacts:
    """The counted samples of one `[[samples]]` table."""

    table: JobTable
    samples: list[Tracer]
    cuts: list[str]
    column_ranges: list[str]  # in LaTeX: each sample's threshold or bin, if that is not in stellar mass


@dataclass(frozen=True)
class DataFacts:
    fields: list[FieldFacts]
    series: list[SeriesFacts]
    counted: dict[str, list[Block]]  # by statistic: those with pairs
    published: dict[tuple[str, ...], list[str]]  # the samples that have these statistics from tables
    published_depths: list[float]
    given_covariances: int  # how many samples have one
    counted_densities: list[Tracer]
    given_densities: list[str]
    has_stellar_masses: bool
    is_weighted: bool
    has_random_redshifts: bool  # whether any field's randoms bring their own
    may_shuffle: bool  # whether any may take the galaxies' instead
    uses_corrfunc: bool


def data_facts(findings: Findings, job: JobTable) -> DataFacts:
    results, tables = findings.results, {table["name"]: table for table in job["fields"]}
    own = [block for one in results.measurements.values() for block in one.data.blocks]
    densities = [block for block in own if block.statistic == ABUNDANCE]
    statistics = [block for block in (*own, *results.crosses) if block.statistic != ABUNDANCE]
    published = [block for block in statistics if not block.is_counted]
    counted = grouped((block for block in statistics if block.is_counted), lambda block: block.statistic)
    by_sample = grouped(published, lambda block: block.tracers[0])
    by_series = grouped((one for one in findings.measured if one.n_galaxies), lambda one: one.series)
    series = [
        SeriesFacts(
            job["samples"][number],
            samples,
            _cuts(job["samples"][number]),
            [label_latex(limit_label(findings, one)) for one in samples if one.column_range],
        )
        for number, samples in by_series.items()
    ]
    with_redshifts = [(table["random_columns"] or {}).get("z") is not None for table in tables.values()]
    return DataFacts(
        fields=[FieldFacts(view, tables[view.name], _cuts(tables[view.name])) for view in results.fields],
        series=series,
        counted=counted,
        published=grouped(by_sample, lambda name: tuple(block.statistic for block in by_sample[name])),
        published_depths=[block.pi_max for block in published if block.pi_max],
        given_covariances=sum(bool(one.data.given) for one in results.measurements.values()),
        counted_densities=[
            results.measurements[one.tracers[0]].tracer for one in densities if one.is_counted
        ],
        given_densities=[block.tracers[0] for block in densities if not block.is_counted],
        has_stellar_masses=any(one.log_mstar_min is not None for one in findings.measured)
        or any(block.statistic == "stellar_mass_function" for block in published),
        is_weighted=any((one.weight != 1).any() for view in results.fields for one in view.members.values()),
        has_random_redshifts=any(with_redshifts),
        may_shuffle=not all(with_redshifts)
        or any(one.cuts or any(one.samples[0].limited_by) for one in series),
        uses_corrfunc=bool(results.simulations)  # it counts all pairs in their box
        or any(part.counts.used_corrfunc for block in statistics for part in block.fields),
    )


def grouped(items: Iterable[Item], fact: Callable[[Item], Fact]) -> dict[Fact, list[Item]]:
    """Those of which the same is true, so that it is said once."""
    groups = defaultdict(list)
    for item in items:
        groups[fact(item)].append(item)
    return dict(groups)


def whose(findings: Findings, names: Collection[str]) -> str:
    """Such as "the sample (0.2 < z < 0.45, log M★ > 9.8)", in LaTeX. A whole series is named once."""
    labels, names = [], set(names)
    for series in findings.series:
        own = [one.name for one in series.samples if one.name in names]
        is_whole = len(own) == len(series.samples) > 1
        labels += [series_label(findings, series)] if is_whole else [sample_label(findings, n) for n in own]
    return f"the sample{'s' * (len(names) > 1)} ({'; '.join(map(label_latex, labels))})"


def _cuts(table: JobTable) -> list[str]:
    return [Cut.model_validate(cut).failure for cut in table["cuts"]]
