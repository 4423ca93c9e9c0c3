"""Checked access to a file's header and arrays."""

from collections.abc import Collection
from typing import Any

import numpy as np

FLOATS, INTEGERS, BOOLS = ("float32", "float64"), ("int32", "int64"), ("bool",)


class Damaged(ValueError):
    """Why a description is not that of a model, as a clause."""


def require(holds: Any, problem: str) -> None:
    if not holds:
        raise Damaged(problem)


def field(record: Any, name: str, *types: type) -> Any:
    """Types must match exactly: JSON's true is not a count."""
    require(type(record) is dict and name in record, f"the header has no {name}")
    require(type(record[name]) in types, f"the header's {name} has the wrong type")
    return record[name]


def choice(record: Any, name: str, choices: Collection[str]) -> str:
    value: str = field(record, name, str)
    require(value in choices, f"its {name} {value[:40]!r} is unknown")
    return value


class Arrays:
    """A file's arrays. Each is taken once, so that any left over show an inconsistent header."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.left = dict(arrays)

    def __contains__(self, name: str) -> bool:
        return name in self.left

    def take(
        self, name: str, shape: tuple[int | None, ...], dtypes: Collection[str] | None = FLOATS, finite: bool = True
    ) -> Any:
        """None allows any length, or any dtype. A shape of () gives a NumPy scalar."""
        require(name in self, f"the array {name} is missing")
        array = self.left.pop(name)
        require(dtypes is None or array.dtype.name in dtypes, f"{name} has dtype {array.dtype}")
        fits = array.ndim == len(shape) and all(b in (None, a) for a, b in zip(array.shape, shape, strict=True))
        require(fits, f"{name} has shape {array.shape}, not {shape}")
        require(not finite or array.dtype.kind != "f" or np.isfinite(array).all(), f"{name} contains NaN or inf")
        return array[()]

    def optional(self, name: str, shape: tuple[int, ...]) -> Any:
        return self.take(name, shape) if name in self else None

    def indices(self, name: str, length: int | None, limit: int) -> np.ndarray:
        array: np.ndarray = self.take(name, (length,), INTEGERS)
        require(((array >= 0) & (array < limit)).all(), f"{name} has an index out of range")
        return array
