import subprocess
import sys

import pytest

CUTOFF_RUN = [sys.executable, "-m", "cutoff", "run", "--sweep", "runs"]


@pytest.fixture
def start_cutoff(tmp_path, monkeypatch):
    """Return a function that starts `cutoff run` on a command, or on a Python program in `code`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    processes = []

    def start_process(*options, code=None, monitor="val_loss", **streams):
        if code is not None:
            (tmp_path / "train.py").write_text(f"import os, signal, subprocess, sys, time\n{code}")
            options = *options, "--", sys.executable, "train.py"
        horizon_options = [] if {"--max-epochs", "--max-steps"} & set(options) else ["--max-epochs", "20"]
        command = [*CUTOFF_RUN, "--monitor", monitor, *horizon_options, *map(str, options)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL} | streams
        processes.append(subprocess.Popen(command, **streams))
        return processes[-1]

    yield start_process
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def run_cutoff(start_cutoff):
    """Return a function that calls `start_cutoff` and waits for the process to exit."""

    def run_process(*options, **kwargs):
        process = start_cutoff(*options, **kwargs)
        stdout, stderr = process.communicate(timeout=120)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, (stderr or b"").decode())

    return run_process
