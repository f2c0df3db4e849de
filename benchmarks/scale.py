"""`mpihod measure` on 100 and 1,000 deg², with 10,000 galaxies and 50,000 randoms in each square degree.

Both run on two ranks. The larger then runs on one, and its tasks' times are projected to many ranks.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from timing import run_command, run_process
from wide_field import write_job, write_survey
from workload import Workload

GALAXIES_PER_DEG2, RANDOMS_PER_DEG2 = 10_000, 50_000
CLUSTERING = "theta_deg = [0.02, 2], bins = 20, patches = 100"


def survey_job(folder: Path, area_deg2: int, z_bins: int) -> Path:
    side_deg, z_edges = area_deg2**0.5, np.linspace(0.2, 1.2, z_bins + 1).round(3).tolist()
    write_survey(folder, side_deg, GALAXIES_PER_DEG2 * area_deg2, z_edges)
    samples = ", ".join(f"{{ z = {z_edges[first : first + 2]} }}" for first in range(z_bins))
    return write_job(folder / "job.toml", side_deg, RANDOMS_PER_DEG2 * area_deg2, 0.03, samples, CLUSTERING)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--z-bins", type=int, default=5, help="the samples, each with a share of the galaxies"
    )
    z_bins, times_s = parser.parse_args().z_bins, []
    with tempfile.TemporaryDirectory() as scratch:
        for area_deg2 in (100, 1000):
            with ProcessPoolExecutor(1) as other:  # or a command's peak memory would start from this one's
                job = other.submit(survey_job, Path(scratch) / str(area_deg2), area_deg2, z_bins).result()
            usage = run_command("measure", job, two := job.with_name("two"), ranks=2)
            times_s.append(usage.wall_s)
            print(
                f"{area_deg2} deg² on 2 ranks: {usage.wall_s:.1f} s, {usage.peak_gb:.2f} GB a rank",
                flush=True,
            )
        print(f"Ten times the area takes {times_s[1] / times_s[0]:.1f} times as long.")
        one, noted = job.with_name("one"), job.with_name("rounds.json")
        usage = run_process(
            [
                sys.executable,
                Path(__file__).with_name("timed_command.py"),
                noted,
                "measure",
                job,
                "--out",
                one,
            ]
        )
        is_same = (one / "results.h5").read_bytes() == (two / "results.h5").read_bytes()
        print(f"On 1 rank: {usage.wall_s:.1f} s, {usage.peak_gb:.2f} GB. The same results.h5: {is_same}")
        rounds = json.loads(noted.read_text())
    tasks_s = {(stage, str(number)): times_s for number, (stage, times_s) in enumerate(rounds)}
    work = Workload(tasks_s, usage.wall_s - sum(map(sum, tasks_s.values())))
    print(f"Serial: {work.serial_s:.1f} s, which is {work.serial_s / usage.wall_s:.2%}")
    for ranks in (1, 16, 64, 256, 1024):
        steps = "; ".join(f"{step} {seconds:.1f}" for step, seconds in work.steps_s(ranks).items() if seconds)
        print(f"{ranks} ranks: {work.wall_s(ranks):.1f} s, efficiency {work.efficiency(ranks):.0%}. {steps}")


if __name__ == "__main__":
    main()
