"""Fits and models under jit, vmap, scan, grad and jvp.

Every distinct traced fit compiles for seconds, so the tests share shapes and compiled functions.
"""

import functools

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer

import jaxsvm
from jaxsvm import Status

pytestmark = pytest.mark.usefixtures("quick_compilation")

TOL = 1e-5


def data(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3)).astype(np.float32)
    return X, (X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * rng.normal(size=rows)).astype(np.float32)


X, SIGNAL = data(40)
LABELS = np.where(SIGNAL > 0, 1, -1)
NEW = data(7, seed=1)[0]

MACHINES = {
    "fit": lambda X, t, knob: jaxsvm.fit(X, t > 0, C=10 * knob, tol=TOL),
    "regress": lambda X, t, knob: jaxsvm.regress(X, t, C=10 * knob, tol=TOL),
    "ridge": lambda X, t, knob: jaxsvm.ridge(X, t, alpha=knob),
    "one_class": lambda X, t, knob: jaxsvm.one_class(X, nu=knob, tol=TOL),
    "enclosing_ball": lambda X, t, knob: jaxsvm.enclosing_ball(X, nu=knob, tol=TOL),
}


def equations(jaxpr):
    yield from jaxpr.eqns
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from equations(inner)


def member(batch, number):
    return jax.tree.map(lambda leaf: leaf[number], batch)


@pytest.mark.slow
@pytest.mark.parametrize("name", MACHINES)
def test_jit_of_scan_of_grad_of_vmap(name):
    """The batch holds two sound fits and one on rows with a NaN, which the loss masks out."""
    machine, knobs = MACHINES[name], np.float32([0.21, 0.43])
    batch = np.stack([X, 1.5 * X + 1, X])
    batch[2, 5, 1] = np.nan

    def loss(knob, batch):
        models = jax.vmap(lambda rows: machine(rows, SIGNAL, knob))(batch)
        values = jax.vmap(lambda model: model.decision_function(NEW))(models)
        return jnp.where(models.report.converged[:, None], values, 0).sum(), (models.report.status, values)

    def step(_, knob):
        return None, jax.grad(loss, (0, 1), has_aux=True)(knob, jnp.asarray(batch))

    lowered = jax.jit(lambda knobs: jax.lax.scan(step, None, knobs)[1]).lower(knobs)
    assert "callback" not in lowered.as_text()
    (by_knob, by_rows), (status, values) = lowered.compile()(knobs)

    assert status.tolist() == [[Status.CONVERGED, Status.CONVERGED, Status.INVALID_INPUT]] * 2
    assert np.isnan(values[:, 2]).all()
    assert np.isfinite(by_rows).all() and by_rows[:, :2].any() and not by_rows[:, 2].any()
    for knob, found, slope in zip(knobs.astype(float), values, by_knob, strict=True):

        def eager(knob):
            return np.stack([machine(rows, SIGNAL, knob).decision_function(NEW) for rows in batch[:2]])

        assert_allclose(found[:2], eager(knob), atol=2e-4)
        # A row may reach its bound within one of the two steps.
        one_sided = [(eager(knob + step) - eager(knob)).sum() / step for step in (2e-3, -2e-3)]
        assert np.isclose(slope, one_sided, rtol=0.03, atol=0.02).any(), (slope, one_sided)


class TestFailedFits:
    EXPECTED = (
        Status.CONVERGED,
        Status.INVALID_INPUT,
        Status.OVERFLOW,
        Status.INSEPARABLE,
        *[Status.INVALID_INPUT] * 3,
    )

    @pytest.fixture(scope="class")
    @classmethod
    def outcome(cls):
        """A sound fit; then inf, overflow, a contradiction under a hard margin, a negative C, one class, three."""
        batch, labels = np.stack([X] * 7), np.stack([LABELS] * 7)
        prices = np.float32([1, 1, 1, np.inf, -1, 1, 1])
        batch[1, 0, 0], batch[2] = np.inf, 1e30 * X
        batch[3, 1], labels[3, 1] = batch[3, 0], -labels[3, 0]
        labels[5], labels[6, 0] = 1, 0

        def loss(gamma, batch, prices):
            def one(X, y, C):
                model = jaxsvm.fit(X, y, kernel="poly", p=9, gamma=gamma, C=C, tol=TOL)
                return model.report, model.decision_function(NEW), model.score(X, y)

            reports, values, scores = jax.vmap(one)(batch, labels, prices)
            return jnp.where(reports.converged[:, None], values, 0).sum(), (reports, values, scores)

        return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))(0.02, batch, prices)

    def test_show_in_the_status(self, outcome):
        assert tuple(map(Status, outcome[1][0].status.tolist())) == self.EXPECTED

    def test_have_nan_values(self, outcome):
        _, values, scores = outcome[1]
        assert np.isnan(values[1:]).all() and np.isnan(scores[1:]).all()

    def test_do_not_spoil_or_hold_up_the_others(self, outcome):
        reports, values, _ = outcome[1]
        alone = jaxsvm.fit(X, LABELS, kernel="poly", p=9, gamma=0.02, tol=TOL)
        assert_allclose(values[0], alone.decision_function(NEW), atol=2e-4)
        assert not np.delete(reports.iterations, [0, 3]).any()

    def test_leave_the_masked_gradient_finite(self, outcome):
        by_gamma, by_rows, by_price = outcome[0]
        assert np.isfinite(by_gamma) and by_gamma != 0
        assert np.isfinite(by_rows[0]).all() and not by_rows[1:].any() and not by_price[1:].any()


@jax.jit
def fit_under_jit(X, y, C):
    return jaxsvm.fit(X, y, C=C, tol=TOL)


@jax.jit
def values_under_jit(model, rows):
    return model.decision_function(rows)


class TestModelsInAndOut:
    def test_a_model_out_of_jit_is_the_eager_one(self):
        model, eager = fit_under_jit(X, LABELS, 3.0), jaxsvm.fit(X, LABELS, C=3, tol=TOL)
        assert model.report.converged and model.dual_coef.shape == (len(X),)
        assert_array_equal(model.classes, [-1, 1])
        assert_array_equal(model.predict(NEW), eager.predict(NEW))
        assert_allclose(model.dual_coef[eager.support], eager.dual_coef, atol=2e-3)
        assert_allclose([model.intercept, model.margin], [eager.intercept, eager.margin], atol=1e-4)
        assert_allclose(values_under_jit(model, NEW), eager.decision_function(NEW), atol=1e-4)

    def test_labels_of_zero_and_one_need_nothing(self):
        model = fit_under_jit(X, (LABELS + 1) // 2, 3.0)
        assert_array_equal(2 * model.predict(NEW) - 1, fit_under_jit(X, LABELS, 3.0).predict(NEW))

    def test_bfloat16_rows_go_in_as_float32(self):
        rows = jnp.asarray(X, jnp.bfloat16)
        model = jax.vmap(lambda rows: jaxsvm.ridge(rows, SIGNAL))(rows[None])
        assert model.support_vectors.dtype == np.float32
        expected = jaxsvm.ridge(np.asarray(rows, np.float32), SIGNAL).predict(rows)
        assert_allclose(values_under_jit(member(model, 0), rows), expected, atol=1e-4)
        assert_allclose(jaxsvm.ridge(rows, SIGNAL).predict(rows), expected, atol=1e-6)
        slope = jax.eval_shape(jax.grad(lambda rows: fit_under_jit(rows, LABELS, 3.0).margin), rows)
        assert slope.dtype == jnp.bfloat16

    @pytest.mark.slow
    @pytest.mark.parametrize("eager_first", [False, True])
    @pytest.mark.parametrize("precise", [False, True])
    def test_an_eager_model_under_jit(self, precise, eager_first):
        if precise:
            rows, labels = load_breast_cancer(return_X_y=True)
            rows = rows.astype(np.float32).astype(float)
            model = jaxsvm.fit(rows, labels, kernel="linear", C=100)
            expected = rows @ (model.support_vectors.T @ model.dual_coef) + model.intercept
        else:
            rows, model = NEW, jaxsvm.fit(X.astype(float), LABELS)
            squares = ((rows[:, None] - model.support_vectors) ** 2).sum(2)
            expected = np.exp(-model.kernel.gamma * squares) @ model.dual_coef + model.intercept
        assert model.expansion.precise == precise
        ways = [
            lambda: jax.jit(lambda rows: model.decision_function(rows))(rows),
            lambda: values_under_jit(model, rows),
            lambda: jax.jit(lambda: model.decision_function(rows))(),
            lambda: jax.jit(lambda model: model)(model).decision_function(rows),
            lambda: model.decision_function(rows),
        ]
        for way in ways[:: -1 if eager_first else 1]:
            assert_allclose(way(), expected, atol=1e-4)

    def test_an_eager_fit_inside_a_trace(self):
        scaled = jax.jit(lambda rows: jaxsvm.fit(X, LABELS).decision_function(rows))(NEW)
        assert_allclose(scaled, jaxsvm.fit(X, LABELS).decision_function(NEW), atol=1e-5)

    @pytest.mark.parametrize("rows", ["7", "rows"])
    def test_prediction_exports(self, rows):
        model = jaxsvm.fit(X, np.digitize(SIGNAL, [-0.6, 0.6]))
        shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{rows}, 3"), np.float32)
        exported = jax.export.export(jax.jit(lambda Z: (model.decision_function(Z), model.predict(Z))))(shape)
        values, labels = exported.call(NEW)
        assert_allclose(values, model.decision_function(NEW), atol=1e-5)
        assert_array_equal(labels, model.predict(NEW))


def test_vmapped_models_of_many_traced_classes_predict_under_vmap():
    codes = np.digitize(SIGNAL, [-0.6, 0.6])
    labels = np.array([2, 5, 7])[np.stack([codes, 2 - codes, np.minimum(codes, 1)])]
    models = jax.vmap(lambda y: jaxsvm.fit(X, y, classes=[2, 5, 7], class_weight="balanced", tol=TOL))(labels)
    values, predicted = jax.jit(jax.vmap(lambda model: (model.decision_function(NEW), model.predict(NEW))))(models)
    for number, y in enumerate(labels):
        eager = jaxsvm.fit(X, y, classes=[2, 5, 7], class_weight="balanced", tol=TOL)
        assert_allclose(values[number], eager.decision_function(NEW), atol=1e-4)
        assert_array_equal(predicted[number], eager.predict(NEW))
        assert_array_equal(member(models, number).predict(NEW), eager.predict(NEW))
    with pytest.raises(ValueError, match="vmap"):
        models.predict(NEW)


def test_vmap_over_c_computes_the_kernel_matrix_once():
    rows, signal = data(300)
    rows = np.tile(rows, 200)  # narrow rows are faster to recompute than to read

    def fits(prices):
        return jax.vmap(lambda C: jaxsvm.fit(rows, signal > 0, C=C).report.objective)(prices)

    found = list(equations(jax.make_jaxpr(fits)(np.geomspace(0.1, 10, 17)).jaxpr))
    [whole] = [e for e in found if e.params.get("name") == "_whole_matrix"]
    assert whole.outvars[0].aval.shape == (300, 300)
    descents = [e for e in found if e.params.get("name") == "descend"]
    assert descents and all(whole.outvars[0].aval in [v.aval for v in e.invars] for e in descents)
    assert not any(e.primitive.name == "exp" for d in descents for e in equations(d.params["jaxpr"].jaxpr))


def test_nested_vmaps_over_c_and_gamma():
    def values(C, gamma):
        return jaxsvm.fit(X, LABELS, C=C, gamma=gamma, tol=TOL).decision_function(NEW)

    prices, gammas = np.array([0.5, 2, 8]), np.array([0.1, 1])
    found = jax.jit(jax.vmap(jax.vmap(values, (0, None)), (None, 0)))(prices, gammas)
    assert_allclose(found, [[values(C, gamma) for C in prices] for gamma in gammas], atol=2e-4)


def test_jit_equals_eager_on_many_blocks_however_they_are_scaled():
    rows, signal = data(2000)
    machine = functools.partial(jaxsvm.fit, y=signal > 0, kernel="poly", p=2, gamma=1, tol=1e-4)
    jitted = jax.jit(machine)
    for scaled in (rows, rows * np.float32([1, 10, 40])):
        model, eager = jitted(scaled), machine(scaled)
        assert model.report.converged
        assert_allclose(model.report.objective, eager.report.objective, rtol=1e-5)
        assert_allclose(model.decision_function(scaled), eager.decision_function(scaled), atol=5e-3, rtol=1e-3)


def test_jit_equals_eager_for_a_ridge_that_iterates():
    rows, signal = data(2000)
    model = jax.jit(jaxsvm.ridge)(rows, signal)
    assert model.report.converged
    assert_allclose(model.predict(NEW), jaxsvm.ridge(rows, signal).predict(NEW), atol=1e-3)


@pytest.mark.slow
def test_jit_equals_eager_on_a_badly_conditioned_problem():
    rows, labels = load_breast_cancer(return_X_y=True)
    rows = rows.astype(np.float32)

    def outcome(rows):
        model = jaxsvm.fit(rows, labels, kernel="linear", C=100, tol=1e-4)
        return model.report, model.decision_function(rows)

    (report, values), (eager_report, eager_values) = jax.jit(outcome)(rows), outcome(rows)
    assert report.converged and report.duality_gap < 1e-3
    assert_allclose(report.objective, eager_report.objective, rtol=1e-5)
    assert_allclose(values, eager_values, atol=5e-3, rtol=1e-3)


def test_with_float64_on_everywhere():
    def total(C):
        return jaxsvm.fit(X.astype(float), LABELS, C=C, tol=1e-8).decision_function(NEW).sum()

    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    try:
        value, slope = jax.jit(jax.value_and_grad(total))(2.0)
        assert value.dtype == slope.dtype == np.float64
        assert_allclose(value, total(2.0), atol=1e-6)
        assert_allclose(slope, (total(2.001) - total(1.999)) / 2e-3, rtol=1e-3)
    finally:
        jax.config.update("jax_enable_x64", before)
