"""The stellar-to-halo mass relation of Behroozi et al. (2010), its inverse and its peak.

Here x = log10(M* / M*_knee) and y = log10(M / M_knee). The relation rises for β > 0, δ > 0 and γ ≥ 0.
"""

import math

import numpy as np

from mpihod.arrays import FloatArray
from mpihod.compiled import compiled

_LN10 = math.log(10)
_LAST_STEP_DEX = 1e-3  # The last step is of second order, so it leaves an error near 1e-9.
_PEAK_SEARCH_DEX = np.linspace(-4, 6, 101)


@compiled
def relation(x: float, beta: float, delta: float, gamma: float) -> tuple[float, float, float]:
    """y = β x + 10^(δx) / (1 + 10^(−γx)) − ½, and its first two derivatives."""
    switch = 1 / (1 + math.exp(-_LN10 * gamma * x))
    upturn = math.exp(_LN10 * delta * x) * switch
    growth = _LN10 * (delta + gamma * (1 - switch))
    bend = growth * growth - (_LN10 * gamma) ** 2 * switch * (1 - switch)
    return beta * x + upturn - 0.5, beta + upturn * growth, upturn * bend


@compiled
def _inverse(y: float, x: float, beta: float, delta: float, gamma: float) -> tuple[float, float]:
    """x(y) and dx/dy, by Newton's method from the guess `x`, with bisection as its safeguard."""
    low, high = min(0.0, y / beta), min((y + 0.5) / beta, max(0.0, 2 * y / (_LN10 * delta)))
    for _ in range(100):
        if not low <= x <= high:
            x = 0.5 * (low + high)
        value, slope, curvature = relation(x, beta, delta, gamma)
        per_slope = 1 / slope
        newton = (y - value) * per_slope
        if abs(newton) < _LAST_STEP_DEX:
            bend = newton * curvature * per_slope
            return x + newton * (1 - 0.5 * bend), per_slope * (1 - bend)
        low, high = (x, high) if newton > 0 else (low, x)
        x = x + newton if abs(newton) < 0.5 * (high - low) else 0.5 * (low + high)
    return math.nan, math.nan


@compiled
def invert(y: FloatArray, beta: float, delta: float, gamma: float, y_min: float, y_max: float) -> FloatArray:
    """x at each y, or ∓∞ outside [y_min, y_max]. Each root starts from the last, so a grid takes one step."""
    x = np.empty(len(y))
    last_y, last_x, dx_dy = 0.0, 0.0, 0.0
    for cell in range(len(y)):
        if y[cell] < y_min:
            x[cell] = -math.inf
        elif y[cell] > y_max:
            x[cell] = math.inf
        else:
            last_x, dx_dy = _inverse(y[cell], last_x + dx_dy * (y[cell] - last_y), beta, delta, gamma)
            x[cell], last_y = last_x, y[cell]
    return x


@compiled
def peaks(shapes: FloatArray) -> FloatArray:
    """The (x, y) at which M*/M is largest, where dy/dx = 1, for each row (β, δ, γ)."""
    found = np.empty((len(shapes), 2))
    step = _PEAK_SEARCH_DEX[1] - _PEAK_SEARCH_DEX[0]
    for row, (beta, delta, gamma) in enumerate(shapes):
        ratios = np.array([x - relation(x, beta, delta, gamma)[0] for x in _PEAK_SEARCH_DEX])
        x = _PEAK_SEARCH_DEX[np.argmax(ratios)]
        for halving in range(1, 36):
            x += math.copysign(step * 0.5**halving, 1 - relation(x, beta, delta, gamma)[1])
        found[row, 0], found[row, 1] = x, relation(x, beta, delta, gamma)[0]
    return found
