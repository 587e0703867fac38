"""Validation of the string and dict parameters. Each error gives the constraint and the value received."""

from collections.abc import Collection
from typing import Any

from cutoff.errors import ParameterError


def validate_option(name: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    hint = f"use {' or '.join(map(repr, choices))}"
    if isinstance(value, type):
        raise ParameterError(
            f"{name} cannot be a custom class ({value.__name__}), as the kernels are compiled; {hint}."
        )
    raise ParameterError(f"{name}={value!r} is not supported; {hint}.")


def validate_keys(name: str, value: object, keys: Collection[str]) -> dict[str, Any]:
    """Return a copy of a dict whose keys are among `keys`. None gives an empty dict."""
    if value is None:
        return {}
    if not isinstance(value, dict) or not set(value) <= set(keys):
        allowed = f"a dict with keys among {', '.join(keys)}" if keys else "None"
        raise ParameterError(f"{name} must be {allowed}, got {value!r}.")
    return dict(value)
