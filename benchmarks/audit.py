"""Judge a solution in float64 with NumPy alone, whoever found it."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil

from benchmarks.cases import Case
from benchmarks.worker import Record

TILE = 512
AT_BOUND = 1e-6  # a bound that was rounded to float32 is still the bound


def kernel_product(A: Any, B: Any, coef: np.ndarray, settings: dict[str, Any]) -> np.ndarray:
    """k(A, B) @ coef, in tiles."""
    from threadpoolctl import threadpool_limits

    kernel, gamma, B = settings.get("kernel", "rbf"), settings.get("gamma", 1), B.astype(float)
    dense = isinstance(B, np.ndarray)
    if kernel == "linear":
        return A @ (B.T @ coef)
    centre = B.mean(0) if dense and kernel == "rbf" else None

    def prepared(rows: Any) -> tuple[Any, np.ndarray]:
        rows = rows.astype(float) if centre is None else rows - centre
        return rows, np.ravel((rows * rows if dense else rows.multiply(rows)).sum(1))

    sources = [(*prepared(B[i : i + TILE]), coef[i : i + TILE]) for i in range(0, len(coef), TILE)]

    def strip(first: int) -> np.ndarray:
        a, a_squares = prepared(A[first : first + TILE])
        a, total = a * (2 * gamma if kernel == "rbf" else gamma), np.zeros(len(a_squares))
        for b, b_squares, weights in sources:
            K = a @ b.T if dense else (a @ b.T).toarray()
            if kernel == "rbf":
                K -= gamma * a_squares[:, None]
                K -= gamma * b_squares
                total += np.exp(K, out=K) @ weights
            else:
                K += settings.get("coef0", 0)
                total += np.prod([K] * settings["degree"], axis=0) @ weights
        return total

    with threadpool_limits(1), ThreadPoolExecutor(min(psutil.cpu_count() or 1, 16)) as pool:
        return np.concatenate(list(pool.map(strip, range(0, A.shape[0], TILE))))


def audit(case: Case, coef: np.ndarray, entries: float) -> Record:
    """The minimised dual objective and the largest KKT violation, over all pairs of classes.

    A problem that needs more than `entries` kernel values is judged on a sample of its rows.
    """
    if not case.estimator.endswith("SVC"):
        parts = [_audit_one(case, case.X, case.y.astype(float), coef[:, 0], entries)]
    else:
        classes, codes = np.unique(case.y, return_inverse=True)
        parts = []
        for a, b in itertools.combinations(range(len(classes)), 2):
            rows = np.flatnonzero((codes == a) | (codes == b))
            signs = np.where(codes[rows] == b, 1.0, -1.0)
            beta = signs * abs(coef[rows, np.where(signs > 0, a, b - 1)])
            parts.append(_audit_one(case, case.X[rows], signs, beta, entries))
    objectives, violations, sampled = zip(*parts, strict=True)
    return {
        "objective": None if None in objectives else sum(objectives),
        "violation": max(violations),
        "sampled": any(sampled),
        "support_vectors": int(coef.any(1).sum()),
    }


def _audit_one(case: Case, X: Any, y: np.ndarray, beta: np.ndarray, entries: float) -> tuple[float | None, float, bool]:
    settings, count, support = case.settings, len(y), np.flatnonzero(beta)
    if case.estimator == "NuSVC":  # undo the division by the margin
        beta = beta * settings["nu"] * count / abs(beta).sum()
    allowed, order = int(entries // max(len(support), 1)), np.random.default_rng(0).permutation(count)
    if whole := allowed >= len(support):  # the objective needs every support vector
        order = order[np.argsort(beta[order] == 0, kind="stable")]
    rows = np.sort(order[: max(allowed, TILE)])
    pull = kernel_product(X[rows], X[support], beta[support], settings)
    linear, violation = _conditions(case, y[rows], beta[rows], pull)
    return beta[rows] @ pull / 2 + linear if whole else None, violation, len(rows) < count


def _conditions(case: Case, y: np.ndarray, beta: np.ndarray, pull: np.ndarray) -> tuple[float, float]:
    """The objective's terms beside ½βᵀKβ, and the violation. `pull` is Kβ."""
    C, epsilon = case.settings.get("C", 1), case.settings.get("epsilon", 0.1) * (case.estimator == "SVR")
    if case.estimator == "KernelRidge":
        alpha = case.settings["alpha"]
        return alpha * beta @ beta / 2 - y @ beta, abs(pull + alpha * beta - y).max() / abs(y).max()
    if case.estimator == "OneClassSVM":
        return 0, _worst_pair(pull, beta, np.ones(len(y)), 1)
    if case.estimator == "SVC":
        return -y @ beta, _worst_pair(pull - y, beta, y, C)
    if case.estimator == "NuSVC":
        return 0, max(_worst_pair(pull[side], beta[side], y[side], 1) for side in (y > 0, y < 0))
    sides = [(pull - y + s * epsilon, s * np.maximum(s * beta, 0), np.full(len(y), s)) for s in (1, -1)]
    groups = sides if case.estimator == "NuSVR" else [tuple(map(np.concatenate, zip(*sides, strict=True)))]
    return epsilon * abs(beta).sum() - y @ beta, max(_worst_pair(g, b, s, C) for g, b, s in groups)


def _worst_pair(gradient: np.ndarray, beta: np.ndarray, signs: np.ndarray, bound: float) -> float:
    """LIBSVM's criterion, for 0 ≤ signs · beta ≤ bound."""
    below_bound, above_zero = abs(beta) < bound * (1 - AT_BOUND), beta != 0
    can_rise, can_fall = np.where(signs > 0, below_bound, above_zero), np.where(signs > 0, above_zero, below_bound)
    return max(0, gradient[can_fall].max(initial=-np.inf) - gradient[can_rise].min(initial=np.inf))


def primal_and_gap(case: Case, beta: np.ndarray, intercept: float) -> Record:
    """½|θ|² + C Σ hinge of a two-class model, and its relative duality gap."""
    signs, support = np.where(case.y == case.y.max(), 1, -1), np.flatnonzero(beta)
    pull = kernel_product(case.X, case.X[support], beta[support], case.settings)
    primal = beta @ pull / 2 + case.settings["C"] * np.maximum(0, 1 - signs * (pull + intercept)).sum()
    return {"primal": primal, "gap": (primal - (signs @ beta - beta @ pull / 2)) / abs(primal)}
