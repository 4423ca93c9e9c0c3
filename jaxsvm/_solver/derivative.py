"""Derivatives of a solution from its KKT conditions, never from the iterations.

Variables at a bound follow the bound. The free ones keep their gradient equal to their group's multiplier,
which is a linear system in K. A tiny shift makes it regular for low-rank kernels and repeated rows, where
the directions that it settles do not change the decision function.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core.arrays import Array, is_float, zero_where
from jaxsvm._core.control import over_problems, sealed
from jaxsvm._core.precision import Wide, cast_floats
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.smooth import smooth_diagonal, smooth_times
from jaxsvm._solver.linear import System, solve_system
from jaxsvm._solver.problem import Problem, Solution, by_group, of_group
from jaxsvm._solver.report import FIRST_FAILURE

SHIFT = 1e-9  # of the mean k(x, x) of the free variables


def smooth_solve(gram: Gram, systems: System, columns: Array) -> jax.Array:
    """Solve P systems for `columns` (P, V, k), differentiably in both modes and to any order.

    The systems' variables lie on all rows in order, once or twice.
    """
    count, _, width = columns.shape
    used = systems.mask.reshape(-1, len(gram)).any(0)
    project = jax.vmap(System.project)

    def times(x: Array) -> jax.Array:
        coef = project(systems, x).reshape(count, -1, len(gram), width).sum(1)
        pull = smooth_times(gram, used, used, coef.transpose(1, 0, 2).reshape(len(gram), -1))
        pull = jnp.tile(pull.reshape(len(gram), count, width).transpose(1, 0, 2), (1, x.shape[1] // len(gram), 1))
        return project(systems, pull) + systems.shift[..., None] * x

    def solve(_: Any, columns: Array) -> jax.Array:
        return _solve_systems(*lax.stop_gradient((gram, systems)), columns)

    return lax.custom_linear_solve(times, project(systems, columns), solve, symmetric=True)


@sealed
def _solve_systems(gram: Gram, systems: System, columns: Array) -> jax.Array:
    solutions = over_problems(functools.partial(solve_system, gram), *cast_floats((systems, columns), jnp.float64))
    return solutions.astype(columns.dtype)


def no_tangent(leaf: Array) -> Array:
    return jnp.zeros_like(leaf) if is_float(leaf) else np.zeros(np.shape(leaf), jax.dtypes.float0)


@jax.jit
def solution_tangent(
    gram: Gram, problem: Problem, solution: Solution, d_gram: Gram, d_problem: Problem
) -> dict[str, Array]:
    failed = solution.status >= FIRST_FAILURE
    gram, d_gram = zero_where(failed.all(), (gram, d_gram))
    group, groups, form, beta = problem.group, problem.groups, problem.form, solution.beta
    free, coef = solution.side == 0, problem.per_row(beta)
    sound = ~failed[:, None]
    judged = problem.per_row(free | (solution.pins > 0)).any(0)
    moving = problem.per_row(beta != 0).any(0)

    def sums(values: Array, mask: Array = True) -> jax.Array:
        return by_group("sum", values, mask, group, groups)[:, :groups]

    def pull(gram: Gram, targets: Array, sources: Array, coef: Array) -> jax.Array:
        if len(coef) == 1:
            return smooth_times(gram, targets, sources, coef[0])[None]
        return smooth_times(gram, targets, sources, coef.T).T

    def diagonal_term(gram: Gram) -> jax.Array:
        return form.diagonal_weight * smooth_diagonal(gram, beta.dtype)[None]

    # First follow the bounds, with the free variables sharing what the equalities then lack.
    d_beta = jnp.where(solution.side < 0, d_problem.lower, jnp.where(solution.side > 0, d_problem.upper, 0))
    d_beta = jnp.where(sound & (beta != 0), d_beta, 0)
    lacking = jnp.where(sound, d_problem.total, 0) - sums(d_beta)
    d_beta += free * of_group(lacking / jnp.maximum(sums(free.astype(beta.dtype)), 1), group)
    d_pull = jax.jvp(lambda g, c: pull(g, judged, moving, c), (gram, coef), (d_gram, problem.per_row(d_beta)))[1]
    d_linear = jnp.where(sound, d_problem.linear, 0)
    linear = jnp.where(sound, problem.linear, 0)
    if form.diagonal_weight:
        term, d_term = map(problem.per_variable, jax.jvp(diagonal_term, (gram,), (d_gram,)))
        linear, d_linear = linear + term, d_linear + d_term
    d_gradient = problem.per_variable(d_pull) + d_linear

    # Then level the free variables' gradients again.
    diagonal = problem.per_variable(jnp.abs(lax.stop_gradient(smooth_diagonal(gram, beta.dtype))))
    shift = SHIFT * jnp.where(free, diagonal, 0).sum(1, keepdims=True) / jnp.maximum(free.sum(1, keepdims=True), 1)
    members = (group[:, None] == jnp.arange(groups)[:, None]) & free[:, None]
    systems = System(
        problem.per_variable(problem.rows),
        free,
        jnp.broadcast_to(shift + 1e-30, free.shape),
        members.astype(beta.dtype),
    )
    levelling = smooth_solve(gram, systems, -d_gradient[..., None])[..., 0]
    d_beta += levelling
    d_gradient += problem.per_variable(pull(gram, judged, judged, problem.per_row(levelling)))
    d_multipliers = sums(solution.pins * d_gradient) / jnp.maximum(sums(solution.pins), 1)

    def quadratic(gram: Gram, coef: Array) -> jax.Array:
        return (coef * pull(gram, moving, moving, coef)).sum(1)

    d_coef = problem.per_row(d_beta)
    d_quadratic = jax.jvp(quadratic, (gram, coef), (d_gram, d_coef))[1]
    readout, d_readout = jax.jvp(form.readout, (solution.multipliers, solution.quadratic), (d_multipliers, d_quadratic))
    return {
        "coef": d_readout.factor[:, None] * coef + readout.factor[:, None] * d_coef,
        "intercept": d_readout.intercept,
        "size": d_readout.size,
        "beta": d_beta,
        "multipliers": d_multipliers,
        "quadratic": d_quadratic,
        "objective": d_quadratic / 2 + (d_beta * linear + beta * d_linear).sum(1),
    }


def with_tangents(solution: Solution, tangents: dict[str, Array]) -> Solution:
    """A tangent for every field of `solution`: those given, and zero for the others."""
    zero = jax.tree.map(no_tangent, solution)
    wide = {name: Wide(tangents[name], getattr(zero, name).bits) for name in ("coef", "intercept")}
    return dataclasses.replace(zero, **tangents | wide)
