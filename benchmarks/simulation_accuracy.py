"""A simulation's tables against the mean of boxes that halotools populates.

Every population shares the haloes' own shot noise, which the tables' cells smooth over. So both sides are
also averaged over the three axes as the line of sight, with a third of the boxes for each.

python benchmarks/simulation_accuracy.py HALOES.fits --boxes 1000
"""

import numpy as np
import simulation_box as study
from halotools import empirical_models as models

from mpihod.hod.registry import make_hod
from mpihod.hod.settings import CustomHod
from mpihod.likelihood.likelihood import make_likelihood
from mpihod.likelihood.settings import ModelSettings
from mpihod.likelihood.simulation import with_simulation
from mpihod.sampling.optimise import with_final_errors
from mpihod.statistics.window import published_window
from mpihod.survey.tracer import Tracer
from mpihod.theory.nuisances import NUISANCES
from mpihod.theory.protocol import Galaxies
from mpihod.theory.simulation.grid import gauss_rule
from mpihod.theory.simulation.haloes import read_halo_box
from mpihod.theory.simulation.tabulation import Needs, Tabulation

ZHENG07 = {"log_m_min": 12.3, "sigma_log_m": 0.35, "log_m0": 12.2, "log_m1": 13.3, "alpha": 1.1}
HALOTOOLS = {"logMmin": 12.4, "sigma_logM": 0.45, "logM0": 12.4, "logM1": 13.3, "alpha": 0.9}
CASES = {
    "zheng07": {},
    "assembly bias": {"a_cen": 0.8, "a_sat": -0.5},
    "velocity bias": {"alpha_c": 0.3, "alpha_s": 0.8},
    "both, and concentration": {
        "a_cen": -0.6,
        "a_sat": 0.4,
        "alpha_c": 0.45,
        "alpha_s": 1.25,
        "satellite_concentration": -0.2,
    },
}
# As a fit has them, so that the interpolation between tables is tested too.
SPANS = {"alpha_c": (0, 0.7), "alpha_s": (0.5, 1.5), "satellite_concentration": (-0.6, 0.6)}
STATISTICS = ("ξ", "w_p", "ξ0", "ξ2")
LO, HI = study.EDGES[:-1], study.EDGES[1:]


def hod_of(case, haloes):
    """Its satellites need a central only without assembly bias, where halotools has no such rule."""
    if "a_cen" not in CASES[case]:
        hod = make_hod("zheng07", haloes)
        return hod, hod.values_from(ZHENG07, case)
    hod = make_hod(CustomHod(**study.COMPONENTS), haloes)
    return hod, hod.values_from(HALOTOOLS, case)


def measured_in_boxes(case, box, haloes, numbers):
    """Of shape (box, statistic, bin)."""
    given, (hod, values) = CASES[case], hod_of(case, haloes)
    components = hod.components(values)
    if "a_cen" in given:
        components = (
            models.AssembiasZheng07Cens(assembias_strength=given["a_cen"]),
            models.AssembiasZheng07Sats(assembias_strength=given["a_sat"]),
        )
    populated = study.Populated(box, haloes.z, *components, 10 ** given.get("satellite_concentration", 0))
    populated.model.param_dict.update(HALOTOOLS if "a_cen" in given else {})
    measured = []
    first = 1_000_000 * (1 + list(CASES).index(case))  # so that no two cases share their noise
    for seed in (first + 100 * number for number in numbers):
        real, seen = populated(seed, given.get("alpha_c", 0), given.get("alpha_s", 1))
        pairs = study.spatial_pairs(real, box.size), study.projected_pairs(seen, box.size)
        pairs = np.vstack([*pairs, study.multipole_pairs(seen, box.size).reshape(2, -1)])
        measured.append(pairs / real.shape[1] ** 2 - np.array([[1], [2 * study.PI_MAX], [1], [0]]))
    return np.array(measured)


def predicted(case, theory):
    tracer, (hod, values) = Tracer(name=case), hod_of(case, theory.in_box)
    nuisance = {
        key.spanning(np.array(SPANS.get(key.name, 0))): np.array([CASES[case][key.name]])
        for key in NUISANCES
        if key.name in CASES[case]
    }
    galaxies = [Galaxies.of(hod, values[np.newaxis], theory.log_mass(tracer), nuisance)]
    r, width = gauss_rule(LO, HI, 24)
    shells = np.kron(np.eye(len(LO)), np.ones(24)) * (3 * r**2 * width / (HI**3 - LO**3)[:, None]).ravel()
    window = published_window(np.sqrt(LO * HI), LO, HI)
    tables = (
        theory.spatial(r.ravel(), tracer).tabulate(shells),
        theory.projected(window.nodes, study.PI_MAX, [tracer]).tabulate(window.average[0]),
        theory.multipoles(np.tile(LO, 2), np.tile(HI, 2), np.repeat([0, 2], len(LO)), [tracer]).tabulate(
            np.eye(2 * len(LO))
        ),
    )
    return np.hstack([np.add(*terms(galaxies))[0] for terms in tables]).reshape(4, -1)


def report(case, model, mean, noise):
    print(f"\n{case}: the tables over the mean less 1, in per cent, and below it that mean's noise")
    beyond = np.abs(model - mean) > np.maximum(0.01 * np.abs(mean), 3 * noise)
    for name, of_model, of_mean, of_noise in zip(STATISTICS, model, mean, noise, strict=True):
        print(f"{name:4}", *(f"{value:6.2f}" for value in 100 * (of_model / of_mean - 1)))
        print("    ", *(f"{value:6.2f}" for value in 100 * np.abs(of_noise / of_mean)))
    print(f"{beyond.sum()} of {beyond.size} bins differ by over 1% and by over three times the noise")


def compare_sample_variance(theory, box, populations=5, per_side=3):
    """The term `box_variance` beside a jackknife of the box, whose pairs are a mean over some populations.

    A pair between two regions counts half in each, so the jackknife lacks a little of the variance.
    """
    (hod, values), size = hod_of("zheng07", theory.in_box), box.size
    populated = study.Populated(box, theory.in_box.z, *hod.components(values))
    pairs, galaxies = np.zeros((per_side**3, len(LO))), np.zeros((per_side**3, 1))
    for seed in range(0, 100 * populations, 100):
        seen = populated(seed)[1]
        regions = np.ravel_multi_index((seen / size * per_side).astype(int), (per_side,) * 3)
        for region in range(len(pairs)):
            pairs[region] += (
                study.projected_pairs(seen[:, regions == region], size, others=seen) / populations
            )
            galaxies[region] += np.sum(regions == region) / populations
    kept = (galaxies.sum() - galaxies) * len(pairs) / (len(pairs) - 1)
    wp = (pairs.sum(axis=0) - pairs) * len(pairs) / (len(pairs) - 1) / kept**2 - 2 * study.PI_MAX
    means, errors = (
        np.append(wp.mean(axis=0), galaxies.sum() / size**3),
        wp.std(axis=0) * np.sqrt(len(wp) - 1),
    )
    priors = ZHENG07 | {"log_m1": (13.29, 13.31), "satellite_concentration": 0.0, "two_halo_amplitude": 1.0}
    problem = study.problem_of(
        theory.in_box.z, study.EDGES, means, np.diag(1e-4 * means**2), priors, {"model_error": 0}, ()
    )
    added = np.diag(
        with_final_errors(make_likelihood(with_simulation(problem, theory))).core.added_covariance
    )
    print("\nThe box's own error in w_p, in per cent: the model's, and below it the jackknife's")
    for row in (np.sqrt(added[:-1]), errors):
        print("    ", *(f"{value:6.1f}" for value in 100 * row / means[:-1]))


def main():
    parser = study.box_parser(__doc__)
    parser.add_argument("--boxes", type=int, default=1000)
    options, models_of, boxes_of = (
        parser.parse_args(),
        {case: [] for case in CASES},
        {case: [] for case in CASES},
    )
    needs, each = (
        Needs(HI[-1], study.PI_MAX, has_assembly_bias=True, spatial_radius=HI[-1]),
        options.boxes // 3,
    )
    for turn, axes in enumerate(("yzx", "zxy", "xyz")):
        # The populated boxes lack the long waves too.
        settings = study.catalogue_settings(options, axes, long_waves=False)
        theory = Tabulation(
            settings, study.COSMOLOGY, ModelSettings(theory="simulation"), needs
        ).in_this_process()
        box = read_halo_box(settings, theory.in_box, to_fit=True)
        for case in CASES:
            models_of[case].append(predicted(case, theory))
            boxes_of[case].append(
                measured_in_boxes(case, box, theory.in_box, range(turn * each, (turn + 1) * each))
            )
    print("r   ", *(f"{value:6.2f}" for value in np.sqrt(LO * HI)))
    for case, measured in boxes_of.items():
        noise = np.sqrt(np.var(measured, axis=1, ddof=1).mean(axis=0) / (3 * each))
        report(case, np.mean(models_of[case], axis=0), np.mean(measured, axis=(0, 1)), noise)
    compare_sample_variance(theory, box)


if __name__ == "__main__":
    main()
