"""End-to-end tests of the commands."""

import csv
import io
import itertools
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cutoff
from cutoff.cli import main

DATA = Path(__file__).parents[1] / "logs" / "data"
LOGS = DATA / "lightning_csv" / "sweep"
RUN_ARGUMENTS = ["run", "--sweep", "runs", "-m", "val_loss", "--max-epochs", "5"]
MARKUP_NAME = "[bold]x[/oops] \x1b[2J :smile:"


@pytest.fixture
def run_cli(capsys):
    def run_main(*arguments):
        try:
            exit_code = main(list(map(str, arguments)))
        except SystemExit as error:
            exit_code = error.code
        return exit_code, *capsys.readouterr()

    return run_main


@pytest.fixture
def sweep_directory(tmp_path):
    rule = cutoff.Threshold(lambda epoch: 0.5 if epoch >= 2 else None)
    sweep = cutoff.Sweep(tmp_path / "runs", monitor="val_acc", max_epochs=4, rule=rule)
    runs = {"poor": [0.1, 0.2], "good": [0.6, 0.7, 0.9, 0.8], MARKUP_NAME: [0.85], "nan": [float("nan")]}
    open_runs = []  # A run that is garbage collected counts as aborted.
    for index, (name, values) in enumerate(runs.items()):
        open_runs.append(sweep.run(name, params={"lr": index / 10, "same": 1}))
        for epoch, value in enumerate(values, 1):
            open_runs[-1].report(epoch, value, seconds=100 * epoch)
    yield sweep.folder


def parse_rows(stdout):
    """Return the lines of `stdout` keyed by first word, without start times."""
    lines = [re.sub(r"\w{3} \d\d \d\d:\d\d", "", line) for line in stdout.splitlines() if line.strip()]
    return {line.split()[0]: " ".join(line.split()) for line in lines}


def test_help_imports_no_optional_dependency():
    command = [sys.executable, "-X", "importtime", "-m", "cutoff", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in process.stdout for name in ("demo", "run", "replay", "status", "forget"))
    modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "numpy" in modules and not modules & {"rich", "matplotlib", "sklearn", "numba", "tensorboard", "pandas"}


def test_replay_prints_result_and_ends_with_snippet(run_cli, tmp_path):
    options = "--monitor", "val_acc", "--n-classes", 10, "--orders", 2, "--workers", 2
    exit_code, stdout, _ = run_cli("replay", LOGS, *options, "--plot", tmp_path / "a.svg")
    result = cutoff.replay(LOGS, "val_acc", n_classes=10, orders=2, workers=2)
    assert exit_code == 0 and str(result) in stdout and stdout.splitlines()[-1] == result.code
    assert all(word in stdout for word in ("careful", "aggressive", "literal ACT", "version_5", "lr=0.1"))
    assert (tmp_path / "a.svg").stat().st_size
    assert json.loads(run_cli("replay", LOGS, *options, "--json")[1]) == result.to_dict()


def test_replay_of_script_output_ends_with_command_that_has_pattern(run_cli, tmp_path):
    (tmp_path / "job.out").write_text("score 0.5\nscore 0.6\n")
    stdout = run_cli("replay", tmp_path / "job.out", "-m", "val_acc", "--pattern", r"score (\S+)")[1]
    assert stdout.splitlines()[-1].startswith(r"cutoff run --sweep runs/ --pattern 'score (\S+)' --monitor val_acc")


def test_replay_limits_row_count(run_cli):
    arguments = "replay", LOGS, "-m", "val_acc", "--orders", 0, "--top", 2
    assert "and 4 more runs" in run_cli(*arguments)[1] and "more runs" not in run_cli(*arguments, "--all")[1]


def test_replay_of_sweep_directory_reports_truncated_logs(run_cli, sweep_directory):
    exit_code, stdout, _ = run_cli("replay", sweep_directory)
    assert exit_code == 0 and "2 of 4 logs were already cut short" in stdout and "\x1b" not in stdout


def test_warnings_are_single_lines_on_stderr(run_cli):
    _, stdout, stderr = run_cli(
        "replay", DATA / "keras_csv", "-m", "val_loss", "--skip-doubtful", "--orders", 0, "--json"
    )
    assert len(json.loads(stdout)["runs"]) == 11
    assert [line.split(":")[1] for line in stderr.splitlines()] == [" warning"] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["replay", "missing", "-m", "val_acc"], "no such file"),
        (["replay", LOGS], "--monitor"),
        (["replay", LOGS, "-m", "val_ac"], "Did you mean 'val_acc'"),
        (["replay", DATA / "hf", "-m", "eval_runtime"], "--mode max or --mode min"),
        (["replay", LOGS, "-m", "val_acc", "--strictness", "2"], "strictness"),
        (["replay", LOGS, "-m", "val_acc", "--max-epochs", "nan"], "finite"),
        (["replay", LOGS, "--workers", "0"], "at least 1"),
        (["replay", LOGS, "--plot", "a.gif"], ".png"),
        (["replay", LOGS, "--plot", "missing/a.png"], "missing: no such directory"),
        (["replay"], "LOGS"),
        (["status", "missing"], "no such directory"),
        (["status", LOGS], "use cutoff replay"),
        (["status", ".", "--interval", "0"], "above 0"),
        (["demo", "--runs", "0"], "at least 1"),
        (["status", ".", "--csv", "--json"], "--csv"),
        (["forget", "missing", "a"], "no such directory"),
        (["run", "-m", "val_loss"], "after --"),
        (["run", "--", "true"], "--monitor val_loss"),
        (["run", "-m", "val_loss", "--", "true"], "pass --max-epochs"),
        ([*RUN_ARGUMENTS, "-m", "gain", "--", "true"], "--mode max"),
        ([*RUN_ARGUMENTS, "--pattern", "(", "--", "true"], "not a regular expression"),
        ([*RUN_ARGUMENTS, "--rule", "__import__('os')", "--", "true"], "a rule is a call of"),
        ([*RUN_ARGUMENTS, "--repeat", "fold", "--", "true", "--seed", "1"], "It has: seed"),
        ([*RUN_ARGUMENTS, "--repeats", "3", "--", "true"], "--repeat seed"),
        (["replay", "max_epochs=10/with monitor.", "-m", "val_acc"], "max_epochs=10/with monitor.: no such file"),
        (["unknown"], "invalid choice"),
    ],
)
def test_usage_error_prints_one_line(run_cli, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exit_code, stdout, stderr = run_cli(*arguments)
    assert exit_code and not stdout and stderr.count("\n") == 1 and message in stderr
    assert not list(tmp_path.iterdir())


def test_status_lists_runs_without_writing(run_cli, sweep_directory, tmp_path):
    def read_mtimes():
        return {path: path.stat().st_mtime_ns for path in (sweep_directory, *sweep_directory.iterdir())}

    initial_mtimes = read_mtimes()
    exit_code, stdout, _ = run_cli("status", sweep_directory, "--plot", tmp_path / "a.png")
    rows = parse_rows(stdout)
    assert rows["poor"] == "poor cut 2/4 0.2 2 threshold, needed 0.5 lr=0"
    assert rows["good"] == "good finished 4/4 0.9 3 lr=0.1"
    assert rows["Leader:"] == "Leader: good, with 0.9 at epoch 3."
    assert rows["Saved:"].endswith("Trained: 8 epochs in 13.3 min.")
    assert "[bold]x[/oops] \\x1b[2J :smile:" in stdout
    assert exit_code == 0 and read_mtimes() == initial_mtimes and (tmp_path / "a.png").exists()


def test_status_prints_json(run_cli, sweep_directory):
    content = json.loads(run_cli("status", sweep_directory, "--json")[1])
    assert (content["best_run"], content["epochs_trained"]) == ("good", 8)
    assert content["epochs_saved"] == cutoff.Sweep(sweep_directory).epochs_saved == content["seconds_saved"] / 100 > 0
    assert [run["state"] for run in content["runs"]] == ["finished", "running", "cut", "diverged"]


def backdate_run_files(directory, seconds):
    for path in directory.glob("*.jsonl"):
        os.utime(path, (0, path.stat().st_mtime - seconds))


def run_status_in_subprocess(*arguments):
    """Return the output of a process that has only read the sweep directory."""
    return subprocess.check_output([sys.executable, "-m", "cutoff", "status", *arguments], text=True)


def test_run_without_recent_report_is_silent(sweep_directory):
    backdate_run_files(sweep_directory, 7200)
    stdout = run_status_in_subprocess(sweep_directory)
    assert "1 silent" in stdout and "no report for 2.0 h" in stdout


@pytest.mark.parametrize(
    ("age_seconds", "expected_states"),
    [
        (1500, [("stale", "running"), ("live", "running")]),
        (1700, [("live", "running"), ("stale", "silent")]),
    ],
)
def test_silent_run_does_not_lead_live_run(tmp_path, age_seconds, expected_states):
    """The timeout is 1,600 seconds: 10 report intervals of 100 seconds, plus 600 seconds of clock skew."""
    sweep = cutoff.Sweep(tmp_path, monitor="val_acc", max_epochs=10)
    with sweep.run("stale") as stale_run:
        stale_run.report(1, 0.9, seconds=100)
        backdate_run_files(tmp_path, age_seconds)
        with sweep.run("live") as live_run:
            live_run.report(1, 0.5, seconds=100, can_stop=False)
            content = json.loads(run_status_in_subprocess(tmp_path, "--json"))
            stdout = run_status_in_subprocess(tmp_path)
    expected_leader, _ = expected_states[0]
    assert [(run["name"], run["state"]) for run in content["runs"]] == expected_states
    assert content["best_run"] == expected_leader and f"Leader: {expected_leader}," in stdout


def test_missing_glyph_prints_no_warning(run_cli, tmp_path):
    cutoff.Sweep(tmp_path, mode="min", max_epochs=1).add("\N{CJK UNIFIED IDEOGRAPH-4E2D}", [1], [0.5])
    exit_code, _, stderr = run_cli("status", tmp_path, "--plot", tmp_path / "a.png")
    assert (exit_code, stderr) == (0, "")


def test_status_suggests_sweep_in_subdirectory(run_cli, sweep_directory):
    assert f"Did you mean {sweep_directory}?" in run_cli("status", sweep_directory.parent)[2]


def test_follow_prints_updates_until_terminated(sweep_directory):
    command = [sys.executable, "-m", "cutoff", "status", sweep_directory, "--follow", "--json", "--interval", "0.05"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert json.loads(process.stdout.readline())["best_run"] == "good"
            cutoff.Sweep(sweep_directory, max_epochs=4).add("better", [1], [0.99])
            assert json.loads(process.stdout.readline())["best_run"] == "better"
            process.send_signal(signal.SIGTERM)
            assert not process.stderr.read()
        finally:
            process.kill()


def test_follow_fits_terminal_height_and_exits_cleanly_on_ctrl_c(run_cli, sweep_directory, monkeypatch):
    def raise_interrupt(seconds):
        raise KeyboardInterrupt

    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "LINES": "12", "COLUMNS": "120"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("time.sleep", raise_interrupt)
    exit_code, stdout, stderr = run_cli("status", sweep_directory, "--follow")
    assert (exit_code, stderr) == (0, "") and "Leader: good" in stdout and "more runs" in stdout


def test_status_shows_configurations_in_reported_unit(run_cli, tmp_path):
    sweep = cutoff.Sweep(tmp_path, monitor="val_acc", max_epochs=200, repeats=2)
    for name, accuracies in {"steady": [0.7, 0.8], "lucky": [0.9, 0.1]}.items():
        for fold, accuracy in enumerate(accuracies):
            with sweep.run(name, params={"depth": len(name)}, repeat=fold, unit="step") as run:
                run.report(200, accuracy)
                run.checkpoint = tmp_path / f"{name}{fold}.pt"
    stdout = run_cli("status", tmp_path)[1]
    rows = parse_rows(stdout)
    assert rows["configuration"] == "configuration state repeats steps mean started params"
    assert rows["steady"] == "steady finished 2/2 400/400 0.75 depth=6"
    assert rows["Leader:"] == "Leader: steady, with a mean of 0.75 over 2 repeats." and "steady1.pt" in stdout
    assert json.loads(run_cli("status", tmp_path, "--json")[1])["configurations"][0]["mean_value"] == 0.75


def train_run(sweep, name, final_loss, epochs=30):
    with sweep.run(name) as run:
        any(run.report(epoch, final_loss + 1 / epoch) for epoch in range(1, epochs + 1))


def test_status_shows_potential_savings_of_dry_run(run_cli, tmp_path):
    sweep = cutoff.Sweep(tmp_path, mode="min", max_epochs=30, dry_run=True, rule=cutoff.Target(0.1))
    train_run(sweep, "a", 0)
    assert "stopping would have saved 20 epochs (67%)" in run_cli("status", tmp_path)[1]


def test_savings_are_estimates_with_external_early_stopping(run_cli, tmp_path):
    sweep = cutoff.Sweep(tmp_path, mode="min", max_epochs=1000)
    for final_loss in range(8):
        train_run(sweep, f"r{final_loss}", final_loss)
    content = json.loads(run_cli("status", tmp_path, "--json")[1])
    assert content["savings_are_estimates"] and 0 < content["epochs_saved"] <= 8 * 30 - content["epochs_trained"]
    assert "Saved: at least" in run_cli("status", tmp_path)[1]


def test_forget_and_restore_leader(run_cli, tmp_path):
    sweep = cutoff.Sweep(tmp_path, mode="min", max_epochs=30)
    for name, final_loss in {"leak": 0, "leak too": 0.01, "valid": 5}.items():
        train_run(sweep, name, final_loss)
    assert "Did you mean 'valid'" in run_cli("forget", tmp_path, "leak", "alid")[2] and len(sweep.runs) == 3
    exit_code, stdout, _ = run_cli("forget", tmp_path, "leak", "leak too")
    assert exit_code == 0 and "Forgot 2 runs" in stdout and sweep.best.name == "valid"
    stdout = run_cli("status", tmp_path)[1]
    assert "would no longer be cut: valid." in stdout and "Set aside: 2 runs forgotten" in stdout
    assert "Restored 1 run." in run_cli("forget", tmp_path, "--undo", "leak too")[1]
    assert "Restored 1 run." in run_cli("forget", tmp_path, "--undo")[1] and sweep.best.name == "leak"


def test_csv_escapes_formulas_but_not_numbers(run_cli, tmp_path):
    sweep = cutoff.Sweep(tmp_path, mode="min", max_epochs=1)
    sweep.add("=1+1", [1], [-0.5], params={"@note": '-x, "y"', "shift": -1, "widths": [1, 2]})
    sweep.add("plain", [1], [0.5], params={"shift": 2})
    first, second = csv.DictReader(io.StringIO(run_cli("status", tmp_path, "--csv")[1]))
    assert (first["name"], first["best_value"], second["name"]) == ("'=1+1", "-0.5", "plain")
    assert (first["'@note"], first["shift"], first["widths"]) == ('\'-x, "y"', "-1", "[1, 2]")
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", first["started"])


def test_threshold_equal_to_best_value_is_hidden(run_cli):
    stdout = run_cli("replay", DATA / "sweep_long/clean.csv", "-m", "val_accuracy", "--orders", 0)[1]
    pairs = re.findall(r"cut +\S+ +(\S+) .*needed (\S+)", stdout)
    assert " cut " in stdout and all(float(threshold) > float(best) for best, threshold in pairs)


def test_demo_trains_both_searches_and_prints_best_params(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exit_code, stdout, stderr = run_cli("demo", "--runs", 8, "--folds", 3, "--epochs", 15, "--json")
    baseline, pruned = (json.loads(stdout)[key] for key in ("without_cutoff", "with_cutoff"))
    assert (exit_code, stderr) == (0, "") and pruned["epochs"] < baseline["epochs"] == 360
    assert 0.8 < pruned["best_accuracy"] <= baseline["best_accuracy"] and pruned["seconds"] > 0
    assert (tmp_path / "cutoff-demo.png").exists()
    assert "winner: prototype_step=" in run_cli("demo", "--runs", 2, "--folds", 2, "--epochs", 2)[1]


def test_commands_keep_tasks_apart(run_cli, tmp_path):
    train_run(cutoff.Sweep(tmp_path, monitor="val_loss", max_epochs=30, task="old"), "first", 0)
    command = [sys.executable, "-m", "cutoff", "run", "--sweep", tmp_path, "--task", "new", "--name", "second"]
    subprocess.run([*command, "--", "seq", "-f", "val_loss=%g", "50", "-1", "21"], check=True, capture_output=True)
    stdout = run_cli("status", tmp_path)[1]
    assert "Leader: second" in stdout and "30/30" in stdout and "pass --task: 'old'" in stdout
    assert json.loads(run_cli("status", tmp_path, "--task", "old", "--json")[1])["best_run"] == "first"
    assert json.loads(run_cli("replay", tmp_path, "--task", "old", "--json")[1])["best_run"] == "first"
    assert "It has: 'old', 'new'" in run_cli("status", tmp_path, "--task", "nwe")[2]
    assert "Forgot 1 run" in run_cli("forget", tmp_path, "first", "--task", "old")[1]


def test_undo_restores_a_replaced_result(run_cli, tmp_path):
    sweep = cutoff.Sweep(tmp_path, mode="min", max_epochs=30, verbose=False)
    for name, final_loss in ("a", 1), ("b", 3), ("a", 2):
        train_run(sweep, name, final_loss)
    assert "trained again and did worse" in run_cli("status", tmp_path)[1]
    assert "Restored 1 run." in run_cli("forget", tmp_path, "--undo", "a")[1] and sweep.best.attempt == 1
    assert "Restored 1 run." in run_cli("forget", tmp_path, "--attempt", 2, "--undo", "a")[1]
    assert sweep.best.attempt == 2


@pytest.mark.filterwarnings("ignore:The value .* is far better")
@pytest.mark.parametrize("seed", range(20))
def test_status_and_replay_name_the_same_winner(seed):
    rng = np.random.default_rng(seed)
    repeats = [None] if seed % 2 else [0, 1]
    sweep = cutoff.Sweep(mode="min", max_epochs=12, repeats=len(repeats), rule=cutoff.Plateau(4))
    for index, repeat in itertools.product(range(6), repeats):
        values = 1 + rng.uniform(0, 0.2) + 1 / np.arange(1, 13) + rng.normal(0, 0.1, 12)
        values[rng.integers(12)] *= rng.choice([1, 1, 0.1, 0.0])
        run = sweep.run(str(index), params={"seed": index % 2, "lr": index // 2}, repeat=repeat)
        run.rank_by = "last" if seed % 3 == 0 else "best"
        epoch_count = rng.choice([12, 12, 7])
        any(run.decision or run.report(epoch, values[epoch - 1]) for epoch in range(1, epoch_count + 1))
        run.close(aborted=rng.random() < 0.5)
    uncut_best = cutoff.replay(sweep, orders=0).uncut[0]
    assert (uncut_best.name, uncut_best.best_value) == (sweep.best.name, sweep.best.best_value)


@pytest.mark.parametrize(("grace", "qualifier"), [(0, "at least"), (1, "about")])
def test_start_up_time_does_not_count_as_saved(run_cli, tmp_path, grace, qualifier):
    sweep = cutoff.Sweep(tmp_path, mode="min", max_epochs=30, rule=cutoff.Threshold(lambda epoch: 5), grace=grace)
    for loss, epoch_seconds in (1, 2), (9, 3):
        with sweep.run() as run:
            any(run.report(epoch, loss, seconds=60 + epoch_seconds * epoch) for epoch in range(1, 31))
    assert json.loads(run_cli("status", tmp_path, "--json")[1])["seconds_saved"] == (3 * 28 if grace else 2 * 29)
    assert f"%), {qualifier} " in run_cli("status", tmp_path)[1]
