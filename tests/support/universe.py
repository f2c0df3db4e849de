"""What the tests of the model and of the fit share."""

import json
from pathlib import Path

from mpihod.cosmology.universe import Cosmology

REFERENCE_FOLDER = Path(__file__).parents[1] / "reference"
REFERENCE = json.loads((REFERENCE_FOLDER / "halo_model.json").read_text())
WITH_H = Cosmology(**REFERENCE["cosmology"], units="Msun/h,Mpc/h")
WITHOUT_H = Cosmology(**REFERENCE["cosmology"], units="Msun,Mpc")
TYPICAL_HOD = {"log_m_min": 12.2, "sigma_log_m": 0.4, "log_m0": 12.0, "log_m1": 13.4, "alpha": 1.1}
