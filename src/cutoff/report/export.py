"""Runs as JSON and CSV."""

import csv
import json
from typing import Any, TextIO

from cutoff.record import RunSummary
from cutoff.report.text import escape_text, format_timestamp, get_display_state

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def serialize_run(run: RunSummary) -> dict[str, Any]:
    decision = run.decision
    return {
        "name": run.name,
        "repeat": run.repeat,
        "state": run.state,
        "params": run.params,
        "max_epochs": run.max_epochs,
        "epochs_trained": run.epochs_trained,
        "best_epoch": run.best_epoch,
        "best_value": run.best_value,
        "reason": None if decision is None else decision.reason,
        "threshold": None if decision is None else decision.threshold,
        "decision": None if decision is None else str(decision),
    }


def serialize_configuration(entry: RunSummary) -> dict[str, Any]:
    return {
        "name": entry.name,
        "state": get_display_state(entry),
        "params": entry.params,
        "mean_value": entry.best_value,
        "repeats": [run.repeat for run in entry.runs],
    }


def sanitize_json(content: dict[str, Any]) -> dict[str, Any]:
    """Return `content` in JSON types only, with None for NaN and infinity."""
    return dict(json.loads(json.dumps(content, default=str), parse_constant=lambda _: None))


def write_csv(rows: list[dict[str, Any]], stream: TextIO) -> None:
    """Write the `rows` of `Sweep.table`, escaping strings that a spreadsheet would evaluate as formulas."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_escape_cell, rows[0] if rows else ["name"]))
    for row in rows:
        started = format_timestamp(row["started"], "%Y-%m-%d %H:%M:%S")
        writer.writerow(map(_escape_cell, (row | {"started": started}).values()))


def _escape_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = escape_text(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text
