"""Getting back onto the box and the equalities."""

import jax
import jax.numpy as jnp

from jaxsvm._core.arrays import Array, namespace
from jaxsvm._solver.problem import by_group, of_group

SECTIONS, PASSES = 16, 6  # 16⁶ covers float32's digits


def projection_shift(point: Array, lower: Array, upper: Array, group: Array, groups: int) -> jax.Array:
    """s (G,) such that clip(point - s) is the projection onto the box with each group summing to 0.

    The sum falls as s grows, so its root is bracketed a fixed number of times: no data-dependent loop.
    The box contains 0.
    """
    live = lower < upper
    low, high = (
        jnp.nan_to_num(by_group(end, point, live, group, groups), posinf=0, neginf=0) for end in ("min", "max")
    )
    fractions = jnp.linspace(0, 1, SECTIONS + 1, dtype=point.dtype)[:, None]

    def narrow(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        tried = low + (high - low) * fractions
        above = by_group("sum", jnp.clip(point - of_group(tried, group), lower, upper), live, group, groups) > 0
        return jnp.where(above, tried, low).max(0), jnp.where(above, high, tried).min(0)

    low, high = jax.lax.fori_loop(0, PASSES, narrow, (low, high))
    return ((low + high) / 2)[:groups]


def restore_sums(beta: Array, lower: Array, upper: Array, group: Array, total: Array) -> Array:
    """Meet the equalities without freeing more variables than it must.

    The free variables share the excess; what they have no room for fills the others in order.
    """
    groups = total.shape[-1]
    if groups == 0:
        return beta
    xp = namespace(beta, lower, upper, group, total)
    excess = by_group("sum", beta, True, group, groups) - total
    needed = abs(excess)
    if xp is not jnp and not needed.any():
        return beta
    falls = of_group(excess, group) > 0
    room = xp.minimum(xp.where(falls, beta - lower, upper - beta), of_group(needed, group))
    free = (beta > lower) & (beta < upper)
    free_room = by_group("sum", room, free, group, groups)
    moved = room * free * of_group(xp.minimum(needed / xp.where(free_room > 0, free_room, 1), 1), group)
    rest = needed - free_room
    # An excess of mere rounding is not worth a new support vector.
    rest = xp.where(rest > 4 * xp.finfo(beta.dtype).eps * by_group("sum", abs(beta), True, group, groups), rest, 0)
    if xp is jnp or rest.any():
        for g in range(groups):
            offered = xp.where(~free & (group == g), room, 0)
            moved += xp.clip(rest[..., g : g + 1] - (xp.cumsum(offered, -1) - offered), 0, offered)
    return xp.clip(xp.where(falls, beta - moved, beta + moved), lower, upper)


def follow_bounds(beta: Array, lower: Array, upper: Array) -> Array:
    """A warm start in a box that has grown or shrunk, as it does along C.

    If many variables stand at the same share of their bounds, they were held there, and all move with the box.
    """
    xp = namespace(beta, lower, upper)
    if xp is not jnp and not beta.any():
        return beta
    bound = xp.where(beta > 0, upper, lower)
    shares = xp.where((beta != 0) & (bound != 0), beta / xp.where(bound != 0, bound, 1), 0)
    top = shares.max(-1, keepdims=True)
    held = (shares > (1 - 1e-6) * top) & (top > 0)
    many = held.sum(-1, keepdims=True) > 2 + 0.5 * (shares > 0).sum(-1, keepdims=True)
    return xp.clip(xp.where(many, xp.where(held, bound, beta / xp.where(many, top, 1)), beta), lower, upper)


def move_within(x: Array, change: Array, lower: Array, upper: Array) -> Array:
    """x + change, exactly on a bound where the change, in its own precision, was limited by it."""
    xp = namespace(x, change, lower, upper)
    at_lower, at_upper = change <= (lower - x).astype(change.dtype), change >= (upper - x).astype(change.dtype)
    moved = xp.where(at_lower, lower, xp.where(at_upper, upper, xp.clip(x + change, lower, upper)))
    return xp.where(change == 0, x, moved)
