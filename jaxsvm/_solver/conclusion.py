"""After the last move: the solution, and what derivatives and predictions need to know of it."""

import numpy as np

from jaxsvm._core.arrays import Array, namespace, select
from jaxsvm._core.control import when
from jaxsvm._core.precision import Wide
from jaxsvm._solver.certificate import certify, gap_limit, leeway
from jaxsvm._solver.policy import is_indefinite
from jaxsvm._solver.problem import Solution, by_group, of_group
from jaxsvm._solver.refresh import FLAT, spread
from jaxsvm._solver.repeats import gather_repeats
from jaxsvm._solver.report import FIRST_FAILURE, Status
from jaxsvm._solver.state import Job, State


def conclude(job: Job, state: State, diagonal: Array) -> Solution:
    unproven = (state.status > int(Status.CONVERGED)) & (state.status <= int(Status.PRECISION))
    if not job.gram.space.kernel.indefinite:
        beta, pull, error, proof = state.closest
        closest = state._replace(beta=beta, pull=pull, error=error, proof=proof)
        state = when(unproven.any(), lambda state: select(unproven, closest, state), state)
    xp, problem, proof, form = namespace(job.gram, state), job.problem, state.proof, job.problem.form
    failed = state.status >= FIRST_FAILURE
    beta = xp.where(failed[:, None], 0, state.beta)
    if xp is np and (job.plan.method == "gradient" or state.cycle.any()):
        beta = gather_repeats(job.gram, problem, beta, state.pull)
    multipliers, quadratic = xp.where(failed[:, None], 0, proof.multipliers), xp.where(failed, 0, proof.quadratic)
    coef, tolerance = problem.per_row(beta), job.settings.tol * proof.unit

    bound32, bound64 = (job.scales.error(coef, xp.full(len(beta), precise)).max(-1) for precise in (False, True))
    noise = xp.where((state.noise < 0) | (state.cycle > 0), bound32 / 4, xp.minimum(bound32, state.noise))
    live = problem.per_row(problem.lower < problem.upper)
    precise = state.wide | (noise > xp.minimum(tolerance, FLAT * abs(spread(state.pull, live)) / 4))
    gap, boundary = proof.gap, multipliers
    if form.encloses:  # rows on the boundary stay inside it, whichever way a prediction rounds
        rounding = xp.minimum(bound32, 4 * noise)
        precise |= proof.worst_gap + rounding * beta.sum(-1) / proof.primal > gap_limit(job.settings.tol)
        doubt = xp.where(precise, 16 * bound64, rounding) + proof.worst_violation - proof.violation
        boundary = multipliers - (doubt + leeway(job.settings.tol, proof.unit, proof.primal, beta))[:, None]
        gap = certify(problem, job.scales, job.settings.tol, beta, state.pull, state.error, boundary).gap
    factor, intercept, size = form.readout(boundary, quadratic)

    side = xp.where(beta <= problem.lower, -1, xp.where(beta >= problem.upper, 1, 0)).astype(np.int8)
    gradient, free = problem.per_variable(state.pull) + problem.linear, side == 0
    at_lowest = (beta < problem.upper) & (gradient == of_group(proof.lowest, problem.group))
    at_highest = (beta > problem.lower) & (gradient == of_group(proof.highest, problem.group))

    def counted(mask: Array) -> Array:
        return of_group(by_group("sum", mask, mask, problem.group, problem.groups), problem.group)

    if form.encloses:
        at_highest &= counted(at_lowest) == 0
    ends = at_lowest / xp.maximum(counted(at_lowest), 1) + at_highest / xp.maximum(counted(at_highest), 1)
    indefinite = is_indefinite(job, state, xp.where(live, diagonal[problem.rows], 0).min(-1))
    history = np.full((len(beta), max(map(len, job.history))), np.nan, np.float32)
    for row, kept in zip(history, job.history, strict=True):
        row[: len(kept)] = kept
    return Solution(
        coef=Wide.of(factor[:, None] * coef),
        intercept=Wide.of(xp.where(failed, xp.nan, intercept)),
        size=size,
        beta=beta,
        multipliers=multipliers,
        quadratic=quadratic,
        objective=xp.where(failed, xp.nan, proof.objective),
        side=side,
        pins=xp.where(counted(free) > 0, free, ends),
        precise=precise & ~failed,
        status=state.status,
        violation=xp.where(failed, xp.nan, proof.violation / proof.unit),
        duality_gap=xp.where(failed | indefinite | job.gram.space.kernel.indefinite, xp.nan, gap),
        iterations=state.steps,
        indefinite=indefinite,
        history=history,
    )
