"""χ² of an HOD against w(θ) and n_g, for a whole batch of walkers at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag

from mpihod.arrays import FloatArray, IntArray
from mpihod.fit.covariance import fit_covariance, whitening
from mpihod.fit.joint_covariance import joint_covariance
from mpihod.fit.priors import Prior, make_prior, resolve_settings
from mpihod.fit.residuals import residual_scales, residuals_of
from mpihod.fit.target import Target
from mpihod.hod.base import Hod, Moments
from mpihod.job.model import IntegralConstraint, ModelKeys, PriorSetting
from mpihod.measure.window import Window
from mpihod.model.halo_model import HaloModel, Tables

CONTAMINATION = "contamination"
_SHARE_PER_DEX_THAT_MATTERS = 0.01


@dataclass(frozen=True)
class Part:
    """Predicts one sample's data."""

    target: Target
    hod: Hod
    model: HaloModel
    projection: FloatArray  # from ξ in shells to w at the window's angles
    window: Window
    tables: Tables
    convention: IntegralConstraint
    columns: IntArray  # where the HOD's parameters are among all of the fit's
    contamination_column: int | None

    def moments(self, values: FloatArray) -> Moments:
        return self.hod.moments(values.take(self.columns, axis=1), self.model.log_mass)

    def purity(self, values: FloatArray) -> FloatArray:
        if self.contamination_column is None:
            return np.ones((len(values), 1))
        return 1 - values[:, self.contamination_column, np.newaxis]

    def predict(self, values: FloatArray, moments: Moments) -> list[FloatArray]:
        """Unclustered interlopers dilute w by (1 − f)² and add to the count (Geach et al. 2012, §4)."""
        terms = self.tables(moments)
        rows, n_g = terms.total, terms.n_g[:, np.newaxis]
        if self.contamination_column is not None:
            rows, n_g = rows * self.purity(values) ** 2, n_g / self.purity(values)
        w = self.window.observe(rows, self.convention)
        return [w, n_g] if self.target.fit_n_g else [w]


@dataclass(frozen=True)
class Likelihood:
    """Its methods take free parameters of shape (set, parameter)."""

    prior: Prior
    parts: tuple[Part, ...]
    data: FloatArray
    error: FloatArray
    scales: FloatArray  # of the residuals
    whitening: FloatArray
    nested: tuple[tuple[int, int], ...] = ()  # parts of which the second may hold no more galaxies

    @property
    def is_slow(self) -> bool:
        """Whether a batch costs more than sending it to other ranks."""
        return len(self.parts) > 1 or not self.parts[0].hod.is_batched

    def predict(self, free: FloatArray) -> tuple[FloatArray, FloatArray | None]:
        """The model of `data`, and by how much each pair of nested thresholds is out of order."""
        values = self.prior.expand(free)
        moments = [part.moments(values) for part in self.parts]
        pieces = [
            piece
            for part, own in zip(self.parts, moments, strict=True)
            for piece in part.predict(values, own)
        ]
        disorder = [
            _disorder(moments[lower], moments[higher], self.parts[higher].model)
            for lower, higher in self.nested
        ]
        return np.concatenate(pieces, axis=1), np.transpose(disorder) if disorder else None

    def chi2(self, free: FloatArray) -> FloatArray:
        """Infinite where nested thresholds are out of order."""
        model, disorder = self.predict(free)
        residuals = residuals_of(model, self.data, self.scales) @ self.whitening
        chi2 = np.vecdot(residuals, residuals)
        return chi2 if disorder is None else np.where((disorder > 0).any(axis=1), np.inf, chi2)

    def log_posterior(self, free: FloatArray) -> FloatArray:
        allowed = self.prior.contains(free)
        log_posterior = np.full(len(free), -np.inf)
        if allowed.any():
            log_posterior[allowed] = -0.5 * self.chi2(free[allowed])
        return log_posterior


def _disorder(lower: Moments, higher: Moments, model: HaloModel) -> FloatArray:
    """The higher threshold's largest excess of galaxies, as a fraction, in the haloes that matter to it."""
    cells = min(lower.centrals.shape[1], higher.centrals.shape[1])
    few = (higher.centrals + higher.satellites)[:, :cells]
    many = (lower.centrals + lower.satellites)[:, :cells]
    galaxies = few * model.haloes_per_cell[:cells]
    least = _SHARE_PER_DEX_THAT_MATTERS * (model.log_mass[1] - model.log_mass[0]) * galaxies.sum(axis=1)
    matters = galaxies > least[:, np.newaxis]
    return np.max((few - many) / np.maximum(few + many, 1e-300), axis=1, where=matters, initial=-1.0)


def name_in_fit(parameter: str, sample: str, shared: bool) -> str:
    return parameter if shared else f"{parameter}[{sample}]"


def fit_prior(
    samples: Sequence[str],
    hods: Sequence[Hod],
    contamination: tuple[float, float] | float,
    given: Mapping[str, PriorSetting],
) -> Prior:
    """The prior of a fit to these samples. Unless the HOD says otherwise, each has its own parameters."""
    shared = len(hods) == 1 or hods[0].shares_parameters
    settings: dict[str, PriorSetting] = {}
    orderings = []
    for sample, hod in zip(samples, hods, strict=True):
        own = {name: name_in_fit(name, sample, shared) for name in hod.names}
        for name, setting in resolve_settings(hod.parameters, given).items():
            settings.setdefault(own[name], own[setting] if isinstance(setting, str) else setting)
        orderings += [(own[smaller], own[larger]) for smaller, larger in hod.orderings]
    if contamination:
        settings[CONTAMINATION] = contamination
    return make_prior(settings, list(dict.fromkeys(orderings)))


def make_likelihood(
    targets: Sequence[Target], hods: Sequence[Hod], keys: ModelKeys, priors: Mapping[str, PriorSetting]
) -> Likelihood:
    """For one sample, or jointly for several of one redshift bin."""
    names = [target.measurement.name for target in targets]
    prior = fit_prior(names, hods, targets[0].contamination, priors)
    shared = len(hods) == 1 or hods[0].shares_parameters
    parts = []
    for name, target, hod in zip(names, targets, hods, strict=True):
        assert target.measurement.nz is not None
        model, window = (
            HaloModel(hod.haloes, keys.two_halo, keys.refine),
            target.measurement.window.of_points(target.kept),
        )
        projection = model.projection(window.theta_deg, target.measurement.nz, keys.projection)
        columns = np.array([prior.names.index(name_in_fit(own, name, shared)) for own in hod.names])
        contamination = prior.names.index(CONTAMINATION) if CONTAMINATION in prior.names else None
        tables = model.tables(window.weights @ projection)
        parts.append(
            Part(
                target,
                hod,
                model,
                projection,
                window,
                tables,
                keys.integral_constraint,
                columns,
                contamination,
            )
        )
    if len(targets) > 1:
        covariance = joint_covariance(targets, len(prior.free))
    else:
        measurement = targets[0].measurement
        of_n_g = [measurement.n_g_err**2] if targets[0].fit_n_g and measurement.n_g_err else []
        covariance = block_diag(fit_covariance(measurement, targets[0].kept, len(prior.free)), *of_n_g)
    rising = sorted(range(len(hods)), key=lambda number: hods[number].log_mstar_min or 0)
    return Likelihood(
        prior=prior,
        parts=tuple(parts),
        data=np.concatenate([target.data for target in targets]),
        error=np.sqrt(np.diag(covariance)),
        scales=np.concatenate([residual_scales(target, keys.likelihood) for target in targets]),
        whitening=whitening(covariance, " + ".join(names)),
        nested=() if shared or hods[0].log_mstar_max is not None else tuple(pairwise(rising)),
    )
