"""The result of a replay. Users pickle these classes, so their module, names and fields are fixed."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from cutoff.curve import Curve
from cutoff.logs import LoggedCurve
from cutoff.metric import Mode
from cutoff.record import Repeat, RunSummary
from cutoff.replays.snippets import build_live_options, format_command, format_python
from cutoff.report.export import sanitize_json, serialize_configuration, serialize_run
from cutoff.report.plot_data import PlotData
from cutoff.report.snapshot import flatten_ranking
from cutoff.report.text import format_count

# A strictness is recommended if it keeps the best run in at least this fraction of the orders.
MIN_KEPT_SHARE = 0.85
_JSON_ATTRIBUTES = (
    *("monitor", "mode", "unit", "max_epochs", "workers", "strictness", "repeats", "epochs_logged", "seconds_logged"),
    *("best_run", "cut_short", "notes", "recommended", "code", "command"),
)


@dataclass(frozen=True)
class Outcome:
    """The result of one simulation. `saved` is a fraction of the logged epochs, and `lost` is in the metric's units."""

    epochs_saved: float
    saved: float
    seconds_saved: float | None
    runs_stopped: int
    best_value: float | None
    best_kept: bool
    lost: float | None


@dataclass(frozen=True)
class Setting:
    """A strictness or the literal ACT rule, with its outcome in the logged order and in shuffled orders."""

    name: str
    logged: Outcome
    shuffled: tuple[Outcome, ...]

    @property
    def losses(self) -> list[Outcome]:
        """The outcomes of the shuffled orders in which the best value was not reached."""
        return [outcome for outcome in self.shuffled if not outcome.best_kept]

    @property
    def kept_share(self) -> float:
        """The fraction of all orders in which the best value was still reached."""
        return fmean(outcome.best_kept for outcome in (self.logged, *self.shuffled))


@dataclass(frozen=True, repr=False, kw_only=True)
class Replay:
    """The result of simulating a sweep with `strictness` on the logged `curves`.

    Attributes:
        runs: Each run as that sweep would have recorded it.
        ranking: That sweep's runs, best first. With `repeats`, its configurations.
        uncut: The ranking of the full logs.
    """

    monitor: str | None
    mode: Mode
    max_epochs: float
    workers: int
    strictness: str | float
    repeats: int | None
    curves: dict[str, LoggedCurve]
    runs: list[RunSummary]
    ranking: list[RunSummary]
    uncut: list[RunSummary]
    settings: dict[str, Setting]
    epochs_logged: float
    seconds_logged: float | None
    cut_short: list[str]
    notes: list[str]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def setting(self) -> Setting:
        return self.settings[str(self.strictness)]

    @property
    def outcome(self) -> Outcome:
        """The outcome of `strictness` in the logged order."""
        return self.setting.logged

    @property
    def unit(self) -> str:
        return next(iter(self.curves.values())).unit

    @property
    def entry_kind(self) -> str:
        """The kind of entry in `ranking`."""
        return "run" if self.repeats is None else "configuration"

    @property
    def best_run(self) -> str | None:
        """The run or configuration with the best logged value. Ties go to one that reaches it in the replay."""
        best = self.ranking[0] if self.outcome.best_kept else self.uncut[0]
        return None if best.best_value is None else best.name

    @cached_property
    def _curves_by_run(self) -> dict[tuple[str, Repeat], LoggedCurve]:
        return {(curve.configuration or name, curve.repeat): curve for name, curve in self.curves.items()}

    def get_logged_curve(self, run: RunSummary) -> Curve:
        """Return the full logged curve of one of the `runs`."""
        return self._curves_by_run.get((run.name, run.repeat), run.curve)

    @property
    def recommended(self) -> str | float:
        """`strictness`, unless its `kept_share` is below `MIN_KEPT_SHARE` and a less strict one's is higher."""
        lower = [name for name in ("balanced", "careful") if self.settings[name].logged.saved < self.outcome.saved]
        candidates: list[str | float] = [self.strictness, *lower]
        return max(candidates, key=lambda name: min(self.settings[str(name)].kept_share, MIN_KEPT_SHARE))

    @property
    def code(self) -> str:
        """The Python statement that creates a live sweep with the `recommended` strictness."""
        return format_python(self.live_options)

    @property
    def command(self) -> str | None:
        """The equivalent `cutoff run` command, if all logs are saved script output."""
        is_script_output = all(curve.writer == "script" for curve in self.curves.values())
        return format_command(self.live_options, self.unit) if is_script_output else None

    @property
    def live_options(self) -> dict[str, Any]:
        options = {"mode": self.mode, "strictness": self.recommended, "repeats": self.repeats} | self.options
        return build_live_options(list(self.curves.values()), self.monitor, options)

    def __str__(self) -> str:
        outcome = self.outcome
        return (
            f"With strictness {self.strictness}, cutoff stops {outcome.runs_stopped:,} of {len(self.runs):,} runs and "
            f"saves {outcome.epochs_saved:,.10g} of {self.epochs_logged:,.10g} {self.unit}s ({outcome.saved:.0%}). "
            f"{self._format_verdict()}"
        )

    def _format_verdict(self) -> str:
        """Return one sentence on the best run, including every order in which it was lost."""
        name = self.best_run
        if name is None:
            return "No run has a finite value."
        outcome = self.outcome
        best = f"{'a mean of ' if self.repeats else ''}{self.uncut[0].best_value:.6g}"
        losses = self.setting.losses
        shuffled = f"{len(losses)} of {format_count(len(self.setting.shuffled), 'shuffled order')}"
        if not outcome.best_kept:
            best_entry = next((entry for entry in self.ranking if entry.name == name), self.uncut[0])
            stopped = "stopped early" if best_entry.runs else f"stopped at {self.unit} {best_entry.epochs_trained:g}"
            remaining = "no value" if outcome.lost is None else f"{outcome.best_value:.6g}, worse by {outcome.lost:.3g}"
            verdict = f"is LOST: {stopped}, it never reaches {best}, which leaves {remaining}"
            verdict += f"; it is lost in {shuffled} too" if losses else ""
        elif losses:
            max_loss = max(loss.lost or 0.0 for loss in losses)
            verdict = f"reaches {best} in the order of the logs, but is LOST in {shuffled}, by up to {max_loss:.3g}"
        else:
            verdict = f"survives to reach {best}"
        if self.cut_short:
            verdict += (
                f", though {format_count(len(self.cut_short), 'log')} ended early and could have gone on to do better"
            )
        return f"The best {self.entry_kind}, {name!r}, {verdict}."

    def __repr__(self) -> str:
        return f"<Replay: {self}>"

    def to_plot_data(self) -> PlotData:
        leader = self.ranking[0]
        return PlotData(
            runs=self.runs,
            curves=[self.get_logged_curve(run) for run in self.runs],
            leader=None if leader.best_value is None else leader,
            lost_best=None if self.outcome.best_kept else self.uncut[0],
            monitor=self.monitor,
            mode=self.mode,
            unit=self.unit,
            saved_fraction=self.outcome.saved,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return all results except the curves, in JSON types."""
        content = {key: getattr(self, key) for key in _JSON_ATTRIBUTES} | asdict(self.outcome)
        content["verdict"] = str(self)
        content["settings"] = {
            name: asdict(setting) | {"kept_share": setting.kept_share} for name, setting in self.settings.items()
        }
        logged = {(run.name, run.repeat): run.best_value for run in flatten_ranking(self.uncut)}
        content["runs"] = [
            serialize_run(run)
            | {
                "epochs_logged": self.get_logged_curve(run).epochs[-1],
                "best_logged": logged.get((run.name, run.repeat)),
            }
            for run in self.runs
        ]
        content["configurations"] = [serialize_configuration(entry) for entry in self.ranking if entry.runs]
        return sanitize_json(content)
