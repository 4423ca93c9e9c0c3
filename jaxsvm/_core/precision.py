"""The one owner of precision: matrix products, and float64 numbers that survive a caller's jit."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core.arrays import Array, is_float, is_traced, pytree

ROUNDOFF32 = 2.0**-24
ROUNDOFF64 = 2.0**-53


def dot(a: Array, b: Array) -> jax.Array:
    """`a @ b` at the full accuracy of the dtype; a GPU's default is TF32, good to 1e-3 only."""
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def matmul(a: Array, b: Array) -> Array:
    """`dot` that leaves concrete arrays to NumPy."""
    return dot(a, b) if is_traced(a, b) else np.asarray(a) @ np.asarray(b)


def callers_float() -> Any:
    """float32, unless the caller has turned on JAX's float64."""
    return jax.dtypes.canonicalize_dtype(float)


def unshared(tree: Any) -> Any:
    """New NumPy objects on the same memory.

    JAX remembers the dtype that it gave a NumPy object in a trace, and would reuse it in the other precision.
    """
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else np.asarray(leaf).view(), tree)


def cast_floats(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype) if is_float(leaf) else leaf, tree)


@pytree
class Wide:
    """A float64 array that `jit` cannot round: `value` carries derivatives, and `bits` every digit.

    `bits` is None where `value` needs no more than the caller's precision.
    """

    value: Array
    bits: Array | None = None

    @staticmethod
    def of(value: Array) -> "Wide":
        if value.dtype != np.float64:
            return Wide(value)
        if is_traced(value):
            return Wide(value, lax.bitcast_convert_type(value, jnp.uint32))
        value = np.asarray(value, order="C")
        return Wide(value, value[..., None].view(np.uint32))

    def exact(self) -> Array:
        """All the digits. Under a trace, only inside a sealed function."""
        if self.bits is None:
            return self.value
        if is_traced(self.bits):
            return lax.bitcast_convert_type(self.bits, jnp.float64)
        return np.ascontiguousarray(self.bits).view(np.float64)[..., 0]

    def map(self, function: Callable[[Array], Array]) -> "Wide":
        """Rearrange the leading axes."""
        return jax.tree.map(function, self)

    def read(self) -> Array:
        """What a user sees: float64 when concrete, the differentiable value when traced."""
        return self.value if is_traced(self) else np.asarray(self.exact())
