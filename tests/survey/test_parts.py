"""A catalogue that is read in parts gives what it gives when it is read whole."""

import errno
import re
import tempfile
from pathlib import Path
from unittest.mock import Mock

import h5py
import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

import mpihod
from mpihod.analysis.maps import overdensity_maps
from mpihod.config.reading import read_job
from mpihod.core.errors import InputError
from mpihod.core.interrupts import Interrupted
from mpihod.counting import points as layout
from mpihod.counting import regions as sorting
from mpihod.io import reader as catalogue_parts
from mpihod.io.catalogue import Catalogue, Request
from mpihod.io.cuts import Cut
from mpihod.io.pdfs import read_pdfs
from mpihod.io.reader import Reading, read_catalogue, read_parts
from mpihod.io.settings import CatalogueSettings
from mpihod.mocks.recipe import _mock_field
from mpihod.parallel import world
from mpihod.parallel.store import Store
from mpihod.parallel.workers import ScratchWorkers
from mpihod.parallel.world import World
from mpihod.pipeline.commands.inspecting import describe_job
from mpihod.pipeline.plan import make_plan
from mpihod.pipeline.publishing import findings_of
from mpihod.pipeline.running import run_stages
from mpihod.pipeline.surveying import survey_alone
from mpihod.report.figures import survey as overdensity
from mpihod.results import model as field_view
from mpihod.survey import reading as in_parts
from mpihod.survey.selecting import Quantiles

COLUMNS = {"id": "id", "ra": "ra", "dec": "dec", "z": "z", "log_mstar": "mass", "weight": "w"}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(catalogue_parts, "ROWS_PER_PART", 700)
    monkeypatch.setattr(catalogue_parts, "_MOST_PARTS_READ_WHOLE", 2)


def galaxies(count=3000):
    rng = np.random.default_rng(0)
    ra, dec, z, mass, w = rng.uniform([10, 0, 0.3, 9, 0.5], [12, 2, 0.9, 11, 1.5], (count, 5)).T
    table = Table({"id": 8 * np.arange(count), "ra": ra, "dec": np.sort(dec), "z": z, "mass": mass, "w": w})
    table["z"][::50], table["colour"] = -99, rng.random(count)
    return table


def write(table, folder, form):
    """Gives the value of `catalogue`."""
    path = folder / f"galaxies.{form}"
    if form == "hdf5":
        table.write(path, path="table")
    elif form == "columns.h5":
        with h5py.File(path, "w") as file:
            file.update({name: table[name].data for name in table.colnames})
    elif form == "parquet":
        pytest.importorskip("pyarrow.parquet").write_table(
            pytest.importorskip("pyarrow").table({name: table[name].data for name in table.colnames}),
            path,
            400,
        )
    elif form.startswith("several"):
        for number, rows in enumerate(np.split(np.arange(len(table)), [0, 100, 250, 1900, 2400])):
            if len(rows) or form.endswith("fits"):
                table[rows].write(folder / f"part{number}.{form.partition('.')[2]}")
        return str(folder / "part*")
    else:
        table.write(path)
    return str(path)


def in_parts_of(settings, folder, request=Request(["colour"])):  # noqa: B008
    reading = Reading.of(settings, request)
    assert len(reading.spans) > 2
    parts = read_parts(reading, ScratchWorkers(folder))
    return [parts.load(number) for number in range(len(parts))]


@pytest.mark.parametrize("form", ["fits", "hdf5", "columns.h5", "parquet", "several.fits", "several.csv"])
def test_every_form_gives_the_same_rows_less_repeats_in_other_parts(form, tmp_path):
    table = galaxies()
    table[2999] = table[1]
    for name in ("ra", "dec"):
        table[name][2901:2940] = table[name][1:40] + 2e-5
        table[name][2951] = table[name][777]
    table["z"][2951], table["mass"][2951] = table["z"][777], table["mass"][777]
    settings = CatalogueSettings(catalogue=write(table, tmp_path, form), columns=COLUMNS, duplicates="drop")
    whole, parts = read_catalogue(settings, Request(["colour"])), in_parts_of(settings, tmp_path)
    assert whole.removed == {"missing z": 60, "listed twice": 2, "detected twice": 39}
    assert {why: sum(one.removed.get(why, 0) for one in parts) for why in whole.removed} == whole.removed
    joined = Catalogue.joined(parts)
    for name in ("rows", "ra_deg", "dec_deg", "z", "log_mstar", "weight"):
        assert np.array_equal(getattr(joined, name), getattr(whole, name))
    assert np.array_equal(joined.extra["colour"], whole.extra["colour"])


@pytest.mark.parametrize("form", ["fits", "several.csv"])
@pytest.mark.parametrize(
    ("column", "rows", "value", "words"),
    [
        ("dec", 2601, 95.0, "past a pole"),
        ("w", 2601, -2.0, "data row 2602"),
        ("id", 2601, 8, "ID"),
        ("z", slice(None), -99, "no row is left"),
    ],
)
def test_a_fault_gets_the_same_message(form, column, rows, value, words, tmp_path):
    table = galaxies()
    table[column][rows] = value
    settings = CatalogueSettings(catalogue=write(table, tmp_path, form), columns=COLUMNS)
    with pytest.raises(InputError, match=words) as of_whole:
        read_catalogue(settings, Request(["colour"]))
    with pytest.raises(InputError, match=re.escape(str(of_whole.value))):
        in_parts_of(settings, tmp_path)


def test_a_part_with_no_usable_row_is_no_fault(tmp_path):
    table = galaxies()
    table["z"][:1500] = np.nan
    settings = CatalogueSettings(catalogue=write(table, tmp_path, "fits"), columns=COLUMNS)
    assert sum(map(len, in_parts_of(settings, tmp_path))) == len(read_catalogue(settings)) == 1470


@pytest.mark.parametrize(
    ("column", "rows", "value", "missing"),
    [
        ("colour", slice(1200), 99, 1176),  # files with no measurement at all
        ("colour + z", slice(1200), 99, 1176),
        ("colour", [1, 2999], [99, 98.5], 0),  # only the last part shows that 99 is a value
    ],
)
def test_the_whole_column_tells_whether_99_is_a_flag(column, rows, value, missing, tmp_path):
    table = galaxies()
    table["colour"][rows] = value
    settings = CatalogueSettings(catalogue=write(table, tmp_path, "fits"), columns=COLUMNS)
    whole, parts = (
        read_catalogue(settings, Request([column])),
        in_parts_of(settings, tmp_path, Request([column])),
    )
    assert len(whole) == 2940 - missing
    assert np.array_equal(Catalogue.joined(parts).rows, whole.rows)


def test_a_word_is_misspelt_only_if_no_part_has_it(tmp_path):
    table = galaxies()
    table["tile"] = np.repeat(["DEEP1", "DEEP2", "DEEP3"], 1000)
    settings = CatalogueSettings(catalogue=write(table, tmp_path, "fits"), columns=COLUMNS)
    cut = Cut(column="tile", equals=("DEEP3", "DEEP1"))
    parts = in_parts_of(settings, tmp_path, Request([cut]))
    assert Catalogue.joined(parts).extra[cut.key].sum() == 1960
    with pytest.raises(InputError, match="the cut has 'DEEP4'"):
        in_parts_of(settings, tmp_path, Request([Cut(column="tile", equals="DEEP4")]))


def test_a_column_of_words_may_be_blank_in_a_whole_file(tmp_path):
    table, cut = galaxies(), Cut(column="kind", excludes="star")
    table["kind"] = np.repeat(["", "star"], [2400, 600])
    settings = CatalogueSettings(catalogue=write(table, tmp_path, "several.csv"), columns=COLUMNS)
    assert Catalogue.joined(in_parts_of(settings, tmp_path, Request([cut]))).extra[cut.key].sum() == 2352


@pytest.mark.parametrize(("coinciding", "left"), [(2, 2940), (4, 2936)])
def test_positions_agree_by_chance_if_few_do_in_the_whole_catalogue(coinciding, left, tmp_path):
    table = galaxies()
    for name in ("ra", "dec"):
        table[name][2 : 2 + coinciding] = table[name][1]
    settings = CatalogueSettings(catalogue=write(table, tmp_path, "fits"), columns=COLUMNS, duplicates="drop")
    assert sum(map(len, in_parts_of(settings, tmp_path))) == len(read_catalogue(settings)) == left


@pytest.mark.parametrize("form", ["fits.gz", "vot"])
def test_an_empty_file_among_large_ones_is_no_fault(form, tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue_parts, "ROWS_PER_PART", 100)
    table = galaxies()
    for number, rows in enumerate(np.split(np.arange(3000), [0, 1000, 1000, 2000, 3000])):
        table[rows].write(tmp_path / f"part{number}.{form}", format="votable" if form == "vot" else "fits")
    settings = CatalogueSettings(catalogue=str(tmp_path / "part*"), columns=COLUMNS)
    assert sum(map(len, in_parts_of(settings, tmp_path))) == len(read_catalogue(settings)) == 2940


def test_ids_match_between_a_part_of_numbers_and_one_of_text(tmp_path):
    table = galaxies()
    table["id"] = table["id"].astype(str)
    table["id"][2601:2603] = "x", "16"
    settings = CatalogueSettings(catalogue=write(table, tmp_path, "fits"), columns=COLUMNS)
    with pytest.raises(
        InputError, match="1 of 2,940 rows repeat the ID of an earlier one, first data row 2603"
    ):
        in_parts_of(settings, tmp_path)


def test_positions_in_hours_and_minutes_are_read_whole(tmp_path):
    table = galaxies()
    table["ra"] = [f"{int(ra)}:{60 * (ra % 1):.5f}" for ra in table["ra"]]
    assert Reading.of(
        CatalogueSettings(catalogue=write(table, tmp_path, "fits"), columns=COLUMNS), Request()
    ).spans == [None]


def joined_settings(folder, other, form="fits", **keys):
    (folder / "other").mkdir()
    main = write(galaxies()["id", "ra", "dec", "w"], folder, "fits")
    join = [{"file": write(other, folder / "other", form)}]
    return CatalogueSettings(catalogue=main, columns=COLUMNS, join=join, **keys)


@pytest.mark.parametrize("form", ["fits", "several.csv", "csv"])
def test_a_join_in_parts_gives_each_galaxy_its_own_first_row(form, tmp_path):
    table, rng = galaxies(), np.random.default_rng(2)
    listed = rng.permutation(3000)[:2800]
    other = table["id", "z", "mass", "colour"][[*listed, *listed[:30]]]
    other["id"] = [f"{number:06}" for number in other["id"]]
    other["id"][-1], other["colour"][2800:] = "x", -1
    settings, request = joined_settings(tmp_path, other, form, duplicates="drop"), Request(["colour + w"])
    expected = table[np.isin(np.arange(3000), listed) & (table["z"] > 0)]
    for found in (
        Catalogue.joined(in_parts_of(settings, tmp_path, request)),
        read_catalogue(settings, request),
    ):
        assert np.array_equal(8 * found.rows, expected["id"])
        assert np.array_equal(found.log_mstar, expected["mass"])
        assert found.extra["colour + w"] == pytest.approx(expected["colour"] + expected["w"])


@pytest.mark.parametrize(
    ("column", "rows", "value", "words"),
    [
        ("id", [40, 2900], [16, 8], "2 IDs more than once, first 8"),
        ("id", slice(None), 8 * np.arange(3000) + 1, "none of the IDs"),
        ("z", 2601, 45.0, "other/galaxies.fits: column 'z', data row 2602"),
    ],
)
def test_a_fault_in_a_join_gets_the_same_message(column, rows, value, words, tmp_path):
    other = galaxies()["id", "z", "mass", "colour"]
    other[column][rows] = value
    settings = joined_settings(tmp_path, other)
    with pytest.raises(InputError, match=words) as of_whole:
        read_catalogue(settings)
    with pytest.raises(InputError, match=re.escape(str(of_whole.value))):
        in_parts_of(settings, tmp_path)


@pytest.mark.parametrize("form", ["fits", "columns.h5", "own column"])
def test_each_part_reads_only_its_own_pdfs(form, tmp_path, monkeypatch):
    table = galaxies()
    table["pz"] = np.column_stack([np.ones(3000), 1 + table["id"], np.ones(3000)])
    pdfs = {"column": "pz", "z_grid": [0, 2]}
    if form != "own column":
        (tmp_path / "pdfs").mkdir()
        shuffled = table["id", "pz"][np.random.default_rng(0).permutation(3000)]
        pdfs["file"] = write(shuffled, tmp_path / "pdfs", form)
    settings = CatalogueSettings(catalogue=write(table, tmp_path, "several.fits"), columns=COLUMNS, pdfs=pdfs)
    parts, rows_read = in_parts_of(settings, tmp_path), []
    monkeypatch.setattr(
        "mpihod.io.pdfs.guarded",
        lambda _, blocks: (rows_read.append(len(block)) or block for block in blocks),
    )
    for part in parts:
        chunks = list(read_pdfs(settings, part))
        index, density = (
            np.concatenate([getattr(one, name) for one in chunks]) for name in ("index", "density")
        )
        assert sorted(index) == list(range(len(part)))
        assert density[:, 1] / density[:, 0] == pytest.approx(1 + 8 * part.rows[index])
    assert sum(map(len, parts)) == 2940 <= sum(rows_read) <= 3000
    assert sum(part.removed.get("missing z", 0) for part in parts) == 60


@given(st.integers(1, 6), st.integers(0, 99))
def test_the_quantiles_of_parts_add_up_to_the_median(parts, seed):
    rng = np.random.default_rng(seed)
    values, weight = np.sort(rng.lognormal(size=20_000)), rng.random(20_000)
    ends = np.sort(rng.integers(20_000, size=parts - 1))
    each = [Quantiles.of(*one) for one in zip(np.split(values, ends), np.split(weight, ends), strict=True)]
    median = sum(each[1:], each[0]).median
    assert weight[values < median].sum() / weight.sum() == pytest.approx(0.5, abs=0.001)


JOB = """
units = "Msun,Mpc"
cosmology = "Planck18"
samples = [{ name = "all", z = [0.4, 0.8] }, { name = "heavy", z = [0.4, 0.8], log_mstar_min = 10.8 }]
cross = [{ samples = ["all", "heavy"] }]
[clustering]
statistics = ["wtheta", "wp"]
theta_deg = [0.02, 0.3]
rp = [2, 8]
pi_max = 60
bins = 3
patches = 12
exact_randoms = true
[[fields]]
catalogue = "galaxies.fits"
columns = { id = "id", ra = "ra", dec = "dec", z = "z", log_mstar = "mass", weight = "w" }
weights = "counts"
z_error = 0.001
randoms = "randoms.fits"
"""


def test_a_survey_in_parts_batches_and_tiles_is_measured_as_the_whole_one(tmp_path, monkeypatch):
    write(galaxies(), tmp_path, "fits")
    ra, dec = np.random.default_rng(1).uniform([10, 0], [12, 2], (20_000, 2)).T
    Table({"ra": np.sort(ra), "dec": dec}).write(tmp_path / "randoms.fits")
    (job := tmp_path / "job.toml").write_text(JOB)

    def measured(name):
        assert run_stages(job, tmp_path / name, "measure", World()) == 0
        assert not (tmp_path / name / "tasks" / "scratch").exists()
        return mpihod.open_results(tmp_path / name)

    with monkeypatch.context() as patch:
        patch.setattr(catalogue_parts, "ROWS_PER_PART", 10**6)
        whole = measured("whole")
    monkeypatch.setattr(in_parts, "_GALAXIES_FOR_GUARDS", 1000)
    monkeypatch.setattr(in_parts, "_FEWEST_OF_A_PART", 1)
    monkeypatch.setattr(sorting, "_RANDOMS_PER_BATCH", 7000)
    monkeypatch.setattr(sorting, "_POINTS_PER_RUN", 4000)
    monkeypatch.setattr(layout, "_POINTS_PER_TILE", 500)
    monkeypatch.setattr(field_view, "_MOST_MEMBERS", 1000)
    parted = measured("parted")
    for name, expected in whole.measurements.items():
        found = parted.measurements[name]
        assert found.w == pytest.approx(expected.w, abs=1e-10)
        assert found["wtheta"].covariance == pytest.approx(expected["wtheta"].covariance, rel=1e-7)
        assert found["wp"].pairs == pytest.approx(expected["wp"].pairs)
        # The randoms take other redshifts.
        assert np.all(np.abs(found["wp"].values - expected["wp"].values) < 2 * expected["wp"].errors)
        assert found.tracer.nz.density == pytest.approx(expected.tracer.nz.density)
        for key in ("n_g", "effective_count", "mstar_mean"):
            assert getattr(found.tracer, key) == pytest.approx(getattr(expected.tracer, key))
        assert found.tracer.log_mstar_median == pytest.approx(expected.tracer.log_mstar_median, abs=0.003)
        # A mere suspicion rests on the clustering of the guards' share of the galaxies.
        assert all(label.endswith("or structure") for label in found.flags.keys() ^ expected.flags.keys())
        assert found.tracer.counts_by_z == pytest.approx(expected.tracer.counts_by_z)
    assert parted.crosses[0].values == pytest.approx(whole.crosses[0].values, abs=1e-10)

    (view,), (full,) = parted.fields, whole.fields
    assert (view.n_selected, view.removed, view.n_randoms) == (full.n_selected, full.removed, 20_000)
    assert full.shares is None and view.shares == {"all": 1000 / len(full.members["all"].index)}
    assert len(view.members["all"].index) == pytest.approx(1000, abs=90)
    rows, full_rows = (one.catalogue_rows[one.members["heavy"].index] for one in (view, full))
    assert np.array_equal(rows, full_rows)
    assert np.array_equal(
        view.galaxies.patch, full.galaxies.patch[np.isin(full.catalogue_rows, view.catalogue_rows)]
    )


SMALL_JOB = """
units = "Msun,Mpc"
cosmology = "Planck18"
samples = [{ name = "rare", z = [0.4, 0.8], cuts = [{ column = "colour", min = 0.5 }] }]
[report]
overdensity = { fwhm = 20 }
[model]
fit = []
[clustering]
theta_deg = [0.02, 0.1]
bins = 3
patches = 12
[[fields]]
catalogue = "galaxies.fits"
columns = { ra = "ra", dec = "dec", z = "z" }
z_error = 0.001
box = { ra_deg = [10, 12], dec_deg = [0, 2] }
"""


def small_job(folder, table):
    write(table, folder, "fits")
    (job := folder / "job.toml").write_text(SMALL_JOB)
    return job


def test_the_guards_see_enough_of_a_rare_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(in_parts, "_GALAXIES_FOR_GUARDS", 4000)
    monkeypatch.setattr(in_parts, "_FEWEST_OF_A_PART", 1)
    monkeypatch.setattr(catalogue_parts, "ROWS_PER_PART", 20_000)
    table = galaxies(100_000)
    table["colour"] *= 0.52 * (table["ra"] < 11)
    with pytest.raises(InputError, match="of the footprint has no galaxies"):
        describe_job(small_job(tmp_path, table), tmp_path / "out")


def test_mocks_take_the_weights_and_redshift_errors_of_a_rare_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(in_parts, "_GALAXIES_FOR_GUARDS", 1500)
    monkeypatch.setattr(in_parts, "_FEWEST_OF_A_PART", 1)
    monkeypatch.setattr(catalogue_parts, "ROWS_PER_PART", 20_000)
    table = galaxies(100_000)
    table["colour"] = np.arange(len(table)) % 700 == 1
    table["dz"] = np.where(table["colour"], 0.002, 0.001) * (1 + np.abs(table["z"]))
    job = small_job(tmp_path, table)
    job.write_text(SMALL_JOB.replace('"z" }\nz_error = 0.001', '"z", z_error = "dz", weight = "w" }'))
    survey, _ = survey_alone(make_plan(read_job(job)), Store(tmp_path / "out"))
    assert len(survey.fields[0].members["rare"].index) < 5, "among the fair share of all galaxies"
    mock = _mock_field(survey.fields[0], survey.selections["rare"])
    assert mock.z_error == pytest.approx(0.002)
    assert len(set(mock.weight)) > 50 and mock.weight.std() == pytest.approx(12**-0.5, rel=0.2)


def test_radians_are_told_by_the_density_of_all_the_galaxies(tmp_path, monkeypatch):
    monkeypatch.setattr(in_parts, "_GALAXIES_FOR_GUARDS", 500)
    monkeypatch.setattr(in_parts, "_FEWEST_OF_A_PART", 1)
    table = galaxies()
    table["ra"], table["dec"] = np.radians(table["ra"]) / 2, np.radians(table["dec"])
    with pytest.raises(InputError, match="look like radians. As degrees, 2,940 galaxies"):
        describe_job(small_job(tmp_path, table), tmp_path / "out")


def test_a_map_says_what_share_of_a_sample_it_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(field_view, "_MOST_MEMBERS", 300)
    job = small_job(tmp_path, galaxies())
    assert run_stages(job, tmp_path / "out", "measure", World()) == 0
    results = mpihod.open_results(tmp_path / "out")
    findings, share = findings_of(read_job(job), results), results.fields[0].shares["rare"]
    table, figure, _ = overdensity.overdensity_pieces(findings)
    assert all(f"only a random {100 * share:.3g}% of" in one.caption for one in (table, figure))
    peaks = overdensity.peak_table(overdensity_maps(findings)["rare"], results.units)
    assert 0.25 < share < 0.35 and set(peaks["share"]) == {share}


def test_check_heeds_a_signal_and_names_the_folder_that_is_full(tmp_path, monkeypatch):
    job, scratch = small_job(tmp_path, galaxies()), tmp_path / "temporary"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(world, "stop_requested", lambda: any(scratch.glob("*/*")))
        describe_job(job, tmp_path / "out")
    monkeypatch.setattr(Path, "write_bytes", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    with pytest.raises(OSError, match=f"No space left: '{scratch}"):
        describe_job(job, tmp_path / "out")
    assert not any(scratch.iterdir())


TWO_FIELDS = """
units = "Msun,Mpc"
cosmology = "Planck18"
samples = [{ name = "a", z = [0.4, 0.8], fields = ["a"] }, { name = "b", z = [0.4, 0.8], fields = ["b"] }]
[clustering]
theta_deg = [0.02, 0.1]
bins = 2
patches = 8
errors = "poisson"
"""
FIELD = """
[[fields]]
name = "{0}"
catalogue = "galaxies.fits"
columns = {{ ra = "ra", dec = "dec", z = "z" }}
z_error = 0.0
box = {{ ra_deg = [{1}, {2}], dec_deg = [0, 2] }}
n_randoms = 5000
"""


def test_a_stopped_count_resumes_rightly_after_the_fields_change_places(tmp_path, monkeypatch):
    write(galaxies(), tmp_path, "fits")
    job, fields = tmp_path / "job.toml", [FIELD.format("a", 10, 11), FIELD.format("b", 11, 12)]
    job.write_text(TWO_FIELDS + "".join(fields))
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(world, "stop_requested", lambda: len(list(tmp_path.glob("*/tasks/pairs-*.h5"))) > 1)
        run_stages(job, tmp_path / "resumed", "measure", World())
    job.write_text(TWO_FIELDS + "".join(fields[::-1]))
    for name in ("resumed", "fresh"):
        assert run_stages(job, tmp_path / name, "measure", World()) == 0
    resumed, fresh = (mpihod.open_results(tmp_path / name).measurements for name in ("resumed", "fresh"))
    assert all(np.array_equal(resumed[name].w, fresh[name].w) for name in "ab")
