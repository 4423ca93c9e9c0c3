"""A whole matrix of kernel values between two sets of rows."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core.arrays import iota, pad_to
from jaxsvm._core.precision import unshared
from jaxsvm._gram.matrix import upload_rows
from jaxsvm._gram.product import Space
from jaxsvm._gram.sparse import SparseRows


def whole_block(space: Space, X: Any, Z: Any, working: Any, dtype: Any) -> jax.Array:
    """k(X[i], Z[j]), computed in `working` precision. If either side is sparse, both are taken so."""
    if not all(isinstance(rows, np.ndarray | jax.Array) for rows in (X, Z)):
        import scipy.sparse

        X, Z = (upload_rows(scipy.sparse.csr_array(rows), rows.shape[0]) for rows in (X, Z))
        working = np.float64  # sparse rows cannot be centred
    return _whole_block(*unshared((space, X, Z)), np.dtype(working), np.dtype(dtype))


@functools.partial(jax.jit, static_argnames=("working", "dtype"))
def _whole_block(space: Space, X: Any, Z: Any, working: Any, dtype: Any) -> jax.Array:
    if not isinstance(X, SparseRows):
        a, b = (space.kernel.prepare(rows, space.centre, working) for rows in (X, Z))
        return space.kernel.block(a, b, careful=True).astype(dtype)

    def tiles(rows: SparseRows, size: int) -> jax.Array:
        size = min(size, len(rows))
        return pad_to(iota(len(rows)), -(-len(rows) // size) * size).reshape(-1, size)

    def strip(index: jax.Array) -> jax.Array:
        a = space.prepare(X, index, working)
        blocks = lax.map(lambda b: space.block(a, space.prepare(Z, b, working), working).astype(dtype), tiles(Z, width))
        return jnp.moveaxis(blocks, 0, 1).reshape(len(index), -1)[:, : len(Z)]

    height, width = space.tile_shape(X, many_sources=False)
    return lax.map(strip, tiles(X, height)).reshape(-1, len(Z))[: len(X)]
