"""The script that wrote the files in this directory, with cutoff 0.2.0 (b2f43d0) and the `tests/` of 5842ef3."""

import json
import math
import pickle
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from sklearn.datasets import load_iris
from support.lightning_parts import Scripted, fit
from support.loops import CALLBACKS, Keras, Optuna, Transformers
from support.stored import describe_callback, describe_run, describe_sweep
from xgboost import XGBClassifier

import cutoff
import cutoff.sweep.liveness
from cutoff import ACT, Outpaced, Plateau, Run, Stalled, Sweep, Target, Threshold, TimeLimit, lvq
from cutoff_adapters import keras, lightning, ray, solver, xgboost

warnings.simplefilter("ignore")
cutoff.sweep.liveness._machine = lambda: ""  # The process ids must mean nothing to a reader.
X, y = load_iris(return_X_y=True)
PLATEAU_CURVE = [0.5, 0.6] + [0.55] * 6
expected = {}


def save(name, value):
    Path(f"{name}.pickle").write_bytes(pickle.dumps(value))


def make_curve(limit):
    return (limit * (1 - np.exp(-np.arange(1, 21) / 3))).round(4).tolist()


def train(run, values, start=1):
    with run:
        for epoch, value in enumerate(values, start):
            if run.report(epoch, value, checkpoint=f"s3://bucket/{run.key}/{value}" if epoch > 18 else None):
                break
    return run


def fill_folds(sweep):
    for rate, limit in (0.1, 0.9), (0.2, 0.95), (0.3, 0.3), (0.4, 0.97), (0.5, 0.8):
        for fold in range(3):
            run = sweep.run(params={"lr": rate, "net": {"depth": 2}}, repeat=fold)
            train(run, [] if run.decision else make_curve(limit - fold / 100))
    sweep.forget("lr=0.4", "lr=0.1")
    sweep.restore("lr=0.1")
    return sweep


def fill_lifecycle(sweep):
    train(sweep.run("stale"), make_curve(0.1))
    train(sweep.run("relaunched"), make_curve(0.2))
    train(sweep.run("relaunched"), make_curve(0.8))
    for index in range(6):
        sweep.add(f"added-{index}", range(1, 21), make_curve(0.85 + index / 100), rank_by="last" if index else "best")
    train(sweep.run("leader", params={"lr": 0.1}, captured={"batch": 8}, unit="step"), make_curve(0.95))
    train(sweep.run("outpaced"), make_curve(0.1))
    train(sweep.run("aggressive", strictness="aggressive", patience=2, rule=Plateau(9)), make_curve(0.1))
    train(sweep.run("plateau", rule=Plateau(1)), [0.99, 0.98, 0.97])
    train(sweep.run("target", rule=Target(0.9)), [0.91])
    train(sweep.run("dry", dry_run=True), make_curve(0.1))
    train(sweep.run("diverged"), [0.9, math.nan])
    train(sweep.run("glitch", grace=20), [*make_curve(0.7)[:12], 9.0, *make_curve(0.7)[13:]])
    sweep.add("pruned", [1, 2], [0.1, 0.2], state="cut")
    interrupted = sweep.run("resumed", grace=20)
    for epoch, value in enumerate(make_curve(0.9)[:8], 1):
        interrupted.report(epoch, value)
    interrupted.close(aborted=True)
    train(sweep.run("resumed", grace=20), make_curve(0.9)[5:], start=6)
    aborted = sweep.run("aborted")
    aborted.report(1, 0.5)
    aborted.close(aborted=True)
    sweep.add("running", [1, 2], [0.3, 0.5], state="running")
    return sweep


def save_sweeps():
    options = {"monitor": "val_accuracy", "max_epochs": 20, "verbose": False}
    for name, fill, repeats in ("folds", fill_folds, 3), ("lifecycle", fill_lifecycle, None):
        in_directory = fill(Sweep(name, repeats=repeats, **options))
        expected[name] = describe_sweep(Sweep(name))
        in_directory.folder = Path(name)  # The pickle must open wherever a test copies the directory.
        save(f"sweep_directory_{name}", in_directory)
        in_memory = fill(Sweep(repeats=repeats, **options))
        expected[f"sweep_memory_{name}"] = describe_sweep(in_memory)
        save(f"sweep_memory_{name}", in_memory)
    save("summaries", in_memory.ranking)
    expected["summaries"] = [describe_run(run) for run in in_memory.ranking]


def save_runs():
    rules = [
        ACT(10, beta=0.15) & Stalled(0.5, min_delta=0.1),
        Plateau(3, 0.01, relative=True, after=0.5, smoothing=3) | Target(0.99) | TimeLimit(60),
        Outpaced("careful") & Threshold(math.log, "logarithm"),
    ]
    save("rules", rules)
    for name, length in ("run_running", 3), ("run_stopped", 5):
        run = Run(Plateau(3), mode="max")
        for epoch, value in enumerate(PLATEAU_CURVE[:length], 1):
            run.report(epoch, value, checkpoint=f"s3://bucket/{epoch}")
        save(name, run)
        expected[name] = run.state_dict()
    curves = {f"run-{index}": make_curve(limit) for index, limit in enumerate([0.9, 0.8, 0.1, 0.95, 0.2, 0.3])}
    replay = cutoff.replay(curves, "val_accuracy")
    save("replay", replay)
    expected["replay"] = replay.to_dict()


def save_callbacks():
    loops = {loop.module: loop for loop in [*CALLBACKS, Optuna()]}
    for name, loop in loops.items():
        callback = loop.make(rule=ACT(10), grace=1)
        loop.fit(callback, [0.9, 0.1, 0.9])
        save(f"used_{name}", callback)
        expected[f"used_{name}"] = describe_callback(callback)
    for name in "keras", "xgboost", "lightgbm", "solver":
        callback = loops[name].make(rule=Plateau(3))
        loops[name].fit(callback, PLATEAU_CURVE)
        expected[f"state_{name}"] = callback.state_dict()
    hivenas = keras.TerminateOnThreshold("val_accuracy", 0.15)
    Keras().fit(hivenas, [0.9, 0.1, 0.9])
    save("used_hivenas", hivenas)
    expected["used_hivenas"] = describe_callback(hivenas)
    watcher = cutoff.Watcher("val_accuracy", rule=Plateau(3))
    watcher.begin(horizon=8)
    for epoch, value in enumerate(PLATEAU_CURVE[:3], 1):
        watcher.observe(epoch, {"val_accuracy": value})
    save("watcher", watcher)


def save_checkpoints(temporary_directory):
    for name, epochs in ("running", 3), ("stopped", 8):
        callback = lightning.CutoffCallback(rule=Plateau(3), restore_best_weights=True)
        fit(Scripted(PLATEAU_CURVE), callback, max_epochs=epochs).save_checkpoint(f"lightning_{name}.ckpt")
    loop = Transformers()
    trainer = loop.trainer(loop.make(monitor=None, rule=Plateau(3)), PLATEAU_CURVE[:3], temporary_directory)
    trainer.train()
    states = {key: state for key, state in trainer.state.stateful_callbacks.items() if key.startswith("cutoff")}
    Path("transformers_state.json").write_text(json.dumps(states) + "\n")

    scheduler = ray.CutoffScheduler("val_accuracy", max_epochs=20, verbose=False)
    scheduler.set_search_properties(None, None)
    trials = []
    for index, limit in enumerate([0.9, 0.91, 0.92, 0.1]):
        trial = SimpleNamespace(trial_id=str(index), evaluated_params={}, config={}, run_metadata=SimpleNamespace())
        for epoch, value in enumerate(make_curve(limit), 1):
            result = {"training_iteration": epoch, "val_accuracy": value}
            if scheduler.on_trial_result(None, trial, result) == scheduler.STOP:
                break
        scheduler.on_trial_complete(None, trial, result)
        trials.append({"trial_id": trial.trial_id, "cutoff": trial.run_metadata.cutoff})
    save("ray_scheduler", scheduler)
    Path("ray_trials.json").write_text(json.dumps(trials) + "\n")


def save_models():
    for name, sweep in ("alone", None), ("memory", Sweep(mode="min")), ("directory", "boosting"):
        callback = xgboost.CutoffCallback(sweep=sweep, name=sweep and "a", params={"depth": 1})
        model = XGBClassifier(n_estimators=4, max_depth=1, n_jobs=1, callbacks=[callback])
        model.fit(X, y, eval_set=[(X, y)], verbose=False)
        callback._folder = callback._folder and Path("boosting")
        save(f"xgboost_{name}", model)
        expected[f"xgboost_{name}"] = describe_callback(callback)
        expected[f"xgboost_{name}"]["probabilities"] = model.predict_proba(X[::50]).tolist()

    callback = solver.CutoffCallback(sweep=Sweep(monitor="val_accuracy"), name="first")
    validated = solver.CutoffCallback(solver.ValidationAccuracy(X[1::10], y[1::10]))
    models = {
        "glvq": lvq.GLVQ(prototype_n_per_class=[1, 2, 1], class_weight="balanced"),
        "glvq_adam": lvq.GLVQ(solver_type=lvq.AdaptiveMomentEstimation, max_iter=5),
        "glvq_bfgs": lvq.GLVQ(solver_type=lvq.BroydenFletcherGoldfarbShanno, max_iter=5),
        "glvq_validation_accuracy": lvq.GLVQ(solver_params={"max_runs": 6, "callback": validated}),
        "gmlvq": lvq.GMLVQ(relevance_n_components=2, restore_best=True, relevance_regularization=0.01),
        "gmlvq_lbfgs": lvq.GMLVQ(solver_type=lvq.LimitedMemoryBfgs, max_iter=5),
        "gmlvq_sweep": lvq.GMLVQ(solver_params={"max_runs": 6, "callback": callback}),
        "lgmlvq": lvq.LGMLVQ(solver_type=lvq.SteepestGradientDescent, relevance_localization="class"),
        "lgmlvq_waypoint": lvq.LGMLVQ(solver_type=lvq.WaypointGradientDescent, max_iter=8),
    }
    for name, model in models.items():
        model.set_params(random_state=0).fit(X[::2], y[::2], X[1::2], y[1::2])
        methods = [method for method in ("predict_proba", "decision_function", "transform") if hasattr(model, method)]
        expected[f"lvq_{name}"] = {method: getattr(model, method)(X[::30]).tolist() for method in methods}
        save(f"lvq_{name}", model)


if __name__ == "__main__":
    import tempfile

    save_sweeps()
    save_runs()
    save_callbacks()
    with tempfile.TemporaryDirectory() as directory:
        save_checkpoints(directory)
    save_models()
    Path("expected.json").write_text(json.dumps(expected) + "\n")
