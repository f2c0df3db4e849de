import re
from pathlib import Path

import matplotlib.style
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from mpihod import InputError, open_results, plot


@pytest.fixture
def ax():
    return Figure().add_subplot()


def is_drawn(ax, y):
    return any(len(line.get_ydata()) == len(y) and np.allclose(line.get_ydata(), y) for line in ax.lines)


def legend_of(ax):
    return ax.get_legend_handles_labels()[1]


def test_samples_add_up_on_one_axes_with_readable_labels(spectroscopic, ax):
    results = spectroscopic.findings.results
    first, second = results.samples
    for sample, colour in ((second, "red"), ((second, first), "blue")):
        assert plot.clustering(results, sample, ax=ax, color=colour, terms=False) is ax
    for values in (results.measurements[second]["wp"].values, results.crosses[0].values):
        assert is_drawn(ax, values) and ax.get_ylim()[0] < values.min() < values.max() < ax.get_ylim()[1]
    assert is_drawn(ax, results.fits[0].crosses[0].curves.total)
    assert legend_of(ax) == [
        r"0.5 < $z$ < 0.7, log $M_\bigstar$ > 10.4",
        r"(Lyα XingXi, log $M_\bigstar$ > 9.9) × log $M_\bigstar$ > 10.4, 0.5 < $z$ < 0.7",
    ]
    assert ax.get_ylabel() == r"$w_\mathrm{p}$ [$h^{-1}$ Mpc]"


def test_each_function_draws_the_stored_numbers(joint_bins):
    results = joint_bins.findings.results
    name, own = next(iter(results.posteriors.items()))
    expected = {
        plot.residuals: own.blocks["wtheta"].residual_sigmas,
        plot.occupation: np.median(own.occupation.centrals, axis=0),
        plot.spatial_correlation: own.xi,
        plot.mass_ratio: np.median(joint_bins.findings.mass_ratios[0].parts["total"], axis=0),
    }
    for function, values in expected.items():
        assert is_drawn(function(results, name, ax=Figure().add_subplot()), values)
    trend = plot.trend(results, "bias", ax=Figure().add_subplot())
    assert is_drawn(trend, [one.interval("bias")[1] for one in results.posteriors.values()])
    assert legend_of(plot.redshift_distribution(results, ax=Figure().add_subplot())) == ["0.5 < $z$ < 0.7"]
    block = results.measurements[name]["wtheta"]
    (image,) = plot.correlation_matrix(results, name, ax=Figure().add_subplot()).images
    assert np.allclose(image.get_array() * np.outer(block.errors, block.errors), block.covariance)
    corner = plot.corner(results, name, ax=Figure().add_subplot(), names=["bias", "f_sat"])
    assert {"$b$", r"$f_\mathrm{sat}$"} < {text.get_text() for text in corner.texts}


@pytest.mark.parametrize("run", ["thresholds", "published"])
def test_the_stored_job_gives_the_reports_series(request, run, ax):
    findings = request.getfixturevalue(run).findings
    plot.trend(findings.results, "r0", ax=ax)
    assert is_drawn(ax, [one.interval("r0")[1] for one in findings.posteriors.values()])


@pytest.mark.filterwarnings("error")
def test_the_users_style_holds_and_its_font_leaves_no_boxes(spectroscopic):
    results = spectroscopic.findings.results
    with matplotlib.style.context({"font.family": "cmss10", "axes.prop_cycle": "cycler(color=['m'])"}):
        ax = plot.residuals(results, results.samples[1], "delta_sigma", ax=Figure().add_subplot())
        ax.set_yticks([])  # this font has no minus sign either
        ax.figure.draw_without_rendering()
        ax = plot.clustering(results, results.samples[1], ax=Figure().add_subplot())
        assert matplotlib.colors.same_color(ax.lines[-1].get_color(), "m")


def test_a_wrong_name_is_refused_with_the_right_ones(spectroscopic, ax):
    results = spectroscopic.findings.results
    for arguments, message in [
        ((), "Name a measured sample: one of"),
        (("z0.5-0.7_m10.5",), "Did you mean 'z0.5-0.7_m10.4'"),
        ((results.samples[0], "delta_sigma"), "no statistic of .* called 'delta_sigma'"),
    ]:
        with pytest.raises(InputError, match=message):
            plot.clustering(results, *arguments, ax=ax)


def test_the_manuals_examples_run(joint_bins, monkeypatch, tmp_path):
    text = (Path(__file__).parents[2] / "docs" / "outputs.md").read_text()
    assert all(f"`{name}`" in text for name in plot.__all__)
    (tmp_path / "out").symlink_to(joint_bins.folder)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    pyplot.close("all")
    assert {path.name for path in tmp_path.glob("*.pdf")} == {"fit.pdf"}


def test_results_of_format_1_can_be_drawn(shared_data):
    paths = sorted((shared_data.parent / "released" / "format-1").rglob("*.h5"))
    assert paths
    for results in map(open_results, paths):
        name, own = next(iter(results.posteriors.items()))
        ax = plot.clustering(results, name, ax=Figure().add_subplot())
        assert is_drawn(ax, own.blocks["wtheta"].curves.total)
