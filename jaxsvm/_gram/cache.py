"""Columns of the Gram matrix that a descent keeps, where reading a kernel value is far cheaper than computing it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, iota, namespace, pieces
from jaxsvm._core.compaction import compact
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed, sum_of_rows
from jaxsvm._gram.sparse import SparseTile


class Cache(NamedTuple):
    """For one problem on m rows, in float32. Nothing is evicted: a full cache takes no more."""

    values: Array  # (capacity, m); whatever was not written may hold anything
    slot: Array  # (m,) of each row's column, or -1
    used: Array

    @staticmethod
    def on(values: Array) -> "Cache":
        """An empty cache, or one for each problem."""
        xp, (*problems, _, m) = namespace(values), values.shape
        return Cache(values, xp.full((*problems, m), -1, "int32"), xp.zeros(problems, "int32"))

    def holds(self, positions: Array) -> jax.Array:
        return self.slot[positions] >= 0

    def has_room(self, columns: int) -> jax.Array:
        return self.used + columns <= len(self.values)

    def add(self, gram: Gram, rows: Listed, new: Listed) -> "Cache":
        """Compute the columns at the positions `new`, on the listed `rows`."""
        space, m, real = gram.space, len(rows.index), iota(len(new.index)) < new.count
        height = min(m, space.tile_shape(gram.rows, False, m if device.is_accelerator() else 28_672)[0])
        sources = space.prepare(gram.rows, rows.index[new.index], jnp.float32, real)
        sources = sources.table() if isinstance(sources, SparseTile) else sources

        def fill(number: Array, values: Array) -> jax.Array:
            first = lax.min(number * height, jnp.int32(m - height))
            targets = space.prepare(gram.rows, lax.dynamic_slice_in_dim(rows.index, first, height), jnp.float32)
            return lax.dynamic_update_slice(values, space.block(targets, sources, jnp.float32).T, (self.used, first))

        values = lax.fori_loop(jnp.int32(0), pieces(rows.count, height), fill, self.values)
        slot = self.slot.at[jnp.where(real, new.index, m)].set(self.used + iota(len(real)), mode="drop")
        return Cache(values, slot, self.used + new.count)

    def block(self, positions: Array) -> jax.Array:
        """The kernel values among rows that it holds."""
        return self.values.at[self.slot[positions][:, None], positions].get(mode="promise_in_bounds")

    def times(self, rows: Listed, positions: Array, coef: Array, power: int = 1) -> jax.Array:
        """On the listed `rows`, the sum of those columns at `positions` that it holds, weighted by `coef`."""
        order, count, _ = compact(self.holds(positions) & (coef != 0))
        total = sum_of_rows(self.values, Listed(self.slot[positions[order]], count), coef[order], jnp.float32, power)
        return jnp.where(iota(len(total)) < rows.count, total, 0)

    def typical_values(self, rows: Listed, coef: Array) -> jax.Array:
        """Each row's root mean square kernel value, weighted by coef². A column that it lacks counts as ones."""
        weights = (coef / (jnp.abs(coef).max() + 1e-30)) ** 2
        squares = self.times(rows, iota(len(coef)), weights, power=2) + (weights * (self.slot < 0)).sum()
        return jnp.sqrt(squares / (weights.sum() + 1e-30))
