"""From a survey and its fit to the recipe for mocks like it: their HOD, and how they are thinned."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from mpihod.arrays import FloatArray, random_stream
from mpihod.errors import InputError
from mpihod.inference.fit import HodFit
from mpihod.inference.problem import FitProblem, FitSetup
from mpihod.inference.settings import SIGMA8
from mpihod.mocks.occupation import NestedOccupation
from mpihod.mocks.recipe import MockField, MockRecipe, Truths, as_mocks_realise
from mpihod.statistics.abundance import effective_volume
from mpihod.statistics.settings import ClusteringSettings
from mpihod.survey.random_cuts import cuts_of_field, cuts_of_sample
from mpihod.survey.samples import Survey, SurveyField
from mpihod.survey.tracer import ColumnRange, Selection
from mpihod.theory.galaxies import CONTAMINATION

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
    check_mocks_can_hold({name: one.column_range for name, one in problem.tracers.items()})
    # A given n(z) stands for the whole selection in redshift.
    selections = tuple(
        replace(one, cuts=(), column_range=None, z=None if one.nz else one.z)
        for one in map(survey.selections.__getitem__, names)
    )
    lowest = _lowest(selections)
    options = {
        name: setup.options_of(name).model_copy(update={"fit_n_g": setup.fits_density(tracer)})
        for name, tracer in problem.tracers.items()
    }
    priors = {name: setting for name, setting in setup.priors.items() if name != SIGMA8}
    recipe = MockRecipe(
        setup=FitSetup(setup.cosmology, as_mocks_realise(setup.model), priors, options),
        selections=selections,
        fields=tuple(_mock_field(one, survey.selections[lowest]) for one in survey.fields_of(lowest)),
        clustering=clustering,
        z=problem.tracers[lowest].z or 0,
        seed=seed,
        crosses=tuple(
            dict.fromkeys(block.tracers for block in problem.data.blocks if len(block.tracers) > 1)
        ),
    )
    spreads = [
        ((one.draws[name] - one.best[name]) / one.draws[name].std()) ** 2
        for one in fit.samples
        for name in one.parameters
        if np.ptp(one.draws[name]) > 0
    ]
    nearest = (_draw(fit, row) for row in np.argsort(np.sum(spreads, axis=0)))
    values = _first_nested(
        recipe, _dense_enough(recipe, [{one.name: one.best for one in fit.samples}, *nearest])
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
    return min(selections, key=lambda one: one.log_mstar_min or 0).name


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
        [one[lowest]["n_g"] / (1 - one[lowest].get(CONTAMINATION, 0)) for one in candidates]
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
    fields = tuple(replace(field, completeness=own) for field, own in zip(recipe.fields, kept, strict=True))
    return replace(recipe, fields=fields, completeness=float(np.average(kept, None, _areas_deg2(recipe))))


def _first_nested(recipe: MockRecipe, candidates: Iterable[Truths]) -> Truths:
    model = recipe.setup.theory.model(recipe.z)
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
    settings, cuts = (
        field.settings.model_copy(update=_NO_SELECTION),
        (cuts_of_field(field.settings), cuts_of_sample(selection)),
    )
    objects_per_deg2 = field.sums[selection.name].objects / field.footprints[selection.name].area_deg2
    if not len(members.index):
        return MockField(settings, np.ones(1), np.zeros(1), objects_per_deg2, random_cuts=cuts)
    in_bin = members.weight / catalogue.weight[members.index]
    chosen = random_stream(0, "typical galaxies").choice(
        members.index, _TYPICAL_GALAXIES, p=in_bin / in_bin.sum()
    )
    weight = catalogue.weight[chosen]
    return MockField(
        settings, weight / weight.mean(), field.relative_z_error[chosen], objects_per_deg2, random_cuts=cuts
    )
