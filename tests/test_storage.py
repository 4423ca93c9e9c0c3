"""Saved models come back as they were."""

import datetime
import decimal
import enum
import json
import os
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jaxsvm
from jaxsvm.kernels import RBF

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("v*/*.jaxsvm"))
X = np.random.default_rng(0).normal(size=(24, 3))
TWO, THREE = (X[:, 0] > 0).astype(int), np.digitize(X[:, 0], [-0.5, 0.5])


def cauchy(x, z):
    return 1 / (1 + jnp.sum((x - z) ** 2))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def reloaded(model, path, kernel=None):
    jaxsvm.save(model, path)
    return jaxsvm.load(path, kernel)


def assert_identical(model, other):
    assert type(other) is type(model) and repr(other) == repr(model) and repr(other.report) == repr(model.report)
    for name in ("support", "dual_coef", "intercept", "support_vectors"):
        np.testing.assert_array_equal(getattr(other, name), getattr(model, name), strict=True)
    for name in ("decision_function", "predict"):
        np.testing.assert_array_equal(getattr(other, name)(X + 0.1), getattr(model, name)(X + 0.1), strict=True)
    for name in ("margin", "radius", "epsilon", "false_alarm_rate", "classes", "feature_names"):
        np.testing.assert_array_equal(getattr(other, name, None), getattr(model, name, None))


@pytest.mark.parametrize("file", FIXTURES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_files_of_every_format_version_still_predict(file, path):
    expected = json.loads(file.with_name("expected.json").read_text())[file.stem]
    rows, kernel = np.array(expected["rows"]), cauchy if file.stem == "function" else None
    if file.stem == "sparse":
        rows = scipy.sparse.csr_array(np.pad(rows, ((0, 0), (0, 5000))))
    model = jaxsvm.load(file, kernel)
    values = model.decision_function(rows)
    np.testing.assert_allclose(values, expected["values"], atol=1e-4)
    assert isinstance(model, jaxsvm.Regressor) or model.predict(rows).tolist() == expected["predictions"]
    for copy in (reloaded(model, path, kernel), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.decision_function(rows), values)


MACHINES = {
    "two classes": lambda: jaxsvm.fit(X, TWO),
    "one-vs-one": lambda: jaxsvm.fit(X, THREE),
    "absent class": lambda: jaxsvm.fit(X, THREE, classes=[0, 1, 2, 3], multiclass="ovr"),
    "perceptron": lambda: jaxsvm.perceptron(X, TWO),
    "regression": lambda: jaxsvm.regress(X, X[:, 0]),
    "no support vectors": lambda: jaxsvm.regress(X, X[:, 0], epsilon=100),
    "ridge of one column": lambda: jaxsvm.ridge(X, X[:, :1]),
    "one class": lambda: jaxsvm.one_class(X),
    "calibrated ball": lambda: jaxsvm.enclosing_ball(X).calibrate(X + 0.2, 0.2),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_every_machine_comes_back_bit_for_bit(machine, path):
    model = MACHINES[machine]()
    assert_identical(model, reloaded(model, path))
    assert_identical(model, pickle.loads(pickle.dumps(model)))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([2**62, 2**62 + 1]),
        np.array([1, 2**64 - 1], np.uint64),
        np.array([0.1, 0.2], np.float32),
        np.array(["", "größer"]),
        np.array(["a", "b"], np.dtypes.StringDType()),
        np.array([b"a", b"\xff"]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"),
        np.array([1, 2], "timedelta64[D]"),
        np.array(["a", "b\0"], object),
        np.array([False, True], object),
        np.array([0.1, 10**30], object),
        np.array([b"a", b"b\0"], object),
        np.array([np.int8(1), np.float32(1.5)], object),
        np.array([decimal.Decimal(1), decimal.Decimal("1.5")]),
        np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
        np.asarray(pd.to_datetime(["2020-01-01", "2021-01-01"], utc=True)),
    ],
    ids=str,
)
def test_labels_keep_their_type(labels, path):
    model = jaxsvm.fit(X, labels[TWO])
    loaded = reloaded(model, path)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert loaded.score(X, labels[TWO]) == model.score(X, labels[TWO]) > 0.9


def test_labels_that_need_code_are_refused(path):
    labels = np.array([None, None])
    labels[:] = list(enum.IntEnum("Answer", "NO YES"))
    with pytest.raises(ValueError, match="type Answer cannot be saved"):
        jaxsvm.save(jaxsvm.fit(X, labels[TWO]), path)


def test_the_format_names_every_status_of_a_usable_fit():
    from jaxsvm._storage.models import STATUSES

    assert list(STATUSES.values()) == [status for status in jaxsvm.Status if status < jaxsvm.Status.INSEPARABLE]


def test_column_names_are_still_checked(path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    with pytest.raises(ValueError, match="another order"):
        reloaded(jaxsvm.fit(frame, TWO), path).predict(frame[["c", "b", "a"]])


def test_a_loaded_model_is_a_pytree_and_a_warm_start(path):
    model = jaxsvm.fit(X, TWO)
    loaded = reloaded(model, path)
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    assert_identical(model, reloaded(loaded, path))
    assert jaxsvm.fit(X, TWO, warm_start=loaded).report.converged
    np.testing.assert_array_equal(jax.jit(lambda m: m)(loaded).dual_coef, model.dual_coef, strict=True)


def test_models_out_of_jit(path):
    fit = jax.jit(lambda X, y, classes: jaxsvm.fit(X, y, classes=classes))
    model = fit(X, THREE, np.arange(3))
    assert_identical(model, reloaded(model, path))
    with pytest.raises(ValueError, match="failed with the status INVALID_INPUT"):
        jaxsvm.save(fit(X * np.nan, THREE, np.arange(3)), path)


def test_what_is_not_one_fitted_model_is_refused(path):
    from sklearn.svm import SVC

    model = jaxsvm.fit(X, TWO)
    for write in (jaxsvm.save, jaxsvm.export_libsvm):
        with pytest.raises(ValueError, match="batch of models"):
            write(jax.tree.map(lambda leaf: np.stack([leaf, leaf]), model), path)
        with pytest.raises(ValueError, match="traced model"):
            jax.jit(write, static_argnums=1)(model, path)
        with pytest.raises(ValueError, match="scikit-learn estimator"):
            write(SVC(), path)
        with pytest.raises(ValueError, match="cannot hold its preprocessing"):
            write(jaxsvm.Preprocessed(np.sqrt, model), path)
        with pytest.raises(ValueError, match="model and then a path"):
            write(path, model)
    assert not path.exists()


def test_own_function_is_passed_again_and_checked(path):
    file = Path(__file__).parent / "fixtures" / "v1" / "function.jaxsvm"
    for kernel in ([cauchy], RBF(0.5) + cauchy):
        assert "cauchy" in repr(jaxsvm.load(file, kernel))
    for kernel in (None, "rbf", RBF(), [cauchy, cauchy]):
        with pytest.raises(ValueError, match=r"Pass it again.*kernel=cauchy"):
            jaxsvm.load(file, kernel)
    for kernel in (lambda x, z: cauchy(1.01 * x, 1.01 * z), lambda x, z: x @ np.ones((5, 5)) @ z):
        with pytest.raises(ValueError, match="not the one that this model was fitted with"):
            jaxsvm.load(file, kernel)
    with pytest.raises(ValueError, match="without kernel="):
        jaxsvm.load(file.with_stem("ball"), cauchy)


def test_several_functions_of_integer_tokens(path):
    tokens = np.random.default_rng(0).integers(0, 3, size=(24, 2, 2))
    matches, firsts = lambda x, z: jnp.mean(x == z), lambda x, z: 1.0 * (x[0, 0] == z[0, 0])
    model = jaxsvm.fit(tokens, TWO, kernel=jaxsvm.kernels.Function(matches) + firsts)
    loaded = reloaded(model, path, [matches, firsts])
    np.testing.assert_array_equal(loaded.decision_function(tokens), model.decision_function(tokens))
    with pytest.raises(ValueError, match="values differ"):
        jaxsvm.load(path, [firsts, matches])


@pytest.mark.parametrize("write", [jaxsvm.save, jaxsvm.export_libsvm])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(write, error, path, monkeypatch):
    def fail(_):
        raise error

    model = jaxsvm.fit(X, TWO)
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(error):
        write(model, path)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes and links")
def test_files_behave_like_ordinary_ones(path):
    model, plain, link = jaxsvm.fit(X, TWO), path.with_name("plain"), path.with_name("link")
    plain.touch()
    jaxsvm.save(model, str(path))
    assert path.stat().st_mode == plain.stat().st_mode
    first = path.read_bytes()
    path.chmod(0o640)
    link.symlink_to(path)
    jaxsvm.save(model, link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640 and path.read_bytes() == first
    with pytest.raises(ValueError, match="not a regular file"):
        jaxsvm.save(model, path.parent)
    for missing in (lambda: jaxsvm.save(model, path.parent / "no" / "model"), lambda: jaxsvm.load(path.parent / "no")):
        with pytest.raises(FileNotFoundError):
            missing()
