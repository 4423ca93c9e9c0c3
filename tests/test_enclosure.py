"""The enclosing ball and the one-class machine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import audit_ball, audit_one_class, blobs, coefficients, kernel_matrix, solve_qp, squared_distances, widen
from sklearn.svm import OneClassSVM

import jaxsvm

X, NEW = blobs(150)[0], 1.5 * blobs(60, seed=1)[0]
K = kernel_matrix(X)


@pytest.mark.parametrize(
    ("rows", "centre", "radius"),
    [
        ([[3, 4]], [3, 4], 0),
        ([[0, 0], [6, 8]], [3, 4], 5),
        ([[0, 0], [4, 0], [2, 1]], [2, 0], 2),  # an obtuse triangle's longest side
        ([[0, 0], [2, 0], [1, 3**0.5]], [1, 3**-0.5], 2 / 3**0.5),
        (np.eye(4), np.full(4, 1 / 4), 3**0.5 / 2),
        (np.array([[1, 1], [1, -1], [-1, 1], [-1, -1], [0, 0]]) + 1000, [1000, 1000], 2**0.5),
    ],
    ids=["point", "segment", "obtuse", "equilateral", "simplex", "far square"],
)
def test_balls_of_known_radius(rows, centre, radius):
    ball = jaxsvm.enclosing_ball(widen(rows), kernel="linear", tol=1e-5)
    assert ball.radius == pytest.approx(radius, rel=1e-4, abs=1e-3)
    assert_allclose(ball.centre, widen([centre])[0], atol=1e-3)
    assert ball.distance(widen([centre]) + np.float32([0, 0, 0, 7]))[0] == pytest.approx(7, rel=1e-4)
    assert ball.contains(widen(rows)).all()


def test_distant_rows_form_a_simplex_under_rbf():
    ball = jaxsvm.enclosing_ball(widen(100 * np.arange(10)[:, None]), gamma=1)
    assert ball.radius == pytest.approx(0.9**0.5, rel=1e-3)
    assert_allclose(ball.alpha, np.full(10, 0.1), atol=1e-3)


@pytest.mark.parametrize(("name", "method"), [("rbf", "pairs"), ("rbf", "gradient"), ("linear", "auto")])
@pytest.mark.parametrize("nu", [None, 0.05, 0.5])
def test_balls_match_a_qp_solver(name, method, nu):
    matrix = kernel_matrix(X, kernel=name)
    alpha, objective = solve_qp(matrix, -matrix.diagonal() / 2, 0, 1 / (nu * len(X)) if nu else np.inf, 1)
    ball = jaxsvm.enclosing_ball(X, kernel=name, nu=nu, method=method)
    assert audit_ball(ball, matrix, nu).check().dual == pytest.approx(-2 * objective, rel=1e-4)
    assert_allclose(ball.distance(X), squared_distances(matrix, alpha) ** 0.5, atol=1e-2)
    assert_allclose(ball.decision_function(X), ball.radius**2 - ball.distance(X) ** 2, atol=1e-4)
    assert (~ball.contains(X)).mean() <= (nu or 0) <= len(ball.support) / len(X)


@pytest.mark.parametrize("name", ["rbf", "linear"])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-4, 0), (1e4, 0), (1, 300)])
def test_a_hard_ball_contains_every_row(name, scale, shift):
    for seed in range(4):
        rows = scale * blobs(200, seed=seed)[0] + shift
        ball = jaxsvm.enclosing_ball(rows, kernel=name)
        assert ball.contains(rows).all() and (ball.distance(rows) <= ball.radius).all()
        assert all(ball.predict(row[None])[0] == 1 for row in ball.support_vectors)
        audit_ball(ball, kernel_matrix(rows, kernel=name)).check()


@pytest.mark.parametrize("nu", [0.05, 0.5])
@pytest.mark.parametrize("method", ["pairs", "gradient"])
def test_the_one_class_machine_is_libsvms(nu, method):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    model = jaxsvm.one_class(X, nu=nu, gamma=0.2, sample_weight=weights, method=method, tol=1e-4)
    audit_one_class(model, kernel_matrix(X, gamma=0.2), nu, weights).check(1e-4)
    peer = OneClassSVM(nu=nu, gamma=0.2, tol=1e-6).fit(X, sample_weight=weights)
    assert_allclose(model.decision_function(NEW), peer.decision_function(NEW), atol=2e-3)
    assert_array_equal(model.predict(NEW), peer.predict(NEW))
    assert weights[model.predict(X) < 0].sum() <= nu * weights.sum()


@pytest.mark.parametrize("nu", [0.1, 0.45])
def test_under_rbf_the_one_class_machine_is_the_soft_ball(nu):
    model, ball = (machine(X, nu=nu, tol=1e-5) for machine in (jaxsvm.one_class, jaxsvm.enclosing_ball))
    total = nu * len(X)
    assert_allclose(coefficients(model, len(X)), total * coefficients(ball, len(X)), atol=5e-3)
    assert_allclose(model.decision_function(NEW), total / 2 * ball.decision_function(NEW), atol=1e-3)
    assert_array_equal(model.predict(NEW), ball.predict(NEW))


@pytest.mark.parametrize("machine", [jaxsvm.one_class, jaxsvm.enclosing_ball])
def test_nu_of_one_weighs_all_rows_alike(machine):
    alpha = machine(X, nu=1).alpha
    assert_allclose(alpha / alpha.sum(), np.full(len(X), 1 / len(X)))


@pytest.mark.parametrize("machine", [jaxsvm.one_class, jaxsvm.enclosing_ball])
def test_calibration_sets_the_false_alarm_rate_on_new_rows(machine):
    held_out, fresh = blobs(1999, seed=2)[0], blobs(3000, seed=3)[0]
    model = machine(X, nu=0.01, gamma=0.5)
    calibrated = model.calibrate(held_out, false_alarm_rate=0.05)
    assert (model.false_alarm_rate, calibrated.false_alarm_rate) == (None, 0.05)
    assert (~model.contains(fresh)).mean() > 0.2
    assert (~calibrated.contains(held_out)).sum() == 99
    assert (~calibrated.contains(fresh)).mean() == pytest.approx(0.05, abs=0.02)
    with pytest.raises(ValueError, match="at least 999 held-out rows"):
        model.calibrate(NEW, false_alarm_rate=0.001)
    with pytest.raises(ValueError, match="false_alarm_rate"):
        model.calibrate(NEW, false_alarm_rate=1)


def test_calibration_moves_the_radius_and_not_the_centre():
    ball = jaxsvm.enclosing_ball(X)
    calibrated = ball.calibrate(NEW, false_alarm_rate=0.1)
    assert_allclose(calibrated.distance(NEW), ball.distance(NEW), atol=1e-6)
    assert calibrated.radius == pytest.approx(np.sort(ball.distance(NEW))[-6], rel=1e-5)


def test_with_a_precomputed_kernel_new_rows_bring_their_own_diagonal():
    matrix, across = kernel_matrix(X, kernel="linear"), kernel_matrix(NEW, X, "linear")
    ball = jaxsvm.enclosing_ball(matrix, kernel="precomputed")
    expected = np.linalg.norm(NEW - coefficients(ball, len(X)) @ X, axis=1)
    assert_allclose(ball.distance(across, diagonal=(NEW**2).sum(1)), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="diagonal="):
        ball.contains(across)


@pytest.mark.parametrize("machine", [jaxsvm.one_class, jaxsvm.enclosing_ball])
def test_a_warm_start_changes_only_the_time_taken(machine):
    cold, warm = (machine(X, nu=0.2, tol=1e-5, warm_start=start) for start in (None, machine(X[::-1], nu=0.7)))
    assert_allclose(warm.decision_function(NEW), cold.decision_function(NEW), atol=1e-3)
    assert machine(X, nu=0.2, warm_start=cold).report.iterations == 0


def test_a_one_class_fit_whose_support_nearly_cancels_is_proven():
    """θ is tiny beside the level, so that a boundary moved out by a share of the tolerance would open the gap."""
    rows = widen(np.concatenate([np.linspace(-1, 1, 90) + 1e-3, np.linspace(1.1, 2, 10)])[:, None])
    model = jaxsvm.one_class(rows, kernel="linear", nu=0.9)
    assert model.report.converged and model.report.duality_gap <= 1e-3
    audit_one_class(model, kernel_matrix(rows, kernel="linear"), 0.9).check()
