"""From a model's residuals to their χ² and likelihood."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpihod.arrays import BoolArray, FloatArray, IntArray
from mpihod.compiled import compiled
from mpihod.inference.covariance import whitening
from mpihod.inference.residuals import residuals_of


@dataclass(frozen=True)
class GaussianCore:
    """The data and how they scatter. It knows nothing of what they measure.

    The points that are not `is_student` are Gaussian. Given those, the others are Student's t.
    """

    name: str
    data: FloatArray
    covariance: FloatArray
    log_scales: FloatArray  # of the residuals
    student_nu: float
    is_student: BoolArray

    @cached_property
    def whitening(self) -> FloatArray:
        """Gives the Gaussian points' residuals first, and then those of the others given them."""
        return whitening(self.covariance[np.ix_(self._order, self._order)], self.name)[
            np.argsort(self._order)
        ]

    @cached_property
    def _order(self) -> IntArray:
        return np.argsort(self.is_student, kind="stable")

    @cached_property
    def _gaussian_points(self) -> int:
        return int(np.sum(~self.is_student))

    @property
    def error(self) -> FloatArray:
        return np.sqrt(np.diag(self.covariance))

    def of_points(self, places: IntArray) -> "GaussianCore":
        covariance = self.covariance[np.ix_(places, places)]
        return GaussianCore(
            self.name,
            self.data[places],
            covariance,
            self.log_scales[places],
            self.student_nu,
            self.is_student[places],
        )

    def residuals(self, model: FloatArray) -> FloatArray:
        return residuals_of(model, self.data, self.log_scales)

    def whitened(self, model: FloatArray) -> FloatArray:
        return self.residuals(model) @ self.whitening

    def whitened_with(self, model: FloatArray, added: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Where each parameter set adds to the covariance. Also gives how much its ln det then grows."""
        order, root = self._order, 1 / self.whitening[self._order, np.arange(len(self.data))]
        return _whitened_with(self.residuals(model), self.covariance, added, order, root)

    def as_least_squares(self, whitened: FloatArray) -> FloatArray:
        """Rescaled so that their squares add up to −2 ln of the Gaussian and Student densities."""
        if not self.student_nu:
            return whitened
        gaussian, student = np.split(whitened, [self._gaussian_points], axis=1)
        chi2 = np.maximum(np.sum(student**2, axis=1, keepdims=True), 1e-300)
        weight = (self.student_nu + student.shape[1]) * np.log1p(chi2 / self.student_nu) / chi2
        return np.hstack([gaussian, student * np.sqrt(weight)])

    def chi2_and_log_likelihood(self, model: FloatArray, added: FloatArray | None = None) -> FloatArray:
        """Of shape (2, parameter set). The likelihood lacks the factors that do not depend on the model."""
        if added is None:
            whitened = _whitened(model, self.data, self.log_scales, self.whitening)
            return _chi2_and_log_likelihood(whitened, self._gaussian_points, self.student_nu)
        whitened, log_det_gain = self.whitened_with(model, added)
        found = _chi2_and_log_likelihood(whitened, self._gaussian_points, self.student_nu)
        found[1] -= log_det_gain / 2
        return found


@compiled
def _whitened(model: FloatArray, data: FloatArray, scales: FloatArray, whitening: FloatArray) -> FloatArray:
    found = np.zeros(model.shape)
    for row in range(len(model)):
        own = found[row]
        for point in range(len(data)):
            excess = (model[row, point] - data[point]) / scales[point]
            residual = scales[point] * np.log1p(max(excess, 1e-9 - 1))  # as `residuals_of`
            for mode in range(len(data)):
                own[mode] += residual * whitening[point, mode]
    return found


@compiled
def _whitened_with(
    residuals: FloatArray, covariance: FloatArray, added: FloatArray, order: IntArray, least: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """By Cholesky's factor of each sum, with the points in `order`. `least` is that factor's diagonal for the
    covariance alone. Adding can only raise it, but rounding may not if what is added is huge."""
    found, log_det_gain = np.empty(residuals.shape), np.zeros(len(residuals))
    root = np.empty(covariance.shape)
    for row in range(len(residuals)):
        for i, point in enumerate(order):
            rest = residuals[row, point]
            for j in range(i + 1):
                element = covariance[point, order[j]] + added[row, point, order[j]]
                for k in range(j):
                    element -= root[i, k] * root[j, k]
                if j < i:
                    root[i, j] = element / root[j, j]
                    rest -= root[i, j] * found[row, j]
                else:
                    root[i, i] = np.sqrt(max(element, least[i] ** 2))
            found[row, i] = rest / root[i, i]
            log_det_gain[row] += 2 * np.log(root[i, i] / least[i])
    return found, log_det_gain


@compiled
def _chi2_and_log_likelihood(whitened: FloatArray, gaussian_points: int, student_nu: float) -> FloatArray:
    found, points = np.empty((2, len(whitened))), whitened.shape[1]
    for row in range(len(whitened)):
        of_gaussian, of_student = 0.0, 0.0
        for mode in range(gaussian_points):
            of_gaussian += whitened[row, mode] ** 2
        for mode in range(gaussian_points, points):
            of_student += whitened[row, mode] ** 2
        found[0, row] = of_gaussian + of_student
        if student_nu:
            of_student = (student_nu + points - gaussian_points) * np.log1p(of_student / student_nu)
        found[1, row] = -0.5 * (of_gaussian + of_student)
    return found
