"""After a move: bring every row's pull up to date, as accurately as the proof needs."""

import numpy as np

from jaxsvm._core.arrays import Array, namespace, select
from jaxsvm._core.control import when
from jaxsvm._core.precision import ROUNDOFF32
from jaxsvm._solver.certificate import certify
from jaxsvm._solver.policy import AIM, aim
from jaxsvm._solver.pull import pull_on
from jaxsvm._solver.state import LOW_RANK, START, Job, Move, State, Waypoint, excess_of

FLAT = 0.05  # rounding above this share of the decision values' spread calls for float64
LONGEST_DETOUR = 2.0  # beyond it, a fresh product is cheaper than the doubt


def refresh(job: Job, old: State, beta: Array, move: Move, running: Array) -> State:
    """Update every row's pull from the change. Recompute it in float64 where its rounding could matter."""
    xp, problem, scales = namespace(job.gram, old), job.problem, job.scales
    live = problem.per_row(problem.lower < problem.upper) & running[:, None]
    coef, precise = problem.per_row(beta), old.wide | (old.method >= LOW_RANK)
    pull, error, change = _head_start(job, old, beta, move.waypoint, live, ~precise & move.reached)
    pull = pull + pull_on(job, live, change, precise)
    error = error + scales.error(change, precise)
    state = old._replace(beta=beta, pull=pull, error=error)
    # Decision values that differ by little more than their rounding would be classified by chance.
    flat = ~(error.max(-1) <= FLAT * spread(pull, live))
    loose = live & ((error > 0.2 * AIM / aim(job) * old.goal[:, None]) | flat[:, None])

    def recompute(state: State) -> State:
        proof = certify(problem, scales, job.settings.tol, beta, pull, error)
        proven = proof.meets(job.settings.tol) & proof.closes(job.settings.tol) & ~flat
        excess, width = excess_of(job, state._replace(proof=proof)), problem.per_variable(error) + old.goal[:, None]
        matters = ~(((beta <= problem.lower) & (excess > width)) | ((beta >= problem.upper) & (excess < -width)))
        # Newton steps come next after a descent that fell short, and they rely on every row.
        all_rows = ((old.method != START) & ~move.reached) | precise | flat
        far_off = (old.method == START) & (proof.violation > 100 * error.max(-1))
        # Errors this large would also show in the objective.
        matters |= (beta != 0) & (old.noise > 2e-4 * old.proof.unit)[:, None]
        exact = xp.ones(len(beta), bool)
        least = scales.error(coef, exact)
        doubtful = loose & (error > 4 * least) & (problem.per_row(matters) | all_rows[:, None])
        doubtful &= ~(far_off | proven)[:, None]
        fresh = pull_on(job, doubtful, coef, exact)
        seen = xp.where(doubtful, xp.nan_to_num(abs(fresh - pull), nan=xp.inf), -1).max(-1)
        return state._replace(
            pull=xp.where(doubtful, fresh, pull),
            error=xp.where(doubtful, least, error),
            noise=xp.maximum(old.noise, seen),
        )

    return when(loose.any(), recompute, state)


def _head_start(
    job: Job, old: State, beta: Array, waypoint: Waypoint, live: Array, usable: Array
) -> tuple[Array, Array, Array]:
    """The pull and its error at the old point or at `waypoint`, whichever leaves less to do, and the change left."""
    xp, per_row, scales = namespace(job.gram, old), job.problem.per_row, job.scales
    plain = old.pull, old.error, per_row(beta - old.beta)
    if xp is np and not usable.any():
        return plain
    pull, rest = xp.where(live, waypoint.pull, 0), per_row(beta - waypoint.beta)
    error = waypoint.detour[:, None] * scales.error(per_row(waypoint.beta - old.beta), xp.zeros_like(usable))
    # What is left may be only the mending of the sums, whose whole effect is less than the rounding.
    sizes = scales.length if job.gram.space.kernel.decays else scales.rounding
    effect = (abs(rest) * sizes).sum(-1, keepdims=True) * sizes
    slight = (effect <= error / 2).all(-1, keepdims=True)
    rest, error = rest * ~slight, waypoint.damping * error + slight * effect + 4 * ROUNDOFF32 * abs(pull)
    usable &= (waypoint.detour < LONGEST_DETOUR) & xp.isfinite(pull).all(-1)
    usable &= (rest != 0).sum(-1) < 0.9 * (plain[2] != 0).sum(-1)
    return select(usable, (old.pull + pull, old.error + error, rest), plain)


def spread(pull: Array, live: Array) -> Array:
    xp = namespace(pull, live)
    return xp.where(live, pull, -xp.inf).max(-1) - xp.where(live, pull, xp.inf).min(-1)
