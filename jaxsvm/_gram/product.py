"""Blocks of kernel values and tiled products with them, for dense or sparse rows."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, bucket, entry, iota, pad_to, pieces, pytree, static
from jaxsvm._core.precision import dot
from jaxsvm._gram.sparse import SparseRows, SparseTile
from jaxsvm.kernels import Kernel, Linear

MOST_FOLDED = 2**23  # weights, for sparse rows; more would cost more to clear than tables do


class Listed(NamedTuple):
    """The first `count` entries of `index`. Work is proportional to `count`, which may be traced."""

    index: Array
    count: Array


@pytree
class Space:
    """A kernel, and a point near the data for those kernels that a shift does not change."""

    kernel: Kernel
    centre: Array | None
    near: bool = static(default=False)  # the training rows lie so near it that float64 needs no careful blocks

    def stays_sparse(self, rows: Any) -> bool:
        """Other kernels see sparse rows as dense tiles."""
        return isinstance(rows, SparseRows) and self.kernel.has_dot_form

    def folds(self, rows: Any, columns: int = 1) -> bool:
        """Whether a product first sums its sources into a vector of weights for each of its `columns`."""
        too_large = isinstance(rows, SparseRows) and (columns > 32 or rows.width * columns > MOST_FOLDED)
        return isinstance(self.kernel, Linear) and not too_large

    def prepare(self, rows: Any, index: Array, dtype: Any, valid: Array = True) -> Any:
        if not isinstance(rows, SparseRows):
            return self.kernel.prepare(rows.at[index].get(mode="promise_in_bounds"), self.centre, dtype)
        if self.kernel.has_dot_form:
            return SparseTile(rows, index, valid, rows.squares[index].astype(dtype))
        return self.kernel.prepare(rows.dense(index), None, dtype)

    def block(self, a: Any, b: Any, dtype: Any) -> jax.Array:
        if isinstance(a, SparseTile):
            table = b.table() if isinstance(b, SparseTile) else b
            return self.kernel.of_dots(a.dots(table), a.squares[:, None], b.squares)
        return self.kernel.block(a, b, careful=dtype == jnp.float64 and not self.near)

    def survey(self, rows: Any) -> tuple[jax.Array, jax.Array]:
        """Each row's k(x, x) and `Kernel.rounding`, in float64."""

        def both(prepared: Any) -> tuple[jax.Array, jax.Array]:
            return self.kernel.diagonal(prepared), self.kernel.rounding(prepared)

        if self.stays_sparse(rows):  # only a row's length matters
            return both(self.kernel.prepare(jnp.sqrt(rows.squares)[:, None], None, jnp.float64))
        size = min(len(rows), max(8, 2**17 // row_width(rows)))
        tiles = pad_to(iota(len(rows)), -(-len(rows) // size) * size).reshape(-1, size)
        parts = lax.map(lambda index: both(self.prepare(rows, index, jnp.float64)), tiles)
        return jax.tree.map(lambda part: part.ravel()[: len(rows)], parts)

    def tile_shape(self, rows: Any, many_sources: bool, targets: int = 0) -> tuple[int, int]:
        """Targets by sources, for up to `targets` rows. Each tile has a fixed cost, and the last ones are padded."""
        if device.is_accelerator():
            shape = 28672, 896
        else:
            height = bucket((targets or 57_344) // 16)
            wide = row_width(rows) > 512  # a tile of wide rows leaves the cache, and should meet more partners
            shape = min(height, 1792 if wide else 3584), 256 if (many_sources or wide) and height > 224 else 128
        if self.stays_sparse(rows):
            return shape[0] if device.is_accelerator() else 448, 128
        limit = max(8, 2**25 // row_width(rows))
        return min(shape[0], limit), min(shape[1], limit)

    def product(
        self,
        A: Any,
        targets: Listed,
        B: Any,
        sources: Listed,
        coef: Array,
        dtype: Any,
        shape: tuple[int, int],
        skip: Array = 0,
    ) -> jax.Array:
        """out[i] = Σ_j k(A[targets[i]], B[sources[j]]) coef[j], with `coef` a vector or a matrix.

        Kernel values have `dtype`; their sums over tiles have the dtype of `coef`. The sources start
        after `skip` entries.
        """
        height, width = min(shape[0], len(targets.index)), min(shape[1], len(sources.index))
        target_index = pad_to(targets.index, -(-len(targets.index) // height) * height)
        chunks = pieces(sources.count, width)
        tiles = jnp.where(chunks > 0, pieces(targets.count, height), 0)

        def source_chunk(number: Array) -> tuple[Any, Array]:
            # Rows are often sorted by label. An even, shuffled sample keeps float32 sums small, and so their rounding.
            place = number + chunks * shuffled(width)
            valid = place < sources.count
            place = skip + jnp.where(valid, place, number)  # padding repeats a real row, whose values are finite
            index, weights = (v.at[place].get(mode="promise_in_bounds") for v in (sources.index, coef))
            return self.prepare(B, index, dtype, valid), jnp.where(valid, weights.T, 0).T.astype(dtype)

        def against_sources(a: Any) -> jax.Array:
            def add(number: Array, total: Array) -> jax.Array:
                b, weights = source_chunk(number)
                return total + weigh(self.block(a, b, dtype), weights)

            return lax.fori_loop(jnp.int32(0), chunks, add, jnp.zeros((height, *coef.shape[1:]), coef.dtype))

        if folds := self.folds(B, math.prod(coef.shape[1:])):

            def fold(number: Array, total: Array) -> jax.Array:
                b, weights = source_chunk(number)
                return b.added_to(total, weights) if isinstance(b, SparseTile) else total + dot(weights.T, b).T

            start = jnp.zeros((row_width(B), *coef.shape[1:]), coef.dtype)
            folded = lax.fori_loop(jnp.int32(0), chunks, fold, start).astype(dtype)

            def against_sources(a: Any) -> jax.Array:
                return (a.times(folded) if isinstance(a, SparseTile) else weigh(a, folded)).astype(coef.dtype)

        def add_to_targets(sums: Callable[[Any], Array], out: Array) -> jax.Array:
            def add(number: Array, out: Array) -> jax.Array:
                index, old = (lax.dynamic_slice_in_dim(v, number * height, height) for v in (target_index, out))
                a = self.prepare(A, index, dtype, number * height + iota(height) < targets.count)
                return lax.dynamic_update_slice_in_dim(out, old + sums(a), number * height, 0)

            return lax.fori_loop(jnp.int32(0), tiles, add, out)

        def from_table(number: Array, out: Array) -> jax.Array:  # a table is dear, so each meets all the targets
            b, weights = source_chunk(number)
            table = b.table()
            return add_to_targets(lambda a: weigh(self.block(a, table, dtype), weights), out)

        out = jnp.zeros((len(target_index), *coef.shape[1:]), coef.dtype)
        if self.stays_sparse(B) and not folds:
            return lax.fori_loop(jnp.int32(0), chunks * (tiles > 0), from_table, out)[: len(targets.index)]
        return add_to_targets(against_sources, out)[: len(targets.index)]


def sum_of_rows(matrix: Array, chosen: Listed, coef: Array, dtype: Any, power: int = 1) -> jax.Array:
    """matrix[chosen].T ** power @ coef, with products in `dtype`. No other row is read."""
    width = min(len(coef), 256 if device.is_accelerator() else 16)
    real = iota(len(coef) + -len(coef) % width) < chosen.count
    index = jnp.where(real, pad_to(chosen.index, len(real)), chosen.index[0]).reshape(-1, width)
    padded = jnp.where(real, pad_to(coef, len(real)).T, 0).T.astype(dtype).reshape(-1, width, *coef.shape[1:])

    def add(number: Array, total: Array) -> jax.Array:
        some, weights = entry(index, number), entry(padded, number)
        if coef.ndim == 1 and not device.is_accelerator():  # one pass, without a copy of the rows
            return total + sum(weights[k] * entry(matrix, some[k]).astype(dtype) ** power for k in range(width))
        return total + dot(weights.T, matrix.at[some].get(mode="promise_in_bounds").astype(dtype) ** power).T

    nothing = jnp.zeros((matrix.shape[1], *coef.shape[1:]), coef.dtype)
    return lax.fori_loop(jnp.int32(0), pieces(chosen.count, width), add, nothing)


def shuffled(size: int) -> np.ndarray:
    """0 to `size` in an order that keeps neighbours apart: steps of about the golden share."""
    step = next(step for step in itertools.count(int(0.618 * size)) if math.gcd(step, size) == 1)
    return (np.arange(size) * step % size).astype(np.int32)


def weigh(block: Array, weights: Array) -> jax.Array:
    """`block @ weights`. For a vector, XLA fuses the multiply-and-sum into the kernel's own loop."""
    return (block * weights).sum(1) if weights.ndim == 1 else dot(block, weights)


def row_width(rows: Any) -> int:
    return rows.width if isinstance(rows, SparseRows) else math.prod(rows.shape[1:])
