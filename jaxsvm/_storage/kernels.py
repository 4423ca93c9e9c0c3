"""Kernels in a file: a tree of formulas in the header, and a few values of each of the user's own functions."""

import itertools
from typing import Any

import jax
import numpy as np

from jaxsvm import kernels
from jaxsvm._core.control import eagerly
from jaxsvm._inputs.kernel import parts_of
from jaxsvm._inputs.rows import Schema, is_sparse
from jaxsvm._storage.fields import Arrays, choice, field, require

# The name in a file: the class, and its numeric parameters.
FORMULAS: dict[str, tuple[type, tuple[str, ...]]] = {
    "linear": (kernels.Linear, ()),
    "polynomial": (kernels.Polynomial, ("gamma", "coef0")),
    "rbf": (kernels.RBF, ("gamma",)),
    "laplacian": (kernels.Laplacian, ("gamma",)),
    "sigmoid": (kernels.Sigmoid, ("gamma", "coef0")),
    "constant": (kernels.Constant, ("value",)),
    "precomputed": (kernels.Precomputed, ()),
    "function": (kernels.Function, ()),
    "sum": (kernels.Sum, ()),
    "product": (kernels.Product, ()),
}
DEEPEST = 200


def describe_kernel(kernel: kernels.Kernel, vectors: Any, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Parameters go to `arrays`, under the number of their part from the left."""
    names, numbers = {kind: name for name, (kind, _) in FORMULAS.items()}, itertools.count()

    def describe(part: Any) -> dict[str, Any]:
        if type(part) not in names:
            raise ValueError(f"A kernel of the class {type(part).__name__} cannot be saved; use pickle.")
        record: dict[str, Any] = {"type": names[type(part)]}
        if isinstance(part, kernels.Combination):
            return record | {"left": describe(part.left), "right": describe(part.right)}
        prefix = f"kernel_{next(numbers)}"
        for name in FORMULAS[record["type"]][1]:
            arrays[f"{prefix}_{name}"] = np.asarray(getattr(part, name))
        if isinstance(part, kernels.Polynomial):
            record["degree"] = int(part.p)
        if isinstance(part, kernels.Function):
            record["name"] = str(getattr(part.function, "__name__", "function"))
            arrays["probe_rows"] = _probe_rows(vectors)
            arrays[f"{prefix}_probes"] = _probe(part, arrays["probe_rows"])
        return record

    return describe(kernel)


def read_kernel(record: Any, arrays: Arrays, schema: Schema, given: Any) -> kernels.Kernel:
    """`given` holds the user's functions, as `load` takes them."""
    leaves, numbers = leaves_of(record), itertools.count()
    wanted = [field(leaf, "name", str) for leaf in leaves if leaf["type"] == "function"]
    if wanted:
        rows = arrays.take("probe_rows", (None, *schema.shape), ("int32",) if schema.integer else ("float64",))
        require(1 <= len(rows) <= 64, "it has too few or too many probe rows")
    functions = iter(_functions_in(given, wanted))

    def read(record: dict[str, Any]) -> Any:
        kind, parameters = FORMULAS[record["type"]]
        if issubclass(kind, kernels.Combination):
            return kind(read(record["left"]), read(record["right"]))
        prefix, values = f"kernel_{next(numbers)}", {}
        if kind is kernels.Function:
            expected = arrays.take(f"{prefix}_probes", (len(rows), len(rows)), finite=False)
            return _verified(next(functions), record["name"], rows, expected)
        for name in parameters:
            per_feature = kind in (kernels.RBF, kernels.Laplacian) and np.ndim(arrays.left.get(f"{prefix}_{name}", 0))
            values[name] = np.asarray(arrays.take(f"{prefix}_{name}", schema.shape if per_feature else ()))
            require(name == "coef0" or (values[name] >= 0).all(), f"its kernel has a negative {name}")
        if kind is kernels.Polynomial:
            values["p"] = field(record, "degree", int)
            require(0 <= values["p"] < 2**31, "its kernel's degree is out of range")
        require(kind is not kernels.Precomputed or len(leaves) == 1, "it combines a precomputed kernel with others")
        return kind(**values)

    return read(record)


def leaves_of(record: Any, depth: int = 0) -> list[dict[str, Any]]:
    require(depth <= DEEPEST, f"its kernel nests more than {DEEPEST} deep")
    if choice(record, "type", FORMULAS) not in ("sum", "product"):
        return [record]
    return [leaf for side in ("left", "right") for leaf in leaves_of(field(record, side, dict), depth + 1)]


def _functions_in(given: Any, wanted: list[str]) -> list[kernels.Function]:
    if not wanted:
        if given is not None:
            raise ValueError("This model's kernel is built in and comes from the file; load it without kernel=.")
        return []
    items = given if isinstance(given, list | tuple) else [given]
    whole = [item if isinstance(item, kernels.Kernel) else kernels.Function(item) for item in items if callable(item)]
    found = [part for kernel in whole for part in parts_of(kernel) if isinstance(part, kernels.Function)]
    if len(found) not in (1, len(wanted)):
        raise ValueError(
            f"This model's kernel uses your own code ({', '.join(wanted)}), which a file does not hold. Pass it again: "
            f"jaxsvm.load(path, kernel={wanted[0] if len(wanted) == 1 else '[' + ', '.join(wanted) + ']'})."
        )
    return found * (len(wanted) // len(found))


def _probe_rows(vectors: Any) -> np.ndarray:
    """Some support vectors, and points near one: a narrow kernel is 0 between any two rows, whatever its width."""
    count, shape = vectors.shape[0], (8, *vectors.shape[1:])
    rows: Any = vectors[np.linspace(0, count - 1, 8).astype(int)] if count else np.ones(shape, vectors.dtype)
    rows = rows.toarray() if is_sparse(rows) else rows
    if rows.dtype.kind == "i":
        return rows
    rows = rows.astype(float)
    return np.stack([*rows, *(rows[0] + share * (rows[-1] - rows[0]) for share in (0.3, 0.1, 0.01, 0.001))])


def _probe(function: kernels.Function, rows: np.ndarray) -> np.ndarray:
    with eagerly():
        return np.asarray(_all_pairs(function, rows))


@jax.jit
def _all_pairs(function: kernels.Function, rows: Any) -> jax.Array:
    prepared = function.prepare(rows, None, np.float64)
    return function.block(prepared, prepared)


def _verified(function: kernels.Function, name: str, rows: np.ndarray, expected: np.ndarray) -> kernels.Function:
    different = f"The function passed as kernel= is not the one that this model was fitted with ({name})"
    try:
        function = function.bind(rows.shape[1:], rows.dtype)
        values = _probe(function, rows)
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(f"{different}: it fails on the model's rows. {error}") from error
    # Loose enough for a function that works in float32, on another device.
    slack = 1e-5 * abs(expected[np.isfinite(expected)]).max(initial=0)
    if not np.allclose(values, expected, rtol=1e-4, atol=slack, equal_nan=True):
        raise ValueError(f"{different}: its values differ from the saved ones.")
    return function
