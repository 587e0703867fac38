"""Imports run in one direction, and the core needs numpy alone."""

import ast
import doctest
import graphlib
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src"
SOURCE_FILES = sorted(SOURCE_DIRECTORY.rglob("*.py"))
# Each layer may import the ones before it.
LAYERS = """
    extras errors validation metric params migrations state curve decision fingerprint record outliers score events
    serialization rules policy run storage sweep monitor logs report replays supervise lvq __init__ cli __main__
""".split()  # noqa: SIM905
RESTRICTED_LAYERS = {
    "lvq": {"extras", "errors", "validation", "migrations", "lvq"},
    "rules": set(LAYERS[: LAYERS.index("curve") + 1]) | {"rules"},
}
ADAPTER_LAYERS = {"__init__", "errors", "extras", "metric", "migrations", "monitor", "params", "validation"}


def iterate_imports(path):
    """Yield the dotted name of everything that a file imports, even inside functions."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def get_module_name(path):
    return ".".join(path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts).removesuffix(".__init__")


def get_imported_layers(path):
    names = [[*name.split("."), "__init__"] for name in iterate_imports(path)]
    return {name[1] if name[1] in LAYERS else "__init__" for name in names if name[0] == "cutoff"}


def parametrize_files(directory):
    paths = sorted((SOURCE_DIRECTORY / directory).rglob("*.py"))
    return pytest.mark.parametrize("path", paths, ids=get_module_name)


@parametrize_files("cutoff")
def test_each_layer_imports_only_earlier_ones(path):
    layer = path.relative_to(SOURCE_DIRECTORY / "cutoff").with_suffix("").parts[0]
    assert get_imported_layers(path) <= RESTRICTED_LAYERS.get(layer, set(LAYERS[: LAYERS.index(layer) + 1]))
    assert layer == "cli" or not any(name.startswith("cutoff_adapters") for name in iterate_imports(path))


@parametrize_files("cutoff_adapters")
def test_adapters_reach_runs_and_sweeps_only_through_exported_names(path):
    assert get_imported_layers(path) <= ADAPTER_LAYERS
    for name in iterate_imports(path):
        assert not name.startswith("cutoff.") or name.count(".") <= 2


def iterate_private_names(path):
    """Yield each name with one leading underscore that a file defines or uses as an attribute, method or field."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = [node.attr] if isinstance(node, ast.Attribute) else []
        if isinstance(node, ast.ClassDef):
            names += [item.name for item in node.body if isinstance(item, ast.FunctionDef)]
            names += [ast.unparse(item.target) for item in node.body if isinstance(item, ast.AnnAssign)]
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "setattr", "hasattr"):
            names += [ast.unparse(node.args[1]).strip("'")]
        yield from (name for name in names if name.startswith("_") and not name.startswith("__"))


@parametrize_files("cutoff_adapters")
def test_adapters_use_no_private_attribute_of_the_core(path):
    core_files = [SOURCE_DIRECTORY / "cutoff" / name for name in ("run.py", "sweep/sweep.py", "monitor/training.py")]
    assert not set(iterate_private_names(path)) & {name for file in core_files for name in iterate_private_names(file)}


def find_files_matching(pattern):
    return [path.name for path in SOURCE_FILES if re.search(pattern, path.read_text("utf-8"))]


def test_one_module_inspects_stack_frames():
    assert find_files_matching(r"currentframe|_getframe|inspect\.stack|f_locals") == ["_callers.py"]


def test_there_is_no_import_cycle():
    paths = {get_module_name(path): path for path in SOURCE_FILES}
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in iterate_imports(path)} & paths.keys()
        for module, path in paths.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(paths)


def test_importing_cutoff_loads_numpy_alone():
    script = "import sys, numpy; before = set(sys.modules); import cutoff; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert {name.split(".")[0] for name in loaded.split()} - sys.stdlib_module_names <= {"cutoff", "numpy"}


@pytest.mark.parametrize("path", [path for path in SOURCE_FILES if ">>>" in path.read_text("utf-8")])
def test_docstring_examples(path):
    failed, attempted = doctest.testmod(importlib.import_module(get_module_name(path)))
    assert (failed, attempted > 0) == (0, True)
