"""Writing files, all or none."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

#: A file's bytes, or a function that writes them.
Content = bytes | Callable[[BinaryIO], object]


@contextlib.contextmanager
def _about(path: Path) -> Iterator[None]:
    """Let an error name the user's path, and not a draft's."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_files(contents: Mapping[Path, Content], *, through_links: bool = True) -> None:
    """Write all the files aside, and then move them in. A failure puts back what was there.

    A file that is replaced keeps its permissions. A link is written through, or else replaced.
    """
    targets = {path: path.resolve() if through_links else path for path in contents}
    with contextlib.ExitStack() as tidying, contextlib.ExitStack() as undoing:

        def beside(target: Path) -> Path:
            hidden = target.with_name(f".{uuid.uuid4().hex}.part")
            hidden.touch(exist_ok=False)
            tidying.callback(hidden.unlink, missing_ok=True)
            if target.exists():
                shutil.copymode(target, hidden)
            return hidden

        drafts = {}
        for path, content in contents.items():
            with _about(path):
                drafts[path] = beside(targets[path])
                with drafts[path].open("wb") as file:
                    file.write(content) if isinstance(content, bytes) else content(file)
                    file.flush()
                    os.fsync(file.fileno())
        for place, (path, target) in enumerate(targets.items(), 1):
            with _about(path):
                if not target.exists():
                    undoing.callback(target.unlink, missing_ok=True)
                elif place < len(targets):  # After the last, nothing can fail.
                    shutil.copy2(target, earlier := beside(target))
                    undoing.callback(earlier.replace, target)
                drafts[path].replace(target)
        undoing.pop_all()
