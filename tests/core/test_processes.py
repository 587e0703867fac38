"""A sweep that a script defines at module level, under each start method of `multiprocessing`."""

import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing, sys, cutoff

sweep = cutoff.Sweep(sys.argv[2] or None, mode="max", max_epochs=1, verbose=False)

def train_run(value):
    with sweep.run(str(value)) as run:
        run.report(1, value)

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        pool.map(train_run, range(4))
    print(len(sweep.runs), sweep.best.name)
"""
pytestmark = pytest.mark.parametrize("start_method", ["forkserver", "spawn", "fork"])


def run_script(directory, *arguments):
    (directory / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=60)


def test_workers_share_a_sweep_directory(start_method, tmp_path):
    assert run_script(tmp_path, start_method, "runs").stdout == "4 3\n"


def test_workers_reject_an_in_memory_sweep(start_method, tmp_path):
    assert "memory of another process" in run_script(tmp_path, start_method, "").stderr
