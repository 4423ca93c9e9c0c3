"""Support vector regression, with a given tube (ε) or a given share of support vectors (ν)."""

import math
from typing import Any

import numpy as np

from jaxsvm._core.arrays import Array, is_traced, namespace
from jaxsvm._inputs.checks import switch
from jaxsvm._inputs.kernel import named_kernel
from jaxsvm._machines.training import Options, Posed, Training, starting_point, train
from jaxsvm._models.regressor import Regressor
from jaxsvm._solver.problem import Form, Readout, Solution


def regress(
    X: Any,
    y: Any,
    *,
    kernel: Any = "rbf",
    C: Any = 1.0,
    epsilon: Any = 0.1,
    nu: Any = None,
    p: int = 3,
    gamma: Any = "scale",
    coef0: Any = 1.0,
    offset: bool = True,
    sample_weight: Any = None,
    tol: Any = 1e-3,
    max_iter: int | None = None,
    method: str = "auto",
    warm_start: Regressor | None = None,
    progress: bool | None = None,
) -> Regressor:
    """Fit a support vector regression: minimise ½|θ|² + C Σ w max(0, |y - θ·φ(x) - b| - epsilon).

    X is (n, features) and y is (n,). C and `epsilon` are in the units of y. With `nu`, the fit chooses epsilon so
    that at most that share of the rows lies outside the tube. The other arguments are those of `fit`.

    >>> x = np.linspace(0, 3, 50)
    >>> model = jaxsvm.regress(x[:, None], np.sin(x), C=10, epsilon=0.01)
    >>> model.predict([[np.pi / 2]]).round(1)
    array([1.])
    """
    settings = y, C, epsilon, nu, tol, max_iter, warm_start
    training = Training.read(X, named_kernel(kernel, p, gamma, coef0), sample_weight, *settings)
    options = Options.read(training, tol, max_iter, method)
    targets = training.checks.targets(y, training.schema.count)
    return train(training, pose_regression(training, targets, C, epsilon, nu, offset, warm_start), options, progress)


def _read_tube(multipliers: Array, quadratic: Array) -> Readout:
    """The intercept is minus the mean multiplier. With ν there are two, and the tube lies between them."""
    groups = multipliers.shape[1]
    half_width = (multipliers[:, 1] - multipliers[:, 0]) / 2 if groups == 2 else 0 * quadratic
    half_width = namespace(half_width).maximum(half_width, 0)  # a tube that has closed may round below 0
    return Readout(namespace(quadratic).ones_like(quadratic), 0 - multipliers.sum(1) / max(groups, 1), half_width)


TUBE = Form(_read_tube)


def unit_for(size: Array, largest_plain: float) -> Array:
    """The unit of `tol` for gradients of this size: 1 as in LIBSVM, unless they are small or very large."""
    xp = namespace(size)
    return xp.minimum(size, xp.maximum(1, size / largest_plain))


def pose_regression(
    training: Training,
    y: Array,
    C: Any = 1.0,
    epsilon: Any = 0.1,
    nu: Any = None,
    offset: bool = True,
    warm_start: Regressor | None = None,
) -> Posed[Regressor]:
    checks, weights, offset = training.checks, training.weights, switch("offset", offset)
    if nu is not None and not offset:
        raise ValueError("nu needs offset=True; without an offset, use epsilon.")
    if nu is not None and (is_traced(epsilon) or np.any(epsilon != 0.1)):
        raise ValueError("Give epsilon or nu, not both: nu chooses the tube's width itself.")
    C, epsilon = checks.number("C", C, 0), checks.number("epsilon", epsilon, 0, math.inf, "[)")
    xp = namespace(y, weights, C, epsilon, nu)
    sides = np.array([[1.0], [-1.0]], np.float32)  # α, then -α*
    bound = sides * C * weights
    lower, upper = xp.where(sides < 0, bound, 0), xp.where(sides > 0, bound, 0)
    shares = weights / xp.maximum(weights.sum(), 1e-30)
    spread = ((shares * (y - (shares * y).sum() * offset) ** 2).sum()) ** 0.5
    unit = xp.where(spread > 1e-14 * abs(shares * y).sum(), unit_for(spread, 100), 1)
    if nu is None:
        problem = training.problem(TUBE, sides * epsilon - y, lower, upper, np.zeros((1, int(offset))), unit)
    else:
        total = C * checks.number("nu", nu, 0, 1, "(]") * weights.sum() / 2 * sides.T
        problem = training.problem(TUBE, -y, lower, upper, total, unit, group=sides < 0)

    def finish(solutions: list[Solution]) -> Regressor:
        return Regressor(*training.fitted(solutions), epsilon[()] if nu is None else solutions[0].size[0], False)

    return Posed([problem], [starting_point(problem, training.warm_coef(warm_start, Regressor, 1).T)], finish)
