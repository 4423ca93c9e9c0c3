"""What the pictures draw, read back from the axes."""

import dataclasses
import importlib
import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.contour import ContourSet

import jaxsvm
from jaxsvm import plot

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 2))
Y = np.where(X[:, 0] + X[:, 1] ** 2 + RNG.normal(0, 0.5, 80) > 1, "yes", "no")
THREE = np.digitize(X[:, 0], [-0.5, 0.5])
LINE, TARGETS = X[:, :1], np.sin(2 * X[:, 0]) + RNG.normal(0, 0.1, 80)


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(ax):
    """The labelled artists, once the figure is known to render."""
    ax.figure.canvas.draw()
    handles, names = ax.get_legend_handles_labels()
    return dict(zip(names, handles, strict=True))


def contours(ax, filled=False):
    return [c for c in ax.collections if isinstance(c, ContourSet) and c.filled == filled]


def curves(ax):
    """The points of each contour line, by level."""
    return {level: path.vertices for c in contours(ax) for level, path in zip(c.levels, c.get_paths(), strict=True)}


def test_boundary_draws_the_levels_and_the_rows():
    model = jaxsvm.fit(X, Y)
    ax = plot.boundary(model, X, Y)
    assert set(curves(ax)) == {-1, 0, 1}
    for level, points in curves(ax).items():
        np.testing.assert_allclose(model.decision_function(points), level, atol=5e-3)
    for name in ("no", "yes"):
        np.testing.assert_allclose(drawn(ax)[name].get_offsets(), X[name == Y])


def test_boundary_tells_free_from_bounded_as_the_multipliers_do():
    model = jaxsvm.fit(X, Y, C=2.0)
    artists, bounded = drawn(plot.boundary(model, X, Y)), model.alpha > 2 - 1e-6
    assert 0 < bounded.sum() < len(bounded)
    np.testing.assert_allclose(artists["free support vector"].get_offsets(), model.support_vectors[~bounded])
    np.testing.assert_allclose(artists["bounded support vector"].get_offsets(), model.support_vectors[bounded])


def test_a_hard_margin_has_no_bounded_vectors_and_a_perceptron_no_margin():
    y = X[:, 0] + np.sign(X[:, 0]) > 0
    hard = drawn(plot.boundary(jaxsvm.fit(X, y, C=np.inf), X, y))
    assert "free support vector" in hard and "bounded support vector" not in hard
    ax = plot.boundary(jaxsvm.perceptron(X, y), X, y)
    assert set(curves(ax)) == {0} and "row with an update" in drawn(ax)


def test_a_traced_fit_marks_its_support_vectors_only():
    model = jax.jit(lambda C: jaxsvm.fit(X, Y == "yes", C=C))(2.0)
    artists = drawn(plot.boundary(model, X, Y == "yes"))
    marked = sum(len(artists[f"{kind} support vector"].get_offsets()) for kind in ("free", "bounded"))
    assert marked == np.count_nonzero(model.dual_coef) < len(X)
    with pytest.raises(ValueError, match="no rounds"):
        plot.convergence(model)


def test_frames_name_the_axes_and_sparse_rows_are_drawn():
    frame = pd.DataFrame(X, columns=["width", "height"])
    ax = plot.boundary(jaxsvm.fit(frame, Y), frame, pd.Series(Y))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width", "height")
    sparse = scipy.sparse.csr_array(X)
    assert "free support vector" in drawn(plot.boundary(jaxsvm.fit(sparse, Y), sparse, Y))


def test_regions_have_the_colour_of_the_class_predicted_there():
    model = jaxsvm.fit(X, THREE)
    ax = plot.regions(model, X, THREE)
    clear = abs(abs(X[:, 0]) - 0.5) > 0.25
    for code, region in zip(range(3), contours(ax, filled=True), strict=True):
        inside = region.get_paths()[0].contains_points(X[clear])
        np.testing.assert_array_equal(inside, model.predict(X[clear]) == code)
        np.testing.assert_allclose(region.get_facecolor()[0, :3], drawn(ax)[str(code)].get_facecolor()[0, :3])


@pytest.mark.parametrize("machine", [jaxsvm.enclosing_ball, jaxsvm.one_class])
def test_outline_marks_the_rows_outside(machine):
    model = machine(X, nu=0.2)
    ax, outside = plot.outline(model, X), ~model.contains(X)
    np.testing.assert_allclose(drawn(ax)[f"outside ({outside.sum()})"].get_offsets(), X[outside])
    np.testing.assert_allclose(model.decision_function(curves(ax)[0]), 0, atol=5e-3)


def test_tube_has_the_models_width_and_support():
    model = jaxsvm.regress(LINE, TARGETS, epsilon=0.15)
    artists = drawn(plot.tube(model, LINE, TARGETS))
    across, curve = artists["f(x)"].get_data()
    np.testing.assert_allclose(curve, model.predict(across[:, None]))
    edge = artists["tube, ±0.15"].get_paths()[0].vertices
    np.testing.assert_allclose(abs(edge[:, 1] - model.predict(edge[:, :1])), 0.15, atol=1e-5)
    np.testing.assert_allclose(artists["support vector"].get_offsets()[:, 1], TARGETS[model.support])
    assert "support vector" not in drawn(plot.tube(model, LINE[::-1], TARGETS[::-1]))
    assert list(drawn(plot.tube(jaxsvm.ridge(LINE, TARGETS), LINE, TARGETS))) == ["row", "f(x)"]


def sweep_of(**grid):
    scores = RNG.uniform(size=(*map(len, grid.values()), 2))
    best = np.unravel_index(scores.mean(-1).argmax(), scores.shape[:-1])
    return jaxsvm.SweepResult(grid, scores, np.zeros(scores.shape, int), "accuracy", best, np.zeros(0))


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_heatmap_frames_the_best_cell(axes):
    grid = dict(list({"C": [1, 10, 100], "gamma": [0.1, 1.0], "p": [2, 3, 4, 5]}.items())[:axes])
    result = sweep_of(**grid)
    ax = plot.heatmap(result)
    across, up = np.round(ax.patches[0].get_center()).astype(int)
    assert ax.images[0].get_array()[up, across] == result.best_score
    assert [text.get_text() for text in ax.get_xticklabels()] == ["1", "10", "100"]
    assert ax.images[0].get_array().shape == (1 if axes == 1 else 2, 3)


def test_heatmap_marks_fits_without_proof():
    result = sweep_of(nu=[0.1, 0.9])
    result = dataclasses.replace(result, best_index=(0,))
    result.scores[1], result.status[1] = np.nan, jaxsvm.Status.INFEASIBLE
    ax = plot.heatmap(result)
    assert [text.get_text() for text in ax.texts] == [f"{result.best_score:.3f}", "none*"]
    assert "did not converge" in ax.get_title()


def test_convergence_draws_the_history():
    model = jaxsvm.fit(X, Y)
    artists = drawn(plot.convergence(model))
    np.testing.assert_allclose(artists["descent"].get_ydata(), model.report.history)
    np.testing.assert_allclose(artists["final check: converged"].get_ydata(), model.report.violation)


def test_each_picture_uses_the_axes_it_is_given():
    classifier, pictures = jaxsvm.fit(X, Y), {}
    pictures[plot.boundary] = pictures[plot.regions] = classifier, X, Y
    pictures[plot.outline] = jaxsvm.one_class(X), X
    pictures[plot.tube] = jaxsvm.regress(LINE, TARGETS), LINE, TARGETS
    pictures[plot.heatmap], pictures[plot.convergence] = (sweep_of(C=[1, 2], p=[2, 3]),), (classifier,)
    assert sorted(picture.__name__ for picture in pictures) == plot.__all__
    for (picture, arguments), ax in zip(pictures.items(), plt.subplots(1, 6)[1], strict=True):
        assert picture(*arguments, ax=ax) is ax
        assert ax.get_xlabel() and ax.get_ylabel()
    assert len(plt.get_fignums()) == 1


def test_mistakes_say_what_to_do():
    model = jaxsvm.fit(X, Y)
    with pytest.raises(ValueError, match=r"plot\.regions"):
        plot.boundary(jaxsvm.fit(X, THREE), X, THREE)
    with pytest.raises(ValueError, match="2 feature"):
        plot.boundary(jaxsvm.fit(LINE, Y), LINE, Y)
    with pytest.raises(ValueError, match="not among"):
        plot.regions(model, X, THREE)
    with pytest.raises(ValueError, match="precomputed"):
        plot.boundary(jaxsvm.fit(X @ X.T, Y, kernel="precomputed"), X, Y)
    with pytest.raises(TypeError, match="OneClass"):
        plot.outline(model, X)


def test_a_missing_matplotlib_gives_the_install_command(monkeypatch):
    class Hidden:
        @staticmethod
        def find_spec(name, *_):
            if name == "matplotlib":
                raise ModuleNotFoundError(name=name)

    for name in ("matplotlib", "jaxsvm.plot"):
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "meta_path", [Hidden, *sys.meta_path])
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        importlib.import_module("jaxsvm.plot")
