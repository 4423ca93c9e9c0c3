"""Derivatives of decision values, against finite differences of Clarabel in float64.

A case is a dict of parameters. Each one is checked along a random direction of its own.
"""

import clarabel
import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxsvm
from jaxsvm.kernels import RBF, Laplacian, Linear, Polynomial, Sigmoid

pytestmark = pytest.mark.usefixtures("quick_compilation")

TOL = 1e-7
MIX = np.array([1.0, -0.7, 0.4, 1.3, -1.1])  # of the values at the new rows, to make one number


def case(rows=30, seed=0, **settings):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    t = X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * rng.normal(size=rows)
    params = {"X": X, "t": t, "w": rng.uniform(0.5, 2, rows), "Z": rng.normal(size=(len(MIX), 3))} | settings
    return {name: np.float32(value).astype(float) for name, value in params.items()}


def labels_of(params):
    return np.where(params["t"] > 0, 1.0, -1.0)


def minimise(K, linear, lower, upper, groups, totals):
    """β that minimises ½βᵀKβ + linear·β in the box with groups @ β = totals, and the equalities' multipliers."""
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-13
    eye, groups = scipy.sparse.eye(len(K)), np.reshape(groups, (len(totals), len(K)))
    solution = clarabel.DefaultSolver(
        scipy.sparse.csc_matrix(np.triu(K)),
        linear,
        scipy.sparse.vstack([scipy.sparse.csc_matrix(groups, dtype=float), eye, -eye], "csc"),
        np.concatenate([totals, upper, -lower]),
        [clarabel.ZeroConeT(len(totals)), clarabel.NonnegativeConeT(2 * len(K))],
        settings,
    ).solve()
    assert str(solution.status) in ("Solved", "AlmostSolved")
    return np.array(solution.x), np.array(solution.z[: len(totals)])


def rbf(p, A, B):
    mean = np.average(p["X"].mean(1), weights=p["w"])
    gamma = p.get("gamma", 1 / np.average(((p["X"] - mean) ** 2).sum(1), weights=p["w"]))
    return np.exp(-(gamma * (A[:, None] - B) ** 2).sum(2))


def linear(p, A, B):
    return A @ B.T


def classifier(p, y, kernel=rbf, offset=True):
    K, new = kernel(p, p["X"], p["X"]), kernel(p, p["Z"], p["X"])
    bound = y * p["w"] * p.get("C", 1)
    box = np.minimum(bound, 0), np.maximum(bound, 0)
    if "nu" in p:
        beta, z = minimise(K, 0 * y, *box, [y > 0, y < 0], p["nu"] * p["w"].sum() / 2 * np.array([1, -1]))
        return (new @ beta + z.mean()) / ((z[1] - z[0]) / 2)
    beta, z = minimise(K, -y, *box, [y * y] * offset, [0.0] * offset)
    return new @ beta + z.sum()


def regression(p, kernel=rbf):
    K, new = np.tile(kernel(p, p["X"], p["X"]), (2, 2)), np.tile(kernel(p, p["Z"], p["X"]), 2)
    side = np.repeat([1.0, -1.0], len(p["t"]))
    bound = side * p["C"] * np.tile(p["w"], 2)
    sums = (
        ([side > 0, side < 0], p["C"] * p["nu"] * p["w"].sum() / 2 * side[[0, -1]]) if "nu" in p else (side**2, [0.0])
    )
    costs = side * p.get("epsilon", 0) - np.tile(p["t"], 2)
    beta, z = minimise(K, costs, np.minimum(bound, 0), np.maximum(bound, 0), *sums)
    return new @ beta + z.mean()


def one_class(p):
    w = p["w"]
    alpha, z = minimise(rbf(p, p["X"], p["X"]), 0 * w, 0 * w, w, w**0, [p["nu"] * w.sum()])
    return rbf(p, p["Z"], p["X"]) @ alpha + z[0]


def ball(p, kernel):
    w, K = p["w"], kernel(p, p["X"], p["X"])
    upper = w / (p["nu"] * w.sum()) if "nu" in p else 2 * w**0
    alpha, z = minimise(K, -np.diag(K) / 2, 0 * w, upper, w**0, [1.0])
    values = 2 * (kernel(p, p["Z"], p["X"]) @ alpha + z[0]) - np.diag(kernel(p, p["Z"], p["Z"]))
    return values + np.sqrt(alpha @ K @ alpha + 2 * z[0])  # with the radius


def ridge(p, kernel=rbf):
    return kernel(p, p["Z"], p["X"]) @ np.linalg.solve(kernel(p, p["X"], p["X"]) + np.diag(p["alpha"] / p["w"]), p["t"])


def keywords(p):
    return {"sample_weight": p["w"], "tol": TOL} | {k: p[k] for k in ("C", "nu", "epsilon", "gamma", "alpha") if k in p}


def total(ours):
    """From a function that gives a model, or the values at Z, to one number."""

    def function(p):
        result = ours(p)
        return (MIX * (result.decision_function(p["Z"]) if isinstance(result, jaxsvm.Model) else result)).sum()

    return function


def assert_slopes(gradient, reference, params, step=2e-5):
    rng = np.random.default_rng(1)
    found, expected = {}, {}
    for name, value in params.items():
        direction = rng.normal(size=value.shape) if value.ndim else value
        ahead, behind = (MIX @ reference(params | {name: value + sign * step * direction}) for sign in (1, -1))
        found[name], expected[name] = float(np.sum(gradient[name] * direction)), (ahead - behind) / (2 * step)
    assert found == pytest.approx(expected, rel=2e-3, abs=3e-4)


def check(ours, reference, params, transform=lambda function: function, **options):
    value, gradient = transform(jax.value_and_grad(total(ours)))(params)
    assert_allclose(value, MIX @ reference(params), atol=1e-4, rtol=1e-4)
    assert_slopes(gradient, reference, params, **options)


@pytest.mark.parametrize(
    ("settings", "offset"),
    [({"C": 2}, True), ({"C": 2, "gamma": 0.4}, True), ({"C": 2, "gamma": 0.4}, False), ({"nu": 0.45}, True)],
    ids=["scale", "gamma", "no offset", "nu"],
)
def test_classifier(settings, offset):
    params = case(**settings)
    y = labels_of(params)
    check(
        lambda p: jaxsvm.fit(p["X"], y, offset=offset, **keywords(p)), lambda p: classifier(p, y, rbf, offset), params
    )


def test_hard_margin():
    params = case(gamma=1.5)
    y = labels_of(params)
    check(lambda p: jaxsvm.fit(p["X"], y, C=np.inf, **keywords(p)), lambda p: classifier(p | {"C": 1e3}, y), params)


@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
def test_many_classes_and_their_weights(multiclass):
    params = case(C=2, gamma=0.4, by_class=[1, 2, 0.5])
    codes = np.digitize(params["t"], [-0.6, 0.6])
    mix = np.array([1, -2, 0.5])

    def ours(p):
        model = jaxsvm.fit(p["X"], codes, multiclass=multiclass, class_weight=p["by_class"], **keywords(p))
        return (model.decision_function if multiclass == "ovr" else model.pairwise_decision_function)(p["Z"]) @ mix

    def reference(p):
        w = p["w"] * p["by_class"][codes]
        pairs = [(0, 1), (0, 2), (1, 2)] if multiclass == "ovo" else [(c, c - 1, c - 2) for c in range(3)]
        used = [(pair[0], np.isin(codes, np.mod(pair, 3))) for pair in pairs]
        return mix @ [classifier(p | {"X": p["X"][m], "w": w[m]}, np.where(codes[m] == c, 1.0, -1)) for c, m in used]

    check(ours, reference, params)


@pytest.mark.parametrize("tube", [{"epsilon": 0.2}, {"nu": 0.475}], ids=["epsilon", "nu"])
def test_regression(tube):
    check(lambda p: jaxsvm.regress(p["X"], p["t"], **keywords(p)), regression, case(C=2, **tube))


def test_one_class():
    check(lambda p: jaxsvm.one_class(p["X"], **keywords(p)), one_class, case(nu=0.3))


@pytest.mark.parametrize("settings", [{}, {"nu": 0.3}], ids=["hard", "soft"])
def test_ball_and_its_radius(settings):
    def ours(p):
        model = jaxsvm.enclosing_ball(p["X"], kernel="linear", **keywords(p))
        return model.decision_function(p["Z"]) + model.radius

    check(ours, lambda p: ball(p, linear), case(**settings))


@pytest.mark.parametrize("targets", [{}, {"t": np.zeros(30)}], ids=["targets", "zeros"])
def test_ridge(targets):
    check(lambda p: jaxsvm.ridge(p["X"], p["t"], **keywords(p)), ridge, case(alpha=0.3, **targets))


def test_every_kernel_parameter_and_what_a_function_closes_over():
    """The Laplacian kernel has a kink on the whole diagonal, and here also at the first new row."""
    params = case(C=1, rbf=[0.2, 0.5, 0.9], laplace=[0.3, 0.6, 0.1], poly=[0.2, 0.7], tanh=[0.02, 0.1], size=1.5)
    params |= {"map": np.array([[1, 0.5], [-0.25, 1], [0.5, 0.5]])}
    params["Z"][0] = params["X"][0]
    y = labels_of(params)

    def ours(p):
        def cauchy(x, z):
            return 1 / (1 + jnp.sum(((x - z) @ p["map"]) ** 2))

        kernel = p["size"] * RBF(p["rbf"]) + Laplacian(p["laplace"]) * Polynomial(2, *p["poly"])
        return jaxsvm.fit(p["X"], y, kernel=kernel + Sigmoid(*p["tanh"]) + Linear() + cauchy, **keywords(p))

    def kernel(p, A, B):
        gaps, dots = A[:, None] - B, A @ B.T
        values = p["size"] * np.exp(-(gaps**2) @ p["rbf"]) + np.tanh(p["tanh"][0] * dots + p["tanh"][1]) + dots
        values += np.exp(-abs(gaps) @ p["laplace"]) * (p["poly"][0] * dots + p["poly"][1]) ** 2
        return values + 1 / (1 + ((gaps @ p["map"]) ** 2).sum(2))

    check(ours, lambda p: classifier(p, y, kernel), params)


def test_precomputed_kernel():
    params = case(C=2)
    y = labels_of(params)

    def kernel(p, A, B):
        return (1 + A @ B.T / 3) ** 3

    def ours(p):
        model = jaxsvm.fit(kernel(p, p["X"], p["X"]), y, kernel="precomputed", **keywords(p))
        return model.decision_function(kernel(p, p["Z"], p["X"]))

    check(ours, lambda p: classifier(p, y, kernel), params)


def repeated(p):
    return p | {"X": p["X"][np.arange(30) % 15]}


@pytest.mark.parametrize("method", ["pairs", "gradient"])
@pytest.mark.parametrize("kernel", [linear, rbf])
def test_singular_systems(kernel, method):
    """Every row is there twice and the two move together; the linear kernel also has rank 3."""
    params = case(C=2)
    y = np.tile(labels_of(params)[:15], 2)
    check(
        lambda p: jaxsvm.fit(repeated(p)["X"], y, kernel=kernel.__name__, method=method, **keywords(p)),
        lambda p: classifier(repeated(p), y, kernel),
        params,
    )


def test_finite_where_one_of_two_repeated_rows_moves():
    params = repeated(case(C=2))
    y = np.tile(labels_of(params)[:15], 2)
    gradient = jax.grad(total(lambda p: jaxsvm.fit(p["X"], y, method="gradient", **keywords(p))))(params)
    assert all(np.isfinite(leaf).all() for leaf in gradient.values())


def test_no_free_variable():
    """All rows are at their bound, and the intercept is the middle of the interval that they allow."""
    params = case(C=0.01, gamma=0.4)
    y, ones = np.where(params["t"] > np.median(params["t"]), 1.0, -1), np.ones(30)
    del params["w"]

    def reference(p):
        room = y - p["C"] * rbf(p | {"w": ones}, p["X"], p["X"]) @ y
        return p["C"] * rbf(p | {"w": ones}, p["Z"], p["X"]) @ y + (room[y > 0].min() + room[y < 0].max()) / 2

    assert_allclose(jaxsvm.fit(params["X"], y, C=0.01, gamma=0.4).alpha, np.full(30, 0.01))
    check(lambda p: jaxsvm.fit(p["X"], y, **keywords(p | {"w": ones})), reference, params)


@pytest.mark.parametrize(
    ("machine", "settings"),
    [(jaxsvm.regress, {"C": 2, "epsilon": 0.2}), (jaxsvm.ridge, {"alpha": 0.3})],
    ids=["regress", "ridge"],
)
def test_forward_mode_equals_reverse_mode(machine, settings):
    params, function = case(**settings), total(lambda p: machine(p["X"], p["t"], **keywords(p)))
    direction, gradient = case(seed=1, **settings), jax.grad(function)(params)
    expected = sum(np.sum(gradient[name] * direction[name]) for name in params)
    assert_allclose(jax.jvp(function, (params,), (direction,))[1], expected, rtol=1e-3)


def test_second_order():
    params = case(C=2, gamma=0.4)
    y, point, step = labels_of(params), np.array([2, 0.4]), 1e-3

    def ours(point):
        return total(lambda p: jaxsvm.fit(p["X"], y, **keywords(p)))(params | {"C": point[0], "gamma": point[1]})

    def reference(point):
        return MIX @ classifier(params | {"C": point[0], "gamma": point[1]}, y)

    steps = step * np.diag(point)
    expected = [
        [sum(s * t * reference(point + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps] for b in steps
    ] / (4 * step**2 * np.outer(point, point))
    assert_allclose(jax.hessian(ours)(point), expected, rtol=5e-3, atol=1e-3)


def test_tiles_under_jit():
    params = case(rows=560, C=2, gamma=0.7)
    y = labels_of(params)
    fixed = {name: params.pop(name) for name in ("t", "w", "C")}
    check(
        lambda p: jaxsvm.fit(p["X"], y, **keywords(p | fixed)),
        lambda p: classifier(p | fixed, y),
        params,
        jax.jit,
        step=3e-6,
    )


def test_tiles_in_ridge_and_prediction():
    params = case(rows=600, alpha=0.5, gamma=0.7)
    many = np.arange(600) % len(MIX)
    check(lambda p: jaxsvm.ridge(p["X"], p["t"], **keywords(p)).predict(p["Z"][many])[-5:], ridge, params, jax.jit)


def test_the_backward_pass_holds_no_square_matrix():
    rows = 200_000
    X = jax.ShapeDtypeStruct((rows, 3), np.float32)
    gradient = jax.grad(lambda X: jaxsvm.fit(X, np.arange(rows) % 2).decision_function(X).sum())

    def largest(jaxpr):
        sizes = [getattr(v.aval, "size", 0) for equation in jaxpr.eqns for v in equation.outvars]
        return max([0, *sizes, *map(largest, jax.extend.core.subjaxprs(jaxpr))])

    assert largest(jax.make_jaxpr(gradient)(X).jaxpr) < 512 * rows


@pytest.mark.parametrize("order", ["vmap of grad", "grad of vmap"])
def test_batches(order):
    cases = [case(seed=seed, C=C, gamma=0.4) for seed, C in enumerate([2, 0.7])]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *cases)
    one = total(lambda p: jaxsvm.fit(p["X"], p["t"] > 0, **keywords(p)))
    gradients = (jax.vmap(jax.grad(one)) if order == "vmap of grad" else jax.grad(lambda b: jax.vmap(one)(b).sum()))(
        batch
    )
    for number, params in enumerate(cases):
        gradient = {name: leaf[number] for name, leaf in gradients.items()}
        assert_slopes(gradient, lambda p: classifier(p, labels_of(p)), params)


def test_more_free_variables_than_a_factorisation_holds(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    y = rows[:, 0] > rows[:, 1] ** 2

    def loss(C, rows):
        return jaxsvm.fit(rows, y, C=C, gamma=0.5, tol=1e-5).decision_function(rows[:7] + 0.3).sum()

    factorised = jax.grad(loss, (0, 1))(5.0, rows)
    monkeypatch.setattr("jaxsvm._solver.linear.FACTORISED", (4,))
    jax.clear_caches()
    for iterated, expected in zip(jax.grad(loss, (0, 1))(5.0, rows), factorised, strict=True):
        assert_allclose(iterated, expected, atol=1e-3)
    jax.clear_caches()
