"""Fixtures: a small measured job, and fits of it."""

from dataclasses import replace

import pytest
from tiny_job import write_job

import mpihod
from mpihod.config.reading import read_job
from mpihod.likelihood.problem import FitProblem, FitSetup
from mpihod.likelihood.settings import SampleFitSettings
from mpihod.parallel.world import World
from mpihod.pipeline.plan import cosmology_of
from mpihod.pipeline.running import run_stages
from mpihod.statistics.data_vector import DataVector, Measurement


@pytest.fixture(scope="session")
def measured(tmp_path_factory):
    """A small job, and the measurements of its two thresholds."""
    folder = tmp_path_factory.mktemp("measured")
    assert run_stages(write_job(folder), folder / "out", "measure", World()) == 0
    job, measurements = read_job(folder / "job.toml"), mpihod.open_results(folder / "out").measurements
    return job, [measurements[one.name] for one in job.all_samples[:2]]


@pytest.fixture(scope="session")
def problem_of(measured):
    """The fit of the first `samples` of those measurements, with other priors, options or model keys."""
    job, measurements = measured

    def build(samples=1, order=1, priors=None, options=None, **model):
        setup = FitSetup(
            cosmology_of(job),
            job.model.model_copy(update=model),
            job.priors if priors is None else priors,
            {one.name: SampleFitSettings(**options or {}) for one in measurements},
        )
        own = measurements[:samples]
        return FitProblem.of(setup, [relabelled(*pair) for pair in zip(own[::order], own, strict=True)])

    return build


def relabelled(measurement, like):
    blocks = tuple(replace(block, tracers=(like.name,)) for block in measurement.data.blocks)
    tracer = replace(measurement.tracer, name=like.name, log_mstar_min=like.tracer.log_mstar_min)
    return Measurement(tracer, DataVector(blocks), {})
