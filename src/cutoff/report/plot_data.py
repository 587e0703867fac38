"""The input of a plot, from either a sweep or a replay."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from cutoff.curve import Curve
from cutoff.metric import Mode
from cutoff.record import RunSummary
from cutoff.report.snapshot import Snapshot
from cutoff.sweep import Sweep


@dataclass(frozen=True, kw_only=True)
class PlotData:
    """`curves` parallels `runs`, and extends past a cut where it was logged. `lost_best` ranks first without cuts."""

    runs: Sequence[RunSummary]
    curves: Sequence[Curve]
    leader: RunSummary | None
    lost_best: RunSummary | None = None
    monitor: str | None
    mode: Mode
    unit: str
    saved_fraction: float
    savings_are_estimates: bool = False

    @classmethod
    def from_sweep(cls, sweep: Sweep) -> Self:
        snapshot = Snapshot(sweep)
        return cls(
            runs=snapshot.runs,
            curves=[run.curve for run in snapshot.runs],
            leader=snapshot.leader,
            monitor=sweep.monitor,
            mode=sweep.mode,
            unit=snapshot.unit,
            saved_fraction=snapshot.saved_fraction,
            savings_are_estimates=sweep.savings_are_estimates,
        )

    @property
    def is_running(self) -> bool:
        return any(run.state == "running" and run.out is None for run in self.runs)

    @property
    def horizon(self) -> float:
        """The last epoch to draw: the planned length, unless the sweep has ended before half of it."""
        planned = max((max(run.max_epochs or 1, run.epochs_trained) for run in self.runs), default=1)
        longest = max((float(curve.epochs[-1]) for curve in self.curves if len(curve)), default=planned)
        has_ended = not self.is_running and any(run.state == "finished" for run in self.runs)
        return longest if has_ended and 2 * longest < planned else planned

    @property
    def title(self) -> str:
        stopped = [run for run in self.runs if run.decision]
        if any(run.repeat is not None for run in self.runs):
            count = f"{len({run.name for run in stopped}):,} of {len({run.name for run in self.runs}):,} configurations"
        else:
            count = f"{len(stopped):,} of {len(self.runs):,} runs"
        qualifier = "at least " if self.savings_are_estimates else ""
        return f"{count} stopped early, {qualifier}{self.saved_fraction:.0%} of the {self.unit}s saved"


class Plottable(Protocol):
    def to_plot_data(self) -> PlotData: ...
