"""What `transfer` corrects, refuses and leaves."""

import ast
import random

import keras
import numpy as np
import pytest
import torch
from keras import layers
from torch import nn

import convtwin
from support.torch_models import Net
from support.twin_checks import (
    assert_same_output,
    causes,
    functional,
    last,
    noise,
    randomised,
    same_bits,
    weights_of,
)

SHAPE = (3, 8, 9)
X = noise(4, *SHAPE)


def classifier(classes=5):
    steps = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(168, classes)
    return randomised(nn.Sequential(*steps), X)


def keras_classifier(classes=5, activation="relu", **options):
    steps = (
        layers.Conv2D(4, 3, **options),
        layers.BatchNormalization(),
        layers.Activation(activation),
    )
    return functional(SHAPE, *steps, layers.Flatten(), layers.Dense(classes, name="head"))


def test_exact_corrections_are_made_and_noted():
    source, target = classifier(), keras_classifier(use_bias=False)
    source[1].running_var[0] = 1e-4  # less than the target's epsilon
    notes = " ".join(convtwin.transfer(source, target, X).notes)
    assert_same_output(source, target, X)
    assert all(word in notes for word in ("flatten", "epsilon", "absorbed"))
    assert target.layers[2].moving_variance.numpy().min() >= 0


def test_a_refused_transfer_changes_nothing():
    source, target = classifier().train(), keras_classifier(activation="tanh")
    before = weights_of(source), weights_of(target), torch.get_rng_state(), random.getstate()
    with pytest.raises(convtwin.MismatchError, match="activation") as raised:
        convtwin.transfer(source, target, X)
    assert causes(raised.value.report) == ["activation"]
    assert same_bits(before[0], weights_of(source))
    assert same_bits(before[1], weights_of(target))
    assert torch.equal(before[2], torch.get_rng_state())
    assert before[3] == random.getstate()
    assert all(module.training for module in source.modules())


def test_a_new_head_needs_partial_and_is_listed():
    source, target = classifier(), keras_classifier(classes=2)
    head = target.get_layer("head").get_weights()
    with pytest.raises(convtwin.MismatchError) as raised:
        convtwin.transfer(source, target, X)
    assert causes(raised.value.report) == ["structure"]

    report = convtwin.transfer(source, target, X, partial=True)
    assert report.left == (["4.weight", "4.bias"], ["head/kernel", "head/bias"])
    assert same_bits(head, target.get_layer("head").get_weights())
    assert_same_output(source[:3], keras.Model(target.input, target.layers[3].output), X)


def test_partial_still_refuses_a_fault_in_the_backbone():
    target = keras_classifier(classes=2, padding="same")
    with pytest.raises(convtwin.MismatchError, match="padding"):
        convtwin.transfer(classifier(), target, X, partial=True)


def test_an_ambiguous_pairing_gives_pairs_to_paste():
    source = Net(
        lambda m, x: m.p(x).relu() + m.q(x).relu(), p=nn.Conv2d(3, 4, 1), q=nn.Conv2d(3, 4, 1)
    )
    u, v = (layers.Conv2D(4, 1, activation="relu", name=name) for name in "uv")
    target = functional(SHAPE, lambda x: u(x) + v(x))
    with pytest.raises(convtwin.AmbiguousPairingError) as raised:
        convtwin.transfer(randomised(source, X), target, X)
    assert ast.literal_eval(str(raised.value).split("pairs=")[1]) == {"p": "u", "q": "v"}

    convtwin.transfer(source, target, X, pairs={"p": "v"})
    assert_same_output(source, target, X)
    np.testing.assert_array_equal(v.bias, source.p.bias.detach().numpy())
    with pytest.raises(convtwin.ConvtwinError, match="no weighted layer"):
        convtwin.transfer(source, target, X, pairs={"p": "w"})


def test_weights_that_inference_does_not_use_are_listed():
    source = Net(lambda m, x: m.body(x), body=classifier(), aux=nn.Linear(2, 2))
    report = convtwin.transfer(source, keras_classifier(), X)
    assert report.left == (["aux.weight", "aux.bias"], [])


def test_renamed_modules_within_pytorch():
    source = classifier()
    parts = {"z": nn.Linear(168, 5), "y": nn.BatchNorm2d(4), "x": nn.Conv2d(3, 4, 3)}
    target = Net(lambda m, x: m.z(m.y(m.x(x)).relu().view(len(x), -1)), **parts)
    convtwin.transfer(nn.DataParallel(source), target, X)
    assert torch.equal(target.z.weight, source[4].weight)
    assert_same_output(source, target, X)


def test_a_subclassed_target_is_built():
    class Twin(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.conv = layers.Dense(5), layers.Conv2D(4, 3)
            self.norm = layers.BatchNormalization()

        def call(self, x):
            x = keras.ops.relu(self.norm(self.conv(x)))
            return self.dense(keras.ops.reshape(x, (-1, 168)))

    source, target = classifier(), Twin()
    convtwin.transfer(source, target, X)
    assert_same_output(source, target, X)


def test_several_inputs_and_named_outputs():
    def forward(m, image, extra):
        features = torch.cat([m.conv(image).mean((2, 3)), extra], 1)
        return {"score": m.score(features), "box": m.box(features)}

    source = Net(forward, conv=nn.Conv2d(3, 4, 3), score=nn.Linear(6, 2), box=nn.Linear(6, 2))
    image, extra = keras.Input((8, 9, 3)), keras.Input((2,))
    features = layers.concatenate(
        [layers.GlobalAveragePooling2D()(layers.Conv2D(4, 3)(image)), extra]
    )
    target = keras.Model(
        [image, extra], {key: layers.Dense(2)(features) for key in ("box", "score")}
    )
    convtwin.transfer(source, target, (X, noise(4, 2)))
    expected = source(torch.from_numpy(X), torch.from_numpy(noise(4, 2)))
    for key, actual in target([last(X), noise(4, 2)]).items():
        np.testing.assert_allclose(actual, expected[key].detach().numpy(), atol=1e-5)


def test_an_example_in_the_wrong_layout_is_explained():
    with pytest.raises(convtwin.ExampleError, match=r"\(4, 8, 9, 3\)"):
        convtwin.transfer(classifier(), keras_classifier(), last(X))


def test_a_refused_module_gets_its_weights_back():
    target = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), *classifier()[3:])
    before = weights_of(target)
    with pytest.raises(convtwin.MismatchError, match="activation"):
        convtwin.transfer(classifier(), target, X)
    assert same_bits(before, weights_of(target))


def test_transfer_reports_the_errors_that_compare_then_finds():
    source, target = classifier(), keras_classifier(use_bias=False)
    assert convtwin.transfer(source, target, X).layers == convtwin.compare(source, target, X).layers


def with_head(*steps):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), *steps)


@pytest.mark.parametrize("activation", [nn.Tanh(), nn.ReLU6(), nn.Identity()])
def test_partial_refuses_another_activation_before_the_new_head(activation):
    target = with_head(activation, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(4, 2))
    with pytest.raises(convtwin.MismatchError) as raised:
        convtwin.transfer(classifier(), target, X, partial=True)
    assert causes(raised.value.report) == ["activation"]


@pytest.mark.parametrize(
    "head",
    [
        [],
        [nn.ReLU()],
        [nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(4, 2)],
        [nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(4, 1, 1), nn.Sigmoid()],
        [nn.ReLU(), Net(lambda m, x: x.clamp(min=0.1).pow(3).mean((2, 3))), nn.Linear(4, 2)],
    ],
)
def test_partial_leaves_the_form_of_the_new_head_free(head):
    source, target = classifier(), with_head(*head)
    convtwin.transfer(source, target, X, partial=True)
    assert_same_output(source[:2], target[:2], X)


def test_partial_refuses_a_backbone_that_does_not_do_what_was_read():
    class Odd(nn.Module):
        def forward(self, x):
            return x.tanh()

    convtwin.register(Odd)(lambda module, x: x.relu())
    target = with_head(Odd(), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 2, 1))
    with pytest.raises(convtwin.MismatchError, match="do not show"):
        convtwin.transfer(
            with_head(nn.ReLU(), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 3, 1)), target, X, partial=True
        )
