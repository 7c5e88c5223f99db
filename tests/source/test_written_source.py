"""`write_source`, both ways: what it writes, and that it stands alone."""

import ast
import re
import runpy
import subprocess
import sys
from collections import OrderedDict

import keras
import numpy as np
import pytest
import torch
from keras import layers as L
from keras import ops
from torch import nn
from torchvision import models

import convtwin
from benchmarks.zoo import keras_side, torch_side
from convtwin.backends.codegen.assembly import helpers_of
from convtwin.backends.keras.write import helpers as keras_helpers
from convtwin.backends.torch.write import helpers as torch_helpers
from support import keras_custom as custom
from support.keras_parity import assert_close, first, noise, sequential

IMAGES = noise(2, 16, 16, 3)
NAMES = [
    *(
        'say "hi"',
        "it's",
        'a"""b',
        "line\nbreak",
        "back\\slash",
        "{name}",
        "{0}}",
        "#",
        "\u202eevil",
    ),
    *("class", "None", "forward", "training", "self", "torch", "layers", "x", "i", "1st", "__x__"),
    *("свёртка", "卷积", "🙂", "a-b", "a_b", "a b", '"); raise SystemExit("'),
]


def keras_network():
    """Flat, with blocks that show in names, in repetition alone, and in classes."""
    images = keras.Input(IMAGES.shape[1:], name="images")
    x = L.Conv2D(4, 3, 2, "same", name="stem")(images)
    for stage in (1, 2, 3):
        y = L.Conv2D(stage + 4, 3, padding="same", name=f"stage{stage}_conv")(x)
        y = L.BatchNormalization(scale=False, name=f"stage{stage}_bn")(y)
        y = L.ReLU(name=f"stage{stage}_relu")(y)
        x = x + L.Conv2D(4, 1, name=f"stage{stage}_project")(y)
    for _ in range(3):
        x = L.ELU()(L.GroupNormalization(2)(L.DepthwiseConv2D(3, padding="same")(x)))
    x = custom.Residual(4, name="last")(custom.Residual(4)(x))
    frozen = L.BatchNormalization(name="frozen", trainable=False)
    tokens = custom.Tokens()(frozen(ops.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), "symmetric")))
    tokens = L.MultiHeadAttention(2, 3, name="attention")(tokens, tokens)
    model = keras.Model(images, L.LSTM(3, "softsign", name="head")(tokens), name="my net")
    return keras_side.randomise(model, IMAGES)


def torch_network():
    torch.manual_seed(0)
    return torch_side.randomise(
        nn.Sequential(
            OrderedDict(
                stem=nn.Conv2d(3, 8, 3, 2, 1),
                body=nn.Sequential(*(models.resnet.BasicBlock(8, 8) for _ in range(4))),
                dense=models.densenet._DenseBlock(4, 8, 1, 2, 0),
                up=nn.ConvTranspose2d(16, 3, 2, 2),
                vit=models.VisionTransformer(16, 8, 3, 2, 8, 16, num_classes=3),
            )
        ),
        first(IMAGES),
    )


@pytest.fixture(scope="module")
def in_torch(tmp_path_factory):
    model = keras_network()
    return convtwin.write_source(model, tmp_path_factory.mktemp("torch")), model


@pytest.fixture(scope="module")
def in_keras(tmp_path_factory):
    module = torch_network()
    return convtwin.write_source(module, tmp_path_factory.mktemp("keras"), first(IMAGES)), module


def assert_passes_ruff(path):
    for command in (["check", "--extend-select=I,E501"], ["format", "--diff"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", path]
        done = subprocess.run(ruff, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


def run_alone(path, blocked, call):
    """The written model's output, from a process in which `blocked` cannot be imported."""
    np.save(path.with_name("x.npy"), IMAGES)
    script = (
        "import sys\n"
        "class Blocker:\n"
        "    def find_spec(name, *_):\n"
        f"        if name in {blocked}: raise ModuleNotFoundError(name)\n"
        "sys.meta_path.insert(0, Blocker)\n"
        f"import numpy as np, model; x = np.load('x.npy'); np.save('y.npy', {call})"
    )
    subprocess.run([sys.executable, "-c", script], cwd=path.parent, check=True)
    return np.load(path.with_name("y.npy"))


def test_torch_source_stands_alone(in_torch):
    path, model = in_torch
    call = "model.load()(model.torch.tensor(x).movedim(-1, 1)).detach()"
    assert_close(run_alone(path, ["convtwin", "keras", "tensorflow"], call), model(IMAGES))


def test_keras_source_stands_alone(in_keras):
    path, module = in_keras
    assert_close(run_alone(path, ["convtwin", "torch"], "model.load()(x)"), module(first(IMAGES)))


def test_source_passes_ruff(in_torch, in_keras):
    assert_passes_ruff(in_torch[0])
    assert_passes_ruff(in_keras[0])


@pytest.mark.parametrize("helpers", [torch_helpers, keras_helpers])
def test_helpers_fit_the_line(helpers):
    lines = "\n".join(helpers_of(helpers).values()).splitlines()
    assert [line for line in lines if len(line) > 88] == []


def test_torch_source_keeps_names_and_writes_blocks_once(in_torch):
    source = in_torch[0].read_text()
    port = runpy.run_path(in_torch[0])["load"]()
    assert {"stem", "stage2.conv", "last.steps_0", "attention.query"} <= set(
        dict(port.named_modules())
    )
    assert source.count("nn.GroupNorm(") == source.count("nn.Dropout2d(") == 1
    assert source.count("without_scale(") == 2  # the helper, and its one use


def test_keras_source_keeps_names_and_writes_blocks_once(in_keras):
    source = in_keras[0].read_text()
    names = {layer.name for layer in runpy.run_path(in_keras[0])["build"]().layers}
    assert {"stem", "body_3_conv2", "dense_denselayer4_norm1"} <= names
    assert source.count("_bn2") == source.count("_norm2") == 1
    assert 'for i in range(4):\n        x = basic_block(x, f"body_{i}")' in source


def test_a_ports_state_loads_into_the_written_class(in_torch):
    path, model = in_torch
    blank = runpy.run_path(path)["MyNet"]().eval()
    blank.load_state_dict(convtwin.to_torch(model, verify=False).state_dict())
    assert_close(blank(first(IMAGES)), model(IMAGES))


def test_nested_models_that_are_alike_share_a_class():
    def block():
        return keras.Sequential([L.Conv2D(3, 1), L.BatchNormalization()])

    port = convtwin.to_torch(sequential((4, 4, 3), block(), block()))
    one, other = port.children()
    assert type(one) is type(other)


def test_any_keras_name_gives_valid_source(tmp_path):
    class Gain(L.Layer):
        def build(self, shape):
            self.gain = self.add_weight((2,), name=self.name)

        def call(self, x):
            return self.dense(x) * self.gain

    inputs = {name: keras.Input((2,), name=name) for name in NAMES}
    outputs = {}
    for name, x in inputs.items():
        layer = type(name, (Gain,), {})(name=f"{name}.")
        layer.dense = L.Dense(2)
        layer.dense.build((2,))
        layer.compute_output_shape = lambda shape: shape
        outputs[name] = layer(x)
    model = keras.Model(inputs, outputs, name=NAMES[-1])
    path = convtwin.write_source(model, tmp_path)
    given = {name: noise(2, 2, seed=i) for i, name in enumerate(NAMES)}
    actual = runpy.run_path(path)["load"]()({name: torch.tensor(x) for name, x in given.items()})
    for name, expected in model(given).items():
        assert_close(actual[name], expected)
    assert_passes_ruff(path)


def test_any_torch_name_gives_valid_source(tmp_path):
    def forward(self, x):
        return {name: part(x) * part.gain for name, part in self._modules.items()}

    module = type(NAMES[-1], (nn.Module,), {"forward": forward})()
    for name in sorted(set(NAMES) - {"training"}):
        part = module._modules[name] = type(
            name, (nn.Sequential,), {"forward": lambda s, x: s[1](s[0](x))}
        )(nn.Linear(2, 2), nn.Tanh())
        part.gain = 2.0
    x = torch.tensor(noise(2, 2))
    path = convtwin.write_source(module, tmp_path, x)
    actual = runpy.run_path(path)["load"]()(x.numpy())
    for name, expected in module(x).items():
        assert_close(actual[name], expected)
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(path.read_bytes())))
    assert_passes_ruff(path)


@pytest.mark.parametrize("file", ["model.py", "weights.pt"])
def test_nothing_is_overwritten_unasked(tmp_path, file):
    model = sequential((2,), L.Dense(2))
    (tmp_path / file).write_text("mine")
    with pytest.raises(convtwin.ConvtwinError, match=re.escape(f"{file} exists")):
        convtwin.write_source(model, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(file, "mine")]
    convtwin.write_source(model, tmp_path, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.py", "weights.pt"]


def test_a_failure_leaves_nothing_behind(tmp_path, monkeypatch):
    def full_disk(state, file):
        file.write(b"half")
        raise OSError("No space left on device")

    with pytest.raises(convtwin.UnsupportedError):
        convtwin.write_source(sequential((2,), L.Lambda(ops.sort)), tmp_path / "new")
    monkeypatch.setattr(torch, "save", full_disk)
    with pytest.raises(convtwin.ConvtwinError, match="No space left"):
        convtwin.write_source(sequential((2,), L.Dense(2)), tmp_path / "new" / "deeper")
    assert list(tmp_path.iterdir()) == []
