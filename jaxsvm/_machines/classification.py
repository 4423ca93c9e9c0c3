"""Support vector classifiers: soft, hard and ν margins, for two classes or many."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, bucket, is_traced, namespace
from jaxsvm._core.precision import Wide
from jaxsvm._inputs.checks import Unsolvable, one_of, switch
from jaxsvm._inputs.kernel import named_kernel
from jaxsvm._inputs.labels import Classes, class_totals, read_labels, weigh_classes
from jaxsvm._machines.training import BYTES_PER_COLUMN_ENTRY, Options, Posed, Training, starting_point, train
from jaxsvm._models.classifier import Classifier
from jaxsvm._models.pairs import pair_table, pairs_of
from jaxsvm._solver.problem import Form, Problem, Readout, Solution


def fit(
    X: Any,
    y: Any,
    *,
    kernel: Any = "rbf",
    C: Any = 1.0,
    p: int = 3,
    gamma: Any = "scale",
    coef0: Any = 1.0,
    offset: bool = True,
    nu: Any = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    classes: Any = None,
    tol: Any = 1e-3,
    max_iter: int | None = None,
    multiclass: str = "ovo",
    method: str = "auto",
    warm_start: Classifier | None = None,
    progress: bool | None = None,
) -> Classifier:
    """Fit a support vector classifier: minimise ½|θ|² + C Σ w max(0, 1 - y (θ·φ(x) + b)).

    It works under `jit`, `vmap` and `grad`; every number but `p` can be traced.

    Args:
        X: rows (n, features): an array, nested lists, a data frame or a SciPy sparse matrix.
        y: labels (n,) of any sortable type.
        kernel: "linear", "poly", "rbf", "laplacian", "sigmoid", "precomputed", a kernel object, or a JAX
            function `k(x, z)` of two rows.
        C: the price of slack; `inf` is the hard margin.
        p: the degree of "poly", which is (coef0 + gamma x·z)^p.
        gamma: the kernel's scale. "scale" is 1/(features · variance of X). "rbf" and "laplacian" also take one
            per feature.
        coef0: the constant in "poly" and "sigmoid".
        offset: whether the boundary has the intercept b.
        nu: in place of C, an upper bound on the share of margin errors and a lower bound on that of support vectors.
        sample_weight: w (n,). A zero weight is a dropped row.
        class_weight: "balanced", a mapping from label to weight, or one weight per class.
        classes: all labels. Traced labels need it if there are more than two.
        tol: the largest gap of a violating pair, as in LIBSVM.
        max_iter: the most solver steps for each problem.
        multiclass: "ovo" (one-vs-one) or "ovr" (one-vs-rest).
        method: "auto", or "pairs" or "gradient" to force one kind of step.
        warm_start: an earlier model of as many rows; it changes only the time taken.
        progress: whether to show a bar; by default long fits do, on a terminal or in a notebook.

    >>> X, y = [[1, 1], [-1, -1], [1, -1], [-1, 1]], ["even", "even", "odd", "odd"]
    >>> model = jaxsvm.fit(X, y, kernel="poly", p=2, gamma=1)
    >>> model.predict([[2, -3]]), model.alpha.round(3)
    (array(['odd'], dtype='<U4'), array([0.125, 0.125, 0.125, 0.125]))
    """
    weight_values = list(class_weight.values()) if isinstance(class_weight, dict) else class_weight
    settings = y, C, nu, weight_values, classes, tol, max_iter, warm_start
    training = Training.read(X, named_kernel(kernel, p, gamma, coef0), sample_weight, *settings)
    options = Options.read(training, tol, max_iter, method)
    labels = read_labels(y, classes, training.schema.count, training.checks)
    return train(
        training,
        pose_classifier(training, labels, C, nu, offset, class_weight, multiclass, warm_start),
        options,
        progress,
    )


def _read_margin(multipliers: Array, quadratic: Array) -> Readout:
    return Readout(namespace(quadratic).ones_like(quadratic), 0 - multipliers.sum(1), quadratic)


def _read_nu(multipliers: Array, quadratic: Array) -> Readout:
    """Divide by the margin ρ that the problem found, so that decision values are ±1 on it."""
    rho = (multipliers[:, 0] - multipliers[:, 1]) / 2
    factor = 1 / namespace(rho).where(rho > 0, rho, 1)
    return Readout(factor, -multipliers.mean(1) * factor, quadratic * factor * factor)


def _nu_unit(multipliers: Array, objective: Array, doubt: Array) -> Array:
    return ((multipliers[:, 0] - multipliers[:, 1]) / 2).clip(
        0, 1 - (doubt := namespace(objective).minimum(doubt, 1))
    ) + doubt


MARGIN = Form(_read_margin, stretches=True)
NU_MARGIN = Form(_read_nu, _nu_unit, needs_margin=True)


def weigh_rows(training: Training, labels: tuple[Classes, Array], class_weight: Any) -> tuple[Array, Array]:
    """Each row's weight with its class's, and which classes have any."""
    classes, codes = labels
    weights = weigh_classes(class_weight, classes, codes, training.weights, training.checks)
    present = class_totals(codes, weights, len(classes)) > 0
    message = "Only one class has rows with positive weight; a classifier needs two."
    training.checks.require(present.sum() >= 2, message, weights, Unsolvable)
    return weights, present


def signs_against_rest(codes: Array, present: Array) -> Array:
    """(problems, rows) of ±1: one problem for two classes, else one per class, and all 0 for an absent class."""
    xp, count = namespace(codes, present), len(present)
    signs = xp.where(codes == np.arange(count)[:, None], 1, -1) * present[:, None]
    return signs[1:] if count == 2 else signs


def pose_classifier(
    training: Training,
    labels: tuple[Classes, Array],
    C: Any = 1.0,
    nu: Any = None,
    offset: bool = True,
    class_weight: Any = None,
    multiclass: str = "ovo",
    warm_start: Classifier | None = None,
) -> Posed[Classifier]:
    (classes, codes), checks, offset = labels, training.checks, switch("offset", offset)
    if nu is not None and not offset:
        raise ValueError("nu needs offset=True; without an offset, use C.")
    if nu is not None and (is_traced(C) or np.any(C != 1)):
        raise ValueError("Give C or nu, not both: each sets the same trade-off.")
    C, nu = checks.number("C", C, 0, math.inf, "(]"), None if nu is None else checks.number("nu", nu, 0, 1, "(]")
    weights, present = weigh_rows(training, labels, class_weight)
    by_pairs = one_of("multiclass", multiclass, ("ovo", "ovr")) == "ovo" and len(classes) > 2
    columns = len(classes) - (by_pairs or len(classes) == 2)
    if len(classes) > 2:
        training.require_room_for(len(classes), "classes")
    warm = training.warm_coef(warm_start, Classifier, columns)
    if nu is not None and not is_traced(nu, weights, codes):
        _check_nu(nu, class_totals(codes, weights, len(classes)), by_pairs)

    def margin_problem(signs: Array, weights: Array, rows: Array = None) -> Problem:
        xp = namespace(signs, weights, C, nu)
        signs, weights = signs[:, None], (abs(signs) * weights)[:, None]
        if nu is None:  # the product inf × 0 would put NaN into derivatives
            bound = xp.where(xp.isinf(C) & (weights > 0), xp.inf, xp.where(xp.isinf(C), 0, C) * weights)
            total = np.zeros((len(signs), int(offset)))
        else:
            bound, total = weights, nu * weights.sum(2) / 2 * np.array([1, -1], np.float32)
        lower, upper = xp.where(signs < 0, -bound, 0), xp.where(signs > 0, bound, 0)
        if nu is None:
            return training.problem(MARGIN, -signs, lower, upper, total, rows=rows)
        return training.problem(NU_MARGIN, 0, lower, upper, total, group=signs < 0, rows=rows)

    def model(solutions: list[Solution], norms: Array, expansion: Any = None) -> Classifier:
        return Classifier(*training.fitted(solutions, expansion), classes, present, norms)

    if not by_pairs:
        problem = margin_problem(signs_against_rest(codes, present), weights)
        return Posed(
            [problem], [starting_point(problem, warm.T)], lambda solutions: model(solutions, solutions[0].size)
        )
    pose = _pairs_on_all_rows if training.traced or training.gram.shards.mesh else _pairs_on_own_rows
    return pose(training, codes, weights, present, warm, margin_problem, model)


def _check_nu(nu: Array, totals: np.ndarray, by_pairs: bool) -> None:
    totals = totals[totals > 0]
    largest = 2 * totals.min() / (totals.min() + totals.max() if by_pairs else totals.sum())
    if nu > largest * (1 + 1e-12):
        digits = 10.0 ** (3 - math.floor(math.log10(largest)))
        raise Unsolvable(
            f"nu={nu:g} is infeasible: it is too large for the smallest class. The largest nu that works is "
            f"{math.floor(largest * digits + 1e-9) / digits:g}."
        )


def _pairs_on_all_rows(
    training: Training, codes: Array, weights: Array, present: Array, warm: Array, margin_problem: Any, model: Any
) -> Posed[Classifier]:
    """For traced labels and sharded rows: each pair spans all rows, the other classes' without weight."""
    xp, (earlier, later) = jnp if training.traced else np, pairs_of(len(present))
    training.require_room_for(len(earlier), "pairs of classes")
    codes, rows = xp.asarray(codes), np.arange(len(codes))
    signs = (codes == earlier[:, None]).astype(np.int8) - (codes == later[:, None]).astype(np.int8)
    problem = margin_problem(signs * (present[earlier] & present[later])[:, None], weights)
    slots = xp.where(signs > 0, later[:, None] - 1, earlier[:, None])

    def finish(solutions: list[Solution]) -> Classifier:
        [solution] = solutions
        coef = solution.coef.map(lambda v: v[xp.asarray(pair_table(len(present)))[codes], rows[:, None]])
        return model(
            solutions, solution.size, training.expansion(coef, solution.intercept, solution.precise.any(), codes)
        )

    return Posed([problem], [starting_point(problem, xp.asarray(warm)[rows, slots])], finish)


def _pairs_on_own_rows(
    training: Training, codes: Array, weights: Array, present: Array, warm: Array, margin_problem: Any, model: Any
) -> Posed[Classifier]:
    """Each pair lists its own rows, and pairs of like size are batched, so none pays for the largest."""
    count, used = len(present), np.flatnonzero(weights if training.listed is None else training.listed)
    device.require_room(
        BYTES_PER_COLUMN_ENTRY * 2 * max(len(used), 56 * count) * count, f"A fit of {count} classes, one-vs-one,"
    )
    by_class = used[np.argsort(codes[used], kind="stable")]
    sizes = np.bincount(codes[used], minlength=count)
    firsts, (earlier, later) = np.cumsum(sizes) - sizes, pairs_of(count)
    pairs = np.flatnonzero(present[earlier] & present[later])
    distinct, inverse = np.unique(sizes[earlier[pairs]] + sizes[later[pairs]], return_inverse=True)
    padded = np.array([bucket(int(size)) for size in distinct])[inverse]

    problems, starts, layouts = [], [], []
    for size in np.unique(padded)[::-1]:
        batch = pairs[padded == size]
        a, b, place = earlier[batch, None], later[batch, None], np.arange(size)
        signs = np.where(place < sizes[a], 1, np.where(place < sizes[a] + sizes[b], -1, 0)).astype(np.int8)
        rows = by_class[
            np.where(signs > 0, firsts[a] + place, np.where(signs < 0, firsts[b] + place - sizes[a], firsts[a]))
        ]
        slots = np.where(signs > 0, b - 1, a)
        problems.append(margin_problem(signs, weights[rows], rows))
        starts.append(starting_point(problems[-1], warm[rows, slots]))
        layouts.append((batch, rows, slots))

    def finish(solutions: list[Solution]) -> Classifier:
        coef, (intercept, norms) = np.zeros(warm.shape), np.zeros((2, len(earlier)))
        for (batch, rows, slots), solution in zip(layouts, solutions, strict=True):
            nonzero = solution.coef.value != 0
            coef[rows[nonzero], slots[nonzero]] = solution.coef.value[nonzero]
            intercept[batch], norms[batch] = solution.intercept.value, solution.size
        precise = np.any([solution.precise.any() for solution in solutions])
        return model(solutions, norms, training.expansion(Wide(coef), Wide.of(intercept), precise, codes))

    return Posed(problems, starts, finish)
