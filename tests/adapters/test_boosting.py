"""XGBoost and LightGBM: `train`, `cv` and the scikit-learn wrappers."""

import contextlib
import json

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from support.loops import InjectedError, LightGBMLoop, XGBoostLoop, run_script

import cutoff_adapters.lightgbm
import cutoff_adapters.xgboost
from cutoff import ACT, Plateau, Sweep, Threshold

XGBoostCallback = cutoff_adapters.xgboost.CutoffCallback
LightGBMCallback = cutoff_adapters.lightgbm.CutoffCallback
_X, _Y = make_classification(300, 6, flip_y=0.3, random_state=0)
X = _X[:200]
Y = _Y[:200]
X_VAL = _X[200:]
Y_VAL = _Y[200:]
XGBOOST_PARAMS = {"objective": "binary:logistic", "nthread": 1, "eta": 0.5}
LIGHTGBM_PARAMS = {
    "objective": "binary",
    "num_threads": 1,
    "verbosity": -1,
    "learning_rate": 0.5,
    "min_data_in_leaf": 3,
}

for_each_library = pytest.mark.parametrize("loop", [XGBoostLoop(), LightGBMLoop()], ids=lambda loop: loop.module)


def count_rounds(model):
    return model.num_boosted_rounds() if isinstance(model, xgboost.Booster) else model.current_iteration()


def make_round_4_rule():
    """Return a rule that stops any run with a positive loss at round 4."""
    return Threshold(lambda rounds: -1 if rounds >= 4 else None)


def train_xgboost(callback, rounds=30, evals=("train", "val"), **params):
    data = {"train": xgboost.DMatrix(X, Y, nthread=1), "val": xgboost.DMatrix(X_VAL, Y_VAL, nthread=1)}
    evals = [(data[name], name) for name in evals]
    return xgboost.train(
        XGBOOST_PARAMS | params, data["train"], rounds, evals=evals, callbacks=[callback], verbose_eval=0
    )


def train_lightgbm(*callbacks, rounds=30, **params):
    train_set = lightgbm.Dataset(X, Y)
    valid_sets = [train_set, lightgbm.Dataset(X_VAL, Y_VAL, reference=train_set)]
    return lightgbm.train(LIGHTGBM_PARAMS | params, train_set, rounds, valid_sets=valid_sets, callbacks=list(callbacks))


def test_default_options_monitor_the_validation_set():
    xgboost_callback = XGBoostCallback()
    lightgbm_callback = LightGBMCallback()
    assert train_xgboost(xgboost_callback, evals=("val", "train")).num_boosted_rounds() == xgboost_callback.best_epoch
    assert train_lightgbm(lightgbm_callback).current_iteration() == lightgbm_callback.best_epoch
    for callback in xgboost_callback, lightgbm_callback:
        assert callback.decision.epoch - callback.best_epoch == 10
    assert (xgboost_callback.watched, lightgbm_callback.watched) == ("logloss", "binary_logloss")


def test_training_set_can_be_monitored():
    assert train_xgboost(XGBoostCallback("train-logloss")).num_boosted_rounds() == 30
    assert train_lightgbm(LightGBMCallback("training-binary_logloss")).current_iteration() == 30


@pytest.mark.parametrize(("metric", "mode"), [("auc", "max"), ("pre@3", "max"), ("mphe", "min"), ("error@0.7", "min")])
def test_xgboost_mode_of_built_in_metrics(metric, mode, tmp_path):
    train_xgboost(XGBoostCallback(sweep=tmp_path), rounds=2, eval_metric=["logloss", metric])
    assert (Sweep(tmp_path).monitor, Sweep(tmp_path).mode) == (metric, mode)


@pytest.mark.parametrize(("metric", "mode"), [("auc", "max"), ("fair", "min")])
def test_lightgbm_mode_comes_from_the_evaluation_result(metric, mode, tmp_path):
    train_lightgbm(LightGBMCallback(sweep=tmp_path), rounds=2, metric=[metric, "l2"])
    assert (Sweep(tmp_path).monitor, Sweep(tmp_path).mode) == (metric, mode)


def test_no_evaluation_is_an_error():
    with pytest.raises(ValueError, match="pass validation data"):
        train_xgboost(XGBoostCallback(), evals=())
    with pytest.raises(ValueError, match="pass validation data"):
        lightgbm.train(LIGHTGBM_PARAMS, lightgbm.Dataset(X, Y), callbacks=[LightGBMCallback()])


@pytest.mark.parametrize("restore", [False, True])
@pytest.mark.parametrize(("rule", "rounds"), [(make_round_4_rule(), 4), (Plateau(99), 12)])
def test_cv_history_is_truncated_only_with_restore_best_weights(restore, rule, rounds):
    xgboost_callback = XGBoostCallback(rule=rule, restore_best_weights=restore)
    lightgbm_callback = LightGBMCallback(rule=rule, restore_best_weights=restore)
    xgboost_history = xgboost.cv(XGBOOST_PARAMS, xgboost.DMatrix(X, Y), 12, callbacks=[xgboost_callback])
    xgboost_means = xgboost_history["test-logloss-mean"].tolist()
    lightgbm_history = lightgbm.cv(LIGHTGBM_PARAMS, lightgbm.Dataset(X, Y), 12, callbacks=[lightgbm_callback])
    lightgbm_means = lightgbm_history["valid binary_logloss-mean"]
    for callback, means in (xgboost_callback, xgboost_means), (lightgbm_callback, lightgbm_means):
        assert callback.decision.epoch == rounds > callback.best_epoch
        assert len(means) == (callback.best_epoch if restore else rounds)
        assert means[-1] == (callback.best_value if restore else callback.decision.value)


def test_scikit_learn_wrappers_in_a_grid_search():
    grid = {"learning_rate": [0.1, 0.3]}
    eval_set = [(X_VAL, Y_VAL)]
    sweeps = [Sweep(mode="min", rule=make_round_4_rule()) for _ in range(2)]
    model = xgboost.XGBClassifier(n_estimators=9, n_jobs=1, callbacks=[XGBoostCallback(sweep=sweeps[0])])
    GridSearchCV(model, grid, cv=2).fit(X, Y, eval_set=eval_set, verbose=False)
    model = lightgbm.LGBMClassifier(n_estimators=9, n_jobs=1, verbosity=-1)
    GridSearchCV(model, grid, cv=2).fit(X, Y, eval_X=X_VAL, eval_y=Y_VAL, callbacks=[LightGBMCallback(sweep=sweeps[1])])
    for sweep in sweeps:
        assert [(run.state, run.max_epochs, run.repeat) for run in sweep.runs] == [("cut", 9, 0), ("cut", 9, 1)] * 2


@for_each_library
@pytest.mark.parametrize(("curve", "grace"), [([0.10, 0.12, 0.11, 0.9], 2), ([0.8, 0.9, 0.85], 0)])
def test_restoring_drops_the_trees_after_the_best_round(loop, curve, grace):
    callback = loop.create_adapter(rule=ACT(10), grace=grace, restore_best_weights=True)
    assert count_rounds(loop.train_booster(callback, curve)) == 2
    assert callback.decision.epoch == 3


@for_each_library
@pytest.mark.parametrize("rounds", [1, 2, 3, 4])
def test_continued_training_gives_the_same_stop(loop, rounds, tmp_path):
    curve = [0.5, 0.6] + [0.55] * 6
    callback = loop.create_adapter(rule=Plateau(3))
    loop.train_booster(callback, curve, model=loop.train_booster(callback, curve[:rounds]))
    assert (callback.decision.stop, callback.decision.epoch) == (True, 5)
    first_callback, second_callback = (loop.create_adapter(rule=Plateau(3), sweep=tmp_path, name="a") for _ in range(2))
    loop.train_booster(second_callback, curve, model=loop.train_booster(first_callback, curve[:rounds]))
    assert second_callback.decision == callback.decision


@for_each_library
def test_runs_from_one_base_model_are_separate(loop):
    base_model = loop.train_booster(loop.create_adapter(rule=ACT(10)), [0.8, 0.9])
    sweep = Sweep(mode="max")
    callback = loop.create_adapter(sweep=sweep)
    for _ in range(2):
        loop.train_booster(callback, [0.9] * 4, model=base_model)
    assert [run.curve.epochs.tolist() for run in sweep.runs] == [[3, 4]] * 2


def test_run_ended_by_built_in_early_stopping_is_finished():
    sweep = Sweep(mode="min", dry_run=True)
    with_stopping_callback = LightGBMCallback(sweep=sweep)
    with_stopping_param = LightGBMCallback(sweep=sweep)
    model = xgboost.XGBClassifier(
        n_estimators=50, n_jobs=1, early_stopping_rounds=2, callbacks=[XGBoostCallback(sweep=sweep)]
    )
    model.fit(X, Y, eval_set=[(X_VAL, Y_VAL)], verbose=False)
    best_round = train_lightgbm(with_stopping_callback, lightgbm.early_stopping(2), rounds=50).best_iteration
    assert sweep.runs[-1].state == "finished"
    train_lightgbm(with_stopping_param, rounds=50, early_stopping_rounds=2)
    assert [(run.state, run.epochs_trained < 50) for run in sweep.runs] == [("finished", True)] * 3
    assert [run.best_epoch for run in sweep.runs] == [model.best_iteration + 1, best_round, best_round]


@for_each_library
def test_run_that_raised_is_aborted_once_the_exception_is_handled(loop):
    sweep = Sweep(mode="max")
    callback = loop.create_adapter(sweep=sweep)
    with contextlib.suppress(InjectedError):
        loop.fit_curve(callback, np.full(4, 0.5), crash_epoch=3)
    assert sweep.runs[0].state == "aborted"


def test_lightgbm_run_ended_by_a_custom_callback_is_finished():
    def stop_at_round_3(env):
        if env.iteration == 2:
            raise lightgbm.callback.EarlyStopException(2, env.evaluation_result_list)

    sweep = Sweep(mode="min")
    callback = LightGBMCallback(sweep=sweep)
    train_lightgbm(callback, stop_at_round_3)
    assert sweep.runs[0].state == "finished"


@pytest.mark.parametrize("patience", [3, 25, 100])
def test_model_is_unchanged_with_built_in_early_stopping(patience):
    for sweep in None, Sweep(mode="min"):
        expected = train_lightgbm(lightgbm.early_stopping(patience))
        actual = train_lightgbm(lightgbm.early_stopping(patience), LightGBMCallback(sweep=sweep))
        assert (actual.best_iteration, actual.best_score) == (expected.best_iteration, expected.best_score)
        assert np.array_equal(actual.predict(X_VAL), expected.predict(X_VAL))
    for callback in XGBoostCallback(), XGBoostCallback(sweep=Sweep(mode="min")):
        expected, actual = (
            xgboost.XGBClassifier(n_estimators=30, n_jobs=1, early_stopping_rounds=patience, callbacks=callbacks).fit(
                X, Y, eval_set=[(X_VAL, Y_VAL)], verbose=False
            )
            for callbacks in (None, [callback])
        )
        assert actual.best_iteration == expected.best_iteration
        assert np.array_equal(actual.predict_proba(X_VAL), expected.predict_proba(X_VAL))


def test_model_keeps_every_round_without_restore_and_in_a_dry_run():
    for options in {"restore_best_weights": False, "rule": Plateau(99)}, {"dry_run": True}:
        assert (
            train_xgboost(XGBoostCallback(**options)).num_boosted_rounds()
            == train_lightgbm(LightGBMCallback(**options)).current_iteration()
            == 30
        )


@for_each_library
def test_multi_fit_run_is_truncated_only_at_its_end(loop):
    curve = [0.5, 0.7, 0.6, 0.6, 0.6, 0.6]
    callback = loop.create_adapter(rule=Plateau(9), max_epochs=6)
    model = None
    round_counts = []
    for rounds in 3, 5, 6:
        model = loop.train_booster(callback, curve[:rounds], model=model)
        round_counts.append(count_rounds(model))
    assert round_counts == [3, 5, 2]


@pytest.mark.parametrize(
    ("train_booster", "callback_class", "params"),
    [
        (train_xgboost, XGBoostCallback, {"rate_drop": 0.3}),
        (train_xgboost, XGBoostCallback, {"booster": "gblinear"}),
        (train_lightgbm, LightGBMCallback, {"boosting_type": "dart"}),
    ],
)
def test_booster_that_cannot_be_truncated_raises_or_keeps_every_round(train_booster, callback_class, params):
    restoring_callback = callback_class(restore_best_weights=True)
    with pytest.raises(ValueError, match="cannot be cut back"):
        train_booster(restoring_callback, **params)
    assert restoring_callback.decision is None
    data = xgboost.DMatrix(X_VAL) if callback_class is XGBoostCallback else X_VAL
    expected = train_booster(callback_class(rule=Plateau(99), restore_best_weights=False), **params).predict(data)
    assert np.allclose(train_booster(callback_class(rule=Plateau(99)), **params).predict(data), expected)


def test_training_data_is_not_the_default_under_any_name():
    callback = XGBoostCallback(rule=Plateau(99))
    model = xgboost.XGBClassifier(n_estimators=20, n_jobs=1, callbacks=[callback])
    model.fit(X, Y, eval_set=[(X_VAL, Y_VAL), (X, Y)], verbose=False)
    assert callback.best_value == min(model.evals_result()["validation_0"]["logloss"])


def test_xgboost_mode_of_a_custom_metric_comes_from_maximize():
    data = xgboost.DMatrix(X, Y)
    values = iter([1, 3, 2])
    callback = XGBoostCallback(rule=Plateau(9))
    metric = {"custom_metric": lambda *_: ("profit", next(values)), "maximize": True}
    xgboost.train(XGBOOST_PARAMS, data, 3, evals=[(data, "val")], callbacks=[callback], verbose_eval=False, **metric)
    assert callback.best_value == 3


def test_initially_undefined_metric_is_not_divergence():
    callback = LightGBMLoop().create_adapter(monitor="precision", rule=Plateau(5))
    data = lightgbm.Dataset(X, Y)
    values = iter([np.nan] * 3 + list(np.linspace(0.1, 0.9, 17)))
    options = {"valid_sets": [lightgbm.Dataset(X_VAL, Y_VAL)], "feval": lambda *_: ("precision", next(values), True)}
    assert lightgbm.train(LIGHTGBM_PARAMS, data, 20, callbacks=[callback], **options).current_iteration() == 20


def test_runs_are_named_by_the_parameters_that_differ():
    for train_booster, callback_class, name in (
        (train_xgboost, XGBoostCallback, "eta"),
        (train_lightgbm, LightGBMCallback, "learning_rate"),
    ):
        sweep = Sweep(mode="min")
        for learning_rate in 0.1, 0.001:
            train_booster(callback_class(sweep=sweep), **{name: learning_rate})
        assert [(run.name, run.unit) for run in sweep.runs] == [(f"{name}=0.1", "round"), (f"{name}=0.001", "round")]


def test_seeds_of_one_configuration_are_its_repeats():
    sweep = Sweep(mode="min", repeats=2, dry_run=True)
    for depth in 1, 6:
        for seed in 0, 1:
            train_xgboost(XGBoostCallback(sweep=sweep, repeat=seed), max_depth=depth, seed=seed, subsample=0.7)
    assert sorted((configuration.name, len(configuration.runs)) for configuration in sweep.ranking) == [
        ("max_depth=1", 2),
        ("max_depth=6", 2),
    ]


def test_distributed_lightgbm_is_rejected():
    env = lightgbm.callback.CallbackEnv(
        None, {"num_machines": 2}, 0, 0, 9, [lightgbm.basic.EvalResult("val", "l2", 0.7, False)]
    )
    with pytest.raises(ValueError, match="distributed training"):
        LightGBMCallback()(env)


def test_xgboost_workers_stop_together_and_only_rank_zero_writes(tmp_path):
    stdout = run_script("xgboost_workers", tmp_path)
    rank_0, rank_1 = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2))
    [run] = Sweep(tmp_path / "runs").runs
    assert rank_0 == rank_1 == {"stop": run.epochs_trained, "rounds": run.best_epoch}
    assert stdout.count("Stopped at") == 1


def test_lightgbm_classifier_is_judged_on_encoded_labels():
    def predict_probabilities(label_offset):
        model = lightgbm.LGBMClassifier(n_estimators=30, n_jobs=1, verbosity=-1)
        callback = LightGBMCallback(rule=Plateau(5))
        model.fit(X, Y + label_offset, eval_X=X_VAL, eval_y=Y_VAL + label_offset, callbacks=[callback])
        return callback.best_value, model.predict_proba(X_VAL).tolist()

    assert predict_probabilities(1) == predict_probabilities(0)
