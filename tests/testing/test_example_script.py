"""These run in this process, which has paid for importing the frameworks."""

import runpy
import sys
from pathlib import Path

import keras
import pytest
from torch import nn

ROOT = Path(__file__).parents[2]
SCRIPT = str(ROOT / "examples" / "port_weights.py")


def test_the_porting_script_writes_a_model_and_its_report(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [SCRIPT, str(tmp_path / "out")])
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(SCRIPT, run_name="__main__")
    assert stopped.value.code == 0
    assert keras.saving.load_model(tmp_path / "out" / "model.keras").output_shape == (None, 10)
    assert "agree." in (tmp_path / "out" / "report.html").read_text()


def test_the_porting_script_writes_only_the_report_for_a_wrong_twin(tmp_path):
    script = runpy.run_path(SCRIPT)
    source = script["torch_model"]()
    source[1] = nn.ELU()
    assert not script["port"](source, script["keras_model"](), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
