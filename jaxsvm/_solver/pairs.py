"""Descent on a block, two variables at a time: a step costs the block's size, not its square."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm._core import device
from jaxsvm._core.arrays import Array
from jaxsvm._solver.keys import index_mask, maxima, ordered, tagged, unordered


class Block(NamedTuple):
    """Minimise ½xᵀKx + gradient·x over lower ≤ x ≤ upper (which holds 0), each of `groups` summing to 0."""

    K: Array
    gradient: Array
    lower: Array
    upper: Array
    group: Array
    groups: int


class Steps(NamedTuple):
    change: Array
    count: Array
    bend: Array  # the lowest curvature met; clearly negative only for an indefinite kernel


def _at(vector: Array, index: Array) -> jax.Array:
    return lax.dynamic_index_in_dim(vector, index, keepdims=False, allow_negative_indices=False)


def _set(vector: Array, index: Array, value: Array) -> jax.Array:
    return lax.dynamic_update_index_in_dim(vector, value, index, 0, allow_negative_indices=False)


def pair_steps(block: Block, goal: Array, limit: Array) -> Steps:
    """Step until the violation is at most `goal`, or `limit` times. Without groups, one variable moves."""
    K, _, lower, upper, group, groups = block
    dtype, mask = K.dtype, index_mask(len(K))
    diagonal = jnp.diagonal(K)
    least_curvature = jnp.finfo(dtype).eps * jnp.abs(diagonal) + 1e-30

    def single(x: Array, g: Array, _: Array) -> tuple[Array, ...]:
        slope = jnp.where(jnp.where(g < 0, x < upper, x > lower), jnp.abs(g), 0)
        best, steepest = maxima(tagged(slope * (slope / jnp.maximum(diagonal, least_curvature))), ordered(slope))
        i = best & mask
        curvature = jnp.maximum(_at(diagonal, i), _at(least_curvature, i))
        moved = jnp.clip(_at(x, i) - _at(g, i) / curvature, _at(lower, i), _at(upper, i))
        moved = jnp.where(unordered(steepest) > goal, moved, _at(x, i))
        return _set(x, i, moved), g + (moved - _at(x, i)) * _at(K, i), unordered(steepest), _at(diagonal, i)

    def pair(x: Array, g: Array, chosen: Array) -> tuple[Array, ...]:
        member = group == chosen if groups > 1 else True
        can_rise, can_fall = (x < upper) & member, (x > lower) & member
        lowest, highest = maxima(tagged(jnp.where(can_rise, -g, -jnp.inf)), ordered(jnp.where(can_fall, g, -jnp.inf)))
        i = lowest & mask
        # The partner promises the largest decrease, given the curvature between the two.
        slope = jnp.where(can_fall, jnp.maximum(g - _at(g, i), 0), 0)
        curvatures = jnp.maximum(_at(diagonal, i) + diagonal - 2 * _at(K, i), _at(least_curvature, i))
        gains = tagged(slope * (slope / curvatures))
        j = lax.max(*maxima(gains, gains - (mask + 1))) & mask
        curvature = _at(diagonal, i) + _at(diagonal, j) - 2 * _at(_at(K, i), j)
        rise, fall = _at(upper, i) - _at(x, i), _at(x, j) - _at(lower, j)
        length = jnp.minimum((_at(g, j) - _at(g, i)) / jnp.maximum(curvature, _at(least_curvature, i)), rise)
        real = (rise > 0) & ((_at(group, i) == chosen) & (_at(group, j) == chosen) if groups > 1 else True)
        gap = jnp.where(real, unordered(highest) - _at(g, i), 0)
        length = jnp.where(gap > goal, jnp.maximum(jnp.minimum(length, fall), 0), 0)
        risen = jnp.where(length >= rise, _at(upper, i), _at(x, i) + length)
        fallen = jnp.where(length >= fall, _at(lower, j), _at(x, j) - length)
        return _set(_set(x, i, risen), j, fallen), g + length * (_at(K, i) - _at(K, j)), gap, curvature

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, g, count, bend, last_gap, _ = state
        # Two groups take turns, and both are done only when two steps in a row find nothing to do.
        x, g, gap, curvature = (pair if groups else single)(x, g, (count & 1).astype(group.dtype))
        return x, g, count + 1, jnp.minimum(bend, curvature), gap, last_gap if groups > 1 else gap

    def burst(state: tuple[Array, ...]) -> tuple[Array, ...]:  # a GPU waits for the host at every stop test
        return lax.fori_loop(0, 16, lambda _, state: step(state), state, unroll=4)

    unknown = jnp.array(jnp.inf, dtype)
    start = jnp.zeros_like(diagonal), block.gradient, jnp.int32(0), jnp.zeros((), dtype), unknown, unknown
    x, _, count, bend, *_ = lax.while_loop(
        lambda state: (jnp.maximum(state[4], state[5]) > goal) & (state[2] < limit),
        burst if device.is_accelerator() else step,
        start,
    )
    return Steps(x, count, bend)
