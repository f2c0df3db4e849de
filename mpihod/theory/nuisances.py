"""Every nuisance parameter, with what it does to a prediction. docs/architecture.md says how to add one."""

from collections.abc import Collection, Mapping

import numpy as np

from mpihod.core.arrays import FloatArray
from mpihod.core.formulas import symbol_of_name
from mpihod.hod.base import Hod
from mpihod.hod.settings import GaussianPrior, PriorSetting
from mpihod.hod.subsample import DUTY_CYCLE, with_duty_cycle
from mpihod.survey.tracer import Tracer
from mpihod.theory.nz_response import Spans
from mpihod.theory.operators import PC_PER_MPC
from mpihod.theory.protocol import Nuisance, Signal
from mpihod.theory.settings import TheorySettings


class _BeyondMass(Nuisance):
    """What an HOD in halo mass alone leaves out. docs/likelihood.md gives the reasons for each prior."""

    shared_by, is_model_error = "series", True

    def default_prior(self, settings: TheorySettings) -> PriorSetting | None:
        """Mocks realise the linear model exactly."""
        return None if settings.two_halo == "linear" else self.default


class TwoHaloAmplitude(_BeyondMass):
    """A factor A on the two-halo term, for assembly bias. It is the square of a factor on the bias."""

    name, label, neutral, limits = "two_halo_amplitude", r"A_\mathrm{2h}", 1.0, (0, 10)
    default = GaussianPrior(mean=1.0, sigma=0.15)
    statistics = ("wtheta", "wp", "multipoles", "delta_sigma", "xi")

    def apply(self, terms: FloatArray, signal: Signal) -> FloatArray:
        first, second = signal.values_of(self)
        terms[1] *= np.sqrt(first if signal.statistic == "delta_sigma" else first * second)
        return terms

    def on_derived(self, quantities: dict[str, FloatArray], value: FloatArray) -> dict[str, FloatArray]:
        return quantities | {"bias": quantities["bias"] * np.sqrt(value)}

    def describe(self, settings: TheorySettings) -> str:
        return (
            r"To allow for assembly bias \citep{zentner2014}, the two-halo term is multiplied by "
            r"$A_\mathrm{2h}$, and that of lensing by its square root. The quoted bias and correlation "
            "length include this factor."
        )


class Spanned(Nuisance):
    """One in which a model interpolates between tables, which are built across the values in `span`."""

    def __init__(self, span: tuple[float, float] | None = None) -> None:
        self.span = span or (self.neutral, self.neutral)

    def spanning(self, values: FloatArray) -> Nuisance:
        return type(self)((float(values.min()), float(values.max())))


class SatelliteConcentration(_BeyondMass, Spanned):
    """log10 of the satellites' concentration over the matter's, in the pairs within a halo."""

    name, label, limits = "satellite_concentration", r"\log f_\mathrm{conc}", (-0.6, 0.6)
    default = GaussianPrior(mean=0.0, sigma=0.2, range=limits)
    statistics = ("wtheta", "wp", "multipoles", "xi")

    def apply(self, terms: FloatArray, signal: Signal) -> FloatArray:
        first, second = signal.values_of(self)
        terms[0] += signal.tables.change_with_concentration(signal.galaxies, (first + second) / 2)
        return terms

    def describe(self, settings: TheorySettings) -> str:
        if settings.theory == "simulation":
            return r"The satellites' concentration is $f_\mathrm{conc}$ times that of their halo."
        return (
            r"In the pairs within a halo, the satellites' concentration is $f_\mathrm{conc}$ times that of "
            "the matter."
        )


class _AssemblyBias(Nuisance):
    """The strength in halotools' decorated HOD, from −1 to 1 (Hearin et al. 2016). The theory applies it."""

    limits, needs_simulation = (-1, 1), True
    statistics = ("wtheta", "wp", "multipoles", "delta_sigma", "xi")
    bibtex = """
        @article{hearin2016,
          author = {{Hearin}, A.~P. and {Zentner}, A.~R. and {van den Bosch}, F.~C. and {Campbell}, D. and
            {Tollerud}, E.},
          title = {Introducing decorated HODs: modelling assembly bias in the galaxy-halo connection},
          journal = {Monthly Notices of the Royal Astronomical Society},
          year = {2016}, volume = {460}, pages = {2552},
        }
    """


class CentralAssemblyBias(_AssemblyBias):
    name, label = "a_cen", r"A_\mathrm{cen}"

    def describe(self, settings: TheorySettings) -> str:
        return (
            r"As in the decorated HOD \citep{hearin2016}, haloes above the median of a second property at "
            r"their mass gain $A_\mathrm{cen} \min(\langle N_\mathrm{c}\rangle, 1 - \langle "
            r"N_\mathrm{c}\rangle)$ "
            "centrals, and the others lose as many."
        )


class SatelliteAssemblyBias(_AssemblyBias):
    name, label = "a_sat", r"A_\mathrm{sat}"

    def describe(self, settings: TheorySettings) -> str:
        return (
            r"The rate of satellites is $1 \pm A_\mathrm{sat}$ times its mean in haloes above and below the "
            r"median of a second property \citep{hearin2016}."
        )


class _VelocityBias(Spanned):
    """As in Guo et al. (2015). The theory applies it."""

    needs_simulation, statistics = True, ("wtheta", "wp", "multipoles")
    bibtex = """
        @article{guo2015bias,
          author = {{Guo}, H. and {Zheng}, Z. and {Zehavi}, I. and others},
          title = {Velocity bias from the small-scale clustering of SDSS-III BOSS galaxies},
          journal = {Monthly Notices of the Royal Astronomical Society},
          year = {2015}, volume = {446}, pages = {578},
        }
    """


class CentralVelocityBias(_VelocityBias):
    name, label, limits = "alpha_c", r"\alpha_\mathrm{c}", (0, 1)

    def describe(self, settings: TheorySettings) -> str:
        return (
            r"Each central moves within its halo, with a Gaussian dispersion of $\alpha_\mathrm{c} "
            r"\sqrt{GM/2R}$ along each axis \citep{guo2015bias}."
        )


class SatelliteVelocityBias(_VelocityBias):
    name, label, neutral, limits = "alpha_s", r"\alpha_\mathrm{s}", 1.0, (0.3, 2)

    def describe(self, settings: TheorySettings) -> str:
        return (
            r"The satellites' velocities within their haloes are multiplied by $\alpha_\mathrm{s}$ "
            r"\citep{guo2015bias}."
        )


ASSEMBLY_BIAS: tuple[Nuisance, ...] = (CentralAssemblyBias(), SatelliteAssemblyBias())
VELOCITY_BIAS: tuple[Nuisance, ...] = (CentralVelocityBias(), SatelliteVelocityBias())


def frees_assembly_bias(priors: Mapping[str, PriorSetting]) -> bool:
    """Through `ASSEMBLY_BIAS`, or through the parameters of halotools' decorated components."""
    names = [nuisance.name for nuisance in ASSEMBLY_BIAS]
    return any(
        (name in names or "_assembias_param" in name) and not isinstance(prior, int | float)
        for name, prior in priors.items()
    )


class OffCentring(Nuisance):
    """The share of centrals that do not lie at their halo's centre (More et al. 2015)."""

    name, label, limits = "f_off", r"f_\mathrm{off}", (0, 1)
    statistics = ("delta_sigma",)

    def apply(self, terms: FloatArray, signal: Signal) -> FloatArray:
        share, _ = signal.values_of(self)
        return terms + share * (signal.tables.off_centred(signal.galaxies[0]) - terms)

    def describe(self, settings: TheorySettings) -> str:
        return (
            r"In $\Delta\Sigma$, a fraction $f_\mathrm{off}$ of the centrals are off-centred "
            rf"\citep{{more2015}}, by a Gaussian whose width is {settings.off_centring_scatter:g} times the "
            "halo's scale radius."
        )


class PointMass(Nuisance):
    """The mass of each lens galaxy itself, whose ΔΣ is M / π r_p² (More et al. 2015)."""

    name, label, limits = "log_m_point", r"\log M_\mathrm{point}", (0, 15)
    statistics = ("delta_sigma",)

    def apply(self, terms: FloatArray, signal: Signal) -> FloatArray:
        log_mass, _ = signal.values_of(self)
        terms[0] += 10**log_mass * signal.observed(1 / (np.pi * (signal.scales * PC_PER_MPC) ** 2))
        return terms

    def describe(self, settings: TheorySettings) -> str:
        return (
            r"$\Delta\Sigma$ includes a point mass $M_\mathrm{point}$ at each galaxy, as in \citet{more2015}."
        )


class Contamination(Nuisance):
    """The share f of a sample that are unclustered interlopers (Geach et al. 2012, §4)."""

    name, label, limits = "contamination", "f", (0, 0.999)
    shared_by = "series"

    def purity(self, value: FloatArray) -> FloatArray:
        return 1 - value

    def apply(self, terms: FloatArray, signal: Signal) -> FloatArray:
        """They dilute each sample's part in a signal by 1 − f, and add to its count."""
        first, second = map(self.purity, signal.values_of(self))
        if signal.is_pairs:
            return terms * (first * second)
        if signal.statistic == "delta_sigma":
            return terms * first
        return terms / first if signal.statistic == "abundance" else terms

    def describe(self, settings: TheorySettings) -> str:
        return (
            "A fraction $f$ of a sample are unclustered interlopers, which dilute its clustering and add to "
            "its density."
        )


class RedshiftError(Nuisance):
    """A way in which an n(z) may be wrong. docs/photometric.md gives the reasons for each default prior."""

    shared_by = "series"


class _MovedRedshifts(RedshiftError, Spanned):
    """The true n(z) is the stated one, stretched about its median and then shifted."""

    statistics = ("wtheta",)

    def changes(self, statistic: str) -> bool:
        return statistic in ("wtheta", "abundance")

    def apply(self, terms: FloatArray, signal: Signal) -> FloatArray:
        """The shift and the stretch act together, so only the first of them does anything."""
        spans = [
            {key.name: key.span for key in galaxies.nuisance if isinstance(key, _MovedRedshifts)}
            for galaxies in signal.galaxies
        ]
        if self.name != min(name for of_sample in spans for name in of_sample):
            return terms
        values = np.hstack([galaxies.value_of(key) for galaxies in signal.galaxies for key in _MOVES])
        of_samples = tuple(
            Spans(*(of_sample.get(key.name, key.span) for key in _MOVES)) for of_sample in spans
        )
        terms *= signal.nz_response.ratio(signal.weights, of_samples, values)
        return terms


class NzShift(_MovedRedshifts):
    """Added to every redshift. That moves the haloes too, and the volume in which they were counted."""

    name, label, limits = "nz_shift", r"\Delta z", (-1, 1)
    _SHARE_OF_SCATTER, _MOST = 1 / 3, 0.02  # the second is over 1 + z

    def marginalised_prior(self, tracer: Tracer) -> GaussianPrior | None:
        if not (tracer.is_photometric and tracer.z_error and tracer.z):
            return None
        sigma = min(self._SHARE_OF_SCATTER * tracer.z_error, self._MOST) * (1 + tracer.z)
        return GaussianPrior(mean=0.0, sigma=sigma)

    def describe(self, settings: TheorySettings) -> str:
        return (
            r"The true $n(z)$ may be shifted by $\Delta z$, which also changes the volume behind "
            r"$n_\mathrm{g}$."
        )


class NzStretch(_MovedRedshifts):
    """A factor on the width of n(z), as when the redshifts' errors are misjudged."""

    name, label, neutral, limits = "nz_stretch", "s_z", 1.0, (0.25, 4)
    _DOUBT_OF_ERRORS, _MOST = 0.4, 0.2

    def marginalised_prior(self, tracer: Tracer) -> GaussianPrior | None:
        """The errors σ add σ² to the variance of n(z), so d ln s = (σ / width)² d ln σ."""
        if not (tracer.is_photometric and tracer.z_error and tracer.z and tracer.nz):
            return None
        width = (tracer.nz.quantile(0.84) - tracer.nz.quantile(0.16)) / 2
        sigma = self._DOUBT_OF_ERRORS * (tracer.z_error * (1 + tracer.z) / width) ** 2
        return GaussianPrior(mean=1.0, sigma=min(sigma, self._MOST))

    def dilution(self, value: FloatArray) -> FloatArray:
        """By Limber's equation, w falls as the width of n(z) grows."""
        return value**-0.5

    def describe(self, settings: TheorySettings) -> str:
        return "The true $n(z)$ may be wider than the stated one by a factor $s_z$, about its median."


_MOVES = NzShift(), NzStretch()


class OutlierFraction(RedshiftError):
    """The share of a sample that is scattered over redshifts far from its n(z).

    Unlike interlopers, they leave its count as it is: the sample loses as many of its own in the same way.
    """

    name, label, limits = "outlier_fraction", r"f_\mathrm{out}", (0, 0.999)
    statistics = ("wtheta", "wp", "multipoles", "delta_sigma")

    def marginalised_prior(self, tracer: Tracer) -> GaussianPrior | None:
        test = tracer.null_test
        return GaussianPrior(mean=test.outlier_fraction, sigma=test.outlier_fraction_err) if test else None

    def purity(self, value: FloatArray) -> FloatArray:
        return 1 - value

    def apply(self, terms: FloatArray, signal: Signal) -> FloatArray:
        first, second = map(self.purity, signal.values_of(self))
        return terms * (first * second if signal.is_pairs else first)

    def describe(self, settings: TheorySettings) -> str:
        return (
            r"A fraction $f_\mathrm{out}$ of a sample have catastrophic redshifts. They dilute its "
            "clustering, and take the place of as many galaxies that it loses."
        )


class DutyCycle(Nuisance):
    """The chance that a galaxy is active, and so is in the sample."""

    name, label, neutral = DUTY_CYCLE.name, DUTY_CYCLE.label, 1.0

    def on_hod(self, hod: Hod) -> Hod:
        return with_duty_cycle(hod)

    def describe(self, settings: TheorySettings) -> str:
        return r"A duty cycle $f_\mathrm{duty}$ multiplies the occupation."


class Sigma8(Nuisance):
    """The one cosmological parameter that a prior can free. `TheoryGrid` interpolates the theory in it."""

    name, label, shared_by = "sigma8", r"\sigma_8", "fit"


class UsersParameter(Nuisance):
    """One of the job's `[parameters]`. It acts only through the formulas that name it."""

    shared_by = "fit"

    def __init__(self, name: str) -> None:
        self.name, self.label = name, symbol_of_name(name)

    def changes(self, statistic: str) -> bool:
        return False


REDSHIFT_ERRORS: tuple[Nuisance, ...] = (*_MOVES, OutlierFraction())

# They apply in this order.
NUISANCES: tuple[Nuisance, ...] = (
    OffCentring(),
    TwoHaloAmplitude(),
    SatelliteConcentration(),
    *ASSEMBLY_BIAS,
    *VELOCITY_BIAS,
    PointMass(),
    Contamination(),
    *REDSHIFT_ERRORS,
    DutyCycle(),
    Sigma8(),
)
# What is wrong with a sample itself, whatever its HOD.
OF_SELECTION = frozenset(nuisance.name for nuisance in (Contamination(), *REDSHIFT_ERRORS))
SHARED_BY_FIT = frozenset(nuisance.name for nuisance in NUISANCES if nuisance.shared_by == "fit")


def hod_with_nuisances(hod: Hod, names: Collection[str]) -> Hod:
    """With those of the named nuisances that change the occupation itself."""
    for nuisance in NUISANCES:
        if nuisance.name in names and nuisance.name not in hod.names:
            hod = nuisance.on_hod(hod)
    return hod


def nuisances_at_given_values(hod: Hod, names: Collection[str]) -> list[Nuisance]:
    """Those of these names that a prediction can be given beside the parameters of the HOD."""
    return [
        nuisance
        for nuisance in NUISANCES
        if nuisance.name in names
        and nuisance.name not in hod.names
        and nuisance.name not in OF_SELECTION | SHARED_BY_FIT
    ]
