"""Set the default model beside simulations from z = 2 to 7.7, in Markdown tables."""

import argparse
import sys
from pathlib import Path

import numpy as np
from compare import print_header, print_row
from recover import fit, offset

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "support"))
from simulations import Abacus, over_boxes, over_pkdgrav


def compare_abacus(abacus: Abacus) -> None:
    print_header("r (Mpc/h)", "Lowest", "Highest")
    for nearest, farthest in ((0.1, 0.3), (0.3, 1), (1, 30)):
        errors = abacus.errors[:, (abacus.r > nearest) & (abacus.r < farthest)]
        print_row(f"{nearest} to {farthest}", f"{errors.min():+.1%}", f"{errors.max():+.1%}")
    print_header("`log_m_min`", "`sigma_log_m`", "χ² of ξ", "Error in `alpha`", "in `log_m1`")
    for case in abacus.cases:
        (best, chi2), truth = abacus.fit(case), case["parameters"]
        offsets = (
            f"{best[name] - truth[name]:+.2f} ({np.sqrt(max(abacus.fit(case, name)[1] - chi2, 0)):.1f} σ)"
            for name in ("alpha", "log_m1")
        )
        print_row(truth["log_m_min"], truth["sigma_log_m"], f"{chi2:.1f}", *offsets)


def sample_abacus(abacus: Abacus) -> None:
    """Whole fits to w_p, of the lightest mock, the heaviest and one between."""
    print_header("`log_m_min`", "`sigma_log_m`", "χ² of w_p", "Error in `alpha`", "in `log_m1`", "Converged")
    haloes, used = abacus.model.haloes, abacus.r < 33
    cosmology = {
        name: getattr(haloes.cosmology, name) for name in ("omega_m", "omega_b", "h", "sigma8", "n_s")
    }
    for case in abacus.cases[::10]:
        setting, truth = {"cosmology": cosmology, "z": haloes.z, "pi_max": abacus.pi_max}, case["parameters"]
        found = fit(
            case | setting, {"wp": (abacus.r[used], np.array(case["wp"])[used])}, redshift_space=False
        )
        offsets = (offset(found, name, truth[name]) for name in ("alpha", "log_m1"))
        print_row(truth["log_m_min"], truth["sigma_log_m"], f"{found.chi2:.1f}", *offsets, found.converged)


def compare_boxes() -> None:
    print_header("z", "log M", "Errors in ξ from 0.6 to 6 Mpc/h", "r.m.s.", "Fewest pairs")
    for box in over_boxes():
        errors, rms = (
            ", ".join(f"{each:+.0%}" for each in box["errors"]),
            np.sqrt(np.mean(box["errors"] ** 2)),
        )
        print_row(box["z"], f"{box['log_mass']:.2f}", errors, f"{rms:.1%}", int(min(box["pairs"])))


def compare_pkdgrav(path: Path) -> None:
    print_header("log M", "Groups", "Errors in ξ from 0.5 to 5 Mpc/h", "log M of that density", "that fits ξ")
    for row in over_pkdgrav(path):
        errors = ", ".join(f"{each:+.0%}" for each in row["errors"])
        print_row(row["log_mass"], row["haloes"], errors, f"{row['matched']:.2f}", f"{row['fitted']:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--abacus", type=Path, help="abacus_z3.json")
    parser.add_argument("--pkdgrav", type=Path, help="pkdgrav_z7.7.fits")
    parser.add_argument("--sample", action="store_true", help="also run three whole fits to AbacusSummit")
    arguments = parser.parse_args()
    compare_boxes()
    if arguments.pkdgrav:
        compare_pkdgrav(arguments.pkdgrav)
    if arguments.abacus:
        compare_abacus(mocks := Abacus(arguments.abacus))
        if arguments.sample:
            sample_abacus(mocks)
