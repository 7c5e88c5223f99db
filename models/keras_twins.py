"""The twins in Keras. Images are (batch, height, width, channels); classifiers give logits."""

import keras
from keras import layers

from convtwin.models.edges import EDGE_KERNELS, Direction


def _torch_start() -> keras.Initializer:
    """PyTorch's first weights. From Keras's own, the MNIST CNN learns more slowly."""
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")


def mnist_cnn() -> keras.Sequential:
    """Two convolution blocks with batch normalisation, for 28x28x1 digits."""
    # Keras defaults to epsilon 1e-3 and momentum 0.99. These are PyTorch's defaults: its
    # momentum of 0.1 weighs the new batch, where Keras's weighs the old average.
    like_torch = {"epsilon": 1e-5, "momentum": 0.9}
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 3, padding="same", kernel_initializer=_torch_start()),
            layers.BatchNormalization(**like_torch),
            layers.ReLU(),
            layers.MaxPooling2D(2),  # 14x14x32
            layers.Conv2D(64, 3, padding="same", kernel_initializer=_torch_start()),
            layers.BatchNormalization(**like_torch),
            layers.ReLU(),
            layers.MaxPooling2D(2),  # 7x7x64
            layers.Flatten(),
            layers.Dense(128, activation="relu", kernel_initializer=_torch_start()),
            layers.Dropout(0.25),
            layers.Dense(10, kernel_initializer=_torch_start()),
        ],
        name="mnist_cnn",
    )


def cifar10_cnn() -> keras.Sequential:
    """Two plain convolution blocks, for 32x32x3 photographs."""
    return keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(2),  # 16x16x32
            layers.Conv2D(64, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(2),  # 8x8x64
            layers.Flatten(),
            layers.Dense(512, activation="relu"),
            layers.Dense(10),
        ],
        name="cifar10_cnn",
    )


def mnist_mlp() -> keras.Sequential:
    """The baseline for 28x28x1 digits: it does not know which pixels are neighbours."""
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Flatten(),
            layers.Dense(512, activation="relu"),
            layers.Dense(10),
        ],
        name="mnist_mlp",
    )


def cifar10_mlp() -> keras.Sequential:
    """The same baseline for 32x32x3 photographs."""
    return keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            layers.Flatten(),
            layers.Dense(512, activation="relu"),
            layers.Dense(10),
        ],
        name="cifar10_mlp",
    )


def edge_filter(direction: Direction = "vertical") -> keras.Sequential:
    """A fixed 3x3 edge kernel over a grey image of any size."""
    conv = layers.Conv2D(1, 3, use_bias=False, trainable=False)
    model = keras.Sequential([keras.Input((None, None, 1)), conv], name="edge_filter")
    # The kernel is (height, width, in, out).
    conv.set_weights([EDGE_KERNELS[direction].reshape(3, 3, 1, 1)])
    return model


CLASSIFIERS = {build.__name__: build for build in (mnist_cnn, mnist_mlp, cifar10_cnn, cifar10_mlp)}
