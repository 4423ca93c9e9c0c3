"""What the estimators share: input in scikit-learn's manner, its warning, and LIBSVM's fitted attributes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import sklearn
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm import kernels
from jaxsvm._inputs.checks import whole_number
from jaxsvm._solver import report
from jaxsvm.sklearn._kernels import HostKernel, count_rows, is_plain_callable, is_precomputed, kernel_object

# The functions look for NaN and choose the precision themselves, so this neither reads nor copies an array.
ROW_CHECKS: dict[str, Any] = {"accept_sparse": ("csr", "csc"), "dtype": "numeric", "ensure_all_finite": False}


class ConvergenceWarning(report.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Matches the warning filters of both libraries."""


def run_machine(machine: Callable[..., Any], *data: Any, **settings: Any) -> Any:
    """Fit, with scikit-learn's kind of warning. Unlike `catch_warnings`, this leaves other threads alone."""
    token = report.WARNING_CATEGORY.set(ConvergenceWarning)
    try:
        return machine(*data, **settings)
    finally:
        report.WARNING_CATEGORY.reset(token)


class KernelEstimator(BaseEstimator):
    """An estimator whose fit is the jaxsvm model `model_`."""

    kernel: Any
    model_: Any
    _host_kernel: HostKernel | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _forget_fit(self) -> None:
        """So that neither a cached attribute nor a failed fit leaves parts of two fits side by side."""
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        self._host_kernel = None


class SupportVectorEstimator(KernelEstimator):
    """The settings and the fitted attributes of all estimators that LIBSVM has too."""

    degree: int
    gamma: Any
    coef0: float
    tol: float
    max_iter: int
    verbose: bool

    def _read_training(self, X: Any, *y: Any, **checks: Any) -> Any:
        """X, or X and y. A callable kernel gets X as it came, which may be texts or graphs."""
        self._forget_fit()
        if not is_plain_callable(self.kernel):
            return validate_data(self, X, *y, **ROW_CHECKS, **checks)
        self._host_kernel = HostKernel(self.kernel, X)
        return (X, validate_data(self, "no_validation", *y, **checks)) if y else X

    def _read_new(self, X: Any) -> Any:
        """What `model_` takes for these rows."""
        check_is_fitted(self)
        if self._host_kernel:
            return self._host_kernel.against_training(X)
        return validate_data(self, X, reset=False, **ROW_CHECKS)

    def _train(self, machine: Callable[..., Any], X: Any, *y: Any, **settings: Any) -> None:
        limit = whole_number("max_iter", self.max_iter, -1)
        if self._host_kernel:
            rows, kernel = self._host_kernel.against_training(X), kernels.Precomputed()
        else:
            rows, kernel = X, kernel_object(self.kernel, self.degree, self.gamma, self.coef0, X.shape[1])
        settings.update(tol=self.tol, max_iter=None if limit < 0 else max(limit, 1), progress=bool(self.verbose))
        self.model_ = model = run_machine(machine, rows, *y, kernel=kernel, **settings)
        self._sparse = scipy.sparse.issparse(rows) and not is_precomputed(kernel)
        self.shape_fit_ = getattr(X, "shape", (count_rows(X),))
        self.fit_status_ = int(not model.report.converged)
        self.n_iter_: Any = model.report.iterations
        self.intercept_ = np.array(model.intercept, float, ndmin=1)

    def _list_support(self, classes: np.ndarray | None = None, class_count: int = 1) -> None:
        """LIBSVM lists the support vectors class by class; `classes` has the index of each one's class."""
        classes = np.zeros(len(self.model_.support), int) if classes is None else classes
        self._order = np.argsort(classes, kind="stable")
        self.support_ = self.model_.support[self._order].astype(np.int32)
        self.n_support_ = np.bincount(classes, minlength=class_count).astype(np.int32)
        self.dual_coef_ = self._stored_like_rows(np.atleast_2d(self.model_.dual_coef)[:, self._order])

    @functools.cached_property
    def support_vectors_(self) -> Any:
        """The rows `support_`, in float64; empty with a precomputed or callable kernel."""
        check_is_fitted(self)
        if is_precomputed(self.model_.kernel):
            return np.empty((0, 0))
        return self._stored_like_rows(self.model_.support_vectors[self._order])

    @property
    def coef_(self) -> Any:
        """The features' weights, a row for each decision function; read-only, and only with the linear kernel."""
        check_is_fitted(self)
        if not isinstance(self.model_.kernel, kernels.Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        coef = self._stored_like_rows(np.atleast_2d(self.model_.weight_vector))
        (coef.data if self._sparse else coef).flags.writeable = False
        return coef

    def _stored_like_rows(self, matrix: Any) -> Any:
        if not self._sparse:
            return np.ascontiguousarray(matrix, float)
        arrays = sklearn.get_config().get("sparse_interface") == "sparray"
        return (scipy.sparse.csr_array if arrays else scipy.sparse.csr_matrix)(matrix, dtype=float)
