"""The kernel perceptron."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, first_that, iota, is_traced, namespace, pad_to
from jaxsvm._core.control import eagerly, fetch, loop, over_problems, sealed
from jaxsvm._core.precision import Wide, callers_float, cast_floats
from jaxsvm._gram.matrix import Gram
from jaxsvm._inputs.checks import switch, whole_number
from jaxsvm._inputs.kernel import named_kernel
from jaxsvm._inputs.labels import read_labels
from jaxsvm._machines.classification import signs_against_rest, weigh_rows
from jaxsvm._machines.training import Training
from jaxsvm._models.classifier import Classifier
from jaxsvm._solver.report import ADVICE, Report, Status, warn
from jaxsvm._solver.watch import allowance


def perceptron(
    X: Any,
    y: Any,
    *,
    kernel: Any = "rbf",
    p: int = 3,
    gamma: Any = "scale",
    coef0: Any = 1.0,
    offset: bool = True,
    classes: Any = None,
    max_iter: int = 1000,
) -> Classifier:
    """Fit the kernel perceptron: visit the rows in order, and add y φ(x) to θ (and y to b) at each mistake.

    X is (n, features) and y is (n,); many classes are fitted one-vs-rest. It stops when no row is wrong, or
    warns after `max_iter` passes over the rows. `alpha` counts each row's mistakes, `report.iterations` all of
    them, and `report.violation` is the share of rows still wrong. The fit is piecewise constant, so its
    coefficients have no derivative. The other arguments are those of `fit`.

    >>> model = jaxsvm.perceptron([[1, 1], [-1, -1], [1, -1], [-1, 1]], [0, 0, 1, 1], kernel="poly", p=2, gamma=1)
    >>> model.predict([[2, 2], [2, -2]])
    array([0, 1])
    """
    training = Training.read(X, named_kernel(kernel, p, gamma, coef0), None, y, classes)
    passes, offset = min(whole_number("max_iter", max_iter, 1), 2**30), switch("offset", offset)
    labels = read_labels(y, classes, training.schema.count, training.checks)
    present = weigh_rows(training, labels, None)[1]
    training.require_room_for(len(present), "classes")
    xp = jnp if training.traced else np
    signs = pad_to(xp.asarray(signs_against_rest(labels[1], present), np.int8), len(training.gram), 1)
    run = functools.partial(_run, offset=float(offset), passes=passes)
    if training.traced:
        dtype = callers_float()
        gram = lax.stop_gradient(cast_floats(training.gram, dtype))
        coef, pull = sealed(lambda *args: cast_floats(run(*args), dtype))(gram, signs)
    else:
        with eagerly():
            coef, pull = run(training.gram, signs)

    intercept = coef.sum(1) * offset
    wrong = ((signs * (pull + intercept[:, None]) <= 0) & (signs != 0)).sum(1).max() / training.schema.count
    endings = {
        Status.INVALID_INPUT: ~xp.asarray(training.checks.passed),
        Status.OVERFLOW: ~xp.isfinite(pull).all(),
        Status.MAX_ITER: wrong > 0,
    }
    status = first_that(endings.items(), Status.CONVERGED)
    numbers = status, wrong, xp.nan * wrong, xp.nan * wrong, abs(coef).sum().astype(int), xp.zeros(0)
    report = Report(*numbers) if is_traced(status) else Report.concrete(*numbers)
    if not training.traced and status == Status.OVERFLOW:
        raise ValueError(ADVICE[Status.OVERFLOW])
    if not training.traced and wrong:
        warn(
            f"The perceptron did not converge: {wrong:.1%} of the rows are wrong after max_iter={passes} passes. "
            "They may not be separable; use jaxsvm.fit."
        )
    intercept = xp.where(status > Status.MAX_ITER, xp.nan, intercept)
    expansion = training.expansion(Wide(coef.T), Wide(intercept), xp.asarray(True))
    return Classifier(expansion, report, str(device.current().platform), labels[0], present, (coef * pull).sum(1))


def _run(gram: Gram, signs: Array, offset: float, passes: int) -> tuple[Array, Array]:
    """The coefficients, and K @ coef."""
    xp = namespace(gram, signs)
    zero, none = xp.zeros(signs.shape), xp.zeros(len(signs), np.int32)
    burst = 2**30 if xp is jnp else int(allowance() / (len(signs) * len(gram) * (3 + 0.5 * gram.features))) + 1

    def advance(state: Any) -> Any:
        return fetch(_learn(gram, signs, state, offset, passes, burst))

    return loop(lambda state: (state[3] < passes).any(), advance, (zero, zero, none, none))[:2]


@jax.jit
def _learn(gram: Gram, signs: Array, state: Any, offset: Array, passes: Array, burst: Array) -> Any:
    """Keep every row's value current, and jump from one mistake to the next."""
    size = len(gram)

    def one(signs: Array, state: Any) -> Any:
        def correct(carry: Any) -> Any:
            (coef, pull, position, done), mistakes = carry
            wrong = (signs * (pull + offset * coef.sum()) <= 0) & (signs != 0)
            ahead = jnp.where(wrong, iota(size) + size * (iota(size) < position), 2 * size).min()
            row, done = ahead % size, jnp.where(wrong.any(), done + ahead // size, passes)
            sign = jnp.where(done < passes, signs[row], 0)
            column = gram.block(iota(size), row[None], jnp.float64)[:, 0]
            return (
                coef.at[row].add(sign),
                pull + sign * column,
                *(v.astype(jnp.int32) for v in (row + 1, done)),
            ), mistakes + 1

        return lax.while_loop(lambda carry: (carry[0][3] < passes) & (carry[1] < burst), correct, (state, 0))[0]

    return over_problems(one, signs, state)
