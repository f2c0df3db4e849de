"""FITS, HDF5, Parquet and VOTable files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np
from astropy.io import fits
from astropy.table import Table

from mpihod.errors import InputError
from mpihod.io.table_formats.pandas_hdf5 import frame_source, is_frame
from mpihod.io.table_formats.source import (
    ALL_ROWS,
    Source,
    open_bytes,
    parse_unit,
    row_ranges,
    source_in_memory,
    units_in_yaml,
)

_ASTROPY_META = ".__table_column_meta__"
_PARQUET_BATCH_ROWS = 8192


def fits_sources(path: Path) -> list[Source]:
    with path.open("rb") as file:
        can_skip = file.read(6) == b"SIMPLE"  # not if it is compressed
    sources = []
    with fits.open(path) as hdus:
        for number, hdu in enumerate(hdus):
            if not isinstance(hdu, fits.BinTableHDU | fits.TableHDU) or hdu.name == "LDAC_IMHEAD":
                continue
            labels = (number, hdu.name) if hdu.name else (number,)
            if isinstance(hdu, fits.TableHDU):
                sources.append(source_in_memory(path, Table.read(hdu), labels))
                continue
            start = hdu.fileinfo()["datLoc"]
            if n_rows := _rows_stored_by_column(hdu):
                blocks = partial(_column_oriented_blocks, path, start, n_rows, hdu.columns)
            else:
                blocks = partial(_fits_blocks, path, start, n_rows := hdu.header["NAXIS2"], hdu.columns)
            sources.append(
                Source(
                    path=path,
                    names=hdu.columns.names,
                    units=[parse_unit(unit) for unit in hdu.columns.units],
                    blocks=blocks,
                    labels=labels,
                    n_rows=n_rows if can_skip or not n_rows else None,
                )
            )
    return sources


def _fits_blocks(
    path: Path, start: int, n_rows: int, columns: fits.ColDefs, places: Sequence[int], rows: slice = ALL_ROWS
) -> Iterator[list[np.ndarray]]:
    # Plain reads: a memory map keeps every page that it touches, and astropy unzips a whole table at once.
    row = columns.dtype.newbyteorder(">")
    with open_bytes(path) as stream:
        stream.seek(start + rows.indices(n_rows)[0] * row.itemsize)
        for run in row_ranges(n_rows, row.itemsize, rows):
            records = _read_exactly(stream, row, run.stop - run.start)
            yield [_fits_values(path, records[columns[place].name], columns[place]) for place in places]


def _rows_stored_by_column(hdu: fits.BinTableHDU) -> int:
    """TOPCAT's "colfits" has one row, and each of its cells is a whole column. 0 for any other table."""
    if hdu.header["NAXIS2"] != 1 or any(column.format.format in "PQX" for column in hdu.columns):
        return 0
    cells = hdu.columns.dtype
    lengths = {cells[name].shape[:1] for name in cells.names}
    return sum(lengths.pop()) if len(lengths) == 1 else 0


def _column_oriented_blocks(
    path: Path, start: int, n_rows: int, columns: fits.ColDefs, places: Sequence[int], rows: slice = ALL_ROWS
) -> Iterator[list[np.ndarray]]:
    cells = [columns.dtype.newbyteorder(">").fields[columns[place].name] for place in places]
    with open_bytes(path) as stream:
        for run in row_ranges(n_rows, sum(cell.itemsize for cell, _ in cells) // n_rows, rows):
            block = []
            for place, (cell, offset) in zip(places, cells, strict=True):
                value = np.dtype((cell.base, cell.shape[1:]))
                stream.seek(start + offset + run.start * value.itemsize)
                block.append(
                    _fits_values(path, _read_exactly(stream, value, run.stop - run.start), columns[place])
                )
            yield block


def _read_exactly(stream: BinaryIO, dtype: np.dtype, count: int) -> np.ndarray:
    content = stream.read(count * dtype.itemsize)
    if len(content) < count * dtype.itemsize:
        raise EOFError
    return np.frombuffer(content, dtype)


def _fits_values(path: Path, stored: np.ndarray, column: fits.Column) -> np.ndarray:
    if column.format.format in "PQ":
        raise InputError(
            f"{path}: column {column.name!r} holds arrays of varying length. "
            "Save it with the same number of values in every row."
        )
    if column.format.format == "X":
        return np.unpackbits(stored.reshape(len(stored), -1), axis=1, count=column.format.repeat).view(bool)
    if column.format.format == "L":
        return stored == ord("T")
    values = stored.astype(stored.dtype.newbyteorder("="))
    if column.bzero == 2**63:  # unsigned 64-bit IDs, which a float would round
        values = values.view(np.uint64) ^ np.uint64(2**63)
    elif column.bscale not in (None, 1) or column.bzero not in (None, 0):
        values = values.astype(float) * (column.bscale or 1) + (column.bzero or 0)
    return values if column.null is None else np.ma.masked_where(stored == column.null, values)


def hdf5_sources(path: Path) -> list[Source]:
    """Every DataFrame, every compound dataset, and every set of equally long datasets in one group."""
    sources: list[Source] = []
    groups: dict[tuple[str, int], list[h5py.Dataset]] = defaultdict(list)

    frames: list[str] = []

    def visit(name: str, item: h5py.HLObject) -> None:
        if item.name.startswith(tuple(frames)):
            return
        if is_frame(item):
            frames.append(f"{item.name}/")
            sources.extend(filter(None, [frame_source(path, item)]))
        if not isinstance(item, h5py.Dataset) or not item.shape or name.endswith(_ASTROPY_META):
            return
        if not item.dtype.names:
            groups[item.parent.name, len(item)].append(item)
            return
        names = item.dtype.names
        yaml = [line.decode() for line in file.get(name + _ASTROPY_META, ())]
        units = units_in_yaml(yaml, names) if yaml else [None] * len(names)
        blocks = partial(_compound_blocks, path, name)
        sources.append(
            Source(path=path, names=names, units=units, blocks=blocks, labels=(item.name,), n_rows=len(item))
        )

    with h5py.File(path) as file:
        file.visititems(visit)
        for (group, n_rows), datasets in groups.items():
            sources.append(
                Source(
                    path=path,
                    names=[dataset.name.rpartition("/")[2] for dataset in datasets],
                    units=[parse_unit(one.attrs.get("unit", one.attrs.get("units"))) for one in datasets],
                    blocks=partial(_group_blocks, path, [dataset.name for dataset in datasets]),
                    labels=(group,),
                    n_rows=n_rows,
                )
            )
    return sources


def _compound_blocks(
    path: Path, name: str, places: Sequence[int], rows: slice = ALL_ROWS
) -> Iterator[list[np.ndarray]]:
    with h5py.File(path) as file:
        dataset = file[name]
        fields = [dataset.dtype.names[place] for place in places]
        for run in row_ranges(len(dataset), dataset.dtype.itemsize, rows):
            records = dataset.fields(fields)[run]
            yield [records[field] for field in fields]


def _group_blocks(
    path: Path, names: Sequence[str], places: Sequence[int], rows: slice = ALL_ROWS
) -> Iterator[list[np.ndarray]]:
    with h5py.File(path) as file:
        datasets = [file[names[place]] for place in places]
        n_rows = len(datasets[0])
        for run in row_ranges(n_rows, sum(dataset.nbytes for dataset in datasets) // max(n_rows, 1), rows):
            yield [dataset[run] for dataset in datasets]


def parquet_sources(path: Path) -> list[Source]:
    try:
        import pyarrow as pa
        from pyarrow import parquet
    except ImportError as error:
        raise InputError(f"{path} is a Parquet file, which needs pyarrow: pip install pyarrow") from error

    schema, metadata = parquet.read_schema(path), parquet.read_metadata(path)
    group_starts = np.cumsum([0, *(metadata.row_group(n).num_rows for n in range(metadata.num_row_groups))])

    def as_array(name: str, column: pa.Array) -> np.ndarray:
        if not pa.types.is_nested(column.type):
            if pa.types.is_integer(column.type) and column.null_count:  # NaN would turn IDs into floats
                return np.ma.array(column.fill_null(0).to_numpy(), mask=np.array(column.is_null()))
            return column.to_numpy(zero_copy_only=False)
        lengths = column.value_lengths().fill_null(0).to_numpy()
        width = lengths.max()
        if np.any((lengths != width) & (lengths != 0)):
            raise InputError(f"{path}: the arrays in column {name!r} differ in length. Use one grid for all.")
        vectors = np.full((len(column), width), np.nan)
        vectors[lengths == width] = column.flatten().to_numpy(zero_copy_only=False).reshape(-1, width or 1)
        return vectors

    def blocks(places: Sequence[int], rows: slice = ALL_ROWS) -> Iterator[list[np.ndarray]]:
        names, (start, stop, _) = [schema.names[place] for place in places], rows.indices(metadata.num_rows)
        groups = np.flatnonzero((group_starts[:-1] < stop) & (group_starts[1:] > start)).tolist()
        row = group_starts[groups[0]] if groups else 0
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(_PARQUET_BATCH_ROWS, groups, names, use_threads=False):
                if row >= stop:
                    return
                if len(wanted := batch[max(start - row, 0) : stop - row]):
                    yield [as_array(name, wanted[name]) for name in names]
                row += len(batch)

    if yaml := (schema.metadata or {}).get(b"table_meta_yaml"):
        units = units_in_yaml(yaml.decode().splitlines(), schema.names)
    else:
        units = [parse_unit((field.metadata or {}).get(b"unit")) for field in schema]
    return [Source(path=path, names=schema.names, units=units, blocks=blocks, n_rows=metadata.num_rows)]


def votable_sources(path: Path) -> list[Source]:
    from astropy.io import votable

    return [
        source_in_memory(path, table.to_table(use_names_over_ids=True), (number, table.name or table.ID))
        for number, table in enumerate(votable.parse(str(path), verify="ignore").iter_tables(), start=1)
    ]
