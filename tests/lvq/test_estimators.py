"""The estimators' scikit-learn interface."""

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.datasets import load_iris, load_wine
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from cutoff.lvq import GLVQ, GMLVQ, LGMLVQ

STOP_BEFORE_TRAINING = {"callback": lambda state: True}


@pytest.mark.parametrize("force_all_finite", [True, "allow-nan"])
def test_check_estimator(Model, force_all_finite):
    # As in scikit-learn's own SGDClassifier. tests/lvq/test_weights.py checks this where it can hold.
    expected_failures = {
        "check_sample_weight_equivalence_on_dense_data": "repeated rows take several steps, weights take one"
    }
    model = Model(force_all_finite=force_all_finite)
    results = check_estimator(model, on_skip=None, expected_failed_checks=expected_failures)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_data_frames_string_labels_and_float32(Model, iris):
    X, y = iris[0].astype(np.float32), np.array(["a", "b", "c"])[iris[1]]
    frame = pd.DataFrame(X, columns=list("wxyz"))
    model = Model(random_state=0).fit(frame, pd.Series(y, dtype="category"), frame, pd.Series(y))
    reference = Model(random_state=0).fit(X, iris[1])

    np.testing.assert_array_equal(model.get_variables(), reference.get_variables())
    assert model.score(frame, y) == model.validation_scores_[-1] > 0.85
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("zyxw")])


def test_transform_can_give_a_data_frame(iris):
    projected = GMLVQ().set_output(transform="pandas").fit_transform(*iris, scale=True)
    assert list(projected.columns) == ["gmlvq0", "gmlvq1", "gmlvq2", "gmlvq3"]


def test_a_memory_mapped_model_predicts_and_accepts_variables(Model, iris, tmp_path):
    model = Model(random_state=0).fit(*iris)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    np.testing.assert_array_equal(loaded.predict(iris[0]), model.predict(iris[0]))
    loaded.set_variables(model.get_variables() + 1)
    np.testing.assert_array_equal(loaded.prototypes_, model.prototypes_ + 1)


@pytest.mark.parametrize("is_last", [True, False])
def test_a_pipeline_routes_transformed_validation_data(iris, is_last):
    X, y = 100 * iris[0] + 5, iris[1]
    with sklearn.config_context(enable_metadata_routing=True):
        model = GMLVQ(random_state=0).set_fit_request(X_val=True, y_val=True)
        steps = [("scale", StandardScaler()), ("lvq", model)] + ([] if is_last else [("last", NearestCentroid())])
        pipeline = Pipeline(steps, transform_input=["X_val"]).fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
    assert model.validation_scores_[-1] == model.score(pipeline[0].transform(X[1::2]), y[1::2]) > 0.9


def test_grid_search_with_a_validation_fraction(iris):
    pipeline = make_pipeline(StandardScaler(), GMLVQ(validation_fraction=0.2, restore_best=True, random_state=0))
    search = GridSearchCV(pipeline, {"gmlvq__prototype_n_per_class": [1, 2]}, cv=3, error_score="raise").fit(*iris)
    assert search.best_score_ > 0.9
    assert len(search.best_estimator_[-1].validation_scores_) == 10


def test_validation_rows_are_excluded_from_training_and_every_class_remains():
    X, y = np.eye(21), np.repeat([0, 1, 2], [10, 10, 1])
    model = GLVQ(validation_fraction=0.7, solver_params=STOP_BEFORE_TRAINING, random_state=0).fit(X, y)
    assert (model.prototypes_ > 0.01).sum(axis=1).tolist() == [3, 3, 1]


def test_an_unknown_validation_label_counts_as_misclassified(iris):
    X, y = iris
    assert GLVQ().fit(X[:100], y[:100], X[[0, 149]], [0, 2]).validation_scores_[-1] == 0.5


def test_missing_values(Model, iris):
    X, y = iris
    X_missing = np.where(np.random.default_rng(0).random(X.shape) < 0.15, np.nan, X)
    X_missing[y == 0, 1] = X_missing[7] = np.nan
    model = Model(force_all_finite="allow-nan", random_state=0).fit(X_missing, y)

    assert model.score(X_missing, y) > 0.85
    assert np.isfinite(model.predict_proba(X_missing)).all()
    if Model is not GLVQ:
        assert np.isfinite(model.transform(X_missing)).all()
    with pytest.raises(ValueError, match="NaN"):
        Model().fit(X_missing, y)


def test_initial_arrays_are_used_and_not_modified(iris):
    prototypes, matrix = iris[0][[0, 1, 50, 100]], np.arange(8.0).reshape(2, 4)
    params = {"prototype_init": prototypes, "prototype_n_per_class": [2, 1, 1], "relevance_init": matrix}
    model = LGMLVQ(solver_params=STOP_BEFORE_TRAINING, **params).fit(*iris)
    np.testing.assert_array_equal(model.prototypes_, prototypes)
    np.testing.assert_allclose(model.omega_, [matrix / np.linalg.norm(matrix)] * 4)

    LGMLVQ(**params).fit(*iris)
    np.testing.assert_array_equal(prototypes, iris[0][[0, 1, 50, 100]])
    np.testing.assert_array_equal(matrix.ravel(), np.arange(8.0))


def test_feature_importances_identify_the_informative_features(Model):
    rng = np.random.default_rng(0)
    y = np.arange(600) % 3
    X = rng.normal(size=(600, 6))
    X[:, [1, 4]] += 3 * np.eye(3)[y, :2]
    model = Model(random_state=0).fit(X, y)

    assert model.feature_importances_.sum() == pytest.approx(1)
    assert SelectFromModel(model, prefit=True).get_support(indices=True).tolist() == [1, 4]
    if Model is GMLVQ:
        np.testing.assert_allclose(model.feature_importances_, model.lambda_.diagonal())
    assert not hasattr(Model(), "feature_importances_")


@pytest.mark.parametrize("Estimator", [GMLVQ, LGMLVQ])
def test_regularization_keeps_the_matrices_from_collapsing(Estimator, solver_type, iris):
    def fit_model(strength, solver_type=solver_type):
        params = {"relevance_regularization": strength, "max_iter": 60, "random_state": 0}
        return Estimator(solver_type=solver_type, **params).fit(*iris)

    unregularized, weak, strong = fit_model(0), fit_model(0.05), fit_model(100)
    assert unregularized.eigenvalues_.min() < 0.001
    assert weak.eigenvalues_.min() > 0.01
    assert weak.score(*iris) > 0.92
    np.testing.assert_allclose(strong.eigenvalues_, 0.25, atol=0.01)
    np.testing.assert_allclose(weak.eigenvalues_, fit_model(0.05, "lbfgs").eigenvalues_, atol=0.13)


def test_float32_data_is_trained_in_float32(Model, solver_type):
    X, y = load_wine(return_X_y=True)
    X = StandardScaler().fit_transform(np.hstack([X, X[:, :6] ** 2]))
    params = {"solver_type": solver_type, "solver_params": {"max_runs": 3}, "random_state": 0}
    single, double = Model(**params).fit(X.astype(np.float32), y), Model(**params).fit(X, y)

    assert single.get_variables().dtype == np.float32
    np.testing.assert_allclose(single.get_variables(), double.get_variables(), atol=1e-3)
    for rows in X, X.astype(np.float32):
        np.testing.assert_allclose(single.predict_proba(rows), double.predict_proba(X), atol=1e-2)


@pytest.mark.parametrize("unit", [1e-25, 1e-9, 1e9, 1e25])
def test_float32_data_trains_at_any_scale(Model, solver_type, iris, unit):
    X = (iris[0] * unit).astype(np.float32)
    model = Model(solver_type=solver_type, random_state=0).fit(X, iris[1])
    assert model.score(X, iris[1]) > 0.88


@pytest.mark.parametrize("outlier", [1e2, 1e4, -1e9, 1e30])
@pytest.mark.parametrize("cells", [(0, ...), (70, 2), (slice(0, 150, 7), ...)], ids=["row", "cell", "rows"])
def test_fit_is_robust_to_outliers(Model, solver_type, cells, outlier):
    X, y = load_iris(return_X_y=True)
    X_corrupted = X.copy()
    X_corrupted[cells] = outlier
    model = Model(solver_type=solver_type, random_state=0).fit(X_corrupted, y)
    assert model.score(X, y) > 0.92
    assert log_loss(y, model.predict_proba(X)) < 0.25


def test_fit_is_robust_to_an_outlier_with_missing_values(iris):
    X, y = iris
    X_corrupted = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    X_corrupted[3] = 1e9
    assert GMLVQ(force_all_finite="allow-nan", random_state=0).fit(X_corrupted, y).score(X, y) > 0.92


def test_one_row_keeps_its_axis_in_transform(iris):
    assert LGMLVQ().fit(*iris).transform(iris[0][:1]).shape == (1, 4)


@pytest.mark.parametrize(
    ("Estimator", "params", "message"),
    [
        (GLVQ, {"solver_type": "newton"}, "'newton' is not supported; use 'steepest-gradient-descent'"),
        (GLVQ, {"solver_type": dict}, "needs a method solve"),
        (GLVQ, {"solver_type": "wgd", "solver_params": {"k": 1}}, "k must be a whole number of at least 2"),
        (GLVQ, {"solver_type": "wgd", "solver_params": {"loss": 1.1}}, "loss must be"),
        (GLVQ, {"solver_type": "wgd", "solver_params": {"gain": 0.9}}, "gain must be"),
        (
            GLVQ,
            {"solver_type": "adam", "solver_params": {"beta2": 1}},
            "beta2 must be a finite number above 0 and below 1",
        ),
        (GLVQ, {"solver_type": "adam", "solver_params": {"batch_size": 4}}, "max_runs, beta1, beta2, step_size"),
        (GLVQ, {"solver_type": "lbfgs", "solver_params": {"step_size": 1}}, "max_runs, callback, jac, tol, options"),
        (GLVQ, {"solver_type": "bfgs", "solver_params": {"options": {"ftol": 1}}}, "maxiter, gtol"),
        (
            GLVQ,
            {"solver_type": "bfgs", "solver_params": {"max_runs": 2, "options": {"maxiter": 3}}},
            "set the same limit",
        ),
        (GLVQ, {"max_iter": 3, "solver_params": {"max_runs": 2}}, "set the same limit"),
        (GLVQ, {"activation_type": dict}, "activation_type cannot be a custom class"),
        (GLVQ, {"distance_type": dict}, "distance_type cannot be a custom class"),
        (GLVQ, {"discriminant_type": dict}, "discriminant_type cannot be a custom class"),
        (GLVQ, {"class_weight": "even"}, "None, 'balanced' or a dict"),
        (GLVQ, {"class_weight": {"0": 2}}, "classes of y are"),
        (GLVQ, {"class_weight": {0: -1}}, "at least 0"),
        (GLVQ, {"solver_params": {"k": 3}}, "max_runs, batch_size, step_size, callback"),
        (GLVQ, {"solver_params": {"max_runs": 0}}, "max_runs must be a whole number of at least 1"),
        (GLVQ, {"solver_params": {"batch_size": 0.5}}, "batch_size must be a whole number"),
        (GLVQ, {"solver_params": {"step_size": [1, -1]}}, "step_size must be a finite number above 0"),
        (GLVQ, {"solver_params": {"step_size": np.nan}}, "step_size must be a finite number above 0"),
        (GLVQ, {"solver_params": {"step_size": [1, 1, 1]}}, "a number or a pair"),
        (GLVQ, {"solver_params": {"callback": 3}}, "callback must be a function"),
        (GLVQ, {"activation_type": "relu"}, "use 'identity' or 'sigmoid'"),
        (GLVQ, {"activation_params": {"beta": 0}}, "beta must be"),
        (GLVQ, {"prototype_n_per_class": [1, 2]}, "2 entries, but y has 3 classes"),
        (GLVQ, {"prototype_init": np.zeros((2, 4))}, r"shape \(3, 4\)"),
        (GLVQ, {"prototype_init": np.full((3, 4), np.inf)}, "must be finite"),
        (GLVQ, {"validation_fraction": 20}, "below 1"),
        (GLVQ, {"validation_fraction": 0.001}, "holds out none"),
        (GMLVQ, {"distance_type": "euclidean"}, "use 'adaptive-squared-euclidean'"),
        (GMLVQ, {"relevance_n_components": 5}, "from 1 to 4"),
        (GMLVQ, {"relevance_init": np.zeros((4, 4))}, "matrix of zeros"),
        (GMLVQ, {"relevance_regularization": -0.1}, "at least 0"),
        (GMLVQ, {"relevance_regularization": 0.1, "relevance_init": np.ones((2, 4))}, "linearly independent"),
        (LGMLVQ, {"relevance_localization": "p"}, "use 'prototypes' or 'class'"),
    ],
)
def test_invalid_parameters_raise(iris, Estimator, params, message):
    with pytest.raises(ValueError, match=message):
        Estimator(**params).fit(*iris)


def test_invalid_validation_data_raises(iris):
    X, y = iris
    with pytest.raises(ValueError, match="both X_val and y_val"):
        GLVQ().fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="shares no label"):
        GLVQ().fit(X, y, X, y.astype(str))
    with pytest.raises(ValueError, match="features"):
        GLVQ().fit(X, y, X[:, :2], y)


def test_matrices_above_the_size_limit_are_rejected():
    with pytest.raises(ValueError, match="Reduce the features"):
        GMLVQ().fit(np.eye(2, 20_000), [0, 1])
    with pytest.raises(ValueError, match='Use solver_type="lbfgs"'):
        GMLVQ(solver_type="bfgs").fit(np.eye(2, 200), [0, 1])
