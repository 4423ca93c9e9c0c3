"""Accelerated projected gradient on a block: every variable moves at once, which suits a GPU."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm._core import device
from jaxsvm._core.arrays import Array
from jaxsvm._solver.pairs import Block, Steps, pair_steps
from jaxsvm._solver.problem import by_group, of_group
from jaxsvm._solver.projection import move_within, projection_shift, restore_sums

BURST = 16  # steps between two looks at the step size, the momentum and the stop test
FINISHING_PAIRS = 64


class _Flight(NamedTuple):
    x: Array
    lookahead: Array
    gradient: Array
    multipliers: Array
    age: Array  # steps since the momentum was reset
    stiffness: Array  # one over the step size
    direction: Array  # the power iteration's estimate of the stiffest direction
    caution: Array
    count: Array


def gradient_steps(block: Block, goal: Array, limit: Array) -> Steps:
    """Step until the violation is at most `goal`, or `limit` times."""
    _, start_gradient, lower, upper, group, groups = block
    dtype, live = block.K.dtype, lower < upper

    def sums(values: Array, mask: Array = True) -> jax.Array:
        return by_group("sum", values, mask, group, groups)[..., :groups]

    def centred(values: Array, among: Array) -> jax.Array:
        means = sums(values, among) / jnp.maximum(sums(among.astype(dtype)), 1)
        return jnp.where(among, values - of_group(means, group), 0)

    # Where each group sums to 0 this is the same problem, without the large eigenvalue of a constant vector.
    K = centred(centred(block.K, live).T, live)

    def times(vector: Array) -> jax.Array:
        return (K * vector).sum(1)

    def length(vector: Array) -> jax.Array:
        largest = jnp.abs(vector).max() + 1e-30
        return largest * jnp.sqrt(((vector / largest) ** 2).sum()) + 1e-30

    def power_step(direction: Array, among: Array) -> tuple[jax.Array, jax.Array]:
        image = centred(times(centred(direction / length(direction), among)), among)
        return image / length(image), length(image)

    def violation(x: Array, gradient: Array) -> jax.Array:
        highest = by_group("max", gradient, x > lower, group, groups)
        lowest = by_group("min", gradient, x < upper, group, groups)
        return (highest - lowest if groups else jnp.maximum(highest, -lowest)).max()

    softest = (0.05 * jnp.abs(jnp.diagonal(K)) + 1e-7 * jnp.abs(jnp.diagonal(block.K))).sum() / live.size + 1e-30

    def burst(old: _Flight) -> _Flight:
        def step(number: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            x, lookahead, multipliers = state
            target = lookahead - (start_gradient + times(lookahead) + of_group(multipliers, group)) / old.stiffness
            # One warm Newton update of the projection's shift, in place of a search.
            inside = ((target > lower) & (target < upper)).astype(dtype)
            shift = sums(jnp.clip(target, lower, upper)) / jnp.maximum(sums(inside), 4)
            moved = jnp.clip(target - of_group(shift, group), lower, upper)
            age = old.age + number.astype(dtype)
            return moved, moved + age / (age + 3) * (moved - x), multipliers + shift * old.stiffness

        state = old.x, old.lookahead, old.multipliers
        x, lookahead, multipliers = lax.fori_loop(0, BURST, step, state, unroll=device.is_accelerator())
        gradient, travelled = start_gradient + times(x), x - old.x
        # The curvature that limits the step is that among the variables still moving.
        moving = ((x > lower) & (x < upper)) | (travelled != 0)
        direction, curvature = power_step(old.direction + 0.02 * travelled / length(travelled), moving)
        # A burst is judged with the multipliers that it started from, as the sums are not yet exact.
        descended = (travelled * ((old.gradient + gradient) / 2 + of_group(old.multipliers, group))).sum() <= 0
        overshot = ~descended & (old.age == 0)
        restart = ~descended | (((lookahead - x) * (gradient + of_group(multipliers, group))).sum() > 0)
        caution = jnp.where(overshot, 2 * old.caution, jnp.maximum(0.9 * old.caution, 1))
        adapted = jnp.maximum(1.05 * caution * curvature, jnp.maximum(old.stiffness / 2, softest))
        x, gradient = jnp.where(descended, x, old.x), jnp.where(descended, gradient, old.gradient)
        return _Flight(
            x,
            jnp.where(restart, x, lookahead),
            gradient,
            jnp.where(descended, multipliers, old.multipliers),
            jnp.where(restart, 0, old.age + BURST),
            jnp.where(overshot, 2 * old.stiffness, adapted),
            direction,
            caution,
            old.count + BURST,
        )

    zero, one = jnp.zeros_like(start_gradient), jnp.ones((), dtype)
    direction, curvature = lax.fori_loop(0, 3, lambda _, last: power_step(last[0], live), (start_gradient, one))
    stiffness = 1.2 * curvature + softest
    multipliers = stiffness * projection_shift(-start_gradient / stiffness, lower, upper, group, groups)
    flight = _Flight(zero, zero, start_gradient, multipliers, 0 * one, stiffness, direction, one, jnp.int32(0))
    flight = lax.while_loop(lambda f: (f.count + BURST <= limit) & (violation(f.x, f.gradient) > goal), burst, flight)

    x = restore_sums(flight.x, lower, upper, group, jnp.zeros(groups, dtype))
    pull = times(x)
    descended = (x * (start_gradient + pull / 2)).sum() < 0
    x, gradient = jnp.where(descended, x, 0), start_gradient + jnp.where(descended, pull, 0)
    # Pair steps always descend, so no round is lost where the step size misjudged the block.
    spare = jnp.where(violation(x, gradient) > goal, jnp.minimum(FINISHING_PAIRS, limit - flight.count), 0)
    rest = pair_steps(Block(block.K, gradient, lower - x, upper - x, group, groups), goal, spare)
    bend = jnp.minimum(rest.bend, (x / length(x) * pull / length(x)).sum())
    return Steps(move_within(x, rest.change, lower, upper), flight.count + rest.count, bend)
