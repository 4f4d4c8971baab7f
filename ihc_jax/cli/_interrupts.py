"""Ctrl-C stops the command at once, and leaves its files as they were.

Python's ``KeyboardInterrupt`` cannot promise that. It is lost if it is raised in a callback of the
garbage collector, which JAX has, and an import may turn it into another error.
"""

import contextlib
import gc
import os
import signal
from collections.abc import Iterator

MESSAGE = "ihc-jax: interrupted\n"
STATUS = 130


def _stop(*_: object) -> None:
    with contextlib.suppress(OSError):
        os.write(2, MESSAGE.encode())
    os._exit(STATUS)


def stop_on_interrupt() -> None:
    """Let Ctrl-C end the process, unless the process was told to ignore it."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _stop)


@contextlib.contextmanager
def last_step() -> Iterator[None]:
    """Let Ctrl-C raise as usual, so that the block can undo its writing. Later it is too late."""
    if signal.getsignal(signal.SIGINT) is not _stop:
        yield
        return
    gc.disable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, signal.SIG_IGN)
