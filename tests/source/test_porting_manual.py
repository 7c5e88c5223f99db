import re
from pathlib import Path

from convtwin.backends import rewrites

MANUAL = Path(__file__).parents[2] / "docs" / "porting.md"


def test_examples_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known = set(rewrites.REWRITES)
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    namespace = {"__name__": "manual"}
    for example in examples:
        exec(compile(example, MANUAL.name, "exec"), namespace)
    assert set(rewrites.REWRITES) - known == {namespace["Cube"]}
    assert (tmp_path / "ported" / "model.py").exists()
