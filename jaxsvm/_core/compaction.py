"""Listing the positions where a mask holds, in an array of fixed size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, entry, iota, with_entry
from jaxsvm._core.codegen import as_one_kernel


class Compacted(NamedTuple):
    positions: jax.Array  # padded with 0
    total: jax.Array  # at most their number
    place: jax.Array  # of each position in that list


def compact_by_sums(mask: Array, size: int | None = None) -> Compacted:
    """The form for accelerators, and for code that a caller may vmap or export."""
    size = size or len(mask)
    place = jnp.cumsum(mask, dtype=jnp.int32) - 1
    positions = jnp.zeros(size, jnp.int32).at[jnp.where(mask, place, size)].set(iota(len(mask)), mode="drop")
    return Compacted(positions, jnp.minimum(place[-1] + 1, size), jnp.maximum(place, 0))


def compact(mask: Array, size: int | None = None) -> Compacted:
    """On a CPU, one plain loop compiles and runs faster than a cumulative sum and a scatter."""
    if device.is_accelerator():
        return compact_by_sums(mask, size)
    size = size or len(mask)

    def visit(position: Array, state: Compacted) -> Compacted:
        holds = entry(mask, position)
        # Positions beyond `size` land in a spare slot.
        positions = with_entry(state.positions, state.total, lax.select(holds, position, jnp.int32(0)))
        total = state.total + holds.astype(jnp.int32)
        return Compacted(positions, total, with_entry(state.place, position, lax.max(total - 1, jnp.int32(0))))

    def run() -> Compacted:
        start = Compacted(jnp.zeros(size + 1, jnp.int32), jnp.int32(0), jnp.zeros(len(mask), jnp.int32))
        end = lax.fori_loop(jnp.int32(0), jnp.int32(len(mask)), visit, start)
        return Compacted(end.positions[:size], lax.min(end.total, jnp.int32(size)), end.place)

    return as_one_kernel(run)
