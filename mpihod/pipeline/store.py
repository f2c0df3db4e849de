"""The output folder: each task's result under the key of its inputs, and who may write there."""

import errno
import fcntl
import json
import logging
import resource
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkdtemp
from typing import IO, Any, Literal

import h5py

from mpihod import storage
from mpihod.errors import InputError
from mpihod.interrupts import Interrupted
from mpihod.naming import file_stem
from mpihod.storage import Stored, write_whole

log = logging.getLogger(__name__)

OUTPUTS = ("summary.ecsv", "wtheta.ecsv", "results.h5", "report.html", "figures", "tables", "exports")


@dataclass(frozen=True)
class Task:
    stage: str
    name: str
    key: str  # a digest of every input and setting that the result depends on

    @property
    def stem(self) -> str:
        return f"{self.stage}-{file_stem(self.name)}-{self.key[:16]}"


@dataclass(frozen=True)
class TaskRecord:
    state: Literal["done", "running", "failed", "waiting"]
    seconds: float = 0.0  # over all attempts that ended in good order
    memory_mb: float = 0.0  # the peak of the process that ran it
    message: str = ""


@dataclass(frozen=True)
class Store:
    folder: Path

    def path(self, task: Task, suffix: str = ".h5") -> Path:
        return self.folder / "tasks" / f"{task.stem}{suffix}"

    def has(self, task: Task, suffix: str = ".h5") -> bool:
        """A file that was cut short counts as missing: HDF5 records its own length."""
        path = self.path(task, suffix)
        if not path.exists():
            return False
        try:
            h5py.File(path, "r", locking=False).close()
        except OSError:
            log.warning("%s is damaged, so its work will be done again", path)
            return False
        return True

    def load(self, task: Task, kind: type[Stored], suffix: str = ".h5") -> Stored:
        return storage.load(self.path(task, suffix), kind)

    def save(self, task: Task, result: Any, suffix: str = ".h5") -> None:
        storage.save(self.path(task, suffix), result)

    def record(self, task: Task) -> TaskRecord:
        """A task runs for as long as its process holds a lock, so one that was killed is waiting again."""
        try:
            record = TaskRecord(**json.loads(self.path(task, ".json").read_text()))
        except (OSError, ValueError):
            record = TaskRecord("waiting")
        with suppress(FileNotFoundError), self.path(task, ".lock").open() as lock:
            if not _try_lock(lock, fcntl.LOCK_SH):
                return TaskRecord("running", record.seconds + time.time() - Path(lock.name).stat().st_mtime)
        return record

    @contextmanager
    def running(self, task: Task) -> Iterator[None]:
        """Record the time, memory and outcome of the work inside."""
        start, earlier_s = time.monotonic(), self.record(task).seconds
        lock_path = self.path(task, ".lock")

        def finish(state: Any, message: str = "") -> None:
            memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            record = TaskRecord(state, earlier_s + time.monotonic() - start, memory_mb, message)
            with suppress(OSError):  # on a full disk, the result's own error is the one to report
                write_whole(self.path(task, ".json"), json.dumps(asdict(record)))

        with lock_path.open("w") as lock:
            _try_lock(lock, fcntl.LOCK_EX)
            try:
                yield
            except Interrupted:
                finish("waiting")
                raise
            except Exception as error:
                finish("failed", str(error) or type(error).__name__)
                raise
            else:
                finish("done")
            finally:
                lock_path.unlink(missing_ok=True)

    def claim(self, *, shared: bool = False) -> IO[str]:
        """Keep other runs out until the returned file is closed. The tasks of an array share the folder."""
        try:
            (self.folder / "tasks").mkdir(parents=True, exist_ok=True)
            lock = (self.folder / "tasks" / "folder.lock").open("a+")
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.folder}: {error.strerror}. Choose another --out."
            ) from None
        if not _try_lock(lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
            lock.close()
            raise InputError(
                f"Another run is working in {self.folder}. Wait for it, or choose another --out."
            )
        if not shared:
            for place in ("", "tasks", *OUTPUTS):
                for leftover in (self.folder / place).glob(f".*{storage.PARTIAL_SUFFIX}"):
                    leftover.unlink()
        return lock

    def set_aside_outputs_of_other_jobs(self, job_key: str) -> None:
        """Outputs carry no key in their names, so a note in `tasks` says which job they belong to."""
        note = self.folder / "tasks" / "outputs.key"
        if note.exists() and note.read_text() == job_key:
            return
        self.set_aside([self.folder / name for name in OUTPUTS if (self.folder / name).exists()])
        write_whole(note, job_key)

    def set_aside(self, stale: list[Path]) -> None:
        if not stale:
            return
        (self.folder / "superseded").mkdir(exist_ok=True)
        aside = Path(mkdtemp(prefix=f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-", dir=self.folder / "superseded"))
        shutil.copymode(self.folder, aside)
        for path in stale:
            path.rename(aside / path.name)
        log.warning("The job or its inputs have changed, so the earlier outputs were moved to %s", aside)


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        # Some cluster file systems are mounted without locks. Every write is atomic all the same.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    return True
