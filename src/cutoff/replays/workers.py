"""Interleaving of logged reports in the order in which concurrent workers would make them."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from itertools import repeat

from cutoff.curve import Curve
from cutoff.decision import Decision
from cutoff.run import Run


def simulate_workers[Key](
    curves: Mapping[Key, Curve], open_run: Callable[[Key], AbstractContextManager[Run]], worker_count: int = 1
) -> dict[Key, Decision]:
    """Report each non-empty curve to the run from `open_run(key)` until it stops. Return the last decisions.

    Curves start in order as workers become idle. Reports interleave by logged seconds if every curve has them, and
    otherwise by epoch.

    >>> import cutoff, numpy as np
    >>> curves = {"diverging": Curve(np.array([1.0, 2.0]), np.array([np.nan, np.nan]))}
    >>> simulate_workers(curves, cutoff.Sweep(mode="min", max_epochs=2).run)["diverging"].epoch
    1.0
    """
    use_seconds = has_timestamps(curves.values())
    decisions: dict[Key, Decision] = {}
    queue = iter(curves.items())

    def run_worker() -> Iterator[float]:
        """Consume `queue`, and yield the simulated time of each report before making it."""
        now = 0.0
        for key, curve in queue:
            start_time = now
            times = repeat(0.0) if curve.seconds is None else curve.seconds.tolist()
            with open_run(key) as run:
                decision = run.decision  # A repeat can be stopped before its first report.
                for epoch, value, seconds in zip(curve.epochs.tolist(), curve.values.tolist(), times, strict=False):
                    if decision is not None and decision.stop:
                        break
                    now = start_time + (seconds if use_seconds else epoch)
                    yield now
                    decision = run.report(epoch, value, seconds=seconds)
            assert decision is not None
            decisions[key] = decision

    for _ in heapq.merge(*(run_worker() for _ in range(min(worker_count, len(curves))))):
        pass
    return decisions


def has_timestamps(curves: Iterable[Curve]) -> bool:
    return all(curve.seconds is not None and curve.seconds[-1] > 0 for curve in curves)
