"""Formatting of runs and numbers. Control characters in user-supplied text are always escaped."""

import time
from collections.abc import Sequence

from cutoff.curve import get_sign
from cutoff.metric import Mode
from cutoff.params import find_differing_keys, flatten_params, format_label
from cutoff.record import RunSummary

MAX_NAME_LENGTH = 100
_MAX_PARAM_COUNT = 8
_MIN_RELATIVE_GAP = 2e-4  # The smallest difference that five significant digits show.
_SECONDS_PER_UNIT = {"days": 86400, "h": 3600, "min": 60}


def escape_text(value: object, max_length: int | None = None) -> str:
    """Return `value` as text with control characters escaped, truncated in the middle to `max_length`."""
    text = str(value)
    if not text.isprintable():
        text = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    if max_length is None or len(text) <= max_length:
        return text
    return f"{text[: (max_length - 1) // 2]}\N{HORIZONTAL ELLIPSIS}{text[-(max_length // 2) :]}"


def format_value(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.5g}" if abs(value) < 10 else f"{value:.6g}"


def format_epochs(epochs: float) -> str:
    return f"{round(epochs, 2):,.10g}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.1f} {unit}"
    return f"{seconds:.1f} s"


def format_timestamp(timestamp: float, time_format: str = "%b %d %H:%M") -> str:
    """Return a Unix `timestamp` in local time, or an empty string if it is unknown."""
    return time.strftime(time_format, time.localtime(timestamp)) if 0 < timestamp < 1e11 else ""


def format_metric(monitor: str | None, mode: Mode) -> str:
    return f"{monitor or 'the metric'} ({'higher' if mode == 'max' else 'lower'} is better)"


def get_display_state(run: RunSummary) -> str:
    """Return `run.state`, refined to "skipped" or to why a run never recorded its end, such as "killed"."""
    if run.state == "cut" and not run.epochs_trained:
        return "skipped"
    return run.out if run.state == "running" and run.out else run.state


def format_stop_reason(run: RunSummary, mode: Mode) -> str:
    """Return the reason for a stop, with the threshold if that is visibly better than `run.best_value`."""
    decision = run.decision
    if decision is None:
        return ""
    reason = str(decision.reason).replace("_", " ")
    threshold = ""
    if decision.threshold is not None and run.best_value is not None and not run.runs:
        gap = get_sign(mode) * (decision.threshold - run.best_value)
        if gap > _MIN_RELATIVE_GAP * abs(run.best_value):
            threshold = f", needed {format_value(decision.threshold)}"
    if not decision.stop:
        return f"would stop at {format_epochs(decision.epoch)}: {reason}{threshold}"
    return "" if decision.reason == run.state and not threshold else reason + threshold


def select_param_keys(runs: Sequence[RunSummary]) -> list[str]:
    """Return the hyperparameters that differ between `runs`, or all those of a single run."""
    return list(flatten_params(runs[0].params)) if len(runs) == 1 else find_differing_keys(run.params for run in runs)


def format_params(run: RunSummary, keys: Sequence[str]) -> str:
    """Return the values of the hyperparameters `keys`, or an empty string if `run.name` already shows them."""
    params = flatten_params(run.params)
    # A configuration has the params of its best repeat, so drop those that vary between repeats, such as the seed.
    varying_keys = find_differing_keys(repeat.params for repeat in run.runs)
    keys = [key for key in keys if key in params and key not in varying_keys]
    label = format_label(run.params, keys, _MAX_PARAM_COUNT)
    name_tokens = set(run.name.replace("=", " ").replace(",", " ").split())
    is_redundant = label in run.name or (len(name_tokens) > 1 and all(str(params[key]) in name_tokens for key in keys))
    return "" if is_redundant else escape_text(label, 160)
