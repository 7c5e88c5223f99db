"""Whole models: their inputs and outputs, sharing, freezing, dtypes, and what stays untouched."""

import random

import keras
import numpy as np
import pytest
import torch
from keras import layers as L
from keras import ops

import convtwin
from benchmarks.zoo.keras_side import randomise
from support import keras_custom as custom
from support.keras_parity import assert_close, first, kinds, noise, sequential

SHAPE = (7, 10, 3)
IMAGES = noise(3, *SHAPE, seed=1)


def cnn(shape=SHAPE, **options):
    return sequential(
        shape,
        L.Conv2D(4, 3, 2, "same", name="conv", **options),
        L.BatchNormalization(name="norm", **options),
        L.ReLU(**options),
        L.MaxPool2D(2, padding="same", **options),
        L.GlobalAvgPool2D(**options),
        L.Dropout(0.5, name="drop", **options),
        L.Dense(5, name="head", **options),
    )


def wrapped(inner, **call_options):
    x = keras.Input(SHAPE)
    return keras.Model(x, inner(x, **call_options))


def two_inputs(keys=("image", "meta")):
    image, meta = (keras.Input(s, name=n) for s, n in zip((SHAPE, (2,)), keys or "ab", strict=True))
    features = L.Conv2D(4, 3)(image)
    score = L.Dense(3)(L.Concatenate()([L.GlobalAvgPool2D()(features), meta]))
    inputs = dict(zip(keys, (image, meta), strict=True)) if keys else [image, meta]
    return randomise(keras.Model(inputs, {"score": score, "map": features, "more": (meta, score)}))


@pytest.mark.parametrize("keys", [(), ("meta", "image"), ("the image", "class")])
def test_inputs_and_outputs_keep_their_structure(keys):
    model, meta = two_inputs(keys), noise(3, 2)
    port, given = convtwin.to_torch(model), (first(IMAGES), torch.tensor(meta))
    if keys:
        expected = model(dict(zip(keys, (IMAGES, meta), strict=True)))
        actual = port(dict(zip(keys, given, strict=True)))
    else:
        expected, actual = model([IMAGES, meta]), port(*given)
    assert set(actual) == {"score", "map", "more"}
    assert_close(actual["map"].movedim(1, -1), expected["map"])
    assert_close(actual["more"][0], meta)
    assert_close(actual["more"][1], expected["score"])


def test_dict_keys_are_keywords_too():
    model, meta = two_inputs(), noise(3, 2)
    port = convtwin.to_torch(model, {"meta": meta, "image": IMAGES})
    expected = model({"image": IMAGES, "meta": meta})["score"]
    assert_close(port(image=first(IMAGES), meta=torch.tensor(meta))["score"], expected)


def test_call_may_take_its_tensors_one_by_one():
    class Pair(keras.Model):
        def call(self, left, right):
            return left - 2 * right

    model, left, right = Pair(), noise(3, 4), noise(3, 4, seed=1)
    expected = model(left, right)
    port = convtwin.to_torch(model, (left, right))
    assert_close(port(torch.tensor(left), torch.tensor(right)), expected)


def test_subclassed_model_keeps_its_attribute_names():
    model = custom.Classifier()
    model(IMAGES)
    port = convtwin.to_torch(randomise(model, IMAGES), IMAGES.astype("float64"))
    assert isinstance(port.stem, torch.nn.Conv2d)
    assert type(port.blocks_0) is type(port.blocks_2)
    assert_close(port(first(IMAGES))["box"], model(IMAGES)["box"])


def test_nested_model_is_a_submodule_and_a_shared_one_stays_shared():
    tower = cnn()
    tower.name = "tower"
    assert isinstance(convtwin.to_torch(wrapped(tower)).tower.conv, torch.nn.Conv2d)
    left, right = keras.Input(SHAPE), keras.Input(SHAPE)
    model = keras.Model([left, right], tower(left) - tower(right))
    port = convtwin.to_torch(model)
    assert len(list(port.parameters())) == len(model.trainable_weights)
    assert_close(port(first(IMAGES), first(-IMAGES)), model([IMAGES, -IMAGES]))


def test_frames_of_a_clip_share_one_network():
    model = sequential((4, *SHAPE), L.TimeDistributed(cnn()), L.LSTM(3))
    clip = noise(2, 4, *SHAPE)
    assert_close(convtwin.to_torch(model)(torch.tensor(clip).movedim(-1, 2)), model(clip))


def test_channel_axes_keeps_an_input_as_it_is():
    model = cnn()
    port = convtwin.to_torch(model, channel_axes={"x": None})
    assert_close(port(torch.tensor(IMAGES)), model(IMAGES))


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_token_ids_need_no_example(dtype):
    ids = keras.Input((6,), dtype=dtype)
    model = keras.Model(ids, L.Dense(2)(L.Flatten()(L.Embedding(9, 3)(ids))))
    given = np.arange(12).reshape(2, 6).astype(dtype) % 9
    assert_close(convtwin.to_torch(model)(torch.tensor(given)), model(given))


def test_bytes_go_in_as_bytes():
    x = keras.Input(SHAPE, dtype="uint8")
    model = keras.Model(x, cnn()(L.Rescaling(1 / 255)(x)))
    pixels = (IMAGES * 50 + 128).clip(0, 255).astype("uint8")
    assert_close(convtwin.to_torch(model)(first(pixels)), model(pixels))


def test_training_matches_keras_statistics_included():
    model = sequential(SHAPE, L.Conv2D(4, 3), L.BatchNormalization(momentum=0.8, name="norm"))
    port = convtwin.to_torch(model).train()
    assert_close(port(first(IMAGES)).movedim(1, -1), model(IMAGES, training=True))
    assert_close(port.norm.running_mean, model.get_layer("norm").moving_mean)


@pytest.mark.parametrize("how", ["trainable", "training"])
def test_frozen_norm_keeps_its_statistics_in_training(how):
    base = sequential(SHAPE, L.Conv2D(4, 3), L.BatchNormalization())
    base.trainable = how != "trainable"
    model = wrapped(base, **({"training": False} if how == "training" else {}))
    port = convtwin.to_torch(model).train()
    assert [p.requires_grad for p in port.parameters()] == [base.trainable] * 4
    assert_close(port(first(IMAGES)).movedim(1, -1), model(IMAGES, training=True))


@pytest.mark.parametrize(
    ("make", "shared"),
    [
        (lambda: L.Dropout(0.25), ()),
        (lambda: L.SpatialDropout2D(0.25), (2, 3)),
        (lambda: L.Dropout(0.25, noise_shape=(None, 1, 1, 1)), (1, 2, 3)),
        (lambda: custom.DropPath(0.25), (1, 2, 3)),
    ],
)
def test_dropout_keeps_its_rate_and_its_pattern(make, shared):
    port = convtwin.to_torch(sequential(SHAPE, make())).train()
    torch.manual_seed(0)
    y = port(torch.ones(400, 3, 7, 10))
    assert y.unique().tolist() == pytest.approx([0, 4 / 3])
    assert tuple(axis for axis in (1, 2, 3) if not y.diff(dim=axis).any()) == shared


def test_dropout_that_is_forced_on_stays_on():
    port = convtwin.to_torch(sequential((50,), L.Dense(50), custom.MonteCarloDropout(0.5)))
    assert 0.3 < (port(torch.ones(9, 50)) == 0).float().mean() < 0.7


def test_batch_statistics_that_are_forced_on_stay_on():
    model = wrapped(sequential(SHAPE, L.BatchNormalization()), training=True)
    assert_close(convtwin.to_torch(model)(first(IMAGES)).movedim(1, -1), model(IMAGES))


@pytest.mark.parametrize(
    ("policy", "dtype", "tolerance"),
    [
        ("float64", torch.float64, 1e-12),
        ("float16", torch.float16, 1e-2),
        ("bfloat16", torch.bfloat16, 5e-2),
        ("mixed_float16", torch.float32, 1e-2),
        ("mixed_bfloat16", torch.float32, 5e-2),
    ],
)
def test_weights_keep_their_dtype(policy, dtype, tolerance):
    keras.config.set_dtype_policy(policy)
    try:
        model = sequential(
            SHAPE, L.Conv2D(4, 1), custom.Scale(), custom.Residual(4), cnn((7, 10, 4))
        )
        port, expected = convtwin.to_torch(model), model(IMAGES)
    finally:
        keras.config.set_dtype_policy("float32")
    assert {p.dtype for p in port.parameters()} == {dtype}
    given = first(IMAGES).to(getattr(torch, model.inputs[0].dtype))
    assert_close(port(given), expected, tolerance)


def test_fixed_port_rejects_other_sizes_and_a_dynamic_one_takes_them():
    model = cnn()
    with pytest.raises(ValueError, match=r"Expected an input of shape \(None, 3, 7, 10\)"):
        convtwin.to_torch(model)(torch.zeros(1, 3, 8, 10))
    port, twin = convtwin.to_torch(model, dynamic=True), cnn((None, None, 3))
    twin.set_weights(model.get_weights())
    for size in range(3, 12):
        images = noise(2, size, 20 - size, 3)
        assert_close(port(first(images)), twin(images))


def test_open_size_that_no_port_can_follow_is_fixed_by_the_example():
    model = sequential((None, None, 3), L.Resizing(4, 4, "lanczos3"))
    with pytest.raises(convtwin.UnsupportedError, match="at one size"):
        convtwin.to_torch(model)
    port = convtwin.to_torch(model, IMAGES)
    assert_close(port(first(IMAGES)).movedim(1, -1), model(IMAGES))
    with pytest.raises(ValueError, match="Expected an input"):
        port(torch.zeros(1, 3, 8, 8))


def test_plain_cnn_is_stock_modules_in_eval_mode():
    port = convtwin.to_torch(cnn())
    assert kinds(port)[1:] == ["Conv2d", "BatchNorm2d", "ReLU", "MaxPool2d", "Dropout", "Linear"]
    assert not any(module.training for module in port.modules())


def test_source_and_random_state_are_unchanged():
    class Stack(keras.Model):
        def __init__(self):
            super().__init__()
            self.parts = [L.BatchNormalization(), L.Dropout(0.5), custom.DropPath(0.5), cnn()]

        def call(self, x):
            x = self.parts[2](self.layers[3](x))
            return self.layers[1](self.layers[0](x, training=True), training=True)

    inner = Stack()
    model = wrapped(inner)

    def state():
        arrays = [variable.numpy() for variable in model.variables]
        arrays += [np.random.get_state()[1], torch.get_rng_state().numpy()]
        nodes = [len(layer._inbound_nodes) for layer in inner.layers]
        return [a.tobytes() for a in arrays], nodes, random.getstate(), model.get_config()

    before = state()
    convtwin.to_torch(model)
    assert state() == before


def test_reloaded_model_keeps_its_dropout(tmp_path):
    model = cnn()
    model.save(tmp_path / "model.keras")
    port = convtwin.to_torch(keras.saving.load_model(tmp_path / "model.keras"))
    assert port.drop.p == 0.5
    assert_close(port(first(IMAGES)), model(IMAGES))


def test_channels_first_as_the_global_setting():
    keras.config.set_image_data_format("channels_first")
    try:
        steps = [L.Rescaling([1, 2, 3]), L.Conv2D(4, 3), L.UpSampling2D(), L.Flatten(), L.Dense(2)]
        model, images = sequential((3, 7, 10), *steps), first(IMAGES)
        assert_close(convtwin.to_torch(model)(images), model(images.numpy()))
    finally:
        keras.config.set_image_data_format("channels_last")


def test_port_owns_its_weights():
    model = cnn()
    expected = model(IMAGES)
    with torch.no_grad():
        for weight in convtwin.to_torch(model).parameters():
            weight.zero_()
    assert_close(model(IMAGES), expected, 0)


def test_layer_may_return_numbers_beside_its_tensors():
    class Embed(L.Layer):
        def call(self, x):
            return ops.reshape(x, (-1, 70, 3)), x.shape[1]

    class Outer(keras.Model):
        def __init__(self):
            super().__init__()
            self.embed = Embed()

        def call(self, x):
            tokens, height = self.embed(x)
            return ops.sum(tokens, 1) / height

    model = Outer()
    expected = model(IMAGES)
    assert_close(convtwin.to_torch(model, IMAGES)(first(IMAGES)), expected)


def test_last_cell_of_a_free_axis():
    x = keras.Input((None, 3))
    port = convtwin.to_torch(keras.Model(x, keras.ops.take(x, [-1], axis=1)))
    steps = torch.rand(2, 7, 3)
    torch.testing.assert_close(port(steps), steps[:, -1:])
