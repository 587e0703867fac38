"""Everything that release 0.2.0 stored opens whole. Never rewrite the files in `v0_2_0`."""

import json
import math
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from support.loops import CALLBACK_LOOPS, KerasLoop, OptunaLoop
from support.stored import describe_callback, describe_run, describe_sweep, normalize_json

from cutoff import ACT, Outpaced, Plateau, Run, Stalled, Sweep, Target, Threshold, TimeLimit

FIXTURE_DIRECTORY = Path(__file__).with_name("v0_2_0")
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
LOOPS = {loop.module: loop for loop in [*CALLBACK_LOOPS, OptunaLoop()]} | {"hivenas": KerasLoop()}
PLATEAU_CURVE = [0.5, 0.6] + [0.55] * 6
X, Y = load_iris(return_X_y=True)


@pytest.fixture(autouse=True)
def _copy_sweep_directories(tmp_path, monkeypatch):
    for name in "folds", "lifecycle", "boosting":
        shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path / name, copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["as stored", "stored again"])
def load_pickle(request):
    def load_fixture(name):
        value = pickle.loads((FIXTURE_DIRECTORY / f"{name}.pickle").read_bytes())
        return value if request.param == "as stored" else pickle.loads(pickle.dumps(value))

    return load_fixture


@pytest.mark.parametrize("name", ["folds", "lifecycle"])
def test_sweep_directory_has_the_same_runs(name, load_pickle):
    assert normalize_json(describe_sweep(Sweep(name))) == normalize_json(EXPECTED[name])
    assert normalize_json(describe_sweep(load_pickle(f"sweep_directory_{name}"))) == normalize_json(EXPECTED[name])


@pytest.mark.parametrize("name", ["sweep_memory_folds", "sweep_memory_lifecycle"])
def test_in_memory_sweep_has_the_same_runs_and_exclusions(name, load_pickle):
    sweep = load_pickle(name)
    assert normalize_json(describe_sweep(sweep)) == normalize_json(EXPECTED[name])
    assert (sweep.max_epochs, len(sweep.set_aside) > 0) == (20, True)


def test_cut_run_stays_cut_only_under_the_options_that_cut_it():
    sweep = Sweep("lifecycle", max_epochs=20, verbose=False)
    assert sweep.run("outpaced").decision.reason == "outpaced"
    assert sweep.run("aggressive", strictness="aggressive", patience=2, rule=Plateau(9)).decision.reason == "outpaced"
    assert sweep.run("outpaced", strictness="careful").decision is None
    assert sweep.run("aggressive", strictness="aggressive", patience=2, rule=Plateau(8)).decision is None


def test_sweep_directory_accepts_new_runs_and_restores_forgotten_ones():
    sweep = Sweep("folds", max_epochs=20, repeats=3, verbose=False)
    assert sweep.run(params={"lr": 0.3, "net": {"depth": 2}}, repeat=2).decision.stop
    sweep.restore()
    assert Sweep("folds").best.name == "lr=0.4"


def test_summaries_rules_and_replay(load_pickle):
    assert normalize_json([describe_run(run) for run in load_pickle("summaries")]) == normalize_json(
        EXPECTED["summaries"]
    )
    assert load_pickle("rules") == [
        ACT(10, beta=0.15) & Stalled(0.5, min_delta=0.1),
        Plateau(3, 0.01, relative=True, after=0.5, smoothing=3) | Target(0.99) | TimeLimit(60),
        Outpaced("careful") & Threshold(math.log, "logarithm"),
    ]
    assert normalize_json(load_pickle("replay").to_dict()) == normalize_json(EXPECTED["replay"])


@pytest.mark.parametrize("name", ["run_running", "run_stopped"])
def test_run_and_its_state_give_the_same_stop(name, load_pickle):
    unpickled = load_pickle(name)
    restored = Run(Plateau(3), mode="max")
    restored.load_state_dict(EXPECTED[name])
    for run in unpickled, restored:
        assert [run.report(epoch, 0.55).epoch for epoch in (4, 5)][-1] == 5
        assert (run.state, run.decision.reason, run.best_value) == ("cut", "plateau", 0.6)
    assert unpickled.checkpoint == "s3://bucket/2"


@pytest.mark.parametrize("name", LOOPS)
def test_used_callback_keeps_its_options_and_decision_and_works_again(name, load_pickle):
    callback = load_pickle(f"used_{name}")
    assert normalize_json(describe_callback(callback)) == EXPECTED[f"used_{name}"]
    assert LOOPS[name].fit_curve(callback, [0.9, 0.9, 0.1, 0.9]) == 3


@pytest.mark.parametrize("name", ["keras", "xgboost", "lightgbm", "solver"])
def test_callback_state_keeps_its_stop_and_its_curve(name):
    callback = LOOPS[name].create_adapter(rule=Plateau(3))
    callback.load_state_dict(EXPECTED[f"state_{name}"])
    assert (callback.stopped, callback.decision.epoch) == (True, 5)
    assert callback.state_dict()["run"]["reports"] == EXPECTED[f"state_{name}"]["run"]["reports"]


def test_ray_scheduler_restores_its_trials_and_stops_a_new_one(load_pickle):
    def make_trial(trial_id, status, **metadata):
        metadata = SimpleNamespace(**metadata)
        return SimpleNamespace(trial_id=trial_id, status=status, evaluated_params={}, config={}, run_metadata=metadata)

    scheduler = load_pickle("ray_scheduler")
    assert scheduler.decision.reason == "outpaced"
    scheduler.set_search_properties(None, None)
    for stored in json.loads((FIXTURE_DIRECTORY / "ray_trials.json").read_text()):
        scheduler.on_trial_add(None, make_trial(stored["trial_id"], "TERMINATED", cutoff=stored["cutoff"]))
    assert list(map(bool, scheduler.decisions.values())) == [False, False, False, True]
    trial = make_trial("new", "RUNNING")
    results = [{"training_iteration": epoch, "val_accuracy": 0.1} for epoch in (1, 2, 3, 4)]
    assert [scheduler.on_trial_result(None, trial, result) for result in results][-1] == scheduler.STOP


@pytest.mark.parametrize("name", ["xgboost_alone", "xgboost_memory", "xgboost_directory"])
def test_xgboost_model_predicts_and_trains_again(name, load_pickle):
    model = load_pickle(name)
    [callback] = model.callbacks
    expected = dict(EXPECTED[name])
    np.testing.assert_allclose(model.predict_proba(X[::50]), expected.pop("probabilities"), rtol=1e-6)
    assert normalize_json(describe_callback(callback)) == expected
    if name == "xgboost_memory":
        assert callback.sweep.best.name == "a"
    else:
        model.fit(X, Y, eval_set=[(X, Y)], verbose=False)
        assert callback.best_epoch == 4


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("lvq_")])
def test_lvq_model_predicts_and_trains_again(name, load_pickle):
    model = load_pickle(name)
    for method, expected in EXPECTED[name].items():
        np.testing.assert_allclose(getattr(model, method)(X[::30]), expected, rtol=0, atol=1e-10)
    if name == "lvq_gmlvq_sweep":  # Its in-memory sweep belongs to the process that stored it.
        assert model.solver_params["callback"].sweep.best.best_value == model.validation_scores_.max()
    else:
        assert clone(model).fit(X[::2], Y[::2], X[1::2], Y[1::2]).score(X, Y) > 0.85
