"""A Keras source may run on Keras's torch backend, which is chosen once for a process."""

import os
import subprocess
import sys

SCRIPT = """
import keras, torch
from keras import layers, ops
import convtwin

class Positions(layers.Layer):
    def __init__(self):
        super().__init__()
        self.table = layers.Embedding(5, 4)

    def call(self, x):
        return x + self.table(ops.arange(5))

steps = [layers.Conv1D(4, 3, 2, "same"), layers.BatchNormalization(), Positions(), layers.GRU(3)]
model = keras.Sequential([keras.Input((10, 2)), *steps])
port, x = convtwin.to_torch(model), torch.rand(3, 10, 2)
torch.testing.assert_close(port(x.movedim(-1, 1)), model(x))
assert any("table" in name for name, _ in port.named_parameters())
assert not {p.data_ptr() for p in port.parameters()} & {p.data_ptr() for p in model.parameters()}
"""


def test_custom_layer_keeps_its_sublayers():
    environment = os.environ | {"KERAS_BACKEND": "torch"}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
