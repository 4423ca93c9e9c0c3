"""Which settings a sweep varies."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

KERNEL_SETTINGS = ("kernel", "p", "gamma", "coef0")
SWEEPABLE = (*KERNEL_SETTINGS, "C", "nu", "epsilon", "class_weight")
MOST_FITS = 1_000_000

Index = tuple[int, ...]


class Grid(NamedTuple):
    swept: dict[str, list[Any]]
    fixed: dict[str, Any]  # with the machine's defaults

    @staticmethod
    def read(settings: dict[str, Any], machine: Callable[..., Any]) -> "Grid":
        keywords = inspect.signature(machine).parameters.values()
        fixed = {k.name: k.default for k in keywords if k.kind == k.KEYWORD_ONLY and k.name != "warm_start"}
        if unknown := [name for name in settings if name not in fixed]:
            raise ValueError(f"A sweep of {machine.__name__} has no setting {unknown}; it has {list(fixed)}.")
        swept = {name: _listed(values) for name, values in settings.items() if _is_swept(name, values)}
        if empty := [name for name, values in swept.items() if not values]:
            raise ValueError(f"The list of values for {empty[0]} is empty.")
        return Grid(swept, fixed | settings)

    @property
    def shape(self) -> Index:
        return tuple(map(len, self.swept.values()))

    def check_size(self, folds: int) -> None:
        if (fits := math.prod(self.shape) * folds) > MOST_FITS:
            raise ValueError(
                f"This sweep has {fits} fits; the limit is {MOST_FITS}. Use a coarser grid, or jaxsvm.tune."
            )

    def values_of(self, name: str) -> list[Any]:
        return self.swept.get(name, [self.fixed[name]])

    def at(self, index: Index) -> dict[str, Any]:
        return self.fixed | {name: values[i] for (name, values), i in zip(self.swept.items(), index, strict=True)}

    def paths(self) -> Iterator[list[list[Index]]]:
        """For each kernel, its settings as paths of rising C (or falling nu), along which fits start warm."""
        names = list(self.swept)
        along = next((name for name in ("C", "nu", "epsilon") if name in names and None not in self.swept[name]), None)
        kernels: dict[Index, dict[Index, list[Index]]] = {}
        for index in np.ndindex(self.shape):
            kernel = tuple(i for name, i in zip(names, index, strict=True) if name in KERNEL_SETTINGS)
            path = tuple(i for name, i in zip(names, index, strict=True) if name != along)
            kernels.setdefault(kernel, {}).setdefault(path, []).append(index)
        for paths in kernels.values():
            yield [
                sorted(path, key=lambda i: self.at(i)[along] if along else 0, reverse=along != "C")
                for path in paths.values()
            ]


def _is_swept(name: str, values: Any) -> bool:
    if name not in SWEEPABLE or isinstance(values, str | Mapping) or not np.iterable(values):
        return False
    # A list of plain numbers is one weight per class.
    return name != "class_weight" or any(value is None or np.iterable(value) for value in values)


def _listed(values: Any) -> list[Any]:
    return np.asarray(values).tolist() if getattr(values, "ndim", 0) == 1 else list(values)
