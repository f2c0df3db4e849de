"""A catalogue or its randoms in several files, or in several tables of one."""

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.table import Table
from catalogue_forms import saved, saved_hdus

from mpihod.config.schema import validated
from mpihod.core.errors import InputError
from mpihod.io.pdfs import read_pdfs
from mpihod.io.reader import read_catalogue
from mpihod.io.settings import CatalogueSettings
from mpihod.survey.randoms.own import read_footprint
from mpihod.survey.settings import FootprintSettings

N = 600
RA, DEC = np.random.default_rng(0).uniform([150, 2], [151, 3], (N, 2)).T
GALAXIES = Table({"id": np.arange(N), "ra": RA, "dec": DEC, "pz": 1.0 + np.arange(N)[:, None] * [0, 1, 0]})
PARTS = GALAXIES[:0], GALAXIES[:250], GALAXIES[250:]


def settings_in(folder, section=CatalogueSettings, **keys):
    return validated(section, keys, where="job", folder=folder)


@pytest.fixture
def folder(tmp_path):
    """Its own name looks like a pattern."""
    folder = tmp_path / "run[1]"
    for number, part in enumerate(PARTS):
        (folder / f"set/tile={number}").mkdir(parents=True)
        saved(part, folder, f"part{number}.fits")
        saved(part, folder, f"set/tile={number}/0.parquet")
    for stray in ("._part1.fits", "set/_common.parquet", "set/notes.txt"):
        (folder / stray).touch()
    return folder


@pytest.mark.parametrize(
    "files", [["part0.fits", "part1.fits", "set/tile=2/0.parquet"], "*.fits", "set", ["set/*/*.parquet"]]
)
def test_parts_are_read_in_order_and_the_settings_name_each(folder, files):
    settings = settings_in(folder, catalogue=files, pdfs={"column": "pz", "z_grid": [0, 2]})
    assert len(settings.catalogue) == 3 and all(path.is_file() for path in settings.catalogue)
    galaxies = read_catalogue(settings)
    assert np.array_equal(galaxies.ra_deg, RA)
    density = np.vstack([chunk.density for chunk in read_pdfs(settings, galaxies)])
    assert density[:, 1] / density[:, 0] == pytest.approx(1 + np.arange(N))


@pytest.mark.parametrize(("names", "table"), [("ABC", [1, "b"]), ("AAC", "A")])
def test_several_extensions_of_galaxies_and_of_randoms(tmp_path, names, table):
    tables = [*PARTS[1:], GALAXIES[:5]]
    saved_hdus(tmp_path, "a.fits", *(fits.BinTableHDU(t, name=n) for t, n in zip(tables, names, strict=True)))
    with pytest.raises(InputError, match="several tables.*a list"):
        read_catalogue(settings_in(tmp_path, catalogue="a.fits"))
    assert np.array_equal(read_catalogue(settings_in(tmp_path, catalogue="a.fits", table=table)).ra_deg, RA)
    settings = settings_in(tmp_path, FootprintSettings, randoms={"file": "a.fits", "table": table})
    randoms = read_footprint(settings, ("ra", "dec")).randoms(N, np.random.default_rng(0))
    assert np.array_equal(np.sort(randoms.ra_deg), np.sort(RA))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"extra": RA[250:]}, "part2.fits has 'extra', unlike .*part0.fits"),
        ({"ra": RA[250:] * u.rad}, "'ra' is in no stated unit in .*part0.fits, but in rad in .*part2.fits"),
        ({"dec": np.ones((350, 2))}, "part2.fits: column 'dec' has 2 values"),
        ({"dec": np.where(np.arange(350) == 6, 91, 2)}, "part2.fits: column 'dec', data row 7:"),
        ({"id": np.arange(350)}, "each part seems to number its own"),
    ],
)
def test_a_part_that_differs_is_refused_by_name(folder, changes, cause):
    saved(Table(dict(PARTS[2].columns) | changes), folder, "part2.fits", overwrite=True)
    settings = settings_in(folder, catalogue="*.fits", columns={"id": "id"}, duplicates="drop")
    with pytest.raises(InputError, match=cause):
        read_catalogue(settings)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ("*.csv", "no file matches"),
        (["part1.fits", "part9.fits"], "there is no file .*part9.fits"),
        (["part1.fits", "*.fits"], "part1.fits is named 2 times"),
        ([], "a list of them"),
        (7, "a list of them"),
    ],
)
def test_files_that_are_absent_or_repeated_are_refused(folder, files, cause):
    with pytest.raises(InputError, match=f"catalogue: .*{cause}"):
        settings_in(folder, catalogue=files)
