"""The forms that PyTorch models take: their signatures, wrappers, dtypes and training state."""

import copy
import random
from collections import namedtuple

import keras
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import StochasticDepth

import convtwin
from benchmarks.zoo.torch_side import randomise
from support.torch_cases import CASES, MAP, conv
from support.torch_models import Net, noise
from support.torch_parity import Case, assert_close, assert_ports, count_transposes, reloaded

X = noise(3, *MAP)


def last(tensor):
    return tensor.movedim(1, -1).numpy(force=True)


def classifier():
    layers = conv(), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(160, 3)
    return randomise(nn.Sequential(*layers), X)


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.dense = conv(), nn.Linear(5, 4)

    def forward(self, image, extra, gain=2.0):
        features = self.conv(image) * gain
        return {"map": features, "score": features.mean((2, 3)) + self.dense(extra), "none": None}


@pytest.mark.parametrize("by_name", [False, True])
def test_several_inputs_and_a_dict_of_outputs(by_name):
    module, extra = TwoInputs(), noise(3, 5)
    example = {"image": X[:1], "extra": extra[:1], "gain": 3.0}
    port = reloaded(convtwin.to_keras(module, example if by_name else tuple(example.values())))
    given = {"image": last(X), "extra": extra.numpy()}
    actual = port.predict(given if by_name else list(given.values()), verbose=0)
    expected = module(X, extra, 3.0)
    assert set(actual) == {"map", "score"}
    assert_close(actual["map"], last(expected["map"]))
    assert_close(actual["score"], expected["score"].detach())


def test_inputs_without_a_batch():
    inputs = X, torch.tensor(2.0), noise(7, 10)
    port = convtwin.to_keras(Net(lambda _, x, gain, offset: x * gain + offset), inputs)
    actual = port([last(X[:1]), np.array(3, "float32"), inputs[2].numpy()])
    assert_close(actual, last(X[:1] * 3 + inputs[2]))


def test_nested_outputs_keep_their_order():
    pair = namedtuple("Pair", "b a")
    module = Net(lambda m, x: (pair(m.conv(x), x), [x.mean((2, 3))]), conv=conv())
    (features, same), (mean,) = convtwin.to_keras(module, X)(last(X))
    assert_close(features, last(module.conv(X)))
    assert_close(same, last(X))
    assert_close(mean, X.mean((2, 3)))


def test_frames_of_a_clip_are_channels_last():
    module = Net(lambda m, x: m.conv(x.flatten(0, 1)).mean((2, 3)).view(len(x), 2, -1), conv=conv())
    clips = noise(3, 2, *MAP)
    port = convtwin.to_keras(module, clips[:1])
    assert count_transposes(port) == 0
    assert_close(port(clips.movedim(2, -1).numpy()), module(clips).detach())


def test_token_ids_are_an_input():
    module = Net(
        lambda m, ids: m.conv(m.table(ids).transpose(1, 2)).amax(2),
        table=nn.Embedding(9, 4),
        conv=nn.Conv1d(4, 3, 2),
    )
    ids = torch.arange(18).view(3, 6) % 9
    port = reloaded(convtwin.to_keras(module, ids[:1]))
    assert_close(port.predict(ids.numpy(), verbose=0), module(ids).detach())


@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.compile])
@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")  # from within torch.compile
def test_wrappers_are_seen_through(wrap, whole):
    module = classifier()
    port = convtwin.to_keras(wrap(module) if whole else nn.Sequential(wrap(module)), X)
    assert_close(port(last(X)), module(X).detach())


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float16", 4e-3), ("bfloat16", 3e-2), ("float64", 1e-12)]
)
def test_weights_keep_their_dtype(dtype, tolerance):
    module = classifier().to(getattr(torch, dtype))
    x = X.to(getattr(torch, dtype))
    port = reloaded(convtwin.to_keras(module, x[:1]))
    actual = port.predict_on_batch(last(x.double()).astype(dtype))
    assert port.output.dtype == port.layers[1].kernel.dtype == dtype
    assert_close(actual, module(x).double().detach(), tolerance)


def test_a_pool_that_tensorflow_lacks_in_float16():
    module, x = nn.MaxPool3d(2), noise(2, 3, 4, 4, 4).half()
    assert_close(convtwin.to_keras(module, x)(last(x)), last(module(x)))


def test_layers_keep_their_names_and_training_options():
    module = nn.Sequential()
    module.stem, module.norm = conv(), nn.BatchNorm2d(4, eps=0.01, momentum=0.25)
    module.drop, module.skip = nn.Dropout2d(0.3), StochasticDepth(0.4, "row")
    module.stem.requires_grad_(False)
    _, stem, norm, drop, skip = convtwin.to_keras(module, X).layers
    assert [layer.name for layer in (stem, norm, drop, skip)] == ["stem", "norm", "drop", "skip"]
    assert (stem.trainable, norm.trainable) == (False, True)
    assert (norm.epsilon, norm.momentum, drop.rate, skip.rate) == (0.01, 0.75, 0.3, 0.4)
    assert tuple(skip.noise_shape) == (None, 1, 1, 1)


def test_training_mode_uses_the_batch_as_pytorch_does():
    module = classifier()[:3]
    port = convtwin.to_keras(module, X)
    assert_close(port(last(X + 1), training=True), last(module.train()(X + 1)))
    assert_close(port.layers[2].moving_mean, module[1].running_mean)


def test_dropout_that_is_forced_on_stays_on():
    port = convtwin.to_keras(Net(lambda _, x: F.dropout(x, 0.5)), X)
    assert 0.4 < np.mean(port.predict(last(X), verbose=0) == 0) < 0.6


def test_a_shared_layer_is_one_layer():
    port = assert_ports(CASES["shared_layers"])
    assert sum(isinstance(layer, keras.layers.Conv2D) for layer in port.layers) == 1


def test_names_that_keras_gives_its_operations_are_avoided():
    module = Net(lambda m, x: m.add(x + 1) + m.add_1(x + 2), add=conv(), add_1=conv())
    keras.utils.clear_session(free_memory=False)  # operations count from `add` again
    assert_ports(Case(module, MAP))


def test_a_very_deep_residual_network_reloads():
    block = Net(lambda _, x: x.sin().tanh().sin().tanh().sin().tanh().sin() + x)
    module = nn.Sequential(*[block] * 130)
    assert len(reloaded(convtwin.to_keras(module, noise(1, 2))).operations) > 1000


def _masks_its_kernel(m, x):
    m.conv.weight.data *= m.mask
    return m.conv(x)


def _replaces_its_kernel(m, x):
    m.conv.weight.data = m.conv.weight.data.clamp(-0.1, 0.1)
    return m.conv(x)


def _counts_and_caches(m, x):
    m.mask += 1
    m.plain += 1
    m.cache = x
    random.random(), np.random.rand(), torch.rand(1)
    return m.conv(x.mul_(2))


@pytest.mark.parametrize("function", [_masks_its_kernel, _replaces_its_kernel, _counts_and_caches])
def test_source_example_and_random_state_are_unchanged(function):
    module = Net(function, conv=nn.Sequential(conv()), mask=torch.eye(3)).train()
    module.conv, module.plain = module.conv[0], torch.zeros(1)
    before, example = copy.deepcopy(module), X.clone()

    def random_state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    state = random_state()
    port = convtwin.to_keras(module, example)
    assert random_state() == state
    assert torch.equal(example, X)
    assert module.training and not module.plain.any() and vars(module).keys() == vars(before).keys()
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert_close(port(last(X)), last(module(example)))


def test_a_source_in_training_mode_is_read_at_inference():
    module = classifier().train()
    port = convtwin.to_keras(module, torch.zeros(1, *MAP))
    assert module.training
    assert_close(port(last(X)), module.eval()(X).detach())


def test_group_norm_over_a_large_map_raises_no_false_alarm():
    module, x = nn.GroupNorm(1, 4), noise(1, 4, 384, 384) + 20
    assert_close(convtwin.to_keras(module, x)(last(x)), last(module(x)), 1e-3)


def test_a_port_for_one_size_rejects_others():
    port = convtwin.to_keras(conv(stride=2, padding=1), noise(1, 4, 7, 7))
    with pytest.raises(ValueError, match="incompatible"):
        port(np.zeros((1, 8, 8, 4), "float32"))


def test_annotations_need_not_be_importable():
    class Annotated(nn.Module):
        def forward(self, x: Image) -> Image:  # noqa: F821
            return x + 1

    assert convtwin.to_keras(Annotated(), torch.zeros(1, 4)).output_shape == (None, 4)


def test_a_compiled_part_keeps_its_mode():
    module = nn.Sequential(torch.compile(nn.Sequential(nn.Dropout())), nn.Linear(4, 2)).train()
    convtwin.to_keras(module, torch.zeros(1, 4))
    assert all(part.training for part in module.modules())
