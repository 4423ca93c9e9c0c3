"""Each way to a product with the kernel matrix gives the same numbers: shared, sparse, or from a descent's own sums."""

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracles import audit_classifier, blobs, kernel_matrix
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._core import device
from jaxsvm._solver.plan import share_of


def mostly_zeros(count, width):
    """Rows of 0 to 20 entries, and noisy labels."""
    rng = np.random.default_rng(0)
    X = np.float32(rng.random((count, width)) * (rng.random((count, width)) < rng.uniform(0, 14 / width, (count, 1))))
    return X, X @ rng.normal(size=width) + 0.3 * rng.normal(size=count) > 0


def values_of(model, X, rows, **kernel):
    return kernel_matrix(rows, X[model.support], **kernel) @ model.dual_coef + model.intercept


@pytest.mark.parametrize("accelerator", [False, True])
def test_sparse_rows_over_many_blocks_and_batches(accelerator, monkeypatch):
    monkeypatch.setattr(device, "is_accelerator", lambda: accelerator)
    X, y = mostly_zeros(2000, 600 + accelerator)  # another width, so that each way compiles for itself
    rows = scipy.sparse.csr_array(X)
    model = jaxsvm.fit(rows, y, gamma=0.2, method="pairs")
    assert scipy.sparse.issparse(model.support_vectors)
    audit_classifier(model, kernel_matrix(X, gamma=0.2), y).check()
    assert_allclose(model.decision_function(rows), values_of(model, X, X, gamma=0.2), atol=1e-4)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_dense_rows_that_are_mostly_zeros_predict_alike_in_any_batch(offset):
    X, y = mostly_zeros(2000, 300)
    X[:, 0] += offset  # far from the origin, only centred rows keep their digits
    model = jaxsvm.fit(X[:200], y[:200], gamma=0.2)
    for rows in (X, X[:5]):
        assert_allclose(model.decision_function(rows), values_of(model, X, rows, gamma=0.2), atol=1e-4)


def test_rows_sorted_by_label_round_no_worse():
    X, y = blobs(3500, apart=0.5)
    X, y = X[np.argsort(y)], np.sort(y)
    model = jaxsvm.fit(X, y, C=10, gamma=0.01)
    audit_classifier(model, kernel_matrix(X, gamma=0.01), y, C=10).check()
    assert_allclose(model.decision_function(X), values_of(model, X, X, gamma=0.01), atol=3e-4)


@pytest.mark.parametrize(("count", "classes"), [(3500, 2), (200, 5)])
def test_folds_that_share_kernel_values_each_get_their_own_fit(count, classes):
    X, y = blobs(count, classes)
    cv, settings = StratifiedKFold(3, shuffle=True, random_state=0), {"gamma": 0.3, "tol": 1e-5}
    # The second C starts from the first, and is the best by this score.
    result = jaxsvm.sweep(
        X, y, C=[0.01, 3], cv=cv, scoring=lambda _, f: f.std(), response="decision_function", refit=False, **settings
    )
    expected = cross_val_predict(SVC(**result.best_params, **settings), X, y, cv=cv, method="decision_function")
    assert result.best_params == {"C": 3}
    assert_allclose(result.out_of_fold, expected, atol=1e-3)


def test_a_huge_row_spoils_no_problem_that_leaves_it_out():
    X, y = blobs(60)
    X[0] = 1e20

    def values(weights):
        return jaxsvm.fit(X, y, kernel="poly", gamma=0.3, sample_weight=weights, tol=1e-5).decision_function(X[1:])

    weights = np.ones((3, 60), np.float32)
    weights[:2, 0] = 0
    weights[1, 1:30] = 2
    for found, own in zip(jax.vmap(values)(weights)[:2], weights, strict=False):
        expected = SVC(kernel="poly", gamma=0.3, coef0=1, tol=1e-6).fit(X[1:], y[1:], own[1:]).decision_function(X[1:])
        assert_allclose(found, expected, atol=5e-3)


@pytest.mark.parametrize(("labels", "share"), [("aaaa", 4), ("aabb", 2), ("aaaabb", 2), ("aab", 1), ("a", 1)])
def test_only_whole_groups_on_the_same_rows_share(labels, share):
    assert share_of(np.array([[0, ord(label)] for label in labels])) == share


@pytest.mark.parametrize("shape", [(3, 1), (1, 3), (1, 1)])
def test_sparse_rows_of_one_row_or_column(shape):
    X = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    found = jaxsvm.gram(jaxsvm.kernels.RBF(0.5), scipy.sparse.csr_array(X))
    assert_allclose(found, kernel_matrix(X, gamma=0.5), atol=1e-6)


@pytest.mark.parametrize(("kernel", "size"), [("rbf", 3e38), ("rbf", -1e60), ("poly", 1e20)])
def test_a_new_row_beyond_the_range_of_float32(kernel, size):
    X, y = blobs()
    model, row = jaxsvm.fit(X, y, kernel=kernel, gamma=0.3), np.full((1, X.shape[1]), size)
    assert_allclose(model.decision_function(row), values_of(model, X, row, kernel=kernel, gamma=0.3), rtol=1e-5)


def test_sparse_rows_of_several_classes_with_the_linear_kernel():
    rows, labels = scipy.sparse.random_array((150, 5000), density=0.01, format="csr", rng=0), np.arange(150) % 3
    expected = SVC(kernel="linear", decision_function_shape="ovo").fit(rows.toarray(), labels)
    values = jaxsvm.fit(rows, labels, kernel="linear").pairwise_decision_function(rows)
    assert_allclose(values, expected.decision_function(rows.toarray()), atol=3e-3)
