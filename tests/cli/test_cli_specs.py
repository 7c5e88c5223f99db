from urllib.error import URLError

import keras
import pytest
import torch
import torchvision

from support.command_line import NET, refused, run

SIZED = "-i 1x3x8x12"


def test_arguments_are_parsed_and_never_evaluated(net, here):
    assert "1x8x12 " in run("inspect 'net.py:Net(7, channels=1)' -i 1x1x8x12").stdout
    assert "literals" in refused("""inspect 'net.py:Net(open("made", "w"))' """, here)
    assert "literals" in refused("inspect 'net.py:Net(1)(2)'", here)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("net.py", "It defines Net, features"),
        ("net.py:Nett", "has no Nett"),
        ("gone.py:Net", "gone.py does not exist"),
        ("gone.keras", "gone.keras does not exist"),
        ("no_such.module:Net", "No module named 'no_such'"),
        ("'net.py:Net(colours=1)'", "unexpected keyword argument 'colours'"),
        ("net.py:torch.get_num_threads", "not a torch.nn.Module"),
        ("net.pt", "--weights"),
        ("torchvision:resnet_18", "Did you mean resnet18"),
        ("keras:ResNet", "ResNet50"),
    ],
)
def test_bad_specs(net, here, spec, cause):
    assert cause in refused(f"inspect {spec} {SIZED}", here)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def build():\n    return 1 / 0\n", "ZeroDivisionError: division by zero\n  bad.py:2"),
        ("\ndef build(:\n", "bad.py:2"),
        ("import a_package_that_is_absent\n", "bad.py:1"),
        ("raise SystemExit(0)\n", "bad.py:1"),
        (
            "import torch\nclass build(torch.nn.Module):\n  forward = lambda _, x: x.no\n",
            "bad.py:3",
        ),
    ],
)
def test_errors_in_the_users_file_name_its_line(here, code, cause):
    (here / "bad.py").write_text(code)
    message = refused("inspect bad.py:build -i 4", here)
    assert cause in message
    assert len(message.splitlines()) == 2


def test_two_files_called_models_keep_their_own_siblings(here):
    for folder, width, how in (("один 1", 4, "import"), ("two", 5, "from . import")):
        (here / folder).mkdir()
        (here / folder / "sizes.py").write_text(f"WIDTH = {width}\n")
        (here / folder / "models.py").write_text(
            f"import argparse, sizes, torch\n{how} sizes as same\n"
            "argparse.ArgumentParser().parse_args()\n"
            "model = torch.nn.Conv2d(3, max(sizes.WIDTH, same.WIDTH), 1)\n"
        )
        printed = run(f"inspect '{folder}/models.py:model' {SIZED}").stdout
        assert f"{width}x8x12" in printed
    assert "4x8x12" in run(f"inspect 'один 1/models.py:model' {SIZED}").stdout


@pytest.mark.parametrize("spec", ["project.nets.small:Small", "project/nets/small.py:Small"])
def test_a_module_in_a_package(here, spec):
    (here / "project/nets").mkdir(parents=True)
    (here / "project/__init__.py").touch()
    (here / "project/nets/__init__.py").touch()
    (here / "project/base.py").write_text(NET)
    (here / "project/nets/small.py").write_text("from ..base import Net as Small\n")
    assert "1,082 parameters" in run(f"inspect {spec} {SIZED}").stdout


FACTORIES = """
def loaded():
    model = Net()
    model.load_state_dict(torch.load("net.pt"))
    return model

def new_head():
    model = loaded()
    model.fc = nn.Linear(96, 2)
    return model

def seeded():
    torch.manual_seed(0)
    return Net()

instance = Net()
"""


def test_random_weights_are_never_ported_by_accident(net, here):
    (here / "net.py").write_text(NET + FACTORIES)
    (here / "a.json").write_text(
        keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]).to_json()
    )
    specs = ("net.py:Net", "net.py:new_head", "net.py:seeded", "net.py:instance", "twin.py:build")
    for spec in (*specs, "a.json"):
        assert "--untrained" in refused(f"convert {spec} {SIZED} -o out", here)
    run(f"compare net.py:loaded net.py:Net --weights - --weights net.pt {SIZED}")


def test_zoos_download_unless_told_not_to(here, monkeypatch):
    def offline(*args, **kwargs):
        raise URLError("no route")

    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", offline)
    monkeypatch.setattr("keras.src.utils.file_utils.get_file", offline)
    for spec in ("torchvision:squeezenet1_1", "keras:MobileNet"):
        message = refused(f"convert {spec} -o out", here)
        assert all(part in message for part in (spec, "no route", "--weights FILE"))

    torch.save(torchvision.models.squeezenet1_1(num_classes=3).state_dict(), "own.pth")
    printed = run("inspect 'torchvision:SqueezeNet1_1(num_classes=3)' -w own.pth").stdout
    assert "224x224x3" in printed


def test_timm_knows_its_size(here):
    assert "160x160x3" in run("inspect timm:test_resnet").stdout


@pytest.mark.download
def test_a_new_head_on_pretrained_weights_is_refused(here):
    line = "convert 'timm:resnet18.a1_in1k(num_classes=3)' -o out"
    assert "untrained head" in refused(line, here)


def test_advice_is_in_the_terms_of_the_command_line(here):
    (here / "m.json").write_text(
        '{"class_name": "Sequential", "config": [{"class_name": "Own", "config": {}}]}'
    )
    message = refused("inspect m.json", here)
    assert "net.py:load" in message
    assert "--weights FILE" in message
    assert "'torch.nn:Linear(...)'" in refused("inspect torch.nn:Linear", here)
