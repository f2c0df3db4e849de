"""Dataclasses to HDF5 and back, for the results of tasks. Their layout may change with any version.

HDF5 takes a tenth of a millisecond for each group, dataset and attribute. So a record is just two datasets:
its structure as JSON, and the bytes of its arrays end to end.
"""

import dataclasses
import io
import json
import types
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import h5py
import numpy as np

from mpihod.io.files import write_whole

Stored = TypeVar("Stored")

_ALIGNMENT_BYTES = 16
_hints = cache(get_type_hints)


def as_hdf5(record: Any) -> bytes:
    arrays = bytearray()

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays.extend(bytes(-len(arrays) % _ALIGNMENT_BYTES))
            place = {"dtype": value.dtype.str, "shape": value.shape, "offset": len(arrays)}
            arrays.extend(value.tobytes())
            return place
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return value.item() if isinstance(value, np.generic) else dict(value)

    structure = json.dumps(record, default=plain).encode()
    buffer = io.BytesIO()  # HDF5 does not survive a failed write, so it never touches the disk itself
    with h5py.File(buffer, "w") as file:
        for name, content in (("structure", structure), ("arrays", arrays)):
            file.create_dataset(name, data=np.frombuffer(content, np.uint8), track_times=False)
    return buffer.getvalue()


def save_record(path: Path, record: Any) -> None:
    write_whole(path, as_hdf5(record))


def load_record(path: Path, kind: type[Stored]) -> Stored:
    with h5py.File(path, "r", locking=False) as file:
        structure, arrays = file["structure"][...].tobytes(), file["arrays"][...]

    def restored(value: Any, kind: Any) -> Any:
        if not isinstance(value, dict | list):
            return value
        if get_origin(kind) in (Union, types.UnionType):
            kind = next(option for option in get_args(kind) if option is not type(None))
        if isinstance(value, list):
            if get_origin(kind) is tuple:
                return tuple(restored(one, get_args(kind)[0]) for one in value)
            return kind(*map(restored, value, _hints(kind).values()))  # a named tuple
        if get_origin(kind) in (dict, Mapping):
            return {name: restored(one, get_args(kind)[1]) for name, one in value.items()}
        if dataclasses.is_dataclass(kind):
            return kind(**{name: restored(one, _hints(kind)[name]) for name, one in value.items()})  # type: ignore
        return np.ndarray(buffer=arrays, **value)

    return restored(json.loads(structure), kind)
