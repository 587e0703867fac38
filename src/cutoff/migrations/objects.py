"""The checkpoint states and pickles of earlier formats. Before format 3, a pickle held instance attributes."""

from collections.abc import Mapping
from typing import Any

from cutoff.migrations.events import FORMAT, migrate_event, migrate_status, validate_format

_PLAIN_DATA_FORMAT = 3
_ORIGIN_FIELDS = ("machine", "pid", "process", "command", "launch")
# What an adapter's pickle held of its last fit, with the current keys.
_FIT_KEYS = {"watched": "metric", "epoch": "epoch", "horizon": "horizon", "_unfinished": "unfinished"}
# The private attributes that an adapter recomputes. All its other obsolete ones were stored as None.
_OBSOLETE_ATTRIBUTES = ("improved", "_key", "_mode", "_own", "_spared")


def migrate_run_state(state: Mapping[str, Any]) -> dict[str, Any]:
    if validate_format(state, "This run's state") >= _PLAIN_DATA_FORMAT:
        return dict(state)
    status = migrate_status(state)
    return {**state, "format": FORMAT} | {key: status[key] for key in ("decision", "policy", "cut_by", "misses")}


def migrate_callback_state(state: Mapping[str, Any]) -> dict[str, Any]:
    if not state:
        return {}
    validate_format(state, "This callback's state")
    return {"mode": None, **state, "format": FORMAT, "run": migrate_run_state(state["run"])}


def _is_plain_data(state: Mapping[str, Any]) -> bool:
    return "format" in state and validate_format(state, "This pickle") >= _PLAIN_DATA_FORMAT


def _encode_decision(decision: Any) -> Any:
    return None if decision is None else decision.__getstate__()


def _encode_record(record: Any, monitor: str | None) -> Any:
    fields = vars(record) | {
        "format": 2 if hasattr(record, "id") else 1,
        "mode": "max" if record.history.sign > 0 else "min",
        "monitor": monitor,
        "reports": record.history.to_rows(),
        "decision": _encode_decision(record.decision),
    }
    if fields["format"] == 2:
        fields["origin"] = dict(zip(_ORIGIN_FIELDS, record.origin, strict=True))
        fields["checkpoints"] = list(record.checkpoints.items())
    return migrate_event(fields)


def migrate_run_pickle(state: dict[str, Any]) -> dict[str, Any]:
    if _is_plain_data(state):
        return state | {"record": migrate_event(state["record"])}
    return {
        "policy": vars(state["_policy"]),
        "record": _encode_record(state["_record"], state["_policy"].monitor),
        "decision": _encode_decision(state["decision"]),
        "epoch": state["_epoch"],
        "closed": state["_closed"],
    }


def migrate_sweep_pickle(state: dict[str, Any]) -> dict[str, Any]:
    if _is_plain_data(state):
        return {"task": None} | state | {"events": list(map(migrate_event, state["events"]))}
    records = state.get("_records", state.get("_ledger", ()))
    marks = [dict(zip(("order", "ids", "out"), mark, strict=True)) for mark in state.get("_marks", ())]
    return {
        "options": state["_options"] if "_options" in state else vars(state["settings"]),
        "folder": state["folder"],
        "task": None,
        "mode": state["mode"],
        "monitor": state["monitor"],
        "verbose": state.get("verbose", True),
        "launch": state["_token"],
        "pid": state["_process"],
        "events": [_encode_record(record, state["monitor"]) for record in records] + list(map(migrate_event, marks)),
    }


def migrate_adapter_pickle(state: dict[str, Any], option_defaults: Mapping[str, Any]) -> dict[str, Any]:
    """`option_defaults` has each current option of the adapter."""
    if "_saved" not in state and _is_plain_data(state):  # A user's subclass can have its own attribute `format`.
        return state | {"attributes": {**option_defaults, **state["attributes"]}}
    attributes = {name: value for name, value in state.items() if name not in _OBSOLETE_ATTRIBUTES}
    fit = {key: attributes.pop(name) for name, key in _FIT_KEYS.items()}
    fit["decision"] = _encode_decision(attributes.pop("decision"))
    fit["state"] = migrate_callback_state(attributes.pop("_saved"))
    directory = attributes.pop("_folder")
    if "_counted" in attributes:
        attributes["_infers_class_count"] = attributes.pop("_counted")
    if "compare" in option_defaults and "compare" not in state:  # In format 1, a rule on its own was not compared.
        has_only_rule = state["rule"] is not None and not state["rule"].needs.peers
        attributes["compare"] = not (has_only_rule and state["sweep"] is None and state["strictness"] is None)
    attributes = {name: value for name, value in attributes.items() if value is not None or name[0] != "_"}
    return {"attributes": {**option_defaults, **attributes}, "directory": directory, "fit": fit}
