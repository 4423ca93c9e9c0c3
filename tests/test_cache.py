"""Fits on wide rows, whose descents keep the kernel columns that they compute."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles import audit_classifier, audit_regressor, kernel_matrix
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._core import memory
from jaxsvm._gram import stored
from jaxsvm._solver import driver, plan

rng = np.random.default_rng(0)
ROWS = 1900  # too many for the whole matrix to be stored
LATENT = rng.normal(size=(ROWS, 6))
X = (LATENT @ rng.normal(size=(6, 200)) + rng.normal(size=(ROWS, 200))).astype(np.float32)
SIGNAL = LATENT[:, 0] * LATENT[:, 1] + 0.3 * rng.normal(size=ROWS)
Y, K = SIGNAL > 0, kernel_matrix(X)


@pytest.fixture
def caches(monkeypatch):
    """The shapes of the caches taken. Each starts as NaN, the worst that unwritten memory can hold."""
    shapes = []
    monkeypatch.setattr(memory, "unwritten", lambda shape: shapes.append(shape) or jnp.full(shape, jnp.nan, "float32"))
    monkeypatch.setattr(stored, "unwritten", lambda shape, dtype: jnp.full(shape, jnp.nan, dtype))
    return shapes


def assert_by_descent(model, audit):
    """Newton steps would hide a descent that went wrong; they leave a far smaller violation."""
    audit.check()
    assert model.report.converged and model.report.violation > 1e-5


@pytest.mark.parametrize("weighted", [False, True])
def test_a_classifier_is_optimal(caches, weighted):
    weights = np.arange(len(X)) % 3 if weighted else None
    model = jaxsvm.fit(X, Y, C=10, gamma=1 / (200 * X.var()), sample_weight=weights)
    assert_by_descent(model, audit_classifier(model, K, Y, C=10, weights=weights))
    assert caches


def test_a_small_problem_stores_its_whole_matrix_instead(caches):
    model = jaxsvm.fit(X[:1000], Y[:1000], gamma=1 / (200 * X.var()))
    assert_by_descent(model, audit_classifier(model, K[:1000, :1000], Y[:1000]))
    assert not caches


def test_the_bound_on_rounding_holds_where_small_kernel_values_shrink_it(monkeypatch):
    seen, conclude = [], driver.conclude
    monkeypatch.setattr(
        driver, "conclude", lambda job, state, *rest: seen.append((job, state)) or conclude(job, state, *rest)
    )
    jaxsvm.fit(X, Y)
    [(job, state)] = seen
    beta, pull, error = (v[0, :ROWS] for v in (state.beta, state.pull, state.error))
    assert state.noise < 0  # float64 was not needed
    assert (error < job.scales.error(state.beta, np.zeros(1, bool))[0, :ROWS] / 2).all()
    assert (abs(K @ beta - pull) < error).all()


def test_two_variables_share_a_column(caches):
    model = jaxsvm.regress(X, SIGNAL, nu=0.5)
    assert_by_descent(model, audit_regressor(model, K, SIGNAL, nu=0.5))
    assert caches


def test_a_descent_goes_on_when_its_cache_is_full(caches, monkeypatch):
    monkeypatch.setattr(plan, "most_scratch", lambda wanted: wanted // 8)
    model = jaxsvm.fit(X, Y)
    assert_by_descent(model, audit_classifier(model, K, Y))
    assert 0 < caches[0][1] < len(model.support)


def test_each_class_has_its_own_cache(caches):
    labels = np.digitize(SIGNAL, [-0.4, 0.4])
    values = jaxsvm.fit(X, labels, multiclass="ovr").decision_function(X)
    for label in range(3):
        assert_allclose(values[:, label], SVC().fit(X, labels == label).decision_function(X), atol=3e-3)


@pytest.mark.parametrize(("kernel", "dtype"), [("rbf", np.float32), ("linear", np.float64)])
def test_sparse_rows(caches, kernel, dtype):
    rows = scipy.sparse.random_array((ROWS, 5000), density=0.004, format="csr", dtype=dtype, rng=0)
    model = jaxsvm.fit(rows, Y, kernel=kernel)
    assert_by_descent(model, audit_classifier(model, kernel_matrix(rows.toarray(), kernel=kernel), Y))
    assert bool(caches) == (kernel == "rbf")  # a linear product needs no columns
    expected = kernel_matrix(rows[:50].toarray(), rows.toarray(), kernel=kernel)[:, model.support] @ model.dual_coef
    assert_allclose(model.decision_function(rows[:50]), expected + model.intercept, atol=1e-4)


def test_under_jit():
    values = jax.jit(lambda rows: jaxsvm.fit(rows, Y, C=10).decision_function(rows))(X)
    assert_allclose(values, SVC(C=10).fit(X, Y).decision_function(X), atol=3e-3)


def test_threads_take_turns_at_scarce_memory(monkeypatch):
    alone, together, unwritten = jaxsvm.fit(X, Y), [], memory.unwritten
    monkeypatch.setattr(memory, "most_scratch", lambda: 1)
    monkeypatch.setattr(memory, "unwritten", lambda shape: together.append(len(memory._held)) or unwritten(shape))
    with ThreadPoolExecutor(3) as pool:
        for model in pool.map(lambda _: jaxsvm.fit(X, Y), range(3)):
            assert_array_equal(model.dual_coef, alone.dual_coef)
    assert set(together) == {1} and not memory._held
