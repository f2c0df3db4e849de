"""What a theory offers to the statistics and the likelihood, and the galaxies that it is handed.

A theory sums over *halo bins*. Each bin has a mass, and a theory may tell the haloes of one mass apart by a
second property. A statistic is then a table over those bins, which does not depend on the HOD.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from math import prod
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from mpihod.core.arrays import FloatArray, IntArray
from mpihod.core.errors import InputError
from mpihod.cosmology.universe import Cosmology, HaloPopulation
from mpihod.hod.base import Hod, Moments
from mpihod.hod.settings import GaussianPrior, PriorSetting
from mpihod.survey.tracer import Tracer
from mpihod.theory.settings import TheorySettings
from mpihod.theory.tables import OneHaloTables, Pairs

NO_VELOCITIES = (
    "Multipoles depend on how galaxies move in and between haloes, which this theory does not predict. They "
    'take theory = "simulation" in [model], and a [halo_catalogue] with velocities.'
)


class Signal(NamedTuple):
    """The statistic that a nuisance is asked to change."""

    statistic: str  # its name in the job
    is_pairs: bool  # whether it counts pairs of galaxies
    galaxies: Sequence["Galaxies"]  # of its one or two samples
    scales: FloatArray
    weights: FloatArray  # (output, scale): the window, which the terms have been through
    tables: Any = None  # the theory's, if it is a two-point statistic
    nz_response: Any = None  # an `NzResponse`, if it depends on where the n(z) lies

    def values_of(self, nuisance: "Nuisance") -> tuple[FloatArray, FloatArray]:
        """In the first sample and in the last, each of shape (parameter set, 1)."""
        return self.galaxies[0].value_of(nuisance), self.galaxies[-1].value_of(nuisance)

    def observed(self, at_scales: FloatArray) -> FloatArray:
        """A function of the scales, as it adds to a term. The shape is (output,)."""
        return self.weights @ at_scales


class Nuisance:
    """A parameter that a prediction depends on, beside the HOD's. `theory/nuisances.py` lists them."""

    name: str  # in the job, and in the outputs
    label: str  # in LaTeX, without dollar signs
    neutral: ClassVar[float] = 0.0  # the value that changes nothing
    default: ClassVar[PriorSetting | None] = (
        None  # its prior. With none, a fit has it only if it is given one.
    )
    limits: ClassVar[tuple[float, float] | None] = None  # beyond which it has no meaning
    statistics: ClassVar[tuple[str, ...]] = ()  # those that it changes; none stands for all
    shared_by: ClassVar[Literal["sample", "series", "fit"]] = "sample"  # who has one value in a joint fit
    is_model_error: ClassVar[bool] = False  # whether it stands for what the halo model leaves out
    needs_simulation: ClassVar[bool] = False  # whether the analytic theory lacks it
    bibtex: ClassVar[str] = ""  # of any work that `describe` cites and references.bib lacks

    def apply(self, terms: FloatArray, signal: Signal) -> FloatArray:
        """Change a prediction, of shape (term, parameter set, output). It may be changed in place.

        A two-point statistic has its one-halo term and then its two-halo term. Any other has one term.
        """
        return terms

    def on_hod(self, hod: Hod) -> Hod:
        """For one that changes the occupation itself: an HOD that has it among its own parameters."""
        return hod

    def purity(self, value: FloatArray) -> FloatArray | float:
        """The share of a sample that this value leaves to galaxies in haloes."""
        return 1.0

    def dilution(self, value: FloatArray) -> FloatArray | float:
        """Its factor on a sample's part in a signal, in a fit that has no halo model."""
        return self.purity(value)

    def on_derived(self, quantities: dict[str, FloatArray], value: FloatArray) -> dict[str, FloatArray]:
        """The reported n_g, bias, f_sat and log_m_eff. r0 follows from `apply` on the statistic "xi"."""
        return quantities

    def default_prior(self, settings: TheorySettings) -> PriorSetting | None:
        return self.default

    def marginalised_prior(self, tracer: Tracer) -> GaussianPrior | None:
        """A default that the covariance allows for, so that it need not be sampled."""
        return None

    def spanning(self, values: FloatArray) -> "Nuisance":
        """Itself, for a fit in which it stays between the least and the greatest of these values."""
        return self

    def describe(self, settings: TheorySettings) -> str:
        """Its sentences in the methods section, in LaTeX."""
        return ""

    def check(self, values: FloatArray) -> None:
        if self.limits and not self.limits[0] <= values.min() <= values.max() <= self.limits[1]:
            lo, hi = self.limits
            raise InputError(f"{self.name} must lie between {lo} and {hi}. Mend its prior or value.")

    def check_theory(self, settings: TheorySettings) -> None:
        if self.needs_simulation and settings.theory != "simulation":
            raise InputError(
                f"{self.name} depends on more than the haloes' masses, which are all that the halo model "
                "knows. "
                'Remove it, or give a [halo_catalogue] and write this in [model]:\ntheory = "simulation"'
            )

    def changes(self, statistic: str) -> bool:
        return not self.statistics or statistic in self.statistics

    def is_needed_by(self, statistics: Collection[str]) -> bool:
        """Whether a sample that has these statistics has it."""
        return not self.statistics or any(statistic in self.statistics for statistic in statistics)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nuisance) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


class Galaxies(NamedTuple):
    """One sample's occupation of the halo bins, for a batch of parameter sets."""

    hod: Hod
    values: FloatArray  # of the HOD's parameters, of shape (parameter set, parameter)
    log_mass: FloatArray  # of each halo bin
    moments: Moments
    nuisance: Mapping[Nuisance, FloatArray]  # each of shape (parameter set,), in the order that they apply
    hosts_kept: FloatArray | None = None  # the share of haloes whose satellites `moments` holds, if not all

    @classmethod
    def of(
        cls,
        hod: Hod,
        values: FloatArray,
        log_mass: FloatArray,
        nuisance: Mapping[Nuisance, FloatArray] | None = None,
    ) -> "Galaxies":
        return cls(hod, values, log_mass, hod.moments(values, log_mass), nuisance or {})

    def value_of(self, nuisance: Nuisance) -> FloatArray:
        """Of shape (parameter set, 1), and neutral if the sample lacks this nuisance."""
        if (values := self.nuisance.get(nuisance)) is None:
            return np.full((len(self.values), 1), nuisance.neutral)
        return values[:, np.newaxis]

    @property
    def purity(self) -> FloatArray | float:
        """The share that are not interlopers, of shape (parameter set, 1)."""
        shares = (nuisance.purity(values[:, np.newaxis]) for nuisance, values in self.nuisance.items())
        return prod(shares, start=1.0)

    def reported(self, quantities: dict[str, FloatArray]) -> dict[str, FloatArray]:
        """A theory's derived quantities, after each nuisance has changed them."""
        for nuisance, values in self.nuisance.items():
            quantities = nuisance.on_derived(quantities, values)
        return quantities

    def of_rows(self, rows: slice) -> "Galaxies":
        nuisance = {key: values[rows] for key, values in self.nuisance.items()}
        kept = None if self.hosts_kept is None else self.hosts_kept[rows]
        return Galaxies(
            self.hod, self.values[rows], self.log_mass, self.moments.of_rows(rows), nuisance, kept
        )


Population = Mapping[str, Galaxies]  # by sample


def with_nuisances(terms: Sequence[FloatArray], signal: Signal) -> Sequence[FloatArray] | FloatArray:
    """The terms of a prediction, after each nuisance of its samples has changed them."""
    first, second = signal.galaxies[0].nuisance, signal.galaxies[-1].nuisance
    nuisances = first if second is first else {**first, **second}
    if not (acting := [nuisance for nuisance in nuisances if nuisance.changes(signal.statistic)]):
        return terms
    changed = np.array(terms)
    for nuisance in acting:
        changed = nuisance.apply(changed, signal)
    return changed


class TwoPointTerms(Protocol):
    def __call__(self, galaxies: Sequence[Galaxies]) -> tuple[FloatArray, FloatArray]:
        """The one-halo and the two-halo term, each of shape (parameter set, output).

        A row must not depend on the others, to the last bit: multiply by matrices with `product`.
        """


def spatial_terms(
    tables: TwoPointTerms, r: FloatArray, galaxies: Galaxies
) -> Sequence[FloatArray] | FloatArray:
    """The two terms of ξ in real space, with the nuisances that change the galaxies' own clustering."""
    return with_nuisances(tables([galaxies]), Signal("xi", False, [galaxies], r, np.eye(len(r)), tables))


class PairTerms(TwoPointTerms, Protocol):
    @property
    def one_halo_tables(self) -> OneHaloTables:
        """What the pairs in each halo bin add to the outputs. The errors' terms are built from these."""

    def change_with_concentration(self, galaxies: Sequence[Galaxies], dex: FloatArray) -> FloatArray:
        """In the one-halo term, if the satellites' concentration is 10^`dex` times the matter's."""


class LensingTerms(TwoPointTerms, Protocol):
    def off_centred(self, lenses: Galaxies) -> FloatArray:
        """The two terms, if no central lay at its halo's centre."""


class TwoPointModel(Protocol):
    """A statistic at some scales, before its tables are built."""

    @property
    def log_mass(self) -> FloatArray:
        """The halo bins that it needs. The galaxies come in the same, or in bins that run on beyond them."""

    def tabulate(self, weights: FloatArray) -> TwoPointTerms:
        """For `weights @ statistic`, where `weights` has shape (output, scale)."""


class PairModel(TwoPointModel, Protocol):
    def tabulate(self, weights: FloatArray) -> PairTerms: ...


class LensingModel(TwoPointModel, Protocol):
    def tabulate(self, weights: FloatArray) -> LensingTerms: ...


class Snapshot(NamedTuple):
    """A sample at its median redshift."""

    log_mass: FloatArray
    hosted: FloatArray  # (galaxies or satellites, halo bin): their density, as a mean over parameter sets
    xi: FloatArray  # of the first parameter set, as is the next
    uncalibrated_share: float | None  # of the galaxies, in haloes to which the theory is extrapolated


class Theory(Protocol):
    """Where a method takes `tracers`, they are one sample, or the two of a cross-correlation."""

    @property
    def cosmology(self) -> Cosmology: ...

    @property
    def settings(self) -> TheorySettings: ...

    @property
    def has_velocities(self) -> bool:
        """Whether it knows how galaxies move well enough for `multipoles`."""

    @property
    def volume(self) -> float:
        """That in which its haloes were counted. It is infinite if they are a formula's."""

    def with_sigma8(self, sigma8: float) -> "Theory": ...

    def haloes(self, z: float) -> HaloPopulation:
        """What an HOD's masses mean at this redshift."""

    def log_mass(self, tracer: Tracer) -> FloatArray:
        """The mass of each halo bin that `derived` needs."""

    def mean_haloes_per_cell(self, tracer: Tracer) -> tuple[FloatArray, FloatArray]:
        """The bins' masses, and the density of haloes in each, averaged over the tracer's volume."""

    def occupy(self, hods: Sequence[Hod], values: FloatArray, log_mass: FloatArray) -> list[Moments]:
        """The moments in each bin, for samples that share one batch of parameter sets."""

    def angular(self, theta_deg: FloatArray, tracers: Sequence[Tracer]) -> PairModel:
        """w(θ)."""

    def projected(self, rp: FloatArray, pi_max: float, tracers: Sequence[Tracer]) -> PairModel:
        """w_p(r_p)."""

    def multipoles(
        self, s_lo: FloatArray, s_hi: FloatArray, ells: IntArray, tracers: Sequence[Tracer]
    ) -> PairModel:
        """ξ_ℓ, as a mean over the volume of each shell in s. Each of the arrays has an entry for each scale.

        A shell whose ends are equal stands for ξ_ℓ at that s.
        """

    def lensing(self, rp: FloatArray, tracer: Tracer) -> LensingModel:
        """ΔΣ(r_p)."""

    def spatial(self, r: FloatArray, tracer: Tracer) -> PairModel:
        """ξ(r) in real space, at the tracer's median redshift. The galaxies come in just its halo bins."""

    def means(self, tracer: Tracer) -> Callable[[Galaxies], dict[str, FloatArray]]:
        """What gives all of `derived` but r0, which costs more than the rest."""

    def correlation_length(self, tracer: Tracer, galaxies: Galaxies) -> FloatArray: ...

    def check_holds(self, tracer: Tracer, galaxies: Galaxies) -> None:
        """Raise InputError if these galaxies live in haloes that it lacks."""

    def wave_covariance(
        self, terms: Sequence[TwoPointTerms], samples: Sequence[Sequence[Galaxies]]
    ) -> FloatArray:
        """The Gaussian sample variance in `volume` of all these tables' outputs, for one parameter set."""

    def derived(self, tracer: Tracer, galaxies: Galaxies) -> dict[str, FloatArray]:
        """n_g, bias, f_sat, log_m_eff and r0, for each parameter set."""

    def snapshot(self, tracer: Tracer, galaxies: Galaxies, r: FloatArray) -> Snapshot: ...


def pairs_within_haloes(first: Galaxies, second: Galaxies) -> Pairs:
    """The mean pairs that one halo holds between two samples, which may share galaxies or not.

    A halo has one central at most, so no pair has two. Haloes that can hold satellites of the rarer sample
    can hold those of the other, as with thresholds in mass, and in them the satellites are Poisson.
    """
    if first is second:
        return Pairs(*first.moments[2:])
    a, b = first.moments, second.moments
    hosts = [
        sample.hod.satellite_hosts(sample.values, sample.moments, sample.log_mass)
        for sample in (first, second)
    ]
    per_host = 1 / np.maximum(np.maximum(hosts[0], hosts[1]), 1e-300)
    satellite_pairs = a.satellites * b.satellites * per_host
    if first.hosts_kept is not None and second.hosts_kept is not None:  # a pair is lost only once
        satellite_pairs /= np.maximum(first.hosts_kept, second.hosts_kept)
    return Pairs(
        (a.centrals * b.satellites + b.centrals * a.satellites) * per_host / 2,
        satellite_pairs,
    )
