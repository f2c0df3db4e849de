"""The `predict` command."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from mpihod.config.reading import read_job
from mpihod.config.samples import luminosities_above
from mpihod.config.schema import Job
from mpihod.config.unused import unused_mass_threshold
from mpihod.core.arrays import random_stream
from mpihod.core.errors import InputError
from mpihod.core.files import write_whole
from mpihod.cosmology.universe import check_ingredients
from mpihod.hod.base import Hod
from mpihod.hod.registry import make_hod
from mpihod.likelihood.simulation import predicting_model
from mpihod.pipeline.outputs import in_the_way, supersede
from mpihod.pipeline.plan import haloes_of, setup_of
from mpihod.survey.nz import RedshiftDistribution, read_nz
from mpihod.survey.tracer import Tracer
from mpihod.theory.analytic.halo_model import HaloModel
from mpihod.theory.nuisances import hod_with_nuisances
from mpihod.theory.prediction import Model
from mpihod.theory.simulation.haloes import read_halo_box


def write_prediction(job_file: Path, folder: Path) -> Path:
    path = folder / "prediction.json"
    if os.path.lexists(path) and not _is_prediction(path):
        raise in_the_way(folder, [path.name])
    content = predict_job(read_job(job_file), job_file)
    text = json.dumps(content, indent=1, default=np.ndarray.tolist) + "\n"
    if path.exists() and path.read_text() != text:
        supersede(folder, [path.name])
    write_whole(path, text)
    return path


def predict_job(job: Job, job_file: Path, *, simulate: bool = True) -> dict[str, Any]:
    """Without `simulate`, a halo catalogue is only read."""
    settings = job.predict
    if settings is None:
        raise InputError(
            f"{job_file} has no [predict] table. Add one with z, parameters, and r, rp or theta_deg."
        )
    nz, setup = None, setup_of(job, ())
    if settings.theta_deg and settings.z_range:
        nz = RedshiftDistribution.flat(*settings.z_range)
    elif settings.theta_deg and settings.nz:
        nz = read_nz(settings.nz)
    try:
        check_ingredients(haloes := haloes_of(job, settings.z))
        tracer = Tracer(name="predict", nz=nz, z=settings.z, z_is_given=True)
        luminosities = luminosities_above(settings.threshold, haloes.cosmology.h)
        hod = make_hod(
            job.model.hod,
            haloes,
            settings.log_mstar_min,
            luminosities=luminosities,
            has_secondary=setup.is_simulated,
        )
        for key in unused_mass_threshold("predict", settings.log_mstar_min, hod):
            raise InputError(str(key))
        r, theta_deg, rp, s = map(np.array, (settings.r, settings.theta_deg, settings.rp, settings.s))
        model = Model(setup.analytic, tracer, hod, r, theta_deg, rp, settings.pi_max, s)
        if setup.is_simulated:
            model = predicting_model(setup, job.simulations[0], model, settings.parameters)
        prediction = model(settings.parameters).as_dict()
    except InputError as error:
        raise InputError(f"{job_file}: {error}") from None
    content = {"units": job.units, "z": settings.z, "parameters": settings.parameters} | prediction
    if settings.pi_max:
        content["pi_max"] = settings.pi_max
    if setup.is_simulated:
        return content
    if job.halo_catalogue and simulate:
        content["simulation"] = _simulated(job, hod_with_nuisances(hod, settings.parameters), nz)
    elif job.halo_catalogue:
        read_halo_box(job.simulations[0], haloes)
    return content


def _is_prediction(path: Path) -> bool:
    try:
        return {"units", "z", "parameters", "n_g", "bias", "f_sat"} <= set(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def _simulated(job: Job, hod: Hod, nz: RedshiftDistribution | None) -> dict[str, Any]:
    """The mean over `draws` populations of the job's halo catalogue."""
    from mpihod.mocks.simulation import simulated_correlation

    assert job.predict
    model = HaloModel(hod.haloes, job.model.two_halo, job.model.refine)
    given = {name: value for name, value in job.predict.parameters.items() if name in hod.names}
    values = np.tile(hod.values_from(given, "parameters"), (job.simulations[0].draws, 1))
    box = read_halo_box(job.simulations[0], hod.haloes)
    simulated = simulated_correlation(box, hod, values, model, random_stream(job.seed, "simulation"))
    content = {"r_edges": simulated.r_edges} | {
        key: getattr(simulated, key).mean(axis=0) for key in ("n_g", "xi", "analytic_xi")
    }
    if nz:
        projection = model.projection(np.array(job.predict.theta_deg), nz, job.model.projection)
        content["w"] = projection @ simulated.xi_on_shells.mean(axis=0)
    return content
