"""Parsing of one output line: its named numbers, and its epoch or step counter.

One regular expression matches `name: value`, `name=value`, `name value`, JSON and printed dictionaries, so a line
need not have valid syntax. A name is the words before a number, prefixed by the keys of the enclosing dictionaries.
Every quantifier in these expressions is bounded, so that parsing time is linear in the line length.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cutoff.logs.headers import normalize_name
from cutoff.logs.logged import Unit

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test"}
# These prefixes change the meaning of a name: "best val_loss" is not "val_loss".
_QUALIFIERS = {
    *("best", "min", "max", "lowest", "highest", "initial", "final", "last", "prev", "previous", "old"),
    *("ema", "target", "baseline", "delta", "per", "every", "start", "total", "num", "warmup"),
    *("from", "until", "since"),
}

_WORD = r"[^\W\d][\w/@.-]{0,80}(?:\([\w%]{1,8}\)|'s)?"
_GROUPED = r"[1-9]\d{0,2}(?:,\d{3}){1,4}(?:\.\d{1,30})?"
# The exponent marker is f in Julia and d in Fortran.
_DECIMAL = r"(?:\d{1,30}(?:[.,]\d{1,60})?|\.\d{1,60})(?:\.?[efd][-+]?\d{1,4})?"
_NUMBER = rf"[-+\N{{MINUS SIGN}}]?(?:{_GROUPED}|{_DECIMAL}|nan(?:32)?|inf(?:inity|32)?)"
_NUMBER_BOUNDARY = r"(?!\w|\.\w|[,:]\d)"
_FIELD = re.compile(
    rf"""
    (?P<close_brace>\}})
    | (?<![\w/@-]) (?P<name>{_WORD}(?:[ ]{_WORD}){{0,3}}?) ["']?
      (?: \s{{0,60}} (?P<separator>=>|[:=]|(?<=[ ])\|) \s{{0,60}} | \s{{1,60}} )
      (?: (?P<open_brace>\{{)
        | ["']? (?:[a-z][\w.]{{0,20}}\(\[?)?                    # As in tensor(0.5)
          (?P<number>{_NUMBER} (?:/\d{{1,12}})? {_NUMBER_BOUNDARY} (?:[ ]?%(?!\|))?) )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SPLIT_PREFIX = re.compile(rf"\b({'|'.join(sorted(_SPLITS))})\b(?!.?: ?\{{)", re.IGNORECASE)
_MAX_SPLIT_DISTANCE = 500
_COUNTER_NAMES = {"epoch": "epoch|current_epoch|round", "step": "step|global_step|iter|iteration|iter_num"}
_COUNTERS = {
    unit: re.compile(
        rf"""(?<![\w-]) (?:(?P<prefix>[a-z]{{1,12}})[ ])? (?:{names}) (?:\(\w{{1,12}}\))? ["']? [\s:=\#\[]{{0,40}} ["']?
        (?P<count>{_GROUPED}|\d{{1,12}}(?:\.\d{{1,30}})?(?:e[-+]?\d\d?)?) (?![\w%]|\.\d|:\d)
        (?:[ ]{{0,4}}(?:/|of)[ ]{{0,4}}(?P<total>\d{{1,12}}))?""",
        re.VERBOSE | re.IGNORECASE,
    )
    for unit, names in _COUNTER_NAMES.items()
}
_BOOSTING_ROUND = re.compile(r"\[(\d{1,12})\]\t")


class Field(NamedTuple):
    """A number and the `words` of its name. `start` is the offset of the name in the line."""

    words: list[str]
    value: float
    start: int

    @property
    def name(self) -> str:
        """The last word, with the splits and qualifiers that directly precede it."""
        index = len(self.words) - 1
        while index and normalize_name(self.words[index - 1]) in _SPLITS | _QUALIFIERS:
            index -= 1
        return " ".join(self.words[index:])


class ProgressCounter(NamedTuple):
    """A printed epoch, step or batch counter, such as "Epoch 3/50"."""

    number: float
    total: float | None = None


def parse_number(text: str) -> float | None:
    """Parse a printed number, which may be a percentage or a ratio.

    >>> [parse_number(text) for text in ("1.5f-2", "75%", "3/4", "1,200", "0,5", "none")]
    [0.015, 0.75, 0.75, 1200.0, 0.5, None]
    """
    text = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    scale = 100 if text.endswith("%") else 1
    numerator, _, denominator = text.removesuffix("%").partition("/")
    numerator = numerator.replace(",", "" if re.fullmatch(_GROUPED, numerator.lstrip("+-")) else ".")
    numerator = re.sub(r"(?<=[\d.])[fd]", "e", numerator)
    numerator = re.sub(r"(?<=[nf])32$", "", numerator)
    try:
        return float(numerator) / float(denominator or 1) / scale
    except ValueError, ZeroDivisionError:
        return None


def parse_fields(line: str) -> Iterator[Field]:
    parent_keys: list[str] = []
    for match in _FIELD.finditer(line):
        if match["close_brace"]:
            del parent_keys[-1:]
        elif match["open_brace"]:
            parent_keys.append(match["name"].split()[-1])
        # An integer without a separator, as in "val_loss 5 epochs ago", is rarely the value.
        elif match["separator"] or not match["number"].isdecimal():
            value = parse_number(match["number"])
            if value is not None:
                yield Field(words=[*parent_keys[-3:], *match["name"].split()], value=value, start=match.start())


class MetricMatcher:
    """Finds the metric `monitor` in a line, ignoring case and punctuation."""

    def __init__(self, monitor: str) -> None:
        self.words = re.findall(r"[^\W_]+", monitor.lower()) or [monitor]
        self._key = normalize_name(monitor)
        self._excluded_prefixes = _QUALIFIERS if _SPLITS.intersection(self.words) else _QUALIFIERS | _SPLITS

    def find_value(self, line: str) -> float | None:
        """Return the metric's value, or None if `line` does not contain it.

        >>> MetricMatcher("val_loss").find_value("train loss 1.5, best val loss 0.5, val loss 0.75")
        0.75
        """
        fields = list(parse_fields(line))
        for field in fields:
            if self._matches_words(field.words):
                return field.value
        # In "[val] acc=0.9 loss=0.3", the split name applies to all fields after it.
        for field in fields:
            if self._key.endswith(normalize_name(field.words[-1])):
                splits = _SPLIT_PREFIX.findall(line, max(0, field.start - _MAX_SPLIT_DISTANCE), field.start)
                if splits and self._matches_words([splits[-1], *field.words]):
                    return field.value
        return None

    def _matches_words(self, words: list[str]) -> bool:
        suffix = ""
        for index in reversed(range(len(words))):
            suffix = normalize_name(words[index]) + suffix
            if suffix == self._key:
                return index == 0 or normalize_name(words[index - 1]) not in self._excluded_prefixes
        return False


def parse_counter(line: str, unit: Unit) -> ProgressCounter | None:
    """Return the line's epoch or step counter, according to `unit`."""
    if unit == "epoch" and (boosting_round := _BOOSTING_ROUND.match(line)):
        return ProgressCounter(float(boosting_round[1]))
    for match in _COUNTERS[unit].finditer(line):
        number = float(match["count"].replace(",", ""))
        if (match["prefix"] or "").lower() not in _QUALIFIERS and number < 1e15:
            return ProgressCounter(number, total=float(match["total"]) if match["total"] else None)
    return None
