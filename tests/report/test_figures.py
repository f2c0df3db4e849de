import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.cbook import is_math_text
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image

from mpihod.analysis.fits import compared_blocks
from mpihod.analysis.series import Series
from mpihod.analysis.settings import ReportSettings
from mpihod.core.errors import InputError
from mpihod.core.sphere import unit_vectors
from mpihod.likelihood.settings import SampleFitSettings
from mpihod.report.figures.clustering import draw_fits
from mpihod.report.figures.comparing_data import draw_by_mass
from mpihod.report.figures.corner import credible_regions, draw_corner
from mpihod.report.figures.parts import SignedScale, colour_of, look_of, short
from mpihod.report.figures.survey import draw_sky
from mpihod.report.labels import sample_label
from mpihod.report.style import LogLabels, log_ticks, style_parameters
from mpihod.results.model import FieldView, SkyPoints
from mpihod.statistics.data_vector import DataVector, Measurement
from mpihod.survey.tracer import Tracer


def field_in(ra_deg, dec_deg, count=2000):
    rng = np.random.default_rng(0)
    ra = rng.uniform(*ra_deg, count)
    dec = np.degrees(np.arcsin(rng.uniform(*np.sin(np.radians(dec_deg)), count)))
    sky = SkyPoints(ra % 360, dec, (12 * (ra - ra_deg[0]) / np.ptp(ra_deg)).astype(int))
    return FieldView("field", 1.0, count, {}, count, 12, sky, np.arange(count), {}, sky, None)


@pytest.mark.parametrize(
    ("ra_deg", "dec_deg"),
    [((-1, 1), (-61, -60)), ((0, 360), (89, 90)), ((-100, 100), (-90, -88)), ((-10, 10), (-1, 1))],
)
def test_the_map_keeps_distances_across_ra_zero_and_at_the_poles(ra_deg, dec_deg):
    field = field_in(ra_deg, dec_deg)
    axes = draw_sky(field).axes[1]
    on_paper = axes.transData.transform(axes.lines[0].get_xydata())
    assert all(axes.bbox.contains(*point) for point in on_paper)
    on_sky = unit_vectors(field.galaxies.ra_deg, field.galaxies.dec_deg)
    scale = np.linalg.norm(np.diff(on_paper, axis=0), axis=1) / np.linalg.norm(
        np.diff(on_sky, axis=0), axis=1
    )
    assert scale == pytest.approx(np.median(scale), rel=0.03)
    # Seen from inside the sphere, east is to the left of north.
    turns_on_sky = np.linalg.det(on_sky[:99].reshape(-1, 3, 3))
    turns_on_paper = np.linalg.det(np.diff(on_paper[:99].reshape(-1, 3, 2), axis=1))
    assert np.mean(turns_on_sky * turns_on_paper < 0) > 0.9


def test_contours_enclose_the_area_that_a_gaussians_do():
    x, y = np.random.default_rng(0).normal(0.5, 0.14, (2, 20_000))
    for share, path in credible_regions(x, y, 1.0).items():
        area = sum(np.sum(p[:-1, 0] * p[1:, 1] - p[1:, 0] * p[:-1, 1]) / 2 for p in path.to_polygons())
        assert area == pytest.approx(-2 * np.pi * 0.14**2 * np.log(1 - share), rel=0.04)


def test_contours_stop_at_a_priors_end():
    x, y = np.random.default_rng(0).uniform(0.25, 1, (2, 5000))
    assert credible_regions(x, y, 1.0)[0.95].vertices.min() > 0.23


def test_an_axis_has_one_notation():
    assert LogLabels().format_ticks([0.01, 1, 100]) == ["0.01", "1", "100"]
    assert LogLabels().format_ticks([-1e-4, 0, 0.03, 1]) == ["−10⁻⁴", "0", "3×10⁻²", "10⁰"]


def test_a_corner_plot_shows_a_truth_far_from_the_draws():
    draws = {"a": np.random.default_rng(0).normal(size=500), "b": np.full(500, 2.0)}
    draw_corner(axes := Figure().add_subplot(), draws, {"a": "a", "b": "b"}, {"a": 9.0}, {}, "title")
    marks, frames = (collection.get_segments() for collection in axes.collections[2:])
    assert len(marks) == 2 and frames[0][:, 0].mean() < marks[0][0, 0] < frames[0][:, 0].max()


@given(st.lists(st.tuples(st.floats(-10, 1e3), st.floats(1e-6, 10)), min_size=1, max_size=8))
def test_every_value_of_w_is_within_its_axis(points):
    values, errors = np.transpose(points)
    values = values.round(8)
    scale = SignedScale.to_show(values, errors)
    assert scale.lo < values.min() <= values.max() < scale.hi
    assert (scale.linear_width is None) == (values.min() > 0)


@given(st.floats(1e-8, 1e4), st.floats(1.5, 1e9))
def test_a_logarithmic_axis_has_a_few_ticks(lo, span):
    assert 2 <= len(log_ticks(lo, lo * span)) <= 6


@given(st.text("$\\ab_^{}", max_size=40))
def test_no_name_is_read_as_mathematics(name):
    assert not is_math_text(short(name))


def test_negative_w_and_residuals_are_drawn_as_they_are(published):
    findings = published.findings
    ((name, measurement),) = findings.results.measurements.items()
    axes, strip = draw_fits(findings, compared_blocks(findings.results)["wtheta"]).axes
    assert axes.get_ylim()[0] < measurement.w.min() < 0
    assert any(np.array_equal(line.get_ydata(), measurement.w) for line in axes.lines)
    assert np.sum(strip.lines[-1].get_ydata() ** 2) == pytest.approx(findings.results.fit_of(name).chi2)
    assert "\nχ²/dof" in axes.texts[0].get_text()
    unfitted = compared_blocks(replace(findings.results, fits=()))["wtheta"]
    assert len(draw_fits(findings, unfitted).axes) == 1


def test_the_strip_and_chi2_are_the_fits_own_where_residuals_are_logarithmic(spectroscopic):
    findings = spectroscopic.findings
    (fit,), cross = findings.results.fits, compared_blocks(findings.results)["wp"][-1]
    axes, strip = draw_fits(findings, [cross]).axes
    used = fit.fitted_data
    own = used.block_of_point == used.blocks.index(cross.block.key)
    residuals = used.log_scales * np.log1p((used.model - used.data) / used.log_scales)
    assert strip.lines[-1].get_ydata() == pytest.approx((-residuals / np.sqrt(np.diag(used.covariance)))[own])
    rp = np.linspace(cross.block.scales_lo, cross.block.scales_hi, 200)
    in_bins = np.average(np.interp(rp, *axes.lines[-1].get_data()), weights=rp, axis=0)
    assert in_bins == pytest.approx(used.model[own], rel=0.05)
    assert f"joint fit: χ²/dof = {fit.chi2:.1f}/{fit.dof}" in axes.texts[0].get_text()
    panels = draw_fits(findings, compared_blocks(findings.results)["wp"][:2]).axes[::2]
    assert ["χ²" in panel.texts[0].get_text() for panel in panels] == [True, False]


@pytest.mark.parametrize("sigmas", [-90, -3.25])
def test_an_unfitted_outlier_neither_flattens_the_strip_nor_is_cut_by_it(published, sigmas):
    (one,) = compared_blocks(published.findings.results)["wtheta"]
    hod = replace(one.hod, fitted=np.arange(4) > 0, residual_sigmas=np.array([sigmas, 1, -1, 0]))
    _, strip = draw_fits(published.findings, [replace(one, hod=hod)]).axes
    assert strip.get_ylim()[1] < 4 and [line.get_marker() for line in strip.lines].count("v") == 1


def test_a_bar_ends_where_a_model_would_be_one_sigma_away_in_the_fit(spectroscopic, thresholds):
    for run, statistic in ((spectroscopic, "wp"), (spectroscopic, "abundance"), (thresholds, "wtheta")):
        compared = compared_blocks(run.findings.results)[statistic][0]
        used, values = compared.fit.fitted_data, compared.block.values
        places = used.block_of_point == used.blocks.index(compared.block.key)
        scales, sigmas = used.log_scales[places], np.sqrt(np.diag(used.covariance))[places]
        for sign, side in zip((-1, 1), compared.errors[:, compared.fitted], strict=True):
            assert scales * np.log1p(sign * side / scales) == pytest.approx(sign * sigmas)
        assert (compared.errors == compared.block.errors)[:, ~compared.fitted].all()
    axes, _ = draw_fits(run.findings, [compared]).axes
    drawn = np.concatenate([line.get_ydata() for line in axes.lines])
    assert np.isin(values + compared.errors[1], drawn).all()


def test_a_simple_fit_shows_its_own_errors_and_residuals(spectroscopic):
    compared = compared_blocks(replace(spectroscopic.findings.results, fits=()))["wp"][0]
    assert (compared.errors[1] > compared.errors[0]).all(), "its residuals are logarithmic"
    at_end = replace(compared.simple, w_model=compared.block.values + compared.errors[1])
    assert replace(compared, simple=at_end).residual_sigmas == pytest.approx(-1)


def test_the_terms_add_up_to_the_best_fit(joint_bins, spectroscopic, published):
    for run in (joint_bins, spectroscopic, published):
        for blocks in compared_blocks(run.findings.results).values():
            for compared in (compared for compared in blocks if compared.hod.curves):
                (one_halo, two_halo), curves = compared.terms, compared.hod.curves
                assert one_halo + two_halo == pytest.approx(curves.total) and (two_halo <= curves.total).all()
                assert compared.hod.integral_constraint or one_halo == pytest.approx(curves.one_halo)
    compared = compared_blocks(joint_bins.findings.results)["wtheta"][0]
    constraint, true = compared.hod.integral_constraint, compared.hod.curves.two_halo
    assert compared.terms[1] == pytest.approx((true - constraint) / (1 + constraint), abs=0.01 * constraint)


@pytest.mark.parametrize(
    ("stray", "error", "is_fitted", "is_log"),
    [
        (-1, 0.01, False, True),
        (-1, 3, True, True),
        (4e3, 1e4, False, True),
        (1e-7, 1e-7, False, True),
        (90, 50, False, False),
    ],
)
def test_a_stray_point_does_not_set_the_range(stray, error, is_fitted, is_log):
    values, fitted = np.geomspace(0.5, 0.01, 8), np.ones(8, bool)
    with_stray = np.append(values, stray), np.append(values / 10, error), np.append(fitted, is_fitted)
    assert SignedScale.without_strays(*with_stray, is_log=is_log) == SignedScale.to_show(
        values, values / 10, is_log=is_log
    )


@pytest.mark.parametrize(
    ("name", "key", "channel"),
    [
        ("a", "red", 0),
        ("red_m10", None, 0),
        ("Quiescent z1", None, 0),
        ("LRG2", None, 0),
        ("star-forming", None, 2),
        ("reddy", None, 2),
        ("green_valley", None, 1),
    ],
)
def test_a_sample_is_drawn_in_the_colour_of_its_galaxies(published, name, key, channel):
    setup = replace(published.findings.setup, options={name: SampleFitSettings(colour=key)})
    names = ("blue_first", name, name) if name != "reddy" else (name,)
    series = [Series(number, 1, (Tracer(name=sample),)) for number, sample in enumerate(names)]
    findings = SimpleNamespace(setup=setup, series=series)
    for colour in (colour_of(findings, [name]), look_of(series[-1], findings)["color"]):
        assert np.argmax(to_rgb(colour)) == channel


def test_samples_by_mass_are_drawn_with_their_fits(joint_bins):
    findings = joint_bins.findings
    shown = {compared.block.tracers[0]: compared for compared in compared_blocks(findings.results)["wtheta"]}
    lines = draw_by_mass(findings, findings.series, shown).axes[0].lines
    for compared in shown.values():
        assert any(np.array_equal(line.get_ydata(), compared.hod.curves.total) for line in lines)


def test_a_style_reaches_the_figures_and_letters_that_the_font_lacks_are_spelt_out(spectroscopic):
    with Image.open(spectroscopic.folder / "figures" / "wp.png") as image:
        assert image.convert("RGB").getpixel((0, 0)) == (0, 0, 0)
    assert short("Lyα 星系 Галактики") == "Lyα XingXi Галактики"
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each box that it draws
        findings = spectroscopic.findings
        draw_fits(findings, compared_blocks(findings.results)["wp"][:1]).draw_without_rendering()


def test_a_style_is_a_known_name_or_a_file(spectroscopic, tmp_path):
    with pytest.raises(InputError, match="report.style.*Did you mean 'ggplot'"):
        style_parameters("ggplt")
    (tmp_path / "paper.mplstyle").write_text("font.size: 14\ntext.usetex: True\n")
    settings = ReportSettings.model_validate({"style": "paper.mplstyle"}, context={"folder": tmp_path})
    found = style_parameters(settings.style)
    assert found["font.size"] == 14 and not found["text.usetex"]
    with pytest.raises(ValueError, match="there is no file"):
        ReportSettings.model_validate({"style": "other.mplstyle"}, context={"folder": tmp_path})


@pytest.mark.parametrize(
    ("name", "selection", "label"),
    [
        ("z0.2-0.45_m9.8", {"z_range": (0.2, 0.45), "log_mstar_min": 9.8}, "0.2 < z < 0.45, log M★ > 9.8"),
        ("red_m9-10", {"log_mstar_min": 9, "log_mstar_max": 10}, "red, z = 1.25, 9 < log M★ < 10"),
        ("z1.0-1.5_deep_m10.0", {"log_mstar_min": 10}, "deep, z = 1.25, log M★ > 10"),
        ("z1_m20", {}, "m20, z = 1.25"),
        ("sample2", {}, "z = 1.25"),
    ],
)
def test_labels_spell_out_the_selection(published, name, selection, label):
    measurements = {name: Measurement(Tracer(name=name, z=1.25, **selection), DataVector())}
    results = replace(published.findings.results, samples=(name,), measurements=measurements)
    assert sample_label(replace(published.findings, results=results), name) == label
