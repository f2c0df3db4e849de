"""The commands on published data."""

import json
import tomllib
from functools import cache

import numpy as np
import pytest
from astropy.table import Table
from catalogue_forms import FORMS, zcosmos_table
from spectroscopic import as_toml
from universe import REFERENCE, REFERENCE_FOLDER

import mpihod
from mpihod.cli import main
from mpihod.io.reader import read_catalogue
from mpihod.io.settings import CatalogueSettings

ZCOSMOS_BOX = {"box": {"ra_deg": [149.617, 150.603], "dec_deg": [1.767, 2.703]}}


def test_predict_gives_the_first_reference_case(tmp_path):
    assert main(["predict", str(REFERENCE_FOLDER / "predict.toml"), "--out", str(tmp_path)]) == 0
    found, case = json.loads((tmp_path / "prediction.json").read_text()), REFERENCE["cases"][0]
    assert found["w"] == pytest.approx(np.take(case["w_limber"], [0, 4, 9]), rel=0.005)
    assert found["xi"] == pytest.approx(np.take(case["xi"], [0, 6, 11]), rel=0.01)
    assert [found[key] for key in ("n_g", "bias", "f_sat")] == pytest.approx(
        [case["n_g"], case["bias"], case["f_sat"]], rel=0.005
    )


def test_the_published_video_measurement_gives_the_published_row(shared_data, tmp_path):
    assert main(["fit", str(shared_data / "video" / "job.toml"), "--out", str(tmp_path)]) == 0
    (row,) = Table.read(tmp_path / "summary.ecsv")
    assert [row["log_m_min"], row["log_m1"], row["alpha"]] == pytest.approx([12.2, 13.4, 1.15], abs=0.1)
    assert row["f_sat"] == pytest.approx(0.115, abs=0.02)
    assert row["bias"] == pytest.approx(1.53, rel=0.05)
    table = Table.read(tmp_path / "wtheta.ecsv")
    n_g = mpihod.open_results(tmp_path).posteriors["video"].best["n_g"]
    by_hand = (
        np.sum(((table["w"] - table["w_model"]) / table["w_err"]) ** 2) + ((n_g - 1.7316e-3) / 1.5305e-4) ** 2
    )
    assert (row["chi2"], row["dof"]) == (pytest.approx(by_hand), 16)


def test_zcosmos_gives_a_converged_fit(shared_data, tmp_path):
    """Of the first of its four samples."""
    for name in ("galaxies.csv", "ultravista.ply"):
        (tmp_path / name).symlink_to(shared_data / "zcosmos" / name)
    job = tomllib.loads((shared_data / "zcosmos" / "job.toml").read_text())
    job["samples"] = [job["samples"][0] | {"log_mstar_min": 10.0}]
    (tmp_path / "job.toml").write_text("\n".join(f"{key} = {as_toml(job[key])}" for key in job))
    assert main(["fit", str(tmp_path / "job.toml"), "--out", str(tmp_path)]) == 0
    summary, run = Table.read(tmp_path / "summary.ecsv"), mpihod.open_results(tmp_path)
    assert all(summary["converged"])
    assert min(summary["ess"]) >= 1000 and max(summary["r_hat"]) < 1.02
    galaxies = Table.read(shared_data / "zcosmos" / "galaxies.csv")
    field, first = run.fields[0], run.samples[0]
    rows = galaxies[field.catalogue_rows[field.members[first].index]]
    assert len(rows) == summary["n_galaxies"][0] and 0.2 <= rows["z"].min() < rows["z"].max() < 0.5
    assert summary["log_mstar_median"][0] == pytest.approx(np.median(rows["StellarMass"]), abs=1e-3)

    from astropy.cosmology import FlatLambdaCDM

    shell_mpc3 = np.diff(FlatLambdaCDM(70, 0.3).comoving_volume([0.2, 0.5]).value)[0]
    assert summary["n_g"][0] == pytest.approx(len(rows) / (shell_mpc3 * 0.975 * 0.922 / 41_253), rel=0.002)
    assert summary["n_g_err"][0] / summary["n_g"][0] > 3 / np.sqrt(
        len(rows)
    )  # cosmic variance rules in 1 deg²


def test_kernel_and_binned_estimates_agree_on_zcosmos(shared_data):
    table = Table.read(shared_data / "zcosmos" / "galaxies.csv")
    table = table[(table["z"] >= 0.5) & (table["z"] < 0.75) & (table["StellarMass"] >= 10.5)]
    binned, kernel = (
        mpihod.measure_wtheta(
            table["RA"], table["Dec"], footprint=ZCOSMOS_BOX, theta_deg=(0.002, 0.2), estimator=one
        )
        for one in ("binned", "kernel")
    )
    assert kernel.theta_deg == pytest.approx(binned.theta_deg)
    assert np.all(np.abs(kernel.w - binned.w) < binned.w_err)


def test_zcosmos_in_every_form_gives_one_w(shared_data, tmp_path):
    @cache  # most forms keep every bit
    def w_of(ra_deg, dec_deg):
        return mpihod.measure_wtheta(
            np.array(ra_deg), np.array(dec_deg), footprint=ZCOSMOS_BOX | {"n_randoms": 8000},
            theta_deg=(0.005, 0.05), bins=4, errors="poisson", patches=1,
        ).w  # fmt: skip

    table, found = zcosmos_table(shared_data), {}
    for number, (name, save) in enumerate(FORMS.items()):
        (folder := tmp_path / str(number)).mkdir()
        catalogue = read_catalogue(
            CatalogueSettings.model_validate(save(table, folder), context={"folder": folder})
        )
        chosen = (catalogue.z >= 0.5) & (catalogue.z < 0.75) & (catalogue.log_mstar >= 10.50005)
        found[name] = w_of(tuple(catalogue.ra_deg[chosen]), tuple(catalogue.dec_deg[chosen]))
    first = next(iter(found.values()))
    assert first.min() > 0.02
    assert [name for name, w in found.items() if w != pytest.approx(first, rel=1e-6)] == []
