"""The estimators, under the module name that sklvq uses: their parameters and their `fit`."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from cutoff.errors import ParameterError
from cutoff.lvq import dataset, initialization
from cutoff.lvq.base import LVQBaseClass, assign_array, scale_to_unit_norm
from cutoff.lvq.calibration import select_calibration_set
from cutoff.lvq.dataset import Dataset
from cutoff.lvq.kernels.jit import Floats, Ints
from cutoff.lvq.objectives import GeneralizedLearningObjective
from cutoff.lvq.solvers import create_solver, uses_automatic_steps, validate_solve_keyword
from cutoff.lvq.solvers.loop import DivergenceError, FitRecord
from cutoff.lvq.validation import validate_keys, validate_option
from cutoff.validation import validate_number

__all__ = ["GLVQ", "GMLVQ", "LGMLVQ", "LVQBaseClass"]


class GLVQ(LVQBaseClass):
    """Generalized learning vector quantization: a sample takes the class of its nearest prototype.

    Parameters
    ----------
    distance_type : "squared-euclidean" or "euclidean"
    activation_type : "identity", "sigmoid", "soft-plus" or "swish"
    activation_params : {"beta": steepness}, 1 by default
    solver_type : "steepest-gradient-descent", "waypoint-gradient-descent", "adam", "bfgs", "lbfgs", or a class
    solver_params : a dict for the solver's class. Without step_size, steps are chosen from the data.
    prototype_init : "class-conditional-mean" or an array (n_prototypes, n_features), in class order
    prototype_n_per_class : an int, or one per class
    random_state : seeds the initial noise, the shuffling and the validation split
    force_all_finite : True, or "allow-nan" to exclude missing coordinates from every distance
    validation_fraction : the fraction of each class to hold out when `fit` gets no X_val
    restore_best : restore the best epoch's parameters, by validation accuracy if any and then by cost
    class_weight : None, "balanced", or a dict from label to weight
    max_iter : scikit-learn's name for solver_params["max_runs"]
    distance_params, discriminant_type, discriminant_params : as in sklvq, which supports one value for each

    Attributes
    ----------
    classes_, prototypes_, prototypes_labels_ (indices into classes_), class_weight_, feature_importances_
    n_iter_, step_size_ : the epochs run, and the first epoch's step
    cost_history_ : per epoch, the solver's running cost: in steepest descent and Adam, the sum of each batch's
        cost before its update, and otherwise the cost at the epoch's end
    validation_scores_ : per epoch, the validation accuracy after it
    best_iter_ : the best epoch, or None without a callback, validation data or restore_best
    """

    _DISTANCE_TYPES: ClassVar[tuple[str, ...]] = ("squared-euclidean", "euclidean")

    def __init__(
        self,
        distance_type: str = "squared-euclidean",
        distance_params: None = None,
        activation_type: str = "sigmoid",
        activation_params: dict[str, Any] | None = None,
        discriminant_type: str = "relative-distance",
        discriminant_params: None = None,
        solver_type: str | type = "steepest-gradient-descent",
        solver_params: dict[str, Any] | None = None,
        prototype_init: str | ArrayLike = "class-conditional-mean",
        prototype_n_per_class: ArrayLike = 1,
        random_state: int | np.random.RandomState | None = None,
        force_all_finite: bool | str = True,
        validation_fraction: float | None = None,
        restore_best: bool = False,
        class_weight: str | dict[Any, float] | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.distance_type = distance_type
        self.distance_params = distance_params
        self.activation_type = activation_type
        self.activation_params = activation_params
        self.discriminant_type = discriminant_type
        self.discriminant_params = discriminant_params
        self.solver_type = solver_type
        self.solver_params = solver_params
        self.prototype_init = prototype_init
        self.prototype_n_per_class = prototype_n_per_class
        self.random_state = random_state
        self.force_all_finite = force_all_finite
        self.validation_fraction = validation_fraction
        self.restore_best = restore_best
        self.class_weight = class_weight
        self.max_iter = max_iter

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train from scratch. Validation data provides `val_accuracy` to the callback and to `restore_best`."""
        validate_option("distance_type", self.distance_type, self._DISTANCE_TYPES)
        validate_keys("distance_params", self.distance_params, [])
        solver = create_solver(self.solver_type, self.solver_params, self.max_iter, self._objective)
        if (X_val is None) != (y_val is None):
            raise ParameterError("Pass both X_val and y_val, or neither.")
        try:
            self.random_state_ = check_random_state(self.random_state)
            training, validation = self._split_dataset(self._create_dataset(X, y, sample_weight), X_val, y_val)
            self._initialize_variables(solver, training)
            self._run_solver(solver, training, validation)
        except BaseException:
            self.__dict__.pop("_variables", None)  # An incomplete fit leaves the estimator unfitted.
            raise
        finally:
            self.__dict__.pop("_calibration_set", None)
        return self

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's fraction of the squared distances between prototypes of different classes."""
        prototypes = self.get_prototypes()
        squares = np.zeros(prototypes.shape[1])
        for prototype, label in zip(prototypes, self.prototypes_labels_, strict=True):
            squares += np.square(prototypes[self.prototypes_labels_ != label] - prototype).sum(axis=0)
        return squares / squares.sum() if squares.any() else np.full(len(squares), 1 / len(squares))

    @property
    def _objective(self) -> GeneralizedLearningObjective:
        return GeneralizedLearningObjective(
            self.activation_type, self.activation_params, self.discriminant_type, self.discriminant_params
        )

    def _create_dataset(self, X: Any, y: Any, sample_weight: ArrayLike | None) -> Dataset:
        """Validate the arguments, drop samples of weight zero, and set `classes_` and `class_weight_`."""
        options = self._get_validation_options()
        if dataset.is_valid_array(X) and type(y) is np.ndarray and y.shape == (len(X),) and y.dtype.kind in "iu":
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
        else:
            X, y = validate_data(self, X, y, **options)
            check_classification_targets(y)
        samples = dataset.create_dataset(X, y, sample_weight)
        if samples.weights is not None and not samples.weights.all():
            if not samples.weights.any():
                raise ParameterError("sample_weight is zero for all samples: at least one weight must be non-zero.")
            samples = samples.select_rows(samples.weights > 0)
        self.classes_, labels = np.unique(samples.labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ParameterError(f"{type(self).__name__} needs at least two classes, but y has only one class.")
        samples = Dataset(dataset.cast_to_safe_precision(samples.data), labels, samples.weights)
        self.class_weight_ = dataset.compute_class_weights(self.class_weight, self.classes_, samples)
        return samples

    def _split_dataset(self, samples: Dataset, X_val: Any, y_val: Any) -> tuple[Dataset, Dataset | None]:
        """Return the training set and the validation set."""
        if X_val is not None:
            data, targets = validate_data(self, X_val, y_val, reset=False, **self._get_validation_options())
            data = dataset.cast_to_safe_precision(data.astype(np.result_type(data, samples.data), copy=False))
            return samples, Dataset(data, dataset.encode_labels(targets, self.classes_), weights=None)
        if self.validation_fraction is not None:
            mask = dataset.draw_validation_mask(samples.labels, self.validation_fraction, self.random_state_)
            return samples.select_rows(~mask), samples.select_rows(mask)
        return samples, None

    def _initialize_variables(self, solver: Any, training: Dataset) -> None:
        """Random numbers are drawn in sklvq's order: the prototypes' noise, then the matrices."""
        self.prototypes_labels_ = initialization.create_prototype_labels(self.prototype_n_per_class, len(self.classes_))
        noise = self.random_state_.uniform(-1, 1, (len(self.prototypes_labels_), self.n_features_in_))
        matrices = self._initialize_metric()
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):  # The solver reports overflow.
            means = initialization.compute_class_means(training)
            if uses_automatic_steps(solver, self.solver_params):
                weighted = training.apply_class_weights(self.class_weight_)
                scale = initialization.estimate_scale(weighted, means, matrices, solver.objective.typical_slope)
                noise *= solver.choose_steps(scale)
        prototypes = initialization.create_prototypes(self.prototype_init, means[self.prototypes_labels_], noise)
        self.step_size_ = getattr(solver, "step_size", None)
        self._is_euclidean = self.distance_type == "euclidean"
        self._matrices_shape = matrices.shape
        self._n_prototype_values = prototypes.size
        self._variables = np.concatenate([prototypes.ravel(), matrices.ravel()], dtype=training.data.dtype)

    def _initialize_metric(self) -> Floats:
        """Set the attributes that describe the matrices, and return their initial values."""
        self.regularization_ = 0.0
        self._matrix_indices = np.zeros_like(self.prototypes_labels_)
        self._unit_norm = False
        return np.empty((0, self.n_features_in_, self.n_features_in_))

    def _run_solver(self, solver: Any, training: Dataset, validation: Dataset | None) -> None:
        # Clear the previous fit's results, which a callback could read and a custom solver would not overwrite.
        self.n_iter_: int | None = None
        self.best_iter_: int | None = None
        self.cost_history_: Floats | None = None
        self.validation_scores_: Floats | None = None
        self._calibration_set = select_calibration_set(training, validation).apply_class_weights(self.class_weight_)

        keywords: dict[str, Any] = {}  # Only those in use, because a custom solver may accept none.
        if training.weights is not None:
            keywords["sample_weight"] = training.weights
        if validation is not None:
            data, labels, weights = validation.apply_class_weights(self.class_weight_)
            keywords["validate"] = lambda: float(np.average(self._predict_labels(data) == labels, weights=weights))
        if self.restore_best:
            keywords["restore_best"] = True
        for keyword in keywords:
            validate_solve_keyword(solver, keyword)
        record = solver.solve(training.data, training.labels, self, **keywords)
        if not np.isfinite(self._variables).all():
            raise DivergenceError(f"{type(solver).__name__} left the model with values that are not finite.")

        self._inverse_temperatures = self._fit_calibration()
        if isinstance(record, FitRecord):
            self.n_iter_ = len(record.costs)
            self.best_iter_ = record.best_epoch
            self.cost_history_ = np.array(record.costs)
            self.validation_scores_ = None if validation is None else np.array(record.val_accuracies)


class GMLVQ(ClassNamePrefixFeaturesOutMixin, TransformerMixin, GLVQ):  # type: ignore[misc]
    """GLVQ with the learned distance |Omega (x - w)|^2 (Schneider, Biehl and Hammer, 2009).

    Parameters, in addition to GLVQ's
    ---------------------------------
    relevance_init : "identity", "random" or an array (n_components, n_features)
    relevance_normalization : keep Omega at unit Frobenius norm, so that the relevances sum to 1
    relevance_n_components : "all" or the number of rows of Omega
    relevance_regularization : the weight of a penalty that keeps Omega from collapsing onto a few directions

    Attributes, in addition to GLVQ's
    ---------------------------------
    omega_, lambda_ : Omega and Omega' Omega, whose diagonal is each feature's relevance
    eigenvalues_, eigenvectors_ : of lambda_, descending, with eigenvectors as rows; omega_hat_ is eigenvectors_
    """

    _DISTANCE_TYPES = ("adaptive-squared-euclidean",)

    def __init__(
        self,
        distance_type: str = "adaptive-squared-euclidean",
        distance_params: None = None,
        activation_type: str = "sigmoid",
        activation_params: dict[str, Any] | None = None,
        discriminant_type: str = "relative-distance",
        discriminant_params: None = None,
        solver_type: str | type = "steepest-gradient-descent",
        solver_params: dict[str, Any] | None = None,
        prototype_init: str | ArrayLike = "class-conditional-mean",
        prototype_n_per_class: ArrayLike = 1,
        relevance_init: str | ArrayLike = "identity",
        relevance_normalization: bool = True,
        relevance_n_components: str | int = "all",
        relevance_regularization: float = 0,
        random_state: int | np.random.RandomState | None = None,
        force_all_finite: bool | str = True,
        validation_fraction: float | None = None,
        restore_best: bool = False,
        class_weight: str | dict[Any, float] | None = None,
        max_iter: int | None = None,
    ) -> None:
        super().__init__(
            distance_type=distance_type,
            distance_params=distance_params,
            activation_type=activation_type,
            activation_params=activation_params,
            discriminant_type=discriminant_type,
            discriminant_params=discriminant_params,
            solver_type=solver_type,
            solver_params=solver_params,
            prototype_init=prototype_init,
            prototype_n_per_class=prototype_n_per_class,
            random_state=random_state,
            force_all_finite=force_all_finite,
            validation_fraction=validation_fraction,
            restore_best=restore_best,
            class_weight=class_weight,
            max_iter=max_iter,
        )
        self.relevance_init = relevance_init
        self.relevance_normalization = relevance_normalization
        self.relevance_n_components = relevance_n_components
        self.relevance_regularization = relevance_regularization

    @property
    def lambda_(self) -> Floats:
        omega = self.get_omega()
        return np.swapaxes(omega, -1, -2) @ omega

    @property
    def eigenvalues_(self) -> Floats:
        return self._decompose_lambda()["eigenvalues"]

    @property
    def eigenvectors_(self) -> Floats:
        return self._decompose_lambda()["eigenvectors"]

    @property
    def omega_hat_(self) -> Floats:
        return self.eigenvectors_

    @property
    def feature_importances_(self) -> Floats:
        """The diagonal of `lambda_` normalized to sum to 1, and averaged over the matrices."""
        relevances = np.square(self._to_matrices(self.get_variables()), dtype=np.float64).sum(axis=1)
        return np.asarray((relevances / relevances.sum(axis=1, keepdims=True)).mean(axis=0))

    def get_omega(self) -> Floats:
        return self.to_omega(self.get_variables())

    def set_omega(self, omega: ArrayLike) -> None:
        """Copy `omega` without the normalization that `set_model_params` and `set_variables` apply."""
        assign_array("omega", self.to_omega(self._get_writable_variables()), omega)

    omega_ = property(get_omega, set_omega)

    def set_model_params(self, new_model_params: Any) -> None:
        prototypes, omega = new_model_params
        self.set_prototypes(prototypes)
        self.set_omega(omega)
        self.set_variables(self._variables)  # Normalizes the matrices.

    def to_omega(self, var_buffer: Floats) -> Floats:
        """Return the matrix in `var_buffer` as a view."""
        return self._to_matrices(var_buffer).reshape(self._matrices_shape[1:])

    def to_model_params_view(self, var_buffer: Floats) -> tuple[Floats, Floats]:
        return self.to_prototypes_view(var_buffer), self.to_omega(var_buffer)

    def transform(self, X: ArrayLike, scale: bool = False) -> Floats:
        """Project on the eigenvectors. With `scale`, squared distances in the result equal the model's distances."""
        data = self._impute_missing(X)
        return data @ self._get_projection_axes(scale).T

    def fit_transform(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **options: Any,
    ) -> Floats:
        """Fit, then transform X with the given options."""
        return self.fit(X, y, X_val, y_val, sample_weight).transform(X, **options)

    def _impute_missing(self, X: ArrayLike) -> Floats:
        """Validate `X`, and replace its missing values with the prototypes' mean."""
        data = self._validate_input(X)
        return np.where(np.isnan(data), self.prototypes_.mean(axis=0), data) if self.has_missing_values(data) else data

    def _decompose_lambda(self) -> dict[str, Floats]:
        """Return the cached eigendecomposition. Any view can modify Omega, so the cache is keyed on its values."""
        omega = self.get_omega()
        cache = self._eigendecomposition
        if not cache or not np.array_equal(cache["omega"], omega):
            eigenvalues, columns = np.linalg.eigh(self.lambda_)
            eigenvectors = np.swapaxes(columns, -1, -2)[..., ::-1, :].copy()
            cache.update(omega=omega.copy(), eigenvalues=eigenvalues[..., ::-1].copy(), eigenvectors=eigenvectors)
        return cache

    def _get_projection_axes(self, scale: bool) -> Floats:
        cache = self._decompose_lambda()
        if not scale:
            return cache["eigenvectors"]
        return np.asarray(np.sqrt(np.abs(cache["eigenvalues"]))[..., None] * cache["eigenvectors"])

    def _assign_matrices(self) -> Ints:
        """Return the index of each prototype's matrix."""
        return np.zeros_like(self.prototypes_labels_)

    def _initialize_metric(self) -> Floats:
        if self.relevance_normalization not in (True, False):
            raise ParameterError(
                f"relevance_normalization must be True or False, got {self.relevance_normalization!r}."
            )
        self.regularization_ = validate_number("relevance_regularization", self.relevance_regularization, minimum=0)
        self._matrix_indices = self._assign_matrices()
        self._unit_norm = bool(self.relevance_normalization)
        self._eigendecomposition: dict[str, Floats] = {}  # Updated in place: `transform` must not change `__dict__`.
        self._n_features_out = self.n_features_in_
        matrix_count = self._matrix_indices[-1] + 1
        matrices = initialization.create_matrices(
            self.relevance_init, self.relevance_n_components, matrix_count, self.n_features_in_, self.random_state_
        )
        if self.regularization_ and (np.linalg.matrix_rank(matrices) < matrices.shape[1]).any():
            raise ParameterError("relevance_regularization needs a relevance_init whose rows are linearly independent.")
        if self._unit_norm:
            scale_to_unit_norm(matrices)
        return matrices

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class LGMLVQ(GMLVQ):
    """GMLVQ with local matrices, which make the decision boundaries piecewise quadratic.

    `relevance_localization` is "prototypes" or "class": one matrix per prototype or per class. `relevance_init` may
    be one matrix or a stack. `omega_`, `lambda_`, `eigenvalues_` and `eigenvectors_` have one entry per matrix.
    """

    _DISTANCE_TYPES = ("local-adaptive-squared-euclidean",)

    def __init__(
        self,
        distance_type: str = "local-adaptive-squared-euclidean",
        distance_params: None = None,
        activation_type: str = "identity",
        activation_params: dict[str, Any] | None = None,
        discriminant_type: str = "relative-distance",
        discriminant_params: None = None,
        solver_type: str | type = "steepest-gradient-descent",
        solver_params: dict[str, Any] | None = None,
        prototype_init: str | ArrayLike = "class-conditional-mean",
        prototype_n_per_class: ArrayLike = 1,
        relevance_init: str | ArrayLike = "identity",
        relevance_normalization: bool = True,
        relevance_n_components: str | int = "all",
        relevance_localization: str = "prototypes",
        random_state: int | np.random.RandomState | None = None,
        force_all_finite: bool | str = True,
        validation_fraction: float | None = None,
        restore_best: bool = False,
        class_weight: str | dict[Any, float] | None = None,
        max_iter: int | None = None,
        relevance_regularization: float = 0,
    ) -> None:
        super().__init__(
            distance_type=distance_type,
            distance_params=distance_params,
            activation_type=activation_type,
            activation_params=activation_params,
            discriminant_type=discriminant_type,
            discriminant_params=discriminant_params,
            solver_type=solver_type,
            solver_params=solver_params,
            prototype_init=prototype_init,
            prototype_n_per_class=prototype_n_per_class,
            random_state=random_state,
            force_all_finite=force_all_finite,
            validation_fraction=validation_fraction,
            restore_best=restore_best,
            class_weight=class_weight,
            max_iter=max_iter,
            relevance_init=relevance_init,
            relevance_normalization=relevance_normalization,
            relevance_n_components=relevance_n_components,
            relevance_regularization=relevance_regularization,
        )
        self.relevance_localization = relevance_localization

    def to_omega(self, var_buffer: Floats) -> Floats:
        return self._to_matrices(var_buffer)

    def transform(self, X: ArrayLike, scale: bool = False, omega_hat_index: int | Sequence[int] = 0) -> Floats:
        """Project on one matrix's eigenvectors. A list of k > 1 indices gives (n_samples, n_features, k)."""
        data = self._impute_missing(X)
        indices = np.ravel(omega_hat_index)
        projections = data @ self._get_projection_axes(scale)[indices].swapaxes(1, 2)
        return np.asarray(projections[0]) if len(indices) == 1 else np.moveaxis(projections, 0, -1)

    def _assign_matrices(self) -> Ints:
        if validate_option("relevance_localization", self.relevance_localization, ["prototypes", "class"]) == "class":
            return self.prototypes_labels_
        return np.arange(len(self.prototypes_labels_))
