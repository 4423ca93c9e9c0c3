"""A cross-validated grid beside GridSearchCV, and many small fits under vmap beside a loop."""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cases import Case, catalogue
from benchmarks.contenders import CACHE_MEGABYTES, TITLES, TOL, peer_estimator
from benchmarks.session import Session
from benchmarks.tables import number, print_table, seconds, speedup
from benchmarks.worker import Record, best_time, peak_gigabytes, timed

REAL_ROWS = {"ijcnn1": 20_000, "a9a": 20_000, "letter": 5_000}
GENERATED_ROWS = {"narrow": 10_000, "ten-classes": 3_000}
C_VALUES, GAMMA_FACTORS, FOLDS = 2.0 ** np.arange(-3, 7), 2.0 ** np.arange(-2, 3), 5
CELLS = len(C_VALUES) * len(GAMMA_FACTORS)


class Grid(NamedTuple):
    case: Case
    C: list[float]
    gamma: list[float]
    cells: list[tuple[int, int]]  # those that the peers fit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--sample", type=int, default=10, metavar="N", help=f"the peers fit N of the {CELLS} cells")
    add("--rows", type=int, metavar="N", help="sweep this many rows of each case")
    add("--problems", type=int, default=1000, metavar="N", help="the number of small fits in the case vmap")


def run(session: Session, options: argparse.Namespace) -> None:
    sizes = REAL_ROWS if options.data else GENERATED_ROWS
    names = session.chosen(["vmap", *sizes])
    if "vmap" in names:
        _run_small_fits(session, options.problems)
    rows = []
    for name in (name for name in names if name != "vmap"):
        count = options.rows or sizes[name]
        label = f"{name}, {count:,} rows"
        for contender in session.pending("sweeps", label):
            grid = _grid(options.data, name, count, options.sample)
            record = session.measure(contender, our_sweep if contender == "jaxsvm" else peer_sweep, contender, grid)
            session.keep("sweeps", label, contender, record)
        found = session.results("sweeps", label)
        rows += [[label, TITLES[who], *_compare(found.get("jaxsvm", {}), record)] for who, record in found.items()]
    header = "case,contender,cells fitted,measured (s),whole grid (s),jaxsvm's speed,largest score difference,peak GB"
    note = (
        "CPU peers run in GridSearchCV(n_jobs=2), and cuML in a loop. A peer's whole grid is extrapolated from a "
        "seeded sample of cells spread over C and gamma. jaxsvm's measured time is a first call, and its whole grid "
        "a warm one if the first took under a minute. Scores are each cell's mean accuracy."
    )
    print_table(
        f"Sweeps of {len(C_VALUES)} C × {len(GAMMA_FACTORS)} gamma × {FOLDS} folds", header.split(","), rows, note
    )


def _grid(folder: Path | None, name: str, count: int, sample: int) -> Grid:
    case, rng = catalogue(folder)[name](), np.random.default_rng(0)
    rows = rng.permutation(len(case.y))[:count]
    # A Latin design: the cost of a fit varies too much over the grid for a plain random sample.
    heights, widths = len(C_VALUES), len(GAMMA_FACTORS)
    shifts, order = rng.permutation(heights), (4, 8, 0, 6, 2, 9, 1, 5, 3, 7)  # any prefix spans the values of C
    cells = [(int(i), int((shifts[i] + turn) % widths)) for turn, i in itertools.product(range(widths), order)]
    case = Case(case.X[rows], case.y[rows], None, case.y[:0], "SVC", case.settings)
    return Grid(case, C_VALUES.tolist(), (case.settings["gamma"] * GAMMA_FACTORS).tolist(), cells[:sample])


def _folds() -> Any:
    from sklearn.model_selection import StratifiedKFold

    return StratifiedKFold(FOLDS, shuffle=True, random_state=0)


def our_sweep(_: str, grid: Grid) -> Iterator[Record]:
    import jaxsvm

    def sweep() -> np.ndarray:
        return np.asarray(
            jaxsvm.sweep(grid.case.X, grid.case.y, C=grid.C, gamma=grid.gamma, cv=folds, refit=False).scores
        )

    folds = _folds()
    yield {}
    first, scores = timed(sweep)
    yield {"measured": first, "whole": first, "peak_gb": peak_gigabytes(), "grid_scores": scores.mean(-1)}
    if first < 60:
        yield {"whole": min(first, timed(sweep)[0])}


def peer_sweep(peer: str, grid: Grid) -> Iterator[Record]:
    from joblib.externals.loky import get_reusable_executor
    from sklearn.model_selection import GridSearchCV

    estimator, X, y = peer_estimator(peer, grid.case, cache_size=CACHE_MEGABYTES // 2), grid.case.X, grid.case.y
    if peer != "cuml":  # tied votes are common at a small C, and jaxsvm breaks them by the decision values
        estimator.set_params(break_ties=True)
    prefix = "estimator__" * hasattr(estimator, "estimator")
    cells = [{f"{prefix}C": [grid.C[i]], f"{prefix}gamma": [grid.gamma[j]]} for i, j in grid.cells]
    settings = {"cv": _folds(), "n_jobs": 1 if peer == "cuml" else 2, "refit": False, "error_score": "raise"}
    GridSearchCV(estimator, cells[:1], **settings).fit(X[:600], y[:600])  # start its processes and load the library
    yield {"cells": grid.cells}
    took, search = timed(lambda: GridSearchCV(estimator, cells, **settings).fit(X, y))
    yield {"measured": took, "whole": took * CELLS / len(cells), "scores": search.cv_results_["mean_test_score"]}
    if peer != "cuml":
        get_reusable_executor(reuse=True).shutdown()


def _compare(ours: Record, record: Record) -> list[object]:
    difference = ""
    if "grid_scores" in ours and "scores" in record:
        same_cells = np.asarray(ours["grid_scores"])[tuple(np.transpose(record["cells"]))]
        difference = f"{abs(same_cells - record['scores']).max():.5f}"
    ratio = None if record is ours else speedup(ours, [record], "whole")
    times = seconds(record, "measured"), seconds(record, "whole")
    return [len(record.get("cells", range(CELLS))), *times, ratio, difference, number(record, "peak_gb", ".2f")]


def _run_small_fits(session: Session, problems: int) -> None:
    label = f"{problems:,} fits of 100 rows"
    for contender in session.pending("sweeps", label):
        if contender in ("jaxsvm", "sklearn"):
            session.keep("sweeps", label, contender, session.measure(contender, small_fits, contender, problems))
    found = session.results("sweeps", label)
    rows = [
        [
            "jaxsvm, jit(vmap(fit))" if who == "jaxsvm" else "a loop of scikit-learn's SVC",
            *(seconds(record, key) for key in ("first", "warm")),
            None if who == "jaxsvm" else speedup(found.get("jaxsvm", {}), [record], "warm"),
            number(record, "mean_alpha", ".5f"),
        ]
        for who, record in found.items()
    ]
    print_table(label, ["contender", "first call (s)", "warm (s)", "jaxsvm's speed", "mean α"], rows)


def small_fits(contender: str, problems: int) -> Iterator[Record]:
    rng = np.random.default_rng(0)
    settings: dict[str, Any] = {"C": 1.0, "gamma": 0.1, "tol": TOL}
    X = rng.standard_normal((problems, 100, 10), np.float32)
    y = np.where(X[..., 0] + np.sin(2 * X[..., 1]) + 0.3 * rng.normal(size=X.shape[:2]) > 0, 1, -1)
    if contender == "jaxsvm":
        import jax

        import jaxsvm

        batch = jax.jit(jax.vmap(lambda X, y: jaxsvm.fit(X, y, **settings).dual_coef))

        def total_alpha() -> float:
            return float(abs(np.asarray(batch(X, y))).sum(dtype=float))
    else:
        import sklearn.svm

        sklearn.set_config(assume_finite=True, skip_parameter_validation=True)

        def total_alpha() -> float:
            return sum(abs(sklearn.svm.SVC(**settings).fit(*one).dual_coef_).sum() for one in zip(X, y, strict=True))

    yield {}
    first, total = timed(total_alpha)
    yield {"first": first, "mean_alpha": total / y.size}
    yield {"warm": best_time(total_alpha)}
