"""Scores of held-out rows. Higher is better."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxsvm._inputs.checks import one_of
from jaxsvm._models.regressor import r_squared


class HeldOut(NamedTuple):
    truth: np.ndarray  # class codes, or targets
    values: np.ndarray  # of `decision_function`
    predicted: np.ndarray  # as `truth`
    weights: np.ndarray


def _accuracy(held: HeldOut) -> float:
    return float(np.average(held.truth == held.predicted, weights=held.weights))


def _balanced_accuracy(held: HeldOut) -> float:
    totals = np.bincount(held.truth, held.weights)
    right = np.bincount(held.truth, held.weights * (held.truth == held.predicted))
    return float((right[totals > 0] / totals[totals > 0]).mean())


def _ranking(area: Callable[[np.ndarray, np.ndarray], float]) -> Callable[[HeldOut], float]:
    """A score of the weights of hits and misses at each distinct value, best first; the mean over many classes."""

    def of_class(values: np.ndarray, hits: np.ndarray, weights: np.ndarray) -> float:
        level = np.unique(-values[weights > 0], return_inverse=True)[1]
        hit, missed = (np.bincount(level, (weights * mask)[weights > 0]) for mask in (hits, ~hits))
        return area(hit, missed) if hit.any() and missed.any() else np.nan

    def score(held: HeldOut) -> float:
        if held.values.ndim == 1:
            return of_class(held.values, held.truth == 1, held.weights)
        return float(
            np.mean([of_class(held.values[:, c], held.truth == c, held.weights) for c in np.unique(held.truth)])
        )

    return score


def _roc_area(hit: np.ndarray, missed: np.ndarray) -> float:
    return float(missed @ (hit.cumsum() - hit / 2) / (hit.sum() * missed.sum()))


def _precision_area(hit: np.ndarray, missed: np.ndarray) -> float:
    return float(hit @ (hit.cumsum() / (hit + missed).cumsum()) / hit.sum())


CLASS_SCORES = {
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "roc_auc": _ranking(_roc_area),
    "average_precision": _ranking(_precision_area),
}
REGRESSION_SCORES = {"r2": lambda held: float(r_squared(held.truth, held.predicted, held.weights))}


def scorer(scoring: Any, response: str, labels: np.ndarray | None) -> tuple[str, Callable[[HeldOut], float]]:
    """The score's name and function. `labels` are the classes; None for a regression."""
    wants_values = one_of("response", response, ("predict", "decision_function")) != "predict"
    if callable(scoring):

        def decode(codes: np.ndarray) -> np.ndarray:
            return codes if labels is None else labels[codes]

        def score(held: HeldOut) -> float:
            return float(scoring(decode(held.truth), held.values if wants_values else decode(held.predicted)))

        return getattr(scoring, "__name__", "score"), score
    named: Any = REGRESSION_SCORES if labels is None else CLASS_SCORES
    name = next(iter(named)) if scoring is None else one_of("scoring for this task", scoring, tuple(named))
    return name, named[name]
