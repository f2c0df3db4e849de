"""Cross-correlations, against sums over all pairs and TreeCorr."""

from functools import partial

import brute_force
import numpy as np
import pytest
import treecorr
from small_surveys import EDGES_DEG, Counted, around, field, given_sky, small_survey, times_drawn

count = partial(brute_force.counts, EDGES_DEG)


def cross_estimate(a, b, shared, randoms, other_randoms=None):
    """`a` and `b` are positions with weights, and `shared` is Σ w₁ w₂ over the galaxies in both."""
    first = randoms, np.ones(len(randoms[0]))
    second = first if other_randoms is None else (other_randoms, np.ones(len(other_randoms[0])))

    def share(one, other, with_themselves=0):
        return count(*one, *other) / (one[1].sum() * other[1].sum() - with_themselves)

    rr = share(first, second, len(first[1]) * (second is first))
    return (share(a, b, shared) - share(a, second) - share(b, first) + rr) / rr


def test_samples_that_share_galaxies_and_their_delete_one_realisations():
    data, weight, randoms = small_survey()
    a, b = weight > 0.8, weight < 1.5
    counted = Counted(
        field(data, weight, given_sky(randoms), {"a": a, "b": b, "all": a | b}),
        crosses=[("a", "b")],
        errors="delete_one",
        parts=2,
    )
    patch, random_patch = (counted.region.layout.patch_of(*one) for one in (data, randoms))

    def without(k):
        first, second, both = (own & (patch != k) for own in (a, b, a & b))
        samples = (data[:, first], weight[first]), (data[:, second], weight[second])
        return cross_estimate(*samples, weight[both] @ weight[both], randoms[:, random_patch != k])

    found = counted.block("a", "b")
    assert counted.totals("a", "b")[0] == pytest.approx(count(data[:, a], weight[a], data[:, b], weight[b]))
    assert found.values == pytest.approx(without(-1))
    assert found.realisations.values == pytest.approx(np.array([without(k) for k in range(6)]))


def test_a_cross_bootstrap_equals_catalogues_with_repeats():
    data, weight, randoms = small_survey()
    a, b = weight > 0.8, weight < 1.5
    counted = Counted(
        field(data, weight, given_sky(randoms), {"a": a, "b": b, "all": a | b}),
        crosses=[("a", "b")],
        errors="galaxy_bootstrap",
        realisations=2,
    )
    galaxies = counted.region.galaxies["all"]
    for found, drawn in zip(
        counted.block("a", "b").realisations.values,
        times_drawn(galaxies).T * weight,
        strict=True,
    ):
        assert found == pytest.approx(
            cross_estimate(
                (data[:, a], drawn[a]), (data[:, b], drawn[b]), drawn[a & b] @ drawn[a & b], randoms
            )
        )


@pytest.mark.parametrize("errors", ["jackknife", "galaxy_bootstrap", "poisson"])
def test_a_sample_crossed_with_itself_is_its_autocorrelation(errors):
    data, weight, randoms = small_survey()
    counted = Counted(
        field(data, weight, given_sky(randoms), {"a": weight > 0.5, "b": weight > 0.5}),
        crosses=[("a", "b")],
        errors=errors,
    )
    auto, cross = counted.block("a"), counted.block("a", "b")
    assert cross.values == pytest.approx(auto.values, rel=1e-10)
    assert cross.covariance == pytest.approx(auto.covariance, rel=1e-8)


def test_two_catalogues_of_one_sky_agree_with_treecorr():
    data, weight, randoms = small_survey(galaxies=2000, randoms=6000)
    others = data[:, ::3] + np.random.default_rng(1).normal(0, 0.01, (2, 667))
    other_randoms = around(30, -5, np.random.default_rng(2).uniform(-0.5, 0.5, (2, 5000)))
    fields = (
        field(data, weight, given_sky(randoms), {"a": weight > 0}),
        field(others, np.ones(667), given_sky(other_randoms), {"b": np.ones(667)}, name="g"),
    )
    found = Counted(*fields, crosses=[("a", "b")]).block("a", "b")

    def pairs(first, second, weight=None, other_weight=None):
        correlation = treecorr.NNCorrelation(
            min_sep=0.01, max_sep=0.3, nbins=6, sep_units="deg", metric="Arc", bin_slop=0, angle_slop=0
        )
        correlation.process(
            *(
                treecorr.Catalog(ra=one[0], dec=one[1], w=w, ra_units="deg", dec_units="deg")
                for one, w in ((first, weight), (second, other_weight))
            ),
            num_threads=1,
        )
        return correlation

    others_pairs = {
        "rr": pairs(randoms, other_randoms),
        "dr": pairs(data, other_randoms, weight),
        "rd": pairs(randoms, others),
    }
    assert found.values[0] > 0.5
    assert found.values == pytest.approx(pairs(data, others, weight).calculateXi(**others_pairs)[0], abs=1e-6)
