"""Surveys of a few hundred galaxies, taken through the counting without a job."""

from dataclasses import replace
from unittest import mock

import brute_force
import numpy as np
from astropy.coordinates import SkyCoord, SkyOffsetFrame
from universe import WITH_H

from mpihod.io.catalogue import Catalogue
from mpihod.io.cuts import Cut
from mpihod.io.randoms import random_rows
from mpihod.statistics.measuring import CountedBlock, estimate_block
from mpihod.statistics.plan import plan_counts
from mpihod.statistics.settings import ClusteringSettings
from mpihod.survey.footprint import REDSHIFT, Randoms
from mpihod.survey.randoms.own import RandomsFootprint
from mpihod.survey.randoms.spacing import TracedArea
from mpihod.survey.samples import make_survey
from mpihod.survey.settings import FieldSettings
from mpihod.survey.tracer import Selection

EDGES_DEG = np.geomspace(0.01, 0.3, 7)


def around(ra_deg, dec_deg, offsets_deg):
    frame = SkyOffsetFrame(origin=SkyCoord(ra_deg, dec_deg, unit="deg"))
    sky = SkyCoord(*offsets_deg, unit="deg", frame=frame).icrs
    return np.array([sky.ra.deg, sky.dec.deg])


def small_survey(centre=(30, -5), galaxies=300, randoms=1200, seed=0):
    rng = np.random.default_rng(seed)
    data = around(*centre, brute_force.clustered_points(rng, galaxies))
    return data, rng.uniform(0.2, 2, galaxies), around(*centre, rng.uniform(-0.5, 0.5, (2, randoms)))


def given_sky(randoms, weight=None, z=None, area_deg2=1.0):
    """A footprint whose randoms are these."""
    own = Randoms(*np.asarray(randoms, float), weight, area_deg2, {} if z is None else {REDSHIFT: z})
    rows = random_rows(own.ra_deg, own.dec_deg, own.weight, own.columns)
    return RandomsFootprint(rows, own, TracedArea(area_deg2, area_deg2, 0.0))


def field(data, weight, sky, members=None, z=None, name="f", z_error=0.0):
    """The inputs of a field, and its samples. `members` marks each one's galaxies, by name."""
    members = members or {"s": np.ones(len(weight), bool)}
    settings = FieldSettings(name=name, z_error=z_error, box={"ra_deg": (0, 1), "dec_deg": (0, 1)})
    catalogue = Catalogue(*data, weight, z=z, extra={key: 1.0 * kept for key, kept in members.items()})
    if isinstance(sky, RandomsFootprint):  # its randoms pass every sample's cut
        sky.held.columns.update(dict.fromkeys(members, np.ones(sky.count)))
    z_bin = None if z is None else (0.01, 0.2)
    return (settings, sky, catalogue), [
        Selection(name=key, series=number, z=z_bin, cuts=(Cut(column=key, min=0.5),), fields=(name,))
        for number, key in enumerate(members)
    ]


class Counted:
    def __init__(self, *fields, crosses=(), parts=None, **clustering):
        defaults = {"theta_deg": (0.01, 0.3), "bins": 6, "patches": 6, "exact_randoms": True}
        self.settings = ClusteringSettings(**defaults | clustering)
        survey = make_survey(
            [one for _, selections in fields for one in selections], [inputs for inputs, _ in fields]
        )
        with mock.patch(
            "mpihod.statistics.requirements._first_bin_share", return_value=1
        ):  # few randoms will do
            self.plan = plan_counts(
                survey, [*((name,) for name in survey.tracers), *crosses], self.settings, WITH_H, 1
            )
        if parts:
            self.plan = replace(
                self.plan, terms={key: replace(term, parts=parts) for key, term in self.plan.terms.items()}
            )
        self.sums, self.region = self.plan.count(), self.plan.regions[0]

    def of(self, *names):
        (plan,) = (one for one in self.plan.blocks if one.tracers == (names or ("s",)))
        return CountedBlock(plan, self.sums, self.settings, 0)

    def totals(self, *names):
        """DD, DR and RR over all patches."""
        (counts,) = self.of(*names).counts
        return counts.dd.sum(axis=0), counts.dr.sum(axis=0), counts.rr.sum(axis=0)

    def block(self, *names):
        return estimate_block(self.of(*names))


def points_of(catalogue):
    return catalogue.points(catalogue.rows_in(0, len(catalogue.runs[0].start) - 1))


def times_drawn(catalogue):
    """Of shape (galaxy, realisation), in the order in which the galaxies were given."""
    points = points_of(catalogue)
    return points.multiplicity[np.argsort(points.rows)]
