"""Every shell line of the manual is run, on small stand-ins for its files, or is listed with its reason."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import small_box
from astropy.table import Table
from manual_pages import PAGES, ROOT, blocks, name_of
from spectroscopic import as_toml, points
from tiny_job import ONE_SAMPLE, PATIENCE_S, environment, launcher, write_job

from mpihod.cli import main

NOT_RUN = {
    "make demo": "it installs from the network. test_manual.py runs its job",
    "make test": "it runs this test",
    "make gallery": "it takes minutes, and rewrites the pages. test_manual_jobs.py runs their jobs",
    "make gallery DATA=~/data PAPERS=odin": "it rewrites a page",
    "srun --ntasks=1 --cpus-per-task=2 --time=30 --pty bash": "it needs a terminal",
    "module load python gcc gsl openmpi": "the modules are a site's own",
    "python -m venv .venv": "it only serves the next line",
    "MPICC=$(which mpicc) .venv/bin/pip install --no-cache-dir --no-binary mpi4py .": "it needs the network",
}
# In the lines and in slurm/, to suit a cluster of four CPUs.
SMALLER = {
    "--ntasks=20": "--ntasks=2 --nodes=2",
    "--mem-per-cpu=2G": "--mem-per-cpu=100",
    "--partition=short": "--partition=debug",
    "/scratch/me/": "scratch/",
    "1 2 4 8 16": "1",
    "--mocks 100": "--mocks 2",
    "max_steps = 600": "walkers = 12, max_steps = 20",
    "200000 *": "20000 *",
    'submit "${all_ranks[0]}" warm-up': "",
    "RANKS:-8": "RANKS:-1",
    "RANKS:-4": "RANKS:-1",
}
JOB = f"""
units = "Msun/h,Mpc/h"
cosmology = {as_toml(small_box.UNIVERSE)}
model = {{ fit = ["power_law"] }}
report = {{ exports = false }}
[[measurements]]
name = "a"
z = {small_box.REDSHIFT}
wp = "wp.csv"
pi_max = {small_box.PI_MAX}
"""
BRIEF = "sampler = { walkers = 16, max_steps = 20, min_ess = 1, max_r_hat = 100 }\n"


def commands_in(block):
    return [command for line in block.splitlines() if (command := line.partition("#")[0].strip())]


EXAMPLES = {
    f"{name_of(page)}-{number}": commands_in(block)
    for page in PAGES
    for number, block in enumerate(blocks(page, "sh"), 1)
    if page.name != "tutorial.md"  # test_tutorial.py runs these among that page's Python
}
TO_RUN = {name: kept for name, lines in EXAMPLES.items() if (kept := [x for x in lines if x not in NOT_RUN])}


def smaller(text):
    for large, small in SMALLER.items():
        text = text.replace(large, small)
    return text


def write_checkout(folder):
    (folder / ".venv").symlink_to(sys.prefix)
    (folder / "benchmarks").symlink_to(ROOT / "benchmarks")
    for name in ("slurm", "jobs"):
        (folder / name).mkdir()
    for script in (ROOT / "slurm").iterdir():
        (copy := folder / "slurm" / script.name).write_text(smaller(script.read_text()))
        copy.chmod(script.stat().st_mode)
    for job in (folder / "job.toml", folder / "jobs" / "video.toml"):
        job.with_name("wp.csv").write_text("rp,wp,wp_err\n0.5,250,50\n1,120,25\n3,50,10\n")
        job.write_text(JOB)


def write_simulation_job(folder):
    small_box.halo_table(log_masses=(12.2, 13.1)).write(folder / "haloes.fits")
    box = small_box.KEYS | {"file": "haloes.fits", "draws": 2}
    hod = "priors = { log_m_min = [12.4, 13], sigma_log_m = 0.15, log_m0 = 12.3, alpha = 1 }\n"
    text = JOB.replace('fit = ["power_law"]', 'theory = "simulation"')
    (folder / "job.toml").write_text(f"{BRIEF}{hod}halo_catalogue = {as_toml(box)}{text}")


def write_desi_files(folder):
    for name, count, clump in (("clustering.dat", 600, 3), ("0_clustering.ran", 36_000, 1)):
        drawn = points(count, count, clump)
        drawn = drawn[drawn["ra"] < 100]
        weights = dict.fromkeys(("WEIGHT", "WEIGHT_FKP", "WEIGHT_COMP", "WEIGHT_SYS"), np.ones(len(drawn)))
        columns = {key.upper(): drawn[key] for key in ("ra", "dec", "z")} | weights
        Table(columns).write(folder / f"LRG_NGC_{name}.fits")
    (folder / "job.toml").unlink()


def choose_units(job):
    """As the page's comment says."""
    job.write_text(BRIEF + re.sub(r'# *(units = "Msun/h)', r"\1", job.read_text()))


STAND_INS = {
    "mpihod populate": write_simulation_job,
    "mpihod calibrate": lambda folder: write_job(folder, ONE_SAMPLE | {"40000": "15000"}),
    "mpihod init LRG": write_desi_files,
}


@pytest.mark.parametrize("name", TO_RUN)
def test_an_example_runs(name, tmp_path, monkeypatch, request):
    whole, exports = "\n".join(TO_RUN[name]), []
    cluster = request.getfixturevalue("cluster") if "slurm/" in whole else None
    write_checkout(tmp_path)
    for write in (write for words, write in STAND_INS.items() if words in whole):
        write(tmp_path)
    monkeypatch.chdir(tmp_path)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    for line in map(smaller, TO_RUN[name]):
        line = re.sub(r"mpiexec -n \d+", lambda _: shlex.join(map(str, launcher(2))), line)
        shell = "bash", "-ec", "; ".join([*exports, line])
        if line.startswith("export "):
            exports.append(line)
        elif line.startswith("mpihod "):  # in this process, which has made the slow imports
            assert main(shlex.split(line)[1:]) == 0
        elif cluster:
            for job in reversed(cluster.submit(*shell, PATH=path)):
                assert cluster.finish(job) == ("COMPLETED", 0, 0)
        else:
            subprocess.run(shell, env=environment(PATH=path), check=True, timeout=PATIENCE_S)
        if line.startswith("mpihod init"):
            choose_units(tmp_path / "job.toml")
    if name == "docs/cluster.md-2":  # two ranks made this report
        assert "mpi4py" in (tmp_path / "scratch" / "video" / "methods.tex").read_text()


def test_no_example_escapes_and_every_listed_line_is_in_the_manual():
    languages = {word for page in PAGES for word in re.findall(r"```(\w+)", page.read_text())}
    assert languages <= {"sh", "toml", "python", "latex", "math", "text"}
    assert NOT_RUN.keys() <= {line for lines in EXAMPLES.values() for line in lines}
