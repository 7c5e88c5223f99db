"""Custom layers and subclassed models, written as users write them."""

import keras
import numpy as np
from keras import layers, ops


class Scale(layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight((shape[-1],), "ones")
        self.bias = self.add_weight((), "zeros", name="bias")

    def call(self, x):
        return x * ops.softplus(self.gain) + self.bias


class Tokens(layers.Layer):
    """Patches, a class token and a free position embedding."""

    def build(self, shape):
        self.project = layers.Conv2D(6, 2, strides=2)
        self.project.build(shape)
        self.token = self.add_weight((1, 1, 6), name="token")
        self.positions = self.add_weight((1, shape[1] * shape[2] // 4 + 1, 6), name="positions")

    def call(self, x):
        batch = ops.shape(x)[0]
        patches = ops.reshape(self.project(x), (batch, -1, 6))
        token = ops.broadcast_to(self.token, (batch, 1, 6))
        return ops.concatenate([token, patches], axis=1) + self.positions


class Positions(layers.Layer):
    def build(self, shape):
        self.table = layers.Embedding(40, shape[-1])
        self.table.build()

    def call(self, x):
        return x + self.table(ops.arange(ops.shape(x)[1]))


class Patches(layers.Layer):
    def call(self, x):
        patches = ops.image.extract_patches(x, 2)
        batch, rows, columns, depth = ops.shape(patches)
        return ops.reshape(patches, (batch, rows * columns, depth))


class Latents(layers.Layer):
    """Two projections of the same learned queries."""

    def build(self, shape):
        self.queries = self.add_weight((3, shape[-1]), name="queries_kernel")
        self.parts = [layers.Dense(shape[-1]) for _ in range(2)]
        for part in self.parts:
            part.build(self.queries.shape)

    def call(self, x):
        keys, values = (part(self.queries) for part in self.parts)
        return ops.softmax(x @ ops.transpose(keys)) @ values


class Tied(layers.Layer):
    def build(self, shape):
        self.encode = layers.Dense(3)
        self.encode.build(shape)

    def call(self, x):
        return ops.matmul(self.encode(x), ops.transpose(self.encode.kernel))


class ShiftedWindows(layers.Layer):
    """Swin's attention: rolled windows, and a bias that is looked up by relative position."""

    def build(self, shape):
        self.qkv = layers.Dense(3 * shape[-1])
        self.qkv.build(shape)
        self.table = self.add_weight((9, 2), name="table")
        offsets = np.arange(16).reshape(4, 4) % 9
        self.index = keras.Variable(offsets, dtype="int32", trainable=False)

    def call(self, x):
        _, height, width, depth = x.shape
        x = ops.roll(x, shift=[-1, -1], axis=[1, 2])
        x = ops.reshape(x, (-1, height // 2, 2, width // 2, 2, depth))
        x = ops.reshape(ops.transpose(x, (0, 1, 3, 2, 4, 5)), (-1, 4, depth))
        qkv = ops.transpose(ops.reshape(self.qkv(x), (-1, 4, 3, 2, depth // 2)), (2, 0, 3, 1, 4))
        bias = ops.reshape(ops.take(self.table, ops.reshape(self.index, (-1,)), axis=0), (4, 4, -1))
        scores = qkv[0] @ ops.transpose(qkv[1], (0, 1, 3, 2)) + ops.transpose(bias, (2, 0, 1))
        x = ops.transpose(keras.activations.softmax(scores) @ qkv[2], (0, 2, 1, 3))
        x = ops.reshape(x, (-1, height // 2, width // 2, 2, 2, depth))
        return ops.reshape(ops.transpose(x, (0, 1, 3, 2, 4, 5)), (-1, height, width, depth))


class GeneralisedMean(layers.Layer):
    def build(self, shape):
        self.power = self.add_weight((1,), "ones")

    def call(self, x):
        x = ops.power(ops.maximum(x, 1e-6), self.power)
        return ops.power(ops.mean(x, (1, 2)), 1.0 / self.power)


class Coordinates(layers.Layer):
    def call(self, x):
        batch, height, width, _ = ops.shape(x)
        grid = ops.stack(ops.meshgrid(ops.linspace(-1, 1, width), ops.linspace(-1, 1, height)), -1)
        return ops.concatenate([x, ops.repeat(ops.cast(grid, x.dtype)[None], batch, 0)], -1)


class Unrolled(layers.Layer):
    """A stock cell in a Python loop."""

    def build(self, shape):
        self.cell = layers.GRUCell(3)
        self.cell.build((shape[0], shape[2]))

    def call(self, x):
        state = [ops.zeros((ops.shape(x)[0], 3))]
        for step in ops.unstack(x, axis=1):
            y, state = self.cell(step, state)
        return y


class ChannelShuffle(layers.Layer):
    def call(self, x):
        _, height, width, depth = x.shape
        x = ops.reshape(x, (-1, height, width, 2, depth // 2))
        return ops.reshape(ops.transpose(x, (0, 1, 2, 4, 3)), (-1, height, width, depth))


class ResizeTo(layers.Layer):
    def call(self, x, other):
        return ops.image.resize(x, ops.shape(other)[1:3])

    def compute_output_shape(self, x_shape, other_shape):
        return (*other_shape[:3], x_shape[3])


class DoubledConv(layers.Conv2D):
    def call(self, x):
        return 2 * super().call(x)


class GatedDense(layers.Dense):
    def call(self, x):
        return super().call(x) * ops.sigmoid(x @ self.kernel)


class StandardisedConv(layers.Conv2D):
    def convolution_op(self, x, kernel):
        mean, variance = ops.moments(kernel, (0, 1, 2), keepdims=True)
        return ops.conv(x, (kernel - mean) / ops.sqrt(variance + 1e-5))


class WideConv(layers.Conv2D):
    def __init__(self):
        super().__init__(4, 5, padding="same")


class Sum(layers.Add):
    pass


class FrozenNorm(layers.BatchNormalization):
    def call(self, x):
        return super().call(x, training=False)


class MonteCarloDropout(layers.Dropout):
    def call(self, x):
        return super().call(x, training=True)


class DropPath(layers.Layer):
    def __init__(self, rate):
        super().__init__()
        self.keep = 1 - rate
        self.seed = keras.random.SeedGenerator(0)

    def call(self, x, training=None):
        if not training:
            return x
        shape = (ops.shape(x)[0], *[1] * (len(x.shape) - 1))
        return x / self.keep * ops.floor(self.keep + keras.random.uniform(shape, seed=self.seed))


class Penalised(layers.Layer):
    def __init__(self):
        super().__init__()
        self.tracker = keras.metrics.Mean()

    def call(self, x):
        self.add_loss(ops.mean(x))
        self.tracker.update_state(x)
        return ops.tanh(x)


class Residual(layers.Layer):
    def __init__(self, depth, **options):
        super().__init__(**options)
        self.steps = [layers.Conv2D(depth, 3, padding="same"), layers.BatchNormalization()]
        self.drop = layers.SpatialDropout2D(0.5)
        self.activate = self._relu

    def build(self, shape):
        for step in self.steps:
            step.build(shape)

    def _relu(self, x):
        return keras.activations.relu(x)

    def call(self, x, training=False):
        y = x
        for step in self.steps:
            is_norm = isinstance(step, layers.BatchNormalization)
            y = step(y, training=training) if is_norm else 2 * step(y)
        return self.activate(layers.Add()([x, self.drop(y)]))


class Classifier(keras.Model):
    def __init__(self):
        super().__init__()
        self.stem = layers.Conv2D(4, 3, strides=2, padding="same")
        self.blocks = [Residual(4) for _ in range(3)]
        self.heads = {"label": layers.Dense(5), "box": layers.Dense(4, "sigmoid")}

    def call(self, images):
        x = self.stem(images)
        for block in self.blocks:
            x = block(x)
        x = ops.mean(x, axis=(1, 2))
        return {name: head(x) for name, head in self.heads.items()}


class Extended(keras.Model):
    """A functional model that adds to its own graph."""

    def __init__(self):
        x = keras.Input((5,))
        super().__init__(x, layers.Dense(3)(x))

    def call(self, x, training=None):
        return ops.tanh(super().call(x, training=training))
