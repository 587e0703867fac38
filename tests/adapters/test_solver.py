import math

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.sklvq_compat import patch_sklvq

from cutoff import ACT, Sweep, Threshold
from cutoff.lvq import GLVQ, GMLVQ
from cutoff_adapters.solver import CutoffCallback, ValidationAccuracy

X, Y = load_iris(return_X_y=True)
X = StandardScaler().fit_transform(X)
SHUFFLED_LABELS = np.random.default_rng(0).permutation(Y)
SKLVQ_SOLVERS = ["steepest-gradient-descent", "waypoint-gradient-descent", "adaptive-moment-estimation"]


def make_solver_params(callback, **params):
    return {"max_runs": 12, "callback": callback} | params


def test_default_options_work_with_the_bundled_solver():
    callback = CutoffCallback()
    model = GLVQ(solver_params=make_solver_params(callback, step_size=1e-9), random_state=0)
    model.fit(X, Y, X_val=X, y_val=SHUFFLED_LABELS)
    assert (callback.watched, callback.decision.stop, callback.decision.epoch) == ("val_accuracy", True, 5)
    assert callback.decision.threshold == ACT(3).threshold(5)
    model.fit(X, Y)
    assert (callback.watched, callback.decision.stop, callback.decision.epoch) == ("accuracy", False, 12)


def test_monitor_can_be_the_cost_or_a_function_of_the_state():
    cost_callback = CutoffCallback("fun", rule=Threshold(lambda epoch: -1e9 if epoch >= 2 else None))
    GLVQ(solver_params=make_solver_params(cost_callback)).fit(X, Y)
    assert (cost_callback.decision.stop, cost_callback.decision.epoch) == (True, 2)
    function_callback = CutoffCallback(lambda state: 0.9 if state["nit"] < 3 else 0.1, rule=ACT(3))
    GLVQ(solver_params=make_solver_params(function_callback)).fit(X, Y)
    assert (function_callback.decision.stop, function_callback.decision.epoch) == (True, 3)
    with pytest.raises(ValueError, match="pass mode"):
        CutoffCallback(lambda state: 0.5)


def test_nan_cost_has_diverged():
    callback = CutoffCallback()
    state = {"fun": 1.0, "accuracy": 0.9, "n_classes": 3, "max_runs": 9}
    assert callback(state | {"nit": "Initial"}) is False
    assert callback(state | {"nit": 1, "fun": math.nan}) is True
    assert callback.decision.reason == "diverged"


def test_solver_without_max_runs_requires_max_epochs():
    with pytest.raises(ValueError, match="pass max_epochs"):
        CutoffCallback()({"nit": "Initial", "fun": 1.0})


@pytest.mark.parametrize("solver_type", SKLVQ_SOLVERS)
def test_callback_works_with_the_sklvq_package(solver_type):
    def fit_sklvq(callback):
        params = make_solver_params(callback, step_size=1e-9)
        model = clone(patch_sklvq().GLVQ(solver_type=solver_type, solver_params=params, random_state=0))
        return model.fit(X[::5], Y[::5]).solver_params["callback"]

    accuracy_callback = fit_sklvq(CutoffCallback(ValidationAccuracy(X, SHUFFLED_LABELS)))
    assert (accuracy_callback.watched, accuracy_callback.decision.stop, accuracy_callback.decision.epoch) == (
        "val_accuracy",
        True,
        5,
    )
    assert accuracy_callback.decision.threshold == ACT(3).threshold(5)
    sweep = Sweep(mode="min", max_epochs=20)
    assert fit_sklvq(CutoffCallback(sweep=sweep)).watched == "fun"
    assert [(run.state, run.epochs_trained) for run in sweep.runs] == [("finished", 12)]


def test_sklvq_runs_are_compared_by_their_training_accuracy(tmp_path):
    model = patch_sklvq().GLVQ(solver_params=make_solver_params(CutoffCallback(sweep=tmp_path)), random_state=0)
    model.fit(X[::5], Y[::5] + 1)
    sweep = Sweep(tmp_path)
    assert (sweep.monitor, sweep.best.curve.values[-1]) == ("accuracy", model.score(X[::5], Y[::5] + 1))


def test_fit_that_another_callback_stops_is_finished():
    sweep = Sweep(mode="max")
    callback = CutoffCallback(sweep=sweep)
    GLVQ(solver_params=make_solver_params(lambda state: callback(state) or state["nit"] == 3)).fit(X, Y)
    assert [(run.state, run.epochs_trained) for run in sweep.runs] == [("finished", 3)]


def test_solver_that_cannot_be_stopped_is_an_error():
    with pytest.raises(TypeError, match="cannot be stopped"):
        patch_sklvq().GLVQ(solver_type="lbfgs", solver_params={"callback": CutoffCallback()}).fit(X[::5], Y[::5])


def run_grid_search(callback, **options):
    grid = {
        "gmlvq__solver_params": [make_solver_params(callback, step_size=step_size) for step_size in (0.02, 0.03, 1e-9)]
    }
    pipeline = make_pipeline(StandardScaler(), GMLVQ(random_state=0))
    return GridSearchCV(pipeline, grid, cv=StratifiedKFold(3, shuffle=True, random_state=0), **options).fit(X, Y)


def test_grid_search_in_two_processes_reports_to_one_sweep(tmp_path):
    run_grid_search(CutoffCallback("fun", sweep=tmp_path), n_jobs=2, refit=False, error_score="raise")
    states = [run.state for run in Sweep(tmp_path).runs]
    assert len(states) == 9
    assert set(states) == {"finished", "cut"}


def test_grid_search_never_cuts_the_refit():
    sweep = Sweep(mode="min", max_epochs=12)
    search = run_grid_search(CutoffCallback("fun", sweep=sweep, rule=Threshold(lambda epoch: -1e9)))
    assert [run.state for run in sweep.runs] == ["cut"] * 9
    assert search.best_estimator_[-1].solver_params["callback"].decision.epoch == 12


def test_in_memory_sweep_is_rejected_in_other_processes():
    with pytest.raises(ValueError, match="give it a folder"):
        run_grid_search(CutoffCallback(sweep=Sweep(mode="max")), n_jobs=2, error_score="raise")


def test_runs_are_named_by_the_parameters_that_differ():
    sweep = Sweep(mode="max", dry_run=True)
    for prototype_count, step_size in (1, 0.1), (2, 0.1), (2, 0.5):
        solver_params = make_solver_params(CutoffCallback(sweep=sweep), step_size=step_size)
        GLVQ(prototype_n_per_class=prototype_count, solver_params=solver_params).fit(X, Y)
    assert sweep.runs[-1].name == "prototype_n_per_class=2, step_size=0.5"


@pytest.mark.parametrize("solver_type", [*SKLVQ_SOLVERS, "bfgs", "lbfgs"])
def test_every_bundled_solver_can_be_stopped_and_finishes_its_run(solver_type):
    sweep = Sweep(mode="min", dry_run=True)
    stopping_callback = CutoffCallback("fun", rule=Threshold(lambda epoch: -1e9 if epoch >= 2 else None))
    dry_run_callback = CutoffCallback("fun", sweep=sweep)
    for callback in stopping_callback, dry_run_callback:
        solver_params = make_solver_params(callback, max_runs=200)
        GLVQ(solver_type=solver_type, solver_params=solver_params, random_state=0).fit(X, Y)
    assert (stopping_callback.stopped, stopping_callback.decision.epoch) == (True, 2)
    assert [run.state for run in sweep.runs] == ["finished"]
