"""Do fits to Dark Emulator's noise-free statistics return its parameters? Every point has a 5% error."""

import argparse
import sys
from pathlib import Path
from typing import Any, get_args

import numpy as np
from compare import print_header, print_row
from scipy.interpolate import CubicSpline

import mpihod
from mpihod.core.arrays import FloatArray
from mpihod.sampling.fit import HodFit
from mpihod.statistics.data_vector import Block, DataVector, Measurement
from mpihod.statistics.window import published_window
from mpihod.survey.tracer import Tracer
from mpihod.theory.settings import TwoHalo

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "support"))
from simulations import read_cases  # noqa: E402

RELATIVE_ERROR, SIGMA8_PRIOR, SAMPLER = 0.05, (0.6, 1.1), {"min_ess": 400, "max_r_hat": 1.05}
SPAN_MPC_PER_H, ANGLES, RELATIVE_HALF_DEPTH = (0.12, 10.0), 12, 0.1

Case = dict[str, Any]


def cosmology_of(case: Case) -> mpihod.Cosmology:
    return mpihod.Cosmology(**case["cosmology"], units="Msun/h,Mpc/h")


def limber_w(case: Case, theta_deg: FloatArray, nz: mpihod.RedshiftDistribution) -> FloatArray:
    """From the emulator's ξ, which is carried on beyond its last separation in the shape of linear theory."""
    cosmology, far = cosmology_of(case), np.geomspace(case["r"][-1], 1000, 300)
    linear = cosmology.matter_correlation(far, case["z"])
    r, xi = np.append(case["r"], far[1:]), np.append(case["xi"], case["xi"][-1] * linear[1:] / linear[0])
    z, depth = np.linspace(nz.z[0], nz.z[-1], 41), np.append(0, np.geomspace(1e-3, 900, 2000))
    rp = np.outer(np.radians(theta_deg), cosmology.comoving_distance(z))
    wp = 2 * np.trapezoid(CubicSpline(np.log(r), xi)(np.log(np.hypot(rp[..., np.newaxis], depth))), depth)
    return np.trapezoid(wp * nz(z) ** 2 * cosmology.expansion_rate(z) / cosmology.hubble_distance, z)


def fit(
    case: Case, data: dict[str, Any], nz: mpihod.RedshiftDistribution | None = None, **settings: Any
) -> HodFit:
    """`data` holds the scales and the values of each statistic."""
    blocks = []
    for statistic, columns in data.items():
        scales, values = np.array(columns)
        blocks.append(Block(
            statistic=statistic, tracers=("case",), scales=scales, scales_lo=scales, scales_hi=scales,
            values=values, covariance=np.diag((RELATIVE_ERROR * values) ** 2),
            window=published_window(scales, scales, scales), pi_max=case["pi_max"],
        ))  # fmt: skip
    measurement = Measurement(
        Tracer(name="case", nz=nz, z=case["z"], z_is_given=True), DataVector(tuple(blocks))
    )
    density = {"n_g": case["n_g"], "n_g_err": RELATIVE_ERROR * case["n_g"]}
    return mpihod.fit_hod(measurement, cosmology_of(case), sampler=SAMPLER, **density, **settings)


def offset(found: HodFit, name: str, truth: float) -> str:
    """The median less the truth, and that over the error on the truth's side."""
    lo, median, hi = found.samples[0].interval(name)
    sigmas = (median - truth) / (median - lo if median > truth else hi - median)
    return f"{median - truth:+.2f} ({sigmas:+.1f} σ)"


def recover_hods(two_halo: TwoHalo) -> None:
    print_header("z", "`log_m_min`", "Error in `alpha`", "in `log_m1`", "χ²", "Converged")
    for case in read_cases("nbody.json"):
        z, truth = case["z"], case["parameters"]
        nz = mpihod.RedshiftDistribution.flat(z * (1 - RELATIVE_HALF_DEPTH), z * (1 + RELATIVE_HALF_DEPTH))
        theta_deg = np.degrees(
            np.geomspace(*SPAN_MPC_PER_H, ANGLES) / cosmology_of(case).comoving_distance(z)
        )
        data = {"wtheta": (theta_deg, limber_w(case, theta_deg, nz))}
        found = fit(case, data, nz, two_halo=two_halo, projection="limber", redshift_space=False)
        offsets = (offset(found, name, truth[name]) for name in ("alpha", "log_m1"))
        print_row(z, truth["log_m_min"], *offsets, f"{found.chi2:.1f}", found.converged)


def recover_sigma8(two_halo: TwoHalo) -> None:
    print_header("z", "`log_m_min`", "True σ8", "Fitted", "Error", "χ²", "Converged")
    for case in read_cases("nbody.json"):
        data = {statistic: (case["rp"], case[statistic]) for statistic in ("wp", "delta_sigma")}
        found = fit(case, data, two_halo=two_halo, priors={"sigma8": SIGMA8_PRIOR})
        (lo, median, hi), truth = found.samples[0].interval("sigma8"), case["cosmology"]["sigma8"]
        cells = f"{truth:.3f}", f"{median:.3f} ± {(hi - lo) / 2:.3f}", f"{median / truth - 1:+.1%}"
        print_row(case["z"], case["parameters"]["log_m_min"], *cells, f"{found.chi2:.1f}", found.converged)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["hod", "sigma8"], help="from w(θ), or from w_p and ΔΣ")
    parser.add_argument("--two-halo", choices=get_args(TwoHalo), default="nbody")
    arguments = parser.parse_args()
    (recover_hods if arguments.what == "hod" else recover_sigma8)(arguments.two_halo)
