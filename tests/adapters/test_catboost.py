"""CatBoost with its real metrics. The assertions are on the model that `fit` leaves."""

import numpy as np
import pytest
from catboost import CatBoostClassifier, CatBoostError, CatBoostRanker, CatBoostRegressor, Pool
from sklearn.datasets import make_friedman1
from sklearn.model_selection import GridSearchCV
from support.loops import call_isolated

from cutoff import Plateau, Sweep, Threshold
from cutoff.monitor import compute_fingerprint
from cutoff_adapters.catboost import CutoffCallback

_X, _Y = make_friedman1(300, 5, noise=3, random_state=0)
X, X_VAL = _X[:200], _X[200:]
Y, Y_VAL = _Y[:200], _Y[200:]
PARAMS = {"iterations": 60, "learning_rate": 0.6, "depth": 3, "border_count": 16, "thread_count": 1, "verbose": 0}


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # CatBoost writes its logs to the working directory.


def fit_regressor(*callbacks, eval_set=(X_VAL, Y_VAL), init_model=None, **params):
    model = CatBoostRegressor(**PARAMS | params)
    return model.fit(X, Y, eval_set=eval_set, callbacks=list(callbacks) or None, init_model=init_model)


def test_stopped_model_ends_at_its_best_round_unless_use_best_model_is_off():
    sweep = Sweep(mode="min")
    callback = CutoffCallback(sweep=sweep, rule=Plateau(5))
    model = fit_regressor(callback)
    [run] = sweep.runs
    assert (run.state, run.max_epochs, run.epochs_trained) == ("cut", 60, model.tree_count_ + 5)
    assert run.best_value == pytest.approx(np.sqrt(np.mean((model.predict(X_VAL) - Y_VAL) ** 2)))
    assert run.params.items() >= {"learning_rate": 0.6, "depth": 3}.items()
    assert callback.training.context.fingerprint == compute_fingerprint(X_VAL, Y_VAL)
    assert fit_regressor(CutoffCallback(rule=Plateau(5)), use_best_model=False).tree_count_ == run.epochs_trained


@pytest.mark.parametrize(
    ("params", "metric", "mode"),
    [
        ({}, "Logloss", "min"),
        ({"eval_metric": "AUC", "custom_metric": ["Accuracy"]}, "AUC", "max"),
        ({"eval_metric": "ZeroOneLoss", "custom_metric": ["AUC"]}, "ZeroOneLoss", "min"),
        ({"eval_metric": "F1", "class_weights": [1, 3]}, "F1", "max"),
        ({"eval_metric": "F:beta=2", "custom_metric": ["F:beta=1"]}, "F:beta=2", "max"),
        ({"loss_function": "MultiClass"}, "MultiClass", "min"),
    ],
)
def test_classifier_is_judged_by_its_eval_metric(params, metric, mode):
    callback = CutoffCallback(rule=Plateau(99))
    model = CatBoostClassifier(**PARAMS | params).fit(X, Y > 14, eval_set=(X_VAL, Y_VAL > 14), callbacks=[callback])
    assert (callback.watched, callback.training.mode, callback.best_epoch) == (metric, mode, model.tree_count_)


def test_ranker_is_judged_by_the_metric_of_its_objective():
    train_pool, val_pool = (Pool(x, y / 40, group_id=np.arange(len(y)) // 10) for x, y in [(X, Y), (X_VAL, Y_VAL)])
    callback = CutoffCallback(sweep="runs")
    model = CatBoostRanker(**PARAMS, custom_metric="MRR").fit(train_pool, eval_set=val_pool, callbacks=[callback])
    assert (callback.watched, Sweep("runs").mode, callback.best_epoch) == ("PFound", "max", model.tree_count_)


@pytest.mark.parametrize(("monitor", "dataset"), [(None, "validation_1"), ("validation_0-RMSE", "validation_0")])
def test_default_of_several_eval_sets_is_the_last(monitor, dataset):
    callback = CutoffCallback(monitor, rule=Plateau(99))
    model = fit_regressor(callback, eval_set=[(X, Y), (X_VAL, Y_VAL)])
    assert callback.best_value == min(model.evals_result_[dataset]["RMSE"])


def test_metric_period_reports_only_the_evaluated_rounds():
    sweep = Sweep(mode="min")
    model = fit_regressor(CutoffCallback(sweep=sweep), metric_period=25)
    [run] = sweep.runs
    assert (run.state, run.curve.epochs.tolist(), run.best_epoch) == ("finished", [1, 26, 51, 60], model.tree_count_)


@pytest.mark.parametrize(
    ("params", "patience"), [({"early_stopping_rounds": 4}, 4), ({"od_wait": 4}, 4), ({"od_type": "Iter"}, 20)]
)
def test_built_in_early_stopping_finishes_the_run_with_the_same_model(params, patience):
    sweep = Sweep(mode="min")
    callback = CutoffCallback(sweep=sweep)
    model = fit_regressor(callback, **params)
    assert np.array_equal(model.predict(X_VAL), fit_regressor(**params).predict(X_VAL))
    assert [(run.state, run.epochs_trained) for run in sweep.runs] == [("finished", model.tree_count_ + patience)]
    assert callback.training.context.early_stopping_patience == patience


def test_init_model_continues_the_run():
    sweep = Sweep(mode="min", max_epochs=10)
    callback = CutoffCallback(sweep=sweep, rule=Threshold(lambda rounds: -1 if rounds >= 8 else None))
    params = {"iterations": 5, "learning_rate": 0.1}
    model = fit_regressor(callback, init_model=fit_regressor(callback, **params), **params)
    assert ([run.curve.epochs.tolist() for run in sweep.runs], model.tree_count_) == ([list(range(1, 9))], 8)


def test_grid_search_selects_the_same_model_in_fewer_rounds():
    def run_search(**fit_params):
        search = GridSearchCV(CatBoostRegressor(**PARAMS), {"learning_rate": [0.1, 0.001]}, cv=3, error_score="raise")
        return search.fit(X, Y, eval_set=(X_VAL, Y_VAL), **fit_params)

    assert np.array_equal(run_search(callbacks=[CutoffCallback(sweep="runs")]).predict(X), run_search().predict(X))
    assert [(each.state, len(each.runs)) for each in Sweep("runs").ranking] == [("finished", 3), ("cut", 3)]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"task_type": "GPU"}, "callbacks are not supported for GPU"), ({"eval_set": None}, "pass validation data")],
)
def test_fit_that_cannot_be_judged_raises(options, message):
    with pytest.raises(CatBoostError, match=message):
        call_isolated(fit_regressor, CutoffCallback("RMSE"), **options)
