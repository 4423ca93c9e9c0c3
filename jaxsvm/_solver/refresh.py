"""Fresh products with the Gram matrix, in float32 or float64, for the driver's checks."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from jaxsvm._core.arrays import Array, compact, is_traced, namespace, pad_to
from jaxsvm._core.control import over_problems, when
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed
from jaxsvm._solver.certificate import find_multipliers
from jaxsvm._solver.descent import violation_of
from jaxsvm._solver.problem import of_group
from jaxsvm._solver.state import LOW_RANK, START, Job, Move, State
from jaxsvm._solver.watch import Watch, allowance

FLAT = 0.05  # rounding above this share of the decision values' spread calls for float64
PAGE = 7168  # source rows that travel between devices at a time


def refresh(job: Job, old: State, beta: Array, move: Move, running: Array) -> State:
    """Update every row's pull from the change. Recompute it in float64 where its rounding could matter."""
    xp, problem, scales = namespace(job.gram, old), job.problem, job.scales
    live = problem.per_row(problem.lower < problem.upper) & running[:, None]
    change, coef = problem.per_row(beta - old.beta), problem.per_row(beta)
    precise = old.wide | (old.method >= LOW_RANK)
    pull = old.pull + pull_on(job.gram, problem.rows, live, change, precise, job.watch)
    error = old.error + scales.error(change, precise)
    state = old._replace(beta=beta, pull=pull, error=error)
    # Decision values that differ by little more than their rounding would be classified by chance.
    flat = ~(error.max(-1) <= FLAT * spread(pull, live))
    loose = live & ((error > 0.1 * old.goal[:, None]) | flat[:, None])

    def recompute(state: State) -> State:
        gradient = problem.per_variable(pull) + problem.linear
        multipliers, lowest, highest = find_multipliers(problem, beta, gradient)
        excess, width = gradient - of_group(multipliers, problem.group), problem.per_variable(error) + old.goal[:, None]
        matters = ~(((beta <= problem.lower) & (excess > width)) | ((beta >= problem.upper) & (excess < -width)))
        # Newton steps come next after a descent that fell short, and they rely on every row.
        all_rows = ((old.method != START) & ~move.reached) | precise | flat
        far_off = (old.method == START) & (violation_of(lowest, highest, problem.groups) > 100 * error.max(-1))
        # Errors this large would also show in the objective.
        matters |= (beta != 0) & (old.noise > 2e-4 * old.proof.unit)[:, None]
        exact = xp.ones(len(beta), bool)
        least = scales.error(coef, exact)
        doubtful = loose & (error > 4 * least) & (problem.per_row(matters) | all_rows[:, None]) & ~far_off[:, None]
        fresh = pull_on(job.gram, problem.rows, doubtful, coef, exact, job.watch)
        seen = xp.where(doubtful, xp.nan_to_num(abs(fresh - pull), nan=xp.inf), -1).max(-1)
        return state._replace(
            pull=xp.where(doubtful, fresh, pull),
            error=xp.where(doubtful, least, error),
            noise=xp.maximum(old.noise, seen),
        )

    return when(loose.any(), recompute, state)


def spread(pull: Array, live: Array) -> Array:
    xp = namespace(pull, live)
    return xp.where(live, pull, -xp.inf).max(-1) - xp.where(live, pull, xp.inf).min(-1)


def pull_on(gram: Gram, rows: Array, targets: Array, coef: Array, precise: Array, watch: Watch) -> Array:
    """K @ coef (P, m) on the rows in mask `targets`, 0 elsewhere; in float64 for the `precise` problems."""
    if is_traced(gram, targets, coef, precise):
        return _pull_on(gram, rows, targets, coef, precise)
    sources = np.count_nonzero(coef, axis=1)
    if not (sources * targets.any(1)).any():
        return np.zeros(coef.shape)
    # Long products go in slices, so that Ctrl-C is heard.
    slices = int(gram.product_cost(np.count_nonzero(targets, axis=1), sources).sum() / (2 * allowance())) + 1
    if slices == 1:
        return np.asarray(_pull_on(gram, rows, targets, coef, precise))
    share = (np.cumsum(targets, axis=1) // 896) % slices
    pull = np.zeros(coef.shape)
    for number in range(slices):
        watch.tick()
        pull += np.asarray(_pull_on(gram, rows, targets & (share == number), coef, precise))
    return pull


@jax.jit
def _pull_on(gram: Gram, rows: Array, targets: Array, coef: Array, precise: Array) -> jax.Array:
    shards = gram.shards

    def one(gram: Gram, rows: Array, targets: Array, coef: Array, precise: Array) -> jax.Array:
        positions, count, place = compact(targets)
        listed = Listed(rows[positions] - shards.offset(len(rows)), count)
        order, sources, _ = compact(coef != 0)

        def times(index: Array, count: Array, weights: Array) -> jax.Array:
            gathered, index = gram.gather(index)
            return lax.cond(
                precise,
                lambda: gram.product(listed, Listed(index, count), weights, jnp.float64, of=gathered),
                lambda: gram.product(listed, Listed(index, count), weights, jnp.float32, of=gathered),
            )

        if not shards.mesh:
            return jnp.where(targets, times(rows[order], sources, coef[order])[place], 0)
        page = min(PAGE, len(coef) // (2 * shards.count) + 1)
        pages = pad_to(order, -(-len(order) // page) * page).reshape(-1, page)

        def add(number: Array, total: Array) -> jax.Array:
            return total + times(pages[number], jnp.minimum(sources - number * page, page), coef[pages[number]])

        total = lax.fori_loop(jnp.int32(0), -(-sources // page), add, jnp.zeros(len(rows), coef.dtype))
        return jnp.where(targets, total[place], 0)

    def local(gram: Gram, *problems: Array) -> jax.Array:
        return over_problems(lambda *problem: one(gram, *problem), *problems)

    split, same = shards.split(1), PartitionSpec()
    run = shards.run(local, (gram.specs(), split, split, same, same), split)
    return shards.everywhere(run(gram, rows, targets, coef, precise))
