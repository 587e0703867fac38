"""The record of a new attempt: its name, and what it inherits from the attempt that it resumes or trains again."""

import copy
import itertools
import re
import time
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from cutoff.curve import History, get_sign
from cutoff.errors import MissingParameterError, ParameterError, RunError
from cutoff.events import RestartEvent, apply_event
from cutoff.params import sanitize_params
from cutoff.policy import Policy
from cutoff.record import Repeat, RunRecord, generate_id
from cutoff.sweep.index import RunIndex
from cutoff.sweep.liveness import get_process_info

_GENERATED_NAME = re.compile(r"run-[0-9a-f]{12}(-\d+)?")
_MAX_RECENT_RUN_COUNT = 20


def validate_run_name(name: object) -> None:
    if name == "":
        raise ParameterError("A run's name cannot be empty: leave it out to get a generated one.", "name")


def create_record(
    policy: Policy,
    name: object,
    params: Mapping[str, Any] | None,
    captured: Mapping[str, Any] | None,
    repeat: object,
    repeats: int | None,
    launch: str,
) -> RunRecord:
    validate_run_name(name)
    if repeat is None and (repeats or 1) > 1:
        problem = f"This sweep has repeats={repeats}, so each run must say which it is"
        raise MissingParameterError(problem, "repeat", "pass repeat=fold")
    user_params = sanitize_params(params)
    now = time.time()
    return RunRecord(
        name=f"run-{generate_id()}" if name is None else str(name),
        is_named=name is not None and not _GENERATED_NAME.fullmatch(str(name)),
        history=History(get_sign(policy.mode)),
        monitor=policy.monitor,
        max_epochs=policy.max_epochs,
        params=user_params | {key: value for key, value in sanitize_params(captured).items() if key not in user_params},
        user_param_keys=None if captured is None else tuple(user_params),
        repeat=_normalize_repeat(repeat),
        repeats=None if repeat is None else repeats,
        origin=get_process_info(launch),
        started=now,
        updated=now,
    )


def _normalize_repeat(repeat: object) -> Repeat:
    """Fold 1 is the same fold whether it comes from a loop, from numpy or from a command line."""
    if repeat is None:
        return None
    if isinstance(repeat, Integral):
        return int(repeat)
    text = str(repeat)
    return int(float(text)) if text.removesuffix(".0").isdecimal() and len(text) < 15 else text


def find_stored_horizon(index: RunIndex, name: str | None) -> float | None:
    """Return the `max_epochs` of the run of that name, or else the one that the latest runs have in common."""
    if name is not None and (attempts := index.list_attempts(index.resolve_name(str(name)))):
        return attempts[-1].max_epochs
    recent = list(itertools.islice(reversed(index.records.values()), _MAX_RECENT_RUN_COUNT))
    launch = [record for record in recent if record.origin.launch == recent[0].origin.launch]
    horizons = {record.max_epochs for record in (launch if len(launch) > 1 else recent)}
    return horizons.pop() if len(horizons) == 1 else None


def continue_attempt(previous: RunRecord, requested: RunRecord, index: RunIndex) -> RunRecord:
    """Return the attempt that follows `previous`, with the options of `requested`."""
    is_excluded = index.get_exclusion_reason(previous) is not None
    new_params = requested.user_params
    old_params = previous.user_params
    if new_params and old_params and new_params != old_params and not is_excluded:
        changed = [key for key in new_params | old_params if new_params.get(key) != old_params.get(key)]
        raise RunError(
            f"The run {requested.name!r} exists with other params ({', '.join(changed[:5])}): give each configuration "
            "its own name, or none. To use the name again, forget that run first."
        )
    record = copy.replace(
        previous.create_next_attempt(),
        attempt=index.get_next_attempt_number(previous.name, previous.repeat),
        max_epochs=requested.max_epochs,
        repeats=requested.repeats or previous.repeats,
        origin=requested.origin,
        updated=requested.updated,
        search=requested.search,
        unit=requested.unit,
        is_proxy=requested.is_proxy,
        fingerprint=requested.fingerprint,
        early_stopping_patience=requested.early_stopping_patience,
    )
    record.checkpoints |= requested.checkpoints
    if previous.search != requested.search:
        record.decision = None  # It was made in another search.
    if is_excluded:
        apply_event(record, RestartEvent())
    if not len(record.history):
        record.generation = requested.generation
    if requested.params or is_excluded:
        inherited = {} if new_params or is_excluded else old_params
        record.params = requested.params | inherited
        record.user_param_keys = None if requested.user_param_keys is None else (*requested.user_param_keys, *inherited)
    return record
