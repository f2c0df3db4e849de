"""What a field's own patches cannot tell a fit: longer waves, haloes that it lacks, and their own noise.

Left out, each makes a square degree seem to measure the amplitude of w better than it does, and puts it low.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.integrate import trapezoid

from mpihod.arrays import FloatArray
from mpihod.fit.target import Target
from mpihod.hod.base import Moments
from mpihod.job.model import LikelihoodForm
from mpihod.measure.abundance import PILOT_SLOPE, pilot_amplitude
from mpihod.measure.measurement import Measurement
from mpihod.measure.window import Window
from mpihod.model.halo_model import HaloModel
from mpihod.model.product import product
from mpihod.model.tables import Tables

_AZIMUTHS = (np.arange(16) + 0.5) * np.pi / 16
_PATCHES_PER_FREEDOM = 4

# A halo is ranked by how many heavier ones the field expects. These ranks bound the heaviest one or two.
_RANK_OF_ABSENT, _RANK_OF_ASSURED = 0.5, 2.0


def is_small_field(measurement: Measurement, form: LikelihoodForm) -> bool:
    """Whether these allowances apply: the covariance comes from resampling the field's own patches."""
    return form != "gaussian" and bool(measurement.realisations and measurement.realisations.of_patches)


def long_waves(target: Target) -> FloatArray:
    """M, of shape (kept angle, mode), for which M Mᵀ is the covariance of w that arises between patches.

    Resampling takes patches to be independent. By Wick's theorem, the pairs at two places a distance s apart
    covary as 2 (w(s) − C)². That is averaged over the places in different patches, with the pilot's w.
    """
    measurement, window = target.measurement, target.measurement.window
    assert measurement.poisson_err is not None
    pairs = np.maximum(1 + measurement.w, 0.1) / measurement.poisson_err**2
    amplitude = pilot_amplitude(measurement.w, pairs, window)
    theta, s = measurement.theta_deg[target.kept, None, None], window.theta_deg[:, None]
    on_ring = np.mean((s**2 + theta**2 - 2 * s * theta * np.cos(_AZIMUTHS)) ** (-PILOT_SLOPE / 2), axis=2)
    modes = []
    for part, share, pairs_at in zip(measurement.fields, window.shares, window.constraint, strict=True):
        # The closest pairs stand for those within one patch.
        between = np.clip(np.cumsum(pairs_at) - 1 / len(part.counts.galaxy_sums), 0, np.maximum(pairs_at, 0))
        excess = amplitude * (on_ring - pairs_at @ window.theta_deg**-PILOT_SLOPE)
        modes.append(share[target.kept, None] * excess * np.sqrt(2 * between))
    return np.hstack(modes)


def freedom_of_errors(measurement: Measurement) -> float:
    """Student's ν for the overall size of the errors. A few groups make most of the scatter between patches,
    so that it is known only as well as from a quarter as many Gaussian ones."""
    return max(measurement.patches / _PATCHES_PER_FREEDOM, 3.0)


@dataclass(frozen=True)
class HeaviestHaloes:
    """The one-halo term of the one or two heaviest haloes that a field may hold, which is as uncertain as it
    is large. If the field happens to lack them, its patches do not show that."""

    cells: slice
    central_satellite: FloatArray  # (data point, cell)
    satellite_pairs: FloatArray

    @classmethod
    def split_off(cls, tables: Tables, model: HaloModel, target: Target) -> tuple[Tables, Self]:
        """Also the tables less those haloes that most such fields lack, though they can rule the mean w.

        A field that does hold one has it in a single patch, so that its errors allow for it.
        """
        rank = _volume(model, target.measurement) * np.cumsum(model.haloes_per_cell[::-1])[::-1, np.newaxis]
        present = -np.expm1(-rank / _RANK_OF_ABSENT)
        doubtful = present + np.expm1(-rank / _RANK_OF_ASSURED)
        cells = slice(int(np.argmax(doubtful > 1e-4)), None)
        window = target.measurement.window.of_points(target.kept)
        terms = tables.central_satellite, tables.satellite_pairs
        typical = replace(tables, central_satellite=present * terms[0], satellite_pairs=present * terms[1])
        seen = (window.observe(doubtful * term, "subtract")[cells] for term in terms)
        return typical, cls(cells, *(np.ascontiguousarray(term.T) for term in seen))

    def __call__(self, moments: Moments, n_g: FloatArray) -> FloatArray:
        pairs = product(moments.central_satellite[:, self.cells].copy(), self.central_satellite)
        pairs += product(moments.satellite_pairs[:, self.cells].copy(), self.satellite_pairs)
        return pairs / np.maximum(n_g * n_g, 1e-200)


def _volume(model: HaloModel, measurement: Measurement) -> float:
    """That of an evenly filled sample with the same one-halo term."""
    nz, cosmology = measurement.nz, model.haloes.cosmology
    assert nz is not None
    z = np.linspace(nz.quantile(1e-3), nz.quantile(1 - 1e-3), 200)
    per_z = np.gradient(cosmology.comoving_distance(z) ** 3 / 3, z)
    return _area_deg2(measurement.window) * np.radians(1) ** 2 / float(trapezoid(nz(z) ** 2 / per_z, z))


def _area_deg2(window: Window) -> float:
    """From each field's share of close pairs, which is 2πθ dθ over its area."""
    close_deg = max(window.theta_deg[-1] / 100, 4 * window.theta_deg[0])
    x2 = (window.theta_deg / close_deg) ** 2
    return float(np.sum(np.pi * close_deg**2 / (window.constraint @ (x2 * np.exp(-x2)))))
