"""Large scratch arrays, which cost only as much as is written to them."""

import contextlib
import ctypes
import functools
import math
import mmap
import threading
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.buffer_callback import buffer_callback

from jaxsvm._core import device

MOST_BYTES = 5 * 2**29

_turn = threading.Condition()
_held: dict[object, int] = {}


def most_scratch(wanted: int = MOST_BYTES) -> int:
    """Bytes: up to `MOST_BYTES`, halved until it is well within the free memory."""
    most = MOST_BYTES
    while not device.has_room(min(most, wanted), share=0.4):
        most //= 2
    return min(most, wanted)


def unwritten(shape: tuple[int, ...], dtype: Any = jnp.float32) -> jax.Array:
    """An array that may hold anything. A CPU's pages are taken only when they are first written."""
    if device.is_accelerator():
        return lax.empty(shape, dtype)
    array = _allocate(shape, dtype)
    if hasattr(mmap, "MADV_HUGEPAGE"):  # small pages take eight times as long to fill
        start = array.unsafe_buffer_pointer()
        extent = ctypes.c_void_p(start - start % mmap.PAGESIZE), ctypes.c_size_t(array.nbytes)
        ctypes.CDLL(None).madvise(*extent, mmap.MADV_HUGEPAGE)
    return array


@functools.partial(jax.jit, static_argnums=(0, 1))
def _allocate(shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """On a CPU `lax.empty` writes zeros, and an array from NumPy cannot be updated in place."""
    return buffer_callback(lambda *_: None, jax.ShapeDtypeStruct(shape, dtype))()


@contextlib.contextmanager
def scratch(shape: tuple[int, ...]) -> Iterator[jax.Array]:
    """An `unwritten` array. Threads wait their turn, so that together they stay in bounds."""
    size, holder = 4 * math.prod(shape), object()
    try:
        with _turn:
            _turn.wait_for(lambda: not _held or sum(_held.values()) + size <= most_scratch())
            _held[holder] = size
        yield unwritten(shape)
    finally:
        with _turn:
            _held.pop(holder, None)
            _turn.notify_all()
