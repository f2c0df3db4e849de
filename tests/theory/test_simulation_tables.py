"""A simulation's predictions, against brute force on its own haloes and on halotools' galaxies in them."""

from dataclasses import replace

import numpy as np
import pytest
import small_box
from astropy.table import Table
from scipy.linalg import block_diag
from small_box import COSMOLOGY, EDGES, KEYS, PI_MAX, REDSHIFT, SIZE

import mpihod
from mpihod.core.errors import InputError
from mpihod.hod.base import Moments
from mpihod.hod.registry import make_hod
from mpihod.hod.settings import CustomHod
from mpihod.hod.subsample import of_colour
from mpihod.likelihood.settings import ModelSettings
from mpihod.mocks.population import nfw_offsets
from mpihod.mocks.simulation import BoxPopulator
from mpihod.statistics.window import published_window
from mpihod.survey.nz import RedshiftDistribution
from mpihod.survey.tracer import Tracer
from mpihod.theory.analytic import nfw
from mpihod.theory.nuisances import NUISANCES
from mpihod.theory.operators import surface_density_per_length
from mpihod.theory.projection import PairDistribution
from mpihod.theory.protocol import Galaxies
from mpihod.theory.simulation.grid import Grid, gauss_rule
from mpihod.theory.simulation.haloes import read_halo_box
from mpihod.theory.simulation.settings import HaloCatalogueSettings
from mpihod.theory.simulation.tabulation import Needs, Tabulation
from mpihod.theory.simulation.waves import Field, WaveNoise

TRACER, LO, HI = Tracer(name="s", z=REDSHIFT), EDGES[:-1], EDGES[1:]
WINDOW = published_window(np.sqrt(LO * HI), LO, HI)
HOD = {"log_m_min": 12.7, "sigma_log_m": 0.25, "log_m0": 12.5, "log_m1": 12.8, "alpha": 1.0}


@pytest.fixture(scope="module")
def tabulation(tmp_path_factory):
    folder, haloes, rng = (
        tmp_path_factory.mktemp("box"),
        small_box.halo_table(count=4800),
        np.random.default_rng(1),
    )
    haloes.write(folder / "haloes.fits")
    hosts = haloes[rng.choice(len(haloes), 12_000, p=haloes["mass"] / haloes["mass"].sum())]
    particles = np.transpose([hosts[axis] for axis in "xyz"]) + nfw_offsets(
        np.ones(len(hosts)), hosts["c"], rng
    )
    Table(particles % SIZE, names=list("xyz")).write(folder / "particles.fits")
    settings = HaloCatalogueSettings(
        file=folder / "haloes.fits",
        particles={"file": folder / "particles.fits"},
        columns={"concentration": "c"},
        long_waves=False,
        **KEYS,
    )
    return Tabulation(settings, COSMOLOGY, ModelSettings(theory="simulation"), Needs(10, PI_MAX, 10, True))


@pytest.fixture(scope="module")
def theory(tabulation):
    return tabulation.in_this_process()


@pytest.fixture(scope="module")
def box(tabulation):
    return read_halo_box(tabulation.settings, tabulation.in_box, to_fit=True)


@pytest.fixture(scope="module")
def tables(theory):
    """w_p, and then ξ₀ and ξ₂."""
    shells = np.tile(LO, 2), np.tile(HI, 2), np.repeat([0, 2], len(LO))
    rp, width = gauss_rule(LO, HI, 64)  # so many follow even the box's noise, which a fit's window smooths
    annuli = block_diag(*(2 * rp * width / (HI**2 - LO**2)[:, np.newaxis]))
    return (
        theory.projected(rp.ravel(), PI_MAX, [TRACER]).tabulate(annuli),
        theory.multipoles(*shells, [TRACER]).tabulate(np.eye(2 * len(LO))),
    )


def predicted(tables, *galaxies):
    return np.hstack([np.add(*terms(galaxies)) for terms in tables])


def measured(*points):
    pairs = small_box.separations(*points)
    return np.append(small_box.projected(*pairs), small_box.multipoles(*pairs))


def galaxies_of(theory, hod=None, values=HOD, spans=None, **given):
    hod = hod or make_hod("zheng07", theory.in_box)
    values = np.atleast_2d(hod.values_from(values, "test"))
    nuisance = {
        key.spanning(np.array((spans or {}).get(key.name, given[key.name]))): np.full(
            len(values), given[key.name]
        )
        for key in NUISANCES
        if key.name in given
    }
    return Galaxies.of(hod, values, theory.log_mass(TRACER), nuisance)


def half_the_centrals(theory, a_cen):
    galaxies = galaxies_of(theory, a_cen=a_cen)
    none = np.zeros_like(galaxies.moments.centrals)
    return galaxies._replace(moments=Moments(none + 0.5, none, none, none))


def seen(box):
    return np.column_stack([box.positions[:, :2], box.seen_depth])


def test_full_assembly_bias_picks_the_haloes_on_one_side_of_the_median(theory, tables, box):
    above, below = (half_the_centrals(theory, a_cen) for a_cen in (1.0, -1.0))
    points = seen(box)[box.is_above_median], seen(box)[~box.is_above_median]
    assert abs(len(points[0]) - len(points[1])) <= 1
    # Shells cut through the cells, so the inner multipoles have some noise of their own.
    for model, truth in [
        (predicted(tables, above)[0], measured(points[0])),
        (predicted(tables, above, below)[0], measured(*points)),
    ]:
        assert model[:4] == pytest.approx(truth[:4], rel=0.03, abs=0.3)
        assert model[[6, 7, 11]] == pytest.approx(truth[[6, 7, 11]], rel=0.03, abs=0.02)
    assert predicted(tables, above)[0, 1] > 4 * predicted(tables, below)[0, 1]


def test_the_one_halo_term_is_the_sum_of_each_haloes_own_profile(theory, box):
    r, galaxies = np.array([0.05, 0.12, 0.3]), galaxies_of(theory)
    (one_halo,), _ = theory.spatial(r, TRACER).tabulate(np.eye(3))([galaxies])
    (centrals,), (rate,) = galaxies.hod.central_and_rate(galaxies.values, box.log_mass)
    profile = r, box.radius[:, np.newaxis], box.concentration[:, np.newaxis]
    pairs = 2 * (centrals * rate) @ nfw.density(*profile) + (centrals * rate**2) @ nfw.self_convolution(
        *profile
    )
    assert one_halo == pytest.approx(pairs * SIZE**3 / np.sum(centrals * (1 + rate)) ** 2, rel=0.005)
    n_g = theory.derived(TRACER, galaxies)["n_g"]
    assert n_g == pytest.approx(np.sum(centrals * (1 + rate)) / SIZE**3, rel=0.002)


def test_it_is_the_mean_of_halotools_galaxies_and_each_bias_matters(theory, tables, box):
    given = {"a_cen": 0.9, "a_sat": -0.7, "alpha_c": 0.6, "alpha_s": 0.6, "satellite_concentration": -0.4}
    galaxies, rng = galaxies_of(theory, spans={"alpha_s": (0.5, 1.2)}, **given), np.random.default_rng(0)
    populate = BoxPopulator(box, theory.in_box)
    drawn = (populate(galaxies.hod, galaxies.values[0], given, rng) for _ in range(24))
    boxes = [measured(np.transpose([table[axis] for axis in ("x", "y", "z_seen")])) for table in drawn]
    mean, noise = np.mean(boxes, axis=0), np.std(boxes, axis=0) / np.sqrt(len(boxes))

    def sigmas(galaxies):
        return np.abs(predicted(tables, galaxies)[0] - mean) / np.hypot(noise, 0.01 * mean)

    assert sigmas(galaxies).max() < 3
    for key in galaxies.nuisance:
        neutral = {other: values for other, values in galaxies.nuisance.items() if other != key}
        assert sigmas(galaxies._replace(nuisance=neutral)).max() > 3, key.name


def test_red_and_blue_add_up_to_their_parent_and_rows_are_independent(theory, tables):
    parent = make_hod("zheng07", theory.in_box)
    values = HOD | {
        "f_red_cen": 0.3,
        "slope_red_cen": 2.0,
        "f_red_sat": [0.7, 0.4, 0.5],
        "slope_red_sat": 0.5,
    }
    red, blue = (
        galaxies_of(theory, of_colour(parent, colour), values, a_cen=0.5) for colour in ("red", "blue")
    )
    whole = galaxies_of(theory, a_cen=0.5)
    share = (theory.derived(TRACER, red)["n_g"] / theory.derived(TRACER, whole)["n_g"])[:, np.newaxis]
    cross = predicted(tables, red, blue)
    total = share**2 * predicted(tables, red) + (1 - share) ** 2 * predicted(tables, blue)
    assert total + 2 * share * (1 - share) * cross == pytest.approx(
        predicted(tables, whole).repeat(3, 0), rel=2e-3
    )
    assert np.array_equal(predicted(tables, red.of_rows(slice(1, 2)), blue.of_rows(slice(1, 2))), cross[1:2])


def test_decorated_components_give_what_a_cen_and_a_sat_do(theory, tables):
    def components(prefix):
        names = {
            kind: f"halotools.empirical_models:{prefix}Zheng07{kind[:3].title()}s"
            for kind in ("centrals", "satellites")
        }
        return make_hod(CustomHod(**names, mass_definition="200m"), theory.in_box, has_secondary=True)

    values = {"logMmin": 12.7, "sigma_logM": 0.3, "logM0": 12.4, "logM1": 13.0}
    strengths = {
        "mean_occupation_centrals_assembias_param1": 0.7,
        "mean_occupation_satellites_assembias_param1": -0.4,
    }
    decorated = predicted(tables, galaxies_of(theory, components("Assembias"), values | strengths))
    assert decorated == pytest.approx(
        predicted(tables, galaxies_of(theory, components(""), values, a_cen=0.7, a_sat=-0.4))
    )
    hearin15 = make_hod("hearin15", theory.in_box, 10.9, has_secondary=True)
    without = dict.fromkeys(strengths, 0.0)
    with_bias, plain = (
        predicted(tables, galaxies_of(theory, hearin15, given))[0, 2] for given in ({}, without)
    )
    assert with_bias > 1.2 * plain
    off_median = CustomHod(**dict(components("Assembias").settings) | {"options": {"split": 0.8}})
    with pytest.raises(InputError, match="only at the median"):
        _ = make_hod(off_median, theory.in_box, has_secondary=True).names


def test_lensing_is_the_excess_of_particles_around_the_galaxies(theory, tabulation, box):
    particles = np.transpose([*Table.read(tabulation.settings.particles.file).columns.values()]).astype(float)
    terms = theory.lensing(WINDOW.nodes, TRACER).tabulate(WINDOW.average[0, :2])
    lo, hi, rng = LO[:2, np.newaxis], HI[:2, np.newaxis], np.random.default_rng(0)

    def excess(lenses):
        """Each particle's part in Σ(<r_p) − Σ(r_p), as a mean over the area of each bin."""
        flat = [points * [1, 1, 0] for points in (lenses, particles)]
        apart, _, at_random = small_box.separations(*flat, reach=hi.max())
        parts = 2 * np.log(hi / apart.clip(lo, hi)) - ((lo <= apart) & (apart < hi))
        per_length = np.sum(parts / (np.pi * (hi**2 - lo**2)), axis=1) / at_random
        return per_length * surface_density_per_length(COSMOLOGY)

    centrals = half_the_centrals(theory, 1.0)
    upper = box.is_above_median
    assert np.add(*terms([centrals]))[0] == pytest.approx(excess(box.positions[upper]), rel=0.03)
    none = np.zeros_like(centrals.moments.centrals)
    satellites = centrals._replace(moments=Moments(none, none + 1, none, none), nuisance={})
    hosts = np.arange(len(upper)).repeat(4)
    orbiting = (box.positions[hosts] + nfw_offsets(box.radius[hosts], box.concentration[hosts], rng)) % SIZE
    assert np.add(*terms([satellites]))[0] == pytest.approx(excess(orbiting), rel=0.03)
    assert terms.off_centred(centrals).sum(axis=0)[0, 0] < np.add(*terms([centrals]))[0, 0]


def test_each_projection_of_a_power_law_is_the_analytic_one():
    grid, theta_deg, nz = Grid(1.0), np.geomspace(0.01, 1, 5), RedshiftDistribution.flat(0.3, 0.33)
    shells = 3 / 1.2 * np.diff(grid.radii**1.2) / np.diff(grid.radii**3)  # the means of r^−1.8
    xi = grid.shares_in_shells @ shells
    assert np.tensordot(grid.projected(EDGES, 1e4), xi) == pytest.approx(3.679 * EDGES**-0.8, rel=0.006)
    r_edges = np.geomspace(1e-3, 1e3, 1200)
    for projection in ("exact", "limber"):
        pairs = PairDistribution.of(nz, None, COSMOLOGY, projection)
        w = (
            pairs.operator(theta_deg, r_edges, redshift_space=False).monopole
            @ (r_edges[1:] * r_edges[:-1]) ** -0.9
        )
        assert np.tensordot(grid.angular(theta_deg, pairs), xi) == pytest.approx(
            w, rel=0.01 if projection == "exact" else 0.03
        )


def test_the_long_waves_add_about_the_variance_of_those_below_the_fundamental(theory):
    galaxies, r = [galaxies_of(theory)], np.array([3.0])
    without, with_waves = (
        np.add(*replace(theory, long_waves=is_on).spatial(r, TRACER).tabulate(np.eye(1))(galaxies))
        for is_on in (False, True)
    )
    k, width = gauss_rule(0, (3 / 4 / np.pi) ** (1 / 3) * 2 * np.pi / SIZE, 32)
    variance = width * k**2 @ COSMOLOGY.power(k, REDSHIFT) / (2 * np.pi**2)
    hosted = sum(galaxies[0].moments[:2])[0] * theory.census.haloes_per_cell
    bias = np.average(theory.in_box.bias(galaxies[0].log_mass), weights=hosted)
    assert (with_waves - without).item() == pytest.approx(bias**2 * variance, rel=0.2)


def test_the_waves_of_unclustered_haloes_give_the_poisson_scatter_of_their_pairs(theory, tables):
    density, size = theory.census.haloes_per_cell, 2000.0
    noise = WaveNoise(theory.in_box, theory.census.log_mass, density, size)
    field = Field(0.0, np.full(len(density), 1 / density.sum()), 0 * density, False)
    modes = noise.transformed(tables[0].in_box)
    pairs = (density.sum() * size**3) ** 2 / 2 * np.pi * np.diff(EDGES**2) * 2 * PI_MAX / size**3
    variance = modes**2 @ noise.between([field] * 2, [field] * 2)
    assert np.sqrt(variance) == pytest.approx(2 * PI_MAX / np.sqrt(pairs), rel=0.06)


def test_a_prediction_is_the_same_in_either_units_and_refuses_haloes_that_are_missing(tabulation):
    h, keys = COSMOLOGY.h, KEYS | {"file": tabulation.settings.file}

    def predict(units, scale, **changed):
        masses = {
            name: value + np.log10(scale) * name.startswith("log_m")
            for name, value in (HOD | changed).items()
        }
        lengths = {"r": EDGES * scale, "rp": EDGES * scale, "pi_max": PI_MAX * scale, "s": EDGES * scale}
        return mpihod.predict(
            replace(COSMOLOGY, units=units),
            masses,
            z=REDSHIFT,
            theory="simulation",
            halo_catalogue=keys,
            **lengths,
        )

    with_h, without_h = predict("Msun/h,Mpc/h", 1), predict("Msun,Mpc", 1 / h)
    for name, power in {"xi": 0, "xi2": 0, "bias": 0, "wp": 1, "r0": 1, "n_g": -3}.items():
        assert getattr(without_h, name) * h**power == pytest.approx(getattr(with_h, name), rel=2e-3)
    with pytest.raises(InputError, match=r"puts \d+% of its galaxies in haloes below log M = 12.20"):
        predict("Msun/h,Mpc/h", 1, log_m_min=12.3)


def test_tabcorrs_tables_give_its_own_predictions(shared_data):
    tabcorr, models = pytest.importorskip("tabcorr"), pytest.importorskip("halotools.empirical_models")
    paths = [shared_data.parent / "reference" / "bolshoi" / f"bolplanck_{name}.hdf5" for name in ("wp", "ds")]
    keys = KEYS | {"box_size": 250, "mass_definition": "vir", "redshift": 0.0, "long_waves": False}
    model = ModelSettings(theory="simulation", mass_definition="vir")
    theory = Tabulation(
        HaloCatalogueSettings(tables=paths, **keys), COSMOLOGY, model, Needs()
    ).in_this_process()
    wp, delta_sigma = map(tabcorr.TabCorr.read, paths)
    edges, peer = wp.tpcf_args[0], models.PrebuiltHodModelFactory("zheng07", redshift=0.0)
    window = published_window(np.sqrt(edges[1:] * edges[:-1]), edges[:-1], edges[1:])
    names = {
        kind: f"halotools.empirical_models:Zheng07{kind[:3].title()}s" for kind in ("centrals", "satellites")
    }
    hod = make_hod(CustomHod(**names), theory.in_box)
    projected = theory.projected(window.nodes, 40, [TRACER]).tabulate(window.average[0])
    lensing = theory.lensing(window.nodes, TRACER).tabulate(window.average[0])
    for threshold in (-19, -20, -21):
        peer.param_dict.update(models.PrebuiltHodModelFactory("zheng07", threshold=threshold).param_dict)
        galaxies = galaxies_of(theory, hod, {name: peer.param_dict[name] for name in hod.names})
        n_g, expected = wp.predict(peer, n_gauss_prim=100)
        assert theory.means(TRACER)(galaxies)["n_g"] == pytest.approx(n_g, rel=1e-3)
        assert predicted([projected], galaxies)[0] == pytest.approx(expected, rel=1e-3)
        expected = delta_sigma.predict(peer, n_gauss_prim=100)[1] / 1e12
        assert predicted([lensing], galaxies)[0] == pytest.approx(expected, rel=1e-3)
