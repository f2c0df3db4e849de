"""Set all three two-halo terms beside N-body simulations: tables in Markdown, and one figure."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from bolshoi import COSMOLOGY, LOG_M_MIN, model_wp, simulated_wp
from matplotlib.figure import Figure

from mpihod.core.arrays import FloatArray
from mpihod.cosmology.nbody_fits import coefficients
from mpihod.cosmology.settings import Ingredients
from mpihod.cosmology.universe import HaloPopulation
from mpihod.theory.analytic.nbody import HaloHalo, LinearField, Peaks
from mpihod.theory.settings import TwoHalo

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "support"))
from simulations import NBODY, over_simulation, read_cases  # noqa: E402

Errors = dict[str, FloatArray]

# Each with the ingredients that go with it.
TERMS: dict[TwoHalo, Ingredients] = {"linear": Ingredients(), "tinker05": Ingredients(), "nbody": NBODY}
COLOURS = {"linear": "#999999", "tinker05": "#D55E00", "nbody": "#0072B2"}
GOALS = {"ξ": 0.10, "ξ, r.m.s.": 0.04, "w_p": 0.06, "ΔΣ": 0.08, "n_g": 0.08}


def worst(errors: Errors) -> list[float]:
    xi, *others = (np.abs(values).max() for values in errors.values())
    return [xi, np.sqrt(np.mean(errors["xi"] ** 2)), *others]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print("\n| " + " | ".join(cells) + " |\n" + "|---" * len(cells) + "|")


def compare_reference(cases: list[dict[str, Any]], axes: Any) -> None:
    print_header("two_halo", "mass_function", "halo_bias", *GOALS)
    mixed = [Ingredients(), Ingredients(mass_function="Tinker08"), Ingredients(mass_function="nbody")]
    for two_halo, ingredients in [*TERMS.items(), *(("nbody", each) for each in mixed)]:
        errors = [over_simulation(case, two_halo, ingredients) for case in cases]
        figures = (f"{value:.1%}" for value in np.max(list(map(worst, errors)), axis=0))
        print_row(two_halo, ingredients.mass_function, ingredients.halo_bias, *figures)
        if ingredients == TERMS[two_halo]:
            for axis, name, separation in zip(axes, errors[0], ("r", "rp", "rp"), strict=False):
                draw(axis, cases[0][separation], np.array([each[name] for each in errors]), two_halo)


def compare_cosmologies(cases: list[dict[str, Any]]) -> None:
    errors = [over_simulation(case) for case in cases]
    figures, goals = np.array(list(map(worst, errors))), np.array(list(GOALS.values()))
    print_header(f"{len(cases)} random cases", *GOALS)
    print_row("goal", *(f"{goal:.0%}" for goal in goals))
    print_row("cases that meet it", *(figures <= goals).sum(axis=0))
    print_row("median case", *(f"{value:.1%}" for value in np.median(figures, axis=0)))
    print_row("worst case", *(f"{value:.1%}" for value in figures.max(axis=0)))
    from_matter = np.array([case["last_xi_from_matter"] / case["xi"][-1] for case in cases])
    last = 1 + np.array([each["xi"][-1] for each in errors])
    print(
        f"\nAt the last r, the emulator's ξ scatters by {np.std(from_matter):.1%} about its own ξ_gm²/ξ_mm, "
        f"and the model by {np.std(last / from_matter):.1%}."
    )
    print_header("Miss: Ω_m, σ8, z", "n_g", *GOALS, "w_p to 13 Mpc/h")
    for case, each, row in zip(cases, errors, figures, strict=True):
        if (row > goals).any():
            label = "{omega_m:.2f}, {sigma8:.2f}, {z:.2f}".format(**case["cosmology"], z=case["z"])
            near = np.abs(each["wp_real_space"][np.array(case["rp"]) < 14]).max()
            print_row(label, f"{case['n_g']:.1e}", *(f"{value:.1%}" for value in (*row, near)))


def compare_bolshoi(path: Path, axis: Any) -> None:
    edges, pi_max, simulated = simulated_wp(path)
    print_header("two_halo", "concentration", *(f"log_m_min = {log_m}" for log_m in LOG_M_MIN))
    for two_halo, concentration in [*((name, "Duffy08") for name in TERMS), ("nbody", "Klypin11")]:
        ingredients = TERMS[two_halo].model_copy(
            update={"mass_definition": "vir", "concentration": concentration}
        )
        errors = model_wp(edges, pi_max, two_halo, ingredients) / simulated - 1
        print_row(two_halo, concentration, *(f"{row.min():+.1%} to {row.max():+.1%}" for row in errors))
        if concentration == "Duffy08":
            draw(axis, np.sqrt(edges[1:] * edges[:-1]), errors, two_halo)


def print_boosts() -> None:
    """ξ of haloes of one mass, over b² times halofit's, as Jose et al. (2016) describe non-linear bias."""
    r = np.array([1.0, 2.0, 4.0, 10.0])
    print_header("z", "log M (Msun/h)", "bias", *(f"{each:g} Mpc/h" for each in r))
    for z, log_mass in ((0, 12.0), (2, 12.0), (4, 11.0), (4, 12.0), (6, 12.0)):
        haloes = HaloPopulation(COSMOLOGY, z, NBODY)
        peaks = Peaks.of(haloes, np.array([log_mass]))
        xi = HaloHalo(LinearField.of(haloes), peaks, r).parts(coefficients())[0][0] - 1
        boost = xi / (peaks.bias**2 * COSMOLOGY.matter_correlation(r, z, halofit=True))
        print_row(z, f"{log_mass:g}", *(f"{value:.2f}" for value in (*peaks.bias, *boost)))


def draw(axis: Any, separation: FloatArray, errors: FloatArray, two_halo: TwoHalo) -> None:
    lines = axis.semilogx(separation, 1 + errors.T, color=COLOURS[two_halo], linewidth=0.9)
    lines[0].set_label(two_halo)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", type=Path)
    parser.add_argument("--cases", type=Path, help="from `draw.py galaxies`, in place of the tests' few")
    parser.add_argument("--bolshoi", type=Path, help="TabCorr's bolplanck_wp.hdf5")
    arguments = parser.parse_args()
    panels = [("ξ, Dark Emulator", "r", 0.1), ("$w_p$, Dark Emulator", "r_p", 0.06)]
    panels += [
        ("ΔΣ, Dark Emulator", "r_p", 0.08),
        *[("$w_p$, Bolshoi", "r_p", 0.1)] * bool(arguments.bolshoi),
    ]
    figure = Figure(figsize=(3.2 * len(panels), 3.4), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True)
    for axis, (title, separation, goal) in zip(axes, panels, strict=True):
        axis.axhspan(1 - goal, 1 + goal, color="0.92")
        axis.set(title=title, xlabel=f"${separation}$ (Mpc/$h$)", ylim=(0.45, 1.55))
    compare_reference(read_cases("nbody.json"), axes)
    compare_cosmologies(
        read_cases(arguments.cases.resolve() if arguments.cases else "nbody_cosmologies.json")
    )
    if arguments.bolshoi:
        compare_bolshoi(arguments.bolshoi, axes[-1])
    print_boosts()
    axes[0].set_ylabel("model / simulation")
    axes[2].legend(frameon=False)
    figure.savefig(arguments.figure, dpi=110)


if __name__ == "__main__":
    main()
