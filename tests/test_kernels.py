"""Kernels against their formulas, their feature maps and Mercer's condition."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import audit_classifier, blobs, kernel_matrix

import jaxsvm
from jaxsvm.kernels import RBF, Function, Laplacian, Linear, Polynomial, Sigmoid

X, Y = blobs(40)
Z = blobs(7, seed=1)[0]
PER_FEATURE = np.array([0.5, 0.0, 2.0, 0.1])
FORMULAS = [
    (Linear(), {"kernel": "linear"}),
    (Polynomial(3, 0.5, 1), {"kernel": "poly", "gamma": 0.5}),
    (Polynomial(3, 1, 0), {"kernel": "poly", "gamma": 1, "coef0": 0}),
    (RBF(0.3), {"gamma": 0.3}),
    (RBF(PER_FEATURE), {"gamma": PER_FEATURE}),
    (Laplacian(0.3), {"kernel": "laplacian", "gamma": 0.3}),
    (Laplacian(PER_FEATURE), {"kernel": "laplacian", "gamma": PER_FEATURE}),
    (Sigmoid(0.2, -0.5), {"kernel": "sigmoid", "gamma": 0.2, "coef0": -0.5}),
]


def assert_float32_close(actual, expected):
    assert_allclose(actual, expected, rtol=2e-5, atol=2e-6 * abs(expected).max())


def cauchy(x, z):
    return 1 / (1 + jnp.sum((x - z) ** 2))


@pytest.mark.parametrize(("kernel", "formula"), FORMULAS, ids=[repr(kernel) for kernel, _ in FORMULAS])
def test_formulas(kernel, formula):
    K = jaxsvm.gram(kernel, X, Z)
    assert (K.shape, K.dtype) == ((40, 7), np.float32)
    assert_float32_close(K, kernel_matrix(X, Z, **formula))


@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "laplacian", "sigmoid"])
def test_names_have_the_defaults_of_fit(name):
    assert_float32_close(jaxsvm.gram(name, X, Z), kernel_matrix(Z, X, name).T)


def test_a_kernel_is_a_function_of_two_rows():
    assert RBF(0.3)(X[0], X[1]) == pytest.approx(kernel_matrix(X, gamma=0.3)[0, 1], rel=1e-5)


def test_the_cubic_kernel_is_the_product_of_its_feature_maps():
    x = np.linspace(-2, 2, 9)[:, None]
    features = np.hstack([x**0, 3**0.5 * x, 3**0.5 * x**2, x**3])
    assert_float32_close(jaxsvm.gram(Polynomial(p=3), x), features @ features.T)


def test_the_homogeneous_quadratic_kernel_pairs_all_products_of_features():
    features = np.einsum("ni,nj->nij", X, X, dtype=float).reshape(len(X), -1)
    assert_float32_close(jaxsvm.gram(Polynomial(p=2, coef0=0), X), features @ features.T)


def test_sums_products_and_multiples():
    kernel = np.float32(2) * RBF(0.3) + Linear() * Laplacian(0.1) * 0.5 + 1 + cauchy
    product = kernel_matrix(X, kernel="linear") * kernel_matrix(X, kernel="laplacian", gamma=0.1)
    own = 1 / (1 + ((X[:, None] - X.astype(float)) ** 2).sum(2))
    K = 2 * kernel_matrix(X, gamma=0.3) + product / 2 + 1 + own
    assert_float32_close(jaxsvm.gram(kernel, X), K)
    model = jaxsvm.fit(X, Y, kernel=kernel)
    audit_classifier(model, K, Y).check()
    assert_allclose(model.decision_function(X), K[:, model.support] @ model.dual_coef + model.intercept, atol=1e-4)


@pytest.mark.parametrize("factor", [0, -1, np.nan, [1, 2]], ids=str)
def test_only_positive_numbers_combine_with_a_kernel(factor):
    with pytest.raises(ValueError, match="positive numbers"):
        RBF() * factor


def test_kernels_are_immutable_pytrees_with_a_static_degree():
    kernel = 2 * Polynomial(4, 0.5, 3.0)
    assert jax.tree.leaves(kernel) == [2, 0.5, 3.0]
    assert repr(jax.tree.map(lambda leaf: 2 * leaf, kernel)) == "4 * Polynomial(p=4, gamma=1, coef0=6)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        kernel.right.gamma = 1


def test_a_gamma_per_feature_is_a_rescaling_of_the_columns():
    model = jaxsvm.fit(X, Y, gamma=PER_FEATURE)
    audit_classifier(model, kernel_matrix(X * PER_FEATURE**0.5, gamma=1), Y).check()


def test_rows_may_be_integer_tokens():
    tokens = np.random.default_rng(0).integers(3, size=(40, 6)) + 2**24  # float32 would merge these
    y = tokens[:, 0] == tokens[:, 0].max()
    K = (tokens[:, None] == tokens).sum(2).astype(float)
    model = jaxsvm.fit(tokens, y, kernel=lambda x, z: jnp.sum(x == z))
    audit_classifier(model, K, y).check()
    assert_array_equal(model.support_vectors, tokens[model.support])
    assert_array_equal(model.predict(tokens), y)


def test_rows_may_have_several_axes():
    matrices = X.reshape(-1, 2, 2)
    kernel = Function(lambda x, z: jnp.trace(x @ z.T))
    K = kernel_matrix(X, kernel="linear")
    model = jaxsvm.fit(matrices, Y, kernel=kernel)
    audit_classifier(model, K, Y).check()
    assert_allclose(
        model.decision_function(matrices), K[:, model.support] @ model.dual_coef + model.intercept, atol=1e-4
    )


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian", cauchy])
def test_mercer_kernels_pass(kernel):
    assert jaxsvm.is_positive_semidefinite(kernel, X)


def test_indefinite_kernels_fail_mercers_condition():
    assert np.linalg.eigvalsh(kernel_matrix(X, kernel="sigmoid", gamma=1))[0] < -0.1
    assert not jaxsvm.is_positive_semidefinite(Sigmoid(), X)
    assert not jaxsvm.is_positive_semidefinite(Polynomial(coef0=-1), X)


def test_mercers_condition_on_a_matrix():
    assert jaxsvm.is_positive_semidefinite("precomputed", [[2, 1], [1, 2]])
    assert not jaxsvm.is_positive_semidefinite("precomputed", [[1, 2], [2, 1]])
    assert not jaxsvm.is_positive_semidefinite("precomputed", [[2, 1], [0, 2]])


def test_gram_refuses_what_it_cannot_compute():
    with pytest.raises(ValueError, match="its own Gram matrix"):
        jaxsvm.gram("precomputed", np.eye(3))
    with pytest.raises(ValueError, match="features"):
        jaxsvm.gram("rbf", X, Z[:, :2])
