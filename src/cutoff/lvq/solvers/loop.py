"""The training loop of all built-in solvers: the callback, the best epoch and divergence handling.

A solver updates the model and reports each step to the loop. A fit is monitored if it has a callback, validation data
or `restore_best`: each step is then one epoch, after which the loop scores the model. Otherwise the loop only records
the costs that the solver reports, and a step may span many epochs. Monitoring never changes the result.
"""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from cutoff.errors import ParameterError
from cutoff.lvq.dataset import create_dataset, get_spaced_indices
from cutoff.lvq.initialization import Scale
from cutoff.lvq.objectives import GeneralizedLearningObjective
from cutoff.lvq.problem import CompiledProblem, Problem, Score
from cutoff.lvq.solvers._base import SolverBaseClass
from cutoff.validation import validate_integer

type State = dict[str, Any]
type Callback = Callable[[State], Any]

_SUBSAMPLE_SIZE = 256
_TOLERATED_ACCURACY_DROP = 0.2  # On random labels, the class means overfit by this much, which training undoes.


class DivergenceError(ValueError):
    """The parameters or the cost became non-finite."""


@dataclass
class FitRecord:
    """The measurements of `solve`, one entry per epoch. A `best_epoch` of 0 is the initial model."""

    costs: list[float] = field(default_factory=list)
    val_accuracies: list[float] = field(default_factory=list)
    best_epoch: int | None = None


class LoopSolver(SolverBaseClass):
    """The base of the built-in solvers.

    `callback(state)` is called before training and after each epoch, and True stops the fit. `state` has
    `variables` (a copy), `nit` ("Initial", then 1, 2, ...), `fun` (the cost over all samples), `accuracy`,
    `val_accuracy` (with validation data), `n_classes`, `max_runs`, `model`, and solver-specific keys.
    """

    step_size: Any = None

    def __init__(self, objective: Any, max_runs: int, callback: Callback | None) -> None:
        super().__init__(objective)
        self.max_runs = validate_integer("max_runs", max_runs, minimum=1)
        if callback is not None and not callable(callback):
            raise ParameterError(f"callback must be a function of the state, got {callback!r}.")
        self.callback = callback

    def solve(
        self,
        data: ArrayLike,
        labels: ArrayLike,
        model: Any,
        *,
        sample_weight: ArrayLike | None = None,
        validate: Callable[[], float] | None = None,
        restore_best: bool = False,
    ) -> FitRecord:
        """Train `model` in place. `labels` are indices into `model.classes_`.

        `validate` returns the current validation accuracy. On divergence, the last finite parameters are restored and
        the callback receives a NaN `fun`. DivergenceError is raised unless the callback returns True.
        """
        # A subclass of the objective may override the cost, so only the exact class uses the kernels.
        problem_class = CompiledProblem if type(self.objective) is GeneralizedLearningObjective else Problem
        problem = problem_class(self.objective, model, create_dataset(data, labels, sample_weight))
        loop = TrainingLoop(self, problem, validate, restore_best)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            if loop.begin_fit():
                self.train_model(problem, loop)
            return loop.finish_fit()

    @abstractmethod
    def train_model(self, problem: Problem, loop: TrainingLoop) -> None:
        """Update the model and call `loop.report_step` after each step, until that returns False."""

    @abstractmethod
    def choose_steps(self, scale: Scale) -> float:
        """Derive the step sizes from `scale`. Return the length unit of the prototypes' initial noise."""

    @abstractmethod
    def get_initial_state(self, cost: float) -> State:
        """Return the solver-specific keys of the callback's state before training."""


class TrainingLoop:
    """The state of one fit."""

    def __init__(
        self, solver: LoopSolver, problem: Problem, validate: Callable[[], float] | None, restore_best: bool
    ) -> None:
        self.is_monitored = solver.callback is not None or validate is not None or restore_best
        self._problem = problem
        self._model = problem.model
        self._solver = solver
        self._validate = validate
        self._restore_best = restore_best
        self._caller_errstate: Any = np.geterr()
        self._record = FitRecord()
        self._is_stopped = False
        self._last_finite_variables = np.array(self._model.get_variables())
        self._best_variables = self._last_finite_variables
        self._best_key = (-math.inf, -math.inf)
        self._subsample = get_spaced_indices(len(problem.dataset.labels), _SUBSAMPLE_SIZE)
        self._initial_accuracy: float | None = None

    def begin_fit(self) -> bool:
        """Check the initial model. Return whether to train."""
        cost, self._initial_accuracy = self._problem.compute_score(self._subsample)
        if not math.isfinite(cost):
            raise ParameterError("The cost is not finite before training: check X for missing or huge values.")
        if self.is_monitored:
            score = self._problem.compute_score()
            self._process_epoch(score, self._solver.get_initial_state(score.cost))
        return not self._is_stopped

    def report_step(self, costs: Sequence[float], solver_state: State) -> bool:
        """Record a step's cost per epoch, and its solver-specific keys for the callback. Return whether to continue."""
        self._record.costs.extend(costs)
        if self.is_monitored:
            self._process_epoch(self._problem.compute_score(), solver_state)
        elif not math.isfinite(costs[-1]):
            self._abort_fit()
        return not self._is_stopped and len(self._record.costs) < self._solver.max_runs

    def finish_fit(self) -> FitRecord:
        if self._restore_best:
            self._model.set_variables(self._best_variables)
        elif not self._is_stopped:
            cost, accuracy = self._problem.compute_score(self._subsample)
            if not self._is_finite(cost):
                self._abort_fit()
            self._warn_on_accuracy_drop(self._initial_accuracy, accuracy)
        return self._record

    def _process_epoch(self, score: Score, solver_state: State) -> None:
        """Check for divergence, track the best epoch and call the callback."""
        epoch = len(self._record.costs)
        variables = np.array(self._model.get_variables())
        has_diverged = not self._is_finite(score.cost)
        if has_diverged:
            self._model.set_variables(self._last_finite_variables)
            score = Score(cost=math.nan, accuracy=math.nan)
            val_accuracy = math.nan if self._validate else None
        else:
            self._last_finite_variables = variables
            val_accuracy = self._validate() if self._validate else None
            if (key := (val_accuracy or 0.0, -score.cost)) > self._best_key:
                self._best_variables = variables
                self._best_key = key
                self._record.best_epoch = epoch
        if epoch and val_accuracy is not None:
            self._record.val_accuracies.append(val_accuracy)
        if self._solver.callback is not None:
            state = {
                "variables": variables.copy(),
                "nit": epoch or "Initial",
                "fun": score.cost,
                "max_runs": self._solver.max_runs,
                "model": self._model,
                **solver_state,
            }
            n_classes = len(getattr(self._model, "classes_", ())) or None
            optional_state = {"accuracy": score.accuracy, "val_accuracy": val_accuracy, "n_classes": n_classes}
            state |= {name: value for name, value in optional_state.items() if value is not None}
            with np.errstate(**self._caller_errstate):
                self._is_stopped = bool(self._solver.callback(state))
        if has_diverged and not self._is_stopped:
            self._abort_fit()

    def _is_finite(self, cost: float) -> bool:
        """Also return False if the squares of the variables overflow, because every prediction would."""
        variables = self._model.get_variables()
        return math.isfinite(cost + np.vdot(variables, variables))

    def _abort_fit(self) -> None:
        self._model.set_variables(self._last_finite_variables)
        raise DivergenceError(f"The fit diverged by epoch {len(self._record.costs)}. {self._format_hint()}")

    def _format_hint(self) -> str:
        if self._solver.step_size is None:
            return "Standardize the data, or try another solver."
        steps = " and ".join(f"{step:.3g}" for step in np.ravel(self._solver.step_size))
        return f"Lower step_size from {steps}. Unless solver_params gives one, it is chosen from the data."

    def _warn_on_accuracy_drop(self, initial: float | None, final: float | None) -> None:
        """An excessive step size rarely overflows. More often it leaves the prototypes far from the data."""
        if initial is None or final is None or initial - final <= _TOLERATED_ACCURACY_DROP:
            return
        subsample = self._problem.dataset.select_rows(self._subsample)
        chance = np.bincount(subsample.labels, subsample.weights).max() / subsample.sum_weights()
        if initial - final > (initial - chance) / 3:
            message = f"The fit diverged: training accuracy fell from about {initial:.2f} to {final:.2f}."
            warnings.warn(f"{message} {self._format_hint()}", ConvergenceWarning, stacklevel=6)
