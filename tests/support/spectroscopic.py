"""A small redshift survey in two caps, with weights and its own randoms, and a job's measurement of it."""

import json

import numpy as np
from astropy.table import Table

from mpihod.config.schema import Job, validated
from mpihod.core.workers import Workers
from mpihod.pipeline.plan import cosmology_of, make_plan
from mpihod.pipeline.surveying import survey_of
from mpihod.statistics.measuring import measure_survey
from mpihod.statistics.plan import plan_counts
from mpihod.statistics.settings import DensitySettings

COSMOLOGY = {"omega_m": 0.3, "omega_b": 0.049, "h": 0.7, "sigma8": 0.8, "n_s": 0.96}
CLUSTERING = {
    "statistics": ["wp"],
    "rp": [2, 16],
    "pi_max": 30,
    "bins": 3,
    "patches": 6,
    "exact_randoms": True,
}
Z_BIN = [0.4, 0.6]
AREA_DEG2 = 4 * np.degrees(np.sin(np.radians(4))) * 2


def points(count, seed, clump=1):
    """Caps of 4° × 4° at RA 10° and 190°. The weight falls with redshift and rises to the north."""
    rng = np.random.default_rng(seed)
    x, y, z = np.repeat(rng.random((3, count // clump)), clump, axis=1)
    x, y, z = np.array([x, y, z]) + rng.normal(0, 1, (3, len(x))) * [[0.012], [0.024], [0.006]]
    x, y, z = x % 1, y % 1, z % 1
    table = Table(
        {"ra": 10 + 8 * x + 176 * (x >= 0.5), "dec": np.degrees(np.arcsin(y * np.sin(np.radians(4))))}
    )
    table["z"], table["w"] = (0.4 + 0.2 * z).round(4), ((1 + 0.2 * y) * (2 - z)).round(3)
    table["n"], table["m"] = rng.choice([1, 1, 2], len(x)), rng.uniform(10, 11.2, len(x)).round(1)
    return table


GALAXIES, RANDOMS = points(1200, 1, clump=3), points(12_000, 2)["ra", "dec", "z", "w"]
COLUMNS = {"z": "z", "log_mstar": "m", "weight": "w", "count_weight": "n"}


def job_table(folder, galaxies=GALAXIES, randoms=RANDOMS, *, job=None, ending="fits", **field):
    """A list of tables is saved as several files."""

    def saved(tables, stem):
        tables = tables if isinstance(tables, list) else [tables]
        for number, table in enumerate(tables):
            table.write(folder / f"{stem}{number}.{ending}", overwrite=True)
        return [str(folder / f"{stem}{number}.{ending}") for number in range(len(tables))]

    files = {"catalogue": saved(galaxies, "galaxies"), "randoms": saved(randoms, "randoms")}
    return {
        "units": "Msun/h,Mpc/h",
        "cosmology": COSMOLOGY,
        "fields": [files | {"columns": COLUMNS, "z_error": 0, "area_deg2": AREA_DEG2} | field],
        "samples": [{"name": "all", "z": Z_BIN}],
        "clustering": CLUSTERING,
        "model": {"fit": []},
    } | (job or {})


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(entry)}" for key, entry in value.items()) + "}"
    return "[" + ", ".join(map(as_toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


def surveyed(table):
    job = validated(Job, table, where="job")
    return job, *survey_of(make_plan(job), None, Workers())


def measured(table):
    """By sample."""
    job, survey, flags = surveyed(table)
    cosmology = cosmology_of(job)
    plan = plan_counts(survey, job.correlations, job.clustering, cosmology, job.seed)
    measurements, _ = measure_survey(
        plan, survey, flags, lambda _: job.clustering, lambda _: DensitySettings(), cosmology, job.seed
    )
    return {measurement.name: measurement for measurement in measurements}
