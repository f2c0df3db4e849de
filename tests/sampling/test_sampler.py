import logging
import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter
from toy_likelihood import curved_degeneracy, toy_likelihood

from mpihod import InputError
from mpihod.core.workers import SingleRank
from mpihod.likelihood.covariance.shrinkage import percival_factor
from mpihod.likelihood.gaussian import whitening
from mpihod.likelihood.priors import make_prior
from mpihod.likelihood.settings import SamplerSettings
from mpihod.parallel.store import as_hdf5, load_record, save_record
from mpihod.sampling.diagnostics import chi2_flags, effective_sample_size, split_r_hat
from mpihod.sampling.optimise import starting_cloud
from mpihod.sampling.sampler import Chain, metropolis_update, sample, sample_to_the_end
from mpihod.sampling.transport import learn_transport, to_parameters, to_torus


class PretendRanks(SingleRank):
    size = 3


@pytest.fixture(scope="module", params=["transport", "ensemble"])
def settings(request):
    if request.param == "transport":
        return SamplerSettings(min_ess=6000)
    return SamplerSettings(method="ensemble", walkers=96, min_ess=2000, max_r_hat=1.05)  # it is much slower


@pytest.fixture(scope="module")
def states(settings):
    return list(sample(curved_degeneracy(), settings, 1, "ridge"))


def test_both_methods_give_the_posterior_of_a_sum_over_a_grid(settings, states):
    likelihood, chain = curved_degeneracy(), states[-1]
    axes = [lo + (hi - lo) * (np.arange(120) + 0.5) / 120 for lo, hi in ((0, 5), (-2, 2), (0, 3))]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    weight = np.exp(likelihood.log_posterior(grid))
    mean = np.average(grid, axis=0, weights=weight)
    spread = np.sqrt(np.average((grid - mean) ** 2, axis=0, weights=weight))
    draws = chain.positions.reshape(-1, 3)
    assert chain.converged and chain.ess >= settings.min_ess and chain.r_hat < settings.max_r_hat
    assert np.all(np.abs(draws.mean(axis=0) - mean) < 4 * spread / np.sqrt(chain.ess))
    assert draws.std(axis=0) == pytest.approx(spread, rel=0.04)
    assert np.mean(draws[:, 0] < 1.5) == pytest.approx(np.average(grid[:, 0] < 1.5, weights=weight), abs=0.02)
    assert chain.log_posterior.ravel() == pytest.approx(likelihood.log_posterior(draws))


@pytest.mark.parametrize("stop", [0, 2, -2])
def test_a_stored_chain_resumes_bit_for_bit(settings, states, stop, tmp_path):
    save_record(tmp_path / "chain.h5", states[stop])
    stored = load_record(tmp_path / "chain.h5", Chain)
    resumed = sample(curved_degeneracy(), settings, 1, "ridge", resume=stored)
    for found, expected in zip(resumed, states[stop:][:8], strict=False):
        assert as_hdf5(found) == as_hdf5(expected)


def test_the_pool_changes_no_bit(settings, states):
    likelihood, pooled = curved_degeneracy(), settings.model_copy(update={"pool": True})
    shared = sample(likelihood, pooled, 1, "ridge", ranks=PretendRanks(likelihood))
    for found, expected in zip(shared, states[:7], strict=False):
        assert as_hdf5(found) == as_hdf5(expected)


def test_zeus_tunes_its_own_move_during_burn_in_alone(settings, states):
    scales = [one.scales.item() for one in states]
    assert len(set(scales[:5])) == (5 if settings.method == "ensemble" else 1)
    assert len(set(scales[4:])) == 1


def test_an_error_in_the_likelihood_passes_through_zeus_in_silence(settings, states, capsys):
    def refuse(_):
        raise InputError("a fault in the user's HOD")

    with pytest.raises(InputError, match="user's HOD"):
        list(sample(replace(curved_degeneracy(), model=refuse), settings, 1, "ridge", resume=states[0]))
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("is_joint", [False, True])
def test_many_parameters_keep_their_posterior_and_a_joint_fit_gains_metropolis_updates(is_joint):
    covariance = 0.01 * 0.8 ** np.abs(np.subtract.outer(range(12), range(12)))
    likelihood = toy_likelihood(
        lambda x: x, make_prior(dict.fromkeys("abcdefghijkl", (-1.0, 2.0))), covariance
    )
    likelihood = replace(
        likelihood, parameters=replace(likelihood.parameters, tracers=dict.fromkeys("ab" * is_joint))
    )
    *earlier, chain = sample(likelihood, SamplerSettings(min_ess=4000), 1, "many")
    draws = chain.positions.reshape(-1, 12)
    calls_per_step = chain.likelihood_calls / chain.steps / chain.positions.shape[1]
    assert chain.converged and (calls_per_step > 12) == is_joint
    assert draws.mean(axis=0) == pytest.approx(np.zeros(12), abs=0.4 / np.sqrt(chain.ess))
    assert np.cov(draws.T) == pytest.approx(covariance, abs=0.01 * 4 * np.sqrt(2 / chain.ess))
    assert chain.log_posterior.ravel() == pytest.approx(likelihood.log_posterior(draws))
    *_, resumed = sample(likelihood, SamplerSettings(min_ess=4000), 1, "many", resume=earlier[-1])
    assert as_hdf5(resumed) == as_hdf5(chain)


def test_metropolis_updates_keep_a_density_and_reach_into_the_tails_of_the_torus():
    def log_density(torus):
        """Of quantiles that are four standard deviations out, and so fill a 30,000th of the torus."""
        quantiles = stats.norm.ppf(torus)
        return np.sum(stats.norm(-4, 0.5).logpdf(quantiles) - stats.norm.logpdf(quantiles), axis=1)

    rng, torus = np.random.default_rng(0), np.full((1000, 2), stats.norm.cdf(-4))
    current = log_density(torus)
    for _ in range(300):
        torus, current = metropolis_update(log_density, torus, current, np.array([1.0, 3.0]), rng)
    assert stats.kstest(stats.norm.ppf(torus).ravel(), stats.norm(-4, 0.5).cdf).pvalue > 0.01


def test_the_step_limit_holds_and_global_state_is_left_alone():
    before = pickle.dumps((np.random.get_state(), random.getstate())), logging.getLogger().handlers[:]
    *_, chain = sample(curved_degeneracy(), SamplerSettings(max_steps=12, walkers=8, ensembles=2), 1, "ridge")
    assert (chain.steps, chain.finished, chain.converged, chain.positions.shape[1]) == (12, True, False, 16)
    assert (pickle.dumps((np.random.get_state(), random.getstate())), logging.getLogger().handlers) == before


@given(st.integers(0, 1000))
def test_the_transport_inverts_and_its_jacobian_is_right(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, 1000)
    points = np.column_stack([x, 4 * x**3 + (0.1 + 0.3 * x) * rng.standard_normal(1000)])
    transport = learn_transport(points, np.array([0.0, -3]), np.array([1.0, 8]), independent=1000)
    torus = rng.uniform(0.02, 0.98, (5, 2))
    parameters, log_jacobian = to_parameters(transport, torus)
    assert to_torus(transport, parameters) == pytest.approx(torus)
    slopes = (
        np.stack(
            [to_parameters(transport, torus + step)[0] - parameters for step in 1e-8 * np.eye(2)], axis=1
        )
        / 1e-8
    )
    assert np.abs(np.linalg.det(slopes)) == pytest.approx(11 * np.exp(log_jacobian), rel=1e-4)


@pytest.mark.parametrize("ridge", [lambda x, y: x * y, lambda x, _: 10 ** (4 * x - 4), lambda x, _: x])
def test_the_transport_straightens_a_product_a_plateau_and_a_line_that_runs_into_a_bound(ridge):
    """Against the points' known density, on points that it did not learn from."""
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 6000))
    points = np.column_stack([x, y, ridge(x, y) + 0.02 * rng.standard_normal(6000)])
    points = points[inside := points[:, 2] > 0]
    transport = learn_transport(points[::2], np.zeros(3), np.array([1, 1, 2.0]), independent=3000)
    exact = stats.norm.logpdf(points[:, 2], ridge(*points[:, :2].T), 0.02) + np.log(2 / inside.mean())
    shortfall = exact + to_parameters(transport, to_torus(transport, points))[1]
    assert 0 < shortfall[1::2].mean() < 0.25


def test_diagnostics_of_chains_with_a_known_correlation():
    noise = np.random.default_rng(0).standard_normal((4000, 20, 2))
    chain = np.stack([noise[..., 0], 100 + lfilter([1], [1, -0.9], noise[..., 1], axis=0)], axis=-1)
    assert effective_sample_size(chain) == pytest.approx([80_000, 80_000 / 19], rel=0.12)
    assert np.all(split_r_hat(chain) < 1.01)
    chain[:, 0, 0] += 2  # one stuck walker
    assert split_r_hat(chain)[0] > 1.05
    assert effective_sample_size(chain)[0] < 1000


def test_chi2_flags():
    assert (list(chi2_flags(30, 6)), list(chi2_flags(9, 6)), list(chi2_flags(0, 0))) == (
        ["bad chi2"],
        [],
        ["too few data"],
    )


@pytest.mark.parametrize("parameters", [1, 5])
def test_the_percival_factor_makes_intervals_cover(parameters):
    rng = np.random.default_rng(3)
    design, pulls = rng.standard_normal((15, parameters)), []
    for _ in range(3000):
        white = whitening(np.cov(rng.standard_normal((15, 32))), "test")
        fisher = design.T @ white @ white.T @ design
        estimate = np.linalg.solve(fisher, design.T @ white @ white.T @ rng.standard_normal(15))
        pulls.append(estimate**2 / np.diag(np.linalg.inv(fisher)))
    assert np.mean(np.array(pulls) < percival_factor(32, 15, parameters)) == pytest.approx(0.683, abs=0.025)


def two_narrow_peaks(widths, method="transport", max_steps=4000):
    """At (−2, −1) and (2, 1). They are equally high, so their weights are as their widths."""

    def model(values):
        x, y = values.T
        is_right = x > 0
        return np.column_stack([(np.abs(x) - 2) / np.where(is_right, *widths[::-1]), (y - x / 2) / 0.05])

    likelihood = toy_likelihood(model, make_prior({"x": (-3.0, 3.0), "y": (-3.0, 3.0)}), np.eye(2))
    settings = SamplerSettings(method=method, max_steps=max_steps, min_ess=2000)
    return likelihood, sample_to_the_end(likelihood, settings, 2, "peaks")


@pytest.mark.parametrize("widths", [(0.04, 0.04), (0.02, 0.08)])
def test_each_of_two_peaks_gets_its_weight_and_they_are_flagged(widths):
    likelihood, chain = two_narrow_peaks(widths)
    draws = chain.positions.reshape(-1, 2)
    assert chain.converged
    assert np.mean(draws[:, 0] < 0) == pytest.approx(widths[0] / sum(widths), abs=0.035)
    assert "near x = " in chain.peaks.flags(draws, likelihood.prior.free)["several peaks"]


def test_a_chain_that_keeps_to_one_of_two_peaks_is_not_converged(monkeypatch):
    def in_first_peak(likelihood, peaks, count, ranks, rng):
        return starting_cloud(likelihood, peaks.places[0], count, rng)

    monkeypatch.setattr("mpihod.sampling.sampler.cloud_in_peaks", in_first_peak)
    _, chain = two_narrow_peaks((0.02, 0.02), "ensemble", max_steps=600)
    assert chain.ess > 2000 and chain.r_hat < 1.02
    assert not chain.converged and len(chain.unvisited_peaks) == 1


def test_walkers_start_on_a_plateau_as_well_as_in_the_peak_at_its_end():
    def model(values):
        """The mass 10^x matters only near x = 0, where it fits best and bends y."""
        x, y = values.T
        return np.column_stack([2 * (10**x - 1), 30 * (y - 10**x)])

    likelihood = toy_likelihood(model, make_prior({"x": (-12.0, 1.0), "y": (-3.0, 3.0)}), np.eye(2))
    start = next(sample(likelihood, SamplerSettings(), 0, "plateau"))
    x = start.walkers[0, :, 0]
    assert start.optimum == pytest.approx([0, 1], abs=0.01)
    assert np.mean(x < -4) > 0.2 and np.mean(x > -1) > 0.05


def test_one_curved_ridge_is_not_flagged_as_several_peaks():
    likelihood = curved_degeneracy()
    chain = sample_to_the_end(likelihood, SamplerSettings(), 0, "ridge")
    assert chain.converged and not chain.peaks.flags(chain.positions.reshape(-1, 3), likelihood.prior.free)
