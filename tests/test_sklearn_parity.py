"""The estimators give the values, layouts and signs of scikit-learn's."""

import numpy as np
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import kernel_ridge, svm
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel

import jaxsvm.sklearn as ours
from jaxsvm.sklearn import SVC, SVDD, KernelRidge

# One shape throughout, so that little compiles.
RNG = np.random.default_rng(0)
LABELS = RNG.integers(0, 3, 90)
X, NEW = RNG.normal(size=(90, 4)) + np.eye(4)[LABELS] * 1.5, RNG.normal(size=(40, 4))
TARGETS = np.sin(X[:, 0]) + X[:, 1] + 0.3 * RNG.normal(size=90)
WEIGHTS = RNG.uniform(0.5, 2, 90)
PROBLEMS = [
    pytest.param("SVC", LABELS == 1, id="SVC-2"),
    pytest.param("SVC", LABELS, id="SVC-3"),
    pytest.param("NuSVC", LABELS == 1, id="NuSVC-2"),
    pytest.param("NuSVC", LABELS, id="NuSVC-3"),
    pytest.param("SVR", TARGETS, id="SVR"),
    pytest.param("NuSVR", TARGETS, id="NuSVR"),
    pytest.param("OneClassSVM", None, id="OneClassSVM"),
]


def fit_both(name, rows, y, sample_weight=None, **settings):
    return [getattr(module, name)(tol=1e-5, **settings).fit(rows, y, sample_weight) for module in (ours, svm)]


def values(estimator, rows):
    return getattr(estimator, "decision_function", estimator.predict)(rows)


def assert_same_attributes(found, expected):
    names = [name for name in vars(expected) if name.endswith("_") and not name.startswith("_")]
    for name in [*names, "n_support_", *["coef_"] * hasattr(expected, "coef_")]:
        a, b = getattr(found, name), getattr(expected, name)
        assert type(a) is type(b), name
        a, b = (v.toarray() if scipy.sparse.issparse(v) else np.asarray(v) for v in (a, b))
        assert (a.shape, a.dtype) == (b.shape, b.dtype), name
        if name != "n_iter_":
            assert_allclose(a, b, atol=3e-3, err_msg=name)
    assert hasattr(found, "coef_") == hasattr(expected, "coef_")


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(("name", "y"), PROBLEMS)
def test_attributes_and_values(name, y, kernel):
    shift = 3 * (y is None)  # a linear one-class machine needs the origin outside the rows
    found, expected = fit_both(name, X + shift, y, kernel=kernel)
    assert_same_attributes(found, expected)
    assert_allclose(values(found, NEW), values(expected, NEW), atol=1e-3, rtol=1e-4)
    assert_allclose(found.predict(NEW), expected.predict(NEW), atol=1e-3)
    assert found.predict(NEW).dtype == expected.predict(NEW).dtype
    if y is None:
        assert_allclose(found.score_samples(NEW), expected.score_samples(NEW), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("name", "y"), PROBLEMS)
def test_sample_weights(name, y):
    found, expected = fit_both(name, X, y, WEIGHTS, gamma=0.3)
    assert_allclose(values(found, NEW), values(expected, NEW), atol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"gamma": "auto"},
        {"gamma": 0},
        {"kernel": "poly", "coef0": 0.5},
        {"kernel": "poly", "degree": 0},
        {"class_weight": "balanced"},
        {"class_weight": {1: 3.0}},
        {"class_weight": {0: 1, 1: 2, 2: 3, 9: 4}},
    ],
    ids=str,
)
def test_settings(settings):
    found, expected = fit_both("SVC", X, LABELS, decision_function_shape="ovo", **settings)
    assert_allclose(found.class_weight_, expected.class_weight_)
    assert_allclose(found.decision_function(NEW), expected.decision_function(NEW), atol=1e-3)


def test_pairs_of_four_classes_and_tied_votes():
    labels, queries = np.random.default_rng(1).integers(0, 4, 90), np.random.default_rng(2).normal(size=(200, 4))
    found, expected = fit_both("SVC", X, labels, C=10, decision_function_shape="ovo")
    assert_same_attributes(found, expected)
    assert_allclose(found.decision_function(queries), expected.decision_function(queries), atol=1e-3)
    queries = queries[abs(expected.decision_function(queries)).min(1) > 1e-3]
    predictions = []
    for break_ties in (False, True):
        for estimator in (found, expected):
            estimator.set_params(decision_function_shape="ovr", break_ties=break_ties)
        predictions.append(found.predict(queries))
        assert_array_equal(predictions[-1], expected.predict(queries))
    assert (predictions[0] != predictions[1]).any()
    assert_array_equal(predictions[1], found.decision_function(queries).argmax(1))
    with pytest.raises(ValueError, match="break_ties"):
        found.set_params(decision_function_shape="ovo").predict(queries)


@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
@pytest.mark.parametrize(("name", "y"), [PROBLEMS[1], PROBLEMS[4]])
def test_sparse_rows_give_sparse_attributes(name, y, interface):
    rows, new = (scipy.sparse.csr_array(np.where(abs(v) > 0.5, v, 0)) for v in (X, NEW))
    with sklearn.config_context(sparse_interface=interface):
        found, expected = fit_both(name, rows, y, kernel="linear")
        for attribute in ("support_vectors_", "dual_coef_", "coef_"):
            a, b = getattr(found, attribute), getattr(expected, attribute)
            assert isinstance(a, getattr(scipy.sparse, interface))
            assert_allclose(a.toarray(), b.toarray(), atol=3e-3)
    assert_allclose(values(found, new), values(expected, new), atol=1e-3)
    assert_allclose(values(found, new.toarray()), values(found, new.tocoo()), atol=1e-5)


def test_coef_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        SVC(kernel="linear").fit(X, LABELS).coef_[0, 0] = 1


@pytest.mark.parametrize(("name", "y"), PROBLEMS)
def test_precomputed_and_callable_kernels(name, y):
    for kernel, rows, new in (("precomputed", rbf_kernel(X), rbf_kernel(NEW, X)), (rbf_kernel, X, NEW)):
        found, expected = fit_both(name, rows, y, kernel=kernel)
        assert_same_attributes(found, expected)
        assert_allclose(values(found, new), values(expected, new), atol=1e-3)


def test_a_callable_kernel_takes_texts():
    def shared_letters(texts, others):
        return [[len(set(a) & set(b)) for b in others] for a in texts]

    texts, labels = ["abc", "abd", "ab", "xyz", "xy", "wyz"], [0, 0, 0, 1, 1, 1]
    found, expected = fit_both("SVC", texts, labels, kernel=shared_letters)
    assert found.shape_fit_ == expected.shape_fit_
    assert_allclose(found.decision_function(["acx", "z"]), expected.decision_function(["acx", "z"]), atol=1e-3)
    with pytest.raises(ValueError, match=r"must return a matrix.*\(6, 6\)"):
        SVC(kernel=lambda a, b: 1.0).fit(texts, labels)


def test_svdd_is_the_one_class_machine_under_rbf():
    ball, machine = SVDD(nu=0.2, tol=1e-5).fit(X), svm.OneClassSVM(nu=0.2, tol=1e-5).fit(X)
    scale = 0.2 * len(X)
    assert_array_equal(ball.support_, machine.support_)
    assert_allclose(ball.dual_coef_ * scale, machine.dual_coef_, atol=3e-3)
    assert_allclose(ball.decision_function(NEW) * scale / 2, machine.decision_function(NEW), atol=1e-3)


def test_svdd_measures_distances_however_the_kernel_is_given():
    ball = SVDD(kernel="linear", nu=None).fit(X)
    assert (ball.predict(X) == 1).all()
    assert_allclose(ball.score_samples(NEW), -((NEW - ball.coef_) ** 2).sum(1), atol=1e-3)
    assert_allclose(ball.offset_, [-(ball.radius_**2)])
    many = np.tile(NEW, (7, 1))  # more rows than one block of the diagonal
    by_function = SVDD(kernel=linear_kernel, nu=None).fit(X)
    assert_allclose(by_function.decision_function(many), np.tile(ball.decision_function(NEW), 7), atol=1e-2)
    by_matrix = SVDD(kernel="precomputed", nu=None)
    assert (by_matrix.fit_predict(X @ X.T) == 1).all()
    assert_allclose(by_matrix.score_samples(NEW @ X.T, (NEW**2).sum(1)), ball.score_samples(NEW), atol=1e-2)
    with pytest.raises(ValueError, match="diagonal="):
        by_matrix.predict(NEW @ X.T)


def assert_same_ridge(rows, y, new, sample_weight=None, **settings):
    found, expected = (kind(**settings).fit(rows, y, sample_weight) for kind in (KernelRidge, kernel_ridge.KernelRidge))
    assert_allclose(found.dual_coef_, expected.dual_coef_, atol=1e-5, strict=True)
    assert_allclose(found.predict(new), expected.predict(new), atol=1e-3, strict=True)
    assert found.X_fit_.shape == rows.shape


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"kernel": "rbf"},
        {"kernel": "laplacian", "gamma": 0.1},
        {"kernel": "polynomial", "degree": 3.0, "coef0": 0.5},
        {"kernel": "poly", "degree": 1.5},
        {"kernel": "sigmoid", "gamma": 0.01},
        {"kernel": "cosine"},
        {"kernel": "chi2", "gamma": 0.5},
        {"kernel": "additive_chi2", "alpha": 400},
        {"kernel": lambda x, z, scale: scale * np.minimum(x, z).sum(), "kernel_params": {"scale": 2}},
    ],
    ids=lambda settings: getattr(kernel := settings.get("kernel", "linear"), "__name__", kernel),
)
def test_ridge_kernels(settings):
    assert_same_ridge(abs(X), TARGETS, abs(NEW), WEIGHTS, **settings)


@pytest.mark.parametrize("alpha", [0.5, [0.5], [2.0, 0.1, 2.0], np.array([3, 1, 2])], ids=str)
def test_ridge_with_several_outputs(alpha):
    assert_same_ridge(X, np.c_[TARGETS, X[:, 2], LABELS], NEW, alpha=alpha)


def test_ridge_with_sparse_rows_a_precomputed_kernel_and_zero_weights():
    assert_same_ridge(scipy.sparse.csc_array(X), TARGETS[:, None], scipy.sparse.csr_array(NEW))
    assert_same_ridge(rbf_kernel(X), TARGETS, rbf_kernel(NEW, X), kernel="precomputed")
    assert_same_ridge(X, TARGETS, NEW, WEIGHTS * (np.arange(90) >= 20))
