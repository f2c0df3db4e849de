from unittest import mock

import numpy as np
import pytest
from scipy.integrate import trapezoid
from scipy.stats import norm

from mpihod.io.catalogue import Catalogue
from mpihod.io.pdfs import PdfChunk
from mpihod.survey import samples, selecting
from mpihod.survey.nz import gaussian_redshifts, gridded_redshifts, weigh_by_redshift
from mpihod.survey.randoms.own import footprint_of
from mpihod.survey.selecting import is_star, limiting_masses, mass_limit, stellar_locus
from mpihod.survey.settings import FieldSettings, StarColumns
from mpihod.survey.tracer import Selection

BIN = (1.0, 1.25)
SAMPLE = Selection(name="s", z=BIN, log_mstar_min=10.0)
FIELD = FieldSettings(box={"ra_deg": (0, 1), "dec_deg": (0, 1)})


def galaxies(z):
    rng = np.random.default_rng(0)
    return Catalogue(
        *rng.random((2, len(z))), rng.uniform(0.5, 2, len(z)), z=z, log_mstar=rng.uniform(9.5, 11, len(z))
    )


def sampled(catalogue, redshifts, truncated=False):
    with mock.patch.object(selecting, "_redshifts", return_value=redshifts):
        survey = samples.make_survey(
            [SAMPLE], [(FIELD, footprint_of(FIELD), catalogue)], truncated_nz=truncated
        )
    return survey.fields[0].members["s"], survey.tracers["s"]


def on_grid(z, sigma, grid):
    density = norm.pdf(grid, z[:, None], sigma)
    density /= trapezoid(density, grid)[:, None]
    return gridded_redshifts(
        PdfChunk(part, grid, density[part]) for part in np.array_split(np.arange(len(z)), 3)
    )


@pytest.mark.parametrize("source", ["errors", "grid"])
def test_weights_and_both_conventions_equal_their_sums(source):
    z = np.random.default_rng(1).uniform(0.5, 1.8, 3000)
    catalogue, grid = galaxies(z), np.linspace(0, 3, 601)

    def redshifts():
        return gaussian_redshifts(z, np.full(3000, 0.06)) if source == "errors" else on_grid(z, 0.06, grid)

    eligible = catalogue.weight * (catalogue.log_mstar >= 10)
    weight = eligible * (norm.cdf(1.25, z, 0.06) - norm.cdf(1.0, z, 0.06))
    members, tracer = sampled(catalogue, redshifts())
    assert members.weight == pytest.approx(weight[members.index], abs=1e-3)
    assert tracer.n_galaxies == pytest.approx(np.sum(weight / catalogue.weight), rel=1e-4)
    assert tracer.n_galaxies / tracer.galaxies_per_weight == pytest.approx(weight.sum(), rel=1e-4)
    pdfs = norm.pdf(grid, z[:, None], 0.06)
    assert tracer.nz(grid) == pytest.approx(weight @ pdfs / weight.sum(), abs=0.05)
    inside = (grid > 1.001) & (grid < 1.249)
    cut = sampled(catalogue, redshifts(), truncated=True)[1].nz
    assert cut(grid[inside]) == pytest.approx((eligible @ pdfs)[inside] / weight.sum(), rel=0.005)
    assert not cut(np.array([0.999, 1.251])).any()


def test_very_narrow_pdfs_give_the_hard_cut():
    z = np.random.default_rng(2).uniform(0.9, 1.35, 1500)
    z = z[np.abs(z[:, None] - BIN).min(axis=1) > 0.002]
    catalogue, grid = galaxies(z), np.linspace(0.8, 1.45, 4001)
    hard, exact = sampled(catalogue, gaussian_redshifts(z, 0 * z))
    assert hard.index.tolist() == np.flatnonzero((z >= 1) & (z < 1.25) & (catalogue.log_mstar >= 10)).tolist()
    for redshifts in (gaussian_redshifts(z, np.full(len(z), 1e-6)), on_grid(z, 2e-4, grid)):
        members, tracer = sampled(catalogue, redshifts)
        assert members.index.tolist() == hard.index.tolist()
        assert members.weight == pytest.approx(hard.weight)
        assert tracer.nz(grid) == pytest.approx(exact.nz(grid), abs=0.01)


def test_a_bin_holds_its_lower_edge_and_not_its_upper():
    z = np.repeat([1.0, 1.1, 1.25], 40)
    members, _ = sampled(galaxies(z), gaussian_redshifts(z, 0 * z))
    assert set(z[members.index]) == {1.0, 1.1}


def test_spikes_in_exact_redshifts_are_not_taken_for_selection():
    rng = np.random.default_rng(3)
    z = np.concatenate([rng.uniform(*BIN, 2000), rng.normal(rng.choice([1.03, 1.11, 1.2], 1000), 0.002)])
    nz = sampled(galaxies(z), gaussian_redshifts(z, 0 * z))[1].nz
    assert trapezoid(nz.density**2, nz.z) == pytest.approx(1 / 0.25, rel=0.03)
    assert not nz(np.array([0.9999, 1.2501])).any()


@pytest.mark.parametrize(
    ("z_bin", "shape"),
    [
        ((0.01, 0.35), lambda z: z**2 * np.exp(-((z / 0.09) ** 1.5))),
        ((0.5, 1.5), lambda z: norm.pdf(z, 0.7, 0.05)),
        ((0.3, 1.1), lambda z: norm.pdf(z, 0.45, 0.05) + norm.pdf(z, 0.9, 0.07)),
        ((0.6, 1.0), lambda z: np.exp(-z / 0.05)),
        ((0.5, 0.7), lambda z: z**2),
    ],
)
def test_a_smoothed_nz_keeps_the_integral_of_its_square(z_bin, shape):
    rng, grid = np.random.default_rng(5), np.linspace(*z_bin, 2001)
    true, ratios = shape(grid) / trapezoid(shape(grid), grid), []
    for _ in range(6):
        z = np.repeat(rng.choice(grid, 600, p=true / true.sum()), 5) + rng.normal(0, 0.001, 3000)
        _, (sums,) = weigh_by_redshift(gaussian_redshifts(z, 0 * z), 1 + 0 * z, [z_bin], [z > 0])
        nz = sums.distribution(*z_bin)
        ratios.append(trapezoid(nz.density**2, nz.z) / trapezoid(true**2, grid))
    assert np.mean(ratios) == pytest.approx(1, abs=0.05)


def test_the_stellar_locus_is_continuous_and_takes_only_stars():
    assert np.abs(np.diff(stellar_locus(np.linspace(-1, 4, 5001)))).max() < 0.007
    colours = {
        "g": np.array([21, 21, 21, np.nan]),
        "i": np.full(4, 20.0),
        "J": np.array([18.73, 18.84, 18.86, 18.7]),
        "Ks": np.full(4, 19.0),
    }
    found = is_star(Catalogue(np.zeros(4), np.zeros(4), extra=colours), StarColumns())
    assert found.tolist() == [True, True, False, False]  # at g − i = 1 the line is at −0.27 + 0.12


def test_the_completeness_limit_is_the_90th_percentile():
    rng = np.random.default_rng(4)
    z, log_mstar, log_mass_to_light = (
        rng.uniform(0.2, 2, 80_000),
        rng.uniform(9, 11, 80_000),
        rng.normal(0, 0.2, 80_000),
    )
    ks = 23.5 - 2.5 * (log_mstar - log_mass_to_light - (8.5 + z))
    limit = mass_limit(z, limiting_masses(log_mstar, ks, 23.5))
    assert [limit.at(0.5), limit.at(1.5)] == pytest.approx(np.array([9, 10]) + 0.2 * norm.ppf(0.9), abs=0.02)
