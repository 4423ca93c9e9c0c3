"""A fitted classifier."""

from typing import Any

from jaxsvm._core.arrays import Array, namespace, pytree
from jaxsvm._inputs.checks import Checks
from jaxsvm._inputs.labels import Classes, as_labels
from jaxsvm._models.base import Model, weighted_mean
from jaxsvm._models.pairs import votes

ABSENT_LOGIT = -1e30  # finite, so that a one-hot cross-entropy is not 0 × inf


@pytree
class Classifier(Model):
    """f(x) = Σ dual_coef[i] k(support_vectors[i], x) + intercept, for two classes or for each of many problems.

    >>> model = jaxsvm.fit([[0.0], [2.0]], ["no", "yes"], kernel="linear")
    >>> model.predict([[3.0]]), model.decision_function([[3.0]]).round(3), round(float(model.margin), 3)
    (array(['yes'], dtype='<U3'), array([2.]), 1.0)
    """

    labels: Classes
    present: Array  # (classes,) which had weight in the fit
    squared_norm: Array  # |θ|² of each problem

    @property
    def classes(self) -> Array:
        """The sorted labels."""
        return self.labels.values

    @property
    def multiclass(self) -> str | None:
        """ "ovo" or "ovr"; None with two classes."""
        return None if len(self.labels) == 2 else "ovr" if self.expansion.owner is None else "ovo"

    @property
    def dual_coef(self) -> Array:
        """yα: (S,) for two classes, (classes, S) for one-vs-rest, and LIBSVM's (classes - 1, S) for one-vs-one."""
        coef = self.expansion.coef.read()
        return coef.swapaxes(-1, -2) if self.multiclass else coef[..., 0]

    @property
    def alpha(self) -> Array:
        """The textbook's multipliers α = |dual_coef|."""
        return abs(self.dual_coef)

    @property
    def margin(self) -> Array:
        """1/|θ|, the distance in feature space from the boundary to the margin; one per problem with many classes."""
        xp, norm = namespace(self.squared_norm), self._per_column(self.squared_norm)
        return xp.where(norm > 0, xp.where(norm > 0, norm, 1) ** -0.5, xp.inf)[()]

    def decision_function(self, X: Any) -> Array:
        """(rows,), positive for the later class; or (rows, classes): votes (one-vs-one) or logits (one-vs-rest)."""
        return self.expansion(X, then=self.scores_of)

    def scores_of(self, values: Array) -> Array:
        """`decision_function` from each problem's values (rows, problems)."""
        if self.multiclass == "ovo":
            return votes(values, self.present)
        return (
            namespace(values, self.present).where(self.present, values, ABSENT_LOGIT)
            if self.multiclass
            else values[:, 0]
        )

    def pairwise_decision_function(self, X: Any) -> Array:
        """(rows, pairs) for the pairs (0, 1), (0, 2), … of a one-vs-one model, positive for the earlier class."""
        if self.multiclass == "ovr":
            raise ValueError("A one-vs-rest model has no pairwise values; fit with multiclass='ovo'.")
        return self.expansion(X) if self.multiclass else -self.expansion(X)

    def codes_of(self, scores: Array) -> Array:
        """The index into `classes` that `decision_function`'s result stands for."""
        return scores.argmax(1) if self.multiclass else (scores > 0).astype("int32")

    def predict(self, X: Any) -> Array:
        """The labels (rows,), in their own type."""
        return self.labels.decode(self.codes_of(self.decision_function(X)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Array:
        """The accuracy; NaN for a fit that failed under a trace."""
        scores = self.decision_function(X)
        right = self.codes_of(scores) == self.labels.encode(as_labels(y, len(scores)))
        xp = namespace(scores, right)
        return xp.where(xp.isnan(scores).any(), xp.nan, weighted_mean(right, sample_weight))[()]

    def signed_distance(self, X: Any) -> Array:
        """f(x)/|θ|, the distance from the boundary in feature space; a column per problem with many classes."""
        return self._per_column(self.expansion(X)) * self.margin

    def slacks(self, X: Any, y: Any) -> Array:
        """ξ = max(0, 1 - y f(x)) of each row, for two classes."""
        if self.multiclass:
            raise ValueError("Slacks are defined for two classes; this model has more.")
        values = self.decision_function(X)
        codes = self.labels.encode(as_labels(y, len(values)))
        Checks().require(codes >= 0, "y has labels that are not among the model's classes.")
        return namespace(values, codes).maximum(0, 1 - (2 * codes - 1) * values)

    def _describe(self) -> str:
        return f"{len(self.labels)} classes, "
