"""The outer loop, in float64: propose a point, recompute its gradient, judge it, choose the next method.

The same code runs on NumPy arrays in an eager fit, where it compiles only the moves that it needs, and in one
`while_loop` under a trace.
"""

import functools

import numpy as np

from jaxsvm._core.arrays import Array, namespace, select
from jaxsvm._core.control import loop, when
from jaxsvm._core.precision import ROUNDOFF32
from jaxsvm._gram.matrix import Gram
from jaxsvm._solver.certificate import Certificate, certify, stretch
from jaxsvm._solver.conclusion import conclude
from jaxsvm._solver.moves import propose
from jaxsvm._solver.plan import Plan
from jaxsvm._solver.policy import aim, ending, next_goal, next_method
from jaxsvm._solver.prepare import prepare
from jaxsvm._solver.problem import Problem, Settings, Solution
from jaxsvm._solver.projection import follow_bounds, restore_sums
from jaxsvm._solver.pull import while_compiling_pull
from jaxsvm._solver.refresh import refresh
from jaxsvm._solver.report import RUNNING
from jaxsvm._solver.state import START, Job, State, excess_of
from jaxsvm._solver.watch import Watch


def drive(
    gram: Gram,
    sizes: tuple[Array, Array],
    problem: Problem,
    start: Array,
    settings: Settings,
    method: str,
    watch: Watch,
) -> Solution:
    """Solve a batch of problems. `sizes` is the Gram matrix's survey."""
    xp = namespace(gram, sizes, problem, start, settings)
    problem, scales, status, floor = prepare(problem, sizes, xp)
    count, plan = len(start), Plan.choose(method, gram, problem)
    job = Job(gram, problem, scales, settings, plan, watch, [[] for _ in range(count)])

    start = follow_bounds(xp.where(xp.isfinite(start), start, 0), problem.lower, problem.upper)
    start = restore_sums(start, problem.lower, problem.upper, problem.group, problem.total)
    zero, none, rows = xp.zeros(count), xp.zeros(count, np.int32), xp.zeros(problem.rows.shape)
    sides = xp.zeros((count, max(problem.groups, 1)))
    blank = Certificate(sides[:, : problem.groups], sides, sides, zero, zero, zero + 1, zero + 1, none > 0, *[zero] * 5)  # type: ignore[arg-type]
    largest = scales.rounding.max(-1) ** 2
    coarse = (largest > 1e20) | (largest < 1e-20) | (ROUNDOFF32 * largest > 0.01 * scales.length.max(-1) ** 2)
    state = State(
        beta=0 * start,
        pull=rows,
        error=rows,
        proof=blank,
        closest=(0 * start, rows, rows, blank),
        goal=aim(job) * settings.tol * problem.unit,
        method=none + START,
        streak=none,
        cycle=none,
        wide=coarse & (largest > 0),
        spent=zero,
        best=zero + xp.inf,
        idle=none,
        moves=none,
        steps=none,
        noise=zero - 1,
        bend=zero,
        status=status,
    )
    state = loop(lambda state: (state.status == RUNNING).any(), functools.partial(_advance, job, start, floor), state)
    return conclude(job, state, sizes[0])


def _advance(job: Job, start: Array, floor: Array, old: State) -> State:
    xp, problem, tol = namespace(job.gram, old), job.problem, job.settings.tol
    job.watch.tick()
    running, starts = old.status == RUNNING, old.method == START
    proposing = functools.partial(propose, job, old, running)
    move = while_compiling_pull(job, proposing) if xp is np and old.moves.max() == 1 else proposing()
    beta = restore_sums(move.beta, problem.lower, problem.upper, problem.group, problem.total)
    beta = select(running, select(starts, start, beta), old.beta)
    new = refresh(job, old, beta, move, running)
    new = new._replace(proof=certify(problem, job.scales, tol, beta, new.pull, new.error))

    # Trapezoids are exact for a quadratic, and far more accurate than the difference of two objectives.
    change = beta - old.beta
    gained = -(change * (excess_of(job, old) + problem.per_variable(new.pull - old.pull) / 2)).sum(-1)
    doubt = (abs(change) * problem.per_variable(old.error + new.error)).sum(-1) + 1e-15 * abs(old.proof.objective)
    accepted = starts | ((gained >= -doubt) & xp.isfinite(new.proof.objective))
    new = select(accepted, new, old)

    def stretched(state: State) -> State:
        factor = stretch(problem, state.beta, state.pull, state.error, state.proof.multipliers)[:, None]
        point = factor * state.beta, factor * state.pull
        proof = certify(problem, job.scales, tol, *point, state.error, factor * state.proof.multipliers)
        better = proof.meets(tol) & proof.closes(tol) & ~state.proof.closes(tol)
        return select(better, state._replace(beta=point[0], pull=point[1], proof=proof), state)

    if problem.form.stretches:
        new = when((running & new.proof.meets(tol) & ~new.proof.closes(tol)).any(), stretched, new)

    merit = xp.maximum(new.proof.worst_violation / new.proof.unit, 1e-30)
    progressed = accepted & ((gained > doubt + 1e-7 * abs(new.proof.objective)) | (merit < 0.7 * old.best))
    point = new.beta, new.pull, new.error, new.proof
    new = new._replace(
        closest=select((new.proof.gap <= old.closest[3].gap) | (old.moves < 2), point, old.closest),
        steps=old.steps + move.steps,
        moves=old.moves + 1,
        idle=xp.where(progressed, 0, old.idle + 1).astype(np.int32),
        best=xp.minimum(old.best, merit),
        bend=xp.minimum(old.bend, move.bend),
        goal=next_goal(job, new, starts),
    )
    new = next_method(job, new, move, accepted)._replace(status=ending(job, new, floor))
    return select(running, new, old)
