"""Thresholds and bins in a column other than stellar mass, from the job to the figures."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from matplotlib.figure import Figure
from tiny_job import clumped_galaxies, write_job
from universe import WITH_H

import mpihod
import mpihod.plot
from mpihod.analysis.series import Abscissa, abscissa_of
from mpihod.cli import main
from mpihod.config.reading import read_job
from mpihod.config.schema import Job, validated
from mpihod.core.errors import InputError
from mpihod.likelihood.covariance.shrinkage import joint_covariance
from mpihod.likelihood.likelihood import make_likelihood
from mpihod.likelihood.problem import FitProblem
from mpihod.mocks.recipe import matched_recipe
from mpihod.parallel.store import Store
from mpihod.pipeline.checking import check_plan
from mpihod.pipeline.plan import make_plan, setup_of
from mpihod.pipeline.publishing import check_report_inputs, findings_of
from mpihod.pipeline.surveying import survey_alone
from mpihod.report.data_files import as_ecsv
from mpihod.report.figures.trends import draw_by_redshift, draw_trend
from mpihod.report.labels import label_latex, sample_label
from mpihod.report.latex_tables import table1_latex
from mpihod.report.tables import table1
from mpihod.survey.tracer import ColumnRange, Tracer

SAMPLES = '{ z = [0.4, 0.7], log_mstar_min = [10.0, 10.4] }, { name = "west", z = [0.7, 1.0] }'
LABEL = r"M_UV $\x & 5%"
# The same galaxies as those stellar masses, by a column that runs the other way.
THRESHOLDS = f"thresholds = {{ column = \"0 - 2 * mass\", max = [-20.8, -20], label = '{LABEL}' }}"
RARE, COMMON = "z0.4-0.7_0-2*mass_max-20.8", "z0.4-0.7_0-2*mass_max-20"
JOINT = {"model = { ": "model = { joint = true, "}
TOP = {"units": "Msun,Mpc", "cosmology": "Planck18"}


def job_file(folder, keys=THRESHOLDS, changes=JOINT):
    return write_job(folder, {SAMPLES: f"{{ z = [0.4, 0.7], {keys} }}"} | changes)


def problem_of(job, results):
    return FitProblem.of(setup_of(job, job.all_samples), list(results.measurements.values()))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("column_series")
    assert main(["fit", str(job_file(folder)), "--out", str(folder / "out")]) == 0
    return folder, read_job(folder / "job.toml"), mpihod.open_results(folder / "out")


def test_the_summary_has_each_thresholds_galaxies_and_median(run):
    ra, dec, z, mass = clumped_galaxies().round(6).T
    seen = (abs(ra - 10.5) <= 0.5) & (abs(dec - 0.5) <= 0.5) & (np.hypot(ra - 10.5, dec - 0.5) > 1 / 60)
    values = -2 * mass[seen & (z >= 0.4) & (z < 0.7)]
    summary = Table.read(run[0] / "out" / "summary.ecsv")
    assert summary["sample"].tolist() == [RARE, COMMON] and "column_min" not in summary.colnames
    for row, limit in zip(summary, (-20.8, -20), strict=True):
        assert (row["column"], row["column_max"]) == ("0 - 2 * mass", limit)
        assert row["n_galaxies"] == np.sum(values < limit)
        assert row["column_median"] == pytest.approx(np.median(values[values < limit]), abs=2e-3)


def test_a_joint_fit_treats_them_as_the_same_thresholds_in_stellar_mass(run):
    problem = problem_of(*run[1:])
    by_mass = {
        name: replace(one, column_range=None, log_mstar_min=-one.column_range.max / 2)
        for name, one in problem.tracers.items()
    }
    unrelated = {name: replace(one, column_range=None) for name, one in problem.tracers.items()}
    found, expected, unshared = (
        joint_covariance(problem.fitted_data, tracers) for tracers in (problem.tracers, by_mass, unrelated)
    )
    assert np.array_equal(found, expected) and not np.allclose(found, unshared, rtol=0.05, atol=0)
    assert make_likelihood(problem).nested == ((COMMON, RARE),)
    rare, common = (run[2].posteriors[name].draws["n_g"] for name in (RARE, COMMON))
    assert np.all(rare < common)


def test_only_thresholds_of_one_column_and_direction_are_nested():
    def tracer(column="a", **ends):
        return Tracer(name="s", column_range=ColumnRange(column, **ends))

    assert tracer(min=0.0).is_nested_with(tracer(min=1.0)) and tracer(min=0.0).rank < tracer(min=1.0).rank
    assert tracer(max=0.0).is_nested_with(tracer(max=1.0)) and tracer(max=0.0).rank > tracer(max=1.0).rank
    others = (
        tracer(max=1.0),
        tracer("b", min=1.0),
        tracer(min=1.0, max=2.0),
        Tracer(name="s", log_mstar_min=9),
    )
    assert not any(tracer(min=0.0).is_nested_with(one) for one in others)
    assert not tracer(min=0.0, max=1.0).is_nested_with(tracer(min=1.0, max=2.0))


def test_trends_are_drawn_against_the_column(run):
    axes = mpihod.plot.trend(run[2], "bias", ax=Figure().add_subplot())
    medians = [run[2].measurements[name].tracer.column_median for name in (COMMON, RARE)]
    assert axes.get_xlabel() == r"median M_UV \$\x & 5%" and axes.get_xscale() == "linear"
    assert any(list(line.get_xdata()) == medians for line in axes.lines)
    axes.figure.draw_without_rendering()


def test_published_fluxes_get_a_logarithmic_axis_of_thresholds(run):
    _, job, results = run
    fluxes = {RARE: ColumnRange("flux", min=4e-17), COMMON: ColumnRange("flux", min=1e-17)}
    measurements = {
        name: replace(one, tracer=replace(one.tracer, column_range=fluxes[name], column_median=None))
        for name, one in results.measurements.items()
    }
    findings = findings_of(job, replace(results, measurements=measurements))
    (axes,) = draw_by_redshift(findings, findings.series, findings.series).axes
    assert (axes.get_xlabel(), axes.get_xscale()) == ("threshold flux", "log")
    assert 5e-18 < axes.get_xlim()[0] < 1e-17 and 4e-17 < axes.get_xlim()[1] < 8e-17
    assert label_latex(sample_label(findings, RARE)).endswith(r"$, {flux} $> 4\times10^{-17}$")


def test_another_runs_table_is_compared_only_in_the_same_column(run, tmp_path):
    _, job, results = run
    table = table1(findings_of(job, results))
    table["column"][0] = "other"
    (tmp_path / "theirs.ecsv").write_text(as_ecsv(table))
    (tmp_path / "masses.csv").write_text("z,log_mstar,bias\n0.5,10,1.2\n")

    def comparing(name):
        return job.model_copy(update={"report": type(job.report)(comparisons=[{"file": tmp_path / name}])})

    check_report_inputs(comparing("theirs.ecsv"))
    axes = Figure().add_subplot()
    assert "comparison 0" in draw_trend(axes, findings_of(comparing("theirs.ecsv"), results), "bias")
    assert any(list(line.get_xdata()) == [table["column_median"][1]] for line in axes.lines)
    with pytest.raises(InputError, match="column_median"):
        check_report_inputs(comparing("masses.csv"))


def test_labels_read_well_and_stay_text(run, tmp_path):
    findings = findings_of(*run[1:])
    label, latex = sample_label(findings, RARE), table1_latex(findings, table1(findings))
    assert label == f"0.4 < z < 0.7, {LABEL} < −20.8"
    assert label_latex("−21 < M_UV < −20") == r"$-21 <$ {M\_UV} $< -20$"
    assert latex.index("\n$<-20$") < latex.index("\n$<-20.8$")
    assert r"Samples are given by {M\_UV \$\textbackslash{}x \& 5\%}." in latex
    if shutil.which("pdflatex"):
        body = latex + label_latex(label)
        (tmp_path / "a.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
        subprocess.run(["pdflatex", "-halt-on-error", "a"], cwd=tmp_path, check=True, capture_output=True)


def test_a_new_threshold_makes_a_named_sample_stale_and_a_new_label_only_its_report(tmp_path):
    def keys(threshold, label):
        table = f'name = "a", thresholds = {{ column = "mass", min = {threshold}, label = "{label}" }}'
        plan = make_plan(read_job(job_file(tmp_path, table, {})))
        return np.array([plan.survey.key, plan.fits[0].task.key, plan.key])

    assert (keys(10, "x") != keys(10.1, "x")).all()
    assert (keys(10, "x") != keys(10, "y")).tolist() == [False, False, True]


def test_mocks_refuse_a_joint_fit_before_any_work_but_take_separate_ones(run, tmp_path, capsys):
    assert main(["calibrate", str(job_file(tmp_path)), "--out", str(tmp_path / "out")]) == 2
    assert "which mock galaxies do not have" in capsys.readouterr().err
    assert not (tmp_path / "out" / "summary.ecsv").exists()
    mocks = {"patches = 16": 'patches = 16, errors = "mocks"'}
    with pytest.raises(InputError, match="which mock galaxies do not have"):
        check_plan(make_plan(read_job(job_file(tmp_path, changes=JOINT | mocks))))
    check_plan(make_plan(read_job(job_file(tmp_path, changes=mocks))))

    _, job, results = run
    plan, (fit,) = make_plan(job), results.fits
    survey, _ = survey_alone(plan, Store(tmp_path / "unused"))
    alone = FitProblem.of(setup_of(job, job.all_samples), [results.measurements[RARE]])
    recipe, truths = matched_recipe(survey, alone, replace(fit, samples=fit.samples[:1]), job.clustering, 0)
    drawn = recipe.draw(truths, "mock").tracers[RARE].n_galaxies
    assert drawn == pytest.approx(survey.tracers[RARE].n_galaxies, rel=0.3)


def test_a_bin_needs_an_hod_that_can_describe_one(tmp_path):
    bins = 'bins = { column = "mass", edges = [11, 10.4, 10] }'
    job = read_job(job_file(tmp_path, bins, {}))
    assert [one.name for one in job.all_samples] == ["z0.4-0.7_mass_10.4to11", "z0.4-0.7_mass_10to10.4"]
    with pytest.raises(InputError, match="is a bin"):
        check_plan(make_plan(job))
    for remedy in ("fit_n_g = false", "priors = { duty_cycle = [0, 1] }", 'hod = "geach12"'):
        no_priors = (
            {"priors = { sigma_log_m = 0.3, log_m0 = 11.0, alpha = 1.0 }": ""} if "hod" in remedy else {}
        )
        check_plan(make_plan(read_job(job_file(tmp_path, f"{bins}, {remedy}", no_priors))))


def test_measure_takes_bins_in_a_formula_of_arrays():
    rng = np.random.default_rng(1)
    ra, dec, z, g, i = rng.uniform([10, 0, 0.4, 0, 0], [11, 1, 0.7, 2, 1], (1500, 5)).T
    keys = {
        "z_error": 0,
        "samples": [{"name": "s", "z": (0.4, 0.7), "bins": {"column": "g - i", "edges": [0, 0.5, 1.5]}}],
        "footprint": {"box": {"ra_deg": (10, 11), "dec_deg": (0, 1)}, "n_randoms": 5000},
        "theta_deg": (0.02, 0.1),
        "bins": 2,
    }
    found = mpihod.measure(ra, dec, z, WITH_H, columns={"g": g, "i": i}, **keys).measurements
    assert list(found) == ["s_g-i_0to0.5", "s_g-i_0.5to1.5"]
    assert [one.n_galaxies for one in found.values()] == np.histogram(g - i, [0, 0.5, 1.5])[0].tolist()
    with pytest.raises(InputError, match="cuts on 'i'"):
        mpihod.measure(ra, dec, z, WITH_H, columns={"g": g}, **keys)


def published(folder, *thresholds, **keys):
    (folder / "w.csv").write_text("theta_deg,w,w_err\n0.01,0.3,0.1\n")
    tables = [
        {"name": f"s{number}", "wtheta": "w.csv", "nz": {"z": 4, "sigma": 0.2}, "threshold": one} | keys
        for number, one in enumerate(thresholds)
    ]
    job = validated(Job, TOP | {"measurements": tables, "model": {"joint": True}}, where="job", folder=folder)
    return [one.nominal_tracer for one in job.all_samples]


def test_published_thresholds_make_a_trend_unless_they_are_all_the_same(tmp_path):
    faint, bright = published(tmp_path, {"column": "M_UV", "max": -19}, {"column": "M_UV", "max": -20})
    assert faint.is_nested_with(bright) and faint.rank < bright.rank
    along = abscissa_of([faint, bright])
    assert along == Abscissa("column_limit", "M_UV") and along.of(bright) == -20
    assert abscissa_of([faint, replace(faint, z=5.0)]).key == "z_median"
    with pytest.raises(InputError, match="one number"):
        published(tmp_path, {"column": "M_UV", "max": [-19, -20]})
    with pytest.raises(InputError, match="not both"):
        published(tmp_path, {"column": "M_UV", "max": -19}, log_mstar_min=9)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('thresholds = { column = "a" }', "either `min`"),
        ('thresholds = { column = "a", min = 1, max = 2 }', "either `min`"),
        ('thresholds = { column = "", min = 1 }', "column's name"),
        ('thresholds = { column = "a", min = [1, 1] }', "two samples are called"),
        ('thresholds = { column = "a", min = [1, 2] }, n_g = 1e-3, n_g_err = 1e-4', "belongs to one sample"),
        ('thresholds = { column = "a", min = 1 }, log_mstar_min = 10', "not both"),
        ('bins = { column = "a", edges = [1] }', "two or more"),
        ('bins = { column = "a", edges = [1, 3, 2] }', "rising or falling"),
        ("bins = 10", "go in \\[clustering\\]"),
    ],
)
def test_keys_that_make_no_series_are_refused(tmp_path, keys, cause):
    with pytest.raises(InputError, match=cause):
        read_job(job_file(tmp_path, keys))
