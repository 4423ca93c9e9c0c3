"""Fit and predict beside the peers, with each solution checked in float64."""

import argparse
import math
from collections.abc import Iterator

import numpy as np

from benchmarks.audit import audit
from benchmarks.cases import Case, catalogue, references
from benchmarks.contenders import PEERS, TITLES, can_run, coefficients, fitter
from benchmarks.session import Session
from benchmarks.tables import geometric_mean, number, print_table, seconds, speedup
from benchmarks.worker import Record, best_time, peak_gigabytes, timed

# Beyond these seconds a first call is not repeated: what it spent on starting up no longer matters.
PEER_ONCE, JAXSVM_ONCE = 5, 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--without", type=lambda text: text.split(","), default=[], metavar="A,B", help="leave out these cases")
    add(
        "--skip-slower-than",
        type=float,
        default=math.inf,
        metavar="S",
        help="do not start a peer that took longer than this in --out or in the folder's reference.json",
    )
    add("--audit-entries", type=float, default=4e9, metavar="N", help="beyond N kernel values, check a sample of rows")


def run(session: Session, options: argparse.Namespace) -> None:
    loaders, known = catalogue(options.data), references(options.data)
    names = [name for name in session.chosen(loaders) if name not in options.without]
    for name in names:
        case = loaders[name]() if session.pending("fits", name) else None
        for contender in session.pending("fits", name):
            earlier = session.results("fits", name).get(contender, {})
            recorded = known.get(name, {}).get("seconds", 0) if contender == "sklearn" else 0
            expected = earlier.get("fit", earlier.get("timeout", recorded))
            if (
                case is None
                or not can_run(contender, case)
                or (contender in PEERS and expected > options.skip_slower_than)
            ):
                continue
            record = session.measure(contender, fit_and_predict, contender, case)
            if "coef" in record:
                record |= audit(case, record.pop("coef"), options.audit_entries)
            session.keep("fits", name, contender, {"shape": case.X.shape, **record})
    results = {name: found for name in names if (found := session.results("fits", name))}
    _print_times("Warm fit, seconds", results, "fit")
    _print_times("Warm predict of the test rows, seconds", results, "predict")
    _print_solutions(results, known)


def fit_and_predict(contender: str, case: Case) -> Iterator[Record]:
    fit = fitter(contender, case)
    yield {}
    first, model = timed(fit)
    yield {"first_fit": first, "fit": first, "peak_gb": peak_gigabytes(), "coef": coefficients(model, case)}
    if first < (PEER_ONCE if contender in PEERS else JAXSVM_ONCE):
        yield {"fit": min(first, best_time(fit))}
    first, predicted = timed(lambda: model.predict(case.X_test))
    yield {"predict": first, "score": _score(case, predicted)}
    if first < (PEER_ONCE if contender in PEERS else JAXSVM_ONCE):
        yield {"predict": min(first, best_time(lambda: model.predict(case.X_test), seconds=1))}
    if contender == "jaxsvm":
        import jax

        device = jax.devices()[0]
        yield {"status": model.report.status.name, "device": device.device_kind}
        if statistics := device.memory_stats():
            yield {"device_peak_gb": statistics["peak_bytes_in_use"] / 1e9}


def _score(case: Case, predicted: np.ndarray) -> float:
    """Accuracy, R², or the share of rows inside."""
    if case.estimator == "OneClassSVM":
        return float(np.mean(predicted > 0))
    if case.estimator.endswith("SVC"):
        return float(np.mean(predicted == case.y_test))
    return float(1 - np.mean((predicted - case.y_test) ** 2) / case.y_test.var())


def _print_times(title: str, results: dict[str, dict[str, Record]], key: str) -> None:
    peers = [peer for peer in PEERS if any(peer in found for found in results.values())]
    rivals = {f"vs {TITLES[peer]}": [peer] for peer in peers} | ({"vs fastest": peers} if len(peers) > 1 else {})
    rows, ratios = [], []
    for name, found in results.items():
        # A contender that never finished its fit has no time to predict, not a long one.
        found = {who: record for who, record in found.items() if key == "fit" or "fit" in record}
        ours = found.get("jaxsvm", {})
        ratios.append([speedup(ours, [found[p] for p in group if p in found], key) for group in rivals.values()])
        shape = " × ".join(f"{size:,}" for size in next(iter(results[name].values()))["shape"])
        rows.append([name, shape, *(seconds(found.get(who, {}), key) for who in ["jaxsvm", *peers]), *ratios[-1]])
    if rows and peers:
        rows.append(["geometric mean", *[""] * (2 + len(peers)), *map(geometric_mean, zip(*ratios, strict=True))])
    print_table(title, ["case", "training rows", "jaxsvm", *(TITLES[peer] for peer in peers), *rivals], rows)


def _print_solutions(results: dict[str, dict[str, Record]], known: dict[str, Record]) -> None:
    rows = []
    for name, found in results.items():
        reference = known.get(name, {})
        objective, score = reference.get("dual_objective"), reference.get("test_score", reference.get("test_inliers"))
        for contender, record in found.items():
            status = record.get("status", "CONVERGED")
            rows.append(
                [
                    name,
                    TITLES[contender] + ("" if status == "CONVERGED" else f" ({status})"),
                    seconds(record, "first_fit"),
                    " + ".join(filter(None, (number(record, key, ".2f") for key in ("peak_gb", "device_peak_gb")))),
                    number(record, "support_vectors", ","),
                    number(record, "objective", ".8g"),
                    f"{(record['objective'] - objective) / abs(objective):+.1e}"
                    if objective and record.get("objective")
                    else "",
                    number(record, "violation", ".1e") + "†" * record.get("sampled", False),
                    number(record, "score", ".5f"),
                    f"{round(record['score'] - score, 5) + 0:+.5f}" if score and "score" in record else "",
                ]
            )
    header = (
        "case,contender,first fit (s),peak GB,support vectors,objective,vs reference,violation,test score,vs reference"
    )
    note = "Peak memory is the whole process's after one fit (host + device). † On a sample of the rows."
    print_table("Solutions, recomputed in float64", header.split(","), rows, note)
