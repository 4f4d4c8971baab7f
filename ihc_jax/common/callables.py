"""Users' functions, frozen as what they compute now, and the compiled code that holds them.

JAX keys compiled code by a function's identity. It would miss a change in a value that the
function reads, and would keep the code for good. So a function is traced afresh whenever it is
handed in, and code is compiled for that trace, and dropped when the function is.
"""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from ..core.arrays import Function
from .arrays import staged
from .devices import check_not_forked
from .pytrees import parts_of


@dataclasses.dataclass(frozen=True, eq=False)
class _Program:
    """One trace of a function. JAX's caches may keep it, so it holds the function only weakly.

    Under a caller's ``jit`` it holds it strongly: the results may have nothing else to hold it.
    """

    jaxpr: Jaxpr
    #: The values that it closes over, with ``None`` for each that an outer transformation traces.
    constants: list[Any]
    #: What it was traced for, its operations, a digest of its numbers, and the function's identity.
    key: tuple[Hashable, str, str, Hashable]
    source: Callable[[], Function | None]

    def __hash__(self) -> int:
        return hash(self.key[1:])

    def __eq__(self, other: object) -> bool:  # A dead function's identity may pass to another.
        return (
            isinstance(other, _Program)
            and self.key == other.key
            and (self.source() is None) == (other.source() is None)
        )


#: The latest program of each living function, under its identity and what it was traced for.
_PROGRAMS: dict[Hashable, _Program] = {}
#: Set by the first function. Until then no call need look for one among its arguments.
_IN_USE = threading.Event()
_COMPILED: dict[tuple[Hashable, tuple[_Program, ...]], Any] = {}


def _numbers(jaxpr: Jaxpr, constants: Sequence[Any]) -> Iterator[Any]:
    """Yield every value in a program. Its printed form abridges them."""
    yield from (value for value in constants if value is not None)
    atoms = [*jaxpr.outvars, *(atom for step in jaxpr.eqns for atom in step.invars)]
    yield from (atom.val for atom in atoms if isinstance(atom, Literal))
    for step in jaxpr.eqns:
        for value in step.params.values():
            for inner in value if isinstance(value, tuple) else [value]:
                if isinstance(inner, ClosedJaxpr):
                    yield from _numbers(inner.jaxpr, inner.consts)
                elif isinstance(inner, Jaxpr):
                    yield from _numbers(inner, ())


def _digest(values: Iterator[Any]) -> str:
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
            with jax.ensure_compile_time_eval():
                value = jax.random.key_data(value)
        digest.update(np.asarray(value).tobytes())
    return digest.hexdigest()


def _retire(slot: Hashable, *_: object) -> None:
    """Drop a function's program, and all the code that was compiled for any of its programs."""
    if old := _PROGRAMS.pop(slot, None):
        for key in list(_COMPILED):
            if any(program.key[3] == old.key[3] for program in key[1]):
                _COMPILED.pop(key, None)


def _trace(function: Function, arguments: tuple[Any, ...], x64: bool) -> tuple[_Program, list[Any]]:
    """Return the function's program, and the traced values that it closes over."""
    with jax.enable_x64(x64):  # The new lambda passes by JAX's own cache of traces.
        closed = jax.make_jaxpr(lambda *a: jax.numpy.asarray(function(*a)))(*arguments)
    outer = [value for value in closed.consts if isinstance(value, jax.core.Tracer)]
    constants = [
        None if isinstance(v, jax.core.Tracer) else v if isinstance(v, jax.Array) else np.array(v)
        for v in closed.consts
    ]
    # Each mention of a method makes a new object.
    parts = (function.__self__, function.__func__) if inspect.ismethod(function) else (function,)
    slot = *map(id, parts), arguments, x64, len(outer)
    key = (arguments, x64), str(closed.jaxpr), _digest(_numbers(closed.jaxpr, constants)), slot
    _IN_USE.set()
    if staged():
        return _Program(closed.jaxpr, constants, key, lambda: function), outer
    program = _PROGRAMS.get(slot)
    if program is None or program.key != key:
        _retire(slot)
        reference: Any = weakref.WeakMethod if inspect.ismethod(function) else weakref.ref
        source = (
            program.source if program else reference(function, functools.partial(_retire, slot))
        )
        program = _PROGRAMS[slot] = _Program(closed.jaxpr, constants, key, source)
    return program, outer


@jax.tree_util.register_pytree_node_class
class Frozen:
    """A function of arrays as it computed when this was made, whatever its values do later.

    It is a pytree whose leaves are any values of the function's that a caller is tracing.
    """

    def __init__(self, function: Function, *arguments: jax.ShapeDtypeStruct) -> None:
        if not type(
            function.__self__ if inspect.ismethod(function) else function
        ).__weakrefoffset__:
            function = functools.partial(function)  # This can be referred to weakly.
        self.function: Any = function
        self.program, self.outer = _trace(function, arguments, jax.enable_x64.value)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the result."""
        result: Any = self.program.jaxpr.outvars[0].aval
        return tuple(result.shape)

    def takes(self, *arguments: jax.ShapeDtypeStruct) -> bool:
        """Tell whether it was traced for these arguments, under JAX's present precision."""
        return self.program.key[0] == (arguments, jax.enable_x64.value)

    def __call__(self, *arguments: jax.Array) -> jax.Array:
        outer = iter(self.outer)
        constants = [next(outer) if value is None else value for value in self.program.constants]
        return jax.core.eval_jaxpr(self.program.jaxpr, constants, *arguments)[0]

    def __repr__(self) -> str:
        return repr(self.function)

    def tree_flatten(self) -> tuple[list[Any], _Program]:
        return self.outer, self.program

    @classmethod
    def tree_unflatten(cls, program: _Program, outer: Sequence[Any]) -> Self:
        frozen = object.__new__(cls)
        frozen.function = program.source()
        frozen.program = program
        frozen.outer = list(outer)
        return frozen

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __getstate__(self) -> tuple[Any, ...]:
        return self.function, self.program.key[0], self.program.key[2]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.function = state[0]
        self._pickled = state[1:]

    def __getattr__(self, name: str) -> Any:
        """Trace again after unpickling, on first use: until then the function may be in parts."""
        if name not in ("program", "outer"):
            raise AttributeError(name)
        traced_for, numbers = self._pickled
        program, outer = _trace(self.function, *traced_for)
        if program.key[2] != numbers:
            raise ValueError(
                f"{self.function!r} reads other values now than when it was fitted, so the model's "
                "radii no longer suit it. Set the values back, or fit it again."
            )
        self.program = program
        self.outer = outer
        return getattr(self, name)


def compiled_for(key: Hashable, arguments: Any, build: Callable[[], Any]) -> Any:
    """Return what ``build`` gave for this key, kept while the functions in ``arguments`` live."""
    check_not_forked()
    programs = (
        tuple(part.program for part in parts_of(arguments, Frozen)) if _IN_USE.is_set() else ()
    )
    if programs and staged():  # The caller's jit keeps the code.
        return build()
    if (found := _COMPILED.get((key, programs))) is None:
        found = _COMPILED.setdefault((key, programs), build())
    return found


def jit(function: Function, **options: Any) -> Function:
    """Return ``jax.jit(function)``, for a function whose arguments may hold a ``Frozen``."""

    def build() -> Function:  # JAX keeps code while the function lives, so each gets its own.
        return jax.jit(functools.wraps(function)(lambda *a: function(*a)), **options)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled_for(build, arguments, build)(*arguments)

    return call


class UntraceableError(ValueError):
    """A user's function needs plain arrays."""


def call_plainly(function: Function, name: str, shape: tuple[int, ...], *arrays: Any) -> Any:
    """Call a user's function that JAX cannot trace, on NumPy's arrays."""
    try:
        return np.asarray(function(*arrays), float).reshape(shape)
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(f"{name} failed, or gave the wrong count of numbers: {error}") from error


@contextlib.contextmanager
def check_traceable(
    name: str, arguments: str, returns: tuple[int, ...] = ()
) -> Iterator[Callable[[tuple[int, ...]], None]]:
    """Explain a failure to trace a user's function. The block passes on its result's shape."""
    shapes: list[tuple[int, ...]] = []
    wanted = "an array of the same shape" if returns else "one number"
    try:
        yield shapes.append
    except (TypeError, ValueError, IndexError) as error:
        raise UntraceableError(
            f"{name} cannot be traced by JAX on {arguments}. Write it with jax.numpy, and "
            f"jnp.where in place of if. It must return {wanted}. It raised: "
            f"{str(error).splitlines()[0] if str(error) else repr(error)}"
        ) from error
    if shapes != [returns]:
        cure = "Give a value for each." if returns else "Reduce it, with jnp.sum for instance."
        raise ValueError(
            f"{name} must return {wanted} for {arguments}, but returned shape {shapes[0]}. {cure}"
        )


def freeze(
    function: Function,
    name: str,
    arguments: str,
    *like: jax.ShapeDtypeStruct,
    returns: tuple[int, ...] = (),
) -> Frozen:
    """Freeze a user's function, which must give the shape ``returns`` for such ``arguments``."""
    with check_traceable(name, arguments, returns) as check:
        check((frozen := Frozen(function, *like)).shape)
    return frozen
