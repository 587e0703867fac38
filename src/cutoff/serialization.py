"""Events to and from JSON data, for sweep directories and pickles. docs/sweeps.md describes the format."""

from collections.abc import Mapping
from typing import Any

from cutoff.curve import History, get_sign
from cutoff.decision import Decision
from cutoff.errors import FormatError
from cutoff.events import (
    CheckpointEvent,
    Event,
    ExclusionEvent,
    ReportEvent,
    RestartEvent,
    StartEvent,
    StatusEvent,
    apply_event,
    get_status,
)
from cutoff.fingerprint import Fingerprint
from cutoff.metric import MODES, Mode
from cutoff.migrations import FORMAT
from cutoff.record import RANK_BY_CHOICES, PolicyConfig, ProcessInfo, RunRecord
from cutoff.state import RunState, StopCause
from cutoff.validation import validate_choice, validate_integer, validate_number

# The exceptions that decoding corrupt data can raise.
DECODE_ERRORS = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)
# A larger epoch or duration is corrupt, and its sums and ratios would overflow.
_MAX_MAGNITUDE = 1e100
_MIN_EPOCH = 1 / _MAX_MAGNITUDE
# The fields of `RunRecord` that need no conversion, by stored key, with the type of each.
_RECORD_FIELDS: dict[str, tuple[str, Any]] = {
    "id": ("id", str),
    "name": ("name", str),
    "named": ("is_named", bool),
    "unit": ("unit", str),
    "search": ("search", str),
    "task": ("task", str),
    "params": ("params", dict),
    "repeat": ("repeat", int | str | None),
    "replaces": ("replaces", str),
}
_POLICY_FIELDS = {
    "rule": dict,
    "mode": str,
    "monitor": str | None,
    "max_epochs": int | float | None,
    "grace": int | float,
    "patience": int | float,
    "dry_run": bool,
}


def encode_event(event: Event) -> Any:
    match event:
        case ReportEvent():
            return list(event)
        case StatusEvent():
            return {"event": "status"} | _encode_status(event)
        case CheckpointEvent():
            return {"event": "checkpoint"} | event._asdict()
        case RestartEvent():
            return {"event": "restart"}
        case ExclusionEvent(order, run_ids, reason):
            return {"event": "exclusion", "format": FORMAT, "order": order, "ids": list(run_ids), "out": reason}
        case StartEvent(record, mode, monitor):
            return {"event": "start"} | encode_metric(mode, monitor) | _encode_record(record)


def decode_event(content: Any) -> Event:
    """Decode an event of the current format, other than a report. Corrupt data raises one of `DECODE_ERRORS`."""
    match content["event"]:
        case "status":
            return _decode_status(content)
        case "checkpoint":
            return CheckpointEvent(float(content["epoch"]), str(content["path"]))
        case "restart":
            return RestartEvent()
        case "exclusion":
            order = validate_integer("order", content["order"], minimum=1)
            return ExclusionEvent(order, tuple(map(str, content["ids"])), _get_typed(content, "out", str | None))
        case "start":
            mode, monitor = decode_metric(content)
            return StartEvent(_decode_record(content, mode, monitor), mode, monitor)
    raise FormatError("an event has an unknown type")


def decode_report(row: Any) -> tuple[float, float, float]:
    epoch, value, seconds = row
    if not (_MIN_EPOCH < epoch < _MAX_MAGNITUDE and 0 <= seconds < _MAX_MAGNITUDE):
        raise FormatError("an epoch or a duration is out of range")
    return epoch, float(value), seconds


def encode_metric(mode: Mode, monitor: str | None) -> dict[str, Any]:
    return {"format": FORMAT, "mode": mode, "monitor": monitor}


def decode_metric(content: Mapping[str, Any]) -> tuple[Mode, str | None]:
    return validate_choice("mode", content["mode"], MODES), _get_typed(content, "monitor", str | None)


def _encode_record(record: RunRecord) -> dict[str, Any]:
    return {key: getattr(record, name) for key, (name, _) in _RECORD_FIELDS.items()} | {
        "max_epochs": record.max_epochs,
        "early_stopping_patience": record.early_stopping_patience,
        "fingerprint": record.fingerprint and record.fingerprint._asdict(),
        "attempt": record.attempt,
        "round": record.restart_count,
        "given": record.user_param_keys,
        "repeats": record.repeats,
        "started": record.started,
        "updated": record.updated,
        "origin": record.origin._asdict(),
        "replaced_at": record.replaced_at,
        "reports": record.history.to_rows(),
        "checkpoints": list(record.checkpoints.items()),
        **_encode_status(get_status(record)),
    }


def _decode_record(content: Mapping[str, Any], mode: Mode, monitor: str | None) -> RunRecord:
    record = RunRecord(
        history=History(get_sign(mode), map(decode_report, content["reports"])),
        monitor=monitor,
        max_epochs=None,
        attempt=validate_integer("attempt", content["attempt"], minimum=1),
        restart_count=validate_integer("round", content["round"], minimum=0),
        started=validate_number("started", content["started"], minimum=0, maximum=2**37),
        updated=validate_number("updated", content["updated"]),
        origin=_decode_fields(ProcessInfo, content["origin"]),
        replaced_at=validate_number("replaced_at", content["replaced_at"]),
        checkpoints={float(epoch): str(path) for epoch, path in content["checkpoints"]},
        **{name: _get_typed(content, key, kind) for key, (name, kind) in _RECORD_FIELDS.items()},
    )
    if content["max_epochs"] is not None:
        record.max_epochs = validate_number("max_epochs", content["max_epochs"], above=_MIN_EPOCH)
    if (patience := content["early_stopping_patience"]) is not None:
        record.early_stopping_patience = validate_number("early_stopping_patience", patience, minimum=0)
    if content["fingerprint"] is not None:
        record.fingerprint = _decode_fields(Fingerprint, content["fingerprint"])
    if content["repeats"] is not None:
        record.repeats = validate_integer("repeats", content["repeats"], minimum=1)
    if content["given"] is not None:
        record.user_param_keys = tuple(key for key in content["given"] if key in record.params)
    apply_event(record, _decode_status(content))
    return record


def _decode_fields[Fields: (ProcessInfo, Fingerprint)](kind: type[Fields], content: Mapping[str, Any]) -> Fields:
    """Convert each field to the type of its default."""
    return kind._make(type(default)(content[key]) for key, default in kind._field_defaults.items())


def _encode_status(status: StatusEvent) -> dict[str, Any]:
    return status._asdict() | {
        "state": status.state.value,
        "cause": status.cause and status.cause.value,
        "decision": encode_decision(status.decision),
    }


def _decode_status(content: Mapping[str, Any]) -> StatusEvent:
    return StatusEvent(
        state=RunState(content["state"]),
        cause=None if content["cause"] is None else StopCause(content["cause"]),
        decision=decode_decision(content["decision"]),
        policy=_decode_policy_config(content["policy"]),
        cut_by=str(content["cut_by"]),
        misses=int(content["misses"]),
        rank_by=validate_choice("rank_by", content["rank_by"], RANK_BY_CHOICES),
        generation=validate_integer("generation", content["generation"], minimum=0),
        matches_previous=_get_typed(content, "matches_previous", bool | None),
    )


def _decode_policy_config(content: Mapping[str, Any] | None) -> PolicyConfig | None:
    return None if content is None else {key: _get_typed(content, key, kind) for key, kind in _POLICY_FIELDS.items()}


def encode_decision(decision: Decision | None) -> dict[str, Any] | None:
    return None if decision is None else decision.__getstate__()


def decode_decision(content: Mapping[str, Any] | None) -> Decision | None:
    if content is None:
        return None
    return Decision(
        stop=bool(content["stop"]),
        epoch=validate_number("epoch", content["epoch"], minimum=0),
        value=None if content["value"] is None else float(content["value"]),
        reason=_get_typed(content, "reason", str | None),
        threshold=None if content["threshold"] is None else float(content["threshold"]),
        peers=int(content["peers"]),
        detail=str(content["detail"]),
        leader=_get_typed(content, "leader", str | None),
        worth=None if content["worth"] is None else float(content["worth"]),
        misses=int(content["misses"]),
        cause=None if content["cause"] is None else StopCause(content["cause"]),
    )


def _get_typed(content: Mapping[str, Any], key: str, kind: Any) -> Any:
    if not isinstance(content[key], kind):
        raise FormatError(f"the field {key!r} has the wrong type")
    return content[key]
