"""Grouping of logs into configurations, whose repeats differ only in a seed or fold."""

import re
from collections import Counter
from collections.abc import Hashable
from copy import replace

from cutoff.errors import ParameterError
from cutoff.logs import headers
from cutoff.logs.hyperparams import is_output_key
from cutoff.logs.logged import Curves, join_repeat_label
from cutoff.params import find_differing_keys, flatten_params, format_label
from cutoff.replays.preprocessing import make_hashable

_REPEAT_IN_NAME = re.compile(r"[\s_/,-]?(?<![a-z])(?:seed|fold)[=_ -]?(\d{1,9})(?![\d.]\d)", re.IGNORECASE)
_METADATA_KEYS = {"name", "time", "device"}  # Ultralytics logs the run directory as "name".


def assign_repeats(curves: Curves, repeat: str | bool) -> Curves:
    """Set each curve's `configuration` and `repeat`, if the logs have repeats.

    `repeat` is the hyperparameter that distinguishes repeats, True to detect a seed or fold, or False for no repeats.
    """
    if repeat is False:
        return {name: replace(curve, configuration=None, repeat=None) for name, curve in curves.items()}
    if repeat is True and any(curve.configuration is not None or curve.state is not None for curve in curves.values()):
        return curves
    keys = find_differing_keys(curve.params for curve in curves.values())
    expected = headers.REPEAT if repeat is True else [headers.normalize_name(repeat)]
    repeat_keys = [
        key for key in keys if any(headers.normalize_name(part) in expected for part in (key, key.split(".")[-1]))
    ]
    other_keys = [
        key for key in keys if key not in repeat_keys and key not in _METADATA_KEYS and not is_output_key(key)
    ]
    if repeat is not True and not repeat_keys:
        choices = ", ".join(keys) or "none"
        raise ParameterError(f"repeat must be a hyperparameter that varies ({choices}), got {repeat!r}.", "repeat")
    for grouped in _group_by_params(curves, repeat_keys, other_keys), _group_by_name(curves):
        is_unambiguous = len({(curve.configuration, curve.repeat) for curve in grouped.values()}) == len(curves)
        if is_unambiguous and (repeat is not True or _is_mostly_repeated(grouped)):
            return grouped
    if repeat is not True:
        raise ParameterError(f"The hyperparameters do not identify each run's configuration for {repeat=}.", "repeat")
    return curves


def _is_mostly_repeated(curves: Curves) -> bool:
    """Return False if most configurations have a single run, or if the runs differ in nothing but the seed."""
    sizes = Counter(curve.configuration for curve in curves.values())
    return len(sizes) > 1 and 2 * sum(size > 1 for size in sizes.values()) >= len(sizes)


def _group_by_params(curves: Curves, repeat_keys: list[str], other_keys: list[str]) -> Curves:
    """Return the curves that have all `repeat_keys`, with one configuration for each combination of `other_keys`."""
    configurations: dict[Hashable, str] = {}
    label_counts: Counter[str] = Counter()
    grouped = {}
    for name, curve in curves.items():
        params = flatten_params(curve.params)
        if not repeat_keys or any(key not in params for key in repeat_keys):
            continue
        identity = make_hashable([params.get(key) for key in other_keys])
        if identity not in configurations:
            label = format_label(curve.params, other_keys) or "all runs"
            label_counts[label] += 1
            configurations[identity] = label if label_counts[label] == 1 else f"{label} #{label_counts[label]}"
        repeat = join_repeat_label([params[key] for key in repeat_keys])
        grouped[name] = replace(curve, configuration=configurations[identity], repeat=repeat)
    return grouped


def _group_by_name(curves: Curves) -> Curves:
    """Return the curves with names such as "lr0.1_seed2", split into a configuration and a repeat."""
    grouped = {}
    for name, curve in curves.items():
        numbers = [int(number) for number in _REPEAT_IN_NAME.findall(name)]
        configuration = _REPEAT_IN_NAME.sub("", name).strip(" _/,-")
        if numbers and configuration:
            grouped[name] = replace(curve, configuration=configuration, repeat=join_repeat_label(numbers))
    return grouped
