"""Kernel entries per second in predict, against what the device's matrix products and memory allow."""

import functools
from collections.abc import Iterator

import numpy as np

from benchmarks.worker import Record, best_time


def rates() -> Iterator[Record]:
    import jax
    import jax.numpy as jnp

    import jaxsvm

    rng, on_cpu = np.random.default_rng(0), jax.default_backend() == "cpu"
    side, queries = (2048, 28_672) if on_cpu else (8192, 458_752)
    square = jax.device_put(rng.standard_normal((side, side), np.float32))
    product = jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
    flops = 2 * side**3 / best_time(lambda: product(square).block_until_ready(), 8, 5)
    yield {"float32 matrix product": f"{flops / 1e9:.0f} GFLOP/s"}

    # In place, so that the rate is the memory's and not the allocator's.
    buffers, bump = [jnp.zeros(2**26)], jax.jit(lambda a: a + 1, donate_argnums=0)
    bandwidth = 8 * 2**26 / best_time(lambda: buffers.append(bump(buffers.pop()).block_until_ready()), 8, 5)
    yield {"memory, read and write": f"{bandwidth / 1e9:.1f} GB/s"}

    for features in (8, 64, 784):
        X, new = (rng.standard_normal((rows, features), np.float32) for rows in (3584, queries))
        model = jaxsvm.fit(X, rng.integers(2, size=len(X)))  # random labels keep nearly every row
        model.predict(new)
        rate = len(model.support) * len(new) / best_time(functools.partial(model.predict, new))
        yield {
            f"RBF predict, {features} features": (
                f"{rate / 1e9:.2f} billion entries/s: {2 * features * rate / flops:.0%} of the matrix-product rate; "
                f"{8 * rate / bandwidth:.2f}x what writing and reading each entry in memory allows"
            )
        }
