"""`tune`, and the examples that learn through a fit."""

import runpy
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from sklearn.model_selection import KFold
from sklearn.svm import SVC, SVR

import jaxsvm

pytestmark = pytest.mark.usefixtures("quick_compilation")

rng = np.random.default_rng(0)
X = rng.normal(size=(62, 3))
SIGNAL = np.sin(2 * X[:, 0]) + 0.2 * rng.normal(size=62)
FOLDS = list(KFold(3, shuffle=True, random_state=0).split(X))


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


def test_gradient_descent_follows_the_held_out_error_of_libsvm():
    weights = rng.uniform(0.5, 2, 62)

    def loss(logs):
        machine = SVR(C=np.exp(logs[0]), gamma=np.exp(logs[1]), epsilon=0.2, tol=1e-9)
        errors = np.zeros(62)
        for train, test in FOLDS:
            errors[test] = machine.fit(X[train], SIGNAL[train], weights[train]).predict(X[test]) - SIGNAL[test]
        return np.average(errors**2, weights=weights) / SIGNAL.var()

    settings = {"C": 2, "gamma": 0.2, "epsilon": 0.2, "sample_weight": weights, "tol": 1e-6}
    model, history = jaxsvm.tune(X, SIGNAL, cv=FOLDS, optimizer=optax.sgd(0.5), steps=8, **settings)
    logs = np.log([history.C, [kernel.gamma for kernel in history.kernels]]).T
    assert len(history) == 8 and history.loss[-1] < history.loss[0]
    assert_allclose(np.exp(logs[0]), [2, 0.2])
    assert_allclose(history.loss, [loss(point) for point in logs], rtol=1e-3)
    slope = [(loss(logs[0] + step) - loss(logs[0] - step)) / 2e-3 for step in 1e-3 * np.eye(2)]
    assert_allclose((logs[0] - logs[1]) / 0.5, slope, rtol=0.02, atol=1e-3)

    C, gamma = np.exp(logs[history.best_step])
    refitted = SVR(C=C, gamma=gamma, epsilon=0.2, tol=1e-6).fit(X, SIGNAL, weights)
    assert_allclose(model.predict(X), refitted.predict(X), atol=1e-3)


def test_many_named_classes_in_a_frame():
    """Steps this long would make C or gamma negative if they were not taken in the logarithm."""
    y, prices = np.array(["a", "b", "c"])[np.digitize(SIGNAL, [-0.4, 0.4])], {"a": 1, "b": 3, "c": 1}
    frame, weights = pd.DataFrame(X, columns=list("xyz")), np.array([prices[label] for label in y])
    settings = {"gamma": 0.3, "class_weight": {"b": 3}, "cv": FOLDS, "tol": 1e-5}
    model, history = jaxsvm.tune(frame, y, optimizer=optax.rmsprop(0.7), steps=6, **settings)

    logits = np.zeros((62, 3))
    for train, test in FOLDS:
        for column, label in enumerate("abc"):
            one = SVC(gamma=0.3, tol=1e-6).fit(X[train], y[train] == label, weights[train])
            logits[test, column] = 2 * one.decision_function(X[test])
    entropies = -log_softmax(logits, 1)[y[:, None] == np.array(list("abc"))]
    assert_allclose(history.loss[0], np.average(entropies, weights=weights), rtol=1e-3)
    assert history.loss.min() < history.loss[0]
    assert (history.C > 0).all() and all(kernel.gamma > 0 for kernel in history.kernels)
    assert model.classes.tolist() == ["a", "b", "c"] and model.feature_names == ("x", "y", "z")


def test_bad_input_is_named():
    y = SIGNAL > 0
    with pytest.raises(ValueError, match="dense"):
        jaxsvm.tune(scipy.sparse.random(62, 5000, 0.001, random_state=0), y)
    with pytest.raises(ValueError, match="concrete"):
        jax.jit(lambda rows: jaxsvm.tune(rows, y))(X)
    with pytest.raises(ValueError, match="steps"):
        jaxsvm.tune(X, y, steps=0)
    with pytest.raises(ValueError, match="C must be"):
        jaxsvm.tune(X, y, C=np.inf)


def test_feature_relevance_example():
    script = example("feature_relevance")
    found, single, tuned = script["main"](rows=200, steps=30)
    assert found == script["INFORMATIVE"]
    assert tuned > single + 0.15


def test_few_shot_example():
    before, after = example("few_shot")["main"](steps=100, batch=8, test_batches=10)
    assert after > before + 0.03
