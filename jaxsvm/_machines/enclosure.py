"""Machines that enclose one class: the minimum ball in feature space, and the one-class SVM."""

from typing import Any

import numpy as np

from jaxsvm._core.arrays import Array, namespace
from jaxsvm._inputs.kernel import named_kernel
from jaxsvm._machines.regression import unit_for
from jaxsvm._machines.training import Options, Posed, Training, starting_point, train
from jaxsvm._models.detector import Ball, OneClass
from jaxsvm._solver.problem import Form, Readout, Solution


def _read_boundary(multipliers: Array, quadratic: Array) -> Readout:
    return Readout(namespace(quadratic).ones_like(quadratic), -multipliers[:, 0], quadratic - 2 * multipliers[:, 0])


def _level_unit(multipliers: Array, objective: Array, doubt: Array) -> Array:
    return unit_for(abs(multipliers[:, 0]) + doubt, 1e4)


def _spread_unit(multipliers: Array, objective: Array, doubt: Array) -> Array:
    """-2 · objective is the variance of the rows under α: the squared radius, for a hard ball."""
    return -2 * objective + doubt / 4


ONE_CLASS = Form(_read_boundary, _level_unit, encloses=True)
BALL = Form(_read_boundary, _spread_unit, diagonal_weight=-0.5, encloses=True)


def enclosing_ball(
    X: Any,
    *,
    kernel: Any = "rbf",
    nu: Any = None,
    p: int = 3,
    gamma: Any = "scale",
    coef0: Any = 1.0,
    sample_weight: Any = None,
    tol: Any = 1e-3,
    max_iter: int | None = None,
    method: str = "auto",
    warm_start: Ball | None = None,
    progress: bool | None = None,
) -> Ball:
    """The smallest ball in feature space around the rows X (n, features).

    With `nu` it minimises R² + Σ w max(0, |φ(x) - c|² - R²) / (nu Σw), which leaves at most that share of
    the rows outside. The other arguments are those of `fit`.

    >>> ball = jaxsvm.enclosing_ball([[1, 0], [-1, 0], [0, 1]], kernel="linear")
    >>> round(float(ball.radius), 3), ball.contains([[0, -0.5], [2, 0]])
    (1.0, array([ True, False]))
    """
    training = Training.read(X, named_kernel(kernel, p, gamma, coef0), sample_weight, nu, tol, max_iter, warm_start)
    options, weights = Options.read(training, tol, max_iter, method), training.weights
    xp = namespace(weights, nu)
    if nu is None:
        upper, unit = 2.0 * (weights > 0), 0.1  # α sums to 1, so this bound never holds
    else:
        outside = training.checks.number("nu", nu, 0, 1, "(]") * xp.maximum(weights.sum(), 1e-30)
        # The gradient is this many times smaller than the one-class machine's.
        upper, unit = xp.minimum(weights / outside, 2), xp.clip(1 / outside, 1e-5, 0.1)
    problem = training.problem(BALL, 0, 0, upper, np.ones((1, 1)), unit)

    def finish(solutions: list[Solution]) -> Ball:
        [solution] = solutions
        coef = solution.coef.map(lambda v: v.swapaxes(0, 1))
        expansion = training.expansion(coef, solution.intercept, solution.precise[0], None, BALL.diagonal_weight)
        return Ball(*training.fitted(solutions, expansion), None, solution.size[0] + 0 * solution.intercept.value[0])

    start = starting_point(problem, training.warm_coef(warm_start, Ball, 1).T)
    return train(training, Posed([problem], [start], finish), options, progress)


def one_class(
    X: Any,
    *,
    kernel: Any = "rbf",
    nu: Any = 0.05,
    p: int = 3,
    gamma: Any = "scale",
    coef0: Any = 1.0,
    sample_weight: Any = None,
    tol: Any = 1e-3,
    max_iter: int | None = None,
    method: str = "auto",
    warm_start: OneClass | None = None,
    progress: bool | None = None,
) -> OneClass:
    """The one-class SVM: minimise ½|θ|² - nu Σw ρ + Σ w max(0, ρ - θ·φ(x)) over the rows X (n, features).

    At most a share `nu` of the training rows is left outside. That does not bound false alarms on new rows;
    `calibrate` does. The other arguments are those of `fit`.

    >>> rows = np.random.default_rng(0).normal(size=(200, 2))
    >>> jaxsvm.one_class(rows, nu=0.1).predict([[0.0, 0.5], [6.0, 6.0]])
    array([ 1, -1])
    """
    training = Training.read(X, named_kernel(kernel, p, gamma, coef0), sample_weight, nu, tol, max_iter, warm_start)
    options = Options.read(training, tol, max_iter, method)
    total = training.checks.number("nu", nu, 0, 1, "(]") * training.weights.sum()
    problem = training.problem(ONE_CLASS, 0, 0, training.weights, total.reshape(1, 1))
    start = starting_point(problem, training.warm_coef(warm_start, OneClass, 1).T)
    posed = Posed([problem], [start], lambda solutions: OneClass(*training.fitted(solutions), None))
    return train(training, posed, options, progress)
