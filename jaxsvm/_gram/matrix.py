"""The Gram matrix of the training rows, as the solver sees it: never formed unless keeping it pays."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, bucket, iota, is_traced, pad_to, pieces, pytree, static
from jaxsvm._core.compaction import compact
from jaxsvm._core.control import fetch, in_precision
from jaxsvm._gram.product import Listed, Space, row_width, sum_of_rows
from jaxsvm._gram.shards import ONE_DEVICE, Shards
from jaxsvm._gram.sparse import SEGMENT, SparseRows
from jaxsvm.kernels import DOT_FORM_LIMIT, Function, Precomputed

STORED_ENTRY_COST = 0.3
COLUMN_COST = 0.005  # of weighing a kernel value once more
PAGE = 7168  # source rows that travel between devices at a time


@pytree
class Gram:
    """`rows` is None for a precomputed kernel. Otherwise a float32 `stored` serves float32 work only."""

    space: Space
    rows: Any
    stored: Array | None = None
    shards: Shards = static(default=ONE_DEVICE)
    count: Array | None = None  # of the rows before padding

    @staticmethod
    def of(space: Space, X: Any) -> "Gram":
        """Concrete rows are padded to a bucket and moved to the device; traced and sharded ones stay as they are."""
        if isinstance(space.kernel, Precomputed):
            return Gram(space, None, X if isinstance(X, jax.Array) else device.upload(X, (bucket(len(X)),) * 2))
        if isinstance(X, jax.Array):
            shards = Shards.of(X)
            return Gram(space, shards.adopt(X), shards=shards)
        return Gram(space, upload_rows(X, bucket(X.shape[0]), room=2), count=np.int32(X.shape[0]))

    def __len__(self) -> int:
        return len(self.stored if self.rows is None else self.rows)  # type: ignore[arg-type]

    @property
    def features(self) -> int:
        """The numbers that a kernel value reads from each row."""
        if self.rows is None:
            return 1
        return len(self.rows.values) * SEGMENT // len(self) if self.is_sparse else row_width(self.rows)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.rows, SparseRows)

    @property
    def is_costly(self) -> bool:
        """Whether the kernel calls a user's function, which should see each pair of rows once."""
        return any(isinstance(k, Function) for k in jax.tree.leaves(self.space, lambda k: isinstance(k, Function)))

    @property
    def rank(self) -> float:
        return np.inf if self.rows is None else self.space.kernel.rank(row_width(self.rows))

    @property
    def entry_cost(self) -> float:
        if self.stored is not None:
            return STORED_ENTRY_COST
        return self.space.kernel.entry_cost(100 + 10 * self.features if self.is_sparse else self.features)

    def product_cost(self, targets: Array, sources: Array, columns: int = 1) -> Array:
        if self.stored is None and self.space.folds(self.rows, columns):
            return (targets + sources) * (2 + (1.5 if self.is_sparse else 0.3) * self.features * columns**0.5)
        return targets * (self.entry_cost + COLUMN_COST * (columns - 1)) * sources

    def _reads_stored(self, dtype: Any) -> bool:
        return self.stored is not None and (
            self.rows is None or dtype == jnp.float32 or self.stored.dtype == jnp.float64
        )

    def block(self, a: Array, b: Array, dtype: Any, of: "Gram | None" = None) -> jax.Array:
        """K[a][:, b], where `b` may be rows `of` a gathered matrix."""
        if self._reads_stored(dtype):
            return self.stored.at[a[:, None], b].get(mode="promise_in_bounds").astype(dtype)  # type: ignore[union-attr]
        if self.space.stays_sparse(self.rows) and len(b) > 128 and len(b) % 112 == 0:  # a wide table leaves the cache
            strips = lax.map(lambda strip: self.block(a, strip, dtype, of), b.reshape(-1, 112))
            return strips.swapaxes(0, 1).reshape(len(a), len(b))
        sides = (self.rows, a), ((self if of is None else of).rows, b)
        return self.space.block(*(self.space.prepare(rows, index, dtype) for rows, index in sides), dtype)  # type: ignore[call-arg]

    def columns(self, a: Array, b: Array, dtype: Any, of: "Gram | None" = None) -> jax.Array:
        """`block` for a long `a`, a tile at a time."""
        height = min(len(a), 896 if self.rows is None else self.space.tile_shape(self.rows, True)[0])
        tiles = pad_to(a, -(-len(a) // height) * height).reshape(-1, height)
        return lax.map(lambda tile: self.block(tile, b, dtype, of), tiles).reshape(-1, len(b))[: len(a)]

    def specs(self) -> "Gram":
        """How the fields are split over the devices."""
        return Gram(PartitionSpec(), self.shards.split(0), None, self.shards)  # type: ignore[arg-type]

    def gather(self, index: Array) -> tuple["Gram", Array]:
        """A Gram matrix that holds the rows `index` on every device, and where they are in it."""
        if not self.shards.mesh:
            return self, index
        return Gram(self.space, self.shards.take(self.rows, index)), iota(len(index))

    def product(
        self, targets: Listed, sources: Listed, coef: Array, dtype: Any, many: bool = True, of: "Gram | None" = None
    ) -> jax.Array:
        """K[targets][:, sources] @ coef. The sources may be rows `of` a gathered matrix."""
        if not self._reads_stored(dtype):
            shape = self.space.tile_shape(self.rows, many, len(targets.index))
            return self.space.product(
                self.rows, targets, (self if of is None else of).rows, sources, coef, dtype, shape
            )
        # K is symmetric, and its rows are contiguous.
        sources = Listed(sources.index, jnp.where(targets.count > 0, sources.count, 0))
        return sum_of_rows(self.stored, sources, coef, dtype)[targets.index]

    def times(self, rows: Array, wanted: Array, sources: Listed, coef: Array, precise: Array) -> jax.Array:
        """K[rows][:, sources] @ coef where `wanted`, 0 elsewhere. On a mesh, `rows` are all of them in order."""
        split, same = self.shards.split(0), PartitionSpec()
        run = self.shards.run(Gram._times, (self.specs(), split, split, same, same, same), split)
        return run(self, rows, wanted, sources, coef, precise)

    def _times(self, rows: Array, wanted: Array, sources: Listed, coef: Array, precise: Array) -> jax.Array:
        positions, count, place = compact(wanted)
        targets = Listed(rows[positions] - self.shards.offset(len(rows)), count)

        def from_sources(index: Array, count: Array, weights: Array) -> jax.Array:
            gathered, index = self.gather(index)
            product = functools.partial(self.product, targets, Listed(index, count), weights, of=gathered)
            return in_precision(precise, product)

        if self.shards.mesh:
            page = min(PAGE, len(coef) // (2 * self.shards.count) + 1)
            padded = [pad_to(v, -(-len(v) // page) * page) for v in (sources.index, coef)]

            def add(number: Array, total: Array) -> jax.Array:
                index, weights = (lax.dynamic_slice_in_dim(v, number * page, page) for v in padded)
                return total + from_sources(index, jnp.minimum(sources.count - number * page, page), weights)

            nothing = jnp.zeros((len(rows), *coef.shape[1:]), coef.dtype)
            total = lax.fori_loop(jnp.int32(0), pieces(sources.count, page), add, nothing)
        else:
            total = from_sources(*sources, coef)
        return jnp.where(wanted, total[place].T, 0).T


@jax.jit
def survey(gram: Gram) -> tuple[jax.Array, jax.Array]:
    """Each row's k(x, x), and the size that its kernel values' rounding errors are relative to."""
    if gram.rows is None:
        diagonal = jnp.diagonal(gram.stored).astype(jnp.float64)  # type: ignore[arg-type]
        return diagonal, jnp.abs(gram.stored).max(1).astype(jnp.float64)  # type: ignore[arg-type]
    diagonal, rounding = gram.shards.map_rows(Space.survey, gram.space, gram.rows)
    return diagonal, rounding * (1 + gram.features**0.5 / 16)


def surveyed(gram: Gram) -> tuple[Gram, tuple[Array, Array]]:
    """The matrix with what a concrete survey tells of it, which spares compiling and time, and that survey."""
    diagonal, rounding = sizes = fetch(survey(gram))
    if is_traced(sizes):
        return gram, sizes
    near = bool((rounding <= DOT_FORM_LIMIT["float64"] * abs(diagonal))[: gram.count].all())
    return dataclasses.replace(gram, space=dataclasses.replace(gram.space, near=near)), sizes


def upload_rows(X: Any, size: int, room: int = 8) -> Any:
    if isinstance(X, np.ndarray):
        return device.upload(X, (size, *X.shape[1:]))
    return jax.device_put(SparseRows.of(X, size, room))
