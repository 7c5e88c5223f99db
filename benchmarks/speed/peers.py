"""The peers, each from PyPI in an environment of its own, and one timed run of a tool."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

HOME = Path.home() / ".cache" / "convtwin" / "peers"
_TORCH = ("torch==2.14.1", "torchvision==0.29.1")
# The Python that each needs, then its packages.
PEERS = {
    "nobuco": ("3.11", "nobuco==0.17.*", "tensorflow-cpu==2.15.1", *_TORCH),
    "onnx2keras": ("3.11", "onnx2keras==0.0.25", "onnx", "onnxscript", "tensorflow", *_TORCH),
    "onnx2tf": ("3.12", "onnx2tf[tensorflow]==2.6.9", *_TORCH),
    "tf2onnx": ("3.11", "tf2onnx==1.17.*", "onnx2torch==1.5.*", "tensorflow", *_TORCH),
}


def python_of(tool: str) -> str:
    if tool not in PEERS:
        return sys.executable
    folder, (version, *packages) = HOME / tool, PEERS[tool]
    python = str(folder / "bin" / "python")
    if not (folder / "installed").exists():
        uv = shutil.which("uv") or sys.exit("The peers are installed with uv: pip install uv")
        subprocess.run([uv, "venv", "-q", "--clear", "--python", version, folder], check=True)
        subprocess.run(
            [uv, "pip", "install", "-q", "--compile-bytecode", "-p", python, *packages], check=True
        )
        (folder / "installed").touch()
    return python


def run(tool: str, model: str, folder: Path) -> dict[str, Any]:
    """In a new process. `seconds` is missing if the tool failed."""
    script = Path(__file__).with_name("conversion.py")
    command = [python_of(tool), "-P", script, tool, model]
    (folder / "result.json").write_text("{}")
    subprocess.run(command, cwd=folder, capture_output=True, check=False, timeout=600)
    return dict(json.loads((folder / "result.json").read_text()))
