"""Does one fit across redshifts find the law by which the stellar-to-halo mass relation evolves?

Each mock is a square degree with two thresholds in each of three redshift bins. Its law is drawn evenly from
the ranges below. With `--timed 1` there is one mock instead, with three thresholds and a mass function at
each of four redshifts, and the whole command is timed until it converges.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.table import Table
from mock_field import COSMOLOGY, SAMPLER, options, over_mocks, print_fits, video_recipe
from timing import JOBS, run_command

import mpihod
from mpihod.config.reading import read_job
from mpihod.core.arrays import random_stream
from mpihod.likelihood.likelihood import make_likelihood
from mpihod.likelihood.problem import FitProblem
from mpihod.mocks.trials import MockFit, coverages, fit_mock
from mpihod.sampling.optimise import with_final_errors
from mpihod.statistics.data_vector import DataVector
from mpihod.statistics.settings import ClusteringSettings
from mpihod.survey.tracer import Selection

TEMPLATE = JOBS / "evolution.toml"
Z_BINS, THRESHOLDS = ((0.5, 0.7), (0.9, 1.1), (1.4, 1.6)), (10.1, 10.6)
LAW = {
    "log_m_knee_1": (12.4, 12.8),
    "a_halo": (-0.2, 0.3),
    "log_mstar_knee_1": (10.7, 11.0),
    "a_star": (-0.2, 0.1),
    "sigma_0": (0.15, 0.35),
    "B_0": (10, 22),
}
FIXED = {"beta_shmr": 0.42, "delta_shmr": 0.5, "gamma_shmr": 1.0, "beta_sat": 0.86}


def relation_at(z: float, law: dict[str, float]) -> dict[str, float]:
    return FIXED | {
        "log_m_knee": law["log_m_knee_1"] + law["a_halo"] * (z - 1),
        "log_mstar_knee": law["log_mstar_knee_1"] + law["a_star"] * (z - 1),
        "sigma_log_mstar": law["sigma_0"],
        "b_sat": law["B_0"],
    }


def fit_one(number: int, seed: int, max_steps: int) -> MockFit:
    name, job, recipe = f"evolution {number}", read_job(TEMPLATE), video_recipe(seed, hod="leauthaud11")
    rng = random_stream(seed, name, "truth")
    law = {parameter: rng.uniform(*ends) for parameter, ends in LAW.items()}
    problems = []
    for series, z_bin in enumerate(Z_BINS):
        z = float(COSMOLOGY.redshift_at(np.cbrt(np.mean(COSMOLOGY.comoving_distance(z_bin) ** 3))))
        at_z = replace(
            recipe,
            z=z,
            clustering=ClusteringSettings(theta_deg=(0.002, 0.2), bins=8),
            selections=tuple(
                Selection(name=f"{z_bin[0]} {least}", series=series, z=z_bin, log_mstar_min=least)
                for least in THRESHOLDS
            ),
        )
        values = {
            sample: dict(zip(hod.names, hod.values_from(relation_at(z, law), "truth").tolist(), strict=True))
            for sample, hod in at_z.hods.items()
        }
        problems.append(at_z.measure(values, f"{name} {series}"))
    setup = replace(
        recipe.setup, priors=job.priors | FIXED, parameters={key: job.parameters[key] for key in LAW}
    )
    tracers = {sample: tracer for problem in problems for sample, tracer in problem.tracers.items()}
    problem = FitProblem(setup, tracers, sum((problem.data for problem in problems), DataVector()))
    sampler = SAMPLER.model_copy(update={"max_steps": max_steps})
    return fit_mock(
        with_final_errors(make_likelihood(problem)), dict.fromkeys(tracers, law), sampler, seed, name
    )


def time_template() -> None:
    """Its mass functions are the true ones, with errors of 10%."""
    job, text, rng = read_job(TEMPLATE), TEMPLATE.read_text(), np.random.default_rng(0)
    law = {"log_m_knee_1": 12.6, "a_halo": 0.2, "log_mstar_knee_1": 10.8, "a_star": -0.1}
    cosmology, edges = mpihod.Cosmology.from_astropy("Planck18", job.units), np.linspace(9.4, 11.4, 11)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for series in job.samples:
            z = sum(series.z or ()) / 2
            true = relation_at(z, law | {"sigma_0": 0.2, "B_0": 14})
            above = [
                mpihod.predict(cosmology, true, hod="leauthaud11", z=z, log_mstar_min=edge).n_g
                for edge in edges
            ]
            phi = -np.diff(above) / np.diff(edges)
            noisy = {"phi": phi * rng.normal(1, 0.1, len(phi)), "phi_err": 0.1 * phi}
            Table({"log_mstar_lo": edges[:-1], "log_mstar_hi": edges[1:]} | noisy).write(
                folder / f"{series.name}.csv"
            )
            line = f'name = "{series.name}"\n'
            text = text.replace(line, f'{line}stellar_mass_function = "{series.name}.csv"\nfit_n_g = false\n')
        (folder / "job.toml").write_text(text)
        run_command("mock", folder / "job.toml", folder / "out")
        cpu_s = run_command("fit", folder / "job.toml", folder / "out").cpu_s
        (fit,) = mpihod.open_results(folder / "out").fits
    print(f"{cpu_s:.0f} s of CPU. Converged: {fit.converged}. χ² {fit.chi2:.1f} for {fit.dof} dof.")
    for parameter, truth in law.items():
        print(f"{parameter}, truly {truth}:", np.round(fit.samples[0].interval(parameter), 3))


def main() -> None:
    given = options(__doc__, mocks=100, max_steps=200, timed=0)
    if given.timed:
        return time_template()
    fits = over_mocks(lambda number: fit_one(number, given.seed, given.max_steps), given.mocks, given.keep)
    print_fits("The law", fits)
    held = np.mean([coverage.within(0.68) for coverage in coverages(fits).values()])
    return print(f"Taken together, the 68% intervals hold the truth in {held:.1%}.")


if __name__ == "__main__":
    main()
