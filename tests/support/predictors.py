"""The statistics' own predictors at given points, as a fit builds them."""

import numpy as np

from mpihod.hod.zheng07 import Zheng07
from mpihod.statistics.data_vector import Block
from mpihod.statistics.kinds import statistic_named
from mpihod.statistics.window import published_window
from mpihod.survey.tracer import Tracer
from mpihod.theory.analytic.theory import AnalyticTheory
from mpihod.theory.nuisances import NUISANCES
from mpihod.theory.protocol import Galaxies
from mpihod.theory.settings import TheorySettings


def theory_of(cosmology, **settings):
    return AnalyticTheory(cosmology, TheorySettings(**settings))


def tracer_at(z):
    return Tracer(name="sample", z=z, z_is_given=True)


def tracer_across(nz, z_range=None):
    return Tracer(name="sample", nz=nz, z=nz.median, z_range=z_range)


def block_of(statistic, scales, lo=None, hi=None, pi_max=60.0):
    scales = np.array(scales, dtype=float)
    lo, hi = (scales if end is None else end for end in (lo, hi))
    return Block(
        statistic=statistic, tracers=("sample",), scales=scales, scales_lo=lo, scales_hi=hi, values=scales,
        covariance=np.eye(len(scales)), window=published_window(scales, lo, hi), pi_max=pi_max,
    )  # fmt: skip


def predictor_of(theory, tracers, statistic, scales=(1.0,), **block):
    return statistic_named(statistic).predictor(block_of(statistic, scales, **block), tracers, theory)


def galaxies_of(theory, parameters, hod=None, **nuisance):
    """On the longest grid, which is today's."""
    hod = hod or Zheng07(theory.haloes(0.0))
    values = np.atleast_2d(hod.values_from(parameters, "test"))
    nuisance = {name: np.broadcast_to(value, len(values)) for name, value in nuisance.items()}
    return Galaxies.of(
        hod,
        values,
        theory.model(0.0).log_mass,
        {key: nuisance[key.name] for key in NUISANCES if key.name in nuisance},
    )
