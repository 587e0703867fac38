"""Values that a framework passes to no callback, read from the local variables of the active calls.

This is the only module that inspects stack frames, and it writes to none. It never raises: a call that cannot be
read is not recognised, and an unrecognised call never causes a cut.

| Value | If it is not recognised | Option that replaces it |
|---|---|---|
| XGBoost's and CatBoost's number of rounds | an error asks for it | `max_epochs` |
| hyperparameters that only `fit` or `train` received | they are not recorded | `params` |
| the validation data, and the other callbacks | no fingerprint, patience or constant rate is known | `task` |
| a variable whose lifetime is that of the fit | an exception shows when the next fit starts | |
| the execution of a KerasTuner trial | each is a run of its own | `repeat` |
| whether Keras will validate | the first epoch shows it | `monitor` |
| the length of a KerasTuner Hyperband | the length of the rung is used | `max_epochs` |
| the candidate and fold of a scikit-learn search | the fit is exempt from stopping | |
| sklvq's model and number of epochs | an error asks for them | `max_epochs`, `n_classes` |

scikit-learn's callback contexts are no alternative: they reach only estimators that accept its own callbacks.
"""

import inspect
import zlib
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from cutoff_adapters._introspection import has_class_named

# These scikit-learn modules call `fit` once on behalf of their caller.
_SINGLE_FIT_MODULES = (
    "sklearn.base",
    "sklearn.callback",
    "sklearn.compose._target",
    "sklearn.pipeline",
    "sklearn.utils",
)
_CROSS_VALIDATION_FUNCTIONS = ("cross_validate", "cross_val_score")


class Fold(NamedTuple):
    """One fit of a cross-validation. `candidate` holds the parameters that a search has set, and is None elsewhere."""

    estimator: Any
    candidate: Mapping[str, Any] | None
    label: int | str
    repeats: int | None
    search: str


class Exemption(NamedTuple):
    """A fit that competes with no other fit. `caller` is None for the refit of a search's winner."""

    caller: str | None


def _iterate_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _get_module_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def get_caller_locals(function_name: str, package: str = "") -> dict[str, Any]:
    """Return the local variables of the innermost active call to `function_name` in `package`, or an empty dict."""
    try:
        for frame in _iterate_frames():
            if frame.f_code.co_name == function_name and package in _get_module_name(frame).partition(".")[0]:
                return dict(frame.f_locals)
    except Exception:
        pass
    return {}


def classify_sklearn_caller() -> Fold | Exemption | None:
    """Return the role of the current fit in scikit-learn, or None if the user's code called it.

    Only the folds of a search and of `cross_validate` compete. Every other scikit-learn caller needs the complete
    result of each fit, as a learning curve, an ensemble, a feature selector and a halving search do.
    """
    try:
        return _classify_frames()
    except Exception:
        return Exemption("a caller that cutoff does not recognise")


def _classify_frames() -> Fold | Exemption | None:
    frames = [frame for frame in _iterate_frames() if _is_multi_fit_call(frame)]
    if not frames:
        return None
    innermost, *outer = frames
    if innermost.f_code.co_name != "_fit_and_score":
        is_refit = has_class_named(innermost.f_locals.get("self"), "BaseSearchCV")
        return Exemption(None if is_refit else _describe_call(innermost))

    arguments = dict(innermost.f_locals)
    if has_class_named(arguments["caller"], "BaseSuccessiveHalving"):
        return Exemption("a halving search")
    if arguments["split_progress"] is not None:
        label, repeats = arguments["split_progress"]
        search = str(arguments["callback_ctx"].root_uuid)  # Equal in all workers of one search.
        return Fold(arguments["estimator"], arguments["parameters"], label, repeats, search)

    for frame in outer:
        if frame.f_code.co_name not in _CROSS_VALIDATION_FUNCTIONS:
            return Exemption(_describe_call(frame))
    # A worker process has no outer frames. There, the arguments of `learning_curve` and `validation_curve` differ
    # from those of `cross_validate` only in that they always request training scores.
    if not outer and arguments["return_train_score"] and not arguments["return_estimator"]:
        return Exemption("a parallel cross-validation that computes training scores")
    # `cross_validate` does not number its folds, so a checksum of the test indices labels them.
    checksum = zlib.crc32(np.ascontiguousarray(arguments["test"]).tobytes())
    return Fold(arguments["estimator"], candidate=None, label=f"fold {checksum:08x}", repeats=None, search="")


def _is_multi_fit_call(frame: FrameType) -> bool:
    module_name = _get_module_name(frame)
    return module_name.startswith("sklearn.") and not module_name.startswith(_SINGLE_FIT_MODULES)


def _describe_call(frame: FrameType) -> str:
    return f"{_get_module_name(frame)}.{frame.f_code.co_qualname}"
