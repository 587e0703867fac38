"""BFGS, with SciPy's iterates at a fraction of its cost.

For n variables, SciPy's own method="BFGS" spends two products of n x n matrices on each iteration, which for a
model with matrices takes far longer than the cost and its gradient. The same update needs only n^2 operations.
This custom method for `minimize` therefore updates the inverse Hessian itself, and delegates the line search to SciPy.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas
from scipy.optimize import OptimizeResult, minimize

from cutoff.errors import ParameterError
from cutoff.lvq.kernels.jit import Floats
from cutoff.lvq.solvers.minimize import ScipyBaseSolver
from cutoff.lvq.validation import validate_keys

_MAX_VARIABLES = 15_000  # The inverse Hessian then takes 1.8 GB.
_OPTIONS = ("maxiter", "gtol", "norm", "xrtol", "disp", "eps")

# SciPy's constants in the Wolfe conditions.
_WOLFE_C1 = 1e-4
_WOLFE_C2 = 0.9


class BroydenFletcherGoldfarbShanno(ScipyBaseSolver):
    """BFGS. `options` may have SciPy's `maxiter`, `gtol`, `norm` and `xrtol`; `disp` and `eps` have no effect."""

    def __init__(self, objective: Any, **keywords: Any) -> None:
        validate_keys("solver_params", keywords, ("max_runs", "callback", "jac", "tol", "options"))
        validate_keys("options", keywords.get("options"), _OPTIONS)
        super().__init__(objective, method=_minimize_bfgs, **keywords)


class _Point(NamedTuple):
    x: Floats
    cost: float
    gradient: Floats


def _minimize_bfgs(
    fun: Callable[[Floats], float],
    x0: Floats,
    jac: Callable[[Floats], Floats],
    callback: Callable[[Floats], None],
    maxiter: int,
    tol: float = 1e-5,
    gtol: float | None = None,
    norm: float = math.inf,
    xrtol: float = 0.0,
    **_unused: object,
) -> OptimizeResult:
    if len(x0) > _MAX_VARIABLES:
        raise ParameterError(
            f"BFGS stores a matrix of {len(x0):,} x {len(x0):,} numbers for this model, and the limit is "
            f'{_MAX_VARIABLES:,} variables. Use solver_type="lbfgs".'
        )

    def evaluate_point(x: Floats) -> _Point:
        return _Point(x=x, cost=fun(x), gradient=jac(x))

    current = evaluate_point(x0)
    inverse_hessian = np.eye(len(x0), order="F")  # Only its upper triangle is kept up to date.
    direction = -current.gradient
    last_decrease = float(np.linalg.norm(current.gradient)) / 2  # Gives the first step a length of about 1.
    for _ in range(maxiter):
        if not np.linalg.norm(current.gradient, norm) > (tol if gtol is None else gtol):
            break
        accepted = _search_line(evaluate_point, current, direction, last_decrease)
        if accepted is None:
            break
        callback(accepted.x)
        step = accepted.x - current.x
        direction = _update_inverse(inverse_hessian, step, current.gradient, accepted.gradient, direction)
        last_decrease = current.cost - accepted.cost
        current = accepted
        if np.linalg.norm(step) <= xrtol * (xrtol + np.linalg.norm(current.x)):
            break
    return OptimizeResult(x=current.x, fun=current.cost)


def _update_inverse(inverse_hessian: Floats, step: Floats, before: Floats, after: Floats, direction: Floats) -> Floats:
    """Apply the BFGS update in place, from the gradients before and after `step`. Return the next direction."""
    gradient_change = after - before
    curvature = gradient_change @ step
    descent = blas.dsymv(-1.0, inverse_hessian, after)
    if not curvature > 0:
        return np.asarray(descent)
    predicted = direction - descent  # H gradient_change, since direction is -H before.
    update_vector = (0.5 * (1 + gradient_change @ predicted / curvature) * step - predicted) / curvature
    blas.dsyr2(1.0, step, update_vector, a=inverse_hessian, overwrite_a=True)
    return np.asarray(descent - step * (update_vector @ after) - update_vector * (step @ after))


def _search_line(
    evaluate_point: Callable[[Floats], _Point], current: _Point, direction: Floats, last_decrease: float
) -> _Point | None:
    """Return a point along `direction` that satisfies the Wolfe conditions, or None if the search fails."""
    slope = float(current.gradient @ direction)
    if not slope < 0:
        return None
    step_length = min(1.0, 2.02 * last_decrease / -slope) or 1.0  # Assumes the previous iteration's decrease.
    step = step_length * direction
    decrease = -step_length * slope
    trial = evaluate_point(current.x + step)
    has_sufficient_decrease = trial.cost <= current.cost - _WOLFE_C1 * decrease
    if has_sufficient_decrease and abs(trial.gradient @ step) <= _WOLFE_C2 * decrease:
        return trial

    # SciPy's line search is public only as one BFGS iteration. In these units, its first trial is `step`.
    trials = {0.0: current, 1.0: trial}

    def evaluate_step(t: Floats) -> tuple[float, list[float]]:
        if t[0] not in trials:
            trials[t[0]] = evaluate_point(current.x + t[0] * step)
        point = trials[t[0]]
        return (point.cost - current.cost) / decrease, [float(point.gradient @ step) / decrease if t[0] else -1.0]

    result = minimize(evaluate_step, [0.0], jac=True, method="BFGS", options={"maxiter": 1})
    return trials[result.x[0]] if result.nit else None
