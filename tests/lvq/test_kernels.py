"""The compiled kernels against the equations of docs/lvq.md, and against finite differences."""

import numpy as np
import pytest
from scipy.special import expit

from cutoff.lvq import (
    GLVQ,
    GMLVQ,
    LGMLVQ,
    AdaptiveMomentEstimation,
    GeneralizedLearningObjective,
    SteepestGradientDescent,
)

SETTINGS = {
    "glvq": (GLVQ, {}),
    "glvq-euclidean": (GLVQ, {"distance_type": "euclidean"}),
    "gmlvq": (GMLVQ, {"relevance_init": "random"}),
    "gmlvq-low-rank": (GMLVQ, {"relevance_n_components": 2, "relevance_normalization": False}),
    "lgmlvq": (LGMLVQ, {"relevance_init": "random"}),
    "lgmlvq-per-class": (LGMLVQ, {"relevance_localization": "class", "relevance_n_components": 3}),
}
ACTIVATIONS = {
    "identity": lambda mu, beta: mu,
    "sigmoid": lambda mu, beta: expit(beta * mu),
    "soft-plus": lambda mu, beta: np.logaddexp(0, beta * mu),
    "swish": lambda mu, beta: mu * expit(beta * mu),
}


def make_blobs(n_samples, n_features, missing_fraction=0.0):
    rng = np.random.default_rng(0)
    y = np.arange(n_samples) % 3
    X = rng.normal(size=(n_samples, n_features)) + rng.normal(size=(3, n_features))[y]
    return np.where(rng.random(X.shape) < missing_fraction, np.nan, X), y


def fit_model(setting, X, y, **params):
    Model, overrides = SETTINGS[setting]
    shared = {"prototype_n_per_class": [2, 1, 3], "force_all_finite": "allow-nan", "random_state": 0}
    initial_prototypes = np.random.default_rng(1).normal(size=(6, X.shape[1]))
    return Model(prototype_init=initial_prototypes, **overrides | shared | params).fit(X, y)


def compute_reference_distances(model, variables, X):
    prototypes = variables[: model.prototypes_.size].reshape(model.prototypes_.shape)
    differences = np.nan_to_num(X[:, None] - prototypes)
    if hasattr(model, "omega_"):
        matrices = variables[prototypes.size :].reshape(-1, *model.omega_.shape[-2:])
        if len(matrices) == len(model.classes_):
            matrices = matrices[model.prototypes_labels_]
        differences = (matrices @ differences[..., None])[..., 0]
    squares = (differences**2).sum(axis=2)
    return np.sqrt(squares) if model.distance_type == "euclidean" else squares


def compute_reference_cost(model, variables, X, y, activation, beta):
    distances, is_same_class = compute_reference_distances(model, variables, X), model.prototypes_labels_ == y[:, None]
    same, other = (
        np.where(is_same_class, distances, np.inf).min(axis=1),
        np.where(is_same_class, np.inf, distances).min(axis=1),
    )
    return ACTIVATIONS[activation]((same - other) / (same + other), beta).sum()


def estimate_gradient(function, point):
    return [(function(point + h) - function(point - h)) / 2e-6 for h in 1e-6 * np.eye(len(point))]


@pytest.mark.parametrize("missing_fraction", [0.0, 0.15])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("setting", SETTINGS)
def test_cost_matches_the_formula_and_gradient_matches_finite_differences(setting, activation, missing_fraction):
    X, y = make_blobs(37, 5, missing_fraction)
    model = fit_model(setting, X, y)
    objective = GeneralizedLearningObjective(activation, {"beta": 2.5})
    variables = model.get_variables()

    def compute_cost(point):
        return compute_reference_cost(model, point, X, y, activation, 2.5)

    expected_gradient = estimate_gradient(compute_cost, variables)
    assert objective(model, X, y) == pytest.approx(compute_cost(variables), abs=1e-12)
    np.testing.assert_allclose(objective.gradient(model, X, y), expected_gradient, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("missing_fraction", [0.0, 0.15])
@pytest.mark.parametrize("n_features", [9, 24, 45, 330])  # Full and partial tiles.
@pytest.mark.parametrize("setting", ["gmlvq", "lgmlvq"])
def test_the_gradient_is_correct_for_any_feature_count(setting, n_features, missing_fraction):
    X, y = make_blobs(29, n_features, missing_fraction)
    model = fit_model(setting, X, y, solver_params={"max_runs": 1})
    variables = model.get_variables()
    direction = np.random.default_rng(2).normal(size=len(variables))
    forward, backward = (
        compute_reference_cost(model, variables + h * direction, X, y, "identity", 1) for h in (1e-7, -1e-7)
    )
    gradient = GeneralizedLearningObjective("identity").gradient(model, X, y)
    assert gradient @ direction == pytest.approx((forward - backward) / 2e-7, rel=1e-6)


class UncompiledObjective(GeneralizedLearningObjective):
    """A subclass makes the solver call `gradient` and `set_variables` for each batch."""


@pytest.mark.parametrize("missing_fraction", [0.0, 0.15])
@pytest.mark.parametrize(("n_samples", "batch_size"), [(280, 1), (100, 7), (700, 200), (1300, 600), (600, 0)])
@pytest.mark.parametrize("setting", SETTINGS)
def test_an_epoch_is_the_documented_update(setting, n_samples, batch_size, missing_fraction):
    X, y = make_blobs(n_samples, 19, missing_fraction)
    steps = [0.02, 0.002]
    solver_params = {"max_runs": 1, "batch_size": batch_size, "step_size": steps}
    model = fit_model(setting, X, y, solver_params=solver_params, activation_type="sigmoid")
    result = model.get_variables().copy()

    untrained = fit_model(setting, X, y, solver_params={"callback": lambda state: True})
    order, size = untrained.random_state_.permutation(n_samples), batch_size or n_samples
    rates = np.where(np.arange(len(result)) < model.prototypes_.size, *steps)
    for rows in np.split(order, range(size, n_samples, size)):
        gradient = GeneralizedLearningObjective().gradient(untrained, X[rows], y[rows])
        untrained.set_variables(untrained.get_variables() - rates * gradient)
    np.testing.assert_allclose(result, untrained.get_variables(), rtol=0, atol=1e-11)


@pytest.mark.parametrize("missing_fraction", [0.0, 0.15])
@pytest.mark.parametrize("setting", SETTINGS)
def test_adam_is_the_documented_update(setting, missing_fraction):
    X, y = make_blobs(40, 19, missing_fraction)
    results = []
    for objective in GeneralizedLearningObjective(), UncompiledObjective():
        model = fit_model(setting, X, y, solver_params={"callback": lambda state: True})
        solver = AdaptiveMomentEstimation(objective, max_runs=2, step_size=[0.01, 0.002])
        record = solver.solve(X, y, model, sample_weight=np.linspace(0, 2, len(X)))
        results.append([*model.get_variables(), *record.costs])
    np.testing.assert_allclose(*results, rtol=0, atol=1e-10)


@pytest.mark.parametrize("setting", ["gmlvq", "gmlvq-low-rank", "lgmlvq"])
def test_the_penalty_is_in_the_cost_and_its_gradient(setting):
    X, y = make_blobs(37, 5)
    model = fit_model(setting, X, y, relevance_regularization=0.2)
    variables = model.get_variables()

    def compute_cost(point):
        matrices = model.to_omega(point).reshape(-1, *model.omega_.shape[-2:])
        squares = np.linalg.svd(matrices, compute_uv=False) ** 2
        penalty = -0.5 * np.log(squares / squares.mean(axis=1, keepdims=True)).sum(axis=1).mean()
        return compute_reference_cost(model, point, X, y, "sigmoid", 1) + 0.2 * len(X) * penalty

    expected_gradient = estimate_gradient(compute_cost, variables)
    assert GeneralizedLearningObjective()(model, X, y) == pytest.approx(compute_cost(variables))
    np.testing.assert_allclose(
        GeneralizedLearningObjective().gradient(model, X, y), expected_gradient, rtol=1e-6, atol=1e-6
    )


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("setting", ["gmlvq", "lgmlvq-per-class"])
def test_steps_that_force_a_rescaling_match_the_uncompiled_update(setting, batch_size):
    X, y = make_blobs(6, 4)
    results = []
    for objective in GeneralizedLearningObjective(), UncompiledObjective():
        model = fit_model(setting, X, y, solver_params={"callback": lambda state: True})
        solver = SteepestGradientDescent(objective, 1, batch_size, [0.1, 1e4], lambda state: state["nit"] == 1)
        solver.solve(X, y, model)
        results.append(model.get_variables())
    np.testing.assert_allclose(*results, rtol=0, atol=1e-7)


@pytest.mark.parametrize("missing_fraction", [0.0, 0.15])
@pytest.mark.parametrize("n_features", [3, 8, 21])
@pytest.mark.parametrize("setting", SETTINGS)
def test_prediction_takes_the_nearest_prototype(setting, n_features, missing_fraction):
    X, y = make_blobs(301, n_features, missing_fraction)
    model = fit_model(setting, X, y)
    distances = compute_reference_distances(model, model.get_variables(), X)
    masks = [model.prototypes_labels_ == label for label in range(3)]
    margins = np.transpose([distances[:, ~mask].min(axis=1) - distances[:, mask].min(axis=1) for mask in masks])

    np.testing.assert_allclose(model.decision_function(X), margins, atol=1e-11)
    np.testing.assert_array_equal(model.predict(X), margins.argmax(axis=1))


def test_ties_go_to_the_lowest_index():
    initial_prototypes = np.array([[-1.0], [1.0], [7.0], [13.0]])
    model = GLVQ(
        prototype_init=initial_prototypes, prototype_n_per_class=2, solver_params={"callback": lambda state: True}
    )
    model.fit([[0.0], [10.0]], [0, 1])

    gradient = GeneralizedLearningObjective().gradient(model, [[0.0]], [0])
    assert (gradient != 0).tolist() == [True, False, True, False]
    assert model.predict([[4.0]]) == [0]


def test_a_large_offset_loses_no_precision(Model, iris):
    X, y = iris
    centered, shifted = (Model(random_state=0).fit(X + offset, y) for offset in (0.0, 1e8))
    np.testing.assert_allclose(shifted.prototypes_ - 1e8, centered.prototypes_, atol=1e-5)
