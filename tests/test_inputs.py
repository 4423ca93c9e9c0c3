"""What goes in: containers, dtypes, sparse and precomputed rows, and an error that names each mistake."""

import decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles import audit_classifier, blobs, kernel_matrix
from sklearn.svm import SVC

import jaxsvm
from jaxsvm.kernels import RBF, Linear, Polynomial, Precomputed

X, Y = blobs(60)
X = np.round(2 * X - 2 * X.min())  # small whole numbers, which every dtype holds
K, NAMES = kernel_matrix(X), list("abcd")
EXPECTED = SVC(tol=1e-6).fit(X, Y).decision_function(X)
CONTAINERS = {
    "list": np.ndarray.tolist,
    "tuples": lambda rows: tuple(map(tuple, rows)),
    "list of JAX rows": lambda rows: list(jax.device_put(list(rows))),
    "jax": jnp.asarray,
    "bfloat16": lambda rows: rows.astype(jnp.bfloat16),
    "fortran": np.asfortranarray,
    "strided": lambda rows: np.repeat(rows[::-1], 2, 1)[::-1, ::2],
    "masked": np.ma.masked_invalid,
    "decimal": lambda rows: [[decimal.Decimal(int(value)) for value in row] for row in rows],
    "pandas": lambda rows: pd.DataFrame(rows, columns=NAMES),
    "nullable pandas": lambda rows: pd.DataFrame(rows, columns=NAMES).convert_dtypes(),
    "polars": lambda rows: pl.DataFrame(rows, schema=NAMES),
    "csr": scipy.sparse.csr_matrix,
    "csc": scipy.sparse.csc_array,
    "coo": scipy.sparse.coo_array,
    "lil": scipy.sparse.lil_matrix,
    "dok": scipy.sparse.dok_array,
    **{
        name: lambda rows, name=name: rows.astype(name)
        for name in ("float16", "float64", "longdouble", ">f4", "uint8", "int64", "object")
    },
}


def changed(array, value, dtype=float):
    array = array.astype(dtype)
    array[7] = value
    return array


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_model(container):
    model = jaxsvm.fit(container(X), Y)
    for rows in (container(X), X):
        assert_allclose(model.decision_function(rows), EXPECTED, atol=2e-3)


def test_rows_may_be_booleans():
    audit_classifier(jaxsvm.fit(X > 6, Y), kernel_matrix(X > 6), Y).check()


def test_large_integers_are_not_rounded():
    rows = X.astype(np.int64) + 2**40
    model = jaxsvm.fit(rows, Y)
    assert_allclose(model.decision_function(rows), EXPECTED, atol=2e-3)


@pytest.mark.parametrize("container", [list, jnp.asarray, pd.Series, pl.Series, pd.DataFrame, lambda v: v[:, None]])
def test_labels_and_weights_come_in_any_container(container):
    model = jaxsvm.fit(X, container(Y), sample_weight=container(np.ones(len(X))))
    assert_allclose(model.decision_function(X), EXPECTED, atol=2e-3)


def test_a_series_of_class_weights_goes_by_its_labels():
    by_label = pd.Series({1: 5.0, 0: 1.0})  # as from value_counts, not in sorted order
    audit_classifier(jaxsvm.fit(X, Y, class_weight=by_label), K, Y, weights=1 + 4 * Y).check()


@pytest.mark.parametrize("dtype", ["datetime64[ns]", "datetime64[D]", "S3", "uint64", "float16"])
def test_labels_of_rarer_types(dtype):
    labels = Y.astype(dtype)
    model = jaxsvm.fit(X, labels)
    assert_array_equal(model.predict(X), (EXPECTED > 0).astype(int).astype(dtype), strict=True)
    assert model.score(X, labels) == pytest.approx(((EXPECTED > 0) == Y).mean())


def test_labels_are_matched_by_value_across_types():
    days = Y.astype("datetime64[D]")
    assert jaxsvm.fit(X, days).score(X, days.astype("datetime64[ns]")) == jaxsvm.fit(X, Y).score(X, 1.0 * Y) > 0.5


@pytest.mark.parametrize("frame", [CONTAINERS["pandas"], CONTAINERS["polars"]], ids=["pandas", "polars"])
def test_a_model_that_saw_column_names_refuses_others(frame):
    model = jaxsvm.fit(frame(X), Y)
    assert model.feature_names == tuple(NAMES)
    with pytest.raises(ValueError, match="another order"):
        model.predict(frame(X)[NAMES[::-1]])
    with pytest.raises(ValueError, match=r"missing \['d'\], unexpected \['e'\]"):
        model.predict(pd.DataFrame(X, columns=list("abce")))


def spread_out(rows, width):
    """The same rows among so many empty columns that a dense copy would not fit in memory."""
    rows = scipy.sparse.csr_array(rows)
    columns = rows.indices.astype(np.int64) * (width // rows.shape[1])
    return scipy.sparse.csr_array((rows.data, columns, rows.indptr), shape=(rows.shape[0], width))


def sparse_rows():
    rows = blobs(200)[0]
    rows[abs(rows) < 0.7] = 0
    assert not rows.any(1).all()
    return rows, np.arange(200) % 2


@pytest.mark.parametrize("settings", [{"gamma": 0.3}, {"kernel": "linear"}], ids=str)
def test_very_wide_sparse_rows(settings):
    rows, y = sparse_rows()
    wide, matrix = spread_out(rows, 10**7), kernel_matrix(rows, **settings)
    model = jaxsvm.fit(wide, y, **settings)
    audit_classifier(model, matrix, y).check()
    assert scipy.sparse.issparse(model.support_vectors)
    expected = matrix[:, model.support] @ model.dual_coef + model.intercept
    assert_allclose(model.decision_function(wide), expected, atol=1e-4)
    assert_allclose(model.decision_function(wide[[5]]), expected[[5]], atol=1e-4)


def test_the_scale_of_sparse_rows_counts_their_zeros():
    rows, y = sparse_rows()
    cells = 200 * 10**7
    variance = (rows.astype(float) ** 2).sum() / cells - (rows.sum(dtype=float) / cells) ** 2
    assert jaxsvm.fit(spread_out(rows, 10**7), y).kernel.gamma == pytest.approx(1 / (10**7 * variance))


def test_repeated_sparse_entries_add_up():
    rows, columns = np.tile(np.indices(X.shape).reshape(2, -1), 2)
    halves = scipy.sparse.coo_array((np.tile(X.ravel() / 2, 2), (rows, columns)))
    assert_allclose(jaxsvm.fit(halves, Y).decision_function(X), EXPECTED, atol=2e-3)


def test_a_precomputed_kernel_has_scikit_learns_shapes():
    model = jaxsvm.fit(K.astype(np.float32), Y, kernel="precomputed")
    assert_allclose(model.decision_function(K[:9]), EXPECTED[:9], atol=2e-3)
    with pytest.raises(ValueError, match="fitted with 60"):
        model.predict(K[:, :9])
    with pytest.raises(ValueError, match="no rows"):
        _ = model.support_vectors


def test_a_noisy_precomputed_kernel_is_symmetrised():
    noise = np.random.default_rng(0).normal(0, 0.003, K.shape)
    model = jaxsvm.fit((K + noise - noise.T).astype(np.float32), Y, kernel="precomputed")
    audit_classifier(model, K, Y).check()


def test_a_costly_kernel_is_evaluated_once_for_each_pair():
    counted = []

    def on_host(x, z):
        values = np.exp(-0.25 * ((np.asarray(x) - np.asarray(z)) ** 2).sum(-1))
        counted.append(values.size)
        return values

    def costly(x, z):
        return jax.pure_callback(on_host, jax.ShapeDtypeStruct((), x.dtype), x, z, vmap_method="expand_dims")

    rows, y = blobs(224)
    audit_classifier(jaxsvm.fit(rows, y, kernel=costly), kernel_matrix(rows, gamma=0.25), y).check()
    assert sum(counted) <= 1.05 * len(rows) ** 2


BAD_ROWS = [
    (changed(X, np.nan), r"X contains NaN \(first in row 7\)"),
    (changed(X, -np.inf), "X contains inf"),
    (scipy.sparse.csr_array(changed(X, np.nan)), "X contains NaN"),
    (changed(X, None, object), "NaN"),
    (pd.DataFrame(changed(X, np.nan)).convert_dtypes(), "missing values"),
    (pl.DataFrame({"a": range(60), "b": [None, *range(59)]}), r"NaN \(first in row 0, column 'b'\)"),
    (np.ma.masked_equal(X, 5), "missing values"),
    (X[:0], "no rows"),
    ([], "no rows"),
    (X[:, :0], "no features"),
    (X[:, 0], r"reshape\(-1, 1\)"),
    (X[:, :, None], "must be 2-D"),
    (3.0, "must be 2-D"),
    (None, "X must"),
    ([[1, 2], [3]], "equal length"),
    (X.astype(str), "not text"),
    (X + 1j, "complex"),
    (scipy.sparse.csr_array(X + 1j), "complex"),
    (X.astype(int).astype("datetime64[D]"), "dates"),
    (pd.DataFrame({"size": X[:, 0], "colour": "red"}), "column 'colour'"),
    (X * np.float64(1e200), "overflows float64"),
]
MACHINES = {
    "fit": lambda rows, **settings: jaxsvm.fit(rows, Y, **settings),
    "regress": lambda rows, **settings: jaxsvm.regress(rows, Y, **settings),
    "ridge": lambda rows, **settings: jaxsvm.ridge(rows, Y, **settings),
    "perceptron": lambda rows, **settings: jaxsvm.perceptron(rows, Y, **settings),
    "one_class": jaxsvm.one_class,
    "enclosing_ball": jaxsvm.enclosing_ball,
}


@pytest.mark.parametrize(("rows", "message"), BAD_ROWS, ids=[message for _, message in BAD_ROWS])
def test_bad_rows_are_named(rows, message):
    for machine in MACHINES.values():
        with pytest.raises(ValueError, match=message):
            machine(rows)


@pytest.mark.parametrize(
    ("rows", "message"), [*BAD_ROWS[:-1], (X[:, :3], "3 features, but the model was fitted with 4")], ids=lambda v: ""
)
def test_bad_new_rows_are_named(rows, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.fit(X, Y).predict(rows)


BAD_LABELS = [
    (Y[1:], "X has 60 rows, but y has 59"),
    (np.stack([Y, Y], 1), "one entry per row"),
    (None, "one entry per row"),
    (0 * Y, "only one class, 0;"),
    (changed(Y, np.nan), "y contains NaN"),
    (changed(Y, np.inf), "y contains inf"),
    (changed(Y, None, object), "missing labels"),
    (changed(Y, "a", object), "cannot be sorted"),
    (changed(Y, "a", object).tolist(), "cannot be sorted"),
    (["a", "b", np.nan] * 20, "missing labels"),
    (pd.Series(["a", "b", None] * 20, dtype="string"), "missing labels"),
    (pd.Categorical(["a", "b", None] * 20), "missing labels"),
    ([[0], [1, 2]] * 30, "y must"),
    (np.linspace(0, 1, 60), "jaxsvm.regress"),
]


@pytest.mark.parametrize(("y", "message"), BAD_LABELS, ids=[message for _, message in BAD_LABELS])
def test_bad_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.fit(X, y)


def test_whole_numbers_that_look_like_targets_get_a_warning():
    y = np.arange(len(X)) % 31
    with pytest.warns(UserWarning, match="31 distinct labels in 60 rows.*jaxsvm.regress") as caught:
        model = jaxsvm.perceptron(X, y, gamma=5)
    assert [warning.filename for warning in caught] == [__file__]
    assert_array_equal(jaxsvm.perceptron(X, y, gamma=5, classes=range(31)).predict(X), model.predict(X))


@pytest.mark.parametrize("machine", [jaxsvm.regress, jaxsvm.ridge])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (changed(Y, np.nan), "y contains NaN"),
        (Y.astype(str), "real numbers"),
        (Y[1:], "differ in length"),
        (np.zeros((60, 0)), "y (must have one entry|is empty)"),
        (Y * 1e300, "y is too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_targets_are_named(machine, y, message):
    with pytest.raises(ValueError, match=message):
        machine(X, y)


BAD_SETTINGS = [
    ("fit", {"kernel": "gaussian"}, "Unknown kernel 'gaussian'; choose from"),
    ("fit", {"kernel": None}, "Unknown kernel"),
    ("fit", {"kernel": RBF}, r"write RBF\(\)"),
    ("fit", {"kernel": RBF(), "gamma": 2}, "carries its own"),
    ("fit", {"kernel": RBF(), "coef0": np.ones(2)}, "carries its own"),
    ("fit", {"kernel": RBF(-1)}, "gamma must be positive"),
    ("fit", {"kernel": Polynomial(1.5)}, "p must be an integer"),
    ("fit", {"kernel": Precomputed() + Linear()}, "cannot be combined"),
    ("fit", {"kernel": "precomputed"}, "must be square"),
    ("fit", {"kernel": lambda x, z: x * z}, "one (real )?number|scalar"),
    ("fit", {"kernel": "poly", "p": 0}, "p must be an integer of at least 1"),
    ("fit", {"kernel": "poly", "p": 2.5}, "p must be an integer"),
    ("fit", {"kernel": "poly", "coef0": np.nan}, "coef0 must be"),
    ("fit", {"kernel": "poly", "gamma": np.ones(4)}, "gamma must be one number for this kernel"),
    ("fit", {"gamma": 0}, "gamma must be positive"),
    ("fit", {"gamma": np.inf}, "gamma must be positive and finite"),
    ("fit", {"gamma": "auto"}, "Unknown gamma"),
    ("fit", {"gamma": [1, 2]}, "one per feature"),
    ("fit", {"C": 0}, r"C must be in \(0, inf\]"),
    ("fit", {"C": np.nan}, "C must be in"),
    ("fit", {"C": "1"}, "C must be real"),
    ("fit", {"C": None}, "C must be real"),
    ("fit", {"C": [1, 10]}, "jaxsvm.sweep"),
    ("fit", {"nu": 0}, r"nu must be in \(0, 1\]"),
    ("fit", {"nu": 0.5, "C": 2}, "C or nu, not both"),
    ("fit", {"nu": 0.5, "offset": False}, "nu needs offset"),
    ("fit", {"offset": "no"}, "offset must be True or False"),
    ("fit", {"tol": 0}, "tol must be in"),
    ("fit", {"max_iter": -1}, "max_iter must be an integer of at least 1"),
    ("fit", {"method": "smo"}, "Unknown method"),
    ("fit", {"multiclass": "all"}, "Unknown multiclass"),
    ("fit", {"classes": [0, 2]}, "not in classes"),
    ("fit", {"sample_weight": 0 * Y}, "weights are zero"),
    ("fit", {"sample_weight": Y - 1}, "negative"),
    ("fit", {"sample_weight": Y}, "Only one class has rows with positive weight"),
    ("fit", {"sample_weight": Y[1:]}, "X and sample_weight differ in length"),
    ("fit", {"sample_weight": changed(Y, np.inf)}, "sample_weight contains inf"),
    ("fit", {"class_weight": "equal"}, "class_weight must be 'balanced'"),
    ("fit", {"class_weight": {2: 1}}, r"class_weight names \[2\]"),
    ("fit", {"class_weight": [1, 2, 3]}, "each of 2 classes"),
    ("fit", {"class_weight": {0: -1}}, "class_weight has negative"),
    ("regress", {"epsilon": -1}, r"epsilon must be in \[0, inf\)"),
    ("regress", {"C": np.inf}, r"C must be in \(0, inf\)"),
    ("regress", {"nu": 1.5}, "nu must be in"),
    ("regress", {"nu": 0.5, "epsilon": 1}, "epsilon or nu, not both"),
    ("regress", {"nu": 0.5, "offset": False}, "nu needs offset"),
    ("regress", {"offset": 0.5}, "offset must be True or False"),
    ("ridge", {"alpha": -1}, "alpha must be in"),
    ("perceptron", {"max_iter": 0}, "max_iter must be"),
    ("one_class", {"nu": 2}, "nu must be in"),
    ("enclosing_ball", {"nu": 0}, "nu must be in"),
]


@pytest.mark.parametrize(("machine", "settings", "message"), BAD_SETTINGS, ids=[case[2] for case in BAD_SETTINGS])
def test_bad_settings_are_named(machine, settings, message):
    with pytest.raises(ValueError, match=message):
        MACHINES[machine](X, **settings)


def test_a_matrix_far_from_symmetric_is_refused():
    with pytest.raises(ValueError, match="must be symmetric"):
        jaxsvm.fit(np.triu(K), Y, kernel="precomputed")
