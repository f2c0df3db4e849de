"""A bar on a terminal, and plain log lines in a batch job."""

import logging
import sys
from collections.abc import Callable, Sequence

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from mpihod.pipeline.world import Item, Result, World

log = logging.getLogger(__name__)


def announce(world: World, message: str, *arguments: object) -> None:
    if world.rank == 0:
        log.info(message, *arguments)


def with_progress(
    world: World,
    title: str,
    function: Callable[..., Result],
    items: Sequence[Item],
    run: Callable[[Callable[..., Result], Sequence[Item]], list[Result]] | None = None,
) -> list[Result]:
    """`world.map`, or another `run` like it, with its progress shown."""
    if not items:
        return []
    on_terminal = world.size == 1 and sys.stderr.isatty()
    if not on_terminal:
        announce(world, "%s: %d task%s", title, len(items), "s" * (len(items) != 1))
    with (
        tqdm(total=len(items), desc=title, disable=not on_terminal, unit="task") as bar,
        logging_redirect_tqdm([logging.getLogger("mpihod")] if on_terminal else []),
    ):

        def step(*arguments: object) -> Result:
            result = function(*arguments)
            bar.update()
            return result

        return (run or world.map)(step, items)
