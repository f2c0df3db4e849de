"""Files in the layout of release 0.1, and where each of their numbers is found once they are opened."""

import itertools
import json
import re
from collections.abc import Mapping
from urllib.parse import unquote

import h5py
import numpy as np

_MEASURED, _POSTERIOR = r"^(measurements/[^/]+)/", r"^((?:fits|variants/[^/]+)/\d+/samples/\d+)/"
_W = r"\1/data/blocks/0/"
# The first pattern that matches gives the path through the opened objects. The rest kept their names.
_MOVED = {
    _MEASURED + r"(n_g_is_lower_limit|log_mstar_median|mstar_mean)$": r"\1/tracer/\2",
    _MEASURED + r"n_g_is_counted$": r"\1/data/blocks/1/is_counted",
    _MEASURED + r"theta_(lo|hi)_deg$": _W + r"scales_\2",
    _MEASURED + r"w_of_errors$": _W + "values_of_errors",
    _MEASURED + r"poisson_err$": _W + "shot_noise",
    _MEASURED + r"dd$": _W + "pairs",
    _MEASURED + r"(independent_samples|curve/.*)$": _W + r"\2",
    _MEASURED + r"window/theta_deg$": r"\1/window/nodes",
    _MEASURED + r"realisations/of_patches$": r"\1/realisations/patches",
    _MEASURED + r"(fields/\d+)/w$": r"\1/\2/values",
    _POSTERIOR + r"curves/theta_deg$": r"\1/blocks/wtheta/curves/scales",
    _POSTERIOR + r"curves/w(_lo|_hi|)$": r"\1/blocks/wtheta/curves/total\2",
    _POSTERIOR + r"(fitted|integral_constraint|curves/.*)$": r"\1/blocks/wtheta/\2",
}


def leaves(group, prefix=""):
    """Every attribute and dataset, by its path."""
    for name, member in itertools.chain(group.attrs.items(), group.items()):
        if isinstance(member, h5py.Group):
            yield from leaves(member, f"{prefix}{name}/")
        else:
            yield prefix + name, member[...] if isinstance(member, h5py.Dataset) else member


def reached(results, path):
    if match := re.match(r"measurements/([^/]+)/realisations/density", path):
        measured = results.measurements[unquote(match[1])]
        counted = measured["abundance"].realisations
        return counted.values[:, 0] / measured.n_g if counted else results.relative_densities[measured.name]
    found, pattern = results, next((one for one in _MOVED if re.match(one, path)), None)
    for step in map(unquote, (re.sub(pattern, _MOVED[pattern], path) if pattern else path).split("/")):
        if isinstance(found, Mapping):
            found = found[step]
        else:
            found = found[int(step)] if step.isdigit() else getattr(found, step)
    return found > 0 if path.endswith("of_patches") else found


def check_whole(path, results):
    """Returns how many attributes and datasets there are."""
    with h5py.File(path) as file:
        stored = dict(leaves(file))
    for name, value in stored.items():
        if name.endswith(("realisations/density", "n_g_err")):  # stored times n_g, and squared
            np.testing.assert_allclose(reached(results, name), value, rtol=1e-15, err_msg=name)
        else:
            np.testing.assert_array_equal(reached(results, name), value, err_msg=name, strict=True)
    return len(stored)


def write_group(group, members):
    for name, value in members.items() if isinstance(members, dict) else enumerate(members):
        name = str(name).replace("/", "%2F")
        if isinstance(value, np.ndarray):
            group[name] = value
        elif isinstance(value, dict | list | tuple):
            write_group(group.create_group(name, track_order=True), value)
        elif value is not None:
            group.attrs[name] = value


def old_measurement(measured):
    """Today's measurement, with just what release 0.1 kept of it."""
    block, abundance, tracer = measured["wtheta"], measured["abundance"], measured.tracer
    old = {
        "name": measured.name,
        "theta_deg": block.scales,
        "theta_lo_deg": block.scales_lo,
        "theta_hi_deg": block.scales_hi,
        "w": block.values,
        "covariance": block.covariance,
        "window": {
            "theta_deg": block.window.nodes,
            "average": block.window.average,
            "constraint": block.window.constraint,
        },
        "independent_samples": block.independent_samples,
        "w_of_errors": block.values_of_errors,
        "nz": {"z": tracer.nz.z, "density": tracer.nz.density},
        "z": tracer.z,
        "n_g": measured.n_g,
        "n_g_err": measured.n_g_err,
        "n_g_is_counted": abundance.is_counted,
        "n_g_is_lower_limit": tracer.n_g_is_lower_limit,
        "n_galaxies": tracer.n_galaxies,
        "log_mstar_median": tracer.log_mstar_median,
        "mstar_mean": tracer.mstar_mean,
        "dd": block.pairs,
        "poisson_err": block.shot_noise,
        "curve": block.curve and vars(block.curve),
        "fields": [
            {
                "name": part.name,
                "n_galaxies": part.n_galaxies,
                "w": part.values,
                "counts": _old_counts(part.counts),
            }
            for part in block.fields
        ],
        "flags": dict(measured.flags),
    }
    if own := block.realisations:
        density = (
            abundance.realisations.values[:, 0] / measured.n_g
            if abundance.is_counted
            else np.linspace(0.9, 1.1, len(own.values))
        )
        old["realisations"] = {
            "w": own.values,
            "density": density,
            "jackknife": own.jackknife,
            "of_patches": own.patches > 0,
        }
    return old


def _old_counts(counts):
    names = ("patch_pairs", "dd", "dr", "rr", "galaxy_sums", "random_sums")
    return {name: getattr(counts, name) for name in names} | {
        "bootstraps": counts.bootstraps and vars(counts.bootstraps)
    }


def write_format_1(path, measurements, job):
    """Around these measurements go fits and a field of random numbers. The first two are fitted jointly."""
    rng, names = np.random.default_rng(0), [one.name for one in measurements]

    def arrays(keys, *shape):
        return {key: rng.random(shape) for key in keys.split()}

    def numbers(keys):
        return {key: rng.random() for key in keys.split()}

    def posterior(measured):
        return {
            "name": measured.name,
            "parameters": ["log_m_min", "alpha"],
            "labels": {"alpha": r"\alpha"},
            "draws": arrays("log_m_min alpha contamination n_g", 9),
            "best": numbers("log_m_min alpha contamination n_g"),
            "w_model": rng.random(len(measured.w)),
            "fitted": np.arange(len(measured.w)) > 0,
            "integral_constraint": rng.random(),
            "curves": arrays("theta_deg w w_lo w_hi one_halo two_halo", 7),
            "occupation": arrays("log_mass centrals satellites log_mass_constrained", 2),
        } | arrays("r xi", 4)

    def fit(joined):
        free = [f"log_m_min[{one.name}]" for one in joined] if joined[1:] else ["log_m_min"]
        return (
            {"samples": [posterior(one) for one in joined], "free": [*free, "contamination"]}
            | arrays("prior_lower prior_upper chain log_posterior", len(free) + 1)
            | numbers("chi2 ess r_hat")
            | {"dof": 3, "likelihood_calls": 99, "converged": False, "flags": {"unconverged": "Go on."}}
        )

    def simple_fit():
        return (
            {"estimates": {"r0": [*rng.random(3), np.inf]}, "dof": 2, "flags": {"upper limit": "Weak."}}
            | {"fitted": np.ones(len(measurements[0].w), bool), "w_model": rng.random(len(measurements[0].w))}
            | numbers("chi2 significance integral_constraint")
            | arrays("theta_deg w", 5)
        )

    field = {
        "name": "field",
        "area_deg2": 1.0,
        "n_selected": 3,
        "removed": {"masked": 2, "by a cut": 1},
        "n_randoms": 30,
        "patches": 2,
        "galaxies": arrays("ra_deg dec_deg patch", 3),
        "catalogue_rows": np.arange(3),
        "members": {names[0]: arrays("index weight", 2)},
        "randoms": arrays("ra_deg dec_deg patch", 30),
        "masses": arrays("z log_mstar log_mstar_limiting", 3) | {"limit": arrays("z log_mstar", 2)},
    }
    members = {
        "format_version": 1,
        "units": "Msun,Mpc",
        "job": json.dumps(job),
        "versions": {"mpihod": "0.1.1"},
        "samples": names,
        "fields": [field],
        "measurements": {one.name: old_measurement(one) for one in measurements},
        "fits": [fit(measurements[:2]), *(fit([one]) for one in measurements[2:])],
        "variants": {"two_halo = tinker05": [fit(measurements[:2])]},
        "simple_fits": {names[0]: {"power_law": simple_fit(), "linear_bias": simple_fit()}},
        "simulations": {names[0]: arrays("r_edges xi analytic_xi n_g w", 2, 3)},
        "truths": {names[0]: numbers("bias")},
        "missing": {"fit other": "not done yet"},
    }
    with h5py.File(path, "w", track_order=True) as file:
        write_group(file, members)
