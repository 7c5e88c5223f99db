"""TensorFlow turns oneDNN on for some processors only, and its plain kernels are not the same."""

import os
import subprocess
import sys

SCRIPT = """
import convtwin, keras, numpy as np, pytest, torch
from keras import layers

x = torch.randn(2, 2, 3, 3, 6)
module = torch.nn.AvgPool3d((2, 1, 1), (2, 3, 3), (0, 0, 0), ceil_mode=True)
port = convtwin.to_keras(module, x)
np.testing.assert_allclose(port(x.movedim(1, -1).numpy()), module(x).movedim(1, -1), atol=1e-6)

def model(layer, *sizes):
    return keras.Sequential([keras.Input((*sizes, 2)), layer])

for shifted in (
    model(layers.Conv3D(2, 1, 3, "same", name="culprit"), 4, 4, 6),
    model(layers.MaxPooling3D(1, 3, "same", name="culprit"), None, None, None),
):
    with pytest.raises(convtwin.UnsupportedError, match="(?s)TF_ENABLE_ONEDNN_OPTS=1.*culprit"):
        convtwin.to_torch(shifted)
convtwin.to_torch(model(layers.Conv3D(2, 1, 3, "same"), 4, 5, 7))
"""


def test_same_padding_on_volumes():
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, env=environment)
