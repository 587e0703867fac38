"""A rule as JSON data, so that a later process can tell which rule made a stop, and evaluate it again."""

import dataclasses
from contextlib import suppress
from types import FunctionType
from typing import Any

from cutoff.params import hash_value, sanitize_params
from cutoff.rules.act import ACT
from cutoff.rules.base import Both, Either, Rule
from cutoff.rules.outpaced import Outpaced
from cutoff.rules.simple import Plateau, Stalled, Target, TimeLimit
from cutoff.rules.unrecoverable import Unrecoverable

_DECODABLE_RULES = {rule.__name__: rule for rule in (ACT, Outpaced, Plateau, Stalled, Target, TimeLimit, Unrecoverable)}
_RULE_PAIRS = {pair.__name__: pair for pair in (Both, Either)}


def encode_rule(rule: Rule) -> dict[str, Any]:
    """Return a rule's class name and fields.

    >>> encode_rule(TimeLimit(60))
    {'class': 'TimeLimit', 'fields': {'seconds': 60}}
    """
    names = [field.name for field in dataclasses.fields(rule)] if dataclasses.is_dataclass(rule) else vars(rule)
    fields = {name: getattr(rule, name) for name in names}
    nested = {name: encode_rule(value) for name, value in fields.items() if isinstance(value, Rule)}
    functions = {name: _encode_function(value) for name, value in fields.items() if isinstance(value, FunctionType)}
    return {"class": type(rule).__name__, "fields": sanitize_params(fields) | nested | functions}


def _encode_function(function: FunctionType) -> dict[str, str]:
    code = function.__code__
    closure = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable is unbound.
            closure.append(cell.cell_contents)
    definition = [code.co_code.hex(), code.co_consts, code.co_names, function.__defaults__, closure]
    return {"name": function.__name__, "hash": hash_value(sanitize_params({"definition": definition}))}


def decode_rule(config: dict[str, Any]) -> Rule | None:
    """Return the built-in parts of an encoded rule, or None. Stored data never causes user code to be imported."""
    with suppress(KeyError, TypeError, ValueError):
        if config["class"] not in _RULE_PAIRS:
            rule: Rule = _DECODABLE_RULES[config["class"]](**config["fields"])
            return rule
        first, second = (decode_rule(config["fields"][name]) for name in ("first", "second"))
        if first is not None and second is not None:
            return _RULE_PAIRS[config["class"]](first, second)
        return second if first is None else first
    return None
