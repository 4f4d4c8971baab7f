"""The ``ihc-jax`` command."""

import contextlib
import importlib
import io
import os
import sys
from collections.abc import Sequence

from . import _interrupts
from ._options import parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 0, or 2 after one line about bad input.

    Examples
    --------
    >>> main(["compare", "no-such-file.csv", "--target", "class"])
    2
    """
    if argv is None:  # The process is the command's own.
        _interrupts.stop_on_interrupt()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Any label can be printed, in any locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = parser().parse_args(argv)
        # Imported late, so that help and mistakes in the options are answered at once.
        importlib.import_module(f"ihc_jax.cli._{options.command}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        with contextlib.suppress(OSError):  # Or Python would complain again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, ImportError, MemoryError) as error:
        message = " ".join(str(error).split()) or "Out of memory. Take a sample of the rows."
        print(f"ihc-jax: error: {message}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        sys.stderr.write(_interrupts.MESSAGE)
        return _interrupts.STATUS
    return 0
