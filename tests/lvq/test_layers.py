"""The package's imports are acyclic, and only its kernels import numba."""

import graphlib
import re
from pathlib import Path

import cutoff.lvq

PACKAGE = Path(cutoff.lvq.__file__).parent
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path.read_text("utf-8")
    for path in PACKAGE.rglob("*.py")
}


def find_imported_modules(source):
    for module, names in re.findall(r"from cutoff\.lvq\.?([\w.]*) import (\([^)]*\)|.*)", source):
        for name in re.findall(r"\w+", names):
            submodule = f"{module}.{name}".lstrip(".")
            yield submodule if submodule in SOURCES else module or "__init__"


def test_there_are_no_import_cycles():
    graph = {name: set(find_imported_modules(source)) for name, source in SOURCES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(SOURCES)


def test_the_kernels_are_self_contained_and_contain_all_compiled_code():
    for name, source in SOURCES.items():
        if name.startswith("kernels"):
            assert all(imported.startswith("kernels") for imported in find_imported_modules(source)), name
        else:
            assert not re.search(r"(import|from) (numba|llvmlite)|@compile_", source), name
