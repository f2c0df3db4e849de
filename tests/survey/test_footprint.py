import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mask_files import cap_area_deg2, footprint_of, mangle_cap, mangle_text, scatter, written
from pydantic import ValidationError
from scipy import stats

from mpihod.core.errors import InputError
from mpihod.core.sphere import chord, sky_positions, unit_vectors
from mpihod.survey.footprint import in_box
from mpihod.survey.guards.mismatch import check_match

FIELD = (150.0, 151.0, 2.0, 3.0)
OTHER_FIELD = (34.0, 35.0, -5.0, -4.0)
ZCOSMOS = (149.617, 150.603, 1.767, 2.703)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def own_randoms(folder, *columns, area_deg2=1.0):
    names = ["ra", "dec", "weight"][: len(columns)]
    np.savetxt(folder / "r.csv", np.transpose(columns), "%.8f", ",", header=",".join(names), comments="")
    return footprint_of(randoms=folder / "r.csv", area_deg2=area_deg2, random_columns={n: n for n in names})


def circles(path, ra, dec, radius_deg):
    return written(
        path, "fk5\n" + "".join(f"circle({x},{y},{radius_deg})\n" for x, y in zip(ra, dec, strict=True))
    )


def check(footprint, ra, dec):
    check_match("deep", footprint, ra, dec, footprint.randoms(10_000, np.random.default_rng(0)))


@given(ra=st.floats(0, 359), dec=st.floats(-89, 88), step=st.floats(1e-5, 1))
def test_vectors_and_chords(ra, dec, step):
    first, second = unit_vectors([ra, ra], [dec, dec + step])
    assert np.linalg.norm(first - second) == pytest.approx(chord(step), rel=1e-7)
    assert sky_positions(3 * first) == pytest.approx((ra, dec), abs=1e-9)


@pytest.mark.parametrize(
    ("box", "width"),
    [((-1, 1, 10, 70), 2), ((359, 1, -5, 5), 2), ((0, 360, 80, 90), 360), ((20, 10, -90, 0), 350)],
)
def test_randoms_are_uniform_on_the_sphere(box, width, rng):
    footprint = footprint_of(box)
    randoms = footprint.randoms(20_000, rng)
    low, high = np.sin(np.radians(box[2:]))
    u = (randoms.ra_deg - box[0]) % 360 / width
    v = (np.sin(np.radians(randoms.dec_deg)) - low) / (high - low)
    for part in (slice(None), slice(2000), slice(None, None, 7)):
        counts = np.histogram2d(u[part], v[part], 6, [[0, 1], [0, 1]])[0]
        assert counts.sum() == len(u[part]) and stats.chisquare(counts.ravel()).pvalue > 1e-3
    assert len(u) == 20_000 and footprint.contains(randoms.ra_deg - 360, randoms.dec_deg).all()
    assert randoms.area_deg2 == pytest.approx(cap_area_deg2(180) * width / 360 * (high - low) / 2)


def test_far_apart_fields_get_randoms_by_area_and_coverage(tmp_path, rng):
    discs = [(1, [mangle_cap(0, 0, 2)]), (0.5, [mangle_cap(0, -90, 4)]), (1, [mangle_cap(170, 60, 2)])]
    footprint = footprint_of(keep=[written(tmp_path / "a.ply", mangle_text(discs))])
    randoms = footprint.randoms(20_000, rng)
    counts = np.histogram(randoms.dec_deg[:10_000], [-90, -90 + 4 / 2**0.5, -80, 30, 90])[0]
    assert stats.chisquare(counts).pvalue > 1e-3
    assert randoms.area_deg2 == pytest.approx(2 * cap_area_deg2(2) + cap_area_deg2(4) / 2, rel=1e-3)
    assert footprint.sample(*scatter((0, 360, -90, -87), 10_000), rng).mean() == pytest.approx(0.5, abs=0.02)


def test_the_area_between_many_holes_does_not_rest_on_the_randoms(tmp_path, rng):
    ra, dec = np.mgrid[150.01:151:0.02, 2.01:3:0.02].reshape(2, -1)
    footprint = footprint_of(FIELD, veto=[circles(tmp_path / "stars.reg", ra, dec, 0.006)])
    expected = footprint_of(FIELD).area_deg2 - 2500 * cap_area_deg2(0.006)
    assert footprint.randoms(10, rng).area_deg2 == pytest.approx(expected, rel=1e-3)


def test_keep_masks_join_and_their_bounds_cross_ra_zero(tmp_path):
    footprint = footprint_of(keep=[circles(tmp_path / f"{ra}.reg", [ra], [0], 1) for ra in (358, 3)])
    assert footprint.bounds.ra_deg == pytest.approx((357, 364))
    assert footprint.contains([358, 0.5, 3], [0, 0, 0]).tolist() == [True, False, True]


@pytest.mark.parametrize(("role", "ra"), [("keep", 10), ("veto", 150.5)])
def test_no_area_is_refused(tmp_path, role, ra, rng):
    with pytest.raises(InputError, match="no area"):
        footprint_of(FIELD, **{role: [circles(tmp_path / "a.reg", [ra], [2.5], 2)]}).randoms(100, rng)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "no footprint"),
        ({"veto": [__file__]}, "no footprint"),
        ({"box": (1, 1, 0, 1)}, "no range of RA"),
        ({"box": (0, 400, 0, 1)}, "no range of RA"),
        ({"box": (2, 3, 150, 151)}, "swapped"),
        ({"box": FIELD, "area_deg2": 1}, "`area_deg2` describes a `randoms` file"),
        ({"randoms": __file__, "area_deg2": 1, "veto": __file__}, "`veto` cannot go with `randoms`"),
        ({"keep": [{"file": __file__, "fram": "icrs"}]}, "Did you mean 'frame'"),
        ({"keep": ["absent.reg"]}, "there is no file"),
    ],
)
def test_keys_that_describe_no_one_footprint(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        footprint_of(**settings)


def test_own_randoms_come_back_whole_and_shuffled(tmp_path, rng):
    ra, dec = scatter((-0.5, 0.5, 0, 1), 5000)
    footprint = own_randoms(tmp_path, ra, np.sort(dec), 1 + np.sort(dec))
    randoms = footprint.randoms(10, rng)
    assert np.sort(randoms.ra_deg) == pytest.approx(np.sort(ra), abs=1e-8)
    assert randoms.weight == pytest.approx(1 + randoms.dec_deg)
    assert stats.kstest(randoms.dec_deg[:500], "uniform").pvalue > 1e-3
    assert in_box(footprint.bounds, randoms.ra_deg, randoms.dec_deg).all()
    assert footprint.bounds.ra_width_deg == pytest.approx(1, abs=0.01)


def test_mocks_follow_own_randoms_round_a_hole_and_by_weight(tmp_path, rng):
    ra, dec = scatter(FIELD, 30_000)
    outside = np.hypot(ra - 150.5, dec - 2.7) > 0.2
    area_deg2 = 1 - np.pi * 0.04
    footprint = own_randoms(
        tmp_path, ra[outside], dec[outside], 1 + (dec[outside] > 2.3), area_deg2=area_deg2
    )
    ra, dec = scatter((149.9, 151.1, 1.9, 3.1), 40_000, seed=1)
    observed = footprint.sample(ra, dec, rng)
    assert not observed[np.hypot(ra - 150.5, dec - 2.7) < 0.185].any()
    assert 1.44 * observed.mean() == pytest.approx(area_deg2 - 0.3 / 2, rel=0.03)


def test_own_randoms_must_cover_the_stated_area(tmp_path):
    with pytest.raises(InputError, match="cover about .* but area_deg2 = 3600"):
        own_randoms(tmp_path, *scatter(FIELD, 1000), area_deg2=3600)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda ra, dec: (dec % 360, ra), "swapped"),
        (lambda ra, dec: np.radians([ra, dec]), "radians"),
        (lambda ra, dec: (ra / 15, dec), "hours"),
        (lambda ra, dec: (ra + 50, dec), "no galaxy is in the footprint"),
    ],
)
@pytest.mark.parametrize("has_own_randoms", [False, True])
def test_spoilt_positions_are_named(tmp_path, spoil, cause, has_own_randoms):
    footprint = (
        own_randoms(tmp_path, *scatter(OTHER_FIELD, 5000, 1))
        if has_own_randoms
        else footprint_of(OTHER_FIELD)
    )
    galaxies = scatter(OTHER_FIELD, 2000)
    check(footprint, *galaxies)
    with pytest.raises(InputError, match=f"'deep'.*{cause}"):
        check(footprint, *spoil(*galaxies))


def test_radians_are_named_beyond_180_degrees_and_where_they_stay_in_the_box():
    for box in [(330, 331, -1, 0), (0, 2, -1, 1)]:
        with pytest.raises(InputError, match="radians"):
            check(footprint_of(box), *np.radians(scatter(box, 2000)))


def test_randoms_and_galaxies_must_cover_the_same_fields(tmp_path):
    def both(count):
        return np.hstack([scatter(FIELD, count), scatter(OTHER_FIELD, count, 1)])

    check(own_randoms(tmp_path, *both(5000), area_deg2=2), *both(700))
    with pytest.raises(InputError, match="50% of the galaxies are where there are no randoms, as at RA 34"):
        check(own_randoms(tmp_path, *scatter(FIELD, 5000, 2)), *both(700))
    with pytest.raises(InputError, match="50% of the footprint has no galaxies, as at RA 34"):
        check(own_randoms(tmp_path, *both(5000), area_deg2=2), *scatter(FIELD, 700, 2))


@pytest.mark.parametrize("box", [FIELD, None])
@pytest.mark.parametrize("catalogue_is_masked", [False, True])
def test_star_holes_under_keep_are_caught(tmp_path, box, catalogue_is_masked):
    stars = circles(tmp_path / "stars.reg", *scatter(FIELD, 100, 5), 0.015)
    right, galaxies = footprint_of(FIELD, veto=[stars]), np.array(scatter(FIELD, 5000))
    if catalogue_is_masked:
        galaxies = galaxies[:, right.contains(*galaxies)]
    check(right, *galaxies)
    with pytest.raises(InputError, match="inside out"):
        check(footprint_of(box, keep=[stars]), *galaxies)


def test_parts_of_a_larger_catalogue_may_be_picked_out(tmp_path):
    galaxies = scatter((145, 155, -3, 7), 100_000)
    check(footprint_of(FIELD), *galaxies)
    check(footprint_of(keep=[circles(tmp_path / "a.reg", [146, 150, 154], [-2, 6, 0], 0.5)]), *galaxies)


@pytest.mark.parametrize(
    ("groups", "members", "size_arcmin"), [(47, 3, 1.0), (20, 7, 2.0), (150, 20, 0.5), (8, 1, 1)]
)
def test_strong_clustering_raises_no_alarm(groups, members, size_arcmin, rng):
    """The first case is about 140 galaxies in 0.75 deg², with w above 1 at 1 arcmin."""
    footprint = footprint_of((10, 10.866, 0, 0.866))
    randoms = footprint.randoms(5000, rng)
    for _ in range(20):
        centres = np.repeat(rng.uniform(0, 0.866, (groups, 2)), rng.geometric(1 / members, groups), axis=0)
        x, y = rng.normal(centres, size_arcmin / 60).T % 0.866
        check_match("sparse", footprint, 10 + x, y, randoms)


def test_a_margin_shows_in_a_few_thousand_strongly_clustered_galaxies(rng):
    centres = np.repeat(rng.random((150, 2)), rng.geometric(1 / 20, 150), axis=0)
    x, y = rng.normal(centres, 0.02).T % 1
    check(footprint_of((359.5, 0.5, 0, 1)), (x - 0.5) % 360, y)
    with pytest.raises(InputError, match="1[678]% of the footprint has no galaxies: they end at RA 359.5"):
        check(footprint_of((359.45, 0.55, -0.05, 1.05)), (x - 0.5) % 360, y)


def test_zcosmos_matches_its_own_footprint_and_no_other(shared_data):
    table = np.genfromtxt(shared_data / "zcosmos/galaxies.csv", delimiter=",", names=True)
    ra, dec, mask = table["RA"], table["Dec"], shared_data / "zcosmos/ultravista.ply"
    footprint = footprint_of(ZCOSMOS, keep=[mask])
    assert footprint.area_deg2 / footprint.bounds.area_deg2 == pytest.approx(0.975, abs=0.001)
    in_a_wall = (table["z"] > 0.72) & (table["z"] < 0.74)
    check(footprint, ra, dec)
    check(footprint, ra[in_a_wall], dec[in_a_wall])
    outside_a_hole = np.hypot(ra - 150.2, dec - 2.3) > 0.15
    with pytest.raises(InputError, match=r"no galaxies, as at RA 150.[12]\d+, Dec \+2.[23]"):
        check(footprint, ra[outside_a_hole], dec[outside_a_hole])
    with pytest.raises(InputError, match="box too wide"):
        check(footprint_of((149.52, 150.70, *ZCOSMOS[2:])), ra, dec)
