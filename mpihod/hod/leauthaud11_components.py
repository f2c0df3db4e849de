"""halotools' components for Leauthaud et al. (2011). They stand apart because halotools is slow to import."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from halotools.empirical_models import Leauthaud11Cens, Leauthaud11Sats, OccupationComponent
from halotools.empirical_models.occupation_models.leauthaud11_components import L11_LGH, Leauthaud11SmHm

from mpihod.arrays import FloatArray
from mpihod.hod.stellar_mass import invert


class _InvertedEverywhere(Leauthaud11SmHm):
    """The relation at z = 0. halotools inverts it with a spline, and extrapolates that below 10^8.5 Msun/h²."""

    def mean_stellar_mass(self, **arguments: Any) -> FloatArray:
        mass = (
            arguments["table"][self.prim_haloprop_key] if "table" in arguments else arguments["prim_haloprop"]
        )
        log_m1, log_m0, beta, delta, gamma = (
            self.param_dict[f"smhm_{name}_0"] for name in ("m1", "m0", "beta", "delta", "gamma")
        )
        y = np.log10(np.array(mass, dtype=float, ndmin=1)) - L11_LGH - log_m1
        return 10.0 ** (log_m0 + 2 * L11_LGH + invert(y, beta, delta, gamma, -np.inf, np.inf))


class _Between(OccupationComponent):
    """The galaxies above one threshold but not above another."""

    def __init__(self, lower: Any, upper: Any) -> None:
        super().__init__(
            gal_type=lower.gal_type,
            threshold=lower.threshold,
            upper_occupation_bound=lower._upper_occupation_bound,
            prim_haloprop_key=lower.prim_haloprop_key,
        )
        self.lower, self.upper = lower, upper

    def mean_occupation(self, **arguments: Any) -> FloatArray:
        return np.maximum(
            self.lower.mean_occupation(**arguments) - self.upper.mean_occupation(**arguments), 0
        )


def components_between(thresholds: FloatArray, parameters: Mapping[str, float]) -> tuple[Any, Any]:
    """Centrals and satellites above one threshold, or between two, for parameters that need no evolving."""
    pairs = []
    for threshold in thresholds:
        centrals = Leauthaud11Cens(threshold=threshold, redshift=0.0)
        centrals.smhm_model = _InvertedEverywhere(prim_haloprop_key=centrals.prim_haloprop_key)
        satellites = Leauthaud11Sats(threshold=threshold, redshift=0.0, cenocc_model=centrals)
        for part in (centrals, satellites):
            part.param_dict.update({name: parameters[name] for name in parameters.keys() & part.param_dict})
        pairs.append((centrals, satellites))
    if len(pairs) == 1:
        return pairs[0]
    return _Between(pairs[0][0], pairs[1][0]), _Between(pairs[0][1], pairs[1][1])
