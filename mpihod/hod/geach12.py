"""The HOD of Geach et al. (2012, eq. 9–11), for star-forming galaxies."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.errors import InputError
from mpihod.hod.base import Hod, Parameter
from mpihod.hod.geach12_occupation import mean_centrals, mean_satellites


@dataclass(frozen=True)
class Geach12(Hod):
    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """All eight. The defaults tie and fix three of them, as the paper does."""
        from_msun = self.haloes.cosmology.log_mass_from_msun
        return (
            Parameter("log_m_c", r"\log M_\mathrm{c}", (from_msun(10), from_msun(14))),
            Parameter("sigma_log_m", r"\sigma_{\log M}", (0.02, 1.5)),
            Parameter("f_a", r"F_\mathrm{c}^A", (0.0, 1.0)),
            Parameter("f_b", r"F_\mathrm{c}^B", (0.0, 1.0)),
            Parameter("f_s", r"F_\mathrm{s}", (0.0, 1.0)),
            Parameter("log_m_min", r"\log M_\mathrm{min}", "log_m_c"),
            Parameter("delta_log_m", r"\delta_{\log M}", "sigma_log_m"),
            Parameter("alpha", r"\alpha", 1.0),
        )

    @property
    def satellites_need_central(self) -> bool:
        return False

    @property
    def satellite_amplitude(self) -> str | None:
        return "f_s"

    @property
    def is_batched(self) -> bool:
        return True

    def check(self, values: FloatArray) -> None:
        widths, factors = values[..., [1, 6]], values[..., 2:5]
        if widths.min() <= 0 or factors.min() < 0 or factors[..., :2].max() > 1:
            raise InputError(
                "geach12 needs widths above 0, f_a and f_b from 0 to 1, and f_s not negative. Mend their "
                "priors or values."
            )

    def components(self, values: FloatArray) -> tuple[Any, Any]:
        from mpihod.hod.geach12_components import Geach12Cens, Geach12Sats

        named = dict(zip(self.names, values, strict=True))
        for name in ("log_m_c", "log_m_min"):
            named[name] = np.log10(self.halotools_mass(named[name]))
        centrals, satellites = Geach12Cens(), Geach12Sats()
        for component in (centrals, satellites):
            component.param_dict.update({name: named[name] for name in component.param_dict})
        return centrals, satellites

    def central_and_rate(self, values: FloatArray, log_mass: FloatArray) -> tuple[FloatArray, FloatArray]:
        columns = values.T[:, :, np.newaxis]
        return mean_centrals(log_mass, *columns[:4]), mean_satellites(log_mass, *columns[4:])
