"""Loading of the hyperparameter files that frameworks save, and classification of hyperparameters by key."""

import ast
import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cutoff.errors import FormatError, warn_user
from cutoff.extras import MissingExtraError, require_extra
from cutoff.logs.headers import normalize_name
from cutoff.logs.logged import Unit

_MAX_FILE_BYTES = 2**18
_MAX_VALUE_COUNT = 20_000
_MAX_EPOCHS_KEY = re.compile(r"(max|num|n|total|numtrain|train)?epochs|(max|num|n)epoch")
_MAX_STEPS_KEY = re.compile(r"(max|num|total)(train|training)?(steps|iters|iterations)|steps|iters|iterations")
_HORIZON_NAMESPACES = {"", "trainer", "train", "training", "traincfg", "args", "cfg", "config", "hparams"}
_OUTPUT_KEY = re.compile(
    r"out|output|logs?|project|(run|exp|experiment|job)name|hydrarundir"
    r"|(trainer)?(out|output|log|logging|save|work|checkpoint|ckpt|results?|run|defaultroot)(dir|path|file|folder)"
)


def is_output_key(key: str) -> bool:
    """Return whether `key` only sets an output location, which differs between the repeats of a configuration."""
    return _OUTPUT_KEY.fullmatch(normalize_name(key)) is not None


def find_horizon_param(params: Mapping[str, Any], unit: Unit) -> float | None:
    """Return the planned run length in `unit`, from a hyperparameter such as `epochs` or `trainer.max_steps`.

    >>> find_horizon_param({"warmup_epochs": 5, "trainer": {"max_epochs": 50}}, "epoch")
    50.0
    """
    pattern = _MAX_STEPS_KEY if unit == "step" else _MAX_EPOCHS_KEY
    for key, value in params.items():
        namespace, _, name = str(key).rpartition(".")
        is_count = isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < 1e15
        if is_count and normalize_name(namespace) in _HORIZON_NAMESPACES and pattern.fullmatch(normalize_name(name)):
            return float(value)
    for key, value in params.items():
        if isinstance(value, Mapping) and normalize_name(str(key)) in _HORIZON_NAMESPACES:
            return find_horizon_param(value, unit)
    return None


def load_params(directory: Path) -> dict[str, Any]:
    """Return the hyperparameters that Lightning, Ultralytics or MMEngine saved in `directory`. No code is executed."""
    parsers = {"hparams.yaml": _parse_yaml, "args.yaml": _parse_yaml, "vis_data/config.py": _parse_python}
    for name, parse_text in parsers.items():
        path = directory / name
        if not path.is_file():
            continue
        try:
            if path.stat().st_size > _MAX_FILE_BYTES:
                raise FormatError(f"the file exceeds {_MAX_FILE_BYTES >> 10} KiB")
            params = parse_text(path.read_text(encoding="utf-8-sig"))
            _check_value_count(params)
        except MissingExtraError as error:
            warn_user(f"Hyperparameters in YAML files are skipped, because {error}")
        except (ValueError, SyntaxError, RecursionError, OSError) as error:
            warn_user(f"The hyperparameters in {path} are skipped: {' '.join(str(error).split())}")
        else:
            return {str(key): value for key, value in params.items()} if isinstance(params, dict) else {}
    return {}


def _check_value_count(params: Any) -> None:
    """YAML aliases can expand a few lines to billions of values, or form a cycle."""
    values = [params]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > _MAX_VALUE_COUNT:
            raise FormatError(f"the file contains over {_MAX_VALUE_COUNT:,} values")


def _parse_yaml(text: str) -> Any:
    with require_extra("cli"):
        import yaml

    try:
        return yaml.load(text, _build_yaml_loader())
    except yaml.YAMLError as error:
        raise FormatError(error) from None


@functools.cache
def _build_yaml_loader() -> Any:
    """Return a safe loader that converts a tagged Python object to the data that it contains."""
    import yaml

    def construct_untagged(loader: Any, tag: str, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return loader.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return loader.construct_sequence(node, deep=True)
        return node.value or tag.rpartition(":")[2]

    class Loader(yaml.SafeLoader):
        pass

    Loader.add_multi_constructor("", construct_untagged)
    # YAML 1.1 parses 1e-3 as a string.
    scientific_notation = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
    Loader.add_implicit_resolver("tag:yaml.org,2002:float", scientific_notation, list("-+.0123456789"))
    return Loader


def _parse_python(text: str) -> dict[str, Any]:
    """Parse assignments of literals and of `dict(...)` calls."""
    return {
        statement.targets[0].id: _evaluate_literal(statement.value)
        for statement in ast.parse(text).body
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
    }


def _evaluate_literal(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict")):
            return {keyword.arg: _evaluate_literal(keyword.value) for keyword in node.keywords}
        case ast.List() | ast.Tuple():
            return [_evaluate_literal(item) for item in node.elts]
    try:
        return ast.literal_eval(node)
    except ValueError, TypeError:
        return ast.unparse(node)
