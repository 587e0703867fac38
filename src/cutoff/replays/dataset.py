"""A simulation reports every log once, under one setting and in one order, and measures the outcome.

Only `Sweep.ranking` selects the best run: the simulated sweep's is compared with that of a sweep of the full logs.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cutoff.curve import get_sign
from cutoff.logs.logged import Curves
from cutoff.record import RunSummary
from cutoff.replays.preprocessing import get_start_epoch
from cutoff.replays.result import Outcome
from cutoff.replays.workers import has_timestamps, simulate_workers
from cutoff.rules import ACT
from cutoff.run import Run
from cutoff.sweep import Sweep

_REPORTS_PER_RUN = 200

type ReportCounts = dict[str, int]  # By log name.


class Simulation(NamedTuple):
    """`setting` is a strictness or the ACT rule. `order_index` 0 is the logged order, and the others are shuffles."""

    setting: str | float | ACT
    order_index: int
    is_detailed: bool = False


class SimulationResult(NamedTuple):
    """The lists are empty unless the simulation `is_detailed`."""

    outcome: Outcome
    runs: list[RunSummary]
    ranking: list[RunSummary]
    remarks: list[str]


class ReplayDataset:
    """The logs and options that all simulations share. `uncut_ranking` ranks the full logs."""

    def __init__(self, curves: Curves, sweep_options: dict[str, Any], worker_count: int, seed: int) -> None:
        self.curves = curves
        self._worker_count = worker_count
        self._seed = seed
        self._sign = get_sign(sweep_options["mode"])
        self._run_names = {name: curve.configuration or name for name, curve in curves.items()}
        is_repeat = [curve.repeat is not None for curve in curves.values()]
        self.repeats = max(Counter(self._run_names.values()).values()) if any(is_repeat) else None
        sweep_repeats = self.repeats if all(is_repeat) else None
        self._create_sweep = partial(Sweep, repeats=sweep_repeats, verbose=False, **sweep_options)
        lengths = {name: len(curve) for name, curve in curves.items()}
        # The cost of one simulation, in runs. A very long run counts as several.
        self.cost = max(len(curves), sum(lengths.values()) // _REPORTS_PER_RUN)
        self.epochs_logged = self._sum_epochs(lengths)
        self.seconds_logged = self._sum_seconds(lengths) if has_timestamps(curves.values()) else None
        self.uncut_ranking = self._rank_logs(lengths)
        self._uncut_scores = {entry.name: self._get_score(entry) for entry in self.uncut_ranking}

    def run_simulation(self, simulation: Simulation, on_run_start: Callable[[], object]) -> SimulationResult:
        setting = simulation.setting
        sweep = self._create_sweep()

        @contextmanager
        def open_run(name: str) -> Iterator[Run]:
            on_run_start()
            curve = self.curves[name]
            if isinstance(setting, ACT):
                run = Run(setting)
            else:
                run = sweep.run(
                    self._run_names[name], unit=curve.unit, strictness=setting, **self._get_run_options(name)
                )
                run.rank_by = curve.rank_by
            yield run
            is_incomplete = curve.unfinished and run.state == "running"
            run.close(aborted=is_incomplete)
            if is_incomplete:  # Unless it failed, its values still count.
                self._add_log(sweep, name, len(curve))

        decisions = simulate_workers(self._order_curves(simulation.order_index), open_run, self._worker_count)
        report_counts = {
            name: int(curve.epochs.searchsorted(decisions[name].epoch, side="right"))
            for name, curve in self.curves.items()
        }
        ranking = self._rank_logs(report_counts) if isinstance(setting, ACT) else sweep.ranking
        stop_count = sum(decision.stop for decision in decisions.values())
        outcome = self._compute_outcome(report_counts, stop_count, ranking[0])
        if simulation.is_detailed:
            return SimulationResult(outcome, sweep.runs, ranking, sweep.remarks)
        return SimulationResult(outcome, [], [], [])

    def _order_curves(self, order_index: int) -> Curves:
        """Shuffle the configurations, and keep the repeats of each adjacent."""
        if not order_index:
            return self.curves
        run_names = dict.fromkeys(self._run_names.values())
        permutation = np.random.default_rng([self._seed, order_index]).permutation(len(run_names))
        positions = dict(zip(run_names, permutation, strict=True))
        return dict(sorted(self.curves.items(), key=lambda item: positions[self._run_names[item[0]]]))

    def _get_run_options(self, name: str) -> dict[str, Any]:
        curve = self.curves[name]
        return {"params": curve.params, "repeat": curve.repeat, "max_epochs": curve.max_epochs}

    def _rank_logs(self, report_counts: ReportCounts) -> list[RunSummary]:
        """Rank the logs truncated to `report_counts`, without applying a rule."""
        sweep = self._create_sweep()
        for name, report_count in report_counts.items():
            self._add_log(sweep, name, report_count)
        return sweep.ranking

    def _add_log(self, sweep: Sweep, name: str, report_count: int) -> None:
        curve = self.curves[name]
        epochs = curve.epochs[:report_count].tolist()
        values = curve.values[:report_count].tolist()
        state = "cut" if curve.unfinished or report_count < len(curve) else "finished"
        if not math.isfinite(curve.values[report_count - 1]):
            state = "diverged"
        if curve.state not in (None, "running") and report_count == len(curve):
            state = str(curve.state)
        sweep.add(
            self._run_names[name], epochs, values, state=state, rank_by=curve.rank_by, **self._get_run_options(name)
        )

    def _get_score(self, entry: RunSummary) -> float:
        return -math.inf if entry.best_value is None else self._sign * entry.best_value

    def _compute_outcome(self, report_counts: ReportCounts, stop_count: int, leader: RunSummary) -> Outcome:
        # The score of the leader's full log is an upper bound, because that log can reveal an outlier.
        score = min(self._get_score(leader), self._uncut_scores.get(leader.name, math.inf))
        best_score = self._get_score(self.uncut_ranking[0])
        is_kept = score >= best_score or math.isclose(score, best_score, rel_tol=1e-12)
        has_value = score > -math.inf
        epochs_saved = round(self.epochs_logged - self._sum_epochs(report_counts), 6)
        seconds_logged = self.seconds_logged
        return Outcome(
            epochs_saved=epochs_saved,
            saved=epochs_saved / (self.epochs_logged or 1),
            seconds_saved=None if seconds_logged is None else seconds_logged - self._sum_seconds(report_counts),
            runs_stopped=stop_count,
            best_value=self._sign * score if has_value else None,
            best_kept=is_kept,
            lost=(0.0 if is_kept else best_score - score) if has_value else None,
        )

    def _sum_epochs(self, report_counts: ReportCounts) -> float:
        pairs = [(self.curves[name], count) for name, count in report_counts.items() if count]
        return round(sum(float(curve.epochs[count - 1]) - get_start_epoch(curve) for curve, count in pairs), 6)

    def _sum_seconds(self, report_counts: ReportCounts) -> float:
        pairs = [(self.curves[name].seconds, count) for name, count in report_counts.items() if count]
        return sum(float(seconds[count - 1]) for seconds, count in pairs if seconds is not None)
