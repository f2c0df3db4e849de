"""`status` and `report` answer from a run's outline only while nothing that it rests on has changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from spectroscopic import GALAXIES

from mpihod.cli import main
from mpihod.core import inputs
from mpihod.parallel.store import Store
from mpihod.parallel.world import World
from mpihod.pipeline.commands.inspecting import describe_status
from mpihod.pipeline.outline import Outline
from mpihod.pipeline.running import checked_plan

JOB = """
units = "Msun,Mpc"
cosmology = "Planck18"
model = { fit = [] }
samples = [{ name = "all", z = [0.4, 0.6] }]
clustering = { theta_deg = [0.05, 0.3], bins = 2, patches = 4 }
[[fields]]
catalogue = "parts/*.csv"
columns = { z = "z" }
z_error = 0
box = { ra_deg = [10, 14], dec_deg = [0, 4] }
n_randoms = 3000
"""
LIGHT = """
import sys
from mpihod.cli import main

assert main(["status", *sys.argv[1:]]) == main(["report", *sys.argv[1:]]) == 0
assert not {"numpy", "pydantic"} & sys.modules.keys()
"""


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("outline") / "job").mkdir()
    (folder / "parts").mkdir()
    GALAXIES[GALAXIES["ra"] < 100].write(folder / "parts" / "a.csv")
    (folder / "job.toml").write_text(JOB)
    assert main(["run", str(folder / "job.toml"), "--out", str(folder / "out")]) == 0
    return folder, shutil.copytree(folder, folder.with_name("spare"))


@pytest.fixture
def folder(first_run):
    """The same path for each test, with the files as the run left them."""
    shutil.rmtree(first_run[0])
    return Path(shutil.copytree(first_run[1], first_run[0]))


def current(folder):
    return Outline.current(folder / "job.toml", Store(folder / "out"))


def test_they_load_no_science_and_say_what_the_long_way_says(folder, capsys):
    arguments = [str(folder / "job.toml"), "--out", str(folder / "out")]
    quick = subprocess.check_output([sys.executable, "-c", LIGHT, *arguments], text=True)
    (folder / "out" / "tasks" / "outline.json").write_text('{"cut short')
    assert main(["status", *arguments]) == main(["report", *arguments]) == 0
    assert quick == capsys.readouterr().out and "0 waiting" in quick and "report.html" in quick
    assert current(folder).ending_if_finished(Store(folder / "out"))


def rewrite_in_disguise(path):
    """With the same size and time of modification."""
    before = path.stat()
    path.write_text(path.read_text().replace(",0.5", ",0.4", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "job": lambda folder: (folder / "job.toml").write_text(JOB.replace("3000", "3001")),
    "input": lambda folder: rewrite_in_disguise(folder / "parts" / "a.csv"),
    "new match": lambda folder: shutil.copy(folder / "parts" / "a.csv", folder / "parts" / "b.csv"),
    "new ReadMe": lambda folder: (folder / "parts" / "ReadMe").write_text(
        "Byte-by-byte Description of file: a.csv\n"
    ),
    "lost survey": lambda folder: next(folder.glob("out/tasks/survey-*.fields.h5")).unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_outdates_the_outline(folder, change, monkeypatch):
    monkeypatch.setattr(inputs, "_TICK_NS", 0)
    outline = current(folder)
    outline.inputs.stamps |= {name: inputs._stamp(Path(name)) for name in outline.inputs.stamps}
    outline.save(Store(folder / "out"))
    CHANGES[change](folder)
    assert current(folder) is None
    assert " 0 waiting" not in describe_status(folder / "job.toml", folder / "out")


@pytest.mark.parametrize("lost", ["summary.ecsv", "report.html", "tasks/measure-*.h5"])
def test_a_report_that_has_lost_a_file_is_not_finished(folder, lost):
    assert current(folder).ending_if_finished(store := Store(folder / "out"))
    next(store.folder.glob(lost)).unlink()
    assert current(folder).ending_if_finished(store) is None


def test_an_input_is_hashed_again_only_if_it_was_touched(folder, monkeypatch):
    monkeypatch.setattr(inputs, "_TICK_NS", 0)
    job, out, catalogue, hashed = folder / "job.toml", folder / "out", folder / "parts" / "a.csv", []
    assert main(["measure", str(job), "--out", str(out)]) == 0
    digest_of_piece = inputs._digest_of_piece
    monkeypatch.setattr(
        inputs, "_digest_of_piece", lambda piece: hashed.append(piece[0]) or digest_of_piece(piece)
    )
    key = checked_plan(job, out, World()).key
    assert catalogue not in hashed
    catalogue.touch()
    assert checked_plan(job, out, World()).key == key and catalogue in hashed
