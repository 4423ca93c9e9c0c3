"""SVR and NuSVR: `jaxsvm.regress` as scikit-learn regressors."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

import jaxsvm
from jaxsvm._inputs.checks import Checks
from jaxsvm.sklearn._base import SupportVectorEstimator


class _Regressor(RegressorMixin, SupportVectorEstimator):
    C: float

    def _tube(self) -> dict[str, Any]:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows X and their targets y (rows,). A zero weight is a dropped row."""
        X, y = self._read_training(X, y, y_numeric=True)
        self._train(jaxsvm.regress, X, y, sample_weight=sample_weight, C=self.C, **self._tube())
        self._list_support()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The fitted function's values (rows,)."""
        X = self._read_new(X)
        return self.model_.predict(X)


class SVR(_Regressor):
    """`jaxsvm.regress` with the parameters and fitted attributes of `sklearn.svm.SVR`; the model is `model_`.

    The kernel and the solver's settings are as in `SVC`.

    >>> from jaxsvm.sklearn import SVR
    >>> SVR(kernel="linear", C=100, epsilon=0).fit([[0.0], [1.0], [2.0]], [0, 2, 4]).predict([[3.0]]).round(2)
    array([6.])
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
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
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter

    def _tube(self) -> dict[str, Any]:
        return {"epsilon": self.epsilon}


class NuSVR(_Regressor):
    """`SVR` whose tube leaves at most a share `nu` of the rows outside. Its half-width is `model_.epsilon`.

    >>> from jaxsvm.sklearn import NuSVR
    >>> NuSVR(kernel="linear", C=100).fit([[0.0], [1.0], [2.0]], [0, 2, 4]).predict([[3.0]]).round(2)
    array([6.])
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        self.nu = nu
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter

    def _tube(self) -> dict[str, Any]:
        return {"nu": Checks().number("nu", self.nu, 0, 1, "(]")}  # to the function, None would mean epsilon=0.1
