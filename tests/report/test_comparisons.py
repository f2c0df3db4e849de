import numpy as np
import pytest

from mpihod.analysis.given_tables import read_comparisons
from mpihod.config.schema import Job
from mpihod.core.errors import InputError
from mpihod.pipeline.plan import cosmology_of
from mpihod.pipeline.publishing import check_report_inputs

COSMOLOGY = {"omega_m": 0.3, "omega_b": 0.049, "h": 0.7, "sigma8": 0.8, "n_s": 0.96}


def job_with(path, text=None, **settings):
    if text is not None:
        path.write_text(text)
    return Job(units="Msun,Mpc", cosmology=COSMOLOGY, report={"comparisons": [{"file": path, **settings}]})


def comparisons_of(job):
    return read_comparisons(job.report, cosmology_of(job))


def test_halo_masses_and_lengths_are_converted_and_nothing_else(tmp_path):
    text = "Z,log_mstar,log_m1,log_m1_err,r0,r0_lo,r0_hi,bias\n0.5,10.2,13,0.1,7,6.3,8.4,\n1,10.6,,,,,,1.5\n"
    (other,) = comparisons_of(job_with(tmp_path / "theirs.csv", text, units="Msun/h,Mpc/h"))
    assert other.label == "theirs" and other.places["log_mstar_median"].tolist() == [10.2, 10.6]
    assert other.intervals["log_m1"][:, 0] == pytest.approx(np.array([12.9, 13, 13.1]) - np.log10(0.7))
    assert other.intervals["r0"][:, 0] == pytest.approx([9, 10, 12])
    assert np.isnan(other.intervals["bias"][1, 0]) and other.intervals["bias"][:, 1].tolist() == [1.5] * 3


def test_a_comparison_takes_every_declaration(tmp_path):
    text = "zbar,M,MUV,r0,mmin\n1,10,-20,3,12\n3,10,-20,3,12\n"
    columns = {"z": "zbar", "log_mstar": "M", "column_median": "MUV", "log_m_min": "mmin"}
    keys = {"columns": columns, "physical": True, "mstar_unit": "Msun/h2", "magnitude_h": True}
    (other,) = comparisons_of(job_with(tmp_path / "theirs.csv", text, **keys))
    assert other.intervals["r0"][1] == pytest.approx([6, 12])
    assert other.intervals["log_m_min"][1] == pytest.approx([12, 12])
    assert other.places["log_mstar_median"] == pytest.approx(10 - 2 * np.log10([0.7, 0.7]))
    assert other.places["column_median"] == pytest.approx(-20 + 5 * np.log10([0.7, 0.7]))


def test_one_runs_table_serves_as_anothers_comparison(joint_bins):
    (other,) = comparisons_of(job_with(joint_bins.folder / "tables" / "table1.ecsv"))
    expected = [own.interval("bias") for own in joint_bins.findings.posteriors.values()]
    assert pytest.approx(np.transpose(expected)) == other.intervals["bias"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("z,log_mstar,log_m1\n1,10,1e13\n", "data row 1 has a log_m1 over 20: give a logarithm"),
        ("z,log_mstar,bias,bias_lo,bias_hi\n1,10,1.5,0.1,0.1\n", "not the errors"),
        ("z,log_mstar,b\n1,10,1.5\n", "one of: log_m_min"),
        ("log_mstar,bias\n10,1.5\n", "Add or declare a column z"),
        ("z,bias\n1,1.5\n", "Add a column log_mstar"),
        ("z,log_mstar,bias\n1,10,1.5\n1,10,high\n", "not a number"),
    ],
)
def test_faulty_tables_are_refused_with_the_cause(tmp_path, text, cause):
    job = job_with(tmp_path / "theirs.csv", text)
    samples = [{"z": (0.5, 1), "log_mstar_min": [10, 10.5]}]
    field = {"z_error": 0, "box": {"ra_deg": (0, 1), "dec_deg": (0, 1)}}
    job = Job(**dict(job) | {"samples": samples, "fields": [field], "mock": {"z": (0.5, 1)}})
    with pytest.raises(InputError, match=cause):
        check_report_inputs(job)


def test_an_unknown_featured_sample_is_refused():
    with pytest.raises(InputError, match="report.featured_sample"):
        check_report_inputs(Job(units="Msun,Mpc", cosmology=COSMOLOGY, report={"featured_sample": "none"}))
