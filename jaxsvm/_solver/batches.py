"""Cutting concrete problems into batches."""

import dataclasses

import jax
import numpy as np

from jaxsvm._core import device
from jaxsvm._core.arrays import pad_to
from jaxsvm._solver.plan import share_of
from jaxsvm._solver.problem import Problem, Solution

CACHED_VARIABLES = 2**17  # the driver's vectors of this length stay in a CPU's cache, and seldom wait for the GIL
SHARING_VARIABLES = 2**21  # problems that share kernel values stay together up to this
MOST_SHARING = 32


def batch_width(problem: Problem) -> int:
    """Problems per batch: few sizes, so that few compile, and whole groups of those on the same rows."""
    count, variables = problem.linear.shape
    if count == 1:
        return 1
    most = device.lockstep_width(variables) if device.is_accelerator() else CACHED_VARIABLES // variables
    width, share = max(1, min(most, 4 if count <= 8 else 32 if count <= 1024 else 256)), share_of(problem.rows)
    if share == 1:
        return width
    parts = -(-share // max(min(SHARING_VARIABLES // variables, MOST_SHARING), width))
    together = -(-share // parts)
    return together * max(1, min(width, count) // together)


def batch_of(problem: Problem, start: np.ndarray, first: int, width: int) -> tuple[Problem, np.ndarray]:
    """`width` problems from `first` on. The padding's zero unit marks it invalid, so it costs nothing."""
    part, start = jax.tree.map(lambda leaf: pad_to(leaf[first : first + width], width), (problem, start))
    if first + width > len(problem.rows):
        part = dataclasses.replace(part, rows=problem.rows.take(first + np.arange(width), 0, mode="clip"))
    return part, start


def joined(solutions: list[Solution], count: int) -> Solution:
    """The batches' solutions as one, without the padding."""
    if len(solutions) == 1 and len(solutions[0].status) == count:
        return solutions[0]
    rounds = max(solution.history.shape[1] for solution in solutions)
    padded = [dataclasses.replace(s, history=pad_to(s.history, rounds, 1, np.nan)) for s in solutions]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *padded)
