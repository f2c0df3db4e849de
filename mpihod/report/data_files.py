"""The files that every stage writes, which need no figure: the tables, and what each fit compared."""

import io
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mpihod.analysis.blocks import ComparedBlock, compared_blocks
from mpihod.inference.fit import FittedData
from mpihod.naming import file_stem
from mpihod.report.summary import as_ecsv, statistic_table, summary_table
from mpihod.results.model import Results

Files = dict[str, Callable[[], str | bytes]]  # by their path within the output folder


def table_name(statistic: str) -> str:
    return f"{statistic}.ecsv"


def data_files(results: Results, *, exports: bool) -> Files:
    def table(blocks: Sequence[ComparedBlock]) -> str:
        return as_ecsv(statistic_table(blocks, results.units))

    files: Files = {table_name(name): partial(table, own) for name, own in compared_blocks(results).items()}
    for fit in results.fits if exports else ():
        if fit.fitted_data:
            name = f"exports/likelihood/{file_stem(fit.samples[0].name)}.npz"
            files[name] = partial(likelihood_file, fit.fitted_data)
    return files | {"summary.ecsv": lambda: as_ecsv(summary_table(results))}


def likelihood_file(fitted: FittedData) -> bytes:
    """numpy gives every member of the archive one fixed date, so the bytes repeat."""
    arrays = {name: value for name, value in vars(fitted).items() if name not in ("blocks", "block_of_point")}
    if fitted.count_covariance is None:
        arrays["count_covariance"] = np.zeros(fitted.covariance.shape)
    if fitted.left_out_by_volume is None:
        arrays["left_out_by_volume"] = np.array([fitted.haloes_left_out])
    arrays["statistic"] = np.array([key[0] for key in fitted.blocks])[fitted.block_of_point]
    arrays["sample"] = np.array([" x ".join(key[1:]) for key in fitted.blocks])[fitted.block_of_point]
    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()
