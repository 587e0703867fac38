"""A fitted model: its variables with sklvq's accessors for solvers, its predictions and its pickled state."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from cutoff.errors import ParameterError
from cutoff.lvq import calibration
from cutoff.lvq.dataset import Dataset, cast_to_safe_precision, is_valid_array
from cutoff.lvq.kernels.engine import Engine, rank_classes
from cutoff.lvq.kernels.jit import Floats, Ints
from cutoff.lvq.kernels.layout import Parameters
from cutoff.lvq.kernels.unpadded import normalize_rows
from cutoff.migrations.lvq import FORMAT_VERSION, migrate_estimator_state

# The keys are part of the pickle format. The attributes that they are loaded into are not.
_FITTED_STATE_ATTRIBUTES = {
    "variables": "_variables",
    "prototype_value_count": "_n_prototype_values",
    "matrices_shape": "_matrices_shape",
    "matrix_indices": "_matrix_indices",
    "is_euclidean": "_is_euclidean",
    "unit_norm": "_unit_norm",
    "inverse_temperatures": "_inverse_temperatures",
    "eigendecomposition": "_eigendecomposition",
    "output_feature_count": "_n_features_out",
}


class LVQBaseClass(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The base of GLVQ, GMLVQ and LGMLVQ.

    The variables are one flat array: the prototypes, then the matrices. `prototypes_`, `omega_` and the results of
    the `get_` methods are views of it, and the `set_` methods write into it. A `var_buffer` is any array with that
    layout, such as a gradient.
    """

    force_all_finite: bool | str
    classes_: NDArray[Any]
    class_weight_: Floats | None
    prototypes_labels_: Ints
    regularization_: float

    _variables: Floats
    _n_prototype_values: int
    _matrices_shape: tuple[int, int, int]
    _matrix_indices: Ints  # The index of each prototype's matrix.
    _is_euclidean: bool
    _unit_norm: bool
    _inverse_temperatures: Floats | None  # None in an uncalibrated model.
    _calibration_set: Dataset  # Exists only during a fit, for callbacks that call `predict_proba`.

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        labels = self._predict_labels(self._validate_input(X))
        return np.asarray(self.classes_[labels])

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each class's margin to the nearest other class; with two classes, only that of the second."""
        margins = self._map_distances(self._validate_input(X), lambda distances: rank_classes(distances)[1].T)
        return margins[:, 1] if len(self.classes_) == 2 else margins

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return calibrated, scale-invariant probabilities. The predicted class has the highest."""
        data = self._validate_input(X)
        rates = self._fit_calibration() if hasattr(self, "_calibration_set") else self._inverse_temperatures
        is_squared = not self._is_euclidean
        return self._map_distances(data, lambda table: calibration.compute_probabilities(table, is_squared, rates))

    def get_variables(self) -> Floats:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._variables

    def set_variables(self, new_variables: ArrayLike) -> None:
        """Copy an array shaped like `get_variables()`, and normalize the matrices if the model requires it."""
        assign_array("variables", self._get_writable_variables(), new_variables)
        if self._unit_norm:
            scale_to_unit_norm(self._to_matrices(self._variables))

    def get_prototypes(self) -> Floats:
        return self.to_prototypes_view(self.get_variables())

    def set_prototypes(self, new_prototypes: ArrayLike) -> None:
        assign_array("prototypes", self.to_prototypes_view(self._get_writable_variables()), new_prototypes)

    prototypes_ = property(get_prototypes, set_prototypes)

    def get_model_params(self) -> Any:
        """Return the prototypes or, in a model with matrices, the pair (prototypes, omega)."""
        return self.to_model_params_view(self.get_variables())

    def set_model_params(self, new_model_params: Any) -> None:
        self.set_prototypes(new_model_params)

    def to_prototypes_view(self, var_buffer: Floats) -> Floats:
        return var_buffer[: self._n_prototype_values].reshape(-1, self._matrices_shape[-1])

    def to_model_params_view(self, var_buffer: Floats) -> Any:
        return self.to_prototypes_view(var_buffer)

    def normalize_variables(self, var_buffer: Floats) -> None:
        """Scale each nonzero prototype and matrix in `var_buffer` to unit norm, in place."""
        contiguous = np.ascontiguousarray(var_buffer)
        scale_to_unit_norm(self.to_prototypes_view(contiguous))
        scale_to_unit_norm(self._to_matrices(contiguous))
        var_buffer[:] = contiguous

    def mul_step_size(self, step_size: ArrayLike, gradient: Floats) -> None:
        """Multiply `gradient` in place by a number, or by a pair (prototypes, matrices)."""
        steps = np.ravel(step_size)
        gradient[: self._n_prototype_values] *= steps[0]
        gradient[self._n_prototype_values :] *= steps[-1]

    def add_partial_gradient(self, gradient: Floats, partial_gradient: Floats, i_prototype: int) -> None:
        """Add one prototype's gradient, followed by its matrix's if it has one, to `gradient`."""
        n_matrices, rank, n_features = self._matrices_shape
        self.to_prototypes_view(gradient)[i_prototype] += partial_gradient[:n_features]
        if n_matrices:
            matrix = self._to_matrices(gradient)[self._matrix_indices[i_prototype]]
            matrix += partial_gradient[n_features:].reshape(rank, n_features)

    def get_kernel_parameters(self) -> Parameters:
        """Return the model as input for the kernels. The arrays are views of the variables."""
        return Parameters(
            prototypes=self.get_prototypes(),
            matrices=self._to_matrices(self._variables),
            classes=self.prototypes_labels_,
            matrix_indices=self._matrix_indices,
            is_euclidean=self._is_euclidean,
            unit_norm=self._unit_norm,
        )

    def has_missing_values(self, data: Floats) -> bool:
        """Return True if the model allows NaN and `data` contains one."""
        return self._allows_nan and math.isnan(np.vdot(data, data))

    def _to_matrices(self, var_buffer: Floats) -> Floats:
        return var_buffer[self._n_prototype_values :].reshape(self._matrices_shape)

    def _get_writable_variables(self) -> Floats:
        if not self.get_variables().flags.writeable:  # As after joblib.load with mmap_mode="r".
            self._variables = np.array(self._variables)
        return self._variables

    @property
    def _allows_nan(self) -> bool:
        return self.force_all_finite in (False, "allow-nan")

    def _get_validation_options(self) -> dict[str, Any]:
        if self.force_all_finite not in (True, False, "allow-nan"):
            raise ParameterError(f"force_all_finite must be True or 'allow-nan', got {self.force_all_finite!r}.")
        ensure_all_finite = "allow-nan" if self._allows_nan else True
        return {"dtype": [np.float64, np.float32], "order": "C", "ensure_all_finite": ensure_all_finite}

    def _validate_input(self, X: Any) -> Floats:
        """Return the rows of `X`, in float32 only if both they and the model are float32."""
        dtype = self.get_variables().dtype
        if not is_valid_array(X) or X.shape[1] != self.n_features_in_ or hasattr(self, "feature_names_in_"):
            X = validate_data(self, X, reset=False, **self._get_validation_options())
        return cast_to_safe_precision(np.asarray(X)) if dtype == np.float32 else np.asarray(X, np.float64)

    def _map_distances(self, data: Floats, transform: Callable[[Floats], NDArray[Any]]) -> NDArray[Any]:
        return Engine(self.get_kernel_parameters(), data, self.has_missing_values(data)).map_distances(transform)

    def _predict_labels(self, data: Floats) -> Ints:
        return self._map_distances(data, lambda distances: rank_classes(distances)[0])

    def _fit_calibration(self) -> Floats:
        data, labels, weights = self._calibration_set
        distances = np.ascontiguousarray(self._map_distances(data, np.transpose).T)
        return calibration.fit_inverse_temperatures(distances, not self._is_euclidean, labels, weights)

    def __getstate__(self) -> dict[str, Any]:
        """Return versioned plain data. During a fit, the state is calibrated and excludes the training rows."""
        state = dict(super().__getstate__())
        if state.pop("_calibration_set", None) is not None:
            state["_inverse_temperatures"] = self._fit_calibration()
        if "random_state_" in state and self.random_state_ is not self.random_state:  # Not the user's generator.
            state["random_state_"] = self.random_state_.get_state(legacy=False)
        fitted_state = {key: state.pop(name) for key, name in _FITTED_STATE_ATTRIBUTES.items() if name in state}
        return state | {"format_version": FORMAT_VERSION, "fitted_state": fitted_state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(migrate_estimator_state(state))
        del state["format_version"]
        state |= {_FITTED_STATE_ATTRIBUTES[key]: value for key, value in state.pop("fitted_state").items()}
        if isinstance(generator_state := state.get("random_state_"), dict):
            state["random_state_"] = RandomState(getattr(np.random, generator_state["bit_generator"])(0))
            state["random_state_"].set_state(generator_state)
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_variables")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allows_nan
        return tags


def assign_array(name: str, target: Floats, values: Any) -> None:
    if np.shape(values) != target.shape:
        raise ParameterError(f"Expected {name} of shape {target.shape}, got {np.shape(values)}.")
    target[...] = values


def scale_to_unit_norm(stack: Floats) -> None:
    """Divide each entry along the first axis of a C-ordered array by its norm, in place."""
    if stack.size:
        # The tolerance makes normalization idempotent, so that saved variables are restored bit for bit.
        normalize_rows(stack.reshape(len(stack), -1), 1e-13 if stack.dtype == np.float64 else 1e-6)
