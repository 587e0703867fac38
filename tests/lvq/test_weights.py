"""sample_weight and class_weight."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import recall_score
from sklearn.utils.class_weight import compute_sample_weight

from cutoff.lvq import GLVQ, GMLVQ, GeneralizedLearningObjective


@pytest.mark.parametrize("missing_fraction", [0.0, 0.1])
@pytest.mark.parametrize(
    ("solver_type", "options"),
    [("sgd", {"batch_size": 0, "step_size": 0.001}), ("wgd", {"step_size": 0.1}), ("bfgs", {}), ("lbfgs", {})],
)
def test_integer_weights_equal_repeated_rows_in_a_full_batch(Model, iris, solver_type, options, missing_fraction):
    rng = np.random.default_rng(0)
    X, y = np.where(rng.random((150, 4)) < missing_fraction, np.nan, iris[0]), iris[1]
    counts = rng.integers(4, size=len(y))
    params = {"solver_params": options | {"max_runs": 6}, "force_all_finite": "allow-nan", "random_state": 0}
    weighted = Model(solver_type=solver_type, **params).fit(X, y, sample_weight=counts)
    repeated = Model(solver_type=solver_type, **params).fit(X.repeat(counts, axis=0), y.repeat(counts))

    np.testing.assert_allclose(weighted.get_variables(), repeated.get_variables(), atol=1e-9)
    np.testing.assert_allclose(weighted.cost_history_, repeated.cost_history_)


@pytest.mark.parametrize("batch_size", [1, 16])
def test_a_weight_multiplies_the_step(Model, iris, batch_size):
    def fit_variables(step, weight):
        model = Model(solver_params={"batch_size": batch_size, "step_size": step, "max_runs": 2}, random_state=0)
        return model.fit(*iris, sample_weight=weight).get_variables()

    np.testing.assert_allclose(fit_variables(0.001, np.full(150, 4)), fit_variables(0.004, None), atol=1e-12)


def test_a_sample_of_weight_zero_is_excluded(Model, solver_type, iris):
    X, y = iris
    mask = np.arange(len(y)) % 5 > 0
    model = Model(solver_type=solver_type, validation_fraction=0.2, random_state=0)
    expected = model.fit(X[mask], y[mask]).predict_proba(X)
    weighted = model.fit(np.where(mask[:, None], X, 1e6), y, sample_weight=mask).predict_proba(X)
    np.testing.assert_allclose(weighted, expected, atol=1e-9)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_default_steps_are_invariant_to_the_scale_of_the_weights(Model, solver_type, iris, unit):
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 150)
    model = Model(solver_type=solver_type, random_state=0)
    expected = model.fit(*iris, sample_weight=weights).predict(iris[0])
    assert np.mean(model.fit(*iris, sample_weight=unit * weights).predict(iris[0]) == expected) > 0.98


def test_balanced_weights_improve_minority_class_recall(solver_type):
    X, y = make_classification(3000, 5, weights=[0.97], n_clusters_per_class=1, class_sep=0.7, flip_y=0, random_state=0)
    unweighted, balanced = (
        GMLVQ(solver_type=solver_type, class_weight=choice, random_state=0).fit(X, y) for choice in (None, "balanced")
    )
    assert recall_score(y, balanced.predict(X)) > recall_score(y, unweighted.predict(X)) + 0.1
    assert recall_score(y, balanced.predict(X), average="macro") > 0.8


@pytest.mark.parametrize("class_weight", ["balanced", {"b": 3.0}, {"a": 1, "b": 0, "c": 2, "absent": 9}])
def test_class_weights_are_in_the_cost_and_the_accuracies(iris, class_weight):
    X, y = iris[0][30:], np.array(list("abc"))[iris[1][30:]]
    states = []
    model = GLVQ(class_weight=class_weight, solver_params={"callback": states.append}).fit(X, y, X, y)
    weights = compute_sample_weight(class_weight, y)

    unweighted = GLVQ().fit(X, y)
    unweighted.set_variables(model.get_variables())
    assert states[-1]["fun"] == pytest.approx(GeneralizedLearningObjective()(unweighted, X, iris[1][30:], weights))
    assert states[-1]["accuracy"] == pytest.approx(model.score(X, y, sample_weight=weights))
    assert states[-1]["val_accuracy"] == pytest.approx(states[-1]["accuracy"])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.ones(3), "one weight for each of 150"),
        (np.linspace(-1, 1, 150), "not negative"),
        (np.full(150, np.nan), "finite"),
        (np.zeros(150), "zero for all"),
    ],
)
def test_invalid_weights_raise(iris, weights, message):
    with pytest.raises(ValueError, match=message):
        GLVQ().fit(*iris, sample_weight=weights)
