"""predict_proba is calibrated, scale-invariant, and agrees with predict."""

import pickle

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from cutoff.lvq import GLVQ, LGMLVQ


@pytest.mark.parametrize("preprocess_data", [np.asarray, scale], ids=["raw", "standardized"])
@pytest.mark.parametrize("load_data", [load_digits, load_wine, load_breast_cancer])
def test_held_out_log_loss_is_near_that_of_cross_validated_calibration(Model, load_data, preprocess_data):
    X, y = load_data(return_X_y=True)
    X, X_test, y, y_test = train_test_split(preprocess_data(X), y, test_size=0.3, stratify=y, random_state=0)
    builtin, reference = Model(random_state=0), CalibratedClassifierCV(Model(random_state=0))
    losses = [log_loss(y_test, model.fit(X, y).predict_proba(X_test)) for model in (builtin, reference)]
    assert losses[0] < 1.2 * losses[1]


@pytest.mark.parametrize("unit", [1e-30, 1e-8, 1e6, 1e30])
def test_probabilities_are_scale_invariant(Model, iris, unit):
    X, y = iris
    unscaled, scaled = (Model(random_state=0).fit(X * factor, y).predict_proba(X * factor) for factor in (1, unit))
    np.testing.assert_allclose(scaled, unscaled, atol=1e-6)
    assert np.median(unscaled.max(axis=1)) > 0.9


@pytest.mark.parametrize("distance_type", ["euclidean", "squared-euclidean"])
def test_probabilities_on_random_labels_are_near_uniform_and_match_predict(distance_type):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 3)), rng.integers(3, size=3000)
    model = GLVQ(distance_type, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X).max(axis=1).mean(), 1 / 3, atol=0.04)
    for rows in X, X * 1e6:
        np.testing.assert_array_equal(model.predict_proba(rows).argmax(axis=1), model.predict(rows))
        np.testing.assert_allclose(model.predict_proba(rows).sum(axis=1), 1)


def test_validation_data_calibrates_an_overfitted_model():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(900, 30)), np.arange(900) % 2
    X[:, 0] += y
    model = LGMLVQ(solver_params={"max_runs": 30}, random_state=0).fit(X[:100], y[:100], X[100:500], y[100:500])
    confidence = model.predict_proba(X[500:]).max(axis=1).mean()
    assert model.score(X[:100], y[:100]) > 0.95
    assert confidence == pytest.approx(model.score(X[500:], y[500:]), abs=0.06)


def test_a_model_saved_during_or_after_a_fit_is_calibrated_and_holds_no_rows(Model, iris):
    saved = []

    def save_model(state):
        saved.append(pickle.dumps(state["model"].set_params(solver_params=None)))

    model = Model(solver_params={"callback": save_model}).fit(*iris)
    for stored in saved[-1], pickle.dumps(model):
        assert iris[0][5].tobytes() not in stored
        np.testing.assert_array_equal(pickle.loads(stored).predict_proba(iris[0]), model.predict_proba(iris[0]))
