import numpy as np
import pytest
from astropy.table import Table
from pydantic import ValidationError
from scipy.integrate import cumulative_trapezoid
from scipy.stats import kstest

from mpihod.core.errors import InputError
from mpihod.cosmology.universe import Cosmology, HaloPopulation
from mpihod.io.pdfs import read_pdfs
from mpihod.io.reader import read_catalogue
from mpihod.mocks.field import mock_field_keys, write_mock_field
from mpihod.mocks.population import mock_truth
from mpihod.mocks.settings import MockSettings
from mpihod.survey.footprint import MaskedFootprint
from mpihod.survey.randoms.own import read_footprint
from mpihod.survey.settings import Box, FieldSettings

BOX = Box(ra_deg=(359.5, 0.5), dec_deg=(-5, -4))
ZHENG = {"log_m_min": 12.2, "sigma_log_m": 0.4, "log_m0": 12.0, "log_m1": 13.4, "alpha": 1.1}
DEEP = MockSettings(
    hod="leauthaud11",
    parameters={"log_m_knee": [12.7, 12.5]},
    z=[0.8, 1.3, 1.9],
    log_mstar_min=9.5,
    photometry={"ks_max": 23.5, "stars_per_deg2": 2000},
    pdfs=True,
    star_mask_fraction=0.03,
)
EMITTERS = MockSettings(
    hod="geach12",
    parameters={"log_m_c": 12.6, "sigma_log_m": 0.62, "f_a": 0, "f_b": 0.5, "f_s": 0.3},
    nz={"z": 2.233, "sigma": 0.0126, "half_width": 0.015},
    flux={"limit": 5e-17},
    star_mask_fraction=0.01,
    groups=[
        {"ra_deg": 0, "dec_deg": -4.5, "members": 40, "radius_arcmin": 1},
        {"ra_deg": 150, "dec_deg": 2, "members": 40, "radius_arcmin": 1},
    ],
)


def write(settings, haloes_at, folder, z_error=0.0, seed=1):
    return write_mock_field(
        settings, haloes_at, MaskedFootprint(BOX), z_error, np.random.default_rng(seed), folder
    )


@pytest.fixture(scope="module")
def deep(haloes_at, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    table = Table.read(write(DEEP, haloes_at, folder, 0.03).catalogue)
    return table, FieldSettings(box=BOX, **mock_field_keys(DEEP, folder))


def test_the_field_keys_read_the_files_and_the_mask_is_empty(deep):
    table, field = deep
    catalogue, footprint = read_catalogue(field), read_footprint(field, ("ra", "dec"))
    assert np.array_equal(catalogue.log_mstar, table["log_mstar"])
    assert footprint.contains(catalogue.ra_deg, catalogue.dec_deg).mean() > 0.9999
    assert 1 - footprint.area_deg2 / BOX.area_deg2 == pytest.approx(0.03, abs=0.003)


def test_pdfs_are_calibrated(haloes_at, tmp_path):
    # Mostly unclustered objects, since the Kolmogorov-Smirnov test takes them to be independent.
    settings = DEEP.model_copy(update={"contamination": 0.9, "completeness": 0.3, "star_mask_fraction": 0})
    table = Table.read(write(settings, haloes_at, tmp_path, 0.03).catalogue)
    field = FieldSettings(box=BOX, **mock_field_keys(settings, tmp_path))
    pit = np.empty(len(table))
    for chunk in read_pdfs(field, read_catalogue(field)):
        cdfs = cumulative_trapezoid(chunk.density, chunk.z, initial=0)
        z_true = np.array(table["z_true"])[chunk.index]
        pit[chunk.index] = [np.interp(z, chunk.z, cdf) for z, cdf in zip(z_true, cdfs, strict=True)]
    galaxies = table["is_star"] == 0
    assert kstest(pit[galaxies], "uniform").statistic < 0.008
    # Beyond the parent's ends, a bare Gaussian would put the truth far out in one tail.
    for beyond in (table["z"] < 0.8, table["z"] > 1.9):
        assert pit[galaxies & beyond].mean() == pytest.approx(0.5, abs=0.06)


def test_the_stellar_locus_parts_stars_from_galaxies(deep):
    table, _ = deep
    x = table["g"] - table["i"]
    locus = np.select([x < 0.4, x < 1.9], [-0.58, -0.88 + 0.82 * x - 0.21 * x**2], -0.08)
    looks_stellar, is_star = table["J"] - table["Ks"] < 0.12 + locus, table["is_star"] == 1
    assert is_star.sum() == pytest.approx(2000 * 0.97, rel=0.1)
    assert looks_stellar[is_star].mean() > 0.99 and looks_stellar[~is_star].mean() < 0.001
    assert table["Ks"].max() < 23.5


@pytest.mark.parametrize("threshold", [10.12, 10.6])
def test_any_threshold_has_its_true_density_and_satellite_fraction(deep, haloes_at, threshold):
    table, field = deep
    sample = table[(table["log_mstar"] >= threshold) & (table["is_star"] == 0)]
    truth = mock_truth(DEEP, haloes_at, None, threshold)
    volume = haloes_at(1).cosmology.shell_volume(0.8, 1.9, 0.97 * BOX.area_deg2)
    assert len(sample) / volume == pytest.approx(truth["n_g"], rel=0.15)  # cosmic variance is 6%
    assert 1 - sample["is_central"].mean() == pytest.approx(truth["f_sat"], rel=0.15)


def test_truth_names_only_what_the_sample_has(haloes_at):
    assert mock_truth(DEEP, haloes_at, (0.9, 1.2), 10.0)["log_m_knee"] == 12.7
    assert "log_m_knee" not in mock_truth(DEEP, haloes_at, (1.2, 1.4), 10.0)
    assert mock_truth(DEEP, haloes_at, (3, 4), 10.0) == mock_truth(DEEP, haloes_at, None, 9.0) == {}
    assert mock_truth(MockSettings(parameters=ZHENG, z=[1, 1.25]), haloes_at).items() > ZHENG.items()


def test_truth_of_the_hizels_hod_is_as_published():
    cosmology = Cosmology(0.27, 0.045, 0.7, 0.8, 0.96, "Msun/h,Mpc/h")
    truth = mock_truth(EMITTERS, lambda z: HaloPopulation(cosmology, z))
    assert (truth["bias"], truth["log_m_eff"]) == pytest.approx((2.4, 12.1), abs=0.05)


def test_emitters_have_fluxes_and_the_group_in_their_field(haloes_at, tmp_path):
    table = Table.read(write(EMITTERS, haloes_at, tmp_path).catalogue)
    planted = table[table["log_m_halo"] == 0]
    assert 35 <= len(planted) <= 40
    assert np.hypot((planted["ra"] + 180) % 360 - 180, planted["dec"] + 4.5).max() < 1.01 / 60
    assert kstest((5e-17 / table["flux"]) ** 2, "uniform").pvalue > 0.01


def test_a_seed_fixes_the_files_to_the_byte(haloes_at, tmp_path):
    def contents(name, seed):
        files = write(EMITTERS, haloes_at, tmp_path / name, seed=seed)
        return files.catalogue.read_bytes(), files.star_mask.read_bytes()

    first = contents("a", 1)
    assert first == contents("b", 1) != contents("c", 2)
    assert b"DATE" not in first[0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "redshifts to fill"),
        ({"z": [1, 0.5]}, "ascending"),
        ({"z": [0.5, 1], "parameters": {"alpha": [1, 2]}}, "parameters.alpha has 2"),
        ({"z": [0.5, 1], "photometry": {"ks_max": 23}}, "stellar masses"),
        ({"z": [0.5, 1, 2], "nz": {"z": 1, "sigma": 0.1}}, "single slab"),
    ],
)
def test_inconsistent_tables_are_refused(table, message):
    with pytest.raises(ValidationError, match=message):
        MockSettings(**table)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": {"alpha": 1}}, "give a value for log_m_min"),
        ({"pdfs": True}, "z_error to be at least"),
        ({"nz": {"z": 3, "sigma": 0.01}}, "zero throughout"),
        ({"log_mstar_min": 10, "photometry": {"ks_max": 23}}, "leauthaud11"),
        ({"completeness": 1e-9}, "no galaxy"),
    ],
)
def test_impossible_mocks_write_nothing(haloes_at, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        write(MockSettings(**{"parameters": ZHENG, "z": [1, 1.1]} | changes), haloes_at, tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_mock_with_fibres_reads_as_galaxies_whose_weights_stand_for_all_its_targets(haloes_at, tmp_path):
    settings = MockSettings(z=[0.5, 0.6], parameters=ZHENG, fibres={}, random_files=2)
    write(settings, haloes_at, tmp_path)
    field = FieldSettings(**mock_field_keys(settings, tmp_path))
    galaxies, targets = read_catalogue(field), Table.read(field.parent.file)
    assert targets["assigned"].sum() == len(galaxies) < 0.9 * len(targets)
    noise = np.linalg.norm(galaxies.weight - 1)
    assert galaxies.weight.sum() == pytest.approx(len(targets), abs=3 * noise)
    assert len(targets) - len(galaxies) > 5 * noise, "or no weights would pass"
    assert read_footprint(field, ("ra", "dec")).count == 20 * len(galaxies)
