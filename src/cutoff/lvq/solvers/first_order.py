"""The first-order solvers. In each, `step_size` is a number or a pair (prototypes, matrices)."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutoff.errors import ParameterError
from cutoff.lvq.initialization import Scale
from cutoff.lvq.kernels.adam import Settings
from cutoff.lvq.kernels.jit import Floats, Ints
from cutoff.lvq.kernels.layout import Rates
from cutoff.lvq.problem import AdamState, Problem
from cutoff.lvq.solvers.loop import Callback, LoopSolver, State, TrainingLoop
from cutoff.validation import validate_integer, validate_number

# Steepest descent's step coefficients for (prototypes, matrices), in their units squared: the center of a broad optimum
# in a grid search over scikit-learn's four small classification sets, raw and standardized, and four synthetic ones.
_NOISE_LIMITED_STEPS = np.array([0.15, 0.04])
_BATCH_LIMITED_STEPS = np.array([1.5, 0.4])
_WAYPOINT_STEPS = Rates(prototypes=0.1, matrices=0.2)  # As fractions of each parameter's unit.
_ADAM_STEPS = Rates(prototypes=0.05, matrices=0.1)  # As fractions of a typical value, times sqrt(n_samples).


class _FirstOrderSolver(LoopSolver):
    """The base of dataclasses whose fields are sklvq's constructor parameters."""

    def __post_init__(self) -> None:
        super().__init__(self.objective, self.max_runs, self.callback)
        steps = [validate_number("step_size", step, above=0) for step in np.ravel(self.step_size).tolist()]
        if len(steps) not in (1, 2):
            raise ParameterError(
                f"step_size must be a number or a pair (prototypes, matrices), got {self.step_size!r}."
            )
        self.step_size = steps[0] if len(steps) == 1 else np.array(steps)

    def _get_rates(self) -> Rates:
        steps = np.ravel(self.step_size).tolist()
        return Rates(prototypes=steps[0], matrices=steps[-1])


@dataclass(eq=False, repr=False)
class SteepestGradientDescent(_FirstOrderSolver):
    """Stochastic, mini-batch or full-batch descent, after LeKander, Biehl and de Vries (2017).

    Epoch t = 0 .. max_runs - 1 shuffles the samples, splits them into batches of `batch_size` (0 means all), and
    subtracts step_size / (1 + t / max_runs) times each batch's summed gradient. `step_size` is a number or a pair:
    (prototypes, matrices). The callback's state has the epoch's `step_size`.
    """

    objective: Any
    max_runs: int = 10
    batch_size: int = 1
    step_size: Any = 0.1
    callback: Callback | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.batch_size = validate_integer("batch_size", self.batch_size, minimum=0)

    def choose_steps(self, scale: Scale) -> float:
        """Gradients are summed, so the step decreases with an epoch's gradient noise and with a batch's weight."""
        weights = scale.weights
        noise = math.sqrt(np.mean(weights**2) * max(len(weights), 100))
        batch_weight = max(self._get_batch_size(len(weights)) * weights.mean(), weights.max())
        steps = np.minimum(_NOISE_LIMITED_STEPS / noise, _BATCH_LIMITED_STEPS / batch_weight) / scale.slope
        self.step_size = scale.make_step_size(steps[0] * scale.prototype**2, steps[1] * scale.matrix**2)
        return scale.feature

    def get_initial_state(self, cost: float) -> State:
        return {"step_size": None}

    def train_model(self, problem: Problem, loop: TrainingLoop) -> None:
        n_samples = len(problem.dataset.labels)
        batch_size = self._get_batch_size(n_samples)
        epochs_per_step = 1 if loop.is_monitored else problem.epochs_per_call
        rates = np.array(self._get_rates())
        orders = np.arange(n_samples)[None]
        for epoch in range(0, self.max_runs, epochs_per_step):
            annealing = 1 + np.arange(epoch, min(epoch + epochs_per_step, self.max_runs)) / self.max_runs
            if batch_size < n_samples:
                orders = _draw_permutations(problem, len(annealing))
            else:
                _advance_random_state(problem, len(annealing))
            costs = problem.run_epochs(orders, batch_size, rates / annealing[:, None])
            if not loop.report_step(costs, {"step_size": self.step_size / float(annealing[-1])}):
                return

    def _get_batch_size(self, n_samples: int) -> int:
        return min(self.batch_size or n_samples, n_samples)


@dataclass(eq=False, repr=False)
class WaypointGradientDescent(_FirstOrderSolver):
    """Full-batch descent with step size control by waypoint averaging (Papari, Bunte and Biehl, 2011).

    Each epoch updates every prototype and matrix by `step_size` along its normalized negative gradient. After the
    first `k` epochs, the result is compared with the mean of the last `k` models. If the mean has the lower cost, it
    replaces the result and the step is multiplied by `loss`. Otherwise the step is multiplied by `gain`. The
    callback's state has the next `step_size`, and the costs `nfun` of the gradient step and `tfun` of the mean.
    """

    objective: Any
    max_runs: int = 10
    step_size: Any = 0.1
    loss: float = 2 / 3
    gain: float = 1.1
    k: int = 3
    callback: Callback | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.loss = validate_number("loss", self.loss, above=0, maximum=1)
        self.gain = validate_number("gain", self.gain, minimum=1)
        self.k = validate_integer("k", self.k, minimum=2)

    def choose_steps(self, scale: Scale) -> float:
        prototype_step = _WAYPOINT_STEPS.prototypes * scale.prototype
        self.step_size = scale.make_step_size(prototype_step, _WAYPOINT_STEPS.matrices * scale.matrix)
        return scale.feature

    def get_initial_state(self, cost: float) -> State:
        return {"nfun": cost, "tfun": None, "step_size": None}

    def train_model(self, problem: Problem, loop: TrainingLoop) -> None:
        model = problem.model
        waypoints: deque[Floats] = deque(maxlen=self.k)
        step_size = self.step_size
        _, gradient = problem.compute_cost_and_gradient()
        while True:
            _advance_random_state(problem)
            model.normalize_variables(gradient)
            model.mul_step_size(step_size, gradient)
            candidate = model.get_variables() - gradient
            mean_cost = None
            if len(waypoints) == self.k:
                mean = sum(waypoints) / self.k
                model.set_variables(mean)
                mean_cost = problem.compute_score().cost
            model.set_variables(candidate)
            candidate_cost, gradient = problem.compute_cost_and_gradient()
            cost = candidate_cost
            if mean_cost is not None:
                has_overshot = mean_cost < candidate_cost
                step_size = step_size * (self.loss if has_overshot else self.gain)
                if has_overshot:
                    model.set_variables(mean)
                    cost, gradient = problem.compute_cost_and_gradient()
            waypoints.append(model.get_variables().copy())
            if not loop.report_step([cost], {"nfun": candidate_cost, "tfun": mean_cost, "step_size": step_size}):
                return
            if loop.is_monitored and (model.get_variables() != waypoints[-1]).any():  # The callback changed them.
                _, gradient = problem.compute_cost_and_gradient()


@dataclass(eq=False, repr=False)
class AdaptiveMomentEstimation(_FirstOrderSolver):
    """Adam (Kingma and Ba, 2015) at batch size 1.

    With bias-corrected moving averages m of the gradient and v of its square, which decay by `beta1` and `beta2`, each
    sample subtracts step_size m / (sqrt(v) + epsilon). `step_size` is a number or a pair: (prototypes, matrices). The
    callback's state has the averages as `m_hat` and `v_hat`.
    """

    objective: Any
    max_runs: int = 10
    beta1: float = 0.9
    beta2: float = 0.999
    step_size: Any = 0.001
    epsilon: float = 1e-4
    callback: Callback | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.beta1 = validate_number("beta1", self.beta1, above=0, below=1)
        self.beta2 = validate_number("beta2", self.beta2, above=0, below=1)
        self.epsilon = validate_number("epsilon", self.epsilon, minimum=0)
        self._gradient_units = Rates(prototypes=1.0, matrices=1.0)

    def choose_steps(self, scale: Scale) -> float:
        """`epsilon` is added to gradient magnitudes, so it is scaled by their unit."""
        noise = math.sqrt(max(len(scale.weights), 100))
        prototype_step = _ADAM_STEPS.prototypes * scale.feature / noise
        matrix_step = _ADAM_STEPS.matrices * (scale.matrix / math.sqrt(scale.matrix_size)) / noise
        self.step_size = scale.make_step_size(prototype_step, matrix_step)
        weight = float(np.mean(scale.weights))
        self._gradient_units = Rates(prototypes=weight / scale.prototype, matrices=weight / (scale.matrix or 1.0))
        return scale.feature

    def get_initial_state(self, cost: float) -> State:
        return {"m_hat": None, "v_hat": None}

    def train_model(self, problem: Problem, loop: TrainingLoop) -> None:
        epsilons = Rates(*(self.epsilon * unit for unit in self._gradient_units))
        state = AdamState(Settings(beta1=self.beta1, beta2=self.beta2, steps=self._get_rates(), epsilons=epsilons))
        while True:
            cost = problem.run_adam_epoch(_draw_permutations(problem)[0], state)
            m_hat, v_hat = (None, None) if self.callback is None else problem.get_corrected_moments(state)
            if not loop.report_step([cost], {"m_hat": m_hat, "v_hat": v_hat}):
                return


def _draw_permutations(problem: Problem, n_epochs: int = 1) -> Ints:
    """Return one permutation of the rows per epoch, identical to those of `RandomState.permutation`."""
    orders = np.empty((n_epochs, len(problem.dataset.labels)), np.intp)
    orders[:] = np.arange(orders.shape[1])
    for order in orders:
        problem.model.random_state_.shuffle(order)
    return orders


def _advance_random_state(problem: Problem, n_epochs: int = 1) -> None:
    """sklvq shuffles even a full batch, which is observable only through a RandomState that the caller shares."""
    if isinstance(getattr(problem.model, "random_state", None), np.random.RandomState):
        _draw_permutations(problem, n_epochs)
