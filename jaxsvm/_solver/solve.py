"""The solver's door: batches of problems go in, eagerly or under a caller's trace."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._core.arrays import Array, is_traced
from jaxsvm._core.control import eagerly, in_threads, sealed
from jaxsvm._core.precision import callers_float, cast_floats
from jaxsvm._gram.matrix import Gram, survey, surveyed
from jaxsvm._gram.stored import stored_if_it_pays
from jaxsvm._solver.batches import batch_of, batch_width, joined
from jaxsvm._solver.derivative import solution_tangent, with_tangents
from jaxsvm._solver.driver import drive
from jaxsvm._solver.problem import Problem, Settings, Solution
from jaxsvm._solver.watch import Watch


def solve(
    gram: Gram, problems: Sequence[Problem], starts: Sequence[Array], settings: Settings, method: str, watch: Watch
) -> list[Solution]:
    """Solve each batch of problems from its starting point."""
    if is_traced(gram, problems, starts, settings):
        gram, problems, starts, settings = cast_floats((gram, problems, starts, settings), callers_float())
        return [_differentiable(method, gram, *each, settings) for each in zip(problems, starts, strict=True)]
    with eagerly():
        return _solve_eagerly(gram, problems, starts, settings, method, watch)


def keep_if_it_pays(gram: Gram, problems: Sequence[Problem], repeats: int = 1) -> Gram:
    return stored_if_it_pays(gram, [problem.rows.shape for problem in problems], repeats)


def _solve_eagerly(
    gram: Gram, problems: Sequence[Problem], starts: Sequence[Array], settings: Settings, method: str, watch: Watch
) -> list[Solution]:
    gram, sizes = surveyed(gram)
    gram = keep_if_it_pays(gram, problems)

    def run(problem: Problem, start: Array, first: int, width: int) -> Solution:
        return drive(gram, sizes, *batch_of(problem, start, first, width), settings, method, watch)

    batches = []
    for problem, start in zip(problems, starts, strict=True):
        width = batch_width(problem)
        batches.append([functools.partial(run, problem, start, first, width) for first in range(0, len(start), width)])
    solutions = iter(in_threads([call for calls in batches for call in calls], gram.shards.host_threads, watch.stop))
    return [joined([next(solutions) for _ in calls], len(start)) for calls, start in zip(batches, starts, strict=True)]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(method: str, gram: Gram, problem: Problem, start: Array, settings: Settings) -> Solution:
    dtype = start.dtype
    if is_traced(gram, problem, start, settings):
        return _solve_traced(gram, problem, start, settings, method)
    # grad without jit hands over concrete values, so only the moves that are needed compile.
    problem, start, settings = jax.tree.map(_on_host, (problem, start, settings))
    with eagerly():
        [solution] = _solve_eagerly(gram, [problem], [start], settings, method, Watch())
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
