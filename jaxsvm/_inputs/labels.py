"""Class labels of any type, and the integer codes that the machines use."""

import dataclasses
import functools
import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsvm._core.arrays import Array, is_traced, namespace, pytree, static
from jaxsvm._gram.shards import gathered
from jaxsvm._inputs.checks import Checks, as_array, as_numbers, one_per_row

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
        known = np.asarray(self.values)
        if known.dtype.kind == distinct.dtype.kind and known.dtype.kind in "Mm":  # times compare in one unit
            known, distinct = (times.astype(np.result_type(known, distinct)) for times in (known, distinct))
        codes = {label: code for code, label in enumerate(known.tolist())}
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
    if is_traced(y):
        return one_per_row("y", gathered(jnp.asarray(y)), rows)
    labels = as_array("y", y)
    if isinstance(y, list | tuple) and labels.dtype.kind in "USf":
        # NumPy makes text of a NaN or a number among text, and floats of integers that share no integer type.
        originals = np.array(y, object)
        labels = labels if (originals == labels.astype(object)).all() else originals
    return one_per_row("y", labels, rows)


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
        _check_class_count(distinct, rows)
        found = Classes.of(distinct)
    checks.require(codes >= 0, "y has labels that are not in classes.")
    if len(found) < 2:
        which = f", {found.names.values[0]!r}" if found.names else ""
        raise ValueError(f"y has only one class{which}; a classifier needs at least two.")
    return found, codes


def _check_class_count(distinct: np.ndarray, rows: int) -> None:
    """Refuse labels that must be a regression's targets, and warn of those that look like them."""
    finding = f"y has {len(distinct)} distinct labels in {rows} rows"
    advice = "For a continuous target, use jaxsvm.regress."
    if len(distinct) > MOST_CLASSES:
        raise ValueError(f"{finding}, too many for a classifier (the limit is {MOST_CLASSES}). {advice}")
    if len(distinct) > max(20, rows / 2) and distinct.dtype.kind in "iuf":
        if (distinct % 1).any():
            raise ValueError(f"{finding}, and they are not whole numbers. {advice}")
        warnings.warn(f"{finding}. {advice} If they are classes, list them in classes=.", stacklevel=4)


def class_totals(codes: Array, weights: Array, count: int) -> Array:
    if is_traced(codes, weights):
        return jnp.where(jnp.asarray(codes) == jnp.arange(count)[:, None], weights, 0).sum(1)
    return np.bincount(codes, weights, count)


def weigh_classes(class_weight: Any, classes: Classes, codes: Array, weights: Array, checks: Checks) -> Array:
    """Each row's weight times its class's: "balanced", a mapping or series by label, or an array in class order."""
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
        if hasattr(class_weight, "items"):
            class_weight = dict(class_weight.items())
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
