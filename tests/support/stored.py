"""Descriptions of stored objects through the public API, comparable across releases."""

import json


def describe_decision(decision):
    names = "stop epoch value reason threshold peers detail leader worth misses"
    return {name: getattr(decision, name) for name in names.split()}


def describe_run(run):
    names = "name state out params repeat max_epochs unit best_value best_epoch checkpoint glitches epochs_saved"
    return {name: getattr(run, name) for name in names.split()} | {
        "decision": None if run.decision is None else describe_decision(run.decision),
        "epochs": run.curve.epochs.tolist(),
        "values": run.curve.values.tolist(),
        "runs": [describe_run(repeat) for repeat in run.runs],
    }


def describe_sweep(sweep):
    return {
        "mode": sweep.mode,
        "monitor": sweep.monitor,
        "ranking": [describe_run(run) for run in sweep.ranking],
        "set_aside": [describe_run(run) for run in sweep.set_aside],
    }


def describe_callback(callback):
    names = "monitor mode name params repeat repeats max_epochs n_classes strictness grace patience dry_run watched"
    return {name: getattr(callback, name) for name in names.split()} | {"decision": str(callback.decision)}


def normalize_json(description):
    """Return `description` as JSON restores it, with NaN as a string so that it equals itself."""
    return json.loads(json.dumps(description), parse_constant=str)
