"""One product for many sets of coefficients on the same rows, which computes each kernel value once."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core.arrays import Array, pad_to
from jaxsvm._core.control import eagerly
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed


def shared_product(gram: Gram, targets: np.ndarray, sources: np.ndarray, coef: np.ndarray, precise: Array) -> Array:
    """K[targets][:, sources] @ coef (sources, columns), on concrete arrays."""
    size = len(gram)

    def listed(index: np.ndarray) -> Listed:
        return Listed(pad_to(index.astype(np.int32), size), np.int32(len(index)))

    parts, operands = np.array_split(targets, -(-len(targets) // size)), (listed(sources), pad_to(coef, size))
    with eagerly():
        sums = [np.asarray(_product(gram, listed(part), *operands, np.bool_(precise)))[: len(part)] for part in parts]
    return np.concatenate(sums)


@jax.jit
def _product(gram: Gram, targets: Listed, sources: Listed, coef: Array, precise: Array) -> jax.Array:
    return lax.cond(
        precise,
        lambda: gram.product(targets, sources, coef, jnp.float64),
        lambda: gram.product(targets, sources, coef, jnp.float32),
    )
