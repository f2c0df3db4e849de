"""From the blocks of a data vector to the errors that the Gaussian core is given. See docs/likelihood.md."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.inference.covariance import percival_covariance, whitening
from mpihod.inference.gaussian import GaussianCore
from mpihod.inference.joint_covariance import blended_covariance, joint_covariance
from mpihod.inference.overlap import shared_volume
from mpihod.inference.residuals import GAUSSIAN_SCALE, gentler, log_scales
from mpihod.inference.settings import LikelihoodTerm
from mpihod.inference.smooth_errors import Expected, smooth_errors
from mpihod.statistics.data_vector import BlockKey, DataVector
from mpihod.survey.tracer import Tracer

_PATCHES_PER_NU = 4


@dataclass(frozen=True)
class CovarianceModel:
    """With no terms, it gives the usual χ². The terms allow for what a field's own patches cannot tell."""

    terms: frozenset[LikelihoodTerm] = frozenset()

    def core(self, data: DataVector, tracers: Mapping[str, Tracer], parameters: int) -> GaussianCore:
        waves = self._long_waves(data, tracers)
        covariance, scales = (
            self._measured(data, tracers, parameters) + waves,
            np.full(len(data), GAUSSIAN_SCALE),
        )
        if "log_residuals" in self.terms:
            scales = data.laid_out(lambda block: log_scales(block, np.diag(waves)[data.spans[block.key]]))
        # A few groups make most of the scatter between patches, so that its size is known only as well as
        # from a quarter as many Gaussian ones.
        patches = data.laid_out(lambda block: block.resampled_patches) * ("student_t" in self.terms)
        student_nu = max(patches[patches > 0].min() / _PATCHES_PER_NU, 3.0) if patches.any() else 0.0
        return GaussianCore(
            " + ".join(tracers), data.values, covariance, scales, float(student_nu), patches > 0
        )

    def with_smooth_target(
        self,
        core: GaussianCore,
        data: DataVector,
        tracers: Mapping[str, Tracer],
        expected: Mapping[BlockKey, Expected],
    ) -> GaussianCore:
        """The counted blocks of a joint fit, shrunk towards errors that follow a model."""
        counted = DataVector(tuple(block for block in data.blocks if block.is_counted))
        (errors, own_share), places = smooth_errors(counted, tracers, expected), data.places(counted.spans)
        blend, waves = blended_covariance(counted, tracers, errors), self._long_waves(counted, tracers)
        covariance, scales = core.covariance.copy(), core.log_scales.copy()
        covariance[np.ix_(places, places)] = blend.covariance + waves
        # The long waves come from each block's own pilot, and so rise with its points too.
        smooth = (1 - blend.measured_share) * (1 - own_share) * (1 - np.diag(waves) / core.error[places] ** 2)
        scales[places] = gentler(scales[places], 1 - smooth)
        return replace(core, covariance=covariance, log_scales=scales)

    def _measured(self, data: DataVector, tracers: Mapping[str, Tracer], parameters: int) -> FloatArray:
        """Counted blocks are independent of published ones."""
        published = replace(data, blocks=tuple(replace(block, realisations=None) for block in data.blocks))
        covariance, counted = published.covariance, [block for block in data.blocks if block.is_counted]
        pairs = [block for block in counted if block.window]
        if len(pairs) > 1:
            places = data.places(block.key for block in counted)
            covariance[np.ix_(places, places)] = joint_covariance(DataVector(tuple(counted)), tracers)
        for block in pairs if len(pairs) == 1 else ():
            own = percival_covariance(block, parameters)
            if "shrinkage" in self.terms and block.resampled_patches and block.independent_samples:
                whitening(own, block.label)  # shrinkage would hide that too few patches hold the pairs
                own = joint_covariance(DataVector((block,)), tracers)
            covariance[data.spans[block.key], data.spans[block.key]] = own
        return covariance

    def _long_waves(self, data: DataVector, tracers: Mapping[str, Tracer]) -> FloatArray:
        """The covariance between patches. The blocks of one statistic on one sky share their modes."""
        shared: dict[tuple[str, int], FloatArray] = {}
        for block in data.resampled if "long_waves" in self.terms else ():
            if block.long_waves is not None:
                count = block.long_waves.shape[1]
                modes = shared.setdefault((block.statistic, count), np.zeros((len(data), count)))
                modes[data.spans[block.key]] = block.long_waves
        modes = np.hstack([np.zeros((len(data), 0)), *shared.values()])
        return modes @ modes.T * shared_volume(data, tracers)
