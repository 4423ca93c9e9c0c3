"""Each library behind one interface, at its best settings. Only a worker imports them."""

import functools
import importlib
import importlib.util
import itertools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.cases import Case

PEERS = {"sklearn": "sklearn.svm", "intelex": "sklearnex.svm", "cuml": "cuml.svm"}
TITLES = {"jaxsvm": "jaxsvm", "sklearn": "scikit-learn", "intelex": "intelex", "cuml": "cuML"}
TOL, CACHE_MEGABYTES = 1e-3, 4000


def installed(peer: str) -> bool:
    return importlib.util.find_spec(PEERS[peer].split(".")[0]) is not None


def can_run(contender: str, case: Case) -> bool:
    """intelex hands its missing machines to scikit-learn; cuML is timed on its dense classifier and regression."""
    if contender == "cuml":
        return case.estimator in ("SVC", "SVR") and isinstance(case.X, np.ndarray)
    return contender != "intelex" or case.estimator in ("SVC", "NuSVC", "SVR", "NuSVR")


def fitter(contender: str, case: Case, **extra: Any) -> Callable[[], Any]:
    """Import the library and return a call that fits from host arrays."""
    if contender != "jaxsvm":
        estimator = peer_estimator(contender, case, **extra)
        return lambda: estimator.fit(case.X, case.y)
    import jaxsvm

    settings = {"p" if name == "degree" else name: value for name, value in case.settings.items()}
    settings = {"coef0": 0} | settings | extra  # scikit-learn's default
    if case.estimator == "KernelRidge":
        return functools.partial(jaxsvm.ridge, case.X, case.y, **settings)
    if case.estimator == "OneClassSVM":
        return functools.partial(jaxsvm.one_class, case.X, tol=TOL, **settings)
    machine = jaxsvm.fit if case.estimator.endswith("SVC") else jaxsvm.regress
    return functools.partial(machine, case.X, case.y, tol=TOL, **settings)


def peer_estimator(peer: str, case: Case, **extra: Any) -> Any:
    if case.estimator == "KernelRidge":
        from sklearn.kernel_ridge import KernelRidge

        return KernelRidge(**case.settings)
    os.environ.setdefault("CUML_POOL_GIB", "16")
    if peer == "cuml" and importlib.util.find_spec("rmm"):
        _use_pool()
    kind = getattr(importlib.import_module(PEERS[peer]), case.estimator)
    estimator = kind(**{"tol": TOL, "cache_size": CACHE_MEGABYTES} | case.settings | extra)
    if peer == "cuml" and case.estimator == "SVC" and len(np.unique(case.y)) > 2:
        from sklearn.multiclass import OneVsOneClassifier

        return OneVsOneClassifier(estimator)
    return estimator


@functools.cache
def _use_pool() -> None:
    importlib.import_module("rmm").reinitialize(pool_allocator=True)


def coefficients(model: Any, case: Case) -> np.ndarray:
    """The dual coefficients with a row for each training row; for many classes, a column per other class."""
    count = len(case.y)
    if hasattr(model, "estimators_"):  # each pair numbers its own rows
        classes = np.unique(case.y)
        full = np.zeros((count, len(classes) - 1))
        for pair, (a, b) in zip(model.estimators_, itertools.combinations(range(len(classes)), 2), strict=True):
            rows = np.flatnonzero(np.isin(case.y, classes[[a, b]]))[pair.support_]
            full[rows, np.where(case.y[rows] == classes[a], b - 1, a)] = np.ravel(pair.dual_coef_)
        return full
    if hasattr(model, "dual_coef"):
        support, coef = model.support, model.dual_coef
    else:
        support, coef = getattr(model, "support_", np.arange(count)), model.dual_coef_
    coef = np.atleast_2d(coef.toarray() if hasattr(coef, "toarray") else coef)
    full = np.zeros((count, len(coef)))
    full[support] = coef.T
    return full
