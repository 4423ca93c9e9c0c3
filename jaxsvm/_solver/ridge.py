"""Solve (K + diag(shift)) coef = y on the masked rows: by factorisation, or by preconditioned conjugate gradients."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, first_that, iota, is_traced, namespace, zero_where
from jaxsvm._core.control import eagerly, fetch, loop, sealed, when
from jaxsvm._core.precision import ROUNDOFF32, Wide, callers_float, cast_floats, dot
from jaxsvm._gram.matrix import Gram, surveyed
from jaxsvm._gram.smooth import smooth_times
from jaxsvm._solver.curvature import LowRank, pivoted_cholesky
from jaxsvm._solver.derivative import no_tangent, smooth_solve
from jaxsvm._solver.linear import Iterate, System, conjugate_gradients, solve_directly
from jaxsvm._solver.problem import Settings
from jaxsvm._solver.report import Report, Status
from jaxsvm._solver.watch import Watch, allowance

ALWAYS_FACTORISED = 1792  # rows; beyond this, iterations are tried first because they are usually far cheaper
LARGEST_PRECONDITIONER = 1024


def solve_ridge(
    gram: Gram, mask: Array, shift: Array, y: Array, valid: Array, settings: Settings, watch: Watch
) -> tuple[Wide, Array, Report]:
    """The coefficients, whether they need float64 to predict, and the report."""
    if is_traced(gram, mask, shift, y, valid, settings):
        return _differentiable(*cast_floats((gram, mask, shift, y, valid, settings), callers_float()))
    with eagerly():
        coef, precise, report = _solve(gram, mask, shift, y, valid, settings, watch)
    return coef, precise, Report.concrete(*jax.tree.leaves(report))


def _solve(
    gram: Gram, mask: Array, shift: Array, y: Array, valid: Array, settings: Settings, watch: Watch
) -> tuple[Wide, Array, Report]:
    xp, size = namespace(gram, mask, shift, y, valid, settings), len(gram)
    gram, sizes = surveyed(gram)
    diagonal, rounding = (xp.where(mask, v, 0) for v in sizes)
    overflows = ~(rounding.max() < 1e290)
    mask = mask & valid & ~overflows
    y = xp.where(mask[:, None], y, 0)
    # With alpha = 0 the system may be singular; a shift at the level of rounding picks the least-squares solution.
    shift = xp.where(mask, xp.maximum(shift, 1e-13 * abs(diagonal).max() + 1e-200), 1)
    system, goal = (
        System(xp.arange(size, dtype=np.int32), mask, shift, xp.zeros((0, size))),
        settings.tol * abs(y).max(0),
    )

    def judged(coef: Array, steps: Array) -> tuple[Array, Array, Array]:
        return coef, y - gram.shards.fetch(_times(gram, system, coef)), steps

    def unmet(state: tuple[Array, Array, Array]) -> Array:
        return ~(abs(state[1]) <= goal).all()

    def factorised(state: tuple[Array, Array, Array], solver: Any = _by_cholesky) -> tuple[Array, Array, Array]:
        return judged(gram.shards.fetch(solver(gram, system, y)), state[2] + 1)

    state = (xp.zeros(y.shape), y, xp.zeros((), np.int32))
    fits = size <= ALWAYS_FACTORISED or (xp is np and not gram.shards.mesh and device.has_room(32 * size**2, share=0.7))
    if size > ALWAYS_FACTORISED:
        cost = gram.product_cost(size, size) * (2 + y.shape[1] / 16)
        limit = xp.minimum(settings.max_iter, max(int(size**3 / 150 / cost), 20)) if fits else settings.max_iter
        state = judged(*_iterate(gram, system, diagonal, y, goal, limit, cost, watch))
    if fits:
        state = when(unmet(state) & (state[2] < settings.max_iter), factorised, state)
        state = when(~xp.isfinite(state[0]).all(), functools.partial(factorised, solver=_by_elimination), state)
    coef, residual, steps = state

    failed = ~valid | overflows | ~xp.isfinite(coef).all()
    endings = {
        Status.INVALID_INPUT: ~valid,
        Status.OVERFLOW: failed,
        Status.CONVERGED: ~unmet(state),
        Status.MAX_ITER: steps >= settings.max_iter,
    }
    status = first_that(endings.items(), Status.PRECISION)
    coef, scale = xp.where(failed, 0, coef), abs(y).max(0) + 1e-300
    objective = -(coef * (y + residual)).sum() / 2
    gap = (residual**2 / shift[:, None]).sum() / 2
    numbers = (abs(residual) / scale).max(), gap / (abs(gap - objective) + 1e-300), objective
    noise = ROUNDOFF32 * (rounding.max() * (rounding[:, None] * coef**2).sum(0)) ** 0.5
    precise = (noise > 10 * settings.tol * scale).any() | (rounding.max() > 1e20)
    return Wide.of(coef), precise, Report(status, *(xp.where(failed, xp.nan, v) for v in numbers), steps, xp.zeros(0))  # type: ignore[call-arg]


def _iterate(
    gram: Gram, system: System, diagonal: Array, y: Array, goal: Array, limit: Array, cost: float, watch: Watch
) -> tuple[Array, Array]:
    size = len(gram)
    rank = min(
        LARGEST_PRECONDITIONER, 1 << int(np.log2(size / 12)), 1 << int(np.ceil(np.log2(min(gram.rank, 1e9) + 1)))
    )
    while rank > 16 and not gram.shards.has_room(32 * size * rank, share=0.5):
        rank //= 2
    preconditioner = _preconditioner(gram, system, diagonal, rank)
    burst = limit if is_traced(gram, system, y, goal, limit) else int(allowance() / cost) + 1

    def distance(state: Iterate) -> Array:
        return (abs(fetch(state.residual)).max(0) / (goal + 1e-300)).max()

    def advance(state: Iterate) -> Iterate:
        steps = fetch(state.steps)
        state = _advance(
            gram, system, preconditioner, state, goal / 2, namespace(steps, limit).minimum(steps + burst, limit)
        )
        if not is_traced(state):
            watch.tick(np.clip(1 - np.log(distance(state)) / np.log(abs(y).max() / goal.max()), 0, 1))
        return state

    xp = namespace(gram, system, y, goal, limit)
    start = Iterate(xp.zeros(y.shape), y, xp.zeros(y.shape), xp.ones(y.shape[1]), xp.zeros((), np.int32))
    end = fetch(loop(lambda state: (distance(state) > 0.51) & (fetch(state.steps) < limit), advance, start))
    return end.x, end.steps


@functools.partial(jax.jit, static_argnames="rank")
def _preconditioner(gram: Gram, system: System, diagonal: Array, rank: int) -> tuple[Array, Array]:
    """(W, d) such that diag(1/d) - W Wᵀ inverts a low-rank factor of K plus the diagonal that it leaves out."""
    negligible = jnp.where(system.mask, jnp.maximum(1e-13 * diagonal, system.shift / len(gram)), jnp.inf)
    factor, residual = pivoted_cholesky(gram, system.rows, diagonal, negligible, rank)
    shift = system.shift + jnp.abs(residual) * system.mask + 1e-12 * jnp.abs(diagonal)
    return gram.shards.apart(LowRank(jnp.where(system.mask[:, None], factor, 0)).inverse_factor(shift), 0), shift


@jax.jit
def _advance(gram: Gram, system: System, preconditioner: Any, state: Iterate, goal: Array, limit: Array) -> Iterate:
    factor, shift = preconditioner

    def precondition(columns: Array) -> jax.Array:
        return columns / shift[:, None] - dot(factor, dot(columns.T, factor).T)

    times = functools.partial(system.times, gram)
    return gram.shards.everywhere(conjugate_gradients(times, precondition, state, goal, limit))


@jax.jit
def _times(gram: Gram, system: System, coef: Array) -> jax.Array:
    return system.times(gram, coef)


@jax.jit
def _by_cholesky(gram: Gram, system: System, y: Array) -> jax.Array:
    return solve_directly(gram, system, y, len(gram))


@jax.jit
def _by_elimination(gram: Gram, system: System, y: Array) -> jax.Array:
    """For an indefinite kernel."""
    K = jnp.where(system.mask[:, None] & system.mask, gram.columns(system.rows, system.rows, jnp.float64), 0)
    return jnp.linalg.solve(K + jnp.diag(system.shift), y)


@jax.custom_jvp
@jax.jit
def _differentiable(gram: Gram, mask: Array, shift: Array, y: Array, valid: Array, settings: Settings) -> Any:
    def run(gram: Gram, *arguments: Any) -> Any:
        return cast_floats(_solve(gram, *cast_floats(arguments, jnp.float64), Watch()), y.dtype)  # type: ignore[call-arg]

    return sealed(run)(gram, mask, shift, y, valid, settings)


@_differentiable.defjvp
def _differentiable_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    result = _differentiable(*primals)
    (gram, mask, shift, y, *_), (d_gram, _, d_shift, d_y, *_) = primals, tangents
    coef, failed = result[0].value, jnp.isnan(result[2].objective)
    mask &= ~failed

    def residual(gram: Gram, shift: Array, y: Array) -> jax.Array:
        gram, shift, y = zero_where(failed, (gram, shift, y))
        return y - smooth_times(gram, mask, mask, coef) - shift[:, None] * coef

    d_residual = jax.jvp(residual, (gram, shift, y), (d_gram, d_shift, d_y))[1]
    system = System(iota(len(gram)), mask, jnp.where(mask, shift, 1), jnp.zeros((0, len(gram)), y.dtype))
    d_coef = smooth_solve(zero_where(failed, gram), jax.tree.map(lambda v: v[None], system), d_residual[None])[0]
    d_wide, d_precise, d_report = jax.tree.map(no_tangent, result)
    d_objective = -(coef * (d_y + d_residual)).sum() / 2
    # Prediction skips the derivatives of coefficients that are exactly 0, but here those can move too.
    alive = Wide(coef + jnp.where(mask[:, None] & (coef == 0), 1e-30, 0), result[0].bits)
    d_report = dataclasses.replace(d_report, objective=d_objective)
    return (alive, *result[1:]), (Wide(d_coef, d_wide.bits), d_precise, d_report)
