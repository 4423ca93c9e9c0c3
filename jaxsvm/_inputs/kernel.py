"""From `kernel=`, `p=`, `gamma=` and `coef0=` to a checked kernel object for given rows."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm import kernels
from jaxsvm._core.arrays import Array, is_traced, namespace
from jaxsvm._inputs.checks import Checks, as_numbers, on_host, one_of, whole_number
from jaxsvm._inputs.rows import is_sparse, take_rows

NAMES = ("linear", "poly", "rbf", "laplacian", "sigmoid", "precomputed")


def named_kernel(kernel: Any, p: Any, gamma: Any, coef0: Any) -> kernels.Kernel:
    """The kernel object. Its `gamma` may still be "scale"."""
    if isinstance(kernel, type) and issubclass(kernel, kernels.Kernel):
        raise ValueError(f"kernel must be an instance: write {kernel.__name__}(), not {kernel.__name__}.")
    if callable(kernel):
        given: Any = (p, 3), (gamma, "scale"), (coef0, 1)
        if is_traced(p, gamma, coef0) or not all(np.array_equal(value, default) for value, default in given):
            raise ValueError("gamma, p and coef0 go with a kernel's name; a kernel object or function carries its own.")
        return kernel if isinstance(kernel, kernels.Kernel) else kernels.Function(kernel)
    one_of("kernel", kernel, NAMES)
    if not isinstance(gamma, str) and not is_traced(gamma) and not as_numbers("gamma", gamma).any():
        raise ValueError(f"gamma must be positive, got {gamma}.")
    return {
        "linear": kernels.Linear,
        "poly": lambda: kernels.Polynomial(whole_number("p", p, 1), gamma, coef0),
        "rbf": lambda: kernels.RBF(gamma),
        "laplacian": lambda: kernels.Laplacian(gamma),
        "sigmoid": lambda: kernels.Sigmoid(gamma, coef0),
        "precomputed": kernels.Precomputed,
    }[kernel]()


def parts_of(kernel: kernels.Kernel) -> list[kernels.Kernel]:
    return parts_of(kernel.left) + parts_of(kernel.right) if isinstance(kernel, kernels.Combination) else [kernel]


def takes_general_rows(kernel: kernels.Kernel) -> bool:
    return any(isinstance(part, kernels.Function) for part in parts_of(kernel))


def bind_kernel(kernel: kernels.Kernel, X: Any, weights: Array, checks: Checks) -> kernels.Kernel:
    """Resolve "scale", check the parameters against the rows, and trace a user's function."""
    scale = functools.cache(lambda: scale_gamma(X, weights))

    def bind(part: Any, inner: bool = True) -> kernels.Kernel:
        if isinstance(part, kernels.Combination):
            return type(part)(bind(part.left), bind(part.right))
        if isinstance(part, kernels.Function):
            return part.bind(X.shape[1:], X.dtype)
        if isinstance(part, kernels.Precomputed) and inner:
            raise ValueError("A precomputed kernel cannot be combined; add or multiply the matrices instead.")
        if isinstance(part, kernels.Constant):
            return kernels.Constant(checks.number("A kernel's multiple", part.value, 0))
        changes: dict[str, Any] = {}
        if isinstance(part, kernels.Polynomial):
            changes["p"] = whole_number("p", part.p, 0)
        if isinstance(part, kernels.Polynomial | kernels.Sigmoid):
            changes["coef0"] = checks.number("coef0", part.coef0, -math.inf)
        if isinstance(part, kernels.Polynomial | kernels.Sigmoid | kernels.RBF | kernels.Laplacian):
            gamma = one_of("gamma", part.gamma, ("scale",)) and scale() if isinstance(part.gamma, str) else part.gamma
            changes["gamma"] = _checked_gamma(gamma, X.shape[1:] if "coef0" not in changes else (), checks)
        return dataclasses.replace(part, **changes) if changes else part

    return bind(kernel, inner=False)


def _checked_gamma(gamma: Any, shape: tuple[int, ...], checks: Checks) -> Array:
    gamma = as_numbers("gamma", gamma)
    if gamma.shape not in ((), shape):
        allowed = f" or one per feature, shape {shape}" if shape else " for this kernel"
        raise ValueError(f"gamma must be one number{allowed}, but has shape {gamma.shape}.")
    valid = (gamma >= 0) & (gamma < math.inf)
    checks.require(valid, f"gamma must be positive and finite, got {'' if is_traced(gamma) else gamma}.", gamma)
    return namespace(gamma).where(valid, gamma, 1)


def scale_gamma(X: Any, weights: Array) -> Array:
    """1 / (features × the variance of all entries), with each row counted by its weight."""
    features = math.prod(X.shape[1:])
    xp = namespace(X, weights)
    shares = weights / xp.maximum(weights.sum(), 1e-30)
    with np.errstate(all="ignore"):
        if is_sparse(X):
            X = X.astype(float)
            variance = (shares @ X.multiply(X).sum(1) - (shares @ X.sum(1)) ** 2 / features) / features
        else:
            means, variances = _row_moments(X if xp is np else jnp.asarray(X), shares > 0)
            variance = (shares * (variances + (means - (shares * means).sum()) ** 2)).sum()
            variance = xp.where(variance > 1e-28 * (shares * means**2).sum(), variance, 0 * variance)  # constant X
    if xp is np and not np.isfinite(variance):
        raise ValueError("The variance of X overflows float64. Scale the features.")
    return xp.where(variance > 0, 1 / (features * xp.where(variance > 0, variance, 1)), 1 + 0 * variance)


def _row_moments(X: Array, used: Array) -> tuple[Array, Array]:
    if isinstance(X, jax.Array):
        flat = X.reshape(len(X), -1).astype(jnp.result_type(X, float))
        if not is_traced(X, used):
            return on_host(flat.mean(1)).astype(float), on_host(flat.var(1)).astype(float)
        # A row whose square overflows must not put NaN into a gradient; its fit fails on its own.
        flat = jnp.where(used[:, None] & (jnp.abs(flat) < 1e17), flat, 0)
        return flat.mean(1), flat.var(1)
    flat = X.reshape(len(X), -1)
    means, variances = np.zeros((2, len(X)))
    step = max(1, 2**16 // flat.shape[1])  # pieces that stay in the cache
    for first in range(0, len(X), step):
        piece = flat[first : first + step].astype(float)
        means[first : first + step] = mean = np.einsum("ij->i", piece) / flat.shape[1]
        piece -= mean[:, None]
        variances[first : first + step] = np.einsum("ij,ij->i", piece, piece) / flat.shape[1]
    return np.where(used, means, 0), np.where(used, variances, 0)


def centre_of(X: Any, weights: Array) -> Array | None:
    """A point amid the weighted rows. Measuring distances from it keeps them accurate far from the origin."""
    if is_sparse(X) or not jnp.issubdtype(X.dtype, jnp.floating):
        return None
    if is_traced(X, weights):
        used = jnp.asarray(weights > 0)
        return jax.lax.stop_gradient(jnp.where(used, jnp.asarray(X).T, 0).sum(-1).T / jnp.maximum(used.sum(), 1))
    index = np.flatnonzero(weights)
    return take_rows(X, index[:: len(index) // 512 + 1]).mean(0, dtype=float).astype(X.dtype)
