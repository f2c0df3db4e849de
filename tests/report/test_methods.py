"""The methods section says what the run did, cites just what it used, and compiles."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest
from astropy.cosmology import realizations

from mpihod.cli import main
from mpihod.config.schema import Job
from mpihod.core.formulas import parse_formula, symbol_of_name
from mpihod.cosmology.settings import astropy_parameters
from mpihod.likelihood.covariance.shrinkage import percival_factor
from mpihod.likelihood.likelihood import make_likelihood
from mpihod.parallel.store import Store
from mpihod.pipeline.outputs import Outputs
from mpihod.pipeline.publishing import findings_of
from mpihod.report.methods import bibliography, cited_keys, cosmology_source, methods_latex, references_of
from mpihod.report.methods_facts import likelihood_sentences, problem_of
from mpihod.report.methods_priors import formula_latex
from mpihod.sampling.optimise import with_final_errors
from mpihod.statistics.data_vector import DataVector
from mpihod.survey.tracer import ColumnRange

FILES = ("methods.tex", "methods_appendix.tex", "references.bib")


@pytest.fixture
def runs(thresholds, joint_bins, spectroscopic, published):
    return thresholds, joint_bins, spectroscopic, published


def text_of(run):
    return " ".join(word for name in FILES[:2] for word in (run.folder / name).read_text().split())


def as_if(run, results=None, **tables):
    """The findings, had the job had these keys."""
    settings = json.loads(run.findings.results.job)
    for name, keys in tables.items():
        (settings[name][0] if isinstance(settings[name], list) else settings[name]).update(keys)
    job = Job.model_validate(settings, context={"check_files": False})
    return findings_of(job, replace(run.findings.results, job=job.model_dump_json(), **results or {}))


def written(findings):
    return " ".join("".join(methods_latex(findings)).split())


def test_the_numbers_are_the_runs(joint_bins):
    text, results = text_of(joint_bins), joint_bins.findings.results
    (fit,), (field,) = results.fits, results.fields
    counts = [len(field.members[name].index) for name in results.samples]
    theta_deg = np.geomspace(0.003, 0.1, 9)[1::2]
    area_deg2 = 0.8 * np.degrees(np.sin(np.radians(30.3)) - np.sin(np.radians(29.7)))
    for expected in (
        r"$\Omega_\mathrm{m} = 0.3$, $\Omega_\mathrm{b} = 0.049$, $h = 0.7$, $\sigma_8 = 0.8$",
        r"Lengths are comoving and in Mpc, halo masses $M$ are in $M_\odot$",
        f"The mock field covers ${area_deg2:.3f}$~deg$^2$, and is traced by 30,000 random points",
        r"At $0.5 \leq z < 0.7$, the samples with $\log M_\star$ of 9.6--10.5 and 10.5--12 "
        f"hold {counts[0]:,} and {counts[1]:,} galaxies",
        "4 logarithmic bins from $0.003$ to $0.1$~deg",
        "jackknife over $32$ patches",
        f"at 4 points (${theta_deg[0]:.3g}$ to ${theta_deg[-1]:.3g}$~deg)",
        r"$11 < \log M_\mathrm{knee} < 14$",
        r"fix $\beta = 0.4$, $\delta = 0.5$",
        r"$\nu = 8$",
        f"${fit.chain.shape[1]}$ walkers take ${fit.chain.shape[0]}$ steps",
        rf"size is {fit.ess:,.0f} and the largest split $\hat{{R}}$ is {fit.r_hat:.3f}",
    ):
        assert expected in text


def test_units_and_fitted_scales_follow_the_job(thresholds, spectroscopic):
    assert r"halo masses $M$ are in $h^{-1}\,M_\odot$" in text_of(thresholds)
    assert r"$9.845 < \log M_\mathrm{min} < 14.85$" in text_of(thresholds)  # 10 to 15, in Msun
    assert r"$w(\theta)$ at 3 points" in text_of(thresholds)  # of the 4 that were measured
    assert r"$\pi_\mathrm{max} = 20$~$h^{-1}$\,Mpc" in text_of(spectroscopic)


def test_each_run_has_the_entries_that_it_cites_and_no_others(runs):
    for run in runs:
        entries = re.findall(r"^@\w+\{(\w+),", (run.folder / "references.bib").read_text(), re.M)
        cited = {key for keys in re.findall(r"\\cite[tp]\{(.*?)\}", text_of(run)) for key in keys.split(", ")}
        assert sorted(cited) == entries and len(entries) > 10


def test_every_citation_of_the_template_has_an_entry_with_its_year():
    template = files("mpihod.report").joinpath("templates/methods.tex").read_text()
    assert {"landy1993", "zu2015"} < cited_keys(template) <= bibliography().keys()
    for key, entry in bibliography().items():
        assert f"year = {{{re.search(r'[0-9]{4}', key)[0]}}}" in entry


@pytest.mark.parametrize(
    ("run", "used", "unused"),
    [
        (
            "thresholds",
            "landy1993 hatfield2016 mohammad2022 kaiser1987 zheng2007 tinker2008 coles1991 hearin2017",
            "davis1983 dalcin2021 limber1953 sinha2020 nishimichi2019 percival2022 takahashi2012",
        ),
        ("joint_bins", "limber1953 behroozi2010 groth1977", "kaiser1987 zheng2007 hatfield2016"),
        ("spectroscopic", "davis1983 percival2022 wedderburn1974", "kaiser1987 limber1953 more2015"),
        ("published", "geach2012 parno2018 sinha2020", "landy1993 groth1977 wedderburn1974 coles1991"),
    ],
)
def test_a_run_cites_only_its_own_methods(request, run, used, unused):
    cited = cited_keys(text_of(request.getfixturevalue(run)))
    assert cited >= {*used.split()} and not cited & {*unused.split()}


NO_HOD_FIT = {"fits": (), "variants": {}}
OTHER_JOBS = [
    ({"model": {"two_halo": "nbody"}}, r"are fitted to Dark Emulator \citep{nishimichi2019}", "tinker2005"),
    ({"model": {"two_halo": "tinker05"}}, r"\citet{coupon2012}", "nishimichi2019"),
    ({"model": {"concentration": "Diemer15"}}, r"\texttt{Diemer15} concentrations of \textsc{ccl}", "duffy"),
    ({"model": {"transfer_function": "bbks"}}, "bardeen1986", "eisenstein1998"),
    ({"model": {"integral_constraint": "subtract"}}, "compared with the model's $w - C$", "(1 + C)"),
    ({"model": {"evolution": True}}, "evolve across", "single redshift"),
    ({"model": {"likelihood_without": ["massive_haloes"]}}, "Poisson scatter in", "most massive"),
    ({"model": {"likelihood_without": ["halo_counts"]}}, "most massive", "Poisson scatter in"),
    ({"clustering": {"errors": "delete_one"}}, "delete-one jackknife", "mohammad2022"),
    ({"clustering": {"errors": "galaxy_bootstrap"}}, "leave out cosmic variance", "full covariance"),
    ({"clustering": {"errors": "mocks"}}, "lognormal mock surveys", "combines shot noise"),
    ({"sampler": {"method": "ensemble"}}, "ensemble slice sampling", "parno2018"),
    ({"fields": {"z_error": 0.03}}, r"error of $0.03\,(1 + z)$", "taken as exact"),
    ({"fields": {"catalogue": "c.fits", "columns": {"z": "z", "log_mstar": "m"}}}, "The field", "mock"),
    ({"samples": {"cuts": [{"column": "m_uv", "max": -20}]}}, r"which {m\_uv $\geq$ -20}", "m_uv"),
    ({"priors": {"b_sat": {"mean": 10, "sigma": 1}}}, r"= 10 \pm 1$ (cut at $5$ and $15$)", "$1 < B"),
    ({"priors": {"b_cut": "b_sat / 7"}}, r"set $B_\mathrm{cut} = B_\mathrm{sat} / 7$", "= 1.47"),
    ({"results": NO_HOD_FIT}, "jackknife", "zeus"),
    ({"results": NO_HOD_FIT | {"missing": {"fit a": "not done yet"}}}, "is unfinished", "likelihood"),
]


@pytest.mark.parametrize(("changes", "present", "absent"), OTHER_JOBS)
def test_the_text_follows_the_job(joint_bins, changes, present, absent):
    text, before = written(as_if(joint_bins, **changes)), text_of(joint_bins)
    assert present in text and absent not in text
    assert present not in before or absent in before


def test_lensing_parameters_are_given_for_the_sample_that_has_lensing(spectroscopic):
    (fit,) = spectroscopic.findings.results.fits
    samples = tuple(replace(own, labels={**own.labels, "f_off": "f_o"}) for own in fit.samples)
    results = {"fits": (replace(fit, samples=samples),)}
    text = written(as_if(spectroscopic, results, priors={"f_off": [0, 0.5]}))
    assert r"\log M_\star > 10.4$) we take a flat prior over $0 < f_o < 0.5$" in text and "more2015" in text


def test_the_links_between_thresholds_are_stated(thresholds):
    link = r"$D = 0.3$ for $\log M_1 - \log M_\mathrm{min}$"
    assert link in text_of(thresholds)
    assert r"for $\alpha$" not in text_of(thresholds), "the job fixes it"
    assert link not in written(as_if(thresholds, model={"smooth_thresholds": False}))


def test_thresholds_in_another_column_are_listed(joint_bins):
    measurements = {
        name: replace(one, tracer=replace(one.tracer, column_range=ColumnRange("M_UV", max=limit)))
        for (name, one), limit in zip(
            joint_bins.findings.results.measurements.items(), (-19, -20), strict=True
        )
    }
    text = written(as_if(joint_bins, NO_HOD_FIT | {"measurements": measurements}))
    assert r"the samples with {M\_UV} $< -19$ and {M\_UV} $< -20$ hold" in text


def test_a_fit_that_did_not_converge_is_named(published):
    (fit,) = published.findings.results.fits
    assert "did not converge" not in text_of(published)
    assert "did not converge for the sample" in written(
        as_if(published, {"fits": (replace(fit, converged=False),)})
    )


@pytest.mark.parametrize(
    ("errors", "patches", "independent", "without"),
    [
        ("jackknife", 32, 32, []),
        ("jackknife", 32, 32, ["shrinkage", "massive_haloes"]),
        ("jackknife", 32, None, ["halo_counts", "unseen_density"]),
        ("delete_one", 32, 32, []),
        ("galaxy_bootstrap", 0, None, []),
        ("mocks", 0, 32, []),
    ],
)
def test_the_terms_that_are_described_are_those_of_the_likelihood(
    joint_bins, errors, patches, independent, without
):
    findings = as_if(joint_bins, model={"likelihood_without": without})
    problem = problem_of(findings, findings.results.samples[:1])
    w, density = (
        replace(block, realisations=replace(block.realisations, kind=errors, patches=patches))
        for block in problem.data.blocks
    )
    problem = replace(problem, data=DataVector((replace(w, independent_samples=independent), density)))
    text, likelihood = " ".join(likelihood_sentences(problem.comparison()).values()), make_likelihood(problem)
    free = likelihood.prior.draw(1, np.random.default_rng(0))
    ratio, trial = likelihood.core.covariance[:4, :4] / w.covariance, likelihood.evaluate(free)
    assert ("percival2022" in text) == np.allclose(ratio, percival_factor(32, 4, free.size))
    assert ("shrunk towards" in text) == (np.ptp(ratio) > 1e-6)
    assert ("each trial HOD" in text) == (trial.count_covariance is not None)
    assert ("lack the most massive" in text) == (trial.log_probability[0] < 0)
    assert ("takada2013" in text) == (with_final_errors(likelihood).core.covariance[0, -1] != 0)


def counted_with(run, **how):
    def recounted(block):
        parts = (replace(part, counts=replace(part.counts, **how)) for part in block.fields)
        return replace(block, fields=tuple(parts))

    measurements = {
        name: replace(measurement, data=DataVector(tuple(map(recounted, measurement.data.blocks))))
        for name, measurement in run.findings.results.measurements.items()
    }
    return written(as_if(run, {"measurements": measurements}))


def test_a_way_of_counting_is_cited_only_if_it_counted(joint_bins, published):
    assert "sinha2020" in counted_with(joint_bins, used_corrfunc=True)
    assert "Corrfunc" not in counted_with(joint_bins, used_corrfunc=False)
    assert "Corrfunc" in text_of(published) and "Corrfunc" not in written(
        as_if(published, {"simulations": {}})
    )
    assert "keihanen2019" in counted_with(joint_bins, short_cut="split randoms")
    assert "keihanen2019" not in text_of(joint_bins)
    (field,) = joint_bins.findings.results.fields
    assert "gorski2005" in written(as_if(joint_bins, {"fields": (replace(field, has_healpix_mask=True),)}))
    assert "gorski2005" not in text_of(joint_bins)


@pytest.mark.parametrize("name", realizations.available)
def test_a_named_cosmology_cites_the_paper_that_astropy_names(name):
    parameters = astropy_parameters(name)
    entry = bibliography()[cosmology_source(SimpleNamespace(**parameters))]
    volume, page = (re.search(rf"{key} = {{(\w+)}}", entry)[1] for key in ("volume", "pages"))
    assert f"{volume}, {page}" in getattr(realizations, name).meta["reference"]
    assert cosmology_source(SimpleNamespace(**parameters | {"omega_m": 0.35})) is None


def test_the_section_has_short_paragraphs_and_leaves_the_terms_to_the_appendix(runs, joint_bins):
    for run in runs:
        paragraphs = (run.folder / "methods.tex").read_text().split("\n\n")
        assert max(len(paragraph.split()) for paragraph in paragraphs) < 220
    section, appendix = methods_latex(joint_bins.findings)
    assert "takada2013" in appendix and "takada2013" not in section
    assert r"\ref{app:fits}" in section and r"\label{app:fits}" in appendix
    assert appendix.count(r"\paragraph") == len(
        likelihood_sentences(
            problem_of(joint_bins.findings, joint_bins.findings.results.samples).comparison()
        )
    )


@pytest.mark.parametrize(
    ("formula", "latex"),
    [
        ("0.76 * m + 2.3", r"0.76 \times \log M + 2.3"),
        ("a - (m - 1) / (2 * a)", r"\alpha - (\log M - 1) / (2 \times \alpha)"),
        ("m ** -a * (-a) ** 2", r"{(\log M)}^{-\alpha} \times {(-\alpha)}^{2}"),
        ("a / 1e-7", r"\alpha / (1\times10^{-7})"),
    ],
)
def test_a_formula_keeps_its_meaning(formula, latex):
    assert formula_latex(parse_formula(formula, "priors.x"), {"a": r"\alpha", "m": r"\log M"}) == latex


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("a_halo", r"a_{\mathrm{halo}}"),
        ("beta0", r"\beta_{\mathrm{0}}"),
        ("log_m_knee_1", r"\log M_{\mathrm{knee},\mathrm{1}}"),
        ("log_mstar", r"\log M_{\star}"),
        ("log_duty", r"\log p_{\mathrm{duty}}"),
        ("b", r"p_{\mathrm{b}}"),  # b is the bias
        ("log_", r"p_{\mathrm{log}}"),
    ],
)
def test_a_users_parameter_has_a_symbol(name, symbol):
    assert symbol_of_name(name) == symbol


def test_names_stay_text(published):
    assert r"{\textless{}b\textgreater{}a\_b\$ \& 50\%\textbackslash{}x" in text_of(published)


@pytest.mark.skipif(not shutil.which("bibtex"), reason="LaTeX is not installed")
def test_the_sections_and_every_reference_compile(runs, joint_bins, tmp_path):
    sections = [(run.folder / name).read_text() for run in runs for name in FILES[:2]]
    body = "\n".join(
        [*sections, *("".join(methods_latex(as_if(joint_bins, **one[0]))) for one in OTHER_JOBS)]
    )
    (tmp_path / "references.bib").write_text(references_of(rf"\citep{{{', '.join(bibliography())}}}"))
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{natbib}}\begin{{document}}{body}\nocite{{*}}"
        r"\bibliographystyle{plainnat}\bibliography{references}\end{document}"
    )
    pdflatex = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-draftmode", "paper"]
    for command in (pdflatex, ["bibtex", "paper"], pdflatex, pdflatex):
        status = subprocess.run(command, cwd=tmp_path, check=False, capture_output=True).returncode
        log = (tmp_path / "paper.log").read_text(errors="replace")
        assert status == 0, log[-1500:]
    assert "undefined" not in log and "Missing character" not in log
    assert (tmp_path / "paper.bbl").read_text().count(r"\bibitem") == len(bibliography())


def test_the_page_links_both_files_and_mpihod_knows_them(published, tmp_path):
    folder = shutil.copytree(published.folder, tmp_path / "out")
    assert all(f'href="{name}"' in (folder / "report.html").read_text() for name in FILES)
    Outputs(Store(folder)).set_aside()
    assert all(list(folder.glob(f"superseded/*/{name}")) for name in FILES)


@pytest.mark.parametrize("name", FILES)
def test_a_users_file_of_that_name_is_refused_before_any_work(published, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert main(["run", str(published.folder.parent / "job.toml"), "--out", str(tmp_path)]) == 2
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_the_scales_that_lack_close_pairs_are_named_with_their_cause(joint_bins):
    def lacking(block):
        keys = {
            "theta_min_deg": 0.001,
            "collision_deg": 62 / 3600,
            "spoilt": np.arange(len(block.scales)) < 2,
        }
        return replace(block, **keys) if block.window else block

    measurements = {
        name: replace(measured, data=DataVector(tuple(map(lacking, measured.data.blocks))))
        for name, measured in joint_bins.findings.results.measurements.items()
    }
    text, end = (
        written(as_if(joint_bins, {"measurements": measurements})),
        next(iter(measurements.values()))["wtheta"].scales_hi[1],
    )
    assert "pairs within $0.001$~deg on the sky are left out" in text and "within at most $62$~arcsec" in text
    assert f"do not fit $w(\\theta)$ below ${end:.3g}$~deg" in text
    assert "on the sky are left out" not in text_of(joint_bins)


@pytest.mark.parametrize(("correlation", "words"), [(0.0, "taken as independent"), (0.3, "given covariance")])
def test_a_tables_covariance_is_stated_as_it_was_used(published, correlation, words):
    def correlated(block):
        products = np.outer(block.errors, block.errors)
        return replace(
            block, covariance=correlation * products + (1 - correlation) * np.diag(block.errors**2)
        )

    measurements = {
        name: replace(sample, data=DataVector(tuple(map(correlated, sample.data.blocks))))
        for name, sample in published.findings.results.measurements.items()
    }
    text = written(as_if(published, {"measurements": measurements}))
    assert words in re.search(r"The existing points keep[^.]*", text)[0]
