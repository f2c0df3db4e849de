"""What a job will cost: its amounts of each kind of work, times the seconds that one unit of it takes.

`benchmarks/costs.py` measures those seconds, and writes them to `unit_seconds.json`.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mpihod.counting.methods import TermSize, parts_of_tiles
from mpihod.counting.points import tiles_per_patch
from mpihod.counting.regions import batches_of_randoms
from mpihod.pipeline.checking import checked_parameters
from mpihod.pipeline.plan import Plan, cosmology_of
from mpihod.statistics.kinds import pair_statistics
from mpihod.statistics.plan import method_for
from mpihod.statistics.requirements import binning_of
from mpihod.survey.patches import share_out
from mpihod.survey.randoms.own import own_randoms
from mpihod.survey.samples import Survey, SurveyField

UNIT_SECONDS = Path(__file__).with_name("unit_seconds.json")
_MOST_GUARDED = 50_000  # galaxies
_LIBRARIES_GB, _PART_GB, _GB_PER_ROW = 0.35, 0.5, 3e-7
_SCRATCH_GB_PER_POINT, _SCRATCH_GB_PER_OWN_RANDOM = 6e-8, 5e-8
_LEAST_EFFICIENCY = 0.5
_AFTER_MEASURING = ("fit", "report")


class Amount(NamedTuple):
    stage: str
    unit: str
    units: float
    tasks: int = 1  # that ranks can share it in


def amounts_of(plan: Plan, survey: Survey | None, n_randoms: Mapping[str, int]) -> Iterator[Amount]:
    job, samples = plan.job, len(plan.job.all_samples)
    yield Amount("start", "job", 1)
    yield Amount("start", "sample", samples)
    if survey:
        patches = share_out(job.clustering.patches, [field.footprint.area_deg2 for field in survey.fields])
        for field, its_patches in zip(survey.fields, patches, strict=True):
            yield from _preparing(field, n_randoms[field.name])
            yield from _counting(plan, survey, field, n_randoms[field.name], its_patches)
    yield Amount("fit", "job", bool(plan.fits))
    yield Amount("fit", "simple fit", len(plan.simple_fits), len(plan.simple_fits))
    chains = len(plan.fits) * job.sampler.ensembles
    sizes = [len(checked_parameters(job, fit).prior.free) * len(fit.correlations) for fit in plan.fits]
    yield Amount("fit", "sample", sum(len(fit.correlations) for fit in plan.fits), chains)
    per_thousand = sum(sizes) * job.sampler.min_ess / 1000
    yield Amount("fit", "parameter by correlation, to an ESS of 1000", per_thousand, chains)
    yield Amount("report", "job", 1)
    yield Amount("report", "sample", samples, samples)
    yield Amount("report", "HOD fit", len(plan.fits), len(plan.fits))


def _rows_of(field: SurveyField) -> int:
    return field.n_selected + sum(field.catalogue.removed.values())


def _members_of(field: SurveyField) -> int:
    return sum(sums.members for sums in field.sums.values())


def _preparing(field: SurveyField, randoms: int) -> Iterator[Amount]:
    settings, parts, batches = field.settings, len(field.parts), batches_of_randoms(randoms)
    is_blurred = bool(settings.z_error or settings.columns.z_error or settings.pdfs)
    skies = len({field.footprint, *field.footprints.values()})
    yield Amount("read", "field", 1)
    yield Amount("read", "galaxy for the guards", min(field.n_selected, _MOST_GUARDED))
    yield Amount("read", "row", _rows_of(field), parts)
    yield Amount("read", "member with a PDF", _members_of(field) * is_blurred, parts)
    yield Amount("read", "own random", own_randoms(field.footprint) * (1 + 0.2 * (skies - 1)), batches)
    yield Amount("sort", "field", 1)
    for stage in ("sort", "count"):
        yield Amount(stage, "point", randoms + _members_of(field), batches)


def _counting(plan: Plan, survey: Survey, field: SurveyField, randoms: int, patches: int) -> Iterator[Amount]:
    settings, area_deg2 = plan.job.clustering, field.footprint.area_deg2
    tiles = patches * tiles_per_patch(patches, area_deg2, randoms, field.n_selected)
    given = own_randoms(field.footprint)
    for statistic in pair_statistics(settings.statistics):
        binning, counted = binning_of(statistic, survey, settings), set[tuple[object, ...]]()
        # The largest sample sets the short cuts in the pairs that it shares with others.
        correlations = [names for names in plan.job.correlations if names[0] in field.sums]
        for names in sorted(correlations, key=lambda names: (len(names), -field.sums[names[0]].members)):
            tracers = [survey.tracers[name] for name in names]
            scale = statistic.sky_scale(binning, tracers, cosmology_of(plan.job))
            a, b = names[0], names[-1] if names[-1] in field.sums else names[0]
            galaxies = {name: field.sums[name].members for name in (a, b)}
            drawn = {name: own_randoms(field.footprints[name]) or randoms for name in (a, b)}
            sky = {name: name if statistic.needs_distances else field.footprints[name] for name in (a, b)}
            pairs = {
                ("dd", a, b): galaxies[a] * galaxies[b] / (1 + (a == b)),
                ("dr", a, sky[b]): galaxies[a] * drawn[b],
                ("dr", b, sky[a]): galaxies[b] * drawn[a],
                ("rr", sky[a], sky[b]): drawn[a] * drawn[b] / (1 + (sky[a] == sky[b])),
            }
            for term in [term for term in pairs if term not in counted]:
                counted.add(term)
                count = field.sums[a].effective_count
                size = TermSize(str(term[0]), area_deg2, tiles, pairs[term], count, count / drawn[b])
                seconds = method_for(statistic, binning, scale, size, settings, own_randoms=given).seconds
                neighbours = size.neighbours(binning.edges[-1] * scale.deg_per_unit)
                tasks = tiles * parts_of_tiles(seconds, tiles)
                where = "in space" if statistic.needs_distances else "on the sky"
                yield Amount("count", f"planned second {where}", seconds, tasks)
                yield Amount("count", "pair of tiles", tiles * neighbours, tasks)


@dataclass(frozen=True)
class Step:
    seconds: float  # on one rank
    tasks: int = 1


@dataclass(frozen=True)
class Costs:
    measuring: tuple[Step, ...]
    fitting: tuple[Step, ...]  # and drawing
    memory_gb: float  # of the largest rank
    scratch_gb: float

    def seconds(self, ranks: int) -> float:
        return sum(step.seconds / min(ranks, step.tasks) for step in (*self.measuring, *self.fitting))

    @property
    def ranks(self) -> int:
        """The most, as a power of two, that are busy for over half of the time."""
        powers = (2**power for power in range(13))
        return max(
            power for power in powers if self.seconds(1) / self.seconds(power) > _LEAST_EFFICIENCY * power
        )

    def __str__(self) -> str:
        measuring_s = sum(stage.seconds for stage in self.measuring)
        more = (
            f" Up to {self.ranks} ranks are well used, and take about {_duration(self.seconds(self.ranks))}."
        )
        scratch = f" The output folder needs {self.scratch_gb:.2g} GB while it counts."
        return (
            f"On one rank, expect about {_duration(self.seconds(1))}, of which {_duration(measuring_s)} is "
            f"measuring, and {self.memory_gb:.1f} GB of memory.{scratch * (self.scratch_gb >= 0.1)}"
            + (more if self.ranks > 1 else "")
        )


def _duration(seconds: float) -> str:
    unit, size = next(
        unit_and_size
        for unit_and_size in (("h", 3600), ("min", 60), ("s", 1))
        if seconds >= 2 * unit_and_size[1] or unit_and_size[1] == 1
    )
    return f"{float(f'{seconds / size:.2g}'):,g} {unit}"


def costs_of(plan: Plan, survey: Survey | None, n_randoms: Mapping[str, int]) -> Costs:
    unit_s, measuring, fitting = json.loads(UNIT_SECONDS.read_text()), list[Step](), list[Step]()
    for stage, unit, count, tasks in amounts_of(plan, survey, n_randoms):
        steps = fitting if stage in _AFTER_MEASURING else measuring
        steps.append(Step(count * unit_s[stage][unit], max(tasks, 1)))
    memory_gb, scratch_gb = _LIBRARIES_GB, 0.0
    for field in survey.fields if survey else ():
        rows, given = _rows_of(field), own_randoms(field.footprint)
        memory_gb += _PART_GB if len(field.parts) > 1 or batches_of_randoms(given) > 1 else _GB_PER_ROW * rows
        scratch_gb += _SCRATCH_GB_PER_POINT * (rows + _members_of(field) + n_randoms[field.name])
        scratch_gb += _SCRATCH_GB_PER_OWN_RANDOM * given
    return Costs(tuple(measuring), tuple(fitting), memory_gb, scratch_gb)
