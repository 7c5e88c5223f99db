import re

from support.command_line import run


def test_the_demo_ports_the_twin_and_shows_the_usual_script_failing(here):
    """In this process, which has the frameworks loaded. `.ci/release` runs it as installed."""
    result = run("demo")
    assert result.stderr == ""
    assert not list(here.iterdir())

    accuracy = {k: float(v) for k, v in re.findall(r"(\S+) accuracy: ([\d.]+)%", result.stdout)}
    assert accuracy["Keras"] == accuracy["PyTorch"] > 95
    assert accuracy["Hand-ported"] < 50

    for layer in ["conv1", "bn1", "conv2", "bn2", "fc1", "fc2"]:
        row = next(line for line in result.stdout.splitlines() if layer in line.split())
        accumulated, same_input = map(float, row.split()[-2:])
        assert max(accumulated, same_input) < 1e-4

    table, diagnosis = result.stdout.split("convtwin.compare")
    assert len(re.findall(r"\de[-+]\d+ +(0|\d\.\de\S+) *$", table, re.MULTILINE)) == 6
    assert "1 finding (flatten-order)" in diagnosis
    assert re.search(r"^fc1 .* differ: flatten-order", diagnosis, re.MULTILINE)
