"""A fitted regression."""

from typing import Any

from jaxsvm._core.arrays import Array, namespace, pytree, static
from jaxsvm._inputs.checks import Checks
from jaxsvm._models.base import Model, weighted_mean


@pytree
class Regressor(Model):
    """f(x) = Σ dual_coef[i] k(support_vectors[i], x) + intercept, from `regress` or `ridge`.

    Attributes:
        epsilon: the half-width of the tube, given or found from nu; None for ridge.

    >>> model = jaxsvm.regress([[0.0], [1.0], [2.0]], [0.0, 2.0, 4.0], kernel="linear", C=100, epsilon=0)
    >>> model.predict([[3.0]]).round(2)
    array([6.])
    """

    epsilon: Array | None
    has_columns: bool = static()  # the targets were a matrix

    @property
    def dual_coef(self) -> Array:
        """(S,), or (S, outputs) if the targets had columns."""
        return self._per_column(self.expansion.coef.read())

    def _per_column(self, values: Array) -> Array:
        return values if self.has_columns else values[..., 0][()]

    def predict(self, X: Any) -> Array:
        """f(x): (rows,), or (rows, outputs) if the targets had columns."""
        return self._per_column(self.expansion(X))

    decision_function = predict

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Array:
        """R², averaged over the outputs."""
        predicted = self.predict(X)
        y = Checks().per_row("y", y, len(predicted), self.has_columns)
        if y.size != predicted.size:
            raise ValueError(f"y has shape {y.shape}, but the model predicts {predicted.shape}.")
        return r_squared(y.reshape(predicted.shape), predicted, sample_weight)


def r_squared(y: Array, predicted: Array, sample_weight: Any = None) -> Array:
    """1 - residual/variance; for constant targets 1 if they are met and else 0, as in scikit-learn."""
    xp = namespace(y, predicted, sample_weight)
    residual = weighted_mean((y - predicted) ** 2, sample_weight)
    variance = weighted_mean((y - weighted_mean(y, sample_weight)) ** 2, sample_weight)
    return xp.where(variance > 0, 1 - residual / xp.where(variance > 0, variance, 1), residual == 0).mean()
