"""Sparse rows on the device, and the dot products between two tiles of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, T, bucket, entry, iota, pad_to, pieces, pytree, static, with_entry
from jaxsvm._core.codegen import as_one_kernel

SEGMENT = 8  # entries per segment: rows of any length become equal pieces of work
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
    def of(matrix: Any, size: int, room: int = 8) -> "SparseRows":
        """From a CSR matrix without repeated entries, padded to `size` rows and at least `room` segments for each."""
        lengths = np.zeros(size, np.int64)
        lengths[: matrix.shape[0]] = np.diff(matrix.indptr)
        segments = -(-lengths // SEGMENT)
        first = np.concatenate([[0], np.cumsum(segments)])
        owner = np.repeat(np.arange(size), lengths)
        place = first[owner] * SEGMENT + np.arange(matrix.nnz) - matrix.indptr[owner]
        shape = (bucket(max(int(first[-1]), room * size)), SEGMENT)
        columns, values = np.zeros(shape, np.int32), np.zeros(shape, matrix.dtype)
        columns.ravel()[place], values.ravel()[place] = matrix.indices, matrix.data
        squares = np.bincount(owner, matrix.data.astype(float) ** 2, size).astype(float)
        longest = 1 << max(int(segments.max()) - 1, 15).bit_length()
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

        return lax.fori_loop(jnp.int32(0), pieces(ends[-1], PAGE), page, start)

    def dense(self, index: Array) -> jax.Array:
        def write(tile: Array, owner: Array, _: Array, columns: Array, values: Array) -> jax.Array:
            return tile.at[owner[:, None], columns].add(values)

        return self.fold(index, True, write, jnp.zeros((len(index), self.width), self.dtype))


class Table(NamedTuple):
    """A tile's rows as the columns of a dense array, which has a line for each feature that `slots` gives one."""

    lines: Array
    slots: Array | None  # None: each feature has its own line
    squares: Array

    def line_of(self, columns: Array) -> Array:
        return columns if self.slots is None else self.slots.at[columns].get(mode="promise_in_bounds")


@pytree
class SparseTile:
    rows: SparseRows
    index: Array
    valid: Array
    squares: Array

    def table(self) -> Table:
        rows, count = self.rows, len(self.index)
        height, slots = min(count * rows.longest * SEGMENT + 1, rows.width), None
        if height < rows.width:  # number the features in use from 1; line 0 stays empty

            def claim(slots: Array, _: Array, ordinal: Array, columns: Array, values: Array) -> jax.Array:
                return slots.at[columns].max(jnp.where(values != 0, 1 + ordinal[:, None] * SEGMENT + iota(SEGMENT), 0))

            slots = rows.fold(self.index, self.valid, claim, jnp.zeros(rows.width, jnp.int32))
        # With a single line no column would be read, which `as_one_kernel` does not allow.
        empty = Table(jnp.zeros((max(height, 2), count), self.squares.dtype), slots, self.squares)

        def spread(lines: Array, owner: Array, _: Array, columns: Array, values: Array) -> jax.Array:
            return lines.at[empty.line_of(columns), owner[:, None]].add(values.astype(lines.dtype))

        return empty._replace(lines=rows.fold(self.index, self.valid, spread, empty.lines))

    def added_to(self, total: Array, weights: Array) -> jax.Array:
        """total + rows.T @ weights."""

        def add(total: Array, owner: Array, _: Array, columns: Array, values: Array) -> jax.Array:
            values = values.reshape(*values.shape, *[1] * (weights.ndim - 1)).astype(total.dtype)
            return total.at[columns].add(values * weights[owner][:, None].astype(total.dtype), mode="promise_in_bounds")

        return self.rows.fold(self.index, self.valid, add, total)

    def times(self, matrix: Array) -> jax.Array:
        """rows @ matrix."""
        lines = pad_to(matrix.reshape(len(matrix), -1), max(len(matrix), 2))  # see `table`
        return self.dots(Table(lines, None, lines[0])).reshape(len(self.index), *matrix.shape[1:])

    def dots(self, table: Table) -> jax.Array:
        """Each entry of a row adds a line of `table` to the row's dot products."""
        if not device.is_accelerator():
            return self._dots_by_row(table)

        def add(dots: Array, owner: Array, _: Array, columns: Array, values: Array) -> jax.Array:
            lines = table.lines.at[table.line_of(columns)].get(mode="promise_in_bounds")
            parts = (values.astype(dots.dtype)[..., None] * lines).sum(1)
            return dots.at[owner].add(parts, indices_are_sorted=True, mode="promise_in_bounds")

        nothing = jnp.zeros((len(self.index), len(table.squares)), table.lines.dtype)
        return self.rows.fold(self.index, self.valid, add, nothing)

    def _dots_by_row(self, table: Table) -> jax.Array:
        dtype, width, first = table.lines.dtype, len(table.squares), self.rows.first[self.index]
        end = jnp.where(self.valid, self.rows.first[self.index + 1], first)

        def add(segment: Array, sums: Array) -> jax.Array:
            lines, values = table.line_of(entry(self.rows.columns, segment)), entry(self.rows.values, segment)
            return sums + sum(values[k].astype(dtype) * entry(table.lines, lines[k]) for k in range(SEGMENT))

        def fill(row: Array, dots: Array) -> jax.Array:
            return with_entry(
                dots, row, lax.fori_loop(entry(first, row), entry(end, row), add, jnp.zeros(width, dtype))
            )

        return as_one_kernel(lambda: lax.fori_loop(0, len(first), fill, jnp.zeros((len(first), width), dtype)))
