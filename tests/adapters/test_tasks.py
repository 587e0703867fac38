"""In real fits, new validation data starts a task, and folds, seeds and searched preprocessing do not."""

import catboost
import lightgbm
import pytest
import xgboost
from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

from cutoff import Sweep
from cutoff_adapters import catboost as catboost_adapter
from cutoff_adapters import lightgbm as lightgbm_adapter
from cutoff_adapters import xgboost as xgboost_adapter

LEARNING_RATES = (0.1, 0.2, 0.001)


def fit_xgboost(X, X_val, y, y_val, rate, **options):
    callbacks = [xgboost_adapter.CutoffCallback(**options)]
    model = xgboost.XGBRegressor(n_estimators=30, learning_rate=rate, max_depth=2, n_jobs=1, callbacks=callbacks)
    model.fit(X, y, eval_set=[(X_val, y_val)], verbose=False)


def fit_lightgbm(X, X_val, y, y_val, rate, **options):
    model = lightgbm.LGBMRegressor(n_estimators=30, learning_rate=rate, num_leaves=4, n_jobs=1, verbose=-1)
    model.fit(X, y, eval_X=X_val, eval_y=y_val, callbacks=[lightgbm_adapter.CutoffCallback(**options)])


def fit_catboost(X, X_val, y, y_val, rate, **options):
    model = catboost.CatBoostRegressor(30, rate, depth=2, thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(X, y, eval_set=(X_val, y_val), callbacks=[catboost_adapter.CutoffCallback(**options)])


for_each_booster = pytest.mark.parametrize("fit_model", [fit_xgboost, fit_lightgbm, fit_catboost])


def split_data(noise=0, seed=0):
    return train_test_split(*make_friedman1(300, noise=noise, random_state=0), random_state=seed)


@for_each_booster
def test_new_data_starts_a_task(fit_model, tmp_path):
    for noise in 0, 3:
        for rate in LEARNING_RATES:
            fit_model(*split_data(noise), rate, sweep=tmp_path)
    sweep = Sweep(tmp_path)
    assert (sweep.tasks, sweep.runs[0].state, sweep.runs[2].state) == (["", "auto-2"], "finished", "cut")


@for_each_booster
def test_seeds_and_preprocessing_are_one_task(fit_model, tmp_path):
    for rate in LEARNING_RATES:
        for seed in range(2):
            fit_model(*split_data(seed=seed), rate, sweep=tmp_path / "seeds")
    X, X_val, y, y_val = split_data()
    for power in 1, 2:
        for rate in LEARNING_RATES:
            fit_model(X**power, X_val**power, y, y_val, rate, sweep=tmp_path / "preprocessing")
    for sweep in Sweep(tmp_path / "seeds"), Sweep(tmp_path / "preprocessing"):
        assert (sweep.tasks, len(sweep.runs), sweep.runs[-1].state) == ([""], 6, "cut")
