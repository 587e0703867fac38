"""The parser for JSON logs: a Hugging Face trainer state, a list of entries, JSON Lines or a Keras history."""

import json
import math
from itertools import zip_longest
from typing import Any

from cutoff.logs import headers
from cutoff.logs.errors import LogError, NotALogError
from cutoff.logs.table import Table, build_table

_JSON_WHITESPACE = " \t\n\r"


def read_json(source: str, text: str, *, is_json_lines: bool = False) -> Table:
    """With `is_json_lines`, a single line is parsed as one entry rather than as a whole document."""
    content, line_numbers = _parse_json(source, text, is_json_lines)
    if line_numbers is None and isinstance(content, dict) and _is_entry_list(content.get("log_history")):
        return _convert_trainer_state(source, content)
    if line_numbers and _is_entry_list(content) and {"data_time", "iter", "step"} <= content[0].keys():
        _normalize_mmengine_entries(content)
    return build_json_table(source, content, line_numbers)


def build_json_table(source: str, content: Any, line_numbers: list[int] | None = None) -> Table:
    """Convert a list of entries, or a dictionary of lists."""
    if isinstance(content, dict):
        lists = {str(key): value for key, value in content.items() if isinstance(value, list)}
        content = [dict(zip(lists, row, strict=True)) for row in zip_longest(*lists.values())]
    if not content or not _is_entry_list(content):
        raise NotALogError(f"{source} contains neither a list of entries nor a list for each metric.")
    entries = [_flatten_entry(entry) for entry in content]
    return build_table(source, entries, line_numbers or range(1, len(entries) + 1), "line" if line_numbers else "entry")


def _parse_json(source: str, text: str, is_json_lines: bool) -> tuple[Any, list[int] | None]:
    """Return one document and None, or the documents of JSON Lines and their line numbers."""
    line_number = 1
    try:
        content, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip(_JSON_WHITESPACE)))
        if text[end:].strip(_JSON_WHITESPACE):
            entries = {}
            for line_number, line in enumerate(text.split("\n"), 1):
                if line.strip():
                    entries[line_number] = json.loads(line)
            return list(entries.values()), list(entries)
    except json.JSONDecodeError as error:
        raise LogError(f"{source}, line {line_number + error.lineno - 1}: {error.msg}. It is not valid JSON.") from None
    except (ValueError, RecursionError) as error:
        raise LogError(f"{source}: {error}. It is not valid JSON.") from None
    is_single_line = is_json_lines and isinstance(content, dict) and "\n" not in text.strip()
    if is_single_line and not any(isinstance(value, list) for value in content.values()):
        return [content], [1]
    return content, None


def _is_entry_list(content: Any) -> bool:
    return isinstance(content, list) and all(isinstance(entry, dict) for entry in content)


def _flatten_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """Flatten one level of nesting: `{"val": {"loss": 1}}` becomes `{"val/loss": 1}`."""
    flattened = {str(key): value for key, value in entry.items() if not isinstance(value, dict)}
    for key, value in entry.items():
        if isinstance(value, dict):
            flattened |= {f"{key}/{inner_key}": item for inner_key, item in value.items()}
    return flattened


def _convert_trainer_state(source: str, state: dict[str, Any]) -> Table:
    entries = {}
    summary = None
    for number, entry in enumerate(state["log_history"], 1):
        if "train_runtime" in entry:
            summary = entry
        # An entry after the summary with the same step comes from `evaluate()` on the best checkpoint.
        elif summary is None or entry.get("step") != summary.get("step"):
            entries[number] = {key: entry[key] for key in entry if headers.normalize_name(key) not in headers.RUN}
    table = build_table(source, list(entries.values()), list(entries), "log_history entry")
    table.epoch_numbering = "completed"
    table.writer = "trainer"
    # num_train_epochs is rounded up if max_steps ends the training, so the horizon is computed from the steps.
    if all(_is_positive_count(state.get(key)) for key in ("epoch", "max_steps", "global_step")):
        horizon = float(state["epoch"] * (state["max_steps"] / state["global_step"]))
        table.max_epochs = float(round(horizon)) if math.isclose(horizon, round(horizon)) else horizon
    if isinstance(state.get("trial_params"), dict):
        table.params = state["trial_params"]
    return table


def _is_positive_count(value: object) -> bool:
    return isinstance(value, int | float) and 1e-9 < value < 1e15


def _normalize_mmengine_entries(entries: list[dict[str, Any]]) -> None:
    """In MMEngine logs, "time" is per batch, and a validation's "step" is its epoch if training is epoch-based."""
    last_epoch = max((entry["epoch"] for entry in entries if _is_positive_count(entry.get("epoch"))), default=0)
    validations = [entry for entry in entries if "iter" not in entry and _is_positive_count(entry.get("step"))]
    is_epoch_based = last_epoch > 0 and all(entry["step"] <= last_epoch + 1 for entry in validations)
    for entry in entries:
        entry.pop("time", None)
        if not is_epoch_based:
            entry.pop("epoch", None)
    for entry in validations if is_epoch_based else []:
        entry["epoch"] = entry.pop("step")
