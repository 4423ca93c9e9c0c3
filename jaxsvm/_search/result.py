"""What a sweep returns."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsvm._core.arrays import Array
from jaxsvm._solver.report import Status

MOST_PRINTED = 60


@dataclasses.dataclass(frozen=True)
class Preprocessed:
    """A model behind its fitted preprocessing: `best_model` of a sweep with `preprocess=`. It takes raw rows.

    >>> X, y = np.arange(12.0)[:, None], np.arange(12) > 5
    >>> best = jaxsvm.sweep(X, y, C=[1, 10], cv=2, preprocess=lambda X, y: np.sqrt).best_model
    >>> best.predict([[11.0]]), best.model.predict(best.transform([[11.0]]))
    (array([ True]), array([ True]))
    """

    transform: Callable[[Any], Any]
    model: Any

    @property
    def transformer(self) -> Any:
        """The fitted transformer, if `preprocess` was one; else None."""
        return getattr(self.transform, "__self__", None)

    def predict(self, X: Any) -> Array:
        """`model.predict` of the transformed rows."""
        return self.model.predict(self.transform(X))

    def decision_function(self, X: Any) -> Array:
        """`model.decision_function` of the transformed rows."""
        return self.model.decision_function(self.transform(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Array:
        """`model.score` of the transformed rows."""
        return self.model.score(self.transform(X), y, sample_weight)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SweepResult:
    """The held-out scores of every setting. It prints as a table, best first.

    Attributes:
        grid: the values of each swept setting, in the order passed.
        scores: an axis per swept setting, then the folds. NaN where a fit has no solution.
        status: each fit's `Status`, in the shape of `scores`.
        scoring: the score's name.
        best_index: the position in the grid of the highest mean score; the first, among equals.
        out_of_fold: the best setting's held-out decision values, one entry per row. They are averaged over
            repeated tests, and NaN for a row that no fold tested.
        best_model: the best setting, refitted on all rows; None with `refit=False`.

    >>> X, y = np.arange(12.0)[:, None], np.arange(12) > 5
    >>> result = jaxsvm.sweep(X, y, C=[1, 10, 100], gamma=[0.01, 0.1], cv=2)
    >>> result.scores.shape, bool(result.converged.all()), list(result.best_params)
    ((3, 2, 2), True, ['C', 'gamma'])
    """

    grid: dict[str, list[Any]]
    scores: np.ndarray
    status: np.ndarray
    scoring: str
    best_index: tuple[int, ...]
    out_of_fold: np.ndarray
    best_model: Any = None

    @property
    def mean_scores(self) -> np.ndarray:
        """`scores` averaged over the folds."""
        return self.scores.mean(-1)

    @property
    def converged(self) -> np.ndarray:
        """Whether each fit proved its optimality, in the shape of `scores`."""
        return self.status == Status.CONVERGED

    @property
    def best_score(self) -> float:
        """The highest mean score."""
        return float(self.mean_scores[self.best_index])

    @property
    def best_params(self) -> dict[str, Any]:
        """The swept settings at `best_index`."""
        return self._params(self.best_index)

    def _params(self, index: tuple[int, ...]) -> dict[str, Any]:
        return {name: values[i] for (name, values), i in zip(self.grid.items(), index, strict=True)}

    def to_dict(self) -> dict[str, list[Any]]:
        """Columns with a row per setting: the settings, mean, std, converged and each fold's score."""
        settings = [self._params(index) for index in np.ndindex(self.scores.shape[:-1])]
        scores = self.scores.reshape(len(settings), -1)
        return {
            **{name: [setting[name] for setting in settings] for name in self.grid},
            "mean": scores.mean(1).tolist(),
            "std": scores.std(1).tolist(),
            "converged": self.converged.all(-1).ravel().tolist(),
            **{f"fold_{number}": column.tolist() for number, column in enumerate(scores.T)},
        }

    def to_frame(self) -> Any:
        """`to_dict` as a pandas data frame."""
        try:
            import pandas
        except ImportError as error:
            raise ImportError("to_frame needs pandas: pip install pandas. to_dict needs nothing.") from error
        return pandas.DataFrame(self.to_dict())

    def __repr__(self) -> str:
        columns, worst = self.to_dict(), self.status.max(-1).ravel()
        order = np.argsort(-np.array(columns["mean"]), kind="stable")
        lines = [[*self.grid, self.scoring, "std", ""]]
        for row in order[:MOST_PRINTED]:
            mark = f"not converged: {Status(worst[row]).name}" if worst[row] else "best" if row == order[0] else ""
            scores = (f"{columns[name][row]:.4f}" for name in ("mean", "std"))
            lines.append([*(label(columns[name][row]) for name in self.grid), *scores, mark])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)][:-1] + [0]
        text = ["  ".join(map(str.rjust, line, widths)).rstrip() for line in lines]
        return "\n".join(text + [f"… and {len(order) - MOST_PRINTED} more"] * (len(order) > MOST_PRINTED))


def label(value: Any) -> str:
    """A setting's value, briefly."""
    return f"{value:.4g}" if isinstance(value, float | np.floating) else " ".join(str(value).split())
