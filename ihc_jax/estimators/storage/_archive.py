"""A model file as a header and named arrays, written whole and read with its checksums."""

import io
import json
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ihc_jax import __version__
from ihc_jax.common import check_memory

Arrays = dict[str, NDArray[Any]]
Header = dict[str, Any]

#: The newest format. Raise it when an older release could not read the files.
FORMAT = 3
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    MemoryError,
    tokenize.TokenError,
)


def writer(header: Header, arrays: Arrays) -> Callable[[BinaryIO], None]:
    """Return a function that writes the archive to a file."""
    text = json.dumps(header | {"written_by": __version__})
    entries: dict[str, Any] = {"header": np.array(text.encode()), **arrays}
    return lambda file: np.savez(file, **entries)


def require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} do not fit the rest")


def _entries(archive: zipfile.ZipFile) -> Arrays:
    """Return an archive's arrays, in this machine's byte order. Each is read to its very end."""
    parts, arrays = archive.infolist(), {}
    check_memory(3 * sum(part.file_size for part in parts), "Its model", "Use a larger machine.")
    for part in parts:
        content = io.BytesIO(archive.read(part))
        array = np.lib.format.read_array(content)
        require(not content.read(1), part.filename)
        native = array.astype(array.dtype.newbyteorder("="), copy=False)
        arrays[part.filename.removesuffix(".npy")] = native
    return arrays


def read(path: Path, kinds: Container[str]) -> tuple[Header, Arrays]:
    """Return the header and the arrays of a whole file, of a known format and kind of model."""
    foreign = f"{path} is not a model saved by ihc_jax. Load a file from an estimator's save."
    with path.open("rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise ValueError(foreign)
        try:
            with zipfile.ZipFile(file) as archive:
                arrays = _entries(archive) if "header.npy" in archive.namelist() else {}
        except _UNREADABLE as error:
            raise ValueError(
                f"{path} is truncated or damaged ({error}). Restore it, or save the model again."
            ) from error
    try:
        header = json.loads(arrays.pop("header").item())
        kind, number = str(header["kind"]), int(header["format"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(foreign) from error
    if number > FORMAT and kind.startswith("ihc_jax."):
        raise ValueError(
            f"{path} has format {number}, which is newer than the format {FORMAT} that ihc_jax "
            f"{__version__} reads. Upgrade ihc_jax."
        )
    if kind not in kinds or number < 1:
        raise ValueError(foreign)
    return header, arrays
