"""Exported models predict the same in the real LIBSVM."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import jaxsvm
from jaxsvm.kernels import RBF, Laplacian, Linear, Polynomial, Sigmoid

svmutil = pytest.importorskip("libsvm.svmutil")

FOLDER = Path(__file__).parent / "fixtures" / "v1"
X, NEW = np.random.default_rng(0).normal(size=(2, 24, 3))
TWO, THREE = np.where(X[:, 0] > 0, 7, -2), np.digitize(X[:, 0], [-0.5, 0.5])


def in_libsvm(model, rows, folder, first=1):
    jaxsvm.export_libsvm(model, folder / "model.txt")
    rows = [dict(enumerate(row, first)) for row in rows.tolist()]
    labels, _, values = svmutil.svm_predict(
        [0] * len(rows), rows, svmutil.svm_load_model(str(folder / "model.txt")), "-q"
    )
    return np.array(labels), np.array(values)


MACHINES = {
    "two classes": lambda: jaxsvm.fit(X, TWO),
    "bool labels": lambda: jaxsvm.fit(X, TWO > 0),
    "linear": lambda: jaxsvm.perceptron(X, TWO, kernel="linear"),
    "polynomial multiple": lambda: jaxsvm.ridge(X, X[:, 0], kernel=3 * Polynomial(2, 0.5, 0.25)),
    "sigmoid": lambda: jaxsvm.perceptron(X, TWO, kernel=Sigmoid(0.1, 0.05)),
    "regression": lambda: jaxsvm.regress(X, X[:, 0]),
    "no support vectors": lambda: jaxsvm.regress(X, X[:, 0], epsilon=100),
    "one class": lambda: jaxsvm.one_class(X, nu=0.3),
    "ball": lambda: jaxsvm.enclosing_ball(X),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_values_and_predictions(machine, tmp_path):
    model = MACHINES[machine]()
    labels, values = in_libsvm(model, NEW, tmp_path)
    np.testing.assert_allclose(values[:, 0], model.decision_function(NEW), atol=1e-4)
    np.testing.assert_allclose(labels, model.predict(NEW), atol=1e-4)


@pytest.mark.parametrize(("classes", "pairs"), [([0, 2, 4], [0, 1, 2]), ([0, 1, 2, 4], [1, 2, 5])])
def test_one_vs_one_with_and_without_an_absent_class(classes, pairs, tmp_path):
    model = jaxsvm.fit(X, 2 * THREE, classes=classes)
    labels, values = in_libsvm(model, NEW, tmp_path)
    np.testing.assert_allclose(values, model.pairwise_decision_function(NEW)[:, pairs], atol=1e-4)
    np.testing.assert_array_equal(labels, model.predict(NEW))


def test_precomputed(tmp_path):
    model, K = jaxsvm.load(FOLDER / "precomputed.jaxsvm"), NEW @ X.T
    values = in_libsvm(model, np.c_[np.arange(1, 25), K], tmp_path, first=0)[1]
    np.testing.assert_allclose(values[:, 0], model.decision_function(K), atol=1e-9)


def test_sparse(tmp_path):
    model, wide = jaxsvm.load(FOLDER / "sparse.jaxsvm"), scipy.sparse.csr_array(np.pad(NEW[:6], ((0, 0), (0, 5000))))
    np.testing.assert_allclose(in_libsvm(model, NEW[:6], tmp_path)[1][:, 0], model.decision_function(wide), atol=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jaxsvm.load(FOLDER / "one_vs_rest.jaxsvm"), "one-vs-rest"),
        (lambda: jaxsvm.load(FOLDER / "one_vs_one.jaxsvm"), "32-bit integers"),
        (lambda: jaxsvm.fit(X, TWO / 2), "32-bit integers"),
        (lambda: jaxsvm.fit(X, TWO * 2**40), "32-bit integers"),
        (lambda: jaxsvm.load(FOLDER / "ridge.jaxsvm"), "2 outputs"),
        (lambda: jaxsvm.load(FOLDER / "regress.jaxsvm"), "cannot express the kernel"),
        (lambda: jaxsvm.perceptron(X, TWO, kernel=Laplacian()), "cannot express the kernel"),
        (lambda: jaxsvm.perceptron(X, TWO, kernel=RBF(np.ones(3))), "cannot express the kernel"),
        (lambda: jaxsvm.enclosing_ball(X, kernel=Linear()), "only under the RBF"),
    ],
)
def test_what_libsvm_cannot_express(make, message, tmp_path):
    model = make()
    with pytest.raises(ValueError, match=message):
        jaxsvm.export_libsvm(model, tmp_path / "model.txt")
    assert not any(tmp_path.iterdir())
