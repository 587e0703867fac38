"""Inference: which fits have raised. Most frameworks do not tell their callbacks of an exception.

Evidence: a fit is still open when a local variable of the framework's call is freed, or, if it blocks its thread,
when that thread starts another fit in the same sweep.
Effect: the open fit is closed as aborted, so it sets no threshold.
"""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cutoff.sweep import Sweep

_THREAD_STATE = threading.local()


def replace_blocking_fits[Fit](fit: Fit, sweep: Sweep) -> list[Fit]:
    """Register `fit` as this thread's fit in `sweep`, and return those that it replaces."""
    fits: weakref.WeakKeyDictionary[Any, object] = vars(_THREAD_STATE).setdefault("fits", weakref.WeakKeyDictionary())
    key = os.getpid(), sweep.folder or sweep  # The fits that a fork inherits belong to the parent.
    replaced = [other for other, other_key in fits.items() if other_key == key]
    for other in replaced:
        del fits[other]
    fits[fit] = key
    return replaced


def call_when_freed(local_variable: object, method: Callable[[], None]) -> None:
    """Call a bound `method` once `local_variable` is freed in this process. Neither of them is kept alive."""
    method_ref = weakref.WeakMethod(method)
    pid = os.getpid()

    def call_method() -> None:
        if os.getpid() == pid and (live_method := method_ref()) is not None:
            live_method()

    with suppress(TypeError):  # The variable was not found, or its type has no weak references.
        weakref.finalize(local_variable, call_method)
