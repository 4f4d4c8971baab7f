"""Frozen dataclasses that JAX can pass through its transformations."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.extend.core
import numpy as np

from .arrays import PyTree, needs_jax

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def pytree(cls: type[T]) -> type[T]:
    """Make ``cls`` a frozen dataclass that JAX can pass through its transformations.

    A field is traced unless its metadata marks it ``static``, for good or by a test of the object.
    """
    frozen: Any = dataclasses.dataclass(frozen=True)(cls)
    marks = {field.name: field.metadata.get("static") for field in dataclasses.fields(frozen)}

    def parted(self: T | None) -> tuple[tuple[str, ...], ...]:
        static = tuple(n for n, mark in marks.items() if (mark(self) if callable(mark) else mark))
        return static, tuple(name for name in marks if name not in static)

    fixed = None if any(map(callable, marks.values())) else parted(None)

    def flatten(self: T) -> tuple[list[Any], tuple[Any, ...]]:
        static, dynamic = fixed or parted(self)
        return [getattr(self, n) for n in dynamic], (static, *(getattr(self, n) for n in static))

    def unflatten(settings: tuple[Any, ...], leaves: Any) -> T:
        self: T = object.__new__(frozen)  # JAX may put anything in the leaves, so none is checked.
        names = [*settings[0], *(name for name in marks if name not in settings[0])]
        vars(self).update(zip(names, [*settings[1:], *leaves], strict=True))
        return self

    # Not register_dataclass: in JAX 0.10 it makes classes with like fields compare equal, and jit
    # then now and again runs one metric's compiled code for another.
    jax.tree_util.register_pytree_node(frozen, flatten, unflatten)
    return frozen


def parts_of(tree: PyTree, kind: Any) -> list[Any]:
    """Return the outermost nodes of one type in a pytree, such as the members of a metric."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def same_trees(first: PyTree, second: PyTree) -> bool:
    """Tell whether two pytrees have one form and equal values. A traced one equals only itself."""
    ours, form = jax.tree.flatten(first)
    theirs, other = jax.tree.flatten(second)
    return len({form, other}) == 1 and all(
        a is b or (not needs_jax(a, b) and np.array_equal(a, b))
        for a, b in zip(ours, theirs, strict=True)
    )
