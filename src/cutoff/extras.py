"""The one message for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


@contextmanager
def require_extra(extra: str, also: str = "") -> Iterator[None]:
    """Wrap the imports that an extra provides, so that a missing one names what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'{error.name} is not installed: pip install "cutoff-act[{extra}]"{also}'
        raise MissingExtraError(message, name=error.name) from None
