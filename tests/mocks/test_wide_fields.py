"""A field too wide for one mock is drawn in parts that cover it once."""

import numpy as np
import pytest
from astropy.table import Table
from universe import TYPICAL_HOD, WITH_H

from mpihod.core.errors import InputError
from mpihod.likelihood.problem import FitSetup
from mpihod.likelihood.settings import ModelSettings
from mpihod.mocks.lognormal import Cone
from mpihod.mocks.recipe import MockField, MockRecipe, as_mocks_realise
from mpihod.mocks.wide_fields import boxes_of, part_of
from mpihod.statistics.settings import ClusteringSettings
from mpihod.survey.footprint import MaskedFootprint, in_box
from mpihod.survey.randoms.own import footprint_of
from mpihod.survey.settings import Box, FieldSettings
from mpihod.survey.tracer import Selection


def is_narrow(box):
    try:
        Cone.behind(box, 1, 2)
    except InputError:
        return False
    return True


def two_clumps_of_randoms(folder):
    ra, dec = np.random.default_rng(0).uniform(0, (35, 10), (20_000, 2)).T
    ra[::3] = 180 + ra[::3] / 2
    Table({"ra": (ra - 10) % 360, "dec": dec}).write(folder / "randoms.fits")
    return footprint_of(
        FieldSettings(randoms=str(folder / "randoms.fits"), columns={"ra": "ra", "dec": "dec"}), ()
    )


@pytest.mark.parametrize(
    "limits", [((320, 50), (-1.3, 1.3)), ((0, 360), (68, 90)), ((100, 150), (-50, 0)), None]
)
def test_the_parts_hold_each_place_once(limits, tmp_path):
    whole = (
        MaskedFootprint(Box(ra_deg=limits[0], dec_deg=limits[1]))
        if limits
        else two_clumps_of_randoms(tmp_path)
    )
    boxes, places = boxes_of(whole, is_narrow), whole.randoms(5000, np.random.default_rng(1))
    assert 1 < len(boxes) <= 16 and all(map(is_narrow, boxes))
    assert (sum(in_box(box, places.ra_deg, places.dec_deg) for box in boxes) == 1).all()
    assert sum(part_of(whole, box).area_deg2 for box in boxes) == pytest.approx(whole.area_deg2, rel=1e-3)


def test_a_mock_of_a_long_stripe_fills_it_at_the_models_density():
    settings = FieldSettings(
        name="stripe", z_error=0, box={"ra_deg": (330, 30), "dec_deg": (-1, 1)}, n_randoms=9000
    )
    sample = Selection(name="s", z=(0.03, 0.07), fields=("stripe",))
    setup = FitSetup(WITH_H, as_mocks_realise(ModelSettings(redshift_space=False)))
    fields = (MockField(settings, np.ones(1), np.zeros(1)),)
    recipe = MockRecipe(setup, (sample,), fields, ClusteringSettings(), 0.05, 0)
    survey = recipe.draw({"s": TYPICAL_HOD}, "mock")
    assert len(survey.fields) == recipe.parts > 1 and survey.area_deg2("s") == pytest.approx(120, rel=1e-3)
    assert sum(field.settings.n_randoms for field in survey.fields) == pytest.approx(9000, abs=2)
    expected = recipe.truths({"s": TYPICAL_HOD})["s"]["n_g"] * WITH_H.shell_volume(0.03, 0.07, 120)
    assert survey.tracers["s"].n_galaxies == pytest.approx(expected, rel=0.4)  # twice the cosmic variance
