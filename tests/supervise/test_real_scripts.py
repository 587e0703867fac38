"""`cutoff run` on real frameworks, in scripts that do not import cutoff."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.processes import find_live_pids

import cutoff

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.fixture(autouse=True)
def _block_tensorflow_import(tmp_path, monkeypatch):
    """Keras and TensorBoard take seconds to import TensorFlow if it is installed."""
    (tmp_path / "stubs").mkdir()
    (tmp_path / "stubs/tensorflow.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "stubs"), prepend=os.pathsep)
    monkeypatch.setenv("USE_TF", "0")


def test_keras_progress_bar(run_cutoff):
    command = sys.executable, SCRIPTS / "keras_progress_bar.py", "--lr", "0.01", "--epochs", "4"
    result = run_cutoff("--max-epochs", "4", "--", *command, env=os.environ | {"KERAS_BACKEND": "torch"})
    (run,) = cutoff.Sweep("runs").runs
    logged = cutoff.read_logs("history.csv", "val_loss")["history"]
    assert (result.returncode, run.state, run.params) == (0, "finished", {"lr": 0.01, "epochs": 4})
    assert run.curve.epochs.tolist() == [1, 2, 3, 4] and np.allclose(run.curve.values, logged.values, atol=1e-4)
    assert b"\b\b\r" in result.stdout and "cutoff" not in result.stderr


def test_hugging_face_trainer(run_cutoff):
    options = "--output_dir out --learning_rate 0.1 --num_train_epochs 2 --eval_strategy steps --eval_steps 4"
    command = sys.executable, SCRIPTS / "hugging_face.py", *options.split(), "--report_to", "tensorboard"
    result = run_cutoff("--max-epochs", "2", "--", *command, monitor="eval_loss")
    (run,) = cutoff.Sweep("runs").runs
    (logged,) = cutoff.read_logs("out", "eval_loss").values()
    assert (result.returncode, run.params["learning_rate"], logged.params["learning_rate"]) == (0, 0.1, 0.1)
    assert run.curve.epochs.tolist() == logged.epochs.tolist() == [0.5, 1, 1.5, 2]
    assert np.allclose(run.curve.values, logged.values, atol=1e-3)


def test_script_that_writes_only_tensorboard(run_cutoff):
    command = sys.executable, SCRIPTS / "only_tensorboard.py", "0"
    result = run_cutoff(
        "--max-epochs", "300", "--logs", "logs", "--rule", "Plateau(3)", "--", *command, monitor="Loss/val"
    )
    (run,) = cutoff.Sweep("runs").runs
    assert (result.returncode, run.state, run.curve.epochs.tolist()) == (0, "cut", [1, 2, 3, 4])
    assert len(cutoff.read_logs("logs", "Loss/val")["logs"]) < 300


def test_two_torchrun_ranks(run_cutoff):
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        port = probe_socket.getsockname()[1]
    torchrun = sys.executable, "-m", "torch.distributed.run", "--master_addr", "127.0.0.1", "--master_port", port
    command = *torchrun, "--nproc_per_node", "2", SCRIPTS / "two_ranks.py"
    options = "--max-epochs", "300", "--rule", "Plateau(3)", "--kill-after", "0.5"
    result = run_cutoff(*options, "--", *command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    (run,) = cutoff.Sweep("runs").runs
    assert (result.returncode, run.state, run.curve.values.tolist()) == (0, "cut", [2, 4, 6, 8])
    assert len(list(Path().glob("*.pid"))) == 2 and not find_live_pids()


def run_xargs_sweep(lines, *options):
    cutoff_run = sys.executable, "-m", "cutoff", "run", "--sweep", "runs", "-m", "val_loss", "--max-epochs", "20"
    command = "xargs", "-P", "2", "-L", "1", *cutoff_run, *options, "--", "sh", SCRIPTS / "train.sh"
    subprocess.run(command, input="\n".join(lines), text=True, capture_output=True, check=True)
    return cutoff.Sweep("runs")


def test_xargs_sweep_of_shell_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep = run_xargs_sweep(f"--floor {floor}" for floor in (12, 10, 14, 300, 400, 500))
    assert (sweep.best.params, sweep.best.state, len(sweep.runs)) == ({"floor": 10}, "finished", 6)
    assert any(run.state == "cut" for run in sweep.runs)
    assert sum(len(path.read_text().splitlines()) for path in Path().glob("trained-*")) < 120


def test_remaining_repeats_of_stopped_configuration_are_skipped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [f"--floor {floor} --seed {seed}" for floor in (10, 12, 500) for seed in range(4)]
    sweep = run_xargs_sweep(lines, "--repeat", "seed", "--repeats", "4")
    assert (sweep.best.params, [run.repeat for run in sweep.best.runs].count(3)) == ({"floor": 10}, 1)
    assert len(sweep.ranking) == 3 and not Path("trained-500-3").exists()
