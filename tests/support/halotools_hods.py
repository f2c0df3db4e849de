"""halotools' own components of the HODs that mpihod defines for itself, as an independent check."""

import numpy as np
from halotools.empirical_models import Leauthaud11Cens, Leauthaud11Sats, Zheng07Cens, Zheng07Sats

from mpihod.hod.adapters import invert_everywhere

LEAUTHAUD11_NAMES = (
    *("smhm_m1_0", "smhm_m0_0", "smhm_beta_0", "smhm_delta_0", "smhm_gamma_0", "scatter_model_param1"),
    *("bsat", "betasat", "bcut", "betacut", "alphasat"),
)


def zheng07(hod, values):
    log_m_min, log_m0, log_m1 = np.log10(hod.halotools_mass(values[[0, 2, 3]]))
    centrals, satellites = Zheng07Cens(), Zheng07Sats(modulate_with_cenocc=False)
    centrals.param_dict.update(logMmin=log_m_min, sigma_logM=values[1])
    satellites.param_dict.update(logM0=log_m0, logM1=log_m1, alpha=values[4])
    return centrals, satellites


def leauthaud11(hod, values, log_mstar):
    """At z = 0, where halotools applies no evolution. Its parameters hold for h = 0.72."""
    h, named = hod.haloes.cosmology.h, dict(zip(LEAUTHAUD11_NAMES, values, strict=True))
    named["smhm_m1_0"] = np.log10(hod.halotools_mass(values[0]) / 0.72)
    named["smhm_m0_0"] += 2 * np.log10(h / 0.72)
    centrals = Leauthaud11Cens(threshold=log_mstar + 2 * np.log10(h), redshift=0.0)
    invert_everywhere(centrals)
    satellites = Leauthaud11Sats(threshold=centrals.threshold, redshift=0.0, cenocc_model=centrals)
    for part in (centrals, satellites):
        part.param_dict.update({name: named[name] for name in named.keys() & part.param_dict.keys()})
    return centrals, satellites


def central_and_rate(hod, values, log_mass):
    """As `Hod.central_and_rate`. A bin of stellar mass is the difference of two thresholds."""

    def means(components):
        return np.array(
            [part.mean_occupation(prim_haloprop=hod.halotools_mass(log_mass)) for part in components]
        )

    def of_row(row):
        if len(row) == 5:
            return means(zheng07(hod, row))
        above = means(leauthaud11(hod, row, hod.log_mstar_min))
        return (
            np.maximum(above - means(leauthaud11(hod, row, hod.log_mstar_max)), 0)
            if hod.log_mstar_max
            else above
        )

    return np.stack([of_row(row) for row in values], axis=1)
