"""Execution of a replay's simulations, in this process or in a process pool."""

import itertools
import signal
from collections.abc import Callable
from typing import Any

from cutoff.replays.dataset import ReplayDataset, Simulation, SimulationResult

type ProgressCallback = Callable[[int, int], object]

# Below this number of simulated runs, starting processes takes about as long as it saves.
_MIN_PARALLEL_RUNS = 4000
# Set in each pool process: the dataset, and a shared array with the number of runs that each simulation has started.
_process_state: tuple[ReplayDataset, Any]


def run_simulations(
    dataset: ReplayDataset, simulations: list[Simulation], jobs: int, on_progress: ProgressCallback
) -> list[SimulationResult]:
    """Run `simulations` in up to `jobs` processes."""
    total = len(simulations) * len(dataset.curves)
    if jobs == 1 or len(simulations) * dataset.cost < _MIN_PARALLEL_RUNS:
        counter = itertools.count()
        results = [dataset.run_simulation(item, lambda: on_progress(next(counter), total)) for item in simulations]
    else:
        results = _run_in_pool(dataset, simulations, jobs, lambda completed: on_progress(completed, total))
    on_progress(total, total)
    return results


def _run_in_pool(
    dataset: ReplayDataset, simulations: list[Simulation], jobs: int, on_progress: Callable[[int], object]
) -> list[SimulationResult]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor, wait

    context = multiprocessing.get_context("spawn")  # Forking is unsafe once a progress bar has started a thread.
    run_counts = context.RawArray("q", len(simulations))
    with ProcessPoolExecutor(min(jobs, len(simulations)), context, _initialize_process, (dataset, run_counts)) as pool:
        try:
            futures = [pool.submit(_run_in_process, index, item) for index, item in enumerate(simulations)]
            while wait(futures, 0.1).not_done:
                on_progress(sum(run_counts))
        except BaseException:
            pool.terminate_workers()
            raise
    return [future.result() for future in futures]


def _initialize_process(dataset: ReplayDataset, run_counts: Any) -> None:
    global _process_state
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    _process_state = dataset, run_counts


def _run_in_process(index: int, simulation: Simulation) -> SimulationResult:
    dataset, run_counts = _process_state

    def count_run() -> None:
        run_counts[index] += 1

    return dataset.run_simulation(simulation, count_run)
