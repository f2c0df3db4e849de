"""The null test of photometric redshifts, on clumps with known leaks, and what fits make of it."""

from dataclasses import replace

import numpy as np
import pyccl
import pytest
from astropy.table import Table
from scipy.spatial import KDTree
from universe import WITHOUT_H

import mpihod
from mpihod.cli import main
from mpihod.config.reading import read_job
from mpihod.hod.settings import GaussianPrior
from mpihod.io import reader as catalogue_parts
from mpihod.io.catalogue import Catalogue
from mpihod.likelihood.likelihood import make_likelihood
from mpihod.likelihood.problem import FitProblem, FitSetup
from mpihod.likelihood.settings import ModelSettings, PowerLawSettings
from mpihod.parallel.store import Store
from mpihod.pipeline.plan import make_plan
from mpihod.pipeline.publishing import stored_findings
from mpihod.pipeline.surveying import survey_alone
from mpihod.report import methods, tables
from mpihod.report.methods_facts import likelihood_sentences
from mpihod.sampling.optimise import first_fit, with_final_errors
from mpihod.simple_fits.fits import fit_simple
from mpihod.statistics.null_test import LEAK, magnification_ratio, pairs_in_cells, with_null_test
from mpihod.survey.nz import RedshiftDistribution
from mpihod.survey.randoms.own import footprint_of
from mpihod.survey.samples import make_survey
from mpihod.survey.settings import FieldSettings
from mpihod.survey.tracer import Selection, Tracer
from mpihod.theory.nuisances import NzShift, NzStretch, OutlierFraction

NEAR, FAR, SLOPE = (0.4, 0.6), (1.0, 1.2), 2.0
BOX = {"ra_deg": (10, 11.5), "dec_deg": (0, 1.5)}


def clumps(swapped=0.0, hidden=0.0, z_error=0.02, unclustered=0):
    """Two like slabs. Some galaxies have the other's redshift, and holes hide a share of the sky."""
    rng = np.random.default_rng(1)
    sizes = 10 ** rng.uniform(-3, -1.7, (8000, 1, 1))
    sky = (
        rng.uniform((9.9, -0.1), (11.6, 1.6), (8000, 1, 2)) + sizes * rng.normal(size=(8000, 4, 2))
    ).reshape(-1, 2)
    is_far = np.repeat(rng.random(8000) < 0.5, 4) ^ (rng.random(len(sky)) < swapped)
    z = np.repeat(rng.uniform(0.35, 0.65, 8000), 4) + 0.6 * is_far
    sky = np.vstack([sky, rng.uniform((10, 0), (11.5, 1.5), (unclustered, 2))])
    z = np.append(z, rng.choice(z, unclustered))
    z += z_error * (1 + z) * rng.normal(size=len(z))
    log_mstar = 10 + rng.exponential(1 / (SLOPE * np.log(10)), len(z))
    holes = rng.uniform((10, 0), (11.5, 1.5), (1 + int(hidden * 1.5**2 / (np.pi / 80**2)), 2))
    kept = (KDTree(holes).query(sky)[0] > 1 / 80) & (np.abs(sky - (10.75, 0.75)).max(axis=1) < 0.75)
    return Catalogue(*sky[kept].T, z=z[kept], log_mstar=log_mstar[kept])


def null_test_of(catalogue, bins=(NEAR, FAR), z_error=0.02, log_mstar_min=None, unlensed=()):
    field = FieldSettings(box=BOX, z_error=z_error)
    selections = [
        Selection(name=str(n), series=n, z=z, log_mstar_min=log_mstar_min) for n, z in enumerate(bins)
    ]
    survey = make_survey(selections, [(field, footprint_of(field), catalogue)])
    tracers, flags = with_null_test(survey, {name: {} for name in survey.tracers}, WITHOUT_H, unlensed)
    return tracers["0"].null_test, flags["0"]


def test_the_pairs_in_cells_are_those_of_their_sizes():
    rng, side_deg = np.random.default_rng(0), 16 * 4 / 60  # whole cells, so that the edges cut none
    ra_deg, dec_deg = rng.uniform(-side_deg / 2, side_deg / 2, (2, 60_000))
    column = np.arange(60_000) % 2
    pairs = pairs_in_cells(ra_deg % 360, dec_deg, 1.0 + column, column).sum(axis=0)
    share_of_pairs = 0.75 / (16 * 2 ** np.arange(6)) ** 2
    expected = np.multiply.outer(share_of_pairs, np.outer(*[[30_000, 60_000]] * 2))
    assert pairs == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize("swapped", [0.0, 0.06, 0.15])
def test_the_leak_is_the_share_that_was_swapped(swapped):
    test, flags = null_test_of(clumps(swapped))
    (leak,) = test.leaks
    assert leak.leak == pytest.approx(swapped * (1 - swapped) / (1 - 2 * swapped * (1 - swapped)), abs=0.015)
    assert (LEAK in flags) == bool(swapped)
    assert abs(test.outlier_fraction - swapped) < 1.5 * test.outlier_fraction_err


def test_shared_holes_are_no_leak():
    test, flags = null_test_of(clumps(hidden=0.1, unclustered=100_000))
    (leak,) = test.leaks
    assert leak.measured > 2.5 * leak.leak_err and abs(leak.leak) < 1.5 * leak.leak_err and not flags


def test_magnification_is_taken_off_by_the_slope_of_the_counts():
    (real,), (mock,) = (
        null_test_of(clumps(), log_mstar_min=10, unlensed=names)[0].leaks for names in ([], ["field"])
    )
    assert mock.magnification == 0 and real.leak == pytest.approx(mock.leak - real.magnification)
    assert 0.3 < real.magnification / (SLOPE - 1) / magnification_ratio(*slabs(), 1.0, WITHOUT_H) < 0.6


def slabs():
    return [Tracer(name="slab", nz=RedshiftDistribution.gaussian(z, 0.07)) for z in (0.5, 1.1)]


def test_the_magnification_is_pyccls():
    universe = pyccl.Cosmology(
        Omega_c=0.251, Omega_b=0.049, h=0.7, sigma8=0.8, n_s=0.96, transfer_function="eisenstein_hu"
    )
    near, far = (tracer.nz for tracer in slabs())
    lenses = pyccl.NumberCountsTracer(
        universe, has_rsd=False, dndz=(near.z, near.density), bias=(near.z, 1.5 + 0 * near.z)
    )
    z = np.linspace(0, 2, 400)
    sources = pyccl.NumberCountsTracer(
        universe, has_rsd=False, dndz=(z, far(z)), bias=(z, 0 * z), mag_bias=(z, SLOPE / 2.5 + 0 * z)
    )
    ratio = pyccl.angular_cl(universe, lenses, sources, 3000) / pyccl.angular_cl(
        universe, lenses, lenses, 3000
    )
    assert (SLOPE - 1) * magnification_ratio(*slabs(), 1.5, WITHOUT_H) == pytest.approx(ratio, rel=0.05)


def test_bins_that_touch_and_exact_redshifts_have_no_test():
    assert null_test_of(clumps(), bins=((0.4, 0.5), (0.5, 0.6))) == (None, {})
    assert null_test_of(clumps(z_error=0.0), z_error=0.0) == (None, {})


JOB = f"""
units = "Msun,Mpc"
cosmology = {{ omega_m = 0.3, omega_b = 0.049, h = 0.7, sigma8 = 0.8, n_s = 0.96 }}
samples = [{{ name = "near", z = {list(NEAR)} }}, {{ name = "far", z = {list(FAR)} }}]
clustering = {{ bins = 4, patches = 16, theta_deg = [0.003, 0.03] }}
[[fields]]
catalogue = "galaxies.fits"
columns = {{ z = "z" }}
z_error = 0.02
n_randoms = 60_000
structure_is_real = true
box = {{ ra_deg = [10, 11.5], dec_deg = [0, 1.5] }}
"""
SHAPE = {"sigma_log_m": 0.3, "log_m0": 11.0, "alpha": 1.0}
EXACT = {"nz_shift": 0.0, "nz_stretch": 1.0, "outlier_fraction": 0.0}
FREE = np.array([[12.0, 13.3]])


def write_leaky_job(folder):
    catalogue = clumps(0.1)
    Table({"ra": catalogue.ra_deg, "dec": catalogue.dec_deg, "z": catalogue.z}).write(
        folder / "galaxies.fits"
    )
    (folder / "job.toml").write_text(JOB)
    return folder / "job.toml"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaky")
    assert main(["measure", str(write_leaky_job(folder)), "--out", str(folder / "out")]) == 0
    return mpihod.open_results(folder / "out")


def problem_of(results, priors, **changes):
    model = ModelSettings(two_halo="linear", evolution=False, likelihood="gaussian", fit=("hod", "power_law"))
    measured = results.measurements["near"]
    measured = replace(measured, tracer=replace(measured.tracer, **changes))
    return FitProblem.of(FitSetup(WITHOUT_H, model, SHAPE | priors), [measured])


def test_a_job_reports_its_leak(results):
    findings = stored_findings(results)
    assert LEAK in results.flags_of("far") and "null_test table" in [
        piece.name for piece in tables.pieces(findings)
    ]
    (row,) = tables.null_test_table(findings)
    assert row["leak"] == pytest.approx(
        row["measured"] - row["overlap"] - row["magnification"] - row["holes"]
    )
    assert "benjamin2010" in methods.references_of(methods.methods_latex(findings).section)


def test_the_default_errors_are_the_scatter_of_models_drawn_from_their_priors(results):
    default = make_likelihood(problem := problem_of(results, {}))
    assert default.prior.free == ("log_m_min", "log_m1") and "catastrophic" in "".join(
        likelihood_sentences(problem.comparison()).values()
    )
    priors = default.comparison.marginalised["near"]
    assert priors[OutlierFraction()].mean == results.measurements["near"].tracer.null_test.outlier_fraction
    assert priors[NzShift()].sigma == pytest.approx(0.02 / 3 * 1.5, rel=0.02)
    assert priors[NzStretch()].sigma == pytest.approx(0.4 * 0.03**2 / (0.2**2 / 12 + 2 * 0.03**2), rel=0.15)

    sampled = make_likelihood(problem_of(results, {key.name: prior for key, prior in priors.items()}))
    best = first_fit(default).population["near"].values[0, [0, 3]]
    prior, rng = sampled.prior, np.random.default_rng(0)
    draws = np.column_stack(
        [np.tile(best, (4000, 1)), rng.normal(prior.mean[2:], prior.sigma[2:], (4000, 3))]
    )
    models = sampled.evaluate(draws).model[:, :-1]
    assert default.evaluate(best[np.newaxis]).model[0, :-1] == pytest.approx(models.mean(axis=0), rel=0.02)
    added = with_final_errors(default).core.covariance - default.core.covariance
    assert added[:-1, :-1] == pytest.approx(np.cov(models.T), rel=0.08)


def test_fixed_errors_and_exact_redshifts_have_none(results):
    fixed, exact = problem_of(results, EXACT), problem_of(results, {}, z_error=0.001, null_test=None)
    posteriors = [
        with_final_errors(make_likelihood(problem)).log_posterior(FREE) for problem in (fixed, exact)
    ]
    assert posteriors[0] == posteriors[1] and "n(z)" not in "".join(
        likelihood_sentences(exact.comparison()).values()
    )


@pytest.mark.parametrize("prior", [0.1, (0.05, 0.15), GaussianPrior(mean=0.1, sigma=0.02), "log_m1 / 133"])
def test_contamination_takes_any_prior(results, prior):
    pure, mixed = (
        make_likelihood(problem_of(results, EXACT | more)) for more in ({}, {"contamination": prior})
    )
    free = np.append(FREE, 0.1)[np.newaxis, : len(mixed.prior.free)]
    assert mixed.evaluate(free).model[0, -1] == pytest.approx(pure.evaluate(FREE).model[0, -1] / 0.9)


def test_a_power_law_allows_for_outliers_and_a_stretch(results):
    def amplitude(priors):
        return fit_simple(problem_of(results, priors), PowerLawSettings()).power_law.estimates[
            "amplitude_1deg"
        ]

    exact, default = amplitude(EXACT), amplitude({})
    given = amplitude({"outlier_fraction": 0.2, "nz_stretch": 1.3})
    assert given.value == pytest.approx(exact.value * 1.3 / 0.8**2, rel=0.01)
    assert default.lo < 1.2 * exact.value < default.hi and default.hi - default.lo > 1.5 * (
        exact.hi - exact.lo
    )


def test_a_catalogue_in_parts_has_the_same_leak(results, tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue_parts, "ROWS_PER_PART", 7000)
    monkeypatch.setattr(catalogue_parts, "_MOST_PARTS_READ_WHOLE", 2)
    survey, _ = survey_alone(make_plan(read_job(write_leaky_job(tmp_path))), Store(tmp_path / "out"))
    (whole,), (in_parts,) = (
        tracer.null_test.leaks for tracer in (results.measurements["far"].tracer, survey.tracers["far"])
    )
    assert len(survey.fields[0].parts) > 2 and in_parts.leak == pytest.approx(whole.leak)
