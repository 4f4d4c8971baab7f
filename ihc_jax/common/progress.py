"""A bar that shows how far a long job has come."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(
    show: bool, total: int, title: str, unit: str, delay: float = 1
) -> Iterator[Callable[[int], object] | None]:
    """Yield a function that advances a bar on standard error. It waits ``delay`` seconds."""
    if not show:
        yield None
        return
    from tqdm import tqdm  # Imported late, to keep small jobs quick to start.

    with tqdm(total=total, desc=title, unit=unit, delay=delay) as bar:
        yield bar.update


#: Told how many more items are done.
Progress = Callable[[int], object]
