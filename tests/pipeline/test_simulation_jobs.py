"""Jobs with theory = "simulation", from their haloes' files to their tables, mocks and refusals."""

import re
from contextlib import ExitStack

import numpy as np
import pytest
import small_box
from astropy.table import Table
from small_box import COSMOLOGY, EDGES, KEYS, PI_MAX, REDSHIFT, SIZE

import mpihod
from mpihod.cli import main
from mpihod.core.errors import InputError
from mpihod.cosmology.settings import Ingredients
from mpihod.cosmology.universe import HaloPopulation
from mpihod.likelihood.covariance import terms_of
from mpihod.likelihood.likelihood import make_likelihood
from mpihod.likelihood.problem import FitSetup
from mpihod.likelihood.settings import ModelSettings
from mpihod.likelihood.simulation import tabulation_for, with_simulation
from mpihod.parallel.store import Store
from mpihod.parallel.world import World
from mpihod.pipeline.publishing import stored_findings
from mpihod.pipeline.running import measure, stored_plan
from mpihod.pipeline.tabulating import problem_with_theory
from mpihod.report.methods import methods_latex, references_of
from mpihod.report.tables import simulations_table
from mpihod.sampling.optimise import with_final_errors
from mpihod.theory.nuisances import TwoHaloAmplitude
from mpihod.theory.protocol import Galaxies
from mpihod.theory.simulation.haloes import read_halo_box
from mpihod.theory.simulation.settings import HaloCatalogueSettings

UNIVERSE = "{ omega_m = 0.3, omega_b = 0.049, h = 0.7, sigma8 = 0.8, n_s = 0.96 }"
HOD = {"log_m_min": 12.6, "sigma_log_m": 0.15, "log_m0": 12.3, "log_m1": 13.0, "alpha": 1.0}
BOX = f"""
[[halo_catalogue]]
file = "haloes.fits"
box_size = {SIZE}
units = "Msun/h,Mpc/h"
mass_definition = "200m"
redshift = {REDSHIFT}
cosmology = {UNIVERSE}
draws = 2
"""
JOB = f"""
units = "Msun/h,Mpc/h"
cosmology = {UNIVERSE}
sampler = {{ min_ess = 50, max_r_hat = 1.2, walkers = 16 }}
[model]
theory = "simulation"
[priors]
log_m_min = [12.4, 13]
sigma_log_m = 0.15
log_m0 = 12.3
alpha = 1.0
satellite_concentration = 0
two_halo_amplitude = 1
[[measurements]]
name = "a"
wp = "wp.csv"
pi_max = {PI_MAX}
z = {REDSHIFT}
n_g = N_G
n_g_err = 1e-4
"""
LOG_MASSES = 12.2, 13.1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With data that the first box predicts, and a rival that is not clustered."""
    folder, haloes = tmp_path_factory.mktemp("jobs"), small_box.halo_table(log_masses=LOG_MASSES)
    haloes.write(folder / "haloes.fits")
    haloes["x", "y", "z", "mass"].write(folder / "still.fits")
    haloes["x"], haloes["y"] = np.random.default_rng(0).uniform(0, SIZE, (2, len(haloes)))
    haloes.write(folder / "shuffled.fits")
    rp, box = np.sqrt(EDGES[1:] * EDGES[:-1]), KEYS | {"file": folder / "haloes.fits"}
    true = mpihod.predict(
        COSMOLOGY, HOD, z=REDSHIFT, rp=rp, pi_max=PI_MAX, theory="simulation", halo_catalogue=box
    )
    Table({"rp": rp, "wp": true.wp, "wp_err": 0.03 * true.wp}).write(folder / "wp.csv")
    Table({"rp": [1.0, 5, 30], "wp": [90.0, 30, 5], "wp_err": [9.0, 3, 1]}).write(folder / "wide.csv")
    Table({"rp": rp, "delta_sigma": 8 / rp, "delta_sigma_err": 1 / rp}).write(folder / "lensing.csv")
    (folder / "job.toml").write_text(JOB.replace("N_G", f"{true.n_g:.5g}") + BOX)
    return folder


def test_two_simulations_are_fitted_compared_resumed_and_populated(folder, capsys):
    job, out = folder / "two.toml", folder / "two"
    job.write_text((folder / "job.toml").read_text() + BOX.replace("haloes.fits", "shuffled.fits"))
    assert main(["fit", str(job), "--out", str(out)]) == 0
    results = mpihod.open_results(out)
    (fit,), findings = results.fits, stored_findings(results)
    for name in ("log_m_min", "log_m1"):
        lo, _, hi = fit.samples[0].interval(name)
        assert lo < HOD[name] < hi
    true, rival = simulations_table(findings)
    assert (true["simulation"], rival["simulation"]) == ("haloes", "shuffled")
    assert true["probability"] > 0.99 and rival["delta_log_evidence"] < -5
    methods = " ".join(" ".join(methods_latex(findings)).split())
    assert "in a periodic box of side 80" in methods and "own sample variance" in methods
    assert "zheng2016" in references_of(methods) and "two-halo term whose" not in methods

    # The box's own scatter in n_g is that of its haloes' numbers, beside the data's error and the model's.
    log_mass = np.log10(Table.read(folder / "haloes.fits")["mass"])
    hod = findings.setup.hod_of(results.measurements["a"].tracer)
    per_halo = sum(hod.occupation(hod.values_from(HOD, "test"), np.array(log_mass)))
    known = 1e-4**2 + (0.035 * fit.fitted_data.model[-1]) ** 2
    assert fit.fitted_data.covariance[-1, -1] - known == pytest.approx(
        np.sum(per_halo**2) / SIZE**6, rel=0.03
    )

    counts = sorted(out.glob("tasks/tabulate-pairs*.h5"))
    written = [path.stat().st_mtime_ns for path in counts]
    counts[0].unlink()
    assert main(["populate", str(job), "--out", str(out)]) == 0
    assert [path.stat().st_mtime_ns == was for path, was in zip(counts, written, strict=True)] == [
        False,
        True,
        True,
        True,
    ]
    first, second = (Table.read(out / "populated" / f"a_{draw}.fits") for draw in (1, 2))
    assert (
        first.meta["log_m_min"]
        == pytest.approx(fit.samples[0].draws["log_m_min"][0])
        != second.meta["log_m_min"]
    )
    assert len(first) == pytest.approx(first.meta["n_g"] * SIZE**3, rel=0.1)
    assert np.mean(~first["is_central"]) == pytest.approx(first.meta["f_sat"], abs=0.05)
    capsys.readouterr()
    assert main(["status", str(job), "--out", str(out)]) == 0
    assert "tabulate haloes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"wp.csv"', '"wide.csv"', "holds no scales above 16. .*\nrp = \\[0.99, 5.05\\]"),
        (f"pi_max = {PI_MAX}", "pi_max = 40", "no pairs that deep"),
        (f"\nz = {REDSHIFT}", "\nz = 0.6", "a snapshot between z = 0.38 and 0.86"),
        (
            "sigma8 = 0.8, n_s = 0.96 }\ndraws",
            "sigma8 = 0.95, n_s = 0.96 }\ndraws",
            "sigma8 is 0.95 and not 0.8",
        ),
        (f"redshift = {REDSHIFT}\n", "", "must state the snapshot's own redshift"),
        ("n_g = ", "n_g = 0.02 # ", "lives in haloes that it lacks"),
        ("haloes.fits", "still.fits", "no column 'vz'.*\nredshift_space = false"),
        ("alpha = 1.0", "a_cen = [-1, 1]", "needs a second property"),
        ("alpha = 1.0", "sigma8 = [0.7, 0.9]", "a simulation has its own"),
        ('wp = "wp.csv"', 'wp = "wp.csv"\ndelta_sigma = "lensing.csv"', "needs its matter"),
        ('theory = "simulation"', "", 'since the model has no theory = "simulation"'),
        ("[priors]", 'two_halo = "linear"\n[priors]', "two_halo would change nothing"),
        ("[priors]", "redshift_space = false\n[priors]\nalpha_s = [0.5, 1]", "alpha_s would change nothing"),
    ],
)
def test_what_a_box_cannot_give_is_refused_before_any_work(folder, capsys, old, new, message):
    text = (folder / "job.toml").read_text()
    assert old in text
    (job := folder / "refused.toml").write_text(text.replace(old, new))
    assert main(["check", str(job), "--out", str(folder / "refused")]) == 2
    assert re.search(message, capsys.readouterr().err)


def test_counted_angles_are_fitted_jointly_with_every_term_of_their_errors(folder, problem_of):
    box = HaloCatalogueSettings(file=folder / "haloes.fits", **KEYS | {"redshift": 0.55})
    priors = {"log_m_min": (12.6, 13.0), "sigma_log_m": 0.15, "log_m0": 12.3, "alpha": 1.0}
    priors |= {"nz_stretch": (0.8, 1.2), "satellite_concentration": 0.0}
    problem = problem_of(2, priors=priors, options={"fit_n_g": False}, theory="simulation", two_halo="nbody")
    likelihood = make_likelihood(with_simulation(problem, tabulation_for(problem, box).in_this_process()))
    likelihood = with_final_errors(likelihood)
    assert {"massive_haloes", "halo_counts", "unseen_density", "box_variance"} <= {
        term.name for term in terms_of(likelihood.comparison)
    }
    usual = {"log_m_min": 12.7, "log_m1": 13.3, "two_halo_amplitude": 1.0, "nz_stretch": 1.0}
    free = np.array([[usual[name.partition("[")[0]] for name in likelihood.prior.free]] * 2)
    free[1, likelihood.prior.free.index("nz_stretch")] = 1.15
    assert np.isfinite(likelihood.log_likelihood(free)).all()
    as_given, stretched = likelihood.evaluate(free).model
    assert stretched[:3] == pytest.approx(as_given[:3] / 1.15, rel=0.03)  # Limber's w goes as 1 / depth


def test_a_mass_function_that_reaches_missing_haloes_is_refused(folder):
    Table({"log_mstar": [10.0, 11.3], "phi": [5e-3, 5e-4], "phi_err": [1e-3, 1e-4]}).write(folder / "phi.csv")
    text = (folder / "job.toml").read_text().partition("[priors]")[0] + 'hod = "leauthaud11"\n'
    sample = f'[[measurements]]\nname = "a"\nz = {REDSHIFT}\nlog_mstar_min = 11.4\n'
    sample += 'stellar_mass_function = "phi.csv"\n'
    (job := folder / "phi.toml").write_text(text + sample + BOX)
    plan, store = stored_plan(job, folder / "phi", World()), Store(folder / "phi")
    with ExitStack() as locks:
        plan = measure(plan, store, World(), locks)
    likelihood = make_likelihood(problem_with_theory(plan, store, plan.fits[0]))
    ((name, parameters),) = likelihood.parameters.tracers.items()
    galaxies = Galaxies.of(parameters.hod, parameters.hod.published_values()[np.newaxis], likelihood.log_mass)
    with pytest.raises(InputError, match="The HOD of .stellar_mass_function of .* does not resolve"):
        likelihood.check_theory_holds({name: galaxies})


def test_free_assembly_bias_takes_the_place_of_the_two_halo_amplitude():
    def amplitude(**priors):
        setup = FitSetup(COSMOLOGY, ModelSettings(theory="simulation"), priors)
        return setup.prior_of_nuisance(TwoHaloAmplitude(), "a")

    assert amplitude() == amplitude(a_cen=0.5) == TwoHaloAmplitude.default
    assert amplitude(a_sat=(-1, 1)) is amplitude(mean_occupation_centrals_assembias_param1=(0, 1)) is None
    assert amplitude(a_cen=(-1, 1), two_halo_amplitude=(0.5, 2)) == (0.5, 2)
    with pytest.raises(InputError, match="alpha_c depends on more than the haloes' masses"):
        mpihod.predict(COSMOLOGY, HOD | {"alpha_c": 0.2}, z=0.5)


def box_in(path, **keys):
    settings = HaloCatalogueSettings(file=path, **KEYS | {"mass_definition": "vir"} | keys)
    return read_halo_box(
        settings, HaloPopulation(COSMOLOGY, REDSHIFT, Ingredients(mass_definition="vir")), to_fit=True
    )


def write_list(path, heading, columns):
    comments = "\n#a = 0.833\n#Om = 0.3; Ol = 0.7; h = 0.7\n#Units: Radii in kpc / h (comoving)"
    np.savetxt(path, np.transpose(columns), header=heading + comments.replace("#", ""), comments="#")


def test_the_lists_of_rockstar_and_halotools_need_no_columns(tmp_path):
    hosts = small_box.halo_table(count=300)
    hosts.write(tmp_path / "plain.fits")
    expected = box_in(tmp_path / "plain.fits", columns={"concentration": "c"})
    every = hosts[np.r_[:300, np.argsort(hosts["mass"])[-60:]]]
    every["mass"][300:] /= 3
    every["x"][300:] += 0.05
    parent, motion = (
        np.r_[np.full(300, -1), 1:61],
        [every[name] for name in ("x", "y", "z", "vx", "vy", "vz")],
    )
    columns = [np.arange(360), every["mass"], np.full(360, 400.0), 400 / every["c"], *motion, parent]
    write_list(tmp_path / "out.list", "ID Mvir Rvir Rs X Y Z VX VY VZ PID", columns)
    numbered = " ".join(
        f"{name}({n})"
        for n, name in enumerate(["id", "mvir", "rvir", "rs", "x", "y", "z", "vx", "vy", "vz", "upid"])
    )
    write_list(tmp_path / "hlist_0.833.list", numbered, columns)
    names = [
        "halo_mvir",
        "halo_nfw_conc",
        "halo_x",
        "halo_y",
        "halo_z",
        "halo_vx",
        "halo_vy",
        "halo_vz",
        "halo_upid",
    ]
    Table([every["mass"], every["c"], *motion, parent], names=names).write(
        tmp_path / "cached.hdf5", path="data"
    )
    for name in ("out.list", "hlist_0.833.list", "cached.hdf5"):
        box = box_in(tmp_path / name)
        for member in ("positions", "log_mass", "concentration", "velocities", "secondary"):
            assert getattr(box, member) == pytest.approx(getattr(expected, member))
    write_list(tmp_path / "no_parents.list", "ID Mvir Rvir Rs X Y Z VX VY VZ", columns[:-1])
    with pytest.raises(InputError, match="seems to list subhaloes"):
        box_in(tmp_path / "no_parents.list")


def test_haloes_below_the_turnover_are_left_out_and_odd_velocities_refused(tmp_path):
    haloes = small_box.halo_table()
    haloes["mass"][:150] /= 3
    haloes["slow"] = haloes["vz"] / 1000
    haloes.write(path := tmp_path / "haloes.fits")
    assert 12.2 < box_in(path).log_mass.min() < 12.5
    assert box_in(path, log_mass_min=12.6).log_mass.min() == pytest.approx(12.6, abs=0.01)
    with pytest.raises(InputError, match="a few hundred km/s"):
        box_in(path, columns={"vz": "slow"})
    assert box_in(path, columns={"vz": "slow * 1000"}).velocities == pytest.approx(box_in(path).velocities)
