"""Where libraries keep their caches when the home folder is read-only, as on many compute nodes."""

import atexit
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def private_cache_folder() -> Path:
    """A folder in TMPDIR for all of this user's ranks. Caches hold code, so no one else may write there."""
    folder = Path(tempfile.gettempdir()) / f"mpihod-cache-{os.getuid()}"
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
        return folder
    folder = Path(tempfile.mkdtemp(prefix="mpihod-cache-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def spare_read_only_home() -> None:
    """Call before matplotlib is imported, or every rank warns and lists the fonts anew."""
    if not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111 (Path.home raises if there is none)
        os.environ.setdefault("MPLCONFIGDIR", str(private_cache_folder() / "matplotlib"))
