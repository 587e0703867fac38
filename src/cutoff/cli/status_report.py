"""Terminal output of a sweep, printed once or redrawn in place."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from cutoff.cli import terminal
from cutoff.cli.directories import format_undo_command
from cutoff.cli.terminal import Row, create_text
from cutoff.extras import require_extra
from cutoff.record import RunSummary
from cutoff.report import text
from cutoff.report.snapshot import Snapshot
from cutoff.report.text import format_count, format_duration, format_epochs, get_display_state

with require_extra("cli"):
    from rich.console import Group
    from rich.live import Live

_MAX_LISTED_NAMES = 5


def print_snapshots(snapshots: Iterable[Snapshot], max_rows: int | None, follow: bool) -> None:
    console = terminal.create_console()
    if not (follow and console.is_terminal):
        for snapshot in snapshots:
            console.print(_build_report(snapshot, list(_iter_summary(snapshot)), max_rows, console.width))
        return
    with Live(console=console, auto_refresh=False) as live:
        for snapshot in snapshots:
            summary = list(_iter_summary(snapshot))
            row_count = min(max_rows or console.height, console.height)
            while True:
                report = _build_report(snapshot, summary, row_count, console.width)
                if row_count <= 1 or len(console.render_lines(report)) < console.height:
                    break
                row_count -= max(1, row_count // 8)
            live.update(report, refresh=True)


def _build_report(snapshot: Snapshot, summary: list[str], max_rows: int | None, max_width: int) -> Group:
    sweep = snapshot.sweep
    ranking = snapshot.ranking
    title = create_text(f"{sweep.folder}: {text.format_metric(sweep.monitor, sweep.mode)}", "bold")
    if not ranking:
        return Group(title, *map(create_text, summary or ["No run has started yet."]))
    # If max_rows hides some entries, the leader and the running ones have priority.
    indices = sorted(range(len(ranking)), key=lambda index: (index > 0, get_display_state(ranking[index]) != "running"))
    param_keys = text.select_param_keys(ranking)
    rows = [_build_row(ranking[index], snapshot, param_keys) for index in sorted(indices[:max_rows])]
    noun, statistic = ("configuration", "mean") if any(entry.runs for entry in ranking) else ("run", "best")
    headings = [noun, "state", "repeats", f"{snapshot.unit}s", statistic, "at", "started", "why", "params"]
    table = terminal.build_table(headings, rows, numeric_columns=range(2, 7), max_width=max_width)
    footer = terminal.format_omitted_rows(len(ranking) - len(rows), noun)
    return Group(title, "", table, *footer, "", *map(create_text, summary))


def _build_row(entry: RunSummary, snapshot: Snapshot, param_keys: list[str]) -> Row:
    runs = entry.runs or [entry]
    finished_count = sum(run.state == "finished" for run in runs)
    return [
        terminal.format_name(entry.name, is_bold=entry is snapshot.leader),
        terminal.format_state(get_display_state(entry)),
        f"{finished_count}/{len(runs)}" if entry.runs else "",
        f"{format_epochs(entry.epochs_trained)}/{format_epochs(sum(run.max_epochs or 0 for run in runs))}",
        text.format_value(entry.best_value),
        "" if entry.best_epoch is None or entry.runs else format_epochs(entry.best_epoch),
        text.format_timestamp(entry.started),
        _format_reason(entry, snapshot),
        text.format_params(entry, param_keys),
    ]


def _format_reason(entry: RunSummary, snapshot: Snapshot) -> str:
    stop_reason = text.format_stop_reason(entry, snapshot.sweep.mode)
    if entry.runs:
        counts = Counter(run.out for run in entry.runs if run.out is not None and entry.out is None)
        exclusions = [f"{format_count(count, 'repeat')} {reason}" for reason, count in counts.items()]
        return ", ".join(filter(None, [stop_reason, *exclusions]))
    if entry.out == "silent":
        return f"no report for {format_duration(time.time() - entry.updated)}"
    if entry.out == "killed":
        return "its process has exited"
    return "failed or interrupted" if entry.out == "aborted" else stop_reason


def _iter_summary(snapshot: Snapshot) -> Iterator[str]:
    sweep = snapshot.sweep
    if snapshot.runs:
        yield f"Runs: {', '.join(f'{count:,} {state}' for state, count in snapshot.state_counts.most_common())}."
        if snapshot.leader is not None:
            yield from _describe_leader(snapshot.leader)
        yield from _describe_savings(snapshot)
    if count := sum(run.out is not None for run in snapshot.runs):
        yield f"Not compared: {format_count(count, 'run')} that diverged, failed or timed out. They cause no cuts."
    if names := list(dict.fromkeys(run.name for run in sweep.worth_resuming)):
        suffix = f" and {len(names) - _MAX_LISTED_NAMES:,} more" if len(names) > _MAX_LISTED_NAMES else ""
        yield f"Worth resuming, as they would no longer be cut: {'; '.join(names[:_MAX_LISTED_NAMES])}{suffix}."
    excluded = [run for run in sweep.set_aside if run.out != "replaced"]  # A remark covers those.
    counts = Counter("forgotten" if run.out == "forgotten" else "from an earlier launch" for run in excluded)
    if counts:
        groups = ", ".join(f"{format_count(count, 'run')} {reason}" for reason, count in counts.items())
        yield f"Set aside: {groups}. To restore them: {format_undo_command(str(sweep.folder), sweep.task)}"
    if other_tasks := [task for task in snapshot.tasks if task != snapshot.task]:
        yield f"This is the task {snapshot.task!r}. To see another, pass --task: {', '.join(map(repr, other_tasks))}."
    yield from sweep.remarks


def _describe_leader(leader: RunSummary) -> Iterator[str]:
    value = text.format_value(leader.best_value)
    if leader.runs:
        yield f"Leader: {leader.name}, with a mean of {value} over {format_count(len(leader.runs), 'repeat')}."
    else:
        yield f"Leader: {leader.name}, with {value} at {leader.unit} {format_epochs(leader.best_epoch or 0)}."
    if leader.checkpoint is not None:
        yield f"Its weights: {leader.checkpoint}"


def _describe_savings(snapshot: Snapshot) -> Iterator[str]:
    units = f"{snapshot.unit}s"
    epochs_saved = snapshot.epochs_saved
    is_estimate = snapshot.sweep.savings_are_estimates and any(run.decision for run in snapshot.runs)
    saved = f"at least {format_epochs(math.floor(epochs_saved))}" if is_estimate else format_epochs(epochs_saved)
    qualifier = "at least" if is_estimate or snapshot.is_time_lower_bound else "about"
    duration = f", {qualifier} {format_duration(snapshot.seconds_saved)}" if snapshot.seconds_saved >= 1 else ""
    trained = f"{format_epochs(snapshot.epochs_trained)} {units} in {format_duration(snapshot.seconds_trained)}"
    yield f"Saved: {saved} {units} ({snapshot.saved_fraction:.0%}){duration}. Trained: {trained}."
    if is_estimate:
        yield "The saving is a lower bound: runs here end early by themselves, so the length of a cut one is unknown."
    if would_save := snapshot.epochs_would_save:
        fraction = would_save / (snapshot.epochs_trained + epochs_saved)
        yield f"Dry run: stopping would have saved {format_epochs(would_save)} {units} ({fraction:.0%})."
