"""Mock surveys like those of one fit, which go through the same measurement and the same likelihood."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import cast

import numpy as np

from mpihod.core.arrays import FloatArray, random_stream
from mpihod.core.errors import InputError
from mpihod.cosmology.universe import HaloPopulation
from mpihod.hod.base import Hod
from mpihod.hod.subsample import Subsample
from mpihod.io.catalogue import Catalogue
from mpihod.io.cuts import Cut
from mpihod.likelihood.problem import FitProblem, FitSetup
from mpihod.likelihood.settings import ModelSettings
from mpihod.mocks.population import MockPopulation, NestedOccupation
from mpihod.mocks.survey import MockSurvey, draw_catalogue, fits_one_mock
from mpihod.mocks.wide_fields import boxes_of, part_of
from mpihod.sampling.fit import HodFit
from mpihod.statistics.data_vector import DataVector
from mpihod.statistics.kinds.abundance import effective_volume
from mpihod.statistics.measuring import measure_survey
from mpihod.statistics.plan import plan_counts
from mpihod.statistics.settings import ClusteringSettings, DensitySettings
from mpihod.survey.footprint import Footprint
from mpihod.survey.randoms.own import (
    FileBalance,
    RandomsFootprint,
    after_cuts,
    cuts_of_field,
    cuts_of_sample,
    footprint_of,
    for_mocks,
)
from mpihod.survey.samples import Survey, SurveyField, make_survey
from mpihod.survey.settings import Box, FieldSettings
from mpihod.survey.tracer import ColumnRange, Selection, Tracer
from mpihod.theory.nuisances import REDSHIFT_ERRORS, Contamination, Sigma8
from mpihod.theory.protocol import Galaxies

Truths = Mapping[str, Mapping[str, float]]  # the parameters of each sample

_REACH_SIGMAS = 4  # galaxies scatter into a redshift bin from this far


@lru_cache(maxsize=128)
def _footprint(
    settings: FieldSettings, cuts: tuple[tuple[Cut, ...], ...], balance: FileBalance | None
) -> Footprint:
    footprint = footprint_of(settings, sum(cuts, ()))
    if balance and isinstance(footprint, RandomsFootprint):
        footprint = footprint.balanced(balance, by_thinning=True)
    for in_turn in cuts:
        footprint = after_cuts(settings, footprint, in_turn)
    return for_mocks(footprint)


@lru_cache(maxsize=16)
def _parts(
    footprint: Footprint, haloes: HaloPopulation, z_range: tuple[float, float], redshift_space: bool
) -> list[tuple[Box, Footprint]]:
    boxes = boxes_of(footprint, partial(fits_one_mock, haloes, z_range, redshift_space))
    return [(box, footprint if box == footprint.bounds else part_of(footprint, box)) for box in boxes]


@dataclass(frozen=True)
class MockField:
    """A field, and typical galaxies of it. Each mock galaxy takes the weight and redshift error of one."""

    settings: FieldSettings
    weight: FloatArray
    z_error: FloatArray  # over 1 + z
    objects_per_deg2: float = 0.0  # of the real sample
    completeness: float = 1.0  # of its mocks
    random_cuts: tuple[tuple[Cut, ...], ...] = ()  # of the real field, then of the real sample
    balance: FileBalance | None = None  # of the real field's files of randoms

    @property
    def footprint(self) -> Footprint:
        return _footprint(self.settings, self.random_cuts, self.balance)


@dataclass(frozen=True)
class MockRecipe:
    """For one sample, the thresholds or bins of one series, or the two colours of one sample."""

    setup: FitSetup  # with the model that mocks realise: see `as_mocks_realise`
    selections: tuple[Selection, ...]
    fields: tuple[MockField, ...]
    clustering: ClusteringSettings
    z: float  # of the haloes
    seed: int
    crosses: tuple[tuple[str, ...], ...] = ()
    completeness: float | None = None

    @property
    def z_range(self) -> tuple[float, float]:
        """Before redshift errors."""
        first = self.selections[0]
        if first.nz:
            return first.nz.quantile(1e-3), first.nz.quantile(1 - 1e-3)
        assert first.z
        lo, hi = first.z
        reach = _REACH_SIGMAS * max(float(np.quantile(field.z_error, 0.9)) for field in self.fields)
        return max(lo - reach * (1 + lo), 0), hi + reach * (1 + hi)

    @cached_property
    def tracers(self) -> dict[str, Tracer]:
        """As the mocks' truth has them."""
        return {
            selection.name: Tracer(
                name=selection.name,
                series=selection.series,
                z=self.z,
                z_is_given=True,
                log_mstar_min=selection.log_mstar_min,
                log_mstar_max=selection.log_mstar_max,
                column_range=selection.column_range,
            )
            for selection in self.selections
        }

    @cached_property
    def hods(self) -> dict[str, Hod]:
        return {name: self.setup.hod_of(tracer) for name, tracer in self.tracers.items()}

    def population(self, values: Truths) -> MockPopulation:
        """The parent galaxies of all the samples, with one HOD for each threshold."""
        by_threshold: dict[float | None, tuple[Hod, FloatArray]] = {}
        for name, hod in self.hods.items():
            parent = hod.parent if isinstance(hod, Subsample) else hod
            row = np.array([values[name][key] for key in parent.names])
            parents = [parent]
            if len(self.hods) > 1 and parent.log_mstar_max is not None and parent.shares_parameters:
                parents = [
                    replace(parent, log_mstar_min=edge, log_mstar_max=None)
                    for edge in (parent.log_mstar_min, parent.log_mstar_max)
                ]
            for step in parents:
                other, other_row = by_threshold.setdefault(step.log_mstar_min, (step, row))
                if (
                    type(other) is not type(step)
                    or not np.array_equal(row, other_row)
                    or (step.log_mstar_max and len(by_threshold) > 1)
                ):
                    raise self._cannot_hold_together()
        if len({(selection.z, selection.fields) for selection in self.selections}) > 1 or (
            None in by_threshold and len(by_threshold) > 1
        ):
            raise self._cannot_hold_together()
        hods, rows = zip(
            *(by_threshold[key] for key in sorted(by_threshold, key=lambda key: key or 0)), strict=True
        )
        first = self.selections[0]
        contamination = values[first.name].get(Contamination.name, 0)
        redshift_space = self.setup.model.redshift_space
        return MockPopulation(
            hods, rows, self.z_range, first.nz, contamination=contamination, redshift_space=redshift_space
        )

    def _cannot_hold_together(self) -> InputError:
        return InputError(
            f"Mocks cannot hold {' and '.join(map(repr, self.hods))} together. They can hold the "
            'thresholds of one redshift bin, its mass bins with hod = "leauthaud11", or its two colours. '
            "Fit these one by one."
        )

    def truths(self, values: Truths) -> dict[str, dict[str, float]]:
        """Each sample's parameters, and all that follows from them."""
        theory, by_sample = self.setup.analytic, {}
        for name, hod in self.hods.items():
            row = np.array([[values[name][key] for key in hod.names]])
            derived = theory.derived(
                self.tracers[name], Galaxies.of(hod, row, theory.model(self.z).log_mass)
            ) | hod.extra_quantities(row)
            by_sample[name] = dict(values[name]) | {key: float(column[0]) for key, column in derived.items()}
        return by_sample

    def _parts_of(self, field: MockField) -> list[tuple[Box, Footprint]]:
        haloes = next(iter(self.hods.values())).haloes
        footprint = cast(Hashable, field.footprint)  # by identity
        return _parts(footprint, haloes, self.z_range, self.setup.model.redshift_space)

    @property
    def parts(self) -> int:
        """How many fields a mock has, once the wide ones are cut up."""
        return sum(len(self._parts_of(field)) for field in self.fields)

    def draw(self, values: Truths, stream: str) -> Survey:
        """A mock of every field."""
        parent, inputs = self.population(values), []
        for field in self.fields:
            population, whole = replace(parent, completeness=field.completeness), field.footprint
            rng = random_stream(self.seed, stream, field.settings.name)
            for number, (box, footprint) in enumerate(self._parts_of(field), start=1):
                if footprint is whole:
                    settings, galaxies = field.settings, draw_catalogue(population, whole, 0, rng)
                else:
                    settings = _of_part(field.settings, number, footprint.area_deg2 / whole.area_deg2)
                    volume = MockSurvey(population.haloes, self.z_range, box, population.redshift_space)
                    galaxies = volume.draw(population, whole, rng)
                observed = self._with_subsamples(_observed(galaxies, field, rng), values, rng)
                inputs.append((settings, footprint, observed))
        selections = [
            replace(
                selection,
                fields=(),  # the recipe has no others
                cuts=(Cut(column=f"in {selection.name}", min=0.5),)
                * isinstance(self.hods[selection.name], Subsample),
            )
            for selection in self.selections
        ]
        return make_survey(selections, inputs, truncated_nz=self.clustering.nz == "truncated")

    def _with_subsamples(self, galaxies: Catalogue, values: Truths, rng: np.random.Generator) -> Catalogue:
        """A column for each colour or duty cycle. The colours share their lot, so no galaxy is in both."""
        extra, lot = dict(galaxies.extra), rng.random(len(galaxies))
        edges = sorted({end for hod in self.hods.values() for end in hod.limits if end is not None})
        for name, hod in self.hods.items():
            if isinstance(hod, Subsample):
                row = np.array([values[name][key] for key in hod.names])
                shares = hod.shares_by_mass(row, extra["log_m_halo"], galaxies.log_mstar, edges)
                share = np.where(extra["is_central"] > 0, *shares)
                extra[f"in {name}"] = 1.0 * ((1 - lot if hod.colour == "blue" else lot) < share)
        return replace(galaxies, extra=extra)

    def measure(self, values: Truths, stream: str, like: DataVector | None = None) -> FitProblem:
        """Draw a mock, with randoms of its own, and measure it. With `like`, a kernel has that bandwidth."""
        survey, cosmology, settings = self.draw(values, stream), self.setup.cosmology, self.clustering
        bandwidths = {
            block.tracers: block.curve.bandwidth_dex for block in (like.blocks if like else ()) if block.curve
        }
        widest = settings.model_copy(
            update={"bandwidth_dex": max(bandwidths.values(), default=settings.bandwidth_dex)}
        )
        plan = plan_counts(
            survey, [*((name,) for name in self.tracers), *self.crosses], widest, cosmology, self.seed, stream
        )

        def settings_of(names: tuple[str, ...]) -> ClusteringSettings:
            return settings.model_copy(
                update={"bandwidth_dex": bandwidths.get(names, settings.bandwidth_dex)}
            )

        density = DensitySettings(completeness=self.completeness)
        return FitProblem.of(
            self.setup,
            *measure_survey(plan, survey, {}, settings_of, lambda _: density, cosmology, self.seed),
        )

    def without_resampling(self) -> "MockRecipe":
        """For the values alone."""
        return replace(
            self,
            clustering=self.clustering.model_copy(update={"errors": "poisson", "patches": self.parts}),
        )


def as_mocks_realise(model: ModelSettings) -> ModelSettings:
    """Lognormal haloes have the model's abundance, bias and velocities, at one z, and no exclusion."""
    return model.model_copy(update={"two_halo": "linear", "evolution": False})


def _of_part(field: FieldSettings, number: int, share: float) -> FieldSettings:
    n_randoms = field.n_randoms and round(share * field.n_randoms)
    return field.model_copy(update={"name": f"{field.name}, part {number}", "n_randoms": n_randoms})


def _observed(galaxies: Catalogue, field: MockField, rng: np.random.Generator) -> Catalogue:
    like, z_exact = rng.integers(len(field.weight), size=len(galaxies)), np.asarray(galaxies.z)
    z = z_exact + field.z_error[like] * (1 + z_exact) * rng.standard_normal(len(galaxies))
    return replace(galaxies, z=z, z_error=field.z_error[like] * (1 + np.abs(z)), weight=field.weight[like])


_TYPICAL_GALAXIES = 2000
_NO_SELECTION = {"cuts": (), "magnitude_limit": None, "remove_stars": None, "pdfs": None}
_DRAWS_TO_TRY = 200
_LEAST_SHARE = 0.8  # of the survey's galaxies that an HOD must supply, for mocks can only be thinned
_EMPTY = 1e-12


def check_mocks_can_hold(column_ranges: Mapping[str, ColumnRange | None]) -> None:
    """Given those of one fit's samples, by name."""
    if len(set(column_ranges.values())) > 1:
        first, *_ = filter(None, column_ranges.values())
        raise InputError(
            f"Mocks cannot hold {' and '.join(map(repr, column_ranges))} together: they are cut on "
            f"{first.column!r}, which mock galaxies do not have. Fit them one by one, without model.joint, "
            "[[joint]] or [[cross]]."
        )


def matched_recipe(
    survey: Survey, problem: FitProblem, fit: HodFit, clustering: ClusteringSettings, seed: int
) -> tuple[MockRecipe, Truths]:
    """Mocks of the best fit or, if they cannot realise that, of the nearest draw that they can."""
    setup, names = problem.setup, list(problem.tracers)
    if published := [name for name in names if name not in survey.selections]:
        raise InputError(f"Mocks cannot hold the published {published[0]!r}. Take it out of the joint fit.")
    for name in (name for name, tracer in problem.tracers.items() if tracer.falling_density):
        raise InputError(
            f"Mocks have an even density, so they cannot match {name!r}, which has falling_density. Remove "
            "that key and narrow its `z`, or do without mocks."
        )
    check_mocks_can_hold({name: tracer.column_range for name, tracer in problem.tracers.items()})
    # A given n(z) stands for the whole selection in redshift.
    selections = tuple(
        replace(selection, cuts=(), column_range=None, z=None if selection.nz else selection.z)
        for selection in map(survey.selections.__getitem__, names)
    )
    lowest = _lowest(selections)
    exact_nz = {nuisance.name: nuisance.neutral for nuisance in REDSHIFT_ERRORS}  # as a mock's is
    options = {
        name: setup.options_of(name).model_copy(
            update={"fit_n_g": setup.fits_density(tracer), "priors": setup.options_of(name).priors | exact_nz}
        )
        for name, tracer in problem.tracers.items()
    }
    priors = {name: setting for name, setting in setup.priors.items() if name != Sigma8.name}
    recipe = MockRecipe(
        setup=FitSetup(setup.cosmology, as_mocks_realise(setup.model), priors, options, setup.parameters),
        selections=selections,
        fields=tuple(_mock_field(field, survey.selections[lowest]) for field in survey.fields_of(lowest)),
        clustering=clustering,
        z=problem.tracers[lowest].z or 0,
        seed=seed,
        crosses=tuple(
            dict.fromkeys(
                block.tracers for block in problem.data.blocks if block.tracers[1:] and block.is_counted
            )
        ),
    )
    spreads = [
        ((posterior.draws[name] - posterior.best[name]) / posterior.draws[name].std()) ** 2
        for posterior in fit.samples
        for name in posterior.parameters
        if np.ptp(posterior.draws[name]) > 0
    ]
    nearest = (_draw(fit, row) for row in np.argsort(np.sum(spreads, axis=0)))
    values = _first_nested(
        recipe,
        _dense_enough(recipe, [{posterior.name: posterior.best for posterior in fit.samples}, *nearest]),
    )
    if recipe.parts > clustering.patches:
        raise InputError(
            f"Mocks of {lowest!r} are drawn in {recipe.parts} parts, as its field is so wide, and each part "
            f"needs patches of its own. Set this in [clustering]:\npatches = {2 * recipe.parts}"
        )
    return _thinned(recipe, values), values


def from_posterior(recipe: MockRecipe, fit: HodFit, rng: np.random.Generator) -> tuple[MockRecipe, Truths]:
    """Where n_g was not fitted, the draw says nothing of the number of galaxies, and so is thinned anew."""
    draws = (_draw(fit, row) for row in rng.permutation(len(fit.samples[0].draws["n_g"])))
    if recipe.setup.options_of(_lowest(recipe.selections)).fit_n_g:
        return recipe, _first_nested(recipe, draws)
    values = _first_nested(recipe, _dense_enough(recipe, draws))
    return _thinned(recipe, values), values


def _lowest(selections: Sequence[Selection]) -> str:
    return min(selections, key=lambda selection: selection.log_mstar_min or 0).name


def _draw(fit: HodFit, row: int) -> Truths:
    return {
        sample.name: {name: float(column[row]) for name, column in sample.draws.items()}
        for sample in fit.samples
    }


def _objects_per_deg2(recipe: MockRecipe, candidates: Sequence[Truths]) -> FloatArray:
    """In the lowest sample of an unthinned mock, for each candidate."""
    first, lowest, cosmology = recipe.selections[0], _lowest(recipe.selections), recipe.setup.cosmology
    volume = (
        effective_volume(first.nz, 1, cosmology)
        if first.nz
        else cosmology.shell_volume(*(first.z or recipe.z_range), 1)
    )
    return volume * np.array(
        [
            candidate[lowest]["n_g"] / (1 - candidate[lowest].get(Contamination.name, 0))
            for candidate in candidates
        ]
    )


def _areas_deg2(recipe: MockRecipe) -> list[float]:
    return [field.footprint.area_deg2 for field in recipe.fields]


def _dense_enough(recipe: MockRecipe, candidates: Iterable[Truths]) -> list[Truths]:
    listed, areas = list(candidates), _areas_deg2(recipe)
    wanted = np.array([field.objects_per_deg2 for field in recipe.fields])
    shares = np.minimum(_objects_per_deg2(recipe, listed)[:, np.newaxis], wanted) @ areas / (wanted @ areas)
    if shares.max() < _LEAST_SHARE:
        raise InputError(
            f"Mocks cannot match {_lowest(recipe.selections)!r}: its fitted HODs hold at most "
            f"{shares.max():.0%} of its galaxies. Check its n_g, or give its completeness."
        )
    return [values for values, share in zip(listed, shares, strict=True) if share >= _LEAST_SHARE]


def _thinned(recipe: MockRecipe, values: Truths) -> MockRecipe:
    """To each field's own number of galaxies. The mocks' fits know that completeness."""
    (unthinned,) = _objects_per_deg2(recipe, [values])
    kept = np.clip([field.objects_per_deg2 / unthinned for field in recipe.fields], _EMPTY, 1).tolist()
    fields = tuple(
        replace(field, completeness=share_kept) for field, share_kept in zip(recipe.fields, kept, strict=True)
    )
    return replace(recipe, fields=fields, completeness=float(np.average(kept, None, _areas_deg2(recipe))))


def _first_nested(recipe: MockRecipe, candidates: Iterable[Truths]) -> Truths:
    model = recipe.setup.analytic.model(recipe.z)
    for values in islice(candidates, _DRAWS_TO_TRY):
        population = recipe.population(values)
        try:
            NestedOccupation.of(population, model.log_mass, model.haloes_per_cell)
        except InputError:
            continue
        return values
    raise InputError(
        f"Mocks cannot nest the thresholds of {_lowest(recipe.selections)!r}: in the fit, a "
        'higher one has more centrals or satellites than a lower. Use hod = "leauthaud11", or joint = false.'
    )


def _mock_field(field: SurveyField, selection: Selection) -> MockField:
    catalogue, members = field.catalogue, field.members[selection.name]
    if field.of_samples and len(members.index) < _TYPICAL_GALAXIES:  # too few are in the share of all parts
        catalogue, members = field.of_samples[selection.name]
        field = replace(field, catalogue=catalogue)
    settings = field.settings.model_copy(update=_NO_SELECTION)
    cuts = (cuts_of_field(field.settings), cuts_of_sample(selection))
    objects_per_deg2 = field.sums[selection.name].objects / field.footprints[selection.name].area_deg2
    if not len(members.index):
        return MockField(
            settings, np.ones(1), np.zeros(1), objects_per_deg2, random_cuts=cuts, balance=field.balance
        )
    in_bin = members.weight / catalogue.weight[members.index]
    chosen = random_stream(0, "typical galaxies").choice(
        members.index, _TYPICAL_GALAXIES, p=in_bin / in_bin.sum()
    )
    weight = catalogue.weight[chosen]
    return MockField(
        settings,
        weight / weight.mean(),
        field.relative_z_error[chosen],
        objects_per_deg2,
        random_cuts=cuts,
        balance=field.balance,
    )
