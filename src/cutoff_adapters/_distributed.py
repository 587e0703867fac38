"""What the adapters for distributed training share."""

from collections.abc import Callable
from typing import Any

from cutoff.monitor import Adapter


def run_on_rank_zero(
    adapter: Adapter, is_zero: bool, broadcast: Callable[[Any], Any], action: Callable[[], Any]
) -> Any:
    """Run `action` on rank 0 only, and give every rank its result or its error, and the decision.

    A rank that stopped or raised alone would leave the others blocked. Every rank must make this call.
    """
    result = None
    error = None
    if is_zero:
        try:
            result = action()
        except Exception as raised:
            error = raised
    message = None if error is None else f"{type(error).__name__}: {error}"
    result, adapter.training.decision, message = broadcast((result, adapter.decision, message))
    if message is not None:
        raise error or RuntimeError(f"cutoff failed on rank 0. {message}")
    return result
