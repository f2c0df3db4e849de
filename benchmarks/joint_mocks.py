"""Does a joint fit find the peak of the stellar-to-halo mass ratio, with honest errors?

Run as `python benchmarks/joint_mocks.py`, with or without mpiexec. Each mock is a square degree at
1 < z < 1.25 with VIDEO's five thresholds, so that its 55 data stand on 32 patches. Its leauthaud11 parameters
are drawn evenly from the ranges below.
"""

import numpy as np
from mock_field import options, over_mocks, print_coverage, video_replica

from mpihod.arrays import random_stream
from mpihod.fit.coverage import MockFit, coverages
from mpihod.pipeline.calibrating import fit_measurements
from mpihod.pipeline.replicas import Replica

THRESHOLDS = (9.85, 10.1, 10.35, 10.6, 10.85)
TRUTHS = {
    "log_m_knee": (12.4, 12.8),
    "log_mstar_knee": (10.7, 11.0),
    "beta_shmr": (0.35, 0.5),
    "delta_shmr": (0.4, 0.8),
    "sigma_log_mstar": (0.15, 0.35),
    "b_sat": (10, 22),
    "beta_sat": (0.7, 1.0),
}


def study(replica: Replica, name: str) -> MockFit:
    rng = random_stream(replica.job.seed, name, "truth")
    drawn = {parameter: rng.uniform(*ends) for parameter, ends in TRUTHS.items()}
    hod = replica.hod(THRESHOLDS[0])
    values = [dict(zip(hod.names, hod.values_from(drawn, "truth").tolist(), strict=True))] * len(THRESHOLDS)
    return fit_measurements(
        replica, replica.measure(replica.count(values, name)), replica.truths(values), name
    )


def main() -> None:
    given = options(__doc__, mocks=60)
    replica = video_replica(given.seed, sample={"log_mstar_min": THRESHOLDS}, hod="leauthaud11", joint=True)
    fits = over_mocks(lambda number: study(replica, f"joint {number}"), given.mocks, given.keep)
    converged = np.sum([fit.converged for fit in fits])
    print_coverage(
        f"{converged} of {len(fits)} converged. Derived quantities are of the middle threshold.",
        coverages(fits, 2),
    )


if __name__ == "__main__":
    main()
