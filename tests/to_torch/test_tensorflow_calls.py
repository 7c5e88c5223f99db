"""Custom layers that call `tf.*` directly."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import convtwin
from support.twin_checks import assert_same_output, functional, noise


class Custom(keras.layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def build(self, shape):
        self.kernel = self.add_weight((3, 3, shape[-1], 2), "random_normal", name="kernel")

    def call(self, x):
        return self.function(x, self.kernel) + tf.reduce_sum(self.kernel)


def attend(x, kernel):
    batch, height, width = tf.shape(x)[0], tf.shape(x)[1], x.shape[2]
    tokens = tf.reshape(x, [batch, height * width, -1])
    scores = tf.matmul(tokens, tokens, transpose_b=True) / tf.sqrt(tf.cast(height, tf.float32))
    return tf.reshape(tf.einsum("bqk,bkc->bqc", tf.nn.softmax(scores), tokens), tf.shape(x))


def instance_norm(x, kernel):
    mean, variance = tf.nn.moments(x, axes=[1, 2], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5)


def spatial_gate(x, kernel):
    pooled = [tf.reduce_mean(x, axis=-1, keepdims=True), tf.reduce_max(x, -1, True, name="most")]
    return tf.sigmoid(tf.concat(pooled, axis=3))


FUNCTIONS = {
    "attend": attend,
    "instance_norm": instance_norm,
    "spatial_gate": spatial_gate,
    "conv": lambda x, k: tf.nn.swish(tf.nn.conv2d(x, k, [1, 2, 2, 1], "SAME")),
    "depthwise": lambda x, k: tf.nn.depthwise_conv2d(x, k, strides=[1] * 4, padding="VALID"),
    "reflect": lambda x, _: tf.pad(x, [[0, 0], [1, 2], [2, 1], [0, 0]], "REFLECT"),
    "resize": lambda x, _: tf.image.resize(images=x, size=tf.shape(x)[1:3] * 2),
    "shuffle": lambda x, _: tf.nn.depth_to_space(tf.nn.leaky_relu(x), 2),
    "constant": lambda x, _: tf.multiply(x, tf.constant([1.0, 2, 3, 4])) - tf.ones([4]),
    "gather": lambda x, _: tf.gather(x, [2, 0], None, 3),
    "stacked_shape": lambda x, _: tf.reshape(x, tf.stack([-1, tf.reduce_prod(tf.shape(x)[1:])])),
    "halves": lambda x, _: tf.maximum(*tf.split(tf.transpose(x, [0, 2, 1, 3]), 2, axis=-1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_port_agrees_and_trains(name):
    model = functional((4, 6, 5), Custom(FUNCTIONS[name]))
    port = convtwin.to_torch(model)
    assert_same_output(model, port, noise(3, 4, 6, 5))
    assert [p.numel() for p in port.parameters() if p.requires_grad] == [72]


def test_a_mean_of_integers_is_refused():
    def rare(x, _):
        return x + tf.cast(tf.reduce_mean(tf.cast(x > 8, tf.int32)), tf.float32)

    with pytest.raises(convtwin.UnsupportedError, match="mean of integers"):
        convtwin.to_torch(functional((4, 6, 5), Custom(rare)))


def test_tensorflow_is_left_as_it_was():
    convtwin.to_torch(functional((4, 6, 5), Custom(instance_norm)))
    with pytest.raises(ValueError, match="KerasTensor cannot be used"):
        tf.nn.relu(keras.Input((3,)))
    np.testing.assert_array_equal(tf.nn.relu([-1.0, 1.0]), [0, 1])
