"""The errors of a joint fit, against the laws that they rest on."""

from dataclasses import replace

import numpy as np
import pytest

from mpihod.fit.residuals import variance_ratio
from mpihod.fit.settling import one_halo_response
from mpihod.fit.target import Target
from mpihod.pipeline.fitting import likelihood_of


@pytest.mark.parametrize("contamination", [0.0, 0.3])
def test_the_one_halo_response_is_that_of_a_field_with_more_haloes(measured, contamination):
    job, measurements = measured
    keys = job.samples[0].model_copy(update={"contamination": contamination})
    job = job.model_copy(update={"samples": (keys,)})
    likelihood = likelihood_of(job, job.all_samples[:1], measurements[:1], job.model)
    (part,), values = likelihood.parts, likelihood.prior.expand(np.array([[12.0, 13.2]]))
    tables, moments = part.tables, part.moments(values)
    interlopers = tables(moments).n_g[0] * contamination / (1 - contamination)

    def w_and_count(wave):
        more = 1 + wave * tables.bias
        terms = replace(
            tables,
            haloes_per_cell=more * tables.haloes_per_cell,
            central_satellite=more[:, np.newaxis] * tables.central_satellite,
            satellite_pairs=more[:, np.newaxis] * tables.satellite_pairs,
        )(moments)
        count = terms.n_g[0] + interlopers
        return part.window.observe(terms.one_halo[0] * (terms.n_g[0] / count) ** 2, "subtract"), count

    (w_low, few), (w_high, many) = w_and_count(-1e-5), w_and_count(1e-5)
    assert one_halo_response(part, values) == pytest.approx((w_high - w_low) / np.log(many / few), rel=1e-5)


def test_shot_noise_grows_with_the_pairs_and_cosmic_variance_with_w_squared(measured):
    _, (measurement, _) = measured
    w, variance, model = np.full(5, 2.0), np.full(5, 1e-8), np.array([0.5, 1, 2, 4, 8])
    shot, cosmic = (
        Target(replace(measurement, w_of_errors=w, poisson_err=np.full(5, noise)), np.ones(5, bool))
        for noise in (1e-4, 0.0)
    )
    assert variance_ratio(shot, variance, model) == pytest.approx((1 + model) / 3)
    assert variance_ratio(cosmic, variance, model) == pytest.approx(model**2 / 4)


def test_a_joint_fit_keeps_its_density_errors_and_ties_close_pairs_to_them(measured, monkeypatch):
    job, measurements = measured
    settled = likelihood_of(job, job.all_samples[:2], measurements, job.model).noise
    monkeypatch.setattr("mpihod.pipeline.fitting.settled", lambda likelihood: likelihood)
    first = likelihood_of(job, job.all_samples[:2], measurements, job.model).noise
    densities, closest = [5, 11], [0, 6]
    assert settled.error[densities] == pytest.approx(first.error[densities])
    # A denser field has more close pairs, but fewer than the square of its count.
    assert np.all(
        settled.covariance[densities, closest] < np.minimum(first.covariance[densities, closest], 0)
    )
    straightened = settled.scales[:5] / first.scales[:5]
    assert straightened[0] < 1.5 < 10 < straightened[-1], "log residuals remain within haloes alone"
