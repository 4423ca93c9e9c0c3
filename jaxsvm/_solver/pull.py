"""Products with the Gram matrix for a batch of problems, in float32 or float64."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from jaxsvm._core.arrays import Array, T, is_traced, pad_to
from jaxsvm._core.codegen import tuned_jit
from jaxsvm._core.compaction import compact
from jaxsvm._core.control import in_precision, in_threads, over_groups
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed
from jaxsvm._solver.state import Job
from jaxsvm._solver.watch import allowance

PAGE = 7168  # source rows that travel between devices at a time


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
