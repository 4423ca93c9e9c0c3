"""What jaxsvm costs beside the solver: imports, compilations, small calls, wrappers, memory, and its hot loop."""

import argparse
import compileall
import functools
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import generate, sparse_rows
from benchmarks.rates import rates
from benchmarks.session import Session
from benchmarks.tables import print_table
from benchmarks.worker import Job, Record, best_time, peak_gigabytes, timed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--memory", action="store_true", help="also fit 2 million rows, and a million sparse columns")


def run(session: Session, options: argparse.Namespace) -> None:
    jobs: dict[str, Job] = {job.__name__: job for job in (start, small, compilations, estimators, traced, rates)}
    if options.memory or options.cases:
        jobs |= {"tall": tall, "sparse": sparse}
    rows = []
    for name in session.chosen(jobs):
        if "jaxsvm" in session.pending("overheads", name):
            session.keep("overheads", name, "jaxsvm", session.measure("jaxsvm", jobs[name]))
        record = session.results("overheads", name).get("jaxsvm", {})
        rows += [[name, key, value] for key, value in record.items() if key not in ("suite", "case", "contender")]
    print_table("Overheads", ["case", "work", "measured"], rows)


def _problem(rows: int) -> tuple[np.ndarray, np.ndarray]:
    return generate(rows, 20, "two", "SVC", {})[:2]


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:.{0 if seconds >= 0.1 else 2}f} ms"


def _against(seconds: float, base: float) -> str:
    return f"{_ms(seconds)} against {_ms(base)}: {seconds / base:.2f}x"


def start() -> Iterator[Record]:
    if (spec := importlib.util.find_spec("jaxsvm")) and spec.origin:
        compileall.compile_dir(Path(spec.origin).parent, quiet=2)  # an installed package has its bytecode
    importlib.import_module("jax")
    took, jaxsvm = timed(lambda: importlib.import_module("jaxsvm"))
    yield {"`import jaxsvm` after `import jax`": _ms(took)}
    X, y = _problem(3000)
    yield {"first fit and predict, 3,000 rows": _ms(timed(lambda: jaxsvm.fit(X, y).predict(X))[0])}


def small() -> Iterator[Record]:
    import jaxsvm

    X, y = _problem(150)
    model = jaxsvm.fit(X, y)
    yield {"warm fit, 150 rows": _ms(best_time(lambda: jaxsvm.fit(X, y), 100))}
    model.predict(X[:1])
    yield {"warm predict, one row": _ms(best_time(lambda: model.predict(X[:1]), 1000))}


def compilations() -> Iterator[Record]:
    import jax

    import jaxsvm

    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    X, y = _problem(3200)
    changes: dict[str, tuple[int, dict[str, Any]]] = {
        "first, 3,000 rows": (3000, {}),
        "2,900 rows": (2900, {}),
        "3,200 rows": (3200, {}),
        "C=3": (3000, {"C": 3}),
        "gamma=0.02": (3000, {"gamma": 0.02}),
        "tol=5e-4": (3000, {"tol": 5e-4}),
    }
    for name, (rows, settings) in changes.items():
        events.clear()
        jaxsvm.fit(X[:rows], y[:rows], **settings).predict(X[:rows])
        yield {f"compilations in fit and predict: {name}": sum("backend_compile" in event for event in events)}


def estimators() -> Iterator[Record]:
    import jaxsvm
    from jaxsvm.sklearn import SVC

    for rows in (150, 3000):
        X, y = _problem(rows)
        fits = functools.partial(SVC().fit, X, y), functools.partial(jaxsvm.fit, X, y)
        predicts = [functools.partial(fit().predict, X) for fit in fits]
        for name, calls in (("fit", fits), ("predict", predicts)):
            times = [best_time(call, 50, 3) for call in calls]
            yield {f"SVC.{name} against the function, {rows:,} rows": _against(*times)}


def traced() -> Iterator[Record]:
    import jax

    import jaxsvm

    X, y, held_out, labels = generate(5000, 20, "two", "SVC", {})[:4]

    def loss(X: Any, C: Any, gamma: Any) -> Any:
        return jax.nn.softplus((1 - 2 * labels) * jaxsvm.fit(X, y, C=C, gamma=gamma).decision_function(held_out)).mean()

    def warm(function: Any) -> float:
        jax.block_until_ready(function(X, 1.0, 0.05))
        return best_time(lambda: jax.block_until_ready(function(X, 1.0, 0.05)))

    def fit(X: Any, C: Any, gamma: Any) -> Any:
        return jaxsvm.fit(X, y, C=C, gamma=gamma).dual_coef

    yield {"fit under jit against eager, 5,000 rows": _against(warm(jax.jit(fit)), warm(fit))}
    with_gradient = jax.jit(jax.value_and_grad(loss, (1, 2)))
    yield {
        "held-out loss with its gradient in C and gamma, against without": _against(
            *map(warm, (with_gradient, jax.jit(loss)))
        )
    }


def tall() -> Iterator[Record]:
    X = np.random.default_rng(0).standard_normal((2_000_000, 20), np.float32)
    y = X[:, 0] > 0
    X[:, 0] += 6 * y
    yield from _peak("2 million easily separated rows of 20 features", X, y)


def sparse() -> Iterator[Record]:
    X = sparse_rows(50_000, 1_000_000, 100)
    signal = X[:, :100] @ np.random.default_rng(0).normal(size=100)
    yield from _peak("50,000 rows of a million columns, 100 non-zeros each", X, signal > np.median(signal))


def _peak(name: str, X: Any, y: np.ndarray) -> Iterator[Record]:
    import jaxsvm

    yield {}
    took, model = timed(lambda: jaxsvm.fit(X, y))
    outcome = f"{len(model.support):,} support vectors, {model.report.status.name.lower()}"
    yield {name: f"peak {peak_gigabytes():.2f} GB, {took:.1f} s, {outcome}"}
