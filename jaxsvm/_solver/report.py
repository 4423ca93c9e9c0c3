"""How a fit ended, and the evidence."""

import contextvars
import enum
import inspect
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from jaxsvm._core.arrays import Array, is_traced, namespace, pytree
from jaxsvm._solver.problem import Solution


class Status(enum.IntEnum):
    """How a fit ended. From `INSEPARABLE` on, an eager fit raises, and a traced fit has NaN decision values.

    >>> jaxsvm.fit([[0.0], [1.0]], [0, 1]).report.status.name
    'CONVERGED'
    """

    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2
    PRECISION = 3
    NO_MARGIN = 4
    INSEPARABLE = 5
    INFEASIBLE = 6
    OVERFLOW = 7
    INVALID_INPUT = 8


RUNNING = -1
FIRST_FAILURE = int(Status.INSEPARABLE)

ADVICE = {
    Status.MAX_ITER: "it used up max_iter. Raise max_iter, scale the features or lower C",
    Status.STALLED: "it stopped making progress. Scale the features, lower C or raise tol",
    Status.PRECISION: "float64 cannot resolve tol at these kernel values. Scale the features, lower C or raise tol",
    Status.NO_MARGIN: "the classes overlap so much that this nu leaves no margin. Raise nu",
    Status.INSEPARABLE: (
        "The classes are not separable with this kernel: their hulls in feature space meet, or are closer than "
        "float64 resolves. A hard margin has no solution; use a finite C."
    ),
    Status.INFEASIBLE: "nu is too large for these weights and classes.",
    Status.OVERFLOW: "The kernel's values overflow float64 or are NaN. Scale the features, or lower gamma or p.",
    Status.INVALID_INPUT: "The input or a setting is NaN, infinite or out of range.",
}


class ConvergenceWarning(UserWarning):
    """A fit ended without proof of optimality, or its kernel is not positive semi-definite.

    >>> import warnings
    >>> warnings.simplefilter("error", jaxsvm.ConvergenceWarning)  # make such fits raise
    """


# Adapters set a subclass, so that their own library's warning filters match too.
WARNING_CATEGORY = contextvars.ContextVar("warning_category", default=ConvergenceWarning)


@pytree
class Report:
    """The evidence for a fit, from a freshly computed gradient. With many classes: the worst problem's.

    Attributes:
        status: a `Status`; an integer array under a trace.
        violation: the gap of the most violating pair, in the unit that `tol` applies to.
        duality_gap: (primal - dual) / |primal|; NaN for an indefinite kernel.
        objective: the minimised dual ½βᵀKβ + qᵀβ, summed over problems.
        iterations: solver steps, summed over problems.
        history: the violation after each round of an eager fit.

    >>> report = jaxsvm.fit([[0.0], [1.0]], [0, 1]).report
    >>> report.converged, report.violation <= 1e-3
    (True, True)
    """

    status: Any
    violation: Any
    duality_gap: Any
    objective: Any
    iterations: Any
    history: Array

    @property
    def converged(self) -> Any:
        """Whether the returned numbers meet the tolerance and the duality gap's limit."""
        return self.status == int(Status.CONVERGED)

    @staticmethod
    def of(solutions: Sequence[Solution]) -> "Report":
        xp = namespace(solutions)

        def joined(name: str) -> Array:
            return xp.concatenate([getattr(solution, name) for solution in solutions])

        worst = [joined(name).max() for name in ("status", "violation", "duality_gap")]
        sums = [joined(name).sum() for name in ("objective", "iterations")]
        longest = max((solution.history for solution in solutions), key=lambda history: history.shape[1])
        if xp is not np:
            return Report(*worst, *sums, longest[0])  # type: ignore[call-arg]
        history = longest[np.isfinite(longest).sum(1).argmax()]
        return Report.concrete(*worst, *sums, history[np.isfinite(history)])  # type: ignore[call-arg]

    @staticmethod
    def concrete(status: Any, violation: Any, gap: Any, objective: Any, iterations: Any, history: Any) -> "Report":
        numbers = float(violation), float(gap), float(objective)
        return Report(Status(int(status)), *numbers, int(iterations), np.asarray(history, np.float32))

    def announce(self, indefinite: bool = False) -> None:
        """Raise for a failed fit and warn of an unproven one. Under a trace the status has to do."""
        if is_traced(self):
            return
        if self.status >= FIRST_FAILURE:
            raise ValueError(ADVICE[self.status])
        if indefinite:
            warn("The kernel is not positive semi-definite on these rows, so the fit may be a local optimum only.")
        if not self.converged:
            warn(
                f"The fit did not converge: {ADVICE[self.status]}. This is the best point found, with violation "
                f"{self.violation:.3g} and duality gap {self.duality_gap:.3g}."
            )

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.status):
            return f"Report(status={self.status}, ...)"
        return (
            f"Report({Status(int(self.status)).name}, violation={self.violation:.3g}, "
            f"duality_gap={self.duality_gap:.3g}, objective={self.objective:.7g}, iterations={self.iterations})"
        )


def warn(message: str) -> None:
    """Warn at the caller's own line."""
    package, level = str(Path(__file__).parents[1]), 1
    frame: FrameType | None = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, WARNING_CATEGORY.get(), stacklevel=level)
