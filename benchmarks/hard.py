"""Badly conditioned fits beside LIBSVM: seconds, and the primal objective and duality gap in float64."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.audit import primal_and_gap
from benchmarks.cases import Case, svmguide1
from benchmarks.contenders import coefficients, fitter
from benchmarks.session import Session
from benchmarks.tables import number, print_table, seconds
from benchmarks.worker import Record, timed

LINEAR = {"kernel": "linear", "C": 1}
ROW_STEPS = 1e10  # a step costs as much as there are rows, so large problems get a lower cap


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, default=20_000_000, metavar="N", help="LIBSVM's cap on small problems")
    parser.set_defaults(limit=120)


def _poly(degree: int, gamma: float, coef0: float, C: float) -> dict[str, Any]:
    return {"kernel": "poly", "degree": degree, "gamma": gamma, "coef0": coef0, "C": C}


def _problems(folder: Path | None) -> dict[str, tuple[Callable[[], Any], dict[str, Any]]]:
    """name: a loader of (X, y), and the settings."""
    from sklearn import datasets

    cancer, (wine, cultivar) = datasets.load_breast_cancer(return_X_y=True), datasets.load_wine(return_X_y=True)
    iris, species = (part[50:] for part in datasets.load_iris(return_X_y=True))
    sepals = (iris[:, :2] - iris[:, :2].mean(0)) / iris[:, :2].std(0)
    problems: dict[str, tuple[Callable[[], Any], dict[str, Any]]] = {
        "cancer": (lambda: cancer, LINEAR),
        "cancer-large-c": (lambda: cancer, LINEAR | {"C": 1000}),
        "iris-sepals-poly": (lambda: (sepals, species), _poly(3, 10, 0, 10)),
        "iris-sepals-rbf": (lambda: (sepals, species), {"kernel": "rbf", "gamma": 1, "C": 1e6}),
        "iris-poly": (lambda: (iris, species), _poly(3, 1, 1, 10)),
        "wine-poly": (lambda: (wine, cultivar == 1), _poly(2, 1, 1, 1)),
    }
    if folder is None:
        return problems

    def raw(stem: str, scales: Any = 1) -> tuple[np.ndarray, np.ndarray]:
        with np.load(folder / f"{stem}.npz") as file:
            return file["X"] * scales, file["y"]

    def covtype() -> tuple[np.ndarray, np.ndarray]:
        X, y = raw("covtype")
        rows = np.random.default_rng(0).permutation(len(y))[:50_000]
        return X[rows], y[rows] == 2

    return problems | {
        "svmguide1": (lambda: svmguide1(folder, False, {})[:2], LINEAR),
        "spambase": (lambda: raw("spambase"), LINEAR),
        "spambase-poly": (lambda: raw("spambase"), _poly(3, 0, 1, 1) | {"gamma": "scale"}),
        "cod-rna-stretched": (lambda: raw("cod_rna", np.logspace(0, 4, 8)), LINEAR),
        "covtype-50k": (covtype, LINEAR),
    }


def run(session: Session, options: argparse.Namespace) -> None:
    problems, rows = _problems(options.data), []
    for name in session.chosen(problems):
        load, settings = problems[name]
        for contender in (who for who in session.pending("hard", name) if who in ("jaxsvm", "sklearn")):
            X, y = load()
            X, y = X.astype(float), y.astype(int)
            scale = {"gamma": 1 / (X.shape[1] * X.var())} if settings.get("gamma") == "scale" else {}
            case = Case(X, y, None, y[:0], "SVC", settings | scale)
            record = session.measure(contender, solve, contender, case, min(options.steps, int(ROW_STEPS / len(y))))
            if "coef" in record:
                record |= primal_and_gap(case, record.pop("coef"), record.pop("intercept"))
            session.keep("hard", name, contender, record)
        ours, theirs = (session.results("hard", name).get(who, {}) for who in ("jaxsvm", "sklearn"))
        described = ", ".join(str(value) if key == "kernel" else f"{key}={value}" for key, value in settings.items())
        rows.append([name, described, seconds(ours, "first"), *_cells(ours), *_cells(theirs)])
    columns = [f"{who} {what}" for who in ("jaxsvm", "LIBSVM") for what in ("(s)", "primal", "gap", "says")]
    print_table("Badly conditioned fits", ["case", "settings", "jaxsvm first call (s)", *columns], rows)


def _cells(record: Record) -> list[str]:
    return [
        seconds(record, "fit"),
        number(record, "primal", ".7g"),
        number(record, "gap", ".1e"),
        record.get("says", ""),
    ]


def solve(contender: str, case: Case, steps: int) -> Iterator[Record]:
    fit = fitter(contender, case) if contender == "jaxsvm" else fitter(contender, case, max_iter=steps)
    warnings.simplefilter("ignore", UserWarning)  # the table says how each fit ended
    yield {}
    first, model = timed(fit)
    yield {"first": first, "fit": first, "coef": coefficients(model, case)[:, 0], "intercept": _intercept(model)}
    if contender == "jaxsvm":
        yield {"says": model.report.status.name.lower()}
        yield {"fit": min(first, timed(fit)[0])}
    else:
        yield {"says": f"stopped at {steps:,} steps" if model.fit_status_ else "converged"}


def _intercept(model: Any) -> float:
    return float(model.intercept if hasattr(model, "intercept") else model.intercept_[0])
