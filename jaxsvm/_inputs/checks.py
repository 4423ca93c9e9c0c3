"""Checks that raise where values are known, and otherwise mark a traced fit as failed."""

import numbers
from typing import Any

import jax
import numpy as np

from jaxsvm._core.arrays import Array, is_traced, namespace
from jaxsvm._core.precision import callers_float
from jaxsvm._gram.shards import gathered

LARGEST_TARGET = 1e140  # objectives sum products of targets, and must stay within float64


class Unsolvable(ValueError):
    """Valid settings that have no solution on these rows. A sweep marks such a fit and goes on."""


class Checks:
    def __init__(self) -> None:
        self.passed: Array = True

    def require(self, holds: Array, message: str, about: Any = None, error: type[ValueError] = ValueError) -> None:
        """Under `grad` alone, a test of the traced value `about` is concrete; it still must not raise."""
        if is_traced(holds, about):
            self.passed = self.passed & holds.all()
        elif not np.all(holds):
            raise error(message)

    def number(self, name: str, value: Any, low: float, high: float = np.inf, ends: str = "()") -> Array:
        """One number between `low` and `high`; `ends` says in interval notation which of them are allowed."""
        number = as_numbers(name, value)
        if number.ndim:
            raise ValueError(f"{name} must be one number, but has shape {number.shape}. For a grid, use jaxsvm.sweep.")
        inside = (number >= low if ends[0] == "[" else number > low) & (
            number <= high if ends[1] == "]" else number < high
        )
        self.require(
            inside,
            f"{name} must be in {ends[0]}{low:g}, {high:g}{ends[1]}, got {'' if is_traced(value) else value}.",
            value,
        )
        return namespace(number).where(inside, number, min(high, 1))

    def per_row(self, name: str, values: Any, rows: int, columns: bool = False) -> Array:
        """Finite numbers, one for each row, or with `columns` several."""
        values = as_numbers(name, values)
        return self.finite(name, one_per_row(name, values, rows, columns))

    def targets(self, y: Any, rows: int, columns: bool = False) -> Array:
        y = self.per_row("y", y, rows, columns)
        if y.size == 0:
            raise ValueError("y is empty: it has no outputs.")
        if not is_traced(y) and max(-y.min(), y.max()) > LARGEST_TARGET:
            raise ValueError("y is too large: its squares overflow float64. Scale the targets.")
        return y

    def finite(self, name: str, values: Array, columns: tuple[str, ...] | None = None) -> Array:
        """Under a trace, bad values become 0, so that they cannot reach the gradients of other fits."""
        xp = namespace(values)
        finite = xp.isfinite(values)
        if xp is np and not finite.all():
            first = np.unravel_index(finite.argmin(), finite.shape)
            place = f"row {first[0]}, column {columns[first[1]]!r}" if columns else f"row {first[0]}"
            raise ValueError(f"{name} contains {'NaN' if np.isnan(values[first]) else 'inf'} (first in {place}).")
        self.require(finite, "", values)
        return values if xp is np else xp.where(finite, values, 0)

    def weights(self, sample_weight: Any, rows: int) -> Array:
        if sample_weight is None:
            return np.ones(rows)
        weights = as_numbers("sample_weight", sample_weight)
        weights = self.per_row("sample_weight", weights if weights.ndim else weights * np.ones(rows, "f"), rows)
        self.require(weights >= 0, "sample_weight has negative entries; weights must be zero or more.", weights)
        self.require((weights > 0).any(), "All sample weights are zero, so there is nothing to fit.", weights)
        return weights


def as_numbers(name: str, values: Any) -> Array:
    """float64 on the host, or the caller's float under a trace."""
    if is_traced(values):
        return gathered(jax.numpy.asarray(values)).astype(callers_float())
    values = as_array(name, values)
    try:
        if values.dtype.kind not in "cUSMm" and not (values.ndim == 0 and values.item() is None):
            return values.astype(float)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} must be real numbers without missing values, got {np.ravel(values)[:3].tolist()}.")


def as_array(name: str, values: Any) -> np.ndarray:
    if np.ma.is_masked(values):
        raise ValueError(f"{name} is a masked array with missing values; fill them or drop their rows.")
    try:
        return on_host(values)
    except ValueError as error:
        raise ValueError(f"{name} must be an array, or nested lists of equal length.") from error


def on_host(values: Any) -> np.ndarray:
    if isinstance(values, jax.Array) and not values.is_fully_addressable:
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(values, tiled=True)
    return np.asarray(values)


def one_per_row(name: str, values: Array, rows: int, columns: bool = False) -> Array:
    if values.ndim == 2 and values.shape[1] == 1 and not columns:
        values = values[:, 0]
    if not 1 <= values.ndim <= 1 + columns:
        raise ValueError(f"{name} must have one entry per row, but has shape {values.shape}.")
    if len(values) != rows:
        raise ValueError(f"X and {name} differ in length: X has {rows} rows, but {name} has {len(values)}.")
    return values


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name} {value!r}; choose from {', '.join(map(repr, choices))}.")
    return value


def switch(name: str, value: Any) -> bool:
    if is_traced(value):
        raise ValueError(f"{name} must be True or False; it cannot be traced.")
    if np.ndim(value) or value not in (0, 1):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def whole_number(name: str, value: Any, least: int) -> int:
    if is_traced(value):
        raise ValueError(f"{name} must be a static integer; it cannot be traced.")
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    whole = isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer()
    if not whole or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")
    return int(value)
