"""The problem that every machine becomes, and what the solver returns for it."""

from collections.abc import Callable
from typing import NamedTuple

from jaxsvm._core.arrays import Array, namespace, pytree, static
from jaxsvm._core.precision import Wide


class Readout(NamedTuple):
    """The decision function is `factor` · Σβk + `intercept`. `size` is |θ|² or the ball's radius²."""

    factor: Array
    intercept: Array
    size: Array


class Form(NamedTuple):
    """What is particular to a kind of machine.

    `readout` takes the multipliers and βᵀKβ. `relative_unit`, a size of the solution that the tolerance follows,
    takes the multipliers, the objective, and the violation by which both are still uncertain.
    """

    readout: Callable[[Array, Array], Readout]
    relative_unit: Callable[[Array, Array, Array], Array] | None = None
    diagonal_weight: float = 0.0  # this times k(x, x) is added to q
    stretches: bool = False  # scaling θ and the intercept together scales every margin
    encloses: bool = False  # a row outside must have its multiplier at the upper bound
    needs_margin: bool = False  # θ = 0 has no meaningful readout


@pytree
class Problem:
    """P problems of minimising ½βᵀKβ + linear·β over lower ≤ β ≤ upper, with Σβ = total on each group.

    A problem has V variables on m rows; V is m or 2m, and variable v belongs to `rows[v % m]`.
    Padding, zero weights and held-out rows all have lower = upper = 0.
    """

    rows: Array  # (P, m)
    linear: Array  # (P, V)
    lower: Array  # (P, V)
    upper: Array  # (P, V)
    group: Array  # (P, V)
    total: Array  # (P, G), G in 0, 1, 2
    unit: Array  # (P,) the size of gradient that `tol` is relative to; NaN marks invalid input
    form: Form = static()

    @property
    def twins(self) -> int:
        return int(self.linear.shape[-1] // self.rows.shape[-1])

    @property
    def groups(self) -> int:
        return int(self.total.shape[-1])

    @property
    def kind(self) -> tuple[Form, int, int, int]:
        """Problems of one kind can share a batch."""
        return self.form, self.twins, self.groups, self.rows.shape[-1]

    def per_variable(self, per_row: Array) -> Array:
        return per_row if self.twins == 1 else namespace(per_row).concatenate([per_row] * self.twins, -1)

    def per_row(self, per_variable: Array) -> Array:
        """The sum over each row's variables."""
        m = self.rows.shape[-1]
        return per_variable if self.twins == 1 else per_variable[..., :m] + per_variable[..., m:]


def of_group(values: Array, group: Array) -> Array:
    """Each variable's entry of `values` (..., G), ready to broadcast; 0 without groups."""
    if values.shape[-1] < 2:
        return values if values.shape[-1] else 0
    return namespace(values, group).where(group == 0, values[..., :1], values[..., 1:])


def by_group(reduce: str, values: Array, mask: Array, group: Array, groups: int) -> Array:
    """The "sum", "min" or "max" of `values` where `mask` holds, for each of at least one group: (..., G)."""
    xp = namespace(values, mask, group)
    neutral = {"sum": 0, "min": xp.inf, "max": -xp.inf}[reduce]
    masks = [mask & (group == g) for g in range(groups)] if groups > 1 else [mask]
    parts = [getattr(xp.where(m, values, neutral), reduce)(-1, keepdims=True) for m in masks]
    return parts[0] if len(parts) == 1 else xp.concatenate(parts, -1)


class Settings(NamedTuple):
    tol: Array
    max_iter: Array


@pytree
class Solution:
    """Every field leads with the problem axis."""

    coef: Wide  # (P, m) each row's coefficient in the decision function
    intercept: Wide
    size: Array
    beta: Array  # (P, V)
    multipliers: Array  # (P, G): the gradient of a free variable
    quadratic: Array  # βᵀKβ
    objective: Array
    side: Array  # (P, V): -1 at the lower bound, +1 at the upper, 0 between
    pins: Array  # (P, V): each multiplier is the mean gradient over these variables of its group
    precise: Array  # float32 cannot evaluate this decision function to the tolerance
    status: Array
    violation: Array
    duality_gap: Array
    iterations: Array
    indefinite: Array
    history: Array  # (P, rounds) violations, padded with NaN; empty under a trace
