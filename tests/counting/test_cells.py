"""Wide angles counted in cells, against the count of every pair."""

from dataclasses import replace
from unittest.mock import Mock, patch

import brute_force
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_surveys import Counted, around, field, given_sky

import mpihod
from mpihod.core.errors import InputError
from mpihod.core.sphere import chord, unit_vectors
from mpihod.counting import cells, methods
from mpihod.counting import corrfunc as pairs
from mpihod.counting import methods as cell_levels
from mpihod.counting.cells import CellCounter, CellMaps
from mpihod.counting.counters import AngularCounter, Binning, SkyScale
from mpihod.counting.points import Points


def points(sky, weight=None):
    return Points(xyz=np.ascontiguousarray(unit_vectors(*sky).T), weight=weight)


@given(st.floats(-3, 1.3), st.floats(-90, 90), st.integers(1, 30), st.booleans(), st.integers(0, 99))
def test_fine_cells_give_the_pairs_at_any_scale_and_place(log_width_deg, dec_deg, bins, is_cross, seed):
    rng, width_deg = np.random.default_rng(seed), 10**log_width_deg
    first, second = (around(0, dec_deg, rng.uniform(-0.5, 0.5, (2, n)) * width_deg) for n in (300, 200))
    weight, edges_deg = rng.random(300), width_deg * np.geomspace(0.2, 0.8, bins + 1)
    other = (second, np.ones(200)) if is_cross else ()
    expected = brute_force.counts(edges_deg, first, weight, *other)
    counter = CellCounter(points(first, weight), chord(edges_deg), chord(edges_deg[0]) / 32)
    found = counter.pairs(points(second) if is_cross else None)
    assert np.all(np.abs(found - expected) < 2.5 * np.sqrt(expected))
    assert found.sum() == pytest.approx(expected.sum(), rel=0.01)


@given(st.floats(0, 3), st.floats(-3, 3), st.integers(1, 300), st.integers(0, 99))
def test_rings_and_lags_give_the_same_sum(east_deg, north_deg, count, seed):
    rng, counts = np.random.default_rng(seed), []
    own = points(rng.random((2, count)) * [[1], [0.6]], rng.random(count))
    others = points(rng.random((2, 200)) + np.array([[east_deg], [north_deg]]), 50 * rng.random(200))
    for by_rings in (False, True):
        with patch.object(cells, "suits_rings", return_value=by_rings):
            counter = CellCounter(own, chord([0.5, 0.8, 1.3, 2]), chord(0.03).item())
        counts.append([counter.pairs(None), counter.pairs(others)])
    for at_lags, in_rings in zip(*counts, strict=True):
        assert in_rings == pytest.approx(at_lags, rel=1e-5, abs=1e-3 * count)


def test_a_disc_keeps_its_area_however_its_radius_is_rounded():
    radii = np.random.default_rng(0).uniform(1, 3, 5000)
    areas = [cells._disc_in_squares(radius, np.arange(-3.5, 4)).sum() for radius in radii.tolist()]
    assert areas == pytest.approx(np.pi * radii**2)


def lattice(half_width_deg, count):
    """So even that its pairs have next to no shot noise, at any angle well above its spacing."""
    steps = np.arange(count)
    return (
        2 * half_width_deg * np.array([(steps + 0.5) / count, steps * (5**0.5 - 1) / 2 % 1]) - half_width_deg
    )


def test_an_even_sky_fills_each_bin_by_its_area_on_the_sphere():
    ra_deg, height = lattice(30, 2_000_000)
    sky = points([ra_deg, np.degrees(np.arcsin(np.radians(height)))])
    centres = points(np.random.default_rng(0).uniform(-6, 6, (2, 2000)))
    edges = chord(np.geomspace(5, 20, 4))
    per_steradian = 2_000_000 / np.radians(60) ** 2
    found = CellCounter(centres, edges, edges[0] / 16).pairs(sky)
    assert found == pytest.approx(2000 * per_steradian * np.pi * np.diff(edges**2), rel=1e-4)


def test_sharpening_undoes_the_blur_of_a_steep_correlation():
    """Clumps of width σ have a known share of their pairs in each bin."""
    rng, sigma_deg, found = np.random.default_rng(0), 0.05, []
    edges_deg = np.array([0.08, 0.12, 0.16, 0.22])
    for _ in range(20):
        clump = points(rng.normal(0, sigma_deg, (2, 100_000)))
        found.append(CellCounter(clump, chord(edges_deg), chord(0.01)).pairs(None) / (100_000**2 / 2))
    expected = -np.diff(np.exp(-(edges_deg**2) / (4 * sigma_deg**2)))
    assert np.mean(found, axis=0) == pytest.approx(expected, rel=0.004)


@pytest.mark.parametrize("by_rings", [False, True])
def test_a_bin_between_two_far_groups_is_empty(monkeypatch, by_rings):
    monkeypatch.setattr(cells, "suits_rings", Mock(return_value=by_rings))
    rng = np.random.default_rng(0)
    sky = np.hstack([rng.uniform(0, 0.1, (2, 5000)), rng.uniform(1, 1.1, (2, 5000))])
    found = CellCounter(points(sky), chord([0.4, 0.8, 1.6]), chord(0.02)).pairs(None)
    assert found[0] == 0 and found[1] == pytest.approx(5000**2, rel=1e-5)


@pytest.mark.parametrize("unit", [1e-29, 1e40])
def test_weights_may_be_fluxes_or_luminosities(unit):
    rng = np.random.default_rng(0)
    sky, weight = rng.random((2, 500)), rng.random(500)
    plain, scaled = (
        CellCounter(points(sky, own), chord([0.2, 0.4]), chord(0.01)) for own in (weight, weight * unit)
    )
    assert scaled.pairs(None) / unit**2 == pytest.approx(plain.pairs(None), rel=1e-5)
    assert scaled.pairs(points(sky, weight * unit)) / unit**2 == pytest.approx(
        2 * plain.pairs(None), rel=1e-5
    )


@pytest.mark.parametrize(("most_bytes", "by_rings"), [(0, False), (2**26, False), (2**26, True)])
def test_shared_maps_change_no_digit_and_spare_the_transforms(monkeypatch, most_bytes, by_rings):
    monkeypatch.setattr(cells, "suits_rings", Mock(return_value=by_rings))
    monkeypatch.setattr(cells, "_MOST_BYTES_KEPT", most_bytes)
    rng, edges, maps = np.random.default_rng(0), chord([0.3, 0.5, 0.9]), CellMaps()
    own, others = (
        [
            points(rng.random((2, 2000)) + np.array([[shift], [-0.5]]), rng.random(2000) * 10**n)
            for n in range(3)
        ]
        for shift in (-0.5, 0.7)
    )
    cases = [(first, second, size) for size in (0.01, 0.02) for first in own for second in (None, *others)]
    alone = [CellCounter(first, edges, chord(size).item()).pairs(second) for first, second, size in cases]
    monkeypatch.setattr(cells.fft, "rfft", transform := Mock(wraps=cells.fft.rfft))
    shared = [
        CellCounter(first, edges, chord(size).item(), maps).pairs(second) for first, second, size in cases
    ]
    assert np.array_equal(shared, alone) and np.all(alone)
    assert (transform.call_count <= len(cases)) == bool(most_bytes)


def clustered_field(seed):
    """Nine square degrees of groups within clusters, less bright stars and the gaps between chips."""
    rng = np.random.default_rng(seed)
    stars = rng.uniform(-1.5, 1.5, (60, 2, 1))

    def observed(offsets):
        offsets = (offsets + 1.5) % 3 - 1.5
        near_star = np.linalg.norm(offsets - stars, axis=1).min(axis=0) < 0.06
        return around(200, 60, offsets[:, ~near_star & (offsets[0] % 0.4 > 0.03)])

    groups = rng.uniform(-1.5, 1.5, (2, 6000))
    groups[:, :2000] = groups[:, rng.integers(150, size=2000)] + rng.normal(0, 0.1, (2, 2000))
    galaxies = observed(groups[:, rng.integers(6000, size=12_000)] + rng.normal(0, 0.01, (2, 12_000)))
    sky = given_sky(observed(rng.uniform(-1.5, 1.5, (2, 48_000))), area_deg2=7.7)
    return field(galaxies, rng.uniform(0.5, 1.5, galaxies.shape[1]), sky)


@pytest.fixture
def cells_for_small_surveys(monkeypatch):
    monkeypatch.setattr(methods, "_EXACT_UP_TO_PAIRS", {"dd": 0, "dr": 0, "rr": 0})
    monkeypatch.setattr(methods, "_EXACT_UP_TO_PAIRS_OF_OWN", 0)
    monkeypatch.setattr(cell_levels, "_NS_PER_PAIR", {"dd": 100, "dr": 100, "rr": 100})


@pytest.mark.parametrize(("estimator", "parts"), [("binned", None), ("binned", 2), ("kernel", None)])
def test_cells_add_under_a_tenth_of_the_error_bar(cells_for_small_surveys, estimator, parts):
    widest_deg, shifts, error_ratios = 1.0 if estimator == "binned" else 0.7, [], []
    for seed in range(3 if estimator == "binned" and not parts else 1):
        settings = {"theta_deg": (0.03, widest_deg), "bins": 10, "patches": 9, "estimator": estimator}
        own = clustered_field(seed)
        counted = Counted(own, exact_randoms=False, parts=parts, **settings)
        assert sum(bool(term.levels) for term in counted.plan.terms.values()) >= 3 - (estimator == "kernel")
        in_cells, exact = counted.block(), Counted(own, **settings).block()
        shifts.append((in_cells.values - exact.values) / exact.errors)
        error_ratios.append(in_cells.errors / exact.errors)
    assert 0 < np.abs(shifts).max() < 0.1
    assert error_ratios == pytest.approx(np.ones_like(error_ratios), abs=0.05)


def test_crosses_in_cells_stay_near_every_pair_and_leave_other_terms_alone(cells_for_small_surveys):
    (_, sky, galaxies), _ = clustered_field(3)
    positions, third = np.array([galaxies.ra_deg, galaxies.dec_deg]), np.arange(len(galaxies.ra_deg)) % 3
    own = field(positions, np.ones(len(third)), sky, {"a": third == 0, "b": third == 1})
    settings = {"theta_deg": (0.03, 1.0), "bins": 10, "patches": 9}
    counted = Counted(own, crosses=[("a", "b")], exact_randoms=False, **settings)
    in_cells, exact = counted.block("a", "b"), Counted(own, crosses=[("a", "b")], **settings).block("a", "b")
    assert 0 < np.abs((in_cells.values - exact.values) / exact.errors).max() < 0.1
    assert sum(bool(term.levels) for term in counted.plan.terms.values()) >= 3
    for key, term in counted.plan.terms.items():
        alone = replace(counted.plan, terms={key: term}).count()[key]
        assert np.array_equal(alone.filled, counted.sums[key].filled)


@pytest.mark.parametrize(
    ("randoms", "settings", "expected"),
    [
        (6000, {}, True),
        (6000, {"exact_randoms": False}, False),
        (6000, {"estimator": "kernel"}, False),
        (600, {}, False),
    ],
    ids=["pair by pair", "all in cells", "fine bins", "few points"],
)
def test_the_counts_say_whether_corrfunc_was_called(
    cells_for_small_surveys, monkeypatch, randoms, settings, expected
):
    monkeypatch.setattr(pairs, "_extension", corrfunc := Mock(wraps=pairs._extension))
    rng = np.random.default_rng(0)
    own = field(rng.random((2, 600)), np.ones(600), given_sky(rng.random((2, randoms))))
    (part,) = Counted(own, theta_deg=(0.2, 0.5), bins=2, **settings).block().fields
    assert part.counts.used_corrfunc == corrfunc.called == expected


def far_squares(galaxies, randoms):
    """Unclustered points in squares of 2°, whose nearest sides are 5° apart."""
    rng, centres = np.random.default_rng(0), np.array([[0, 7, 3, 15, 22], [0, 1, 9, -4, 5]])
    sky = [centres[:, rng.integers(5, size=n)] + rng.uniform(-1, 1, (2, n)) for n in (galaxies, randoms)]
    return field(sky[0], np.ones(galaxies), given_sky(sky[1], area_deg2=20))


@pytest.mark.parametrize("parts", [None, 2])
def test_a_bin_that_lies_nearly_all_in_a_gap_is_counted_pair_by_pair(cells_for_small_surveys, parts):
    own, settings = far_squares(4000, 8000), {"theta_deg": (1.8, 8.5), "bins": 3, "patches": 8}
    counted = Counted(own, exact_randoms=False, parts=parts, **settings)
    assert all(any(one.cell_size for one in term.levels) for term in counted.plan.terms.values())
    for found, exact in zip(counted.totals(), Counted(own, **settings).totals(), strict=True):
        assert 0 < exact[1] < exact[0] / 1000
        assert found[1] == exact[1] and found == pytest.approx(exact, rel=0.01)


def test_cells_are_small_beside_the_tiles_at_angles_far_wider_than_those(cells_for_small_surveys):
    """Here the true w is 0, to a shot noise of 3e-5."""
    settings = {"theta_deg": (8, 20), "bins": 2, "patches": 16, "exact_randoms": False}
    assert np.abs(Counted(far_squares(100_000, 200_000), **settings).block().values).max() < 1.5e-4


def test_a_narrow_range_of_wide_angles_is_counted_in_cells():
    """The pairs below the first bin cost nothing, since no one counts them."""
    size = cell_levels.TermSize("dd", 1000, 250, 5e13, 1e7, 0.2)
    assert cell_levels.cell_levels(np.geomspace(2.5, 3.5, 5), 0, size)[0].first_bin == 0


def test_own_randoms_are_counted_in_full_only_in_a_small_field():
    def levels(own_randoms):
        return methods.method_of(
            AngularCounter(),
            Binning(np.geomspace(0.03, 3, 21)),
            SkyScale(),
            methods.TermSize("dd", 225, 50, 1.5e10, 170_000, 0.2, 0.005),
            exact_randoms=False,
            has_bootstraps=False,
            own_randoms=own_randoms,
        ).levels

    assert levels(0) == levels(1_000_000) != levels(170_000) == ()


def test_the_exact_count_remains_a_setting(cells_for_small_surveys):
    counted = Counted(clustered_field(0), theta_deg=(0.02, 0.1), exact_randoms=True)
    assert not any(term.levels for term in counted.plan.terms.values())


def test_the_patches_scatter_gives_a_lower_limit_on_the_clustering():
    rng, even = np.random.default_rng(0), np.full((100, 2), 1e6)

    def least(w_at_1_deg):
        """For patches of 4 deg², whose variance is the mean of w over their pairs."""
        ends = rng.uniform(0, 2, (2, 2, 100_000))
        variance = w_at_1_deg * np.mean(np.hypot(*(ends[0] - ends[1])) ** -0.8)
        counts = rng.poisson(1000 * (1 + np.sqrt(variance) * rng.standard_normal(100)))
        return cell_levels.least_w_at_1_deg(np.transpose([counts, counts]), even, 400)

    assert 0.006 < np.median(found := [least(0.01) for _ in range(40)]) < 0.009
    assert np.mean(np.greater(found, 0.01)) < 0.1
    assert np.median([least(0) for _ in range(40)]) < 0


def test_a_last_bin_beyond_the_field_is_refused_and_one_within_it_is_not():
    ra, dec = np.random.default_rng(0).random((2, 2000))
    keys = {"footprint": {"box": {"ra_deg": [0, 1], "dec_deg": [0, 1]}, "n_randoms": 10_000}, "bins": 2}
    with pytest.raises(InputError, match=r"wider than the field: its last bin starts at 2, .* only 1\.[34]"):
        mpihod.measure_wtheta(ra, dec, theta_deg=(0.4, 10), **keys)
    assert np.isfinite(mpihod.measure_wtheta(ra, dec, theta_deg=(0.1, 2.5), **keys).w).all()
