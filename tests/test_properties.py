"""What holds for every machine on any data. Fits are compared by their values K @ dual_coef, which are unique."""

import dataclasses

import numpy as np
import oracles
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxsvm

quick = settings(
    max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
TOL = 1e-6


@dataclasses.dataclass(frozen=True)
class Case:
    machine: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    kernel: str
    C: float
    nu: float

    def fit(self, **keywords):
        keywords |= {"kernel": self.kernel, "sample_weight": self.weights}
        if self.machine in ("one_class", "enclosing_ball"):
            return getattr(jaxsvm, self.machine)(self.X, nu=self.nu, **keywords)
        return getattr(jaxsvm, self.machine)(self.X, self.y, C=self.C, **keywords)

    def matrix(self):
        variance = np.repeat(self.X, self.weights, 0).var(dtype=float)
        return oracles.kernel_matrix(self.X, kernel=self.kernel, gamma=1 / (oracles.FEATURES * variance))

    def audit(self, model):
        if self.machine in ("one_class", "enclosing_ball"):
            audit = oracles.audit_one_class if self.machine == "one_class" else oracles.audit_ball
            return audit(model, self.matrix(), self.nu, self.weights)
        audit = oracles.audit_classifier if self.machine == "fit" else oracles.audit_regressor
        return audit(model, self.matrix(), self.y, C=self.C, weights=self.weights)

    def rows(self, index):
        return dataclasses.replace(self, X=self.X[index], y=self.y[index], weights=self.weights[index])


@st.composite
def cases(draw, kernels=("rbf", "poly")):
    count, seed = draw(st.integers(2, 60)), draw(st.integers(0, 2**16))
    X, y = oracles.blobs(count, apart=draw(st.floats(0.1, 5)), seed=seed)
    rng = np.random.default_rng(seed)
    X = (np.round(X * 64) / 64)[np.arange(count) % draw(st.integers(2, count))]  # on a grid, with repeats
    weights = np.maximum(rng.integers(draw(st.integers(1, 4)), size=count), np.arange(count) < 2)
    if not weights[2:].any():
        weights[:] = 1
    return Case(
        draw(st.sampled_from(["fit", "regress", "one_class", "enclosing_ball"])),
        X * np.float32(2.0 ** draw(st.integers(-12, 12))),
        y,
        weights,
        draw(st.sampled_from(kernels)),
        10 ** draw(st.floats(-3, 3)),
        draw(st.floats(0.01, 1)),
    )


def assert_same_fit(case, other, **keywords):
    """`other` holds the same problem in another guise; both are evaluated on the rows of `case`."""
    model, twin = case.fit(tol=TOL, method="pairs"), other.fit(tol=TOL, **keywords)
    pulls = [fit.decision_function(case.X) - fit.intercept for fit in (model, twin)]
    assert_allclose(*pulls, atol=1e-3 * abs(pulls[0]).max() + 1e-5)
    assert_allclose(twin.report.objective, model.report.objective, rtol=1e-4, atol=1e-7)


@quick
@given(cases(), st.sampled_from(["pairs", "gradient"]))
def test_every_fit_is_feasible_and_optimal_in_float64(case, method):
    case = case if method == "pairs" else dataclasses.replace(case, kernel="rbf")
    model = case.fit(method=method)
    assert model.report.converged
    case.audit(model).check()


@quick
@given(cases(), st.randoms())
def test_the_order_of_the_rows_does_not_matter(case, random):
    assert_same_fit(case, case.rows(random.sample(range(len(case.X)), len(case.X))))


@quick
@given(cases())
def test_integer_weights_are_repeated_rows(case):
    repeated = case.rows(np.repeat(np.arange(len(case.X)), case.weights))
    assert_same_fit(case, dataclasses.replace(repeated, weights=np.ones(len(repeated.X), int)))


@quick
@given(cases(kernels=["rbf"]), st.integers(-(10**4), 10**4))
def test_a_shift_does_not_change_rbf(case, shift):
    shifted = dataclasses.replace(case, X=case.X + shift * np.float32(2.0 ** np.frexp(abs(case.X).max())[1]))
    model, twin = case.fit(tol=TOL), shifted.fit(tol=TOL)
    pulls = model.decision_function(case.X) - model.intercept, twin.decision_function(shifted.X) - twin.intercept
    assert_allclose(*pulls, atol=1e-3 * abs(pulls[0]).max() + 1e-5)


@quick
@given(cases(kernels=["rbf"]))
def test_both_kinds_of_step_agree(case):
    assert_same_fit(case, case, method="gradient")
