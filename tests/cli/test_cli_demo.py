import re
import subprocess
import sys


def test_the_demo_ports_the_twin_and_shows_the_usual_script_failing(tmp_path):
    (tmp_path / "models.py").write_text("raise ImportError('this is the user\\'s own models.py')")
    result = subprocess.run(
        [sys.executable, "-m", "convtwin", "demo"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")

    accuracy = {k: float(v) for k, v in re.findall(r"(\S+) accuracy: ([\d.]+)%", result.stdout)}
    assert accuracy["Keras"] == accuracy["PyTorch"] > 95
    assert accuracy["Hand-ported"] < 50

    for layer in ["conv1", "bn1", "conv2", "bn2", "fc1", "fc2"]:
        row = next(line for line in result.stdout.splitlines() if layer in line.split())
        accumulated, same_input = map(float, re.findall(r"\d\.\de[-+]\d+", row))
        assert max(accumulated, same_input) < 1e-4

    table, diagnosis = result.stdout.split("convtwin.compare")
    assert len(re.findall(r"\de[-+]\d+ +\d\.\de", table)) == 6
    assert "1 finding (flatten-order)" in diagnosis
    assert re.search(r"^fc1 .* differ: flatten-order", diagnosis, re.MULTILINE)
