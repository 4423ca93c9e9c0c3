"""Eager prediction: support vectors that stay on the device, and new rows in batches of a few fixed sizes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, bucket, iota, pad_to
from jaxsvm._core.control import eagerly, in_precision
from jaxsvm._core.precision import unshared
from jaxsvm._gram.matrix import upload_rows
from jaxsvm._gram.product import Listed, Space
from jaxsvm._gram.shards import Shards
from jaxsvm._inputs.checks import on_host
from jaxsvm._inputs.rows import Schema, is_sparse
from jaxsvm._models.pairs import join_segments

SPARE_NUMBERS = 2**24  # the most padding worth holding, so that another fit's predict compiles nothing
WIDEST_TILE = 896
SOME = 224  # rows in the middle size of batch


class Resident:
    """An expansion's nonzero terms, padded and on the device."""

    def __init__(
        self,
        space: Space,
        vectors: Any,
        support: np.ndarray,
        coef: np.ndarray,
        intercept: np.ndarray,
        owner: Array | None,
        precise: bool,
        schema: Schema,
        diagonal_weight: float,
    ) -> None:
        space = unshared(space)
        self.intercept, self.diagonal_weight, self.is_sparse = intercept, diagonal_weight, is_sparse(vectors)
        used = np.flatnonzero(coef.any(1))
        ends = np.array([0, len(used)])
        if owner is not None:
            owner = np.asarray(owner)
            used = used[np.argsort(owner[used], kind="stable")]
            ends = np.searchsorted(owner[used], np.arange(coef.shape[1] + 2))
        coef = coef[used].astype(float)
        if vectors is None:
            self.columns, self.coef, self.ends, self.terms = support[used], coef, ends, None
            return
        width = coef.shape[1] + (0 if self.is_sparse else math.prod(schema.shape))
        capacity = bucket(max(len(used), min(schema.count, SPARE_NUMBERS // width))) + WIDEST_TILE * (owner is not None)
        with eagerly():
            padded = device.upload(
                coef[:, 0] if coef.shape[1] == 1 else coef, (capacity, *[coef.shape[1]] * (coef.shape[1] > 1))
            )
            self.terms = jax.device_put(
                (space, upload_rows(vectors[used], capacity), padded, ends.astype(np.int32), precise)
            )
        self.least = SOME if capacity * width <= 2**15 else 8  # a small model gains nothing from a second size
        # A batch's rows and its values stay within a few tens of megabytes.
        largest = 229_376 if device.is_accelerator() else 7168
        numbers = max(width, 4 * len(intercept))
        self.batch = min(largest, max(8, bucket((largest << 10) // numbers) // 2))

    def evaluate(self, X: Any, diagonal: Array | None, then: Callable[[Array], Array]) -> np.ndarray:
        if self.terms is None:
            return then(self._from_kernel_values(X, diagonal))
        count, shards = X.shape[0], Shards.of(X)
        with eagerly():
            if shards.mesh:
                return then(on_host(_sum_sharded(self.terms, X, self.diagonal_weight, shards)) + self.intercept)
            middle = 4 * SOME if self.is_sparse else SOME  # padding costs sparse rows little, and a batch much
            height = min(self.batch, self.least if count <= 8 else middle if count <= 4 * SOME else self.batch)
            results, pending = [], None
            for first in range(0, count + height, height):  # one batch runs while the host finishes the last
                rows = X[first : first + height] if count > height or first else X
                launched = rows.shape[0] and (self._launch(rows, height), rows.shape[0])
                if pending:
                    results.append(then(np.asarray(pending[0])[: pending[1]] + self.intercept))
                pending = launched
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _launch(self, rows: Any, height: int) -> jax.Array:
        count = np.int32(rows.shape[0])
        if self.is_sparse:
            import scipy.sparse

            rows = upload_rows(scipy.sparse.csr_array(rows), height)
        else:
            rows = pad_to(rows.toarray() if is_sparse(rows) else rows, height).view()
        return _sum_terms(self.terms, rows, count, self.diagonal_weight)

    def _from_kernel_values(self, K: Any, diagonal: Array | None) -> np.ndarray:
        K = K[:, self.columns]
        sums = np.stack([K[:, a:b] @ self.coef[a:b] for a, b in zip(self.ends[:-1], self.ends[1:], strict=True)])
        return (
            join_segments(sums) + self.intercept + (0 if diagonal is None else self.diagonal_weight * diagonal[:, None])
        )


@functools.partial(jax.jit, static_argnames="diagonal_weight")
def _sum_terms(terms: Any, X: Any, count: Array, diagonal_weight: float) -> jax.Array:
    space, vectors, coef, ends, precise = terms
    targets, shape = Listed(iota(len(X)), count), space.tile_shape(vectors, many_sources=len(ends) <= 11)

    def sums(dtype: Any) -> jax.Array:
        def of_segment(bounds: tuple[Array, Array]) -> jax.Array:
            sources = Listed(iota(len(vectors)), bounds[1] - bounds[0])
            return space.product(X, targets, vectors, sources, coef, dtype, shape, bounds[0]).reshape(len(X), -1)

        return lax.map(of_segment, (ends[:-1], ends[1:]))

    values = join_segments(in_precision(precise, sums))
    return values + diagonal_weight * space.survey(X)[0][:, None] if diagonal_weight else values


def _sum_sharded(terms: Any, X: jax.Array, diagonal_weight: float, shards: Shards) -> jax.Array:
    return _sum_local_terms(shards.collect(jax.device_get(terms)), shards.adopt(X), diagonal_weight, shards)


@functools.partial(jax.jit, static_argnames=("diagonal_weight", "shards"))
def _sum_local_terms(terms: Any, X: jax.Array, diagonal_weight: float, shards: Shards) -> jax.Array:
    return shards.map_rows(lambda terms, rows: _sum_terms(terms, rows, len(rows), diagonal_weight), terms, X)
