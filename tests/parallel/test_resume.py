"""Running again does only what is missing, whatever ended the last run."""

import errno
import itertools
import os
import signal

import pytest
from tiny_job import OUTPUTS, TABLES, contents, outcome, started, wait_for, write_job

from mpihod.config.reading import read_job
from mpihod.core.errors import InputError
from mpihod.core.interrupts import Interrupted
from mpihod.parallel import store
from mpihod.parallel.store import Store
from mpihod.parallel.world import World
from mpihod.pipeline import fitting
from mpihod.pipeline.commands.inspecting import describe_status
from mpihod.pipeline.counting import as_counted, outline_of
from mpihod.pipeline.plan import make_plan
from mpihod.pipeline.running import run_array_task, run_stages
from mpihod.report import document
from mpihod.report.pieces import Piece
from mpihod.results.file import open_results

TERMS = 3 + 3 + 1  # each sample's DD and DR, and the RR that they share


@pytest.fixture(autouse=True)
def plain_report(monkeypatch):
    def write_page(job, results, pieces, previews, folder):
        (folder / "report.html").write_text(" ".join(results.missing))

    monkeypatch.setattr(document, "report_pieces", lambda job, results: [])
    monkeypatch.setattr(document, "write_page", write_page)


@pytest.fixture
def plan(job, serial):
    return as_counted(make_plan(read_job(job)), Store(serial))


def stamps(folder):
    return {
        path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def redone(job, folder, stage="fit"):
    """Run, and list the stage of each result that this wrote."""
    before = stamps(folder)
    assert run_stages(job, folder, stage, World()) == 0
    written = [path for path, stamp in stamps(folder / "tasks").items() if before.get(path) != stamp]
    return sorted(path.name.split("-")[0] for path in written if path.suffix == ".h5")


def task_records(plan, store):
    return outline_of(plan, store).records(store)


def states(plan, folder, stage="fit"):
    return [record.state for task, record in task_records(plan, Store(folder)).items() if task.stage == stage]


def forget_fits(plan, folder, numbers):
    for number in numbers:
        Store(folder).path(plan.fits[number].task).unlink()


def test_a_finished_run_is_left_alone(job, finished, serial, plan):
    assert redone(job, finished, "run") == []
    assert contents(finished) == contents(serial)
    assert not (finished / "superseded").exists()
    assert {record.state for record in task_records(plan, Store(finished)).values()} == {"done"}


def test_a_changed_prior_refits_without_recounting(finished, serial, tmp_path, caplog):
    moved_and_changed = write_job(tmp_path / "job", {"alpha = 1.0": "alpha = 1.1"})
    assert redone(moved_and_changed, finished) == ["fit"] * 3
    (aside,) = (finished / "superseded").iterdir()
    assert contents(aside) == contents(serial)
    assert str(aside) in caplog.text
    assert contents(finished)["summary.ecsv"] != contents(serial)["summary.ecsv"]


def test_a_changed_mask_recounts_and_changing_it_back_costs_nothing(finished, serial, tmp_path):
    job = write_job(tmp_path / "job")
    job.with_name("star.reg").write_text('fk5\ncircle(10.5,0.5,200")\n')
    assert redone(job, finished, "measure") == ["counts"] * TERMS + ["measure"] * 3 + ["survey"] * 2
    assert not open_results(finished).fits
    assert redone(write_job(job.parent), finished) == []
    assert contents(finished, TABLES) == contents(serial, TABLES)


def test_a_deleted_output_is_remade_and_a_users_file_is_not_replaced(job, finished, monkeypatch):
    piece = Piece(
        name="a", kind="export", section="", caption="", files=("exports/a",), contents=lambda: ("1",)
    )
    monkeypatch.setattr(document, "report_pieces", lambda job, results: [piece])
    redone(job, finished, "run")
    for name in ("exports/a", "report.html", "summary.ecsv"):
        (finished / name).unlink()
        assert redone(job, finished, "run") == [] and (finished / name).exists()
    (finished / "report.html").unlink()
    (finished / "exports/a").write_text("mine")
    with pytest.raises(InputError, match="holds exports/a"):
        run_stages(job, finished, "report", World())
    assert (finished / "exports/a").read_text() == "mine"


def cut_short(content):
    return content[: len(content) // 2]


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    ("stage", "damage"), [("fit", flip_a_bit), ("measure", cut_short), ("survey", lambda content: b"")]
)
def test_a_damaged_result_loses_only_its_task(job, finished, serial, caplog, stage, damage):
    path = max((finished / "tasks").glob(f"{stage}-*.h5"))
    path.write_bytes(damage(path.read_bytes()))
    assert redone(job, finished) == [stage] * (2 if stage == "survey" else 1)  # its views are a file apart
    assert caplog.text.count("is damaged") == 1
    assert contents(finished) == contents(serial)


@pytest.mark.parametrize("damage", [None, cut_short, flip_a_bit])
def test_a_chain_resumes_from_a_sound_checkpoint_only(
    job, finished, serial, plan, monkeypatch, caplog, damage
):
    caplog.set_level("INFO", "mpihod")
    forget_fits(plan, finished, [1])
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        looks = itertools.count()
        patch.setattr(fitting, "stop_requested", lambda: next(looks) == 2)
        run_stages(job, finished, "fit", World())
    assert states(plan, finished) == ["done", "waiting", "done"]
    (checkpoint,) = (finished / "tasks").glob("*.checkpoint.h5")
    if damage:
        checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    assert redone(job, finished) == ["fit"]
    assert ("resuming after step" in caplog.text) == (damage is None)
    assert contents(finished) == contents(serial)
    assert not checkpoint.exists()


def test_a_full_disk_loses_only_the_task_at_hand(job, serial, plan, tmp_path, monkeypatch):
    def filling_disk(descriptor, sync=os.fsync):
        if len(list(tmp_path.glob("tasks/pairs-*.h5"))) == 5:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", filling_disk)
        run_stages(job, tmp_path, "fit", World())
    assert states(plan, tmp_path, "pairs").count("done") == 5
    assert not list(tmp_path.rglob("*.partial"))
    saved = []
    monkeypatch.setattr(
        Store, "save", lambda *args, save=Store.save: (saved.append(args[1].stage), save(*args))
    )
    run_stages(job, tmp_path, "measure", World())
    assert saved.count("pairs") == len(states(plan, tmp_path, "pairs")) - 5
    for name, task in plan.measurements.items():
        assert Store(tmp_path).path(task).read_bytes() == Store(serial).path(task).read_bytes(), name


def test_kills_in_counting_sampling_and_writing_change_no_bit(job, serial, plan, tmp_path):
    for sign in ("tasks/pairs-3-*", "tasks/fit-*10.4-*", "results.h5"):
        with started("fit", job, "--out", tmp_path) as process:
            wait_for(lambda: any(tmp_path.glob(sign)), process)  # noqa: B023
            process.kill()
            assert outcome(process)[0] in (-signal.SIGKILL, 0)
        assert "running" not in states(plan, tmp_path) + states(plan, tmp_path, "pairs")
    redone(job, tmp_path)
    assert contents(tmp_path) == contents(serial)
    assert not list(tmp_path.rglob("*.partial"))


def test_a_failed_fit_keeps_the_others_and_sets_the_status(job, finished, serial, plan, monkeypatch):
    def fail_on_one(problem, make_likelihood=fitting.make_likelihood):
        if problem.name == "z0.4-0.7_m10.4":
            raise ArithmeticError("no good")
        return make_likelihood(problem)

    forget_fits(plan, finished, [1, 2])
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "make_likelihood", fail_on_one)
        assert run_stages(job, finished, "run", World()) == 1
    assert states(plan, finished) == ["done", "failed", "done"]
    assert "no good" in describe_status(job, finished)
    assert open_results(finished).missing == {"fit z0.4-0.7_m10.4": "failed: no good"}
    assert run_stages(job, finished, "report", World()) == 1
    assert redone(job, finished, "run") == ["fit"]
    assert contents(finished) == contents(serial)
    assert (finished / "report.html").read_text() == ""


@pytest.mark.parametrize("array", [False, True])
def test_a_second_run_on_a_busy_folder_is_refused_and_harms_nothing(finished, tmp_path, array):
    other_job, before = write_job(tmp_path / "job", {"alpha = 1.0": "alpha = 1.1"}), stamps(finished)
    with Store(finished).claim(shared=array):
        for stage in ["run"] if array else ["run", "report"]:
            with pytest.raises(InputError, match="Another run is working"):
                run_stages(other_job, finished, stage, World())
    assert stamps(finished) == before


@pytest.mark.parametrize("array", [False, True])
def test_report_beside_a_run_names_what_is_missing(job, finished, plan, capsys, array):
    forget_fits(plan, finished, [2])
    with Store(finished).claim(shared=array), Store(finished).running(plan.fits[2].task):
        assert redone(job, finished, "report") == []
        assert states(plan, finished) == ["done", "done", "running"]
    assert "Missing: fit west" in capsys.readouterr().out
    assert len(open_results(finished).fits) == 2
    assert states(plan, finished, "report") == ["waiting"]


def test_array_tasks_share_no_file(job, finished, serial, plan):
    forget_fits(plan, finished, range(3))
    written = []
    for number in range(2):
        before = stamps(finished)
        assert run_array_task(job, finished, number, World(), per_bin=True) == 0
        written.append({path for path, stamp in stamps(finished).items() if before.get(path) != stamp})
    assert all(written) and not written[0] & written[1]
    assert not {path.name for path in written[0] | written[1]} & set(OUTPUTS)
    assert redone(job, finished, "report") == []
    assert contents(finished) == contents(serial)


def test_an_array_task_that_was_submitted_twice_runs_once(job, finished, plan, caplog):
    forget_fits(plan, finished, [2])
    with Store(finished).running(plan.fits[2].task):
        assert run_array_task(job, finished, 2, World(), per_bin=False) == 2
        assert states(plan, finished)[2] == "running"
    assert "Another run is working on 'west'" in caplog.text


def test_an_array_task_needs_its_measurement_and_a_number_in_range(job, tmp_path):
    with pytest.raises(InputError, match="mpihod measure"):
        run_array_task(job, tmp_path, 0, World(), per_bin=False)
    with pytest.raises(InputError, match="from 0 to 2"):
        run_array_task(job, tmp_path, 3, World(), per_bin=False)


def test_status_of_a_new_folder_writes_nothing(job, tmp_path):
    assert "0 done, 0 running, 0 failed" in describe_status(job, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_file_system_without_locks_still_runs(job, finished, plan, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(store.fcntl, "flock", no_locks)
    Store(finished).path(plan.measurements[("west",)]).unlink()
    assert redone(job, finished) == ["measure"]


@pytest.mark.parametrize("companion", ["photz.zout", "photz.tempfilt", "photz.param", "ReadMe"])
def test_a_file_that_is_read_but_not_named_is_in_the_key(tmp_path, companion):
    job = write_job(tmp_path, {"z_error = 0.0": 'pdfs = { file = "photz.pz" }'})
    description = "Byte-by-byte Description of file: galaxies.csv\n"
    (tmp_path / "photz.pz").touch()
    settings = set()
    for content in (description, description + "changed"):
        (tmp_path / companion).write_text(content)
        settings.add(make_plan(read_job(job)).survey.key)
    assert len(settings) == 2
