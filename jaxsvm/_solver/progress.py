"""What a descent is given, and what it carries from round to round."""

from typing import NamedTuple

from jaxsvm._core.arrays import Array, namespace
from jaxsvm._gram.cache import Cache
from jaxsvm._solver.plan import Plan

HISTORY = 256


class Task(NamedTuple):
    """One descent. Arrays over variables are (twins, m)."""

    rows: Array
    gradient: Array
    lower: Array
    upper: Array
    group: Array
    was_support: Array
    goal: Array
    rough: Array  # above this violation, blocks are sampled
    steps: Array  # the most it may take
    patience: Array  # work that it may spend whatever its progress
    rescue_cost: Array  # the work that Newton steps would need, where that is known
    rounding: Array = None  # (m,) of `Scales`, for a descent with a cache


class Progress(NamedTuple):
    change: Array
    pull: Array  # K @ change, kept current on the rows of awake variables
    awake: Array
    waypoint: Array  # the last change at which every variable was awake
    waypoint_pull: Array
    travel: Array  # the sum of the rounds' squared changes, up to it
    kept: Array  # the free variables that stay for the next block, newest first
    kept_count: Array
    lowest: Array  # per group, of the gradients of the variables that can rise
    highest: Array  # and of those that can fall
    steps: Array
    work: Array
    bend: Array
    running: Array
    rounds: Array  # in this call
    history: Array
    damping: Array = None  # with a cache, on each row: the rounding of `waypoint_pull` is this share of the most
    cache: Cache | None = None  # only inside `descend`

    @staticmethod
    def start(task: Task, plan: Plan, lowest: Array, highest: Array, running: Array) -> "Progress":
        xp, dtype, count = namespace(task), task.gradient.dtype, len(running)
        zero, none = xp.zeros(count, dtype), xp.zeros(count, "int32")
        return Progress(
            xp.zeros_like(task.gradient),
            xp.zeros(task.rows.shape, dtype),
            task.lower < task.upper,
            xp.zeros_like(task.gradient),
            xp.zeros(task.rows.shape, dtype),
            zero,
            xp.zeros((count, plan.size // 2), "int32"),
            none,
            lowest.astype(dtype),
            highest.astype(dtype),
            none,
            zero,
            zero,
            running,
            none,
            xp.zeros((count, HISTORY), dtype),
            xp.ones(task.rows.shape, dtype) if plan.capacity else None,
        )


def violation_of(lowest: Array, highest: Array, groups: int) -> Array:
    """LIBSVM's measure: the gap of the most violating pair, or without groups the largest projected gradient."""
    xp = namespace(lowest, highest)
    return xp.maximum((highest - lowest if groups else xp.maximum(highest, -lowest)).max(-1), 0)
