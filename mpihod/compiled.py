"""The decorator for inner loops: compiled once by numba, and cached wherever the user may write."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def compiled(function: Function) -> Function:
    """Compile on first call. numba renames finished cache files into place, so ranks may share them."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # Neither the package's folder nor the home is writable, as on many compute nodes.
        return cast(Function, numba.njit(**_OPTIONS)(function))
