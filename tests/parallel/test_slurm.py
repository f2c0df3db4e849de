"""The scripts in slurm/, on a real cluster."""

import sys

import pytest
from local_cluster import SCRIPTS
from tiny_job import contents, wait_for

from mpihod.parallel.world import World
from mpihod.pipeline.running import run_stages


def test_an_array_on_two_nodes_gives_the_serial_result(cluster, job, serial):
    """test_manual_commands.py runs the check and the report too."""
    out = cluster.folder / "out $HOME; 'x'"
    python = cluster.stand_in(f'case $3 in check) echo 3;; report) ;; *) exec "{sys.executable}" "$@";; esac')
    options = "--mem-per-cpu=100", "--spread-job"
    variables = {"MPIHOD_PYTHON": python, "MEASURE_RANKS": "2", "REPORT_RANKS": "2"}
    jobs = cluster.submit(SCRIPTS / "submit-array", job, out.name, *options, **variables)
    assert len(jobs) == 4, "the test cluster's arrays hold two tasks, so three samples need two"
    assert cluster.finish(jobs[-1]) == ("COMPLETED", 0, 0)
    assert len(list(out.glob("tasks/fit-*.h5"))) == 3 and run_stages(job, out, "fit", World()) == 0
    assert contents(out) == contents(serial)
    assert cluster.show(jobs[0])["NodeList"] == cluster.show(jobs[-1])["NodeList"] == "node[1-2]"
    fits = f"{jobs[1]}_0", f"{jobs[1]}_1", f"{jobs[2]}_0"
    assert {cluster.show(fit)["NodeList"] for fit in fits} == {"node1", "node2"}, "a node has two CPUs"


@pytest.mark.parametrize(("failing", "reported"), [("fit", True), ("measure", False)])
def test_the_report_follows_a_failed_fit_but_not_a_failed_measurement(cluster, failing, reported):
    python = cluster.stand_in(f'case $3 in check) echo 1;; {failing}) exit 1;; *) touch "$3";; esac')
    variables = {"MPIHOD_PYTHON": python, "MEASURE_RANKS": "1", "REPORT_RANKS": "1"}
    jobs = cluster.submit(SCRIPTS / "submit-array", "job.toml", "out", "--mem-per-cpu=100", **variables)
    assert cluster.finish(jobs[-1])[0] == ("COMPLETED" if reported else "CANCELLED")
    assert (cluster.folder / "report").exists() == reported
    assert "Requeueing" not in cluster.log


@pytest.mark.parametrize(("options", "requeued"), [(["--batch", "--signal=USR1"], True), ([], False)])
def test_the_time_warning_requeues_and_scancel_does_not(cluster, options, requeued):
    python = cluster.stand_in(
        "trap 'exit 1' USR1 TERM; touch begun$SLURM_PROCID; while :; do sleep 0.1; done"
    )
    number = cluster.sbatch("run", MPIHOD_PYTHON=python)
    wait_for(lambda: len(list(cluster.folder.glob("begun*"))) == 2, every_s=0.1)
    cluster.call("scancel", *options, number)
    if requeued:
        wait_for(lambda: cluster.show(number)["Restarts"] == "1", every_s=0.3)
    else:
        state, _, restarts = cluster.finish(number)
        assert (state, restarts) == ("CANCELLED", 0)


@pytest.mark.parametrize("script", ["mpihod.sbatch", "timed.sbatch"])
def test_memory_may_be_asked_for_by_the_node(cluster, script):
    assert "to start at" in cluster.call("sbatch", "--test-only", "--mem=100", SCRIPTS / script).stderr


def test_srun_with_the_wrong_mpi_stops_with_advice(cluster, job):
    command = ("srun", "-K", "--ntasks=2", "--mpi=none", sys.executable, "-m", "mpihod", "run", job)
    done = cluster.call(*command, check=False)
    assert done.returncode == 2
    assert done.stderr.count("--mpi=pmi2") == 1
    assert not (cluster.folder / "results").exists()
