"""The keys of tasks: digests of the settings and the files that they depend on."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from mpihod.hod.importing import local_imports
from mpihod.hod.settings import CustomHod
from mpihod.io.companions import companions
from mpihod.parallel.world import World
from mpihod.version import VERSION

_BYTES_PER_PIECE = 1 << 24


class Digest:
    """Hashes settings, with each file standing for its content: moving a file changes nothing."""

    def __init__(self) -> None:
        self._files: dict[Path, str] = {}

    def __call__(self, *settings: Any) -> str:
        return hashlib.sha256(
            json.dumps([VERSION, settings], default=self._plain, sort_keys=True).encode()
        ).hexdigest()

    def read(self, paths: Iterable[Path], world: World) -> None:
        """Hash these files now, in pieces that the ranks share."""
        new = [path for path in dict.fromkeys(paths) if path not in self._files]
        pieces = world.from_root(
            lambda: [
                (path, start) for path in new for start in range(0, path.stat().st_size + 1, _BYTES_PER_PIECE)
            ]
        )
        wholes = {path: hashlib.sha256() for path in new}
        for (path, _), digest in zip(pieces, world.map(_digest_of_piece, pieces), strict=True):
            wholes[path].update(digest)
        self._files |= {path: whole.hexdigest() for path, whole in wholes.items()}

    def _plain(self, value: BaseModel | Path) -> Any:
        if isinstance(value, CustomHod):
            return dict(value) | {"imports": local_imports(value)}
        if isinstance(value, BaseModel):
            return dict(value)
        self.read(files := [value, *companions(value)], World())
        return [self._files[path] for path in files]


def _digest_of_piece(piece: tuple[Path, int]) -> bytes:
    with piece[0].open("rb") as file:
        file.seek(piece[1])
        return hashlib.sha256(file.read(_BYTES_PER_PIECE)).digest()
