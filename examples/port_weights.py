"""Move a PyTorch model's weights into its hand-written Keras twin.

python examples/port_weights.py FOLDER
"""

import sys
from pathlib import Path

import keras
import torch
from keras import layers
from torch import nn

import convtwin


def torch_model():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(8 * 16 * 16, 10),
    )


def keras_model():
    return keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            layers.ZeroPadding2D(1),  # padding="same" would pad only after the image at stride 2
            layers.Conv2D(8, 3, strides=2, activation="relu"),
            layers.Flatten(),
            layers.Dense(10),
        ]
    )


def port(source, target, folder):
    """Write report.html and, if the twins agree, model.keras."""
    try:
        report = convtwin.transfer(source, target, torch.randn(1, 3, 32, 32))
    except convtwin.MismatchError as error:
        report = error.report
    report.show()
    report.save(folder / "report.html")
    if report.ok:
        target.save(folder / "model.keras")
    return report.ok


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    trained = torch_model()  # load your state_dict here
    sys.exit(0 if port(trained, keras_model(), Path(sys.argv[1])) else 1)
