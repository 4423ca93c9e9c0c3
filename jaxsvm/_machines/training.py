"""The steps that every machine takes: read the rows, solve what it posed, and keep the support vectors."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._core import device
from jaxsvm._core.arrays import Array, bucket, is_traced, namespace, pad_to
from jaxsvm._core.control import eagerly
from jaxsvm._core.precision import Wide, callers_float, cast_floats, unshared
from jaxsvm._gram.matrix import Gram
from jaxsvm._gram.product import Space
from jaxsvm._inputs.checks import Checks, one_of, whole_number
from jaxsvm._inputs.kernel import bind_kernel, centre_of, takes_general_rows
from jaxsvm._inputs.rows import Schema, better_dense, column_names, is_sparse, read_rows, symmetric, take_rows
from jaxsvm._models.base import Model
from jaxsvm._models.expansion import Expansion, SparseVectors
from jaxsvm._solver.problem import Form, Problem, Settings, Solution
from jaxsvm._solver.report import Report
from jaxsvm._solver.solve import solve
from jaxsvm._solver.watch import Watch
from jaxsvm.kernels import Kernel, Precomputed

M = TypeVar("M", bound=Model)

MOST_ROWS = 2**29
BYTES_PER_VARIABLE = 320  # the driver's float64 vectors and their temporaries
BYTES_PER_COLUMN_ENTRY = 100  # what each further problem or output keeps for a row
MOST_STEPS = 2**30


@dataclasses.dataclass(frozen=True)
class Training:
    """Checked rows with their weights and kernel."""

    X: Any
    weights: Array
    gram: Gram
    schema: Schema
    checks: Checks
    traced: bool  # some argument of the fit is
    listed: Array = None  # the rows that problems list, if not just those with weight; folds then share kernel values

    @staticmethod
    def read(X: Any, kernel: Kernel, sample_weight: Any, *settings: Any) -> "Training":
        """`settings` are the fit's other arguments, any of which may be traced."""
        checks, general, precomputed = Checks(), takes_general_rows(kernel), isinstance(kernel, Precomputed)
        rows = read_rows(X, checks, general)
        count = rows.shape[0]
        if count > MOST_ROWS:
            raise ValueError(f"X has {count} rows; the limit is {MOST_ROWS}.")
        if is_sparse(rows) and (precomputed or better_dense(rows)):
            rows = rows.toarray()
        if precomputed:
            rows = symmetric(rows, checks)
        weights = checks.weights(sample_weight, count)
        kernel = bind_kernel(kernel, rows, weights, checks)
        space = Space(kernel, None if precomputed else centre_of(rows, weights))
        schema = Schema(
            count, rows.shape[1:], None if precomputed else column_names(X), rows.dtype.kind == "i", general
        )
        traced = is_traced(rows, weights, kernel, settings)
        if traced:
            if is_sparse(rows):
                raise ValueError("Sparse rows cannot be fitted under a JAX trace; pass a dense array, or fit outside.")
            rows = jnp.asarray(rows)
            return Training(rows, weights, Gram.of(space, rows), schema, checks, traced)
        if not isinstance(rows, jax.Array):
            size = (
                3 * rows.data.nbytes if is_sparse(rows) else rows.nbytes * (bucket(count) / count) ** (1 + precomputed)
            )
            device.require_room(size + BYTES_PER_VARIABLE * count, f"A fit of {count} rows of shape {schema.shape}")
        with eagerly():
            return Training(rows, weights, Gram.of(unshared(space), rows), schema, checks, traced)

    def require_room_for(self, count: int, columns: str) -> None:
        """Refuse at once a fit with more `columns`, each spanning every row, than memory holds."""
        if not self.traced:
            size = BYTES_PER_COLUMN_ENTRY * count * len(self.gram)
            device.require_room(size, f"A fit of {self.schema.count} rows and {count} {columns}")

    def problem(
        self,
        form: Form,
        linear: Array,
        lower: Array,
        upper: Array,
        total: Array,
        unit: Array = 1.0,
        group: Array = 0,
        rows: Array = None,
    ) -> Problem:
        """Problems from arrays that broadcast to (P, twins, rows); `total` is (P, G). By default on all rows."""
        xp = jnp if self.traced else np
        rows = xp.broadcast_to(xp.arange(len(self.gram)), (len(total), len(self.gram))) if rows is None else rows
        shape = np.broadcast_shapes((len(total), 1, 1), *(np.shape(v) for v in (linear, lower, upper, group)))

        def flat(values: Array, dtype: Any) -> Array:
            values = xp.broadcast_to(xp.asarray(values, dtype), shape)
            return pad_to(values, rows.shape[1], 2).reshape(len(total), -1)

        real = callers_float() if self.traced else float
        unit = xp.broadcast_to(xp.where(self.checks.passed, xp.asarray(unit, real), xp.nan), len(total))
        bounds = (flat(values, real) for values in (linear, lower, upper))
        return Problem(rows.astype(np.int32), *bounds, flat(group, np.int8), xp.asarray(total, real), unit, form)  # type: ignore[call-arg,arg-type,misc]

    def expansion(
        self, coef: Wide, intercept: Wide, precise: Array, owner: Array = None, diagonal_weight: float = 0.0
    ) -> Expansion:
        """From coefficients (rows or more, columns). An eager fit keeps only the support vectors."""
        support: Array
        vectors: Any
        if self.traced:
            support, vectors = jnp.arange(self.schema.count), Wide(self.X)
            space, owner = cast_floats(self.gram.space, callers_float()), None if owner is None else jnp.asarray(owner)
        else:
            support, space = np.flatnonzero(coef.value.any(1)), self.gram.space
            coef, owner = Wide.of(coef.value[support]), None if owner is None else owner[support].astype(np.int32)
            rows = None if self.gram.rows is None else take_rows(self.X, support)
            if rows is not None:
                vectors = (
                    SparseVectors(Wide.of(rows.data), rows.indices, rows.indptr) if is_sparse(rows) else Wide.of(rows)
                )
        vectors = None if self.gram.rows is None else vectors
        return Expansion(space, vectors, support, coef, intercept, owner, precise, self.schema, diagonal_weight)

    def fitted(
        self, solutions: Sequence[Solution], expansion: Expansion | None = None
    ) -> tuple[Expansion, Report, str]:
        """The fields that all models share. By default the expansion has a column for each problem."""
        if expansion is None:
            [solution] = solutions
            expansion = self.expansion(
                solution.coef.map(lambda v: v.swapaxes(0, 1)), solution.intercept, solution.precise.any()
            )
        return expansion, Report.of(solutions), str(device.current().platform)

    def warm_coef(self, warm_start: Model | None, kind: type, columns: int) -> Array:
        """An earlier model's coefficients (rows, columns), or zeros."""
        if warm_start is None:
            return np.zeros((self.schema.count, columns), np.float32)
        if type(warm_start) is not kind:
            raise ValueError(f"warm_start must be an earlier {kind.__name__}, got {type(warm_start).__name__}.")
        coef = warm_start.expansion.coef_by_row()
        if coef.shape != (self.schema.count, columns):
            raise ValueError(
                f"warm_start must be a model of as many rows and classes: it has {coef.shape[0]} rows and "
                f"{coef.shape[1]} coefficients per row, and this fit has {self.schema.count} and {columns}."
            )
        return jax.lax.stop_gradient(coef) if is_traced(coef) else coef


class Posed(NamedTuple, Generic[M]):
    """A fit, ready for the solver."""

    problems: list[Problem]
    starts: list[Array]
    finish: Callable[[list[Solution]], M]


def starting_point(problem: Problem, coef: Array) -> Array:
    """β (P, V) from earlier coefficients (P, rows), rescaled to what the equalities ask for."""
    xp = namespace(problem, coef)
    beta = xp.asarray(problem.per_variable(pad_to(coef, problem.rows.shape[1], 1)), problem.linear.dtype)
    if xp is np and not coef.any():
        return beta
    beta = xp.where(beta > 0, problem.upper > 0, problem.lower < 0) * beta
    wanted, held = abs(problem.total).sum(1), abs(beta).sum(1)
    return beta * xp.where((wanted > 0) & (held > 0), wanted / xp.where(held > 0, held, 1), 1)[:, None]


class Options(NamedTuple):
    settings: Settings
    method: str

    @staticmethod
    def read(training: Training, tol: Any, max_iter: Any, method: str = "auto") -> "Options":
        if max_iter is None:
            max_iter = 5 * 10**7 + 1000 * training.schema.count
        limit = max_iter if is_traced(max_iter) else min(whole_number("max_iter", max_iter, 1), MOST_STEPS)
        settings = Settings(training.checks.number("tol", tol, 0), namespace(limit).asarray(limit, np.int32))
        return Options(settings, one_of("method", method, ("auto", "pairs", "gradient")))


def train(training: Training, posed: Posed[M], options: Options, progress: bool | None) -> M:
    """Solve one fit, and tell the user if anything is amiss."""
    with Watch(
        progress and not training.traced if progress is not None else None, sum(map(len, posed.starts))
    ) as watch:
        solutions = solve(training.gram, posed.problems, posed.starts, *options, watch)
    if not training.traced:
        Report.of(solutions).announce(indefinite=any(solution.indefinite.any() for solution in solutions))
    return posed.finish(solutions)


def train_together(training: Training, fits: list[Posed[M]], options: Options, watch: Watch) -> list[M]:
    """Solve eager fits on the same Gram matrix, with all problems of one shape in one batch.

    The fits' first problems come first, then their second ones, so that those on the same rows are neighbours.
    """
    batches: dict[Any, list[tuple[Problem, Array]]] = {}
    for posed in fits:
        for problem, start in zip(posed.problems, posed.starts, strict=True):
            batches.setdefault((problem.kind, len(start)), []).append((problem, start))

    def interleave(*leaves: Array) -> Array:
        return np.stack(leaves, 1).reshape(len(leaves) * len(leaves[0]), *leaves[0].shape[1:])

    joined = [jax.tree.map(interleave, *batch) for batch in batches.values()]
    problems, starts = [batch[0] for batch in joined], [batch[1] for batch in joined]
    solved = dict(zip(batches, solve(training.gram, problems, starts, *options, watch) if fits else [], strict=True))
    places = {key: iter(range(len(batch))) for key, batch in batches.items()}

    def solution_of(problem: Problem) -> Solution:
        key = problem.kind, len(problem.rows)
        own = slice(next(places[key]), None, len(batches[key]))
        return jax.tree.map(lambda leaf: leaf[own], solved[key])

    return [posed.finish([solution_of(problem) for problem in posed.problems]) for posed in fits]
