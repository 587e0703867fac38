"""The cost of a report in a sweep, compared with Optuna's `report` plus `should_prune` with MedianPruner.

python benchmarks/sweep_cost.py
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

import cutoff

NEW_RUN_COUNT = 200
JOIN_SCRIPT = """
import sys, cutoff
cutoff.Sweep(sys.argv[1], max_epochs=int(sys.argv[2]), verbose=False).run().report(2, 0.1)
"""


def generate_runs(run_count: int, epochs: int, seed: int) -> Iterator[tuple[dict, list[float]]]:
    """Yield seven hyperparameters, of which two affect the curve, and that curve."""
    rng = np.random.default_rng(seed)
    progress = np.arange(1, epochs + 1) / epochs
    for _ in range(run_count):
        params = {"rate": rng.uniform(3, 30), "asymptote": rng.uniform(0.5, 0.95)}
        params |= {f"unused_{index}": rng.uniform() for index in range(5)}
        convergence = 1 - np.exp(-progress * params["rate"])
        yield params, (params["asymptote"] * convergence + rng.normal(0, 0.005, epochs)).tolist()


def measure_report_microseconds(start_run, run_count: int, epochs: int) -> float:
    """Time complete runs, including start and close. `start_run` returns a report and a close function."""
    new_runs = list(generate_runs(run_count, epochs, seed=run_count))
    report_count = 0
    start_time = time.process_time()
    for params, curve in new_runs:
        report_value, close_run = start_run(params)
        for epoch, value in enumerate(curve, 1):
            report_count += 1
            if stopped := report_value(epoch, value):
                break
        close_run(bool(stopped), value)
    return (time.process_time() - start_time) / report_count * 1e6


def time_cutoff(runs: int, epochs: int, use_directory: bool, with_params: bool = False) -> str:
    with tempfile.TemporaryDirectory() as directory:
        sweep = cutoff.Sweep(directory if use_directory else None, mode="max", max_epochs=epochs, verbose=False)
        for index, (params, curve) in enumerate(generate_runs(runs, epochs, seed=0)):
            sweep.add(str(index), range(1, epochs + 1), curve, params=params if with_params else None)

        def start_run(params):
            run = sweep.run(params=params if with_params else None)
            return run.report, lambda *_: run.close()

        measure_report_microseconds(start_run, 2, epochs)  # Builds the peer cache, as joining does.
        microseconds = measure_report_microseconds(start_run, NEW_RUN_COUNT, epochs)
        join_seconds = []
        for _ in range(3 if use_directory else 0):
            start_time = time.perf_counter()
            subprocess.run([sys.executable, "-c", JOIN_SCRIPT, directory, str(epochs)], check=True)
            join_seconds.append(time.perf_counter() - start_time)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{microseconds:,.0f} | {megabytes:.0f} | " + (f"{min(join_seconds):.2f}" if join_seconds else "")


def time_optuna(runs: int, epochs: int, use_sqlite: bool) -> str:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as directory:
        storage = f"sqlite:///{directory}/study.db" if use_sqlite else None
        study = optuna.create_study(storage=storage, direction="maximize", pruner=optuna.pruners.MedianPruner())
        for _, curve in generate_runs(runs, epochs, seed=0):
            study.add_trial(optuna.create_trial(value=curve[-1], intermediate_values=dict(enumerate(curve, 1))))

        def start_run(params):
            trial = study.ask()

            def close_run(pruned: bool, value: float) -> None:
                study.tell(trial, None if pruned else value, optuna.trial.TrialState.PRUNED if pruned else None)

            return lambda epoch, value: trial.report(value, epoch) or trial.should_prune(), close_run

        measure_report_microseconds(start_run, 2, epochs)  # Fills Optuna's cache of trials.
        return f"{measure_report_microseconds(start_run, NEW_RUN_COUNT, epochs):,.0f} | | "


def main() -> None:
    cases = [
        ("cutoff, memory", time_cutoff, 1000, 50, False),
        ("cutoff, memory, with params", partial(time_cutoff, with_params=True), 1000, 50, False),
        ("Optuna, memory", time_optuna, 1000, 50, False),
        ("cutoff, directory", time_cutoff, 1000, 50, True),
        ("Optuna, SQLite", time_optuna, 1000, 50, True),
        ("cutoff, memory", time_cutoff, 1000, 200, False),
        ("Optuna, memory", time_optuna, 1000, 200, False),
        ("cutoff, directory", time_cutoff, 1000, 200, True),
        ("cutoff, memory", time_cutoff, 10_000, 50, False),
        ("cutoff, directory", time_cutoff, 10_000, 50, True),
        ("cutoff, memory", time_cutoff, 1000, 10_000, False),
        ("cutoff, directory", time_cutoff, 1000, 10_000, True),
    ]
    print("| Store | Runs | Epochs | µs per report | Peak MB | Seconds to join |\n|---|--:|--:|--:|--:|--:|")
    for title, time_case, runs, epochs, on_disk in cases:
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:  # Isolates the peak memory of each case.
            result = executor.submit(time_case, runs, epochs, on_disk).result()
        print(f"| {title} | {runs:,} | {epochs:,} | {result} |", flush=True)


if __name__ == "__main__":
    main()
