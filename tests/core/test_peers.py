"""Outliers and failed runs never set the baseline, and a stop is valid only while its baseline run is a peer."""

import os
import pickle
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas
import pytest
from support.sweeps import add_leaders, clear_store_cache, make_rising_curve, report_values

from cutoff import ACT, CutoffWarning, Sweep
from cutoff.sweep import liveness

STRONG_CURVE = make_rising_curve(0.99)
MEDIUM_CURVE = make_rising_curve(0.6)
LEADER_SCRIPT = """
import sys, cutoff
run = cutoff.Sweep(sys.argv[1], mode="max", max_epochs=20).run("leader")
for epoch in range(1, 16):
    run.report(epoch, 0.99 * (1 - 0.7**epoch))
print(flush=True)
input()
"""


def create_sweep(**options):
    return Sweep(**{"mode": "max", "max_epochs": 20} | options)


def open_directory_sweep(path, **options):
    clear_store_cache()
    return create_sweep(folder=path, verbose=False, **options)


def add_weak_runs(sweep):
    for index in range(6):
        sweep.add(f"weak-{index}", range(1, 21), make_rising_curve(0.5 + index / 1000))
    return sweep


def train_run(sweep, values, name=None, **options):
    with sweep.run(name, **options) as run:
        report_values(run, values)
    return run


@pytest.mark.parametrize("epochs", [[1], [2], [7], [19], [20], [5, 6], [4, 12]], ids=str)
def test_outlier_is_neither_the_baseline_nor_the_best(epochs):
    sweep = create_sweep(mode="min")
    losses = 1.2 - np.array(MEDIUM_CURVE)
    with_outlier = losses.copy()
    with_outlier[np.array(epochs) - 1] = 0.0
    with pytest.warns(CutoffWarning, match="far better than the rest of its curve"):
        train_run(sweep, with_outlier, "outlier")
    assert train_run(sweep, losses - 0.05, "healthy").state == "finished"
    assert sweep.best.name == "healthy"
    assert sweep.runs[0].glitches == tuple(epochs)
    assert "'outlier'" in sweep.remarks[0]


@pytest.mark.parametrize(
    "values",
    [
        [*make_rising_curve(0.5, 19), 0.8],  # A last epoch with averaged weights.
        make_rising_curve(0.5, 10) + [0.8] * 10,  # A learning rate decay step.
        [0.2, 0.6, 0.9, 0.7, *np.linspace(0.55, 0.5, 16)],  # Early overfitting.
    ],
)
def test_genuine_jump_or_peak_is_not_an_outlier(values):
    sweep = create_sweep()
    train_run(sweep, values)
    assert (sweep.best.best_value, sweep.best.glitches) == (max(values), ())


@pytest.mark.filterwarnings("ignore:The value .* is far better")
@pytest.mark.parametrize(
    ("monitor", "values", "expected"),
    [
        ("val_acc", [0.0, 0.93, 0.95, 0.02, 0.03, 0.03, 0.026, 0.026, 0.026, 0.026], 0.95),
        ("val_acc", [0.9, 0.933, 0.967, 1.0, 0.967, 0.967], 1.0),
        ("val_acc", [0.1, 0.11, 0.12, 0.11, 1.0, 1.0], 1.0),
        ("val_acc", [0.5, 0.6, 1.0, 0.65, 0.66, 0.67], 0.67),
        ("val_acc", [50, 60, 100, 65, 66, 67], 67),
        ("val_acc", [0.5, 0.6, 0.62, 64.0, 0.66, 0.67], 0.67),
        ("reward", [0.5, 0.6, 0.62, 64.0, 0.66, 0.67], 64.0),
        ("reward", [0.1, 0.2, 0.21, 1.0, 0.22, 0.2], 1.0),
        ("val_error", [0.1, 0.05, 0.025, 0.0, 0.025, 0.025], 0.0),
        ("val_loss", [0.3, 0.52, 0.53, 0.535, 0.54, 0.55, 0.555, 0.56], 0.3),
        ("val_loss", [1.0, 1e-2, 1e-4, 1e-6, 1e-8, 0.0], 0.0),
        ("val_loss", [0.9, 0.7, 0.55, 0.0, 0.38, 0.33, 0.3, 0.28], 0.28),
        ("val_loss", [0.52, 0.31, 0.6, 1e-7, 0.35, 0.55], 0.31),
        ("val_loss", [0.9, 0.7, 0.68, 0.0, 0.0, 0.0], 0.68),
        ("val_loss", [0.5, 0.49, 0.48, -1.0, 0.47, 0.46], 0.46),
    ],
)
def test_best_value_leaves_out_only_what_cannot_be_real(monitor, values, expected):
    sweep = Sweep(monitor=monitor, max_epochs=len(values))
    assert train_run(sweep, values).best_value == sweep.best.best_value == expected


def test_suspicious_value_is_a_result_but_cuts_no_run():
    sweep = create_sweep()
    with pytest.warns(CutoffWarning, match="counts as a result, but cuts no other run"):
        train_run(sweep, [*MEDIUM_CURVE[:12], 0.97, *MEDIUM_CURVE[13:]], "spike")
    assert train_run(sweep, make_rising_curve(0.61)).state == "finished"
    assert (sweep.best.name, "'spike'" in sweep.remarks[0]) == ("spike", True)


def test_unconfirmed_outlier_of_a_running_run_cuts_no_run():
    sweep = add_weak_runs(create_sweep())
    outlier_run = sweep.run()
    report_values(outlier_run, [*make_rising_curve(0.52)[:8], 50.0])
    assert train_run(sweep, MEDIUM_CURVE).state == "finished"


@pytest.mark.parametrize("failure", ["diverged", "aborted", "dropped"])
def test_failed_leader_is_excluded(failure):
    sweep = add_weak_runs(create_sweep())
    leader = sweep.run("leader")
    report_values(leader, STRONG_CURVE[:15])
    assert train_run(sweep, MEDIUM_CURVE, "early").state == "cut"
    assert sweep.worth_resuming == []
    if failure == "diverged":
        leader.report(16, np.nan)
    elif failure == "aborted":
        leader.close(aborted=True)
    del leader
    assert [run.name for run in sweep.worth_resuming] == ["early"]
    resumed = sweep.run("early")
    assert not resumed.decision
    assert not report_values(resumed, MEDIUM_CURVE[len(resumed.curve) :], start=len(resumed.curve) + 1).stop
    assert sweep.best.name == "early"


def test_killed_leader_is_excluded(tmp_path):
    sweep = add_weak_runs(open_directory_sweep(tmp_path))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", LEADER_SCRIPT, tmp_path], **pipes) as leader:
        leader.stdout.readline()
        assert train_run(sweep, MEDIUM_CURVE).state == "cut"
        leader.kill()
        os.waitid(os.P_PID, leader.pid, os.WEXITED | os.WNOWAIT)  # It remains a zombie process.
        assert train_run(sweep, MEDIUM_CURVE).state == "finished"
    assert {run.name: run.out for run in sweep.runs}["leader"] == "killed"


def test_silence_timeout_does_not_depend_on_the_writers_clock(tmp_path, monkeypatch):
    leader = add_weak_runs(open_directory_sweep(tmp_path)).run("leader")
    report_values(leader, STRONG_CURVE[:15])
    (path,) = tmp_path.glob("leader.*")
    os.utime(path, (0, time.time() + 10**6))
    sweep = open_directory_sweep(tmp_path)
    assert train_run(sweep, MEDIUM_CURVE).state == "cut"
    monkeypatch.setattr(liveness, "SILENCE_TIMEOUT_SECONDS", 0.2)
    time.sleep(0.3)
    assert sweep.best.name != "leader"
    leader.report(16, STRONG_CURVE[15], seconds=5)
    os.utime(path, (0, 0))
    assert sweep.best.name == "leader"
    assert open_directory_sweep(tmp_path).best.name != "leader"  # A new reader has only the file's mtime.


def test_report_refutes_that_a_process_is_gone(tmp_path, monkeypatch):
    """A clone of this virtual machine has its boot id, but other processes."""
    leader = open_directory_sweep(tmp_path).run("leader")
    leader.report(1, 0.5)
    monkeypatch.setattr(liveness, "is_process_alive", lambda origin: False)
    reader = open_directory_sweep(tmp_path)
    assert reader.best.out == "killed"
    for epoch in 2, 3:
        leader.report(epoch, 0.6)
        assert reader.best.epochs_trained == epoch
    assert reader.best.out is None


def test_silence_that_a_run_came_back_from_extends_its_timeout(tmp_path, monkeypatch):
    """A metadata cache shows a file's reports in bursts."""
    clock = [time.monotonic()]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    leader = open_directory_sweep(tmp_path).run("leader")
    reader = open_directory_sweep(tmp_path)
    reasons = []
    for epoch in 1, 2, 3:
        leader.report(epoch, epoch / 10, seconds=epoch)
        assert reader.best.out is None
        clock[0] += 59
        reasons.append(reader.best.out)
    clock[0] += 600
    assert [*reasons, reader.best.out] == ["silent", None, None, "silent"]


def test_second_best_run_is_exempt_until_a_run_has_finished():
    sweep = create_sweep(strictness="aggressive")
    runs = [sweep.run() for _ in range(3)]
    for epoch in range(1, 20):
        for run, asymptote in zip(runs, (0.99, 0.3, 0.1), strict=True):
            run.report(epoch, make_rising_curve(asymptote)[epoch - 1])
    assert [run.state for run in runs] == ["running", "running", "cut"]


def test_unclosed_runs_warn():
    sweep = create_sweep()
    with pytest.warns(CutoffWarning, match="close"):
        for _ in range(5):
            report_values(sweep.run(), MEDIUM_CURVE[:10])


def test_forget_erases_nothing_and_restore_undoes_it(tmp_path):
    sweep = add_weak_runs(open_directory_sweep(tmp_path))
    train_run(sweep, STRONG_CURVE, "leak")
    train_run(sweep, MEDIUM_CURVE, "medium")
    file_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    sweep.forget("leak")
    reader = open_directory_sweep(tmp_path)
    assert [(run.name, run.out) for run in reader.set_aside] == [("leak", "forgotten")]
    assert [run.name for run in reader.worth_resuming] == ["medium"]
    assert all(path.read_bytes() == content for path, content in file_contents.items())
    reader.restore()
    assert sweep.best.name == "leak"
    with pytest.raises(ValueError, match="no run named 'leek'"):
        sweep.forget("leek")


def test_concurrent_runs_with_one_name_keep_both_curves(tmp_path):
    first = open_directory_sweep(tmp_path).run("job")
    report_values(first, STRONG_CURVE[:10])
    report_values(open_directory_sweep(tmp_path).run("job"), STRONG_CURVE[:4])
    with pytest.warns(CutoffWarning, match="Both curves are kept"):
        report_values(first, STRONG_CURVE[10:], start=11)
    assert sorted(len(run.curve) for run in open_directory_sweep(tmp_path).runs) == [4, 20]


def test_patience_counts_only_recorded_misses(tmp_path):
    sweep = open_directory_sweep(tmp_path, patience=3)
    run = sweep.run("late")
    report_values(run, [0.1] * 7)  # Without peers, `misses` stays 0.
    add_leaders(sweep)
    assert [run.report(epoch, 0.1).misses for epoch in (9, 10)] == [1, 2]
    assert open_directory_sweep(tmp_path, patience=3).run("late").report(12, 0.1).stop


def test_deferred_comparison_occurs_at_the_next_stoppable_report():
    run = add_leaders(create_sweep()).run()
    assert not any(run.report(epoch, 0.1, can_stop=False) for epoch in range(1, 18))
    assert run.compares_at(18) and run.report(18, 0.1).stop


def test_equivalent_options_keep_a_run_cut():
    sweep = add_leaders(create_sweep())
    train_run(sweep, [0.1] * 20, "poor", grace=0)
    assert sweep.run("poor", grace=0.0, patience=np.int64(1), max_epochs=20.0).decision


def test_horizon_is_estimated_from_complete_runs():
    sweep = create_sweep(max_epochs=10_000)
    for asymptote in (0.9, 0.91, 0.92):
        train_run(sweep, make_rising_curve(asymptote, 15) + [asymptote - 0.1] * 5)
    poor_run = train_run(sweep, make_rising_curve(0.2, 15) + [0.1] * 5)
    assert (poor_run.state, sweep.savings_are_estimates) == ("cut", True)
    assert 0 < sweep.epochs_saved <= 20 - len(poor_run.curve)
    assert train_run(sweep, make_rising_curve(0.99, 100, time_constant=4)).state == "finished"


def test_each_report_past_the_horizon_appends_one_line(tmp_path):
    with pytest.warns(CutoffWarning, match="max_epochs"):
        train_run(open_directory_sweep(tmp_path), make_rising_curve(0.9, 300))
    (path,) = tmp_path.glob("*.jsonl")
    assert len(path.read_bytes().splitlines()) == 302
    assert open_directory_sweep(tmp_path).epochs_trained == 300


def test_dry_run_counts_potential_savings():
    sweep = add_leaders(create_sweep(dry_run=True))
    run = train_run(sweep, [0.1] * 20)
    assert (sweep.epochs_saved, sweep.epochs_would_save) == (0, 20 - run.decision.epoch)


def test_unpickling_a_sweep_creates_no_files(tmp_path):
    pickled = pickle.dumps(open_directory_sweep(tmp_path / "runs"))
    shutil.rmtree(tmp_path / "runs")
    sweep = pickle.loads(pickled)
    assert not list(tmp_path.iterdir())
    train_run(sweep, MEDIUM_CURVE)
    assert len(open_directory_sweep(tmp_path / "runs").runs) == 1


def test_opening_a_directory_does_not_fix_its_metric(tmp_path):
    Sweep(tmp_path, mode="max")
    assert Sweep(tmp_path, monitor="val_acc").monitor == "val_acc"
    assert Sweep(tmp_path, monitor="val_f1").monitor == "val_f1"
    with pytest.raises(ValueError, match="needs an accuracy"):
        Sweep(tmp_path / "new", mode="min", rule=ACT(10))
    assert not (tmp_path / "new").exists()


def test_empty_manifest_warns_and_training_continues(tmp_path):
    (tmp_path / "sweep.json").touch()
    with pytest.warns(CutoffWarning, match="Training goes on"):
        sweep = open_directory_sweep(tmp_path)
    assert train_run(add_leaders(sweep), [0.1] * 20).state == "cut"


def test_forked_child_does_not_inherit_a_held_lock(tmp_path):
    script = """
import os, sys, threading, cutoff
sweep = cutoff.Sweep(sys.argv[1], mode="max", max_epochs=2)
run = sweep.run("before")
holder = threading.Thread(target=sweep._get_store().lock.acquire)
holder.start()
holder.join()
if not os.fork():
    run.report(1, 0.1)
    sweep.run("after").report(1, 0.2)
    print(len(sweep.runs), flush=True)
    os._exit(0)
os.wait()
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, timeout=60).stdout == b"2\n"


def test_names_and_tables_show_only_differing_params():
    sweep = create_sweep()
    for learning_rate, asymptote in [(0.1, 0.9), (0.01, 0.95), (0.01, 0.97)]:
        train_run(
            sweep,
            make_rising_curve(asymptote),
            params={"optimizer": {"rate": learning_rate, "kind": "adam"}, "state": learning_rate},
        )
    table = pandas.DataFrame(sweep.table())
    assert table["name"][0] == "optimizer.rate=0.01, state=0.01 #2"
    assert table["optimizer.rate"].tolist() == table["params.state"].tolist() == [0.01, 0.01, 0.1]
    assert "optimizer.kind" not in table
    sweep.forget(sweep.best.name)
    assert sweep.best.name == "optimizer.rate=0.01, state=0.01"


def test_checkpoint_is_the_path_of_the_best_weights(tmp_path):
    sweep = open_directory_sweep(tmp_path, max_epochs=3)
    with sweep.run("by epoch") as run:
        for epoch, value in enumerate([0.5, 0.9, 0.8], 1):
            run.report(epoch, value, checkpoint=tmp_path / f"{epoch}.pt")
    assert open_directory_sweep(tmp_path).best.checkpoint == run.checkpoint == str(tmp_path / "2.pt")
    for name, value in (("overwritten", 0.99), ("last", 0.95)):
        train_run(sweep, [value] * 3, name, grace=3).checkpoint = "s3://bucket/best.pt"
    assert [run.checkpoint for run in open_directory_sweep(tmp_path).ranking[:2]] == [None, "s3://bucket/best.pt"]


def test_run_can_be_ranked_by_its_last_value():
    sweep = create_sweep(max_epochs=3)
    sweep.add("early peak", [1, 2, 3], [0.99, 0.8, 0.7], rank_by="last")
    sweep.add("steady", [1, 2, 3], [0.7, 0.8, 0.8], rank_by="last")
    assert [(run.name, run.best_value) for run in sweep.ranking] == [("steady", 0.8), ("early peak", 0.7)]


def test_remarks_report_frequent_late_rank_inversions():
    sweep = create_sweep()
    for index in range(8):
        sweep.add(str(index), range(1, 21), np.linspace(0.5 - index / 20, 0.9 + index / 1000, 20))
    assert "late overtaking" in sweep.remarks[0]
    assert add_leaders(create_sweep()).remarks == []
