"""Gradient and Newton steps spread weight evenly over identical rows; gathering it keeps the support set small."""

import jax
import numpy as np

from jaxsvm._core.arrays import Array, bucket, pad_to
from jaxsvm._gram.matrix import Gram
from jaxsvm._solver.problem import Problem


def gather_repeats(gram: Gram, problem: Problem, beta: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """Among free variables that are interchangeable, fill the first ones and empty the rest. θ does not change."""
    if gram.rows is None or gram.is_sparse or gram.shards.mesh:
        return beta
    beta, m = beta.copy(), problem.rows.shape[1]
    for number, values in enumerate(beta):
        lower, upper = problem.lower[number], problem.upper[number]
        free = np.flatnonzero((values > lower) & (values < upper))
        # Identical rows have equal pulls, so most problems end here without reading a row.
        if len(np.unique(pull[number, free % m])) == len(free):
            continue
        index = pad_to(problem.rows[number, free % m], bucket(len(free)))
        rows = np.asarray(_rows(gram.rows, index))[: len(free)].reshape(len(free), -1)
        traits = np.column_stack([rows, problem.linear[number, free], problem.group[number, free], values[free] > 0])
        kinds = np.unique(traits, axis=0, return_inverse=True)[1].ravel()
        for kind in np.flatnonzero(np.bincount(kinds) > 1):
            same = free[kinds == kind]
            total = values[same].sum()
            room = np.minimum(upper[same] - lower[same], abs(total))
            values[same] = np.sign(total) * np.clip(abs(total) - (np.cumsum(room) - room), 0, room)
    return beta


@jax.jit
def _rows(rows: Array, index: Array) -> jax.Array:
    return rows[index]
