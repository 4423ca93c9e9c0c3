"""Descent on a block, two variables at a time: a step costs the block's size, not its square."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, entry, with_entry
from jaxsvm._core.codegen import as_one_kernel, together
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


class _Step(NamedTuple):
    """Variable `i` goes to `new_i` and `j` to `new_j`. The fields are floats, so that they travel as one vector."""

    i: Array
    j: Array
    new_i: Array
    new_j: Array
    length: Array
    gap: Array
    curvature: Array


def pair_steps(block: Block, goal: Array, limit: Array) -> Steps:
    """Step until the violation is at most `goal`, or `limit` times. Without groups, one variable moves."""
    K, gradient, lower, upper, group, groups = block
    dtype, mask, diagonal = K.dtype, index_mask(len(K)), jnp.diagonal(K)

    def least_curvature(diagonal: Array) -> jax.Array:
        return jnp.finfo(dtype).eps * jnp.abs(diagonal) + 1e-30

    safe_diagonal = jnp.maximum(diagonal, least_curvature(diagonal))

    def single(x: Array, g: Array, _: Array) -> _Step:
        slope = jnp.where(jnp.where(g < 0, x < upper, x > lower), jnp.abs(g), 0)
        best, steepest = maxima(tagged(slope * (slope / safe_diagonal)), ordered(slope))
        i, gap = best & mask, unordered(steepest)
        moved = jnp.clip(entry(x, i) - entry(g, i) / entry(safe_diagonal, i), entry(lower, i), entry(upper, i))
        moved = jnp.where(gap > goal, moved, entry(x, i))
        return _Step(i.astype(dtype), i.astype(dtype), moved, moved, moved - entry(x, i), gap, entry(diagonal, i))

    def pair(x: Array, g: Array, chosen: Array) -> _Step:
        member = group == chosen if groups > 1 else True
        can_rise, can_fall = (x < upper) & member, (x > lower) & member
        lowest, highest = maxima(tagged(jnp.where(can_rise, -g, -jnp.inf)), ordered(jnp.where(can_fall, g, -jnp.inf)))
        i = lowest & mask
        real = (entry(x, i) < entry(upper, i)) & (entry(group, i) == chosen if groups > 1 else True)
        gap = jnp.where(real, unordered(highest) - entry(g, i), 0)
        place, gap, g_i, diagonal_i = together(i.astype(dtype), gap, entry(g, i), entry(diagonal, i))
        i, least = place.astype(jnp.int32), least_curvature(diagonal_i)
        # The partner promises the largest decrease, given the curvature between the two.
        slope = jnp.where(can_fall, jnp.maximum(g - g_i, 0), 0)
        gains = tagged(slope * (slope / jnp.maximum(diagonal_i + diagonal - 2 * entry(K, i), least)))
        j = lax.max(*maxima(gains, gains - (mask + 1))) & mask
        curvature = diagonal_i + entry(diagonal, j) - 2 * entry(entry(K, i), j)
        rise, fall = entry(upper, i) - entry(x, i), entry(x, j) - entry(lower, j)
        gap = jnp.where(entry(group, j) == chosen, gap, 0) if groups > 1 else gap
        length = jnp.minimum((entry(g, j) - g_i) / jnp.maximum(curvature, least), jnp.minimum(rise, fall))
        length = jnp.where(gap > goal, jnp.maximum(length, 0), 0)
        risen = jnp.where(length >= rise, entry(upper, i), entry(x, i) + length)
        fallen = jnp.where(length >= fall, entry(lower, j), entry(x, j) - length)
        return _Step(place, j.astype(dtype), risen, fallen, length, gap, curvature)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, g, count, bend, last_gap, _ = state
        # Two groups take turns, and both are done only when two steps in a row find nothing to do.
        found = _Step(*together(*(pair if groups else single)(x, g, (count & 1).astype(group.dtype))))
        i, j = found.i.astype(jnp.int32), found.j.astype(jnp.int32)
        x = with_entry(with_entry(x, i, found.new_i), j, found.new_j)
        g += found.length * (entry(K, i) - entry(K, j) if groups else entry(K, i))
        return x, g, count + 1, jnp.minimum(bend, found.curvature), found.gap, last_gap if groups > 1 else found.gap

    def burst(state: tuple[Array, ...]) -> tuple[Array, ...]:  # a GPU waits for the host at every stop test
        return lax.fori_loop(0, 16, lambda _, state: step(state), state, unroll=4)

    def going(state: tuple[Array, ...]) -> jax.Array:
        return (jnp.maximum(state[4], state[5]) > goal) & (state[2] < limit)

    def run() -> Steps:
        unknown = jnp.array(jnp.inf, dtype)
        start = jnp.zeros_like(diagonal), gradient, jnp.int32(0), jnp.zeros((), dtype), unknown, unknown
        x, _, count, bend, *_ = lax.while_loop(going, burst if device.is_accelerator() else step, start)
        return Steps(x, count, bend)

    return as_one_kernel(run)
