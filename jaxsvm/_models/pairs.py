"""One-vs-one bookkeeping: pairs of classes in LIBSVM's order, its coefficient layout, and votes."""

import functools

import numpy as np

from jaxsvm._core.arrays import Array, namespace
from jaxsvm._core.precision import Wide


@functools.cache
def pairs_of(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The earlier and the later class of each pair. A pair's value is positive for the earlier."""
    earlier, later = np.triu_indices(classes, 1)
    return earlier.astype(np.int32), later.astype(np.int32)


@functools.cache
def pair_table(classes: int) -> np.ndarray:
    """(classes, classes - 1): the pair that each class forms with each other class."""
    earlier, later = pairs_of(classes)
    table = np.zeros((classes, classes - 1), np.int32)
    table[earlier, later - 1] = table[later, earlier] = np.arange(len(earlier))
    return table


def spread_over_pairs(coef: Wide, owner: Array) -> Wide:
    """From (S, classes - 1) to (S, pairs)."""
    xp = namespace(coef, owner)
    earlier, later = pairs_of(coef.value.shape[1] + 1)
    owner = xp.asarray(owner)[:, None]
    slot, member = xp.where(owner == earlier, later - 1, earlier), (owner == earlier) | (owner == later)
    return coef.map(lambda v: xp.where(member.T, xp.asarray(v)[np.arange(len(v))[:, None], slot].T, 0).T)


def join_segments(sums: Array) -> Array:
    """From each class's sums (classes, rows, classes - 1) to each pair's; one segment is its own columns."""
    if len(sums) == 1:
        return sums[0]
    earlier, later = pairs_of(len(sums))
    return (sums[earlier, :, later - 1] + sums[later, :, earlier]).T


def votes(values: Array, present: Array) -> Array:
    """Each class's votes, plus less than half a vote that grows with its summed decision values, to break ties."""
    xp, classes = namespace(values, present), len(present)
    table, leads = pair_table(classes), np.arange(classes)[:, None] <= np.arange(classes - 1)
    present = xp.asarray(present)
    opposed = present[np.arange(classes - 1) + leads]
    against = values.T[table]  # (classes, classes - 1, rows)
    wins = (((against >= 0) == leads[..., None]) & opposed[..., None]).sum(1, dtype=np.int16)
    confidence = (against * (opposed * np.where(leads, 1, -1)).astype(values.dtype)[..., None]).sum(1)
    return xp.where(present, (wins.astype(values.dtype) + confidence / (3 * (abs(confidence) + 1))).T, -1)
