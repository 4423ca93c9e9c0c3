"""One round of descent: choose a block, solve it, update the gradients that still matter."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core.arrays import Array, iota, select
from jaxsvm._core.compaction import compact
from jaxsvm._core.control import when
from jaxsvm._gram.cache import Cache
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed
from jaxsvm._solver.gradient import gradient_steps
from jaxsvm._solver.keys import maxima, ordered, unordered
from jaxsvm._solver.pairs import Block, Steps, pair_steps
from jaxsvm._solver.plan import Plan
from jaxsvm._solver.problem import of_group
from jaxsvm._solver.progress import Progress, Task, violation_of
from jaxsvm._solver.projection import move_within
from jaxsvm._solver.working_set import choose_block, sampled, side_scores

DEAR_ENTRY = 2.5  # where kernel values cost more than this, blocks are greedier and variables rest sooner
BLOCK_REDUCTION = 0.12  # a block is solved to this share of the violation that it starts with
ADMISSION = 0.35  # of the violation: a cache takes new columns once one of their variables is this far out
CACHED_SHARE = 0.25  # about this much of a product's work remains when its columns are cached


class Rounds:
    """What stays fixed in one problem's descent, while it is traced. Arrays over variables are flat."""

    def __init__(self, gram: Gram, plan: Plan, task: Task, whole_block: Array) -> None:
        self.gram, self.plan, self.task, self.whole_block = gram, plan, task, whole_block
        self.dtype, (self.twins, self.m) = task.gradient.dtype, task.gradient.shape
        self.lower, self.upper, self.group = (v.ravel() for v in (task.lower, task.upper, task.group))
        self.live = (task.lower < task.upper).any(0)
        self.listed = Listed(task.rows, jnp.where(self.live, iota(self.m) + 1, 0).max())  # without the padding
        self.is_dear = gram.entry_cost > DEAR_ENTRY or gram.is_sparse
        # Such a cache is never full, so the ways to do without it need not be compiled.
        self.caches_all = plan.capacity >= len(self.lower) + plan.intake

    def violation(self, state: Progress) -> jax.Array:
        return violation_of(state.lowest, state.highest, self.plan.groups)

    def excess(self, state: Progress) -> jax.Array:
        """The gradient above its group's multiplier."""
        return self._gradient(state) - of_group(self._multipliers(state), self.group)

    def is_caching(self, state: Progress) -> Array:
        return state.cache.has_room(self.plan.intake) if state.cache else np.False_

    def take(self, active: Listed, place: Array, all_awake: Array, state: Progress) -> Progress:
        """A round that keeps the pull current on the `active` rows, among which `place` finds each row."""
        gram, plan, task, shards, size = self.gram, self.plan, self.task, self.gram.shards, self.plan.size
        excess, active_rows = self.excess(state), shards.sum(active.count).astype(self.dtype)
        cache = self._admit(state, state.cache, excess) if state.cache else None
        state = state._replace(cache=cache)
        chosen, goal, most = self._next_block(state, excess, active_rows)
        real = iota(size) < chosen.count
        index = jnp.where(real, chosen.index, chosen.index[0])

        def of_block(vector: Array) -> jax.Array:
            return vector if plan.whole else shards.take(vector, index)

        old = of_block(state.change)
        low, high = (jnp.where(real, of_block(bound), old) for bound in (self.lower, self.upper))
        sources, rows = gram.gather(of_block(jnp.tile(task.rows, self.twins)))
        if cache and self.caches_all:
            K = cache.block(index % self.m)
        elif cache:
            held = cache.holds(index % self.m)
            K = lax.cond(held.all(), lambda: cache.block(index % self.m), lambda: sources.block(rows, rows, self.dtype))
        else:
            K = self.whole_block if plan.whole else sources.block(rows, rows, self.dtype)
        steps = pair_steps if plan.method == "pairs" else gradient_steps
        block = Block(K, of_block(excess), low - old, high - old, of_block(self.group), plan.groups)
        taken = steps(block, goal, jnp.minimum(most, task.steps - state.steps))
        values = move_within(old, taken.change, low, high)
        change = values - old

        if plan.whole:
            state = state._replace(change=values, pull=state.pull + (K[: self.m] * change).sum(1))
        else:
            added = cache.times(self.listed, index % self.m, change) if cache else 0
            if not self.caches_all:
                order, count, _ = compact((change != 0) & ~held if cache else change != 0)
                columns = Listed(rows[order], count)
                added += gram.product(active, columns, change[order], self.dtype, many=False, of=sources)[place]
            order, count, _ = compact((values > low) & (values < high), size // 2)
            state = state._replace(
                change=shards.put(state.change, index, real, values),
                pull=state.pull + added,
                kept=index[order],
                # Far from the optimum, adjusting the same variables again would be wasted columns.
                kept_count=jnp.minimum(count, jnp.where(self.violation(state) > task.rough, size // 16, size)),
            )
        state = state._replace(travel=state.travel + all_awake * (change * change).sum())
        return self._account(state, taken, (change != 0).sum(dtype=self.dtype), active_rows)

    def _account(self, state: Progress, taken: Steps, moved: Array, active_rows: Array) -> Progress:
        """Count a round's work, and decide whether another follows."""
        gram, plan, (lowest, highest) = self.gram, self.plan, self._extremes(state)
        work = gram.product_cost(active_rows, moved) * jnp.where(self.is_caching(state), CACHED_SHARE, 1)
        work += taken.count.astype(self.dtype) * plan.step_cost
        state = state._replace(
            lowest=lowest,
            highest=highest,
            steps=state.steps + taken.count,
            work=state.work + work + (plan.size**2 * gram.entry_cost + 2 * len(self.lower) + 3e4),
            bend=jnp.minimum(state.bend, taken.bend),
            rounds=state.rounds + 1,
        )
        history = lax.dynamic_update_index_in_dim(state.history, self.violation(state), state.rounds - 1, 0)
        # Sums of this precision resolve no smaller differences.
        resolution = 4 * jnp.finfo(self.dtype).eps * jnp.abs(self._multipliers(state)).sum()
        unmet = self.violation(state) > jnp.maximum(self.task.goal, resolution)
        return state._replace(history=history, running=unmet & (moved > 0) & (state.steps < self.task.steps))

    def _gradient(self, state: Progress) -> jax.Array:
        return self.task.gradient.ravel() + jnp.tile(state.pull, self.twins)

    def _multipliers(self, state: Progress) -> jax.Array:
        middle = (state.lowest + state.highest) / 2
        return jnp.where(jnp.isfinite(middle), middle, 0)[: self.plan.groups]

    def _extremes(self, state: Progress) -> tuple[jax.Array, jax.Array]:
        gradient, groups = self._gradient(state), self.plan.groups
        can_rise, can_fall = state.awake & (state.change < self.upper), state.awake & (state.change > self.lower)
        keys = [
            maxima(
                ordered(jnp.where(can_rise & member, -gradient, -jnp.inf)),
                ordered(jnp.where(can_fall & member, gradient, -jnp.inf)),
            )
            for member in ([self.group == g for g in range(groups)] if groups > 1 else [True])
        ]
        ends = unordered(self.gram.shards.max(jnp.array(keys)))
        return -ends[:, 0], ends[:, 1]

    def _scores(self, state: Progress, excess: Array, among: Array, luck: int, samples: Array = True) -> jax.Array:
        can_rise, can_fall = among & (state.change < self.upper), among & (state.change > self.lower)
        scores, violation = side_scores(excess, can_rise, can_fall, self.group, self.plan.groups), self.violation(state)
        worst = jnp.where(samples & (violation > self.task.rough), 0.499 * violation, 0)
        return sampled(scores, worst, state.steps, luck)

    def _admit(self, state: Progress, cache: Cache, excess: Array) -> Cache:
        """Blocks come from the cached variables. Once the worst violators lie outside them, those come in."""
        scores = self._scores(state, excess, jnp.tile(cache.slot < 0, self.twins), luck=1)

        def add(cache: Cache) -> Cache:
            new = choose_block(scores, Listed(iota(1), 0), self.plan.intake, self.gram.shards)
            return cache.add(self.gram, self.listed, Listed(new.index % self.m, new.count))

        return when(self.is_caching(state) & (scores.max() > ADMISSION * self.violation(state)), add, cache)

    def _next_block(self, state: Progress, excess: Array, active_rows: Array) -> tuple[Listed, Array, Array]:
        """The variables of a round, the violation that it aims for, and the steps that it may take."""
        plan, shards, size, last_goal = self.plan, self.gram.shards, self.plan.size, self.task.goal
        most = most_steps = jnp.int32(16 * size if plan.method == "pairs" else 2048)
        if plan.whole:
            return Listed(iota(size), jnp.int32(size)), last_goal, most_steps
        new = shards.put(state.awake, state.kept, iota(size // 2) < state.kept_count, False)
        if state.cache:
            new &= jnp.tile(state.cache.slot >= 0, self.twins) | ~self.is_caching(state)
        scores = self._scores(state, excess, new, 4 if self.is_dear else 16, samples=~self.is_caching(state))
        chosen = choose_block(scores, Listed(state.kept, state.kept_count), size, shards)
        goal = jnp.maximum(last_goal / 2, BLOCK_REDUCTION * self.violation(state))
        if plan.method == "pairs":  # polishing a block pays only while it costs less than a new one
            kernel_work = self.gram.product_cost(active_rows + size, size)
            most = jnp.clip(kernel_work / plan.step_cost, 2 * size, most).astype(jnp.int32)
        if shards.mesh or self.caches_all:
            return chosen, goal, most
        # A block that holds every variable still awake is the last.
        everyone, count, _ = compact(state.awake, size)
        return select(count < size, (Listed(everyone, count), 0.9 * last_goal, most_steps), (chosen, goal, most))
