"""What release 0.1.0 stored opens and gives the same results. Never rewrite the files in `v0_1_0`."""

import json
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_iris
from support.loops import CALLBACK_LOOPS, KerasLoop, OptunaLoop

from cutoff import ACT, Outpaced, Plateau, Stalled, Target, TimeLimit

FIXTURE_DIRECTORY = Path(__file__).with_name("v0_1_0")
CURVE = [0.5, 0.6] + [0.55] * 6


def load_pickle(name):
    return pickle.loads((FIXTURE_DIRECTORY / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("kind", ["alone", "memory", "folder"])
def test_xgboost_model_that_holds_a_callback(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "mkdir", None)  # Loading must not make the sweep's directory again.
    model = load_pickle(f"xgboost_{kind}")
    expected = json.loads((FIXTURE_DIRECTORY / "xgboost.json").read_text())[kind]
    X, y = load_iris(return_X_y=True)
    [callback] = model.callbacks
    assert np.allclose(model.predict_proba(X[::50]), expected["probabilities"])
    assert (str(callback.decision), callback.watched) == (expected["decision"], expected["watched"])
    if kind == "memory":
        assert [(run.name, run.params) for run in callback.sweep.runs] == [("earlier", {}), ("a", {"depth": 1})]
    if kind == "alone":
        model.fit(X, y, eval_set=[(X, y)], verbose=False)
        assert (callback.decision.epoch, callback.decision.reason) == (3, "plateau")


@pytest.mark.parametrize(
    ("name", "loop"),
    [*((loop.module, loop) for loop in CALLBACK_LOOPS), ("optuna", OptunaLoop()), ("hivenas", KerasLoop())],
)
def test_used_callback_keeps_its_decision_and_works_again(name, loop):
    adapter = load_pickle(f"used_{name}")
    assert (adapter.decision.stop, adapter.decision.epoch, adapter.decision.reason) == (True, 2, "act")
    assert loop.fit_curve(adapter, [0.9, 0.9, 0.1, 0.9]) == 3


def test_ray_scheduler_and_its_trials_judge_a_new_trial():
    def make_trial(trial_id, status, **metadata):
        fields = {"evaluated_params": {}, "config": {}, "run_metadata": SimpleNamespace(**metadata)}
        return SimpleNamespace(trial_id=trial_id, status=status, **fields)

    scheduler = load_pickle("ray_scheduler")
    assert scheduler.decision.reason == "outpaced"
    scheduler.set_search_properties(None, None)
    for stored in sorted(
        json.loads((FIXTURE_DIRECTORY / "ray_trials.json").read_text()), key=lambda stored: stored["trial_id"]
    ):
        scheduler.on_trial_add(None, make_trial(stored["trial_id"], "TERMINATED", cutoff=stored["cutoff"]))
    assert list(map(bool, scheduler.decisions.values())) == [False, False, False, True]
    new = make_trial("new", "RUNNING")
    actions = [
        scheduler.on_trial_result(None, new, {"training_iteration": at, "val_accuracy": 0.1}) for at in (1, 2, 3, 4)
    ]
    assert actions[-1] == scheduler.STOP


def test_in_memory_sweep_and_its_summaries():
    for run in *load_pickle("sweep_memory").runs, *load_pickle("summaries"):
        assert (run.name, run.state, run.params, run.best_value) == ("a", "cut", {"lr": 0.1}, 0.6)
        assert (run.curve.values.tolist(), run.decision.cause) == (CURVE[:5], "rule")


def test_rules():
    assert load_pickle("rules") == [
        ACT(10, beta=0.15) & Stalled(0.5),
        Plateau(3, 0.01) | Target(0.99) | TimeLimit(60),
        Outpaced("careful"),
    ]
