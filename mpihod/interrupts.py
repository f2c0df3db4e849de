"""SIGTERM and SIGUSR1 ask a run to save and stop.

They are blocked and looked for between tasks, not handled: Corrfunc swaps in its own handler during a count,
and after SIGTERM it fails in every later call.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGUSR1}


class Interrupted(Exception):
    """The run was asked to stop. All finished work is saved."""


@contextmanager
def deferred_signals() -> Iterator[None]:
    """Enter before any library starts a thread: each thread inherits the block from its parent."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        while stop_requested():
            signal.sigwait(_STOP_SIGNALS)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def stop_requested() -> bool:
    return not _STOP_SIGNALS.isdisjoint(signal.sigpending())
