"""Measure the seconds that each unit of work takes in `check`'s estimate, or test it on other jobs.

    python benchmarks/costs.py                  writes mpihod/pipeline/commands/unit_seconds.json
    python benchmarks/costs.py JOB.toml ...     compares the estimate with the CPU time of `mpihod run`

The jobs that calibrate are all generated here. Each stage's CPU times are fitted apart, in relative terms.
Compiling is left out.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_MOCK = """
units = "Msun,Mpc"
cosmology = "Planck18"
mock = {{ hod = "leauthaud11", z = [0.5, 0.9], log_mstar_min = 9.8 }}
fields = [{{ name = "mock", z_error = {}, box = {{ ra_deg = [149, 150.5], dec_deg = [1, 2.5] }} }}]
samples = [{}]
clustering = {{ theta_deg = [0.002, 0.2], bins = 10, patches = 64 }}
model = {{ {} }}
"""
_MOCK_JOBS = [
    (0, "{ z = [0.5, 0.9], log_mstar_min = 10 }", ""),
    (0.02, "{ z = [0.55, 0.85], log_mstar_min = [10, 10.3, 10.6] }", 'fit = ["hod", "power_law"]'),
    (0, "{ z = [0.5, 0.9], log_mstar_min = [10, 10.3, 10.6] }", "joint = true"),
    (0, "{ z = [0.5, 0.7], log_mstar_min = [10, 10.2, 10.4, 10.6] }", 'fit = ["power_law", "linear_bias"]'),
]


def jobs_to_calibrate(scratch: Path) -> Iterator[tuple[str, Path]]:
    """Each with its command."""
    from wide_field import write_job, write_randoms, write_survey

    for number, keys in enumerate(_MOCK_JOBS):
        (job := scratch / f"mock{number}.toml").write_text(_MOCK.format(*keys))
        yield "run", job
    one, two = "{ z = [0.4, 0.8] }", '{ name = "a", z = [0.4, 0.6] }, { name = "b", z = [0.6, 0.8] }'
    wp = 'statistics = ["wp"], rp = [0.3, {}], pi_max = {}, bins = 10, patches = 50'.format
    for number, (side_deg, galaxies, randoms, are_own, z_error, samples, clustering) in enumerate(
        [
            (6, 600_000, 1_500_000, False, 0.03, two, "theta_deg = [0.005, 0.1], bins = 12, patches = 100"),
            (12, 150_000, 3_000_000, True, 0, two, "theta_deg = [0.02, 2], bins = 15, patches = 30"),
            (10, 60_000, 1_000_000, True, 0, one, wp(30, 60)),
            (6, 100_000, 600_000, False, 0, two, wp(15, 40)),
            (12, 1_600_000, 3_000_000, False, 0, two, "theta_deg = [0.004, 0.04], bins = 8, patches = 40"),
            (12, 300_000, 3_000_000, False, 0, one, wp(30, 80)),
        ]
    ):
        write_survey(folder := scratch / f"survey{number}", side_deg, galaxies, [0.4, 0.6, 0.8])
        sky = write_randoms(folder / "randoms.fits", side_deg, randoms) if are_own else randoms
        crosses = '{ samples = ["a", "b"] }' * (number == 1)
        yield "measure", write_job(folder / "job.toml", side_deg, sky, z_error, samples, clustering, crosses)


def note_stages(notes: Path, arguments: list[str]) -> None:
    """Run a command in this process, and note each stage's CPU time and its amounts of work."""
    from numba.core import compiler

    from mpihod import cli
    from mpihod.pipeline import counting, running, surveying
    from mpihod.pipeline.commands import costs

    stages_s, seen = Counter[str](), dict[str, Any]()

    def time_as(stage: str, module: Any, name: str) -> None:
        def timed(*arguments: Any, **keywords: Any) -> Any:
            start, inner_s = time.process_time(), stages_s.total()
            result = function(*arguments, **keywords)
            stages_s[stage] += time.process_time() - start - (stages_s.total() - inner_s)
            seen[name] = arguments, result
            return result

        function: Callable[..., Any] = getattr(module, name)
        setattr(module, name, timed)

    time_as("compile", compiler, "compile_extra")
    time_as("read", surveying, "survey_of")
    time_as("read", surveying, "checked_randoms")
    time_as("sort", counting, "count_survey")
    time_as("count", counting, "_count_terms")
    time_as("start", running, "measure")
    time_as("fit", running, "fit_samples")
    time_as("report", running, "_write_tables_and_report")
    if cli.main(arguments) not in (0, running.UNCONVERGED):
        sys.exit(1)
    stages_s["start"] += time.process_time() - stages_s.total()
    del stages_s["compile"]
    (_, survey), n_randoms = seen.get("checked_randoms", ((None, None), {}))
    amounts = list(costs.amounts_of(seen["measure"][1], survey, n_randoms))
    notes.write_text(json.dumps({"stages_s": stages_s, "amounts": amounts}))


def noted(command: str, job: Path, notes: Path) -> dict[str, Any]:
    from timing import run_command, run_process

    with tempfile.TemporaryDirectory() as out:
        if not notes.exists():
            if re.search(r"^\[?mock\b", job.read_text(), re.MULTILINE):
                run_command("mock", job, Path(out))
            run_process([sys.executable, __file__, "--note", notes, command, job, "--out", out])
    return json.loads(notes.read_text())


def fitted_seconds(runs: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    import numpy as np
    from scipy.optimize import nnls

    counts = defaultdict[str, dict[str, Any]](lambda: defaultdict(lambda: np.zeros(len(runs))))
    for number, run in enumerate(runs):
        for stage, unit, count, _ in run["amounts"]:
            counts[stage][unit][number] += count
    unit_s = {}
    for stage, of_units in counts.items():
        times_s = np.array([run["stages_s"].get(stage, 0.0) for run in runs])
        design = np.transpose(list(of_units.values()))[times_s > 0] / times_s[times_s > 0, None]
        scale = np.maximum(design.max(axis=0), 1e-300)
        seconds = nnls(design / scale, np.ones(len(design)))[0] / scale
        unit_s[stage] = {unit: float(f"{value:.2g}") for unit, value in zip(of_units, seconds, strict=True)}
        print(f"{stage}: fitted over measured", np.round(design @ seconds, 2), unit_s[stage])
    return unit_s


def main() -> None:
    if sys.argv[1:2] == ["--note"]:
        return note_stages(Path(sys.argv[2]), sys.argv[3:])
    from mpihod.pipeline.commands.costs import UNIT_SECONDS

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", type=Path, nargs="*", metavar="JOB.toml")
    parser.add_argument(
        "--keep", type=Path, help="a folder of the runs' notes. Those in it are not run again."
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (kept := options.keep or Path(scratch)).mkdir(exist_ok=True)
        if not options.jobs:
            jobs = enumerate(jobs_to_calibrate(Path(scratch)))
            runs = [noted(command, job, kept / f"{number}.json") for number, (command, job) in jobs]
            UNIT_SECONDS.write_text(json.dumps(fitted_seconds(runs), indent=1) + "\n")
        unit_s = json.loads(UNIT_SECONDS.read_text())
        for job in options.jobs:
            run, guess_s = noted("run", job, kept / f"{job.parent.name}-{job.stem}.json"), Counter[str]()
            for stage, unit, count, _ in run["amounts"]:
                guess_s[stage] += count * unit_s[stage][unit]
            stages = ", ".join(f"{name} {guess_s[name]:.1f}/{s:.1f}" for name, s in run["stages_s"].items())
            print(
                f"{job}: expected {guess_s.total():.1f} s, and took {sum(run['stages_s'].values()):.1f} s "
                f"({stages})",
                flush=True,
            )
    return None


if __name__ == "__main__":
    main()
