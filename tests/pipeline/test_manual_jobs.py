"""Every job in the manual, with stand-ins for the files that they name."""

import shutil
import tomllib
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table, vstack
from astropy.wcs import WCS
from manual_pages import PAGES, ROOT, blocks, name_of
from spectroscopic import as_toml

import mpihod
from mpihod.cli import main
from mpihod.likelihood.likelihood import make_likelihood
from mpihod.parallel.store import Store
from mpihod.parallel.world import World
from mpihod.pipeline.fitting import fit_samples
from mpihod.pipeline.running import measure, stored_plan
from mpihod.pipeline.tabulating import problem_with_theory

TOP_OF_A_JOB = {"units": 'units = "Msun,Mpc"\n', "cosmology": 'cosmology = "Planck18"\n'}
REST_OF_A_JOB = {
    "fields": """
[[fields]]
catalogue = "galaxies.fits"
columns = { z = "z", log_mstar = "mass" }
z_error = 0
box = { ra_deg = [150, 151], dec_deg = [2, 3] }
""",
    "samples": "\n[[samples]]\nz = [1.0, 1.25]\n",
}
GALLERY = [page for page in PAGES if page.parent.name == "gallery"]
JOBS = {
    f"{name_of(page)}-{number}": text
    for page in PAGES
    for number, text in enumerate(blocks(page, "toml"), 1)
    if page not in GALLERY and page.name != "tutorial.md"  # test_tutorial.py runs that one to the end
}


def whole_job(fragment):
    """A page shows only the tables that it is about, so this adds the plainest of the others."""
    tables = tomllib.loads(fragment)
    top = "".join(line for key, line in TOP_OF_A_JOB.items() if key not in tables)
    if "measurements" in tables and "samples" not in tables:
        return top + fragment
    return top + fragment + "".join(text for key, text in REST_OF_A_JOB.items() if key not in tables)


def write_catalogues(folder, rng, rows=8000):
    z = np.where(np.arange(rows) % 8, rng.uniform(0.2, 1.4, rows), rng.uniform(3.3, 4.7, rows))
    galaxies = Table({"id": np.arange(rows), "z": z})
    ranges = {"ra": (149.5, 151), "dec": (1.7, 3), "mass": (9.5, 11.5), "Ks": (18, 21), "M_UV": (-23, -19)}
    ranges |= {"flux": (5e-17, 5e-16), "MAG_I": (19, 23), "MAG_G": (22, 25), "COMPLETENESS": (0.8, 1)}
    for name, (low, high) in ranges.items():
        galaxies[name] = rng.uniform(low, high, rows)
    galaxies["is_quasar"], galaxies["CLASS"], galaxies["MASKBITS"] = rng.integers(2, size=rows), "GALAXY", 1
    galaxies["pz"] = np.exp(-0.5 * ((np.linspace(0, 6, 61) - z[:, np.newaxis]) / 0.1) ** 2).astype("f4")
    galaxies.write(folder / "galaxies.fits")

    Table({"id": galaxies["id"], "z_peak": z}).write(folder / "photz.zout", format="ascii.commented_header")
    galaxies.rename_columns(["id", "ra", "dec"], ["NUMBER", "ALPHA_J2000", "DELTA_J2000"])
    (folder / "tiles").mkdir()
    for part in range(2):
        galaxies[part::2].write(folder / "tiles" / f"{part}.fits")
    haloes = {axis: rng.uniform(0, 250, rows) for axis in "xyz"} | {"mass": 10 ** rng.uniform(12, 13, rows)}
    Table(haloes).write(folder / "haloes.fits")
    haloes |= {name: rng.normal(0, 300, rows) for name in ("vx", "vy", "vz")} | {"mvir": haloes["mass"]}
    vstack([Table(haloes | {"c": np.full(rows, 8), "pid": np.full(rows, -1)})] * 2).write(
        folder / "snapshot.fits"
    )


def write_masks(folder):
    (folder / "field.ply").write_text("rectangle\n150 151 2 3\n")
    (folder / "stars.reg").write_text("fk5\ncircle(150.3, 2.3, 0.02)\n")
    (folder / "trails.reg").write_text("image\nbox(5, 5, 3, 0.2, 30)\n")
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [150.5, 2.5]
    wcs.wcs.crpix, wcs.wcs.cdelt = [5.5, 5.5], [-0.1, 0.1]
    for name in ("depth.fits", "image.fits"):
        fits.writeto(folder / name, np.full((10, 10), 25.0), wcs.to_header())


def write_small_tables(folder):
    rp = np.geomspace(0.2, 15, 8)
    for name, values in {"wp": 200 * rp**-0.8, "delta_sigma": 10 / rp}.items():
        Table({"rp": rp, name: values, f"{name}_err": values / 10}).write(folder / f"{name}.csv")
    Table.read(folder / "wp.csv").write(folder / "cross.csv")
    np.savetxt(folder / "table2.txt", np.column_stack([rp, 200 * rp**0.2, 20 * rp**0.2]))
    (folder / "uvlf.csv").write_text("M_UV,phi,phi_err\n-19,4e-3,4e-4\n-21,4e-4,5e-5\n-23,<2e-6,\n")
    (folder / "curve.txt").write_text("wavelength transmission\n21000 0\n21100 1\n21300 1\n21400 0\n")


def write_pycorr_counts(folder, rng):
    edges, patches = [np.geomspace(0.2, 30, 17), np.linspace(-80, 80, 9)], range(16)

    def counter(pairs):
        return {
            "mode": "rppi",
            "edges": edges,
            "seps": [pairs * 0],
            "wcounts": pairs,
            "wnorm": 1.0,
            "size1": 9,
        }

    inside = {patch: counter(rng.uniform(1, 2, (16, 8))) for patch in patches}
    none = dict.fromkeys(patches, counter(np.zeros((16, 8))) | {"wnorm": 0.0})
    whole = counter(sum(part["wcounts"] for part in inside.values())) | {"wnorm": 16.0}
    dd = whole | {"auto": inside, "cross12": none, "cross21": none}
    np.save(folder / "allcounts_rppi.npy", {"name": "natural", "D1D2": dd, "R1R2": counter(np.ones((16, 8)))})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    write_catalogues(folder, np.random.default_rng(0))
    write_masks(folder)
    write_small_tables(folder)
    write_pycorr_counts(folder, np.random.default_rng(0))
    (folder / "my_hod.py").write_text(blocks(ROOT / "docs" / "hods.md", "python")[0])
    return folder


def run_briefly(text, folder):
    """Measure it, make its simple fits, and evaluate the posterior of one HOD fit of each kind."""
    tables = tomllib.loads(text)
    for field in tables.get("fields", ()):
        field["n_randoms"] = 50_000 if "rp" in tables.get("clustering", {}) else 8000
        tables["clustering"] = {"bins": 3, "patches": 16} | tables.get("clustering", {})
    (job := folder / "job.toml").write_text("\n".join(f"{key} = {as_toml(tables[key])}" for key in tables))
    store = Store(folder / "out")  # one for all, so that examples with the same sample share its counts
    with ExitStack() as locks:
        plan = measure(stored_plan(job, store.folder, World()), store, World(), locks)
    assert plan.fits or plan.simple_fits
    assert not any(fit_samples(replace(plan, fits=()), store, World()))
    for fit in {(fit.variant, fit.samples[0].settings.hod): fit for fit in plan.fits}.values():
        likelihood = make_likelihood(problem_with_theory(plan, store, fit))
        values = likelihood.log_posterior(likelihood.prior.draw(16, np.random.default_rng(0)))
        assert np.ptp(values[np.isfinite(values)]) > 1, "it must tell one model from another"


@pytest.mark.parametrize("name", JOBS)
def test_a_job_runs(name, folder):
    """If an example names a new file or column, add a stand-in for it above."""
    run_briefly(whole_job(JOBS[name]), folder)


@pytest.mark.parametrize("page", [page for page in GALLERY if blocks(page, "toml")], ids=name_of)
def test_a_job_of_the_gallery_runs_on_its_public_data(page, shared_data, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(page.parent)
    data = shared_data / import_module("papers").PAPERS[page.stem].data_folder
    for path in import_module("pages").Page(page, data, tmp_path).inputs:
        shutil.copy(path, tmp_path)
    first, *others = blocks(page, "toml")
    for text in (first, *(text if "units" in tomllib.loads(text) else first + text for text in others)):
        run_briefly(text, tmp_path)


def test_a_mock_from_python_is_that_of_the_command(tmp_path):
    text = next(text for text in blocks(ROOT / "docs" / "simulations.md", "toml") if "[mock]" in text)
    (tmp_path / "job.toml").write_text(whole_job(text))
    tables = tomllib.loads(text)
    (field,) = tables["fields"]
    catalogue = mpihod.mock_catalogue(
        "Planck18", footprint={"box": field["box"]}, z_error=field["z_error"], **tables["mock"]
    )
    assert main(["mock", str(tmp_path / "job.toml"), "--out", str(tmp_path / "out")]) == 0
    written = Table.read(next(tmp_path.glob("out/mock/*/catalogue.fits")))
    assert len(written) > 1000
    assert all(np.array_equal(column, catalogue[column.name]) for column in written.itercols())
