"""Terminal output of a replay: the runs, the settings, the verdict and the snippet for live training."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from cutoff.cli import terminal
from cutoff.cli.terminal import Row, build_table, create_text
from cutoff.replays import Replay, Setting
from cutoff.replays.result import MIN_KEPT_SHARE
from cutoff.replays.snippets import format_command
from cutoff.report import text


def print_replay(result: Replay, max_rows: int | None, plot_path: Path | None, pattern: str | None) -> None:
    console = terminal.create_console()
    units = f"{result.unit}s"
    console.print(create_text(_format_heading(result), "bold"), end="\n\n")

    statistic = "best" if result.repeats is None else "mean"
    headings = [result.entry_kind, "fate", units, f"{statistic}\nreached", f"{statistic}\nlogged", "why", "params"]
    rows = list(_iter_run_rows(result, max_rows))
    footer = terminal.format_omitted_rows(len(result.ranking) - len(rows), result.entry_kind)
    console.print(build_table(headings, rows, numeric_columns=range(2, 5), max_width=console.width), *footer)
    console.print()

    headings = ["setting", f"{units}\nsaved", "time\nsaved", "best\nrun", "value\nlost"]
    headings += ["shuffled: saved,\nmedian (range)", "best\nkept", "most\nlost"]
    rows = [_build_setting_row(setting, setting is result.setting) for setting in result.settings.values()]
    console.print(build_table(headings, rows, numeric_columns=range(1, 8), max_width=console.width))
    console.print()

    for note in result.notes:
        console.print(create_text(f"Note: {note}", "yellow"))
    if plot_path is not None:
        console.print(create_text(f"Wrote {plot_path}."))
    console.print(create_text(str(result), "bold green" if result.setting.kept_share == 1 else "bold red"))
    console.print(create_text(_format_recommendation(result)), end="\n\n")
    snippet = result.command or result.code
    if result.command is not None and pattern is not None:
        snippet = format_command({"pattern": pattern} | result.live_options, result.unit)
    console.print(create_text(snippet, "bold"), soft_wrap=True)


def _format_heading(result: Replay) -> str:
    runs = text.format_count(len(result.runs), "run")
    if result.repeats is not None:
        runs = f"{text.format_count(len(result.ranking), 'configuration')} in {runs}"
    workers = "one at a time" if result.workers == 1 else f"{result.workers} at a time"
    metric = text.format_metric(result.monitor, result.mode)
    return f"{runs} of up to {text.format_epochs(result.max_epochs)} {result.unit}s, {workers}, on {metric}"


def _format_recommendation(result: Replay) -> str:
    if result.command is not None:
        usage = "put this before your script's command"
    else:
        arguments = "" if "max_epochs" in result.live_options else "max_epochs=..."
        usage = f"give this to a CutoffCallback as sweep=sweep, or call sweep.run({arguments}) in your own loop"
        if result.repeats is not None:
            usage += ", with each fold or seed as repeat="
    setting = result.settings[str(result.recommended)]
    if setting.kept_share < MIN_KEPT_SHARE:
        loss = f"loses the best {result.entry_kind} in {1 - setting.kept_share:.0%} of the orders"
        return f"Here {setting.name} {loss}. If that is acceptable, {usage}:"
    if result.recommended != result.strictness:
        return f"On these logs, {setting.name} keeps the best {result.entry_kind} more often. To use it, {usage}:"
    return f"To use it, {usage}:"


def _iter_run_rows(result: Replay, max_rows: int | None) -> Iterator[Row]:
    """Yield the runs in order of best logged value, so that a good run that was cut is near the top."""
    simulated = {entry.name: entry for entry in result.ranking}
    best_name = result.best_run
    param_keys = text.select_param_keys(result.ranking)
    truncated_names = {result.curves[name].configuration or name for name in result.cut_short}
    for uncut in sorted(result.uncut, key=lambda entry: entry.name != best_name)[:max_rows]:
        entry = simulated.get(uncut.name, uncut)
        is_truncated = entry.name in truncated_names and entry.decision is None
        yield [
            terminal.format_name(entry.name, is_bold=entry.name == best_name),
            terminal.format_state("log ends" if is_truncated or entry.state == "running" else entry.state),
            f"{text.format_epochs(entry.epochs_trained)}/{text.format_epochs(uncut.epochs_trained)}",
            text.format_value(entry.best_value),
            text.format_value(uncut.best_value),
            text.format_stop_reason(entry, result.mode),
            text.format_params(entry, param_keys),
        ]


def _build_setting_row(setting: Setting, is_selected: bool) -> Row:
    outcome = setting.logged
    return [
        terminal.format_name("literal ACT" if setting.name == "ACT" else setting.name, is_selected),
        f"{outcome.saved:.0%}",
        "" if outcome.seconds_saved is None else text.format_duration(outcome.seconds_saved),
        create_text("kept", "green") if outcome.best_kept else create_text("LOST", "red"),
        "" if outcome.lost is None else f"{outcome.lost:.3g}",
        *_format_shuffled_outcomes(setting),
    ]


def _format_shuffled_outcomes(setting: Setting) -> list[str]:
    outcomes = setting.shuffled
    if not outcomes:
        return ["", "", ""]
    savings = [outcome.saved for outcome in outcomes]
    return [
        f"{median(savings):.0%} ({100 * min(savings):.0f}-{max(savings):.0%})",
        f"{len(outcomes) - len(setting.losses)}/{len(outcomes)}",
        f"{max(outcome.lost or 0.0 for outcome in outcomes):.3g}",
    ]
