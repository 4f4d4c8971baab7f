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
#: What ``kill`` and a closed terminal send. Windows lacks the second.
_OTHERS = signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)
#: The signals that end the process, if it is the command's own.
_ENDING: list[int] = []


def _stop(*_: object) -> None:
    with contextlib.suppress(OSError):
        os.write(2, MESSAGE.encode())
    os._exit(STATUS)


def stop_on_interrupt() -> None:
    """Let Ctrl-C end the process, unless the process was told to ignore it."""
    _ENDING.extend(number for number in _OTHERS if signal.getsignal(number) is signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _stop)
        _ENDING.append(signal.SIGINT)


@contextlib.contextmanager
def last_step() -> Iterator[None]:
    """Let a signal raise, so that the block can undo its writing. Later it is too late."""
    for number in _ENDING:
        gc.disable()
        signal.signal(number, signal.default_int_handler)
    yield
    for number in _ENDING:
        signal.signal(number, signal.SIG_IGN)
