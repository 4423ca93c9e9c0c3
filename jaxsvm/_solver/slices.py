"""A concrete descent in slices of work, between which the host shows progress and hears Ctrl-C."""

import contextlib
import functools

import jax
import numpy as np

from jaxsvm._core import device
from jaxsvm._core.arrays import Array
from jaxsvm._core.control import fetch, in_threads
from jaxsvm._core.memory import scratch
from jaxsvm._gram.cache import Cache
from jaxsvm._solver.descent import descend
from jaxsvm._solver.plan import WHOLE_BLOCK
from jaxsvm._solver.progress import Progress, Task
from jaxsvm._solver.state import Job
from jaxsvm._solver.watch import allowance


def descend_eagerly(job: Job, task: Task, progress: Progress, unit: Array) -> Progress:
    """On a CPU, large problems each get a thread, because the steps of one use a single core."""
    count, threads = len(unit), job.gram.shards.host_threads
    is_large = job.variables > WHOLE_BLOCK and not device.is_accelerator() and not job.gram.shards.mesh
    if count == 1 or not (is_large or job.plan.capacity):
        return _descend_together(job, task, progress, unit)

    def alone(number: int) -> Progress:
        own = slice(number, number + 1)
        own_job = job._replace(plan=job.plan._replace(share=1), history=job.history[own])
        return _descend_together(own_job, *jax.tree.map(lambda leaf: leaf[own], (task, progress, unit)))

    # More threads than cores, so that no core waits while an odd problem finishes.
    threads = threads + 1 if job.plan.capacity else 3 * threads
    ends = in_threads([functools.partial(alone, number) for number in range(count)], threads, job.watch.stop)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *ends)


def _descend_together(job: Job, task: Task, progress: Progress, unit: Array) -> Progress:
    work = np.array(allowance() / min(len(unit), 4), task.gradient.dtype)
    with contextlib.ExitStack() as stack:
        cache = None
        if job.plan.capacity and progress.running.any():
            cache = Cache.on(stack.enter_context(scratch((1, job.plan.capacity, task.rows.shape[1]))))
        while fetch(progress.running).any():
            progress, cache = descend(job.gram, task, progress, work, cache, job.plan)
            _record(job, progress, unit)
        del cache
    return job.gram.shards.fetch(progress)


def _record(job: Job, progress: Progress, unit: Array) -> None:
    histories, rounds = fetch((progress.history, progress.rounds))
    relative = histories[:, : rounds.max()] / unit[:, None]
    for kept, history, count in zip(job.history, relative.tolist(), rounds.tolist(), strict=True):
        kept.extend(history[:count])
    latest = np.array([kept[-1] if kept else 1.0 for kept in job.history])
    done = np.nan_to_num(np.log(latest / 2) / np.log(job.settings.tol / 4)).clip(0, 1).sum()
    job.watch.tick(done, id(job.history[0]))
