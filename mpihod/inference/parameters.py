"""The parameters of a fit by name: each tracer's HOD, the nuisances, and σ8."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mpihod.arrays import FloatArray, IntArray
from mpihod.errors import InputError
from mpihod.formulas import Formula
from mpihod.hod.base import Hod, Parameter
from mpihod.hod.settings import PriorSetting
from mpihod.inference.priors import Prior, make_prior, renamed, resolve_settings
from mpihod.inference.problem import FitSetup
from mpihod.inference.settings import SIGMA8
from mpihod.inference.threshold_links import Link, threshold_links
from mpihod.statistics.data_vector import BlockKey
from mpihod.statistics.registry import STATISTICS
from mpihod.survey.tracer import Tracer
from mpihod.theory.galaxies import CONTAMINATION, Galaxies


@dataclass(frozen=True)
class TracerParameters:
    """Where one tracer's parameters are among all of the fit's."""

    hod: Hod
    names_in_fit: Mapping[str, str]  # by the parameter's own name
    columns: IntArray  # of the HOD's
    nuisance: Mapping[str, int]


@dataclass(frozen=True)
class Parameters:
    prior: Prior
    tracers: Mapping[str, TracerParameters]
    links: tuple[Link, ...] = ()  # those of the prior

    def population(self, values: FloatArray, log_mass: FloatArray) -> dict[str, Galaxies]:
        """Each tracer's galaxies, for `values` of all parameters."""
        found = {}
        for series in self.sharing:
            first, hods = self.tracers[series[0]], [self.tracers[name].hod for name in series]
            own = values.take(first.columns, axis=1)
            for name, hod, moments in zip(
                series, hods, first.hod.moments_of_series(hods, own, log_mass), strict=True
            ):
                nuisance = {key: values[:, column] for key, column in self.tracers[name].nuisance.items()}
                found[name] = Galaxies(hod, own, log_mass, moments, nuisance)
        return found

    @cached_property
    def sharing(self) -> list[list[str]]:
        """The tracers, in groups that have one set of HOD parameters."""
        groups = defaultdict(list)
        for name, one in self.tracers.items():
            groups[tuple(one.columns.tolist())].append(name)
        return list(groups.values())

    def of_tracer(self, name: str) -> "Parameters":
        """The free parameters that one tracer depends on. `expand` gives nonsense for the others."""
        own = self.tracers[name]
        return Parameters(
            self.prior.of_some(self.prior.depended_on([*own.columns, *own.nuisance.values()])), {name: own}
        )


def fit_parameters(
    setup: FitSetup, tracers: Sequence[Tracer], blocks: Collection[BlockKey] = ()
) -> Parameters:
    """A parameter that not all tracers share is called name[tracer], after the first tracer that has it.

    A tracer has a statistic's nuisance parameters only if that is among the `blocks`.
    """
    hods = {tracer.name: setup.hod_of(tracer) for tracer in tracers}
    hod_suffixes = _suffixes({one.name: _hod_identity(setup, one, hods[one.name]) for one in tracers})
    series_suffixes = _suffixes({one.name: one.series for one in tracers})
    own_suffixes = _suffixes({one.name: one.name for one in tracers})
    nuisance_names = {name for statistic in STATISTICS.values() for name in statistic.nuisance}
    settings: dict[str, PriorSetting | Formula] = {}
    others: dict[str, PriorSetting] = {}
    stated: dict[
        str, tuple[str, PriorSetting]
    ] = {}  # the first tracer with a prior of its own, and that prior
    names_in_fit, orderings = {}, list[tuple[str, str]]()
    for name, hod in hods.items():
        unused = nuisance_names.difference(
            *(STATISTICS[key[0]].nuisance for key in blocks if name in key[1:])
        )
        given = {key: one for key, one in setup.priors_of(name).items() if key not in unused}
        nuisance = [Parameter(key, key, 0.0) for key in given if key in nuisance_names]
        own = {key: key + hod_suffixes[name] for key in hod.names} | {
            one.name: one.name + own_suffixes[name] for one in nuisance
        }
        for key, setting in resolve_settings([*hod.parameters, *nuisance], given).items():
            if key not in setup.options_of(name).priors:
                settings.setdefault(own[key], renamed(key, setting, own))
                continue
            other, its_setting = stated.setdefault(own[key], (name, setting))
            if its_setting != setting:
                raise InputError(
                    f"Samples {other!r} and {name!r} share {key}, but give it two priors. Keep one."
                )
            settings[own[key]] = renamed(key, setting, own)
        if contamination := setup.options_of(name).contamination:
            own[CONTAMINATION] = CONTAMINATION + series_suffixes[name]
            others.setdefault(own[CONTAMINATION], contamination)
        if SIGMA8 in setup.priors:
            own[SIGMA8], others[SIGMA8] = SIGMA8, setup.priors[SIGMA8]
        names_in_fit[name] = own
        orderings += [(own[smaller], own[larger]) for smaller, larger in hod.orderings]
    prior = make_prior(settings | others, list(dict.fromkeys(orderings)))
    found = {}
    for name, hod in hods.items():
        columns = {key: prior.names.index(in_fit) for key, in_fit in names_in_fit[name].items()}
        found[name] = TracerParameters(
            hod, names_in_fit[name], np.array([columns.pop(key) for key in hod.names]), columns
        )
    links = tuple(threshold_links(setup, tracers, hods))
    prior = replace(prior, links=_link_matrix(links, prior.names, names_in_fit))
    return Parameters(prior, found, links)


def _link_matrix(
    links: Sequence[Link], names: Sequence[str], names_in_fit: Mapping[str, Mapping[str, str]]
) -> FloatArray:
    matrix = np.zeros((len(names), len(links)))
    for number, (lower, higher, shape, sigma) in enumerate(links):
        for tracer, sign in ((lower, -1), (higher, 1)):
            matrix[names.index(names_in_fit[tracer][shape.parameter]), number] += sign / sigma
            if shape.reference:
                matrix[names.index(names_in_fit[tracer][shape.reference]), number] -= sign / sigma
    return matrix


def _hod_identity(setup: FitSetup, tracer: Tracer, hod: Hod) -> Hashable:
    """The same for tracers with one set of parameters: the two colours of a sample, or a series if it can."""
    options = setup.options_of(tracer.name)
    masses = None if hod.shares_parameters else (tracer.log_mstar_min, tracer.log_mstar_max)
    if options.colour:
        return options.hod, hod.names, tracer.z_range, masses, tracer.column_range
    return (options.hod, hod.names, tracer.series) if hod.shares_parameters else tracer.name


def _suffixes(identities: Mapping[str, Hashable]) -> dict[str, str]:
    first = {identity: name for name, identity in reversed(list(identities.items()))}
    return {name: f"[{first[identity]}]" * (len(first) > 1) for name, identity in identities.items()}
