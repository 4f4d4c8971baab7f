"""Frozen dataclasses as pytrees."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def pytree(cls: type[T]) -> type[T]:
    """Make ``cls`` a frozen dataclass that JAX can pass through its transformations."""
    frozen: Any = dataclasses.dataclass(frozen=True)(cls)
    static = [f.name for f in dataclasses.fields(frozen) if f.metadata.get("static")]
    dynamic = [f.name for f in dataclasses.fields(frozen) if f.name not in static]

    def flatten(self: T) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(self, n) for n in dynamic], tuple(getattr(self, n) for n in static)

    def unflatten(settings: tuple[Any, ...], leaves: Any) -> T:
        return frozen(**dict(zip([*static, *dynamic], [*settings, *leaves], strict=True)))

    # Not register_dataclass: in JAX 0.10 it makes classes with like fields compare equal, and jit
    # then now and again runs one metric's compiled code for another.
    jax.tree_util.register_pytree_node(frozen, flatten, unflatten)
    return frozen


def parts_of(tree: Any, kind: type) -> list[Any]:
    """Return the outermost nodes of one type in a pytree, such as the members of a metric."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
