"""Compile the inner loops at installation, by running small jobs, so that a first fit need not wait."""

import io
import logging
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from mpihod.parallel.world import World
from mpihod.pipeline.running import run_mock, run_stages

_SURVEY = """
units = "Msun,Mpc"
cosmology = "Planck18"
samples = [{ z = [0.5, 0.6], log_mstar_min = [10.2, 10.5] }]
sampler = { max_steps = 30 }

[[fields]]
box = { ra_deg = [0, 1], dec_deg = [0, 1] }
z_error = 0
"""
_MOCK = """
[mock]
hod = "leauthaud11"
z = [0.5, 0.6]
log_mstar_min = 10.1
"""
_CATALOGUE = """
catalogue = "galaxies.fits"
columns = { z = "z", log_mstar = "log_mstar" }
structure_is_real = true
"""
_FITS = (
    """
[clustering]
theta_deg = [0.003, 0.3]
bins = 6
""",
    """
[clustering]
statistics = ["wp"]
rp = [0.2, 8]
pi_max = 30
bins = 5

[model]
hod = "leauthaud11"
joint = true
""",
)


def compile_loops() -> str:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name, redirect_stdout(io.StringIO()):
        (job := Path(name, "job.toml")).write_text(_SURVEY + _MOCK)
        run_mock(job, Path(name, "drawn"), World())
        next(Path(name).glob("drawn/mock/*/catalogue.fits")).rename(job.with_name("galaxies.fits"))
        for fit in _FITS:
            job.write_text(_SURVEY + _CATALOGUE + fit)
            run_stages(job, Path(name, "fitted"), "fit", World())
    logging.disable(logging.NOTSET)
    return "The inner loops are compiled."
