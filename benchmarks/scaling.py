"""Draw the runs of slurm/submit-scaling, and project the task times of the first to 1,024 ranks.

Run as `python benchmarks/scaling.py STRONG_DIR [--weak WEAK_DIR] [--figure scaling.png]`.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, ScalarFormatter
from workload import Workload

MOST_RANKS = 1024


@dataclass(frozen=True)
class Timing:
    ranks: int
    wall_s: float
    folder: Path


def read_timings(folder: Path) -> list[Timing]:
    noted = {path.parent: json.loads(path.read_text()) for path in folder.glob("ranks-*/timing.json")}
    if not noted:
        raise SystemExit(f"{folder} holds no finished run of slurm/submit-scaling.")
    timings = [Timing(note["ranks"], note["wall_ms"] / 1000, place) for place, note in noted.items()]
    return sorted(timings, key=lambda timing: timing.ranks)


def draw_measured(speed_up: Axes, efficiency: Axes, timings: list[Timing], kind: str) -> None:
    """Relative to the run on the fewest ranks. In weak scaling, the work grows with the ranks."""
    ranks, first = np.array([timing.ranks for timing in timings]), timings[0]
    gain = np.array([first.wall_s / timing.wall_s for timing in timings])
    gain *= ranks / first.ranks if kind == "weak" else 1
    style = {"marker": "o", "color": "C0"} if kind == "strong" else {"marker": "s", "color": "C1"}
    speed_up.plot(ranks, gain, label=f"measured, {kind} scaling", zorder=3, **style)
    efficiency.plot(ranks, gain * first.ranks / ranks, zorder=3, clip_on=False, **style)
    for timing, one in zip(timings, gain, strict=True):
        print(
            f"Measured, {kind}: {timing.ranks:4d} ranks, {timing.wall_s:8.1f} s, speed-up {one:.2f}, "
            f"efficiency {one * first.ranks / timing.ranks:.0%}"
        )


def draw(strong: list[Timing], weak: list[Timing]) -> Figure:
    survey = Workload.of(strong[0].folder, strong[0].wall_s, strong[0].ranks)
    ranks = np.unique(np.geomspace(strong[0].ranks, MOST_RANKS, 41).round().astype(int))
    steps_s = [survey.steps_s(count) for count in ranks]
    wall_s = np.array([sum(steps.values()) for steps in steps_s])
    limit = max(steps_s[-1], key=steps_s[-1].__getitem__)

    figure = Figure(figsize=(13, 4.8), layout="constrained")
    speed_up, efficiency, budget = figure.subplots(1, 3)
    draw_measured(speed_up, efficiency, strong, "strong")
    if weak:
        draw_measured(speed_up, efficiency, weak, "weak")
    speed_up.plot(ranks, wall_s[0] / wall_s, "k--", label="projection")
    speed_up.plot(ranks, ranks / ranks[0], ":", color="0.5", label="ideal")
    speed_up.set(yscale="log", ylabel="speed-up", title="Speed-up")
    speed_up.legend(frameon=False)
    efficiency.plot(ranks, wall_s[0] / wall_s * ranks[0] / ranks, "k--")
    efficiency.axhline(1, linestyle=":", color="0.5")
    efficiency.set(ylabel="speed-up per rank", title="Efficiency")
    efficiency.set_ylim(bottom=0)
    budget.plot(ranks, wall_s, "k--", label="total")
    for number, step in enumerate(steps_s[0]):
        if steps_s[0][step]:
            times_s, width = [steps[step] for steps in steps_s], 3 if step == limit else 1.2
            budget.plot(ranks, times_s, "--", color=f"C{number + 2}", linewidth=width, label=step)
    budget.set(yscale="log", ylabel="time (s)", title="Projection, not measured")
    figure.legend(*budget.get_legend_handles_labels(), loc="outside right center", frameon=False)
    for axes in (speed_up, efficiency, budget):
        axes.set(xscale="log", xlabel="ranks", xticks=4 ** np.arange(6))
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())

    verdict = (
        f"Projection to {MOST_RANKS:,} ranks: {wall_s[-1]:,.0f} s, a speed-up of "
        f"{wall_s[0] / wall_s[-1]:.1f}. The limiting step is {limit}, with {steps_s[-1][limit]:,.0f} s."
    )
    figure.supxlabel(verdict, fontsize="medium")
    print(verdict)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("strong", type=Path, metavar="STRONG_DIR")
    parser.add_argument("--weak", type=Path, metavar="WEAK_DIR")
    parser.add_argument("--figure", type=Path, default=Path("scaling.png"))
    options = parser.parse_args()
    figure = draw(read_timings(options.strong), read_timings(options.weak) if options.weak else [])
    figure.savefig(options.figure, dpi=130)


if __name__ == "__main__":
    main()
