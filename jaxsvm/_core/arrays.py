"""Pytrees, and array helpers that serve NumPy (eager calls) and JAX (traced calls) alike."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

# A NumPy array in an eager call, a JAX array or tracer otherwise.
Array: TypeAlias = Any
T = TypeVar("T")


def static(default: Any = dataclasses.MISSING) -> Any:
    """A field that is part of a pytree's structure, not one of its leaves."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a class an immutable dataclass that passes through JAX's transformations."""
    plain_repr = cls.__repr__ is object.__repr__
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False, repr=plain_repr)(cls))


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if anything is traced, else NumPy, which compiles nothing and keeps float64."""
    return jnp if is_traced(*trees) else np


def is_float(array: Array) -> bool:
    return bool(jnp.issubdtype(array.dtype if hasattr(array, "dtype") else type(array), jnp.floating))


def bucket(size: int) -> int:
    """The padded size for `size`, so that nearby sizes share one compilation.

    Edges are 7·2^k, away from the round sizes that people choose. Large sizes get finer steps to save memory.
    """
    edge = 224
    while edge < size:
        edge *= 2
    step = edge if edge < 100_000 else edge // 8
    return max(-(-size // step), 1) * step


def pad_to(array: Array, size: int, axis: int = 0, fill: Any = 0) -> Array:
    missing = size - array.shape[axis]
    if missing == 0:
        return array
    xp = np if isinstance(array, np.ndarray) else jnp
    shape = list(array.shape)
    shape[axis] = missing
    return xp.concatenate([array, xp.full(shape, fill, array.dtype)], axis)


def select(mask: Array, chosen: T, other: T) -> T:
    """`where` over two pytrees; `mask` matches the leading axes of every leaf."""
    xp = namespace(mask, chosen, other)
    if xp is np and mask.all():
        return chosen

    def where(a: Array, b: Array) -> Array:
        return a if a is b else xp.where(mask.reshape(mask.shape + (1,) * (a.ndim - mask.ndim)), a, b)

    return jax.tree.map(where, chosen, other)


def first_that(cases: Iterable[tuple[int, Array]], default: int) -> Array:
    """The code of the first case whose condition holds. `jnp.select` would break local float64 with an argmax."""
    cases = list(cases)
    xp, result = namespace(cases), np.int32(default)
    for code, holds in reversed(cases):
        result = xp.where(holds, np.int32(code), result)
    return result


def iota(size: int) -> jax.Array:
    return jax.lax.iota(jnp.int32, size)


def pieces(count: Array, size: int) -> jax.Array:
    """How many pieces of `size` hold a traced `count`. It is not negative, which spares `//` its tests of sign."""
    return jax.lax.div(jnp.int32(count) + (size - 1), np.int32(size))


def entry(array: Array, index: Array) -> jax.Array:
    """`array[index]` for an index known to be in range, which costs less to compile and to run."""
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def with_entry(array: Array, index: Array, value: Array) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def zero_where(failed: Array, tree: T) -> T:
    """Zero the float leaves of a failed fit, so that no NaN of theirs reaches a gradient."""
    return jax.tree.map(lambda leaf: jnp.where(failed, 0, leaf) if is_float(leaf) else leaf, tree)
