"""How haloes cluster with each other and with matter, as fitted to N-body simulations.

The fits are written in ratios of lengths and in the r.m.s. linear density, so they hold in any units.
docs/method.md gives their outline, and benchmarks/nbody/calibrate.py remakes the coefficients.

They use t = tanh(¼ ln(ν⁴ + 0.7⁴) − 0.45), which levels off for very low and very high peaks. The boost g is a
sum of Gaussians in ln x, ln σ(r) and ln(b₁ b₂ σ²(r)). Some terms grow as Ω_m(z)¹⁶, and carry the model from
the emulator to the early simulations. Those have about 10% more pairs at 1 to 5 Mpc/h, and far more where
haloes touch, which may come in part from their halo finders. The ceiling C, with ln C = 2.1 + 0.38 ν² − 26 ln
Ω_m(z), has no effect in the emulator's range.

Galaxies are shared by cubic B-splines among masses 0.2 dex apart, so that the two-halo term is a sum over
pairs of those nodes. The calibration uses the same nodes, so `refine` leaves them alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import scipy  # which imports ndimage only if it is used
from scipy.interpolate import BSpline, CubicSpline
from scipy.special import expit, ndtr

from mpihod.core.arrays import BoolArray, FloatArray, IntArray, spline_weights
from mpihod.core.compiled import compiled
from mpihod.cosmology.nbody_fits import COLLAPSE_THRESHOLD, coefficients, rarity
from mpihod.cosmology.universe import WAVENUMBERS, Cosmology, HaloPopulation, correlation_from_power
from mpihod.hod.base import Moments
from mpihod.theory.analytic import nfw
from mpihod.theory.analytic.nfw import nfw_smoothing
from mpihod.theory.tables import product

NODE_STEP_DEX = 0.2
LINEAR_BEYOND_MPC = 600.0
OVERDENSITY = 200

_CRITICAL_DENSITY = 2.77536627e11  # in h² Msun / Mpc³
_BOOST_FADES_MPC, _MISSING_POWER_FADES_MPC = 100.0, 300.0
_WIGGLE_LN_K = 0.25
_SPECTRUM_NODES = np.linspace(np.log(2e-3), np.log(20), 47)
_HIGHEST_PEAK, _HIGHEST_REDSHIFT = 4.5, 10.0
# Light haloes are calibrated only where they are rare: these are the lowest peaks at the two ends in mass.
_LIGHT_LOG_MSUN_PER_H, _LOWEST_LIGHT_PEAKS = (9.0, 12.0), (2.2, 0.7)
# 1 + ξ_hh levels off here. Otherwise nodes too rare to exist would swamp the lighter haloes that they share.
_MOST_PAIRS = 1e6
_CEILING_SHARPNESS = 4
_EARLY_POWER = 16  # of Ω_m(z), which so rises from 0.1 at z = 1.4 to 0.6 at z = 3


@dataclass(frozen=True)
class LinearField:
    """The linear density field at one time."""

    power: FloatArray  # at WAVENUMBERS
    omega_m_at_z: float
    mean_density: float  # comoving
    one_mpc: float  # in the unit of length
    missing_power: FloatArray | float = 0.0  # what a Boltzmann code adds to a fitted spectrum

    @staticmethod
    @lru_cache(maxsize=4)
    def of(haloes: HaloPopulation) -> "LinearField":
        cosmology, z = haloes.cosmology, haloes.z
        omega_m_at_z = cosmology.omega_m * (1 + z) ** 3 / float(cosmology.expansion_rate(z)) ** 2
        density = _CRITICAL_DENSITY * cosmology.omega_m * (cosmology.h / cosmology.h_factor) ** 2
        power, is_fitted = cosmology.power(WAVENUMBERS, z), cosmology.transfer_function == "eisenstein_hu"
        ln_ratio = spectrum_terms(cosmology, WAVENUMBERS) @ coefficients()["spectrum"]
        missing = is_fitted * power * np.expm1(ln_ratio)
        return LinearField(power, omega_m_at_z, density, cosmology.h_factor, missing)

    def correlation(self, r: FloatArray) -> FloatArray:
        """ξ_lin, with the acoustic peak as bulk flows have broadened it."""
        xi, added = correlation_from_power(self._spectra, r)
        return xi + added * self.fading(r, _MISSING_POWER_FADES_MPC)

    @cached_property
    def _spectra(self) -> FloatArray:
        """The spectrum, and what the missing power and the damping of its wiggles add to it."""
        k, whole = WAVENUMBERS, self.power + self.missing_power
        width = _WIGGLE_LN_K / np.log(k[1] / k[0])
        once = scipy.ndimage.gaussian_filter1d(np.log(whole), width)
        smooth = np.exp(
            2 * once - scipy.ndimage.gaussian_filter1d(once, width)
        )  # filtering twice keeps the curvature
        displacement_variance = np.trapezoid(whole, k) / (6 * np.pi**2)
        # The wiggles have died out by 1/Mpc.
        damped = -np.expm1(-k * k * displacement_variance) * np.exp(-((k * self.one_mpc) ** 2))
        return np.array([self.power, self.missing_power + (smooth - whole) * damped])

    @cached_property
    def ln_sigma(self) -> CubicSpline:
        """The logarithm of the r.m.s. density in a sphere, against that of its radius."""
        radius = np.geomspace(1e-3, 300, 40) * self.one_mpc
        used = (WAVENUMBERS > 1e-4) & (WAVENUMBERS < 1e5)
        k = WAVENUMBERS[used]
        x = np.maximum(k * radius[:, None], 1e-3)
        window = 3 * (np.sin(x) - x * np.cos(x)) / x**3
        variance = window**2 @ (k**3 * self.power[used]) * np.log(k[1] / k[0]) / (2 * np.pi**2)
        return CubicSpline(np.log(radius), np.log(variance) / 2, bc_type="natural")

    def lagrangian_radius(self, log_mass: FloatArray) -> FloatArray:
        return np.cbrt(3 * 10**log_mass / (4 * np.pi * self.mean_density))

    def sigma(self, log_mass: FloatArray) -> FloatArray:
        return np.exp(self.ln_sigma(np.log(self.lagrangian_radius(log_mass))))

    def fading(self, r: FloatArray, scale_mpc: float = _BOOST_FADES_MPC) -> FloatArray:
        """Takes a departure from linear theory to zero, beyond the scales that were fitted."""
        return np.exp(-(np.minimum(r / self.one_mpc / scale_mpc, 3) ** 4))


def spectrum_terms(cosmology: Cosmology, k: FloatArray) -> FloatArray:
    """The spline, of shape (k, node), for ln of the simulations' linear spectrum over Eisenstein & Hu's."""
    scaled = k * cosmology.h_factor / np.sqrt(cosmology.omega_m * cosmology.h**2)
    spline = CubicSpline(_SPECTRUM_NODES, np.eye(len(_SPECTRUM_NODES)), bc_type="clamped")
    return spline(np.log(scaled).clip(*_SPECTRUM_NODES[[0, -1]]))


class Peaks(NamedTuple):
    """Haloes, as the fits see them. All but `edge` refer to 200 times the mean density."""

    radius: FloatArray
    edge: FloatArray  # the radius by which the haloes were defined, and so exclude each other
    bias: FloatArray
    height: FloatArray
    rarity: FloatArray
    steepness: FloatArray  # of σ(R) at the halo's mass, mapped onto (−1, 1)

    @classmethod
    def of(cls, haloes: HaloPopulation, log_mass: FloatArray) -> "Peaks":
        log_mass_200m = haloes.log_mass_as(log_mass, "200m")
        return cls.at(LinearField.of(haloes), log_mass_200m, haloes.bias(log_mass), haloes.radius(log_mass))

    @classmethod
    def at(
        cls, field: LinearField, log_mass_200m: FloatArray, bias: FloatArray, edge: FloatArray | None = None
    ) -> "Peaks":
        lagrangian = field.lagrangian_radius(log_mass_200m)
        radius, sigma = lagrangian / np.cbrt(OVERDENSITY), field.sigma(log_mass_200m)
        steepness = np.tanh((-field.ln_sigma(np.log(lagrangian), 1) - 0.6) / 0.3)
        edge = radius if edge is None else edge
        return cls(radius, edge, bias, COLLAPSE_THRESHOLD / sigma, rarity(sigma), steepness)


def is_calibrated(haloes: HaloPopulation, log_mass: FloatArray) -> BoolArray:
    """Whether the simulations hold such haloes, by mass, peak height and redshift."""
    cosmology, height = haloes.cosmology, Peaks.of(haloes, log_mass).height
    log_msun_per_h = haloes.log_mass_as(log_mass, "200m") + np.log10(cosmology.h / cosmology.h_factor)
    lowest = np.interp(log_msun_per_h, _LIGHT_LOG_MSUN_PER_H, _LOWEST_LIGHT_PEAKS, left=np.inf, right=0)
    return (height >= lowest) & (height <= _HIGHEST_PEAK) & (haloes.z <= _HIGHEST_REDSHIFT)


def node_weights(log_mass: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Nodes in mass, and the cubic B-splines, of shape (mass, node), that share each halo among them.

    The shares are positive and add up to one, so that no sum over pairs of nodes takes ξ below −1.
    """
    intervals = int((log_mass[-1] - log_mass[0]) / NODE_STEP_DEX) + 1
    knots = log_mass[0] + NODE_STEP_DEX * np.arange(-3, intervals + 4)
    return knots[2:-2], BSpline.design_matrix(log_mass, knots, 3).toarray()


def spline_coefficients(at_nodes: FloatArray) -> FloatArray:
    """The values whose B-spline follows a smooth, positive function to fourth order in the nodes' step."""
    padded = np.exp(np.pad(np.log(at_nodes), 1, mode="reflect", reflect_type="odd"))
    return at_nodes - np.diff(padded, 2) / 6


def _bumps(x: FloatArray, first: float, last: float, count: int) -> FloatArray:
    """Overlapping Gaussians along a new last axis. Below the first centre they level off."""
    width = (last - first) / (count - 1)
    position = np.logaddexp(0, 2 * ((x - first) / width + 0.5)) / 2 - 0.5
    return np.exp(-0.6 * np.minimum((position[..., None] - np.arange(count)) ** 2, 100))


class Expansion(NamedTuple):
    """A function of (halo or pair, r), as a sum of products with one coefficient each."""

    terms: FloatArray  # (halo or pair, term)
    shapes: FloatArray  # (halo or pair, r, shape)

    def __call__(self, coefficients: FloatArray) -> FloatArray:
        return (self.shapes @ (self.terms @ coefficients)[..., None])[..., 0]


class HaloHalo:
    """1 + ξ_hh = exclusion × (1 + b₁ b₂ ξ_lin × boost / q)^q, of shape (pair, r), for each unordered pair.

    q is near 1 for common haloes. It grows as ν₁ ν₂, as does ln(1 + ξ) for high peaks of a Gaussian field.
    """

    def __init__(self, field: LinearField, peaks: Peaks, r: FloatArray) -> None:
        self.first, self.second = first, second = np.triu_indices(len(peaks.radius))
        volume = peaks.radius[first] ** 3 + peaks.radius[second] ** 3
        share = peaks.radius[first] ** 3 / volume

        def leaning(values: FloatArray, to_first: FloatArray) -> FloatArray:
            return to_first * values[first] + (1 - to_first) * values[second]

        # Means by mass follow the heavier halo, and the opposite means the lighter, with no kink between.
        heavy, light = leaning(peaks.rarity, share), leaning(peaks.rarity, 1 - share)
        steepness, likeness = leaning(peaks.steepness, share), np.cbrt(4 * share * (1 - share))
        ones, late = np.ones(len(first)), np.full(len(first), 1 - field.omega_m_at_z)
        bias_product = (peaks.bias[first] * peaks.bias[second])[:, None]
        ln_r, ln_sigma = np.log(r), field.ln_sigma(np.log(r))
        by_rarity = [ones, heavy, light, heavy * light, heavy**2, light**2]
        by_size = [likeness, likeness * heavy, likeness**2, steepness, steepness * light, late, late * light]
        # Early haloes crowd more than the emulator's of the same height, the more so where σ(R) is flat.
        early, flatness = (
            field.omega_m_at_z**_EARLY_POWER,
            leaning((1 - peaks.steepness) ** 4 / 4 - 1.4, share),
        )
        by_time = [early * term for term in (ones, heavy, light, likeness, flatness, flatness * heavy)]
        fading = field.fading(r)[:, None]
        self.expansions = {
            "pair_separation": Expansion(
                np.column_stack(by_rarity + by_size + by_time),
                _bumps(ln_r - np.log(volume)[:, None] / 3, 0.2, 4.7, 10) * fading,
            ),
            "pair_contrast": Expansion(
                np.column_stack(by_rarity[:4]),
                _bumps(-ln_sigma - np.log(bias_product) / 2, -2.8, -0.7, 4) * fading,
            ),
            "pair_variance": Expansion(
                np.column_stack(by_rarity[:4]), (_bumps(-ln_sigma, -1.4, 0.2, 4) * fading)[None]
            ),
        }
        self._linear = bias_product * field.correlation(r)
        self._ln_separation = ln_r - np.log(peaks.edge[first] ** 3 + peaks.edge[second] ** 3)[:, None] / 3
        self._edge_terms = np.column_stack([ones, likeness, heavy, likeness * np.tanh(2.5 * early * heavy)])
        self._height_product = (peaks.height[first] * peaks.height[second])[:, None]
        self._ceiling_terms = np.column_stack(
            [ones, leaning(peaks.height, 1 - share) ** 2, -np.log(early) * ones]
        )

    def parts(self, fit: Mapping[str, FloatArray]) -> tuple[FloatArray, FloatArray]:
        """1 + ξ, and its derivative by the logarithm of the boost."""
        centre, ln_width = (self._edge_terms @ fit["exclusion"]).T[..., None]
        coexisting = ndtr((self._ln_separation - centre) / (0.06 + np.exp(ln_width)))
        boost = np.exp(sum(expansion(fit[name]) for name, expansion in self.expansions.items()))
        exponent = 1 + self._height_product * np.exp(self._edge_terms[:, :2] @ fit["exponent"])
        excess = np.maximum(self._linear * boost, -1)
        ln_saturation = exponent * np.log1p(excess / exponent) - np.log(_MOST_PAIRS)
        crowded = _MOST_PAIRS * expit(ln_saturation)
        # High peaks that close would have merged, so the growth towards a halo's edge stops.
        over_ceiling = crowded * np.exp(-self._ceiling_terms @ fit["ceiling"])[:, None]
        sparing = 1 / (1 + over_ceiling**_CEILING_SHARPNESS)
        pairs = coexisting * crowded * sparing ** (1 / _CEILING_SHARPNESS)
        return pairs, pairs * sparing * expit(-ln_saturation) * excess / (1 + excess / exponent)


class HaloMatter:
    """1 + ξ_hm = a halo's own matter + its surroundings, of shape (halo, r)."""

    def __init__(self, field: LinearField, peaks: Peaks, r: FloatArray) -> None:
        t, ones = peaks.rarity, np.ones(len(peaks.radius))
        late, fading = ones * (1 - field.omega_m_at_z), field.fading(r)[:, None]
        self._terms = np.column_stack([ones, t, t * t, peaks.steepness, late])
        self._x = r / peaks.radius[:, None]
        ln_x, ln_sigma = np.log(self._x), field.ln_sigma(np.log(r))
        self.expansions = {
            "own_matter": Expansion(self._terms, _bumps(ln_x, -3.0, 0.6, 6)),
            "matter_separation": Expansion(self._terms, _bumps(ln_x, 0.5, 4.0, 7) * fading),
            "matter_variance": Expansion(
                self._terms[:, :2], (_bumps(-ln_sigma, -1.4, 0.2, 4) * fading)[None]
            ),
        }
        self._linear = peaks.bias[:, None] * field.correlation(r)

    def parts(self, fit: Mapping[str, FloatArray]) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The halo's own matter, the mean density around it and the excess over that, which add to 1 + ξ."""
        inner, separation, variance = (expansion(fit[name]) for name, expansion in self.expansions.items())
        concentration, splashback, sharpness = np.exp(self._terms @ fit["profile"]).T[..., None]
        inside = np.exp(-np.minimum((self._x / splashback) ** sharpness, 100))
        profile = OVERDENSITY * 4 * np.pi / 3 * nfw.uncut_density(self._x, 1.0, concentration)
        excess = np.maximum(self._linear * np.exp(separation + variance), -1)
        return profile * np.exp(inner) * inside, 1 - inside, excess * (1 - inside)


_LN_R_STEP = 0.04
_NEAREST_MPC = 2e-3  # well inside the lightest halo
_TILE_ROWS = 4


def coarse_shells(haloes: HaloPopulation) -> FloatArray:
    """Separations fine enough for everything that the fits describe, out to where linear theory holds."""
    ln_r = np.arange(np.log(_NEAREST_MPC), np.log(LINEAR_BEYOND_MPC), _LN_R_STEP)
    return np.exp(ln_r) * haloes.cosmology.h_factor


def onto_coarse_shells(weights: FloatArray, r: FloatArray, coarse: FloatArray) -> tuple[FloatArray, int]:
    """The weights that act on ξ at `coarse`, and the first shell of `r` that they leave to linear theory."""
    beyond = int(np.searchsorted(r, coarse[-1] * np.exp(-2 * _LN_R_STEP)))
    return weights[:, :beyond] @ spline_weights(np.log(coarse), np.log(r[:beyond])), beyond


@dataclass(frozen=True)
class NbodyTwoHalo:
    first_cell: IntArray  # (node,)
    haloes_at_node: FloatArray  # (node, cell from the first)
    table: FloatArray  # (output, pair), for the upper triangle of: centrals, satellites at each node in turn
    onto_outputs: FloatArray | None  # with more outputs than coarse shells, the table's outputs are those

    @classmethod
    def tabulate(
        cls,
        haloes: HaloPopulation,
        log_mass: FloatArray,
        haloes_per_cell: FloatArray,
        r: FloatArray,
        weights: FloatArray,
    ) -> "NbodyTwoHalo":
        nodes, shares = node_weights(log_mass)
        near, beyond = onto_coarse_shells(weights, r, coarse_shells(haloes))
        far = weights[:, beyond:] @ LinearField.of(haloes).correlation(r[beyond:])
        operator, xi = np.column_stack([near, far]), _pair_correlations(haloes, tuple(nodes))
        width = np.count_nonzero(shares, axis=0).max() + 1
        first_cell = np.minimum(np.argmax(shares > 0, axis=0), len(log_mass) - width)
        cells = first_cell[:, None] + np.arange(width)
        at_node = np.take_along_axis(shares.T * haloes_per_cell, cells, axis=1)
        if len(operator) > len(xi):
            return cls(first_cell, at_node, xi, operator)
        return cls(first_cell, at_node, operator @ xi, None)

    def __call__(self, first: Moments, second: Moments) -> FloatArray:
        shares = _shares(first.centrals, first.satellites, self.first_cell, self.haloes_at_node)
        other = shares
        if second is not first:
            other = _shares(second.centrals, second.satellites, self.first_cell, self.haloes_at_node)
        xi = _bilinear_form(shares, other, self.table)
        return xi if self.onto_outputs is None else product(xi, self.onto_outputs)


@lru_cache(maxsize=4)  # 10 MB each; a sample's statistics and derived quantities share one
def _pair_correlations(haloes: HaloPopulation, log_mass: tuple[float, ...]) -> FloatArray:
    """ξ between galaxies in different haloes, of shape (coarse shell, pair), and a last row of b₁ b₂."""
    nodes, r, field = np.array(log_mass), coarse_shells(haloes), LinearField.of(haloes)
    peaks = Peaks.of(haloes, nodes)
    peaks = peaks._replace(bias=spline_coefficients(peaks.bias))
    pairs = HaloHalo(field, peaks, r)
    centres = np.empty((len(nodes), len(nodes), len(r)))
    centres[pairs.first, pairs.second] = centres[pairs.second, pairs.first] = (
        pairs.parts(coefficients())[0] - 1
    )
    smoothing = [
        nfw_smoothing(r, *halo).T for halo in zip(peaks.edge, haloes.concentration(nodes), strict=True)
    ]
    xi = np.empty((len(nodes), 2, len(nodes), 2, len(r) + 1))
    xi[..., -1] = np.outer(peaks.bias, peaks.bias)[:, None, :, None]
    for node, matrix in enumerate(smoothing):
        xi[node, 0, :, 0, :-1] = centres[node]
        xi[node, 1, :, 0, :-1] = xi[:, 0, node, 1, :-1] = centres[node] @ matrix
        xi[: node + 1, 1, node, 1, :-1] = xi[: node + 1, 1, node, 0, :-1] @ matrix
    first, second = np.triu_indices(2 * len(nodes))
    packed = xi.reshape(2 * len(nodes), 2 * len(nodes), -1)[first, second]
    packed[first == second] /= 2
    return np.ascontiguousarray(packed.T)


@compiled
def _shares(
    centrals: FloatArray, satellites: FloatArray, first_cell: IntArray, haloes: FloatArray
) -> FloatArray:
    """The share of each row's galaxies that are centrals, then satellites, of each node in turn."""
    shares = np.empty((len(centrals), 2 * len(haloes)))
    for row in range(len(centrals)):
        total = 0.0
        for node in range(len(haloes)):
            first, of_centrals, of_satellites = np.uint64(first_cell[node]), 0.0, 0.0
            for cell in range(np.uint64(haloes.shape[1])):
                of_centrals += haloes[node, cell] * centrals[row, first + cell]
                of_satellites += haloes[node, cell] * satellites[row, first + cell]
            shares[row, 2 * node], shares[row, 2 * node + 1] = of_centrals, of_satellites
            total += of_centrals + of_satellites
        shares[row] *= 1 / max(total, 1e-100)
    return shares


@compiled
def _bilinear_form(shares: FloatArray, other: FloatArray, table: FloatArray) -> FloatArray:
    rows, kinds = shares.shape
    outputs, pairs = np.empty((rows, len(table))), np.zeros((min(rows, _TILE_ROWS), table.shape[1]))
    filled_from = np.full(len(pairs), kinds)
    for tile in range(0, rows, _TILE_ROWS):  # a few rows at a time, whose pairs stay in the cache
        count = min(_TILE_ROWS, rows - tile)
        for row in range(count):
            a, b = shares[tile + row], other[tile + row]
            lightest = 0
            while lightest < filled_from[row] and a[lightest] == 0 and b[lightest] == 0:
                lightest += 1
            filled_from[row] = lightest
            for kind in range(lightest, kinds):
                start, this_a, this_b = np.uint64(kind * (2 * kinds - kind - 1) // 2), a[kind], b[kind]
                for partner in range(np.uint64(kind), np.uint64(kinds)):
                    pairs[row, start + partner] = this_a * b[partner] + this_b * a[partner]
        outputs[tile : tile + count] = product(pairs[:count], table)
    return outputs
