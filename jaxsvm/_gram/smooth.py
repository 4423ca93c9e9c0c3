"""The differentiable twin of the tiled product, which derivative rules take their tangents from."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm._core.arrays import Array, iota, pad_to
from jaxsvm._core.compaction import compact_by_sums
from jaxsvm._core.control import anywhere
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Space, weigh

TILE = 256


def smooth_product(space: Space, A: Array, targets: Array, B: Array, sources: Array, coef: Array) -> jax.Array:
    """Σ_j k(A[i], B[j]) coef[j] over the j in mask `sources`, for the i in mask `targets`; 0 elsewhere.

    Reverse mode needs fixed trip counts, so the wanted rows are packed into the first tiles and the
    others are skipped. Tiles are recomputed on the way back, which keeps memory linear.
    """
    dtype = coef.dtype
    coef = jnp.where(sources, coef.T, 0).T

    def times(a: Array, b: Array, weights: Array) -> jax.Array:
        a, b = (space.kernel.prepare(rows, space.centre, dtype) for rows in (a, b))
        return weigh(space.kernel.block(a, b, careful=True), weights)

    if len(A) * len(B) <= TILE**2:
        return jnp.where(targets, times(A, B, coef).T, 0).T

    def packed(mask: Array, *arrays: Array) -> tuple[Any, ...]:
        index, count, place = compact_by_sums(mask)
        size = min(TILE, len(mask))
        index = pad_to(index, -(-len(index) // size) * size)
        listed = (iota(len(index)) < count).reshape(-1, size)
        return place, listed, *(array[index.reshape(-1, size)] for array in arrays)

    place, target_listed, a_tiles = packed(targets, A)
    _, source_listed, b_tiles, coef_tiles = packed(sources, B, coef)
    nothing = jnp.zeros((a_tiles.shape[1], *coef.shape[1:]), dtype)

    @jax.checkpoint
    def tile(a: Array, listed: Array, b: Array, weights: Array) -> jax.Array:
        return lax.cond(anywhere(listed[0]), lambda: times(a, b, jnp.where(listed, weights.T, 0).T), lambda: nothing)

    def all_sources(a: Array) -> jax.Array:
        chunks = source_listed, b_tiles, coef_tiles
        return lax.scan(lambda total, chunk: (total + tile(a, *chunk), None), nothing, chunks)[0]

    @jax.checkpoint
    def strip(target: tuple[Array, Array]) -> jax.Array:
        return lax.cond(anywhere(target[0][0]), all_sources, lambda _: nothing, target[1])

    out = lax.map(strip, (target_listed, a_tiles)).reshape(-1, *coef.shape[1:])
    return jnp.where(targets, out[place].T, 0).T


def smooth_times(gram: Gram, targets: Array, sources: Array, coef: Array) -> jax.Array:
    """K @ coef between masks of the training rows."""
    if gram.rows is None:
        return jnp.where(targets, weigh(gram.stored, jnp.where(sources, coef.T, 0).T).T, 0).T
    return smooth_product(gram.space, gram.rows, targets, gram.rows, sources, coef)


def smooth_diagonal(gram: Gram, dtype: Any) -> jax.Array:
    if gram.rows is None:
        return jnp.diagonal(gram.stored)  # type: ignore[arg-type]
    return gram.space.kernel.diagonal(gram.space.kernel.prepare(gram.rows, gram.space.centre, dtype))
