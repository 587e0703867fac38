"""Times cutoff.lvq beside sklvq and, if it is installed, prosemble; prints the LVQ tables of docs/benchmarks.md.

    pip install ".[lvq]" sklvq==0.1.2 "prosemble[jax]"
    python benchmarks/lvq_speed.py [epochs] [prosemble] [solvers] [calls] [machine]

Figures are the best CPU time of several runs on one thread, with the implementations interleaved. To time the kernels
that a CPU without AVX-512 gets, with numpy and BLAS held to the same instructions, set

    NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma OPENBLAS_CORETYPE=Haswell NPY_DISABLE_CPU_FEATURES=X86_V4
"""

import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cutoff import lvq

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.sklvq_compat import patch_sklvq

MODELS = ("GLVQ", "GMLVQ", "LGMLVQ")
BATCHES = {1: "1", 32: "32", 0: "full"}
# Rows, features, classes. Only the first group was used in tuning.
TUNED = [(150, 4, 3), (600, 13, 2), (1797, 64, 10), (3000, 100, 7), (20000, 32, 5), (5000, 256, 10)]
UNTUNED = [(500, 11, 3), (4000, 48, 6), (2000, 150, 4), (10000, 19, 26)]
SOLVER_SHAPES = [(500, 11, 3), (3000, 21, 4), (10000, 30, 5)]
ALL_CORES = os.sched_getaffinity(0)
sklvq = patch_sklvq()


class Trial(NamedTuple):
    """A function to time, and the divisor of its duration."""

    job: Callable[[], object]
    divisor: float = 1.0


@cache
def make_blobs(n_rows, n_features, n_classes):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    rng.shuffle(y[n_classes:])  # The first rows contain every class.
    centers = rng.normal(size=(n_classes, n_features)) * 2 / math.sqrt(n_features)
    return rng.normal(size=(n_rows, n_features)) + centers[y], y


def measure_seconds(job, clock=time.process_time):
    start = clock()
    job()
    return clock() - start


def time_trials(*trials, rounds=5, budget=1.0, clock=time.process_time):
    """Return each trial's minimum time. Trials are interleaved, and one that exceeds `budget` seconds is skipped."""
    durations = [[] for _ in trials]
    for _ in range(rounds):
        for trial, trial_durations in zip(trials, durations, strict=True):
            if sum(trial_durations) < budget:
                trial_durations.append(measure_seconds(trial.job, clock))
    return [min(trial_durations) / trial.divisor for trial, trial_durations in zip(trials, durations, strict=True)]


def print_table(header, rows):
    print(*("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]), "", sep="\n", flush=True)


def format_ratio(ratio):
    return f"{ratio:.0f}x" if ratio >= 9.95 else f"{ratio:.1f}x"


def format_shape(shape):
    return "{:,} x {}, {}".format(*shape)


def get_stable_step(batch_size, n_rows):
    return 0.001 / math.sqrt(batch_size or n_rows)


def create_epoch_trial(library, name, X, y, batch_size, n_rows=None):
    """An epoch through the solver class, which excludes the validation in `fit`.

    In small batches the cost of a row does not depend on how many there are, so a slow peer gets only `n_rows`.
    """
    params = {"batch_size": batch_size, "step_size": get_stable_step(batch_size, len(X))}
    model = getattr(library, name)(solver_params=params | {"max_runs": 1, "callback": lambda state: True})
    model.fit(X[:160], y[:160])
    rows = slice(n_rows)

    def run_solver(n_epochs):
        library.solvers.SteepestGradientDescent(model._objective, n_epochs, **params).solve(X[rows], y[rows], model)

    n_epochs = 8 if library is lvq else 1  # Amortizes cutoff's setup cost per solve.
    if library is lvq or len(X[rows]) * X.shape[1] < 50_000:
        for _ in range(2):
            n_epochs = max(n_epochs, round(0.02 * n_epochs / measure_seconds(partial(run_solver, n_epochs))))
    return Trial(partial(run_solver, n_epochs), divisor=n_epochs * len(X[rows]) / len(X))


def benchmark_epochs():
    """Steepest descent per epoch against sklvq, both in float64."""
    cells = {}
    for name, shape, batch_size in itertools.product(MODELS, TUNED + UNTUNED, BATCHES):
        X, y = make_blobs(*shape)
        n_rows = max(160, 16 * batch_size) if batch_size else None
        cells[name, shape, batch_size] = time_trials(
            create_epoch_trial(lvq, name, X, y, batch_size),
            create_epoch_trial(sklvq, name, X, y, batch_size, n_rows),
            budget=0.5,
        )

    def format_mean_ratio(shapes, batch_size):
        timings = [cells[name, shape, batch_size] for name in MODELS for shape in shapes]
        return format_ratio(geometric_mean(baseline / candidate for candidate, baseline in timings))

    groups = {"Tuned shapes": TUNED, "Other shapes": UNTUNED}
    batch_headers = [f"Batch {label}" for label in BATCHES.values()]
    print_table(
        ["Against sklvq", *batch_headers],
        [[label, *(format_mean_ratio(shapes, size) for size in BATCHES)] for label, shapes in groups.items()],
    )
    rows = []
    for name, shape in itertools.product(MODELS, TUNED + UNTUNED):
        pairs = [cells[name, shape, size] for size in BATCHES]
        rows.append(
            [
                name,
                format_shape(shape),
                *(f"{candidate * 1e3:.3g} ms, {format_ratio(baseline / candidate)}" for candidate, baseline in pairs),
            ]
        )
    print_table(["Model", "Rows x features, classes", *batch_headers], rows)


@cache
def track_jax_compilations():
    """Return a list that records the CPU time at the end of each compilation, and the cache directory."""
    import jax

    directory = tempfile.TemporaryDirectory()
    jax.config.update("jax_compilation_cache_dir", directory.name)  # Only shortens this script.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    ends = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: ends.append(time.process_time()) if "compile" in event else None
    )
    return ends, directory


def time_prosemble_epoch(name, X, y, batch_size, cutoff_seconds):
    """Per epoch, from the end of compilation, which prosemble repeats in every fit."""
    from prosemble import models

    n_rows = min(len(X), 60 * batch_size + 100) if batch_size else len(X)
    row_fraction = n_rows / len(X)
    n_epochs = max(3, round(0.03 / (cutoff_seconds * row_fraction)))
    options = {"max_iter": n_epochs, "lr": 1e-3, "epsilon": 0.0, "optimizer": "sgd", "batch_size": batch_size or None}
    ends, _ = track_jax_compilations()
    # The first fit also compiles small steps after the loop, which would hide the loop itself.
    for _ in range(2):
        start = time.process_time()
        getattr(models, name)(**options).fit(X[:n_rows], y[:n_rows])
        elapsed = time.process_time() - max(start, ends[-1])
    return elapsed / n_epochs / row_fraction


def benchmark_prosemble():
    """Steepest descent per epoch against prosemble, which computes in float32: cutoff in float32, then in float64."""
    rows = []
    for name, shape in itertools.product(MODELS, TUNED + UNTUNED):
        X, y = make_blobs(*shape)
        row = [name, format_shape(shape)]
        for batch_size in BATCHES:
            trials = [create_epoch_trial(lvq, name, data, y, batch_size) for data in (X.astype(np.float32), X)]
            candidate = time_trials(*trials, budget=0.3)
            baseline = time_prosemble_epoch(name, X, y, batch_size, candidate[1])
            row.append(", ".join(format_ratio(baseline / each) for each in candidate))
        rows.append(row)
    print_table(["Model", "Rows x features, classes", *(f"Batch {label}" for label in BATCHES.values())], rows)


def benchmark_solvers():
    """Whole fits, with their input checks and cutoff's calibration, against the same solver of sklvq."""
    settings = {
        "waypoint-gradient-descent": {"max_runs": 10, "step_size": 0.1},
        "adam": {"max_runs": 10, "step_size": 0.001},
        "bfgs": {"options": {"maxiter": 20}},
        "lbfgs": {"options": {"maxiter": 20}},
    }
    rows = []
    for solver_type, params in settings.items():
        ratios = {}
        for name, shape in itertools.product(MODELS, SOLVER_SHAPES):
            X, y = make_blobs(*shape)
            candidate = getattr(lvq, name)(solver_type=solver_type, solver_params=params, random_state=0).fit(X, y)
            baseline = getattr(sklvq, name)(solver_type=solver_type, solver_params=params, random_state=0)
            divisor = 1.0
            if solver_type == "adam":  # Every sample costs sklvq the same, so one epoch of ten is sufficient.
                baseline.set_params(solver_params=params | {"max_runs": 1})
                divisor = 0.1
            cutoff_time, sklvq_time = time_trials(
                Trial(partial(candidate.fit, X, y)), Trial(partial(baseline.fit, X, y), divisor)
            )
            ratios[name, shape] = sklvq_time / cutoff_time
        by_model = [", ".join(format_ratio(ratios[name, shape]) for shape in SOLVER_SHAPES) for name in MODELS]
        rows.append([solver_type, *by_model, format_ratio(geometric_mean(ratios.values()))])
    print("Each cell has the shapes", "; ".join(map(format_shape, SOLVER_SHAPES)))
    print_table(["Solver", *MODELS, "Geometric mean"], rows)


def benchmark_calls():
    """Whole calls, with their input checks, as speed-ups over sklvq."""
    X, y = make_blobs(1000, 20, 5)
    rows = []

    def compare_libraries(label, make_job, names=MODELS):
        ratios = {}
        for name in names:
            jobs = [make_job(getattr(library, name)) for library in (lvq, sklvq)]
            jobs[0]()
            candidate, baseline = time_trials(*map(Trial, jobs), rounds=15, budget=0.5)
            ratios[name] = baseline / candidate
        rows.append([label, *(format_ratio(ratios[name]) if name in ratios else "not offered" for name in MODELS)])

    def make_fit_job(Model, params):
        return partial(Model(solver_params=params, random_state=0).fit, X, y)

    def make_inference_job(Model, method, n_rows):
        model = Model(solver_params={"batch_size": 0, "step_size": 1e-4}).fit(X, y)
        return partial(getattr(model, method), make_blobs(n_rows, 20, 5)[0])

    for size, callback in itertools.product(BATCHES, [None, lambda state: False]):
        params = {"batch_size": size, "step_size": get_stable_step(size, len(X)), "callback": callback}
        compare_libraries(
            f"`fit`, batch {BATCHES[size]}" + (", with a callback" if callback else ""),
            partial(make_fit_job, params=params),
        )
    for method, n_rows in itertools.product(["predict", "predict_proba", "transform"], [1, 1000, 100_000]):
        names = MODELS[1:] if method == "transform" else MODELS
        compare_libraries(
            f"`{method}`, {n_rows:,} x 20", partial(make_inference_job, method=method, n_rows=n_rows), names
        )
    print_table(["Call", *MODELS], rows)


def benchmark_machine():
    """Both cores, by the wall clock, so on an idle machine; then memory and start-up."""
    os.sched_setaffinity(0, ALL_CORES)
    X, y = make_blobs(1_000_000, 32, 5)
    rows = []
    for name in MODELS:
        model = getattr(lvq, name)(solver_params={"batch_size": 0})
        row = [name]
        for job, count in itertools.product([partial(model.fit, X, y), partial(model.predict, X)], [1, 2]):
            with threadpool_limits(count):
                row.append(f"{time_trials(Trial(job), budget=3, clock=time.perf_counter)[0]:.2f} s")
        tracemalloc.start()
        model.fit(X, y)
        rows.append([*row, f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"])
        tracemalloc.stop()
    print_table(["Model", "`fit`, 1 thread", "2 threads", "`predict`, 1 thread", "2 threads", "`fit` memory"], rows)

    script = "from cutoff.lvq import GMLVQ; GMLVQ().fit([[0.], [1.]], [0, 1]).predict([[0.]])"
    with tempfile.TemporaryDirectory() as directory:
        run_script = partial(
            subprocess.check_call, [sys.executable, "-c", script], env=os.environ | {"NUMBA_CACHE_DIR": directory}
        )
        cold, cached = (measure_seconds(run_script, clock=lambda: os.times().children_user) for _ in range(2))
    print(f"Import, first fit and first prediction take, in CPU time, {cold:.1f} s cold and {cached:.1f} s cached.\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    benchmarks = benchmark_epochs, benchmark_prosemble, benchmark_solvers, benchmark_calls, benchmark_machine
    sections = {function.__name__.removeprefix("benchmark_"): function for function in benchmarks}
    for section_name in sys.argv[1:] or sections:
        os.sched_setaffinity(0, {max(ALL_CORES)})
        with threadpool_limits(1):
            sections[section_name]()
