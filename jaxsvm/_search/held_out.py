"""Held-out values of many models on the same rows, from one product that computes each kernel value once."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm._core.arrays import Array, pad_to
from jaxsvm._core.control import eagerly
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Listed
from jaxsvm._models.expansion import Expansion
from jaxsvm._models.pairs import join_segments


def held_out_values(gram: Gram, expansions: Sequence[Expansion], rows: np.ndarray, codes: Any) -> list[np.ndarray]:
    """Each expansion's values (rows, columns) at these training rows. `codes` are the rows' classes, if any."""
    coef = np.concatenate([expansion.coef_by_row() for expansion in expansions], 1)
    used, precise = coef.any(1), np.any([expansion.precise for expansion in expansions])
    classes = expansions[0].coef.value.shape[1] + 1
    segments = [used] if expansions[0].owner is None else [used & (codes == code) for code in range(classes)]

    def listed(index: np.ndarray) -> Listed:
        return Listed(pad_to(index.astype(np.int32), len(gram)), np.int32(len(index)))

    def segment_sums(sources: np.ndarray) -> np.ndarray:
        parts = np.array_split(rows, len(rows) // len(gram) + 1)
        weights = pad_to(coef[sources], len(gram))
        return np.concatenate(
            [np.asarray(_product(gram, listed(p), listed(sources), weights, precise))[: len(p)] for p in parts]
        )

    with eagerly():
        sums = np.stack([segment_sums(np.flatnonzero(segment)) for segment in segments])
    parts = np.split(sums, len(expansions), 2)
    return [join_segments(part) + e.intercept.read() for part, e in zip(parts, expansions, strict=True)]


@jax.jit
def _product(gram: Gram, targets: Listed, sources: Listed, coef: Array, precise: Array) -> jax.Array:
    return lax.cond(
        precise,
        lambda: gram.product(targets, sources, coef, jnp.float64),
        lambda: gram.product(targets, sources, coef, jnp.float32),
    )
