"""Inside scikit-learn's searches, the callbacks detect their fold and configuration."""

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.datasets import make_friedman1
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

import cutoff_adapters.lightgbm
import cutoff_adapters.xgboost
from cutoff import Sweep

XGBoostCallback = cutoff_adapters.xgboost.CutoffCallback
LightGBMCallback = cutoff_adapters.lightgbm.CutoffCallback
_X, _Y = make_friedman1(600, 5, noise=0.5, random_state=0)
X = _X[:400]
Y = _Y[:400]
EVAL_SET = [(_X[400:], _Y[400:])]
GRID = {"learning_rate": [0.2, 0.003, 0.02], "max_depth": [3, 1]}


def build_regressor(callbacks=None, **params):
    return xgboost.XGBRegressor(n_estimators=60, n_jobs=1, max_bin=32, callbacks=callbacks, **params)


def search_xgboost(sweep, search_class=GridSearchCV, **options):
    model = build_regressor(sweep and [XGBoostCallback(sweep=sweep)], early_stopping_rounds=10)
    return search_class(model, GRID, cv=3, error_score="raise", **options).fit(X, Y, eval_set=EVAL_SET, verbose=False)


def search_lightgbm(sweep):
    model = lightgbm.LGBMRegressor(n_estimators=60, n_jobs=1, verbosity=-1)
    callbacks = [lightgbm.early_stopping(10, verbose=False)] + ([LightGBMCallback(sweep=sweep)] if sweep else [])
    search = GridSearchCV(model, GRID, cv=3, error_score="raise")
    return search.fit(X, Y, eval_X=_X[400:], eval_y=_Y[400:], callbacks=callbacks)


@pytest.mark.parametrize(
    ("run_search", "options"),
    [
        (search_xgboost, {}),
        (search_xgboost, {"n_jobs": 2}),
        (search_xgboost, {"search_class": RandomizedSearchCV, "n_iter": 6, "random_state": 0}),
        (search_lightgbm, {}),
    ],
)
def test_callback_does_not_change_the_best_params_or_the_refitted_model(run_search, options, tmp_path):
    expected = run_search(None, **options)
    actual = run_search(tmp_path, **options)
    assert (actual.best_params_, actual.best_score_) == (expected.best_params_, expected.best_score_)
    assert np.array_equal(actual.predict(X), expected.predict(X))
    sweep = Sweep(tmp_path)
    assert sweep.best.params.items() >= expected.best_params_.items()
    assert [sorted(run.repeat for run in configuration.runs) for configuration in sweep.ranking] == [[0, 1, 2]] * 6
    assert sweep.epochs_trained < 0.8 * 18 * 60


def mask_columns(X, columns):
    return X * (np.arange(X.shape[1]) >= columns)


def test_parameters_of_other_pipeline_steps_distinguish_configurations():
    sweep = Sweep(mode="min")
    model = build_regressor([XGBoostCallback(sweep=sweep, name="ignored")], random_state=np.random.RandomState(0))
    pipeline = Pipeline([("mask", FunctionTransformer(mask_columns)), ("model", model)])
    grid = {"mask__kw_args": [{"columns": columns} for columns in (0, 4, 2)]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(X, Y, model__eval_set=EVAL_SET, model__verbose=False)
    assert [len(configuration.runs) for configuration in sweep.ranking] == [3, 3, 3]
    assert sweep.best.name == "mask__kw_args.columns=0"
    assert search.best_params_ == {"mask__kw_args": {"columns": 0}}


def test_folds_of_cross_val_score_are_repeats():
    sweep = Sweep(mode="min", repeats=3)
    for learning_rate in 0.2, 0.003:
        model = build_regressor([XGBoostCallback(sweep=sweep)], learning_rate=learning_rate)
        cross_val_score(model, X, Y, cv=3, params={"eval_set": EVAL_SET, "verbose": False}, error_score="raise")
    assert [(configuration.name, configuration.state, len(configuration.runs)) for configuration in sweep.ranking] == [
        ("learning_rate=0.2", "finished", 3),
        ("learning_rate=0.003", "cut", 3),
    ]


def test_configuration_within_the_proxy_margin_is_not_cut():
    def compute_states(proxy):
        sweep = Sweep(mode="min", max_epochs=20, repeats=5)
        for name, asymptote in {"leader": 1.0, "close": 1.03, "poor": 1.5}.items():
            for fold in range(5):
                with sweep.run(name, repeat=fold, proxy=proxy) as run:
                    any(run.report(epoch, asymptote + 0.5**epoch) for epoch in range(1, 21))
        return [configuration.state for configuration in sweep.ranking]

    assert compute_states(proxy=False) == ["finished", "cut", "cut"]
    assert compute_states(proxy=True) == ["finished", "finished", "cut"]


def test_searches_that_share_a_directory_are_independent(tmp_path):
    def run_search(grid, y, sweep):
        model = build_regressor(sweep and [XGBoostCallback(sweep=sweep)], early_stopping_rounds=10)
        search = GridSearchCV(model, grid, cv=3).fit(X, y[:400], eval_set=[(_X[400:], y[400:])], verbose=False)
        return search.best_params_, search.best_score_

    noisy_targets = 10 * _X[:, 0] + np.random.default_rng(0).normal(0, 3, len(_X))
    worse_grid = {"learning_rate": [0.01, 0.001, 0.015]}
    for grid, y in (GRID, _Y), (worse_grid, _Y), (GRID, noisy_targets), (GRID, _Y):
        assert run_search(grid, y, tmp_path) == run_search(grid, y, None)
    assert "cut" in {run.state for run in Sweep(tmp_path).runs}
