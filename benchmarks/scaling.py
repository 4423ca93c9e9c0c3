"""One generated problem, varied a trait at a time: size, width, C, degree, imbalance and classes."""

import argparse
from typing import Any

import numpy as np

from benchmarks.cases import Case, generate
from benchmarks.contenders import PEERS, TITLES, can_run
from benchmarks.fits import fit_and_predict
from benchmarks.session import Session
from benchmarks.tables import print_table, seconds, speedup

CHANGES: dict[str, dict[str, Any]] = {
    "base": {},
    **{f"rows={rows}": {"rows": rows} for rows in (2_000, 200_000)},
    **{f"features={features}": {"features": features} for features in (3, 200)},
    **{f"{rows}x{width}": {"rows": rows, "features": width} for rows, width in ((1_500, 3_000), (8_000, 1_000))},
    "sparse": {"rows": 10_000, "features": 50_000, "gamma": 0.05},
    "sparse-linear": {"rows": 10_000, "features": 50_000, "kernel": "linear", "C": 0.1},
    **{f"C={C:g}": {"C": C} for C in (0.01, 100, 10_000)},
    **{f"p={p}": {"kernel": "poly", "degree": p, "coef0": 1} for p in (2, 3, 4, 5)},
    "rare=0.01": {"rare": 0.01},
    "classes=10": {"target": "ten"},
    "regression": {"target": "real"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def varied(rows: int = 20_000, features: int = 12, target: str = "two", rare: float = 0, **settings: Any) -> Case:
    case = generate(rows, features, "real" if rare else target, "SVR" if target == "real" else "SVC", settings)
    if not rare:
        return case
    edge = np.quantile(case.y, 1 - rare)
    return case._replace(y=case.y > edge, y_test=case.y_test > edge)


def run(session: Session, options: argparse.Namespace) -> None:
    rows = []
    for name in session.chosen(CHANGES):
        case = varied(**CHANGES[name])
        for contender in session.pending("scaling", name):
            if can_run(contender, case):
                record = session.measure(contender, fit_and_predict, contender, case)
                if "coef" in record:
                    record["support_vectors"] = int(record.pop("coef").any(1).sum())
                session.keep("scaling", name, contender, record)
        found = session.results("scaling", name)
        ours, peers = found.get("jaxsvm", {}), [found[peer] for peer in PEERS if peer in found]
        if support := ours.get("support_vectors"):
            times = (seconds(found.get(who, {}), "fit") for who in TITLES)
            rate = f"{1e9 * ours['fit'] / (len(case.y) * support):.1f}"
            rows.append([name, ours.get("status"), f"{support:,}", rate, *times, speedup(ours, peers, "fit")])
    header = ["change", "status", "support vectors", "ns per row × support vector", *TITLES.values(), "vs fastest"]
    note = "The base has 20,000 rows of 12 features, two even classes, the RBF kernel and C=1."
    print_table("Warm fit, seconds", header, rows, note)
