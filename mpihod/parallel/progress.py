"""A bar on a terminal, and plain log lines in a batch job."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tqdm import tqdm

from mpihod.parallel.world import Item, Result, World

log = logging.getLogger(__name__)

_REDRAW_EVERY_S = 0.5
_BAR_FORMAT = "{desc:<21} {bar:20} {n_fmt}/{total_fmt} {elapsed}{postfix}"
_open_bars: list[tqdm] = []


def announce(world: World, message: str, *arguments: object) -> None:
    if world.rank == 0:
        log.info(message, *arguments)


def show_activity(text: str) -> None:
    """Say beside the bar, if there is one, how far the task at hand has come."""
    for bar in _open_bars:
        bar.set_postfix_str(text, refresh=False)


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
    run = run or world.map
    if world.size > 1 or not sys.stderr.isatty():
        announce(world, "%s: %d task%s", title, len(items), "s" * (len(items) != 1))
        return run(function, items)
    with _ticking_bar(title, len(items)) as bar:

        def step(*arguments: object) -> Result:
            result = function(*arguments)
            show_activity("")
            bar.update()
            return result

        return run(step, items)


@contextmanager
def _ticking_bar(title: str, total: int) -> Iterator[tqdm]:
    """Its clock runs on through a long task."""
    from tqdm.contrib.logging import logging_redirect_tqdm  # slow to import, and a batch job has no bar

    closed = threading.Event()

    def redraw() -> None:
        while not closed.wait(_REDRAW_EVERY_S):
            bar.refresh()

    with (
        tqdm(total=total, desc=title, bar_format=_BAR_FORMAT, dynamic_ncols=True) as bar,
        logging_redirect_tqdm([logging.getLogger("mpihod")]),
    ):
        clock = threading.Thread(target=redraw, daemon=True)
        clock.start()
        _open_bars.append(bar)
        try:
            yield bar
        finally:
            _open_bars.pop()
            closed.set()
            clock.join()
