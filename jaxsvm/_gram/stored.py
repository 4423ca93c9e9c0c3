"""Keeping the whole Gram matrix, where computing each value once is estimated to be fastest."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, iota, is_traced, pieces
from jaxsvm._core.codegen import tuned_jit
from jaxsvm._core.memory import unwritten
from jaxsvm._gram.matrix import STORED_ENTRY_COST, Gram
from jaxsvm._gram.sparse import SparseTile

PASSES_PER_FIT = 0.5  # of its own Gram matrix, that a typical fit computes
SMALL_PROBLEM = 1792  # rows; of so few, most columns are needed
DEAR_ENTRY = 1.0


def stored_if_it_pays(gram: Gram, shapes: Sequence[tuple[int, int]], repeats: int = 1) -> Gram:
    """For problems of these (count, rows), solved `repeats` times."""
    if gram.stored is not None or gram.shards.mesh:
        return gram
    size, cost, shortest = len(gram), gram.entry_cost, min(rows for _, rows in shapes)

    def cover(longest: int) -> float:
        return sum(count * rows**2 for count, rows in shapes if rows <= longest) / size**2

    small = size <= 4 * SMALL_PROBLEM and cover(SMALL_PROBLEM) > 0.9 and cost > DEAR_ENTRY
    # A stored column spans every row, which problems on a few of the rows gain little from.
    saving = repeats * PASSES_PER_FIT * cover(size) * (cost - 3 * STORED_ENTRY_COST * size / shortest)
    pays = gram.is_costly or (small and not device.is_accelerator()) or saving > cost + 1
    dtype = jnp.dtype("float64" if gram.is_costly else "float32")  # a costly kernel's must also serve the proof
    needed = dtype.itemsize * size**2
    if not pays or needed > 2**32 or not device.has_room(needed, share=0.3):
        return gram
    memory = lax.empty((size, size), dtype) if is_traced(gram) else unwritten((size, size), dtype)
    return dataclasses.replace(gram, stored=_whole_matrix(gram, memory))


@functools.partial(tuned_jit, donate_argnames="memory")
def _whole_matrix(gram: Gram, memory: Array) -> jax.Array:
    """Tiles on and below the diagonal are computed, and mirrored."""
    space, size, dtype = gram.space, len(gram), memory.dtype
    count = size if gram.count is None else gram.count
    height = min(size, max(32, size // 56) if gram.is_costly else 448)
    width = min(size, 128) if space.stays_sparse(gram.rows) else height

    def strip(number: Array, matrix: Array) -> jax.Array:
        j = lax.min(number * width, jnp.int32(size - width))
        sources: Any = space.prepare(gram.rows, j + iota(width), dtype)
        sources = sources.table() if isinstance(sources, SparseTile) else sources

        def fill(number: Array, matrix: Array) -> jax.Array:
            i = lax.min(j + number * height, jnp.int32(size - height))
            tile = space.block(space.prepare(gram.rows, i + iota(height), dtype), sources, dtype)
            return lax.dynamic_update_slice(lax.dynamic_update_slice(matrix, tile, (i, j)), tile.T, (j, i))

        return lax.fori_loop(jnp.int32(0), pieces(count - j, height), fill, matrix)

    blank = jnp.where(iota(size)[:, None] < 0, memory, 0)  # written in place, where `zeros` would take new memory
    return lax.fori_loop(jnp.int32(0), pieces(count, width), strip, blank)
