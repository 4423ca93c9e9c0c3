"""Rows as users hold them (lists, arrays, frames, sparse matrices) become one of a few checked forms."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, bucket, is_float, is_traced, pad_to
from jaxsvm._core.control import eagerly
from jaxsvm._core.precision import callers_float
from jaxsvm._gram.shards import Shards, gathered
from jaxsvm._inputs.checks import Checks, as_array


def is_sparse(X: Any) -> bool:
    return hasattr(type(X), "tocsr")


def column_names(X: Any) -> tuple[str, ...] | None:
    names = tuple(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def read_rows(X: Any, checks: Checks, general: bool = False) -> Any:
    """A float32 or float64 array, a CSR matrix, or a traced or sharded JAX array.

    `general` rows, for a user's own kernel, may also be integers and have any number of axes.
    """
    if is_sparse(X):
        return _read_sparse(X)
    if isinstance(X, list | tuple) and is_traced(X):
        X = jnp.asarray(X)
    if isinstance(X, jax.Array) and (is_traced(X) or Shards.of(X).mesh):
        _check_shape(X.shape, general)
        X = gathered(X) if is_traced(X) else X
        if not (general and jnp.issubdtype(X.dtype, jnp.integer)):
            X = X.astype(X.dtype if X.dtype == np.float64 else np.float32 if is_float(X) else callers_float())
        if is_traced(X):
            return checks.finite("X", X) if is_float(X) else X.astype(np.int32)
        checks.require(np.asarray(jnp.isfinite(X).all()), "X contains NaN or inf.")
        return X
    values = _numeric(X, general)
    _check_shape(values.shape, general)
    # One sum finds NaN and inf faster than a test of each value.
    with np.errstate(all="ignore"):
        suspect = values.dtype.kind == "f" and not np.isfinite(values.sum())
    return checks.finite("X", values, column_names(X)) if suspect else values


def _numeric(X: Any, general: bool) -> np.ndarray:
    values = as_array("X", X)
    kind = values.dtype.kind
    if kind in "cUSMm" or (kind == "O" and any(isinstance(value, str | bytes) for value in values.flat)):
        raise ValueError(
            f"X must hold real numbers, not {_describe_non_numeric(X, values)}. Encode it as numbers first."
        )
    if kind in "iub":
        largest = max(-int(values.min()), int(values.max())) if values.size else 0
        if general and largest < 2**31:
            return values.astype(np.int32)
        return values.astype(np.float32 if largest <= 2**24 else np.float64)
    try:
        return values.astype(np.float64 if kind == "O" or values.itemsize > 4 else np.float32, copy=False)
    except (TypeError, ValueError):
        raise ValueError(f"X must hold real numbers, without missing values (NaN); got {type(X).__name__}.") from None


def _describe_non_numeric(X: Any, values: np.ndarray) -> str:
    names = column_names(X)
    if names and values.dtype.kind == "O":
        text = [name for name, column in zip(names, values.T, strict=True) if any(isinstance(v, str) for v in column)]
        return f"the text in column {', '.join(map(repr, text))}"
    return {"c": "complex numbers", "M": "dates", "m": "durations"}.get(values.dtype.kind, "text")


def _check_shape(shape: tuple[int, ...], general: bool) -> None:
    if shape[:1] == (0,):
        raise ValueError("X is empty: it has no rows.")
    if len(shape) != 2 and not (general and shape):
        hint = " Use X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row." if len(shape) == 1 else ""
        raise ValueError(f"X must be 2-D, with shape (rows, features), but has shape {shape}.{hint}")
    if 0 in shape[1:]:
        raise ValueError("X is empty: it has no features.")


def _read_sparse(X: Any) -> Any:
    import scipy.sparse

    _check_shape(X.shape, general=False)
    X = scipy.sparse.csr_array(X, copy=True)
    X.data = _numeric(X.data, general=False)
    X.sum_duplicates()
    X.eliminate_zeros()
    if not np.isfinite(X.data).all():
        raise ValueError(f"X contains {'NaN' if np.isnan(X.data).any() else 'inf'}.")
    return X


def as_csr(X: Any) -> Any:
    import scipy.sparse

    if is_sparse(X):
        return X
    row, column = np.divmod(np.flatnonzero(X != 0), X[0].size)  # several times faster than SciPy's own search
    parts = X.reshape(len(X), -1)[row, column], column, np.searchsorted(row, np.arange(len(X) + 1))
    return scipy.sparse.csr_array(parts, shape=(len(X), X[0].size))


def better_dense(X: Any) -> bool:
    """Whether a sparse matrix is so full that it is faster, and hardly larger, as an array."""
    cells = X.shape[0] * X.shape[1]
    return bool(
        cells <= 32 * X.nnz + 2**16 and X.shape[1] <= 4096 and device.has_room(3 * cells * X.dtype.itemsize, 0.25)
    )


def take_rows(X: Any, index: np.ndarray) -> Any:
    """The rows `index` on the host; of sharded rows, only those travel."""
    shards = Shards.of(X)
    if not shards.mesh:
        return X[index] if is_sparse(X) else np.asarray(X)[index]
    with eagerly():
        return np.asarray(shards.fetch_rows(X, pad_to(index.astype(np.int32), bucket(len(index)))))[: len(index)]


def symmetric(K: Array, checks: Checks) -> Array:
    """A precomputed training kernel, with the noise between its two triangles averaged away."""
    if K.shape[0] != K.shape[1]:
        raise ValueError(f"A precomputed kernel must be square to fit, but has shape {K.shape}.")
    if not is_traced(K):
        K = as_array("X", K)  # a sharded matrix is gathered
        device.require_room(3 * K.nbytes, "This precomputed kernel")
    mean = K / 2 + K.T / 2
    checks.require(
        abs(K - mean).max() <= 0.1 * abs(mean).max(),
        "A precomputed kernel must be symmetric, and this one is further from it than noise explains.",
    )
    return mean


def _few(names: Sequence[Any], most: int = 5) -> str:
    return f"{list(names[:most])}" + (f" and {len(names) - most} more" if len(names) > most else "")


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a model knows of its training rows."""

    count: int
    shape: tuple[int, ...]
    names: tuple[str, ...] | None
    integer: bool
    general: bool

    def read(self, X: Any) -> Any:
        """New rows, checked against the training rows. Traced NaN stays NaN."""
        names = tuple(getattr(X, "columns", ()))
        if self.names and names and names != self.names:
            missing, unseen = ([n for n in a if n not in b] for a, b in ((self.names, names), (names, self.names)))
            problem = f"missing {_few(missing)}, unexpected {_few(unseen)}"
            raise ValueError(
                f"The column names differ from those at fit: {problem if missing or unseen else 'in another order'}. "
                f"Expected model.feature_names, {_few(self.names)}."
            )
        if is_traced(X):
            rows = jnp.asarray(X)
            _check_shape(rows.shape, self.general)
        else:
            rows = read_rows(X, Checks(), self.general)
        if rows.shape[1:] != self.shape:
            found, wanted = (s[0] if len(s) == 1 else s for s in (rows.shape[1:], self.shape))
            raise ValueError(f"X has {found} features, but the model was fitted with {wanted}.")
        return rows if is_float(rows) or self.integer else rows.astype(callers_float())
