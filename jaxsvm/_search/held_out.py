"""Held-out values of many models on the same rows, from one product that computes each kernel value once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.shared import shared_product
from jaxsvm._models.expansion import Expansion
from jaxsvm._models.pairs import join_segments


def held_out_values(gram: Gram, expansions: Sequence[Expansion], rows: np.ndarray, codes: Any) -> list[np.ndarray]:
    """Each expansion's values (rows, columns) at these training rows. `codes` are the rows' classes, if any."""
    coef = np.concatenate([expansion.coef_by_row() for expansion in expansions], 1)
    used, precise = coef.any(1), np.any([expansion.precise for expansion in expansions])
    classes = expansions[0].coef.value.shape[1] + 1
    segments = [used] if expansions[0].owner is None else [used & (codes == code) for code in range(classes)]

    sums = np.stack([shared_product(gram, rows, np.flatnonzero(mask), coef[mask], precise) for mask in segments])
    parts = np.split(sums, len(expansions), 2)
    return [join_segments(part) + e.intercept.read() for part, e in zip(parts, expansions, strict=True)]
