"""A grid of settings under cross-validation, solved in batches that share their kernel values."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxsvm._core.arrays import is_traced
from jaxsvm._inputs.checks import Checks, on_host
from jaxsvm._inputs.labels import read_labels
from jaxsvm._inputs.rows import is_sparse
from jaxsvm._machines.classification import fit
from jaxsvm._machines.regression import regress
from jaxsvm._search.folds import Fold, is_regression, make_folds
from jaxsvm._search.grid import Grid
from jaxsvm._search.paths import Study, follow_paths
from jaxsvm._search.result import Preprocessed, SweepResult
from jaxsvm._search.scoring import HeldOut, scorer
from jaxsvm._solver.report import Status, warn
from jaxsvm._solver.watch import Watch
from jaxsvm.kernels import Precomputed


def sweep(
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    groups: Any = None,
    seed: int = 0,
    scoring: Any = None,
    response: str = "predict",
    preprocess: Any = None,
    task: str = "auto",
    refit: bool = True,
    sample_weight: Any = None,
    progress: bool | None = None,
    **settings: Any,
) -> SweepResult:
    """Cross-validate every combination of settings, and refit the best. Each entry is the exact fit at `tol`.

    The fits are spread over this process's devices, unless `jax.default_device` names one.

    Args:
        X, y: as in `fit` or `regress`.
        cv: a number of folds (stratified for classes, shuffled by `seed`), a scikit-learn splitter, or
            (train, test) pairs of indices.
        groups: a group for each row; no group is split between training and test rows.
        seed: for the shuffle.
        scoring: "accuracy" (the default), "balanced_accuracy", "roc_auc" or "average_precision"; "r2" for
            regression; or a function `(y_true, y_predicted)` for which higher is better.
        response: "decision_function" hands a scoring function the decision values instead.
        preprocess: fitted on each fold's training rows: a scikit-learn transformer, or a function `(X, y)` that
            returns the transformation.
        task: "classify" or "regress". By default, `epsilon`, "r2" or targets that are fractional or mostly
            distinct mean regression.
        refit: whether to fit `best_model` on all rows.
        sample_weight: weighs the rows in the fits and in the named scores.
        progress: as in `fit`.
        settings: the keywords of `fit` or `regress`. A list for `C`, `gamma`, `p`, `coef0`, `nu`, `epsilon`,
            `class_weight` or `kernel` is swept.

    >>> rows = np.random.default_rng(0).normal(size=(200, 2))
    >>> result = jaxsvm.sweep(rows, rows[:, 0] * rows[:, 1] > 0, C=[0.01, 10], gamma=[0.001, 1])
    >>> result.best_params
    {'C': 10, 'gamma': 1}
    """
    if is_traced(X, y, sample_weight):
        raise ValueError("sweep runs outside JAX's transformations; inside them, use jax.vmap over fit.")
    X = X if hasattr(X, "shape") and not isinstance(X, jax.Array) else on_host(X)
    X, count, checks = X.tocsr() if is_sparse(X) else X, X.shape[0] if X.shape else 0, Checks()
    regression = is_regression(task, y, "epsilon" in settings or (isinstance(scoring, str) and scoring == "r2"))
    machine: Callable[..., Any] = regress if regression else fit
    grid = Grid.read(settings, machine)
    labels = None if regression else read_labels(y, grid.fixed["classes"], count, checks)
    truth = checks.per_row("y", y, count) if labels is None else labels[1]
    name, score = scorer(scoring, response, None if labels is None else labels[0].values)
    weights = checks.weights(sample_weight, count)
    folds = make_folds(cv, X, y, None if regression else truth, groups, seed, count)
    grid.check_size(len(folds))
    if preprocess is not None and any(
        k == "precomputed" or isinstance(k, Precomputed) for k in grid.values_of("kernel")
    ):
        raise ValueError("preprocess cannot be used with a precomputed kernel.")
    rows = [X] if preprocess is None else [_fit_transform(preprocess, X, y, fold.train)(X) for fold in folds]
    study = Study(rows, weights, truth, labels, folds)

    scores = np.full((*grid.shape, len(folds)), np.nan)
    status = np.zeros(scores.shape, np.int32)
    best: tuple[Any, ...] = ()
    with Watch(progress, scores.size, "sweep") as watch, contextlib.closing(follow_paths(study, grid, watch)) as fits:
        for index, outcomes in fits:
            status[index] = [outcome.status for outcome in outcomes]
            for number, (fold, outcome) in enumerate(zip(folds, outcomes, strict=True)):
                if outcome.values is not None and weights[fold.test].any():
                    held = HeldOut(truth[fold.test], outcome.values, outcome.predicted, weights[fold.test])
                    scores[(*index, number)] = score(held)
            rank = (-scores[index].mean(), index)
            if not np.isnan(rank[0]) and (not best or rank < best[0]):
                best = rank, [outcome.values for outcome in outcomes]
    if not best:
        cause = Status(int(status.max())).name if status.any() else f"a fold's test rows do not define {name}"
        raise ValueError(
            f"No setting has a score in every fold ({cause}). Check the classes in each fold, and nu or C."
        )
    if status.any():
        warn(
            f"{np.count_nonzero(status)} of {status.size} fits did not converge or have no solution; see result.status."
        )

    result = SweepResult(grid.swept, scores, status, name, best[0][1], _out_of_fold(folds, best[1], count))
    if not refit:
        return result
    transform = None if preprocess is None else _fit_transform(preprocess, X, y, np.arange(count))
    keywords = grid.at(result.best_index) | {"sample_weight": sample_weight, "progress": progress}
    model = machine(transform(X) if transform else X, y, **keywords)
    return dataclasses.replace(result, best_model=Preprocessed(transform, model) if transform else model)


def _fit_transform(preprocess: Any, X: Any, y: Any, rows: np.ndarray) -> Callable[[Any], Any]:
    seen = getattr(X, "iloc", X)[rows], on_host(y)[rows]
    transform = copy.deepcopy(preprocess).fit(*seen).transform if hasattr(preprocess, "fit") else preprocess(*seen)
    if not callable(transform):
        raise ValueError("preprocess must be a transformer, or a function (X, y) that returns the transformation.")
    return transform


def _out_of_fold(folds: list[Fold], values: list[np.ndarray], count: int) -> np.ndarray:
    tested, sums = np.concatenate([fold.test for fold in folds]), np.zeros((count, *values[0].shape[1:]))
    np.add.at(sums, tested, np.concatenate(values))
    times = np.bincount(tested, minlength=count)
    return (sums.T / np.where(times > 0, times, np.nan)).T
