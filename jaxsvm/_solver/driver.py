"""The outer loop, in float64: propose a point, recompute its gradient, judge it, choose the next method.

The same code runs on NumPy arrays in an eager fit, where it compiles only the moves that it needs, and in one
`while_loop` under a trace.
"""

import dataclasses
import functools

import numpy as np

from jaxsvm._core.arrays import Array, first_that, namespace, select
from jaxsvm._core.control import loop, when
from jaxsvm._core.precision import ROUNDOFF32, Wide
from jaxsvm._gram.matrix import Gram
from jaxsvm._solver.certificate import Certificate, Scales, certify, find_multipliers, gap_limit, stretch
from jaxsvm._solver.descent import Plan, violation_of
from jaxsvm._solver.moves import (
    BLOCKS,
    DESCENT,
    LOW_RANK,
    START,
    WHOLE_BLOCK,
    Job,
    Move,
    State,
    block_size,
    count_free,
    excess_of,
    propose,
)
from jaxsvm._solver.problem import Problem, Settings, Solution, by_group, of_group
from jaxsvm._solver.projection import restore_sums
from jaxsvm._solver.refresh import pull_on
from jaxsvm._solver.report import FIRST_FAILURE, RUNNING, Status
from jaxsvm._solver.watch import Watch

AIM = 0.7  # of the tolerance; the rest is room for rounding
FLAT = 0.05
MOST_CYCLES = 4  # where Newton steps have seen the whole problem, or float64 is the limit
MOST_MOVES = 1000
MOST_IDLE_MOVES = 12
LONGEST_STREAK = 30
# A hard margin's multipliers are capped at this over k(x, x): beyond it float64 cannot resolve a margin.
HARD_CAP = 1e12
DEBUG = __import__("os").environ.get("DBG")


def drive(
    gram: Gram,
    sizes: tuple[Array, Array],
    problem: Problem,
    start: Array,
    settings: Settings,
    method: str,
    watch: Watch,
) -> Solution:
    """Solve a batch of problems. `sizes` is the survey of the Gram matrix."""
    xp = namespace(gram, sizes, problem, start, settings)
    problem, scales, status, floor = _prepare(problem, sizes, xp)
    count, variables = problem.linear.shape
    plan = Plan.choose(method, gram, count, variables, problem.groups)
    job = Job(gram, problem, scales, settings, plan, watch, [[] for _ in range(count)])

    start = xp.clip(xp.where(xp.isfinite(start), start, 0), problem.lower, problem.upper)
    start = restore_sums(start, problem.lower, problem.upper, problem.group, problem.total)
    zero, none, rows = xp.zeros(count), xp.zeros(count, np.int32), xp.zeros(problem.rows.shape)
    sides = xp.zeros((count, max(problem.groups, 1)))
    blank = Certificate(sides[:, : problem.groups], sides, sides, zero, zero, zero + 1, zero + 1, none > 0, *[zero] * 4)  # type: ignore[arg-type]
    largest = scales.rounding.max(-1) ** 2
    coarse = (largest > 1e20) | (largest < 1e-20) | (ROUNDOFF32 * largest > 0.01 * scales.length.max(-1) ** 2)
    state = State(
        beta=0 * start,
        pull=rows,
        error=rows,
        proof=blank,
        goal=AIM * settings.tol * problem.unit,
        first_violation=zero,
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
    return _conclude(job, state, sizes[0])


def _prepare(problem: Problem, sizes: tuple[Array, Array], xp: Array) -> tuple[Problem, Scales, Array, Array]:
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


def _advance(job: Job, start: Array, floor: Array, old: State) -> State:
    xp, problem, tol = namespace(job.gram, old), job.problem, job.settings.tol
    job.watch.tick()
    running, starts = old.status == RUNNING, old.method == START
    move = propose(job, old, running)
    beta = restore_sums(move.beta, problem.lower, problem.upper, problem.group, problem.total)
    beta = select(running, select(starts, start, beta), old.beta)
    new = _refresh(job, old, beta, move, running)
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
    new = new._replace(
        steps=old.steps + move.steps,
        moves=old.moves + 1,
        first_violation=xp.where(starts, new.proof.violation, old.first_violation),
        idle=xp.where(progressed, 0, old.idle + 1).astype(np.int32),
        best=xp.minimum(old.best, merit),
        bend=xp.minimum(old.bend, move.bend),
        goal=_next_goal(job, new, starts),
    )
    new = _next_method(job, new, move, accepted)._replace(status=_status(job, new, floor))
    if DEBUG and xp is np:
        print(
            f"  m{old.method[0]} w{int(old.wide[0])} steps {move.steps[0]} work {move.work[0]:.2g} reached {int(move.reached[0])} acc {int(accepted[0])} moved {(change[0] != 0).sum()} free {count_free(problem, new.beta)[0]} sv {(new.beta[0] != 0).sum()} viol {new.proof.violation[0]:.2g}/{new.proof.worst_violation[0]:.2g} unit {new.proof.unit[0]:.2g} gap {new.proof.gap[0]:.2g}/{new.proof.worst_gap[0]:.2g} obj {new.proof.objective[0]:.8g} gain {gained[0]:.2g} noise {new.noise[0]:.2g} err {new.error.max():.2g} rounds {len(job.history[0])} t {__import__('time').perf_counter() % 100:.3f}"
        )
    return select(running, new, old)


def _refresh(job: Job, old: State, beta: Array, move: Move, running: Array) -> State:
    """Update every row's pull from the change. Recompute it in float64 where its rounding could matter."""
    xp, problem, scales = namespace(job.gram, old), job.problem, job.scales
    live = problem.per_row(problem.lower < problem.upper) & running[:, None]
    change, coef = problem.per_row(beta - old.beta), problem.per_row(beta)
    precise = old.wide | (old.method >= LOW_RANK)
    pull = old.pull + pull_on(job.gram, problem.rows, live, change, precise, job.watch)
    error = old.error + scales.error(change, precise)
    state = old._replace(beta=beta, pull=pull, error=error)
    # Decision values that differ by little more than their rounding would be classified by chance.
    flat = ~(error.max(-1) <= FLAT * _spread(pull, live))
    loose = live & ((error > 0.1 * old.goal[:, None]) | flat[:, None])

    def recompute(state: State) -> State:
        gradient = problem.per_variable(pull) + problem.linear
        multipliers, lowest, highest = find_multipliers(problem, beta, gradient)
        excess, width = gradient - of_group(multipliers, problem.group), problem.per_variable(error) + old.goal[:, None]
        matters = ~(((beta <= problem.lower) & (excess > width)) | ((beta >= problem.upper) & (excess < -width)))
        # Newton steps come next after a descent that fell short, and they rely on every row.
        all_rows = ((old.method != START) & ~move.reached) | precise | flat
        far_off = (old.method == START) & (violation_of(lowest, highest, problem.groups) > 100 * error.max(-1))
        # Errors this large would also show in the objective.
        matters |= (beta != 0) & (old.noise > 2e-4 * old.proof.unit)[:, None]
        exact = xp.ones(len(beta), bool)
        least = scales.error(coef, exact)
        doubtful = loose & (error > 4 * least) & (problem.per_row(matters) | all_rows[:, None]) & ~far_off[:, None]
        fresh = pull_on(job.gram, problem.rows, doubtful, coef, exact, job.watch)
        seen = xp.where(doubtful, xp.nan_to_num(abs(fresh - pull), nan=xp.inf), -1).max(-1)
        return state._replace(
            pull=xp.where(doubtful, fresh, pull),
            error=xp.where(doubtful, least, error),
            noise=xp.maximum(old.noise, seen),
        )

    return when(loose.any(), recompute, state)


def _spread(pull: Array, live: Array) -> Array:
    xp = namespace(pull, live)
    return xp.where(live, pull, -xp.inf).max(-1) - xp.where(live, pull, xp.inf).min(-1)


def _next_goal(job: Job, state: State, starts: Array) -> Array:
    xp, proof, tol = namespace(state), state.proof, job.settings.tol
    goal = AIM * tol * proof.hoped_unit
    # The gap falls in proportion to the violation; aim just under its limit.
    shrink = xp.clip(0.5 * gap_limit(tol) / xp.maximum(proof.worst_gap, 1e-300), 0.2, 0.7)
    tighter = xp.minimum(xp.where(proof.violation > 0, proof.violation, xp.inf), state.goal) * shrink
    return xp.where(starts, goal, xp.where(proof.meets(tol), tighter, xp.minimum(goal, state.goal)))


def _next_method(job: Job, state: State, move: Move, accepted: Array) -> State:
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


def _is_indefinite(job: Job, state: State, diagonal: Array = 0) -> Array:
    """Whether the fit met curvature more negative than rounding explains."""
    xp, largest = namespace(state), job.scales.rounding.max(-1) ** 2
    doubt = (abs(job.problem.per_row(state.beta)) * state.error).sum(-1)
    return (xp.minimum(state.bend, diagonal) < -1e-5 * largest) | (state.proof.quadratic < -100 * doubt - 1e-300)


def _status(job: Job, state: State, floor: Array) -> Array:
    xp, proof, tol = namespace(state), state.proof, job.settings.tol
    proven = proof.meets(tol) & (proof.closes(tol) | job.gram.space.kernel.indefinite)
    doubt = (abs(job.problem.per_row(state.beta)) * state.error).sum(-1)
    blurred = proof.worst_violation - proof.violation > (1 - AIM) * tol * proof.unit
    exhausted = (state.idle >= MOST_IDLE_MOVES) | (state.moves >= MOST_MOVES)
    solved_whole = (job.variables <= WHOLE_BLOCK) & ~_is_indefinite(job, state)
    exhausted |= (solved_whole | blurred) & (state.cycle > MOST_CYCLES)
    endings = {
        Status.OVERFLOW: ~xp.isfinite(proof.objective),
        Status.INSEPARABLE: proof.objective + doubt < floor,
        Status.NO_MARGIN: (proven | exhausted) & proof.vanished & job.problem.form.needs_margin,
        Status.CONVERGED: proven,
        Status.MAX_ITER: state.steps >= job.settings.max_iter,
        Status.PRECISION: blurred & (exhausted | ((state.cycle > 1) & (state.idle >= 3))),
        Status.STALLED: exhausted,
    }
    return first_that(endings.items(), RUNNING)


def _conclude(job: Job, state: State, diagonal: Array) -> Solution:
    xp, problem, proof, form = namespace(job.gram, state), job.problem, state.proof, job.problem.form
    failed = state.status >= FIRST_FAILURE
    beta = xp.where(failed[:, None], 0, state.beta)
    multipliers, quadratic = xp.where(failed[:, None], 0, proof.multipliers), xp.where(failed, 0, proof.quadratic)
    coef, tolerance = problem.per_row(beta), job.settings.tol * proof.unit

    bound32, bound64 = (job.scales.error(coef, xp.full(len(beta), precise)).max(-1) for precise in (False, True))
    noise = xp.where((state.noise < 0) | (state.cycle > 0), bound32 / 4, xp.minimum(bound32, state.noise))
    live = problem.per_row(problem.lower < problem.upper)
    precise = state.wide | (noise > xp.minimum(tolerance, FLAT * abs(_spread(state.pull, live)) / 4))
    # Rows on an enclosing boundary stay inside it, whichever way a prediction rounds.
    rounding = xp.where(precise, 16 * bound64, xp.minimum(bound32, 4 * noise))
    leeway = (rounding + proof.worst_violation - proof.violation + 0.01 * tolerance)[:, None] if form.encloses else 0
    factor, intercept, size = form.readout(multipliers - leeway, quadratic)

    side = xp.where(beta <= problem.lower, -1, xp.where(beta >= problem.upper, 1, 0)).astype(np.int8)
    gradient, free = problem.per_variable(state.pull) + problem.linear, side == 0
    at_lowest = (beta < problem.upper) & (gradient == of_group(proof.lowest, problem.group))
    at_highest = (beta > problem.lower) & (gradient == of_group(proof.highest, problem.group))

    def counted(mask: Array) -> Array:
        return of_group(by_group("sum", mask, mask, problem.group, problem.groups), problem.group)

    if form.encloses:
        at_highest &= counted(at_lowest) == 0
    ends = at_lowest / xp.maximum(counted(at_lowest), 1) + at_highest / xp.maximum(counted(at_highest), 1)
    indefinite = _is_indefinite(job, state, xp.where(live, diagonal[problem.rows], 0).min(-1))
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
        duality_gap=xp.where(failed | indefinite | job.gram.space.kernel.indefinite, xp.nan, proof.gap),
        iterations=state.steps,
        indefinite=indefinite,
        history=history,
    )
