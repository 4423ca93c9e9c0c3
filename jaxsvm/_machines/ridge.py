"""Kernel ridge regression: a linear system, not the box-constrained problem of the other machines."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsvm._core import device
from jaxsvm._core.arrays import namespace, pad_to
from jaxsvm._core.precision import Wide
from jaxsvm._inputs.kernel import named_kernel
from jaxsvm._machines.training import Options, Training
from jaxsvm._models.regressor import Regressor
from jaxsvm._solver.ridge import solve_ridge
from jaxsvm._solver.watch import Watch


def ridge(
    X: Any,
    y: Any,
    *,
    kernel: Any = "rbf",
    alpha: Any = 1.0,
    p: int = 3,
    gamma: Any = "scale",
    coef0: Any = 1.0,
    sample_weight: Any = None,
    tol: Any = 1e-5,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> Regressor:
    """Fit a kernel ridge regression: minimise Σ w (y - θ·φ(x))² + alpha |θ|², so (K + alpha/w) dual_coef = y.

    X is (n, features) and y is (n,) or (n, outputs). There is no intercept: centre y, or use a kernel such as
    `RBF() + 1`. `tol` bounds each residual of that system, relative to the largest target. Small systems are
    factorised; large ones take preconditioned conjugate gradients in memory linear in n. The other arguments
    are those of `fit`.

    >>> model = jaxsvm.ridge([[1.0], [2.0]], [[2.0, -1.0], [4.0, -2.0]], kernel="linear", alpha=1e-6)
    >>> model.predict([[3.0]]).round(3)
    array([[ 6., -3.]])
    """
    training = Training.read(X, named_kernel(kernel, p, gamma, coef0), sample_weight, y, alpha, tol, max_iter)
    checks, weights, size = training.checks, training.weights, len(training.gram)
    settings = Options.read(training, tol, 10_000 if max_iter is None else max_iter).settings
    y = checks.targets(y, training.schema.count, columns=True)
    training.require_room_for(y.size // len(y), "outputs")
    alpha = checks.number("alpha", alpha, 0, ends="[)")
    xp = jnp if training.traced else np
    shift = alpha / namespace(weights).where(weights > 0, weights, 1)
    arrays = (pad_to(xp.asarray(v), size) for v in (weights > 0, shift, y.reshape(len(y), -1)))
    with Watch(False if training.traced else progress, label="ridge") as watch:
        coef, precise, report = solve_ridge(training.gram, *arrays, xp.asarray(checks.passed), settings, watch)  # type: ignore[call-arg]
    report.announce()
    intercept = Wide(xp.where(xp.isnan(report.objective), xp.nan, xp.zeros(coef.value.shape[1])))
    return Regressor(
        training.expansion(coef, intercept, precise), report, str(device.current().platform), None, y.ndim == 2
    )
