"""Whether two runs wrote the same bytes."""

import filecmp
from pathlib import Path


def output_files(folder: Path) -> set[Path]:
    """Every table, figure, page and store of results. The tasks' own files hold times, and are left out."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in found if path.parts[0] != "tasks"}


def differing_files(reference: Path, folder: Path) -> list[str]:
    """Those that only one of the two has count as well."""
    names = output_files(reference) | output_files(folder)
    _, different, missing = filecmp.cmpfiles(reference, folder, names, shallow=False)
    return sorted(map(str, different + missing))
