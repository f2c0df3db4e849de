"""Run mpihod on one rank, and note the time of every task that more ranks would share.

    python benchmarks/timed_command.py TIMES.json measure JOB.toml

The records in the output folder lack the hashing of inputs, the deleting of scratch, and their own writing.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mpihod import cli
from mpihod.parallel.world import World

_STAGES = {
    "count": "pairs",
    "add_group": "merge",
    "add_terms": "merge",
    "remove": "merge",
    "measure_and_save": "measure",
}


class TimedWorld(World):
    def __init__(self) -> None:
        self.rounds: list[tuple[str, list[float]]] = []

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        def timed(item: Any) -> Any:
            start = time.monotonic()
            result = function(item)
            times_s.append(time.monotonic() - start)
            return result

        times_s: list[float] = []
        self.rounds.append((_STAGES.get(getattr(function, "__name__", ""), "prepare"), times_s))
        return super().map(timed, items)


if __name__ == "__main__":
    world = TimedWorld()
    cli.join_world = lambda: world
    status = cli.main(sys.argv[2:])
    Path(sys.argv[1]).write_text(json.dumps(world.rounds))
    sys.exit(status)
