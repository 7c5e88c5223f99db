import importlib
import json
import re
import runpy
import sys

import keras
import numpy as np
import pytest
import safetensors.torch
import torch

import convtwin
from support.command_line import NET, SHAPE, TWIN, refused, run

NET_PT = "net.py:Net -w net.pt"
X = np.random.default_rng(0).standard_normal((3, *SHAPE[1:])).astype(np.float32)
# Keras itself warns of this when it saves weights under NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


def assert_same(module, model, x=X):
    expected = module(torch.from_numpy(x)).detach().numpy()
    np.testing.assert_allclose(model(x.transpose(0, 2, 3, 1)).numpy(), expected, atol=1e-5)


def test_convert_there_and_back(net, here):
    result = run(f"convert {NET_PT} -i 3x8x12 -o 'новая папка/模型 1.KERAS'")
    assert "Nx8x12x3" in result.stdout
    model = convtwin.load("новая папка/模型 1.KERAS")
    assert_same(net, model)

    run("convert 'новая папка/模型 1.KERAS' -o back")
    assert_same(runpy.run_path("back/model.py")["load"](), model)
    assert "agree" in run("compare back net.py:Net -w - -w net.pt -i 3x8x12").stdout


def test_convert_says_what_the_port_leaves_out(here):
    dense = keras.layers.Dense(2, kernel_regularizer="l2")
    keras.Sequential([keras.Input((3,)), dense]).save("m.keras")
    assert re.search("Note: .*regularizer.*left out", run("convert m.keras -o out").stdout)


def test_dynamic(net, here):
    assert "Nx?x?x3" in run("convert net.py:features --untrained -i 3x8x8 --dynamic -o f").stdout
    assert runpy.run_path("f/model.py")["load"]()(np.zeros((2, 9, 5, 3))).shape == (2, 7, 3, 4)
    assert "dynamic=True" not in refused(f"convert {NET_PT} -i 3x8x12 --dynamic -o g", here)


def test_force_keeps_the_other_files_of_a_folder(net, here):
    (here / "out").mkdir()
    (here / "out/model.py").write_text("old")
    (here / "out/notes.txt").write_text("mine")
    assert "--force" in refused(f"convert {NET_PT} -i 3x8x12 -o out", here)
    run(f"convert {NET_PT} -i 3x8x12 -o out --force")
    assert (here / "out/notes.txt").read_text() == "mine"
    assert_same(net, runpy.run_path("out/model.py")["load"]())


@pytest.mark.parametrize("spec", ["model.py:Net", "model:Net", "main.py:Net"])
def test_not_even_force_replaces_the_models_own_source(net, here, spec):
    (here / "model.py").write_text(NET)
    (here / "main.py").write_text("from model import Net\n")
    assert "another folder" in refused(f"convert {spec} -w net.pt -i 3x8x12 -o . --force", here)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("convert slow.py:Net -o taken.keras", "--force"),
        ("convert slow.py:Net -o net.py/out", "Not a directory"),
        ("convert slow.py:Net -o out.pt", "Pass -o out"),
        ("convert slow.py:Net -o out -w gone.pt", "gone.pt"),
        ("transfer slow.py:Net twin.py:build -o taken.keras", "--force"),
        ("transfer slow.py:Net twin.py:build -o out.onnx", ".safetensors"),
        ("compare slow.py:Net twin.py:build --html taken.keras", "--force"),
        ("compare slow.py:Net twin.py:build --pair conv", "conv1=conv2d"),
        ("compare slow.py:Net twin.py:build -w net.pt -w net.pt --key a", "once for each"),
        ("convert twin.py:build --untrained -o out.keras", "its port is PyTorch"),
        (f"transfer {NET_PT} twin.py:build -o out.pt", "a Keras model as out.pt"),
    ],
)
def test_mistakes_are_caught_before_the_slow_work(net, here, line, cause):
    (here / "slow.py").write_text("open('it ran', 'w').close()")
    (here / "taken.keras").write_text("old")
    assert cause in refused(line, here)


def test_transfer_saves_each_format(net, here):
    run(f"transfer {NET_PT} twin.py:build -o twin.keras")
    assert_same(net, keras.saving.load_model("twin.keras"))
    run(f"transfer {NET_PT} twin.py:build -o twin.WEIGHTS.H5")
    for name, read in (("a.PTH", torch.load), ("a.safetensors", safetensors.torch.load_file)):
        run(f"transfer twin.py:build net.py:Net -w twin.WEIGHTS.H5 -o {name}")
        torch.testing.assert_close(dict(read(name)), dict(net.state_dict()), rtol=0, atol=0)


def test_a_failed_transfer_exits_1_and_writes_nothing(net, here):
    result = run(f"transfer {NET_PT} 'twin.py:build(same=True)' -o out.keras", 1)
    assert "padding" in result.stdout
    line = f"transfer {NET_PT} 'twin.py:build(classes=3)' -o out.keras"
    assert "partial=True" not in run(line, 1).stdout
    assert not (here / "out.keras").exists()
    assert "fc" in run(f"{line} --partial").stdout
    assert (here / "out.keras").exists()


def test_an_ambiguous_pairing_gives_flags_to_paste(here):
    (here / "heads.py").write_text(
        "import torch\n"
        "class Heads(torch.nn.ModuleDict):\n"
        "    def __init__(self, *names):\n"
        "        super().__init__({name: torch.nn.Linear(4, 4) for name in names})\n"
        "    def forward(self, x):\n"
        "        a, b = (head(x) for head in self.values())\n"
        "        return a + b\n"
    )
    line = """transfer 'heads.py:Heads("a", "b")' 'heads.py:Heads("c", "d")' -i 4 -o out.pt"""
    flags = refused(f"{line} --untrained", here).splitlines()[-1]
    assert flags.split() == ["--pair", "a=c", "--pair", "b=d"]
    run(f"{line} --untrained {flags}")


def test_a_subclassed_model_is_called_before_it_takes_weights(net, here):
    (here / "twin.py").write_text(
        f"{TWIN}\n"
        "class Twin(keras.Model):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.conv, self.fc = layers.Conv2D(4, 3, 2, activation='relu'), layers.Dense(10)\n"
        "        self.pad, self.flat = layers.ZeroPadding2D(1), layers.Flatten()\n"
        "    def call(self, x):\n"
        "        return self.fc(self.flat(self.conv(self.pad(x))))\n"
    )
    run(f"transfer {NET_PT} twin.py:Twin -i 3x8x12 -o t.weights.h5")
    run(f"compare {NET_PT} twin.py:Twin -w t.weights.h5 -i 3x8x12")
    run("convert twin.py:Twin -w t.weights.h5 -i 8x12x3 -o out")


def test_key_and_trust(net, here):
    zeros = {name: torch.zeros_like(tensor) for name, tensor in net.state_dict().items()}
    torch.save({"model": zeros, "ema": net.state_dict()}, "run.ckpt")
    line = "compare net.py:Net net.py:Net -i 3x8x12 -w run.ckpt -w net.pt"
    assert "--key 'ema'" in refused(line, here)
    run(f"{line} --key ema --key -")
    run(f"{line} --key model --key -", 1)

    torch.save(torch.nn.Conv2d(3, 2, 1), "whole.pt")
    assert "--trust" in refused("inspect whole.pt -i 3x8x8", here)
    assert "2x8x8" in run("inspect whole.pt -i 3x8x8 --trust").stdout


def test_a_pickled_module_finds_its_classes(net, here, monkeypatch):
    (here / "runs").mkdir()
    (here / "nets.py").write_text(NET)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(here)
        torch.save(importlib.import_module("nets").Net(), "runs/whole.pt")
    del sys.modules["nets"]
    assert "1,082 parameters" in run("inspect runs/whole.pt -i 3x8x12 --trust").stdout

    (here / "nets.py").unlink()
    run("inspect net.py:Net -i 3x8x12 -w runs/whole.pt")
    assert "--weights FILE" in refused("inspect runs/whole.pt -i 3x8x12 --trust", here)
    assert "--partial" in refused("inspect 'net.py:Net(3)' -i 3x8x12 -w net.pt", here)


@pytest.mark.parametrize("line", ["{} --json", "--json {}", "{} --json - --html page.html"])
def test_json_on_stdout_is_pure(net, here, line):
    (here / "net.py").write_text(f"{NET}\nprint('chatter')\n")
    result = run("compare " + line.format("net.py:Net twin.py:build --untrained"), 1)
    assert {f["cause"] for f in json.loads(result.stdout)["findings"]} == {"weights-differ"}


def test_reports_as_files(net, here):
    run(f"transfer {NET_PT} twin.py:build -o twin.keras")
    assert "agree" in run(f"compare twin.keras {NET_PT} --html r.HTM --json r.JSON").stdout
    assert json.loads((here / "r.JSON").read_text())["ok"]
    assert "<html" in (here / "r.HTM").read_text()
