"""Sparse rows on the device, and the dot products between two tiles of them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core.arrays import Array, T, bucket, iota, pytree, static

SEGMENT = 16  # entries per segment: rows of any length become equal pieces of work
PAGE = 256  # segments per pass of a loop


@pytree
class SparseRows:
    """Rows cut into zero-padded segments. Row i owns segments `first[i]` to `first[i + 1]`."""

    columns: Array  # (segments, SEGMENT)
    values: Array  # (segments, SEGMENT)
    first: Array  # (rows + 1,)
    squares: Array  # (rows,)
    width: int = static()
    longest: int = static()  # a bound on one row's segments

    @staticmethod
    def of(matrix: Any, size: int) -> "SparseRows":
        """From a CSR matrix without repeated entries, padded with empty rows to `size`."""
        lengths = np.zeros(size, np.int64)
        lengths[: matrix.shape[0]] = np.diff(matrix.indptr)
        segments = -(-lengths // SEGMENT)
        first = np.concatenate([[0], np.cumsum(segments)])
        owner = np.repeat(np.arange(size), lengths)
        place = first[owner] * SEGMENT + np.arange(matrix.nnz) - matrix.indptr[owner]
        shape = (bucket(max(int(first[-1]), 4 * size)), SEGMENT)
        columns, values = np.zeros(shape, np.int32), np.zeros(shape, matrix.dtype)
        columns.ravel()[place], values.ravel()[place] = matrix.indices, matrix.data
        squares = np.bincount(owner, matrix.data.astype(float) ** 2, size).astype(float)
        longest = 1 << max(int(segments.max()) - 1, 7).bit_length()
        return SparseRows(columns, values, first.astype(np.int32), squares, matrix.shape[1], longest)

    def __len__(self) -> int:
        return len(self.squares)

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    def fold(self, index: Array, valid: Array, visit: Callable[[T, Array, Array, Array, Array], T], start: T) -> T:
        """Call `visit(state, owner, ordinal, columns, values)` on pages of the segments of rows `index`."""
        counts = jnp.where(valid, self.first[index + 1] - self.first[index], 0)
        ends = jnp.cumsum(counts, dtype=jnp.int32)
        offsets = self.first[index + 1] - ends

        def page(number: Array, state: T) -> T:
            ordinal = number * PAGE + iota(PAGE)
            owner = jnp.minimum(jnp.searchsorted(ends, ordinal, side="right"), len(index) - 1)
            real = ordinal < ends[-1]
            segment = jnp.where(real, offsets[owner] + ordinal, 0)
            return visit(state, owner, ordinal, self.columns[segment], self.values[segment] * real[:, None])

        return lax.fori_loop(jnp.int32(0), -(-ends[-1] // PAGE), page, start)

    def dense(self, index: Array) -> jax.Array:
        def write(tile: Array, owner: Array, _: Array, columns: Array, values: Array) -> jax.Array:
            return tile.at[owner[:, None], columns].add(values)

        return self.fold(index, True, write, jnp.zeros((len(index), self.width), self.dtype))


@pytree
class SparseTile:
    rows: SparseRows
    index: Array
    valid: Array
    squares: Array

    def dots(self, other: "SparseTile") -> jax.Array:
        """Spread `other` into a table with a row per column; each entry of ours then adds a row of it."""
        dtype, count = self.squares.dtype, len(other.index)
        slots, height = other._slots()

        def spread(table: Array, owner: Array, _: Array, columns: Array, values: Array) -> jax.Array:
            return table.at[slots(columns), owner[:, None]].add(values.astype(dtype))

        table = other.rows.fold(other.index, other.valid, spread, jnp.zeros((height, count), dtype))

        def add(dots: Array, owner: Array, _: Array, columns: Array, values: Array) -> jax.Array:
            columns, values = slots(columns), values.astype(dtype)
            parts = sum(
                values[:, k, None] * table.at[columns[:, k]].get(mode="promise_in_bounds") for k in range(SEGMENT)
            )
            return dots.at[owner].add(parts, indices_are_sorted=True, mode="promise_in_bounds")

        return self.rows.fold(self.index, self.valid, add, jnp.zeros((len(self.index), count), dtype))

    def _slots(self) -> tuple[Callable[[Array], Array], int]:
        """Number this tile's columns from 1 where that makes the table smaller; 0 is then a row of zeros."""
        height = len(self.index) * self.rows.longest * SEGMENT + 1
        if self.rows.width <= height:
            return lambda columns: columns, self.rows.width

        def claim(slot: Array, _: Array, ordinal: Array, columns: Array, values: Array) -> jax.Array:
            return slot.at[columns].max(jnp.where(values != 0, 1 + ordinal[:, None] * SEGMENT + iota(SEGMENT), 0))

        slot = self.rows.fold(self.index, self.valid, claim, jnp.zeros(self.rows.width, jnp.int32))
        return lambda columns: slot[columns], height
