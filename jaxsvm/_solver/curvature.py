"""A kernel matrix in float64 that can be multiplied with and, once shifted by a diagonal, solved with."""

import functools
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
    """K = factor @ factor.T, where each row of the factor may stand for two variables."""

    factor: Array
    twins: int = 1

    def diagonal(self) -> jax.Array:
        return jnp.tile((self.factor**2).sum(1), self.twins)

    def times(self, vector: Array) -> jax.Array:
        return self._spread(self._condense(vector[:, None]))[:, 0]

    def solver(self, shift: Array) -> Solver:
        """By the Woodbury identity."""
        solve, inverse = cholesky_solver(self._core(shift)), 1 / shift[:, None]
        return lambda columns: inverse * (columns - self._spread(solve(self._condense(inverse * columns))))

    def inverse_factor(self, shift: Array) -> jax.Array:
        """W such that the inverse is diag(1/shift) - W Wᵀ, for many solves with one shift."""
        lower = lax.linalg.cholesky(self._core(shift))
        inverse = lax.linalg.triangular_solve(lower, jnp.eye(len(lower)), lower=True, transpose_a=True)
        return dot(self.factor / shift[:, None], inverse)

    def _per_row(self, columns: Array) -> jax.Array:
        return columns.reshape(self.twins, len(self.factor), -1).sum(0)

    def _condense(self, columns: Array) -> jax.Array:
        return dot(self._per_row(columns).T, self.factor).T

    def _spread(self, condensed: Array) -> jax.Array:
        return jnp.tile(dot(self.factor, condensed), (self.twins, 1))

    def _core(self, shift: Array) -> jax.Array:
        return jnp.eye(self.factor.shape[1]) + dot((self.factor * self._per_row(1 / shift)).T, self.factor)


def pivoted_cholesky(gram: Gram, rows: Array, diagonal: Array, negligible: Array, cap: int) -> tuple[Array, Array]:
    """A factor (rows, cap) of K[rows][:, rows], and the diagonal that it leaves out. Both are sharded like the rows.

    It stops once each row's residual is `negligible`. Pivots come in batches, so the work is matrix products.
    """
    split = gram.shards.split(0)
    run = gram.shards.run(functools.partial(_pivoted_cholesky, cap), (gram.specs(), split, split, split), split)
    return run(gram, rows, diagonal, negligible)


def _pivoted_cholesky(cap: int, gram: Gram, rows: Array, diagonal: Array, negligible: Array) -> tuple[Array, Array]:
    shards, batch = gram.shards, min(32 if cap <= 256 else 64, len(rows))
    positions, own_rows = iota(len(rows)) + shards.offset(len(rows)), rows - shards.offset(len(rows))

    def extend(state: tuple[Array, ...]) -> tuple[Array, ...]:
        factor, residual, rank, passes = state
        scores = jnp.where(residual > negligible, jnp.log(residual), -jnp.inf).astype(jnp.float32)
        of_pivots = functools.partial(shards.take, index=(pivots := shards.best(scores, positions, batch)[1]))
        gathered, index = gram.gather(of_pivots(rows))
        columns = gram.columns(own_rows, index, jnp.float64, of=gathered) - dot(factor, of_pivots(factor).T)
        # A pivot far smaller than the first would amplify the rounding of the rows outside the batch.
        least = jnp.maximum(of_pivots(negligible), 1e-3 * of_pivots(residual)[0])
        mixing, found = _orthogonalise(of_pivots(columns), least, cap - rank)
        columns = dot(columns, mixing)
        factor = lax.dynamic_update_slice_in_dim(factor, columns, rank, 1)
        # A first pivot that rounding refused must not be offered again.
        residual = jnp.where((positions == pivots[0]) & (found == 0), 0, residual - (columns**2).sum(1))
        return factor, residual, rank + found, passes + 1

    def going(state: tuple[Array, ...]) -> jax.Array:
        return (shards.sum((state[1] > negligible).sum()) > 0) & (state[2] < cap) & (state[3] < 16 + cap // 4)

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
