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

SMALL_ARRAY = 2**18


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


def tuned_jit(function: Callable[..., T], **settings: Any) -> Callable[..., T]:
    """`jit` with the CPU's widest vectors, and quicker compilation for small arrays, where that is most of the time.

    Only an outermost call may have such options.
    """
    wide: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    quick = wide | {"xla_llvm_disable_expensive_passes": True}
    if jax.__version_info__ < (0, 11):
        quick["xla_cpu_use_fusion_emitters"] = False
    plain, large, small = (jax.jit(function, compiler_options=options, **settings) for options in (None, wide, quick))

    @functools.wraps(function)
    def call(*args: Any) -> T:
        leaves = jax.tree.leaves(args)
        if is_traced(leaves) or device.is_accelerator():
            return plain(*args)
        return (small if all(getattr(leaf, "size", 1) <= SMALL_ARRAY for leaf in leaves) else large)(*args)

    return call
