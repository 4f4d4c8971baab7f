"""What this process may use: its devices, cores and memory, a progress bar, and files."""

import contextlib
import contextvars
import functools
import math
import numbers
import os
import shutil
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

#: Set while a kernel is traced: whether this version of it is for a GPU or TPU.
tracing_for_accelerator = jax.make_user_context(None)


def platform() -> str:
    """Return the platform of the default device, such as ``"cpu"``."""
    device = jax.default_device.value
    return str(getattr(device, "platform", device) or jax.default_backend())


def for_accelerator() -> bool:
    """Tell whether the code that is being traced is to run on a GPU or TPU."""
    chosen = tracing_for_accelerator.value
    return platform() != "cpu" if chosen is None else bool(chosen)


def free_axes(mesh: Any = None) -> dict[str, int]:
    """Return the sizes of the axes of a mesh, or of the ambient one, that are not split by hand."""
    mesh = jax.sharding.get_abstract_mesh() if mesh is None else mesh
    return {name: size for name, size in mesh.shape.items() if name not in mesh.manual_axes}


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """Compute on this host's CPU in the block, unless JAX was told to leave that platform out."""
    with contextlib.ExitStack() as scopes:
        if platform() != "cpu":
            with contextlib.suppress(RuntimeError):
                scopes.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
                scopes.enter_context(jax.set_mesh(jax.sharding.Mesh(np.empty((), object), ())))
        yield


_CGROUP = Path("/sys/fs/cgroup")


def _numbers(*paths: Path) -> list[int]:
    """Return the numbers in the kernel's files, or none if one is absent or says "max"."""
    with contextlib.suppress(OSError, ValueError):
        return [int(word) for path in paths for word in path.read_text().split()]
    return []


@functools.cache
def _thread_pools(with_sklearn: bool) -> list[Any]:
    """Return the native libraries whose limit on threads we follow: OpenMP's, or else BLAS's.

    Finding them is slow. It is done again once scikit-learn, which brings OpenMP, is imported.
    """
    found = ThreadpoolController()
    return found.select(user_api="openmp").lib_controllers or found.lib_controllers


@functools.cache
def _cores() -> int:
    """Count the cores that the process's affinity and any container's quota allow."""
    import joblib  # Imported late, to keep small jobs quick to start.

    return int(joblib.cpu_count())


_N_JOBS = contextvars.ContextVar("n_jobs", default=0)


def n_workers() -> int:
    """Count the cores that this process may use, within the limits of threadpoolctl and joblib."""
    limits = [_cores(), *(pool.num_threads for pool in _thread_pools("sklearn" in sys.modules))]
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits += [int(outermost)] if outermost.isdecimal() else []
    most = min(limits)
    wanted = _N_JOBS.get() or most
    return max(1, min(most, wanted if wanted > 0 else most + 1 + wanted))


@contextlib.contextmanager
def using_jobs(n_jobs: Any) -> Iterator[None]:
    """Let the block use so many cores. As in scikit-learn, -1 is all, and -2 is all but one."""
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0, but is {n_jobs!r}.")
    token = _N_JOBS.set(int(n_jobs))
    try:
        yield
    finally:
        _N_JOBS.reset(token)


def _host_memory() -> float:
    """Return the least of the machine's memory, a container's, and what ``ulimit`` has left."""
    if sys.platform == "win32":
        return math.inf
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    limits = [os.sysconf("SC_PHYS_PAGES") * page]
    limits += _numbers(_CGROUP / "memory.max") + _numbers(_CGROUP / "memory/memory.limit_in_bytes")
    pages = _numbers(Path("/proc/self/statm")) or [0] * 6
    for kind, used in (resource.RLIMIT_AS, pages[0]), (resource.RLIMIT_DATA, pages[5]):
        if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(max(0, most - used * page))
    return min(limits)


def check_memory(needed: int, what: str, cure: str, available: float | None = None) -> None:
    """Refuse to build ``what`` if it needs more bytes than are ``available``, or than the host has.

    Trying would end in a ``MemoryError`` at best, and at worst in the death of the process.
    """
    if needed > 2**26 and needed > (most := available or _host_memory()):
        raise ValueError(
            f"{what} would take {needed / 1e9:,.1f} GB to build, and the memory holds "
            f"{most / 1e9:,.1f} GB. {cure}"
        )


#: The process that first computed. A fork of it inherits this value.
_first_process = functools.cache(os.getpid)


def check_not_forked() -> None:
    """Refuse to compute in a fork of a process that has done so, as it lacks JAX's threads."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "This process was forked after JAX had started its threads, so computing would hang. "
            "Start the workers with multiprocessing.get_context('spawn'), or use joblib."
        )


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


def threads_for(work: int) -> int:
    """Count the threads that repay their start, for about so many differences of coordinates."""
    wanted = 1 + work // 2**26
    return min(n_workers(), wanted) if wanted > 1 else 1


def job_size(m: int, most: int, threads: int) -> int:
    """Cut ``m`` queries into jobs of at most ``most``, so that all threads finish together."""
    most = most // 256 * 256 or most
    jobs = threads * math.ceil(m / (most * threads))
    return min(most, 256 * math.ceil(m / (256 * jobs)))


Item = TypeVar("Item")
Result = TypeVar("Result")

#: Each thread keeps its own workers, so none waits for another's. New ones would slow a short job.
_own_pools = threading.local()


def in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    """Yield ``function(item)`` for the items in order. An error cancels those not yet begun."""
    # Python closes pools when the main thread ends.
    if min(threads, len(items)) <= 1 or not threading.main_thread().is_alive():
        yield from map(function, items)
        return
    x64 = jax.enable_x64.value
    device = jax.default_device.value
    errors = np.geterr()
    n_jobs = _N_JOBS.get()

    def call(item: Item) -> Result:  # These settings do not pass to another thread.
        _N_JOBS.set(n_jobs)
        with jax.enable_x64(x64), jax.default_device(device), np.errstate(**errors):
            return function(item)

    pools: dict[Any, ThreadPoolExecutor] = vars(_own_pools)
    if threads not in pools:
        pools[threads] = ThreadPoolExecutor(threads)
    yield from pools[threads].map(call, items)


@functools.cache
def keep_freed_memory() -> None:
    """Free one large, untouched block, from which glibc learns to reuse blocks of up to that size.

    Until then it returns each tile to the system, and faulting the next one in costs more than
    computing it.
    """
    np.empty(2**25 - 2**16, np.uint8)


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
