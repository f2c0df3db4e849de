import pytest
from tiny_job import write_job

import mpihod
from mpihod.job.reading import read_job
from mpihod.pipeline.running import run_stages
from mpihod.pipeline.world import World


@pytest.fixture(scope="session")
def measured(tmp_path_factory):
    """A small job, and the measurements of its two thresholds."""
    folder = tmp_path_factory.mktemp("measured")
    assert run_stages(write_job(folder), folder / "out", "measure", World()) == 0
    job, measurements = read_job(folder / "job.toml"), mpihod.open_results(folder / "out").measurements
    return job, [measurements[one.name] for one in job.all_samples[:2]]
