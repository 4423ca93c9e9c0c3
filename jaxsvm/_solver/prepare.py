"""Before the first move: check the problems, and measure their kernel values."""

import dataclasses

from jaxsvm._core.arrays import Array, first_that, select
from jaxsvm._solver.certificate import Scales
from jaxsvm._solver.problem import Problem, by_group
from jaxsvm._solver.report import RUNNING, Status

# A hard margin's multipliers are capped at this over k(x, x): beyond it float64 cannot resolve a margin.
HARD_CAP = 1e12


def prepare(problem: Problem, sizes: tuple[Array, Array], xp: Array) -> tuple[Problem, Scales, Array, Array]:
    """Bound a hard margin, and empty the problems that cannot be solved so that they stay finite."""
    live = problem.per_row(problem.lower < problem.upper)
    diagonal, rounding = (xp.where(live, size[problem.rows], 0) for size in sizes)
    invalid = ~((problem.lower <= problem.upper) & xp.isfinite(problem.linear)).all(-1)
    invalid |= ~(problem.unit > 0) | ~xp.isfinite(problem.total).all(-1)
    overflows = ~(rounding.max(-1) < 1e290)
    least, most = (by_group("sum", v, True, problem.group, problem.groups) for v in (problem.lower, problem.upper))
    spare = 1e-6 * abs(problem.total)  # a caller's float32 may have rounded an exact fit
    least, most = least[:, : problem.groups], most[:, : problem.groups]
    infeasible = ((problem.total < least - spare) | (problem.total > most + spare)).any(-1)
    status = first_that(
        [(Status.INVALID_INPUT, invalid), (Status.OVERFLOW, overflows), (Status.INFEASIBLE, infeasible)], RUNNING
    )

    sound = status == RUNNING
    arrays = diagonal, rounding, problem.linear, problem.lower, problem.upper, xp.clip(problem.total, least, most)
    diagonal, rounding, linear, lower, upper, total = select(sound, arrays, tuple(xp.zeros(1) for _ in arrays))
    cap = HARD_CAP / xp.maximum(abs(diagonal).max(-1, keepdims=True), 1e-100)
    hard = (xp.isinf(lower) | xp.isinf(upper)).any(-1)
    lower, upper = xp.where(xp.isinf(lower), -cap, lower), xp.where(xp.isinf(upper), cap, upper)
    if problem.form.diagonal_weight:
        linear = linear + problem.form.diagonal_weight * problem.per_variable(diagonal)
    typical = (abs(diagonal).sum(-1) / xp.maximum(live.sum(-1), 1)) ** 0.5
    problem = dataclasses.replace(
        problem, linear=linear, lower=lower, upper=upper, total=total, unit=xp.where(sound, problem.unit, 1)
    )
    # A hard margin's objective is -Σα/2 at the optimum, so one this low needs multipliers near the cap.
    floor = xp.where(hard, -cap[:, 0] / 4, -xp.inf)
    return problem, Scales(abs(diagonal) ** 0.5, rounding**0.5, typical), status, floor
