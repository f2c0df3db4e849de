import logging

import numpy as np
import pytest

from mpihod.naming import file_stem
from mpihod.report import exports
from mpihod.report.document import report_pieces, write_page
from mpihod.report.page import Preview


def test_sacc_reads_back_the_measurement(thresholds):
    sacc = pytest.importorskip("sacc")
    for name, measurement in thresholds.findings.results.measurements.items():
        data = sacc.Sacc.load_fits(str(thresholds.folder / "exports" / "sacc" / f"{file_stem(name)}.fits"))
        (tracer,) = data.tracers.values()
        theta_arcmin, w, covariance = data.get_theta_xi(
            "galaxy_density_xi", *[tracer.name] * 2, return_cov=True
        )
        assert theta_arcmin == pytest.approx(60 * measurement.theta_deg)
        assert np.array_equal(w, measurement.w) and np.array_equal(covariance, measurement.covariance)
        assert np.array_equal([tracer.z, tracer.nz], [measurement.nz.z, measurement.nz.density])
        assert data.metadata["sample"] == name.replace("é", r"\xe9")


@pytest.mark.parametrize(
    ("run", "free", "bias"),
    [
        ("published", ["log_m_c"], "bias"),
        ("joint_bins", ["log_m_knee", "log_mstar_knee", "b_sat"], "bias_2"),
        (
            "thresholds",
            [f"{p}_{n}" for n in "12" for p in ("log_m_min", "sigma_log_m", "log_m0", "log_m1")],
            "bias_2",
        ),
    ],
)
def test_getdist_reads_back_the_posterior(request, run, free, bias):
    getdist = pytest.importorskip("getdist")
    run = request.getfixturevalue(run)
    (fit,) = run.findings.results.fits
    root = run.folder / "exports" / "getdist" / file_stem(fit.samples[0].name) / "chain"
    samples = getdist.loadMCSamples(str(root), no_cache=True)
    assert samples.paramNames.getRunningNames() == free
    assert samples[bias] == pytest.approx(fit.samples[-1].draws["bias"])
    assert samples.paramNames.parWithName(bias).comment == fit.samples[-1].name
    assert [samples.ranges.getLower(name) for name in free] == pytest.approx(fit.prior_lower)

    positions = fit.chain.reshape(-1, len(free))
    for row, minus_log_posterior in zip(samples.samples[:20, : len(free)], samples.loglikes, strict=False):
        step = np.argmin(np.abs(positions - row).sum(axis=1))
        assert -minus_log_posterior == pytest.approx(fit.log_posterior.ravel()[step], rel=1e-5)


def test_without_sacc_there_are_chains_and_one_line_in_the_log(published, monkeypatch, caplog):
    monkeypatch.setattr(exports, "has_sacc", lambda: False)
    monkeypatch.setattr("mpihod.report.document.write_whole", lambda path, text: None)
    job, results = published.findings.job, published.findings.results
    with caplog.at_level(logging.INFO, "mpihod"):
        pieces = report_pieces(job, results)
        write_page(job, results, pieces, [Preview()] * len(pieces), published.folder)
    assert [piece.files[0].split("/")[1] for piece in pieces if piece.kind == "export"] == ["getdist"]
    assert sum("sacc is not installed" in message for message in caplog.messages) == 1
