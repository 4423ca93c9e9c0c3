"""Kernels: immutable pytrees whose parameters can be traced, and which add and multiply.

>>> from jaxsvm.kernels import RBF, Linear
>>> 2 * RBF(gamma=0.5) + Linear()
(2 * RBF(gamma=0.5) + Linear())
"""

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core.arrays import Array, is_traced, pytree, static
from jaxsvm._core.control import anywhere
from jaxsvm._core.precision import dot
from jaxsvm._core.row_function import RowFunction

__all__ = ["RBF", "Function", "Kernel", "Laplacian", "Linear", "Polynomial", "Precomputed", "Sigmoid"]

# RBF's dot-product form loses |x|² roundoffs. Beyond these sizes a careful block subtracts rows instead.
DOT_FORM_LIMIT = {"float32": 32.0, "float64": 1e5}


class Kernel:
    """The base of all kernels. `k(x, z)` is the value for two rows; `jaxsvm.gram` gives a matrix.

    A kernel works on tiles: `prepare` does what is needed once per row, and `block` pairs two prepared tiles.

    >>> float(jaxsvm.kernels.Linear()([1.0, 2.0], [3.0, 4.0]))
    11.0
    """

    indefinite: ClassVar[bool] = False
    decays: ClassVar[bool] = False  # values are at most 1, and a smaller one rounds less in proportion
    __array_ufunc__ = None  # so that a NumPy scalar times a kernel reaches __rmul__

    def prepare(self, rows: Array, centre: Array | None, dtype: Any) -> Any:
        """Rows ready for `block`, in `dtype`. `centre` is any point near the data."""
        return rows.reshape(len(rows), -1).astype(dtype)

    def block(self, a: Any, b: Any, careful: bool = False) -> jax.Array:
        """k(a[i], b[j]). A careful block stays accurate however far apart the rows are."""
        raise NotImplementedError

    def diagonal(self, a: Any) -> jax.Array:
        raise NotImplementedError

    def rounding(self, a: Any) -> jax.Array:
        """r such that a fast k(x, z) is off by about sqrt(r(x) r(z)) roundoffs."""
        return jnp.abs(self.diagonal(a))

    @property
    def has_dot_form(self) -> bool:
        return False

    def of_dots(self, dots: Array, a_squares: Array, b_squares: Array) -> jax.Array:
        """The kernel from x·z, |x|² and |z|², which is how sparse rows use it."""
        raise NotImplementedError

    def rank(self, features: int) -> float:
        """A bound on the dimension of the feature space."""
        return math.inf

    def entry_cost(self, features: int) -> float:
        """Roughly the nanoseconds that a CPU spends on one value; only ratios matter."""
        return 0.2 + 0.005 * features

    def __call__(self, x: Array, z: Array) -> jax.Array:
        x, z = jnp.asarray(x)[None], jnp.asarray(z)[None]
        dtype = jnp.result_type(x, z, float)
        return self.block(self.prepare(x, x[0], dtype), self.prepare(z, x[0], dtype), careful=True)[0, 0]

    def __add__(self, other: Any) -> "Kernel":
        return Sum(self, _operand(other))

    def __radd__(self, other: Any) -> "Kernel":
        return Sum(_operand(other), self)

    def __mul__(self, other: Any) -> "Kernel":
        return Product(self, _operand(other))

    def __rmul__(self, other: Any) -> "Kernel":
        return Product(_operand(other), self)

    def __repr__(self) -> str:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(f'{f.name}={_short(getattr(self, f.name))}' for f in fields)})"


def _short(value: Any) -> str:
    if is_traced(value) or not hasattr(value, "__float__"):
        return "traced" if is_traced(value) else repr(value)
    return f"{float(value):.4g}" if np.ndim(value) == 0 else f"<{np.size(value)} values>"


def _operand(other: Any) -> Kernel:
    if isinstance(other, Kernel):
        return other
    if callable(other):
        return Function(other)
    if np.ndim(other) != 0 or not (is_traced(other) or other > 0):
        raise ValueError(f"A kernel combines with kernels and positive numbers only, not with {other!r}.")
    return Constant(other)


class _OfDots(Kernel):
    """A function of x·z alone."""

    @property
    def has_dot_form(self) -> bool:
        return True

    def block(self, a: Array, b: Array, careful: bool = False) -> jax.Array:
        return self.of_dots(dot(a, b.T), None, None)

    def diagonal(self, a: Array) -> jax.Array:
        return self.of_dots((a * a).sum(1), None, None)


@pytree
class Linear(_OfDots):
    """k(x, z) = x·z.

    >>> float(jaxsvm.kernels.Linear()([1, 2], [3, 4]))
    11.0
    """

    def of_dots(self, dots: Array, a_squares: Array, b_squares: Array) -> jax.Array:
        return dots

    def rank(self, features: int) -> float:
        return features


@pytree
class Polynomial(_OfDots):
    """k(x, z) = (coef0 + gamma x·z)^p, with `p` a static integer. `coef0=0` gives the homogeneous kernel.

    >>> float(jaxsvm.kernels.Polynomial(p=2)([1, 2], [3, 4]))
    144.0
    """

    p: int = static(default=3)
    gamma: Any = 1.0
    coef0: Any = 1.0

    def of_dots(self, dots: Array, a_squares: Array, b_squares: Array) -> jax.Array:
        return lax.integer_pow(_like(self.gamma, dots) * dots + _like(self.coef0, dots), int(self.p))

    def rounding(self, a: Array) -> jax.Array:
        return max(self.p, 1) * dataclasses.replace(self, coef0=abs(self.coef0)).diagonal(a)

    def rank(self, features: int) -> float:
        return min(math.comb(features + self.p, self.p), 2**62)


@pytree
class Sigmoid(_OfDots):
    """k(x, z) = tanh(coef0 + gamma x·z). It is indefinite, so a fit is a stationary point with no duality gap.

    >>> round(float(jaxsvm.kernels.Sigmoid(gamma=0.5, coef0=0)([1, 0], [1, 1])), 4)
    0.4621
    """

    indefinite: ClassVar[bool] = True
    gamma: Any = 1.0
    coef0: Any = 1.0

    def of_dots(self, dots: Array, a_squares: Array, b_squares: Array) -> jax.Array:
        return jnp.tanh(_like(self.gamma, dots) * dots + _like(self.coef0, dots))

    def rounding(self, a: Array) -> jax.Array:
        return 4 + _like(self.gamma, a) * (a * a).sum(1)


def _like(parameter: Any, array: Array) -> jax.Array:
    return jnp.asarray(parameter, array.dtype)


def _centred(rows: Array, centre: Array | None, dtype: Any) -> jax.Array:
    """Subtract first and round after, so that float64 rows far from the origin keep their differences."""
    rows = rows.astype(jnp.promote_types(rows.dtype, dtype))
    return (rows if centre is None else rows - centre.astype(rows.dtype)).reshape(len(rows), -1).astype(dtype)


def _distances(a: Array, b: Array, gamma: Any, power: int) -> jax.Array:
    """Σ gamma |a - b|^power, a few features at a time, so that no (a, b, feature) array exists."""
    weights = jnp.broadcast_to(_like(gamma, a).ravel(), a.shape[1:])
    group = min(a.shape[1], 8)
    grouped = [
        jnp.pad(v, ((0, -len(v) % group), (0, 0))).reshape(-1, group, v.shape[1]) for v in (a.T, b.T, weights[:, None])
    ]

    @jax.checkpoint
    def terms(a: Array, b: Array, weights: Array) -> Array:
        gaps = [a[k][:, None] - b[k] for k in range(group)]
        # sign(0) = 0 gives the kink of |.| the derivative 0.
        return sum(w * gap * (gap if power == 2 else jnp.sign(gap)) for w, gap in zip(weights, gaps, strict=True))

    return lax.scan(lambda total, part: (total + terms(*part), None), jnp.zeros((len(a), len(b)), a.dtype), grouped)[0]


@pytree
class RBF(Kernel):
    """k(x, z) = exp(-Σ gamma (x - z)²). `gamma` is a number, `"scale"`, or one number per feature.

    >>> round(float(jaxsvm.kernels.RBF(gamma=0.5)([0, 0], [1, 1])), 4)
    0.3679
    """

    decays: ClassVar[bool] = True
    gamma: Any = 1.0

    def prepare(self, rows: Array, centre: Array | None, dtype: Any) -> tuple[Array, Array]:
        rows = _centred(rows, centre, dtype)
        return rows, (rows * rows * _like(self.gamma, rows).ravel()).sum(1)

    def block(self, a: Any, b: Any, careful: bool = False) -> jax.Array:
        (a, a_squares), (b, b_squares) = a, b

        def from_dots() -> jax.Array:
            dots = dot(a, (b * (2 * _like(self.gamma, b).ravel())).T)
            return jnp.exp(_at_most_zero(dots - a_squares[:, None] - b_squares))

        if not careful:
            return from_dots()
        far = jnp.minimum(a_squares.max(), b_squares.max()) > DOT_FORM_LIMIT[a.dtype.name]
        return lax.cond(anywhere(far), lambda: jnp.exp(-_distances(a, b, self.gamma, 2)), from_dots)

    def diagonal(self, a: Any) -> jax.Array:
        return jnp.ones_like(a[1])

    def rounding(self, a: Any) -> jax.Array:
        return 1 + 2 * a[1]

    @property
    def has_dot_form(self) -> bool:
        return np.ndim(self.gamma) == 0

    def of_dots(self, dots: Array, a_squares: Array, b_squares: Array) -> jax.Array:
        return jnp.exp(_at_most_zero(_like(self.gamma, dots) * (2 * dots - a_squares - b_squares)))


@jax.custom_jvp
def _at_most_zero(exponent: Array) -> jax.Array:
    """Clip what rounding made positive. The true exponent never is, so its derivative passes unchanged."""
    return jnp.minimum(exponent, 0)


_at_most_zero.defjvp(lambda primals, tangents: (_at_most_zero(*primals), tangents[0]))


@pytree
class Laplacian(Kernel):
    """k(x, z) = exp(-Σ gamma |x - z|). `gamma` is a number, `"scale"`, or one number per feature.

    >>> round(float(jaxsvm.kernels.Laplacian(gamma=0.25)([0, 0], [1, 3])), 4)
    0.3679
    """

    decays: ClassVar[bool] = True
    gamma: Any = 1.0

    def prepare(self, rows: Array, centre: Array | None, dtype: Any) -> jax.Array:
        return _centred(rows, centre, dtype)

    def block(self, a: Array, b: Array, careful: bool = False) -> jax.Array:
        return jnp.exp(-_distances(a, b, self.gamma, 1))

    def diagonal(self, a: Array) -> jax.Array:
        return jnp.ones(len(a), a.dtype)

    def rounding(self, a: Array) -> jax.Array:
        return 1 + (jnp.abs(a) * _like(self.gamma, a).ravel()).sum(1)

    def entry_cost(self, features: int) -> float:
        return 0.5 + 0.06 * features


@pytree
class Precomputed(Kernel):
    """X is the Gram matrix: (n, n) to fit, and (new rows, n) to predict.

    >>> K = np.array([[2.0, 0.0], [0.0, 2.0]])
    >>> jaxsvm.fit(K, [0, 1], kernel=jaxsvm.kernels.Precomputed()).predict(K)
    array([0, 1])
    """


@pytree
class Function(Kernel):
    """Any JAX function `k(x, z)` of two rows, which may be integer tokens or have several axes.

    A plain function passed as `kernel=` is wrapped in this. Values that it closes over can be differentiated.

    >>> cauchy = jaxsvm.kernels.Function(lambda x, z: 1 / (1 + jnp.sum((x - z) ** 2)))
    >>> float(cauchy([0.0, 0.0], [1.0, 0.0]))
    0.5
    """

    function: Any = static()
    captured: Any = None  # what `function` closes over, once it is bound to rows

    def bind(self, shape: tuple[int, ...], dtype: Any) -> "Function":
        """Trace the function for rows like these, and hold what it closes over as leaves."""
        if self.captured is not None:
            return self
        return Function(*RowFunction.trace(self.function, shape, dtype))

    def prepare(self, rows: Array, centre: Array | None, dtype: Any) -> tuple[Array, Array]:
        # The empty array carries the dtype, which integer rows cannot.
        return rows if jnp.issubdtype(rows.dtype, jnp.integer) else rows.astype(dtype), jnp.zeros((len(rows), 0), dtype)

    def _pair(self, dtype: Any) -> Any:
        return self.function if self.captured is None else self.function.at(dtype, self.captured)

    def block(self, a: Any, b: Any, careful: bool = False) -> jax.Array:
        against_b = jax.vmap(self._pair(a[1].dtype), (None, 0))
        # Bound the function's own intermediates, which may be far larger than its rows.
        at_once = max(1, 2**22 // (len(b[0]) * getattr(self.function, "footprint", 1)))
        values = lax.map(lambda x: against_b(x, b[0]), a[0], batch_size=min(at_once, len(a[0])))
        return values.astype(a[1].dtype)

    def diagonal(self, a: Any) -> jax.Array:
        return jax.vmap(self._pair(a[1].dtype))(a[0], a[0]).astype(a[1].dtype)

    def rounding(self, a: Any) -> jax.Array:
        return 16 * jnp.abs(self.diagonal(a))  # the formula is unknown, so allow for some cancellation

    def entry_cost(self, features: int) -> float:
        return 2 + 0.3 * getattr(self.function, "footprint", features)

    def __repr__(self) -> str:
        return f"Function({getattr(self.function, '__name__', '...')})"


@pytree
class Constant(_OfDots):
    """k(x, z) = value: what a number becomes in `2 * k`."""

    value: Any

    def prepare(self, rows: Array, centre: Array | None, dtype: Any) -> jax.Array:
        return jnp.zeros((len(rows), 1), dtype)

    def of_dots(self, dots: Array, a_squares: Array, b_squares: Array) -> jax.Array:
        return jnp.full_like(dots, _like(self.value, dots))

    def rank(self, features: int) -> float:
        return 1

    def entry_cost(self, features: int) -> float:
        return 0

    def __repr__(self) -> str:
        return _short(self.value)


@pytree
class Combination(Kernel):
    """Two kernels joined by `join`."""

    left: Kernel
    right: Kernel

    @staticmethod
    def join(left: Any, right: Any) -> Any:
        raise NotImplementedError

    @property
    def indefinite(self) -> bool:  # type: ignore[override]
        return self.left.indefinite or self.right.indefinite

    @property
    def has_dot_form(self) -> bool:
        return self.left.has_dot_form and self.right.has_dot_form

    def prepare(self, rows: Array, centre: Array | None, dtype: Any) -> tuple[Any, Any]:
        return self.left.prepare(rows, centre, dtype), self.right.prepare(rows, centre, dtype)

    def block(self, a: Any, b: Any, careful: bool = False) -> jax.Array:
        return self.join(self.left.block(a[0], b[0], careful), self.right.block(a[1], b[1], careful))

    def diagonal(self, a: Any) -> jax.Array:
        return self.join(self.left.diagonal(a[0]), self.right.diagonal(a[1]))

    def rounding(self, a: Any) -> jax.Array:
        return self.join(self.left.rounding(a[0]), self.right.rounding(a[1]))

    def of_dots(self, dots: Array, a_squares: Array, b_squares: Array) -> jax.Array:
        return self.join(*(part.of_dots(dots, a_squares, b_squares) for part in (self.left, self.right)))

    def rank(self, features: int) -> float:
        return self.join(self.left.rank(features), self.right.rank(features))

    def entry_cost(self, features: int) -> float:
        return self.left.entry_cost(features) + self.right.entry_cost(features)


@pytree
class Sum(Combination):
    """`left + right`."""

    @staticmethod
    def join(left: Any, right: Any) -> Any:
        return left + right

    def __repr__(self) -> str:
        return f"({self.left} + {self.right})"


@pytree
class Product(Combination):
    """`left * right`."""

    @staticmethod
    def join(left: Any, right: Any) -> Any:
        return left * right

    def __repr__(self) -> str:
        return f"{self.left} * {self.right}"
