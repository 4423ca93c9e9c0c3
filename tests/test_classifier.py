"""Classifiers against closed forms, LIBSVM and a QP solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import audit_classifier, blobs, coefficients, kernel_matrix, solve_qp, widen
from sklearn.svm import SVC, NuSVC

import jaxsvm

X, Y = blobs()
SIGNS, K = 2.0 * Y - 1, kernel_matrix(X)
NEW = blobs(50, seed=1)[0]
MANY_X, MANY_Y = blobs(160, classes=4, apart=2.5)
METHODS = ("pairs", "gradient")


def assert_same_function(model, other, atol=5e-3):
    assert_allclose(model.decision_function(NEW), other.decision_function(NEW), atol=atol)


@pytest.mark.parametrize(
    ("name", "method"), [("rbf", "pairs"), ("rbf", "gradient"), ("poly", "auto"), ("linear", "auto")]
)
@pytest.mark.parametrize("C", [0.05, 1, 20])
def test_the_soft_margin_is_libsvms(name, method, C):
    model = jaxsvm.fit(X, Y, kernel=name, C=C, method=method, tol=1e-4)
    audit_classifier(model, kernel_matrix(X, kernel=name), Y, C=C).check(1e-4)
    assert_same_function(model, SVC(kernel=name, C=C, coef0=1, tol=1e-6).fit(X, Y))


def test_the_report_is_what_an_outside_check_finds():
    model = jaxsvm.fit(X, Y)
    audit, report = audit_classifier(model, K, Y).check(), model.report
    assert report.converged and report.status is jaxsvm.Status.CONVERGED and report.iterations > 0
    assert report.objective == pytest.approx(-audit.dual, rel=1e-6)
    assert report.violation == pytest.approx(audit.violation, abs=1e-5)
    assert report.duality_gap == pytest.approx(audit.gap, abs=1e-5)


def test_xor_has_every_alpha_one_eighth():
    rows, y = widen([[1, 1], [-1, -1], [1, -1], [-1, 1]]), [1, 1, -1, -1]
    model = jaxsvm.fit(rows, y, kernel="poly", p=2, gamma=1, C=np.inf, tol=1e-5)
    assert_allclose(model.alpha, np.full(4, 1 / 8), atol=1e-5)
    assert model.margin == pytest.approx(2**0.5, rel=1e-4)
    assert_allclose(model.decision_function(widen(NEW[:, :2])), NEW[:, 0] * NEW[:, 1], atol=1e-3)


def test_complementary_slackness():
    model = jaxsvm.fit(X, Y, C=2)
    alpha, margins = abs(coefficients(model, len(X))), SIGNS * model.decision_function(X)
    outside, inside = alpha == 0, alpha == 2
    assert outside.any() and inside.any() and (~outside & ~inside).any()
    assert margins[outside].min() >= 1 - 1e-3 and margins[inside].max() <= 1 + 1e-3
    assert_allclose(margins[~outside & ~inside], 1, atol=1e-3)
    assert_allclose(model.slacks(X, Y), np.maximum(0, 1 - margins), atol=1e-6)


def test_deleting_rows_with_zero_alpha_changes_nothing():
    model = jaxsvm.fit(X, Y, gamma=0.2, tol=1e-5)
    assert len(model.support) < len(X)
    assert_same_function(model, jaxsvm.fit(X[model.support], Y[model.support], gamma=0.2, tol=1e-5), atol=1e-4)


def test_the_geometry_of_a_linear_machine():
    model = jaxsvm.fit(widen([[0, 0], [3, 4], [9, 9]]), [0, 1, 1], kernel="linear", C=np.inf, tol=1e-5)
    assert_array_equal(model.support, [0, 1])
    assert_allclose(model.weight_vector, [0.24, 0.32, 0, 0], atol=1e-5)
    assert (model.margin, model.intercept) == pytest.approx((2.5, -1), abs=1e-4)
    assert_allclose(model.signed_distance(widen([[6, 8], [0, 0]])), [7.5, -2.5], atol=1e-3)
    with pytest.raises(ValueError, match="Only the linear kernel"):
        _ = jaxsvm.fit(X, Y).weight_vector


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("C", "offset"), [(1, False), (np.inf, False), (np.inf, True)])
def test_hard_margins_and_no_offset_match_a_qp_solver(C, offset, method):
    matrix = kernel_matrix(X, gamma=1)
    bounds = np.where(Y, 0, -C), np.where(Y, C, 0)
    beta, objective = solve_qp(matrix, -SIGNS, *bounds, 0 if offset else None)
    model = jaxsvm.fit(X, Y, gamma=1, C=C, offset=offset, method=method, tol=1e-5)
    audit = audit_classifier(model, matrix, Y, C=C, offset=offset).check(1e-5)
    assert audit.dual == pytest.approx(-objective, rel=1e-6)
    assert_allclose(coefficients(model, len(X)), beta, atol=2e-3 * abs(beta).max())
    assert model.margin == pytest.approx((beta @ matrix @ beta) ** -0.5, rel=1e-4)
    assert offset or model.intercept == 0


def test_rows_that_only_an_offset_separates():
    rows = widen([[1], [2]])
    assert_array_equal(jaxsvm.fit(rows, [0, 1], kernel="linear", C=np.inf).predict(rows), [0, 1])
    with pytest.raises(ValueError, match="not separable"):
        jaxsvm.fit(rows, [0, 1], kernel="linear", C=np.inf, offset=False)


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3.0}], ids=str)
def test_weights_are_libsvms(class_weight):
    y = (np.arange(len(X)) % 6 == 1).astype(int)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(X))
    totals = np.bincount(y, weights)
    factors = dict(enumerate(totals.sum() / 2 / totals)) if class_weight == "balanced" else class_weight
    model = jaxsvm.fit(X, y, gamma=0.3, sample_weight=weights, class_weight=class_weight, tol=1e-5)
    assert_same_function(model, SVC(gamma=0.3, class_weight=factors, tol=1e-6).fit(X, y, weights), atol=1e-3)


def test_class_weights_may_be_listed_and_one_sample_weight_scales_c():
    assert_same_function(jaxsvm.fit(X, Y, class_weight=[1, 3]), SVC(class_weight={1: 3}).fit(X, Y))
    assert_same_function(jaxsvm.fit(X, Y, sample_weight=5), SVC(C=5).fit(X, Y))


def test_the_later_class_is_positive_and_score_is_the_accuracy():
    names = np.array(["pear", "apple"])[Y]
    model, weights = jaxsvm.fit(X, names), np.arange(len(X))
    assert model.classes.tolist() == ["apple", "pear"]
    assert_array_equal(model.predict(X) == "pear", model.decision_function(X) > 0)
    right = model.predict(X) == names
    assert model.score(X, names) == pytest.approx(right.mean())
    assert model.score(X, names, weights) == pytest.approx(np.average(right, weights=weights))
    assert f"2 classes, {len(model.support)} support vectors of 120 rows, converged" in repr(model)
    assert "\n" not in repr(model)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("nu", [0.4, 0.7, 1])
def test_nu_bounds_the_margin_errors_and_the_support_vectors(nu, method):
    model = jaxsvm.fit(X, Y, nu=nu, method=method, tol=1e-4)
    audit_classifier(model, K, Y, nu=nu).check(1e-4)
    assert (model.slacks(X, Y) > 1e-3).mean() <= nu <= len(model.support) / len(X)
    if nu < 1:
        assert_same_function(model, NuSVC(nu=nu, tol=1e-7).fit(X, Y))


@pytest.mark.parametrize(("kind", "settings"), [(SVC, {"C": 2}), (NuSVC, {"nu": 0.6})])
def test_one_vs_one_is_libsvms(kind, settings):
    model = jaxsvm.fit(MANY_X, MANY_Y, tol=1e-5, **settings)
    peer = kind(tol=1e-7, break_ties=True, **settings).fit(MANY_X, MANY_Y)
    assert model.multiclass == "ovo" and model.dual_coef.shape == (3, len(model.support))
    assert_same_function(model, peer, atol=1e-3)
    assert_array_equal(model.predict(NEW), peer.predict(NEW))
    pairwise = peer.set_params(decision_function_shape="ovo").decision_function(NEW)
    assert_allclose(model.pairwise_decision_function(NEW), pairwise, atol=1e-3)


def test_one_vs_rest_is_a_machine_for_each_class():
    model = jaxsvm.fit(MANY_X, MANY_Y, multiclass="ovr", tol=1e-5)
    columns = np.array([SVC(tol=1e-7).fit(MANY_X, label == MANY_Y).decision_function(NEW) for label in range(4)]).T
    assert_allclose(model.decision_function(NEW), columns, atol=1e-3)
    assert_array_equal(model.predict(NEW), columns.argmax(1))
    with pytest.raises(ValueError, match="no pairwise values"):
        model.pairwise_decision_function(NEW)
    with pytest.raises(ValueError, match="two classes"):
        model.slacks(MANY_X, MANY_Y)


def assert_same_pairs(rows, y):
    model, peer = jaxsvm.fit(rows, y, tol=1e-5), SVC(tol=1e-7, decision_function_shape="ovo").fit(rows, y)
    assert model.report.converged
    differences = model.pairwise_decision_function(NEW) - peer.decision_function(NEW)
    # A pair with no free multiplier has a range of optimal intercepts.
    assert np.ptp(differences, axis=0).max() < 1e-3 and (abs(differences) < 1e-3).mean() > 0.999


def test_a_hundred_classes():
    assert_same_pairs(*blobs(400, classes=100, apart=5))


def test_classes_of_very_unequal_size():
    y = np.repeat([2, 0, 3, 1], [380, 1, 3, 16])
    assert_same_pairs(blobs(400)[0] + y[:, None].astype(np.float32), y)


@pytest.mark.parametrize("method", METHODS)
def test_a_problem_of_several_blocks(method):
    rows, y = blobs(3000)
    model = jaxsvm.fit(rows, y, C=3, method=method)
    audit_classifier(model, kernel_matrix(rows), y, C=3).check()
    assert_same_function(model, SVC(C=3, tol=1e-4).fit(rows, y), atol=1e-2)


@pytest.mark.parametrize(
    ("rows", "y", "settings"),
    [(X, Y, {"C": 5}), (X, Y, {"nu": 0.5}), (MANY_X, MANY_Y, {"C": 5}), (MANY_X, MANY_Y, {"multiclass": "ovr"})],
    ids=["C", "nu", "ovo", "ovr"],
)
def test_a_warm_start_changes_only_the_time_taken(rows, y, settings):
    cold = jaxsvm.fit(rows, y, tol=1e-5, **settings)
    again = jaxsvm.fit(rows, y, warm_start=cold, **settings)
    assert again.report.iterations <= cold.report.iterations / 10
    unrelated = jaxsvm.fit(rows[::-1], np.roll(y, 1), C=50, multiclass=settings.get("multiclass", "ovo"))
    assert_same_function(jaxsvm.fit(rows, y, warm_start=unrelated, tol=1e-5, **settings), cold, atol=1e-3)


def test_a_warm_start_must_match():
    with pytest.raises(ValueError, match="as many rows"):
        jaxsvm.fit(X[1:], Y[1:], warm_start=jaxsvm.fit(X, Y))
    with pytest.raises(ValueError, match="earlier Classifier"):
        jaxsvm.fit(X, Y, warm_start=True)
