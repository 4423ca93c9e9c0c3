"""KernelRidge: `jaxsvm.ridge` as a scikit-learn regressor."""

import functools
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels
from sklearn.utils.validation import check_is_fitted, validate_data

import jaxsvm
from jaxsvm._inputs.checks import Checks, as_numbers, one_of
from jaxsvm._inputs.kernel import NAMES
from jaxsvm.sklearn._base import ROW_CHECKS, KernelEstimator, run_machine
from jaxsvm.sklearn._kernels import HostKernel, is_plain_callable, kernel_object


class KernelRidge(MultiOutputMixin, RegressorMixin, KernelEstimator):
    """`jaxsvm.ridge` with the parameters and fitted attributes of `sklearn.kernel_ridge.KernelRidge`.

    The model is `model_`. With one `alpha` per output, that is a tuple with a model for each distinct alpha, in
    rising order. `kernel` may also be an object from `jaxsvm.kernels`. For "cosine", "chi2", "additive_chi2", a
    fractional `degree` or a Python function of two rows, scikit-learn computes the whole matrix on the host.

    >>> from jaxsvm.sklearn import KernelRidge
    >>> KernelRidge(alpha=[1e-6, 5]).fit([[1.0], [2.0]], [[2, 2], [4, 4]]).predict([[3.0]]).round(2)
    array([[6., 3.]])
    """

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: Any = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows X and their targets y, (rows,) or (rows, outputs). A zero weight is a dropped row."""
        self._forget_fit()
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **ROW_CHECKS)
        alpha, outputs = np.atleast_1d(as_numbers("alpha", self.alpha)), y.shape[1] if y.ndim == 2 else 1
        if alpha.shape not in ((1,), (outputs,)):
            raise ValueError(f"alpha must be one number or one for each of {outputs} outputs, got shape {alpha.shape}.")
        kernel = self._choose_kernel(X)
        rows = self._host_kernel.against_training(X) if self._host_kernel else X
        solve = functools.partial(
            run_machine, jaxsvm.ridge, rows, kernel=kernel, sample_weight=sample_weight, progress=False
        )
        if len(alpha) == 1:
            self.model_ = solve(y, alpha=alpha[0])
            self.dual_coef_ = _coef_by_row(self.model_, len(y))
        else:
            distinct, groups = np.unique(alpha, return_inverse=True)
            self.model_ = tuple(solve(y[:, groups == group], alpha=value) for group, value in enumerate(distinct))
            self._columns = np.argsort(np.argsort(groups, kind="stable"))  # each output's place among the models'
            self.dual_coef_ = np.hstack([_coef_by_row(model, len(y)) for model in self.model_])[:, self._columns]
        self.X_fit_ = X
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The fitted function's values: (rows,), or (rows, outputs) if the targets had columns."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **ROW_CHECKS)
        X = self._host_kernel.against_training(X) if self._host_kernel else X
        if isinstance(self.model_, tuple):
            return np.hstack([model.predict(X) for model in self.model_])[:, self._columns]
        return self.model_.predict(X)

    def _choose_kernel(self, X: Any) -> Any:
        """The kernel object. Where there is none, it is "precomputed" and `_host_kernel` gives the matrices."""
        if is_plain_callable(self.kernel):
            params = self.kernel_params or {}
        elif callable(self.kernel):
            return self.kernel
        else:
            name = one_of("kernel", self.kernel, (*kernel_metrics(), "precomputed"))
            name = "poly" if name == "polynomial" else name
            degree = float(Checks().number("degree", self.degree, 0, ends="[)"))
            if name in NAMES and (name != "poly" or degree.is_integer()):
                gamma = "auto" if self.gamma is None else self.gamma
                return kernel_object(name, int(degree), gamma, self.coef0, X.shape[1])
            params = {"filter_params": True, "degree": degree, "coef0": self.coef0}
            params |= {} if self.gamma is None else {"gamma": self.gamma}
        self._host_kernel = HostKernel(functools.partial(pairwise_kernels, metric=self.kernel, **params), X)
        return "precomputed"


def _coef_by_row(model: jaxsvm.Regressor, rows: int) -> np.ndarray:
    """A model leaves out the rows whose coefficients are zero; scikit-learn keeps them."""
    coef = np.zeros((rows, *model.dual_coef.shape[1:]))
    coef[model.support] = model.dual_coef
    return coef
