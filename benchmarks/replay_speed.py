"""Time the command line end to end, and the log readers against pandas and TensorBoard.

    python benchmarks/replay_speed.py

The logs are synthetic: noisy accuracy curves of 100 epochs with random asymptotes and convergence rates.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

import cutoff

EPOCHS = np.arange(1, 101)


def generate_runs(run_count):
    rng = np.random.default_rng(run_count)
    for run in range(run_count):
        asymptote, rate = 0.1 + 0.85 * rng.beta(3, 1.5), 10 ** rng.uniform(-2, 0)
        accuracy = np.clip(0.1 + (asymptote - 0.1) * (1 - np.exp(-rate * EPOCHS)) + rng.normal(0, 0.01, 100), 0, 1)
        yield pd.DataFrame({"run": run, "lr": rate, "epoch": EPOCHS, "loss": 1 - accuracy, "val_accuracy": accuracy})


def write_events(directory, run):
    directory.mkdir(parents=True)
    with (directory / "events.out.tfevents.1").open("wb") as stream:
        writer = RecordWriter(stream)
        for row in run.itertuples():
            for tag in ("loss",) * 9 + ("val_accuracy",):
                event = Event(step=row.epoch, wall_time=1.7e9 + row.epoch)
                event.summary.value.add(tag=tag, simple_value=getattr(row, tag))
                writer.write(event.SerializeToString())


def write_sweep(directory, run_count):
    sweep = cutoff.Sweep(directory, monitor="val_accuracy", max_epochs=100)
    for index, table in enumerate(generate_runs(run_count)):
        with sweep.run(index, params={"lr": table.lr[0]}) as run:
            any(run.report(epoch, value) for epoch, value in zip(EPOCHS, table.val_accuracy, strict=True))


def write_output(directory, run_count):
    """Write saved output with 20 training lines and one validation line per epoch."""
    directory.mkdir()
    for index, table in enumerate(generate_runs(run_count)):
        with (directory / f"slurm-{index}.out").open("w") as stream:
            for row in table.itertuples():
                stream.writelines(f"Epoch {row.epoch} [{batch}/20] loss: {row.loss:.4f}\n" for batch in range(20))
                stream.write(f"Epoch {row.epoch}/100 val_accuracy: {row.val_accuracy:.4f}\n")


def read_clocks():
    """Return the wall time, and the CPU time of this process and its terminated children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime])


def print_timing(label, action, repeats=1):
    times = []
    for _ in range(repeats):
        start_times = read_clocks()
        action()
        times.append(read_clocks() - start_times)
    wall, cpu = np.min(times, axis=0)
    print(f"{label:<44}{wall:8.2f}{cpu:8.2f}", flush=True)


def make_cli_action(*arguments):
    command = [sys.executable, "-m", "cutoff", *map(str, arguments)]
    return lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def read_with_pandas(files):
    for file in files:
        table = pd.read_csv(file)
        for _, run in table.groupby("run") if "run" in table else [(None, table)]:
            run["epoch"].to_numpy(), run["val_accuracy"].to_numpy()


def read_with_tensorboard(directories):
    for directory in directories:
        EventAccumulator(str(directory)).Reload().Scalars("val_accuracy")


def main(work_directory):
    for run_count in (100, 1000):
        pd.concat(generate_runs(run_count)).to_csv(work_directory / f"{run_count}.csv", index=False)
    (work_directory / "files").mkdir()
    for index, run in enumerate(generate_runs(1000)):
        run.drop(columns=["run", "lr"]).to_csv(work_directory / "files" / f"{index}.csv", index=False)
        if index < 100:
            write_events(work_directory / "events" / str(index), run)

    for run_count in (100, 1000):
        write_sweep(work_directory / f"sweep{run_count}", run_count)
        write_output(work_directory / f"output{run_count}", run_count)
        repeats = pd.concat(generate_runs(run_count))
        repeats.assign(run=repeats.run // 5, fold=repeats.run % 5).to_csv(
            work_directory / f"folds{run_count}.csv", index=False
        )

    print(f"{'in seconds':<44}{'wall':>8}{'CPU':>8}")
    print_timing("cutoff --help", make_cli_action("--help"), 10)
    for label, logs in {
        "100 runs in one table": "100.csv",
        "1,000 runs in one table": "1000.csv",
        "1,000 runs, a file each": "files",
        "100 runs as 5 folds": "folds100.csv",
        "1,000 runs as 5 folds": "folds1000.csv",
        "100 saved outputs": "output100",
        "1,000 saved outputs": "output1000",
    }.items():
        run_replay = make_cli_action("replay", work_directory / logs, "--monitor", "val_accuracy", "--n-classes", 10)
        print_timing(f"cutoff replay, {label}", run_replay)
    for run_count in (100, 1000):
        sweep = work_directory / f"sweep{run_count}"
        print_timing(f"cutoff status, {run_count:,} runs", make_cli_action("status", sweep))
        print_timing("    with --csv", make_cli_action("status", sweep, "--csv"))
        print_timing("    with --plot", make_cli_action("status", sweep, "--plot", work_directory / "plot.png"))
        print_timing(f"cutoff forget, {run_count:,} runs", make_cli_action("forget", sweep, "0"))

    for label, logs, library, read_with_library in [
        ("1,000 runs in one table", "1000.csv", "pandas", lambda: read_with_pandas([work_directory / "1000.csv"])),
        ("1,000 runs, a file each", "files", "pandas", lambda: read_with_pandas((work_directory / "files").iterdir())),
        (
            "100 event files",
            "events",
            "TensorBoard",
            lambda: read_with_tensorboard((work_directory / "events").iterdir()),
        ),
    ]:
        print_timing(f"read_logs, {label}", lambda logs=logs: cutoff.read_logs(work_directory / logs, "val_accuracy"))
        print_timing(f"    with {library}", read_with_library)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
