"""Mocks of a field whose own randoms bring redshifts."""

import numpy as np
from astropy.table import Table
from small_surveys import points_of
from universe import TYPICAL_HOD, WITH_H

from mpihod.likelihood.problem import FitSetup
from mpihod.likelihood.settings import ModelSettings
from mpihod.mocks.recipe import MockField, MockRecipe, as_mocks_realise
from mpihod.statistics.plan import plan_counts
from mpihod.statistics.settings import ClusteringSettings
from mpihod.survey.randoms.own import cuts_of_sample
from mpihod.survey.settings import FieldSettings
from mpihod.survey.tracer import Selection


def test_a_mock_s_randoms_lie_at_its_galaxies_distances(tmp_path):
    """The survey thins out with redshift, as a flux limit makes it, and its mocks do not."""
    rng, file = np.random.default_rng(0), tmp_path / "randoms.fits"
    ra, dec = rng.uniform(1, 3, (2, 8000))
    Table({"ra": ra, "dec": dec, "z": rng.triangular(0.1, 0.1, 0.2, 8000)}).write(file)
    settings = FieldSettings(name="f", z_error=0, randoms=str(file), columns={"ra": "ra", "dec": "dec"})
    sample, clustering = (
        Selection(name="s", z=(0.1, 0.2)),
        ClusteringSettings(patches=2, statistics=["wp"], rp=(3, 10), bins=2, pi_max=40),
    )
    field = MockField(settings, np.ones(1), np.zeros(1), random_cuts=((), cuts_of_sample(sample)))
    setup = FitSetup(WITH_H, as_mocks_realise(ModelSettings()))
    survey = MockRecipe(setup, (sample,), (field,), clustering, 0.15, 0).draw({"s": TYPICAL_HOD}, "mock")
    (region,) = plan_counts(survey, [("s",)], clustering, WITH_H, 0, "mock").regions
    galaxies, randoms = (points_of(one["s"]).distance for one in (region.galaxies, region.randoms))
    assert abs(galaxies.mean() - randoms.mean()) < 0.05 * galaxies.std()
