"""Gradient descent on a held-out loss, over C and the kernel's parameters."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._core.arrays import Array, pad_to
from jaxsvm._core.precision import callers_float, cast_floats
from jaxsvm._inputs.checks import whole_number
from jaxsvm._inputs.kernel import named_kernel
from jaxsvm._inputs.labels import read_labels
from jaxsvm._inputs.rows import is_sparse
from jaxsvm._machines.classification import fit, weigh_rows
from jaxsvm._machines.regression import regress
from jaxsvm._machines.training import Training
from jaxsvm._search.folds import is_regression, make_folds
from jaxsvm._solver.report import warn
from jaxsvm._solver.watch import Watch
from jaxsvm.kernels import Function, Kernel


@dataclasses.dataclass(frozen=True, eq=False)
class History:
    """Where each step of `tune` stood: its held-out `loss` (steps,), `C` (steps,) and `kernels`."""

    loss: np.ndarray
    C: np.ndarray
    kernels: list[Kernel]

    @property
    def best_step(self) -> int:
        """The step with the lowest loss, whose settings the model has."""
        return int(self.loss.argmin())

    def __len__(self) -> int:
        return len(self.loss)

    def __repr__(self) -> str:
        best = self.best_step
        return f"History({len(self)} steps, loss {self.loss[0]:.4g} to {self.loss[best]:.4g}, C={self.C[best]:.4g})"


class Tuned(NamedTuple):
    """What `tune` returns: the `model` refitted on all rows, and the `history`."""

    model: Any
    history: History


def tune(
    X: Any,
    y: Any,
    *,
    kernel: Any = "rbf",
    C: Any = 1.0,
    p: int = 3,
    gamma: Any = "scale",
    coef0: Any = 1.0,
    epsilon: Any = None,
    optimizer: Any = None,
    steps: int = 50,
    cv: Any = 3,
    groups: Any = None,
    seed: int = 0,
    task: str = "auto",
    offset: bool = True,
    sample_weight: Any = None,
    class_weight: Any = None,
    tol: float = 1e-3,
    progress: bool | None = None,
) -> Tuned:
    """Descend a smooth cross-validated loss over log C and the logs of the kernel's positive parameters.

    The loss is the cross-entropy of the held-out decision values, whose temperature is learnt with the rest (many
    classes are fitted one-vs-rest); for a regression it is the squared error over the variance of y. `kernel` and
    `C` give the start. `optimizer` is any optax optimiser, by default Adam with a step of 0.1. Each of the `steps`
    starts from the last one's fits. The other arguments are those of `sweep`, `fit` and `regress`.

    >>> rows = np.random.default_rng(0).normal(size=(100, 2))
    >>> start = jaxsvm.kernels.RBF(gamma=jnp.ones(2))
    >>> model, history = jaxsvm.tune(rows, abs(rows[:, 0]) > 0.7, kernel=start, steps=10)
    >>> bool(model.kernel.gamma[0] > model.kernel.gamma[1]), bool(history.loss[-1] < history.loss[0])
    (True, True)
    """
    import optax

    training = Training.read(X, named_kernel(kernel, p, gamma, coef0), sample_weight)
    checks, count = training.checks, training.schema.count
    if training.traced or is_sparse(training.X):
        raise ValueError("tune needs dense, concrete rows. For sparse rows use sweep; under a trace, jax.grad of fit.")
    steps = whole_number("steps", steps, 1)
    shared: dict[str, Any] = {"offset": offset, "tol": tol}
    if is_regression(task, y, epsilon is not None):
        truth, weights, codes = checks.per_row("y", y, count), training.weights, None
        machine: Any = functools.partial(regress, epsilon=0.1 if epsilon is None else epsilon, **shared)
        in_fold = machine
    else:
        labels = read_labels(y, None, count, checks)
        truth, weights, codes = labels[1], weigh_rows(training, labels, class_weight)[0], labels[1]
        machine = functools.partial(fit, multiclass="ovr", class_weight=class_weight, **shared)
        named = (
            dict(enumerate(class_weight.get(c, 1) for c in labels[0].values))
            if isinstance(class_weight, dict)
            else class_weight
        )
        in_fold = functools.partial(machine, classes=np.arange(len(labels[0])), class_weight=named)
    folds = make_folds(cv, X, y, codes, groups, seed, count)
    longest = max(len(fold.test) for fold in folds)
    parts = [
        (fold.weights(training.weights), pad_to(fold.test, longest), pad_to(weights[fold.test], longest))
        for fold in folds
    ]
    data = cast_floats((training.X, truth, jax.tree.map(lambda *v: np.stack(v), *parts)), callers_float())
    start = _Settings.of(checks.number("C", C, 0), training.gram.space.kernel)
    optimizer = optax.with_extra_args_support(optax.adam(0.1) if optimizer is None else optimizer)

    def loss_of(params: Any, warm: Any, data: Any) -> tuple[Array, Any]:
        (C, kernel), (rows, truth, parts) = start.at(params["logs"]), data

        def fold_loss(part: tuple[Array, ...], warm: Any) -> tuple[Array, Any]:
            train_weights, test, test_weights = part
            model = in_fold(rows, truth, kernel=kernel, C=C, sample_weight=train_weights, warm_start=warm)
            values = model.decision_function(rows[test])
            if codes is None:
                losses = (values - truth[test]) ** 2 / (truth.var() + 1e-30)
            else:
                logits = jnp.stack([0 * values, values], 1) if values.ndim == 1 else jnp.maximum(values, -30)
                losses = optax.softmax_cross_entropy_with_integer_labels(
                    jnp.exp(params["sharpness"]) * logits, truth[test]
                )
            return (losses * test_weights).sum(), model

        losses, models = jax.vmap(fold_loss)(parts, warm)
        return losses.sum() / parts[2].sum(), models

    @jax.jit
    def step(params: Any, state: Any, warm: Any, data: Any) -> tuple[Any, ...]:
        (loss, models), slope = jax.value_and_grad(loss_of, has_aux=True)(params, warm, data)
        extras = {"value": loss, "grad": slope, "value_fn": lambda params: loss_of(params, models, data)[0]}
        updates, state = optimizer.update(slope, state, params, **extras)
        return (*_firmly_typed((optax.apply_updates(params, updates), state, models)), loss)

    params = cast_floats({"logs": start.logs(), "sharpness": np.log(2.0)}, callers_float())
    # Models with all coefficients 0 make the first step a cold start of the same compiled program.
    models = jax.tree.map(lambda v: np.zeros(v.shape, v.dtype), jax.eval_shape(loss_of, params, None, data)[1])
    state, visited = _firmly_typed(optimizer.init(params)), []
    with Watch(progress, steps, "tune") as watch:
        for number in range(steps):
            here = start.at(jax.tree.map(lambda log: np.asarray(log, float), params["logs"]))
            params, state, models, loss = step(params, state, models, data)
            if not np.isfinite(loss) and number == 0:
                machine(X, y, kernel=here[1], C=C, sample_weight=sample_weight)  # raises with the cause, if it can
                raise ValueError("The held-out loss is not finite at the start. Does every fold have two classes?")
            if not np.isfinite(loss):
                warn(f"tune stopped at step {number}, where the loss is not finite. Use a smaller learning rate.")
                break
            visited.append((float(loss), *here))
            watch.advance(1)
    losses, prices, kernels = zip(*visited, strict=True)
    history = History(np.array(losses), np.array(prices), list(kernels))
    best = history.best_step
    return Tuned(
        machine(X, y, kernel=kernels[best], C=prices[best], sample_weight=sample_weight, progress=progress), history
    )


def _firmly_typed(tree: Any) -> Any:
    """Without weak types, which would differ between the first step and the second and compile it again."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)


class _Settings(NamedTuple):
    """C and the kernel as leaves. Those that are positive move; a user's function stays as it is."""

    leaves: list[Any]
    structure: Any

    @staticmethod
    def of(C: Array, kernel: Kernel) -> "_Settings":
        return _Settings(*jax.tree.flatten((C, kernel), lambda part: isinstance(part, Function)))

    def logs(self) -> dict[int, Array]:
        """Each moving leaf is its start times exp of this, so an entry of 0 stays 0."""
        moving = [i for i, leaf in enumerate(self.leaves) if not isinstance(leaf, Function) and np.any(leaf > 0)]
        return {i: np.zeros(np.shape(self.leaves[i])) for i in moving}

    def at(self, logs: dict[int, Array]) -> tuple[Any, Kernel]:
        return self.structure.unflatten(
            [leaf * np.e ** logs[i] if i in logs else leaf for i, leaf in enumerate(self.leaves)]
        )
