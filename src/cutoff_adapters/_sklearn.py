"""Starts a fit in its role within scikit-learn: a run of its own, a fold of a search, or exempt from stopping."""

import copy
from collections.abc import Mapping
from typing import Any

from cutoff import Stalled
from cutoff.monitor import Adapter, FitContext
from cutoff_adapters._callers import Exemption, Fold, classify_sklearn_caller

_ANNOUNCED_CALLERS: set[str] = set()
_IGNORED_PARAMS = ("callback", "callbacks", "steps", "transformers", "transformer_list", "estimators")


def start_fit_in_role(adapter: Adapter, context: FitContext, **overrides: Any) -> None:
    match None if adapter.sweep is None else classify_sklearn_caller():
        case Exemption(caller):
            overrides |= _get_exempt_options(adapter)
            context = copy.replace(context, is_exempt=True)
            if caller is not None and adapter.verbose and caller not in _ANNOUNCED_CALLERS:
                _ANNOUNCED_CALLERS.add(caller)
                print(f"cutoff: fits inside {caller} do not compete, so none is stopped or recorded.", flush=True)
        case Fold() as fold:
            overrides |= _get_fold_options(adapter, fold) if adapter.repeat is None else {}
            captured = extract_params(fold.estimator.get_params())
            context = copy.replace(context, captured=captured, is_proxy=True, search=fold.search)
    adapter.start_fit(context, **overrides)


def _get_fold_options(adapter: Adapter, fold: Fold) -> dict[str, Any]:
    options = {"repeat": fold.label, "repeats": fold.repeats or adapter.repeats}
    if fold.candidate is None:
        return options
    candidate = {key: _describe_candidate_value(value) for key, value in fold.candidate.items()}
    # One name would make all candidates one configuration.
    return options | {"name": None, "params": dict(adapter.params or {}) | candidate}


def _get_exempt_options(adapter: Adapter) -> dict[str, Any]:
    """An exempt fit is monitored outside the sweep, only so that its best epoch is known."""
    factory = adapter.create_factory()
    sweep = factory.open_existing_sweep()
    metric = {} if sweep is None else {"mode": sweep.mode, "monitor": factory.options.monitor or sweep.monitor}
    return (
        dict.fromkeys(["sweep", "name", "repeat", "repeats", "strictness", "n_classes"]) | metric | {"rule": Stalled()}
    )


def extract_params(params: Mapping[Any, Any]) -> dict[str, Any]:
    """Return an estimator's parameters that are set, without its callbacks."""
    return {
        key: _describe_value(value)
        for key, value in params.items()
        if value is not None and str(key).rpartition("__")[2] not in _IGNORED_PARAMS
    }


def _describe_value(value: Any) -> Any:
    """A nested estimator is described by its class, because its parameters are listed beside it."""
    if _is_estimator(value):
        return type(value).__name__
    return extract_params(value) if isinstance(value, dict) else value


def _describe_candidate_value(value: Any) -> Any:
    """A search may try several estimators of one class, which only their parameters distinguish."""
    if _is_estimator(value):
        return {"class": type(value).__name__} | extract_params(value.get_params())
    return _describe_value(value)


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)
