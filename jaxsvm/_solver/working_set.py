"""Which variables a round works on."""

import jax
import jax.numpy as jnp

from jaxsvm._core.arrays import Array, iota, pad_to
from jaxsvm._core.compaction import compact
from jaxsvm._gram.product import Listed
from jaxsvm._gram.shards import Shards
from jaxsvm._solver.keys import index_mask, tagged, unordered

LANES_PER_PICK = 2
NONE = -1e30  # the score of a variable that is no candidate


def choose_block(scores: Array, kept: Listed, size: int, shards: Shards) -> Listed:
    """The best of each row of `scores` (sides, variables) in turn, as many as fit before the `kept` variables.

    The variables are dealt into lanes and only each lane's best competes. That always finds the worst
    violator, spreads the block over the data, and costs one vectorised pass instead of a sort.
    """
    sides, variables = scores.shape
    picks = min(size // sides, variables)
    lanes = min(LANES_PER_PICK * picks + 1, variables)  # odd, so that periodic labels reach every lane
    depth = -(-variables // lanes)
    dealt = pad_to(scores.astype(jnp.float32), depth * lanes, 1, NONE).reshape(sides, depth, lanes)
    keys = tagged(dealt, 1)
    best = keys.max(1)
    index = (best & index_mask(depth)) * lanes + iota(lanes) + shards.offset(variables)
    values, index = shards.best(unordered(best), index, picks)
    places, count, _ = compact(values.T.ravel() > NONE / 2, size)
    count = jnp.minimum(count, size - kept.count)
    slot = iota(size)
    block = jnp.where(slot < count, index.T.ravel()[places], kept.index[jnp.clip(slot - count, 0, len(kept.index) - 1)])
    return Listed(block, count + kept.count)


def chances(count: int, seed: Array) -> jax.Array:
    """Repeatable numbers that look uniform in [0, 1): a multiplicative hash, far cheaper than a generator."""
    mixed = (iota(count).astype(jnp.uint32) + 1) * (jnp.uint32(2654435761) + 81006 * seed.astype(jnp.uint32))
    return (((mixed ^ (mixed >> 15)) * jnp.uint32(2246822519)) >> 8).astype(jnp.int32).astype(jnp.float32) / 2**24


def sampled(scores: Array, worst: Array, seed: Array, luck: int) -> jax.Array:
    """Chance to the power `luck` weighs on the rank of all violators short of the `worst`.

    Far from the optimum the worst violators resemble one another, and blocks of them zigzag.
    """
    return jnp.where((scores > 0) & (scores < worst), scores * chances(scores.shape[1], seed) ** luck, scores)


def side_scores(excess: Array, can_rise: Array, can_fall: Array, group: Array, groups: int) -> jax.Array:
    """How much each variable wants to rise and to fall, per group. A variable competes on one side only.

    `excess` is the gradient above its group's multiplier.
    """
    rises = can_rise & ((excess < 0) | ~can_fall)
    members = [group == g for g in range(groups)] if groups > 1 else [True]
    sides = [(rises, -excess), (can_fall & ~rises, excess)]
    return jnp.stack([jnp.where(member & side, score, NONE) for member in members for side, score in sides])
