"""A bar that shows how far a long job has come."""

import contextlib
from collections.abc import Callable, Iterator

#: Told how many more items are done.
Progress = Callable[[int], object]


def ignore(count: int) -> None:
    """Show no progress."""


@contextlib.contextmanager
def progress_bar(
    show: bool, total: int, title: str, unit: str, delay: float = 1
) -> Iterator[Progress]:
    """Yield a function that advances a bar on standard error. It waits ``delay`` seconds."""
    if not show:
        yield ignore
        return
    from tqdm import tqdm  # Imported late, to keep small jobs quick to start.

    with tqdm(total=total, desc=title, unit=unit, delay=delay) as bar:
        yield bar.update
