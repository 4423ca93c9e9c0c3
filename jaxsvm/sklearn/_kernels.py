"""From scikit-learn's ways to give a kernel to a kernel object, or to matrices of kernel values."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxsvm import kernels
from jaxsvm._inputs.checks import Checks, one_of, whole_number
from jaxsvm._inputs.kernel import NAMES

DIAGONAL_BLOCK = 256  # rows; a callable gives k(x, x) only as part of a square matrix


def is_plain_callable(kernel: Any) -> bool:
    """Kernel objects are callable too, but run on the device."""
    return callable(kernel) and not isinstance(kernel, kernels.Kernel | type)


def is_precomputed(kernel: Any) -> bool:
    return isinstance(kernel, kernels.Precomputed) or (isinstance(kernel, str) and kernel == "precomputed")


def kernel_object(kernel: Any, degree: Any, gamma: Any, coef0: Any, features: int) -> Any:
    """Objects allow `degree=0` and `gamma=0`, as scikit-learn does; the functions' kernel names do not."""
    if callable(kernel):
        return kernel
    degree, coef0 = whole_number("degree", degree, 0), Checks().number("coef0", coef0, -math.inf)
    if not isinstance(gamma, str):
        gamma = Checks().number("gamma", gamma, 0, ends="[)")
    elif one_of("gamma", gamma, ("scale", "auto")) == "auto":
        gamma = 1 / features
    return {
        "linear": kernels.Linear(),
        "poly": kernels.Polynomial(degree, gamma, coef0),
        "rbf": kernels.RBF(gamma),
        "laplacian": kernels.Laplacian(gamma),
        "sigmoid": kernels.Sigmoid(gamma, coef0),
        "precomputed": kernels.Precomputed(),
    }[one_of("kernel", kernel, NAMES)]


def count_rows(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


class HostKernel(NamedTuple):
    """A function from two sets of rows to their matrix, with the training rows. The rows may be anything it takes."""

    function: Callable[[Any, Any], Any]
    training_rows: Any

    def against_training(self, X: Any) -> np.ndarray:
        return self._matrix(X, self.training_rows)

    def diagonal(self, X: Any) -> np.ndarray:
        X = X.tocsr() if scipy.sparse.issparse(X) else X
        blocks = (X[first : first + DIAGONAL_BLOCK] for first in range(0, count_rows(X), DIAGONAL_BLOCK))
        return np.concatenate([self._matrix(block, block).diagonal().copy() for block in blocks])

    def _matrix(self, X: Any, Z: Any) -> np.ndarray:
        K, shape = self.function(X, Z), (count_rows(X), count_rows(Z))
        K = K.toarray() if scipy.sparse.issparse(K) else np.asarray(K)
        if K.shape != shape:
            raise ValueError(
                f"A callable kernel must return a matrix with an entry for each pair of rows, shape {shape}, but "
                f"returned shape {K.shape}. Wrap a JAX function of two single rows in jaxsvm.kernels.Function."
            )
        return K
