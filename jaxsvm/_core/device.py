"""What the device in use means for sizes: its kind and its free memory."""

import contextlib
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsvm._core.arrays import Array


def current() -> Any:
    chosen = jax.config.jax_default_device
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def is_accelerator() -> bool:
    return bool(current().platform != "cpu")


def lockstep_width(variables: int) -> int:
    """How many problems of this many variables advance side by side: as many as have room for a Newton block."""
    if not is_accelerator():
        return 1
    memory = (current().memory_stats() or {}).get("bytes_limit", 2**34)
    return min(1024, 1 << max(int(memory // (64 * variables * min(variables, 2048))).bit_length() - 1, 0))


def host_threads() -> int:
    """How many batches of problems the host drives at once."""
    return 1 if is_accelerator() else min(len(_own_cores()), 16)


def _own_cores() -> Any:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)


def free_bytes() -> int:
    """Memory that a fit may still take: on the device, or on the host within the process's limits."""
    if stats := is_accelerator() and current().memory_stats():
        return int(stats["bytes_limit"] - stats["bytes_in_use"])
    import psutil

    free, process = psutil.virtual_memory().available, psutil.Process()
    used = process.memory_info()
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free = min(free, limit - used.vms)
    with contextlib.suppress(OSError, ValueError):  # no container, or one without a limit
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    return int(free)


def has_room(size: float, share: float = 1.0) -> bool:
    """Whether `size` bytes fit in `share` of the free memory. Small sizes are not worth the question."""
    return size < 2**25 or size <= share * free_bytes()


def require_room(size: float, job: str) -> None:
    if not has_room(size):
        raise MemoryError(
            f"{job} needs about {size / 1e9:.2f} GB, and {max(free_bytes(), 0) / 1e9:.2f} GB are free on the "
            f"{current().platform}. Use fewer rows, features or classes, or a device with more memory."
        )


def upload(array: Array, shape: tuple[int, ...]) -> jax.Array:
    """A zero-padded copy on the device. Aligned, so that a CPU adopts it without a second copy."""
    size = int(np.prod(shape)) * array.itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    padded = raw[start : start + size].view(array.dtype).reshape(shape)
    padded[tuple(map(slice, array.shape))] = array
    return jax.device_put(padded, may_alias=True)
