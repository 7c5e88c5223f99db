"""Models on a GPU, and the settings that trade precision for speed."""

import copy

import keras
import numpy as np
import pytest
import torch
from torch import nn

import convtwin
from support.torch_models import Net
from support.twin_checks import assert_same_output, last, noise, output, randomised

on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
X = noise(4, 32, 16, 18)


def wide():
    """Wide enough for the tensor cores, which alone use TF32."""
    steps = nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3, 2)
    return randomised(nn.Sequential(*steps, nn.Flatten(), nn.Linear(64 * 6 * 7, 32)), X)


@pytest.fixture(autouse=True)
def reduced_precision():
    torch.set_float32_matmul_precision("medium")
    yield
    left = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    assert left == ("medium", True)


def test_a_module_is_read_at_full_precision():
    seen = set()

    def forward(_, x):
        seen.add(torch.get_float32_matmul_precision())
        seen.add(torch.backends.mkldnn.matmul.fp32_precision)
        return x + 1

    convtwin.to_keras(Net(forward), X)
    assert seen == {"highest", "ieee"}


def test_tensorflow_runs_without_tf32_and_gets_it_back(monkeypatch):
    settings = pytest.importorskip("tensorflow").config.experimental
    seen, call = [], keras.layers.Conv2D.call

    def watched(self, x):
        seen.append(settings.tensor_float_32_execution_enabled())
        return call(self, x)

    module = wide()
    monkeypatch.setattr(keras.layers.Conv2D, "call", watched)
    model = convtwin.to_keras(module, X)
    assert convtwin.compare(module, model, X, training=True).ok
    assert set(seen) == {False}
    assert settings.tensor_float_32_execution_enabled()


@on_cuda
def test_a_module_on_cuda_ports_and_stays_there():
    module = wide()
    on_gpu, state = copy.deepcopy(module).cuda(), torch.cuda.get_rng_state()
    with torch.autocast("cuda"):
        model = convtwin.to_keras(on_gpu, torch.tensor(X).cuda())
    assert convtwin.compare(on_gpu, model, X).ok
    assert all(tensor.is_cuda for tensor in on_gpu.state_dict().values())
    assert torch.equal(state, torch.cuda.get_rng_state())
    torch.set_float32_matmul_precision("highest")
    assert_same_output(module, model, X)
    torch.set_float32_matmul_precision("medium")


@on_cuda
def test_a_fault_is_named_on_cuda():
    module = wide().cuda()
    model = convtwin.to_keras(module, X)
    module[1].eps = 1e-3
    assert [str(f.cause) for f in convtwin.compare(module, model, X).findings] == ["norm-epsilon"]


@on_cuda
def test_weights_move_into_a_module_on_cuda(tmp_path):
    module = wide()
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    model = convtwin.to_keras(module, X)
    for fill in (
        lambda target: convtwin.transfer(model, target, last(X)),
        lambda target: convtwin.load(tmp_path / "weights.pt", into=target),
    ):
        target = randomised(wide(), X, seed=1).cuda()
        fill(target)
        for found, expected in zip(target.parameters(), module.parameters(), strict=True):
            assert found.is_cuda
            assert torch.equal(found.cpu(), expected)


@on_cuda
def test_tensors_that_are_no_parameters_show_the_device():
    kernel = torch.tensor(noise(64, 32, 3, 3)).cuda()
    module = Net(lambda m, x: nn.functional.conv2d(x, m.kernel))
    module.kernel = kernel
    expected = convtwin.reference.correlate(X, kernel.cpu().numpy(), engine="matmul")
    found = output(convtwin.to_keras(module, X), X)
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max())
    convtwin.testing.assert_matches_reference(
        lambda x: nn.functional.conv2d(x, kernel), torch.tensor(X).cuda()
    )


@on_cuda
def test_a_model_may_set_cudnn_flags_itself():
    def forward(m, x):
        with torch.backends.cudnn.flags(enabled=False):
            return m.inner(x)

    module = Net(forward, inner=wide()).cuda()
    assert convtwin.compare(module, convtwin.to_keras(module, X), X).ok


@on_cuda
def test_cuda_as_the_default_device():
    module = nn.Sequential(nn.ChannelShuffle(4), wide()).cuda()
    with torch.device("cuda"):
        port = convtwin.to_torch(convtwin.to_keras(module, X))
    assert len({tensor.device for tensor in port.state_dict().values()}) == 1
    assert convtwin.compare(module, convtwin.to_keras(port.cuda(), X), X).ok
