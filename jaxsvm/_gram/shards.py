"""Rows spread over several devices. On one device every operation here is the plain one."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, T, is_traced
from jaxsvm._core.control import fetch


@dataclasses.dataclass(frozen=True)
class Shards:
    """The mesh and its axes that split the rows. Inside `run`, arrays are local and indices global."""

    mesh: Mesh | None = None
    axes: tuple[str, ...] = ()

    @staticmethod
    def of(X: Any) -> "Shards":
        sharding = None if is_traced(X) else getattr(X, "sharding", None)
        if not isinstance(sharding, NamedSharding) or not len(sharding.spec) or sharding.spec[0] is None:
            return ONE_DEVICE
        names, split = sharding.mesh.axis_names, sharding.spec[0]
        mesh = Mesh(sharding.mesh.devices, names, axis_types=(AxisType.Auto,) * len(names))  # type: ignore[union-attr]
        shards = Shards(mesh, split if isinstance(split, tuple) else (split,))
        return shards if shards.count > 1 else ONE_DEVICE

    @property
    def count(self) -> int:
        return math.prod(self.mesh.shape[axis] for axis in self.axes) if self.mesh else 1

    @property
    def host_threads(self) -> int:
        """Collectives from several threads could meet in different orders on different devices."""
        return 1 if self.mesh else device.host_threads()

    def split(self, axis: int) -> PartitionSpec:
        """The spec of an array whose `axis` runs over the rows."""
        return PartitionSpec(*[None] * axis, self.axes)

    def place(self, array: Array, spec: PartitionSpec) -> jax.Array:
        assert self.mesh
        sharding = NamedSharding(self.mesh, spec)
        if isinstance(array, jax.Array):
            return jax.device_put(array, sharding)
        # `device_put` would gather every process's copy, to check that they are equal.
        return jax.make_array_from_callback(np.shape(array), sharding, np.asarray(array).__getitem__)

    def adopt(self, X: jax.Array) -> jax.Array:
        """The caller's rows on our view of their mesh, whole along every other axis."""
        return self.place(X, self.split(0)) if self.mesh else X

    def run(self, function: Callable[..., T], in_specs: Any, out_specs: Any) -> Callable[..., T]:
        if not self.mesh:
            return function
        return jax.shard_map(function, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)

    def map_rows(self, function: Callable[..., T], shared: Any, rows: Any) -> T:
        """`function(shared, rows)` where each device has its rows; every host gets the whole result."""
        return self.everywhere(self.run(function, (PartitionSpec(), self.split(0)), self.split(0))(shared, rows))

    def everywhere(self, tree: T) -> T:
        return lax.with_sharding_constraint(tree, NamedSharding(self.mesh, PartitionSpec())) if self.mesh else tree

    def apart(self, array: Array, axis: int) -> jax.Array:
        """Hold XLA to keeping `array` split along its `axis` over the rows."""
        return lax.with_sharding_constraint(array, NamedSharding(self.mesh, self.split(axis))) if self.mesh else array

    def has_room(self, size: float, share: float) -> bool:
        """Whether every device has room for its part of `size` bytes. All processes must decide alike."""
        fits = device.has_room(size / self.count, share)
        if self.mesh and self.mesh.is_multi_process:
            from jax.experimental.multihost_utils import process_allgather

            return bool(process_allgather(fits).all())
        return fits

    def collect(self, tree: T) -> T:
        """`everywhere`, called from the host."""
        return jax.tree.map(lambda leaf: self.place(leaf, PartitionSpec()), tree) if self.mesh else tree

    def fetch(self, tree: T) -> T:
        return fetch(self.collect(tree))

    def offset(self, local_size: int) -> Array:
        """The global index of this device's first element."""
        return lax.axis_index(self.axes) * local_size if self.mesh else 0

    def max(self, value: Array) -> jax.Array:
        return lax.pmax(value, self.axes) if self.mesh else value

    def sum(self, value: Array) -> jax.Array:
        return lax.psum(value, self.axes) if self.mesh else value

    def take(self, array: Array, index: Array) -> jax.Array:
        if not self.mesh:
            return array.at[index].get(mode="promise_in_bounds")
        local = index - self.offset(len(array))
        mine = (local >= 0) & (local < len(array))
        return self.sum(jnp.where(mine, array[jnp.where(mine, local, 0)].T, 0).T)

    def fetch_rows(self, rows: Array, index: Array) -> jax.Array:
        """`take`, called from the host."""
        return self._take_everywhere(self.adopt(rows), index)

    @functools.partial(jax.jit, static_argnums=0)
    def _take_everywhere(self, rows: Array, index: Array) -> jax.Array:
        return self.run(self.take, (self.split(0), PartitionSpec()), PartitionSpec())(rows, index)

    def put(self, array: Array, index: Array, valid: Array, values: Array) -> jax.Array:
        local = index - self.offset(len(array))
        return array.at[jnp.where(valid & (local >= 0), local, len(array))].set(values, mode="drop")

    def best(self, scores: Array, index: Array, count: int) -> tuple[jax.Array, jax.Array]:
        """The highest scores along the last axis over all devices, with their indices."""
        scores, order = lax.top_k(scores, count)
        index = jnp.take_along_axis(index, order, -1)
        if not self.mesh:
            return scores, index
        scores, index = (lax.all_gather(v, self.axes, axis=v.ndim - 1, tiled=True) for v in (scores, index))
        return ONE_DEVICE.best(scores, index, count)


ONE_DEVICE = Shards()


def gathered(array: Array) -> jax.Array:
    """A traced array, whole on every device. Along an explicit mesh axis, JAX wants to be asked for that."""
    sharding = jax.typeof(array).sharding
    return jax.sharding.reshard(array, sharding.update(spec=PartitionSpec())) if any(sharding.spec) else array


def on_own_rows(function: Callable[..., jax.Array], rows: Any, shared: Any) -> jax.Array:
    """`function(*rows, *shared)` under a trace. Rows that an explicit mesh axis splits stay where they are."""
    sharding = jax.typeof(rows[0]).sharding
    if not any(sharding.spec):
        return function(*rows, *shared)
    split = PartitionSpec(sharding.spec[0])
    rows = jax.sharding.reshard(rows, sharding.update(spec=split))
    specs: dict[str, Any] = {"in_specs": (split, PartitionSpec()), "out_specs": split}
    return jax.shard_map(lambda a, b: function(*a, *b), mesh=sharding.mesh, check_vma=False, **specs)(rows, shared)
