"""Any number of ranks gives the serial result, and a fault on one ends them all."""

import json
import re

import numpy as np
import pytest
from astropy.table import Table
from tiny_job import (
    FLAT_PRIORS,
    ONE_SAMPLE,
    POOLED,
    TABLES,
    USE_OWN_HOD,
    contents,
    run,
    write_job,
)

import mpihod
from mpihod.parallel.world import World
from mpihod.pipeline.running import run_stages

EXERCISE = """
import json, os, sys, time
import numpy as np
from mpihod.core.errors import InputError
from mpihod.core.workers import distribute
from mpihod.parallel.launch import join_world

def proportional_mb():
    return next(int(row.split()[1]) for row in open("/proc/self/smaps_rollup") if row[:4] == "Pss:") / 1024

def on_each_rank(function):
    return world.map(lambda _: function(), range(world.size))

def refuse_seven(number):
    if number == 7:
        raise InputError("seven")

def who(context, item):
    return [context, item, os.getpid()]

world, found = join_world(), {}
found["squares"] = [world.map(lambda n: n * n, range(count)) for count in (0, 2, 50)]
try:
    world.map(refuse_seven, range(20))
except InputError as error:
    found["refusals"] = on_each_rank(lambda: str(error))
found["groups"] = world.map_in_groups(lambda _, ranks: distribute(ranks, who, range(9)), "ab", str.upper)
before = sum(on_each_rank(proportional_mb))
shared = world.from_root(lambda: {"points": np.ones(25_000_000)}, large=True)
found["sums"] = on_each_rank(lambda: shared["points"].sum())
found["growth_mb"] = sum(on_each_rank(proportional_mb)) - before
if world.rank == 0:
    open(sys.argv[1], "w").write(json.dumps(found))
"""

RAISE_ON_ONE_RANK = """
import sys, time
from mpihod import cli

def work(number):
    return 1 / 0 if number == 1 else time.sleep(3600)

cli._dispatch = lambda options, world: world.map(work, range(3))
sys.exit(cli.main(["run", "job.toml"]))
"""

NOTE_FIRST_FITS = """
import os, sys
from mpihod import cli
from mpihod.sampling import optimise

def noted(likelihood, fit=optimise.first_fit):
    print("first fit on rank", os.environ["PMI_RANK"], flush=True)
    return fit(likelihood)

optimise.first_fit = noted
sys.exit(cli.main(sys.argv[1:]))
"""


def test_eight_ranks_share_tasks_faults_and_memory(run_with_each_mpi, tmp_path):
    status, output = run_with_each_mpi(tmp_path / "found.json", ranks=8, program=("-c", EXERCISE))
    assert status == 0, output
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["squares"] == [[n * n for n in range(count)] for count in (0, 2, 50)]
    assert found["refusals"] == ["seven"] * 8
    for context, ranks in zip("AB", found["groups"], strict=True):
        assert [reply[:2] for reply in ranks] == [[context, item] for item in range(9)]
    assert len({pid for ranks in found["groups"] for _, _, pid in ranks}) == 8
    assert found["sums"] == [25e6] * 8
    assert 150 < found["growth_mb"] < 380, "the array has 190 MB"


def test_more_ranks_than_fits_agree_with_one(job, serial, tmp_path):
    """test_nodes.py does so with Open MPI."""
    west = mpihod.open_results(serial).measurements["west"]
    assert np.any(west.fields[0].counts.galaxy_sums[:, 0] == 0), "some patches are empty"
    status, output = run("fit", job, "--out", tmp_path, ranks=4)
    assert status == 0, output
    assert contents(tmp_path) == contents(serial)


def test_own_components_give_the_posterior_of_the_model_they_imitate(serial_own_hod, tmp_path):
    assert run_stages(write_job(tmp_path, ONE_SAMPLE | FLAT_PRIORS), tmp_path / "out", "fit", World()) == 0
    (built_in,), (own,) = (
        Table.read(folder / "summary.ecsv") for folder in (tmp_path / "out", serial_own_hod)
    )
    for name in ("log_m_min", "log_m1", "bias", "f_sat"):
        sigma = (built_in[f"{name}_hi"] - built_in[f"{name}_lo"]) / 2
        # Four times the scatter of the difference of two chains' medians.
        allowed = 4 * 1.25 * sigma * np.sqrt(1 / built_in["ess"] + 1 / own["ess"])
        assert own[name] == pytest.approx(built_in[name], abs=allowed)
    # The best fit maximises the likelihood. Under Student's t, χ² is not stationary there.
    first, second = (
        -2 * mpihod.open_results(folder).fits[0].fitted_data.log_likelihood
        for folder in (tmp_path / "out", serial_own_hod)
    )
    assert first == pytest.approx(second, abs=0.05)


def test_the_pool_gives_the_serial_result(serial_own_hod, tmp_path):
    job = write_job(tmp_path, ONE_SAMPLE | FLAT_PRIORS | USE_OWN_HOD | POOLED)
    # With two ensembles, only the pool gives the third rank enough calls to leave its mark.
    status, output = run("fit", job, "--out", tmp_path / "out", ranks=3, FAULT="none on rank 2")
    assert status == 0, output
    assert (tmp_path / "misbehaving").exists()
    assert contents(tmp_path / "out", TABLES) == contents(serial_own_hod, TABLES)
    (pooled,), (alone,) = (mpihod.open_results(folder).fits for folder in (tmp_path / "out", serial_own_hod))
    assert np.array_equal(pooled.log_posterior, alone.log_posterior)


def test_a_joint_fits_first_fit_is_made_once_by_its_leader_and_serves_all_its_ranks(tmp_path):
    joint = {', { name = "west", z = [0.7, 1.0] }': "", "model = { ": "model = { joint = true, "}
    job = write_job(tmp_path, joint | POOLED)
    assert run_stages(job, tmp_path / "alone", "fit", World()) == 0
    status, output = run("fit", job, "--out", tmp_path / "two", ranks=2, program=("-c", NOTE_FIRST_FITS))
    assert status == 0, output
    assert re.findall(r"first fit on rank (\d)", output) == ["0"]
    assert contents(tmp_path / "two") == contents(tmp_path / "alone")


@pytest.mark.parametrize("fault", ["1 / 0", "__import__('os').kill(__import__('os').getpid(), 9)"])
def test_a_rank_that_raises_or_dies_ends_the_others(run_with_each_mpi, fault):
    status, output = run_with_each_mpi(ranks=3, program=("-c", RAISE_ON_ONE_RANK.replace("1 / 0", fault)))
    assert status != 0
    assert ("ZeroDivisionError" in output) == (fault == "1 / 0")
