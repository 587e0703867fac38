"""The events and decisions of earlier formats."""

from collections.abc import Mapping
from typing import Any

from cutoff.errors import FormatError
from cutoff.migrations.policies import parse_policy
from cutoff.params import sanitize_params

FORMAT = 4

_POSITIONAL_DECISION_FIELDS = ("stop", "epoch", "value", "reason", "threshold", "peers", "detail")
_CAUSES_BY_STATE = {"finished": "closed", "cut": "external", "diverged": "divergence", "aborted": "error"}
_FORMAT_3_DEFAULTS = {"task": "", "generation": 0, "fingerprint": None, "early_stopping_patience": None}
_FORMAT_1_DEFAULTS = _FORMAT_3_DEFAULTS | {
    "named": True,
    "unit": "epoch",
    "search": "",
    "given": None,
    "repeat": None,
    "repeats": None,
    "started": 0.0,
    "updated": 0.0,
    "origin": {"machine": "", "pid": 0, "process": "", "command": "", "launch": ""},
    "round": 0,
    "replaces": "",
    "replaced_at": 0.0,
    "checkpoints": [],
}


def validate_format(content: Any, subject: str = "it") -> int:
    """Return the format number of stored data, if this release can read it."""
    if not isinstance(content, Mapping) or "format" not in content:
        raise FormatError(f"{subject} was not written by cutoff")
    if content["format"] not in range(1, FORMAT + 1):
        raise FormatError(
            f"{subject} has format {content['format']!r}, and the latest known is {FORMAT}; upgrade cutoff-act"
        )
    return int(content["format"])


def infer_stop_cause(reason: str | None, is_comparison: bool = False) -> str | None:
    """Return the cause of a stop that was stored without one."""
    if reason is None:
        return None
    if is_comparison or "outpaced" in reason.split("&"):
        return "comparison"
    return {"diverged": "divergence", "target": "target"}.get(reason, "rule")


def migrate_decision(state: Any) -> dict[str, Any]:
    fields = dict(zip(_POSITIONAL_DECISION_FIELDS, state, strict=True)) if isinstance(state, list) else dict(state)
    if "cause" not in fields:
        fields["cause"] = infer_stop_cause(fields["reason"], fields["peers"] > 0)
    return {"leader": None, "worth": None, "misses": 0} | fields


def migrate_event(content: Any) -> Any:
    """Convert one JSON object of a sweep directory."""
    if "event" in content:
        return _FORMAT_3_DEFAULTS | content
    if "order" in content:
        return content | {"event": "exclusion"}
    if "name" in content:
        if content["format"] == 1:  # It stored secrets, and all attempts of a name count as one.
            content = content | {"id": f"1:{content['name']}", "params": sanitize_params(content["params"])}
        return _FORMAT_1_DEFAULTS | content | migrate_status(content) | {"event": "start"}
    if "state" in content:
        return migrate_status(content) | {"event": "status"}
    [(epoch, path)] = content["checkpoints"]
    return {"event": "checkpoint", "epoch": epoch, "path": path}


def migrate_status(content: Mapping[str, Any]) -> dict[str, Any]:
    decision = None if content.get("decision") is None else migrate_decision(content["decision"])
    state = content.get("state", "running")
    is_stopped = state != "running" and decision is not None and decision["stop"]
    return {
        "state": state,
        "cause": decision["cause"] if decision and is_stopped else _CAUSES_BY_STATE.get(state),
        "decision": decision,
        "policy": parse_policy(content.get("policy", "")),
        "cut_by": content.get("cut_by", ""),
        "misses": content.get("misses", 0),
        "rank_by": content.get("rank_by", "best"),
        "generation": 0,
        "matches_previous": content.get("agrees"),
    }
