import logging
import os
import shutil

import pytest
from local_cluster import Cluster, running_cluster
from tiny_job import FLAT_PRIORS, ONE_SAMPLE, USE_OWN_HOD, run, write_job

from mpihod.parallel.world import World
from mpihod.pipeline.running import run_stages


@pytest.fixture(autouse=True)
def log_reaches_caplog(monkeypatch):
    logger = logging.getLogger("mpihod")
    monkeypatch.setattr(logger, "propagate", True)
    monkeypatch.setattr(logger, "handlers", [])


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    return write_job(tmp_path_factory.mktemp("tiny") / "it's a $(job); `x`")


@pytest.fixture(scope="session")
def serial(job, tmp_path_factory):
    """The folder of an undisturbed run, which tests only read."""
    folder = tmp_path_factory.mktemp("serial")
    assert run_stages(job, folder, "fit", World()) == 0
    return folder


@pytest.fixture
def finished(serial, tmp_path):
    return shutil.copytree(serial, tmp_path / "out")


@pytest.fixture(scope="session")
def serial_own_hod(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    job = write_job(folder, ONE_SAMPLE | FLAT_PRIORS | USE_OWN_HOD)
    assert run_stages(job, folder / "out", "fit", World()) == 0
    return folder / "out"


@pytest.fixture(scope="session")
def cluster_state(tmp_path_factory):
    if not os.environ.get("MPIHOD_TEST_CLUSTER"):
        pytest.skip("needs root, the packages that .ci/run installs, and MPIHOD_TEST_CLUSTER=1")
    with running_cluster(tmp_path_factory.mktemp("slurm") / "state", tmp_path_factory.getbasetemp()) as state:
        yield state


@pytest.fixture
def cluster(cluster_state, tmp_path):
    cluster = Cluster(cluster_state, tmp_path)
    yield cluster
    print(cluster.log)
    if cluster.jobs:
        cluster.call("scancel", *cluster.jobs, check=False)


@pytest.fixture(params=["mpich", "openmpi"])
def run_with_each_mpi(request):
    return run if request.param == "mpich" else request.getfixturevalue("cluster").run_with_open_mpi
