"""scikit-learn's own conformance checks, and the estimators inside its tools."""

import concurrent.futures
import inspect
import pickle
import subprocess
import sys
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import exceptions, kernel_ridge, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import jaxsvm
import jaxsvm.sklearn as ours
from jaxsvm.sklearn import SVC, NuSVC

X, Y = load_iris(return_X_y=True)
ESTIMATORS = [getattr(ours, name) for name in ours.__all__]


@estimator_checks.parametrize_with_checks([kind() for kind in ESTIMATORS])
def test_scikit_learns_check(estimator, check, monkeypatch):
    name, is_nu = check.func.__name__, isinstance(estimator, NuSVC)
    if name.startswith("check_sample_weight_equivalence"):
        # Two iterative solves agree to their tolerance, not to the check's 1e-7.
        def close(a, b, err_msg):
            np.testing.assert_allclose(a, b, atol=2e-3, err_msg=err_msg)

        monkeypatch.setattr(estimator_checks, "assert_allclose_dense_sparse", close)
        estimator = NuSVC(nu=0.3) if is_nu else estimator  # these weights allow at most 0.35
    if name == "check_class_weight_classifiers" and is_nu:
        # Weights of 1e7 to 1 leave no usable nu. scikit-learn's NuSVC fails too, because it ignores them.
        with pytest.raises(ValueError, match="largest nu that works"):
            check(estimator)
    else:
        check(estimator)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_parameters_and_defaults_are_scikit_learns(kind):
    name = kind.__name__.replace("SVDD", "OneClassSVM")
    theirs = getattr(svm, name, kernel_ridge.KernelRidge)

    def signature(cls):
        return [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]

    assert signature(kind) == signature(theirs)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_column_names(kind):
    frame = pd.DataFrame(X, columns=list("abcd"))
    estimator = kind().fit(frame, Y)
    assert estimator.feature_names_in_.tolist() == list("abcd")
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(frame[list("dcba")])
    assert not hasattr(estimator.fit(X, Y), "feature_names_in_")


@pytest.mark.parametrize(
    ("kind", "theirs", "grid", "backend"),
    [
        (SVC, svm.SVC, {"svc__C": [0.1, 10]}, {"backend": "threading"}),
        # Each process compiles afresh, and ridge compiles fastest.
        (
            ours.KernelRidge,
            kernel_ridge.KernelRidge,
            {"kernelridge__alpha": [0.1, 10]},
            {"backend": "loky", "idle_worker_timeout": 30},
        ),
    ],
    ids=["threads", "processes"],
)
def test_parallel_grid_search_over_a_pipeline(kind, theirs, grid, backend):
    def search(kind, n_jobs):
        pipeline, folds = make_pipeline(StandardScaler(), kind()), StratifiedKFold(2)
        return GridSearchCV(pipeline, grid, cv=folds, n_jobs=n_jobs, error_score="raise").fit(X, Y)

    with joblib.parallel_config(**backend):
        found = search(kind, 2)
    expected = search(theirs, None)
    assert found.best_params_ == expected.best_params_
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (found, expected)), atol=1e-4)


def test_cross_validation_cuts_a_precomputed_kernel_both_ways():
    K = rbf_kernel(X)
    found, expected = (cross_val_score(kind(kernel="precomputed"), K, Y, cv=3) for kind in (SVC, svm.SVC))
    np.testing.assert_allclose(found, expected)


def test_probabilities_through_calibration():
    found, expected = (CalibratedClassifierCV(kind(tol=1e-5), ensemble=False).fit(X, Y) for kind in (SVC, svm.SVC))
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=2e-3)
    assert not hasattr(SVC(probability=False).fit(X, Y), "predict_proba")
    with pytest.raises(ValueError, match="CalibratedClassifierCV"):
        SVC(probability=True).fit(X, Y)


def test_a_kernel_object_survives_clone_and_pickle():
    fitted = clone(SVC(kernel=jaxsvm.kernels.RBF(0.5))).fit(X, Y)
    restored = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(restored.decision_function(X), SVC(gamma=0.5).fit(X, Y).decision_function(X))
    np.testing.assert_array_equal(restored.support_vectors_, X[fitted.support_])


def test_a_refit_keeps_nothing_of_the_last_fit():
    estimator = SVC()
    assert not hasattr(estimator, "support_vectors_") and not hasattr(estimator, "coef_")
    for rows in (X, X + 1):
        np.testing.assert_array_equal(estimator.fit(rows, Y).support_vectors_, rows[estimator.support_])
    with pytest.raises(ValueError, match="one class"):
        estimator.fit(X, 0 * Y)
    with pytest.raises(exceptions.NotFittedError):
        estimator.predict(X)


@pytest.mark.parametrize("category", [exceptions.ConvergenceWarning, jaxsvm.ConvergenceWarning])
def test_a_short_budget_warns_once_at_the_callers_line(category):
    with pytest.warns(category, match="max_iter") as caught:
        estimator = SVC(max_iter=2).fit(X, Y)
    assert [warning.filename for warning in caught] == [__file__]
    assert estimator.fit_status_ == 1


def test_each_thread_gets_its_own_kind_of_warning():
    def category_of(fit):
        with pytest.raises(jaxsvm.ConvergenceWarning) as caught:
            fit()
        return issubclass(caught.type, exceptions.ConvergenceWarning)

    fits = [lambda: SVC(max_iter=2).fit(X, Y), lambda: jaxsvm.fit(X, Y, max_iter=2)] * 4
    with warnings.catch_warnings(action="error"), concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert list(pool.map(category_of, fits)) == [True, False] * 4


def test_without_scikit_learn_only_the_estimators_are_missing():
    code = "import sys; sys.modules['sklearn'] = None; import jaxsvm; print('imported'); import jaxsvm.sklearn"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "imported"
    assert "ImportError: jaxsvm.sklearn needs scikit-learn" in result.stderr
    assert 'pip install ".[sklearn]"' in result.stderr
