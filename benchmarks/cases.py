"""The problems to fit: those of a data folder, or generated ones. Settings have scikit-learn's names."""

import functools
import importlib.util
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    estimator: str
    settings: dict[str, Any]


# name: rows, features, target, estimator, settings
GENERATED: dict[str, tuple[int, int, str, str, dict[str, Any]]] = {
    "small": (2_000, 10, "two", "SVC", {"C": 10}),
    "narrow": (40_000, 8, "two", "SVC", {"C": 10}),
    "wide": (10_000, 400, "two", "SVC", {"C": 10}),
    "poly": (15_000, 20, "two", "SVC", {"C": 1, "kernel": "poly", "degree": 3, "coef0": 1}),
    "linear": (15_000, 50, "two", "SVC", {"C": 1, "kernel": "linear"}),
    "sparse": (6_000, 20_000, "two", "SVC", {"C": 10, "gamma": 0.02}),
    "nu": (10_000, 10, "two", "NuSVC", {"nu": 0.3}),
    "ten-classes": (10_000, 16, "ten", "SVC", {"C": 10}),
    "regression": (10_000, 8, "real", "SVR", {"C": 10, "epsilon": 0.1}),
    "regression-nu": (5_000, 8, "real", "NuSVR", {"C": 10, "nu": 0.5}),
    "one-class": (40_000, 10, "two", "OneClassSVM", {"nu": 0.05}),
    "ridge": (6_000, 8, "real", "KernelRidge", {"alpha": 0.1, "kernel": "rbf"}),
}
# name: whether scaled to [-1, 1], settings, and the test accuracy in LIBSVM's practical guide
SVMGUIDE1: dict[str, tuple[bool, dict[str, Any], float]] = {
    "svmguide1-raw": (False, {"C": 1, "gamma": 0.25}, 0.66925),
    "svmguide1-scaled": (True, {"C": 1, "gamma": 0.25}, 0.9615),
    "svmguide1-tuned": (True, {"C": 2, "gamma": 2}, 0.96875),
}


def catalogue(folder: Path | None) -> dict[str, Callable[[], Case]]:
    """A loader for each case. A folder's cases.py has `CASES` by name, and `load(name)` with `Case`'s fields."""
    if folder is None:
        return {name: functools.partial(generate, *recipe) for name, recipe in GENERATED.items()}
    spec = importlib.util.spec_from_file_location("folder_cases", folder / "cases.py")
    if not (spec and spec.loader and (folder / "cases.py").exists()):
        raise SystemExit(f"{folder} has no cases.py.")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    def load(name: str) -> Case:
        return Case(*module.load(name))

    def as_ridge(name: str) -> Case:
        case = load(name)
        settings = {"kernel": "rbf", "gamma": case.settings["gamma"], "alpha": 1 / case.settings["C"]}
        return case._replace(estimator="KernelRidge", settings=settings)

    cases: dict[str, Callable[[], Case]] = {name: functools.partial(load, name) for name in module.CASES}
    for name in ("cpusmall-nu", "cadata"):
        if name in cases:
            cases[f"{name.removesuffix('-nu')}-ridge"] = functools.partial(as_ridge, name)
    if (folder / "svmguide1").exists():
        cases |= {name: functools.partial(svmguide1, folder, *recipe[:2]) for name, recipe in SVMGUIDE1.items()}
    return cases


def references(folder: Path | None) -> dict[str, dict[str, Any]]:
    """LIBSVM's recorded answers."""
    file = folder / "reference.json" if folder else None
    published = {name: {"test_score": recipe[2]} for name, recipe in SVMGUIDE1.items()}
    return published | (json.loads(file.read_text()) if file and file.exists() else {})


def svmguide1(folder: Path, scaled: bool, settings: dict[str, Any]) -> Case:
    from sklearn.datasets import load_svmlight_files

    X, y, X_test, y_test = load_svmlight_files([folder / "svmguide1", folder / "svmguide1.t"])
    X, X_test = X.toarray(), X_test.toarray()
    if scaled:
        X, X_test = (2 * (rows - X.min(0)) / np.ptp(X, axis=0) - 1 for rows in (X, X_test))
    return Case(X.astype(np.float32), y, X_test.astype(np.float32), y_test, "SVC", settings)


def generate(rows: int, features: int, target: str, estimator: str, settings: dict[str, Any]) -> Case:
    """A noisy, curved function of a few directions. Beyond 10,000 features the rows are sparse."""
    rng, count = np.random.default_rng(0), rows + rows // 4
    X = sparse_rows(count, features, 50) if features > 10_000 else rng.standard_normal((count, features), np.float32)
    hidden = X @ rng.normal(size=(features, 10))
    hidden = hidden / hidden.std(0) + 0.1 * rng.normal(size=hidden.shape)
    signal = hidden[:, 0] + np.sin(2 * hidden[:, 1])
    y = {"two": (signal > 0).astype(int), "ten": hidden.argmax(1), "real": signal}[target]
    return Case(X[:rows], y[:rows], X[rows:], y[rows:], estimator, {"gamma": 1 / features} | settings)


def sparse_rows(rows: int, features: int, filled: int) -> Any:
    """Like word counts, a few columns are common and most are rare."""
    import scipy.sparse

    rng = np.random.default_rng(0)
    columns = np.sort((features - filled) ** rng.random((rows, filled)), axis=1).astype(np.int32)
    columns += np.arange(filled, dtype=np.int32)  # distinct within a row
    starts = np.arange(rows + 1, dtype=np.int32) * filled
    return scipy.sparse.csr_matrix((rng.random(rows * filled, np.float32), columns.ravel(), starts), (rows, features))
