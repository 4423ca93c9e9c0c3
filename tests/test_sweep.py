"""`sweep` against scikit-learn's grid search and metrics."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

import jaxsvm
from jaxsvm import Status
from jaxsvm._search import paths
from jaxsvm._search.folds import make_folds

pytestmark = pytest.mark.usefixtures("quick_compilation")

TOL = 1e-5
rng = np.random.default_rng(0)
X = rng.normal(size=(90, 4))
SIGNAL = X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * rng.normal(size=90)
TWO = np.where(SIGNAL > 0.4, "yes", "no")
THREE = np.array(["a", "b", "c"])[np.digitize(SIGNAL, [-0.6, 0.6])]
WEIGHTS = rng.uniform(0.3, 3, 90)
CV = KFold(3, shuffle=True, random_state=0)
FOLDS = list(CV.split(X))


def sweep(X, y, **settings):
    return jaxsvm.sweep(X, y, **{"cv": CV, "tol": TOL, "refit": False} | settings)


def search(estimator, X, y, grid, **options):
    """scikit-learn's scores, with an axis per setting in the order of `grid`, and its best settings."""
    points = [dict(zip(grid, ([v] for v in values), strict=True)) for values in itertools.product(*grid.values())]
    found = GridSearchCV(estimator, points, **{"cv": CV, "refit": False} | options).fit(X, y)
    scores = np.stack([found.cv_results_[f"split{fold}_test_score"] for fold in range(found.n_splits_)], 1)
    return scores.reshape(*map(len, grid.values()), -1), found.best_params_


def svc(**settings):
    return SVC(**{"tol": TOL, "break_ties": True, "coef0": 1} | settings)


@pytest.mark.parametrize(
    ("y", "estimator", "grid", "fixed"),
    [
        (TWO, svc(), {"gamma": [0.05, 1, "scale"], "C": [10, 0.3, 2]}, {}),
        (THREE, svc(), {"C": [1, 10], "gamma": [0.1, "scale"]}, {}),
        (TWO, svc(), {"class_weight": [None, "balanced", {"yes": 4}], "C": [0.5, 5]}, {"gamma": 0.3}),
        (TWO, svc(), {"kernel": ["linear", "rbf"], "C": [0.5, 5]}, {}),
        (TWO, svc(), {"p": [2, 3], "coef0": [0.5, 2]}, {"kernel": "poly"}),
        (TWO, NuSVC(tol=TOL), {"nu": [0.3, 0.5, 0.4], "gamma": [0.3, 1]}, {}),
        (SIGNAL, SVR(tol=TOL), {"epsilon": [0.05, 0.5], "C": [0.3, 3], "gamma": [0.2, "scale"]}, {}),
        (SIGNAL, NuSVR(tol=TOL), {"nu": [0.22, 0.61], "C": [0.3, 3]}, {}),  # a whole nu·n/2 leaves b open
    ],
    ids=["two classes", "three classes", "class weights", "kernels", "degree", "nu", "regression", "nu regression"],
)
def test_scores_and_choice_equal_grid_search(y, estimator, grid, fixed):
    result = sweep(X, y, **grid, **fixed)
    theirs = {"degree" if name == "p" else name: values for name, values in grid.items()}
    scores, best = search(estimator.set_params(**fixed), X, y, theirs)
    assert result.converged.all()
    assert_allclose(result.scores, scores, atol=1e-4)
    assert list(result.best_params) == list(grid)
    assert list(result.best_params.values()) == [best[name] for name in theirs]
    assert_allclose(result.best_score, scores.mean(-1).max(), atol=1e-4)


@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy", "roc_auc", "average_precision"])
def test_weighted_scores_equal_scikit_learns_metrics(scoring, y):
    rows = np.sign(X)  # repeated rows tie
    result = sweep(rows, y, C=[2], gamma=0.3, scoring=scoring, sample_weight=WEIGHTS)
    classes, metric = np.unique(y), getattr(metrics, f"{scoring}_score")
    for score, (train, test) in zip(result.scores[0], FOLDS, strict=True):
        theirs = svc(C=2, gamma=0.3).fit(rows[train], y[train], WEIGHTS[train])
        assert_allclose(result.out_of_fold[test], theirs.decision_function(rows[test]), atol=1e-3)
        hits = y[test] == "yes" if y is TWO else y[test, None] == classes
        pair = (y[test], theirs.predict(rows[test])) if "accuracy" in scoring else (hits, result.out_of_fold[test])
        assert_allclose(score, metric(*pair, sample_weight=WEIGHTS[test]), atol=1e-9)


def test_weighted_r2():
    result = sweep(X, SIGNAL, C=[2], sample_weight=WEIGHTS)
    expected = [metrics.r2_score(SIGNAL[t], result.out_of_fold[t], sample_weight=WEIGHTS[t]) for _, t in FOLDS]
    assert result.scoring == "r2"
    assert_allclose(result.scores[0], expected)


def test_a_function_scores_labels_or_decision_values():
    grid = {"C": [0.5, 5]}
    by_labels = sweep(X, THREE, scoring=metrics.matthews_corrcoef, **grid)
    assert_allclose(by_labels.scores, search(svc(), X, THREE, grid, scoring="matthews_corrcoef")[0])
    by_values = sweep(X, TWO, scoring=metrics.roc_auc_score, response="decision_function", **grid)
    assert_allclose(by_values.scores, search(svc(), X, TWO, grid, scoring="roc_auc")[0])


def test_out_of_fold_values_and_the_refit_belong_to_the_best_setting():
    result = sweep(X, TWO, C=[0.01, 3], gamma=[0.3, 30], refit=True)
    best = svc(**result.best_params)
    assert result.best_params == {"C": 3, "gamma": 0.3}
    assert_allclose(result.out_of_fold, cross_val_predict(best, X, TWO, cv=CV, method="decision_function"), atol=1e-3)
    assert_allclose(result.best_model.decision_function(X), best.fit(X, TWO).decision_function(X), atol=1e-3)


def test_rows_that_no_fold_tests_have_no_value():
    splits = list(ShuffleSplit(2, test_size=20, random_state=0).split(X))
    untested = np.isnan(sweep(X, TWO, C=[1], cv=splits).out_of_fold)
    assert_array_equal(np.flatnonzero(~untested), np.union1d(splits[0][1], splits[1][1]))


@pytest.mark.parametrize(
    "settings",
    [{"gamma": "scale"}, {"gamma": 0.3}, {"gamma": 0.3, "preprocess": StandardScaler()}],
    ids=["scale", "shared kernel", "preprocess"],
)
def test_held_out_rows_do_not_affect_their_fold(settings):
    test = FOLDS[0][1]
    rows, y = X.copy(), TWO.copy()
    rows[test[:15]] = 20 * rows[test[:15]] + 50
    y[test[:15]] = "yes"
    before, after = (sweep(*data, C=[2], class_weight="balanced", **settings) for data in ((X, TWO), (rows, y)))
    assert_allclose(after.out_of_fold[test[15:]], before.out_of_fold[test[15:]], atol=1e-4)


def standardise(rows, y):
    return lambda new: (new - rows.mean(0)) / rows.std(0)


@pytest.mark.parametrize("preprocess", [StandardScaler(), standardise], ids=["transformer", "function"])
def test_preprocessing_equals_a_pipeline(preprocess):
    rows, pipeline = X * [1, 100, 0.01, 5] + 7, make_pipeline(StandardScaler(), svc(gamma=0.3))
    result = sweep(rows, TWO, C=[0.5, 5], gamma=0.3, preprocess=preprocess, refit=True)
    assert_allclose(result.scores, search(pipeline, rows, TWO, {"svc__C": [0.5, 5]})[0])
    pipeline.set_params(svc__C=result.best_params["C"]).fit(rows, TWO)
    assert_allclose(result.best_model.decision_function(rows), pipeline.decision_function(rows), atol=1e-3)
    assert result.best_model.score(rows, TWO) == pipeline.score(rows, TWO)
    assert not hasattr(preprocess, "mean_")


def test_precomputed_kernel():
    K = metrics.pairwise.rbf_kernel(X, gamma=0.3)
    result = sweep(K, THREE, kernel="precomputed", C=[0.5, 5], refit=True)
    assert_allclose(result.scores, search(svc(kernel="precomputed"), K, THREE, {"C": [0.5, 5]})[0])
    assert result.best_model.predict(K[:3]).shape == (3,)


def test_sparse_rows():
    rows = scipy.sparse.hstack([X, scipy.sparse.random(90, 5000, 0.001, random_state=0)], "coo")
    grid = {"C": [0.5, 5], "gamma": [0.3, "scale"]}
    assert_allclose(sweep(rows, TWO, **grid).scores, search(svc(), rows.tocsr(), TWO, grid)[0])


def test_frames_lists_and_jax_arrays():
    expected = sweep(X, TWO, C=[0.5, 5], preprocess=StandardScaler()).scores
    index = np.arange(90)[::-1]
    frame, labels = pd.DataFrame(X, index, list("abcd")), pd.Series(TWO, index)
    for rows, y in [
        (frame, labels),
        (X.tolist(), TWO.tolist()),
        (jax.numpy.asarray(X), jax.numpy.asarray(TWO == "yes")),
    ]:
        assert_allclose(sweep(rows, y, C=np.array([0.5, 5]), preprocess=StandardScaler()).scores, expected)
    assert sweep(frame, labels, C=[1], refit=True).best_model.feature_names == tuple("abcd")


def test_splitters_get_labels_and_groups():
    groups, grid = np.arange(90) // 7, {"C": [0.5, 5]}
    for splitter, given in [(GroupKFold(3), groups), (StratifiedKFold(3), None)]:
        expected = search(svc(), X, TWO, grid, cv=list(splitter.split(X, TWO, given)))[0]
        assert_allclose(sweep(X, TWO, cv=splitter, groups=given, **grid).scores, expected)


def test_a_count_of_folds_is_stratified_seeded_and_keeps_groups_whole():
    codes, groups = np.unique(THREE, return_inverse=True)[1], np.arange(90) // 7
    folds = make_folds(4, X, THREE, codes, None, 3, 90)
    assert_array_equal(np.sort(np.concatenate([fold.test for fold in folds])), np.arange(90))
    assert np.ptp([np.bincount(codes[fold.test]) for fold in folds], axis=0).max() <= 1
    seeded = sweep(X, THREE, C=[1], cv=4, seed=3)
    assert_allclose(seeded.scores, search(svc(), X, THREE, {"C": [1]}, cv=folds)[0])
    assert not np.allclose(seeded.out_of_fold, sweep(X, THREE, C=[1], cv=4, seed=4).out_of_fold)

    folds = make_folds(4, X, THREE, codes, groups, 0, 90)
    assert not any(set(groups[fold.train]) & set(groups[fold.test]) for fold in folds)
    assert_allclose(
        sweep(X, THREE, C=[1], cv=4, groups=groups).scores, search(svc(), X, THREE, {"C": [1]}, cv=folds)[0]
    )


def test_a_class_missing_from_a_fold_is_never_predicted():
    y = TWO.copy()
    y[FOLDS[0][1][:2]] = "odd"
    assert_allclose(sweep(X, y, C=[1, 5]).scores, search(svc(), X, y, {"C": [1, 5]})[0])


def test_unconverged_entries_are_marked():
    with pytest.warns(jaxsvm.ConvergenceWarning, match="did not converge"):
        result = sweep(X, TWO, C=[0.001, 1000], gamma=0.3, max_iter=100, tol=1e-3)
    assert result.status.tolist() == [[Status.CONVERGED] * 3, [Status.MAX_ITER] * 3]
    assert np.isfinite(result.scores).all() and "MAX_ITER" in str(result)
    assert result.to_dict()["converged"] == [True, False]


def test_entries_without_a_solution_are_marked_and_never_best():
    with pytest.warns(jaxsvm.ConvergenceWarning):
        result = sweep(X, TWO, nu=[0.99, 0.4], gamma=0.3)
    assert (result.status[0] == Status.INFEASIBLE).all() and np.isnan(result.scores[0]).all()
    assert result.best_params == {"nu": 0.4} and "INFEASIBLE" in str(result).splitlines()[-1]
    with pytest.warns(jaxsvm.ConvergenceWarning):
        result = sweep(X, TWO, C=[np.inf, 1], kernel="linear")
    assert (result.status[0] == Status.INSEPARABLE).all() and result.best_params == {"C": 1}
    with pytest.raises(ValueError, match="INFEASIBLE"):
        sweep(X, TWO, nu=[0.99])


def test_table_frame_and_progress(capsys):
    result = sweep(X, TWO, C=[0.01, 3], gamma=[0.3, 30], progress=True)
    assert "sweep" in capsys.readouterr().err
    lines = [line.split() for line in str(result).splitlines()]
    assert len(lines) == 5 and lines[0] == ["C", "gamma", "accuracy", "std"]
    assert lines[1][:3] == ["3", "0.3", f"{result.best_score:.4f}"] and lines[1][-1] == "best"
    frame = result.to_frame()
    assert list(frame) == ["C", "gamma", "mean", "std", "converged", "fold_0", "fold_1", "fold_2"]
    assert_allclose(frame.pivot(index="C", columns="gamma", values="mean"), result.mean_scores)


@pytest.fixture
def batches(monkeypatch):
    """The fits of each call to the solver."""
    calls, train_together = [], paths.train_together

    def recording(training, fits, *rest):
        calls.append(fits)
        return train_together(training, fits, *rest)

    monkeypatch.setattr(paths, "train_together", recording)
    with jax.default_device(jax.local_devices()[0]):
        yield calls


def test_folds_and_settings_of_a_kernel_are_solved_together_and_warm(batches):
    sweep(X, TWO, C=[3, 1, 9], class_weight=[None, "balanced"], gamma=0.3)
    assert [len(fits) for fits in batches] == [6, 6, 6]
    assert [any(fit.starts[0].any() for fit in fits) for fits in batches] == [False, True, True]


def test_little_memory_cuts_the_batch_and_changes_nothing(batches, monkeypatch):
    whole = sweep(X, TWO, C=np.geomspace(0.1, 10, 18), gamma=0.3)
    batches.clear()
    monkeypatch.setattr(paths.device, "free_bytes", lambda: 1000)
    cut = sweep(X, TWO, C=np.geomspace(0.1, 10, 18), gamma=0.3)
    assert {len(fits) for fits in batches} == {1}
    assert_allclose(cut.scores, whole.scores)


def test_an_error_on_one_device_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(paths, "own_devices", lambda: jax.local_devices()[:1] * 2)
    with pytest.raises(ValueError, match="C must be"):
        sweep(X, TWO, C=[1, -1], gamma=[0.1, 1, 2])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"C": []}, "empty"),
        ({"degree": [2]}, "no setting"),
        ({"cv": 1}, "cv"),
        ({"cv": 91}, "at least that many rows"),
        ({"cv": [([0, 1], [90])]}, "indices"),
        ({"scoring": "f1"}, "Unknown scoring"),
        ({"kernel": "precomputed", "preprocess": StandardScaler()}, "precomputed"),
        ({"preprocess": lambda X, y: X}, "preprocess must be"),
        ({"C": range(1, 1001), "gamma": range(1, 1001)}, "limit"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        sweep(X, TWO, **settings)


def test_sweep_refuses_a_trace():
    with pytest.raises(ValueError, match="vmap"):
        jax.jit(lambda rows: jaxsvm.sweep(rows, TWO, C=[1]))(X)


def test_whole_number_targets_that_are_mostly_distinct_are_regressed():
    rows = np.random.default_rng(0).normal(size=(120, 3)).astype(np.float32)
    result = jaxsvm.sweep(rows, np.round(100 * rows[:, 0]).astype(int), C=[1000], gamma=0.1, cv=3)
    assert result.scoring == "r2" and result.best_score > 0.9
