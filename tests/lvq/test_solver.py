"""The callback's contract, the best epoch, divergence, and the default steps."""

import math

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris, make_classification
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_info, threadpool_limits

from cutoff import ACT
from cutoff.lvq import GLVQ, GMLVQ, LGMLVQ, DivergenceError, GeneralizedLearningObjective, SteepestGradientDescent
from cutoff_adapters.solver import CutoffCallback

OVERFLOWING_STEP = 1e300
SOLVER_STATE_KEYS = {
    "sgd": ["step_size"],
    "waypoint-gradient-descent": ["nfun", "tfun", "step_size"],
    "adam": ["m_hat", "v_hat"],
    "bfgs": ["converged"],
    "lbfgs": ["converged"],
}


def test_state_has_the_documented_keys_with_builtin_types(Model, solver_type, iris):
    X, y = iris
    states = []
    model = Model(solver_type=solver_type, solver_params={"max_runs": 3, "callback": states.append}, random_state=0)
    model.fit(X[::2], y[::2], X[1::2], y[1::2])

    assert [state["nit"] for state in states] == ["Initial", 1, 2, 3]
    expected_types = {"fun": float, "accuracy": float, "val_accuracy": float, "n_classes": int, "max_runs": int}
    for state in states:
        assert type(state) is dict
        assert set(state) == {"variables", "nit", "model", *expected_types, *SOLVER_STATE_KEYS[solver_type]}
        assert state["model"] is model
        assert {key: type(state[key]) for key in expected_types} == expected_types
        assert state["n_classes"] == state["max_runs"] == 3
    assert states[-1]["accuracy"] == model.score(X[::2], y[::2])
    assert states[-1]["val_accuracy"] == model.score(X[1::2], y[1::2])
    assert model.validation_scores_.tolist() == [state["val_accuracy"] for state in states[1:]]


def test_no_val_accuracy_without_validation_data(iris):
    states = []
    model = GLVQ(solver_params={"callback": states.append}).fit(*iris)
    assert not any("val_accuracy" in state for state in states)
    assert model.validation_scores_ is None


@pytest.mark.parametrize(("last_epoch", "n_iter"), [("Initial", 0), (2, 2)])
def test_true_stops_the_fit(Model, solver_type, iris, last_epoch, n_iter):
    states = []

    def stop_at_epoch(state):
        states.append(state)
        return state["nit"] == last_epoch

    model = Model(solver_type=solver_type, solver_params={"callback": stop_at_epoch}, random_state=0).fit(*iris)
    np.testing.assert_array_equal(model.get_variables(), states[-1]["variables"])
    assert model.n_iter_ == len(model.cost_history_) == n_iter
    assert model.score(*iris) > 0.8


@pytest.mark.parametrize(
    ("solver_type", "options"),
    [*(("sgd", {"batch_size": size}) for size in (1, 16, 0)), ("wgd", {}), ("adam", {}), ("bfgs", {}), ("lbfgs", {})],
)
def test_monitoring_changes_neither_the_fit_nor_its_history(Model, iris, solver_type, options):
    def overwrite_variables(state):
        state["variables"][:] = 0

    unmonitored = Model(solver_type=solver_type, solver_params=options, random_state=0).fit(*iris)
    monitored = Model(
        solver_type=solver_type, solver_params=options | {"callback": overwrite_variables}, random_state=0
    ).fit(*iris)
    np.testing.assert_array_equal(unmonitored.get_variables(), monitored.get_variables())
    np.testing.assert_array_equal(unmonitored.cost_history_, monitored.cost_history_)
    np.testing.assert_array_equal(unmonitored.predict_proba(iris[0]), monitored.predict_proba(iris[0]))


@pytest.mark.parametrize(
    ("solver_type", "options", "offset"), [("sgd", {"batch_size": 0}, 1), ("wgd", {}, 0), ("lbfgs", {}, 0)]
)
def test_cost_history_precedes_the_update_only_in_steepest_descent(iris, solver_type, options, offset):
    states = []
    model = GMLVQ(solver_type=solver_type, solver_params=options | {"callback": states.append}).fit(*iris)
    costs = [state["fun"] for state in states]
    np.testing.assert_allclose(model.cost_history_, costs[:-1] if offset else costs[1:])


@pytest.mark.parametrize("Estimator", [GMLVQ, LGMLVQ])
def test_every_attribute_is_current_in_a_callback(Estimator, solver_type, iris):
    observations = []

    def check_attributes(state):
        model = state["model"]
        np.testing.assert_array_equal(model.get_variables(), state["variables"])
        np.testing.assert_allclose(model.lambda_, model.omega_.swapaxes(-1, -2) @ model.omega_)
        np.testing.assert_allclose(model.eigenvalues_, np.linalg.eigvalsh(model.lambda_)[..., ::-1], atol=1e-12)
        assert model.n_iter_ is model.cost_history_ is None
        scaled_eigenvectors = model.eigenvalues_[..., None] * model.eigenvectors_
        np.testing.assert_allclose(model.eigenvectors_ @ model.lambda_, scaled_eigenvectors, atol=1e-12)
        observations.append((model.transform(iris[0]), model.predict_proba(iris[0])))

    model = Estimator(
        solver_type=solver_type, solver_params={"max_runs": 4, "callback": check_attributes}, random_state=0
    )
    model.fit(iris[0][:, ::-1], iris[1]).fit(*iris)
    assert len(observations) == 10
    np.testing.assert_array_equal(observations[-1][0], model.transform(iris[0]))
    np.testing.assert_array_equal(observations[-1][1], model.predict_proba(iris[0]))


def test_a_callback_runs_with_the_callers_thread_limits_and_errstate(solver_type, iris):
    def get_settings():
        return [library["num_threads"] for library in threadpool_info()], np.geterr()

    observations = []
    solver_params = {"max_runs": 2, "callback": lambda state: observations.append(get_settings())}
    with threadpool_limits(2), np.errstate(divide="raise"):
        GLVQ(solver_type=solver_type, solver_params=solver_params).fit(*iris)
        assert observations == [get_settings()] * 3


@pytest.mark.parametrize("solver_type", ["bfgs", "lbfgs"])
def test_quasi_newton_solvers_report_convergence(iris, solver_type):
    states = []
    model = GLVQ(solver_type=solver_type, solver_params={"max_runs": 500, "callback": states.append}).fit(*iris)
    assert [state["converged"] for state in states] == [False] * model.n_iter_ + [True]
    assert 3 < model.n_iter_ < 500


def test_the_stopping_rule_stops_every_solver(solver_type, iris):
    callback = CutoffCallback(rule=ACT(3))
    model = GMLVQ(solver_type=solver_type, solver_params={"max_runs": 30, "callback": callback}, random_state=0)
    model.fit(*iris, X_val=iris[0], y_val=np.random.default_rng(0).permutation(iris[1]))
    assert callback.decision.stop
    assert model.n_iter_ == callback.decision.epoch < 5


def test_a_callback_can_read_and_modify_the_model(iris):
    def set_variables_at_epoch_2(state):
        assert model.score(*iris) == state["accuracy"]
        if state["nit"] == 2:
            model.set_variables(np.arange(12.0))

    model = GLVQ(solver_params={"max_runs": 3, "step_size": 1e-9, "callback": set_variables_at_epoch_2})
    with pytest.warns(ConvergenceWarning):
        model.fit(*iris)
    np.testing.assert_allclose(model.get_variables(), np.arange(12.0), atol=1e-6)


@pytest.mark.parametrize("validation_fraction", [None, 0.3])
def test_restore_best_restores_the_best_epoch(validation_fraction):
    X, y = load_digits(return_X_y=True)
    states = []
    solver_params = {"max_runs": 12, "step_size": 1.0, "callback": states.append}
    model = GMLVQ(solver_params=solver_params, validation_fraction=validation_fraction, restore_best=True)
    model.set_params(random_state=0).fit(X[:300], y[:300])

    best = max(range(13), key=lambda epoch: (states[epoch].get("val_accuracy", 0), -states[epoch]["fun"]))
    assert model.best_iter_ == best < model.n_iter_
    np.testing.assert_array_equal(model.get_variables(), states[best]["variables"])
    np.testing.assert_allclose(model.lambda_, model.omega_.T @ model.omega_)


@pytest.mark.parametrize(
    ("solver_type", "options"), [*(("sgd", {"batch_size": size}) for size in (1, 16, 0)), ("wgd", {}), ("adam", {})]
)
@pytest.mark.parametrize("callback", [None, lambda state: False])
def test_divergence_raises_and_leaves_the_estimator_unfitted(Model, iris, solver_type, options, callback):
    model = Model(
        solver_type=solver_type, solver_params=options | {"step_size": OVERFLOWING_STEP, "callback": callback}
    )
    with pytest.raises(DivergenceError, match="Lower step_size"):
        model.fit(*iris)
    with pytest.raises(NotFittedError):
        model.predict(iris[0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("restore_best", [False, True])
def test_a_callback_that_stops_on_nan_suppresses_the_error(Model, iris, restore_best):
    states = []

    def stop_on_nan(state):
        states.append(state)
        return math.isnan(state["fun"])

    solver_params = {"step_size": OVERFLOWING_STEP, "callback": stop_on_nan}
    model = Model(solver_params=solver_params, validation_fraction=0.2, restore_best=restore_best).fit(*iris)

    assert [state["nit"] for state in states] == ["Initial", 1]
    assert np.isnan([states[1]["accuracy"], states[1]["val_accuracy"]]).all()
    np.testing.assert_array_equal(model.get_variables(), states[0]["variables"])
    assert model.score(*iris) > 0.8


def test_an_excessive_step_size_warns():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="accuracy fell") as caught:
        GLVQ(solver_params={"step_size": 0.1}, random_state=0).fit(X * 0.001, y)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_default_steps_on_random_labels_do_not_warn(Model):
    X = np.random.default_rng(0).normal(size=(500, 20))
    for seed in range(10):
        assert Model(random_state=seed).fit(X, np.arange(500) % 5).n_iter_ == 10


@pytest.mark.parametrize(("unit", "message"), [(1e200, "huge values"), (1e-200, "too small")])
def test_data_whose_squares_overflow_or_underflow_is_rejected(iris, unit, message):
    with pytest.raises(ValueError, match=message):
        GLVQ().fit(iris[0] * unit, iris[1])


@pytest.mark.parametrize("unit", [1e-12, 1e-3, 1e9])
def test_default_steps_are_scale_invariant(Model, solver_type, unit):
    X, y = load_iris(return_X_y=True)
    params = {"solver_type": solver_type, "solver_params": {"max_runs": 10}, "prototype_n_per_class": 2}
    first, scaled = (Model(random_state=0, **params).fit(X * factor, y) for factor in (1e3, unit))
    np.testing.assert_allclose(scaled.prototypes_ / unit, first.prototypes_ / 1e3, atol=1e-6)
    assert scaled.score(X * unit, y) > 0.93


def test_default_steps_are_stable_on_a_full_batch_of_200_000(Model):
    X, y = make_classification(200_000, 10, n_informative=5, n_classes=3, n_clusters_per_class=1, random_state=0)
    states = []
    Model(solver_params={"batch_size": 0, "callback": states.append}, random_state=0).fit(X, y)
    assert states[-1]["accuracy"] > states[0]["accuracy"] - 0.02 > 0.7
    assert states[-1]["fun"] < states[0]["fun"]


@pytest.mark.parametrize(("Estimator", "min_accuracy"), [(GMLVQ, 0.95), (LGMLVQ, 0.97)])
def test_default_accuracy_on_held_out_digits(Estimator, min_accuracy):
    X, y = load_digits(return_X_y=True)
    splits = [train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed) for seed in range(5)]

    def compute_scores(**solver_params):
        model = Estimator(solver_params=solver_params, random_state=0)
        return [model.fit(X_train, y_train).score(X_test, y_test) for X_train, X_test, y_train, y_test in splits]

    default = np.mean(compute_scores())
    assert default >= min_accuracy
    assert default > np.mean(compute_scores(step_size=[0.1, 0.001])) - 0.005


def test_the_solver_class_keeps_its_documented_defaults_and_trains_a_given_model(iris):
    solver = SteepestGradientDescent(GeneralizedLearningObjective())
    assert (solver.max_runs, solver.batch_size, solver.step_size, solver.callback) == (10, 1, 0.1, None)

    model = GMLVQ(solver_params={"step_size": 0.1, "callback": lambda state: True}, random_state=0).fit(*iris)
    solver.solve(*iris, model)
    fitted = GMLVQ(solver_params={"step_size": 0.1}, random_state=0).fit(*iris)
    np.testing.assert_array_equal(model.get_variables(), fitted.get_variables())
    np.testing.assert_array_equal(model.lambda_, fitted.lambda_)


@pytest.mark.parametrize(
    ("n_columns", "labels", "message"), [(3, [0, 1], "shape"), (4, [0], "shape"), (4, [0, 3], "indices")]
)
def test_the_solver_rejects_data_that_does_not_match_the_model(iris, n_columns, labels, message):
    solver = SteepestGradientDescent(GeneralizedLearningObjective())
    with pytest.raises(ValueError, match=message):
        solver.solve(np.ones((2, n_columns)), labels, GLVQ().fit(*iris))
