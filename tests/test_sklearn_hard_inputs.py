"""Inputs that other libraries get wrong, through the estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from jaxsvm.sklearn import SVC, SVDD, SVR, KernelRidge, NuSVC, NuSVR, OneClassSVM

X, Y = load_iris(return_X_y=True)
ROWS = np.arange(len(X))


def values(estimator):
    return getattr(estimator, "decision_function", estimator.predict)(X)


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM, SVDD])
def test_zero_weights_are_dropped_rows_and_support_indexes_the_callers(kind):
    weighted, dropped = kind(tol=1e-5).fit(X, Y, 1.0 * (ROWS >= 20)), kind(tol=1e-5).fit(X[20:], Y[20:])
    assert_allclose(values(weighted), values(dropped), atol=1e-3)
    assert weighted.support_.min() >= 20
    assert_array_equal(weighted.support_vectors_, X[weighted.support_])


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("absent", [0, 1, 2])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_class_without_weight_is_never_predicted(kind, absent, class_weight):
    kept = (absent != Y) & (ROWS % 50 >= 5 * Y)
    weighted = kind(class_weight=class_weight, tol=1e-5).fit(X, Y, kept)
    dropped = kind(class_weight=class_weight, tol=1e-5).fit(X[kept], Y[kept])
    assert_array_equal(weighted.predict(X), dropped.predict(X))
    assert_array_equal(weighted.set_params(break_ties=True).predict(X), dropped.predict(X))
    assert_array_equal(weighted.decision_function(X).argmin(1), absent)
    assert_array_equal(weighted.n_support_, np.insert(dropped.n_support_, absent, 0))
    assert_allclose(np.delete(weighted.class_weight_, absent), dropped.class_weight_)


def test_class_weights_act_with_nu():
    by_class = NuSVC(nu=0.3, gamma=0.2, class_weight={2: 4}).fit(X, Y)
    assert_allclose(values(by_class), values(NuSVC(nu=0.3, gamma=0.2).fit(X, Y, np.where(Y == 2, 4, 1))))
    assert abs(values(by_class) - values(NuSVC(nu=0.3, gamma=0.2).fit(X, Y))).max() > 0.01


def test_an_infeasible_nu_names_the_largest_that_works():
    with pytest.raises(ValueError, match=r"largest nu that works is 0\.2\b"):
        NuSVC().fit(X, ROWS < 15)


@pytest.mark.parametrize("names", [[False, True], [2**40, 2**40 + 1], [-1.0, 3.0], ["no", "yes"]], ids=str)
@pytest.mark.parametrize("container", [np.array, list, pd.Series, pd.array, pd.Categorical])
def test_labels_keep_their_type(names, container):
    codes = (Y == 1).astype(int)
    plain, labelled = SVC().fit(X, codes), SVC().fit(X, container([names[code] for code in codes]))
    assert_array_equal(labelled.decision_function(X), plain.decision_function(X))
    predicted = labelled.predict(X).tolist()
    assert predicted == [names[code] for code in plain.predict(X)] == labelled.model_.predict(X).tolist()
    assert type(predicted[0]) is type(names[0])


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_a_label_for_each_row_is_refused():
    with pytest.raises(ValueError, match="regress"):
        SVC().fit(np.zeros((20_000, 4)), np.arange(20_000))


def test_a_badly_conditioned_fit_reaches_the_optimum():
    rows, signs = X[50:], np.where(Y[50:] == 2, 1, -1)
    svc = SVC(kernel="poly", gamma=1, coef0=1, C=10).fit(rows, signs)
    coef, K = svc.dual_coef_[0], (1 + rows @ svc.support_vectors_.T) ** 3
    primal = coef @ K[svc.support_] @ coef / 2 + 10 * np.maximum(0, 1 - signs * (K @ coef + svc.intercept_)).sum()
    assert primal == pytest.approx(16.3002, rel=1e-3)


@pytest.mark.parametrize("kind", [OneClassSVM, SVDD])
def test_a_tiny_nu_leaves_the_rows_inside(kind):
    assert (kind(nu=1e-6).fit_predict(np.random.default_rng(0).uniform(size=(200, 4))) == 1).all()


def test_an_indefinite_kernel_warns_and_stays_finite():
    with pytest.warns(ConvergenceWarning, match="not positive semi-definite"):
        svc = SVC(kernel="precomputed").fit(K := np.tanh(0.02 * X @ X.T), Y == 1)
    assert np.isfinite(svc.decision_function(K)).all()


def test_a_tube_that_holds_every_row_has_no_support_vectors():
    svr = SVR(kernel="linear", epsilon=10).fit(X, Y)
    assert (svr.support_vectors_.shape, svr.dual_coef_.shape, svr.n_support_.tolist()) == ((0, 4), (1, 0), [0])
    assert_array_equal(svr.coef_, np.zeros((1, 4)), strict=True)
    assert_allclose(svr.predict(X), svr.intercept_[0])


@pytest.mark.parametrize(
    ("rows", "labels", "weights", "message"),
    [
        (X, Y, 0 * Y, "weights are zero"),
        (X, Y, Y - 1, "negative"),
        (X, Y, Y == 1, "one class"),
        (X, Y, Y[1:], "differ in length"),
        (X, Y[1:], None, "inconsistent numbers"),
        (X[:0], Y[:0], None, "0 sample"),
        (np.where(X > 7, np.nan, X), Y, None, "NaN"),
        (np.where(X > 7, np.inf, X), Y, None, "inf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_named(rows, labels, weights, message):
    with pytest.raises(ValueError, match=message):
        SVC().fit(rows, labels, weights)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (SVC, "C", 0),
        (SVC, "kernel", "cosine"),
        (SVC, "degree", 2.5),
        (SVC, "gamma", -1),
        (SVC, "gamma", "large"),
        (SVC, "max_iter", -2),
        (SVC, "class_weight", "equal"),
        (SVC, "decision_function_shape", "all"),
        (NuSVC, "nu", None),
        (NuSVR, "nu", None),
        (SVR, "epsilon", -1),
        (OneClassSVM, "nu", 2),
        (KernelRidge, "alpha", [1, 2]),
        (KernelRidge, "alpha", -1),
        (KernelRidge, "kernel", "gaussian"),
    ],
)
def test_a_bad_setting_is_named(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value}).fit(X, Y)
