"""How the kernels are compiled.

numba keys its cache on the entry point's own file, so after editing any other file here, delete this directory's
__pycache__.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba import extending
from numpy.typing import DTypeLike, NDArray

type Floats = NDArray[Any]  # Of float32 or float64.
type Ints = NDArray[np.intp]

# numba's annotations do not describe how these are used from compiled code.
extension: Any = extending
types: Any = numba.types
intrinsic: Callable[[Any], Any] = extending.intrinsic
_njit: Any = numba.njit

# Of the fastmath flags, only fused multiply-adds: others would reorder sums or hide a divergence.
_OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy"}


def as_read_only(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Return an aligned, contiguous, read-only view, so that numba compiles one specialization for all callers."""
    view = np.ascontiguousarray(array, dtype).view()
    if not view.flags.aligned:
        view = view.copy()
    view.flags.writeable = False
    return view


def compile_entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    try:
        return cast(Function, _njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # No cache directory is writable.
        return cast(Function, _njit(nogil=True, **_OPTIONS)(function))


def compile_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, extension.register_jitable(**_OPTIONS)(function))


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `compile_function`, with forced inlining for functions whose call overhead is measurable."""
    return cast(Function, extension.register_jitable(forceinline=True, **_OPTIONS)(function))
