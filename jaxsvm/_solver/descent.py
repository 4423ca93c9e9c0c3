"""Rounds of first-order descent: choose a block, solve it, update the gradients that still matter.

It solves for the change from the driver's point, so its rounding is relative to that change.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from jaxsvm._core.arrays import Array, iota, namespace, select
from jaxsvm._core.codegen import tuned_jit
from jaxsvm._core.compaction import compact
from jaxsvm._core.control import over_groups, over_problems, when
from jaxsvm._gram.cache import Cache
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed
from jaxsvm._solver.gradient import gradient_steps
from jaxsvm._solver.keys import maxima, ordered, unordered
from jaxsvm._solver.pairs import Block, pair_steps
from jaxsvm._solver.plan import Plan
from jaxsvm._solver.problem import of_group
from jaxsvm._solver.projection import move_within
from jaxsvm._solver.working_set import choose_block, sampled, side_scores

ROUNDS_PER_SHRINK = 2
# A variable at a bound rests once its gradient is this many violations from moving it. Near the optimum few are
# awake, so caution is cheap there.
SHRINK_DISTANCE_NEAR = 1.5
DEAR_ENTRY = 2.5  # where kernel values cost more than this, blocks are greedier and variables rest sooner
BLOCK_REDUCTION = 0.12  # a block is solved to this share of the violation that it starts with
PASSES_OF_PATIENCE = 40  # well-conditioned fits take fewer passes over rows × support vectors
FIRST_REST = 0.15  # no variable rests until this share of the rows can, so that all pulls stay current for longer
ADMISSION = 0.35  # of the violation: a cache takes new columns once one of their variables is this far out
CACHED_SHARE = 0.25  # about this much of the work of a round remains when its columns are cached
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
        )


def violation_of(lowest: Array, highest: Array, groups: int) -> Array:
    """LIBSVM's measure: the gap of the most violating pair, or without groups the largest projected gradient."""
    xp = namespace(lowest, highest)
    return xp.maximum((highest - lowest if groups else xp.maximum(highest, -lowest)).max(-1), 0)


@functools.partial(tuned_jit, static_argnames="plan", donate_argnames="cache")
def descend(
    gram: Gram, task: Task, progress: Progress, allowance: Array, cache: Cache | None, plan: Plan
) -> tuple[Progress, Cache | None]:
    """Go on until each problem is done, or has used `allowance` more work and the host wants a look.

    A single problem may bring a `cache` from call to call. Otherwise each problem gets one for this call.
    """

    def local(gram: Gram, task: Task, progress: Progress, allowance: Array) -> Progress:
        if not plan.whole:
            return over_problems(functools.partial(_descend, gram, plan, allowance, None), task, progress)

        def on_same_rows(task: Task, progress: Progress) -> Progress:
            K = _whole_block(gram, task, progress.running)
            return over_problems(functools.partial(_descend, gram, plan, allowance, K), task, progress)

        return over_groups(on_same_rows, plan.share, task, progress)

    shards, same = gram.shards, PartitionSpec()
    rows, variables = shards.split(1), shards.split(2)
    task_specs = Task(rows, *[variables] * 5, *[same] * 5)  # type: ignore[arg-type]
    progress_specs = Progress(variables, rows, variables, variables, rows, *[same] * 11)  # type: ignore[arg-type]
    run = shards.run(local, (gram.specs(), task_specs, progress_specs, same), progress_specs)
    end = run(gram, task, progress._replace(cache=cache), allowance)
    return end._replace(cache=None), end.cache


def _whole_block(gram: Gram, task: Task, running: Array) -> jax.Array:
    """The one block of problems on the same rows. A row that none of them weighs may hold anything."""
    live = ((task.lower < task.upper).reshape(len(running), -1) & running[:, None]).any(0)
    rows, dtype = jnp.tile(task.rows[0], task.lower.shape[1]), task.gradient.dtype
    return lax.cond(
        running.any(),
        lambda: jnp.where(live[:, None] & live, gram.block(rows, rows, dtype), 0),
        lambda: jnp.zeros((len(rows), len(rows)), dtype),
    )


def _descend(gram: Gram, plan: Plan, allowance: Array, whole_block: Array, task: Task, start: Progress) -> Progress:
    shards, size, groups, whole = gram.shards, plan.size, plan.groups, plan.whole
    dtype, (twins, m) = task.gradient.dtype, task.gradient.shape
    start_gradient, lower, upper, group = (v.ravel() for v in (task.gradient, task.lower, task.upper, task.group))
    variables, local_rows = twins * m, task.rows - shards.offset(m)
    luck, shrink_distance = (4, 0.3) if gram.entry_cost > DEAR_ENTRY or gram.is_sparse else (16, 0.5)
    row_of = jnp.tile(task.rows, twins)
    members = [group == g for g in range(groups)] if groups > 1 else [True]

    def count_of(mask: Array) -> jax.Array:
        return shards.sum(mask.sum(dtype=dtype))

    live_rows = count_of((task.lower < task.upper).any(0))
    listed_rows = Listed(task.rows, jnp.where((task.lower < task.upper).any(0), iota(m) + 1, 0).max())

    def gradient_of(state: Progress) -> jax.Array:
        return start_gradient + jnp.tile(state.pull, twins)

    def multipliers_of(state: Progress) -> jax.Array:
        middle = (state.lowest + state.highest) / 2
        return jnp.where(jnp.isfinite(middle), middle, 0)[:groups]

    def violation(state: Progress) -> jax.Array:
        return violation_of(state.lowest, state.highest, groups)

    steps, most_steps = (pair_steps, 16 * size) if plan.method == "pairs" else (gradient_steps, 2048)

    def scores_of(state: Progress, excess: Array, among: Array, luck: int, samples: Array = True) -> jax.Array:
        scores = side_scores(excess, among & (state.change < upper), among & (state.change > lower), group, groups)
        worst = jnp.where(samples & (violation(state) > task.rough), 0.499 * violation(state), 0)
        return sampled(scores, worst, state.steps, luck)

    def admit(state: Progress, cache: Cache, excess: Array) -> Cache:
        """Blocks come from the cached variables. Once the worst violators lie outside them, those come in."""
        scores = scores_of(state, excess, jnp.tile(cache.slot < 0, twins), luck=1)

        def add(cache: Cache) -> Cache:
            new = choose_block(scores, Listed(iota(1), 0), plan.intake, shards)
            return cache.add(gram, listed_rows, Listed(new.index % m, new.count))

        return when(cache.has_room(plan.intake) & (scores.max() > ADMISSION * violation(state)), add, cache)

    def is_caching(state: Progress) -> Array:
        return state.cache.has_room(plan.intake) if state.cache else np.False_

    def next_block(state: Progress, excess: Array, active_rows: Array) -> tuple[Listed, Array, Array]:
        """The variables of a round, the violation that it aims for, and the steps that it may take."""
        if whole:
            return Listed(iota(size), jnp.int32(size)), task.goal, most_steps
        new = shards.put(state.awake, state.kept, iota(size // 2) < state.kept_count, False)
        if state.cache:
            new &= jnp.tile(state.cache.slot >= 0, twins) | ~is_caching(state)
        scores = scores_of(state, excess, new, luck, samples=~is_caching(state))
        chosen = choose_block(scores, Listed(state.kept, state.kept_count), size, shards)
        goal, most = jnp.maximum(task.goal / 2, BLOCK_REDUCTION * violation(state)), jnp.int32(most_steps)
        if plan.method == "pairs":  # polishing a block pays only while it costs less than a new one
            kernel_work = gram.product_cost(active_rows + size, size)
            most = jnp.clip(kernel_work / plan.step_cost, 2 * size, most).astype(jnp.int32)
        if shards.mesh:
            return chosen, goal, most
        # A block that holds every variable still awake is the last.
        everyone, count, _ = compact(state.awake, size)
        last = Listed(everyone, count), 0.9 * task.goal, jnp.int32(most_steps)
        return select(count < size, last, (chosen, goal, most))

    def round_(active: Listed, place: Array, all_awake: Array, state: Progress) -> Progress:
        x, awake, rough = state.change, state.awake, violation(state) > task.rough
        excess = gradient_of(state) - of_group(multipliers_of(state), group)
        active_rows = shards.sum(active.count).astype(dtype)
        cache = admit(state, state.cache, excess) if state.cache else None
        state = state._replace(cache=cache)
        chosen, goal, most = next_block(state, excess, active_rows)
        real = iota(size) < chosen.count
        index = jnp.where(real, chosen.index, chosen.index[0])

        def of_block(vector: Array) -> jax.Array:
            return vector if whole else shards.take(vector, index)

        old = of_block(x)
        low, high = (jnp.where(real, of_block(bound), old) for bound in (lower, upper))
        sources, rows = gram.gather(of_block(row_of))
        if cache:
            held = cache.holds(index % m)
            K = lax.cond(held.all(), lambda: cache.block(index % m), lambda: sources.block(rows, rows, dtype))
        else:
            K = whole_block if whole else sources.block(rows, rows, dtype)
        block = Block(K, of_block(excess), low - old, high - old, of_block(group), groups)
        taken = steps(block, goal, jnp.minimum(most, task.steps - state.steps))
        new_values = move_within(old, taken.change, low, high)
        change = new_values - old

        if whole:
            x, moved = new_values, (change != 0).sum(dtype=jnp.int32)
            added = (block.K[:m] * change).sum(1)
            kept, kept_count = state.kept, state.kept_count
        else:
            x = shards.put(x, index, real, new_values)
            order, moved, _ = compact((change != 0) & ~held if cache else change != 0)
            columns = Listed(rows[order], moved)
            added = gram.product(active, columns, change[order], dtype, many=False, of=sources)[place]
            if cache:
                added += cache.times(listed_rows, index % m, change)
                moved = (change != 0).sum(dtype=jnp.int32)
            order, kept_count, _ = compact((new_values > low) & (new_values < high), size // 2)
            # Far from the optimum, adjusting the same variables again would be wasted columns.
            kept, kept_count = index[order], jnp.minimum(kept_count, jnp.where(rough, size // 16, size))
        travel = state.travel + all_awake * (change * change).sum()
        state = state._replace(change=x, pull=state.pull + added, travel=travel, kept=kept, kept_count=kept_count)

        gradient = gradient_of(state)
        can_rise, can_fall = awake & (x < upper), awake & (x > lower)
        keys = [
            maxima(
                ordered(jnp.where(can_rise & member, -gradient, -jnp.inf)),
                ordered(jnp.where(can_fall & member, gradient, -jnp.inf)),
            )
            for member in members
        ]
        ends = unordered(shards.max(jnp.array(keys)))
        work = gram.product_cost(active_rows, moved.astype(dtype)) * jnp.where(is_caching(state), CACHED_SHARE, 1)
        work += taken.count.astype(dtype) * plan.step_cost
        state = state._replace(
            lowest=-ends[:, 0],
            highest=ends[:, 1],
            steps=state.steps + taken.count,
            work=state.work + work + (size**2 * gram.entry_cost + 2 * variables + 3e4),
            bend=jnp.minimum(state.bend, taken.bend),
            rounds=state.rounds + 1,
        )
        history = lax.dynamic_update_index_in_dim(state.history, violation(state), state.rounds - 1, 0)
        # Sums of this precision resolve no smaller differences.
        resolution = 4 * jnp.finfo(dtype).eps * jnp.abs(multipliers_of(state)).sum()
        going = (violation(state) > jnp.maximum(task.goal, resolution)) & (moved > 0) & (state.steps < task.steps)
        return state._replace(history=history, running=going)

    def shrink_and_descend(state: Progress) -> Progress:
        x = state.change
        active, place, all_awake = Listed(local_rows, jnp.int32(m)), iota(m), jnp.ones((), bool)
        if not whole:
            excess = gradient_of(state) - of_group(multipliers_of(state), group)
            span = violation(state) * (1 if groups else 2)
            far = jnp.clip(task.rough, shrink_distance * span, SHRINK_DISTANCE_NEAR * span)
            # A warm start's first steps move every gradient, even where its violation is small.
            far = jnp.where(state.steps == 0, SHRINK_DISTANCE_NEAR * span, far)
            awake = state.awake & ~((x <= lower) & (excess > far) | (x >= upper) & (excess < -far))
            all_awake = count_of(awake.reshape(twins, m).any(0)) > (1 - FIRST_REST) * live_rows
            all_awake |= is_caching(state)  # a cached column serves every row anyway
            state = state._replace(awake=awake | (all_awake & state.awake))
            positions, count, place = compact(state.awake.reshape(twins, m).any(0))
            active = Listed(local_rows[positions], count)
        last = state.rounds + ROUNDS_PER_SHRINK
        rounds = functools.partial(round_, active, place, all_awake)
        state = lax.while_loop(lambda s: s.running & (s.rounds < last), rounds, state)
        state = state._replace(
            waypoint=jnp.where(all_awake, state.change, state.waypoint),
            waypoint_pull=jnp.where(all_awake, state.pull, state.waypoint_pull),
        )
        support = count_of(task.was_support.ravel() | (state.change != 0))
        earned = jnp.minimum(PASSES_OF_PATIENCE * gram.product_cost(live_rows, support), task.rescue_cost)
        # A stalled descent stays far from the optimum; one that got near has earned more time.
        trust = jnp.where(violation(state) < task.rough / 5, 10, 1)
        return state._replace(running=state.running & (state.work < trust * (task.patience + earned)))

    def going(state: Progress) -> jax.Array:
        has_time = (state.work < start.work + allowance) & (state.steps - start.steps < plan.steps_per_call)
        return state.running & has_time & (state.rounds <= HISTORY - ROUNDS_PER_SHRINK)

    def shaped(state: Progress, *shape: int) -> Progress:
        return state._replace(**{name: getattr(state, name).reshape(shape) for name in ("change", "awake", "waypoint")})

    first = shaped(start, -1)._replace(rounds=jnp.int32(0))
    if plan.capacity and not start.cache:
        first = first._replace(cache=Cache.on(lax.empty((plan.capacity, m), dtype)))
    end = shaped(lax.while_loop(going, shrink_and_descend, first), twins, m)
    return end if start.cache else end._replace(cache=None)
