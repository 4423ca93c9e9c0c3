"""Fresh products with the Gram matrix, in float32 or float64, for the driver's checks."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from jaxsvm._core.arrays import Array, T, is_traced, namespace, pad_to, select
from jaxsvm._core.codegen import tuned_jit
from jaxsvm._core.compaction import compact
from jaxsvm._core.control import in_precision, in_threads, over_groups, when
from jaxsvm._core.precision import ROUNDOFF32
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed
from jaxsvm._solver.certificate import find_multipliers
from jaxsvm._solver.descent import violation_of
from jaxsvm._solver.policy import AIM, aim
from jaxsvm._solver.problem import of_group
from jaxsvm._solver.state import LOW_RANK, START, Job, Move, State, Waypoint
from jaxsvm._solver.watch import allowance

FLAT = 0.05  # rounding above this share of the decision values' spread calls for float64
LONGEST_DETOUR = 2.0  # beyond it, a fresh product is cheaper than the doubt
PAGE = 7168  # source rows that travel between devices at a time


def refresh(job: Job, old: State, beta: Array, move: Move, running: Array) -> State:
    """Update every row's pull from the change. Recompute it in float64 where its rounding could matter."""
    xp, problem, scales = namespace(job.gram, old), job.problem, job.scales
    live = problem.per_row(problem.lower < problem.upper) & running[:, None]
    coef, precise = problem.per_row(beta), old.wide | (old.method >= LOW_RANK)
    pull, error, change = _head_start(job, old, beta, move.waypoint, live, ~precise & move.reached)
    pull = pull + pull_on(job, live, change, precise)
    error = error + scales.error(change, precise)
    state = old._replace(beta=beta, pull=pull, error=error)
    # Decision values that differ by little more than their rounding would be classified by chance.
    flat = ~(error.max(-1) <= FLAT * spread(pull, live))
    loose = live & ((error > 0.2 * AIM / aim(job) * old.goal[:, None]) | flat[:, None])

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
        fresh = pull_on(job, doubtful, coef, exact)
        seen = xp.where(doubtful, xp.nan_to_num(abs(fresh - pull), nan=xp.inf), -1).max(-1)
        return state._replace(
            pull=xp.where(doubtful, fresh, pull),
            error=xp.where(doubtful, least, error),
            noise=xp.maximum(old.noise, seen),
        )

    return when(loose.any(), recompute, state)


def _head_start(
    job: Job, old: State, beta: Array, waypoint: Waypoint, live: Array, usable: Array
) -> tuple[Array, Array, Array]:
    """The pull and its error at the old point or at `waypoint`, whichever leaves less to do, and the change left."""
    xp, per_row, scales = namespace(job.gram, old), job.problem.per_row, job.scales
    plain = old.pull, old.error, per_row(beta - old.beta)
    if xp is np and not usable.any():
        return plain
    pull, rest = xp.where(live, waypoint.pull, 0), per_row(beta - waypoint.beta)
    error = waypoint.detour[:, None] * scales.error(per_row(waypoint.beta - old.beta), xp.zeros_like(usable))
    # What is left may be only the mending of the sums, whose whole effect is less than the rounding.
    effect = (abs(rest) * scales.rounding).sum(-1, keepdims=True) * scales.rounding
    slight = (effect <= error / 2).all(-1, keepdims=True)
    rest, error = rest * ~slight, error + slight * effect + 4 * ROUNDOFF32 * abs(pull)
    usable &= (waypoint.detour < LONGEST_DETOUR) & xp.isfinite(pull).all(-1)
    usable &= (rest != 0).sum(-1) < 0.9 * (plain[2] != 0).sum(-1)
    return select(usable, (old.pull + pull, old.error + error, rest), plain)


def spread(pull: Array, live: Array) -> Array:
    xp = namespace(pull, live)
    return xp.where(live, pull, -xp.inf).max(-1) - xp.where(live, pull, xp.inf).min(-1)


def pull_on(job: Job, targets: Array, coef: Array, precise: Array) -> Array:
    """K @ coef (P, m) on the rows in mask `targets`, 0 elsewhere; in float64 for the `precise` problems."""
    gram, rows, share = job.gram, job.problem.rows, job.plan.share
    if is_traced(gram, targets, coef, precise):
        return _pull_on(gram, rows, targets, coef, precise, share)
    sources = coef != 0
    if not (sources.any(1) & targets.any(1)).any():
        return np.zeros(coef.shape)

    def cost(share: int) -> float:
        wanted, used = (mask.reshape(-1, share, mask.shape[1]).any(1).sum(1) for mask in (targets, sources))
        return float(gram.product_cost(wanted, used, share).sum())

    if share > 1 and cost(share) > 2 * cost(1) + allowance() / 4:  # the problems have too little in common
        share = 1
    # Long products go in slices, so that Ctrl-C is heard.
    slices = int(cost(share) / (2 * allowance())) + 1
    if slices == 1:
        return np.asarray(_pull_on(gram, rows, targets, coef, precise, share))
    wanted = targets.reshape(-1, share, targets.shape[1]).any(1)
    slice_of = (np.cumsum(wanted, axis=1) // 896 % slices).repeat(share, 0)
    pull = np.zeros(coef.shape)
    for number in range(slices):
        job.watch.tick()
        pull += np.asarray(_pull_on(gram, rows, targets & (slice_of == number), coef, precise, share))
    return pull


def while_compiling_pull(job: Job, work: Callable[[], T]) -> T:
    """Do concrete `work`. The first time for these shapes, the product compiles beside it, needed yet or not."""
    gram, rows, share = job.gram, job.problem.rows, job.plan.share
    leaves, structure = jax.tree.flatten((gram, rows))
    if not _first_time(structure, share, *map(jax.typeof, leaves)).acquire(blocking=False):
        return work()
    nothing = np.zeros(rows.shape, bool), np.zeros(rows.shape), np.zeros(len(rows), bool)
    calls: list[Callable[[], Any]] = [work, lambda: _pull_on(gram, rows, *nothing, share)]
    return in_threads(calls, 1 if gram.shards.mesh else 2, job.watch.stop)[0]


@functools.lru_cache(1024)
def _first_time(*key: Any) -> threading.Lock:
    """A lock that is never released, so only the first caller with this key gets it."""
    return threading.Lock()


@functools.partial(tuned_jit, static_argnames="share")
def _pull_on(gram: Gram, rows: Array, targets: Array, coef: Array, precise: Array, share: int) -> jax.Array:
    shards = gram.shards

    def on_same_rows(gram: Gram, rows: Array, targets: Array, coef: Array, precise: Array) -> jax.Array:
        busy = shards.max(targets.any(1).astype(jnp.int32)) > 0 if share > 1 else jnp.ones(1, bool)
        rows, coef = rows[0], jnp.where(busy[:, None], coef, 0)
        positions, count, place = compact(targets.any(0))
        listed = Listed(rows[positions] - shards.offset(len(rows)), count)
        order, sources, _ = compact((coef != 0).any(0))
        weights = coef[0] if share == 1 else coef.T

        def times(index: Array, count: Array, weights: Array) -> jax.Array:
            gathered, index = gram.gather(index)
            product = functools.partial(gram.product, listed, Listed(index, count), weights, of=gathered)
            return in_precision((precise & busy).any(), product)

        if shards.mesh:
            page = min(PAGE, len(weights) // (2 * shards.count) + 1)
            pages = pad_to(order, -(-len(order) // page) * page).reshape(-1, page)

            def add(number: Array, total: Array) -> jax.Array:
                return total + times(pages[number], jnp.minimum(sources - number * page, page), weights[pages[number]])

            nothing = jnp.zeros((len(rows), *weights.shape[1:]), coef.dtype)
            total = lax.fori_loop(jnp.int32(0), -(-sources // page), add, nothing)
        else:
            total = times(rows[order], sources, weights[order])
        return jnp.where(targets, total[place].T.reshape(targets.shape), 0)

    def local(gram: Gram, *problems: Array) -> jax.Array:
        return over_groups(functools.partial(on_same_rows, gram), share, *problems)

    split, same = shards.split(1), PartitionSpec()
    run = shards.run(local, (gram.specs(), split, split, same, same), split)
    return shards.everywhere(run(gram, rows, targets, coef, precise))
