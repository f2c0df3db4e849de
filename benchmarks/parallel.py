"""The speed-up of two ranks over one: on a whole job, and on one fit with a slow model through the pool.

Run as `python benchmarks/parallel.py` on two idle cores. Times are by the clock, for the whole command from
an empty folder, with one thread a rank. Mocks are drawn, and compiled code is cached, beforehand.
"""

import argparse
import filecmp
import shutil
import sys
import tempfile
from pathlib import Path

from timing import JOBS, run_command

from mpihod.job.reading import read_job

# One ensemble, so that only the pool can use the second rank. The model takes about a millisecond.
SLOW_FIT = """
units = "Msun,Mpc"
cosmology = {{ omega_m = 0.3, omega_b = 0.049, h = 0.7, sigma8 = 0.8, n_s = 0.96 }}
fields = [{{ name = "mock", z_error = 0.0, box = {{ ra_deg = [0, 1], dec_deg = [0, 1] }} }}]
samples = [{{ z = [0.5, 0.75], log_mstar_min = [10.2] }}]
mock = {{ hod = "leauthaud11", z = [0.5, 0.75], log_mstar_min = 10.0 }}
model = {{ hod = "zu_mandelbaum15", two_halo = "linear" }}
priors = {{ smhm_m1 = [5e11, 1e13], bsat = [2, 30], alphasat = [0.6, 1.5] }}
sampler = {{ ensembles = 1, pool = true, max_steps = {steps}, min_ess = 1e9 }}
"""


def compare(title: str, command: str, job: Path, scratch: Path, *, warm_up: bool) -> bool:
    """Print the speed-up, and return whether the two runs agree."""
    start = scratch / "start"
    start.mkdir(parents=True)
    if read_job(job).mock:
        run_command("mock", job, start)
    if warm_up:
        run_command(command, job, shutil.copytree(start, scratch / "warm-up"), 2)
    one, two = (run_command(command, job, shutil.copytree(start, scratch / str(n)), n) for n in (1, 2))
    same = filecmp.cmp(scratch / "1" / "summary.ecsv", scratch / "2" / "summary.ecsv", shallow=False)
    print(
        f"{title}: {one.wall_s:.1f} s on one rank, {two.wall_s:.1f} s on two, a speed-up of "
        f"{one.wall_s / two.wall_s:.2f}, in {one.peak_gb:.2f} and {two.peak_gb:.2f} GB a rank. "
        f"The summaries {'are identical' if same else 'DIFFER'}.",
        flush=True,
    )
    return same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", type=Path, default=JOBS / "video.toml")
    parser.add_argument("--steps", type=int, default=2000, help="the length of the slow fit's chain")
    parser.add_argument("--only", choices=("job", "pool"))
    parser.add_argument("--no-warm-up", action="store_true", help="the compiled code is cached already")
    options, agreed = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as name:
        scratch, warm_up = Path(name), not options.no_warm_up
        if options.only != "pool":
            agreed &= compare(options.job.name, "run", options.job, scratch / "job", warm_up=warm_up)
        if options.only != "job":
            (scratch / "slow.toml").write_text(SLOW_FIT.format(steps=options.steps))
            title = "One zu_mandelbaum15 fit through the pool"
            agreed &= compare(title, "fit", scratch / "slow.toml", scratch / "pool", warm_up=warm_up)
    return not agreed


if __name__ == "__main__":
    sys.exit(main())
