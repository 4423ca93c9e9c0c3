"""Support vector regression against LIBSVM, and ridge against a linear solve."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import audit_regressor, blobs, coefficients, kernel_matrix, solve_qp, widen
from sklearn.metrics import r2_score
from sklearn.svm import SVR, NuSVR

import jaxsvm


def waves(count):
    rows = blobs(count)[0]
    noise = np.random.default_rng(1).normal(0, 0.2, (count, 3))
    return rows, (np.sin(rows[:, :3]) + rows[:, 3:] / 2 + 1 + noise).astype(np.float32)


X, OUTPUTS = waves(150)
Y, NEW = OUTPUTS[:, 0], blobs(50, seed=1)[0]
K = kernel_matrix(X, gamma=0.2)
WEIGHTS = np.random.default_rng(0).uniform(0.2, 3, len(X))


@pytest.mark.parametrize("method", ["pairs", "gradient"])
@pytest.mark.parametrize(("C", "epsilon"), [(0.05, 0.3), (1, 0), (30, 0.1)])
def test_epsilon_regression_is_libsvms(C, epsilon, method):
    model = jaxsvm.regress(X, Y, gamma=0.2, C=C, epsilon=epsilon, sample_weight=WEIGHTS, method=method, tol=1e-4)
    audit = audit_regressor(model, K, Y, C=C, weights=WEIGHTS).check(1e-4)
    assert model.report.objective == pytest.approx(-audit.dual, rel=1e-4)
    peer = SVR(gamma=0.2, C=C, epsilon=epsilon, tol=1e-6).fit(X, Y, WEIGHTS)
    assert_allclose(model.predict(NEW), peer.predict(NEW), atol=3e-3)


@pytest.mark.parametrize("nu", [0.1, 0.5, 1])
def test_nu_regression_is_libsvms_and_finds_its_tube(nu):
    model = jaxsvm.regress(X, Y, gamma=0.2, nu=nu, tol=1e-5)
    audit_regressor(model, K, Y, nu=nu).check(1e-5)
    assert_allclose(model.predict(NEW), NuSVR(gamma=0.2, nu=nu, tol=1e-6).fit(X, Y).predict(NEW), atol=1e-3)
    assert (abs(Y - model.predict(X)) > model.epsilon + 1e-4).mean() <= nu <= len(model.support) / len(X)
    same_tube = jaxsvm.regress(X, Y, gamma=0.2, epsilon=model.epsilon, tol=1e-5)
    assert_allclose(same_tube.predict(NEW), model.predict(NEW), atol=1e-3)


def test_no_offset_matches_a_qp_solver():
    sides = np.repeat([1, -1], len(X))
    beta, objective = solve_qp(np.tile(K, (2, 2)), 0.1 * sides - np.tile(Y, 2), (sides - 1) / 2, (sides + 1) / 2)
    model = jaxsvm.regress(X, Y, gamma=0.2, offset=False, tol=1e-5)
    assert audit_regressor(model, K, Y, offset=False).check(1e-5).dual == pytest.approx(-objective, rel=1e-5)
    assert_allclose(model.predict(X), K @ beta.reshape(2, -1).sum(0), atol=1e-3)


def test_the_flattest_line_in_the_tube():
    model = jaxsvm.regress(widen([[0], [1], [2]]), [0, 2, 4], kernel="linear", C=100, epsilon=0.5, tol=1e-5)
    assert_allclose([*model.weight_vector, model.intercept], [1.5, 0, 0, 0, 0.5], atol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"nu": 0.5}], ids=["epsilon", "nu"])
def test_constant_targets_are_predicted(settings):
    assert_allclose(jaxsvm.regress(X, np.full(len(X), 7), **settings).predict(NEW), 7, atol=1e-3)


@pytest.mark.parametrize("settings", [{"epsilon": 0.2}, {"nu": 0.5}], ids=str)
def test_a_warm_start_changes_only_the_time_taken(settings):
    cold = jaxsvm.regress(X, Y, tol=1e-5, **settings)
    warm = jaxsvm.regress(X, Y, tol=1e-5, warm_start=jaxsvm.regress(X, -Y, C=20), **settings)
    assert_allclose(warm.predict(NEW), cold.predict(NEW), atol=1e-3)
    assert jaxsvm.regress(X, Y, warm_start=cold, **settings).report.iterations <= cold.report.iterations / 10


@pytest.mark.parametrize("y", [Y, OUTPUTS[:, :1], OUTPUTS], ids=["vector", "column", "three outputs"])
@pytest.mark.parametrize("alpha", [1e-4, 1])
def test_ridge_solves_its_linear_system(y, alpha):
    model = jaxsvm.ridge(X, y, gamma=0.2, alpha=alpha, sample_weight=WEIGHTS)
    coef = np.linalg.solve(K + np.diag(alpha / WEIGHTS), y)
    assert model.report.converged and model.dual_coef.shape == y.shape
    assert_allclose(model.predict(NEW), kernel_matrix(NEW, X, gamma=0.2) @ coef, atol=5e-4, strict=False)
    assert model.score(X, y) == pytest.approx(r2_score(y, K @ coef), abs=1e-4)


def test_ridge_drops_rows_without_weight():
    model = jaxsvm.ridge(X, Y, gamma=0.2, sample_weight=np.arange(len(X)) >= 20)
    coef = np.linalg.solve(K[20:, 20:] + np.eye(len(X) - 20), Y[20:])
    assert_allclose(coefficients(model, len(X)), np.pad(coef, (20, 0)), atol=1e-4)


def test_linear_ridge_is_ordinary_ridge():
    rows = X.astype(float)
    theta = np.linalg.solve(rows.T @ rows + 3 * np.eye(4), rows.T @ Y)
    assert_allclose(jaxsvm.ridge(X, Y, kernel="linear", alpha=3).weight_vector, theta, atol=1e-5)


def test_ridge_without_a_penalty_interpolates():
    assert_allclose(jaxsvm.ridge(X, Y, gamma=1, alpha=0).predict(X), Y, atol=1e-3)


@pytest.mark.parametrize("alpha", [1, 1e-2])
def test_large_ridge_iterates_to_the_same_answer(alpha):
    rows, y = waves(1900)
    y = y * np.float32([1, 1e-4, 0])  # each output has its own tolerance
    model, matrix = jaxsvm.ridge(rows, y, gamma=0.05, alpha=alpha), kernel_matrix(rows, gamma=0.05)
    assert model.report.converged and model.report.iterations > 1
    residual = y - matrix @ model.dual_coef - alpha * model.dual_coef
    assert (abs(residual) <= 1e-5 * abs(y).max(0)).all()
    expected = kernel_matrix(NEW, rows, gamma=0.05) @ np.linalg.solve(matrix + alpha * np.eye(len(rows)), y)
    assert (abs(model.predict(NEW) - expected) <= 1e-3 * abs(y).max(0)).all()
