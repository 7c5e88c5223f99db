"""Faults that something else hides or muddles, and fixes that must work as they are written."""

import keras
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from keras import layers, ops
from torch import nn

import convtwin
from support.torch_models import Net
from support.twin_checks import assert_same_output, causes, functional, noise

SHAPE = (3, 8, 8)
X = noise(2, *SHAPE)
SEQUENCES = noise(2, 6, 4)


def refusal(source, target, example=None):
    with pytest.raises(convtwin.MismatchError) as raised:
        convtwin.transfer(source, target, example)
    return raised.value.report


def pasted(finding, framework):
    """The fix for one side, as a function of x."""
    line = next(x for x in finding.fix.splitlines() if x.startswith(f"Fix in {framework}: x = "))
    code = line.partition("x = ")[2].removesuffix(" on the input")
    names = {"np": np, "torch": torch, "F": F, "layers": layers, "ops": ops}
    return lambda x: eval(code, names | {"x": x})


def test_a_wrong_pool_does_not_mask_the_slope_before_it():
    module = nn.Sequential(nn.Conv2d(3, 4, 1), nn.LeakyReLU(), nn.MaxPool2d(3, 2, 1))
    nn.init.constant_(module[0].bias, 5.0)
    steps = layers.Conv2D(4, 1), layers.LeakyReLU(), layers.MaxPooling2D(3, 2, "same")
    assert causes(refusal(module, functional(SHAPE, *steps), X)) == ["activation", "padding"]


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_norm_that_starts_at_zero_hides_nothing(activation):
    module = nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU(), nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4))
    nn.init.zeros_(module[3].weight)
    second = layers.Conv2D(4, 1, use_bias=activation != "relu")
    first = layers.Conv2D(4, 1, activation=activation)
    model = functional(SHAPE, first, second, layers.BatchNormalization())
    if activation == "relu":
        assert convtwin.transfer(module, model, X).ok
    else:
        assert causes(refusal(module, model, X)) == ["activation"]


def test_a_function_is_named_by_the_layer_before_it():
    module = Net(
        lambda m, x: m.head(m.conv(x).relu()), conv=nn.Conv2d(3, 4, 1), head=nn.Conv2d(4, 2, 1)
    )
    nn.init.zeros_(module.head.weight)
    model = functional(SHAPE, layers.Conv2D(4, 1, activation="elu"), layers.Conv2D(2, 1))
    assert [finding.a for finding in refusal(module, model, X).findings] == ["ReLU after conv"]


def test_a_fault_after_a_dense_layer_of_another_size_is_found():
    steps = nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(72, 5), nn.ReLU(), nn.Linear(5, 2)
    head = layers.Flatten(), layers.Dense(5, "tanh"), layers.Dense(2)
    module, model = nn.Sequential(*steps), functional(SHAPE, layers.Conv2D(2, 3, 1, "same"), *head)
    assert causes(refusal(module, model, X)) == causes(refusal(model, module))
    assert causes(refusal(model, module)) == ["padding", "activation"]


def test_an_infinite_weight_is_one_finding():
    module, model = nn.Conv2d(3, 2, 3), functional(SHAPE, layers.Conv2D(2, 3))
    convtwin.transfer(module, model, X)
    module.weight.data[0, 0, 0, 0] = np.inf
    for report in (convtwin.compare(module, model, X), convtwin.compare(model, module)):
        assert [finding.cause for finding in report.findings] == ["weights-differ"]


@pytest.mark.parametrize(
    ("function", "wrong"),
    [
        (lambda x: (x - torch.arange(3.0).view(3, 1, 1)) / 4, layers.Rescaling(2.0)),
        (lambda x: F.max_pool2d(x, 2), layers.AveragePooling2D(2)),
        (lambda x: x.mean((2, 3)), layers.GlobalMaxPooling2D()),
    ],
)
def test_a_fix_can_be_pasted_into_either_side(function, wrong):
    module, model = Net(lambda m, x: function(x)), functional(SHAPE, wrong)
    (finding,) = convtwin.compare(module, model, X).findings
    assert_same_output(module, functional(SHAPE, pasted(finding, "Keras")), X)
    assert_same_output(Net(lambda m, x: pasted(finding, "PyTorch")(x)), model, X)


@pytest.mark.parametrize(
    ("options", "layer", "cause", "fix"),
    [
        ({"bidirectional": True}, lambda: layers.Bidirectional(layers.GRU(5)), "structure", "h_n"),
        ({"batch_first": False}, lambda: layers.GRU(5), "wrong-axis", "batch_first=True"),
        ({}, lambda: layers.GRU(5, reset_after=False), "gate-order", "reset_after=True"),
    ],
)
def test_a_recurrent_fault_is_one_finding_at_its_layer(options, layer, cause, fix):
    gru = nn.GRU(4, 5, **{"batch_first": True} | options)
    module = Net(lambda m, x: m.gru(x)[0][:, -1], gru=gru)
    model = keras.Sequential([keras.Input((6, 4)), layer()])
    (finding,) = refusal(module, model, SEQUENCES).findings
    assert (finding.cause, finding.a) == (cause, "gru")
    assert fix in finding.fix
    assert causes(refusal(model, module)) == [cause]


def test_inputs_of_one_shape_in_another_order_are_named():
    parts = {"a": nn.Conv2d(3, 2, 1), "b": nn.Conv2d(3, 2, 3, padding=1)}
    first = Net(lambda m, x, y: m.a(x) + m.b(y), **parts)
    second = Net(lambda m, y, x: m.a(x) + m.b(y), **parts)
    report = convtwin.compare(first, second, (X, -X))
    assert {finding.fix for finding in report.findings} == {
        "Fix: give both models their inputs in the same order"
    }
