"""The guards as functions of arrays. tests/pipeline/test_guarded_jobs.py takes jobs through them."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from mask_files import footprint_of, scatter
from scipy.spatial import KDTree
from scipy.special import gammaincinv
from scipy.stats import qmc

from mpihod.core.errors import InputError
from mpihod.io.catalogue import Request
from mpihod.io.reader import read_catalogue
from mpihod.io.repeats import close_pairs_of, repeated_detections
from mpihod.io.settings import CatalogueSettings
from mpihod.survey.guards.holes import unlisted_holes
from mpihod.survey.guards.mismatch import check_no_overlap
from mpihod.survey.randoms.own import footprint_of_randoms
from mpihod.survey.randoms.spacing import traced_area

FIELD = (10.0, 11.0, -0.5, 0.5)  # 1 deg²


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def outside_holes(ra, dec, radius_deg=1 / 60):
    centres = KDTree(np.transpose(scatter(FIELD, 300, 9)))
    return centres.query(np.transpose([ra, dec]))[0] > radius_deg


def test_area_of_a_field_with_small_holes():
    ra, dec = scatter(FIELD, 40_000)
    kept = outside_holes(ra, dec)
    traced = traced_area(ra[kept], dec[kept])
    assert traced.whole_deg2 == pytest.approx(kept.mean(), rel=0.03)
    assert [traced.allows(factor * kept.mean()) for factor in (0.8, 0.92, 1.08, 1.2)] == [
        False,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("kind", ["grid", "quasi-random", "repeated"])
def test_area_of_randoms_that_are_not_poisson(kind):
    x, y = {
        "grid": np.mgrid[:1:130j, :1:130j].reshape(2, -1),
        "quasi-random": qmc.Sobol(2, seed=1).random(1 << 14).T,
        "repeated": np.tile(np.random.default_rng(1).random((2, 10_000)), 3),
    }[kind]
    assert traced_area(10 + x, y).whole_deg2 == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("by_weight", [False, True])
def test_half_complete_sky_may_count_whole_or_by_its_completeness(by_weight, rng):
    ra, dec = scatter(FIELD, 30_000)
    weight = np.where(dec > 0, 1, 0.4)
    kept = rng.random(len(ra)) < weight
    traced = traced_area(ra, dec, weight) if by_weight else traced_area(ra[kept], dec[kept])
    # The densest tenth of all the randoms is a larger share of those in the complete half.
    share = 0.1 / (0.5 if by_weight else 1 / 1.4)
    effective_deg2 = 0.7 * gammaincinv(64, share) / gammaincinv(64, 0.1)
    assert (traced.whole_deg2, traced.effective_deg2) == pytest.approx((1, effective_deg2), rel=0.04)
    assert [traced.allows(area) for area in (0.5, 0.7, 1, 1.25)] == [False, True, True, False]


@pytest.mark.parametrize("own_randoms", [False, True])
def test_fields_may_touch_but_not_overlap(own_randoms):
    def field(west):
        box = (west, west + 1, 0, 1)
        return (
            footprint_of_randoms("r", *scatter(box, 5000), area_deg2=1) if own_randoms else footprint_of(box)
        )

    check_no_overlap({"a": field(10), "b": field(11)})
    with pytest.raises(InputError, match=r"'a' and 'c' overlap: (19|2\d)%"):
        check_no_overlap({"a": field(10), "b": field(20), "c": field(10.8)})


def is_repeated(ra_deg, dec_deg):
    rows = np.arange(len(ra_deg))
    return np.isin(rows, repeated_detections([close_pairs_of(rows, ra_deg, dec_deg)])[0])


@pytest.mark.parametrize(("copies", "scatter_arcsec"), [(30, 0.05), (600, 0.1), (600, 0.25)])
def test_repeated_detections_are_the_later_rows(copies, scatter_arcsec, rng):
    sky = np.transpose(scatter(FIELD, 5000))
    again = sky[:copies] + rng.normal(0, scatter_arcsec / 3600, (copies, 2))
    repeated = is_repeated(*np.vstack([sky, again]).T)
    assert repeated[:5000].sum() <= 10  # by chance, 3 pairs lie within 1″
    assert repeated[5000:].mean() > 0.99


def test_steep_clustering_and_crowding_are_no_repeated_detections(rng):
    sky = np.transpose(scatter(FIELD, 20_000))
    theta_deg, angle = 30 / 3600 * rng.random(len(sky)), rng.uniform(0, 2 * np.pi, len(sky))  # w ∝ 1/θ
    companions = sky + (theta_deg * [np.cos(angle), np.sin(angle)]).T
    assert not is_repeated(*np.vstack([sky, companions]).T).any()
    assert not is_repeated(*scatter((10, 10.05, 0, 0.05), 10_000)).any()


def test_holes_show_between_redshifts_unless_the_randoms_have_them_and_groups_do_not(rng):
    groups = np.column_stack([*scatter(FIELD, 5000), rng.uniform(0.2, 1.2, 5000)])
    groups = np.repeat(groups, rng.geometric(0.5, len(groups)), axis=0)
    ra, dec, z = rng.normal(groups, [0.01, 0.01, 0.002]).T
    randoms, kept = footprint_of(FIELD).randoms(50_000, rng), outside_holes(ra, dec)

    def found(rows, randoms):
        return unlisted_holes(ra[rows], dec[rows], np.ones(rows.sum()), z[rows], 0 * z[rows], randoms)

    assert found(np.ones(len(z), dtype=bool), randoms) is None
    assert found(kept, randoms.take(outside_holes(randoms.ra_deg, randoms.dec_deg))) is None
    holes = found(kept, randoms)
    assert holes.amplitude > 6 * holes.error
    assert holes.amplitude == pytest.approx(1 / kept.mean() - 1, rel=0.3)


@pytest.mark.parametrize(
    ("unit", "stored"),
    [
        ("log(Msun/h^2)", 10.5 + 2 * np.log10(0.5)),
        ("log10(h^-2 M_sun)", 10.5 + 2 * np.log10(0.5)),
        ("dex(solMass / littleh2)", 10.5 + 2 * np.log10(0.5)),
        ("[solMass/h]", 10.5 + np.log10(0.5)),
        ("Msun/h**2", 10.5 + 2 * np.log10(0.5)),
        ("solMass h-1", 10**10.5 * 0.5),
        ("1e10 Msun/h", 10**0.5 * 0.5),
        ("10^10 h^{-1} M_sun", 10**0.5 * 0.5),
        ("Msun/h70^2", 10**10.5 * (0.5 / 0.7) ** 2),
    ],
)
def test_h_in_a_mass_unit(unit, stored, tmp_path):
    table = fits.table_to_hdu(Table({"ra": [10.0, 11], "dec": [0.0, 1], "m": [stored] * 2}))
    table.header["TUNIT3"] = unit
    table.writeto(tmp_path / "a.fits")
    settings = CatalogueSettings(catalogue=tmp_path / "a.fits", columns={"log_mstar": "m"})
    assert read_catalogue(settings, Request(h=0.5)).log_mstar == pytest.approx(10.5)
