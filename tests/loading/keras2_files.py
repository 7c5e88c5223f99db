"""Run as a script: save models with Keras 2, each with an input and the outputs that it gave."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers as L
from tf_keras.src.engine.base_layer import TensorFlowOpLayer

rng = np.random.default_rng(0)


def convolutions():
    return keras.Sequential(
        [
            L.Conv2D(4, 3, activation="hard_sigmoid", input_shape=(9, 8, 3), name="stem/conv"),
            L.DepthwiseConv2D(2, depth_multiplier=2, kernel_regularizer="l2"),
            L.RandomFlip(),
            L.RandomCrop(4, 5),
            L.BatchNormalization(),
            L.LeakyReLU(0.07),
            L.SeparableConv2D(4, 2, activation=L.ELU(0.5)),
            L.SpatialDropout2D(0.2),
            L.Conv2DTranspose(3, 3, 2, "same", activation=tf.nn.swish),
            L.ThresholdedReLU(0.05),
            L.UpSampling2D(interpolation="bilinear"),
            L.Normalization(),
            L.LayerNormalization(),
            L.PReLU(shared_axes=[1, 2]),
            L.Flatten(),
            L.Dense(3, kernel_constraint="max_norm"),
        ]
    )


def sequences():
    frame = keras.Sequential([L.Conv2D(2, 2), L.BatchNormalization(), L.Flatten()])
    x = keras.Input((3, 4, 4, 1))
    y = L.TimeDistributed(frame)(x)
    old = {"recurrent_activation": "hard_sigmoid", "return_sequences": True}
    y = L.Bidirectional(L.LSTM(3, **old))(y)
    y, state = L.GRU(4, reset_after=False, return_state=True, **old)(y)
    y = L.MultiHeadAttention(2, 2)(y, y)
    return keras.Model(x, L.SimpleRNN(4)(y, initial_state=state))


def arithmetic():
    x = keras.Input((6, 4, 3))
    y = L.Conv2D(4, 1, name="add")((x / 127.5 - [0.1, 0.2, 0.3]) * 100)
    y = y * tf.nn.relu6(y + 3) / 6
    a, b = tf.split(1 - y, [1, -1], axis=-1)
    y = tf.concat(
        [L.Conv2D(3, 1)(tf.nn.gelu(a)), L.Conv2D(3, 1)(b[:, :, :, ::-1][:, :, :, :1])], -1
    )
    y = tf.pad(y[:, 1:, ::2], [[0, 0], [1, 0], [0, 1], [0, 0]], "REFLECT")
    y = tf.image.resize(tf.nn.leaky_relu(y), tf.shape(y)[1:3] * 2)
    y = tf.gather(y, [3, 0, 1], axis=3) / tf.norm(y, axis=-1, keepdims=True)
    y = tf.clip_by_value(y - tf.reduce_mean(y, [1, 2], keepdims=True), -0.5, 1)
    mean, variance = tf.nn.moments(tf.image.flip_left_right(y)[:, :, :2], [1, 2], keepdims=True)
    grey = tf.image.grayscale_to_rgb(tf.image.rgb_to_grayscale(tf.image.flip_up_down(y)))
    y = (y - mean) * grey + variance
    flat = tf.reshape(tf.transpose(y, [0, 3, 1, 2]), [tf.shape(y)[0], -1])
    return keras.Model(x, [tf.math.l2_normalize(flat, 1), y[:, 0, :, None] ** 2])


def nested():
    x = keras.Input((5, 5, 2))
    twice = L.Conv2D(2, 1)
    y = L.BatchNormalization()(twice(twice(x)))
    inner = keras.Model(x, L.BatchNormalization()(L.Conv2D(2, 1)(y)))
    twice.trainable = False
    head = keras.Sequential([L.GlobalAveragePooling2D(), L.Dense(2)])
    left, right = keras.Input((5, 5, 2), name="left"), keras.Input((5, 5, 2), name="right")
    a, b = head(inner(left, training=False)), head(inner(right))
    return keras.Model([left, right], [L.Subtract()([a, b]), L.Dense(2)(a)])


def batch_statistics():
    x = keras.Input((4, 4, 2))
    y = L.BatchNormalization()(x, training=True)
    model = keras.Model(x, y)
    model.add_loss(tf.reduce_mean(y))
    return model


def graph_nodes():
    def node(op, inputs, constants=(), **attributes):
        count = len(inputs) + len(constants)
        definition = {"name": op, "op": op, "input": [f"x{i}" for i in range(count)]}
        definition["attr"] = {"T": {"type": "DT_FLOAT"}, **attributes}
        return TensorFlowOpLayer(definition, op, dict(constants))(inputs)

    x = keras.Input((4, 4, 3))
    y = node("Sub", [L.Conv2D(3, 1)(x[..., ::-1])], [(0, np.float32([1, 2, 3]))])
    y = node("AddV2", [node("Relu6", [y]), x])
    y = node("ConcatV2", [y, x], [(2, np.int32(-1))], N={"i": "2"})
    bounds = [(1, np.int32([0, 1])), (2, np.int32([0, 0])), (3, np.int32([1, 2]))]
    masks = {"ellipsis_mask": {"i": "1"}, "end_mask": {"i": "2"}}
    y = node("StridedSlice", [y], bounds, Index={"type": "DT_INT32"}, **masks)
    return keras.Model(x, node("Mean", [y], [(1, np.int32([1, 2]))], keep_dims={"b": True}))


def bytecode():
    return keras.Sequential([L.Dense(2, input_shape=(3,)), L.Lambda(lambda x: tf.square(x) + 1)])


def save(build, folder):
    model, stem = build(), folder / build.__name__
    model.set_weights(
        [
            rng.uniform(0.5, 1.5, w.shape) if "variance" in w.name else rng.normal(0, 0.7, w.shape)
            for w in model.weights
        ]
    )
    for layer in model.layers:
        if isinstance(layer, L.Normalization):
            layer.finalize_state()
    model.save(f"{stem}.h5")
    if build is not graph_nodes:  # These are older than that format.
        model.save(f"{stem}.keras")
        Path(f"{stem}.json").write_text(model.to_json())
    model.save_weights(f"{stem}.listed.h5")
    model.save_weights(f"{stem}.weights.h5")
    inputs = [rng.normal(size=(2, *x.shape[1:])).astype("float32") for x in model.inputs]
    np.savez(f"{stem}.inputs.npz", *inputs)
    np.savez(f"{stem}.outputs.npz", *tf.nest.flatten(model(inputs, training=False)))


if __name__ == "__main__":
    for build in (
        convolutions,
        sequences,
        arithmetic,
        nested,
        batch_statistics,
        graph_nodes,
        bytecode,
    ):
        save(build, Path(sys.argv[1]))
