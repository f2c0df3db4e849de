"""Each error of n(z), against a direct projection with the changed n(z) and the real halo model."""

from dataclasses import replace

import numpy as np
import pytest
from predictors import block_of, galaxies_of, theory_of
from universe import TYPICAL_HOD, WITHOUT_H

from mpihod.statistics.kinds import statistic_named
from mpihod.statistics.window import published_window
from mpihod.survey.nz import RedshiftDistribution
from mpihod.survey.tracer import Tracer
from mpihod.theory.nuisances import NzShift, NzStretch

THEORY = theory_of(WITHOUT_H, two_halo="linear")
THETA_DEG, PAIR_DEG = np.geomspace(0.002, 0.2, 5), np.linspace(0.005, 0.7, 60)
BROAD, NEXT = RedshiftDistribution.gaussian(0.9, 0.1, 0.35), RedshiftDistribution.gaussian(1.1, 0.1, 0.35)
THIN = RedshiftDistribution.flat(0.89, 0.91)


def tracer_of(nz, shift=0.0, stretch=1.0, z_range=None):
    moved = RedshiftDistribution.normalised(nz.median + shift + stretch * (nz.z - nz.median), nz.density)
    return Tracer(name="sample", nz=moved, z=moved.median, n_g=2e-3, z_range=z_range)


def w_of(tracers, galaxies, theory=THEORY):
    """The points as measured in a field half a degree wide, and then its integral constraint."""
    window = published_window(THETA_DEG, THETA_DEG, THETA_DEG, PAIR_DEG, PAIR_DEG * (0.71 - PAIR_DEG) ** 2)
    block = replace(block_of("wtheta", THETA_DEG), window=window)
    return np.sum(statistic_named("wtheta").predictor(block, tracers, theory).terms(galaxies), axis=0)[0]


def moved(shift=0.0, stretch=1.0, reach=0.1):
    """Within priors that are wider, so that the table is interpolated."""
    nuisance = {
        NzShift((-reach, reach)): np.array([shift]),
        NzStretch((0.6, 1.7)): np.array([stretch]),
    }
    return galaxies_of(THEORY, TYPICAL_HOD)._replace(nuisance=nuisance)


@pytest.mark.parametrize(("shift", "stretch"), [(0.06, 1.0), (0.0, 1.25), (-0.04, 0.8)])
def test_a_shift_and_a_stretch_give_the_w_of_the_moved_redshifts(shift, stretch):
    bare = [galaxies_of(THEORY, TYPICAL_HOD)]
    direct, given = (w_of([tracer_of(BROAD, *move)], bare) for move in ((shift, stretch), ()))
    assert given != pytest.approx(direct, rel=0.03)
    assert w_of([tracer_of(BROAD)], [moved(shift, stretch)]) == pytest.approx(direct, rel=0.0072)


def test_the_stretch_of_a_thin_slice_is_not_limbers():
    in_real_space = theory_of(WITHOUT_H, two_halo="linear", redshift_space=False)
    bare = [galaxies_of(THEORY, TYPICAL_HOD)]
    direct, given = (w_of([tracer_of(THIN, 0.0, stretch)], bare, in_real_space) for stretch in (1.5, 1.0))
    assert given / 1.5 != pytest.approx(direct, rel=0.05)
    tabulated = w_of([tracer_of(THIN)], [moved(0.0, 1.5, reach=0.0)], in_real_space)
    assert tabulated == pytest.approx(direct, rel=0.01)


def test_a_cross_correlation_follows_the_overlap_of_both_moved_samples():
    moves, bare = [(0.03, 1.2), (-0.02, 0.9)], [galaxies_of(THEORY, TYPICAL_HOD) for _ in range(2)]
    tracers = [tracer_of(BROAD), tracer_of(NEXT)]
    direct = w_of([tracer_of(nz, *move) for nz, move in zip((BROAD, NEXT), moves, strict=True)], bare)
    assert np.all(direct > 1.3 * w_of(tracers, bare))
    assert w_of(tracers, [moved(*move) for move in moves]) == pytest.approx(direct, rel=0.02)


def test_outliers_give_the_w_of_an_nz_with_wide_wings():
    z = np.linspace(0.2, 2.0, 901)
    wings = (z > 1.3) / 0.7
    leaky = tracer_of(RedshiftDistribution.normalised(z, 0.9 * BROAD(z) + 0.1 * wings))
    direct = w_of([leaky], [galaxies_of(THEORY, TYPICAL_HOD)])
    with_outliers = galaxies_of(THEORY, TYPICAL_HOD, outlier_fraction=0.1)
    assert w_of([tracer_of(BROAD)], [with_outliers]) == pytest.approx(direct, rel=0.02)


def test_only_a_shift_changes_the_count():
    def density(tracer, galaxies):
        return (
            statistic_named("abundance")
            .predictor(block_of("abundance", [1.0]), [tracer], THEORY)([galaxies])
            .item()
        )

    stated, true, bare = (0.3, 0.5), (0.33, 0.53), galaxies_of(THEORY, TYPICAL_HOD)
    nz = RedshiftDistribution.flat(*stated)
    tracer, volumes = (
        tracer_of(nz, z_range=stated),
        [WITHOUT_H.shell_volume(*ends, 1) for ends in (true, stated)],
    )
    count = density(tracer_of(nz, 0.03, z_range=true), bare) * volumes[0]
    assert count / volumes[1] > 1.08 * density(tracer, bare)
    assert density(tracer, moved(0.03)) == pytest.approx(count / volumes[1], rel=0.005)
    for galaxies in (moved(0.0, 1.3), galaxies_of(THEORY, TYPICAL_HOD, outlier_fraction=0.1)):
        assert density(tracer, galaxies) == pytest.approx(density(tracer, bare), rel=1e-4)
