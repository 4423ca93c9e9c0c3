"""Products with the Gram matrix for a batch of problems, in float32 or float64."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._core.arrays import Array, T, is_traced
from jaxsvm._core.codegen import tuned_jit
from jaxsvm._core.compaction import compact
from jaxsvm._core.control import in_threads, over_groups
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed
from jaxsvm._solver.state import Job
from jaxsvm._solver.watch import allowance

WORTH_A_THREAD = 5e6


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

    work = cost(share)
    if share > 1 and work > 2 * (apart := cost(1)) + allowance() / 4:  # the problems have too little in common
        share, work = 1, apart
    # Long products go in slices, so that Ctrl-C is heard. A sparse one has a single core, so its slices get threads.
    slices = int(work / (2 * allowance())) + 1
    threads = min(gram.shards.host_threads, int(work / WORTH_A_THREAD) + 1) if gram.is_sparse else 1
    slices += -slices % threads
    if slices == 1:
        return np.asarray(_pull_on(gram, rows, targets, coef, precise, share))
    wanted = targets.reshape(-1, share, targets.shape[1]).any(1)
    slice_of = (np.cumsum(wanted, axis=1) // (448 if gram.is_sparse else 896) % slices).repeat(share, 0)

    def sum_of_slices(numbers: range) -> np.ndarray:
        pull = np.zeros(coef.shape)
        for number in numbers:
            job.watch.tick()
            pull += np.asarray(_pull_on(gram, rows, targets & (slice_of == number), coef, precise, share))
        return pull

    calls = [functools.partial(sum_of_slices, range(first, slices, threads)) for first in range(threads)]
    return sum(in_threads(calls, threads, job.watch.stop))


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
    def on_same_rows(rows: Array, targets: Array, coef: Array, precise: Array) -> jax.Array:
        busy = targets.any(1) if share > 1 else jnp.ones(1, bool)
        coef = jnp.where(busy[:, None], coef, 0)
        order, count, _ = compact((coef != 0).any(0))
        weights = (coef[0] if share == 1 else coef.T)[order]
        total = gram.times(rows[0], targets.any(0), Listed(rows[0][order], count), weights, (precise & busy).any())
        return jnp.where(targets, total.T.reshape(targets.shape), 0)

    return gram.shards.everywhere(over_groups(on_same_rows, share, rows, targets, coef, precise))
