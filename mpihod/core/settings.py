"""What all sections of a job file share, and the largest job that mpihod takes."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from mpihod.core.errors import nearest_name

MAX_BINS = 500
MAX_PATCHES = 4096
MAX_SAMPLES = 1000
MAX_FIELDS = 100
MAX_REALISATIONS = 5000
MAX_WALKERS = 4096
MAX_ENSEMBLES = 256
MAX_STEPS = 1_000_000


MAX_REDSHIFT = 15


class Settings(BaseModel):
    """A table of the job file. It is immutable, and refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {nearest_name(key, cls.model_fields)}")
        return table


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    context = info.context or {}
    resolved = (context.get("folder", Path.cwd()) / path.expanduser()).absolute()
    if context.get("check_files", True) and not resolved.is_file():
        raise ValueError(f"there is no file {resolved}. Paths are relative to the job file.")
    return resolved


def _ascending(interval: tuple[float, float]) -> tuple[float, float]:
    if not interval[0] < interval[1]:
        raise ValueError(f"{list(interval)} is empty. Give [low, high] with low below high.")
    return interval


def _listed(value: Any) -> Any:
    return [value] if np.isscalar(value) else value


ONE_OR_MORE = BeforeValidator(_listed)  # a single value stands for a list of one
InputFile = Annotated[Path, AfterValidator(_existing_file)]
Interval = Annotated[tuple[float, float], AfterValidator(_ascending)]
Positive = Annotated[float, Field(gt=0)]
Name = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]+$")]

# A column's name, or its number counted from 1.
Column = Annotated[int, Field(ge=1)] | str
