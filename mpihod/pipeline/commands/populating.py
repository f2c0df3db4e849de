"""The `populate` command: galaxy catalogues in a simulation's box, for draws from each fit's posterior."""

import io
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from mpihod.core.arrays import random_stream
from mpihod.core.errors import InputError
from mpihod.core.files import file_stem, write_whole
from mpihod.cosmology.universe import HaloPopulation
from mpihod.mocks.simulation import BoxPopulator
from mpihod.parallel.store import POPULATED, Store
from mpihod.parallel.world import World, with_progress
from mpihod.pipeline import running
from mpihod.pipeline.fitting import FitOutcome, fit_samples
from mpihod.pipeline.measuring import stored_problem
from mpihod.pipeline.outputs import Outputs
from mpihod.pipeline.plan import FitTask
from mpihod.theory.simulation.haloes import read_halo_box
from mpihod.theory.simulation.limits import haloes_in_box


def run_population(job_file: Path, folder: Path, world: World) -> int:
    """Fits first, if that is not yet done. Returns the exit status."""
    plan, store = running.stored_plan(job_file, folder, world), Store(folder)
    job = plan.job
    if not (job.simulations and job.simulations[0].file and plan.fits):
        raise InputError(
            f"{job_file} has nothing to populate. That takes an HOD fit, and a [halo_catalogue] with a "
            "`file`."
        )
    box, outputs = job.simulations[0], Outputs(store)

    @lru_cache(maxsize=1)
    def populator(haloes: HaloPopulation) -> BoxPopulator:
        return BoxPopulator(read_halo_box(box, haloes, to_fit=True), haloes)

    def populate(work: tuple[FitTask, str, int]) -> None:
        fit, name, draw = work
        problem = stored_problem(plan, store, fit.samples, fit.correlations, fit.model)
        (posterior,) = (of for of in store.load(fit.task, FitOutcome).fit.samples if of.name == name)
        hod = problem.setup.hod_of(problem.tracers[name])
        haloes = haloes_in_box(box, problem.setup.cosmology, fit.model) if fit.simulation else hod.haloes
        named = {
            key: float(draws[draw % len(draws)])
            for key, draws in posterior.draws.items()
            if np.isfinite(draws).all()
        }
        rng = random_stream(job.seed, POPULATED, name, draw)
        galaxies = populator(haloes)(hod, np.array([named[key] for key in hod.names]), named, rng)
        about = {"units": job.units, "redshift": haloes.z, "box_size": populator(haloes).box_size} | named
        galaxies.meta = {f"HIERARCH {key}": value for key, value in about.items()}
        galaxies.write(content := io.BytesIO(), format="fits")
        write_whole(folder / _file(name, draw), content.getvalue())

    def begin() -> None:
        with store.writing_outputs():
            if store.note(POPULATED) != key:
                outputs.set_aside(f"{POPULATED}/")
                store.write_note(POPULATED, key)
            outputs.reserve(files)

    def finish() -> None:
        with store.writing_outputs():
            outputs.record(files)
        print(f"Wrote {len(files)} catalogues of galaxies to {folder / POPULATED}")

    with ExitStack() as locks:
        plan = running.measure(plan, store, world, locks)
        fits = tuple(fit for fit in plan.fits if not fit.variant)
        if status := max(fit_samples(replace(plan, fits=fits, simple_fits={}), store, world), default=0):
            return status
        work = [
            (fit, sample.name, draw) for fit in fits for sample in fit.samples for draw in range(box.draws)
        ]
        files, key = [_file(name, draw) for _, name, draw in work], " ".join(fit.task.key for fit in fits)
        world.from_root(begin)
        with_progress(world, "Populating haloes", populate, work)
        world.from_root(finish)
    return 0


def _file(sample: str, draw: int) -> str:
    return f"{POPULATED}/{file_stem(sample)}_{draw + 1}.fits"
