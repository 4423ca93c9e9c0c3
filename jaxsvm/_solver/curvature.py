"""A kernel matrix in float64 that can be multiplied with and, once shifted by a diagonal, solved with."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm._core.arrays import Array, iota
from jaxsvm._core.precision import dot
from jaxsvm._gram.matrix import Gram

Solver = Callable[[Array], Array]


def cholesky_solver(matrix: Array) -> Solver:
    lower = lax.linalg.cholesky(matrix.T, symmetrize_input=False)  # LAPACK reads by columns, so this copies nothing

    def solve(columns: Array) -> jax.Array:
        half = lax.linalg.triangular_solve(lower, columns, left_side=True, lower=True)
        return lax.linalg.triangular_solve(lower, half, left_side=True, lower=True, transpose_a=True)

    return solve


class Dense(NamedTuple):
    K: Array

    def diagonal(self) -> jax.Array:
        return jnp.abs(jnp.diagonal(self.K))

    def times(self, vector: Array) -> jax.Array:
        return dot(self.K, vector)

    def solver(self, shift: Array) -> Solver:
        """Solves (K + diag(shift)) x = columns."""
        return cholesky_solver(self.K + jnp.diag(shift))


class LowRank(NamedTuple):
    """K = factor @ factor.T."""

    factor: Array

    def diagonal(self) -> jax.Array:
        return (self.factor**2).sum(1)

    def times(self, vector: Array) -> jax.Array:
        return dot(self.factor, dot(vector.T, self.factor).T)

    def solver(self, shift: Array) -> Solver:
        """By the Woodbury identity."""
        scaled, core = self._woodbury(shift)
        solve = cholesky_solver(core)
        return lambda columns: columns / shift[:, None] - dot(scaled, solve(dot(columns.T, scaled).T))

    def inverse_factor(self, shift: Array) -> jax.Array:
        """W such that the inverse is diag(1/shift) - W Wᵀ, for many solves with one shift."""
        scaled, core = self._woodbury(shift)
        return lax.linalg.triangular_solve(lax.linalg.cholesky(core), scaled, lower=True, transpose_a=True)

    def _woodbury(self, shift: Array) -> tuple[jax.Array, jax.Array]:
        scaled = self.factor / shift[:, None]
        return scaled, jnp.eye(self.factor.shape[1]) + dot(scaled.T, self.factor)


def pivoted_cholesky(gram: Gram, rows: Array, diagonal: Array, negligible: Array, cap: int) -> tuple[Array, Array]:
    """A factor (rows, cap) of K[rows][:, rows], and the diagonal that it leaves out.

    It stops once each row's residual is `negligible`. Pivots come in batches, so the work is matrix products.
    """
    batch = min(32 if cap <= 256 else 64, len(rows))

    def extend(state: tuple[Array, ...]) -> tuple[Array, ...]:
        factor, residual, rank, passes = state
        _, pivots = lax.top_k(jnp.where(residual > negligible, jnp.log(residual), -jnp.inf).astype(jnp.float32), batch)
        columns = gram.columns(rows, rows[pivots], jnp.float64) - dot(factor, factor[pivots].T)
        # A pivot far smaller than the first would amplify the rounding of the rows outside the batch.
        least = jnp.maximum(negligible[pivots], 1e-3 * residual[pivots[0]])
        mixing, found = _orthogonalise(columns[pivots], least, cap - rank)
        columns = dot(columns, mixing)
        factor = lax.dynamic_update_slice_in_dim(factor, columns, rank, 1)
        residual = residual - (columns**2).sum(1)
        # A first pivot that rounding refused must not be offered again.
        residual = residual.at[pivots[0]].multiply(found > 0)
        return factor, residual, rank + found, passes + 1

    def going(state: tuple[Array, ...]) -> jax.Array:
        return (state[1] > negligible).any() & (state[2] < cap) & (state[3] < 16 + cap // 4)

    start = jnp.zeros((len(rows), cap + batch)), diagonal, jnp.int32(0), jnp.int32(0)
    factor, residual, *_ = lax.while_loop(going, extend, start)
    return factor[:, :cap], residual


def _orthogonalise(core: Array, least: Array, most: Array) -> tuple[jax.Array, jax.Array]:
    """The matrix that turns a batch's columns into new columns of the factor, and how many those are."""
    size = len(core)

    def eliminate(number: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        stacked, mixing, found = state  # the core above an identity that records the column operations
        pivots = jnp.where(jnp.diagonal(stacked) > least, jnp.diagonal(stacked), 0)
        best = jnp.where(pivots == pivots.max(), iota(size), 0).max()
        usable = (pivots[best] > 0) & (number < most)
        column = jnp.where(usable, stacked[:, best] * lax.rsqrt(pivots[best]), 0)
        return stacked - column[:, None] * column[:size], mixing.at[:, number].set(column[size:]), found + usable

    start = jnp.concatenate([core, jnp.eye(size)]), jnp.zeros((size, size)), jnp.int32(0)
    return lax.fori_loop(0, size, eliminate, start)[1:]
