"""The null test of photometric redshifts: bins far apart should not cluster together (Benjamin et al. 2010).

What they do share is set against their autocorrelations, so any one weighting of close pairs serves. The
pairs are those within nested square cells, which one sort of the points gives for all bins at once.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid, trapezoid

from mpihod.core.arrays import FloatArray, IntArray, random_stream
from mpihod.core.sphere import frame_at, sky_positions, unit_vectors
from mpihod.cosmology.universe import Cosmology, HaloPopulation
from mpihod.survey.guards.verdicts import Flags
from mpihod.survey.nz import RedshiftDistribution
from mpihod.survey.randoms.own import RandomsFootprint
from mpihod.survey.samples import Survey, SurveyField
from mpihod.survey.tracer import Leak, NullTest, Tracer
from mpihod.theory.host_haloes import bias_at_density
from mpihod.theory.nuisances import NzStretch

LEAK = "redshift leak"

# Cells from 4′ to 3.75″. The pairs in the smallest are left out: they blend, or are one galaxy in both bins.
WIDEST_ARCMIN, _HALVINGS = 4.0, 6
_SEPARATIONS_ARCMIN = 0.61 * WIDEST_ARCMIN / 2 ** np.arange(_HALVINGS)  # of pairs that the next cells part
_REGIONS, _FEWEST_REGIONS = 128, 30
_MOST_GALAXIES, _RANDOMS_PER_GALAXY, _FEWEST_RANDOMS = 500_000, 3, 50_000

_GAP_SIGMAS, _MOST_OVERLAP = 2.0, 0.05
_DETECTED_SIGMAS, _FLAGGED_SIGMAS = 5.0, 2.5
_HOLES = {0.5: 0.005, 1.5: 0.015, 4.0: 0.03}  # by diameter in arcminutes: the share of sky that they may hide
_MORE_HOLES = (1.0, 3.0, 10.0)
_DIMMING_DEX = 0.1
_SLOPE_ERROR_IF_MEASURED, _SLOPE_ERROR_IF_UNKNOWN, _LENSING_ERROR = 0.25, 0.5, 0.3
_NEAR = 0.05  # of the peak of n(z). Outliers are the galaxies from where it is lower.
_UNEVEN_SOURCES = 0.4  # the error, as a fraction, of taking outliers to come from all redshifts alike
_USUAL_OUTLIERS = 0.02  # the scale of a Cauchy prior: most surveys have a few per cent, and some far more
_FRACTIONS = np.linspace(0, 0.4, 801)


class _Excess(NamedTuple):
    """Landy & Szalay's DD − DR − RD + RR, and the pairs without clustering, of shape (region, scale)."""

    pairs: FloatArray
    unclustered: FloatArray
    pair_weight: FloatArray  # (region,): the shot noise of a unit of weighted pairs

    @property
    def w(self) -> FloatArray:
        return self.pairs.sum(axis=0) / self.unclustered.sum(axis=0)

    @property
    def covariance(self) -> FloatArray:
        """From the scatter between regions. A scale with next to no pairs has its shot noise."""
        total = self.unclustered.sum(axis=0)
        residuals = (self.pairs - self.w * self.unclustered) / total
        covariance = residuals.T @ residuals * len(residuals) / (len(residuals) - _HALVINGS - 2)
        shot_noise = self.pair_weight @ self.unclustered / total**2
        return covariance + np.diag(np.maximum(shot_noise - np.diag(covariance), 0))


@dataclass(frozen=True)
class _CellPairs:
    """One field's weighted pairs, between the columns of its samples and of their randoms."""

    pairs: FloatArray  # (region, scale, column, column)
    columns: Mapping[str, tuple[int, int]]  # by sample: its own, and that of its randoms
    totals: FloatArray  # Σw of each column
    squares: FloatArray

    def excess(self, first: str, second: str) -> _Excess:
        (a, randoms_a), (b, randoms_b) = self.columns[first], self.columns[second]
        per_a, per_b = self.totals[a] / self.totals[randoms_a], self.totals[b] / self.totals[randoms_b]
        rr = per_a * per_b * self.pairs[..., randoms_a, randoms_b]
        dr = per_b * self.pairs[..., a, randoms_b] + per_a * self.pairs[..., randoms_a, b]
        pair_weight = np.prod(self.squares[[a, b]] / self.totals[[a, b]]) * (1 + (a == b))
        return _Excess(self.pairs[..., a, b] - dr + rr, rr, np.full(len(rr), pair_weight))


def pairs_in_cells(
    ra_deg: FloatArray, dec_deg: FloatArray, weight: FloatArray, column: IntArray
) -> FloatArray:
    """Σ w₁ w₂ over the ordered pairs that share a cell, but none of its quarters.

    The shape is (region, size of cell, column, column), from the widest cells down.
    """
    code, columns = _cell_codes(ra_deg, dec_deg), column.max() + 1
    order = np.argsort(code)
    code, weight, column = code[order], weight[order], column[order]
    widest = _starts(code >> 2 * _HALVINGS)
    bounds = [*widest[:: -(-len(widest) // _REGIONS)], len(code)]
    within = np.empty((len(bounds) - 1, _HALVINGS + 1, columns, columns))
    for region, (start, stop) in enumerate(pairwise(bounds)):
        cells, sums = code[start:stop], np.zeros((stop - start, columns))
        sums[np.arange(stop - start), column[start:stop]] = weight[start:stop]
        for size in range(_HALVINGS, -1, -1):
            firsts = _starts(cells)
            cells, sums = cells[firsts] >> 2, np.add.reduceat(sums, firsts)
            within[region, size] = sums.T @ sums
    return -np.diff(within, axis=1)


def _starts(rising: IntArray) -> IntArray:
    return np.flatnonzero(np.diff(rising, prepend=-1))


def _cell_codes(ra_deg: FloatArray, dec_deg: FloatArray) -> IntArray:
    """Numbers whose last two bits say which quarter of the next larger cell holds a point, and so on."""
    vectors = unit_vectors(ra_deg, dec_deg)
    longitude, latitude = sky_positions(vectors @ frame_at(vectors.mean(axis=0)).T)
    widest_deg = WIDEST_ARCMIN / 60
    y = (latitude + 90) / widest_deg
    x = (longitude + 180) % 360 * np.cos(np.radians((np.floor(y) + 0.5) * widest_deg - 90)) / widest_deg
    across, up = ((np.abs(axis) * 2**_HALVINGS).astype(np.int64) for axis in (x, y))
    code = (up >> _HALVINGS) * int(360 / widest_deg + 1) + (across >> _HALVINGS)
    for bit in range(_HALVINGS - 1, -1, -1):
        code = 4 * code + 2 * (up >> bit & 1) + (across >> bit & 1)
    return code


def _count(field: SurveyField, names: Sequence[str]) -> _CellPairs:
    points = [_galaxies(field, name) for name in names]
    skies = list(dict.fromkeys(field.footprints[name] for name in names))
    largest = min(max(field.sums[name].effective_count for name in names), _MOST_GALAXIES)
    count = max(int(_RANDOMS_PER_GALAXY * largest), _FEWEST_RANDOMS)
    for sky in skies:
        most = min(count, len(sky.held.ra_deg)) if isinstance(sky, RandomsFootprint) else count
        randoms = sky.randoms(most, random_stream(0, "null test", field.name)).take(slice(most))
        weight = np.ones(len(randoms.ra_deg)) if randoms.weight is None else randoms.weight
        points.append(np.array([randoms.ra_deg, randoms.dec_deg, weight]))
    ra_deg, dec_deg, weight = np.hstack(points)
    column = np.repeat(np.arange(len(points)), [of_column.shape[1] for of_column in points])
    return _CellPairs(
        pairs_in_cells(ra_deg, dec_deg, weight, column),
        {name: (place, len(names) + skies.index(field.footprints[name])) for place, name in enumerate(names)},
        np.bincount(column, weight).astype(float),
        np.bincount(column, weight**2).astype(float),
    )


def _galaxies(field: SurveyField, sample: str) -> FloatArray:
    """The rows RA, Dec and weight, of all of them or of a fair share."""
    step, parts = -(-field.sums[sample].members // _MOST_GALAXIES), []
    for part in field.parts:
        members = part.members[sample][:][::step]
        positions = part.positions[:][members["index"]]
        parts.append([positions["ra_deg"], positions["dec_deg"], members["weight"]])
    return np.hstack(parts)


def _grid(*tracers: Tracer) -> FloatArray:
    return np.linspace(0, max(_nz(tracer).quantile(0.999) for tracer in tracers) * 1.2, 2001)


def _nz(tracer: Tracer) -> RedshiftDistribution:
    assert tracer.nz
    return tracer.nz


def _overlap(near: Tracer, far: Tracer, sigmas: float = 0.0) -> float:
    """Their cross-correlation over the mean of their own, with both n(z) stretched by so many σ."""
    z, densities = _grid(near, far), []
    for tracer in (near, far):
        prior, median = NzStretch().marginalised_prior(tracer), _nz(tracer).median
        stretch = 1 + sigmas * (prior.sigma if prior else 0.0)
        densities.append(_nz(tracer)(median + (z - median) / stretch))
    first, second = densities
    return float(first @ second / np.sqrt((first @ first) * (second @ second)))


def _should_not_overlap(near: Tracer, far: Tracer) -> bool:
    assert near.z_range and far.z_range and near.z_error and far.z_error
    (_, below), (above, _) = near.z_range, far.z_range
    scatter = np.hypot(near.z_error * (1 + below), far.z_error * (1 + above))
    return above - below > _GAP_SIGMAS * scatter and _overlap(near, far) < _MOST_OVERLAP


def magnification_ratio(near: Tracer, far: Tracer, bias: float, cosmology: Cosmology) -> float:
    """The cross-correlation that lensing gives, over the nearer sample's own, for each unit of α − 1.

    α is the slope of the farther sample's counts, N(> flux) ∝ flux^−α, so that a convergence κ adds
    2 (α − 1) κ to its density.
    """
    z = _grid(near, far)[1::5]
    distance, lenses, sources = cosmology.comoving_distance(z), _nz(near)(z), _nz(far)(z)
    behind = np.maximum(1 - np.divide.outer(distance, distance), 0) @ sources / sources.sum()
    convergence = 1.5 * cosmology.omega_m / cosmology.hubble_distance**2 * (1 + z) * distance * behind
    return float(
        2 * trapezoid(lenses * convergence, z) / (bias * trapezoid(lenses**2 / np.gradient(distance, z), z))
    )


def count_slope(field: SurveyField, tracer: Tracer, has_other_cuts: bool) -> tuple[float, float]:
    """α and its error, from the galaxies that a little dimming takes past a limit in mass or magnitude."""
    catalogue, members, limit = field.catalogue, field.members[tracer.name], field.settings.magnitude_limit
    if (tracer.log_mstar_min is None and not limit) or not len(rows := members.index):
        return 1.0, _SLOPE_ERROR_IF_UNKNOWN
    is_kept, gained = np.ones(len(rows), bool), 0.0
    if limit:
        is_kept &= catalogue.extra[str(limit.column)][rows] < limit.limit - 2.5 * _DIMMING_DEX
    if catalogue.log_mstar is not None and tracer.log_mstar_min is not None:
        log_mstar = catalogue.log_mstar[rows]
        if tracer.log_mstar_max is not None:  # as many come in from above as lie just below
            gained = float(members.weight @ (is_kept & (log_mstar > tracer.log_mstar_max - _DIMMING_DEX)))
        is_kept &= log_mstar >= tracer.log_mstar_min + _DIMMING_DEX
    kept = max((members.weight @ is_kept + gained) / members.weight.sum(), 0.1)
    slope = -float(np.log10(kept)) / _DIMMING_DEX
    return slope, _SLOPE_ERROR_IF_UNKNOWN if has_other_cuts else _SLOPE_ERROR_IF_MEASURED


def _share_from(source: Tracer, tracer: Tracer, field: SurveyField) -> float:
    """Of a sample's outliers, those that correlate with `source`, if all galaxies give them alike."""
    z, known = _grid(source, tracer), np.zeros(0) if field.catalogue.z is None else field.catalogue.z
    known = known[(known > 0) & (known < 15)] if len(known) else z
    in_tracer = _nz(tracer)(known) > _NEAR * _nz(tracer).density.max()
    return float(np.mean(_nz(source)(known[~in_tracer])) / trapezoid(_nz(source)(z) ** 2, z))


def _estimator(template: FloatArray, covariance: FloatArray) -> FloatArray:
    """The weights that fit a template's amplitude beside a free constant.

    That takes up all that varies slowly across the sky: its depth, and large structures that align by chance.
    """
    design = np.column_stack([template, np.ones(len(template))])
    weighted = np.linalg.solve(covariance, design)
    return np.linalg.solve(design.T @ weighted, weighted.T)[0]


def _with_holes(cross: _Excess, template: FloatArray) -> FloatArray:
    """The covariance, with the holes that an ordinary field may have, or more if the shape of w shows them.

    Holes of diameter d over a share f of the sky give w = f (1 − θ / d), which is flat where a leak is steep.
    """
    holes = np.array(
        [share * np.maximum(1 - _SEPARATIONS_ARCMIN / size, 0) for size, share in _HOLES.items()]
    )
    design = np.column_stack([template, np.ones(len(template))])
    candidates = {factor: cross.covariance + factor**2 * holes.T @ holes for factor in _MORE_HOLES}

    def cost(factor: float) -> float:
        """−2 ln of its probability, whatever the leak and the constant, under a prior of 1 / factor."""
        precision = np.linalg.inv(candidates[factor])
        fisher = design.T @ precision @ design
        residuals = cross.w - design @ np.linalg.solve(fisher, design.T @ precision @ cross.w)
        ln_volume = np.linalg.slogdet(fisher)[1] - np.linalg.slogdet(precision)[1]
        return float(residuals @ precision @ residuals + ln_volume + 2 * np.log(factor))

    return candidates[min(candidates, key=cost)]


class _Evidence(NamedTuple):
    leak: Leak
    lensing_error: float  # the part of its error that all of a bin's leaks share
    per_outlier: float  # the leak over f / (1 − f), for a fraction f of outliers in both bins


def _evidence(
    survey: Survey,
    counts: Mapping[str, _CellPairs],
    near: Tracer,
    far: Tracer,
    cosmology: Cosmology,
    unlensed: Collection[str],
) -> _Evidence | None:
    """None if they share too little sky, or show no clustering of their own."""
    fields = [field for field in survey.fields if field.name in counts]
    fields = [field for field in fields if counts[field.name].columns.keys() >= {near.name, far.name}]
    if sum(len(counts[field.name].pairs) for field in fields) < _FEWEST_REGIONS:
        return None
    of_near, cross, of_far = (
        _Excess(
            *map(np.concatenate, zip(*(counts[field.name].excess(*names) for field in fields), strict=True))
        )
        for names in ((near.name, near.name), (near.name, far.name), (far.name, far.name))
    )
    if not all(excess.unclustered.sum(axis=0).min() > 0 for excess in (of_near, cross, of_far)):
        return None
    template = of_near.w + of_far.w
    alone = _estimator(template, of_near.covariance + of_far.covariance)
    if alone @ (of_near.covariance + of_far.covariance) @ alone > _DETECTED_SIGMAS**-2:
        return None
    weights = _estimator(template, covariance := _with_holes(cross, template))
    measured = float(_estimator(template, cross.covariance) @ cross.w)

    field = max(fields, key=lambda field: field.sums[far.name].members)
    near_share = float(np.clip(weights @ of_near.w, 0, 1))
    overlap, if_wider = (
        _overlap(near, far, sigmas) * (near_share * (1 - near_share)) ** 0.5 for sigmas in (0.0, 1.0)
    )
    assert near.z_range and near.z and near.n_galaxies
    n_g = near.n_galaxies / cosmology.shell_volume(*near.z_range, survey.area_deg2(near.name))
    bias = bias_at_density(HaloPopulation(cosmology, near.z), n_g)
    per_slope = near_share * magnification_ratio(near, far, bias, cosmology)
    slope, slope_error = count_slope(
        field, far, bool(field.settings.cuts or survey.selections[far.name].cuts)
    )
    magnification = 0.0 if field.name in unlensed else per_slope * (slope - 1)
    lensing_error = float(np.hypot(per_slope * slope_error, _LENSING_ERROR * magnification))
    leak = Leak(
        samples=(near.name, far.name),
        measured=measured,
        overlap=overlap,
        magnification=magnification,
        holes=measured - float(weights @ cross.w),
        leak=float(weights @ cross.w) - overlap - magnification,
        leak_err=float(
            np.sqrt(weights @ covariance @ weights + (if_wider - overlap) ** 2 + lensing_error**2)
        ),
    )
    per_outlier = near_share * _share_from(near, far, field) + (1 - near_share) * _share_from(
        far, near, field
    )
    return _Evidence(leak, lensing_error, per_outlier)


def _concluded(evidence: Sequence[_Evidence]) -> NullTest:
    """From all of one bin's leaks: the median of f, and the distance from that to the 84th percentile."""
    leaks, errors, lensing, per_outlier = np.transpose(
        [(leak.leak, leak.leak_err, lensing_error, response) for leak, lensing_error, response in evidence]
    )
    weights = per_outlier / errors**2 / np.sum((per_outlier / errors) ** 2)
    odds, variance = weights @ leaks, weights**2 @ (errors**2 - lensing**2) + (weights @ lensing) ** 2
    expected = _FRACTIONS / (1 - _FRACTIONS)
    spread = variance + (_UNEVEN_SOURCES * expected) ** 2
    ln_posterior = -0.5 * ((odds - expected) ** 2 / spread + np.log(spread))
    posterior = np.exp(ln_posterior - ln_posterior.max()) / (1 + (_FRACTIONS / _USUAL_OUTLIERS) ** 2)
    below = cumulative_trapezoid(posterior, initial=0)
    median, upper = np.interp(np.array([0.5, 0.84]) * below[-1], below, _FRACTIONS).tolist()
    return NullTest(
        leaks=tuple(of_pair.leak for of_pair in evidence),
        sigmas=float(odds / np.sqrt(variance)),
        outlier_fraction=median,
        outlier_fraction_err=upper - median,
    )


def _largest(tracers: Collection[Tracer], key: str) -> list[Tracer]:
    """Of those that agree in an attribute, the one with most galaxies."""
    rising = sorted(tracers, key=lambda tracer: tracer.effective_count or 0)
    return list({getattr(tracer, key): tracer for tracer in rising}.values())


def with_null_test(
    survey: Survey, flags: Flags, cosmology: Cosmology, unlensed: Collection[str] = ()
) -> tuple[dict[str, Tracer], Flags]:
    """The tracers and their flags. The `unlensed` fields are mocks.

    The largest sample of each series stands for it, and is crossed with the largest of every distant bin.
    """
    tested = _largest([tracer for tracer in survey.tracers.values() if tracer.is_photometric], "series")
    partners = {tracer.name for tracer in _largest(tested, "z_range")}
    pairs = [
        (near, far)
        for near, far in combinations(sorted(tested, key=lambda tracer: tracer.z_range or ()), 2)
        if partners & {near.name, far.name} and _should_not_overlap(near, far)
    ]
    needed = list(dict.fromkeys(tracer.name for pair in pairs for tracer in pair))
    counts = {
        field.name: _count(field, names)
        for field in survey.fields
        if len(names := [name for name in needed if name in field.sums and field.sums[name].members]) > 1
    }
    evidence = list(filter(None, (_evidence(survey, counts, *pair, cosmology, unlensed) for pair in pairs)))
    tests = {
        tracer.series: _concluded(of_bin)
        for tracer in tested
        if (
            of_bin := [
                of_pair
                for of_pair in evidence
                if tracer.name in of_pair.leak.samples
                and partners >= set(of_pair.leak.samples) - {tracer.name}
            ]
        )
    }
    tracers = {
        name: replace(tracer, null_test=tests.get(tracer.series)) for name, tracer in survey.tracers.items()
    }
    return tracers, {name: {**flags[name], **_flags(tracer)} for name, tracer in tracers.items()}


def _flags(tracer: Tracer) -> dict[str, str]:
    if not (test := tracer.null_test) or test.sigmas < _FLAGGED_SIGMAS:
        return {}
    return {
        LEAK: f"Its redshift bin clusters with distant ones ({test.sigmas:.1f}σ), as if "
        f"{test.outlier_fraction:.0%} ± {test.outlier_fraction_err:.0%} of its redshifts were catastrophic. "
        "A fit allows for that, unless the job gives `outlier_fraction`. If spectra tell the fraction "
        "better, put it in [priors]."
    }
