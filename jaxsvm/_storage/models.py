"""From a model to its description and back. The names in a file are the format's own, not the classes'."""

import math
from typing import Any

import jax
import numpy as np

from jaxsvm._core.arrays import is_traced
from jaxsvm._core.precision import Wide
from jaxsvm._gram.product import Space
from jaxsvm._inputs.checks import on_host
from jaxsvm._inputs.kernel import takes_general_rows
from jaxsvm._inputs.labels import Classes
from jaxsvm._inputs.rows import Schema, is_sparse
from jaxsvm._machines.enclosure import BALL
from jaxsvm._machines.training import MOST_ROWS
from jaxsvm._models.base import Model
from jaxsvm._models.classifier import Classifier
from jaxsvm._models.detector import Ball, OneClass
from jaxsvm._models.expansion import Expansion, SparseVectors
from jaxsvm._models.regressor import Regressor
from jaxsvm._solver.report import FIRST_FAILURE, Report, Status
from jaxsvm._storage.archive import FilePath, read_archive, write_archive
from jaxsvm._storage.fields import BOOLS, FLOATS, Arrays, Damaged, choice, field, require
from jaxsvm._storage.kernels import describe_kernel, leaves_of, read_kernel
from jaxsvm._storage.labels import describe_labels, read_labels

MACHINES: dict[str, type] = {"classifier": Classifier, "regressor": Regressor, "one_class": OneClass, "ball": Ball}
STATUSES = {
    "converged": Status.CONVERGED,
    "max_iter": Status.MAX_ITER,
    "stalled": Status.STALLED,
    "precision": Status.PRECISION,
    "no_margin": Status.NO_MARGIN,
}
REPORTED = ("violation", "duality_gap", "objective")


def save(model: Model, path: FilePath) -> None:
    """Write a fitted model to one file, at exactly `path`. An old file there stays whole if this fails.

    The file holds arrays and a JSON header, and no code. It opens on any device and in every later release.

    >>> jaxsvm.save(jaxsvm.fit([[0.0], [1.0]], ["a", "b"]), "model.jaxsvm")
    >>> jaxsvm.load("model.jaxsvm").predict([[0.9]])
    array(['b'], dtype='<U1')
    """
    model = concrete(model)
    header, arrays = _describe(model)
    try:  # a file that will not load must not replace one that does
        _build(header, Arrays(arrays), model.kernel if takes_general_rows(model.kernel) else None)
    except Damaged as error:
        raise ValueError(f"This model cannot be saved: {error}.") from error
    write_archive(path, header, arrays)


def load(path: FilePath, kernel: Any = None) -> Any:
    """Read a model that `save` wrote. A damaged, foreign or newer file raises a `ValueError`.

    Args:
        path: the file. Nothing in it is executed.
        kernel: for a model fitted with your own kernel function, that function; with several, a list of them from
            left to right. The whole sum or product will do too, and only its functions are taken from it. A
            function whose values differ from the saved ones is refused.

    >>> cauchy = lambda x, z: 1 / (1 + jnp.sum((x - z) ** 2))
    >>> jaxsvm.save(jaxsvm.fit([[0.0], [1.0]], [0, 1], kernel=cauchy), "cauchy.jaxsvm")
    >>> jaxsvm.load("cauchy.jaxsvm", kernel=cauchy).predict([[0.9]])
    array([1])
    """
    try:
        header, arrays = read_archive(path)
        return _build(header, Arrays(arrays), kernel)
    except Damaged as error:
        raise ValueError(f"{path} is not a usable jaxsvm model: {error}.") from error


def concrete(model: Any) -> Any:
    """One fitted model, on the host."""
    if type(model) not in MACHINES.values():
        hint = " Save a scikit-learn estimator with pickle or joblib." if hasattr(model, "get_params") else ""
        if isinstance(getattr(model, "model", None), Model):
            hint = " A file cannot hold its preprocessing: save its .model, and keep its .transform yourself."
        raise ValueError(f"Expected a fitted jaxsvm model and then a path, got {type(model).__name__}.{hint}")
    if is_traced(model):
        raise ValueError("A traced model has no values yet. Return it from the jitted function and save it outside.")
    if np.ndim(model.report.status):
        raise ValueError(
            "This is a batch of models from vmap. Save them one at a time: jax.tree.map(lambda a: a[i], models)."
        )
    if (status := Status(int(model.report.status))) >= FIRST_FAILURE:
        raise ValueError(f"This fit failed with the status {status.name}, so there is no model to save.")
    return jax.tree.map(on_host, model)


def _describe(model: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    expansion, report, schema = model.expansion, model.report, model.expansion.schema
    vectors = None if expansion.vectors is None else model.support_vectors
    arrays = {
        "support": expansion.support,
        "coefficients": expansion.coef.read(),
        "intercepts": expansion.intercept.read(),
        "centre": expansion.space.centre,
        "history": report.history,
        "iterations": np.int64(report.iterations),
        **{name: np.float64(getattr(report, name)) for name in REPORTED},
    }
    if vectors is not None and is_sparse(vectors):
        arrays |= {"sparse_values": vectors.data, "sparse_columns": vectors.indices, "sparse_starts": vectors.indptr}
    else:
        arrays["support_vectors"] = vectors
    header = {
        "machine": next(name for name, kind in MACHINES.items() if kind is type(model)),
        "kernel": describe_kernel(model.kernel, vectors, arrays),
        "training_rows": int(schema.count),
        "row_shape": [int(length) for length in schema.shape],
        "integer_rows": bool(schema.integer),
        "column_names": None if schema.names is None else list(map(str, schema.names)),
        "precision": "float64" if expansion.precise else "float32",
        "status": next(name for name, status in STATUSES.items() if status == report.status),
        "fitted_on": model.device,
    }
    if isinstance(model, Classifier):
        header |= {"scheme": model.multiclass or "binary", "labels": describe_labels(model.classes, arrays)}
        arrays |= {"present": model.present, "squared_norms": model.squared_norm, "support_classes": expansion.owner}
    elif isinstance(model, Regressor):
        header["output_axis"], arrays["epsilon"] = bool(model.has_columns), model.epsilon
    else:
        arrays["false_alarm_rate"] = model.false_alarm_rate
        arrays["squared_radius"] = model.squared_radius if isinstance(model, Ball) else None
    return header, {name: np.asarray(array) for name, array in arrays.items() if array is not None}


def _build(header: dict[str, Any], arrays: Arrays, given: Any) -> Model:
    machine, schema = choice(header, "machine", MACHINES), _read_schema(header)
    support = arrays.indices("support", None, schema.count)
    require(len(np.unique(support)) == len(support), "support repeats a row")
    width, columns, owner, own = _read_machine(machine, header, arrays, len(support))
    coef = arrays.take("coefficients", (len(support), width))
    intercept = arrays.take("intercepts", (columns,))
    if header["kernel"]["type"] == "precomputed":
        require(schema.shape == (schema.count,) and schema.names is None, "its precomputed kernel is not square")
        vectors = None
    else:
        vectors = _read_vectors(arrays, schema, len(support))
    centre = arrays.optional("centre", schema.shape) if isinstance(vectors, Wide) else None
    precise = np.bool_(choice(header, "precision", FLOATS) == "float64")
    report, platform = _read_report(header, arrays), field(header, "fitted_on", str)
    space = Space(read_kernel(header["kernel"], arrays, schema, given), centre)
    require(not arrays.left, f"the arrays {sorted(arrays.left)} do not belong to such a model")
    terms = space, vectors, support, Wide.of(coef), Wide.of(intercept), owner, precise
    diagonal_weight = BALL.diagonal_weight if machine == "ball" else 0.0
    model: Model = MACHINES[machine](Expansion(*terms, schema, diagonal_weight), report, platform, *own)
    return model


def _read_schema(header: dict[str, Any]) -> Schema:
    count, shape = field(header, "training_rows", int), tuple(field(header, "row_shape", list))
    names, integer = field(header, "column_names", list, type(None)), field(header, "integer_rows", bool)
    general = any(leaf["type"] == "function" for leaf in leaves_of(field(header, "kernel", dict)))
    require(1 <= count <= MOST_ROWS, "its number of training rows is out of range")
    require(all(type(n) is int and n > 0 for n in shape) and math.prod(shape) < 2**63, "its row shape is not a shape")
    require(general or (len(shape) == 1 and not integer), "its kernel cannot take such rows")
    if names is not None:
        require((len(names),) == shape and all(type(n) is str for n in names), "its column names do not fit its rows")
    return Schema(count, shape, None if names is None else tuple(names), integer, general)


def _read_machine(machine: str, header: dict[str, Any], arrays: Arrays, count: int) -> tuple[int, int, Any, Any]:
    """The coefficients per support vector, the decision functions, each vector's class, and the model's own fields."""
    if machine == "classifier":
        labels = read_labels(field(header, "labels", dict), arrays)
        classes, scheme = len(labels), choice(header, "scheme", ("binary", "ovo", "ovr"))
        require((scheme == "binary") == (classes == 2), f"the scheme {scheme} does not go with {classes} classes")
        width, columns = {"binary": (1, 1), "ovr": (classes, classes), "ovo": (classes - 1, math.comb(classes, 2))}[
            scheme
        ]
        owner = arrays.indices("support_classes", count, classes).astype(np.int32) if scheme == "ovo" else None
        present, norms = (
            arrays.take("present", (classes,), BOOLS),
            arrays.take("squared_norms", (columns,), finite=False),
        )
        require(present.sum() >= 2, "fewer than two of its classes are present")
        return width, columns, owner, (Classes.of(labels), present, norms)
    if machine == "regressor":
        has_columns = field(header, "output_axis", bool)
        columns = max(np.size(arrays.left.get("intercepts", 0)), 1) if has_columns else 1
        return columns, columns, None, (arrays.optional("epsilon", ()), has_columns)
    rate = arrays.optional("false_alarm_rate", ())
    require(rate is None or 0 < rate <= 1, "its false-alarm rate is out of range")
    return 1, 1, None, (rate, arrays.take("squared_radius", ())) if machine == "ball" else (rate,)


def _read_vectors(arrays: Arrays, schema: Schema, count: int) -> Wide | SparseVectors:
    if "sparse_values" not in arrays:
        return Wide.of(arrays.take("support_vectors", (count, *schema.shape), ("int32",) if schema.integer else FLOATS))
    require(len(schema.shape) == 1 and not schema.integer, "such rows cannot be sparse")
    values = arrays.take("sparse_values", (None,))
    columns = arrays.indices("sparse_columns", len(values), schema.shape[0])
    starts = arrays.indices("sparse_starts", count + 1, len(values) + 1)
    require(
        starts[0] == 0 and starts[-1] == len(values) and (np.diff(starts) >= 0).all(), "sparse_starts is disordered"
    )
    vectors = SparseVectors(Wide.of(values), columns, starts)
    require(vectors.matrix(schema.shape[0]).has_canonical_format, "sparse_columns is disordered")
    return vectors


def _read_report(header: dict[str, Any], arrays: Arrays) -> Report:
    violation, gap, objective = (arrays.take(name, (), ("float64",), finite=False) for name in REPORTED)
    iterations, history = arrays.take("iterations", (), ("int64",)), arrays.take("history", (None,), finite=False)
    status = STATUSES[choice(header, "status", STATUSES)]
    with np.errstate(all="ignore"):  # a violation may be beyond float32
        return Report.concrete(status, violation, gap, objective, iterations, history)
