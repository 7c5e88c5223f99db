"""Elementwise functions and the operations that only move or reduce cells."""

from functools import partial

import keras
import numpy as np
import pytest
import torch
from agreement import assert_agrees, in_keras, in_torch, normal
from torch.nn import functional

from convtwin.backends.reference.evaluate import evaluate
from convtwin.layouts.errors import ConvtwinError
from convtwin.layouts.graph import ops

PARAMETERS = {
    "leaky_relu": (0.3,),
    "elu": (0.7,),
    "celu": (0.7,),
    "clip": (None, 0.5),
    "threshold": (0.5, -2.0),
    "hard_shrink": (0.75,),
    "soft_shrink": (0.75,),
}
BINARY = """
    add subtract multiply divide power maximum minimum floor_divide mod prelu
    equal not_equal less less_equal greater greater_equal logical_and logical_or
"""
TORCH_SPELLINGS = {
    "identity": torch.clone,
    "stop_gradient": torch.detach,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "hard_sigmoid": lambda x: functional.relu6(x + 3) / 6,
    "hard_sigmoid_keras2": lambda x: functional.relu6(1.2 * x + 3) / 6,
    "power": torch.pow,
    "mod": torch.remainder,
    "equal": torch.eq,
    "prelu": lambda x, slope: functional.prelu(x, slope.ravel()),
}
KERAS_SPELLINGS = {
    "gelu": keras.activations.gelu,
    "gelu_tanh": partial(keras.activations.gelu, approximate=True),
}
KERAS_ACTIVATIONS = [name for name in ops.FUNCTIONS if hasattr(keras.activations, name)]
GRID = np.arange(-8, 8, 0.25).reshape(16, 4)


def torch_function(name):
    spellings = [(functional, name), (functional, name.replace("_", "")), (torch, name)]
    return TORCH_SPELLINGS.get(name) or next(getattr(*s) for s in spellings if hasattr(*s))


@pytest.mark.parametrize("name", ops.FUNCTIONS)
def test_every_function_against_torch(name):
    parameters, other = PARAMETERS.get(name, ()), np.array([[-2.0, 0.25, 1.5, 3.0]])
    operands = [GRID, other] if name in BINARY.split() else [GRID]
    if name == "where":
        operands = [GRID > 1, GRID, other]
    expected = in_torch(lambda *x: torch_function(name)(*x, *parameters), *operands)
    (y,) = evaluate(ops.Elementwise(name, parameters), operands, GRID.shape)
    np.testing.assert_allclose(y, expected, rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", [*KERAS_ACTIVATIONS, "gelu_tanh"])
def test_activations_against_keras(name):
    parameters = PARAMETERS.get(name, ())
    function = KERAS_SPELLINGS.get(name) or getattr(keras.activations, name)
    (y,) = evaluate(ops.Elementwise(name, parameters), [GRID], GRID.shape)
    assert_agrees(y, in_keras(lambda x: function(x, *parameters), GRID))


@pytest.mark.parametrize(
    ("op", "function"),
    [
        (ops.Along("softmax", 1), lambda x: x.softmax(1)),
        (ops.Along("log_softmax", 0), lambda x: x.log_softmax(0)),
        (ops.Along("cumsum", 2), lambda x: x.cumsum(2)),
        (ops.Reduce("mean", (0, 2), True), lambda x: x.mean((0, 2), True)),
        (ops.Reduce("sum", (0, 1, 2)), torch.sum),
        (ops.Reduce("max", (1, 2)), lambda x: x.amax((1, 2))),
        (ops.Reduce("min", (1,)), lambda x: x.amin(1)),
        (ops.Reduce("prod", (1,)), lambda x: x.prod(1)),
        (ops.Reduce("var", (1, 2)), lambda x: x.var((1, 2), correction=0)),
        (ops.Reduce("logsumexp", (1, 2)), lambda x: x.logsumexp((1, 2))),
        (ops.Reduce("argmax", (1,), True), lambda x: x.argmax(1, True)),
        (ops.Reduce("argmin", (2,)), lambda x: x.argmin(2)),
        (
            ops.Pad(((0, 0), (0, 1), (2, 0)), value=7),
            lambda x: functional.pad(x, (2, 0, 0, 1), value=7),
        ),
        (
            ops.Pad(((0, 0), (0, 0), (2, 1)), "reflect"),
            lambda x: functional.pad(x, (2, 1), "reflect"),
        ),
        (
            ops.Pad(((0, 0), (0, 0), (2, 1)), "edge"),
            lambda x: functional.pad(x, (2, 1), "replicate"),
        ),
        (
            ops.Pad(((0, 0), (0, 0), (2, 1)), "wrap"),
            lambda x: functional.pad(x, (2, 1), "circular"),
        ),
        (
            ops.Slice(((None, None, -1), (1, None, 1), (0, -1, 2))),
            lambda x: x.flip(0)[:, 1:, :-1:2],
        ),
        (ops.Roll((1, -1), (1, 2)), lambda x: x.roll((1, -1), (1, 2))),
        (ops.Transpose((2, 0, 1)), lambda x: x.permute(2, 0, 1)),
        (ops.Reshape(), lambda x: x.reshape(6, 4)),
        (ops.Dropout(0.5), torch.clone),
        (ops.Cast("int32"), torch.Tensor.int),
        (ops.Cast("bool"), torch.Tensor.bool),
        (ops.Cast("float16"), lambda x: x.half().double()),
        (ops.Cast("bfloat16"), lambda x: x.bfloat16().double()),
    ],
)
def test_operations_on_one_input(op, function):
    x = normal(2, 3, 4)
    expected = in_torch(function, x)
    (y,) = evaluate(op, [x.astype("float32")], expected.shape)
    np.testing.assert_allclose(y, expected, rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("op", "inputs", "function"),
    [
        (ops.Einsum(("bij", "bjk"), "bik"), [normal(2, 3, 4), normal(1, 4, 5)], torch.matmul),
        (
            ops.Einsum(("ij", "kj"), "ik"),
            [normal(3, 4), normal(2, 1)],
            partial(torch.einsum, "ij,kj"),
        ),
        (ops.Take(1), [normal(2, 3), np.array([[2, -1], [0, 1]])], lambda x, i: x[:, i]),
        (ops.Concat(1), [normal(2, 3), normal(2, 1)], lambda *x: torch.cat(x, 1)),
        (ops.Expand(), [normal(2, 1)], lambda x: x.expand(2, 3)),
        (ops.Elementwise("floor_divide"), [np.int32([-7, 7]), np.int32(2)], torch.floor_divide),
        (ops.Elementwise("relu"), [np.int32([-7, 7])], torch.relu),
        (ops.Elementwise("sqrt"), [np.uint8([2, 200])], lambda x: x.double().sqrt()),
        (ops.PixelShuffle(2), [np.arange(8).reshape(1, 4, 2, 1)], torch.nn.PixelShuffle(2)),
        (
            ops.Conv((2,), (1,), ((1, 1),), channels_last=True),
            [normal(2, 6, 3), normal(4, 3, 3), normal(4)],
            lambda x, *weights: functional.conv1d(x.mT, *weights, 2, 1).mT,
        ),
    ],
)
def test_operations_on_several_inputs_or_on_integers(op, inputs, function):
    expected = in_torch(function, *inputs)
    (y,) = evaluate(op, inputs, expected.shape)
    np.testing.assert_allclose(y, expected, rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("op", "message"), [(ops.Opaque("fft"), "fft"), (ops.Dropout(0.5, forced=True), "random")]
)
def test_what_has_no_one_result_is_refused(op, message):
    with pytest.raises(ConvtwinError, match=message):
        evaluate(op, [GRID], GRID.shape)
