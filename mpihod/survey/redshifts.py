"""Each galaxy's probability of lying in a redshift bin, and the n(z) of samples weighted by it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from mpihod.arrays import BoolArray, FloatArray, IntArray
from mpihod.io.pdfs import PdfChunk
from mpihod.survey.nz import RedshiftDistribution

# A galaxy less likely than this to be in a bin is left out of it. That is 3.7σ from its edge.
MIN_PROBABILITY = 1e-4

_CELLS_IN_BIN, _TAIL_GROWTH, _HIGHEST_Z = 40, 1.08, 15.0
_SHARP_SIGMA = 0.005  # over 1 + z: PDFs narrower than this resolve single groups and walls
_SHARP_SHARE = 0.25
_CELLS_IN_RUN = 4
_CHUNK = 20_000


class Redshifts(Protocol):
    """The redshift PDFs of the galaxies at `index` in a catalogue."""

    @property
    def index(self) -> IntArray: ...

    @property
    def relative_sigma(self) -> FloatArray: ...

    def below(self, z_edges: FloatArray, rows: BoolArray | slice) -> FloatArray:
        """P(z < edge), of shape (row, edge)."""


@dataclass(frozen=True)
class GaussianRedshifts:
    """Gaussians, cut off at z = 0. A width of zero is an exact redshift."""

    index: IntArray
    z: FloatArray
    sigma: FloatArray

    @property
    def relative_sigma(self) -> FloatArray:
        return self.sigma / (1 + np.abs(self.z))

    def below(self, z_edges: FloatArray, rows: BoolArray | slice) -> FloatArray:
        z, sigma = self.z[rows, None], self.sigma[rows, None]
        probability = (z < z_edges).astype(float)
        blurred = sigma[:, 0] > 0
        z, sigma = z[blurred], sigma[blurred]
        probability[blurred] = 1 - ndtr((z - z_edges) / sigma) / np.maximum(ndtr(z / sigma), 1e-300)
        return probability


@dataclass(frozen=True)
class GriddedRedshifts:
    """PDFs that are linear between the points of a grid."""

    pdfs: PdfChunk

    @property
    def index(self) -> IntArray:
        return self.pdfs.index

    @property
    def relative_sigma(self) -> FloatArray:
        z, density = self.pdfs.z, self.pdfs.density
        whole = _integration_weights(z, z[-1:])[:, 0]
        mean, mean_square = density @ (whole * z), density @ (whole * z * z)
        return np.sqrt(np.maximum(mean_square - mean**2, 0)) / (1 + mean)

    def below(self, z_edges: FloatArray, rows: BoolArray | slice) -> FloatArray:
        return self.pdfs.density[rows] @ _integration_weights(self.pdfs.z, z_edges)


def _integration_weights(z: FloatArray, z_edges: FloatArray) -> FloatArray:
    """The matrix (point, edge) that integrates a piecewise linear function up to each edge."""
    step = np.diff(z)[:, None]
    covered = np.clip((z_edges - z[:-1, None]) / step, 0, 1)
    weights = np.zeros((len(z), len(z_edges)))
    weights[:-1] += step * (covered - covered**2 / 2)
    weights[1:] += step * covered**2 / 2
    return weights


def gaussian_redshifts(z: FloatArray, sigma: FloatArray) -> Iterator[Redshifts]:
    for start in range(0, len(z), _CHUNK):
        index = np.arange(start, min(start + _CHUNK, len(z)))
        yield GaussianRedshifts(index, z[index], sigma[index])


def gridded_redshifts(chunks: Iterable[PdfChunk]) -> Iterator[Redshifts]:
    return map(GriddedRedshifts, chunks)


def cell_edges(z_lo: float, z_hi: float) -> FloatArray:
    """Equal cells across a bin, and widening ones for the tails on both sides."""
    step = (z_hi - z_lo) / _CELLS_IN_BIN
    reach = step * np.cumsum(_TAIL_GROWTH ** np.arange(200))
    lower, upper = z_lo - reach[reach < z_lo - step / 2], z_hi + reach[z_hi + reach < _HIGHEST_Z]
    return np.unique([0.0, *lower, *np.linspace(z_lo, z_hi, _CELLS_IN_BIN + 1), *upper])


@dataclass(frozen=True)
class RedshiftSums:
    """What a sample's n(z) is made from. Sums over chunks of galaxies, and over fields, add."""

    weighted: FloatArray  # Σ Wᵢ pᵢ, by cell
    parent: FloatArray  # Σ pᵢ, by cell
    sharp: float  # Σ Wᵢ of the galaxies with narrow PDFs

    def __add__(self, other: "RedshiftSums") -> "RedshiftSums":
        return RedshiftSums(
            self.weighted + other.weighted, self.parent + other.parent, self.sharp + other.sharp
        )

    def distribution(self, z_lo: float, z_hi: float, *, truncated: bool = False) -> RedshiftDistribution:
        """Σ Wᵢ pᵢ(z) with its tails or, `truncated`, Σ pᵢ(z) cut at the bin's edges (Hatfield §4.4)."""
        edges = cell_edges(z_lo, z_hi)
        centres, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        in_bin = (centres > z_lo) & (centres < z_hi)
        density = (self.parent * in_bin if truncated else self.weighted) / widths
        if self.sharp > _SHARP_SHARE * self.weighted.sum():
            density[in_bin] = self._without_spikes(centres, density, widths, in_bin)
        # A point on each side of the bin's edges keeps them sharp.
        beside = np.array([z_lo, z_lo, z_hi, z_hi]) + 1e-6 * (z_hi - z_lo) * np.array([-1, 1, -1, 1])
        z = np.union1d(centres, beside[beside > 0])
        return RedshiftDistribution.normalised(z, np.maximum(density[np.searchsorted(edges, z) - 1], 0))

    def _without_spikes(
        self, centres: FloatArray, density: FloatArray, widths: FloatArray, in_bin: BoolArray
    ) -> FloatArray:
        """A low-order fit to the parent's n(z), times the share of it that the weights keep.

        The spikes of a small field are structure, not selection. Left in, they would raise ∫ n² dz, and with
        it the model's w(θ). So would the noise of the fit, and each term is damped by its share of that.
        """
        z, parent = centres[in_bin], (self.parent / widths)[in_bin]
        degree = min(2 + int((z[-1] - z[0]) / 0.5), 6)
        filled = parent > 1e-3 * parent.mean()
        kept = np.interp(z, z[filled], density[in_bin][filled] / parent[filled])
        basis = np.linalg.qr(np.vander(z - z.mean(), degree + 1, increasing=True))[0]
        terms = parent @ basis
        # Long waves are stronger than the scatter of single cells suggests, so that comes from runs of cells.
        runs = (parent - basis @ terms).reshape(-1, _CELLS_IN_RUN).sum(axis=1)
        noise = np.sum(runs**2) / (len(runs) - len(terms)) / _CELLS_IN_RUN
        terms[1:] *= 1 - noise / np.maximum(terms[1:] ** 2, noise + 1e-300)
        return basis @ terms * kept


def _in_cells(chunk: Redshifts, z_edges: FloatArray, rows: BoolArray) -> FloatArray | csr_array:
    """Probabilities of shape (row, cell), for rows within the edges. An exact redshift has only one."""
    if not isinstance(chunk, GaussianRedshifts) or chunk.sigma.any():
        return np.diff(chunk.below(z_edges, rows))
    cell = np.searchsorted(z_edges, chunk.z[rows], side="right") - 1
    return csr_array((np.ones(len(cell)), cell, np.arange(len(cell) + 1)), (len(cell), len(z_edges) - 1))


def weigh_by_redshift(
    chunks: Iterable[Redshifts],
    weight: FloatArray,
    z_bins: list[tuple[float, float]],
    eligible: list[BoolArray],
) -> tuple[list[FloatArray], list[RedshiftSums]]:
    """For each sample, given by its bin and the galaxies that pass its other cuts: all Wᵢ, and its sums.

    Wᵢ = ∫ pᵢ(z) dz over the bin (Hatfield et al. 2016, eq. 16). The PDFs are read once, a chunk at a time.
    """
    edges = {z_bin: cell_edges(*z_bin) for z_bin in z_bins}
    probability = {z_bin: np.zeros(len(weight)) for z_bin in z_bins}
    sums = [RedshiftSums(*np.zeros((2, len(edges[z_bin]) - 1)), 0.0) for z_bin in z_bins]  # type: ignore
    for chunk in chunks:
        is_sharp = chunk.relative_sigma < _SHARP_SIGMA
        for z_bin in edges:
            in_bin = np.diff(chunk.below(np.array(z_bin), slice(None)))[:, 0]
            member = in_bin >= MIN_PROBABILITY
            index, in_bin = chunk.index[member], in_bin[member]
            probability[z_bin][index] = in_bin
            in_cell = _in_cells(chunk, edges[z_bin], member)
            for sample in (number for number, its_bin in enumerate(z_bins) if its_bin == z_bin):
                own = weight[index] * eligible[sample][index]
                sharp = float((own * in_bin) @ is_sharp[member])
                sums[sample] += RedshiftSums((own * in_bin) @ in_cell, own @ in_cell, sharp)
    return [probability[z_bin] for z_bin in z_bins], sums
