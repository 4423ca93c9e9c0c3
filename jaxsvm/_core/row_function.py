"""A user's function of two rows, split into a program and the arrays that it closes over.

The arrays become leaves, so they can be differentiated and never go stale in a compiled program. Two
functions with the same program compare equal, so a fresh lambda does not compile again.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

from jaxsvm._core.precision import unshared


class RowFunction:
    """The program of `k(x, z)` in float32 and, where the function allows it, in float64."""

    def __init__(self, source: Callable[..., Any], shape: tuple[int, ...], dtype: Any) -> None:
        self.source, self.shape, self.dtype = source, shape, np.dtype(dtype)
        self.__name__ = getattr(source, "__name__", type(source).__name__)
        self.programs: dict[str, Any] = {}
        self.constants: dict[str, list[Any]] = {}
        self._add("float32")
        with contextlib.suppress(TypeError):  # it mixes its rows with float32 values in a way that will not promote
            self._add("float64")
        narrow = self.programs["float32"]
        if [v.aval.shape for v in narrow.outvars] != [()]:
            raise ValueError(
                f"A kernel function takes two rows and returns one number, but {self.__name__} returned "
                f"shape {narrow.outvars[0].aval.shape}."
            )
        self.footprint = _footprint(narrow)
        self._text = tuple(map(str, self.programs.values()))

    def _add(self, precision: str) -> None:
        row = jax.ShapeDtypeStruct(self.shape, "int32" if self.dtype.kind == "i" else precision)
        with jax.enable_x64(precision == "float64"), jax.default_matmul_precision("highest"):
            first = jax.make_jaxpr(lambda x, z: jnp.asarray(self.source(x, z)))(row, row)
            # While a program holds a NumPy array, JAX remembers that array's precision. Hold copies instead.
            copies = unshared(first.consts)
            traced = jax.make_jaxpr(lambda x, z: jax.core.eval_jaxpr(first.jaxpr, copies, x, z)[0])(row, row)
        self.programs[precision], self.constants[precision] = traced.jaxpr, list(traced.consts)

    @classmethod
    def trace(cls, source: Callable[..., Any], shape: tuple[int, ...], dtype: Any) -> tuple["RowFunction", Any]:
        """The program, and the arrays to pass to `at`."""
        try:
            function = cls(source, shape, dtype)
        except jax.errors.JAXTypeError as error:
            raise ValueError("A kernel function must be written with jax.numpy, as k(x, z) of two rows.") from error
        return function, function.__dict__.pop("constants")

    def at(self, dtype: Any, captured: Any) -> Callable[..., Any]:
        precision = np.dtype(dtype).name if np.dtype(dtype).name in self.programs else "float32"
        program = self.programs[precision]

        def typed(values: Any, variables: Any) -> list[Any]:
            return [jnp.asarray(value, v.aval.dtype) for value, v in zip(values, variables, strict=True)]

        constants = typed(captured[precision], program.constvars)
        return lambda *rows: jax.core.eval_jaxpr(program, constants, *typed(rows, program.invars))[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowFunction) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[Any, ...]:
        return _retrace, (self.source, self.shape, self.dtype)


def _retrace(*description: Any) -> RowFunction:
    return RowFunction.trace(*description)[0]


def _footprint(program: Any) -> int:
    """The size of the largest intermediate array."""
    sizes = [math.prod(getattr(v.aval, "shape", ())) for equation in program.eqns for v in equation.outvars]
    inner = [_footprint(sub) for sub in jax.extend.core.subjaxprs(program)]
    return max([1, *sizes, *inner])
