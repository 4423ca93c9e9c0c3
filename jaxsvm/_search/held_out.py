"""Held-out values of many models on the same rows, from one product that computes each kernel value once."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxsvm._core.arrays import Array, bucket, pad_to
from jaxsvm._core.control import eagerly, in_precision
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed
from jaxsvm._models.expansion import Expansion
from jaxsvm._models.pairs import join_segments


def held_out_values(gram: Gram, expansions: Sequence[Expansion], rows: np.ndarray, codes: Any) -> list[np.ndarray]:
    """Each expansion's values (rows, columns) at these training rows. `codes` are the rows' classes, if any."""
    coef = np.concatenate([expansion.coef_by_row() for expansion in expansions], 1)
    used, precise = coef.any(1), np.any([expansion.precise for expansion in expansions])
    if expansions[0].owner is None:
        segments, room = [np.flatnonzero(used)], len(gram)
    else:
        classes = range(expansions[0].coef.value.shape[1] + 1)
        segments, room = (
            [np.flatnonzero(used & (codes == code)) for code in classes],
            bucket(int(np.bincount(codes).max())),
        )

    def listed(index: np.ndarray, size: int) -> Listed:
        return Listed(pad_to(index.astype(np.int32), size), np.int32(len(index)))

    with eagerly():
        targets = listed(rows, bucket(len(rows)))
        parts = [_product(gram, targets, listed(own, room), pad_to(coef[own], room), precise) for own in segments]
        sums = [np.asarray(part)[: len(rows)].reshape(len(rows), len(expansions), -1) for part in parts]
    return [
        join_segments(np.stack([part[:, number] for part in sums])) + expansion.intercept.read()
        for number, expansion in enumerate(expansions)
    ]


@jax.jit
def _product(gram: Gram, targets: Listed, sources: Listed, coef: Array, precise: Array) -> jax.Array:
    return in_precision(precise, lambda dtype: gram.product(targets, sources, coef, dtype))
