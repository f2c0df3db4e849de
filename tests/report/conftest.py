"""Small runs of several kinds, through the real pipeline."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from mpihod.analysis.findings import Findings
from mpihod.cli import main
from mpihod.config.reading import read_job
from mpihod.config.schema import Job
from mpihod.pipeline.publishing import findings_of
from mpihod.results.file import open_results

COMMON = """
cosmology = { omega_m = 0.3, omega_b = 0.049, h = 0.7, sigma8 = 0.8, n_s = 0.96 }
sampler = { walkers = 24, max_steps = 60, min_ess = 1, max_r_hat = 100 }
"""
MOCK = """
[mock]
hod = "leauthaud11"
z = [0.5, 0.7]
log_mstar_min = 9.5

[[fields]]
name = 'NAME'
z_error = 0.0
n_randoms = 30000
box = { ra_deg = [359.6, 0.4], dec_deg = [-30.3, -29.7] }
"""
JOBS = {
    "thresholds": """
units = "Msun/h,Mpc/h"
clustering = { theta_deg = [0.003, 0.1], bins = 4, patches = 32, estimator = "kernel" }
model = { two_halo = "linear", theta_deg = [0.001, 0.06], joint = true, systematics = ["mass_function"] }
priors = { alpha = 1.0 }
samples = [{ name = 'NAME', z = [0.5, 0.7], log_mstar_min = [9.9, 10.4] }]
report = { comparisons = [{ file = "others.csv", name = 'NAME', units = "Msun,Mpc" }] }
"""
    + MOCK,
    "joint_bins": """
units = "Msun,Mpc"
clustering = { theta_deg = [0.003, 0.1], bins = 4, patches = 32 }
model = { hod = "leauthaud11", joint = true, two_halo = "linear", projection = "limber" }
priors = { beta_shmr = 0.4, delta_shmr = 0.5, sigma_log_mstar = 0.2, beta_sat = 0.86 }
samples = [{ z = [0.5, 0.7], log_mstar_bins = [9.6, 10.5, 12] }]
"""
    + MOCK,
    "spectroscopic": """
units = "Msun/h,Mpc/h"
clustering = { statistics = ["wp"], rp = [0.3, 5], pi_max = 20, bins = 3, patches = 32 }
model = { two_halo = "linear", redshift_space = false, fit = ["hod", "power_law"] }
priors = { alpha = 1.0, log_m0 = 11.0 }
samples = [
    { name = 'NAME', z = [0.5, 0.7], log_mstar_min = 9.9 },
    { z = [0.5, 0.7], log_mstar_min = 10.4, delta_sigma = "lensing.csv" },
]
cross = [{ samples = ['NAME', "z0.5-0.7_m10.4"] }]
report = { style = "dark_background", corner_plots = false }
"""
    + MOCK,
    "published": """
units = "Msun,Mpc"
model = { hod = "geach12", two_halo = "linear", projection = "limber" }
priors = { f_a = 0.0, f_b = 0.5, f_s = 0.3, sigma_log_m = 0.4 }
measurements = [{ name = 'NAME', wtheta = "w.csv", nz = { z = 1.0, sigma = 0.1 } }]
[halo_catalogue]
file = "haloes.csv"
box_size = 60
units = "Msun,Mpc"
mass_definition = "200m"
draws = 2
""",
}


@dataclass(frozen=True)
class Run:
    folder: Path
    job: Job
    findings: Findings


def run_job(folder, text, name, command="run"):
    folder.mkdir(exist_ok=True)
    (folder / "others.csv").write_text(
        "z,log_mstar,log_m_min,log_m_min_err,log_m1,bias,log_m_peak\n0.6,10.2,11.9,0.1,13.1,1.2,12.2\n0.6,10.7,12.3,,,1.4,\n"
    )
    (folder / "w.csv").write_text(
        "theta_deg,w,w_err\n0.002,0.9,0.3\n0.006,0.3,0.1\n0.03,0.1,0.04\n0.2,-0.01,0.02\n"
    )
    (folder / "lensing.csv").write_text("rp,delta_sigma,delta_sigma_err\n0.1,20,8\n0.5,5,2\n2,1.5,0.8\n")
    rng = np.random.default_rng(1)
    haloes = np.column_stack([rng.uniform(0, 60, (8000, 3)), 11 + rng.exponential(0.4, 8000)])
    np.savetxt(folder / "haloes.csv", haloes, "%.4f", ",", header="x,y,z,mass", comments="")
    (folder / "job.toml").write_text((COMMON + text).replace("NAME", name))
    assert main([command, str(folder / "job.toml"), "--out", str(folder / "out")]) == 0
    job = read_job(folder / "job.toml")
    return Run(folder / "out", job, findings_of(job, open_results(folder / "out")))


@pytest.fixture(scope="session")
def awkward_name():
    return r"<b>a_b$ & 50%\x</b>$#é"


@pytest.fixture(scope="session")
def thresholds(tmp_path_factory, awkward_name):
    return run_job(tmp_path_factory.mktemp("thresholds"), JOBS["thresholds"], awkward_name)


@pytest.fixture(scope="session")
def joint_bins(tmp_path_factory):
    return run_job(tmp_path_factory.mktemp("joint_bins"), JOBS["joint_bins"], "field")


@pytest.fixture(scope="session")
def spectroscopic(tmp_path_factory):
    return run_job(tmp_path_factory.mktemp("spectroscopic"), JOBS["spectroscopic"], "Lyα 星系")


@pytest.fixture(scope="session")
def published(tmp_path_factory, awkward_name):
    return run_job(tmp_path_factory.mktemp("published"), JOBS["published"], awkward_name)
