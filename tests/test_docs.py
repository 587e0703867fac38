"""Every example runs, every link resolves, and every public name is documented."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import cutoff

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
# Defines the names that the README's example uses.
README_SETUP = """
import keras
from sklearn.datasets import load_digits

X, y = load_digits(return_X_y=True)
X, y = X[:100] / 16, y[:100]

def build_model(rate):
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
"""


def extract_code(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".py":
        return text
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return "\n".join([README_SETUP] * (path.name == "README.md") + blocks)


@pytest.mark.parametrize(
    "path",
    [path for path in [*PAGES, *sorted(ROOT.glob("examples/*.py"))] if extract_code(path)],
    ids=lambda path: path.name,
)
def test_examples_run(path, tmp_path):
    (tmp_path / "example.py").write_text(extract_code(path), encoding="utf-8")
    result = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-3000:]
    assert "CutoffWarning" not in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_api_page_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in cutoff.__all__ if not re.search(rf"`{name}\b", page)] == []
