"""The HOD of Zu & Mandelbaum (2015): that of Leauthaud et al. (2011), with less scatter in heavier haloes.

The parameters have halotools' names and units. Haloes are of 200 times the mean density and in Msun/h,
stellar masses are in Msun/h², and the scatter is in ln M*.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpihod.core.arrays import FloatArray
from mpihod.hod.base import Parameter
from mpihod.hod.leauthaud11 import MassRelationHod, occupations_above

_LOG_PIVOT = 12.0
_PUBLISHED = (
    Parameter("smhm_m0", r"M_{\star,0}", 10**10.31),
    Parameter("smhm_m1", "M_1", 10**12.1),
    Parameter("smhm_beta", r"\beta", 0.33),
    Parameter("smhm_delta", r"\delta", 0.42),
    Parameter("smhm_gamma", r"\gamma", 1.21),
    Parameter("smhm_sigma", r"\sigma_{\ln M_\star}", 0.5),
    Parameter("smhm_sigma_slope", r"\eta", -0.04),
    Parameter("alphasat", r"\alpha_\mathrm{sat}", 1.0),
    Parameter("bsat", r"B_\mathrm{sat}", 8.98),
    Parameter("betasat", r"\beta_\mathrm{sat}", 0.9),
    Parameter("bcut", r"B_\mathrm{cut}", 0.86),
    Parameter("betacut", r"\beta_\mathrm{cut}", 0.41),
)
_AS_LEAUTHAUD = [1, 0, 2, 3, 4, 5, 8, 9, 10, 11, 7]


@dataclass(frozen=True)
class ZuMandelbaum15(MassRelationHod):
    name = "zu_mandelbaum15"
    above_zero = ("smhm_m0", "smhm_m1", "smhm_beta", "smhm_delta", "bsat")
    not_negative = ("smhm_gamma", "smhm_sigma", "bcut")

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """All are fixed, until the job frees them."""
        return _PUBLISHED

    def _above(
        self, values: FloatArray, log_mass: FloatArray, thresholds: FloatArray, step: float
    ) -> tuple[FloatArray, FloatArray]:
        in_dex = values.take(_AS_LEAUTHAUD, axis=1)
        in_dex[:, :2], in_dex[:, 5] = np.log10(in_dex[:, :2]), in_dex[:, 5] / math.log(10)
        return occupations_above(
            in_dex,
            values[:, 6] / math.log(10),
            log_mass + np.interp(log_mass, *self._to_m200m),
            thresholds + 2 * math.log10(self.haloes.cosmology.h),
            _LOG_PIVOT,
            step,
        )

    @cached_property
    def _to_m200m(self) -> tuple[FloatArray, FloatArray]:
        """Some of the job's log masses, and what to add to them for this model's."""
        log_mass = self.haloes.cosmology.log_mass_from_msun(0) + np.linspace(7, 17, 401)
        converted: FloatArray = log_mass
        if self.haloes.ingredients.mass_definition != "200m":
            converted = self.haloes.log_mass_as(log_mass, "200m")
        return log_mass, np.log10(self.halotools_mass(converted)) - log_mass
