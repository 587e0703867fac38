"""Argument checks. Each error gives the constraint and the value received."""

import math
from collections.abc import Collection
from numbers import Real

from cutoff.errors import ParameterError


def validate_number(
    name: str,
    value: object,
    *,
    above: float = -math.inf,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    below: float = math.inf,
) -> float:
    """Return `value` as a float if it is a finite number within the given bounds."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if above < number < below and minimum <= number <= maximum:
        return number
    bounds = {"above": above, "at least": minimum, "at most": maximum, "below": below}
    constraint = " and".join(f" {relation} {bound:g}" for relation, bound in bounds.items() if math.isfinite(bound))
    raise ParameterError(f"{name} must be a finite number{constraint}, got {value!r}.", name)


def validate_integer(name: str, value: object, *, minimum: int, maximum: float = math.inf) -> int:
    """Return `value` as an int if it is a whole number within the given bounds."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or float(value) % 1
        or not minimum <= float(value) <= maximum
    ):
        bounds = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise ParameterError(f"{name} must be a whole number {bounds}, got {value!r}.", name)
    return int(float(value))


def validate_choice[Choice: str](name: str, value: object, choices: Collection[Choice]) -> Choice:
    """Return the element of `choices` that equals `value`."""
    for choice in choices:
        if choice == value:
            return choice
    expected = " or ".join(f'"{choice}"' for choice in choices)
    raise ParameterError(f"{name} must be {expected}, got {value!r}.", name)
