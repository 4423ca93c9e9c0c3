"""Fitted outlier detectors: the one-class machine and the enclosing ball."""

import dataclasses
import math
from typing import Any, Self

import numpy as np

from jaxsvm._core.arrays import Array, is_traced, namespace, pytree
from jaxsvm._core.precision import Wide
from jaxsvm._inputs.checks import Checks
from jaxsvm._models.base import Model


@pytree
class OneClass(Model):
    """f(x) = Σ dual_coef[i] k(support_vectors[i], x) + intercept, positive inside.

    Attributes:
        false_alarm_rate: the rate that `calibrate` set the threshold for; None before that.

    >>> model = jaxsvm.one_class(np.linspace(0, 1, 20)[:, None], nu=0.1, gamma=1)
    >>> model.predict([[0.5], [9.0]])
    array([ 1, -1])
    """

    false_alarm_rate: Array | None

    @property
    def alpha(self) -> Array:
        """The multipliers α (S,)."""
        return self.dual_coef

    def decision_function(self, X: Any, diagonal: Any = None) -> Array:
        """(rows,), positive inside. A ball with a precomputed kernel needs each row's k(x, x) as `diagonal`."""
        return self.expansion(X, diagonal)[:, 0]

    def contains(self, X: Any, diagonal: Any = None) -> Array:
        """Whether each row is inside; the boundary is."""
        return self.decision_function(X, diagonal) >= 0

    def predict(self, X: Any, diagonal: Any = None) -> Array:
        """+1 inside and -1 outside."""
        return 2 * self.contains(X, diagonal) - 1

    def calibrate(self, X: Any, false_alarm_rate: float, diagonal: Any = None) -> Self:
        """A copy whose threshold flags new normal rows at no more than `false_alarm_rate`, on average.

        X holds normal rows that the fit did not see. The threshold is their k-th lowest score, with
        k = ⌊rate · (rows + 1)⌋: the split conformal rule.

        >>> rows = np.random.default_rng(0).normal(size=(600, 5))
        >>> model = jaxsvm.one_class(rows[:300]).calibrate(rows[300:], false_alarm_rate=0.02)
        >>> int((model.predict(rows[300:]) < 0).sum())
        5
        """
        rate = float(Checks().number("false_alarm_rate", false_alarm_rate, 0, 1))
        scores = self.expansion(X, diagonal)[:, 0]
        rank = math.floor(rate * (len(scores) + 1) + 1e-9)
        if rank < 1:
            raise ValueError(
                f"A false-alarm rate of {rate:g} needs at least {math.ceil(1 / rate) - 1} held-out rows, "
                f"got {len(scores)}."
            )
        xp, intercept = namespace(scores), self.expansion.intercept.read()
        score = xp.sort(scores)[rank - 1]
        # Just below that score, so that it and its repeats stay inside however they round.
        return self._lowered(score - 1e-6 * abs(score - intercept[0]) - 1e-15 * abs(intercept[0]), rate)

    def _lowered(self, threshold: Array, rate: float) -> Self:
        intercept = self.expansion.intercept.read() - threshold
        expansion = dataclasses.replace(
            self.expansion, intercept=Wide(intercept) if is_traced(intercept) else Wide.of(intercept)
        )
        return dataclasses.replace(self, expansion=expansion, false_alarm_rate=np.float64(rate))


@pytree
class Ball(OneClass):
    """The ball around c = Σ alpha[i] φ(support_vectors[i]) in feature space; f(x) = radius² - |φ(x) - c|².

    That is, f(x) = 2 Σ alpha[i] k(support_vectors[i], x) - k(x, x) + intercept.

    >>> ball = jaxsvm.enclosing_ball([[0.0, 0.0], [4.0, 0.0], [2.0, 1.0]], kernel="linear")
    >>> round(float(ball.radius), 2), ball.centre.round(2), ball.distance([[2.0, 5.0]]).round(2)
    (2.0, array([2., 0.]), array([5.]))
    """

    squared_radius: Array

    # The expansion holds f/2, whose coefficients are α themselves.
    def decision_function(self, X: Any, diagonal: Any = None) -> Array:
        """radius² - distance², (rows,). With a precomputed kernel, `diagonal` holds each row's k(x, x)."""
        return 2 * self.expansion(X, diagonal)[:, 0]

    @property
    def intercept(self) -> Array:
        """radius² - |c|²."""
        return 2 * self.expansion.intercept.read()[..., 0]

    @property
    def radius(self) -> Array:
        """A distance in feature space, not its square."""
        return _root(self.squared_radius)

    @property
    def centre(self) -> Array:
        """c (features,), for the linear kernel."""
        return self.weight_vector

    def distance(self, X: Any, diagonal: Any = None) -> Array:
        """|φ(x) - c| of each row."""
        return _root(self.squared_radius - self.decision_function(X, diagonal))

    def _lowered(self, threshold: Array, rate: float) -> Self:
        return dataclasses.replace(
            OneClass._lowered(self, threshold, rate), squared_radius=self.squared_radius - 2 * threshold
        )

    def _describe(self) -> str:
        return f"radius {float(self.radius):.4g}, "


def _root(squares: Array) -> Array:
    """A square root that is 0, with a finite derivative, where rounding left its argument at or below 0."""
    xp = namespace(squares)
    return xp.where(squares <= 0, 0, xp.sqrt(xp.where(squares <= 0, 1, squares)))[()]
