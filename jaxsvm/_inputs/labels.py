"""Class labels of any type, and the integer codes that the machines use."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsvm._core.arrays import Array, is_traced, namespace, pytree, static
from jaxsvm._inputs.checks import Checks, as_numbers, on_host, one_per_row

MOST_CLASSES = 2000


@dataclasses.dataclass(frozen=True)
class Names:
    """Sorted labels as part of a pytree's structure: text cannot be a leaf, and jit would round large integers."""

    values: tuple[Any, ...]
    dtype: np.dtype

    @functools.cached_property
    def array(self) -> np.ndarray:
        array = np.array(self.values, self.dtype)
        array.flags.writeable = False
        return array


@pytree
class Classes:
    """The sorted labels: `names` where they were concrete at the fit, else `traced`."""

    traced: Array | None
    names: Names | None = static()

    @staticmethod
    def of(labels: Array) -> "Classes":
        return (
            Classes(labels, None) if is_traced(labels) else Classes(None, Names(tuple(labels.tolist()), labels.dtype))
        )

    @property
    def values(self) -> Array:
        return self.names.array if self.names else self.traced

    def __len__(self) -> int:
        return int(self.values.shape[-1])

    def decode(self, codes: Array) -> Array:
        if not is_traced(codes, self):
            return np.asarray(self.values)[codes]
        return _for_jax(self.values)[codes]

    def encode(self, y: Array) -> Array:
        """Each label's code, or -1."""
        if is_traced(y, self):
            matches = jnp.asarray(y)[:, None] == _for_jax(self.values)
            return jnp.where(matches.any(1), matches.argmax(1), -1)
        distinct, inverse = _unique(y)
        codes = {label: code for code, label in enumerate(np.asarray(self.values).tolist())}
        return np.array([codes.get(label, -1) for label in distinct.tolist()])[inverse]


def _for_jax(labels: Array) -> Array:
    if is_traced(labels):
        return labels
    labels = np.asarray(labels)
    if labels.dtype.kind not in "biuf" or not np.array_equal(labels.astype(jnp.result_type(labels)), labels):
        raise ValueError(
            f"Labels such as {labels[-1]!r} cannot pass through a JAX trace. Use decision_function there, "
            "and look its result up in model.classes outside."
        )
    return jnp.asarray(labels)


def _unique(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        if y.dtype.kind in "fOMm" and ((y != y).any() or (y.dtype.kind == "O" and any(v is None for v in y))):
            raise ValueError("y contains NaN or missing labels.")
        if y.dtype.kind == "f" and np.isinf(y).any():
            raise ValueError("y contains inf.")
        return np.unique(y, return_inverse=True)
    except TypeError:
        raise ValueError("y has missing labels, or mixes labels of types that cannot be sorted together.") from None


def as_labels(y: Any, rows: int) -> Array:
    return one_per_row("y", jnp.asarray(y) if is_traced(y) else on_host(y), rows)


def read_labels(y: Any, classes: Any, rows: int, checks: Checks) -> tuple[Classes, Array]:
    """The classes and each row's code. Traced labels without `classes` must take two values."""
    y = as_labels(y, rows)
    if classes is not None:
        found = Classes.of(jnp.sort(jnp.asarray(classes)) if is_traced(classes) else _unique(np.ravel(classes))[0])
        codes = found.encode(y)
    elif is_traced(y):
        found = Classes.of(jnp.stack([y.min(), y.max()]))
        codes = found.encode(y)
    else:
        distinct, codes = _unique(y)
        if len(distinct) > MOST_CLASSES or (
            len(distinct) > max(20, rows / 2) and y.dtype.kind == "f" and (y % 1).any()
        ):
            raise ValueError(
                f"y has {len(distinct)} distinct labels in {rows} rows, too many for a classifier (the limit is "
                f"{MOST_CLASSES}). For a continuous target, use jaxsvm.regress."
            )
        found = Classes.of(distinct)
    checks.require(codes >= 0, "y has labels that are not in classes.")
    if len(found) < 2:
        raise ValueError(f"y has only one class, {found.values[0]!r}; a classifier needs at least two.")
    return found, codes


def class_totals(codes: Array, weights: Array, count: int) -> Array:
    if is_traced(codes, weights):
        return jnp.where(jnp.asarray(codes) == jnp.arange(count)[:, None], weights, 0).sum(1)
    return np.bincount(codes, weights, count)


def weigh_classes(class_weight: Any, classes: Classes, codes: Array, weights: Array, checks: Checks) -> Array:
    """Each row's weight times its class's: "balanced", a mapping from labels, or an array in the order of the classes."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise ValueError(
                f"class_weight must be 'balanced', a mapping or one number per class, got {class_weight!r}."
            )
        totals = class_totals(codes, weights, len(classes))
        xp = namespace(totals)
        factors = totals.sum() / xp.maximum((totals > 0).sum(), 1) / xp.where(totals > 0, totals, 1)
    else:
        if isinstance(class_weight, Mapping):
            if not classes.names:
                raise ValueError("With traced labels, a class_weight mapping needs concrete classes=.")
            if unknown := [label for label in class_weight if label not in classes.names.values]:
                raise ValueError(
                    f"class_weight names {unknown}, which are not among the classes {list(classes.names.values)}."
                )
            class_weight = [class_weight.get(label, 1.0) for label in classes.names.values]
        factors = as_numbers("class_weight", class_weight)
        if factors.shape != (len(classes),):
            raise ValueError(
                f"class_weight needs one number for each of {len(classes)} classes, got shape {factors.shape}."
            )
        factors = checks.finite("class_weight", factors)
        checks.require(factors >= 0, "class_weight has negative entries; weights must be zero or more.", factors)
    return weights * namespace(factors, codes).asarray(factors)[codes]
