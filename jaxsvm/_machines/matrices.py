"""Gram matrices for users, and Mercer's condition."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, is_traced
from jaxsvm._core.control import eagerly
from jaxsvm._core.precision import callers_float
from jaxsvm._gram.product import Space
from jaxsvm._gram.whole import whole_block
from jaxsvm._inputs.checks import Checks
from jaxsvm._inputs.kernel import bind_kernel, centre_of, named_kernel, takes_general_rows
from jaxsvm._inputs.rows import Schema, is_sparse, read_rows
from jaxsvm.kernels import Precomputed


def gram(kernel: Any, X: Any, Z: Any = None) -> jax.Array:
    """The matrix K[i, j] = k(X[i], Z[j]), of shape (len(X), len(Z)); Z defaults to X. Jitted and differentiable.

    `kernel` is a kernel object, a function of two rows, or a name with the defaults of `fit`. The result is a
    float32 JAX array, unless JAX's float64 is on; float64 rows are not rounded before it is computed.

    >>> jaxsvm.gram(jaxsvm.kernels.Polynomial(p=2), [[1.0], [2.0]])
    Array([[ 4.,  9.],
           [ 9., 25.]], dtype=float32)
    """
    return _matrix(kernel, X, Z, callers_float())


def _matrix(kernel: Any, X: Any, Z: Any, dtype: Any) -> jax.Array:
    kernel = named_kernel(kernel, 3, "scale", 1.0)
    general = takes_general_rows(kernel)
    X = jnp.asarray(X) if is_traced(X) else read_rows(X, Checks(), general)
    schema = Schema(X.shape[0], X.shape[1:], None, X.dtype.kind == "i", general)
    X, Z = schema.read(X), schema.read(X if Z is None else Z)
    weights = np.ones(X.shape[0])
    if isinstance(kernel, Precomputed):
        raise ValueError("A precomputed kernel is its own Gram matrix.")
    space = Space(bind_kernel(kernel, X, weights, Checks()), centre_of(X, weights))
    if is_traced(space, X, Z):
        X, Z = (rows.toarray() if is_sparse(rows) else rows for rows in (X, Z))
        return whole_block(space, X, Z, dtype, dtype)
    device.require_room(X.shape[0] * Z.shape[0] * 2 * np.dtype(dtype).itemsize, "This Gram matrix")
    with eagerly():
        return whole_block(space, X, Z, np.result_type(dtype, *(v.dtype for v in (X, Z) if v.dtype.kind == "f")), dtype)


def is_positive_semidefinite(kernel: Any, X: Any, tol: float = 1e-6) -> bool:
    """Mercer's condition on the rows X: no eigenvalue of their Gram matrix is below -tol times the largest.

    It takes time cubic in the number of rows, so pass a sample. With "precomputed", X is the matrix.

    >>> rows = [[1.0], [2.0], [3.0]]
    >>> jaxsvm.is_positive_semidefinite("rbf", rows), jaxsvm.is_positive_semidefinite(jaxsvm.kernels.Sigmoid(), rows)
    (True, False)
    """
    precomputed = isinstance(named_kernel(kernel, 3, "scale", 1.0), Precomputed)
    K: Array = np.asarray(read_rows(X, Checks()) if precomputed else _matrix(kernel, X, None, np.float64), float)
    if K.shape != K.T.shape or not np.isfinite(K).all() or abs(K - K.T).max() > 10 * tol * abs(K).max():
        return False
    eigenvalues = np.linalg.eigvalsh(K)
    return bool(eigenvalues[0] >= -tol * abs(eigenvalues).max())
