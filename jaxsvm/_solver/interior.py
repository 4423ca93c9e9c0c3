"""A primal-dual interior-point method in float64. Its step count does not depend on conditioning."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm._core.arrays import Array, namespace
from jaxsvm._core.precision import ROUNDOFF64, dot
from jaxsvm._solver.certificate import norm
from jaxsvm._solver.curvature import Dense, LowRank, cholesky_solver
from jaxsvm._solver.projection import restore_sums

MOST_STEPS = 80
DAMPING = 1e-13  # of the diagonal: keeps rounding in the gradient from becoming a step where K is singular
FIXED = 1e100  # times the diagonal: a shift that holds a variable still


class Subproblem(NamedTuple):
    """Minimise ½xᵀKx + gradient·x over lower ≤ x ≤ upper, each group summing to 0."""

    gradient: Array
    lower: Array
    upper: Array
    group: Array
    beta: Array  # the point that x is the change from
    objective: Array  # of the whole problem at x = 0
    unit: Array
    goal: Array  # the violation wanted


class Point(NamedTuple):
    slack: Array  # (2, n) to the lower and the upper bound
    price: Array  # (2, n) their dual variables
    multipliers: Array
    damping: Array
    gap: Array
    size: Array  # of the objective
    noise: Array  # the gap below which rounding takes over
    steps: Array


class Attempt(NamedTuple):
    """A solve that stops now and then, so that the host can hear Ctrl-C."""

    running: Array
    point: Point
    change: Array  # the result, once it has stopped running

    @staticmethod
    def start(running: Array, size: int, variables: int, groups: int) -> "Attempt":
        """For each problem, on `size` of its `variables`."""
        xp, count = namespace(running), len(running)
        sides, zero = xp.zeros((count, 2, size)), xp.zeros(count)
        point = Point(sides, sides, xp.zeros((count, groups)), zero, zero, zero, zero, xp.zeros(count, "int32"))
        return Attempt(running, point, xp.zeros((count, variables)))


def interior_point(K: Dense | LowRank, problem: Subproblem, attempt: Attempt, most: Array) -> Attempt:
    """Up to `most` more steps of Mehrotra's method. The result is exactly on the bounds that hold it."""
    lower, upper, running, groups = problem.lower, problem.upper, attempt.running, len(attempt.point.multipliers)
    live = lower < upper
    members = ((problem.group == jnp.arange(groups)[:, None]) & live).astype(float)
    diagonal = K.diagonal()
    diagonal += 1e-30 * diagonal.max() + 1e-200
    lengths = jnp.sqrt(diagonal)
    outward = jnp.array([[1.0], [-1.0]])

    def position(slack: Array) -> jax.Array:  # from the nearer bound, whose slack has the digits
        return jnp.where(live, jnp.where(slack[0] < slack[1], lower + slack[0], upper - slack[1]), 0)

    def residual(x: Array, multipliers: Array) -> jax.Array:
        return problem.gradient + K.times(x) - dot(multipliers, members)

    def newton(point: Point, moving: Array) -> Callable[[Array, Array], tuple[Array, Array]]:
        """Factorise once; the result gives the step for a force that also cancels the sums of x."""
        shift = (point.price / point.slack).sum(0) + point.damping * diagonal
        solve = K.solver(jnp.where(moving, shift, FIXED * diagonal.max()))
        if groups == 0:
            return lambda force, _: (moving * solve((moving * force)[:, None])[:, 0], point.multipliers)
        responses = moving[:, None] * solve((moving * members).T)
        coupling = dot(members, responses)
        uncouple = cholesky_solver(coupling + jnp.diag(jnp.diagonal(coupling) == 0))

        def direction(force: Array, x: Array) -> tuple[Array, Array]:
            step = moving * solve((moving * force)[:, None])[:, 0]
            correction = uncouple(-dot(members, x + step)[:, None])[:, 0]
            return step + dot(responses, correction), correction

        return direction

    def advance(point: Point) -> Point:
        slack, price = point.slack, point.price
        x, direction = position(slack), newton(point, live)
        excess = residual(x, point.multipliers)

        def guess(number: Array, last: tuple[Array, ...]) -> tuple[Array, ...]:
            slack_step, price_step, _, length = last
            reached = (live * (slack + length * slack_step) * (price + length * price_step)).sum()
            centre = (reached / point.gap) ** 3 * point.gap / (2 * live.sum())
            target = jnp.where(number == 0, 0, centre - slack_step * price_step)
            step, correction = direction((outward * target / slack).sum(0) - excess, x)
            slack_step = outward * step
            price_step = live * ((target - price * slack_step) / slack - price)
            fastest = jnp.maximum(-slack_step / slack, -price_step / price).max()
            return slack_step, price_step, correction, 1 / jnp.maximum(fastest / 0.995, 1)

        slack_step, price_step, correction, length = lax.fori_loop(0, 2, guess, (slack, price, point.multipliers, 0.0))
        slack, price = slack + length * slack_step, price + length * price_step
        gap = (live * slack * price).sum()
        size = jnp.abs(
            problem.objective + (x * (problem.gradient + excess + dot(point.multipliers, members))).sum() / 2
        )
        noise = ROUNDOFF64 * norm((x + problem.beta) * lengths) * (jnp.abs(x + problem.beta) * lengths).sum()
        multipliers = point.multipliers + length * correction
        moved = Point(slack, price, multipliers, point.damping, gap, size, noise, point.steps + 1)
        damped = point._replace(damping=30 * point.damping, steps=point.steps + 1)  # the factorisation failed
        return jax.tree.map(lambda good, bad: jnp.where(jnp.isfinite(gap), good, bad), moved, damped)

    def going(point: Point) -> jax.Array:
        wanted = jnp.clip(1e-8 * problem.goal / problem.unit, 1e-15, 1e-11)
        unsolved = point.gap > jnp.maximum(wanted * point.size, point.noise / 1000)
        return running & unsolved & (point.steps < MOST_STEPS) & (point.damping < 1e-6)

    slack = jnp.where(live, jnp.stack([(upper - lower) / 2] * 2), 1)
    excess = live * residual(position(slack), jnp.zeros(groups))
    price = jnp.maximum(outward * excess, 0) + jnp.abs(excess).sum() / jnp.maximum(live.sum(), 1) + problem.unit
    gap = (live * slack * price).sum()
    first = Point(slack, price, jnp.zeros(groups), DAMPING, gap, 0.0, 0.0, jnp.int32(0))
    first = jax.tree.map(functools.partial(jnp.where, attempt.point.steps == 0), first, attempt.point)
    end = lax.while_loop(lambda point: going(point) & (point.steps < first.steps + most), advance, first)
    ends = running & ~going(end)

    # A variable goes to a bound whose price outweighs its slack, if it must or if the move is harmless.
    typical = end.size / (problem.unit * jnp.maximum(live.sum(), 1)) + end.gap / problem.unit
    nearer = jnp.stack([end.slack[0] < end.slack[1], end.slack[0] >= end.slack[1]])
    held = nearer & (end.price * typical > end.slack * problem.unit)
    held &= end.price > jnp.minimum(problem.goal / 16, end.slack * diagonal)

    def polish(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, multipliers, free, full_steps, steps = state
        # Where K is singular, rounding pushes one variable after another into a bound. More damping ends that.
        damping = end.damping * 3.0 ** jnp.maximum(steps - full_steps - 3, 0)
        step, correction = newton(end._replace(damping=damping), free)(-residual(x, multipliers), x)
        usable = jnp.isfinite(step).all()
        step, correction = jnp.where(usable, step, 0), jnp.where(usable, correction, 0)
        # Clipping would spoil the stiff directions that the step balances. It stops at a bound, which then holds.
        bound = jnp.where(step > 0, upper, lower)
        reach = jnp.where(step != 0, (bound - x) / step, 2)
        length = jnp.minimum(reach.min(), 1)
        x = jnp.where(reach <= length, bound, jnp.clip(x + length * step, lower, upper))
        multipliers, free, full_steps = (
            multipliers + length * correction,
            free & (reach > length),
            full_steps + (length == 1),
        )
        # A value far smaller than the others is easily taken for 0. If its gradient objects, it goes free again.
        objection = jnp.where(live & ~free, jnp.where(x <= lower, -1, 1) * residual(x, multipliers), 0)
        released = (objection == objection.max()) & (objection > problem.goal + problem.unit / 10) & (full_steps == 2)
        return x, multipliers, free | released, jnp.where(released.any(), 0, full_steps), steps + 1

    def value(x: Array) -> jax.Array:
        x = restore_sums(x, lower, upper, problem.group, jnp.zeros(groups))
        return (x * (problem.gradient + K.times(x) / 2)).sum()

    inside = position(end.slack)
    snapped = jnp.where(held[0], lower, jnp.where(held[1], upper, inside))
    start = snapped, end.multipliers, live & ~held.any(0), jnp.int32(0), jnp.int32(0)
    polished = lax.while_loop(lambda state: ends & (state[3] < 3) & (state[4] < 24), polish, start)[0]
    values = jax.vmap(value)(jnp.stack([polished, inside]))
    sound = values[0] <= values[1] + 1e-4 * end.size + end.gap + 10 * end.noise
    return Attempt(going(end), end, jnp.where(ends, jnp.where(sound, polished, inside), attempt.change))
