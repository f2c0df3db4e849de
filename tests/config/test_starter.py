import re
import tomllib

import numpy as np
import pytest
from astropy.table import Table
from catalogue_forms import saved, saved_text
from pydantic import ValidationError

from mpihod.config.samples import SampleSettings
from mpihod.config.starter import starter_job
from mpihod.core.errors import InputError
from mpihod.io.reader import read_catalogue
from mpihod.statistics.settings import ClusteringSettings
from mpihod.survey.randoms.own import footprint_of
from mpihod.survey.settings import FieldSettings


def start(path, job_folder):
    job = tomllib.loads(starter_job(path, job_folder))
    return job, FieldSettings.model_validate(job["fields"][0], context={"folder": job_folder})


def uniform(**ranges):
    rng = np.random.default_rng(5)
    return Table({name: rng.uniform(*ends, 3000) for name, ends in ranges.items()})


def test_zcosmos_gets_a_job_that_lacks_only_the_decisions(shared_data, tmp_path):
    job, field = start(shared_data / "zcosmos" / "galaxies.csv", tmp_path)
    assert "units" not in job and field.z_error is None and field.columns.z_error is None
    assert job["fields"][0]["columns"] == {"ra": "RA", "dec": "Dec", "z": "z", "log_mstar": "StellarMass"}
    assert (*field.box.ra_deg, *field.box.dec_deg) == pytest.approx(
        [149.617, 150.603, 1.767, 2.703], abs=2e-4
    )
    ClusteringSettings(**job["clustering"])
    galaxies = read_catalogue(field)
    assert len(job["samples"]) == 3
    for sample in (SampleSettings(**settings) for settings in job["samples"]):
        in_bin = (galaxies.z >= sample.z[0]) & (galaxies.z < sample.z[1])
        assert np.sum(galaxies.log_mstar[in_bin] >= max(sample.log_mstar_min)) >= 500


def test_the_box_holds_a_field_across_ra_zero(tmp_path):
    table = uniform(ALPHA_J2000=(-1, 2), DELTA_J2000=(-31, -29), z_phot=(0.1, 2), z_phot_err=(0, 0.1))
    table["ALPHA_J2000"] %= 360
    _, field = start(saved(table, tmp_path, "deep.fits"), tmp_path)
    assert field.box.ra_deg == pytest.approx((-1, 2), abs=0.01)
    ra_deg = (table["ALPHA_J2000"] + 180) % 360 - 180
    assert field.box.ra_deg[0] < ra_deg.min() and ra_deg.max() < field.box.ra_deg[1]
    assert field.columns.z_error == "z_phot_err"


def test_a_z_band_magnitude_is_not_taken_for_the_redshift(tmp_path):
    table = uniform(ra=(34, 35), dec=(-5, -4), z=(20, 25), z_err=(0, 0.2), z_best=(0.1, 2), mass=(1e9, 1e11))
    _, field = start(saved(table, tmp_path, "deep.fits"), tmp_path)
    assert (field.columns.z, field.columns.z_error, field.mass_scale) == ("z_best", None, "linear")


def test_radians_are_recognised_or_left_to_the_user(tmp_path):
    _, field = start(saved(uniform(ra=(2.6, 2.61), dec=(0.03, 0.04)), tmp_path, "small.fits"), tmp_path)
    assert field.position_unit == "rad"
    assert field.box.ra_deg == pytest.approx(np.degrees([2.6, 2.61]), abs=0.01)
    wide = saved(uniform(ra=(2, 4), dec=(0, 1)), tmp_path, "wide.fits")
    with pytest.raises(ValidationError, match="position_unit"):
        start(wide, tmp_path)
    (offered,) = (line for line in starter_job(wide, tmp_path).splitlines() if line.startswith("# box"))
    assert tomllib.loads(offered[2:])["box"]["ra_deg"] == pytest.approx(np.degrees([2, 4]), abs=0.2)


def test_odd_names_stay_text(tmp_path):
    table = Table({'x"\nseed = 2\x7f': [1.0, 2], "y\\": [3.0, 4]})
    path = saved(table, tmp_path, 'a "b" {c}\\é.parquet')
    (field,) = tomllib.loads(starter_job(path, tmp_path))["fields"]
    assert field == {"name": "a_b_c_", "catalogue": path.name, "columns": {"ra": "?", "dec": "?"}}


def test_a_file_with_no_header_leaves_the_columns_to_the_user(tmp_path):
    text = starter_job(saved_text(tmp_path, ["150.1 2.2 0.5", "150.2 2.3 0.6"]), tmp_path)
    assert "DECIDE: name the missing columns. The file's 3 are: numbered from 1" in text


def decisions(table, folder):
    table.write(folder / "galaxies.fits", overwrite=True)
    text = starter_job(folder / "galaxies.fits", folder)
    return tomllib.loads(text)["fields"][0], text.replace("\n# ", " ")


def test_weight_columns_are_pointed_out_but_not_taken(tmp_path):
    sky = {"ra": (34, 35), "dec": (-5, -4), "z": (0.1, 1), "W1": (15, 20), "width": (1, 2)}
    assert "weight" not in decisions(uniform(**sky), tmp_path)[1]
    field, text = decisions(uniform(**sky, WEIGHT_SYSTOT=(1, 2), w_fkp=(0, 1)), tmp_path)
    assert 'DECIDE: these columns may be weights: "WEIGHT_SYSTOT", "w_fkp".' in text
    assert "weight" not in field["columns"]


def test_a_box_that_the_galaxies_do_not_fill_is_pointed_out(tmp_path):
    table = uniform(ra=(34, 35), dec=(-5, -4), z=(0.1, 1))
    assert "do not fill" not in decisions(table, tmp_path)[1]
    text = decisions(table[(table["ra"] < 34.5) | (table["dec"] < -4.5)], tmp_path)[1]
    found = re.search(r"DECIDE: the galaxies do not fill.* (\d+)% .* RA (\S+), Dec (\S+)\.", text)
    share, ra, dec = found.groups()
    assert 15 <= int(share) <= 26 and float(ra) > 34.5 and float(dec) > -4.5


DESI_WEIGHTS = {
    "WEIGHT": 1.1,
    "WEIGHT_COMP": 1.5,
    "WEIGHT_SYS": 0.9,
    "FRAC_TLOBS_TILES": 0.8,
    "WEIGHT_FKP": 0.3,
}
SDSS_WEIGHTS = {"WEIGHT_SYSTOT": 1.1, "WEIGHT_CP": 2, "WEIGHT_NOZ": 3, "WEIGHT_FKP": 0.3}
# The names of the galaxies and of the randoms; their columns; and the weight, count and randoms' weight.
KNOWN_SURVEYS = {
    "DESI": (
        ("LRG_{}_clustering.dat.fits", "LRG_{}_{}_clustering.ran.fits", ["NGC", "SGC"]),
        (DESI_WEIGHTS, {"WEIGHT": 0.7, "WEIGHT_FKP": 0.3}),
        (0.33, 1.5 * 0.9 / 0.8, 0.21, [[0.45, 0.6], [0.6, 0.7]]),
    ),
    "BOSS": (
        ("galaxy_DR12v5_CMASS_{}.fits.gz", "random{1}_DR12v5_CMASS_{0}.fits.gz", ["North", "South"]),
        (SDSS_WEIGHTS, {"WEIGHT_FKP": 0.3}),
        (1.32, 4.4, 0.3, [[0.45, 0.7]]),
    ),
    "eBOSS": (
        (
            "eBOSS_LRG_clustering_data-{}-vDR16.fits",
            "eBOSS_LRG_clustering_random-{}-vDR16.fits",
            ["NGC", "SGC"],
        ),
        (SDSS_WEIGHTS, SDSS_WEIGHTS),
        (1.98, 6.6, 1.98, [[0.6, 0.7]]),
    ),
}


@pytest.mark.parametrize("survey", KNOWN_SURVEYS)
def test_a_surveys_clustering_catalogue_gets_its_caps_randoms_and_weights(survey, tmp_path):
    (galaxies, randoms, caps), columns, (weight, count, random_weight, bins) = KNOWN_SURVEYS[survey]
    for cap in caps:
        for name in {galaxies.format(cap), randoms.format(cap, 0), randoms.format(cap, 1)}:
            table = uniform(RA=(150, 160), DEC=(0, 10), Z=(0.45, 0.7))
            for column, value in columns[name != galaxies.format(cap)].items():
                table[column] = value
            table.write(tmp_path / name, format="fits")
    job, field = start(tmp_path / galaxies.format(caps[1]), tmp_path)
    assert [table["name"] for table in job["fields"]] == caps
    assert [sample["z"] for sample in job["samples"]] == bins
    assert ClusteringSettings(**job["clustering"]).statistics == ("wp",)
    catalogue, sky = read_catalogue(field), footprint_of(field)
    assert sky.count == (3000 if survey == "eBOSS" else 6000)
    read = catalogue.weight[0], catalogue.count_weight[0], sky.rows(0, 1).weight[0]
    assert read == pytest.approx((weight, count, random_weight))
    with pytest.raises(InputError, match="holds a survey's randoms"):
        start(tmp_path / randoms.format(caps[0], 0), tmp_path)


@pytest.mark.parametrize("is_made_from_bits", [True, False])
def test_desis_bitweights_take_the_place_of_its_completeness_weights(is_made_from_bits, tmp_path):
    galaxies, randoms = (uniform(RA=(150, 160), DEC=(0, 10), Z=(0.45, 0.7)) for _ in range(2))
    galaxies["BITWEIGHTS"] = np.resize([[-1, 0], [-1, -1]], (len(galaxies), 2))
    inverse_chance = np.resize([129 / 65, 1], len(galaxies))
    for name, value in DESI_WEIGHTS.items():
        galaxies[name], randoms[name] = value, value
    galaxies["WEIGHT_COMP"] = inverse_chance if is_made_from_bits else 1.5
    galaxies["WEIGHT"] = 0.7 * galaxies["WEIGHT_COMP"]
    galaxies.write(tmp_path / "LRG_NGC_clustering.dat.fits")
    randoms.write(tmp_path / "LRG_NGC_0_clustering.ran.fits")
    galaxies["LOCATION_ASSIGNED"] = True
    galaxies.write(tmp_path / "LRG_full_HPmapcut.dat.fits")
    job, field = start(tmp_path / "LRG_NGC_clustering.dat.fits", tmp_path)
    catalogue = read_catalogue(field)
    assert catalogue.weight == pytest.approx(0.7 * 0.3 * inverse_chance)
    assert catalogue.count_weight == pytest.approx(0.9 * inverse_chance)
    assert footprint_of(field).rows(0, 1).weight == pytest.approx(0.33 if is_made_from_bits else 0.33 / 0.8)
    assert (field.parent.file.name, field.parent.assigned) == (
        "LRG_full_HPmapcut.dat.fits",
        "LOCATION_ASSIGNED",
    )
    assert job["clustering"]["rp"][0] == 0.1 and "theta_min_deg" not in job["clustering"]
