"""The Python examples of each page run, in order."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parent.parent / "docs"
PAGES = ("comparing.md", "training-on.md")


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert examples
    namespace = {"__name__": "manual"}
    for example in examples:
        exec(compile(example, page, "exec"), namespace)
