"""Fits that do not compete are never cut, and reading the callers' frames never raises."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    cross_val_predict,
    cross_val_score,
    cross_validate,
    learning_curve,
    permutation_test_score,
    validation_curve,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cutoff import Sweep
from cutoff.lvq import GLVQ
from cutoff_adapters import _callers
from cutoff_adapters.solver import CutoffCallback

Y = np.arange(120) % 3
X = np.random.default_rng(0).normal(size=(120, 3)) + Y[:, None]
GRID = {"prototype_n_per_class": [1, 2]}
NON_COMPETING_CALLS = {
    "learning_curve": lambda model: learning_curve(model, X, Y, cv=2, train_sizes=[0.3, 1.0])[2],
    "parallel learning_curve": lambda model: learning_curve(model, X, Y, cv=2, n_jobs=2, return_times=True)[2],
    "validation_curve": lambda model: validation_curve(model, X, Y, param_name="max_iter", param_range=[9, 2])[1],
    "cross_val_predict": lambda model: cross_val_predict(model, X, Y, cv=3),
    "permutation_test_score": lambda model: permutation_test_score(model, X, Y, cv=2, n_permutations=2)[1],
    "bagging": lambda model: BaggingClassifier(model, 3, random_state=0).fit(X, Y).predict_proba(X),
    "one-vs-rest": lambda model: OneVsRestClassifier(model).fit(X, Y).decision_function(X),
    "feature selection": lambda model: SequentialFeatureSelector(model, cv=2).fit(X, Y).support_,
    "halving": lambda model: HalvingGridSearchCV(model, GRID, cv=2, random_state=0).fit(X, Y).best_score_,
}


def make_model(sweep):
    solver_params = {} if sweep is None else {"callback": CutoffCallback(sweep=sweep)}
    return GLVQ(max_iter=12, solver_params=solver_params, random_state=0)


@pytest.mark.parametrize("name", NON_COMPETING_CALLS)
def test_callback_does_not_change_the_result_of_non_competing_fits(name, tmp_path):
    sweep = Sweep(tmp_path, monitor="fun", max_epochs=12)
    for index in range(8):
        sweep.add(f"unbeatable-{index}", range(1, 13), [-1e6 - index] * 12)
    call = NON_COMPETING_CALLS[name]
    np.testing.assert_array_equal(call(make_model(tmp_path)), call(make_model(None)))
    assert len(sweep.runs) == 8


def test_exemption_is_printed_once(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("cutoff_adapters._sklearn._ANNOUNCED_CALLERS", set())
    cross_val_predict(make_model(tmp_path), X, Y, cv=3)
    assert capsys.readouterr().out.count("_fit_and_predict do not compete") == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda model: cross_val_score(make_pipeline(StandardScaler(), model), X, Y, cv=3),
        lambda model: cross_val_score(model, X, Y, cv=3, n_jobs=2),
        lambda model: cross_validate(model, X, Y, cv=3, return_train_score=True),
    ],
)
def test_folds_of_a_cross_validation_are_repeats(call, tmp_path):
    call(make_model(tmp_path))
    assert len({run.repeat for run in Sweep(tmp_path).runs} - {None}) == 3


def test_fit_inside_a_pipeline_is_a_run(tmp_path):
    make_pipeline(StandardScaler(), clone(make_model(tmp_path))).fit(X, Y)
    assert [(run.state, run.repeat) for run in Sweep(tmp_path).runs] == [("finished", None)]


def test_search_whose_frames_cannot_be_read_trains_in_full(tmp_path, monkeypatch):
    def raise_error():
        raise RuntimeError("no frames")

    monkeypatch.setattr(_callers.inspect, "currentframe", raise_error)
    assert _callers.get_caller_locals("fit") == {}
    searches = [GridSearchCV(make_model(sweep), GRID, cv=2, error_score="raise") for sweep in (tmp_path, None)]
    actual, expected = (search.fit(X, Y).cv_results_["mean_test_score"] for search in searches)
    np.testing.assert_array_equal(actual, expected)
