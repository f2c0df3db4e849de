import json
from dataclasses import replace

import numpy as np
import pytest
from astropy import units as u
from astropy.cosmology import WMAP9, FlatLambdaCDM, FlatwCDM, LambdaCDM, Planck18
from pytest import approx
from simulations import read_cases
from universe import TYPICAL_HOD, WITH_H, WITHOUT_H

import mpihod
from mpihod import Cosmology, InputError, RedshiftDistribution
from mpihod.config.reading import read_job
from mpihod.pipeline.commands.predicting import write_prediction
from mpihod.pipeline.plan import cosmology_of

RP = np.array([0.1, 1.0, 10.0])
STATISTICS = ("xi", "w", "wp", "delta_sigma")


@pytest.fixture(scope="module")
def model():
    nz = RedshiftDistribution.flat(0.48, 0.52)
    return mpihod.build_model(WITH_H, nz=nz, theta_deg=[0.002, 0.5], r=RP, rp=RP, pi_max=60)


def test_arrays_of_parameters_give_what_each_gives_alone(model):
    log_m_min, alpha = np.linspace(11.5, 13, 100)[:, None], [0.9, 1.2]
    grid = model(TYPICAL_HOD | {"log_m_min": log_m_min, "alpha": alpha, "log_m_point": 11})
    assert grid.wp.shape == (100, 2, 3) and grid.r0.shape == (100, 2)
    for row, column in ((0, 0), (80, 1)):
        alone = model(
            TYPICAL_HOD | {"log_m_min": log_m_min[row, 0], "alpha": alpha[column], "log_m_point": 11}
        )
        assert isinstance(alone.n_g, float) and isinstance(alone.r0, float)
        for name in (*STATISTICS, "n_g", "bias", "f_sat", "log_m_eff", "r0"):
            assert getattr(grid, name)[row, column] == approx(getattr(alone, name), rel=1e-12)


@pytest.mark.parametrize("name", STATISTICS)
def test_one_halo_rules_close_in_and_two_haloes_far_out(model, name):
    total, one, two = (getattr(model(TYPICAL_HOD), name + term) for term in ("", "_one_halo", "_two_halo"))
    assert one + two == approx(total)
    assert one[0] > 0.8 * total[0] and two[-1] > 0.7 * total[-1]


def test_a_set_with_no_galaxies_does_not_stop_the_others(model):
    found = model(TYPICAL_HOD | {"log_m_min": [12.2, 25]})
    assert (
        found.n_g[1] == 0 and np.isnan([found.r0[1], *found.wp[1]]).all() and np.isfinite(found.wp[0]).all()
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"alpha": [1, 1.1], "log_m1": [13, 13.1, 13.2]}, "arrays of one shape"),
        ({"alpha": "steep"}, "as a number"),
        ({"alpha": [1, np.nan]}, "alpha has a missing value"),
        ({"log_m_min": 25}, "no halo holds a galaxy"),
        ({"f_off": 30}, "f_off must lie between 0 and 1"),
        ({"log_m_point": 1e11}, "log_m_point must lie between"),
    ],
)
def test_impossible_parameters_are_named(model, changes, message):
    with pytest.raises(InputError, match=message):
        model(TYPICAL_HOD | changes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"pi_max": 60}, "needs rp"), ({"rp": [100] * u.kpc}, "plain numbers"), ({"rp": [0]}, "rp must lie")],
)
def test_impossible_scales_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        mpihod.build_model(WITH_H, z=0.5, **settings)


def test_the_units_change_wp_and_lensing_by_factors_of_h():
    h, given = WITH_H.h, TYPICAL_HOD | {"log_m_point": 11.5, "f_off": 0.5}
    in_h = {name: value + np.log10(h) * name.startswith("log_m") for name, value in given.items()}
    plain = mpihod.predict(WITHOUT_H, given, z=0.5, rp=RP, pi_max=60)
    scaled = mpihod.predict(WITH_H, in_h, z=0.5, rp=RP * h, pi_max=60 * h)
    assert scaled.wp == approx(plain.wp * h, rel=1e-4)
    assert scaled.delta_sigma == approx(plain.delta_sigma / h, rel=1e-4)


def test_a_job_predicts_wp_and_lensing(tmp_path):
    case = read_cases("nbody.json")[0]
    cosmology, parameters = (
        ", ".join(f"{name} = {value}" for name, value in case[key].items())
        for key in ("cosmology", "parameters")
    )
    (tmp_path / "job.toml").write_text(
        f'units = "Msun/h,Mpc/h"\ncosmology = {{ {cosmology} }}\n[predict]\nz = {case["z"]}\n'
        f"parameters = {{ {parameters} }}\nrp = {case['rp']}\npi_max = {case['pi_max']}\n"
    )
    found = json.loads(write_prediction(tmp_path / "job.toml", tmp_path).read_text())
    assert found["wp"] == approx(case["wp"], rel=0.06)
    assert found["delta_sigma"] == approx(case["delta_sigma"], rel=0.08)


def test_a_job_names_its_cosmology_and_reaches_redshift_15(tmp_path):
    text = 'units = "Msun,Mpc"\ncosmology = "{}"\n[predict]\nz = 15\nrp = [0.1, 1]\npi_max = 40\n'
    text += "parameters = {{ log_m_min = 9, sigma_log_m = 0.3, log_m0 = 9, log_m1 = 10, alpha = 1 }}"
    (job := tmp_path / "job.toml").write_text(text.format("Planck18"))
    # Planck Collaboration (2020), Table 2, with BAO.
    assert cosmology_of(read_job(job)).omega_m == approx(0.3111, abs=1e-4)
    assert replace(cosmology_of(read_job(job)), omega_m=0.3) == Cosmology(
        0.3, 0.04897, 0.6766, 0.8102, 0.9665, "Msun,Mpc"
    )
    found = json.loads(write_prediction(job, tmp_path).read_text())
    assert min(found["wp"] + found["delta_sigma"]) > 0
    job.write_text(text.format("planck2018"))
    with pytest.raises(InputError, match="Did you mean 'Planck18'"):
        read_job(job)


@pytest.mark.parametrize("peer", [Planck18, WMAP9], ids=["Planck18", "WMAP9"])
def test_distances_are_astropys(peer):
    z = np.array([0.1, 1, 15])
    assert Cosmology.from_astropy(peer).comoving_distance(z) == approx(
        peer.comoving_distance(z).value, rel=1e-3
    )
    assert mpihod.build_model(peer, z=1).theory.cosmology == Cosmology.from_astropy(peer.name)


@pytest.mark.parametrize(
    ("peer", "message"),
    [
        (FlatLambdaCDM(70, 0.3), "lacks"),
        (LambdaCDM(70, 0.3, 0.6), "flat"),
        (FlatwCDM(70, 0.3, w0=-0.9), "flat"),
    ],
)
def test_a_cosmology_that_the_model_cannot_hold_is_refused(peer, message):
    with pytest.raises(InputError, match=message):
        mpihod.build_model(peer, z=1)
