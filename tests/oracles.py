"""Independent answers in float64: kernels, proofs of optimality from a model's public numbers, and a QP solver."""

from typing import NamedTuple

import clarabel
import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

FEATURES = 4  # tests share this width, and so their compilations


def blobs(count=120, classes=2, apart=1.5, seed=0):
    """Overlapping float32 clouds with labels 0, 1, ... in turn."""
    rng = np.random.default_rng(seed)
    y = np.arange(count) % classes
    centres = np.random.default_rng(classes).normal(size=(classes, FEATURES))
    centres *= apart / np.linalg.norm(centres[0] - centres[1])
    return (centres[y] + rng.normal(size=(count, FEATURES))).astype(np.float32), y


def widen(X, dtype=np.float32):
    """Rows padded with zero columns to the shared width, which changes no kernel of a given gamma."""
    X = np.asarray(X, dtype)
    return np.pad(X, ((0, 0), (0, FEATURES - X.shape[1])))


def kernel_matrix(X, Z=None, kernel="rbf", gamma="scale", p=3, coef0=1.0):
    """Takes the kernel keywords of `jaxsvm.fit`."""
    X = np.asarray(X, float)
    Z = X if Z is None else np.asarray(Z, float)
    if isinstance(gamma, str):
        gamma = 1 / (Z.shape[1] * Z.var())
    if kernel in ("rbf", "laplacian"):
        metric = "sqeuclidean" if kernel == "rbf" else "cityblock"
        return np.exp(-cdist(X, Z, metric, w=np.broadcast_to(np.asarray(gamma, float), X.shape[1])))
    dots = X @ Z.T
    if kernel == "linear":
        return dots
    return {"poly": lambda inner: inner**p, "sigmoid": np.tanh}[kernel](coef0 + gamma * dots)


def coefficients(model, count):
    """`dual_coef` with an entry for each training row."""
    coef = np.zeros(count)
    coef[model.support] = model.dual_coef
    return coef


class Audit(NamedTuple):
    infeasibility: float  # the worst breach of a bound or a sum, relative to the coefficients' size
    violation: float  # the gap of the most violating pair, in the unit of `tol`
    primal: float
    dual: float

    @classmethod
    def of(cls, *numbers):
        return cls(*map(float, numbers))

    @property
    def gap(self):
        return (self.primal - self.dual) / max(abs(self.primal), 1e-300)

    def proves(self, tol=1e-3):
        return self.infeasibility <= 1e-6 and self.violation <= tol and self.gap <= max(tol, 1e-3)

    def check(self, tol=1e-3):
        assert self.proves(tol), f"{self}, gap={self.gap}"
        return self


def _infeasibility(coef, lower, upper, *sums):
    breaches = [(lower - coef).max(), (coef - upper).max(), *map(abs, sums)]
    return max(0, *breaches) / max(abs(coef).max(), 1e-300)


def _extremes(coef, lower, upper, rising, falling=None):
    """The least slope among the variables that can rise, and the greatest among those that can fall."""
    near = 1e-9 * abs(coef)
    falling = rising if falling is None else falling
    return rising[coef + near < upper].min(initial=np.inf), falling[coef - near > lower].max(initial=-np.inf)


def _violation(lowest, highest, offset=True):
    return max(0, highest - lowest) if offset else max(0, highest, -lowest)


def _weights(weights, count):
    return np.ones(count) if weights is None else np.asarray(weights, float)


def audit_margin(K, signs, coef, intercept, C=1.0, nu=None, weights=None, offset=True):
    """A two-class machine with `signs` of ±1. A ν-machine is measured in units of its margin."""
    weights, pull = _weights(weights, len(K)), K @ coef
    norm, mass, margins = coef @ pull, abs(coef).sum(), signs * (pull + intercept)
    if nu is not None:
        C = mass / (nu * weights.sum())
    bound = np.where(weights > 0, C, 0) * weights
    lower, upper = np.where(signs < 0, -bound, 0), np.where(signs > 0, bound, 0)
    groups = [signs != 0] if nu is None else [signs > 0, signs < 0]
    violation = max(_violation(*_extremes(coef[g], lower[g], upper[g], (pull - signs)[g]), offset) for g in groups)
    if np.isinf(C):
        least = margins[weights > 0].min()
        primal = norm / 2 / least**2 if least > 0 else np.inf
    else:
        primal = norm / 2 + bound @ np.maximum(0, 1 - margins)
    infeasibility = _infeasibility(coef, lower, upper, coef.sum() if offset else intercept)
    if nu is None:
        return Audit.of(infeasibility, violation, primal, mass - norm / 2)
    return Audit.of(infeasibility, violation, primal - mass, -norm / 2)


def audit_classifier(model, K, y, **settings):
    signs = np.where(np.asarray(y) == model.classes[1], 1.0, -1.0)
    return audit_margin(K, signs, coefficients(model, len(K)), model.intercept, **settings)


def audit_tube(K, y, coef, intercept, epsilon, C=1.0, nu=None, weights=None, offset=True):
    weights, pull, y = _weights(weights, len(K)), K @ coef, np.asarray(y, float)
    norm, bound, mass = coef @ pull, C * weights, abs(coef).sum()
    slopes = (pull - y + epsilon * np.where(outward, 1, -1) for outward in (coef >= 0, coef > 0))
    # Large targets have a tolerance in proportion. With ν, a pair may span both of the tube's sides.
    unit = max(1, np.sqrt(np.average((y - offset * np.average(y, weights=weights)) ** 2, weights=weights)) / 100)
    violation = _violation(*_extremes(coef, -bound, bound, *slopes), offset) / unit / (1 if nu is None else 2)
    primal = norm / 2 + bound @ np.maximum(0, abs(y - pull - intercept) - epsilon)
    balance = coef.sum() if offset else intercept
    if nu is None:
        dual = y @ coef - norm / 2 - epsilon * mass
        return Audit.of(_infeasibility(coef, -bound, bound, balance), violation, primal, dual)
    budget = nu * bound.sum()
    infeasibility = _infeasibility(coef, -bound, bound, balance, max(0, mass - budget))
    return Audit.of(infeasibility, violation, primal + budget * epsilon, y @ coef - norm / 2)


def audit_regressor(model, K, y, **settings):
    return audit_tube(K, y, coefficients(model, len(K)), model.intercept, float(model.epsilon), **settings)


def audit_level(K, coef, intercept, nu, weights=None):
    """A one-class machine. Where the origin lies amid the rows θ vanishes, so the gap has a floor to be relative to."""
    weights, pull = _weights(weights, len(K)), K @ coef
    norm, total = coef @ pull, nu * weights.sum()
    violation = _violation(*_extremes(coef, 0 * weights, weights, pull)) / max(1, abs(intercept) / 1e4)
    primal = norm / 2 + total * intercept + weights @ np.maximum(0, -intercept - pull)
    floor = 1e-9 * total**2 * np.average(abs(K.diagonal()), weights=weights)
    return Audit.of(_infeasibility(coef, 0, weights, coef.sum() - total), violation, primal - floor, -norm / 2 - floor)


def audit_one_class(model, K, nu, weights=None):
    return audit_level(K, coefficients(model, len(K)), model.intercept, nu, weights)


def squared_distances(K, alpha):
    """Of each row from the centre Σ alpha φ(x)."""
    return K.diagonal() - 2 * K @ alpha + alpha @ K @ alpha


def audit_ball(model, K, nu=None, weights=None):
    """The violation is relative to the rows' variance about the centre, or to the rounding of K if that is larger."""
    weights, alpha = _weights(weights, len(K)), coefficients(model, len(K))
    distances, square = squared_distances(K, alpha), float(model.radius) ** 2
    upper = np.where(weights > 0, np.inf, 0) if nu is None else weights / (nu * weights.sum())
    dual, floor = alpha @ distances, 1e-9 * abs(K.diagonal()).max() + 1e-300
    if nu is None:
        primal = max(square, distances[weights > 0].max())
    else:
        primal = square + upper @ np.maximum(0, distances - square)
    violation = _violation(*_extremes(alpha, 0 * weights, upper, -distances / 2)) / max(dual, floor)
    shift = floor * (dual < floor)
    return Audit.of(_infeasibility(alpha, 0, upper, alpha.sum() - 1), violation, primal + shift, dual + shift)


def solve_qp(K, linear, lower, upper, total=None):
    """The minimiser and the minimum of ½ βᵀKβ + linear·β over a box, with Σβ = total if that is given."""
    count = len(K)
    rows = np.vstack([np.eye(count), -np.eye(count)])
    limits = np.concatenate([np.broadcast_to(upper, count), -np.broadcast_to(lower, count)]).astype(float)
    rows, limits = rows[np.isfinite(limits)], limits[np.isfinite(limits)]
    cones = [clarabel.NonnegativeConeT(len(limits))]
    if total is not None:
        rows, limits, cones = (
            np.vstack([rows, np.ones(count)]),
            np.append(limits, total),
            [*cones, clarabel.ZeroConeT(1)],
        )
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    matrices = scipy.sparse.csc_matrix(np.triu(K)), np.asarray(linear, float), scipy.sparse.csc_matrix(rows)
    solution = clarabel.DefaultSolver(*matrices, limits, cones, settings).solve()
    assert str(solution.status) == "Solved"
    return np.array(solution.x), solution.obj_val
