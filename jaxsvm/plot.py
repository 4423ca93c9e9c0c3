"""Pictures of models, sweeps and fits. Each function draws on `ax`, or on a new figure, and returns the axes.

>>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["even", "even", "odd", "odd"]
>>> ax = jaxsvm.plot.boundary(jaxsvm.fit(X, y, C=10), X, y)
>>> ax.figure.savefig("boundary.png")
"""

from typing import Any

import numpy as np

from jaxsvm._inputs.checks import Checks, on_host, one_per_row
from jaxsvm._inputs.rows import is_sparse
from jaxsvm._models.base import Model
from jaxsvm._models.classifier import Classifier
from jaxsvm._models.detector import OneClass
from jaxsvm._models.regressor import Regressor
from jaxsvm._search.result import SweepResult, label
from jaxsvm.kernels import Precomputed

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.patches import Rectangle
    from matplotlib.ticker import MaxNLocator
except ModuleNotFoundError as error:
    if error.name != "matplotlib":
        raise
    raise ImportError('jaxsvm.plot needs matplotlib. In a clone of jaxsvm, run: pip install ".[plot]"') from error

__all__ = ["boundary", "convergence", "heatmap", "outline", "regions", "tube"]

# Okabe and Ito's colour-blind safe palette. Shapes repeat the distinction; the two cycles give 56 pairs.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
_SHAPES = "o^sDvP*X"
_INK, _ALARM = "#222222", "#D55E00"
_TINT = 0.13
_RESOLUTION = 200
_MOST_IN_LEGEND = 15
_MOST_NUMBERED = 12  # cells on a side of a heat map


def boundary(model: Classifier, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The boundary f = 0 and the margins f = ±1 of a two-class model, over the rows X (n, 2) with labels y (n,).

    Rings mark the free support vectors, which lie on the margin (y f = 1). Squares mark the bounded ones, which
    lie inside it or beyond (y f < 1). A perceptron has no margin; its rings mark the rows that it got wrong on the way.

    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["even", "even", "odd", "odd"]
    >>> jaxsvm.plot.boundary(jaxsvm.fit(X, y, C=10), X, y).get_xlabel()
    'feature 0'
    """
    rows = _rows(model, Classifier, X, 2)
    if model.multiclass:
        raise ValueError(f"boundary draws two classes, and this model has {len(model.classes)}. Use plot.regions.")
    ax, across, up, points = _plane(model, rows, ax)
    values = model.decision_function(points).reshape(across.shape)
    ax.contourf(across, up, values, [-np.inf, 0, np.inf], colors=_COLOURS[:2], alpha=_TINT)
    _scatter_classes(ax, model, rows, y)
    _contour(ax, across, up, values, [0], "boundary, f = 0")

    vectors, coef = _support(model)
    if np.isnan(model.report.objective):
        _mark(ax, vectors, "o", "row with an update")
        return _legend(ax)
    _contour(ax, across, up, values, [-1, 1], "margin, f = ±1", "--", 1)
    bounded = np.sign(coef) * model.decision_function(vectors) < 1 - 2 * max(model.report.violation, 1e-3)
    _mark(ax, vectors[~bounded], "o", "free support vector")
    _mark(ax, vectors[bounded], "s", "bounded support vector", "#777777")
    return _legend(ax)


def regions(model: Classifier, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The region in which each class is predicted, over the rows X (n, 2) with labels y (n,).

    >>> X, y = [[0, 0], [1, 0], [0, 1]], ["a", "b", "c"]
    >>> jaxsvm.plot.regions(jaxsvm.fit(X, y), X, y).get_legend_handles_labels()[1]
    ['a', 'b', 'c']
    """
    rows = _rows(model, Classifier, X, 2)
    ax, across, up, points = _plane(model, rows, ax)
    codes = model.codes_of(model.decision_function(points)).reshape(across.shape)
    for code in np.unique(codes):
        region = (codes == code).astype(float)
        ax.contourf(across, up, region, [0.5, 1.5], colors=_COLOURS[code % len(_COLOURS)], alpha=1.5 * _TINT)
    _scatter_classes(ax, model, rows, y)
    return _legend(ax) if len(model.classes) <= _MOST_IN_LEGEND else ax


def outline(model: OneClass, X: Any, *, ax: Axes | None = None) -> Axes:
    """The outline f = 0 of a ball or a one-class model, over the rows X (n, 2), with those outside it marked.

    >>> X = [[1, 0], [-1, 0], [0, 1], [0, 0]]
    >>> ball = jaxsvm.enclosing_ball(X, kernel="linear")
    >>> jaxsvm.plot.outline(ball, [*X, [2, 2]]).get_legend_handles_labels()[1]
    ['inside (4)', 'outside (1)', 'outline']
    """
    rows = _rows(model, OneClass, X, 2)
    ax, across, up, points = _plane(model, rows, ax, padding=0.2)
    values, inside = model.decision_function(points).reshape(across.shape), model.contains(rows)
    ax.contourf(across, up, values, [0, np.inf], colors=_COLOURS[0], alpha=_TINT)
    _scatter(ax, rows[inside], _COLOURS[0], "o", f"inside ({inside.sum()})", len(rows))
    outliers = rows[~inside]
    ax.scatter(outliers[:, 0], outliers[:, 1], s=40, color=_ALARM, marker="x", label=f"outside ({len(outliers)})")
    _contour(ax, across, up, values, [0], "outline")
    return _legend(ax)


def tube(model: Regressor, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """A regression f with its tube f ± epsilon and its support vectors, over the rows X (n, 1) and targets y (n,).

    A ridge regression has no tube and uses every row, so only its curve is drawn.

    >>> X = np.linspace(0, 3, 30)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> jaxsvm.plot.tube(jaxsvm.regress(X, y, epsilon=0.2), X, y).get_legend_handles_labels()[1]
    ['row', 'f(x)', 'tube, ±0.2', 'support vector']
    """
    rows = _rows(model, Regressor, X, 1)
    if np.size(model.intercept) != 1:
        raise ValueError(f"tube draws one output, and this model has {np.size(model.intercept)}.")
    points = np.column_stack([rows, Checks().per_row("y", y, len(rows))])
    across = _span(rows[:, 0], 0.02)
    curve = model.predict(across[:, None]).ravel()
    ax = _axes(ax)
    _scatter(ax, points, _COLOURS[0], "o", "row", len(rows))
    ax.plot(across, curve, color=_INK, label="f(x)")
    if model.epsilon is not None:
        width = float(model.epsilon)
        band = curve - width, curve + width
        ax.fill_between(across, *band, color=_COLOURS[1], alpha=0.3, lw=0, zorder=0, label=f"tube, ±{width:.3g}")
        # The model keeps no targets, so its support vectors can be marked among its own training rows only.
        trained_on = len(rows) == model.expansion.schema.count
        if trained_on and np.allclose(rows[model.support], _dense(model.support_vectors)):
            _mark(ax, points[model.support[model.dual_coef.ravel() != 0]], "o", "support vector")
    ax.set(xlabel=_names(model, 1)[0], ylabel="target")
    return _legend(ax)


def heatmap(result: SweepResult, *, ax: Axes | None = None) -> Axes:
    """A sweep's mean scores, with the first swept setting across, the second up, and the best cell framed.

    Further settings are held at their best values. An asterisk marks a cell with a fit that did not converge.

    >>> X, y = np.arange(12.0)[:, None], np.arange(12) > 5
    >>> ax = jaxsvm.plot.heatmap(jaxsvm.sweep(X, y, C=[1, 10, 100], gamma=[0.01, 0.1], cv=2))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('C', 'gamma')
    """
    if not result.grid:
        raise ValueError("This sweep varies no setting; pass a list of values, such as C=[0.1, 1, 10].")
    held: Any = (..., *result.best_index[2:])
    scores, converged = (np.atleast_2d(v[held].T) for v in (result.mean_scores, result.converged.all(-1)))
    ax = _axes(ax)
    image = ax.imshow(scores, cmap="cividis", origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=f"mean {result.scoring}")
    ax.set_yticks([])
    for axis, name in zip((ax.xaxis, ax.yaxis), result.grid, strict=False):
        values = result.grid[name]
        ticks = range(0, len(values), -(-len(values) // _MOST_NUMBERED))
        axis.set_ticks(ticks, [label(values[i]) for i in ticks])
        axis.set_label_text(name)
    if sum(len(text.get_text()) + 2 for text in ax.get_xticklabels()) > 50:
        pyplot.setp(ax.get_xticklabels(), rotation=40, horizontalalignment="right", rotation_mode="anchor")

    for (up, across), score in np.ndenumerate(scores):
        number = "" if max(scores.shape) > _MOST_NUMBERED else "none" if np.isnan(score) else f"{score:.3f}"
        if text := number + ("" if converged[up, across] else "*"):
            colour = "white" if score < np.mean(image.get_clim()) else "black"
            ax.text(across, up, text, color=colour, ha="center", va="center", fontsize=8)
    across, up = (*result.best_index, 0)[:2]
    frame = Rectangle((across - 0.5, up - 0.5), 1, 1, fill=False, color=_ALARM, lw=3, clip_on=False, zorder=3)
    ax.add_patch(frame)
    best = ", ".join(f"{name}={label(value)}" for name, value in result.best_params.items())
    ax.set_title(f"best: {result.best_score:.4f} at {best}" + ("" if converged.all() else "\n* did not converge"))
    return ax


def convergence(model: Model, *, ax: Axes | None = None) -> Axes:
    """The KKT violation after each round of descent of an eager fit, and the final one from a fresh gradient.

    A fit of fewer than about 900 rows takes all of them in one round. Newton steps add no rounds.

    >>> jaxsvm.plot.convergence(jaxsvm.fit([[0.0], [1.0], [3.0]], [0, 1, 1])).get_xlabel()
    'round'
    """
    report = model.report
    if np.ndim(report.history) != 1 or not len(report.history):
        raise ValueError(
            "This model has no rounds to draw: ridge, the perceptron and fits under a JAX trace record none, "
            "and a fit that starts at its optimum takes none."
        )
    ax, rounds = _axes(ax), np.arange(1, len(report.history) + 1)
    violations = np.array([*report.history, report.violation], float).clip(1e-16)  # an exact 0 has no logarithm
    ax.semilogy(
        rounds, violations[:-1], color=_COLOURS[0], marker="o", ms=4 if len(rounds) < 100 else 0, label="descent"
    )
    ending = "converged" if report.converged else "not converged"
    ax.semilogy(rounds[-1], violations[-1], "*", color=_ALARM, ms=13, label=f"final check: {ending}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="round", ylabel="KKT violation, in the unit of tol")
    ax.grid(alpha=0.3)
    ax.legend()
    return ax


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _dense(X: Any) -> np.ndarray:
    return np.asarray(X.toarray() if is_sparse(X) else X, float)


def _rows(model: Any, kind: type[Model], X: Any, features: int) -> np.ndarray:
    """X as the model reads it, once it is clear that the two can be drawn."""
    if not isinstance(model, kind):
        raise TypeError(
            f"This picture needs a jaxsvm.{kind.__name__}, got {type(model).__name__}. An estimator keeps its "
            "model in `model_`, and a sweep with preprocessing in `best_model.model`."
        )
    if isinstance(model.kernel, Precomputed):
        raise ValueError("A model with a precomputed kernel has no features to draw.")
    schema = model.expansion.schema
    if schema.shape != (features,):
        raise ValueError(f"This picture needs a model of {features} feature(s); its rows have shape {schema.shape}.")
    return _dense(schema.read(X))


def _names(model: Model, features: int) -> list[str]:
    return list(model.feature_names or (f"feature {number}" for number in range(features)))


def _support(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The support vectors and their coefficients; a traced fit also holds the other rows."""
    coef = np.asarray(model.dual_coef)
    return _dense(model.support_vectors)[coef != 0], coef[coef != 0]


def _span(values: np.ndarray, padding: float) -> np.ndarray:
    room = padding * np.ptp(values) or 1
    return np.linspace(values.min() - room, values.max() + room, _RESOLUTION)


def _plane(
    model: Model, rows: np.ndarray, ax: Axes | None, padding: float = 0.08
) -> tuple[Axes, np.ndarray, np.ndarray, np.ndarray]:
    """Labelled axes around the rows, the two coordinates of a mesh over them, and the mesh as rows."""
    across, up = np.meshgrid(*(_span(column, padding) for column in rows.T))
    ax, names = _axes(ax), _names(model, 2)
    ax.set(xlabel=names[0], ylabel=names[1], xlim=(across.min(), across.max()), ylim=(up.min(), up.max()))
    return ax, across, up, np.column_stack([across.ravel(), up.ravel()])


def _contour(
    ax: Axes, across: Any, up: Any, values: Any, levels: list[float], name: str, style: Any = "-", width: float = 1.6
) -> None:
    if levels := [level for level in levels if values.min() < level < values.max()]:
        ax.contour(across, up, values, levels, colors=_INK, linestyles=style, linewidths=width)
        ax.plot([], [], color=_INK, linestyle=style, linewidth=width, label=name)  # legends skip contours


def _scatter(ax: Axes, points: np.ndarray, colour: str, shape: Any, name: str, crowd: int) -> None:
    size = float(np.clip(8000 / crowd, 3, 24))
    ax.scatter(points[:, 0], points[:, 1], s=size, color=colour, marker=shape, linewidths=0, label=name)


def _scatter_classes(ax: Axes, model: Classifier, rows: np.ndarray, y: Any) -> None:
    codes = model.labels.encode(one_per_row("y", on_host(y), len(rows)))
    if (codes < 0).any():
        raise ValueError("y has labels that are not among the model's classes.")
    for code, name in enumerate(model.classes):
        style = _COLOURS[code % len(_COLOURS)], _SHAPES[code % len(_SHAPES)]
        _scatter(ax, rows[codes == code], *style, str(name), len(rows))


def _mark(ax: Axes, points: np.ndarray, shape: Any, name: str, colour: str = _INK) -> None:
    if len(points):
        size = float(np.clip(5000 / len(points), 12, 85))
        look: dict[str, Any] = {"s": size, "linewidths": (size / 85) ** 0.5, "facecolors": "none", "edgecolors": colour}
        ax.scatter(points[:, 0], points[:, 1], marker=shape, label=name, **look)


def _legend(ax: Axes) -> Axes:
    """Below the axes, where it hides no row."""
    entries = len(ax.get_legend_handles_labels()[1])
    columns = 3 if entries > 4 else entries
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.2}
    ax.legend(ncols=columns, frameon=False, fontsize="small", columnspacing=1.2, handletextpad=0.5, **place)
    return ax
