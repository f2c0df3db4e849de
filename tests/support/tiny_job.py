"""A job of three samples that runs in seconds, and ways to run it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

PATIENCE_S = 600  # only a hang takes this long
TABLES = ("summary.ecsv", "wtheta.ecsv")
OUTPUTS = (*TABLES, "results.h5")

JOB = """
units = "Msun,Mpc"
seed = 3
cosmology = { omega_m = 0.3, omega_b = 0.049, h = 0.7, sigma8 = 0.8, n_s = 0.96 }
clustering = { theta_deg = [0.003, 0.1], bins = 5, patches = 16 }
sampler = { walkers = 12, ensembles = 2, max_steps = 60, min_ess = 1, max_r_hat = 100 }
priors = { sigma_log_m = 0.3, log_m0 = 11.0, alpha = 1.0 }
model = { two_halo = "linear", projection = "limber" }
samples = [{ z = [0.4, 0.7], log_mstar_min = [10.0, 10.4] }, { name = "west", z = [0.7, 1.0] }]

[[fields]]
name = "tiny"
catalogue = "galaxies.csv"
columns = { ra = "ra", dec = "dec", z = "z", log_mstar = "mass" }
z_error = 0.0
n_randoms = 40000
box = { ra_deg = [10, 11], dec_deg = [0, 1] }
veto = ["star.reg"]
structure_is_real = true
"""
SAMPLES = ("z0.4-0.7_m10", "z0.4-0.7_m10.4", "west")

# zheng07, as a user's own halotools components. FAULT makes them misbehave in the middle of a fit.
OWN_HOD = """
import os, signal, time
from pathlib import Path
import numpy as np
from halotools.empirical_models import OccupationComponent
from scipy.special import erf

calls = 0

def misbehave():
    global calls
    calls += 1
    fault, _, rank = os.environ.get("FAULT", "").partition(" on rank ")
    if not fault or calls < 400 or rank != os.environ.get("PMI_RANK", "0"):
        return
    Path(__file__).with_name("misbehaving").touch()
    if fault == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    while fault == "hold" and not Path(__file__).with_name("release").exists():
        time.sleep(0.05)

class Cens(OccupationComponent):
    def __init__(self):
        super().__init__(gal_type="centrals", threshold=0, upper_occupation_bound=1.0)
        self.param_dict = {"log_m_min": 12.0, "sigma_log_m": 0.3}

    def mean_occupation(self, **kwargs):
        misbehave()
        p = self.param_dict
        return 0.5 * (1 + erf((np.log10(kwargs["prim_haloprop"]) - p["log_m_min"]) / p["sigma_log_m"]))

class Sats(OccupationComponent):
    def __init__(self):
        super().__init__(gal_type="satellites", threshold=0, upper_occupation_bound=float("inf"))
        self.param_dict = {"log_m0": 12.0, "log_m1": 13.2, "alpha": 1.0}

    def mean_occupation(self, **kwargs):
        p = self.param_dict
        return (np.maximum(kwargs["prim_haloprop"] - 10 ** p["log_m0"], 0) / 10 ** p["log_m1"]) ** p["alpha"]
"""
USE_OWN_HOD = {
    "model = { ": 'model = { hod = { centrals = "own_hod:Cens", satellites = "own_hod:Sats", '
    'satellites_need_central = true, mass_unit = "Msun" }, '
}
FLAT_PRIORS = {"alpha = 1.0": "alpha = 1.0, log_m_min = [11.2, 12.8], log_m1 = [12.8, 15]"}
ONE_SAMPLE = {"{ z = [0.4, 0.7], log_mstar_min = [10.0, 10.4] }, ": ""}
POOLED = {"min_ess = 1,": "min_ess = 1, pool = true,"}


def clumped_galaxies():
    """Rows of RA, Dec, z and log mass. The last sample lies in the west, so that it has empty patches."""
    rng = np.random.default_rng(5)
    centres = rng.uniform([10, 0, 0.4], [11, 1, 1.0], (5000, 3))
    # Loose groups stand in for the two-halo term, without which no HOD could be fitted.
    centres[:2000] = np.repeat(centres[:500], 4, axis=0)
    centres[:2000, :2] = [10, 0] + (centres[:2000, :2] + rng.normal(0, 0.025, (2000, 2))) % 1
    centres = centres[(centres[:, 2] < 0.7) | (centres[:, 0] < 10.7)]
    galaxies = np.repeat(centres, 1 + rng.poisson(0.25, len(centres)), axis=0)
    galaxies[:, :2] += rng.normal(size=(len(galaxies), 2)) * 10 ** rng.uniform(-2.7, -1.5, (len(galaxies), 1))
    return np.column_stack([galaxies, rng.uniform(10, 11, len(galaxies))])


def write_job(folder, changes=None):
    folder.mkdir(parents=True, exist_ok=True)
    np.savetxt(folder / "galaxies.csv", clumped_galaxies(), "%.6f", ",", header="ra,dec,z,mass", comments="")
    (folder / "star.reg").write_text('fk5\ncircle(10.5,0.5,60")\n')
    (folder / "own_hod.py").write_text(OWN_HOD)
    text = JOB
    for old, new in (changes or {}).items():
        assert old in text
        text = text.replace(old, new)
    (folder / "job.toml").write_text(text)
    return folder / "job.toml"


def contents(folder, names=OUTPUTS):
    return {name: (folder / name).read_bytes() for name in names}


def environment(**extra):
    """That of the tests, less any trace of a cluster that they run on. MPI keeps to shared memory."""
    outside = ("SLURM", "SBATCH", "SRUN", "SQUEUE", "SCANCEL", "PMI", "OMPI")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(outside)}
    return kept | {"UCX_TLS": "self,sm", "PYTHONPATH": str(Path(__file__).parents[2])} | extra


def launcher(ranks):
    mpiexec = Path(sys.executable).with_name("mpiexec")
    if ranks > 1 and not mpiexec.exists():
        pytest.skip("needs the mpich extra")
    return [mpiexec, "-launcher", "fork", "-hosts", "127.0.0.1", "-n", str(ranks)] if ranks > 1 else []


@contextmanager
def started(*arguments, ranks=1, program=("-m", "mpihod"), **variables):
    def heed_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        [*launcher(ranks), sys.executable, *program, *arguments],
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=heed_ctrl_c,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def outcome(process):
    output, _ = process.communicate(timeout=PATIENCE_S)
    return process.returncode, output


def run(*arguments, **options):
    with started(*arguments, **options) as process:
        return outcome(process)


def wait_for(condition, process=None, every_s=0.002):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert process is None or process.poll() is None, outcome(process)
        assert time.monotonic() < deadline
        time.sleep(every_s)
