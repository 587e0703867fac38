"""Comparison with sklvq: the same results where it is correct, and none of its defects."""

import itertools
import pickle

import numpy as np
import pytest
from support.sklvq_compat import patch_sklvq

from cutoff import lvq
from cutoff.lvq import GLVQ, GMLVQ, LGMLVQ

STABLE_SOLVER_PARAMS = {"max_runs": 2, "batch_size": 8, "step_size": 0.01}


def assert_arrays_match(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_attributes_and_methods_agree(Model, iris, n_classes):
    X, y = (array[: 50 * n_classes] for array in iris)
    params = {"solver_params": STABLE_SOLVER_PARAMS, "random_state": 0}
    actual, expected = Model(**params).fit(X, y), getattr(patch_sklvq(), Model.__name__)(**params).fit(X, y)

    assert set(expected.get_params()) <= set(actual.get_params())
    for name in "classes_", "prototypes_", "prototypes_labels_", "omega_", "lambda_", "eigenvalues_", "omega_hat_":
        assert hasattr(actual, name) == hasattr(expected, name)
        if hasattr(expected, name):
            assert_arrays_match(getattr(actual, name), getattr(expected, name))
    for name in "predict", "decision_function":
        assert_arrays_match(getattr(actual, name)(X), getattr(expected, name)(X))
    options = {GLVQ: [], GMLVQ: [{}, {"scale": True}], LGMLVQ: [{}, {"scale": True, "omega_hat_index": [1, 0]}]}
    for keywords in options[Model]:
        assert_arrays_match(actual.transform(X, **keywords), expected.transform(X, **keywords))


@pytest.mark.parametrize(
    ("solver_type", "options"),
    [
        ("waypoint-gradient-descent", {"max_runs": 25, "k": 2, "step_size": 0.3, "gain": 1.2, "loss": 0.5}),
        ("adam", {"max_runs": 2, "step_size": 0.003, "beta1": 0.8, "beta2": 0.99, "epsilon": 1e-5}),
    ],
)
def test_states_agree_epoch_by_epoch(Model, iris, solver_type, options):
    actual, expected = [], []
    for Estimator, states in (Model, actual), (getattr(patch_sklvq(), Model.__name__), expected):
        Estimator(solver_type=solver_type, solver_params=options | {"callback": states.append}, random_state=0).fit(
            *iris
        )

    for actual_state, expected_state in zip(actual, expected, strict=True):
        for key, value in expected_state.items():
            assert actual_state[key] == (value if value is None or key == "nit" else pytest.approx(value, abs=1e-9))


@pytest.mark.parametrize("options", [{"options": {"maxiter": 8}}, {"tol": 0.01}, {}])
@pytest.mark.parametrize("solver_type", ["bfgs", "lbfgs"])
def test_quasi_newton_fits_agree(Model, iris, solver_type, options):
    params = {"solver_type": solver_type, "solver_params": options, "activation_type": "sigmoid", "random_state": 0}
    actual, expected = Model(**params).fit(*iris), getattr(patch_sklvq(), Model.__name__)(**params).fit(*iris)
    np.testing.assert_allclose(actual.get_variables(), expected.get_variables(), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SteepestGradientDescent", STABLE_SOLVER_PARAMS | {"step_size": np.array([0.05, 0.01])}),
        ("WaypointGradientDescent", {"max_runs": 8, "step_size": np.array([0.2, 0.1])}),
        ("AdaptiveMomentEstimation", {"max_runs": 1, "step_size": 0.002}),
        ("BroydenFletcherGoldfarbShanno", {"options": {"maxiter": 5}}),
        ("LimitedMemoryBfgs", {"options": {"maxiter": 5}}),
    ],
)
@pytest.mark.parametrize("model_name", ["GMLVQ", "LGMLVQ"])
def test_either_library_trains_the_models_of_the_other(iris, model_name, name, options):
    results = [
        getattr(models, model_name)(solver_type=getattr(solvers.solvers, name), solver_params=options, random_state=0)
        .fit(*iris)
        .get_variables()
        for models, solvers in itertools.product([lvq, patch_sklvq()], repeat=2)
    ]
    np.testing.assert_allclose(results[1:], [results[0]] * 3, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("solver_type", "options"),
    [("sgd", {"batch_size": 8}), ("sgd", {"batch_size": 0}), ("waypoint-gradient-descent", {})],
)
def test_a_shared_random_state_advances_as_in_sklvq(iris, solver_type, options):
    draws = []
    for Estimator in GLVQ, patch_sklvq().GLVQ:
        shared = np.random.RandomState(0)
        Estimator(solver_type=solver_type, solver_params=options, random_state=shared).fit(*iris)
        draws.append(shared.random_sample())
    assert draws[0] == draws[1]


def test_every_prototype_trains_its_own_matrix(iris):
    model = LGMLVQ(prototype_n_per_class=2, random_state=0).fit(*iris)
    assert (np.abs(model.omega_ - np.eye(4) / 2).max(axis=(1, 2)) > 1e-4).all()


def test_allowing_nan_changes_nothing_on_complete_data(Model, iris):
    strict, lenient = (Model(force_all_finite=option, random_state=0).fit(*iris) for option in (True, "allow-nan"))
    np.testing.assert_array_equal(lenient.decision_function(iris[0]), strict.decision_function(iris[0]))


@pytest.mark.parametrize("step", [np.float32(0.125), np.array([0.125]), [0.125], np.array(0.125), (0.125, 0.125)])
def test_step_size_is_independent_of_its_container_type(iris, step):
    actual, expected = (GMLVQ(solver_params={"step_size": s}, random_state=0).fit(*iris) for s in (step, 0.125))
    np.testing.assert_array_equal(actual.get_variables(), expected.get_variables())


def test_a_batch_larger_than_the_data_is_the_full_batch(iris):
    large, full = (GMLVQ(solver_params={"batch_size": size}, random_state=0).fit(*iris) for size in (10**9, 0))
    np.testing.assert_array_equal(large.get_variables(), full.get_variables())


@pytest.mark.parametrize("batch_size", [1, 0])
@pytest.mark.parametrize("Estimator", [GLVQ, GMLVQ, LGMLVQ, lambda **params: GLVQ("euclidean", **params)])
def test_a_sample_at_both_winners_has_zero_gradient(Estimator, batch_size):
    model = Estimator(prototype_init=np.ones((2, 3)), solver_params={"batch_size": batch_size})
    model.fit(np.ones((4, 3)), [0, 1, 0, 1])
    np.testing.assert_array_equal(model.prototypes_, 1.0)
    assert np.isfinite(model.get_variables()).all()


@pytest.mark.parametrize("activation", ["sigmoid", "soft-plus", "swish"])
def test_a_large_beta_stays_finite(Model, iris, activation):
    model = Model(activation_type=activation, activation_params={"beta": 1e4}, random_state=0).fit(*iris)
    assert np.isfinite(model.cost_history_).all()
    assert model.score(*iris) > 0.8


def test_set_variables_works_after_unpickling(Model, iris):
    model = pickle.loads(pickle.dumps(Model(random_state=0).fit(*iris)))
    other = Model(random_state=0).fit(iris[0][:, ::-1], iris[1])
    model.set_variables(other.get_variables())
    np.testing.assert_array_equal(model.prototypes_, other.prototypes_)
    np.testing.assert_array_equal(model.decision_function(iris[0]), other.decision_function(iris[0]))
    if Model is not GLVQ:
        np.testing.assert_array_equal(model.transform(iris[0]), other.transform(iris[0]))
