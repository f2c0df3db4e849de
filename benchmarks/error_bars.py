"""Do the error bars hold the truth? Mocks of a VIDEO-like sample, each with its own HOD.

Run as `python benchmarks/error_bars.py`, with or without mpiexec. Each truth is a draw from the default
priors of zheng07, kept if the sample is like those in Table 1 of Hatfield et al. (2016) at 1 < z < 1.25:
2,000 to 8,000 galaxies in the square degree, 3% to 25% of them satellites, a bias below 2, and α from 0.6 to
1.5. Each mock is fitted with the default errors, and again with the galaxy bootstrap's diagonal ones and a
shorter chain.
"""

from dataclasses import dataclass, replace

import numpy as np
from mock_field import (
    Z_BIN,
    mean_w,
    options,
    over_mocks,
    print_coverage,
    print_table,
    ratio_cells,
    true_nz,
    video_replica,
)

from mpihod.arrays import FloatArray, random_stream
from mpihod.fit.coverage import MockFit, coverages
from mpihod.fit.likelihood import fit_prior
from mpihod.model.derived import derived_quantities
from mpihod.model.halo_model import HaloModel
from mpihod.pipeline.calibrating import fit_measurements
from mpihod.pipeline.replicas import Replica


@dataclass(frozen=True)
class Outcome:
    jackknife: MockFit
    bootstrap: MockFit
    theta_deg: FloatArray
    w: FloatArray
    w_model: FloatArray
    density: float  # over the true one


def draw_truths(replica: Replica, count: int, alpha: tuple[float, float]) -> list[dict[str, float]]:
    hod, rng = replica.hod(None), random_stream(replica.job.seed, "truths")
    model, prior = HaloModel(hod.haloes, "linear"), fit_prior(["mock"], [hod], 0.0, {"alpha": alpha})
    volume, kept = hod.haloes.cosmology.shell_volume(*Z_BIN, 1.0), np.zeros((0, len(hod.names)))
    while len(kept) < count:
        values = rng.uniform(prior.lower, prior.upper, (20_000, len(hod.names)))
        values = values[prior.contains(values)]
        found = derived_quantities(model, hod.moments(values, model.log_mass))
        galaxies, f_sat = found["n_g"] * volume, found["f_sat"]
        like_video = (
            (galaxies > 2000) & (galaxies < 8000) & (f_sat > 0.03) & (f_sat < 0.25) & (found["bias"] < 2)
        )
        kept = np.vstack([kept, values[like_video]])
    return [dict(zip(hod.names, row.tolist(), strict=True)) for row in kept[:count]]


def study(replica: Replica, values: dict[str, float], name: str) -> Outcome:
    bootstrapped = replica.with_keys("model", likelihood="gaussian").with_keys(
        "clustering", errors="galaxy_bootstrap"
    )
    counts, truths = bootstrapped.count([values], name), replica.truths([values])
    (measured,) = replica.measure(counts)
    short = bootstrapped.with_keys("sampler", min_ess=100, max_r_hat=1.2)
    return Outcome(
        fit_measurements(replica, [measured], truths, name),
        fit_measurements(short, short.measure(counts), truths, name),
        measured.theta_deg,
        measured.w,
        mean_w(replica, replace(measured, nz=true_nz(replica), z=replica.z), values),
        (measured.n_g or 0) / truths[0]["n_g"],
    )


def main() -> None:
    given = options(__doc__, mocks=400, alpha_min=0.6, alpha_max=1.5)
    replica = video_replica(given.seed)
    truths = draw_truths(replica, given.mocks, (given.alpha_min, given.alpha_max))
    outcomes = over_mocks(lambda n: study(replica, truths[n], f"coverage {n}"), given.mocks, given.keep)
    spans = [
        [name, *(f"{x:.2f}" for x in np.percentile([one[name] for one in truths], [0, 16, 50, 84, 100]))]
        for name in truths[0]
    ]
    print_table("The truths", [["Parameter", "Least", "16%", "Median", "84%", "Most"], *spans])
    for title, fits in {
        "Default errors": [one.jackknife for one in outcomes],
        "Galaxy bootstrap, diagonal": [one.bootstrap for one in outcomes],
    }.items():
        print_coverage(
            f"{title}: {sum(fit.converged for fit in fits)} of {len(fits)} converged", coverages(fits)
        )
    ratios = [one.w / one.w_model for one in outcomes]
    print_table(
        "The mocks' w over the model's",
        [
            ["θ (deg)", *(f"{theta:.2g}" for theta in outcomes[0].theta_deg)],
            ["Mean", *ratio_cells(ratios)],
            ["Weighted by pairs, as fields are", *ratio_cells(ratios, [one.density**2 for one in outcomes])],
            ["Median", *(f"{ratio:.3f}" for ratio in np.median(ratios, axis=0))],
        ],
    )


if __name__ == "__main__":
    main()
