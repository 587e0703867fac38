"""The interface for custom solvers. The names, including this module's, are sklvq's."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike


class SolverBaseClass(ABC):
    """An estimator builds its `solver_type` as `solver_type(objective, **solver_params)`, and calls `solve` once."""

    def __init__(self, objective: Any) -> None:
        self.objective = objective

    @abstractmethod
    def solve(self, data: ArrayLike, labels: ArrayLike, model: Any) -> Any:
        """Train `model` in place. `labels` are indices into `model.classes_`."""


def _update_state(state_keys: Iterable[str], **values: Any) -> dict[str, Any]:
    """Return a callback's state, with None for each key without a value. sklvq's guide to solvers imports this."""
    return dict.fromkeys(state_keys) | values
