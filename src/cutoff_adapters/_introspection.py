"""Helpers that read a user's model and callbacks. What cannot be read is unknown, and never fails a fit."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from cutoff.errors import warn_user

# These built-in callbacks and optimizers change the learning rate, or run code that may.
_RATE_CLASS_NAMES = {
    "Adafactor",
    "BaseFinetuning",
    "LambdaCallback",
    "LearningRateScheduler",
    "ReduceLROnPlateau",
    "StochasticWeightAveraging",
    "_ResetParameterCallback",
}


def return_on_error[**Arguments, Result](
    create_default: Callable[[], Any],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Make a function return `create_default()` if it raises, as the objects that users define can."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def call_guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            try:
                return function(*args, **kwargs)
            except Exception:
                default: Result = create_default()
                return default

        return call_guarded

    return decorate


def warn_not_restored(best_epoch: float | None, cause: str) -> None:
    warn_user(f"The best epoch, {best_epoch:g}, {cause}: its weights are not restored.")


def has_class_named(instance: Any, *class_names: str) -> bool:
    """Tell whether `instance` is of one of these classes, without importing the package that defines it."""
    return any(base.__name__ in class_names for base in type(instance).__mro__)


def is_rate_neutral(components: Iterable[Any], *packages: str) -> bool:
    """Tell whether these callbacks and optimizers are known to keep the learning rate: only those of `packages` are."""
    known_packages = {*packages, "cutoff_adapters"}
    return all(
        type(component).__module__.partition(".")[0] in known_packages
        and not has_class_named(component, *_RATE_CLASS_NAMES)
        for component in components
    )
