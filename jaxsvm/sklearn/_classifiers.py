"""SVC and NuSVC: `jaxsvm.fit` as scikit-learn classifiers."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

import jaxsvm
from jaxsvm._inputs.checks import Checks, one_of
from jaxsvm.sklearn._base import SupportVectorEstimator


class _Classifier(ClassifierMixin, SupportVectorEstimator):
    probability: Any
    class_weight: Any
    decision_function_shape: str
    break_ties: bool

    def _trade_off(self) -> dict[str, Any]:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows X and their labels y, one-vs-one. A zero weight is a dropped row."""
        if self.probability not in ("deprecated", False):
            raise ValueError(
                "probability=True is not supported. For predict_proba, use "
                f"sklearn.calibration.CalibratedClassifierCV({type(self).__name__}(), ensemble=False)."
            )
        one_of("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        if hasattr(y, "to_numpy") and (labels := np.asarray(y)).dtype != object:
            y = labels  # scikit-learn would turn pandas' nullable and categorical numbers into floats
        X, y = self._read_training(X, y)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        factors = self._class_factors(classes, codes, sample_weight)
        self._train(jaxsvm.fit, X, y, sample_weight=sample_weight, class_weight=factors, **self._trade_off())
        self.classes_, self.class_weight_ = classes, factors
        self._list_support(codes[self.model_.support], len(classes))
        # The report counts the steps of all pairs together.
        pairs = len(self.intercept_)
        self.n_iter_ = np.full(pairs, math.ceil(self.n_iter_ / pairs), np.int32)
        return self

    def _class_factors(self, classes: np.ndarray, codes: np.ndarray, sample_weight: Any) -> np.ndarray:
        if self.class_weight is None:
            return np.ones(len(classes))
        if not (isinstance(self.class_weight, str) and self.class_weight == "balanced"):
            return compute_class_weight(self.class_weight, classes=classes, y=classes)
        # By weight, not by count, so that a zero weight stays a dropped row.
        totals = np.bincount(codes, Checks().weights(sample_weight, len(codes)))
        return np.divide(totals[totals > 0].mean(), totals, out=np.zeros_like(totals), where=totals > 0)

    def decision_function(self, X: Any) -> np.ndarray:
        """(rows,) for two classes; with more, (rows, classes) for the shape "ovr" and (rows, pairs) for "ovo"."""
        X = self._read_new(X)
        if self.decision_function_shape == "ovo" and self.model_.multiclass:
            return self.model_.pairwise_decision_function(X)
        return self.model_.decision_function(X)

    def predict(self, X: Any) -> np.ndarray:
        """The labels. Tied votes go to the earliest class, or with `break_ties` to the highest decision value."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        X = self._read_new(X)
        scores = self.model_.decision_function(X)
        if self.model_.multiclass and not self.break_ties:
            scores = np.rint(scores)  # the votes, without the fraction that breaks ties
        return self.classes_[self.model_.codes_of(scores)]


class SVC(_Classifier):
    """`jaxsvm.fit` with the parameters and fitted attributes of `sklearn.svm.SVC`; the model itself is `model_`.

    `kernel` may also be "laplacian" or an object from `jaxsvm.kernels`. `shrinking`, `cache_size` and `random_state`
    have no effect, and `verbose` shows a progress bar. For probabilities, wrap it in `CalibratedClassifierCV`.

    >>> from jaxsvm.sklearn import SVC
    >>> svc = SVC(kernel="linear", C=10).fit([[0.0], [1.0], [5.0]], ["no", "yes", "yes"])
    >>> svc.predict([[2.0]]), svc.coef_.round(2), svc.support_.tolist()
    (array(['yes'], dtype='<U3'), array([[2.]]), [0, 1])
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: Any = "deprecated",
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state

    def _trade_off(self) -> dict[str, Any]:
        return {"C": self.C}


class NuSVC(_Classifier):
    """`SVC` with `nu` in place of C: at most that share of margin errors, and at least that of support vectors.

    Unlike in `sklearn.svm.NuSVC`, `class_weight` acts.

    >>> from jaxsvm.sklearn import NuSVC
    >>> NuSVC(nu=0.5).fit([[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1]).predict([[0.5], [3.5]])
    array([0, 1])
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: Any = "deprecated",
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state

    def _trade_off(self) -> dict[str, Any]:
        return {"nu": Checks().number("nu", self.nu, 0, 1, "(]")}  # to the function, None would mean C=1
