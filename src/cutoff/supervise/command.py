"""Extraction of hyperparameters and a run name from a command line. Secrets are removed from both."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from cutoff.logs.headers import normalize_name
from cutoff.logs.hyperparams import is_output_key
from cutoff.logs.table import parse_param_value
from cutoff.params import is_secret, redact_secrets

_OPTION = re.compile(r"--?(?P<key>[A-Za-z][\w.-]*)(?:=(?P<value>.*))?", re.DOTALL)
_ASSIGNMENT = re.compile(r"\+{0,2}(?P<key>[A-Za-z_][\w./@-]*)=(?P<value>.*)", re.DOTALL)
_SCRIPT = re.compile(r"[^\s=]+\.(py|sh|jl|r|pl|rb|js|lua)", re.IGNORECASE)
_SHELLS = ("sh", "bash", "zsh", "dash")
_LAUNCHER = re.compile(
    r"python[\d.]*|(ba|z|da)?sh|julia|Rscript|perl|node|torchrun|accelerate|deepspeed|srun|mpirun|mpiexec"
    r"|uv|poetry|pixi|conda|env|stdbuf|nice|docker|apptainer|singularity"
)
# Options that differ between attempts of the same run.
_TRANSIENT_KEY = re.compile(
    r"(auto)?resume.*|ckptpath|master(port|addr)|mainprocessport|rdzv.*|device|gpu|cudavisibledevices"
)


class _Argument(NamedTuple):
    """One argument and its `tokens`. `key` is empty for the program, the script and the launcher's options."""

    tokens: list[str]
    key: str = ""
    value: Any = None


class Command:
    """A parsed command line. `params` holds the hyperparameters given as `--lr 0.1`, `--lr=0.1` or `lr=0.1`.

    >>> command = Command(["python", "-u", "train.py", "--lr", "0.1", "--hf-token", "abc", "model.depth=3"])
    >>> command.params, command.format_run_name()
    ({'lr': 0.1, 'model.depth': 3}, 'python -u train.py --lr 0.1 model.depth=3')
    """

    def __init__(self, tokens: Sequence[str]) -> None:
        tokens = _unwrap_shell(tokens)
        script_index = _find_script_index(tokens)
        self._arguments = [_Argument([os.path.basename(tokens[0])])]
        # A launcher's options are not hyperparameters, but the environment variables that it sets may be.
        for argument in filter(_should_store, _parse_arguments(tokens[1:script_index])):
            is_variable = _ASSIGNMENT.fullmatch(argument.tokens[0])
            self._arguments.append(argument if is_variable else _Argument(argument.tokens))
        if script_index:
            self._arguments.append(_Argument([tokens[script_index]]))
        self._arguments += filter(_should_store, _parse_arguments(tokens[script_index + 1 :]))
        self.params = {key: value for _, key, value in self._arguments if key and not is_output_key(key)}

    def find_param_key(self, option: str) -> str | None:
        """Return the key in `params` that `option` refers to, such as "data.seed" for "seed"."""
        exact = [key for key in self.params if normalize_name(key) == normalize_name(option)]
        nested = [key for key in self.params if normalize_name(key.rpartition(".")[2]) == normalize_name(option)]
        return next(iter(exact or nested), None)

    def format_run_name(self, *, is_repeat: bool = False, repeat_key: str | None = None) -> str:
        """Return the command as text. With `is_repeat`, omit `repeat_key` and the output locations."""
        arguments = self._arguments
        if is_repeat:
            arguments = [item for item in arguments if item.key != repeat_key and not is_output_key(item.key)]
        return shlex.join(token for argument in arguments for token in argument.tokens)


def _unwrap_shell(tokens: Sequence[str]) -> list[str]:
    """Split the command string of `sh -c "..."` into tokens."""
    if os.path.basename(tokens[0]) in _SHELLS and len(tokens) > 2 and re.fullmatch(r"-\w*c", tokens[1]):
        with suppress(ValueError):  # Quoting that `shlex` does not support.
            return [tokens[0], *shlex.split(tokens[2]), *tokens[3:]]
    return list(tokens)


def _find_script_index(tokens: list[str]) -> int:
    """Return the index of the script or module that a launcher runs, or 0 if there is none."""
    if _LAUNCHER.fullmatch(os.path.basename(tokens[0])):
        for index in range(1, len(tokens)):
            is_module = tokens[index - 1] == "-m" and not tokens[index].startswith("torch.distributed")
            if is_module or _SCRIPT.fullmatch(tokens[index]):
                return index
    return 0


def _parse_arguments(tokens: list[str]) -> Iterator[_Argument]:
    index = 0
    positional_count = 0
    while index < len(tokens):
        token = tokens[index]
        index += 1
        match = _OPTION.fullmatch(token) or _ASSIGNMENT.fullmatch(token)
        if match is None:
            positional_count += 1
            yield _Argument([_redact_token(token)], f"arg{positional_count}", parse_param_value(_redact_token(token)))
            continue
        key = match["key"].replace("-", "_")
        if match["value"] is not None:
            text = _redact_token(match["value"])
            yield _Argument([token[: match.start("value")] + text], key, parse_param_value(text))
            continue
        value_tokens = list(map(_redact_token, _get_value_tokens(key, tokens[index:])))
        index += len(value_tokens)
        values = list(map(parse_param_value, value_tokens)) or [True]
        yield _Argument([token, *value_tokens], key, values if len(values) > 1 else values[0])


def _get_value_tokens(key: str, remaining: list[str]) -> list[str]:
    """Return the leading tokens of `remaining` that are the value of option `key`: one token, or several numbers."""
    if not remaining or remaining[0].startswith("--"):
        return []
    if is_secret(key, remaining[0]):  # A secret may have the syntax of an option.
        return remaining[:1]
    if _OPTION.fullmatch(remaining[0]) or _ASSIGNMENT.fullmatch(remaining[0]):
        return []
    numbers = list(takewhile(lambda token: not isinstance(parse_param_value(token), str), remaining))
    return numbers or remaining[:1]


def _redact_token(token: str) -> str:
    """Redact secrets. Inline code or JSON may contain an undetectable one, so it is replaced with a hash."""
    is_code = re.search(r"\w\(", token) or (re.search(r"[\s{]", token) and re.search(r"[=:;]|--", token))
    if is_code:
        return "#" + hashlib.sha256(os.fsencode(token)).hexdigest()[:8]
    return redact_secrets(token)


def _should_store(argument: _Argument) -> bool:
    if _TRANSIENT_KEY.fullmatch(normalize_name(argument.key)):
        return False
    # An option's value may be an assignment, as in --env=HF_TOKEN=abc.
    nested = _ASSIGNMENT.fullmatch(str(argument.value))
    return not is_secret(argument.key, argument.value) and not (nested and is_secret(nested["key"], nested["value"]))
