"""Maxima over floats taken as integers, which XLA's CPU code vectorises; it does not for floats."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core.arrays import Array


def ordered(values: Array) -> jax.Array:
    """Integers in the order of the floats `values`."""
    return _flip(lax.bitcast_convert_type(values, jnp.int32 if values.dtype == jnp.float32 else jnp.int64))


def unordered(keys: Array) -> jax.Array:
    return lax.bitcast_convert_type(_flip(keys), jnp.float32 if keys.dtype == jnp.int32 else jnp.float64)


def _flip(bits: Array) -> jax.Array:
    return bits ^ ((bits >> (8 * bits.dtype.itemsize - 1)) & np.iinfo(bits.dtype).max)


def index_mask(size: int) -> int:
    return (1 << (size - 1).bit_length()) - 1


def tagged(values: Array, axis: int = 0) -> jax.Array:
    """Ordered keys whose lowest bits are the position on `axis`, so that one maximum is also an argmax."""
    keys = ordered(values)
    return (keys & ~index_mask(values.shape[axis])) | lax.broadcasted_iota(keys.dtype, values.shape, axis)


def maxima(first: Array, second: Array) -> tuple[jax.Array, jax.Array]:
    """The maxima of two vectors of keys. One reduction of two also escapes a rewrite into scalar loops."""
    lowest = np.array(np.iinfo(first.dtype).min, first.dtype)
    return lax.reduce((first, second), (lowest, lowest), lambda a, b: (lax.max(a[0], b[0]), lax.max(a[1], b[1])), (0,))
