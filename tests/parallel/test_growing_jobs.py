"""A job that grows does only its new work, and ends as if it had been run whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from tiny_job import contents, write_job

import mpihod
from mpihod.parallel.store import Store, Task
from mpihod.parallel.world import World
from mpihod.pipeline import counting
from mpihod.pipeline.commands.inspecting import describe_status
from mpihod.pipeline.running import run_stages

WITHOUT_WEST = {', { name = "west", z = [0.7, 1.0] }': ""}
WEST_ALONE = {"{ z = [0.4, 0.7], log_mstar_min = [10.0, 10.4] }, ": "", "40000": "20000"}
WITH_WP = {"bins = 5,": 'bins = 5, statistics = ["wtheta", "wp"], rp = [1, 5], pi_max = 40,'}
WITH_CROSS = {"\n[[fields]]": 'cross = [{ samples = ["z0.4-0.7_m10", "z0.4-0.7_m10.4"] }]\n[[fields]]'}


@pytest.fixture
def work_of(monkeypatch):
    """Run a job. Gives the terms that were counted, and the measurements and fits that were made."""

    def run(job, folder, stage):
        counted, made = {}, []

        def count_chunk(terms, *rest, count=counting.count_chunk):
            counted.update({term.key: "wp" if term.counter.needs_distances else "wtheta" for term in terms})
            return count(terms, *rest)

        def save(store, task, *rest, save=Store.save):
            made.extend([f"{task.stage} {task.name}"] * (task.stage in ("measure", "cross", "fit")))
            save(store, task, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(counting, "count_chunk", count_chunk)
            patch.setattr(Store, "save", save)
            assert run_stages(job, folder, stage, World()) == 0
        return list(counted.values()), sorted(set(made))

    return run


def test_a_new_sample_costs_its_own_pairs_and_fit(work_of, job, serial, tmp_path):
    assert len(work_of(write_job(tmp_path, WITHOUT_WEST), tmp_path / "out", "fit")[0]) == 5
    assert work_of(job, tmp_path / "out", "fit") == (
        ["wtheta"] * 2,
        ["fit west", "measure west"],
    )  # DD and DR
    assert contents(tmp_path / "out") == contents(serial)


def test_a_new_cross_correlation_costs_its_dd(work_of, finished, tmp_path):
    job = write_job(tmp_path, WITH_CROSS)
    assert work_of(job, finished, "measure") == (["wtheta"], ["cross z0.4-0.7_m10 × z0.4-0.7_m10.4"])
    assert len(mpihod.open_results(finished).crosses) == 1


def test_a_new_statistic_costs_its_own_pairs(work_of, tmp_path):
    grown, fresh = tmp_path / "grown", tmp_path / "fresh"
    work_of(write_job(tmp_path, WEST_ALONE), grown, "measure")
    before = mpihod.open_results(grown).measurements["west"]
    job = write_job(tmp_path, WEST_ALONE | WITH_WP)
    assert work_of(job, grown, "measure")[0] == ["wp"] * 3
    assert sorted(work_of(job, fresh, "measure")[0]) == ["wp"] * 3 + ["wtheta"] * 3
    names = [path.name for path in fresh.glob("*.*")]
    assert "results.h5" in names and contents(grown, names) == contents(fresh, names)
    after = mpihod.open_results(grown).measurements["west"]
    assert np.array_equal(after.w, before.w) and np.array_equal(after.covariance, before.covariance)


@pytest.fixture
def opened(monkeypatch):
    """The stages of the task files whose content is read, by Python or by HDF5."""
    stages = []

    def noting(read):
        def noted(path, *rest, **options):
            if path.suffix == ".h5":
                stages.append(path.name.split("-")[0])
            return read(path, *rest, **options)

        return noted

    monkeypatch.setattr(Path, "open", noting(Path.open))
    monkeypatch.setattr("mpihod.parallel.store.load_record", noting(mpihod.parallel.store.load_record))
    return stages


def test_status_knows_finished_tasks_without_reading_them(job, serial, opened):
    assert "0 running, 0 failed, 1 waiting" in describe_status(job, serial)  # the report
    assert set(opened) == {"survey"}, "it holds the keys of the other tasks"


def test_only_a_file_that_was_touched_is_read_for_its_checksum(tmp_path, opened):
    store, task = Store(tmp_path), Task("fit", "one", "key")
    store.save(task, {"values": np.arange(9.0)})
    assert store.has(task) and not opened
    shutil.copy(store.path(task), tmp_path / "copy")
    (tmp_path / "copy").replace(store.path(task))
    assert store.has(task) and opened == ["fit"]
    with store.path(task).open("r+b") as file:
        file.write(b"x")
    assert not store.has(task)


def test_a_setting_that_leaves_the_counts_alone_still_renews_the_measurement(work_of, tmp_path):
    for bins in (3, 2):
        kernel = {"[0.003, 0.1], bins = 5": f'[0.01, 0.05], estimator = "kernel", bins = {bins}'}
        counted, _ = work_of(write_job(tmp_path, WEST_ALONE | kernel), tmp_path / "out", "measure")
        assert len(mpihod.open_results(tmp_path / "out").measurements["west"].w) == bins
    assert not counted
