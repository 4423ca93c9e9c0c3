"""Hints to XLA's CPU compiler. They change how fast a program runs, never what it computes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, T, iota, is_traced


def as_one_kernel(function: Callable[[], T]) -> T:
    """Compile a loop of short operations into one native function, which saves a dispatch for each of them.

    It runs on one core, and may hold no scatter, sort or matrix product. Every array that `function` closes over must
    bear on its result: before JAX 0.12, an unused one aborts the compiler.
    """
    if device.is_accelerator():
        return function()

    def untagged() -> T:  # the tag belongs on the call, not on each operation in it
        with set_xla_metadata(xla_cpu_small_call=None, inlineable=None):
            return function()

    with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
        return jax.jit(untagged)()


def together(*scalars: Array) -> jax.Array:
    """Scalars as one vector that is computed once, by one operation, instead of again by each that reads it."""
    place, packed = iota(len(scalars)), scalars[0]
    for number, scalar in enumerate(scalars[1:], 1):
        packed = jnp.where(place == number, scalar, packed)
    return lax.optimization_barrier(packed)


def wide_jit(function: Callable[..., T], **settings: Any) -> Callable[..., T]:
    """`jit` with the widest vectors that the CPU has. Only an outermost call may ask for them."""
    inner = jax.jit(function, **settings)
    outermost = jax.jit(function, compiler_options={"xla_cpu_prefer_vector_width": 512}, **settings)

    @functools.wraps(function)
    def call(*args: Any) -> T:
        return (inner if is_traced(args) else outermost)(*args)

    return call
