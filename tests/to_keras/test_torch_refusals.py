"""What cannot be ported is refused with its place and cause, and users can teach the rest."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convtwin
from convtwin.backends.rewrites import REWRITES
from support.torch_cases import MAP, conv
from support.torch_models import Net, noise
from support.torch_parity import Case, assert_ports

X = noise(2, *MAP)


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.fft.fft(x).real


class Growth(nn.Module):
    def forward(self, x):
        return torch.cumprod(x[:, :2], 1)


def refusal(module, example=X, **options):
    with pytest.raises(convtwin.ConvtwinError) as caught:
        convtwin.to_keras(module, example, **options)
    return str(caught.value)


def test_every_unsupported_step_is_listed_with_its_module_and_line():
    message = refusal(nn.Sequential(conv(), nn.Sequential(Spectrum()), Growth()))
    for path, kind, function in (("1.0", Spectrum, "fft"), ("2", Growth, "cumprod")):
        line = kind.forward.__code__.co_firstlineno + 1
        assert f"{function} is not supported" in message
        assert f"in {path} ({kind.__name__}, test_torch_refusals.py:{line})" in message
    assert "convtwin.register" in message


def _remembers(m, x):
    m.total += x.mean()
    return x + m.total


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda m, x: x if x.sum() > -1e9 else -x, "control flow on input values"),
        (lambda m, x: x / x.max().item(), "control flow on input values"),
        (lambda m, x: torch.from_numpy(x.numpy() * 2), "into Python"),
        (lambda m, x: x[x > 0], "size depends on the input's values"),
        (lambda m, x: x + torch.randn_like(x), "draws random numbers"),
        (lambda m, x: torch.stack([sample.tanh() for sample in x]), "different paths"),
        (lambda m, x: x.view(2, 280), "batch size of 2"),
        (lambda m, x: x + random.random(), "changed between runs"),
        (lambda m, x: x * torch.tensor([3.0, 1, 7])[: len(x), None, None, None], "changed between"),
        (_remembers, "module's own state"),
    ],
)
def test_refusal_names_its_cause(function, cause):
    module = Net(function, total=torch.zeros(()))
    assert cause in refusal(module)
    assert module.total == 0


def test_a_step_that_no_output_needs_is_no_obstacle():
    assert_ports(Case(lambda x: (torch.fft.fft(x), x.tanh())[1], MAP))


def test_a_model_for_one_size_cannot_be_dynamic():
    assert "one input size" in refusal(nn.Sequential(nn.Flatten(), nn.Linear(280, 2)), dynamic=True)


def test_an_example_that_does_not_fit_names_the_layer():
    assert "0 (Conv2d" in refusal(nn.Sequential(conv(3)))


def test_packed_sequences_are_refused():
    pack = nn.utils.rnn.pack_padded_sequence
    module = Net(lambda m, x: m.rnn(pack(x, [3] * len(x), True))[1][0], rnn=nn.GRU(4, 2))
    assert "packed sequences" in refusal(module, noise(2, 3, 4))


@pytest.fixture
def registry():
    before = dict(REWRITES)
    yield
    REWRITES.clear()
    REWRITES.update(before)


@pytest.mark.usefixtures("registry")
class TestRegister:
    def test_a_module(self):
        @convtwin.register(Growth)
        def _(module, x):
            return torch.cat([x[:, :1], x[:, :1] * x[:, 1:2]], 1)

        assert_ports(Case(nn.Sequential(conv(), Growth(), conv(2)), MAP))

    def test_a_function(self):
        convtwin.register(torch.asinh)(lambda x: torch.log(x + torch.sqrt(x * x + 1)))
        assert_ports(Case(lambda x: F.relu(torch.asinh(x)), MAP))

    def test_a_wrong_rewrite_is_caught(self):
        convtwin.register(Growth)(lambda module, x: x[:, :2].cumsum(1))
        assert "1 (Growth" in refusal(nn.Sequential(conv(), Growth()))

    def test_a_rewrite_with_another_shape_is_caught(self):
        convtwin.register(Growth)(lambda module, x: x)
        assert "other shapes" in refusal(nn.Sequential(Growth()))

    def test_two_rivals_are_a_mistake(self):
        convtwin.register(Growth)(torch.tanh)
        with pytest.raises(convtwin.ConvtwinError, match="already registered"):
            convtwin.register(Growth)(torch.sin)
