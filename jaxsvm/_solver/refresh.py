"""Fresh products with the Gram matrix, in float32 or float64, for the driver's checks."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from jaxsvm._core.arrays import Array, compact, is_traced, pad_to
from jaxsvm._core.control import over_problems
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed
from jaxsvm._solver.watch import Watch, allowance

PAGE = 7168  # source rows that travel between devices at a time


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
