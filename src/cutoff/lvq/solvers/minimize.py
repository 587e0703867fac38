"""Solvers that run `scipy.optimize.minimize`. One of its iterations counts as an epoch.

SciPy reports convergence only after its last callback. Each iterate is therefore reported to the training loop one
iteration late, when it is known whether it was the last.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import minimize

from cutoff.errors import ParameterError
from cutoff.lvq.initialization import Scale
from cutoff.lvq.kernels.jit import Floats
from cutoff.lvq.problem import Problem
from cutoff.lvq.solvers.loop import Callback, LoopSolver, State, TrainingLoop
from cutoff.lvq.validation import validate_keys

_KEYWORDS = ("max_runs", "callback", "jac", "tol", "options", "bounds", "constraints", "hess", "hessp")
_DEFAULT_MAX_RUNS = 15_000  # SciPy's limit for L-BFGS.

# SciPy's first step and tolerances assume lengths and weights near 1. Magnitudes in this range are not rescaled,
# which reproduces sklvq's iterates.
_UNSCALED_RANGE = (0.1, 30.0)


class _StopMinimize(Exception):
    """Stops any method of `minimize` from its callback."""


class ScipyBaseSolver(LoopSolver):
    """Any `method` of `scipy.optimize.minimize`, which also receives the other keywords, such as `tol` and `options`.

    `max_runs` is an alias of `options["maxiter"]`. The gradient is always analytic, so `jac` has no effect. The
    callback's state has `converged`, which is True if SciPy ends the fit at this iteration.
    """

    # The units in which SciPy receives the prototypes and the cost.
    _length_unit = 1.0
    _cost_unit = 1.0

    def __init__(
        self,
        objective: Any,
        method: Any = "L-BFGS-B",
        max_runs: int | None = None,
        callback: Callback | None = None,
        **keywords: Any,
    ) -> None:
        validate_keys("solver_params", keywords, _KEYWORDS)
        options = keywords.get("options") or {}
        limits = {limit for limit in (max_runs, options.get("maxiter")) if limit is not None}
        if len(limits) > 1:
            raise ParameterError(f"max_runs={max_runs} and maxiter={options['maxiter']} set the same limit: pass one.")
        super().__init__(objective, limits.pop() if limits else _DEFAULT_MAX_RUNS, callback)
        self.method = method
        self.params = keywords | {"jac": True, "options": options | {"maxiter": self.max_runs}}

    def choose_steps(self, scale: Scale) -> float:
        is_constrained = self.params.get("bounds") is not None or bool(self.params.get("constraints"))
        self._length_unit = 1.0 if is_constrained else _choose_unit(scale.prototype)
        self._cost_unit = _choose_unit(float(scale.weights.mean()))
        return self._length_unit

    def get_initial_state(self, cost: float) -> State:
        return {"converged": False}

    def train_model(self, problem: Problem, loop: TrainingLoop) -> None:
        model = problem.model
        units = np.ones(len(model.get_variables()))
        if self._length_unit != 1.0:
            units[: model.prototypes_.size] = self._length_unit
        initial_point = model.get_variables() / units
        last_evaluation = initial_point, np.nan
        pending_iterate: tuple[Floats, float] | None = None

        def evaluate_point(point: Floats) -> tuple[float, Floats]:
            nonlocal last_evaluation
            model.set_variables(point * units)
            cost, gradient = problem.compute_cost_and_gradient()
            last_evaluation = point.copy(), cost
            return cost / self._cost_unit, gradient * units / self._cost_unit

        def accept_point(point: Floats, *_: object) -> None:
            nonlocal pending_iterate
            if (point != last_evaluation[0]).any():
                evaluate_point(point)
            if pending_iterate is not None:
                previous_point, previous_cost = pending_iterate
                if loop.is_monitored:
                    model.set_variables(previous_point * units)
                if not loop.report_step([previous_cost], {"converged": False}):
                    raise _StopMinimize
            pending_iterate = last_evaluation

        with suppress(_StopMinimize):
            result = minimize(evaluate_point, initial_point, method=self.method, callback=accept_point, **self.params)
            model.set_variables(result.x * units)
            # An optimal initial point also counts as one iteration, so that the callback receives `converged`.
            loop.report_step([problem.compute_score().cost], {"converged": True})


class LimitedMemoryBfgs(ScipyBaseSolver):
    """SciPy's L-BFGS-B."""

    def __init__(self, objective: Any, **keywords: Any) -> None:
        super().__init__(objective, method="L-BFGS-B", **keywords)


def _choose_unit(magnitude: float) -> float:
    return 1.0 if _UNSCALED_RANGE[0] <= magnitude <= _UNSCALED_RANGE[1] else magnitude
