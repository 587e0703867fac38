"""A configuration that is trained again replaces its own result and no other, and any doubt protects the new runs."""

import itertools
import math

import numpy as np
import pytest
from support.sweeps import clear_store_cache, make_random_curves, make_rising_curve, report_values

from cutoff import Sweep
from cutoff.sweep import liveness

ASYMPTOTES = {0.1: 0.7, 0.2: 0.8, 0.3: 0.2, 0.4: 0.75}


@pytest.fixture
def launch_script(tmp_path, monkeypatch):
    """Return a function that trains `curves` as a new process would. `keyword` identifies each run in `Sweep.run`."""

    def launch_script(keyword, curves, command="train.py"):
        clear_store_cache()
        monkeypatch.setattr(liveness, "_INTERPRETER_ID", liveness.generate_id())
        monkeypatch.setattr(liveness, "_get_command_id", lambda: command)
        for learning_rate, curve in curves:
            sweep = Sweep(tmp_path, mode="max", max_epochs=20)
            with sweep.run(**{keyword: f"lr={learning_rate}" if keyword == "name" else {"lr": learning_rate}}) as run:
                report_values(run, curve)
        return sweep

    return launch_script


def make_clean_curves():
    """Return a pair of a learning rate and a curve for each configuration."""
    return [(learning_rate, make_rising_curve(asymptote)) for learning_rate, asymptote in ASYMPTOTES.items()]


def make_leaked_curves():
    """Return the same configurations with the near-perfect curves that label leakage produces."""
    return [
        (learning_rate, make_rising_curve(1 - learning_rate / 100, time_constant=1)) for learning_rate in ASYMPTOTES
    ]


@pytest.mark.parametrize("keyword", ["name", "params", "captured"])
def test_relaunch_on_a_changed_task_replaces_each_result(launch_script, keyword, capsys):
    launch_script(keyword, make_leaked_curves())
    sweep = launch_script(keyword, make_clean_curves())
    assert (sweep.best.name, sweep.best.state, sweep.best.best_value) == (
        "lr=0.2",
        "finished",
        make_rising_curve(0.8)[-1],
    )
    assert [run.state for run in sweep.runs][:3] == ["finished", "finished", "cut"]
    assert len(sweep.runs) == 4
    join_notice, doubt_notice = capsys.readouterr().err.splitlines()[-2:]
    assert "joining 4 earlier runs" in join_notice
    assert "'lr=0.1' leads" in join_notice
    assert "'lr=0.1' does not reproduce" in doubt_notice
    assert [(run.out, run.best_value > 0.99) for run in sweep.set_aside] == [("replaced", True)] * len(sweep.set_aside)
    assert sweep.set_aside[0].name == "lr=0.1"


def test_partial_relaunch_discards_no_other_result_and_says_that_the_best_is_older(launch_script):
    launch_script("name", make_leaked_curves())
    sweep = launch_script("name", [*make_clean_curves()[1:3], (0.5, make_rising_curve(0.85))])
    assert {run.name: run.state for run in sweep.runs}["lr=0.5"] == "finished"
    assert sweep.best.name == "lr=0.1"
    assert "is older than" in sweep.remarks[0]


@pytest.mark.parametrize("keyword", ["name", "params", "captured"])
def test_different_seed_is_the_same_task(launch_script, keyword):
    rng = np.random.default_rng(0)
    for _ in range(3):
        sweep = launch_script(
            keyword, [(learning_rate, curve + rng.normal(0, 0.01, 20)) for learning_rate, curve in make_clean_curves()]
        )
    assert sweep.set_aside == []


def test_equal_captured_params_do_not_imply_a_rerun(launch_script):
    sweep = launch_script("captured", make_leaked_curves() + make_clean_curves())
    assert (sweep.set_aside, sweep.runs[-2].state) == ([], "cut")
    assert launch_script("captured", make_clean_curves(), command="train.py --dropout 0.5").set_aside == []


@pytest.mark.parametrize("keyword", ["params", "captured"])
def test_jobs_whose_params_are_all_equal_are_compared(launch_script, keyword):
    for asymptote in (0.9, 0.91, 0.92, 0.2):
        sweep = launch_script(keyword, [(0.1, make_rising_curve(asymptote))])
    assert (sweep.set_aside, sweep.runs[-1].state) == ([], "cut")


def test_one_changed_configuration_excludes_no_runs(launch_script):
    launch_script("name", make_clean_curves())
    sweep = launch_script("name", [*make_clean_curves()[:2], (0.3, make_rising_curve(0.95))])
    assert (sweep.set_aside, sweep.best.name, sweep.best.state) == ([], "lr=0.3", "finished")


@pytest.mark.parametrize("seed", range(30))
def test_identical_relaunch_keeps_its_best_run(seed):
    sweep = Sweep(mode="max", max_epochs=20, strictness="aggressive")
    best_values = []
    for _ in range(2):
        for index, curve in enumerate(make_random_curves(seed)):
            with sweep.run(str(index)) as run:
                report_values(run, curve)
        best_values.append(sweep.best.best_value)
    assert best_values[1] >= best_values[0]
    assert (sweep.best.state, sweep.set_aside) == ("finished", [])


def test_dry_run_does_not_exempt_the_next_launch():
    sweep = Sweep(mode="max", max_epochs=20)
    for dry_run in (True, False):
        for learning_rate, curve in make_clean_curves():
            with sweep.run(str(learning_rate), dry_run=dry_run) as run:
                report_values(run, curve)
    assert sweep.runs[2].state == "cut"


def test_task_change_is_detected_after_a_shared_constant_prefix(launch_script):
    launch_script("name", [(learning_rate, [0.1] * 3 + curve[:17]) for learning_rate, curve in make_leaked_curves()])
    sweep = launch_script(
        "name", [(learning_rate, [0.1] * 3 + curve[:17]) for learning_rate, curve in make_clean_curves()]
    )
    assert (sweep.best.name, sweep.best.state) == ("lr=0.2", "finished")


def test_best_run_finishes_in_every_launch(launch_script):
    for _ in range(3):
        sweep = launch_script("params", make_clean_curves())
    assert [run.state for run in sweep.runs if run.params == {"lr": 0.2}] == ["finished"]
    assert [run.state for run in sweep.list_attempts("lr=0.2")] == ["finished"] * 3


def open_sweep(directory, **options):
    return Sweep(directory, mode="max", max_epochs=20, verbose=False, **options)


def train_run(sweep, values, name=None, start=1, **options):
    with sweep.run(name, **options) as run:
        report_values(run, values, start)
    return run


@pytest.mark.parametrize("scale", [0.97, 0.8, 0.3])
@pytest.mark.parametrize("seed", range(6))
def test_relaunch_on_harder_data_decides_as_a_new_directory_would(seed, scale, tmp_path):
    new_curves = scale * make_random_curves(seed + 100)
    for name, launches in ("reused", [make_random_curves(seed), new_curves]), ("new", [new_curves]):
        for curves in launches:
            sweep = open_sweep(tmp_path / name)
            for index, curve in enumerate(curves):
                train_run(sweep, curve, params={"index": index})
    reused, new = open_sweep(tmp_path / "reused"), open_sweep(tmp_path / "new")
    assert (len(reused.runs), reused.best.name) == (12, new.best.name)
    assert reused.epochs_trained <= new.epochs_trained + 60


@pytest.mark.parametrize("is_repeat_outer", [False, True])
def test_relaunch_with_repeats_on_harder_data_finds_the_new_winner(is_repeat_outer, tmp_path):
    for asymptotes in [0.9, 0.8, 0.5, 0.4], [0.3, 0.35, 0.45, 0.1]:
        sweep = open_sweep(tmp_path, repeats=3)
        pairs = sorted(itertools.product(range(4), range(3)), key=lambda pair: pair[is_repeat_outer])
        for index, fold in pairs:
            with sweep.run(params={"index": index}, repeat=fold) as run:
                if not run.decision:
                    report_values(run, make_rising_curve(asymptotes[index] + fold / 100))
    assert (sweep.best.name, sweep.best.state) == ("index=2", "finished")


def test_new_configurations_that_all_trail_are_compared_with_each_other(tmp_path):
    for offset, scale in (0, 1.0), (100, 0.3):
        sweep = open_sweep(tmp_path)
        for index in range(10):
            train_run(sweep, make_rising_curve(scale * (0.7 + index % 7 / 30)), params={"index": offset + index})
    assert {run.name: run.state for run in sweep.runs}["index=106"] == "finished"
    assert "is older than" in sweep.remarks[0]


def test_launch_whose_runs_all_lose_gets_a_remark(tmp_path):
    for asymptotes in [0.1, 0.2, 0.9], [0.3, 0.4, 0.35]:
        sweep = open_sweep(tmp_path)
        for asymptote in asymptotes:
            train_run(sweep, make_rising_curve(asymptote))
    assert "All 3 runs of the latest launch lost" in sweep.remarks[0]


def test_retry_of_a_diverged_run_changes_no_other_result(tmp_path):
    sweep = open_sweep(tmp_path)
    for learning_rate, curve in [*make_clean_curves(), (1.0, [0.9, 0.9, math.nan])]:
        train_run(sweep, curve, params={"lr": learning_rate})
    train_run(open_sweep(tmp_path), make_rising_curve(0.4), params={"lr": 1.0})
    assert (sweep.best.name, len(sweep.runs), sweep.set_aside) == ("lr=0.2", 5, [])


@pytest.mark.parametrize("failure", ["aborted", "diverged", "dropped", "running"])
@pytest.mark.parametrize("start", [1, 21])
def test_finished_result_stands_until_a_later_attempt_has_ended_properly(failure, start, tmp_path):
    sweep = open_sweep(tmp_path)
    train_run(sweep, make_rising_curve(0.9), "best")
    train_run(sweep, make_rising_curve(0.89), "second")
    retry = sweep.run("best", max_epochs=40)
    report_values(retry, [0.1, math.nan if failure == "diverged" else 0.2], start)
    if failure == "aborted":
        retry.close(aborted=True)
    if failure == "dropped":
        del retry
    assert (sweep.best.name, sweep.best.best_value) == ("best", make_rising_curve(0.9)[-1])
    assert sweep.best.state == "finished" or (failure, start) == ("running", 21)
    assert len(sweep.runs) == (3 if (failure, start) == ("running", 1) else 2)
    if failure == "aborted":
        assert train_run(sweep, [0.1] * 20).state == "cut"


def test_every_attempt_can_be_restored(tmp_path):
    sweep = open_sweep(tmp_path)
    for asymptote in 0.9, 0.5, 0.7:
        train_run(sweep, make_rising_curve(asymptote), "run")
        train_run(sweep, [0.1] * 20)
    for attempt in sweep.list_attempts("run"):
        sweep.restore("run", attempt=attempt.attempt)
        clear_store_cache()
        assert open_sweep(tmp_path).best.best_value == attempt.best_value
    with pytest.raises(ValueError, match="It has: 1, 2, 3"):
        sweep.restore("run", attempt=4)


def test_equal_params_resume_a_run_of_the_same_launch_but_do_not_replace_it():
    sweep = open_sweep(None)
    train_run(sweep, make_rising_curve(0.9), params={"lr": 1})
    curve = make_rising_curve(0.3)
    epoch_count = len(train_run(sweep, curve, params={"lr": 2}).curve)
    sweep.forget("lr=1")
    train_run(sweep, curve[epoch_count:], start=epoch_count + 1, params={"lr": 2})
    assert [run.curve.values.tolist() for run in sweep.runs] == [curve]
    train_run(sweep, make_rising_curve(0.4), params={"lr": 2})
    assert [run.name for run in sweep.runs] == ["lr=2", "lr=2 #2"]


def test_jobs_that_differ_only_in_a_hidden_seed_keep_every_result(launch_script):
    for learning_rate, seed in itertools.product(ASYMPTOTES, range(3)):
        sweep = launch_script("params", [(learning_rate, make_rising_curve(ASYMPTOTES[learning_rate] - seed / 20))])
    assert (len(sweep.runs), sweep.best.best_value) == (12, make_rising_curve(0.8)[-1])
    assert sweep.epochs_saved > 0


def test_jobs_of_an_array_do_not_announce_each_other(launch_script, capsys):
    for configuration in make_clean_curves():
        launch_script("name", [configuration])
    assert capsys.readouterr().err == ""


def test_workers_that_draw_equal_params_keep_both_results(tmp_path):
    workers = [open_sweep(tmp_path), open_sweep(tmp_path)]
    for worker_index, learning_rate, asymptote in (0, 1, 0.5), (1, 2, 0.9), (0, 2, 0.8):
        train_run(workers[worker_index], make_rising_curve(asymptote), params={"lr": learning_rate})
    assert (len(workers[0].runs), workers[0].best.best_value) == (3, make_rising_curve(0.9)[-1])


def test_result_that_a_short_trial_replaced_stays_in_set_aside():
    sweep = open_sweep(None)
    for epoch_count in 20, 3, 3:
        train_run(sweep, make_rising_curve(0.9)[:epoch_count], "run")
        train_run(sweep, [0.1] * 20)
    assert [(run.name, run.attempt, run.out) for run in sweep.set_aside] == [("run", 1, "replaced")]
    sweep.restore("run")
    assert (sweep.best.best_value, sweep.set_aside) == (make_rising_curve(0.9)[-1], [])


def test_checkpoint_that_is_set_before_a_retraining_reports_is_kept(tmp_path):
    for path in "s3://bucket/old", "s3://bucket/new":
        sweep = open_sweep(tmp_path)
        with sweep.run("run") as run:
            run.checkpoint = path
            report_values(run, make_rising_curve(0.9))
        train_run(sweep, [0.1] * 20)
    assert sweep.best.checkpoint == "s3://bucket/new"
