"""Control flow that runs in Python on concrete values and in XLA on traced ones."""

import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, T, is_traced


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Run jitted functions now, even inside a caller's trace, with float64 available to this thread only."""
    with (
        jax.core.eval_context(),
        jax.disable_jit(False),
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        np.errstate(all="ignore"),
        # Sharded rows bring their own mesh, which a current one would contradict.
        contextlib.nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None),
    ):
        yield


def fetch(tree: T) -> T:
    """Concrete results as NumPy arrays; traced ones as they are."""
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.core.Tracer) else np.asarray(leaf), tree)


def can_start_threads() -> bool:
    """Python starts none once the main thread has ended, though other threads and exit handlers still run."""
    return threading.main_thread().is_alive()


def in_threads(calls: Sequence[Callable[[], T]], threads: int, abandon: Callable[[], None] = lambda: None) -> list[T]:
    """Eager calls side by side. `abandon` tells those still running that one has failed, or that Ctrl-C came."""
    if min(threads, len(calls)) == 1 or not can_start_threads():
        return [call() for call in calls]
    chosen = jax.config.jax_default_device  # even None: another value would compile everything again

    def on_device(call: Callable[[], T]) -> T:
        with jax.default_device(chosen), eagerly():
            return call()

    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        try:
            return list(pool.map(on_device, calls))
        except BaseException:
            abandon()
            raise


def loop(going: Callable[[T], Array], advance: Callable[[T], T], state: T) -> T:
    if is_traced(state):
        return lax.while_loop(going, advance, state)
    while going(state):
        state = advance(state)
    return state


def when(needed: Array, update: Callable[[T], T], state: T) -> T:
    """`update(state)` if needed. A loop of at most one trip: unlike `cond`, it costs nothing under vmap."""
    if is_traced(needed):
        return lax.while_loop(lambda s: s[0], lambda s: (jnp.zeros((), bool), update(s[1])), (needed, state))[1]
    return update(state) if needed else state


@jax.custom_batching.custom_vmap
def anywhere(flag: Array) -> jax.Array:
    """`flag`; under vmap, whether it holds for any member.

    A `cond` on it stays a branch, where a batched one would run both ways and could not be transposed.
    """
    return flag


anywhere.def_vmap(lambda size, is_batched, flag: (anywhere(flag.any()), False))


def over_problems(function: Callable[..., T], *batch: Any) -> T:
    """Map over a leading axis: in turn on a CPU, where a finished problem then costs nothing; at once on a GPU."""
    count = len(jax.tree.leaves(batch)[0])
    if count == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], batch)))
    width = device.lockstep_width(max(max(leaf.shape[1:], default=1) for leaf in jax.tree.leaves(batch)))
    return lax.map(lambda one: function(*one), batch, batch_size=min(width, count) if width > 1 else None)


def over_groups(function: Callable[..., T], size: int, *batch: Any) -> T:
    """`over_problems` for a `function` of `size` consecutive problems."""
    grouped = jax.tree.map(lambda leaf: leaf.reshape(len(leaf) // size, size, *leaf.shape[1:]), batch)
    results = over_problems(function, *grouped)
    return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) * size, *leaf.shape[2:]), results)


def in_precision(precise: Array, function: Callable[[Any], T]) -> T:
    """`function(dtype)`, in float64 if `precise`. Both are compiled, so that a change of mind compiles nothing."""
    if precise is True:
        return function(jnp.float64)
    return lax.cond(precise, lambda: function(jnp.float64), lambda: function(jnp.float32))


def _on_mesh_of(tree: Any) -> contextlib.AbstractContextManager[Any]:
    """Make new arrays on the explicit mesh that `tree` is on, if any: JAX will not mix the two kinds."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    return contextlib.nullcontext() if mesh is None else jax.sharding.use_abstract_mesh(mesh)


def sealed(function: Callable[..., T], problem_axis: bool = False) -> Callable[..., T]:
    """Let `function` use float64 inside a caller's trace. It is not differentiable: wrap it in a `custom_jvp`.

    Local float64 breaks when JAX batches it outside its context, so vmap traces `function` anew inside.
    With `problem_axis`, the results and all arguments but the first lead with an axis of problems, which a
    batch that shares the first argument joins.
    """

    @jax.custom_batching.custom_vmap
    def call(*args: Any) -> T:
        with (
            jax.disable_jit(False),
            jax.enable_x64(True),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
            _on_mesh_of(args),
        ):
            return function(*args)

    @call.def_vmap
    def batched(size: int, is_batched: Any, *args: Any) -> tuple[T, Any]:
        flags, structure = jax.tree.leaves(is_batched), jax.tree.structure(args)

        if problem_axis and not any(jax.tree.leaves(is_batched[0])):

            def join(flag: bool, leaf: Array) -> Array:
                leaf = leaf if flag else jnp.broadcast_to(leaf, (size, *leaf.shape))
                return leaf.reshape(size * leaf.shape[1], *leaf.shape[2:])

            joined = call(args[0], *jax.tree.map(join, tuple(is_batched[1:]), args[1:]))
            result = jax.tree.map(lambda leaf: leaf.reshape(size, len(leaf) // size, *leaf.shape[1:]), joined)
            return result, jax.tree.map(lambda _: True, result)

        def mapped(*leaves: Any) -> T:
            def one(*varying: Any) -> T:
                rest = iter(varying)
                merged = [next(rest) if flag else leaf for flag, leaf in zip(flags, leaves, strict=True)]
                return function(*jax.tree.unflatten(structure, merged))

            return over_problems(one, *(leaf for flag, leaf in zip(flags, leaves, strict=True) if flag))

        result = sealed(mapped)(*jax.tree.leaves(args))
        return result, jax.tree.map(lambda _: True, result)

    return call
