"""Independent work on several devices, each driven from a thread of its own."""

import concurrent.futures
import contextlib
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from jaxsvm._core.arrays import T
from jaxsvm._core.control import can_start_threads
from jaxsvm._solver.watch import Watch


def own_devices() -> list[Any]:
    """This process's devices; just the default one, as the caller has set it, if it is named or the only one."""
    chosen = jax.config.jax_default_device
    devices = jax.local_devices(backend=chosen) if chosen is None or isinstance(chosen, str) else []
    return list(devices) if len(devices) > 1 else [chosen]


@contextlib.contextmanager
def spread(calls: Sequence[Callable[[], T]], devices: Sequence[Any], watch: Watch) -> Iterator[Iterator[T]]:
    """The calls' results in order. A device takes the next call when it is free; leaving stops `watch`."""
    if min(len(calls), len(devices)) == 1 or not can_start_threads():
        yield (call() for call in calls)
        return
    unclaimed: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for one in devices:
        unclaimed.put(one)
    mine = threading.local()

    def claim() -> None:
        mine.device = unclaimed.get()

    def run(call: Callable[[], T]) -> T:
        with jax.default_device(mine.device):
            return call()

    pool = concurrent.futures.ThreadPoolExecutor(len(devices), initializer=claim)
    try:
        yield pool.map(run, calls)
    finally:
        watch.stop()
        pool.shutdown(cancel_futures=True)
