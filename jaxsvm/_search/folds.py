"""Cross-validation folds, and telling classification from regression."""

from typing import Any, NamedTuple

import numpy as np

from jaxsvm._inputs.checks import on_host, one_of, one_per_row, whole_number


class Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray

    def weights(self, weights: np.ndarray) -> np.ndarray:
        """The training weights: 0 for a held-out row, and more for a row that is listed again."""
        return weights * np.bincount(self.train, minlength=len(weights))


def is_regression(task: str, y: Any, hinted: bool) -> bool:
    if one_of("task", task, ("auto", "classify", "regress")) != "auto":
        return task == "regress"
    y = on_host(y)
    if hinted or y.dtype.kind not in "iuf":
        return hinted
    distinct = np.unique(y[np.isfinite(y)])
    # Classes of under four rows could hardly be cross-validated; such whole numbers are counts or prices.
    return bool((distinct % 1).any()) or len(distinct) > max(20, y.size / 4)


def make_folds(cv: Any, X: Any, y: Any, codes: np.ndarray | None, groups: Any, seed: int, rows: int) -> list[Fold]:
    """From a count, a scikit-learn splitter, or (train, test) pairs of indices."""
    if hasattr(cv, "split") and not isinstance(cv, str):
        cv = cv.split(X, y, groups)
    elif not np.iterable(cv) or isinstance(cv, str):
        count = whole_number("cv", cv, 2)
        groups = None if groups is None else one_per_row("groups", on_host(groups), rows)
        fold_of = _deal_rows(count, rows, codes, seed) if groups is None else _deal_groups(count, groups, seed)
        if len(np.unique(fold_of)) < count:
            raise ValueError(f"cv={count} needs at least that many {'rows' if groups is None else 'groups'}.")
        cv = [(fold_of != number, fold_of == number) for number in range(count)]
    try:
        folds = [Fold(np.arange(rows)[np.asarray(train)], np.arange(rows)[np.asarray(test)]) for train, test in cv]
    except IndexError as error:
        raise ValueError(f"cv must give (train, test) indices into the {rows} rows: {error}") from None
    if not folds or not all(len(fold.train) and len(fold.test) for fold in folds):
        raise ValueError("cv gave no folds, or a fold without training or test rows.")
    return folds


def _deal_rows(count: int, rows: int, codes: np.ndarray | None, seed: int) -> np.ndarray:
    """Shuffle, line the classes up, and deal the rows out in turn: each class is spread evenly."""
    order = np.random.default_rng(seed).permutation(rows)
    if codes is not None:
        order = order[np.argsort(codes[order], kind="stable")]
    return np.argsort(order) % count


def _deal_groups(count: int, groups: np.ndarray, seed: int) -> np.ndarray:
    """Whole groups, the largest first, each to the fold that has the fewest rows."""
    _, member, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    fold_of, filled = np.zeros(len(sizes), int), np.zeros(count)
    for group in order[np.argsort(-sizes[order], kind="stable")]:
        fold_of[group] = filled.argmin()
        filled[fold_of[group]] += sizes[group]
    return fold_of[member]
