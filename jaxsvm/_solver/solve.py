"""The solver's door: batches of problems go in, eagerly or under a caller's trace."""

import concurrent.futures
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, T, is_traced, pad_to
from jaxsvm._core.control import eagerly, fetch, sealed
from jaxsvm._core.precision import callers_float, cast_floats
from jaxsvm._gram.matrix import Gram, survey
from jaxsvm._gram.shared import shared_product
from jaxsvm._solver.derivative import solution_tangent, with_tangents
from jaxsvm._solver.driver import drive
from jaxsvm._solver.problem import Problem, Settings, Solution
from jaxsvm._solver.projection import follow_bounds
from jaxsvm._solver.watch import Watch

PASSES_PER_FIT = 0.5  # of its own Gram matrix, that a typical fit computes


def solve(
    gram: Gram, problems: Sequence[Problem], starts: Sequence[Array], settings: Settings, method: str, watch: Watch
) -> list[Solution]:
    """Solve each batch of problems from its starting point."""
    if is_traced(gram, problems, starts, settings):
        gram, problems, starts, settings = cast_floats((gram, problems, starts, settings), callers_float())
        return [_differentiable(method, gram, *each, settings) for each in zip(problems, starts, strict=True)]
    with eagerly():
        return _solve_eagerly(keep_if_it_pays(gram, problems), problems, starts, settings, method, watch)


def keep_if_it_pays(gram: Gram, problems: Sequence[Problem], repeats: int = 1) -> Gram:
    entries = sum(len(problem.rows) * problem.rows.shape[1] ** 2 for problem in problems)
    # A stored column spans every row, which problems on a few of the rows gain little from.
    spans = min(problem.rows.shape[1] for problem in problems) / len(gram)
    passes = repeats * PASSES_PER_FIT * entries / len(gram) ** 2
    return gram.with_stored() if gram.worth_storing(passes, spans) else gram


def _solve_eagerly(
    gram: Gram, problems: Sequence[Problem], starts: Sequence[Array], settings: Settings, method: str, watch: Watch
) -> list[Solution]:
    sizes = fetch(survey(gram))

    def run(batch: tuple[Problem, Array, Array], first: int, width: int) -> Solution:
        count = min(width, len(batch[1]) - first)
        part, start, pull = jax.tree.map(lambda leaf: pad_to(leaf[first : first + width], width), batch)
        with eagerly():  # the padding's zero unit marks it invalid, so it costs nothing
            solution = drive(gram, sizes, part, start, settings, method, watch, pull)
        return solution if count == width else jax.tree.map(lambda leaf: leaf[:count], solution)

    parts = [
        (number, functools.partial(run, batch, first, width))
        for number, (problem, start) in enumerate(zip(problems, starts, strict=True))
        for batch, width in [((problem, *_shared_start(gram, problem, start)), _batch_width(*start.shape))]
        for first in range(0, len(start), width)
    ]
    # Collectives from several threads could meet in different orders on different devices.
    solutions = in_threads([call for _, call in parts], 1 if gram.shards.mesh else device.host_threads(), watch)
    return [
        _joined([solution for (owner, _), solution in zip(parts, solutions, strict=True) if owner == number])
        for number in range(len(problems))
    ]


def _shared_start(gram: Gram, problem: Problem, start: Array) -> tuple[Array, Array | None]:
    """Warm starts on the same rows, as a sweep's folds are, get their first gradients from one product."""
    if len(start) == 1 or gram.shards.mesh or not start.any():
        return start, None
    if not np.array_equal(problem.rows, np.broadcast_to(np.arange(len(gram)), (len(start), len(gram)))):
        return start, None
    start = follow_bounds(start, problem.lower, problem.upper)
    coef, live = problem.per_row(start), np.flatnonzero(problem.per_row(problem.lower < problem.upper).any(0))
    sources, pull = np.flatnonzero(coef.any(0)), np.zeros(coef.shape)
    pull[:, live] = shared_product(gram, live, sources, coef[:, sources].T, precise=False).T
    return start, pull


def _batch_width(count: int, variables: int) -> int:
    """Problems per call: few sizes, so that few compile; on a CPU small enough to stay in its cache."""
    most = device.lockstep_width(variables) if device.is_accelerator() else 2**15 // variables
    return 1 if count == 1 else max(1, min(most, 4 if count <= 8 else 32 if count <= 256 else 256))


def in_threads(calls: Sequence[Callable[[], T]], threads: int, watch: Watch) -> list[T]:
    if threads == 1 or len(calls) == 1:
        return [call() for call in calls]
    chosen = device.current()

    def on_device(call: Callable[[], T]) -> T:
        with jax.default_device(chosen):
            return call()

    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        try:
            return list(pool.map(on_device, calls))
        except BaseException:
            watch.stop()
            raise


def _joined(solutions: list[Solution]) -> Solution:
    if len(solutions) == 1:
        return solutions[0]
    rounds = max(solution.history.shape[1] for solution in solutions)
    padded = [dataclasses.replace(s, history=pad_to(s.history, rounds, 1, np.nan)) for s in solutions]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *padded)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(method: str, gram: Gram, problem: Problem, start: Array, settings: Settings) -> Solution:
    dtype = start.dtype
    if is_traced(gram, problem, start, settings):
        return _solve_traced(gram, problem, start, settings, method)
    # grad without jit hands over concrete values, so only the moves that are needed compile.
    problem, start, settings = jax.tree.map(_on_host, (problem, start, settings))
    with eagerly():
        [solution] = _solve_eagerly(keep_if_it_pays(gram, [problem]), [problem], [start], settings, method, Watch())
    return jax.tree.map(jnp.asarray, cast_floats(dataclasses.replace(solution, history=solution.history[:, :0]), dtype))


def _on_host(leaf: Array) -> Array:
    return np.asarray(leaf, np.float64 if jnp.issubdtype(leaf.dtype, jnp.floating) else None)


@functools.partial(jax.jit, static_argnames="method")
def _solve_traced(gram: Gram, problem: Problem, start: Array, settings: Settings, method: str) -> Solution:
    def run(shared: tuple[Gram, Settings], problem: Problem, start: Array) -> Solution:
        gram = keep_if_it_pays(shared[0], [problem])
        problem, wide_start, settings = cast_floats((problem, start, shared[1]), jnp.float64)
        solution = drive(gram, survey(gram), problem, wide_start, settings, method, Watch())
        return cast_floats(solution, start.dtype)

    return sealed(run, problem_axis=True)((gram, settings), problem, start)


@_differentiable.defjvp
def _differentiable_jvp(method: str, primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    solution = _differentiable(method, *primals)
    return solution, with_tangents(solution, solution_tangent(*primals[:2], solution, *tangents[:2]))
