"""The `type` functions that convert and validate option values for argparse."""

import ast
from argparse import ArgumentTypeError
from pathlib import Path

from cutoff.errors import ParameterError
from cutoff.report.plot import validate_plot_path
from cutoff.rules import ACT, Outpaced, Plateau, Rule, Stalled, Target, TimeLimit, Unrecoverable

_RULE_TYPES = {rule.__name__: rule for rule in (ACT, Outpaced, Plateau, Stalled, Target, TimeLimit, Unrecoverable)}


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be an integer of at least 1, got {text!r}")
    return int(text)


def parse_seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 86400:
        raise ArgumentTypeError(f"must be above 0 and at most 86400, got {text!r}")
    return float(text)


def parse_strictness(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def parse_plot_path(text: str) -> Path:
    try:
        validate_plot_path(text)
    except ParameterError as error:
        raise ArgumentTypeError(str(error)) from None
    path = Path(text).expanduser()
    if not path.parent.is_dir():
        raise ArgumentTypeError(f"{path.parent}: no such directory")
    return path


def parse_rule(text: str) -> Rule:
    """Return the rule that the Python expression `text` denotes, without executing it.

    >>> parse_rule("Plateau(5) | Target(0.9)") == Plateau(5) | Target(0.9)
    True
    """
    try:
        return _build_rule(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, ValueError, RecursionError) as error:
        raise ArgumentTypeError(f"cannot parse {text!r}: {error}") from None


def _build_rule(node: ast.expr) -> Rule:
    match node:
        case ast.BinOp(left, ast.BitOr(), right):
            return _build_rule(left) | _build_rule(right)
        case ast.BinOp(left, ast.BitAnd(), right):
            return _build_rule(left) & _build_rule(right)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("cutoff"), name)) if name in _RULE_TYPES:
            keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in node.keywords}
            rule: Rule = _RULE_TYPES[name](*map(ast.literal_eval, node.args), **keywords)
            return rule
    raise ParameterError(f"a rule is a call of {', '.join(_RULE_TYPES)}, or several joined with | and &", "rule")
