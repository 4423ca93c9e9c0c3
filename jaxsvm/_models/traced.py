"""Prediction under a caller's trace: values as accurate as eager ones, and derivatives of any order."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxsvm._core.arrays import Array, iota, zero_where
from jaxsvm._core.compaction import compact_by_sums
from jaxsvm._core.control import in_precision, sealed
from jaxsvm._core.precision import Wide, callers_float, cast_floats, dot
from jaxsvm._gram.product import Listed, Space
from jaxsvm._gram.smooth import smooth_product


@functools.partial(jax.jit, static_argnames="diagonal_weight")
def evaluate_traced(
    X: Array,
    diagonal: Array | None,
    space: Space,
    vectors: Wide | None,
    coef: Wide,
    intercept: Wide,
    precise: Array,
    diagonal_weight: float,
) -> jax.Array:
    """Without `vectors`, X holds the kernel values of the support vectors and `diagonal` each k(x, x)."""
    failed = jnp.isnan(intercept.value).any()
    if len(coef.value) == 0:
        return jnp.broadcast_to(intercept.value, (len(X), len(intercept.value)))
    terms = cast_floats((X, diagonal, space, vectors, coef, intercept), callers_float())
    # NaN enters last, so that the gradient through a failed fit is 0 once the caller masks it.
    return jnp.where(failed, jnp.nan, _values(diagonal_weight, precise, failed, terms))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _values(diagonal_weight: float, precise: Array, failed: Array, terms: Any) -> jax.Array:
    def accurate(precise: Array, terms: Any) -> jax.Array:
        X, diagonal, space, vectors, coef, intercept = terms
        weights = coef.exact().astype(jnp.float64)
        if vectors is None:
            values = dot(X.astype(jnp.float64), weights)
        else:
            rows = vectors.exact()
            order, count, _ = compact_by_sums((weights != 0).any(1))
            weights = weights[order, 0] if weights.shape[1] == 1 else weights[order]
            operands = X, Listed(iota(len(X)), len(X)), rows, Listed(order, count), weights
            shape = space.tile_shape(rows, many_sources=True)
            values = in_precision(precise, lambda dtype: space.product(*operands, dtype, shape)).reshape(len(X), -1)
            diagonal = space.survey(X)[0] if diagonal_weight else None
        values += intercept.exact() + (diagonal_weight * diagonal[:, None] if diagonal_weight else 0)
        return values.astype(coef.value.dtype)

    return sealed(accurate)(precise, terms)


@_values.defjvp
def _values_jvp(diagonal_weight: float, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    _, failed, terms = primals
    coef = terms[4]

    def smooth(terms: Any, sources: Array) -> jax.Array:
        X, diagonal, space, vectors, coef, intercept = zero_where(failed, terms)
        if vectors is None:
            values = dot(X, coef.value)
        else:
            weights = coef.value[:, 0] if coef.value.shape[1] == 1 else coef.value
            values = smooth_product(space, X, jnp.ones(len(X), bool), vectors.value, sources, weights).reshape(
                len(X), -1
            )
            diagonal = space.kernel.diagonal(space.kernel.prepare(X, space.centre, weights.dtype))
        return values + intercept.value + (diagonal_weight * diagonal[:, None] if diagonal_weight else 0)

    # A coefficient of exactly 0 belongs to a row outside the model, and stays 0 nearby.
    sources = (coef.value != 0).any(1)
    tangent = jax.jvp(functools.partial(smooth, sources=sources), (terms,), (tangents[2],))[1]
    return _values(diagonal_weight, *primals), tangent
