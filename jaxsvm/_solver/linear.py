"""Linear systems in the kernel matrix, for derivatives and for ridge regression."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm._core.arrays import Array, iota
from jaxsvm._core.compaction import compact
from jaxsvm._core.control import when
from jaxsvm._core.precision import dot
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed
from jaxsvm._solver.curvature import Dense

FACTORISED = (256, 768, 1792, 4096)  # each size is compiled


class System(NamedTuple):
    """(P K P + diag(shift)) x = P b on the variables in `mask`, where P removes each group's mean."""

    rows: Array  # (V,)
    mask: Array
    shift: Array
    members: Array  # (G, V), 1 where a masked variable is in the group

    def project(self, columns: Array) -> jax.Array:
        means = dot(self.members, columns) / jnp.maximum(self.members.sum(1, keepdims=True), 1)
        return jnp.where(self.mask[:, None], columns - dot(self.members.T, means), 0)

    def times(self, gram: Gram, columns: Array) -> jax.Array:
        order, count, _ = compact(self.mask)
        sources, coef = Listed(self.rows[order], count), gram.shards.everywhere(self.project(columns))[order]
        pull = gram.times(self.rows, self.mask, sources, coef[:, 0] if coef.shape[1] == 1 else coef, precise=True)
        return self.project(pull.reshape(coef.shape)) + self.shift[:, None] * columns


def solve_directly(gram: Gram, system: System, columns: Array, size: int) -> jax.Array:
    """By a factorisation of the at most `size` masked variables. NaN if the matrix is not positive definite."""
    order, count, place = compact(system.mask, size)
    real = iota(size) < count
    small = System(system.rows[order], real, jnp.where(real, system.shift[order], 1), system.members[:, order] * real)
    K = gram.columns(small.rows, small.rows, jnp.float64)
    K = jnp.where(real[:, None] & real, K, 0)
    # P K P, written so that it is one more pass over K.
    shares = small.members / jnp.maximum(small.members.sum(1, keepdims=True), 1)
    means = dot(shares, K)
    means -= dot(dot(means, shares.T), small.members) / 2
    for member, mean in zip(small.members, means, strict=True):
        K -= member[:, None] * mean + mean[:, None] * member
    solve = Dense(K).solver(small.shift)
    return system.project(solve(small.project(columns[order]))[jnp.minimum(place, size - 1)])


class Iterate(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    energy: Array
    steps: Array

    @staticmethod
    def start(columns: Array) -> "Iterate":
        return Iterate(0 * columns, columns, 0 * columns, jnp.ones(columns.shape[1]), jnp.int32(0))


def conjugate_gradients(
    times: Callable[[Array], Array], precondition: Callable[[Array], Array], state: Iterate, goal: Array, limit: Array
) -> Iterate:
    """Go on until each column's residual is nowhere above its `goal`, or `limit` steps are taken in all."""

    def unfinished(state: Iterate) -> jax.Array:
        return jnp.abs(state.residual).max(0) > goal

    def step(state: Iterate) -> Iterate:
        going, guess = unfinished(state), precondition(state.residual)
        energy = jnp.where(going, (state.residual * guess).sum(0), 1)
        direction = jnp.where(going, guess + energy / state.energy * state.direction, 0)
        image = times(direction)
        length = jnp.where(going, energy / (direction * image).sum(0), 0)
        return Iterate(
            state.x + length * direction, state.residual - length * image, direction, energy, state.steps + 1
        )

    return lax.while_loop(lambda state: unfinished(state).any() & (state.steps < limit), step, state)


def solve_system(gram: Gram, system: System, columns: Array) -> jax.Array:
    """By the smallest factorisation that holds the masked variables; beyond the largest, by conjugate gradients."""
    variables = len(system.mask)
    sizes = sorted({min(size, variables) for size in FACTORISED})
    count, columns = system.mask.sum(), system.project(columns)
    solution = jnp.zeros_like(columns)
    for smaller, size in zip([0, *sizes], sizes, strict=False):
        solve = functools.partial(solve_directly, gram, system, columns, size)
        solution = when((count > smaller) & (count <= size), lambda _, solve=solve: solve(), solution)  # type: ignore[misc]
    # An indefinite matrix has no Cholesky factor either.
    pending = (count > sizes[-1]) | ~jnp.isfinite(solution).all()
    goal = jnp.where(pending, 1e-6 * jnp.abs(columns).max(0), jnp.inf)
    iterated = conjugate_gradients(
        functools.partial(system.times, gram), lambda r: r, Iterate.start(columns), goal, 5000
    )
    return jnp.where(pending, jnp.nan_to_num(system.project(iterated.x), posinf=0, neginf=0), solution)
