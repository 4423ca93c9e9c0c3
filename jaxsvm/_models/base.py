"""What all fitted machines share."""

from typing import Any

import numpy as np

from jaxsvm._core.arrays import Array, is_traced, namespace, pytree, static
from jaxsvm._inputs.checks import Checks
from jaxsvm._models.expansion import Expansion
from jaxsvm._solver.report import Report, Status
from jaxsvm.kernels import Kernel, Linear


@pytree
class Model:
    """A fitted machine. Results are NumPy arrays in eager calls, and JAX arrays under a trace.

    Attributes:
        report: how the fit ended, and the proof of optimality.
        device: the platform that the fit ran on, such as "cpu" or "gpu".

    >>> model = jaxsvm.fit([[0.0], [1.0], [5.0]], [0, 1, 1], kernel="linear", C=10)
    >>> model.support, model.dual_coef.round(3), model.weight_vector.round(3)
    (array([0, 1]), array([-2.,  2.]), array([2.]))
    """

    expansion: Expansion
    report: Report
    device: str = static()

    @property
    def kernel(self) -> Kernel:
        """The kernel, with "scale" resolved to a number."""
        return self.expansion.space.kernel

    @property
    def support(self) -> Array:
        """The indices (S,) of the support vectors among the training rows. A traced fit keeps every row."""
        return self.expansion.support

    @property
    def support_vectors(self) -> Any:
        """The rows `support`, (S, features)."""
        return self.expansion.support_vectors()

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The column names of the training frame, if it had any."""
        return self.expansion.schema.names

    @property
    def dual_coef(self) -> Array:
        """(S,), such that the decision function is Σ dual_coef[i] k(support_vectors[i], x) + intercept."""
        return self.expansion.coef.read()[..., 0]

    @property
    def intercept(self) -> Array:
        """The decision function's constant term."""
        return self._per_column(self.expansion.intercept.read())

    @property
    def weight_vector(self) -> Array:
        """θ = Σ dual_coef[i] support_vectors[i], for the linear kernel: (features,), or (columns, features)."""
        if not isinstance(self.kernel, Linear):
            raise ValueError(f"Only the linear kernel has explicit weights or a centre; this model has {self.kernel}.")
        return self._per_column(self.expansion.weight_vectors().T).T

    def _per_column(self, values: Array) -> Array:
        """Drop the last axis where the model has just one decision function."""
        return values[..., 0][()] if values.shape[-1] == 1 else values

    def _describe(self) -> str:
        return ""

    def __repr__(self) -> str:
        name = type(self).__name__
        if is_traced(self) or np.ndim(self.report.status):
            return (
                f"{name}({self.kernel}, {'traced' if is_traced(self) else f'batch of {np.shape(self.report.status)}'})"
            )
        used = np.count_nonzero(np.asarray(self.expansion.coef.value).any(1))
        return (
            f"{name}({self.kernel}, {self._describe()}{used} support vectors of {self.expansion.schema.count} rows, "
            f"{Status(int(self.report.status)).name.lower()} on {self.device})"
        )


def weighted_mean(values: Array, sample_weight: Any) -> Array:
    weights = Checks().weights(sample_weight, len(values))
    return (namespace(values, weights).asarray(values).T * weights).sum(-1) / weights.sum()
