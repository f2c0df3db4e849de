"""The output folder: each task's result, in HDF5 under the key of its inputs, and who may write there.

HDF5 takes a tenth of a millisecond for each group, dataset and attribute. So a record is just two datasets:
its structure as JSON, and the bytes of its arrays end to end.
"""

import dataclasses
import errno
import fcntl
import io
import json
import logging
import os
import resource
import sys
import time
import types
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import IO, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from mpihod.core.errors import InputError
from mpihod.core.files import PARTIAL_FILES, file_stem, whole_file, write_whole
from mpihod.core.interrupts import Interrupted, stop_requested

Stored = TypeVar("Stored")

_ALIGNMENT_BYTES = 16
_hints = cache(get_type_hints)


def as_hdf5(record: Any) -> bytes:
    import h5py  # slow to import, and `status` opens no record
    import numpy as np

    pieces, size = list[Any](), 0

    def plain(value: Any) -> Any:
        nonlocal size
        if isinstance(value, np.ndarray):
            offset = size + -size % _ALIGNMENT_BYTES
            pieces.extend([bytes(offset - size), np.ascontiguousarray(value)])
            size = offset + value.nbytes
            return {"dtype": value.dtype.str, "shape": value.shape, "offset": offset}
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return value.item() if isinstance(value, np.generic) else dict(value)

    structure = json.dumps(record, default=plain).encode()
    buffer = io.BytesIO()  # HDF5 does not survive a failed write, so it never touches the disk itself
    with h5py.File(buffer, "w") as file:
        for name, content in (("structure", structure), ("arrays", b"".join(pieces))):
            file.create_dataset(name, data=np.frombuffer(content, np.uint8), track_times=False)
    return buffer.getvalue()


def save_record(path: Path, record: Any) -> None:
    write_whole(path, as_hdf5(record))


def load_record(path: Path, kind: type[Stored]) -> Stored:
    import h5py
    import numpy as np

    with h5py.File(path, "r", locking=False) as file:
        structure, arrays = file["structure"][...].tobytes(), file["arrays"][...]

    def restored(value: Any, kind: Any) -> Any:
        if not isinstance(value, dict | list):
            return value
        if get_origin(kind) in (Union, types.UnionType):
            kind = next(option for option in get_args(kind) if option is not type(None))
        if isinstance(value, list):
            if get_origin(kind) is tuple:
                return tuple(restored(item, get_args(kind)[0]) for item in value)
            return kind(*map(restored, value, _hints(kind).values()))  # a named tuple
        if get_origin(kind) in (dict, Mapping):
            return {name: restored(item, get_args(kind)[1]) for name, item in value.items()}
        if dataclasses.is_dataclass(kind):
            return kind(**{name: restored(item, _hints(kind)[name]) for name, item in value.items()})  # type: ignore
        return np.ndarray(buffer=arrays, **value)

    return restored(json.loads(structure), kind)


log = logging.getLogger(__name__)

POPULATED = "populated"
OUTPUT_FOLDERS = ("figures", "tables", "exports", "calibration", POPULATED)
_CHECKSUM_BYTES = 4
_NOT_SUPPORTED_BY_DVS = 524  # the errno with which Cray's file systems answer flock
_BACKDATED_NS = 3 * 10**9
_RUSAGE_PER_MB = 1024**2 if sys.platform == "darwin" else 1024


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
        """A file that was cut short or altered counts as missing. Only one that was touched is read."""
        path = self.path(task, suffix)
        try:
            with suppress(FileNotFoundError):
                if _stamp_path(path).read_bytes() == _stamp(path):
                    return True
            content = memoryview(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return False
        if (
            len(content) > _CHECKSUM_BYTES
            and _checksum(content[:-_CHECKSUM_BYTES]) == content[-_CHECKSUM_BYTES:]
        ):
            return True
        _warn_once_of_damage(path)
        return False

    def lacking(self, tasks: Sequence[Task]) -> list[int]:
        """The numbers of those with no result. One listing spares a shared disk thousands of looks."""
        names = {path.name for path in (self.folder / "tasks").iterdir()}
        return [
            number
            for number, task in enumerate(tasks)
            if f"{task.stem}.h5" not in names or not self.has(task)
        ]

    def load(self, task: Task, kind: type[Stored], suffix: str = ".h5") -> Stored:
        return load_record(self.path(task, suffix), kind)

    def save(self, task: Task, result: Any, suffix: str = ".h5") -> None:
        path, content = self.path(task, suffix), as_hdf5(result)
        with whole_file(path) as file:
            file.writelines([content, _checksum(content)])  # HDF5 ignores what follows its end
        # A time in the past, so that any later write changes it, however coarse the file system's clock.
        os.utime(path, ns=(time.time_ns() - _BACKDATED_NS,) * 2)
        _stamp_path(path).write_bytes(_stamp(path))

    def remove(self, task: Task, suffix: str = ".h5") -> None:
        for path in (self.path(task, suffix), _stamp_path(self.path(task, suffix))):
            path.unlink(missing_ok=True)

    def record(self, task: Task) -> TaskRecord:
        """A task runs for as long as its process holds a lock, so one that was killed is waiting again."""
        return _read_record(self.path(task, ".json"))

    def write_record(self, task: Task, state: Any, seconds: float, message: str = "") -> None:
        memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RUSAGE_PER_MB
        with suppress(OSError):  # on a full disk, the result's own error is the one to report
            record = asdict(TaskRecord(state, seconds, memory_mb, message))
            write_whole(self.path(task, ".json"), json.dumps(record), durable=False)

    def records_of_stage(self, stage: str, key: str) -> list[TaskRecord]:
        """The records of the tasks that have begun, for a stage whose tasks are not known in advance."""
        begun = {
            path.with_suffix(".json")
            for path in (self.folder / "tasks").glob(f"{stage}-*-{key[:16]}.*")
            if path.suffix in (".json", ".lock")
        }
        return [_read_record(path) for path in sorted(begun)]

    @contextmanager
    def running(self, task: Task) -> Iterator[None]:
        """Record the time, memory and outcome of the work inside."""
        start, earlier_s = time.monotonic(), self.record(task).seconds
        lock_path = self.path(task, ".lock")

        def finish(state: Any, message: str = "") -> None:
            self.write_record(task, state, earlier_s + time.monotonic() - start, message)

        with lock_path.open("a+") as lock:
            if not _lock_soon(lock, fcntl.LOCK_EX):
                raise InputError(f"Another run is working on {task.name!r} in {self.folder}. Wait for it.")
            os.utime(lock.fileno())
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
        if not _lock_soon(lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
            lock.close()
            raise InputError(
                f"Another run is working in {self.folder}. Wait for it (see `mpihod status`), "
                "or choose another --out."
            )
        if not shared:
            with self.writing_outputs():
                partial = PARTIAL_FILES
                places = [
                    (self.folder / place).rglob(partial) for place in ("tasks", "mock", *OUTPUT_FOLDERS)
                ]
                for leftover in chain(self.folder.glob(partial), *places):
                    leftover.unlink()
        return lock

    @contextmanager
    def writing_outputs(self) -> Iterator[None]:
        """Wait until no one else writes or moves the files that users read: `report` may run beside a run."""
        with (self.folder / "tasks" / "outputs.lock").open("a+") as lock:
            if not _lock_soon(lock, fcntl.LOCK_EX):
                log.info("Waiting for another command that is writing the outputs in %s", self.folder)
                while not _lock_soon(lock, fcntl.LOCK_EX):
                    if stop_requested():
                        raise Interrupted
            yield

    def note(self, subject: str) -> str:
        """Outputs carry no key in their names, so notes in `tasks` say what they were made from."""
        path = self.folder / "tasks" / f"{subject}.key"
        return path.read_text(errors="replace") if path.exists() else ""

    def write_note(self, subject: str, key: str) -> None:
        write_whole(self.folder / "tasks" / f"{subject}.key", key)


def _stamp(path: Path) -> bytes:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()


def _stamp_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.stamp")


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


@lru_cache
def _warn_once_of_damage(path: Path) -> None:
    log.warning("%s is damaged, so its work will be done again", path)


def _read_record(path: Path) -> TaskRecord:
    try:
        record = TaskRecord(**json.loads(path.read_text()))
    except (OSError, ValueError, TypeError):
        record = TaskRecord("waiting")
    with suppress(FileNotFoundError, NotADirectoryError), path.with_suffix(".lock").open() as lock:
        if not _try_lock(lock, fcntl.LOCK_SH):
            return TaskRecord("running", record.seconds + time.time() - os.fstat(lock.fileno()).st_mtime)
    return record


def _lock_soon(file: IO[str], kind: int) -> bool:
    """`status` and `report` hold a lock for a moment, to see whether it is free. Outlast that."""
    for _ in range(20):
        if _try_lock(file, kind):
            return True
        time.sleep(0.05)
    return False


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        # Some cluster file systems are mounted without locks. Every write is atomic all the same.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, _NOT_SUPPORTED_BY_DVS):
            raise
    return True
