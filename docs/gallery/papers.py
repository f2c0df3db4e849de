"""For each page: the paper's values, the figure, and the numbers that go into its marked places."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import video_table1
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pages import Page
from scipy import stats

from mpihod import Cosmology, plot
from mpihod.cosmology.universe import HaloPopulation
from mpihod.hod.geach12 import Geach12
from mpihod.hod.zheng07 import Zheng07
from mpihod.report.labels import log_mass_label
from mpihod.report.style import PALE
from mpihod.results.model import Results
from mpihod.sampling.fit import HodFit, SamplePosterior
from mpihod.simple_fits.profile import Estimate
from mpihod.simple_fits.templates import LimberInversion
from mpihod.theory.host_haloes import characteristic_log_mass

Interval = tuple[float, float, float]  # the lower end, the value, and the upper end
Made = tuple[Figure, dict[str, str]]
WIDTH_INCHES = 7.1  # of a journal's two columns
BOXED: dict[str, Any] = {"frameon": True, "fancybox": False}  # or a legend's markers would pass for points
PUBLISHED: dict[str, Any] = {"color": "black", "markerfacecolor": "white", "marker": "s", "linestyle": "none"}


def quoted(interval: Sequence[float], places: int = 2) -> str:
    lo, value, hi = interval
    below, above = f"{value - lo:.{places}f}", f"{hi - value:.{places}f}"
    errors = f"± {above}" if below == above else f"+{above} −{below}"
    return f"{value:.{places}f} {errors}".replace("-", "−")


def fitted(posterior: SamplePosterior, quantity: str, places: int = 2) -> str:
    """As in the report, a parameter that reaches an end of its prior is given as its 95% limit."""
    if (limit := posterior.limits.get(quantity)) is None:
        return quoted(posterior.interval(quantity), places)
    sign = {"upper": "<", "lower": ">"}.get(limit.side)
    return f"{sign} {limit.value:.{places}f}" if sign else "unconstrained"


def interval_of(estimate: Estimate) -> Interval:
    return estimate.lo, estimate.value, estimate.hi


def chi2_of(fit: HodFit) -> str:
    return f"{fit.chi2:.1f} / {fit.dof}"


def chance_of(chi2: float, dof: int) -> str:
    return f"{stats.chi2.sf(chi2, dof):.1%}"


def flags_in(results: Results, fit: HodFit) -> str:
    """Those of the fit, and of the measurements behind it."""
    of_data = (flag for sample in fit.samples for flag in results.measurements[sample.name].flags)
    return ", ".join(f"`{flag}`" for flag in dict.fromkeys([*of_data, *fit.flags])) or "none"


def quality_rows(*columns: tuple[Results, HodFit] | None) -> list[list[str]]:
    """None stands for a column with no HOD fit."""
    return [
        ["χ² / dof", *(chi2_of(column[1]) if column else "" for column in columns)],
        ["flags", *(flags_in(*column) if column else "" for column in columns)],
    ]


def fits_of(*runs: Results) -> list[tuple[Results, HodFit]]:
    return [(run, fit) for run in runs for fit in run.fits]


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in (heading, ["---"] * len(heading), *rows)]
    return "\n\n" + "\n".join(lines) + "\n\n"


def panels(
    *rows: str, heights: Sequence[float] = (3, 1), inches: float = 3.3
) -> tuple[Figure, dict[str, Axes]]:
    """Each letter is a panel. A small letter is the strip of residuals below its capital."""
    figure = Figure(figsize=(WIDTH_INCHES, inches), layout="constrained")
    return figure, figure.subplot_mosaic(";".join(rows), height_ratios=heights)


def draw_fits(
    axes: Mapping[str, Axes],
    letter: str,
    results: Results,
    labels: Mapping[plot.Samples, str],
    statistic: str | None = None,
    first_colour: int = 0,
    terms: bool = True,
) -> None:
    top, strip = axes[letter], axes[letter.lower()]
    for number, (sample, label) in enumerate(labels.items(), first_colour):
        look: dict[str, Any] = {"sample": sample, "statistic": statistic, "color": f"C{number}"}
        plot.clustering(results, ax=top, label=label, terms=terms and len(labels) == 1, **look)
        plot.residuals(results, ax=strip, **look)
    strip.set_xlim(top.get_xlim())
    top.set_xlabel("")
    top.tick_params(labelbottom=False)
    top.legend(loc="upper right", handlelength=1.5, handletextpad=0.4)


def draw_occupation(
    ax: Axes, results: Results, hod: Zheng07 | Geach12, given: dict[str, float], label: str
) -> None:
    plot.occupation(results, ax=ax)
    log_mass = np.linspace(*ax.get_xlim(), 200)
    centrals, satellites = hod.occupation(hod.values_from(given, "")[np.newaxis], log_mass)
    ax.plot(log_mass, (centrals + satellites)[0], color="C1", label=label)
    ax.legend(loc="upper left")


def draw_intervals(ax: Axes, x: Sequence[float], intervals: Sequence[Interval], **look: Any) -> None:
    lo, value, hi = np.transpose(intervals)
    ax.errorbar(
        x, value, [value - lo, hi - value], elinewidth=0.8, **({"marker": "o", "linestyle": "none"} | look)
    )


def video(page: Page) -> Made:
    runs = page.run(), page.run("defaults", page.jobs[0].partition("[model]")[0])
    (row,) = (
        row for row in Table.read(video_table1.TABLE) if (row["z_med"], row["threshold"]) == (1.12, 10.25)
    )
    parameters = {"log_m_min": "logMmin", "sigma_log_m": "sigma", "log_m0": "logM0", "log_m1": "logM1"}
    parameters["alpha"] = "alpha"
    rows = []
    for name, column in (parameters | {"f_sat": "f_sat", "bias": "b", "r0": "r0"}).items():
        places = 3 if name == "f_sat" else 2
        published = f"{row[column]:g} +{row[f'{column}_plus']:g} −{row[f'{column}_minus']:g}"
        rows.append(
            [f"`{name}`", published, *(fitted(run.posteriors["video"], name, places) for run in runs)]
        )
    rows += quality_rows(None, *fits_of(*runs))

    figure, axes = panels("AB", "aB")
    draw_fits(axes, "A", runs[0], {"video": "VIDEO, 1 < z < 1.25"})
    hod = Zheng07(HaloPopulation(video_table1.COSMOLOGY, 1.12))
    given = {name: float(row[column]) for name, column in parameters.items()}
    draw_occupation(axes["B"], runs[0], hod, given, "Hatfield et al., total")
    return figure, {
        "table": table(["", "The paper", "This job", "mpihod's defaults"], rows),
        "amplitude": fitted(runs[1].posteriors["video"], "two_halo_amplitude"),
        **{name: f"{np.median(errors):.0f}%" for name, errors in video_table1.errors_in_per_cent().items()},
    }


def hizels(page: Page) -> Made:
    results = page.run()
    posterior, simple, truth = (
        part["emitters"] for part in (results.posteriors, results.simple_fits, results.truths)
    )
    assert simple.power_law and simple.linear_bias and (nz := results.measurements["emitters"].nz)
    cosmology = Cosmology(omega_m=0.27, omega_b=0.045, h=0.7, sigma8=0.8, n_s=0.96, units="Msun/h,Mpc/h")
    haloes, linear = HaloPopulation(cosmology, 2.23), simple.linear_bias.estimates
    r0 = LimberInversion(nz, cosmology).r0(29 / 3600**0.8, 0.8)
    rows = [
        [
            "power law's r0",
            "3.7 ± 0.3",
            f"{r0:.2f}",
            quoted(interval_of(simple.power_law.estimates["r0"]), 1),
        ],
        ["linear bias", "2.4 +0.1 −0.2", "", quoted(interval_of(linear["bias"]))],
        [
            "its log M",
            "11.7 ± 0.1",
            f"{characteristic_log_mass(haloes, 2.4):.2f}",
            quoted(interval_of(linear["log_m"])),
        ],
    ]
    for name, published in {
        "bias": "2.4 +0.3 −0.4",
        "log_m_eff": "12.1 +0.1 −0.2",
        "f_sat": "0.08 +0.37 −0.04",
    }.items():
        rows.append([f"HOD's `{name}`", published, f"{truth[name]:.2f}", fitted(posterior, name)])
    rows += quality_rows(None, None, *fits_of(results))

    figure, axes = panels("AB", "aB")
    draw_fits(axes, "A", results, {"emitters": "mock Hα emitters, z = 2.23"})
    given = {name: truth[name] for name in posterior.parameters}
    draw_occupation(axes["B"], results, Geach12(haloes), given, "the mock's truth, total")
    return figure, {"table": table(["", "The paper", "From the paper's inputs", "Fit to the mock"], rows)}


SDSS_DRAWN = ("mr18.0", "mr20.0", "mr21.5")  # more would overlap
GUO15_PARAMETERS = ("log_m_min", "sigma_log_m", "log_m1", "alpha")
GUO15 = {
    "mr19.5": (11.67, 0.01, 13.07, 1.06),
    "mr20.0": (11.95, 0.16, 13.33, 1.08),
    "mr20.5": (12.23, 0.18, 13.57, 1.06),
    "mr21.0": (12.78, 0.49, 13.99, 1.14),
    "mr21.5": (13.53, 0.72, 14.52, 1.14),
}


def sdss(page: Page) -> Made:
    results, rows = page.run(), []
    limits = {name: -float(name.removeprefix("mr")) for name in results.samples}
    for fit in results.fits:
        (posterior,) = fit.samples
        values = (fitted(posterior, name) for name in GUO15_PARAMETERS)
        rows.append([f"−{-limits[posterior.name]}", "mpihod", *values, chi2_of(fit), flags_in(results, fit)])
        if published := GUO15.get(posterior.name):
            rows.append(["", "the paper", *(f"{value:.2f}" for value in published), "", ""])

    figure, axes = panels("AB", "aB", inches=3.6)
    draw_fits(axes, "A", results, {name: f"$M_r < {limits[name]:g}$" for name in SDSS_DRAWN})
    ax = axes["B"]
    for name, symbol, colour in (("log_m1", "M_1", "C4"), ("log_m_min", r"M_\mathrm{min}", "C5")):
        intervals = [posterior.interval(name) for posterior in results.posteriors.values()]
        draw_intervals(ax, list(limits.values()), intervals, color=colour, label=f"${symbol}$, mpihod")
    published = [(limits[name] - 0.07, values[column]) for name, values in GUO15.items() for column in (0, 2)]
    ax.plot(*np.transpose(published), label="Guo et al.", **PUBLISHED)
    ax.set(xlabel="$M_r$ threshold", ylabel=log_mass_label(results.units), xlim=(-17.7, -21.8))
    ax.legend(**BOXED)
    chi2, dof = sum(fit.chi2 for fit in results.fits), sum(fit.dof for fit in results.fits)
    heading = ["M_r <", "", *(f"`{name}`" for name in GUO15_PARAMETERS), "χ² / dof", "Flags"]
    return figure, {
        "table": table(heading, rows),
        "chi2": f"{chi2:.0f} for {dof}",
        "chance": chance_of(chi2, dof),
    }


def cmass(page: Page) -> Made:
    runs = page.run(), page.run("freer", page.jobs[0] + page.jobs[1])
    published = {"log_m_min": "13.13 ± 0.13", "sigma_log_m": "0.47", "log_m1": "14.21 ± 0.13"}
    published |= {
        "alpha": "1.13 ± 0.15",
        "sigma8": "0.785 ± 0.04",
        "f_off": "0.34 ± 0.18",
        "two_halo_amplitude": "",
    }
    posteriors = [run.posteriors["cmass"] for run in runs]
    rows = [
        [f"`{name}`", value, *(fitted(fit, name) if name in fit.free else "fixed" for fit in posteriors)]
        for name, value in published.items()
    ]
    rows += quality_rows(None, *fits_of(*runs))
    figure, axes = panels("AB", "ab")
    for letter, statistic in zip("AB", ("wp", "delta_sigma"), strict=True):
        draw_fits(axes, letter, runs[0], {"cmass": "CMASS, z = 0.53"}, statistic)
    return figure, {"table": table(["", "The paper", "This job", "With the further lines"], rows)}


def desi(page: Page) -> Made:
    results = page.run()
    posteriors = results.posteriors.values()
    s8 = (np.array(posterior.interval("sigma8")) * np.sqrt(0.3152 / 0.3) for posterior in posteriors)
    rows = [["S8", "0.793 ± 0.017", *(quoted(interval, 3) for interval in s8)]]
    for name in ("log_m_min", "log_m1", "alpha", "f_sat", "bias"):
        rows.append([f"`{name}`", "", *(fitted(posterior, name) for posterior in posteriors)])
    rows += quality_rows(None, *fits_of(results))
    figure, axes = panels("AB", "ab")
    for letter, statistic in zip("AB", ("wp", "delta_sigma"), strict=True):
        draw_fits(axes, letter, results, {"BGS2": "BGS2, z = 0.25", "LRG1": "LRG1, z = 0.51"}, statistic)
    return figure, {"table": table(["", "The paper, all samples", *results.samples], rows)}


PAQUEREAU25 = {  # at each redshift: the value, its error below, and its error above
    "log_m_min": (
        (12.136, 0.079, 0.067),
        (11.851, 0.040, 0.065),
        (11.744, 0.045, 0.043),
        (11.464, 0.043, 0.050),
    ),
    "log_m1": (
        (13.334, 0.145, 0.257),
        (12.803, 0.073, 0.147),
        (12.759, 0.134, 0.100),
        (12.297, 0.077, 0.093),
    ),
    "alpha": ((0.661, 0.281, 0.226), (0.840, 0.163, 0.116), (0.768, 0.213, 0.294), (1.938, 0.109, 0.062)),
    "f_sat": ((0.118, 0.018, 0.019), (0.129, 0.017, 0.016), (0.064, 0.011, 0.011), (0.019, 0.004, 0.004)),
    "bias": ((1.842, 0.050, 0.061), (2.608, 0.051, 0.063), (3.981, 0.084, 0.090), (6.377, 0.151, 0.177)),
}
COSMOS_WEB_BINS = ((1, 1.5), (2, 2.5), (3, 4), (5, 6))


def published_cosmos_web(quantity: str) -> list[Interval]:
    return [(value - below, value, value + above) for value, below, above in PAQUEREAU25[quantity]]


def draw_cosmos_web(results: Results) -> Figure:
    figure = Figure(figsize=(WIDTH_INCHES, 5), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=(3, 2))
    axes = above.subplot_mosaic("ABCD;abcd", height_ratios=(3, 1))
    for letter, sample, (z_lo, z_hi) in zip("ABCD", results.samples, COSMOS_WEB_BINS, strict=True):
        top, strip = axes[letter], axes[letter.lower()]
        strip.axhspan(-1, 1, color=PALE, linewidth=0, zorder=0)
        strip.set(xlim=(8e-5, 0.3), ylim=(-4.2, 4.2), yticks=[-2, 0, 2])  # one range for all four
        draw_fits(axes, letter, results, {sample: sample}, terms=False)
        top.get_legend().remove()
        log_mstar = results.measurements[sample].tracer.log_mstar_min
        label = f"${z_lo} < z < {z_hi}$\n" + rf"$\log M_\bigstar > {log_mstar:g}$"
        top.text(0.96, 0.97, label, transform=top.transAxes, ha="right", va="top", fontsize=8)
        top.set_yscale("asinh", linear_width=0.01)
        top.set(ylim=(-0.04, 300), yticks=[0, 0.1, 1, 10, 100], yticklabels=["0", "0.1", "1", "10", "100"])
        top.set_yticks([], minor=True)
        top.axhline(0, color="0.75", linewidth=0.6, zorder=0)
        for ax in (top, strip):
            ax.set(xlim=(8e-5, 0.3), xticks=[1e-3, 1e-2, 1e-1])
            ax.label_outer()
    labels = {
        "log_m_min": log_mass_label(results.units, r"M_\mathrm{min}"),
        "f_sat": r"$f_\mathrm{sat}$",
        "bias": "$b$",
    }
    z, alone = np.mean(COSMOS_WEB_BINS, axis=1), [fit.samples[0] for fit in results.separate_fits]
    for ax, (quantity, label) in zip(below.subplots(1, 3), labels.items(), strict=True):
        draw_intervals(ax, z - 0.17, published_cosmos_web(quantity), label="Paquereau et al.", **PUBLISHED)
        separate = [posterior.interval(quantity) for posterior in alone]
        draw_intervals(ax, z, separate, color="C1", marker="^", label="each alone")
        joint = [posterior.interval(quantity) for posterior in results.posteriors.values()]
        draw_intervals(ax, z + 0.17, joint, color="C0", label="one law")
        ax.set(xlabel="$z$", ylabel=label, xticks=range(1, 7))
    below.axes[0].legend(loc="upper right", handletextpad=0.1, borderaxespad=0.3, fontsize=7, **BOXED)
    return figure


def cosmos_web(page: Page) -> Made:
    results = page.run()
    (joint,), separate, rows = results.fits, results.separate_fits, []
    places = {name: 3 if name == "f_sat" else 2 for name in PAQUEREAU25}
    for number, ((z_lo, z_hi), fit) in enumerate(zip(COSMOS_WEB_BINS, separate, strict=True)):
        published = (quoted(published_cosmos_web(name)[number], places[name]) for name in places)
        alone, by_law = (
            [fitted(posterior, name, places[name]) for name in places]
            for posterior in (fit.samples[0], joint.samples[number])
        )
        rows += [
            [f"{z_lo} to {z_hi}", "the paper", *published, "", ""],
            ["", "alone", *alone, chi2_of(fit), flags_in(results, fit)],
            ["", "one law", *by_law, "", flags_in(results, joint)],
        ]
    return draw_cosmos_web(results), {
        "table": table(["z", "", *(f"`{name}`" for name in places), "χ² / dof", "Flags"], rows),
        "chi2": f"{joint.chi2:.1f} for {joint.dof}",
        "chance": chance_of(joint.chi2, joint.dof),
        "chi2_alone": f"{sum(fit.chi2 for fit in separate):.1f} for {sum(fit.dof for fit in separate)}",
        "z_slope": quoted(joint.samples[0].interval("z_slope")),
        "amplitude": fitted(results.posteriors["z3"], "two_halo_amplitude"),
    }


def odin(page: Page) -> Made:
    results, columns = page.run(), []
    for name, bias in (("N419", "1.7"), ("N501", "2.0")):
        posterior, simple = results.posteriors[name], results.simple_fits[name]
        assert simple.power_law and simple.linear_bias
        ours = [
            quoted(interval_of(simple.linear_bias.estimates["bias"])),
            fitted(posterior, "bias"),
            quoted(interval_of(simple.power_law.estimates["r0"]), 1),
            fitted(posterior, "r0", 1),
            fitted(posterior, "log_duty", 1),
        ]
        columns += [[bias, bias, "3.0 ± 0.2", "3.0 ± 0.2", ""], ours]
    labels = ["linear bias", "HOD's `bias`", "power law's r0", "HOD's `r0`", "`log_duty`"]
    near, far = fits_of(results)
    rows = [*zip(labels, *columns, strict=True), *quality_rows(None, near, None, far)]
    figure, axes = panels("AB", "ab")
    draw_fits(axes, "A", results, {"N419": "N419, z = 2.4"}, terms=False)
    draw_fits(axes, "B", results, {"N501": "N501, z = 3.1"}, first_colour=1, terms=False)
    heading = ["", "z = 2.4: the paper", "mpihod", "z = 3.1: the paper", "mpihod"]
    always_on = page.run("no-duty-cycle", page.jobs[0].partition("[parameters]")[0])
    return figure, {
        "table": table(heading, rows),
        "r0_always_on": " and ".join(fitted(fit.samples[0], "r0", 1) for fit in always_on.fits),
        "chi2_always_on": " and ".join(map(chi2_of, always_on.fits)),
    }


def aspire(page: Page) -> Made:
    results, log_h = page.run(), np.log10(Cosmology.from_astropy("Planck18").h)
    by_slope = [
        page.run("power-laws", page.jobs[1]),
        page.run("steeper", page.jobs[1] + "[power_law]\nbeta = 1\n"),
    ]
    auto, cross = ([run.simple_fits[name].power_law for run in by_slope] for name in ("auto", "cross"))
    auto_r0, cross_r0 = (
        [quoted(interval_of(fit.estimates["r0"]), 1) for fit in fits] for fits in (auto, cross)
    )
    rows = [
        ["r0, emitters", "4.7 +0.4 −0.5", fitted(results.posteriors["emitters"], "r0", 1), *auto_r0, ""],
        ["r0, quasars × emitters", "8.7 +0.8 −0.9", "", *cross_r0, ""],
    ]
    for name, published in (("emitters", "10.55 +0.11 −0.12"), ("quasars", "12.13 +0.31 −0.38")):
        linear = interval_of(results.simple_fits[name].linear_bias.estimates["log_m_min"])
        of_hod, of_bias = (
            quoted(np.array(mass) - log_h)
            for mass in (results.posteriors[name].interval("log_m_min"), linear)
        )
        rows.append([f"log M_min, {name}", published, of_hod, "", "", of_bias])
    rows += quality_rows(None, *fits_of(results), None, None, None)
    figure, axes = panels("AB", "ab")
    draw_fits(axes, "A", results, {"emitters": "[O III] emitters, z = 6.6"})
    draw_fits(axes, "B", results, {("quasars", "emitters"): "quasars × emitters"}, first_colour=1)
    return figure, {
        "table": table(["", "The paper", "HOD", "Power law, γ = 1.8", "γ = 2", "Linear bias"], rows),
        "cross_chi2": " and ".join(f"{fit.chi2:.1f}" for fit in cross),
    }


class Paper(NamedTuple):
    data_folder: str
    reproduce: Callable[[Page], Made]


PAPERS = {
    "video": Paper("video", video),
    "hizels": Paper("", hizels),
    "sdss": Paper("guo15", sdss),
    "cmass": Paper("cmass", cmass),
    "desi": Paper("desi-dr1", desi),
    "cosmos-web": Paper("cosmos-web/four-redshifts", cosmos_web),
    "odin": Paper("odin", odin),
    "aspire": Paper("aspire", aspire),
}
