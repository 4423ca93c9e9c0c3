"""Class labels in a file: an array where NumPy has a plain dtype for them, else typed text in the header."""

import datetime
import decimal
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsvm._storage.fields import Arrays, Damaged, choice, field, require

# The name in a file: the type, how it becomes text, and how it comes back.
OBJECTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "str": (str, str, str),
    "bool": (bool, str, {"True": True, "False": False}.__getitem__),
    "int": (int, str, int),
    "float": (float, repr, float),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
}
CONTAINERS: dict[str, Any] = {"objects": object, "strings": np.dtypes.StringDType()}


def _is_plain(dtype: np.dtype) -> bool:
    return dtype.kind in "USMm" or (dtype.kind in "biuf" and dtype.itemsize <= 8)


def describe_labels(labels: np.ndarray, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    if _is_plain(labels.dtype):
        arrays["labels"] = labels
        return {"type": "array"}
    return {"type": "strings" if labels.dtype.kind == "T" else "objects", "values": list(map(_describe_one, labels))}


def _describe_one(label: Any) -> dict[str, str]:
    value = label.item() if isinstance(label, np.generic) and label.dtype.kind not in "Mm" else label
    for name, (kind, write, read) in OBJECTS.items():
        # pandas' Timestamp is a datetime. Other subclasses, such as enumerations, would lose their meaning.
        matches = isinstance(value, kind) if kind is datetime.datetime else type(value) is kind
        if matches and read(write(value)) == value:
            return {"type": name, "text": write(value)}
    raise ValueError(
        f"Labels of type {type(label).__name__} cannot be saved. Fit on numbers, text, bytes or dates, or use pickle."
    )


def read_labels(record: Any, arrays: Arrays) -> np.ndarray:
    container = choice(record, "type", ("array", *CONTAINERS))
    try:
        if container == "array":
            labels: np.ndarray = arrays.take("labels", (None,), None)
            require(_is_plain(labels.dtype), f"labels has dtype {labels.dtype}")
            require(labels.dtype.kind != "U" or (labels.view(np.uint32) < 0x110000).all(), "labels is not Unicode")
        else:
            values = field(record, "values", list)
            values = [OBJECTS[choice(value, "type", OBJECTS)][2](field(value, "text", str)) for value in values]
            labels = np.array(values, CONTAINERS[container])
        ordered = all(a < b for a, b in itertools.pairwise(labels))
    except (ValueError, TypeError, KeyError, ArithmeticError) as error:
        raise Damaged(f"its labels are unreadable: {error}") from error
    require(len(labels) >= 2 and ordered, "its labels are not two or more distinct, sorted values")
    return labels
