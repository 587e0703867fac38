"""The Python statement or shell command that applies a replay's options to live training."""

import re
import shlex
from typing import Any

from cutoff.logs import LoggedCurve
from cutoff.rules.base import Both, Either, Rule


def build_live_options(curves: list[LoggedCurve], monitor: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """Return the `Sweep` options for the training code that wrote `curves`, without those that would be invalid."""
    first = curves[0]
    if monitor is not None and first.writer == "trainer":  # Its loggers rename eval_loss to eval/loss.
        monitor = re.sub("^train/", "", re.sub("^eval/", "eval_", monitor))
    # A callback counts in its framework's unit, which may differ from the log's, and knows each run's horizon.
    horizons = {curve.max_epochs for curve in curves}
    is_same_unit = first.unit != "step" or first.writer == "script"
    horizon = first.max_epochs if len(horizons) == 1 and is_same_unit else None
    live_options = {"monitor": monitor, "mode": None, "max_epochs": horizon} | options
    if not is_same_unit:
        live_options.pop("grace", None)
    return {key: _normalize_number(value) for key, value in live_options.items() if value is not None}


def format_python(options: dict[str, Any]) -> str:
    arguments = ", ".join(f"{key}={_format_expression(value)}" for key, value in options.items())
    return f"sweep = cutoff.Sweep('runs/', {arguments})"


def format_command(options: dict[str, Any], unit: str) -> str:
    words = ["cutoff", "run", "--sweep", "runs/"]
    for key, value in options.items():
        flag = "--max-steps" if key == "max_epochs" and unit == "step" else f"--{key.replace('_', '-')}"
        words += [flag, str(value)]
    if "repeats" in options:
        words += ["--repeat", "seed"]
    return shlex.join(words) + " -- python train.py"


def _format_expression(value: object) -> str:
    if isinstance(value, Either | Both):
        operator = "|" if isinstance(value, Either) else "&"
        return f"({_format_expression(value.first)} {operator} {_format_expression(value.second)})"
    return f"cutoff.{value!r}" if isinstance(value, Rule) else repr(value)


def _normalize_number(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
