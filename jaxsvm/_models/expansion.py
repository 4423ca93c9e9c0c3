"""The function that every model is: Σ coef · k(support vector, x) + intercept."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._core.arrays import Array, is_traced, pytree, static
from jaxsvm._core.precision import Wide, matmul
from jaxsvm._gram.product import Space
from jaxsvm._gram.shards import on_own_rows
from jaxsvm._inputs.checks import Checks, on_host
from jaxsvm._inputs.rows import Schema, is_sparse
from jaxsvm._models.eager import Resident
from jaxsvm._models.pairs import spread_over_pairs
from jaxsvm._models.traced import evaluate_traced


@pytree
class SparseVectors:
    """Support vectors in CSR form."""

    data: Wide
    indices: Array
    indptr: Array

    def matrix(self, width: int) -> Any:
        import scipy.sparse

        parts = self.data.read(), np.asarray(self.indices), np.asarray(self.indptr)
        return scipy.sparse.csr_array(parts, shape=(len(self.indptr) - 1, width))

    def dense(self, width: int) -> Wide:
        count = len(self.indptr) - 1
        rows = jnp.repeat(jnp.arange(count), jnp.diff(self.indptr), total_repeat_length=len(self.indices))
        return self.data.map(
            lambda v: jnp.zeros((count, width, *v.shape[1:]), jnp.result_type(v)).at[rows, self.indices].set(v)
        )


@pytree
class Expansion:
    """A function with one or several columns of values.

    With `owner`, the columns are the pairs of classes, and `coef` has LIBSVM's layout: a support vector
    has one coefficient against each other class.
    """

    space: Space
    vectors: Wide | SparseVectors | None  # None for a precomputed kernel
    support: Array  # (S,) indices into the caller's rows
    coef: Wide  # (S, columns), or (S, classes - 1)
    intercept: Wide  # (columns,); NaN marks a failed fit
    owner: Array | None  # (S,) each support vector's class
    precise: Array  # evaluate in float64
    schema: Schema = static()
    diagonal_weight: float = static(0.0)  # this times k(x, x) is added

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_resident"}

    def support_vectors(self) -> Any:
        if self.vectors is None:
            raise ValueError("A model with a precomputed kernel has no rows; `support` indexes yours.")
        if isinstance(self.vectors, Wide):
            return self.vectors.read()
        return (
            self.vectors.dense(*self.schema.shape).value if is_traced(self) else self.vectors.matrix(*self.schema.shape)
        )

    def column_coef(self) -> Wide:
        """(S, columns), whatever the layout."""
        return self.coef if self.owner is None else spread_over_pairs(self.coef, self.owner)

    def coef_by_row(self) -> Array:
        """`coef` with a row for each training row."""
        coef = self.coef.read()
        if is_traced(self):
            return jnp.zeros((self.schema.count, coef.shape[1])).at[self.support].set(coef)
        full = np.zeros((self.schema.count, coef.shape[1]))
        full[self.support] = coef
        return full

    def weight_vectors(self) -> Array:
        """θ of each column, (columns, features); meaningful for the linear kernel."""
        vectors, coef = self.support_vectors(), self.column_coef().read()
        return (vectors.T @ coef).T if is_sparse(vectors) else matmul(coef.T, vectors)

    @functools.cached_property
    def _resident(self) -> Resident | None:
        """The support vectors on the device; None under a trace."""
        if is_traced(self):
            return None
        if np.ndim(self.precise):
            raise ValueError("This is a batch of models from vmap; predict with it under jax.vmap.")
        vectors = None if self.vectors is None else self.support_vectors()
        numbers = self.coef.read(), self.intercept.read(), self.owner, bool(self.precise)
        return Resident(self.space, vectors, np.asarray(self.support), *numbers, self.schema, self.diagonal_weight)

    def __call__(self, X: Any, diagonal: Any = None, then: Callable[[Array], Array] = lambda values: values) -> Array:
        """The values (rows, columns). `then` reduces them a batch of rows at a time, which bounds their memory."""
        X = self.schema.read(X)
        if self.vectors is None and self.diagonal_weight:
            if diagonal is None:
                raise ValueError("With a precomputed kernel, pass each new row's own k(x, x) as diagonal=.")
            diagonal = Checks().per_row("diagonal", diagonal, X.shape[0])
        if not is_traced(X, diagonal) and (resident := self._resident):
            X = on_host(X) if self.vectors is None and isinstance(X, jax.Array) else X
            return resident.evaluate(X, diagonal, then)
        X = X.toarray() if is_sparse(X) else X
        vectors = self.vectors.dense(*self.schema.shape) if isinstance(self.vectors, SparseVectors) else self.vectors
        if vectors is None:
            X = jnp.asarray(X)[:, self.support]
        terms = self.space, vectors, self.column_coef(), self.intercept, self.precise
        if not isinstance(X.shape[0], int):  # jax.export with any number of rows
            return then(jax.lax.map(lambda x: evaluate_traced(x[None], None, *terms, self.diagonal_weight)[0], X))
        evaluate = functools.partial(evaluate_traced, diagonal_weight=self.diagonal_weight)
        return then(on_own_rows(evaluate, (X, diagonal), terms))
