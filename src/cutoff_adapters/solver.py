"""A `callback(state) -> bool` for the solvers of `cutoff.lvq` and sklvq."""

import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cutoff.errors import MetricError
from cutoff.metric import select_default_metric
from cutoff.monitor import AdapterType, Fingerprint, FitContext, define_adapter
from cutoff_adapters._callers import get_caller_locals
from cutoff_adapters._datasets import fingerprint_arrays
from cutoff_adapters._sklearn import extract_params, start_fit_in_role

__all__ = ["CutoffCallback", "ValidationAccuracy"]

type SolverState = Mapping[str, Any]

_CONSTANT_RATE_SOLVERS = ("adam", "adaptive-moment-estimation")


@define_adapter
class CutoffCallback(AdapterType):
    """Stop a fit that is doomed or has diverged: `solver_params={"callback": CutoffCallback()}`.

    `monitor` is a key of the solver's state, or a function of the state. By default it is the first of
    "val_accuracy", "accuracy" and "fun" that the state has. The other options are those of `cutoff.Watcher`.
    """

    monitor: str | Callable[[SolverState], float | None] | None = field(default=None, kw_only=False)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        self.initialize_adapter(can_get_mode=False)

    def resolve_options(self) -> dict[str, Any]:
        if callable(self.monitor):
            return {"monitor": getattr(self.monitor, "__name__", type(self.monitor).__name__)}
        return {}

    def __call__(self, state: SolverState) -> bool:
        if not isinstance(state, Mapping):
            raise TypeError(
                "This solver passes no state and cannot be stopped (sklvq's BFGS and L-BFGS): "
                "use the same solver of cutoff.lvq."
            )
        is_initial = isinstance(state["nit"], str)
        if is_initial or self.watched is None or state["nit"] <= self.training.epoch:
            self._start_solver(state)
        if is_initial:
            return self.stopped
        metrics = {self.watched or "": self.monitor(state)} if callable(self.monitor) else state
        if self.watched == "accuracy" and "accuracy" not in metrics and _is_inside_sklvq():
            metrics = {"accuracy": _compute_training_accuracy()}
        self.training.observe_metrics(state["nit"], metrics, diverged=not math.isfinite(state.get("fun", 0)))
        if self.stopped or state["nit"] == self.training.context.horizon or state.get("converged"):
            self.training.end_fit()
        return self.stopped

    def _start_solver(self, state: SolverState) -> None:
        # sklvq leaves the model and the number of epochs out of its state.
        arguments = {} if "model" in state else get_caller_locals("solve")
        model = state.get("model", arguments.get("model"))
        classes = getattr(model, "classes_", None)
        class_count = state.get("n_classes", None if classes is None else len(classes))
        fit_arguments = get_caller_locals("_run_solver", "cutoff")
        context = FitContext(
            horizon=state.get("max_runs", getattr(arguments.get("self"), "max_runs", None)),
            start_epoch=0,
            captured=_get_hyperparameters(model),
            get_fingerprint=partial(_compute_fingerprint, self.monitor, fit_arguments.get("validation")),
            has_constant_rate=getattr(model, "solver_type", None) in _CONSTANT_RATE_SOLVERS,
            has_finished=partial(_has_finished, weakref.ref(model)) if fit_arguments else None,
            is_blocking=model is not None,
            count_classes=lambda metric: class_count,
        )
        start_fit_in_role(self, context)
        self.training.abandon_when_freed(fit_arguments.get("solver"))
        accuracies = [name for name in ("val_accuracy", "accuracy") if name in state]
        if self.sweep is not None and _is_inside_sklvq():
            accuracies.append("accuracy")
        self.training.metric = self.watched or select_default_metric([*accuracies[:1], "fun"], self.training.mode)


@dataclass(frozen=True, eq=False, repr=False)
class ValidationAccuracy:
    """A `monitor` for sklvq: the accuracy on held-out data of the model that is being fitted.

    It holds no model, so it survives `sklearn.clone`. `X` must be preprocessed as the training data is.
    """

    X: Any
    y: Any

    __name__ = "val_accuracy"

    def __call__(self, state: SolverState) -> float:
        model = state["model"] if "model" in state else get_caller_locals("solve").get("model")
        if model is None:
            raise MetricError("ValidationAccuracy works inside a solver's solve(): elsewhere, monitor a function.")
        return float(model.score(self.X, self.y))


def _has_finished(model_ref: weakref.ref[Any]) -> bool:
    """A fit of `cutoff.lvq` sets `n_iter_` when it returns, also if another callback has stopped it."""
    return getattr(model_ref(), "n_iter_", None) is not None


def _is_inside_sklvq() -> bool:
    return get_caller_locals("solve", "sklvq").keys() >= {"model", "data", "labels"}


def _compute_training_accuracy() -> float:
    """sklvq reports only its summed cost, which does not compare across models or data sizes."""
    arguments = get_caller_locals("solve", "sklvq")
    model = arguments["model"]
    return float(model.score(arguments["data"], model.classes_[arguments["labels"]]))


def _compute_fingerprint(monitor: Any, validation: Any, metric: str) -> Fingerprint | None:
    if isinstance(monitor, ValidationAccuracy):
        return fingerprint_arrays(monitor.X, monitor.y)
    if metric == "val_accuracy" and validation is not None:
        return fingerprint_arrays(validation.data, validation.labels)
    return None


def _get_hyperparameters(model: Any) -> dict[str, Any]:
    if not hasattr(model, "get_params"):
        return {}
    params = extract_params(model.get_params(deep=False))
    solver_params: dict[str, Any] = params.pop("solver_params", {})
    return {"model": type(model).__name__} | params | solver_params
