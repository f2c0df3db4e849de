"""Do the mocks realise the analytic model? Their mean w(θ) over that of the HOD that they were drawn from.

Run as `python benchmarks/mock_mean.py`, with or without mpiexec. The estimator is Landy–Szalay with the true
mean density, which is linear in the counts, and so has neither a bias nor an integral constraint.
"""

import numpy as np
from mock_field import HOD, Z_BIN, options, over_mocks, print_table, ratio_cells, true_nz, video_replica

from mpihod.arrays import FloatArray, random_stream
from mpihod.measure.neighbours import counts_per_point
from mpihod.mock.survey import draw_catalogue
from mpihod.model.halo_model import HaloModel
from mpihod.pipeline.surveying import footprint_of
from mpihod.survey.sphere import chord, unit_vectors

BINS, PARTS = 8, 10
FINE_EDGES_DEG = np.geomspace(0.001, 0.1, BINS * PARTS + 1)
RANDOMS, RANDOMS_FOR_RR = 20_000, 400_000


def pairs(first: FloatArray, second: FloatArray) -> FloatArray:
    return counts_per_point(first, second, None, chord(FINE_EDGES_DEG[::PARTS])).sum(axis=0)


def main() -> None:
    given = options(__doc__, mocks=1000)
    replica = video_replica(given.seed)
    tracer, sky = replica.tracer([HOD]), footprint_of(replica.fields[0].keys)
    density = replica.truths([HOD])[0]["n_g"]
    expected = density * tracer.haloes.cosmology.shell_volume(*Z_BIN, sky.area_deg2)

    def randoms(count: int, rng: np.random.Generator) -> FloatArray:
        drawn = sky.randoms(count, rng)
        return unit_vectors(drawn.ra_deg, drawn.dec_deg).T

    def excess(number: int) -> FloatArray:
        rng = random_stream(given.seed, "mean", number)
        mock = draw_catalogue(tracer, sky, 0.0, rng)
        galaxies = unit_vectors(mock.ra_deg, mock.dec_deg).T
        dr = pairs(galaxies, randoms(RANDOMS, rng)) / (expected * RANDOMS)
        return pairs(galaxies, galaxies) / expected**2 - 2 * dr

    excesses = over_mocks(excess, given.mocks, given.keep)
    rng = random_stream(given.seed, "RR")
    rr = pairs(randoms(RANDOMS_FOR_RR, rng), randoms(RANDOMS_FOR_RR, rng)) / RANDOMS_FOR_RR**2
    model, theta_deg = HaloModel(tracer.haloes, "linear"), np.sqrt(FINE_EDGES_DEG[1:] * FINE_EDGES_DEG[:-1])
    tables = model.tables(model.projection(theta_deg, true_nz(replica), "exact"))
    w = tables(tracer.hods[0].moments(np.array(tracer.values), model.log_mass)).total
    in_square = theta_deg**2 * (np.pi - 4 * theta_deg + theta_deg**2)  # pairs per ln θ in a square degree
    ratios = (np.array(excesses) / rr + 1) / np.average(w.reshape(BINS, -1), 1, in_square.reshape(BINS, -1))
    rows = [
        ["θ (deg)", *(f"{theta:.2g}" for theta in FINE_EDGES_DEG[PARTS // 2 :: PARTS])],
        ["Mean", *ratio_cells(ratios)],
        ["Median", *(f"{ratio:.2f}" for ratio in np.median(ratios, axis=0))],
    ]
    print_table(f"The w of {given.mocks} mocks, over the model's", rows)


if __name__ == "__main__":
    main()
