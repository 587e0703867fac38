"""Formats 1 and 2 stored the `repr` of a policy. It is parsed here, and never evaluated."""

import ast
import re
from typing import Any

_OBJECT = re.compile(r"<(?:[\w.]|<locals>)*?(\w+) object at 0x\w+>")
_FUNCTION = re.compile(r"(?<=Threshold\()(<lambda>|\w+)")
_LOCAL_SCOPE = re.compile(r"[\w.]+\.<locals>\.")
_PAIR_CLASSES = {ast.BitOr: "Either", ast.BitAnd: "Both"}
# The `repr` left out these options where they had their defaults.
_PATIENCE_DEFAULTS = {"smoothing": 1, "relative": False, "after": None, "min_delta": 0.0}
_OMITTED_FIELDS: dict[str, dict[str, Any]] = {
    "Plateau": _PATIENCE_DEFAULTS,
    "Stalled": _PATIENCE_DEFAULTS,
    "Target": {"smoothing": 1},
    "Threshold": {"smoothing": 1},
}


def parse_policy(text: str) -> dict[str, Any] | None:
    """Return the config that `text` describes, or None if it has none."""
    source = _LOCAL_SCOPE.sub("", _FUNCTION.sub(r"function={'name': '\1'}", _OBJECT.sub(r"\1()", text)))
    try:
        return dict(_convert_node(ast.parse(source, mode="eval").body)["fields"])
    except SyntaxError, ValueError, KeyError, TypeError:
        return None


def _convert_node(node: ast.expr) -> Any:
    match node:
        case ast.BinOp(left, operator, right):
            fields = {"first": _convert_node(left), "second": _convert_node(right)}
            return {"class": _PAIR_CLASSES[type(operator)], "fields": fields}
        case ast.Call(ast.Attribute(ast.Name("np")), [number]):
            return _convert_node(number)
        case ast.Call(ast.Name(name), _, keywords):
            fields = {str(keyword.arg): _convert_node(keyword.value) for keyword in keywords}
            return {"class": name, "fields": _OMITTED_FIELDS.get(name, {}) | fields}
        case ast.Tuple(elements):
            return list(map(_convert_node, elements))
    return ast.literal_eval(node)
