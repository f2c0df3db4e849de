"""Cuts on values and bits, and arithmetic on columns, against the same selections in numpy."""

import numpy as np
import pytest
from astropy.table import MaskedColumn, Table

import mpihod
from mpihod.cli import main
from mpihod.config.schema import validated
from mpihod.core.errors import InputError
from mpihod.io.catalogue import Request
from mpihod.io.cuts import Cut
from mpihod.io.reader import read_catalogue
from mpihod.survey.randoms.own import after_cuts, footprint_of
from mpihod.survey.settings import FieldSettings

BOX = {"ra_deg": (150, 151), "dec_deg": (2, 3)}


def made_up(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    table = Table({"id": np.arange(rows), "ra": rng.uniform(150, 151, rows), "dec": rng.uniform(2, 3, rows)})
    table["z"], table["g"], table["i"] = rng.uniform((0.2, 22, 21), (0.8, 25, 24), (rows, 3)).T
    table["g"][:5] = 99
    table["class"] = rng.choice(["GALAXY", "QSO", "STAR"], rows)
    table["chip"] = MaskedColumn(rng.integers(5, size=rows), mask=np.arange(rows) == 7)
    table["flags"], table["primary"] = rng.integers(2**14, size=rows), rng.random(rows) < 0.7
    table["w_sys"], table["w_cp"] = rng.uniform(0.9, 1.1, rows), rng.choice([1, 1, 1, 2], rows)
    return table


TABLE = made_up()
CUTS = [
    ({"column": "class", "equals": "GALAXY"}, lambda t: t["class"] == "GALAXY"),
    ({"column": "class", "equals": ["GALAXY", "QSO", "NEBULA"]}, lambda t: t["class"] != "STAR"),
    ({"column": "class", "excludes": "STAR"}, lambda t: t["class"] != "STAR"),
    ({"column": "chip", "excludes": [0, 3]}, lambda t: (t["chip"] % 3 != 0).filled(False)),
    ({"column": "primary", "equals": True}, lambda t: t["primary"]),
    ({"column": "flags", "bits_clear": [1, 13]}, lambda t: t["flags"] & (2 + 8192) == 0),
    ({"column": "flags", "bits_clear": 0, "bits_set": [2, 3]}, lambda t: t["flags"] & 13 == 12),
    ({"column": "G - I", "min": 1}, lambda t: (t["g"] - t["i"] >= 1) & (t["g"] < 99)),
]


def kept_rows(path, cut, **keys):
    cut = validated(Cut, cut, where="cuts")
    catalogue = read_catalogue(FieldSettings(catalogue=path, box=BOX, **keys), Request([cut]))
    return catalogue.rows[cut.passes(catalogue.extra)].tolist()


@pytest.mark.parametrize("ending", ["fits", "csv", "parquet"])
@pytest.mark.parametrize(("cut", "expected"), CUTS)
def test_a_cut_keeps_its_rows(tmp_path, ending, cut, expected):
    TABLE.write(path := tmp_path / f"galaxies.{ending}")
    assert kept_rows(path, cut) == np.flatnonzero(expected(TABLE)).tolist()


@pytest.mark.parametrize(("cut", "expected"), CUTS)
def test_randoms_take_the_same_cuts(tmp_path, cut, expected):
    (randoms := made_up(3000, seed=1)).write(path := tmp_path / "randoms.fits")
    field = FieldSettings(
        randoms=path, cuts=[cut], random_columns={"ra": "ra", "dec": "dec", "weight": "w_sys * w_cp"}
    )
    left = after_cuts(field, footprint_of(field, field.cuts), field.cuts).randoms(0, np.random.default_rng(0))
    assert left.weight.sum() == pytest.approx(np.sum((randoms["w_sys"] * randoms["w_cp"])[expected(randoms)]))


def test_words_that_differ_only_in_case_must_both_be_named(tmp_path):
    table = TABLE[:3]["ra", "dec"]
    table["type"] = ["Sb", "SB", "E"]
    table.write(path := tmp_path / "galaxies.csv")
    with pytest.raises(InputError, match="row 2: the cut has 'Sb', but this is 'SB'"):
        kept_rows(path, {"column": "type", "equals": "Sb"})
    assert kept_rows(path, {"column": "type", "equals": "Sb", "excludes": "SB"}) == [0]


def test_the_highest_bits_and_the_largest_integers_are_exact(tmp_path):
    table = TABLE[:4]["ra", "dec"]
    table["flags"] = np.array([2**62, 2**62 + 1, -(2**63) + 1, 0])
    table.write(path := tmp_path / "galaxies.fits")
    assert kept_rows(path, {"column": "flags", "bits_set": 0}) == [1, 2]
    assert kept_rows(path, {"column": "flags", "bits_set": 63}) == [2]
    assert kept_rows(path, {"column": "flags", "equals": 2**62 + 1}) == [1]


def test_a_formula_spans_joined_files_and_yields_to_a_column_of_its_name(tmp_path):
    main_table = TABLE["id", "ra", "dec", "g"]
    main_table.write(path := tmp_path / "galaxies.fits")
    Table({"id": TABLE["id"], "i": TABLE["i"], "g_i": -TABLE["z"]})[::-1].write(tmp_path / "more.fits")
    keys = {"columns": {"id": "id"}, "join": [{"file": tmp_path / "more.fits"}]}
    assert (
        kept_rows(path, {"column": "(g - i)", "min": 1}, **keys)
        == np.flatnonzero(CUTS[-1][1](TABLE)).tolist()
    )
    assert (
        kept_rows(path, {"column": "g-i", "min": -0.5}, **keys) == np.flatnonzero(TABLE["z"] <= 0.5).tolist()
    )


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ({"column": "class", "excludes": "star"}, "has 'star', but this is 'STAR'"),
        ({"column": "chip", "equals": "2"}, "holds no text"),
        ({"column": "class", "equals": 2}, "is not a number"),
        ({"column": "z", "bits_set": 2}, "no exact integer"),
        ({"column": "z", "bits_set": 64}, "63"),
        ({"column": "z", "bits_set": 1, "bits_clear": 1}, "both clear and set"),
        ({"column": "z", "min": 1, "equals": 1}, "needs one of"),
        ({"column": "g - ii", "min": 1}, "no column 'ii'"),
        ({"column": "abs(g - i)", "min": 1}, "read as a formula.*a call is not allowed"),
        ({"column": "mass - 1", "min": 1}, "would lose that h"),
    ],
)
def test_a_mistaken_cut_is_refused_with_its_cause(tmp_path, cut, message):
    table = TABLE.copy()
    table["mass [Msun/h]"] = 10.0
    table.write(path := tmp_path / "galaxies.csv")
    with pytest.raises(InputError, match=message):
        kept_rows(path, cut)


def test_combined_weights_are_measured_but_not_fitted_until_their_meaning_is_stated(tmp_path, capsys):
    TABLE.write(tmp_path / "galaxies.fits")
    (job := tmp_path / "job.toml").write_text(
        'units = "Msun,Mpc"\ncosmology = "Planck18"\nclustering = { theta_deg = [0.02, 0.2], bins = 3 }\n'
        'samples = [{ z = [0.2, 0.8], cuts = [{ column = "class", excludes = "STAR" }] }]\n'
        '[[fields]]\ncatalogue = "galaxies.fits"\ncolumns = { z = "z", weight = "w_sys * (2 * w_cp - 1)" }\n'
        "z_error = 0\nbox = { ra_deg = [150, 151], dec_deg = [2, 3] }\n"
    )
    assert main(["measure", str(job), "--out", str(tmp_path / "out")]) == 0
    (measured,) = mpihod.open_results(tmp_path / "out").measurements.values()
    kept = TABLE[TABLE["class"] != "STAR"]
    weight = measured.n_galaxies / measured.tracer.galaxies_per_weight
    assert (measured.n_galaxies, weight) == pytest.approx(
        (len(kept), np.sum(kept["w_sys"] * (2 * kept["w_cp"] - 1)))
    )
    volume = mpihod.Cosmology.from_astropy("Planck18").shell_volume(0.2, 0.8, 0.999)
    assert measured.n_g * volume == pytest.approx(len(kept), rel=1e-3) and "weight scale" in measured.flags
    assert main(["fit", str(job), "--out", str(tmp_path / "out")]) == 2
    assert 'weights = "counts"' in capsys.readouterr().err


@pytest.mark.parametrize("key", ["equals", "bits_set"])
@pytest.mark.parametrize("value", [2, np.int64(2), [2], np.array([2])])
def test_one_value_stands_for_a_list_of_one(key, value):
    assert getattr(Cut(column="flag", **{key: value}), key) == (2,)
