"""Eager prediction: support vectors that stay on the device, and new rows in batches of a few fixed sizes."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, bucket, iota, pad_to
from jaxsvm._core.codegen import tuned_jit
from jaxsvm._core.control import eagerly, fetch, in_precision, in_threads
from jaxsvm._core.precision import unshared
from jaxsvm._gram.matrix import Gram, surveyed, upload_rows
from jaxsvm._gram.product import Listed, Space
from jaxsvm._gram.shards import Shards
from jaxsvm._gram.sparse import SEGMENT, SparseRows
from jaxsvm._inputs.checks import on_host
from jaxsvm._inputs.rows import Schema, as_csr, is_sparse
from jaxsvm._models.pairs import join_segments
from jaxsvm.kernels import Linear

SPARE_NUMBERS = 2**24  # the most padding worth holding, so that another fit's predict compiles nothing
SPARSE_GAIN = 10  # a nonzero entry costs about as much as this many dense ones
HUGE = 1e10  # new rows with such entries could overflow float32 on the way to a kernel value
SOME = 224  # rows in a small batch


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
        self.vectors = vectors if len(used) == vectors.shape[0] and owner is None else vectors[used]
        width = coef.shape[1] + (0 if self.is_sparse else math.prod(schema.shape))
        capacity = bucket(max(len(used), min(schema.count, SPARE_NUMBERS // width)))
        with eagerly():
            padded = device.upload(
                coef[:, 0] if coef.shape[1] == 1 else coef, (capacity, *[coef.shape[1]] * (coef.shape[1] > 1))
            )
            rows = upload_rows(self.vectors, capacity)
            if precise and not space.stays_sparse(rows):
                space = surveyed(Gram(space, rows, count=np.int32(len(used))))[0].space
            else:  # float32 would not do for rows far from the centre
                space = dataclasses.replace(space, near=True)
            self.terms = jax.device_put((space, rows, padded, ends.astype(np.int32), precise))
        self.least = SOME if capacity * width <= 2**15 else 8  # a small model gains nothing from a second size
        # A batch's rows and its values stay within a few tens of megabytes.
        largest = 229_376 if device.is_accelerator() else 7168
        numbers = max(width, 4 * len(intercept))
        self.batch = min(largest, max(8, bucket((largest << 10) // numbers) // 2))

    @functools.cached_property
    def _sparse_terms(self) -> Any:
        """The terms in sparse form, if they are so or are mostly zeros; else None."""
        assert self.terms
        if self.is_sparse:
            return self.terms
        space, dense, *rest = self.terms
        if device.is_accelerator() or not space.kernel.has_dot_form or isinstance(space.kernel, Linear):
            return None
        if not _mostly_zeros(self.vectors):
            return None
        # Sparse rows are not centred, so they must lie about the origin, and near enough to keep their digits.
        vectors = as_csr(self.vectors)
        rows = upload_rows(vectors, len(dense))
        offset = 0 if space.centre is None else np.square(np.asarray(space.centre, float)).sum()
        diagonal, rounding = fetch(jax.jit(Space.survey)(space, rows))
        near = 2 * offset * vectors.shape[0] <= np.square(vectors.data, dtype=float).sum()
        return (space, rows, *rest) if near and (rounding <= 1e3 * abs(diagonal)).all() else None

    def evaluate(self, X: Any, diagonal: Array | None, then: Callable[[Array], Array]) -> np.ndarray:
        if self.terms is None:
            return then(self._from_kernel_values(X, diagonal))
        count, shards = X.shape[0], Shards.of(X)
        with eagerly():
            if shards.mesh:
                return then(on_host(_sum_sharded(self.terms, X, self.diagonal_weight, shards)) + self.intercept)
            many = count > 4 * SOME
            sparse_terms = self._sparse_terms if self.is_sparse or (many and _mostly_zeros(X[:: count // 64])) else None
            height = self.least if count <= 8 else min(_batch_height(count, bool(sparse_terms)), self.batch)

            def launch(first: int) -> tuple[jax.Array, int]:
                rows = X[first : first + height] if count > height else X
                return self._launch(sparse_terms, rows, height), rows.shape[0]

            def finish(launched: tuple[jax.Array, int]) -> Array:
                return then(np.asarray(launched[0])[: launched[1]] + self.intercept)

            firsts = range(0, count, height)
            if sparse_terms:
                calls = [functools.partial(lambda first: finish(launch(first)), first) for first in firsts]
                results = in_threads(calls, device.host_threads())
            else:  # one batch runs while the host finishes the last
                ahead = itertools.pairwise(itertools.chain(map(launch, firsts), [None]))
                results = [finish(launched) for launched, _ in ahead if launched]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _launch(self, sparse_terms: Any, rows: Any, height: int) -> jax.Array:
        if sparse_terms:
            terms, padded = sparse_terms, SparseRows.of(as_csr(rows), height)
        else:
            terms, padded = self.terms, pad_to(rows.toarray() if is_sparse(rows) else rows, height).view()
        values = rows.data if is_sparse(rows) else rows
        if values.size and max(values.max(), -float(values.min())) > HUGE:
            terms = *terms[:-1], np.True_
        return _sum_terms(terms, padded, np.int32(rows.shape[0]), self.diagonal_weight)

    def _from_kernel_values(self, K: Any, diagonal: Array | None) -> np.ndarray:
        K = K[:, self.columns]
        sums = np.stack([K[:, a:b] @ self.coef[a:b] for a, b in zip(self.ends[:-1], self.ends[1:], strict=True)])
        return (
            join_segments(sums) + self.intercept + (0 if diagonal is None else self.diagonal_weight * diagonal[:, None])
        )


def _batch_height(count: int, sparse: bool) -> int:
    """One of few sizes, so that few compile: large enough for its fixed cost, and seldom much padding."""
    if sparse and not device.is_accelerator():  # padding is free, but a batch has one core
        return 8 * SOME
    return SOME if count <= SOME else next((size for size in (896, 7168, 57_344) if count <= 5 * size), 229_376)


def _mostly_zeros(rows: Any) -> bool:
    entries = rows.nnz if is_sparse(rows) else np.count_nonzero(rows)
    return bool(SPARSE_GAIN * (entries + SEGMENT * rows.shape[0]) < math.prod(rows.shape))


@functools.partial(tuned_jit, static_argnames="diagonal_weight")
def _sum_terms(terms: Any, X: Any, count: Array, diagonal_weight: float) -> jax.Array:
    space, vectors, coef, ends, precise = terms
    targets, shape = Listed(iota(len(X)), count), space.tile_shape(vectors, many_sources=len(ends) <= 11)
    if not space.stays_sparse(vectors):  # many classes each have few terms
        shape = shape[0], min(shape[1], max(32, 1 << (len(vectors) // (len(ends) - 1)).bit_length()))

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
