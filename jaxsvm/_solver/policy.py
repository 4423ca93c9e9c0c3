"""After each move: what to aim for next, by which method, and whether the fit has ended."""

import numpy as np

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, first_that, namespace
from jaxsvm._solver.certificate import gap_limit
from jaxsvm._solver.moves import block_size
from jaxsvm._solver.plan import WHOLE_BLOCK
from jaxsvm._solver.report import RUNNING, Status
from jaxsvm._solver.state import BLOCKS, DESCENT, LOW_RANK, START, Job, Move, State, count_free

AIM = 0.7  # of the tolerance; the rest is room for rounding
MOST_MOVES = 1000
MOST_IDLE_MOVES = 12
MOST_CYCLES = 4  # where Newton steps have seen the whole problem, or float64 is the limit
LONGEST_STREAK = 30


def aim(job: Job) -> float:
    """A CPU's steps on stored kernel values cost less than judging their result, so they go on until the gap closes."""
    stored = job.plan.whole or job.plan.capacity
    return AIM / 2.5 if stored and job.plan.method == "pairs" and not device.is_accelerator() else AIM


def next_goal(job: Job, state: State, starts: Array) -> Array:
    xp, proof, tol = namespace(state), state.proof, job.settings.tol
    goal = aim(job) * tol * proof.hoped_unit
    # The gap falls in proportion to the violation; aim just under its limit.
    shrink = xp.clip(0.5 * gap_limit(tol) / xp.maximum(proof.worst_gap, 1e-300), 0.2, 0.7)
    tighter = xp.minimum(xp.where(proof.violation > 0, proof.violation, xp.inf), state.goal) * shrink
    return xp.where(starts, goal, xp.where(proof.meets(tol), tighter, xp.minimum(goal, state.goal)))


def next_method(job: Job, state: State, move: Move, accepted: Array) -> State:
    """Stay with descent while it delivers; else a low-rank factor, then blocks, then descent with more patience."""
    xp, method = namespace(state), state.method
    descends, small = method == DESCENT, job.variables <= WHOLE_BLOCK
    healthy = descends & move.reached & accepted & (state.idle < 3) & (state.streak < LONGEST_STREAK)
    # float32 is too coarse if it went uphill, or its rounding is no small part of what is left to do.
    coarse = descends & (~accepted | (state.noise > 0.1 * state.proof.unit) | (move.reached & ~healthy))
    free = count_free(job.problem, state.beta)
    rounds = xp.where(free < block_size(job, state), LONGEST_STREAK, xp.minimum(state.cycle - 1, 4))
    stays = (method == BLOCKS) & accepted & (state.idle < 2) & (state.streak + 1 < rounds)
    following = first_that(
        [
            (DESCENT, (method == START) | (healthy & ~coarse)),
            (BLOCKS if small else LOW_RANK, descends),
            (BLOCKS, ((method == LOW_RANK) & (rounds > 0)) | stays),
        ],
        DESCENT,
    )
    return state._replace(
        method=following,
        streak=xp.where(following == method, state.streak + 1, 0).astype(np.int32),
        cycle=state.cycle + (descends & (following != DESCENT)),
        wide=state.wide | coarse,
        spent=xp.where(descends, move.work, state.spent),
    )


def is_indefinite(job: Job, state: State, diagonal: Array = 0) -> Array:
    """Whether the fit met curvature more negative than rounding explains."""
    xp, largest = namespace(state), job.scales.rounding.max(-1) ** 2
    doubt = (abs(job.problem.per_row(state.beta)) * state.error).sum(-1)
    return (xp.minimum(state.bend, diagonal) < -1e-5 * largest) | (state.proof.quadratic < -100 * doubt - 1e-300)


def ending(job: Job, state: State, floor: Array) -> Array:
    xp, proof, tol = namespace(state), state.proof, job.settings.tol
    proven = proof.meets(tol) & (proof.closes(tol) | job.gram.space.kernel.indefinite)
    doubt = (abs(job.problem.per_row(state.beta)) * state.error).sum(-1)
    blur = proof.worst_violation - proof.violation
    blurred = blur > (1 - AIM) * tol * proof.unit
    unprovable = (blur > 4 * tol * proof.unit) & (proof.violation < 2 * blur) & proof.closes(tol) & (state.cycle > 0)
    exhausted = (state.idle >= MOST_IDLE_MOVES) | (state.moves >= MOST_MOVES)
    solved_whole = (job.variables <= WHOLE_BLOCK) & ~is_indefinite(job, state)
    exhausted |= (solved_whole | blurred) & (state.cycle > MOST_CYCLES)
    exhausted |= proof.vanished & job.problem.form.needs_margin & (state.cycle > 1)
    endings = {
        Status.OVERFLOW: ~xp.isfinite(proof.objective),
        Status.INSEPARABLE: proof.objective + doubt < floor,
        Status.NO_MARGIN: (proven | exhausted) & proof.vanished & job.problem.form.needs_margin,
        Status.CONVERGED: proven,
        Status.MAX_ITER: state.steps >= job.settings.max_iter,
        Status.PRECISION: blurred & (unprovable | exhausted | ((state.cycle > 1) & (state.idle >= 3))),
        Status.STALLED: exhausted,
    }
    return first_that(endings.items(), RUNNING)
