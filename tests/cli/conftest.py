import sys

import pytest

from support.command_line import NET, TWIN


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.fixture
def net(here):
    """The module of net.py, with its weights in net.pt and its Keras twin in twin.py."""
    import torch

    (here / "net.py").write_text(NET)
    (here / "twin.py").write_text(TWIN)
    namespace = {}
    exec(NET, namespace)
    torch.manual_seed(0)
    module = namespace["Net"]().eval()
    torch.save(module.state_dict(), "net.pt")
    return module
