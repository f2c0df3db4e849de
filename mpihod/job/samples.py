"""The job's tables that say which galaxies are measured, and how."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mpihod.job.base import Column, InputFile, Interval, Name, Positive, Section
from mpihod.job.catalogue import CatalogueKeys
from mpihod.job.footprint import FootprintKeys
from mpihod.job.limits import MAX_BINS, MAX_PATCHES, MAX_REALISATIONS, MAX_SAMPLES

Errors = Literal["jackknife", "delete_one", "patch_bootstrap", "galaxy_bootstrap", "poisson", "mocks"]
Redshift = Annotated[float, Field(gt=0, le=10)]
_LogStellarMasses = Annotated[
    tuple[float, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, int | float) else value),
    Field(max_length=MAX_SAMPLES),
]


class Cut(Section):
    """Keeps min ≤ column < max."""

    column: Column
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("a cut needs a min, a max or both.")
        return self


class StarColumns(Section):
    """The AB magnitudes that place an object against the stellar locus."""

    g: Column = "g"
    i: Column = "i"
    j: Column = "J"
    ks: Column = "Ks"


class MagnitudeLimit(Section):
    column: Column
    limit: float


class FieldKeys(CatalogueKeys, FootprintKeys):
    name: Name = "field"
    z_error: Annotated[float, Field(ge=0, le=0.5)] | None = None
    cuts: tuple[Cut, ...] = ()
    magnitude_limit: MagnitudeLimit | None = None
    remove_stars: StarColumns | None = None


class NzKeys(Section):
    """A given n(z): a table, a Gaussian that may be truncated, or a filter curve and a rest wavelength."""

    file: InputFile | None = None
    z: Redshift | None = None
    sigma: Positive | None = None
    half_width: Positive | None = None
    filter: InputFile | None = None
    rest_wavelength: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_path_is_a_table(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        given = {key for key, value in self if value is not None}
        if given not in (
            {"file"},
            {"z", "sigma"},
            {"z", "sigma", "half_width"},
            {"filter", "rest_wavelength"},
        ):
            raise ValueError("give a file, or z and sigma (and half_width), or filter and rest_wavelength.")
        return self


class FitTargetKeys(Section):
    """What a sample and a published measurement may both say about their fit."""

    n_g: Positive | None = None
    n_g_err: Positive | None = None
    fit_n_g: bool | None = None
    contamination: Interval | float = 0.0

    @property
    def density_is_known(self) -> bool:
        """Whether the job says enough for n_g to be trusted."""
        return self.n_g is not None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.n_g is None) != (self.n_g_err is None):
            raise ValueError("give n_g and n_g_err together.")
        fractions = self.contamination if isinstance(self.contamination, tuple) else (self.contamination,)
        if not all(0 <= fraction < 1 for fraction in fractions):
            raise ValueError("contamination is a fraction, from 0 to below 1.")
        return self


class SampleKeys(FitTargetKeys):
    name: Name | None = None
    z: Interval | None = None
    log_mstar_min: _LogStellarMasses = ()
    log_mstar_bins: _LogStellarMasses = ()
    cuts: tuple[Cut, ...] = ()
    nz: NzKeys | None = None
    completeness: Annotated[float, Field(gt=0, le=1)] | None = None

    @model_validator(mode="after")
    def _defines_samples(self) -> Self:
        masses = self.log_mstar_min + self.log_mstar_bins
        if self.z is None and self.nz is None:
            raise ValueError("a sample needs a redshift bin z, or its own nz.")
        if self.z and not 0 <= self.z[0] < self.z[1] <= 12:
            raise ValueError("z must lie between 0 and 12.")
        if self.log_mstar_min and self.log_mstar_bins:
            raise ValueError("give log_mstar_min or log_mstar_bins, not both.")
        if any(mass > 15 for mass in masses):
            raise ValueError("stellar masses are logarithms, such as 10.5.")
        edges = list(self.log_mstar_bins)
        if edges and (len(edges) < 2 or edges != sorted(set(edges))):
            raise ValueError("log_mstar_bins holds two or more edges, in rising order.")
        if self.n_g is not None and len(self.mass_ranges) > 1:
            raise ValueError("n_g belongs to one sample. Give each threshold its own [[samples]] table.")
        return self

    @property
    def density_is_known(self) -> bool:
        return bool(self.n_g or self.z or self.completeness)

    @property
    def mass_ranges(self) -> list[tuple[float | None, float | None]]:
        edges = self.log_mstar_bins
        bins: list[tuple[float | None, float | None]] = list(zip(edges[:-1], edges[1:], strict=True))
        return bins or [(threshold, None) for threshold in self.log_mstar_min or (None,)]


class MeasurementKeys(FitTargetKeys):
    """A published w(θ)."""

    name: Name
    z: Redshift | None = None
    wtheta: InputFile
    covariance: InputFile | None = None
    nz: NzKeys
    rr: InputFile | None = None
    log_mstar_min: float | None = None


@dataclass(frozen=True)
class Sample:
    """One row of the summary. Those of one `group` come from one table of the job, and so share redshifts."""

    name: str
    group: int
    z: tuple[float, float] | None
    log_mstar_min: float | None
    log_mstar_max: float | None
    keys: SampleKeys | MeasurementKeys


class ClusteringKeys(Section):
    theta_deg: Interval = (0.001, 0.1)
    bins: Annotated[int, Field(ge=1, le=MAX_BINS)] = 10
    estimator: Literal["binned", "kernel"] = "binned"
    bandwidth_dex: Annotated[float, Field(ge=0.02, le=0.3)] | None = None
    errors: Errors = "jackknife"
    covariance: Literal["full", "diagonal"] | None = None
    patches: Annotated[int, Field(ge=1, le=MAX_PATCHES)] = 32
    realisations: Annotated[int, Field(ge=2, le=MAX_REALISATIONS)] | None = None
    nz: Literal["full", "truncated"] = "full"
    exact_randoms: bool = False

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if self.theta_deg[0] < 1e-5 or self.theta_deg[1] > 90:
            raise ValueError("theta_deg must lie between 1e-5 and 90 degrees.")
        if self.theta_deg[1] / self.theta_deg[0] < 1.002**self.bins:
            raise ValueError("the bins are narrower than 0.2%. Widen theta_deg, or ask for fewer.")
        if self.bandwidth_dex and self.estimator != "kernel":
            raise ValueError('bandwidth_dex belongs to estimator = "kernel".')
        return self

    @property
    def is_diagonal(self) -> bool:
        return (
            self.covariance == "diagonal"
            if self.covariance
            else self.errors in ("galaxy_bootstrap", "poisson")
        )

    @property
    def n_realisations(self) -> int:
        return self.realisations or {"patch_bootstrap": 1000, "mocks": 200}.get(self.errors, 100)

    @property
    def galaxy_bootstraps(self) -> int:
        return self.n_realisations if self.errors == "galaxy_bootstrap" else 0

    @property
    def independent_samples(self) -> int | None:
        """How many pieces of independent data stand behind the covariance; None where it is a formula."""
        if self.errors == "poisson":
            return None
        if self.errors == "patch_bootstrap":
            return min(self.patches, self.n_realisations)
        return self.n_realisations if self.errors in ("galaxy_bootstrap", "mocks") else self.patches
