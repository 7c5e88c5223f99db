"""Each rule is checked by running the real layers of both frameworks on random weights."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

from convtwin import layouts
from convtwin.layouts import LayoutError

ranks = pytest.mark.parametrize("rank", [1, 2, 3])
SPACE, KERNEL = (5, 6, 7), (2, 3, 4)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype="float32")


def randomised(module):
    """The module's state as arrays, after every float in it is drawn anew."""
    generator = torch.Generator().manual_seed(0)
    for name, value in module.eval().state_dict().items():
        if value.is_floating_point():
            value.uniform_(0.5 if name == "running_var" else -1, 1, generator=generator)
    return {name: value.numpy() for name, value in module.state_dict().items()}


def assert_twins(module, layer, weights, shape):
    x = normal(2, *shape)
    layer(np.moveaxis(x, 1, -1))
    layer.set_weights(list(weights))
    actual = np.moveaxis(layer(np.moveaxis(x, 1, -1)).numpy(), -1, 1)
    np.testing.assert_allclose(actual, module(torch.tensor(x)).detach().numpy(), atol=2e-5)


@ranks
@pytest.mark.parametrize("groups", [1, 2])
def test_conv(rank, groups):
    module = getattr(nn, f"Conv{rank}d")(4, 6, KERNEL[:rank], groups=groups)
    weight, bias = randomised(module).values()
    kernel = layouts.conv_to_keras(weight)
    layer = getattr(keras.layers, f"Conv{rank}D")(6, KERNEL[:rank], groups=groups)
    assert_twins(module, layer, [kernel, bias], (4, *SPACE[:rank]))
    np.testing.assert_array_equal(layouts.conv_to_torch(layer.kernel).numpy(), weight)


@pytest.mark.parametrize("rank", [1, 2])
def test_depthwise(rank):
    module = getattr(nn, f"Conv{rank}d")(3, 6, KERNEL[:rank], groups=3)
    weight, bias = randomised(module).values()
    layer = getattr(keras.layers, f"DepthwiseConv{rank}D")(KERNEL[:rank], depth_multiplier=2)
    assert_twins(module, layer, [layouts.depthwise_to_keras(weight, 3), bias], (3, *SPACE[:rank]))
    np.testing.assert_array_equal(layouts.depthwise_to_torch(layer.kernel).numpy(), weight)


@ranks
def test_transposed(rank):
    module = getattr(nn, f"ConvTranspose{rank}d")(3, 3, KERNEL[:rank], stride=2)
    weight, bias = randomised(module).values()
    layer = getattr(keras.layers, f"Conv{rank}DTranspose")(3, KERNEL[:rank], strides=2)
    assert_twins(module, layer, [layouts.transposed_to_keras(weight), bias], (3, *SPACE[:rank]))
    np.testing.assert_array_equal(layouts.transposed_to_torch(layer.kernel).numpy(), weight)


def test_dense():
    module, layer = nn.Linear(4, 4), keras.layers.Dense(4)
    weight, bias = randomised(module).values()
    assert_twins(module, layer, [layouts.dense_to_keras(weight), bias], (4,))
    np.testing.assert_array_equal(layouts.dense_to_torch(layer.kernel).numpy(), weight)


@ranks
def test_dense_after_flatten(rank):
    shape = (3, *KERNEL[:rank])
    module = nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape), 4))
    weight, bias = randomised(module).values()
    kernel = layouts.dense_after_flatten_to_keras(weight, shape)
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(4)])
    assert_twins(module, model, [kernel, bias], shape)
    np.testing.assert_array_equal(layouts.dense_after_flatten_to_torch(kernel, shape), weight)
    np.testing.assert_array_equal(weight[:, layouts.flatten_order(shape)].T, kernel)


@pytest.mark.parametrize(
    ("module", "layer", "fill"),
    [
        (nn.BatchNorm2d(4), lambda: keras.layers.BatchNormalization(epsilon=1e-5), False),
        (
            nn.BatchNorm2d(4, affine=False),
            lambda: keras.layers.BatchNormalization(epsilon=1e-5),
            True,
        ),
        (nn.GroupNorm(2, 4), lambda: keras.layers.GroupNormalization(2, epsilon=1e-5), False),
        (nn.LayerNorm((4, 5, 6)), lambda: keras.layers.LayerNormalization([1, 2, 3], 1e-5), False),
        (
            nn.RMSNorm((4, 5, 6), 1e-5),
            lambda: keras.layers.RMSNormalization([1, 2, 3], 1e-5),
            False,
        ),
    ],
)
def test_norms(module, layer, fill):
    state, layer = randomised(module), layer()
    assert_twins(module, layer, layouts.norm_to_keras(state, fill=fill).values(), (4, 5, 6))
    back = layouts.norm_to_torch({weight.name: weight for weight in layer.weights})
    for name in state.keys() - {"num_batches_tracked"}:
        np.testing.assert_array_equal(back[name].numpy(), state[name])


def test_a_missing_scale_is_filled_and_does_not_shift_the_rest():
    layer = keras.layers.BatchNormalization(epsilon=1e-5, scale=False)
    layer.build((None, 5, 6, 4))
    values = np.abs(normal(3, 4))
    named = {weight.name: value for weight, value in zip(layer.weights, values, strict=True)}
    module = nn.BatchNorm2d(4).eval()
    state = layouts.norm_to_torch(named, fill=True)
    module.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    assert_twins(module, layer, values, (4, 5, 6))


def test_momentum_moves_the_mean_alike():
    module, x = nn.BatchNorm1d(3, momentum=0.2), normal(8, 3)
    layer = keras.layers.BatchNormalization(momentum=layouts.swap_momentum(0.2))
    module(torch.tensor(x))
    layer(x, training=True)
    np.testing.assert_allclose(layer.moving_mean.numpy(), module.running_mean.numpy(), atol=1e-6)


@pytest.mark.parametrize(("slopes", "shared"), [(3, [1, 2]), (1, [1, 2, 3])])
def test_prelu(slopes, shared):
    module, layer = nn.PReLU(slopes), keras.layers.PReLU(shared_axes=shared)
    (slope,) = randomised(module).values()
    assert_twins(module, layer, [layouts.prelu_to_keras(slope, 2)], (3, 5, 6))
    np.testing.assert_array_equal(layouts.prelu_to_torch(layer.alpha).numpy(), slope)


def test_gru_gates():
    module, layer = nn.GRU(3, 4, batch_first=True), keras.layers.GRU(4, return_sequences=True)
    *matrices, input_bias, state_bias = randomised(module).values()
    weights = [*map(layouts.dense_to_keras, matrices), np.stack([input_bias, state_bias])]
    swapped = [layouts.swap_gru_gates(weight, -1) for weight in weights]
    assert_twins(lambda x: module(x.mT)[0].mT, layer, swapped, (3, 5))
    np.testing.assert_array_equal(layouts.swap_gru_gates(layer.cell.bias, 1).numpy(), weights[2])


def test_pixel_shuffle_order():
    x = normal(1, 3, 4, 18)
    actual = tf.nn.depth_to_space(x[..., layouts.pixel_shuffle_order(18, 3)], 3)
    expected = torch.pixel_shuffle(torch.tensor(x).movedim(-1, 1), 3).movedim(1, -1)
    np.testing.assert_array_equal(actual.numpy(), expected.numpy())


@pytest.mark.parametrize("kind", [torch.tensor, tf.constant, tf.Variable, keras.Variable])
@pytest.mark.parametrize(
    ("rule", "shape"),
    [
        (lambda w: layouts.depthwise_to_keras(w, 3), (6, 1, 2, 3)),
        (layouts.depthwise_to_torch, (2, 3, 3, 2)),
        (lambda w: layouts.dense_after_flatten_to_keras(w, (2, 3, 4)), (5, 24)),
        (lambda w: layouts.dense_after_flatten_to_torch(w, (2, 3, 4)), (24, 5)),
        (lambda w: layouts.norm_to_keras({"bias": w}, fill=True)["gamma"], (2, 3, 4)),
        (lambda w: layouts.prelu_to_keras(w, 2), (3,)),
        (lambda w: layouts.swap_gru_gates(w, 1), (2, 6)),
    ],
)
def test_rules_treat_tensors_as_they_treat_arrays(kind, rule, shape):
    np.testing.assert_array_equal(rule(kind(normal(*shape))).numpy(), rule(normal(*shape)))


@pytest.mark.parametrize(
    ("rule", "shape", "expected"),
    [
        (layouts.conv_to_keras, (4, 3), "OIHW"),
        (layouts.transposed_to_torch, (4, 3), "HWOI"),
        (layouts.dense_to_keras, (4, 3, 1), "OI"),
        (lambda w: layouts.depthwise_to_keras(w, 3), (4, 1, 3, 3), "multiplier"),
        (lambda w: layouts.dense_after_flatten_to_keras(w, (2, 3, 4)), (24, 5), "(O, 24)"),
        (lambda w: layouts.dense_after_flatten_to_torch(w, (2, 3, 4)), (5, 24), "(24, O)"),
        (layouts.prelu_to_torch, (5, 6, 3), "shared"),
        (lambda w: layouts.swap_gru_gates(w, 0), (4, 6), "three gates"),
    ],
)
def test_errors_name_the_shape_and_the_expected_layout(rule, shape, expected):
    with pytest.raises(LayoutError) as error:
        rule(np.zeros(shape))
    assert str(shape) in str(error.value)
    assert expected in str(error.value)
