"""A joint fit across redshifts: its bands, its separate fits, and where the user's parameters appear."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from mpihod import InputError, open_results, plot
from mpihod.analysis.evolution import evolutions_of, kinds_of, quantities_at
from mpihod.cli import main
from mpihod.config.reading import read_job
from mpihod.hod.leauthaud11 import relation
from mpihod.pipeline.publishing import findings_of
from mpihod.report.document import report_pieces
from mpihod.report.exports import getdist_files
from mpihod.report.methods import methods_latex
from mpihod.survey.tracer import Tracer

SAMPLES = {"a": (0.5, 10.0, 8e-3), "b": (0.5, 10.6, 2e-3), "c": (1.5, 10.0, 3e-3)}
TOP = """
units = "Msun/h,Mpc/h"
cosmology = { omega_m = 0.3, omega_b = 0.049, h = 0.7, sigma8 = 0.8, n_s = 0.96 }
sampler = { max_steps = 40, min_ess = 1, max_r_hat = 100 }
model = { two_halo = "linear", redshift_space = false }
parameters = { m_today = [11, 13], slope = [-1, 1], rise = [0, 2], gap = [0.5, 2] }
[priors]
log_m_min = "m_today + slope * z ** 2 + rise * (threshold - 10)"
log_m1 = "log_m_min + gap"
sigma_log_m = 0.3
log_m0 = 10.5
alpha = 1.0
"""


def job_in(folder, samples):
    (folder / "wp.csv").write_text("rp,wp,wp_err\n0.3,350,100\n2,70,20\n6,30,10\n")
    tables = "".join(
        f'[[measurements]]\nname = "{name}"\nz = {z}\nlog_mstar_min = {mass}\nwp = "wp.csv"\npi_max = 40\n'
        f"n_g = {n_g}\nn_g_err = {n_g / 10}\n"
        for name, (z, mass, n_g) in samples.items()
    )
    (folder / "job.toml").write_text(f"{TOP}{tables}[[joint]]\nsamples = {list(samples)}\nseparate = true")
    return folder / "job.toml"


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    path = job_in(folder := tmp_path_factory.mktemp("evolution"), SAMPLES)
    assert main(["fit", str(path), "--out", str(folder / "out")]) == 0
    return findings_of(read_job(path), open_results(folder / "out"))


def test_a_band_follows_the_law_between_samples_and_meets_the_fit_at_them(findings):
    (evolution,) = findings.evolutions
    low, high = evolution.tracks
    drawn = {name: column[: len(low.draws["bias"]), None] for name, column in findings.draws["a"].items()}
    law = drawn["m_today"] + drawn["slope"] * high.z**2 + 0.6 * drawn["rise"]
    assert len(high.z) > 10 and np.allclose(high.draws["log_m_onset"], law)
    assert np.allclose(high.draws["log_m1"], law + drawn["gap"])
    assert np.allclose(high.draws["efficiency"], 10**10.6 / (10**law / 0.7) / (0.049 / 0.3))
    assert not low.is_extrapolated.any() and high.is_extrapolated[1:].all()
    for name, track, place in (("a", low, 0), ("b", high, 0), ("c", low, -1)):
        for quantity in ("bias", "f_sat"):
            assert np.allclose(track.draws[quantity][:, place], findings.draws[name][quantity][: len(law)])


def test_without_a_law_parameters_are_interpolated_and_no_threshold_is_invented(findings):
    (evolution,) = evolutions_of(findings.results, replace(findings.setup, priors={}))
    (track,) = evolution.tracks
    near, far = (findings.draws[name]["log_m_min"][: len(track.draws["bias"])] for name in "ac")
    assert np.allclose(track.draws["log_m_onset"][:, track.z == 1.0].ravel(), (near + far) / 2)


@pytest.mark.parametrize(
    ("samples", "crossed", "expected"),
    [
        ({"a": (6.2, ""), "b": (6.6, "")}, "ab", ["a", "b"]),  # quasars among galaxies
        ({"a": (0.45, ""), "b": (0.55, "")}, "", ["ab"]),
        ({"a": (3, "u drops"), "b": (4, "g drops")}, "", ["ab"]),
        ({"a": (1, "red"), "b": (1, "blue"), "c": (2, "blue"), "d": (2, "red")}, "", ["ad", "bc"]),
    ],
)
def test_only_galaxies_of_one_kind_evolve_into_each_other(findings, samples, crossed, expected):
    options = {name: SimpleNamespace(hod=None, colour=None, cuts=cuts) for name, (_, cuts) in samples.items()}
    tracers = [Tracer(name=name, z=z) for name, (z, _) in samples.items()]
    kinds = kinds_of(tracers, replace(findings.setup, options=options), {frozenset(crossed)})
    assert ["".join(sample.name for sample in kind) for kind in kinds] == expected


def test_the_onset_of_a_mass_relation_is_the_halo_mass_of_the_threshold(findings):
    setup = replace(findings.setup, model=findings.setup.model.model_copy(update={"hod": "leauthaud11"}))
    sample = findings.results.measurements["b"].tracer
    hod = setup.hod_of(sample)
    values = dict(zip(hod.names, hod.published_values(), strict=True))
    shape = (values[f"{name}_shmr"] for name in ("beta", "delta", "gamma"))
    expected = values["log_m_knee"] + relation(10.6 - values["log_mstar_knee"], *shape)[0]
    draws = quantities_at(setup, sample, {name: np.array([value]) for name, value in values.items()})
    assert draws["log_m_onset"] == pytest.approx(expected, abs=0.002)
    assert draws["efficiency"] <= draws["efficiency_peak"]


def test_each_redshift_is_also_fitted_alone_without_the_law(findings, tmp_path):
    near, far = findings.results.separate_fits
    assert set(near.free) == {"log_m_min[a]", "log_m_min[b]", "gap"} and far.free == ("log_m_min", "gap")
    axes = plot.evolution(findings.results, "bias", ax=Figure().add_subplot())
    median = np.median(far.samples[0].draws["bias"])
    assert any(list(line.get_ydata()) == [pytest.approx(median)] for line in axes.lines)
    assert plot.mass_relation(findings.results, ax=Figure().add_subplot()).patches
    with pytest.raises(InputError, match="at one redshift"):
        read_job(job_in(tmp_path, {name: SAMPLES[name] for name in "ab"}))


def test_the_users_parameters_are_in_the_tables_chains_corners_and_methods(findings):
    pieces = {piece.name: piece for piece in report_pieces(findings.settings, findings)}
    ecsv, latex = pieces["table1 table"].contents()
    assert "slope_lo" in ecsv and r"$p_{\mathrm{slope}}$: $" in latex and r"$\log M_\mathrm{min}$ &" in latex
    assert getdist_files(findings.results.fits[0])[1].split()[:8:2] == ["m_today", "slope", "rise", "gap"]
    corner = pieces["corner-a"].contents.draw()
    assert r"$p_{\mathrm{rise}}$" in [text.get_text() for text in corner.axes[0].texts]
    methods = " ".join(methods_latex(findings).section.split())
    assert methods.count(r"p_{\mathrm{slope}} \times {z}^{2} + p_{\mathrm{rise}} \times (t - 10)") == 1
    assert "also fit each redshift alone" in methods
    assert pieces["evolution table"].contents()[1].count("\nseparate") == len(SAMPLES)
