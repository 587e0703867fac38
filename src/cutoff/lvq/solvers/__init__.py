"""The solvers, and their construction from an estimator's `solver_type` and `solver_params`."""

import inspect
from typing import Any

from cutoff.errors import ParameterError
from cutoff.lvq.solvers._base import SolverBaseClass
from cutoff.lvq.solvers.dense_bfgs import BroydenFletcherGoldfarbShanno
from cutoff.lvq.solvers.first_order import AdaptiveMomentEstimation, SteepestGradientDescent, WaypointGradientDescent
from cutoff.lvq.solvers.loop import DivergenceError
from cutoff.lvq.solvers.minimize import LimitedMemoryBfgs, ScipyBaseSolver
from cutoff.lvq.validation import validate_keys, validate_option
from cutoff.validation import validate_integer

__all__ = [
    "AdaptiveMomentEstimation",
    "BroydenFletcherGoldfarbShanno",
    "DivergenceError",
    "LimitedMemoryBfgs",
    "ScipyBaseSolver",
    "SolverBaseClass",
    "SteepestGradientDescent",
    "WaypointGradientDescent",
]

_SOLVER_CLASSES: dict[str, type] = {
    "steepest-gradient-descent": SteepestGradientDescent,
    "sgd": SteepestGradientDescent,
    "bgd": SteepestGradientDescent,
    "waypoint-gradient-descent": WaypointGradientDescent,
    "wgd": WaypointGradientDescent,
    "adaptive-moment-estimation": AdaptiveMomentEstimation,
    "adam": AdaptiveMomentEstimation,
    "broyden-fletcher-goldfarb-shanno": BroydenFletcherGoldfarbShanno,
    "bfgs": BroydenFletcherGoldfarbShanno,
    "limited-memory-bfgs": LimitedMemoryBfgs,
    "lbfgs": LimitedMemoryBfgs,
}

# The SciPy solvers validate their own keywords.
_PARAMETER_NAMES = {
    solver_class: list(inspect.signature(solver_class).parameters)[1:]
    for solver_class in (SteepestGradientDescent, WaypointGradientDescent, AdaptiveMomentEstimation)
}


def create_solver(solver_type: str | type, solver_params: object, max_iter: int | None, objective: Any) -> Any:
    if not isinstance(solver_type, type):
        solver_type = _SOLVER_CLASSES[validate_option("solver_type", solver_type, _SOLVER_CLASSES)]
    if not hasattr(solver_type, "solve"):
        raise ParameterError(f"solver_type={solver_type.__name__} needs a method solve(data, labels, model).")
    if not isinstance(solver_params, dict | None):
        raise ParameterError(f"solver_params must be a dict or None, got {solver_params!r}.")
    options = dict(solver_params or {})
    if max_iter is not None:
        if options.get("max_runs", max_iter) != max_iter:
            raise ParameterError(
                f"max_iter={max_iter} and max_runs={options['max_runs']} set the same limit: pass one."
            )
        options["max_runs"] = validate_integer("max_iter", max_iter, minimum=1)
    if solver_type in _PARAMETER_NAMES:
        validate_keys("solver_params", options, _PARAMETER_NAMES[solver_type])
    if solver_type in _SOLVER_CLASSES.values() and options.get("step_size") is None:
        options.pop("step_size", None)
    return solver_type(objective, **options)


def uses_automatic_steps(solver: object, solver_params: dict[str, Any] | None) -> bool:
    """Return True for a built-in solver without `step_size`. A custom class keeps its own defaults."""
    return type(solver) in _SOLVER_CLASSES.values() and (solver_params or {}).get("step_size") is None


def validate_solve_keyword(solver: Any, keyword: str) -> None:
    """Raise ValueError if `solver.solve` does not accept `keyword`, so that no feature is silently ignored."""
    parameters = inspect.signature(solver.solve).parameters
    if keyword not in parameters and not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        feature = "validation data" if keyword == "validate" else keyword
        raise ParameterError(
            f"{type(solver).__name__}.solve takes no `{keyword}`, so it cannot be used with {feature}. "
            "Add that keyword to it, or use a built-in solver."
        )
