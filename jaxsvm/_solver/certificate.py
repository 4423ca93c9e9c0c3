"""What a point and its gradient prove: the KKT violation and the duality gap, with their rounding allowed for."""

from typing import NamedTuple

from jaxsvm._core.arrays import Array, namespace
from jaxsvm._core.precision import ROUNDOFF64
from jaxsvm._solver.problem import Problem, by_group, of_group
from jaxsvm._solver.progress import violation_of

GAP_LIMIT = 1e-3
TINY = 1e-300
# Float64 formulas keep their error within this many roundoffs of k(x, x); see `Kernel.block`.
CAREFUL_ROUNDING = 1e5


class Scales(NamedTuple):
    """The sizes of each problem's kernel values; all are square roots."""

    length: Array  # (P, m) of k(x, x)
    rounding: Array  # (P, m) of `Kernel.rounding`
    typical: Array  # (P,) of the mean k(x, x)

    def error(self, coef: Array, precise: Array) -> Array:
        """A bound on the rounding of K @ coef: errors add as a random walk. float32 gets a wide berth."""
        xp = namespace(self, coef, precise)
        careful = xp.minimum(self.rounding, CAREFUL_ROUNDING**0.5 * self.length)
        sizes = xp.where(precise[:, None], careful, self.rounding)
        return (xp.where(precise, ROUNDOFF64, 2.0**-20) * norm(coef * sizes))[:, None] * sizes


def norm(vectors: Array) -> Array:
    return (vectors * vectors).sum(-1) ** 0.5


class Certificate(NamedTuple):
    multipliers: Array  # (P, G)
    lowest: Array  # (P, max(G, 1)) gradient among the variables that can rise
    highest: Array  # and among those that can fall
    violation: Array
    worst_violation: Array  # if every rounding error went against us
    unit: Array
    hoped_unit: Array  # the largest that the unit may turn out to be
    vanished: Array  # the size that the unit follows is lost in rounding
    quadratic: Array
    objective: Array
    gap: Array  # relative to the primal
    worst_gap: Array
    primal: Array  # its size

    def meets(self, tol: Array) -> Array:
        return self.worst_violation <= tol * self.unit

    def closes(self, tol: Array) -> Array:
        return self.worst_gap <= gap_limit(tol)


def gap_limit(tol: Array) -> Array:
    return namespace(tol).maximum(tol, GAP_LIMIT)


def leeway(tol: Array, unit: Array, primal: Array, beta: Array) -> Array:
    """How far beyond rounding an enclosing boundary moves out, so that the rows on it are inside."""
    xp = namespace(tol, unit, primal, beta)
    return xp.minimum(0.01 * tol * unit, 0.1 * gap_limit(tol) * primal / xp.maximum(beta.sum(-1), TINY))


def find_multipliers(problem: Problem, beta: Array, gradient: Array) -> tuple[Array, Array, Array]:
    """The multipliers, as LIBSVM takes them, and the extreme gradients that bracket them."""
    xp, group, groups = namespace(problem, beta, gradient), problem.group, problem.groups
    can_rise, can_fall = beta < problem.upper, beta > problem.lower
    lowest = by_group("min", gradient, can_rise, group, groups)
    highest = by_group("max", gradient, can_fall, group, groups)
    low, high = xp.where(lowest < xp.inf, lowest, highest), xp.where(highest > -xp.inf, highest, lowest)
    if problem.form.encloses:
        multipliers = low
    else:
        free = can_rise & can_fall
        count = by_group("sum", free, free, group, groups)
        mean = by_group("sum", gradient, free, group, groups) / xp.maximum(count, 1)
        multipliers = xp.where(count > 0, mean, (low + high) / 2)
    return xp.where(xp.isfinite(multipliers), multipliers, 0)[:, :groups], lowest, highest


def certify(
    problem: Problem, scales: Scales, tol: Array, beta: Array, pull: Array, error: Array, multipliers: Array = None
) -> Certificate:
    """Judge `beta`, given `pull` = K @ coef on each row and a bound on its `error`."""
    xp, group, groups = namespace(problem, beta, pull), problem.group, problem.groups
    gradient, error, coef = (
        problem.per_variable(pull) + problem.linear,
        problem.per_variable(error),
        problem.per_row(beta),
    )
    found, lowest, highest = find_multipliers(problem, beta, gradient)
    multipliers = found if multipliers is None else multipliers
    rise, fall = problem.upper - beta, beta - problem.lower
    worst_lowest = by_group("min", gradient - error, rise > 0, group, groups)
    worst_highest = by_group("max", gradient + error, fall > 0, group, groups)

    quadratic = (coef * pull).sum(-1)
    objective = quadratic / 2 + (beta * problem.linear).sum(-1)
    # The terms of a decision value are about this large; a tiny C makes them tiny, and the tolerance with them.
    reach = norm(coef * scales.length) * scales.typical
    unit = xp.where(reach > 0, xp.minimum(problem.unit, reach), problem.unit)
    violation = violation_of(lowest, highest, groups)
    hoped_unit, vanished, least_primal = unit, xp.zeros(len(beta), bool), TINY
    if problem.form.relative_unit:
        least_unit = 1000 * ROUNDOFF64 * reach / xp.maximum(tol, 1e-6) + TINY
        unit, hoped_unit = (
            xp.maximum(problem.unit * problem.form.relative_unit(multipliers, objective, doubt), least_unit)
            for doubt in (0, violation)
        )
        vanished = unit <= least_unit
        least_primal = vanished * least_unit * abs(beta).sum(-1) + TINY

    # Primal minus dual is what each variable could gain by going to the bound that its gradient favours.
    excess = gradient - of_group(multipliers, group)
    gap = xp.maximum(excess * fall, -excess * rise).sum(-1)
    primal = xp.maximum(abs(gap - objective), least_primal)
    worst_violation = violation_of(worst_lowest, worst_highest, groups)
    if problem.form.encloses:  # its boundary moves out by what rounding leaves uncertain
        worst_gap = gap + (worst_violation - violation + leeway(tol, unit, primal, beta)) * beta.sum(-1)
    else:  # errors of either sign partly cancel in this sum
        worst_gap = xp.maximum((excess + error / 4) * fall, (error / 4 - excess) * rise).sum(-1)
    return Certificate(
        multipliers,
        lowest,
        highest,
        violation,
        worst_violation,
        unit,
        hoped_unit,
        vanished,
        quadratic,
        objective,
        gap / primal,
        worst_gap / primal,
        primal,
    )


def stretch(problem: Problem, beta: Array, pull: Array, error: Array, multipliers: Array) -> Array:
    """The factor on θ and the intercept that brings every margin up to 1; 1 where the box does not allow it.

    With a large C, margins short of 1 by the tolerance would otherwise dominate the primal.
    """
    xp = namespace(problem, beta, pull)
    margins = -problem.linear * (pull - of_group(multipliers, problem.group)) - 2 * error
    least = xp.where(problem.lower < problem.upper, margins, xp.inf).min(-1)
    factor = xp.where((least > 0.5) & (least < 1), (1 + 1e-12) / least, 1)
    stretched = factor[:, None] * beta
    return xp.where(((stretched >= problem.lower) & (stretched <= problem.upper)).all(-1), factor, 1)
