"""Threads, memory, Ctrl-C and the cache of compiled code."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import cutoff.lvq
from cutoff.lvq import GLVQ, GMLVQ, LGMLVQ
from cutoff.lvq.kernels import adam, online, passes, simd


def make_random_data(n_samples, n_features):
    rng = np.random.default_rng(0)
    return rng.random((n_samples, n_features)), rng.integers(4, size=n_samples)


def test_results_do_not_depend_on_the_number_of_threads(Model):
    X, y = make_random_data(60_000, 40)
    results = []
    for count in 1, 2, 3:
        with threadpool_limits(count):
            model = Model(solver_params={"batch_size": 0, "max_runs": 2}, random_state=0).fit(X, y)
            results.append(np.concatenate([model.get_variables(), model.decision_function(X).ravel()]))
    assert (results[0] == results[1:]).all()


def test_concurrent_fits_are_independent(iris):
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda _: GMLVQ(random_state=0).fit(*iris), range(12)))
    assert all((model.omega_ == models[0].omega_).all() for model in models)


def test_a_full_batch_of_a_million_rows_needs_under_100_mb():
    X, y = make_random_data(1_000_000, 32)
    model = LGMLVQ(solver_params={"batch_size": 0, "max_runs": 1}).fit(X[:2000], y[:2000])
    tracemalloc.start()
    try:
        model.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("module", "name", "params"),
    [
        (online, "run_epochs", {"solver_params": {"batch_size": 1}}),
        (passes, "run_epochs", {"solver_params": {"batch_size": 32}}),
        (passes, "evaluate_rows", {"solver_params": {"batch_size": 0}}),
        (adam, "run_updates", {"solver_type": "adam"}),
    ],
)
def test_sigint_interrupts_an_epoch(module, name, params, monkeypatch):
    X, y = make_random_data(40_000, 200)
    kernel = getattr(module, name)
    row_counts = []

    def run_and_interrupt(samples, rows, *arguments):
        row_counts.append(rows.size)
        if len(row_counts) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return kernel(samples, rows, *arguments)

    monkeypatch.setattr(module, name, run_and_interrupt)
    previous_handler = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # Background jobs start with it ignored.
    try:
        with threadpool_limits(2), pytest.raises(KeyboardInterrupt):
            LGMLVQ(**params).fit(X, y)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert sum(row_counts) < len(X)


def run_kernel_in_subprocess(**environment):
    script = "import numpy; from cutoff.lvq.kernels import engine; print(engine.rank_classes(numpy.eye(2, 8))[0])"
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment = inherited | environment | {"NUMBA_DEBUG_CACHE": "1"}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


def test_compiled_code_is_cached(iris):
    GLVQ().fit(*iris).predict(iris[0])
    output = run_kernel_in_subprocess(NUMBA_CACHE_DIR=os.environ.get("NUMBA_CACHE_DIR", ""))
    assert "data loaded" in output
    assert "data saved" not in output


def test_kernels_run_without_a_writable_cache_directory(tmp_path):
    package = tmp_path / "site" / "cutoff"
    shutil.copytree(Path(cutoff.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file at the directory's path also blocks root, which permissions would not.
    blocked = package / "lvq" / "kernels" / "__pycache__"
    blocked.touch()
    environment = {"PYTHONPATH": str(package.parent), "HOME": str(blocked), "XDG_CACHE_HOME": str(blocked)}
    assert run_kernel_in_subprocess(**environment) == "[1 0 0 0 0 0 0 0]\n"


FORCED_REGISTER_SIZE_SCRIPT = """
import sys, joblib
from cutoff.lvq.kernels import simd

path, register_bytes = sys.argv[1], int(sys.argv[2])
if register_bytes == 64:  # Without AVX-512, LLVM splits each vector across several registers.
    simd.REGISTER_BYTES = 64
assert simd.REGISTER_BYTES == register_bytes
models, X, y = joblib.load(path)
joblib.dump([model.fit(X, y).decision_function(X) for model in models], path)
"""


def test_64_byte_and_32_byte_registers_agree(tmp_path):
    """This process uses the host's register size, and a subprocess is forced to use the other size."""
    X, y = make_random_data(300, 21)
    models = [
        Estimator(solver_params={"batch_size": size, "max_runs": 2}, prototype_n_per_class=3, random_state=0)
        for Estimator in (GLVQ, GMLVQ, LGMLVQ)
        for size in (1, 20, 0)
    ]
    joblib.dump((models, X, y), tmp_path / "models.joblib")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    has_avx512 = simd.REGISTER_BYTES == 64
    if has_avx512:
        environment |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [
        sys.executable,
        "-c",
        FORCED_REGISTER_SIZE_SCRIPT,
        tmp_path / "models.joblib",
        "32" if has_avx512 else "64",
    ]
    subprocess.run(command, env=environment, check=True)

    expected = [model.fit(X, y).decision_function(X) for model in models]
    np.testing.assert_allclose(joblib.load(tmp_path / "models.joblib"), expected, rtol=0, atol=1e-9)
