"""What the driver carries from one move to the next."""

from typing import NamedTuple

from jaxsvm._core.arrays import Array
from jaxsvm._gram.matrix import Gram
from jaxsvm._solver.certificate import Certificate, Scales
from jaxsvm._solver.plan import Plan
from jaxsvm._solver.problem import Problem, Settings, of_group
from jaxsvm._solver.watch import Watch

START, DESCENT, LOW_RANK, BLOCKS = range(4)


class Job(NamedTuple):
    """What stays fixed while a batch of problems is solved."""

    gram: Gram
    problem: Problem
    scales: Scales
    settings: Settings
    plan: Plan
    watch: Watch
    history: list[list[float]]

    @property
    def variables(self) -> int:
        return int(self.problem.linear.shape[1])


class State(NamedTuple):
    beta: Array
    pull: Array  # (P, m) K @ coef
    error: Array  # (P, m) a bound on the rounding in `pull`
    proof: Certificate
    closest: tuple[Array, Array, Array, Certificate]  # the four fields above, where the duality gap was lowest
    goal: Array  # the violation that the next move aims for
    method: Array
    streak: Array  # moves by this method in a row
    cycle: Array  # times that descent has given way to Newton steps
    wide: Array  # float32 has proved too coarse
    spent: Array  # the work of the last descent
    best: Array  # the lowest violation so far, in units
    idle: Array  # moves since the last real progress
    moves: Array
    steps: Array
    noise: Array  # the largest error seen in a float32 product; negative until one is measured
    bend: Array
    status: Array


class Waypoint(NamedTuple):
    """A point on a move's way at which it knew every row's pull."""

    beta: Array
    pull: Array  # of the change up to it
    detour: Array  # how much longer than that change the way was; rounding grows with it
    damping: Array  # (P, m) or (P, 1): small kernel values leave only this share of the rounding


class Move(NamedTuple):
    beta: Array
    waypoint: Waypoint
    steps: Array
    reached: Array  # it met its goal
    work: Array
    bend: Array


def excess_of(job: Job, state: State) -> Array:
    """The gradient above its group's multiplier."""
    problem = job.problem
    return problem.per_variable(state.pull) + problem.linear - of_group(state.proof.multipliers, problem.group)


def count_free(problem: Problem, beta: Array) -> Array:
    return ((beta > problem.lower) & (beta < problem.upper)).sum(-1)
