"""OneClassSVM and SVDD: `jaxsvm.one_class` and `jaxsvm.enclosing_ball` as scikit-learn outlier detectors."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

import jaxsvm
from jaxsvm.sklearn._base import SupportVectorEstimator
from jaxsvm.sklearn._kernels import is_precomputed


class _Detector(OutlierMixin, SupportVectorEstimator):
    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float | None = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter


class OneClassSVM(_Detector):
    """`jaxsvm.one_class` with the parameters and fitted attributes of `sklearn.svm.OneClassSVM`; the model is `model_`.

    The kernel and the solver's settings are as in `SVC`. A row on the boundary is inside.

    >>> from jaxsvm.sklearn import OneClassSVM
    >>> OneClassSVM(nu=0.1, gamma=1).fit(np.linspace(0, 1, 20)[:, None]).predict([[0.5], [9.0]])
    array([ 1, -1])
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows X; y is ignored. A zero weight is a dropped row."""
        self._train(jaxsvm.one_class, self._read_training(X), sample_weight=sample_weight, nu=self.nu)
        self._list_support()
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """(rows,), positive inside."""
        X = self._read_new(X)
        return self.model_.decision_function(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """The decision values before `offset_` is subtracted; lower is more unusual."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """+1 inside and -1 outside."""
        X = self._read_new(X)
        return self.model_.predict(X)


class SVDD(_Detector):
    """Support vector data description: `jaxsvm.enclosing_ball` with the parameters and attributes of `OneClassSVM`.

    `nu=None` encloses every row. `radius_` is a distance in feature space, `offset_` is minus its square,
    `dual_coef_` sums to 1, and with the linear kernel `coef_` is the centre. With a precomputed kernel, the methods
    need each new row's own k(x, x) as `diagonal`.

    >>> from jaxsvm.sklearn import SVDD
    >>> ball = SVDD(kernel="linear", nu=None).fit([[0.0], [4.0], [1.0]])
    >>> round(ball.radius_, 2), ball.coef_.round(2), ball.predict([[3.0], [5.0]])
    (2.0, array([[2.]]), array([ 1, -1]))
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows X; y is ignored. A zero weight is a dropped row."""
        self._train(jaxsvm.enclosing_ball, self._read_training(X), sample_weight=sample_weight, nu=self.nu)
        self._list_support()
        self.radius_ = float(self.model_.radius)
        self.offset_ = np.array([-self.model_.squared_radius], float)
        return self

    def fit_predict(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fit, and label the training rows. A precomputed training matrix brings its own diagonal."""
        self.fit(X, **fit_params)
        return self.predict(X, self._read_new(X).diagonal() if is_precomputed(self.kernel) else None)

    def decision_function(self, X: Any, diagonal: Any = None) -> np.ndarray:
        """radius² - distance² from the centre, (rows,)."""
        rows = self._read_new(X)
        return self.model_.decision_function(rows, self._host_kernel.diagonal(X) if self._host_kernel else diagonal)

    def score_samples(self, X: Any, diagonal: Any = None) -> np.ndarray:
        """Minus the squared distance from the centre; lower is more unusual."""
        return self.decision_function(X, diagonal) + self.offset_

    def predict(self, X: Any, diagonal: Any = None) -> np.ndarray:
        """+1 inside and -1 outside."""
        return np.where(self.decision_function(X, diagonal) >= 0, 1, -1)
