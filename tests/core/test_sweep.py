import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.sweeps import add_leaders, clear_store_cache, make_random_curves, make_rising_curve, report_values

from cutoff import CutoffWarning, Outpaced, Plateau, Sweep, Target


@pytest.fixture(params=["memory", "directory"])
def sweep(request, tmp_path):
    return Sweep(tmp_path / "runs" if request.param == "directory" else None, mode="max", max_epochs=20)


def reopen_sweep(sweep):
    clear_store_cache()
    return sweep if sweep.folder is None else Sweep(sweep.folder, max_epochs=20)


def read_runs_by_name(sweep):
    return {run.name: run for run in reopen_sweep(sweep).runs}


def test_states_best_run_and_savings(sweep):
    add_leaders(sweep)
    params = {"lr": np.float32(0.5), "layers": (8, 4), "act": np.tanh}
    report_values(sweep.run("best", params=params), make_rising_curve(0.99))
    cut_decision = report_values(sweep.run("poor"), [0.1] * 20)
    report_values(sweep.run("nan"), [0.9, np.nan])
    report_values(sweep.run("live"), [0.9])
    with sweep.run("early") as run:
        report_values(run, [0.9, 0.95])
    with pytest.raises(KeyboardInterrupt), sweep.run("crash") as run:
        report_values(run, [0.9])
        raise KeyboardInterrupt
    runs = read_runs_by_name(sweep)
    sweep = reopen_sweep(sweep)
    states = [runs[name].state for name in ("best", "poor", "nan", "live", "early", "crash")]
    assert states == ["finished", "cut", "diverged", "running", "finished", "aborted"]
    assert runs["poor"].decision == cut_decision
    assert (sweep.best.name, sweep.best.best_epoch) == ("best", 20)
    assert sweep.best.params == {"lr": 0.5, "layers": [8, 4], "act": "tanh"}
    assert sweep.epochs_saved == (20 - cut_decision.epoch) + 18
    assert sweep.epochs_trained == 9 * 20 + cut_decision.epoch + 6


def test_same_name_resumes_from_its_checkpoint(sweep):
    report_values(sweep.run("a", params={"lr": 1}), [0.1, 0.2, 0.3, 0.4])
    report_values(reopen_sweep(sweep).run("a"), [0.35, 0.45, 0.55], start=3)
    (run,) = reopen_sweep(sweep).runs
    assert (run.curve.values.tolist(), run.params) == ([0.1, 0.2, 0.35, 0.45, 0.55], {"lr": 1})


def test_cut_run_stays_cut_unless_the_rule_changed(sweep):
    cut_decision = report_values(add_leaders(sweep).run("a"), [0.1] * 20)
    assert reopen_sweep(sweep).run("a").report(cut_decision.epoch + 1, 0.99) == cut_decision
    assert not reopen_sweep(sweep).run("a", grace=15).report(cut_decision.epoch + 1, 0.1).stop
    assert (read_runs_by_name(sweep)["a"].state, read_runs_by_name(sweep)["a"].decision) == ("running", None)


def test_checkpoint_older_than_the_cut_keeps_the_run_cut(sweep):
    run = add_leaders(sweep).run("a")
    run.report(1, 0.1, can_stop=False)
    checkpoint = run.state_dict()
    cut_decision = report_values(run, [0.1] * 19, start=2)
    resumed = reopen_sweep(sweep).run("a")
    resumed.load_state_dict(checkpoint)
    assert resumed.report(2, 0.1) == cut_decision


def test_reused_name_raises_or_warns(sweep):
    report_values(sweep.run("a", params={"lr": 1}), make_rising_curve(0.9))
    with pytest.raises(ValueError, match="its own name"):
        sweep.run("a", params={"lr": 2})
    with pytest.warns(CutoffWarning, match="starting over"):
        sweep.run("a").report(1, 0.5)


def test_dry_run_records_the_cut_and_saves_nothing(sweep):
    decision = report_values(add_leaders(sweep).run("a", dry_run=True), [0.1] * 20)
    run = read_runs_by_name(sweep)["a"]
    assert (decision.reason, run.decision, run.state, run.epochs_saved) == ("outpaced", decision, "finished", 0)


def test_custom_rule_adds_to_the_comparison_unless_it_contains_outpaced(sweep):
    add_leaders(sweep)
    assert report_values(sweep.run(rule=Target(0.95)), [0.1] * 20).reason == "outpaced"
    assert report_values(sweep.run(rule=Target(0.95)), [0.96]).reason == "target"
    assert report_values(sweep.run(rule=Outpaced() & Plateau(8)), [0.1] * 20).reason == "outpaced&plateau"


def test_runs_stopped_by_their_own_rule_still_set_the_baseline(sweep):
    reasons = [
        report_values(sweep.run(rule=Plateau(12)), [asymptote] * 20).reason for asymptote in (0.9, 0.91, 0.92, 0.1)
    ]
    assert reasons == ["plateau"] * 3 + ["outpaced"]


def test_copies_report_to_one_sweep(sweep):
    for sweep_copy in (sweep, copy.deepcopy(sweep), pickle.loads(pickle.dumps(sweep))):
        sweep_copy.run().report(1, 0.5)
    assert len(sweep.runs) == 3


def test_threads_share_a_sweep(sweep):
    curves = make_random_curves(1, 60)
    with ThreadPoolExecutor(8) as pool:
        decisions = list(pool.map(lambda curve: report_values(sweep.run(), curve), curves))
    assert reopen_sweep(sweep).epochs_trained == sum(decision.epoch for decision in decisions) < curves.size


def test_in_memory_sweep_rejects_runs_from_another_process():
    script = "import pickle, sys; sweep = pickle.load(sys.stdin.buffer); print(len(sweep.runs)); sweep.run()"
    pickled = pickle.dumps(add_leaders(Sweep(mode="max", max_epochs=20)))
    result = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True)
    assert result.stdout.strip() == b"8"
    assert b"give it a folder" in result.stderr


def test_invalid_options_raise_before_the_directory_is_created(tmp_path):
    for options in ({}, {"monitor": "score"}, {"mode": "max", "strictness": "hard"}, {"mode": "max", "grace": -1}):
        with pytest.raises(ValueError, match=r"mode=|strictness|grace"):
            Sweep(tmp_path / "runs", **options)
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="pass max_epochs"):
        Sweep(mode="max").run()
    with pytest.raises(TypeError, match="Unknown option 'lr'"):
        Sweep(mode="max", max_epochs=5).run(lr=0.1)
