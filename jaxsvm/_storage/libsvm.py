"""LIBSVM's text model format."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxsvm import kernels
from jaxsvm._models.base import Model
from jaxsvm._models.classifier import Classifier
from jaxsvm._models.detector import Ball
from jaxsvm._models.pairs import pairs_of
from jaxsvm._models.regressor import Regressor
from jaxsvm._storage.archive import FilePath, replacing
from jaxsvm._storage.models import concrete


class Machine(NamedTuple):
    """A model in LIBSVM's terms."""

    svm_type: str
    order: np.ndarray  # the support vectors to write
    coef: np.ndarray  # (len(order), classes - 1)
    intercept: np.ndarray
    classes: dict[str, Any]  # the header lines that only a classifier has


def export_libsvm(model: Model, path: FilePath) -> None:
    """Write a model as the text file that LIBSVM's `svm-predict` and `svm_load_model` read.

    LIBSVM has two-class and one-vs-one classifiers with integer labels, regressions of one output, one-class
    machines, and in effect balls under RBF. Its kernels are the linear, polynomial, RBF (one gamma), sigmoid and
    precomputed ones; a multiple of one is exported too. Anything else raises a `ValueError`.

    >>> jaxsvm.export_libsvm(jaxsvm.fit([[0.0], [2.0]], [0, 1], kernel="linear"), "model.txt")
    >>> import pathlib
    >>> pathlib.Path("model.txt").read_text().splitlines()[:2]
    ['svm_type c_svc', 'kernel_type linear']
    """
    model = concrete(model)
    factor, kernel = _without_factor(model.kernel)
    settings, machine = _kernel_settings(kernel), _machine(model, factor, kernel)
    header = {
        "svm_type": machine.svm_type,
        **settings,
        "nr_class": machine.coef.shape[1] + 1,
        "total_sv": len(machine.order),
        "rho": -machine.intercept,
        **machine.classes,
    }
    with replacing(path) as file:
        file.writelines(f"{name} {_words(value)}\n".encode() for name, value in header.items())
        file.write(b"SV\n")
        for coef, row in zip(factor * machine.coef, _rows(model, machine.order), strict=True):
            file.write(f"{_words(coef)} {row}\n".encode())


def _words(values: Any) -> str:
    return " ".join(map(str, np.ravel(values).tolist()))  # Python's floats print every digit


def _without_factor(kernel: kernels.Kernel) -> tuple[float, kernels.Kernel]:
    if isinstance(kernel, kernels.Product):
        for one, other in ((kernel.left, kernel.right), (kernel.right, kernel.left)):
            if isinstance(one, kernels.Constant):
                factor, rest = _without_factor(other)
                return factor * float(one.value), rest
    return 1.0, kernel


def _kernel_settings(kernel: kernels.Kernel) -> dict[str, Any]:
    match kernel:
        case kernels.Linear():
            return {"kernel_type": "linear"}
        case kernels.Polynomial():
            return {"kernel_type": "polynomial", "degree": kernel.p, "gamma": kernel.gamma, "coef0": kernel.coef0}
        case kernels.RBF() if np.ndim(kernel.gamma) == 0:
            return {"kernel_type": "rbf", "gamma": kernel.gamma}
        case kernels.Sigmoid():
            return {"kernel_type": "sigmoid", "gamma": kernel.gamma, "coef0": kernel.coef0}
        case kernels.Precomputed():
            return {"kernel_type": "precomputed"}
    raise ValueError(
        f"LIBSVM cannot express the kernel {kernel}. It has the linear, polynomial, RBF (with one gamma), sigmoid "
        "and precomputed kernels. Use jaxsvm.save."
    )


def _machine(model: Model, factor: float, kernel: kernels.Kernel) -> Machine:
    coef, intercept = (part.read().astype(float) for part in (model.expansion.coef, model.expansion.intercept))
    used = np.flatnonzero(coef.any(1))
    if isinstance(model, Classifier):
        return _classifier(model, used, coef[used], intercept)
    if coef.shape[1] > 1:
        raise ValueError(f"LIBSVM cannot express a regression of {coef.shape[1]} outputs. Fit and export each alone.")
    if isinstance(model, Ball):
        if not isinstance(kernel, kernels.RBF):
            raise ValueError("LIBSVM can express a ball only under the RBF kernel, whose k(x, x) is constant.")
        coef, intercept = 2 * coef, 2 * intercept - factor
    return Machine("epsilon_svr" if isinstance(model, Regressor) else "one_class", used, coef[used], intercept, {})


def _classifier(model: Classifier, used: np.ndarray, coef: np.ndarray, intercept: np.ndarray) -> Machine:
    if model.multiclass == "ovr":
        raise ValueError("LIBSVM cannot express a one-vs-rest model. Fit with multiclass='ovo'.")
    labels, present = np.asarray(model.classes), model.present
    whole = all(isinstance(v, int | float) and abs(v) < 2**31 and v == int(v) for v in labels.tolist())
    if not whole or labels.dtype.kind in "Mm":  # nanoseconds read as integers
        raise ValueError(
            f"LIBSVM's labels are 32-bit integers, and this model has {labels[:3].tolist()}. Fit on the codes from "
            "np.unique(y, return_inverse=True)."
        )
    if model.expansion.owner is None:  # LIBSVM's value is positive for its first label
        labels, owner = labels[::-1], (coef[:, 0] < 0).astype(int)
    else:  # an absent class is left out, so that it gets no votes
        owner, (earlier, later) = model.expansion.owner[used], pairs_of(len(labels))
        slots = np.arange(len(labels) - 1)
        coef = coef[present[slots + (slots >= owner[:, None])]].reshape(len(used), present.sum() - 1)
        intercept = intercept[present[earlier] & present[later]]
    order = np.argsort(owner, kind="stable")
    classes = {"label": labels[present].astype(int), "nr_sv": np.bincount(owner, minlength=len(labels))[present]}
    return Machine("c_svc", used[order], coef[order], intercept, classes)


def _rows(model: Model, order: np.ndarray) -> Iterator[str]:
    """LIBSVM counts features, and the training rows of a precomputed kernel, from 1."""
    if isinstance(model.kernel, kernels.Precomputed):
        yield from (f"0:{row + 1}" for row in model.support[order])
        return
    import scipy.sparse

    rows = scipy.sparse.csr_array(model.support_vectors[order])
    for first, last in zip(rows.indptr[:-1], rows.indptr[1:], strict=True):
        entries = zip(rows.indices[first:last].tolist(), rows.data[first:last].tolist(), strict=True)
        yield " ".join(f"{column + 1}:{value}" for column, value in entries)
