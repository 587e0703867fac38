"""Makes sklvq 0.1.2 run on current scikit-learn and numpy, with unchanged results. For tests and benchmarks."""

from functools import cache

import numpy as np
from sklearn.utils.validation import check_array, validate_data


def _translate_finite_keyword(function):
    def call_function(*args, force_all_finite=True, **kwargs):
        return function(*args, ensure_all_finite=force_all_finite, **kwargs)

    return call_function


@cache
def patch_sklvq():
    """Apply the patches, once, and return the sklvq module."""
    import sklvq
    from sklvq.models import _base

    _base.LVQBaseClass._validate_data = _translate_finite_keyword(validate_data)
    _base.check_array = _translate_finite_keyword(check_array)
    del sklvq.LGMLVQ._more_tags
    np.int = int
    return sklvq
