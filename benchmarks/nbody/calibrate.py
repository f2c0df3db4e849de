"""Fit mpihod/cosmology/nbody_fits.json to Dark Emulator, the boxes in boxes.json and AbacusSummit at z = 3.

The boxes and AbacusSummit are matched in density with the installed mass function. That is fitted to the
emulator alone, so if the emulator's draw changes, run this twice.

The emulator gives haloes above eight thresholds in 168 cosmologies. The boxes have 192³ particles, and were
run with a P³M code from second-order initial conditions at z = 24, in pairs with fixed amplitudes and
opposite phases. Their haloes have 40 particles or more, and their pairs are fitted from three halo radii to a
sixth of the box. The model is given each box's own linear field. The ceiling is fitted afterwards, to
AbacusSummit and to the boxes' closer pairs, of which they may have 30 to 60% too many. PKDGRAV3's closest
pairs showed the need for it, but are not among those that test the model.

These commands remake the coefficients and the validation's figures:

    python3.11 -m venv emulator
    emulator/bin/pip install "numpy==1.26.*" "scipy==1.11.*" dark-emulator==1.1.2 george colossus
    emulator/bin/python benchmarks/nbody/draw.py haloes haloes.npz 168
    emulator/bin/python benchmarks/nbody/draw.py galaxies galaxies.json 60 --seed 4
    python benchmarks/nbody/calibrate.py haloes.npz abacus_z3.json
    python benchmarks/nbody/compare.py docs/pictures/nbody.png --cases galaxies.json --bolshoi bolplanck.hdf5
    python benchmarks/nbody/early.py --abacus abacus_z3.json --pkdgrav pkdgrav_z7.7.fits --sample

Three files are not shipped, and all have the MIT licence. abacus_z3.json holds Martin White's measurements
(AbacusLBG), with the keys of `Abacus` in tests/support/simulations.py. The other two are optional: BEoRN's
haloes, and TabCorr's table of w_p in Bolshoi-Planck.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyccl
from boxes import Box, read_boxes
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.stats import poisson

import mpihod
from mpihod.core.arrays import FloatArray
from mpihod.cosmology.nbody_fits import COLLAPSE_THRESHOLD, correction_terms, tinker_bias, tinker_multiplicity
from mpihod.cosmology.universe import WAVENUMBERS, Cosmology, HaloPopulation
from mpihod.theory.analytic.nbody import (
    NODE_STEP_DEX,
    Expansion,
    HaloHalo,
    HaloMatter,
    LinearField,
    Peaks,
    node_weights,
    spectrum_terms,
    spline_coefficients,
)
from mpihod.theory.analytic.nfw import nfw_smoothing

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "support"))
from simulations import Abacus  # noqa: E402

Fit = dict[str, FloatArray]

CREDIT = (
    "Fitted by benchmarks/nbody/calibrate.py to Dark Emulator 1.1.2 (Nishimichi et al. 2019, ApJ 884, 29; "
    "MIT licence), to small N-body boxes, and to Martin White's measurements of AbacusSummit (AbacusLBG; MIT "
    "licence). docs/method.md gives the equations."
)
CRITICAL_DENSITY = 2.77536627e11
SIMULATED_VOLUME = 2000.0**3
LARGEST_R, SOFTENED_R = 45.0, 0.1  # of ξ_hm
PRIOR_WIDTH = 0.2  # of each coefficient
# A source's residuals are far from independent, so each counts for this much of a point.
EMULATOR_WEIGHT, BIAS_WEIGHT, BOX_WEIGHT, ABACUS_WEIGHT = 0.02, 0.06, 0.4, 0.3
EMULATOR_OUTLIERS_FROM, COUNTS_OUTLIERS_FROM = 2.0, 4.0  # in standard deviations
FEWEST_PAIRS, NEAREST_RADII = 8, 3  # in a bin of a box
TOUCHING_RADII = 1.2
NO_CEILING = {"ceiling": np.array([np.inf, 0.0, 0.0])}
SIMULATED_PEAKS, HIGH_PEAKS, HIGH_PEAK_WEIGHT = (3.0, 3.8), (5.0, 6.0), 0.03
PAIRS_START = {
    "bias": np.zeros((6, 1)),
    "exclusion": np.vstack([[0.1, -3], np.zeros((3, 2))]),
    "exponent": np.array([[-2.0], [0.3]]),
}
PROFILE_START = np.vstack([np.log([7, 1.4, 3]), [-0.4, 0, 0], np.zeros((2, 3)), [0.5, 0, 0]])


@dataclass(frozen=True)
class Snapshot:
    """One cosmology at one redshift."""

    drawn: dict[str, Any]

    @cached_property
    def field(self) -> LinearField:
        ln_k, ln_power = np.log(self.drawn["k"]), np.log(self.drawn["power"])
        spline, within = CubicSpline(ln_k, ln_power), np.log(WAVENUMBERS).clip(ln_k[0], ln_k[-1])
        power = np.exp(spline(within) + spline(within, 1) * (np.log(WAVENUMBERS) - within))
        omega_m, matter = self.drawn["omega_m"], self.drawn["omega_m"] * (1 + self.drawn["z"]) ** 3
        return LinearField(
            power, matter / (matter + 1 - omega_m), CRITICAL_DENSITY * omega_m, self.drawn["h"]
        )

    @cached_property
    def resolved(self) -> FloatArray:
        """The thresholds that lie above the emulator's lightest halo."""
        return np.flatnonzero(np.isfinite(self.drawn["log_threshold"]))

    @cached_property
    def samples(self) -> FloatArray:
        """The share of each mass in the haloes above each threshold."""
        log_mass, thresholds = self.drawn["log_mass"], self.drawn["log_threshold"][self.resolved, None]
        above = np.clip((log_mass - thresholds) / (log_mass[1] - log_mass[0]) + 0.5, 0, 1)
        haloes = above * self.drawn["dn_dlog_m"]
        return haloes / haloes.sum(axis=1, keepdims=True)


def read_snapshots(path: Path) -> list[Snapshot]:
    stored = dict(np.load(path))
    grids = {name: stored.pop(name) for name in ("k", "log_mass", "log_density", "r_hh", "r_hm")}
    rows = zip(*stored.values(), strict=True)
    return [Snapshot(grids | dict(zip(stored, row, strict=True))) for row in rows]


def terms_of(field: LinearField, log_mass: FloatArray) -> FloatArray:
    return correction_terms(field.sigma(log_mass), field.omega_m_at_z)


def bias_of(field: LinearField, log_mass: FloatArray, fit: Fit) -> FloatArray:
    tinker = tinker_bias(field.sigma(log_mass), pyccl.halos.HaloBiasTinker10())
    return tinker * np.exp(terms_of(field, log_mass) @ fit["bias"][:, 0])


def report(what: str, errors: FloatArray) -> None:
    typical, high = np.percentile(np.abs(errors), [68, 95])
    print(f"{what}: 68% within {typical:.1%} and 95% within {high:.1%}", flush=True)


def fit_spectrum(snapshots: list[Snapshot]) -> FloatArray:
    """At one σ8, so that only the shape is corrected."""
    terms, ln_ratios = [], []
    for snapshot in snapshots:
        drawn, sigma8 = snapshot.drawn, np.exp(snapshot.field.ln_sigma(np.log(8))).item()
        cosmology = Cosmology(
            drawn["omega_m"], drawn["omega_b"], drawn["h"], sigma8, drawn["n_s"], "Msun/h,Mpc/h"
        )
        trusted = (drawn["k"] > 1e-3) & (drawn["k"] < 10)
        terms.append(spectrum_terms(cosmology, drawn["k"][trusted]))
        ln_ratios.append(np.log(drawn["power"] / cosmology.power(drawn["k"], 0))[trusted])
    found = np.linalg.lstsq(np.vstack(terms), np.concatenate(ln_ratios))[0]
    report("linear spectrum", np.vstack(terms) @ found - np.concatenate(ln_ratios))
    return found


def fit_mass_function(snapshots: list[Snapshot]) -> FloatArray:
    terms, ln_ratios = [], []
    for snapshot in snapshots:
        log_mass = snapshot.drawn["log_mass"]
        sigma = snapshot.field.sigma(log_mass)
        per_dex = -np.gradient(np.log(sigma), log_mass, edge_order=2)
        tinker = tinker_multiplicity(sigma, 200, 1) * per_dex * snapshot.field.mean_density / 10**log_mass
        common = COLLAPSE_THRESHOLD / sigma < 4
        terms.append(terms_of(snapshot.field, log_mass)[common])
        ln_ratios.append(np.log(snapshot.drawn["dn_dlog_m"][common] / tinker[common]))
    found = np.linalg.lstsq(np.vstack(terms), np.concatenate(ln_ratios))[0]
    report("mass function", np.vstack(terms) @ found - np.concatenate(ln_ratios))
    return found


class Comparison(NamedTuple):
    """Simulated values of shape (sample, bin), mostly of 1 + ξ, and the means to predict them."""

    drawn: FloatArray
    error: FloatArray
    samples: FloatArray  # (sample, halo or pair)
    bins: FloatArray  # (bin, r)
    expansions: dict[str, Expansion]
    predict: Callable[[Fit], tuple[FloatArray, list[FloatArray]]]  # with the derivative by each expansion
    stepped: tuple[str, ...]  # the coefficients whose derivatives are taken by finite steps
    weight: float = EMULATOR_WEIGHT
    outliers_from: float = EMULATOR_OUTLIERS_FROM


class Pairs:
    """ξ_hh between the nodes of one field, with the bias of a trial fit."""

    def __init__(self, field: LinearField, nodes: FloatArray, r: FloatArray, fit: Fit) -> None:
        self.peaks = Peaks.at(field, nodes, spline_coefficients(bias_of(field, nodes, fit)))
        self.model, self._terms, self._r = HaloHalo(field, self.peaks, r), terms_of(field, nodes), r

    def shares(self, one: FloatArray, other: FloatArray) -> FloatArray:
        """Of each pair of nodes in the pairs of two samples, from the samples' shares of each node."""
        first, second = self.model.first, self.model.second
        return (one[:, first] * other[:, second] + one[:, second] * other[:, first]) / (1 + (first == second))

    def compared(
        self, drawn: FloatArray, error: FloatArray, shares: FloatArray, bins: FloatArray, *weighting: float
    ) -> Comparison:
        def predict(fit: Fit) -> tuple[FloatArray, list[FloatArray]]:
            total, slope = self.model.parts(NO_CEILING | fit)
            return total, [slope] * 4

        by_bias = self._terms[self.model.first] + self._terms[self.model.second]
        expansions = self.model.expansions | {"bias": Expansion(by_bias, np.ones((1, len(self._r), 1)))}
        stepped = ("exclusion", "exponent")
        return Comparison(drawn, error, shares, bins, expansions, predict, stepped, *weighting)


def compare_bias(snapshot: Snapshot) -> Comparison:
    field, log_mass = snapshot.field, snapshot.drawn["log_mass"]
    drawn = snapshot.drawn["bias"][snapshot.resolved, None]

    def predict(fit: Fit) -> tuple[FloatArray, list[FloatArray]]:
        bias = bias_of(field, log_mass, fit)[:, None]
        return bias, [bias]

    expansions = {"bias": Expansion(terms_of(field, log_mass), np.ones((1, 1, 1)))}
    return Comparison(drawn, 0.01 * drawn, snapshot.samples, np.eye(1), expansions, predict, (), BIAS_WEIGHT)


def compare_pairs(snapshot: Snapshot, fit: Fit) -> Comparison:
    nodes, weights = node_weights(snapshot.drawn["log_mass"])
    r, samples = snapshot.drawn["r_hh"], snapshot.samples @ weights
    pairs, (one, other) = Pairs(snapshot.field, nodes, r, fit), np.triu_indices(len(samples))
    shares = pairs.shares(samples[one], samples[other])
    one, other = snapshot.resolved[one], snapshot.resolved[other]
    xi = snapshot.drawn["xi_hh"][one, other]
    densities = 10 ** (snapshot.drawn["log_density"][one] + snapshot.drawn["log_density"][other])
    random_pairs = densities[:, None] * SIMULATED_VOLUME * 4 * np.pi * r**3 * 0.23 / 2
    # The emulator's bins are too wide to place the steep edge of the exclusion better than this.
    rising = np.maximum(np.gradient(xi, np.log(r), axis=1), 0)
    variance = (
        (0.02 * xi) ** 2 + (0.03 * rising) ** 2 + (np.abs(xi) + 1) / random_pairs + (0.2 * (r < 3)) ** 2
    )
    return pairs.compared(1 + xi, np.sqrt(variance), shares, np.eye(len(r)))


def compare_box(box: Box, fit: Fit, *, close_pairs: bool = False) -> Comparison:
    """Of the haloes that are well apart or, with `close_pairs`, of the others that do not overlap."""
    nodes, weights = node_weights(box.log_mass)
    r, bins = box.shells
    pairs, samples = Pairs(box.field, nodes, r, fit), box.samples @ weights
    lighter, heavier = np.triu_indices(len(samples))
    # The errors come from a rough guess at ξ, as those from the counts would favour low counts.
    bias = box.samples @ bias_of(box.field, box.log_mass, PAIRS_START)
    guess = (1 + np.outer(bias[lighter] * bias[heavier], bins @ box.field.correlation(r)) / 1.5) ** 1.5
    shot_noise = guess / box.random_pairs * (0.9 + 0.1 * guess)  # close pairs come in groups
    error = np.sqrt(shot_noise + (0.04 * (guess - 1)) ** 2 + 0.02**2)
    radii = box.edges[:-1] / (samples @ pairs.peaks.radius)[heavier, None]
    if close_pairs:
        error[(radii > NEAREST_RADII) | (radii < TOUCHING_RADII)] = np.inf
    else:
        error[(radii <= NEAREST_RADII) | (box.random_pairs * guess < FEWEST_PAIRS)] = np.inf
    shares = pairs.shares(samples[lighter], samples[heavier])
    return pairs.compared(box.pairs / box.random_pairs, error, shares, bins, BOX_WEIGHT, COUNTS_OUTLIERS_FROM)


def compare_abacus(abacus: Abacus, fit: Fit) -> Comparison:
    """The hosts' 1 + ξ: that of the galaxies, less the one-halo term and what satellites' offsets add."""
    model, r = abacus.model, np.exp(np.arange(np.log(0.02), np.log(60), 0.04))
    hosts = model.log_mass > 10.5
    nodes, weights = node_weights(model.log_mass[hosts])
    centrals, satellites = (
        (occupation * model.haloes_per_cell / abacus.n_g[:, None])[:, hosts] @ weights
        for occupation in abacus.moments[:2]
    )
    pairs, bins = Pairs(LinearField.of(model.haloes), nodes, r, fit), abacus.bin_weights(r)
    first, second = pairs.model.first, pairs.model.second
    xi = np.empty((len(nodes), len(nodes), len(r)))
    xi[first, second] = xi[second, first] = pairs.model.parts(NO_CEILING | fit)[0] - 1
    profiles = zip(pairs.peaks.radius, model.haloes.concentration(nodes), strict=True)
    offsets = np.array([nfw_smoothing(r, *halo).T - np.eye(len(r)) for halo in profiles])
    galaxies, one_moved = centrals + satellites, xi @ offsets
    both_moved = one_moved.swapaxes(0, 1) @ offsets
    added = 2 * np.einsum("si,sj,ijr->sr", satellites, galaxies, one_moved)
    added += np.einsum("si,sj,ijr->sr", satellites, satellites, both_moved)
    drawn = 1 + abacus.xi - abacus.one_halo - added @ bins.T
    fitted = (abacus.r > 0.28) & (abacus.r < 35)
    error = np.where(fitted, abacus.xi * np.hypot(0.02, 0.015 / abacus.r), np.inf)
    shares = pairs.shares(galaxies, galaxies)
    return pairs.compared(drawn, error, shares, bins, ABACUS_WEIGHT, COUNTS_OUTLIERS_FROM)


def compare_high_peaks(fields: list[LinearField], log_mass: float, fit: Fit) -> Iterator[Comparison]:
    """No simulation has pairs of peaks much above ν = 4, so the fit is held to its own trend below that.

    In a Gaussian field, ln(1 + ξ) of high peaks is linear in ν² at a given mass and separation. `fields` are
    one field at the times when this mass has the heights in SIMULATED_PEAKS, and then in HIGH_PEAKS.
    """
    nodes = log_mass + NODE_STEP_DEX * np.arange(-3, 2)
    r = fields[0].lagrangian_radius(np.array(log_mass)) * np.geomspace(0.8, 15, 10)
    pairs = [Pairs(field, nodes, r, fit) for field in fields]
    lower, upper = (np.log(each.model.parts(NO_CEILING | fit)[0]) for each in pairs[:2])
    first, second = np.square(SIMULATED_PEAKS)
    for height, each in zip(HIGH_PEAKS, pairs[2:], strict=True):
        ln_pairs = upper + (upper - lower) * (height**2 - second) / (second - first)
        drawn, every = np.exp(ln_pairs), np.eye(len(ln_pairs))
        yield each.compared(drawn, 0.05 * ln_pairs * drawn, every, np.eye(len(r)), HIGH_PEAK_WEIGHT, np.inf)


def at_heights(field: LinearField, log_mass: float) -> list[LinearField]:
    height = COLLAPSE_THRESHOLD / field.sigma(np.array(log_mass))
    return [replace(field, power=field.power * (height / each) ** 2) for each in SIMULATED_PEAKS + HIGH_PEAKS]


def compare_matter(snapshot: Snapshot, fit: Fit) -> Comparison:
    log_mass, r = snapshot.drawn["log_mass"], snapshot.drawn["r_hm"]
    nodes = log_mass[::10]
    used = np.flatnonzero(r < LARGEST_R)
    used = used[np.unique(np.floor(10 * np.log10(r[used]) + 0.01), return_index=True)[1]]
    samples = snapshot.samples @ CubicSpline(nodes, np.eye(len(nodes)))(log_mass)
    peaks = Peaks.at(snapshot.field, nodes, bias_of(snapshot.field, nodes, fit))
    model = HaloMatter(snapshot.field, peaks, r[used])
    # The simulations' softened force moves matter out of the cusp, so only the total there is fitted.
    core = (r[used] < 1.01 * SOFTENED_R) * r[used] ** 3
    bins = np.vstack([core / core.sum(), np.eye(len(used))[core == 0]])
    xi = snapshot.drawn["xi_hm"][snapshot.resolved][:, used] @ bins.T
    error = 0.02 * xi + 1e-3
    error[:, 0] /= np.sqrt(np.count_nonzero(core))

    def predict(fit: Fit) -> tuple[FloatArray, list[FloatArray]]:
        own, mean, excess = model.parts(fit)
        return own + mean + excess, [own, excess, excess]

    return Comparison(1 + xi, error, samples, bins, model.expansions, predict, ("profile",))


def residuals(comparison: Comparison, fit: Fit) -> FloatArray:
    return (
        comparison.samples @ comparison.predict(fit)[0] @ comparison.bins.T - comparison.drawn
    ) / comparison.error


def jacobian_blocks(comparison: Comparison, fit: Fit, free: list[str]) -> Iterator[FloatArray]:
    """The residuals' derivatives by each free array of the fit, each of shape (sample, bin, coefficient)."""
    at_fit, samples = residuals(comparison, fit), comparison.samples
    slopes = dict(zip(comparison.expansions, comparison.predict(fit)[1], strict=True))
    for name in free:
        if name in slopes:
            terms, shapes = comparison.expansions[name]
            block = np.tensordot(samples[:, None, :] * terms.T, shapes * slopes[name][..., None], 1)
            block = (comparison.bins @ block).swapaxes(1, 2).reshape(*at_fit.shape, -1)
            yield block / comparison.error[..., None]
        elif name in comparison.stepped:
            for step in 1e-5 * np.eye(fit[name].size):
                moved = fit | {name: fit[name] + step.reshape(fit[name].shape)}
                yield (residuals(comparison, moved) - at_fit)[..., None] / 1e-5
        else:
            yield np.zeros((*at_fit.shape, fit[name].size))


def fit_correlation(compare: Callable[[Fit], list[Comparison]], start: Fit, first: Comparison) -> Fit:
    """Gauss–Newton steps on a Cauchy loss, with a Gaussian prior about the starting point.

    The coefficients of the expansions in `first` start from zero.
    """
    fit = start | {
        name: np.zeros((terms.shape[-1], shapes.shape[-1]))
        for name, (terms, shapes) in first.expansions.items()
    }
    ends = np.cumsum([values.size for values in fit.values()])
    moved = np.zeros(ends[-1])
    for step_size in [0.5] * 3 + [1.0] * 6:
        curvature, gradient = np.eye(len(moved)) / PRIOR_WIDTH**2, moved / PRIOR_WIDTH**2
        for comparison in compare(fit):
            misses = residuals(comparison, fit).ravel()
            jacobian = np.dstack(list(jacobian_blocks(comparison, fit, list(fit)))).reshape(len(misses), -1)
            weighted = comparison.weight * jacobian.T / (1 + (misses / comparison.outliers_from) ** 2)
            curvature, gradient = curvature + weighted @ jacobian, gradient + weighted @ misses
        step = -step_size * np.linalg.solve(curvature, gradient)
        moved += step
        for name, part in zip(fit, np.split(step, ends[:-1]), strict=True):
            fit[name] = fit[name] + part.reshape(fit[name].shape)
    return fit


def fit_ceiling(boxes: list[Box], abacus: Abacus, fit: Fit) -> FloatArray:
    """To AbacusSummit, and to the boxes' close pairs, which are too uncertain to move the rest of the fit."""
    comparisons = [compare_box(box, fit, close_pairs=True) for box in boxes]
    with_abacus = compare_abacus(abacus, fit)

    def minus_ln_likelihood(ceiling: FloatArray) -> float:
        trial = fit | {"ceiling": ceiling}
        total = ABACUS_WEIGHT * np.sum(residuals(with_abacus, trial) ** 2) / 2
        for box, each in zip(boxes, comparisons, strict=True):
            model = each.samples @ each.predict(trial)[0] @ each.bins.T
            is_close = np.isfinite(each.error)
            expected = (model * box.random_pairs)[is_close]
            total -= BOX_WEIGHT * poisson.logpmf(box.pairs[is_close].round(), expected).sum()
        return total

    return minimize(minus_ln_likelihood, [3.0, 0.3, 1.0], method="Nelder-Mead").x


def report_correlation(what: str, comparisons: list[Comparison], fit: Fit) -> None:
    """Where the emulator is good to 5%."""
    errors = []
    for each in comparisons:
        relative_error = each.error / np.abs(each.drawn - 1)
        errors.append((residuals(each, fit) * relative_error)[relative_error < 0.05])
    report(what, np.concatenate(errors))


def calibrate(snapshots: list[Snapshot], boxes: list[Box], abacus: Abacus) -> Fit:
    """Every fourth snapshot is kept out of the fits of the bias and correlations, to measure their errors."""
    fit = {"spectrum": fit_spectrum(snapshots[::4]), "mass_function": fit_mass_function(snapshots)}
    fitted, kept_out = [each for i, each in enumerate(snapshots) if i % 4], snapshots[::4]
    biases = [compare_bias(snapshot) for snapshot in fitted]
    at_z_8 = LinearField.of(HaloPopulation(abacus.model.haloes.cosmology, 8.0))
    rare = {log_mass: at_heights(replace(at_z_8, missing_power=0.0), log_mass) for log_mass in range(9, 14)}

    def compare(trial: Fit) -> list[Comparison]:
        early = [compare_abacus(abacus, trial), *(compare_box(box, trial) for box in boxes)]
        for log_mass, fields in rare.items():
            early += compare_high_peaks(fields, log_mass, trial)
        return [*(compare_pairs(snapshot, trial) for snapshot in fitted), *biases, *early]

    fit |= fit_correlation(compare, PAIRS_START, compare_pairs(fitted[0], PAIRS_START))
    fit["ceiling"] = fit_ceiling(boxes, abacus, fit)
    matter = [compare_matter(snapshot, fit) for snapshot in fitted]
    fit |= fit_correlation(lambda _: matter, {"profile": PROFILE_START}, matter[0])
    report("bias", 0.01 * np.concatenate([residuals(compare_bias(each), fit) for each in kept_out]))
    report_correlation("ξ_hh", [compare_pairs(each, fit) for each in kept_out], fit)
    report_correlation("ξ_hm", [compare_matter(each, fit) for each in kept_out], fit)
    misses = np.concatenate([residuals(compare_box(box, fit), fit).ravel() for box in boxes])
    print(f"boxes: χ² = {misses @ misses:.0f} for {np.count_nonzero(misses)} bins")
    return fit | {"bias": fit["bias"][:, 0]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("haloes", type=Path, help="from `draw.py haloes`")
    parser.add_argument("abacus", type=Path, help="abacus_z3.json")
    arguments = parser.parse_args()
    boxes = read_boxes(Path(__file__).with_name("boxes.json"))
    found = calibrate(read_snapshots(arguments.haloes), boxes, Abacus(arguments.abacus))
    lines = ",\n".join(
        f'  "{name}": {json.dumps(values.round(5).tolist())}' for name, values in found.items()
    )
    text = f'{{"credit": "{CREDIT}",\n "coefficients": {{\n{lines}\n}}}}\n'
    Path(mpihod.__file__).parent.joinpath("cosmology/nbody_fits.json").write_text(text, encoding="utf-8")
