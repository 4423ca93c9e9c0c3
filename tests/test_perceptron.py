"""The kernel perceptron against the textbook's loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, coefficients, kernel_matrix

import jaxsvm

X, Y = blobs(80)


def textbook(K, signs, offset, passes=1000):
    coef = np.zeros(len(K))
    for _ in range(passes):
        before = coef.copy()
        for row, sign in enumerate(signs):
            if sign * ((K[row] + offset) @ coef) <= 0:
                coef[row] += sign
        if (coef == before).all():
            break
    return coef


@pytest.mark.parametrize("offset", [True, False])
def test_it_makes_the_textbooks_mistakes(offset):
    K = kernel_matrix(X, gamma=1)
    model, coef = jaxsvm.perceptron(X, Y, gamma=1, offset=offset), textbook(K, 2 * Y - 1, offset)
    assert_array_equal(coefficients(model, len(X)), coef)
    assert_allclose(model.decision_function(X), (K + offset) @ coef, atol=1e-6)
    assert model.report.converged and model.report.iterations == abs(coef).sum()
    assert model.score(X, Y) == 1


def test_many_classes_are_one_vs_rest():
    rows, y = blobs(60, classes=3)
    names = np.array(["a", "b", "c"])[y]
    model, K = jaxsvm.perceptron(rows, names, gamma=1), kernel_matrix(rows, gamma=1)
    coef = np.array([textbook(K, np.where(y == label, 1, -1), True) for label in range(3)])
    assert_array_equal(model.dual_coef, coef[:, model.support])
    assert_array_equal(model.predict(rows), names)


def test_it_warns_when_the_passes_run_out():
    with pytest.warns(jaxsvm.ConvergenceWarning, match="may not be separable"):
        model = jaxsvm.perceptron(X, Y, gamma=0.01, max_iter=3)
    assert model.report.status == jaxsvm.Status.MAX_ITER
    assert model.report.violation == pytest.approx(1 - model.score(X, Y))
    assert_array_equal(coefficients(model, len(X)), textbook(kernel_matrix(X, gamma=0.01), 2 * Y - 1, True, passes=3))


def test_overflow_is_an_error():
    with pytest.raises(ValueError, match="overflow"):
        jaxsvm.perceptron(X, Y, kernel="poly", gamma=1e200)
