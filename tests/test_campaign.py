"""Seeded random problems, judged by a float64 check and by LIBSVM's objective.

A long campaign covers every kernel, larger problems and more widths:

    JAXSVM_CAMPAIGN=5000 python -m pytest --dist load -rA tests/test_campaign.py

`problem(seed, long=True)` rebuilds any problem that it lists.
"""

import collections
import os
import warnings
from typing import NamedTuple

import numpy as np
import oracles
import pytest
from sklearn import svm

import jaxsvm

SIZE = int(os.environ.get("JAXSVM_CAMPAIGN", "0"))
MACHINES = ("soft", "no offset", "nu", "hard", "epsilon", "nu tube", "one class", "ball")
# Each kernel compiles anew for each machine, so the short campaign hands its kernels over as matrices.
KERNELS = ("rbf", "rbf", "poly", "poly", "linear", "laplacian")


class Problem(NamedTuple):
    machine: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    kernel: dict
    settings: dict
    method: str
    precomputed: bool


def problem(seed, long=False):
    rng = np.random.default_rng(seed)

    def between(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    machine, name = MACHINES[seed % len(MACHINES)], str(rng.choice(KERNELS))
    large = long and machine not in ("hard", "nu") and name == "rbf" and rng.random() < 0.1
    count = int(rng.integers(900, 2500) if large else rng.integers(4, 225))
    features = 24 if long and name == "rbf" and machine in ("soft", "epsilon") and seed % 3 == 0 else oracles.FEATURES
    features = 300 if large and seed % 5 < 2 else features  # wide enough for kernel values to be kept
    signs = np.where(np.arange(count) < max(1, count / (1 + between(1, 200))), 1.0, -1.0)
    X = rng.normal(size=(count, features)) + between(0.1, 8) * np.outer(signs, rng.normal(size=features)) / 2
    X[:, rng.integers(1, 2 * features) :] = 0
    if rng.random() < 0.25:
        X *= np.exp(rng.uniform(-2, 3, features))
    if rng.random() < 0.2:
        X += rng.normal(size=features) * between(1, 20)
    if rng.random() < 0.3:
        copies = rng.random(count) < rng.uniform(0.1, 0.95)
        X[copies] = X[rng.integers(count, size=copies.sum()) % rng.integers(1, count)]
        X[copies] += rng.choice([0, 0, 1e-4]) * rng.normal(size=(copies.sum(), features))
    X = X.astype(np.float32)
    weights = [np.ones(count), np.ones(count), rng.integers(0, 4, count), rng.lognormal(0, 1.5, count)][rng.integers(4)]
    weights = weights.astype(float)
    weights[[0, -1]] = np.maximum(weights[[0, -1]], 1)

    scale = 1 / (features * max(float(X.var(dtype=float)), 1e-6))
    kernel = {"kernel": name}
    if name == "poly":
        kernel |= {"gamma": scale * between(0.01, 10), "coef0": float(rng.integers(2))}
        kernel["p"] = 3
    elif name != "linear":
        kernel["gamma"] = scale * between(1e-3, 1e3)

    y, C, nu = signs, between(1e-4, 1e4), between(0.005, 1)
    if machine in ("epsilon", "nu tube"):
        size = between(1e-3, 1e3)
        y, C = size * (np.sin(X[:, 0].astype(float)) + between(0.01, 1) * rng.normal(size=count)), C * size
        settings = {"C": C, "epsilon": size * between(1e-3, 1)} if machine == "epsilon" else {"C": C, "nu": nu}
    else:
        largest = 2 * min(weights[signs > 0].sum(), weights[signs < 0].sum()) / weights.sum()
        settings = {
            "soft": {"C": C},
            "no offset": {"C": C, "offset": False},
            "nu": {"nu": float(largest) * rng.uniform(0.05, 1)},
            "hard": {"C": np.inf, "offset": bool(rng.random() < 0.7)},
            "one class": {"nu": nu},
            "ball": {"nu": nu if rng.random() < 0.6 else None},
        }[machine]
    order, method = rng.permutation(count), str(rng.choice(["pairs", "gradient"]))
    return Problem(machine, X[order], y[order], weights[order], kernel, settings, method, not long)


def solve(case, K):
    """The model and its audit."""
    X, kernel = (K, {"kernel": "precomputed"}) if case.precomputed else (case.X, case.kernel)
    keywords = {**kernel, **case.settings, "sample_weight": case.weights, "method": case.method}
    settings = {name: value for name, value in case.settings.items() if name != "epsilon"} | {"weights": case.weights}
    if case.machine == "ball":
        return (model := jaxsvm.enclosing_ball(X, **keywords)), oracles.audit_ball(model, K, **settings)
    if case.machine == "one class":
        return (model := jaxsvm.one_class(X, **keywords)), oracles.audit_one_class(model, K, **settings)
    if case.machine in ("epsilon", "nu tube"):
        return (model := jaxsvm.regress(X, case.y, **keywords)), oracles.audit_regressor(model, K, case.y, **settings)
    return (model := jaxsvm.fit(X, case.y, **keywords)), oracles.audit_classifier(model, K, case.y, **settings)


def libsvm_dual(case, K):
    """The dual objective that LIBSVM reaches, a lower bound on the optimum; -inf where it has no such machine."""
    kind = {"soft": svm.SVC, "epsilon": svm.SVR, "nu tube": svm.NuSVR, "one class": svm.OneClassSVM}.get(case.machine)
    if kind is None:
        return -np.inf
    used = case.weights > 0
    K, y, weights = K[used][:, used], case.y[used], case.weights[used]
    try:
        peer = kind(kernel="precomputed", max_iter=5000, **case.settings).fit(K, y, sample_weight=weights)
    except ValueError:  # its coefficients were not finite
        return -np.inf
    coef = np.zeros(len(K))
    coef[peer.support_] = peer.dual_coef_[0]
    if case.machine == "soft":
        audit = oracles.audit_margin(K, y, coef, 0, weights=weights, **case.settings)
    elif case.machine == "one class":
        audit = oracles.audit_level(K, coef, 0, weights=weights, **case.settings)
    else:
        audit = oracles.audit_tube(K, y, coef, 0, weights=weights, **{"epsilon": 0, **case.settings})
    return audit.dual if audit.infeasibility < 1e-9 else -np.inf


def separates(case, K):
    """Whether LIBSVM shows a margin, far above rounding, that a hard fit should have found."""
    used = case.weights > 0
    K, y = K[used][:, used], case.y[used]
    peer = svm.SVC(kernel="precomputed", C=1e6 / K.max(), max_iter=5000).fit(K, y)
    return case.settings["offset"] and (y * peer.decision_function(K)).min() > 0.5


def judge(case):
    """An outcome, in capitals if it is a fault, and the evidence."""
    K = oracles.kernel_matrix(case.X, **case.kernel)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model, audit = solve(case, K)
        except ValueError as error:
            if case.machine != "hard" or "not separable" not in str(error):
                return "ERROR", error
            return "WRONGLY INSEPARABLE" if separates(case, K) else "inseparable", None
        categories = {warning.category for warning in caught}
        peer = libsvm_dual(case, K)
    evidence = f"{model.report}, {audit}, gap={audit.gap:.3g}, LIBSVM's dual={peer:.9g}"
    if model.report.converged and not audit.proves():
        return "FALSE CLAIM", evidence
    if categories != (set() if model.report.converged else {jaxsvm.ConvergenceWarning}):
        return "WRONG WARNING", f"{[str(warning.message) for warning in caught]} {evidence}"
    if model.report.status == jaxsvm.Status.NO_MARGIN:
        return "no margin", evidence
    promised = model.report.duality_gap if model.report.converged else 0  # how far from the optimum it may be
    if peer - audit.dual > max(promised, 1e-4) * abs(audit.primal):
        return "BEHIND LIBSVM", evidence
    if model.report.converged:
        return "proven", evidence
    # Decision values are sums of terms this large, and float64 resolves them no further.
    terms = abs(model.dual_coef).sum() * abs(K).max() / min(1, abs(case.y).max())
    return "at float64's limit" if terms > 1e11 else "NOT CONVERGED", evidence


@pytest.mark.parametrize("machine", MACHINES)
def test_every_problem_ends_at_a_proven_optimum(machine):
    counts, faults = collections.Counter(), []
    for seed in range(MACHINES.index(machine), SIZE or 112, len(MACHINES)):
        case = problem(seed, long=SIZE > 0)
        outcome, evidence = judge(case)
        counts[outcome] += 1
        if outcome.isupper():
            faults.append(f"{outcome}: seed {seed}, {case.method}, {case.kernel}, {case.settings}: {evidence}")
            print(faults[-1])
    print(f"\n{machine}: {dict(counts)}")
    assert not faults, "\n".join(faults)
    assert counts["proven"] >= counts.total() / 4


def test_a_hard_margin_whose_multipliers_span_many_orders_of_magnitude():
    outcome, evidence = judge(problem(4955, long=True))
    assert outcome == "proven", evidence
