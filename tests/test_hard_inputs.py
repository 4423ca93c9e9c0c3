"""Inputs on which SVM libraries are known to hang, or to report success far from the optimum."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles import audit_ball, audit_classifier, audit_one_class, audit_regressor, blobs, kernel_matrix, widen
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.svm import SVC as LibsvmSVC

import jaxsvm
from jaxsvm.sklearn import SVC, SVDD, SVR, NuSVC, OneClassSVM

X, Y = blobs()
THREE_X, THREE_Y = blobs(150, classes=3, apart=1)
CANCER, WINE = load_breast_cancer(return_X_y=True), load_wine(return_X_y=True)
IRIS = tuple(part[50:] for part in load_iris(return_X_y=True))
SEPALS = widen((IRIS[0][:, :2] - IRIS[0][:, :2].mean(0)) / IRIS[0][:, :2].std(0), float), IRIS[1]


def through_the_estimator(rows, y, p=3, coef0=1.0, **settings):
    return SVC(degree=p, coef0=coef0, **settings).fit(rows, y).model_


both_doors = pytest.mark.parametrize("fit", [jaxsvm.fit, through_the_estimator], ids=["function", "estimator"])


def solved(fit, rows, y, C=1.0, **kernel):
    """The audit of a fit that must be proven, and whose predictions must be those of its own numbers."""
    model, K = fit(rows, y, C=C, **kernel), kernel_matrix(rows, **kernel)
    assert model.report.converged
    expected = K[:, model.support] @ model.dual_coef + model.intercept
    assert_allclose(model.decision_function(rows), expected, rtol=1e-3, atol=2e-3)
    return audit_classifier(model, K, y, C=C).check()


@both_doors
@pytest.mark.parametrize(
    ("data", "settings", "optimum"),
    [
        (CANCER, {"kernel": "linear"}, 48.8757),
        (CANCER, {"kernel": "linear", "C": 1000}, 21_734.8),
        (SEPALS, {"kernel": "poly", "gamma": 10, "coef0": 0, "C": 10}, 679.811),
        (SEPALS, {"gamma": 1, "C": 1e6}, 23_102_506),
        (IRIS, {"kernel": "poly", "gamma": 1, "C": 10}, 16.3002),
        ((WINE[0], WINE[1] == 1), {"kernel": "poly", "p": 2, "gamma": 1}, 1.73675e-5),
    ],
    ids=["cancer", "cancer C=1000", "sepals poly", "sepals rbf", "iris", "wine"],
)
def test_badly_conditioned_fits_reach_the_known_optimum(fit, data, settings, optimum):
    assert solved(fit, *data, **settings).primal == pytest.approx(optimum, rel=1e-3)


def far_cloud(seed):
    rng = np.random.default_rng(seed)
    return widen(rng.normal(100, 1, (100, 2)), float), rng.integers(2, size=100)


@pytest.mark.parametrize("seed", range(3))
def test_random_labels_far_from_the_origin_with_a_quadratic_kernel(seed):
    solved(jaxsvm.fit, *far_cloud(seed), kernel="poly", p=2, gamma=0.5, coef0=0)


@pytest.mark.parametrize("coef0", [0, 1])
@pytest.mark.parametrize("seed", range(12))
def test_random_labels_far_from_the_origin_with_a_cubic_kernel(seed, coef0):
    """Kernel values of 1e12 leave float64 about the tolerance itself, so the fit may say that it has no proof."""
    (rows, y), kernel = far_cloud(seed), {"kernel": "poly", "gamma": 0.5, "coef0": coef0}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*float64 cannot resolve", jaxsvm.ConvergenceWarning)
        model = jaxsvm.fit(rows, y, **kernel)
    audit = audit_classifier(model, kernel_matrix(rows, **kernel), y)
    assert audit.infeasibility < 1e-9 and audit.gap <= 1e-3


def test_one_noisy_feature_with_a_quartic_kernel():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (200, 1))
    solved(jaxsvm.fit, widen(x), x[:, 0] + rng.normal(0, 2, 200) > 5, kernel="poly", p=4, gamma=1, C=100)


@both_doors
@pytest.mark.parametrize("C", [1e3, 1e4, 1e5])
def test_a_large_c_with_a_small_gamma(fit, C):
    solved(fit, X, Y, C=C, gamma=0.001)


def test_heavy_tailed_raw_columns_with_a_linear_kernel():
    rows, y = blobs(200, apart=2)
    solved(jaxsvm.fit, np.exp(rows) * np.float32([0.01, 1, 30, 1000]), y, kernel="linear")


def test_badly_scaled_columns_over_many_blocks():
    rows, y = blobs(12_000, apart=2)
    rows = rows * np.float32([1, 20, 500, 10_000])
    model = jaxsvm.fit(rows, y, kernel="linear")
    theta = model.dual_coef @ rows[model.support].astype(float)
    primal = theta @ theta / 2 + np.maximum(0, 1 - (2 * y - 1) * (rows @ theta + model.intercept)).sum()
    assert model.report.converged and model.alpha.max() <= 1 and abs(model.dual_coef.sum()) < 1e-9
    assert primal - (model.alpha.sum() - theta @ theta / 2) <= 1e-3 * primal
    assert (model.alpha < 1).sum() <= 50  # the other multipliers are exactly at their bounds


@both_doors
@pytest.mark.parametrize("gamma", ["scale", 1])
def test_two_rows_that_share_a_huge_feature(fit, gamma):
    rows = widen([[99_999, 0], [99_999, 1]])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*float64 cannot resolve", jaxsvm.ConvergenceWarning)
        model = fit(rows, [0, 1], kernel="poly", p=2, gamma=gamma)
    assert_array_equal(model.predict(rows), [0, 1])


@pytest.mark.parametrize(
    "rows",
    [X * np.float32([1, 1e3, 1e6, 1e8]), X.astype(float) + 1e9, X.astype(float) + 1e7 * (np.arange(120) % 3)[:, None]],
    ids=["columns to 1e8", "far from the origin", "clusters far apart"],
)
@pytest.mark.parametrize("gamma", ["scale", 0.5])
def test_rbf_keeps_small_differences_between_large_numbers(rows, gamma):
    K = np.asarray(jaxsvm.gram(jaxsvm.kernels.RBF(gamma), rows))
    assert_allclose(K, kernel_matrix(rows, gamma=gamma), atol=1e-5)
    assert K.max() <= 1
    solved(jaxsvm.fit, rows, Y, gamma=gamma)


@both_doors
def test_kernel_values_beyond_float32_and_beyond_float64(fit):
    rows = 5 * X / np.linalg.norm(X, axis=1, keepdims=True)
    assert kernel_matrix(rows, kernel="poly", p=30, gamma=1).max() > 1e40
    with pytest.raises(ValueError, match=r"overflow.*Scale"):
        fit(rows * 1e6, Y, kernel="poly", p=30, gamma=1)
    solved(fit, rows, Y, kernel="poly", p=30, gamma=1)


@pytest.mark.filterwarnings("ignore:.*leaves no margin")
@pytest.mark.parametrize("labels", [[0, 0, 1, 1, 0, 0], [0, 1, 0, 1, 0, 1]], ids=["twins agree", "twins disagree"])
def test_nu_on_near_duplicate_pairs_ends(labels):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        rows = widen(np.repeat(rng.normal(size=(3, 2)), 2, 0) + 1e-6 * rng.normal(size=(6, 2)))
        model = jaxsvm.fit(rows, labels, nu=0.5, kernel="poly", coef0=10)
        assert np.isfinite(model.decision_function(rows)).all()
        if model.report.converged:
            audit_classifier(model, kernel_matrix(rows, kernel="poly", coef0=10), labels, nu=0.5).check()


def test_too_large_a_nu_names_the_largest_that_works():
    y = np.arange(len(X)) < 14
    with pytest.raises(ValueError, match=r"largest nu that works is 0\.2333\."):
        jaxsvm.fit(X, y, nu=0.5, gamma=2)
    assert jaxsvm.fit(X, y, nu=0.2333, gamma=2).report.converged


@pytest.mark.parametrize("machine", [jaxsvm.fit, jaxsvm.regress, jaxsvm.ridge, jaxsvm.one_class, jaxsvm.enclosing_ball])
@pytest.mark.parametrize("junk", [0, 1e30], ids=["plain", "huge"])
def test_zero_weights_are_dropped_rows(machine, junk):
    kept = np.arange(len(X)) >= 20
    rows = X + np.float32(junk) * ~kept[:, None]
    data = (rows,) if machine in (jaxsvm.one_class, jaxsvm.enclosing_ball) else (rows, Y)
    weighted, dropped = machine(*data, sample_weight=kept, tol=1e-5), machine(*(v[20:] for v in data), tol=1e-5)
    assert_allclose(weighted.decision_function(X), dropped.decision_function(X), atol=1e-4)
    assert_array_equal(weighted.support, dropped.support + 20)
    assert_array_equal(weighted.support_vectors, X[weighted.support])


@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
@pytest.mark.parametrize("absent", [0, 1, 2])
def test_an_absent_class_is_never_predicted(multiclass, absent):
    kept, settings = absent != THREE_Y, {"multiclass": multiclass, "tol": 1e-5}
    expected = LibsvmSVC(tol=1e-6).fit(THREE_X[kept], THREE_Y[kept]).predict(THREE_X)
    without_weight = jaxsvm.fit(THREE_X, THREE_Y, sample_weight=kept, **settings)
    without_rows = jaxsvm.fit(THREE_X[kept], THREE_Y[kept], classes=[0, 1, 2], **settings)
    for model in (without_weight, without_rows):
        assert_array_equal(model.predict(THREE_X), expected)
        assert_array_equal(model.decision_function(THREE_X).argmin(1), absent)


def test_class_weights_act_with_nu():
    model = jaxsvm.fit(X, Y, nu=0.45, class_weight={1: 3})
    audit_classifier(model, kernel_matrix(X), Y, nu=0.45, weights=1 + 2 * Y).check()
    assert not audit_classifier(model, kernel_matrix(X), Y, nu=0.45).proves()


@pytest.mark.parametrize(
    ("machine", "estimator", "audit"),
    [(jaxsvm.one_class, OneClassSVM, audit_one_class), (jaxsvm.enclosing_ball, SVDD, audit_ball)],
    ids=["one class", "ball"],
)
def test_a_tiny_nu_leaves_the_rows_inside(machine, estimator, audit):
    rows = np.random.default_rng(0).uniform(size=(2000, 4)).astype(np.float32)
    model = machine(rows, nu=1e-6)
    audit(model, kernel_matrix(rows), 1e-6).check()
    assert model.contains(rows).all() and not model.contains(rows + 2).any()
    assert (estimator(nu=1e-6).fit_predict(rows) == 1).all()


@pytest.mark.parametrize("method", ["pairs", "gradient"])
def test_repeated_rows_on_the_boundary_are_inside_in_any_order(method):
    rows = np.vstack([np.exp(blobs(140)[0]), np.zeros((60, 4), np.float32)])
    orders = [np.random.default_rng(seed).permutation(200) for seed in range(6)]
    models = [jaxsvm.one_class(rows[order], nu=0.1, method=method) for order in orders]
    assert abs(models[0].decision_function(rows[-1:])) < 2e-3
    for model in models:
        assert_array_equal(model.predict(rows), models[0].predict(rows))
        assert model.contains(rows).mean() >= 0.9


@both_doors
@pytest.mark.parametrize(
    ("rows", "y", "kernel"),
    [
        (X, Y, "linear"),
        (widen([[0], [1], [2]]), [0, 1, 0], "linear"),
        (np.vstack([X, X[:1]]), [*Y, 1], "rbf"),
        (widen([[0], [1], [1 + 1e-13], [2]], float), [0, 0, 1, 1], "rbf"),
    ],
    ids=["overlap", "between", "shared row", "closer than float64"],
)
def test_a_hard_margin_between_hulls_that_meet_is_an_error(fit, rows, y, kernel):
    with pytest.raises(ValueError, match=r"not separable.*finite C"):
        fit(rows, y, kernel=kernel, C=np.inf)


def test_a_narrow_hard_margin_is_found():
    model = jaxsvm.fit(widen([[0], [1], [1.001], [2]], float), [0, 0, 1, 1], kernel="linear", C=np.inf)
    assert model.margin == pytest.approx(5e-4, rel=1e-3)


@pytest.mark.parametrize("method", ["pairs", "gradient"])
def test_an_indefinite_kernel_warns_and_ends_at_a_stationary_point(method):
    with pytest.warns(jaxsvm.ConvergenceWarning, match="not positive semi-definite"):
        model = jaxsvm.fit(X, Y, kernel="sigmoid", gamma=1, C=10, method=method)
    assert np.isfinite(model.decision_function(X)).all() and np.isnan(model.report.duality_gap)
    assert audit_classifier(model, kernel_matrix(X, kernel="sigmoid", gamma=1), Y, C=10).violation <= 1e-3


@pytest.mark.parametrize("names", [[False, True], [2**60, 2**60 + 1], [-0.5, 3.0], ["no", "yes"]], ids=str)
@pytest.mark.parametrize("container", [np.array, list, pd.Categorical])
def test_labels_keep_their_type(names, container):
    labels = container([names[code] for code in Y])
    plain, model = jaxsvm.fit(X, Y), jaxsvm.fit(X, labels)
    predicted = model.predict(X).tolist()
    assert predicted == [names[code] for code in plain.predict(X)] and type(predicted[0]) is type(names[0])
    assert model.score(X, labels) == plain.score(X, Y)


def test_tens_of_thousands_of_labels_point_to_regress():
    with pytest.raises(ValueError, match=r"jaxsvm\.regress"):
        jaxsvm.fit(np.zeros((30_000, 4)), np.arange(30_000))


def test_tied_votes_follow_the_decision_function():
    model, queries = jaxsvm.fit(THREE_X, THREE_Y, tol=1e-5), blobs(3000, seed=1)[0]
    scores = model.decision_function(queries)
    tied = (scores.round() == 1).all(1)
    assert tied.sum() >= 5
    assert_array_equal(model.predict(queries), scores.argmax(1))
    peer = LibsvmSVC(break_ties=True, tol=1e-6).fit(THREE_X, THREE_Y)
    assert_array_equal(model.predict(queries[tied]), peer.predict(queries[tied]))


def test_a_sparse_row_has_one_value_alone_in_a_batch_and_dense():
    dense = np.where(abs(X) > 0.7, X, 0)
    rows = scipy.sparse.csr_array(dense)
    model = jaxsvm.fit(rows, Y)
    values = model.decision_function(rows)
    assert_array_equal([model.decision_function(rows[[row]])[0] for row in range(10)], values[:10])
    assert_allclose(values, LibsvmSVC().fit(dense, Y).decision_function(dense), atol=3e-3)


def test_millions_of_easy_rows():
    y = np.arange(2_200_000) % 2
    rows = np.random.default_rng(0).random((len(y), 2), np.float32)
    rows[:, 0] += 3 * y
    model = jaxsvm.fit(rows, y, kernel="linear")
    assert model.report.converged and model.margin == pytest.approx(1, rel=2e-3)
    assert ((2 * y - 1) * (rows @ model.weight_vector + model.intercept)).min() >= 1 - 1e-3


@pytest.mark.parametrize("name", ["rbf", "poly"])
@pytest.mark.parametrize("factor", [10, 1e-25, 1e25])
def test_gamma_scale_undoes_a_change_of_units(name, factor):
    rows = X * np.float32(factor)
    plain, scaled = jaxsvm.fit(X, Y, kernel=name), jaxsvm.fit(rows, Y, kernel=name)
    assert_allclose(scaled.decision_function(rows), plain.decision_function(X), atol=1e-2)
    assert_array_equal(scaled.predict(rows), plain.predict(X))


@pytest.mark.parametrize("unit", [1e-6, 1e5, 1e-40, 1e40])
def test_regression_follows_the_units_of_its_targets(unit):
    y = np.sin(X[:, 0].astype(float)) + X[:, 1] + 3
    plain = jaxsvm.regress(X, y)
    audit_regressor(plain, kernel_matrix(X), y).check()
    for scaled in (
        jaxsvm.regress(X, unit * y, C=unit, epsilon=0.1 * unit),
        SVR(C=unit, epsilon=0.1 * unit).fit(X, unit * y),
    ):
        assert_allclose(scaled.predict(X) / unit, plain.predict(X), atol=5e-3)


DEGENERATE = {
    "identical rows": (np.ones_like(X), Y),
    "zero rows": (0 * X, Y),
    "a constant column": (X * np.float32([1, 1, 1, 0]) + 5, Y),
    "one row per class": (X[:3], np.arange(3)),
    "opposite labels": (np.vstack([X[:50], X[:50]]), np.arange(100) // 50),
}


@pytest.mark.parametrize(("rows", "y"), DEGENERATE.values(), ids=DEGENERATE)
@pytest.mark.filterwarnings("ignore:.*leaves no margin")
def test_degenerate_rows_give_finite_models(rows, y):
    models = [jaxsvm.fit(rows, y), jaxsvm.regress(rows, y), jaxsvm.ridge(rows, y)]
    models += [jaxsvm.one_class(rows), jaxsvm.enclosing_ball(rows)]
    assert all(model.report.converged for model in models)
    assert models[-1].contains(rows).all()
    for model in [*models, NuSVC().fit(rows, y)]:
        assert np.isfinite(model.decision_function(X)).all()
