"""A sweep that is stored in a directory: concurrent writers, I/O errors, corrupt files and earlier formats."""

import builtins
import errno
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sweeps import (
    add_leaders,
    clear_store_cache,
    make_random_curves,
    make_rising_curve,
    report_values,
    train_round_robin,
)

from cutoff import CutoffWarning, Sweep
from cutoff.storage import streams

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored" / "v0_1_0" / "sweep"
pytestmark = pytest.mark.filterwarnings("error")

WORKER_SCRIPT = """
import sys, cutoff
sweep = cutoff.Sweep(sys.argv[1], monitor="acc", max_epochs=20)
worker = int(sys.argv[2])
for index in range(int(sys.argv[3])):
    with sweep.run(f"{worker}/{index}") as run:
        for epoch in range(1, 21):
            stop = run.report(epoch, (worker * 7 + index * 13) % 50 / 50 * (1 - 0.7**epoch)).stop
            print(run.name, epoch, flush=True)
            if stop:
                break
"""


def open_sweep(path, **options):
    clear_store_cache()
    return Sweep(path, **{"mode": "max", "max_epochs": 20, "verbose": False} | options)


def start_workers(path, worker_count, run_count):
    command = [sys.executable, "-W", "error", "-c", WORKER_SCRIPT, path]
    return [
        subprocess.Popen([*command, str(index), str(run_count)], stdout=subprocess.PIPE, text=True)
        for index in range(worker_count)
    ]


def parse_reported_epochs(output):
    """Map each run's name to the last epoch on a complete line of `output`."""
    return {name: int(epoch) for name, epoch in map(str.split, output.split("\n")[:-1])}


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 3))
def test_directory_and_memory_storage_give_equal_decisions(seed, worker_count, patience):
    curves = make_random_curves(seed)
    curves[seed % 12, seed % 20] = float("inf")
    with tempfile.TemporaryDirectory() as path:
        directory_decisions = train_round_robin(
            [open_sweep(path, patience=patience) for _ in range(3)], curves, worker_count
        )
    assert directory_decisions == train_round_robin(
        [Sweep(mode="max", max_epochs=20, patience=patience)], curves, worker_count
    )


def test_eight_concurrent_writers_lose_no_reports(tmp_path):
    reported_epochs = {}
    for worker in start_workers(tmp_path / "new", 8, 10):
        reported_epochs |= parse_reported_epochs(worker.communicate()[0])
        assert worker.returncode == 0
    sweep = open_sweep(tmp_path / "new")
    assert {run.name: len(run.curve) for run in sweep.runs} == reported_epochs
    assert (len(reported_epochs), sweep.best.state) == (80, "finished")
    assert sweep.epochs_saved > 80 * 20 / 2


def test_killed_writers_lose_no_reports_and_resume(tmp_path):
    reported_epochs = {}
    for worker in start_workers(tmp_path, 3, 10**6):
        output = "".join(worker.stdout.readline() for _ in range(50))
        worker.kill()
        with worker:
            reported_epochs |= parse_reported_epochs(output + worker.stdout.read())
    sweep = open_sweep(tmp_path)
    lengths = {run.name: len(run.curve) for run in sweep.runs}
    assert all(lengths[name] >= epoch for name, epoch in reported_epochs.items())
    for run in sweep.runs:
        if run.state == "running" and len(run.curve) < 20:
            assert not report_values(sweep.run(run.name), [2.0] * (20 - len(run.curve)), len(run.curve) + 1).stop
    assert all(run.state != "running" or len(run.curve) == 20 for run in open_sweep(tmp_path).runs)


def test_partial_line_is_read_once_complete(tmp_path):
    report_values(open_sweep(tmp_path).run("a"), [0.1, 0.2])
    (path,) = tmp_path.glob("*.jsonl")
    reader = open_sweep(tmp_path)
    for chunk, expected in [(b"[3, 0.3", [0.1, 0.2]), (b"5, 1]\n", [0.1, 0.2, 0.35])]:
        path.write_bytes(path.read_bytes() + chunk)
        assert reader.runs[0].curve.values.tolist() == open_sweep(tmp_path).runs[0].curve.values.tolist() == expected


def test_unrelated_files_are_ignored(tmp_path):
    add_leaders(open_sweep(tmp_path))
    for name in (".DS_Store", "notes.jsonl", "model.ckpt", ".nfs0001"):
        (tmp_path / name).write_bytes(b"\xff\x00{\n")
    (tmp_path / "checkpoints").mkdir()
    assert len(open_sweep(tmp_path).runs) == 8


@pytest.mark.parametrize("corrupt_bytes", [b"\x00\xff\n", b"[1, 2]\n", b'[-1, 9, 0]\n{"state": "odd"}\n', b"null\n[\n"])
def test_corrupt_lines_warn_once_and_valid_lines_are_read(tmp_path, corrupt_bytes):
    sweep = open_sweep(tmp_path)
    for name in "ab":
        report_values(sweep.run(name), [0.1, 0.2])
    for path in tmp_path.glob("*.jsonl"):
        path.write_bytes(path.read_bytes() + corrupt_bytes + b"[3, 0.3, 1]\n")
    (tmp_path / f"c.{'0' * 24}.jsonl").write_bytes(corrupt_bytes)
    with pytest.warns(CutoffWarning, match="left out") as caught_warnings:
        runs = open_sweep(tmp_path).runs
    assert (len(caught_warnings), [run.curve.values.tolist() for run in runs]) == (1, [[0.1, 0.2, 0.3]] * 2)


def test_stopped_run_without_reports_can_train_again(tmp_path):
    open_sweep(tmp_path).run("a").report(1, float("nan"))
    (path,) = tmp_path.glob("*.jsonl")
    header, _, status = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(header + status)
    assert not open_sweep(tmp_path).run("a").report(1, 0.5).stop


def test_full_disk_warns_once_and_pending_events_are_written_later(tmp_path, monkeypatch):
    def open_on_full_disk(path, mode, **options):
        if mode != "rb":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return builtins.open(path, mode, **options)

    sweep = add_leaders(open_sweep(tmp_path))
    good_run = sweep.run("good")
    with monkeypatch.context() as patch, pytest.warns(CutoffWarning, match="Cannot write") as caught_warnings:
        patch.setattr(streams, "open", open_on_full_disk, raising=False)
        assert not report_values(good_run, make_rising_curve(0.99)[:10]).stop
        cut_decision = report_values(sweep.run("poor"), [0.1] * 20)
    report_values(good_run, make_rising_curve(0.99)[10:], start=11)
    runs = {run.name: run for run in open_sweep(tmp_path).runs}
    assert (len(caught_warnings), runs["good"].curve.values.tolist(), runs["poor"].decision) == (
        1,
        make_rising_curve(0.99),
        cut_decision,
    )


def test_moved_directory_warns_once_and_decisions_continue(tmp_path):
    sweep = add_leaders(open_sweep(tmp_path / "runs"))
    run = sweep.run()
    (tmp_path / "runs").rename(tmp_path / "moved")
    with pytest.warns(CutoffWarning) as caught_warnings:
        assert not report_values(run, make_rising_curve(0.99)).stop
        assert report_values(sweep.run(), [0.1] * 20).stop
    assert len(caught_warnings) == 1


def test_deleted_run_files_leave_the_sweep(tmp_path):
    sweep = add_leaders(open_sweep(tmp_path / "runs"))
    next((tmp_path / "runs").glob("good-7*")).unlink()
    assert sweep.best.name == "good-6"
    shutil.rmtree(tmp_path / "runs")
    assert Sweep(tmp_path / "runs", mode="max").runs == []


def test_any_run_name_round_trips_and_stays_inside_the_directory(tmp_path):
    names = [
        "../up",
        "/abs",
        "a/b",
        "a_b",
        "A_B",
        ".",
        "é",
        "e\u0301",
        "模型",
        "x" * 999,
        "a\nb",
        "sweep.json",
        "\ud800",
    ]
    sweep = open_sweep(tmp_path / "runs")
    for name in names:
        sweep.run(name).report(1, 0.5)
    assert sorted(run.name for run in open_sweep(tmp_path / "runs").runs) == sorted(names)
    assert len(list(tmp_path.rglob("*"))) == len(list((tmp_path / "runs").iterdir())) + 1 == len(names) + 2


def test_different_metric_or_mode_is_rejected(tmp_path):
    open_sweep(tmp_path)
    with pytest.raises(ValueError, match="one directory for each metric"):
        open_sweep(tmp_path, mode=None, monitor="val_loss")
    open_sweep(tmp_path, monitor="val_acc").run()
    for options in ({"mode": "min"}, {"monitor": "val_f1"}):
        with pytest.raises(ValueError, match="tracks 'val_acc'"):
            open_sweep(tmp_path, **options)


def test_newer_format_raises_an_upgrade_error(tmp_path):
    (tmp_path / "sweep.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="upgrade"):
        open_sweep(tmp_path)


def test_format_1_directory_loads_completely():
    sweep = Sweep(FORMAT_1_DIRECTORY)
    runs = {run.name: run for run in sweep.runs}
    assert (sweep.mode, sweep.monitor, sweep.best.name, sweep.best.params) == ("min", "val_loss", "é/1", {"lr": 0.1})
    assert {name: (run.state, len(run.curve)) for name, run in runs.items()} == {
        "é/1": ("finished", 4),
        "poor": ("cut", 2),
        "nan": ("diverged", 2),
        "killed": ("running", 1),
    }
    assert runs["é/1"].curve.values.tolist() == [0.9, 0.5, 0.3, 0.2]
    assert (runs["poor"].decision.threshold, sweep.epochs_saved) == (0.7906249999999999, 4)


def test_format_1_directory_can_be_continued(tmp_path):
    shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "runs")
    sweep = open_sweep(tmp_path / "runs", mode="min", max_epochs=4)
    assert not report_values(sweep.run("killed"), [0.3, 0.2, 0.1], start=2).stop
    sweep.forget("nan")
    reopened = open_sweep(tmp_path / "runs", mode="min")
    assert (reopened.best.name, len(reopened.best.curve), len(reopened.runs)) == ("killed", 4, 3)


@pytest.mark.parametrize("error_number", [errno.EPERM, errno.EOPNOTSUPP])
def test_mount_that_cannot_modify_files_stores_every_event(error_number, tmp_path, monkeypatch):
    def open_write_once(path, mode, **options):
        if mode != "rb" and os.path.exists(path):
            raise OSError(error_number, os.strerror(error_number))
        return builtins.open(path, mode, **options)

    monkeypatch.setattr(streams, "open", open_write_once, raising=False)
    reader = open_sweep(tmp_path)
    curve = make_rising_curve(0.9)
    with open_sweep(tmp_path).run("a") as run:
        report_values(run, curve[:10])
        assert (reader.best.state, len(reader.best.curve)) == ("running", 1)
        report_values(run, curve[10:], start=11)
    for sweep in reader, open_sweep(tmp_path):
        assert (sweep.best.state, sweep.best.curve.values.tolist()) == ("finished", curve)
    assert len(list(tmp_path.glob("*.parts/*"))) == 2


def test_checkpoint_inside_the_directory_moves_with_it(tmp_path):
    sweep = open_sweep(tmp_path / "old")
    for name, path in ("inside", tmp_path / "old/weights/1.pt"), ("outside", tmp_path / "1.pt"):
        for epoch in 1, 2:  # The second attempt inherits the path.
            with sweep.run(name, grace=5) as run:
                run.report(epoch, 1 / epoch, checkpoint=path if epoch == 1 else None)
    (tmp_path / "old").rename(tmp_path / "new")
    expected = [str(tmp_path / "new/weights/1.pt"), str(tmp_path / "1.pt")]
    assert [run.checkpoint for run in open_sweep(tmp_path / "new").runs] == expected


def test_reopened_sweep_knows_max_epochs(tmp_path):
    Sweep(tmp_path, mode="max", max_epochs=20)
    assert report_values(add_leaders(Sweep(tmp_path)).run("poor"), [0.1] * 20).stop
    longer = Sweep(tmp_path, max_epochs=40, verbose=False)
    for name in "a", "b":
        longer.add(name, [1], [0.1])
    reopened = Sweep(tmp_path, verbose=False)
    assert reopened.max_epochs == 40
    with reopened.run("poor") as run:
        run.report(1, 0.95)
    assert reopened.list_attempts("poor")[-1].max_epochs == 20


def test_relative_path_is_shared_by_the_jobs_of_hydra(tmp_path):
    script = """
import argparse, cutoff, hydra
argparse.ArgumentParser._check_help = lambda *_: None  # Hydra 1.3 fails this check of Python 3.14.

@hydra.main(version_base=None)
def train(config):
    with cutoff.Sweep("runs", mode="max", max_epochs=1).run(params={"lr": config.lr}) as run:
        run.report(1, config.lr)

train()
"""
    (tmp_path / "train.py").write_text(script)
    command = [sys.executable, "train.py", "--multirun", "+lr=1,2,3", "hydra.job.chdir=True"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert len(Sweep(tmp_path / "runs").runs) == 3
