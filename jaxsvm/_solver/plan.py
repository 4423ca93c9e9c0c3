"""The choices that a batch of problems is compiled for."""

import math
from typing import NamedTuple

import numpy as np

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, bucket, is_traced
from jaxsvm._core.memory import most_scratch
from jaxsvm._gram.matrix import Gram
from jaxsvm._solver.problem import Problem

WHOLE_BLOCK = 1792  # the most variables in a CPU's block, and in one that Newton steps solve whole


class Plan(NamedTuple):
    method: str
    size: int  # of a block
    groups: int
    whole: bool  # one block holds every variable
    capacity: int  # of the cache of columns; 0 for none
    share: int  # this many problems in a row lie on the same rows, and share their kernel values

    @staticmethod
    def choose(method: str, gram: Gram, problem: Problem) -> "Plan":
        count, variables = problem.linear.shape
        share = count if is_traced(gram, problem) else share_of(problem.rows)  # traced problems span all rows
        if method == "auto":
            method = "gradient" if device.is_accelerator() and count == 1 else "pairs"
        if device.is_accelerator():
            size = 3584 if method == "gradient" else 896
        elif variables <= (WHOLE_BLOCK if share > 2 else WHOLE_BLOCK // 2):
            size = variables
        else:
            size = min(max(bucket(variables // 8), 448), 448 if gram.is_sparse else WHOLE_BLOCK)
        whole = size >= variables and not gram.shards.mesh
        capacity = 0 if whole else _capacity(gram, problem)
        if capacity and not device.is_accelerator():  # rounds are cheap, and a block is dear to gather
            size = min(variables // 4, WHOLE_BLOCK // 2)
        return Plan(method, min(variables, size), problem.groups, whole, capacity, share)

    @property
    def intake(self) -> int:
        """The columns that a cache takes at once: few, so that most are needed, yet a matrix product's worth."""
        return self.size // 2 if device.is_accelerator() else 128

    @property
    def step_cost(self) -> float:
        """The work that a step counts for. A gradient step stands for several pair steps; a GPU's are all slow."""
        return 0.4 * (8 * max(self.size, 1792) if self.method == "gradient" or device.is_accelerator() else self.size)

    @property
    def steps_per_call(self) -> int:
        """About half a second's."""
        if device.is_accelerator():
            return 30_000
        return 10**10 // max(self.size, 4) ** 2 if self.method == "gradient" else 2**30


def _capacity(gram: Gram, problem: Problem) -> int:
    (count, m), traced = problem.rows.shape, is_traced(gram, problem)
    # Long columns gain less: they fill much fresh memory, with values for rows that could have rested.
    pays = gram.entry_cost > min(0.8 + m / 40_000, 2)
    if gram.space.folds(gram.rows):  # its products are cheap already, and only the blocks gain
        pays &= m <= 14_336 and not gram.is_sparse
    side_by_side = device.is_accelerator() and (count > 1 or traced)
    if not pays or side_by_side or gram.shards.mesh:
        return 0
    columns = problem.linear.shape[1] + (
        3584 if device.is_accelerator() else 256
    )  # the last intake needs room for its padding
    if traced:  # there the whole cache is zeroed, used or not
        columns = int(columns * min(gram.entry_cost / 8, 1))
    columns = most_scratch(4 * m * columns) // (4 * m)
    return columns if columns >= max(m // 32, 448) else 0


def share_of(rows: Array) -> int:
    """The largest size of consecutive groups of problems in which all have the same `rows`."""
    return math.gcd(len(rows), *(1 + np.flatnonzero((rows[1:] != rows[:-1]).any(1))).tolist())
