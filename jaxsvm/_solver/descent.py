"""First-order descent: rounds on the variables that are still awake, for as long as they make progress.

It solves for the change from the driver's point, so its rounding is relative to that change.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

from jaxsvm._core.arrays import Array, iota, select
from jaxsvm._core.codegen import tuned_jit
from jaxsvm._core.compaction import compact
from jaxsvm._core.control import over_groups, over_problems, when
from jaxsvm._gram.cache import Cache
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed
from jaxsvm._solver.plan import Plan
from jaxsvm._solver.progress import HISTORY, Progress, Task
from jaxsvm._solver.rounds import Rounds

ROUNDS_PER_SHRINK = 2
# A variable at a bound rests once its gradient is this many violations from moving it. Near the optimum few are
# awake, so caution is cheap there.
SHRINK_DISTANCE_NEAR = 1.5
PASSES_OF_PATIENCE = 40  # well-conditioned fits take fewer passes over rows × support vectors
FIRST_REST = 0.15  # no variable rests until this share of the rows can, so that all pulls stay current for longer
LEAST_DAMPING = 0.15  # room for the rounding of the sums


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
    rounds, (twins, m) = Rounds(gram, plan, task, whole_block), task.gradient.shape
    local_rows = task.rows - gram.shards.offset(m)

    def count_of(mask: Array) -> jax.Array:
        return gram.shards.sum(mask.sum(dtype=rounds.dtype))

    live_rows = count_of(rounds.live)

    def still_awake(state: Progress) -> tuple[jax.Array, jax.Array]:
        x, excess, span = state.change, rounds.excess(state), rounds.violation(state) * (1 if plan.groups else 2)
        far = jnp.clip(task.rough, (0.3 if rounds.is_dear else 0.5) * span, SHRINK_DISTANCE_NEAR * span)
        # A warm start's first steps move every gradient, even where its violation is small.
        far = jnp.where(state.steps == 0, SHRINK_DISTANCE_NEAR * span, far)
        awake = state.awake & ~((x <= rounds.lower) & (excess > far) | (x >= rounds.upper) & (excess < -far))
        all_awake = count_of(awake.reshape(twins, m).any(0)) > (1 - FIRST_REST) * live_rows
        all_awake |= rounds.is_caching(state)  # a cached column serves every row anyway
        return awake | (all_awake & state.awake), all_awake

    def review(state: Progress, all_awake: Array) -> Progress:
        support = count_of(task.was_support.ravel() | (state.change != 0))
        earned = jnp.minimum(PASSES_OF_PATIENCE * gram.product_cost(live_rows, support), task.rescue_cost)
        # A stalled descent stays far from the optimum; one that got near has earned more time.
        trust = jnp.where(rounds.violation(state) < task.rough / 5, 10, 1)
        return state._replace(
            waypoint=jnp.where(all_awake, state.change, state.waypoint),
            waypoint_pull=jnp.where(all_awake, state.pull, state.waypoint_pull),
            running=state.running & (state.work < trust * (task.patience + earned)),
        )

    def shrink_and_descend(state: Progress) -> Progress:
        active, place, all_awake = Listed(local_rows, jnp.int32(m)), iota(m), jnp.ones((), bool)
        if not (plan.whole or rounds.caches_all):
            awake, all_awake = still_awake(state)
            positions, count, place = compact(awake.reshape(twins, m).any(0))
            state, active = state._replace(awake=awake), Listed(local_rows[positions], count)
        last = state.rounds + ROUNDS_PER_SHRINK
        take = functools.partial(rounds.take, active, place, all_awake)
        return review(lax.while_loop(lambda s: s.running & (s.rounds < last), take, state), all_awake)

    def going(state: Progress) -> jax.Array:
        has_time = (state.work < start.work + allowance) & (state.steps - start.steps < plan.steps_per_call)
        return state.running & has_time & (state.rounds <= HISTORY - ROUNDS_PER_SHRINK)

    def shaped(state: Progress, *shape: int) -> Progress:
        return state._replace(**{name: getattr(state, name).reshape(shape) for name in ("change", "awake", "waypoint")})

    first = shaped(start, -1)._replace(rounds=jnp.int32(0))
    if plan.capacity and not start.cache:
        first = first._replace(cache=Cache.on(lax.empty((plan.capacity, m), rounds.dtype)))
    end = shaped(lax.while_loop(going, shrink_and_descend, first), twins, m)
    if end.cache:
        fields = end.waypoint_pull, end.travel, end.damping
        pull, travel, damping = when(~end.running, lambda _: _from_cache(rounds, end), fields)
        end = end._replace(waypoint_pull=pull, travel=travel, damping=damping)
    return end if start.cache else end._replace(cache=None)


def _from_cache(rounds: Rounds, end: Progress) -> tuple[Array, Array, Array]:
    """The waypoint's pull without the rounding of the way there, if its columns are kept; its travel and damping."""
    assert end.cache
    change, damping = end.waypoint.sum(0), end.damping
    if rounds.gram.space.kernel.decays:
        sizes = jnp.abs(end.waypoint).sum(0) * rounds.task.rounding
        damping = jnp.fmax(end.cache.typical_values(rounds.listed, sizes), LEAST_DAMPING)
    direct = end.cache.times(rounds.listed, iota(rounds.m), change), (end.waypoint**2).sum()
    kept = ((end.cache.slot >= 0) | (change == 0)).all()
    return *select(kept, direct, (end.waypoint_pull, end.travel)), damping
