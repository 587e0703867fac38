"""Hyperparameters as they are stored and shown: plain data, the same in every process, and without secrets."""

import dataclasses
import enum
import functools
import hashlib
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from cutoff.errors import ParameterError

MAX_DEPTH = 8
MAX_ITEMS = 10_000
MAX_TEXT_LENGTH = 2_000
_MAX_LABEL_KEYS = 6
_MAX_LABEL_VALUE_LENGTH = 40
_MAX_COUNT = 10**6
_REDACTED = "***"

_SECRET_NAME = re.compile(
    r"(^|_)(secrets?|pass(word|wd|phrase)s?|pwd|credentials?|authorization|auth|bearer|cookie|webhook|dsn"
    r"|(api|access|private|secret|account|license|ssh|wandb|comet|openai|hf)_?keys?|connection_string)(_|$)"
    r"|password|secret$"
)
# "token" is also a word of language models: `pad_token`, `token_dropout` and `max_tokens` are hyperparameters.
_TOKEN = re.compile(r"token$|(^|_)(api|auth|access|hf|hub)_?tokens?(_|$)|(^|_)(pass|pat)$")
_VOCABULARY = re.compile(r"(^|_)(pad|eos|bos|unk|sep|cls|mask|start|end|stop|special|class|image|blank|per)_token$")
_SECRET_VALUE = re.compile(
    r"\b(hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{15,}|xox[a-z]-[\w-]{10,}"
    r"|(AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|wandb_v1_\w{20,}|eyJ[\w-]{10,}\.[\w-]{10,}\.)"
    r"|PRIVATE KEY-----|\b[Bb]earer \S{8,}|hooks\.slack\.com/|/api/webhooks/"
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]+)(['\"]?\s*[=:]\s*['\"]?)([^\s&;,'\")/][^\s&;,'\")]*)")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


@functools.lru_cache(maxsize=4096)
def _is_secret_name(key: str, is_count: bool = False) -> bool:
    words = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", key).lower()).strip("_")
    is_token = not is_count and _TOKEN.search(words) and not _VOCABULARY.search(words)
    return bool(is_token or _SECRET_NAME.search(words))


def is_secret(key: str, value: object) -> bool:
    """Tell whether a hyperparameter is a credential, by its name or by the pattern of its value."""
    if value is None or isinstance(value, bool | float):
        return False
    is_count = isinstance(value, int) and abs(value) < _MAX_COUNT
    return _is_secret_name(key, is_count) or (isinstance(value, str) and bool(_SECRET_VALUE.search(value)))


def redact_secrets(text: str) -> str:
    """Return a text with any login of a URL, and any value assigned to a secret's name, redacted."""

    def redact_match(match: re.Match[str]) -> str:
        key = match[1]
        is_sensitive = _is_secret_name(key) or key.lower() in ("sig", "signature", "x-amz-signature", "key")
        return f"{key}{match[2]}{_REDACTED}" if is_sensitive else match[0]

    return _REDACTED if _SECRET_VALUE.search(text) else _ASSIGNMENT.sub(redact_match, _URL_LOGIN.sub(_REDACTED, text))


def hash_value(value: object) -> str:
    """Return a short hash of plain data. Stored names and ids hold it, so it must not change."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def sanitize_params(params: Any) -> dict[str, Any]:
    """Return hyperparameters as JSON would give them back, so that memory and directories agree.

    >>> sanitize_params({"layers": (8, 4), "targets": {"v", "q"}, "act": math.tanh, "hf_token": "abc"})
    {'layers': [8, 4], 'targets': ['q', 'v'], 'act': 'tanh'}
    """
    if params is None:
        return {}
    items = _get_mapping(params)
    if items is None:
        raise TypeError(f"params must map names to values, got a {type(params).__name__}.")
    return _sanitize_mapping(items, MAX_DEPTH)


def _get_mapping(value: Any) -> Mapping[Any, Any] | None:
    """Return what a mapping, a dataclass or a namespace holds."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return vars(value) if type(value).__name__.endswith("Namespace") else None


def _sanitize_mapping(items: Mapping[Any, Any], depth: int) -> dict[str, Any]:
    if len(items) > MAX_ITEMS:
        raise ParameterError(f"params holds a mapping of {len(items):,} items: pass at most {MAX_ITEMS:,}.", "params")
    sanitized = {}
    for key, original in items.items():
        name = key if isinstance(key, str) else str(_sanitize_value(key, 1))
        value = _sanitize_value(original, depth - 1) if depth else None
        if not is_secret(name, original if isinstance(original, str) else value):
            sanitized[name] = value
    return sanitized


def _sanitize_value(value: Any, depth: int) -> Any:
    if value is None or type(value) in (bool, int):
        return value
    if isinstance(value, enum.Enum):
        return _sanitize_value(value.value, depth)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))  # NaN would differ from itself.
    if isinstance(value, str | os.PathLike):
        return redact_secrets(str(value)[:MAX_TEXT_LENGTH])
    if isinstance(value, functools.partial):
        return {
            "function": _sanitize_value(value.func, depth),
            "args": _sanitize_value(value.args, depth),
        } | sanitize_params(value.keywords)
    if isinstance(getattr(value, "__name__", None), str):
        return value.__name__
    if hasattr(value, "tolist") and hasattr(value, "shape"):
        is_small = math.prod(value.shape) <= MAX_ITEMS
        return _sanitize_value(value.tolist(), depth) if is_small else f"{type(value).__name__}{tuple(value.shape)}"
    if depth <= 0:
        return type(value).__name__
    if isinstance(value, Set | Sequence) and not isinstance(value, bytes):
        return _sanitize_collection(value, depth)
    items = _get_mapping(value)
    if items is not None:
        return _sanitize_mapping(items, depth) if len(items) <= MAX_ITEMS else f"{len(items)} items"
    return redact_secrets(_ADDRESS.sub("", str(value))[:MAX_TEXT_LENGTH])


def _sanitize_collection(values: Set[Any] | Sequence[Any], depth: int) -> Any:
    if len(values) > MAX_ITEMS:
        return f"{len(values)} items"
    items = [_sanitize_value(item, depth - 1) for item in values]
    if isinstance(values, Set):
        return sorted(items, key=str)
    # In a list of arguments or a pair, a secret follows its name.
    follows_secret = [False] + [isinstance(item, str) and "=" not in item and _is_secret_name(item) for item in items]
    return [_REDACTED if is_redacted else item for item, is_redacted in zip(items, follows_secret, strict=False)]


def flatten_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested hyperparameters under dotted names."""
    flattened: dict[str, Any] = {}
    for key, value in params.items():
        if isinstance(value, dict) and value:
            flattened |= {f"{key}.{inner}": item for inner, item in flatten_params(value).items()}
        else:
            flattened[key] = value
    return flattened


class DifferingKeys:
    """The flat names of the hyperparameters that differ among the runs seen so far. Runs without any are ignored."""

    def __init__(self) -> None:
        self._first: dict[str, Any] = {}
        self._keys: dict[str, bool] = {}

    def add_params(self, params: Mapping[str, Any]) -> bool:
        """Add one run, and tell whether `keys` has changed."""
        values = flatten_params(params)
        self._first = self._first or values
        has_changed = False
        for key in self._first | values if values else ():
            if not self._keys.get(key):
                self._keys[key] = values.get(key) != self._first.get(key)
                has_changed |= self._keys[key]
        return has_changed

    @property
    def keys(self) -> list[str]:
        return [key for key, differs in self._keys.items() if differs]


def find_differing_keys(all_params: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the flat names of the hyperparameters that are not the same in every run."""
    differences = DifferingKeys()
    for params in all_params:
        differences.add_params(params)
    return differences.keys


def format_label(params: Mapping[str, Any], keys: Sequence[str], max_keys: int = _MAX_LABEL_KEYS) -> str:
    """Return a short name from the hyperparameters of the given flat names.

    >>> format_label({"lr": 0.123456789, "net": {"depth": 3}, "seed": 0}, ["lr", "net.depth"])
    'lr=0.1235, net.depth=3'
    """
    values = flatten_params(params)
    shown = [key for key in keys if key in values]
    parts = [f"{key}={_format_value(values[key])}" for key in shown[:max_keys]]
    return ", ".join(parts + ["..."] * (len(shown) > max_keys))


def _format_value(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _MAX_LABEL_VALUE_LENGTH else f"...{text[-_MAX_LABEL_VALUE_LENGTH:]}"
