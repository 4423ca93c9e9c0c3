"""The ways to propose a better point: descent, and the two kinds of Newton step."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxsvm._core.arrays import Array, bucket, is_traced, namespace, select
from jaxsvm._core.control import loop, when
from jaxsvm._solver import newton
from jaxsvm._solver.certificate import TINY, norm
from jaxsvm._solver.descent import descend
from jaxsvm._solver.interior import MOST_STEPS, Attempt, Subproblem
from jaxsvm._solver.plan import WHOLE_BLOCK
from jaxsvm._solver.progress import Progress, Task, violation_of
from jaxsvm._solver.projection import move_within
from jaxsvm._solver.slices import descend_eagerly
from jaxsvm._solver.state import BLOCKS, DESCENT, LOW_RANK, Job, Move, State, Waypoint, count_free, excess_of
from jaxsvm._solver.watch import allowance

LARGEST_BLOCK = 3584
FACTOR_RANKS = 64, 256, 1024
FLOAT32_BOUND = 1e30
ROUGH = 0.5  # of the unit: a violation above this is far from the optimum


def by_descent(job: Job, state: State, running: Array, dtype: Any, move: Move) -> Move:
    problem, proof, plan = job.problem, state.proof, job.plan if dtype == np.float32 else job.plan._replace(capacity=0)
    xp, count = namespace(job.gram, problem, state), len(running)
    # Roughly what a first Newton block would cost, its compilation included.
    patience = 3e5 * xp.minimum((problem.lower < problem.upper).sum(-1), 500)
    rescue_cost = min(newton.low_rank_cost(job.variables, job.gram.rank), 1e20)
    if job.gram.rank <= FACTOR_RANKS[-1] and job.variables > WHOLE_BLOCK:  # the rescue is sure, but may be dear
        patience = xp.maximum(patience, rescue_cost / 4)
    bound = FLOAT32_BOUND if dtype == np.float32 else math.inf

    def shaped(values: Array, dtype: Any = dtype) -> Array:
        return values.astype(dtype).reshape(count, problem.twins, -1)

    task = Task(
        problem.rows,
        shaped(excess_of(job, state)),
        shaped(xp.maximum(problem.lower - state.beta, -bound)),
        shaped(xp.minimum(problem.upper - state.beta, bound)),
        shaped(problem.group, np.int32),
        shaped(state.beta != 0, bool),
        state.goal.astype(dtype),
        (ROUGH * proof.hoped_unit).astype(dtype),
        (job.settings.max_iter - state.steps).astype(np.int32),
        (patience * 2.0**state.cycle).astype(dtype),
        (rescue_cost * 2.0**state.cycle).astype(dtype),
        job.scales.rounding.astype(dtype) if plan.capacity else None,
    )
    centre = proof.multipliers if plan.groups else 0
    progress = Progress.start(task, plan, proof.lowest - centre, proof.highest - centre, running)
    if xp is np:
        end = descend_eagerly(job._replace(plan=plan), task, progress, proof.unit)
    else:
        forever = np.array(math.inf, dtype)
        end = loop(lambda p: p.running.any(), lambda p: descend(job.gram, task, p, forever, None, plan)[0], progress)
    reached = violation_of(end.lowest, end.highest, plan.groups) <= task.goal

    def after(change: Array) -> Array:
        return move_within(state.beta, change.reshape(count, -1), problem.lower, problem.upper)

    beta = after(end.change)
    passed = beta if plan.whole else after(end.waypoint)
    pull, travel, work, bend = (v.astype(float) for v in (end.waypoint_pull, end.travel, end.work, end.bend))
    detour = xp.maximum(travel**0.5 / xp.maximum(norm(passed - state.beta), TINY), 1)
    waypoint = Waypoint(passed, pull, detour, end.damping.astype(float) if plan.capacity else move.waypoint.damping)
    return select(running, Move(beta, waypoint, end.steps, reached, work, bend), move)


def _subproblem(job: Job, state: State) -> Subproblem:
    problem, proof = job.problem, state.proof
    bounds = problem.lower - state.beta, problem.upper - state.beta
    return Subproblem(
        excess_of(job, state), *bounds, problem.group, state.beta, proof.objective, proof.hoped_unit, state.goal
    )


def _newton_move(
    job: Job,
    state: State,
    running: Array,
    solve: Callable[[Attempt, Array], Attempt],
    size: int,
    rank: int,
    move: Move,
) -> Move:
    """`solve` works on `size` variables, some steps at a time. A step costs as one on a factor of this `rank`."""
    attempt = Attempt.start(running, size, job.variables, job.problem.groups)
    if is_traced(job.gram, state, running):
        attempt = solve(attempt, MOST_STEPS)
    else:
        step_cost = running.sum() * newton.low_rank_cost(size, rank) / 30
        while attempt.running.any():
            job.watch.tick()
            attempt = job.gram.shards.fetch(solve(attempt, np.int32(min(2 * allowance() / step_cost + 1, MOST_STEPS))))
    beta = move_within(state.beta, attempt.change, job.problem.lower, job.problem.upper)
    return select(running, move._replace(beta=beta, steps=attempt.point.steps, reached=running), move)


def by_low_rank(job: Job, state: State, running: Array, move: Move) -> Move:
    """Try ever larger factors, while one is cheap beside the descent that it would replace."""
    problem, subproblem, gram = job.problem, _subproblem(job, state), job.gram
    if is_traced(gram, state):  # each size is compiled whether or not it is needed
        caps = [int(gram.rank) if gram.rank <= 512 else 128]
    else:
        budget = max(4 * state.spent.max(), 2e10 if gram.rank < math.inf else 0)
        caps = [cap for cap in FACTOR_RANKS if cap == 64 or newton.low_rank_cost(job.variables, cap) <= budget]
    for cap in caps:
        if not gram.shards.has_room(40 * cap * problem.rows.size, share=0.5):
            break

        def attempt(move: Move, cap: int = cap) -> Move:
            job.watch.tick()
            pending = running & ~move.reached
            factor, usable = newton.factorise(gram, problem.rows, job.scales.length**2, subproblem, pending, cap)
            usable, solve = gram.shards.fetch(usable), functools.partial(newton.on_factor, factor, subproblem)
            return when(
                usable.any(), functools.partial(_newton_move, job, state, usable, solve, job.variables, cap), move
            )

        move = when((running & ~move.reached).any(), attempt, move)
    return move


def block_size(job: Job, state: State) -> int:
    """Room for the free variables, if such a block costs no more than a few of the descents that it replaces."""
    if job.variables <= WHOLE_BLOCK:
        return job.variables
    if is_traced(state):
        return WHOLE_BLOCK // 2
    wanted = bucket(int(1.4 * count_free(job.problem, state.beta).max()))
    affordable = bucket(int((10 * state.spent.max()) ** (1 / 3))) // 2
    return max(min(wanted, affordable, LARGEST_BLOCK, job.variables), WHOLE_BLOCK // 2)


def by_block(job: Job, state: State, running: Array, move: Move) -> Move:
    size = block_size(job, state)
    solve = functools.partial(newton.on_block, job.gram, job.problem.rows, state.moves, _subproblem(job, state))
    return _newton_move(job, state, running, solve, size, size // 2, move)


def propose(job: Job, state: State, running: Array) -> Move:
    """Each running problem's next point, by its own method."""
    xp = namespace(job.gram, state)
    zero = xp.zeros(len(running))
    undamped = xp.ones(state.pull.shape if job.plan.capacity else (len(running), 1))
    here = Waypoint(state.beta, xp.zeros_like(state.pull), zero, undamped)
    move = Move(state.beta, here, xp.zeros(len(running), np.int32), xp.zeros(len(running), bool), zero, zero)
    descends = running & (state.method == DESCENT)
    # Under a trace every branch is compiled, so float64 descent is left out where one Newton block does its job.
    wide = state.wide & (xp is np or job.variables > WHOLE_BLOCK)
    ways = [(descends & ~wide, lambda mask, move: by_descent(job, state, mask, np.float32, move))]
    if xp is np or job.variables > WHOLE_BLOCK:
        ways.append((descends & wide, lambda mask, move: by_descent(job, state, mask, np.float64, move)))
    if job.variables > WHOLE_BLOCK:
        ways.append((running & (state.method == LOW_RANK), lambda mask, move: by_low_rank(job, state, mask, move)))
    ways.append((running & (state.method == BLOCKS), lambda mask, move: by_block(job, state, mask, move)))
    for mask, way in ways:
        move = when(mask.any(), jax.tree_util.Partial(way, mask), move)
    return move
