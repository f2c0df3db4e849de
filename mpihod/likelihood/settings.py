"""What is fitted, with which likelihood, and how it is sampled."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mpihod.core.settings import MAX_ENSEMBLES, MAX_STEPS, MAX_WALKERS, Interval, Positive, Settings
from mpihod.hod.settings import Colour, CustomHod, GaussianPrior, PriorSetting
from mpihod.theory.settings import Projection, TheorySettings

LikelihoodForm = Literal["lognormal", "gaussian"]


class FittedScales(Settings):
    """The range of each statistic's points that is fitted. A statistic names its key in `range_key`."""

    theta_deg: Interval | None = None
    """The range of angles to fit, if not all."""
    rp: Interval | None = None
    """The same for w_p."""
    s: Interval | None = None
    """The same for the multipoles."""
    lensing_rp: Interval | None = None
    """The same for ΔΣ."""


class ModelSettings(TheorySettings, FittedScales):
    hod: str | CustomHod = "zheng07"
    """The occupation model: a name, or your own components."""
    fit: tuple[Literal["hod", "power_law", "linear_bias"], ...] = ("hod",)
    """The fits to make, or `[]` only to measure."""
    joint: bool = False
    """Whether each series of samples is fitted together."""
    flat_f_sat: bool = True
    """Whether the default prior is nearly flat in the satellite fraction."""
    smooth_thresholds: bool = True
    """Whether a joint `zheng07` fit keeps neighbouring thresholds alike in shape."""
    likelihood: LikelihoodForm | None = None
    """By default `"lognormal"`, but `"gaussian"` for `"delete_one"` and `"galaxy_bootstrap"` errors."""
    likelihood_without: tuple[str, ...] = ()
    """Terms of the default likelihood to leave out."""
    model_error: Annotated[float, Field(ge=0, le=0.5)] | None = None
    """The model's own fractional error, which by default depends on redshift."""
    systematics: tuple[Literal["two_halo", "mass_function", "concentration"], ...] = ()
    """Ingredients to swap in refits."""


class SampleFitSettings(FittedScales):
    """What one sample may say about its own fit. It overrides the model's."""

    hod: str | CustomHod | None = None
    """In place of the model's: a name, or your own components with these keys."""
    priors: dict[str, PriorSetting] = {}
    """In place of the job's. A Gaussian has these keys."""
    colour: Colour | None = None
    """Which share of an HOD's galaxies it holds."""
    fit_n_g: bool | None = None
    """Whether its density is fitted. By default it is, given `z`, `completeness` or `n_g`."""
    fit_autocorrelation: bool = True
    """With `false`, only its cross-correlations and density are fitted."""
    contamination: PriorSetting | None = None
    """The fraction of unclustered interlopers, or any prior on it."""

    @model_validator(mode="after")
    def _contamination_is_a_fraction(self) -> Self:
        prior = (
            self.contamination.mean if isinstance(self.contamination, GaussianPrior) else self.contamination
        )
        fractions = prior if isinstance(prior, tuple) else (prior,) if isinstance(prior, float) else ()
        if not all(0 <= fraction < 1 for fraction in fractions):
            raise ValueError("contamination is a fraction, from 0 to below 1.")
        if self.contamination is not None and "contamination" in self.priors:
            raise ValueError("contamination is given twice, as a key and in `priors`. Remove one.")
        return self

    @property
    def own_priors(self) -> dict[str, PriorSetting]:
        return self.priors | ({} if self.contamination is None else {"contamination": self.contamination})


class PowerLawSettings(Settings):
    beta: Annotated[float, Field(gt=0.05, lt=2)] | Literal["free"] = 0.8
    """The slope, or `"free"`."""
    theta_deg: Interval | None = None
    """The angles to fit, if not the model's."""
    rp: Interval | None = None
    """The same for w_p."""
    projection: Projection | None = None
    """If not the model's. With `"exact"`, A is what Limber's equation gives for the fitted r0."""


SamplingMethod = Literal["transport", "ensemble"]


class SamplerSettings(Settings):
    method: SamplingMethod = "transport"
    """Walkers move in learnt variables with `"transport"`, and in the parameters with `"ensemble"`."""
    walkers: Annotated[int, Field(ge=8, le=MAX_WALKERS, multiple_of=2)] | None = None
    """In each ensemble: by default 48, or 32 in a large joint fit, and more for very many parameters."""
    ensembles: Annotated[int, Field(ge=1, le=MAX_ENSEMBLES)] = 1
    """How many independent sets of walkers."""
    min_ess: Positive = 1000
    """The effective sample size that every parameter must reach."""
    max_r_hat: Annotated[float, Field(gt=1)] = 1.02
    """The split R-hat that none may exceed."""
    max_steps: Annotated[int, Field(ge=10, le=MAX_STEPS)] = 20_000
    """The most steps, burn-in included."""
    pool: bool | Literal["auto"] = "auto"
    """Whether spare ranks share each batch of walkers."""
