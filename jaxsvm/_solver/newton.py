"""Newton steps for problems on which descent stalls: on a low-rank factor of all rows, or on a sampled block."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

from jaxsvm._core.arrays import Array, iota
from jaxsvm._core.control import over_problems
from jaxsvm._gram.matrix import Gram
from jaxsvm._solver.curvature import Dense, LowRank, pivoted_cholesky
from jaxsvm._solver.interior import Attempt, Subproblem, interior_point
from jaxsvm._solver.working_set import chances


def low_rank_cost(variables: Array, rank: Array) -> Array:
    return variables * rank * (0.4 * rank + 100.0)


@functools.partial(jax.jit, static_argnames="cap")
def factorise(
    gram: Gram, rows: Array, diagonal: Array, problem: Subproblem, running: Array, cap: int
) -> tuple[Array, Array]:
    """Each problem's factor of rank up to `cap`, and whether what it leaves out is too small to matter."""

    def one(rows: Array, diagonal: Array, problem: Subproblem, running: Array) -> tuple[Array, Array]:
        width = (problem.upper - problem.lower).reshape(-1, len(rows)).max(0)
        live = (width > 0) & running
        noise, felt = 1e-13 * diagonal, problem.unit / width.max()
        negligible = jnp.where(live, jnp.maximum(noise, 1e-6 * felt), jnp.inf)
        factor, residual = pivoted_cholesky(gram, rows, diagonal, negligible, cap)
        usable = (live * (jnp.abs(residual) - 100 * noise).clip(0)).sum() <= 0.01 * felt * live.sum()
        return jnp.where(live[:, None], factor, 0), usable & running

    factors, usable = over_problems(one, rows, diagonal, problem, running)
    return gram.shards.apart(factors, 1), usable


@jax.jit
def on_factor(factor: Array, problem: Subproblem, attempt: Attempt, most: Array) -> Attempt:
    def one(factor: Array, problem: Subproblem, attempt: Attempt) -> Attempt:
        return interior_point(LowRank(factor, len(problem.gradient) // len(factor)), problem, attempt, most)

    return over_problems(one, factor, problem, attempt)


@jax.jit
def on_block(gram: Gram, rows: Array, seed: Array, problem: Subproblem, attempt: Attempt, most: Array) -> Attempt:
    """Every device solves the block for itself."""

    def one(gram: Gram, most: Array, rows: Array, seed: Array, problem: Subproblem, attempt: Attempt) -> Attempt:
        variables, size = len(problem.gradient), attempt.point.slack.shape[1]
        index = iota(variables) if size == variables else _sample(problem, seed, size)
        block = jax.tree.map(lambda leaf: leaf[index] if leaf.ndim else leaf, problem)
        (gathered, chosen), live = gram.gather(rows[index % len(rows)]), block.lower < block.upper
        K = jnp.where(live[:, None] & live, gathered.block(chosen, chosen, jnp.float64), 0)
        end = interior_point(Dense(K), block, attempt._replace(change=attempt.change[index]), most)
        return end._replace(change=attempt.change.at[index].set(end.change))

    def each(gram: Gram, most: Array, *problems: Array) -> Attempt:
        return over_problems(functools.partial(one, gram, most), *problems)

    run = gram.shards.run(each, (gram.specs(), *[PartitionSpec()] * 5), PartitionSpec())
    return run(gram, most, rows, seed, problem, attempt)


def _sample(problem: Subproblem, seed: Array, size: int) -> jax.Array:
    """The worst violators, the free variables, those nearest the margin, and random violators.

    Blocks of worst violators alone zigzag on a badly scaled problem, however exactly they are solved.
    """
    excess, can_rise, can_fall = problem.gradient / problem.unit, problem.upper > 0, problem.lower < 0
    chance = chances(len(excess), seed)
    near = -jnp.log(jnp.abs(excess) + 1e-30) - 100
    violates = (can_rise & (excess < 0)) | (can_fall & (excess > 0))
    shares = [
        (size // 32, jnp.where(can_rise, -excess, -jnp.inf)),
        (size // 32, jnp.where(can_fall, excess, -jnp.inf)),
        (3 * size // 4, jnp.where(can_rise & can_fall, chance, near)),
        (size - 3 * size // 4 - 2 * (size // 32), jnp.where(violates, chance, near)),
    ]
    taken, parts = jnp.zeros(len(excess), bool), []
    for count, score in shares:
        score = jnp.where(can_rise | can_fall, jnp.clip(score, -1e30, 1e30), -1e31)
        parts.append(lax.top_k(jnp.where(taken, -jnp.inf, score).astype(jnp.float32), count)[1])
        taken = taken.at[parts[-1]].set(True)
    return jnp.concatenate(parts)
