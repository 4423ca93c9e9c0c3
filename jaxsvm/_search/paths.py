"""The fits of a sweep: folds and settings that share a kernel are solved together, warm along C."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxsvm._core import device
from jaxsvm._core.control import eagerly
from jaxsvm._inputs.checks import Unsolvable
from jaxsvm._inputs.kernel import named_kernel, parts_of
from jaxsvm._machines.classification import pose_classifier
from jaxsvm._machines.regression import pose_regression
from jaxsvm._machines.training import BYTES_PER_VARIABLE, Options, Posed, Training, train_together
from jaxsvm._search.folds import Fold
from jaxsvm._search.grid import KERNEL_SETTINGS, Grid, Index
from jaxsvm._search.held_out import held_out_values
from jaxsvm._search.spread import own_devices, spread
from jaxsvm._solver.report import FIRST_FAILURE, Status
from jaxsvm._solver.solve import keep_if_it_pays
from jaxsvm._solver.watch import Watch
from jaxsvm.kernels import Kernel

MODELS_PER_PRODUCT = 16


class Study(NamedTuple):
    rows: list[Any]  # one X for all folds, or one for each
    weights: np.ndarray
    truth: np.ndarray
    labels: Any  # None for a regression
    folds: list[Fold]

    def pose(self, training: Training, setting: dict[str, Any], warm: Any) -> Posed[Any]:
        shared = {name: setting[name] for name in ("C", "nu", "offset")} | {"warm_start": warm}
        if self.labels is None:
            return pose_regression(training, self.truth, epsilon=setting["epsilon"], **shared)
        return pose_classifier(
            training, self.labels, class_weight=setting["class_weight"], multiclass=setting["multiclass"], **shared
        )


class Outcome(NamedTuple):
    status: Status
    values: Any = None  # held-out decision values; None without a solution
    predicted: Any = None


Outcomes = dict[tuple[Index, int], Outcome]  # by position in the grid, and fold


def follow_paths(study: Study, grid: Grid, watch: Watch) -> Generator[tuple[Index, list[Outcome]], None, None]:
    """Each setting's position in the grid, and its outcome in every fold."""
    devices, kernels, numbers, solver_watch = own_devices(), list(grid.paths()), range(len(study.folds)), Watch()

    def work(paths: list[list[Index]], together: range) -> Outcomes:
        kernel = _kernel_of(grid, paths)
        weights = study.weights if _folds_share(study, kernel) else study.folds[together[0]].weights(study.weights)
        training = Training.read(study.rows[together[0] % len(study.rows)], kernel, weights)
        training = dataclasses.replace(training, listed=weights > 0)
        runs = [(number, path) for number in together for path in paths]
        at_once = _runs_that_fit(study, training, len(paths[0]))
        outcomes: Outcomes = {}
        for start in range(0, len(runs), at_once):
            training = _follow(study, grid, training, runs[start : start + at_once], outcomes, watch, solver_watch)
        return outcomes

    def calls_for(paths: list[list[Index]]) -> Iterator[Callable[[], Outcomes]]:
        """Folds that share a kernel stay together, unless that would leave devices idle."""
        wanted = -(-len(devices) // len(kernels)) if _folds_share(study, _kernel_of(grid, paths)) else len(numbers)
        return (functools.partial(work, paths, numbers[first::wanted]) for first in numbers[:wanted])

    waiting: Outcomes = {}
    calls = [call for paths in kernels for call in calls_for(paths)]
    # On a CPU, one kernel's steps run while the host judges another's.
    with spread(calls, devices * (2 if len(devices) == 1 < device.host_threads() else 1), solver_watch) as results:
        for outcomes in results:
            waiting |= outcomes
            for index in dict.fromkeys(index for index, _ in outcomes):
                if all((index, number) in waiting for number in numbers):
                    yield index, [waiting.pop((index, number)) for number in numbers]


def _kernel_of(grid: Grid, paths: list[list[Index]]) -> Kernel:
    first = grid.at(paths[0][0])
    return named_kernel(*(first[name] for name in KERNEL_SETTINGS))


def _folds_share(study: Study, kernel: Kernel) -> bool:
    """With preprocessing or gamma="scale", which depend on a fold's rows, each fold has a kernel of its own."""
    return len(study.rows) == 1 and not any(isinstance(getattr(part, "gamma", 0), str) for part in parts_of(kernel))


def _runs_that_fit(study: Study, training: Training, length: int) -> int:
    per_row = 2 if study.labels is None else 2 * len(study.labels[0]) - 3
    held = min(length, MODELS_PER_PRODUCT) * (training.gram.features + 8 * per_row) * training.X.dtype.itemsize
    size = len(training.gram) * (BYTES_PER_VARIABLE * per_row + held)
    return max(1, int(min(device.free_bytes() / 8, 2**31) // size))


def _follow(
    study: Study,
    grid: Grid,
    training: Training,
    runs: list[tuple[int, list[Index]]],
    outcomes: Outcomes,
    watch: Watch,
    solver_watch: Watch,
) -> Training:
    """Walk these (fold, path) runs in step. Returns `training` with its Gram matrix, if that was worth keeping."""
    first, length = grid.at(runs[0][1][0]), len(runs[0][1])
    options = Options.read(training, first["tol"], first["max_iter"], first["method"])
    weights = {number: study.folds[number].weights(study.weights) for number, _ in runs}
    latest: dict[int, Any] = {}
    unscored: dict[int, dict[Index, Any]] = {number: {} for number in weights}
    for step in range(length):
        posed = {}
        for run, (number, path) in enumerate(runs):
            try:
                posed[run] = study.pose(
                    dataclasses.replace(training, weights=weights[number]), grid.at(path[step]), latest.get(run)
                )
            except Unsolvable:
                outcomes[path[step], number] = Outcome(Status.INFEASIBLE)
        if posed and step == 0:
            with eagerly():
                problems = [problem for one in posed.values() for problem in one.problems]
                training = dataclasses.replace(training, gram=keep_if_it_pays(training.gram, problems, length))
        for run, model in zip(
            posed, train_together(training, list(posed.values()), options, solver_watch), strict=True
        ):
            number, path = runs[run]
            if model.report.status >= FIRST_FAILURE:
                outcomes[path[step], number] = Outcome(model.report.status)
            else:
                latest[run] = unscored[number][path[step]] = model
        watch.advance(len(runs))
        for number, models in unscored.items():
            if models and (step == length - 1 or len(models) >= MODELS_PER_PRODUCT):
                expansions = [model.expansion for model in models.values()]
                all_values = held_out_values(training.gram, expansions, study.folds[number].test, study.truth)
                for (index, model), values in zip(models.items(), all_values, strict=True):
                    outcomes[index, number] = _outcome(study, model, values)
                models.clear()
    return training


def _outcome(study: Study, model: Any, values: np.ndarray) -> Outcome:
    if study.labels is None:
        return Outcome(model.report.status, values[:, 0], values[:, 0])
    scores = model.scores_of(values)
    return Outcome(model.report.status, scores, model.codes_of(scores))
