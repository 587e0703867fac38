"""The cost function of LVQ, under the module name that sklvq uses."""

from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import ArrayLike

from cutoff.lvq.base import LVQBaseClass
from cutoff.lvq.dataset import create_dataset
from cutoff.lvq.kernels.cost import ACTIVATIONS
from cutoff.lvq.kernels.jit import Floats
from cutoff.lvq.problem import CompiledProblem
from cutoff.lvq.validation import validate_keys, validate_option
from cutoff.validation import validate_number


class ObjectiveBaseClass(ABC):
    """The function that a solver minimizes. Labels are indices into `model.classes_`."""

    @abstractmethod
    def __call__(self, model: Any, data: ArrayLike, labels: ArrayLike) -> float:
        """Return the cost, summed over the samples."""

    @abstractmethod
    def gradient(self, model: Any, data: ArrayLike, labels: ArrayLike) -> Floats:
        """Return the cost's gradient, in the layout of `model.get_variables()`."""


class GeneralizedLearningObjective(ObjectiveBaseClass):
    """E = sum_i s_i f(mu_i), with mu_i = (d_J - d_K) / (d_J + d_K) (Sato and Yamada, 1996).

    d_J is the distance from sample i to the nearest prototype of its class and d_K to the nearest of any
    other. With g = 1 / (1 + exp(-beta mu)), f is mu ("identity"), g ("sigmoid"), log(1 + exp(beta mu))
    ("soft-plus") or mu g ("swish"). The weight s_i is the sample weight times the model's class weight.
    A model with `relevance_regularization` adds its penalty to each f.
    """

    def __init__(
        self,
        activation_type: str = "sigmoid",
        activation_params: dict[str, Any] | None = None,
        discriminant_type: str = "relative-distance",
        discriminant_params: None = None,
    ) -> None:
        name = "soft-plus" if activation_type == "soft+" else activation_type
        self.activation = validate_option("activation_type", name, ACTIVATIONS)
        options = validate_keys("activation_params", activation_params, ["beta"])
        self.beta = validate_number("beta", options.get("beta", 1), above=0)
        validate_option("discriminant_type", discriminant_type, ["relative-distance"])
        validate_keys("discriminant_params", discriminant_params, [])

    @property
    def typical_slope(self) -> float:
        """Approximately f' at a decision boundary, where the gradient is largest."""
        return {"identity": 1.0, "sigmoid": self.beta / 4, "soft-plus": self.beta / 2, "swish": 1.0}[self.activation]

    def __call__(
        self, model: LVQBaseClass, data: ArrayLike, labels: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        return CompiledProblem(self, model, create_dataset(data, labels, sample_weight)).compute_score().cost

    def gradient(
        self, model: LVQBaseClass, data: ArrayLike, labels: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Floats:
        return CompiledProblem(self, model, create_dataset(data, labels, sample_weight)).compute_cost_and_gradient()[1]
