"""A port is an ordinary module to PyTorch's own tools."""

import copy
import io
import pickle
import subprocess
import sys

import pytest
import torch
from keras import layers as L
from torch import distributed

import convtwin
from support import keras_custom as custom
from support.keras_parity import assert_close, first, noise, sequential

IMAGES = noise(3, 9, 12, 3)


@pytest.fixture(scope="module", params=[(9, 12, 3), (None, None, 3)], ids=["fixed", "open"])
def model(request):
    return sequential(
        request.param,
        L.Conv2D(4, 3, 2, "same"),
        L.BatchNormalization(trainable=False),
        custom.Residual(4),
        custom.Scale(),
        L.AvgPool2D(3, 2, "same"),
        L.Reshape((-1, 4)),
        L.GlobalAvgPool1D(),
        L.Dense(2),
    )


@pytest.fixture(scope="module")
def port(model):
    return convtwin.to_torch(model)


def saved_and_loaded(port):
    torch.save(port, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)


def exported(port):
    sizes = ({0: torch.export.Dim("batch")},)
    return torch.export.export(port, (first(IMAGES[:2]),), dynamic_shapes=sizes).module()


@pytest.mark.parametrize(
    "through",
    [
        lambda port: pickle.loads(pickle.dumps(port)),
        copy.deepcopy,
        saved_and_loaded,
        exported,
        torch.fx.symbolic_trace,
    ],
    ids=["pickle", "deepcopy", "torch.save", "export", "fx"],
)
def test_port_survives(model, port, through):
    assert_close(through(port)(first(IMAGES)), model(IMAGES))


def test_pickle_opens_without_convtwin(tmp_path):
    model = sequential((9, 12, 3), custom.Residual(3), L.Flatten(), L.Dense(2))
    (tmp_path / "port").write_bytes(pickle.dumps((convtwin.to_torch(model), first(IMAGES))))
    script = (
        "import pickle, sys; sys.modules.update(convtwin=None, keras=None, tensorflow=None)\n"
        "port, x = pickle.load(open('port', 'rb'))\n"
        "sys.stdout.buffer.write(pickle.dumps(pickle.loads(pickle.dumps(port))(x).tolist()))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert_close(pickle.loads(output), model(IMAGES))


def test_distributed_training_reaches_every_trainable_weight(port, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    distributed.init_process_group("gloo", (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        trained = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(port)).train()
        optimizer = torch.optim.SGD(trained.parameters(), 0.1)
        for _ in range(2):  # an unused parameter fails the second step
            optimizer.zero_grad()
            trained(first(noise(16, 9, 12, 3))).square().mean().backward()
            optimizer.step()
    finally:
        distributed.destroy_process_group()
    for before, after in zip(port.parameters(), trained.parameters(), strict=True):
        assert (after.grad is not None) == before.requires_grad
    frozen = next(m for m in trained.modules() if isinstance(m, torch.nn.BatchNorm2d))
    assert frozen.num_batches_tracked == 0
