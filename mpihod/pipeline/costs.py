"""What a job will take, roughly: its time, its memory, and the ranks that it can keep busy.

The constants are those of one core of an AMD EPYC, from the benchmarks in docs/performance.md.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from mpihod.pipeline.plan import Plan, cosmology_of
from mpihod.statistics.cell_levels import TermSize
from mpihod.statistics.layout import tiles_per_patch
from mpihod.statistics.methods import method_of, parts_of_tiles
from mpihod.statistics.registry import pair_statistics
from mpihod.statistics.requirements import binning_of
from mpihod.statistics.sorting import batches_of_randoms
from mpihod.survey.patches import share_out
from mpihod.survey.randoms_footprint import own_randoms
from mpihod.survey.samples import Survey, SurveyField

_START_S, _FIT_S, _FIGURES_S = 3.0, 1.2, 0.5  # the last two are for each sample
_S_PER_ROW, _S_PER_MEMBER, _S_PER_RANDOM, _S_PER_PAIR_OF_TILES = 3e-6, 2e-6, 3e-7, 1e-4
_LIBRARIES_GB, _PART_GB, _GB_PER_ROW, _GB_PER_OWN_RANDOM = 0.45, 0.3, 3e-7, 1.2e-7
_SCRATCH_GB_PER_POINT = 6e-8
_LEAST_EFFICIENCY = 0.5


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
        return sum(one.seconds / min(ranks, one.tasks) for one in (*self.measuring, *self.fitting))

    @property
    def ranks(self) -> int:
        """The most, as a power of two, that are busy for half of the time."""
        powers = (2**power for power in range(13))
        return max(one for one in powers if self.seconds(1) / self.seconds(one) >= _LEAST_EFFICIENCY * one)

    def __str__(self) -> str:
        measuring_s = sum(one.seconds for one in self.measuring)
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
        one for one in (("h", 3600), ("min", 60), ("s", 1)) if seconds >= 2 * one[1] or one[1] == 1
    )
    return f"{float(f'{seconds / size:.2g}'):,g} {unit}"


def costs_of(plan: Plan, survey: Survey, n_randoms: Mapping[str, int]) -> Costs:
    job, measuring, memory_gb, points = plan.job, [Step(_START_S)], _LIBRARIES_GB, 0
    patches = share_out(job.clustering.patches, [one.footprint.area_deg2 for one in survey.fields])
    for field, its_patches in zip(survey.fields, patches, strict=True):
        rows, randoms = field.n_selected + sum(field.catalogue.removed.values()), n_randoms[field.name]
        members = sum(one.members for one in field.sums.values())
        measuring += [
            Step(_S_PER_ROW * rows + _S_PER_MEMBER * members, len(field.parts)),
            Step(_S_PER_RANDOM * randoms, batches_of_randoms(randoms)),
            *_counting(plan, survey, field, randoms, its_patches),
        ]
        memory_gb += _PART_GB if len(field.parts) > 1 else _GB_PER_ROW * rows
        memory_gb += _GB_PER_OWN_RANDOM * own_randoms(field.footprint)
        points += rows + members + randoms
    samples = len(job.all_samples)
    fitting = [Step(_FIGURES_S * samples, 4 * samples)]
    if plan.fits:
        fitting.append(Step(sum(_FIT_S * len(one.samples) ** 2 for one in plan.fits), len(plan.fits)))
    return Costs(tuple(measuring), tuple(fitting), memory_gb, _SCRATCH_GB_PER_POINT * points)


def _counting(plan: Plan, survey: Survey, field: SurveyField, randoms: int, patches: int) -> Iterator[Step]:
    settings, area_deg2 = plan.job.clustering, field.footprint.area_deg2
    tiles = patches * tiles_per_patch(patches, area_deg2, randoms, field.n_selected)
    largest = max(field.sums, key=lambda name: field.sums[name].effective_count)
    for statistic in pair_statistics(settings.statistics):
        binning = binning_of(statistic, survey, settings)
        for names in (names for names in plan.job.correlations if names[0] in field.sums):
            scale = statistic.sky_scale(
                binning, [survey.tracers[name] for name in names], cosmology_of(plan.job)
            )
            first, second = field.sums[names[0]], field.sums.get(names[-1], field.sums[names[0]])
            pairs = {"dd": first.members * second.members * len(names) / 2}
            if len(names) == 1:
                pairs["dr"] = first.members * randoms
            if statistic.needs_distances or names == (largest,):  # or else the samples share RR
                pairs["rr"] = randoms**2 * len(names) / 2
            for kind, all_pairs in pairs.items():
                galaxies = first.effective_count
                size = TermSize(kind, area_deg2, tiles, all_pairs, galaxies, galaxies / randoms)
                is_own = bool(own_randoms(field.footprint))
                seconds = method_of(statistic, binning, scale, size, settings, has_own_randoms=is_own).seconds
                neighbours = size.neighbours(binning.edges[-1] * scale.deg_per_unit)
                yield Step(
                    seconds + _S_PER_PAIR_OF_TILES * tiles * neighbours,
                    tiles * parts_of_tiles(seconds, tiles),
                )
