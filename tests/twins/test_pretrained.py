"""Real pretrained ResNets go to Keras and back."""

import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

import convtwin
from support.twin_checks import last, output

RELOAD = """
import sys
sys.modules["convtwin"] = None
import keras, numpy as np
for name in sys.argv[1:]:
    model = keras.saving.load_model(f"{name}.keras", safe_mode=True)
    np.save(f"{name}.npy", model(np.load("photographs.npy")))
"""
NAMES = ("resnet18.a1_in1k", "resnet50.a1_in1k")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.download
def test_resnets_go_to_keras_and_back(tmp_path):
    prepare = timm.data.create_transform(224)
    images = [Image.fromarray(image) for image in load_sample_images().images]
    photographs = torch.stack([prepare(image) for image in (*images, images[0].rotate(90))]).numpy()
    expected = {}
    for name in NAMES:
        module = timm.create_model(name, pretrained=True).eval()
        model = convtwin.to_keras(module, torch.zeros(2, 3, 224, 224))
        back = convtwin.to_torch(model)
        expected[name] = output(module, photographs)
        for port in (model, back):
            assert_close(output(port, photographs), expected[name])
            assert_close(output(port, photographs[:1]), expected[name][:1])
        model.save(tmp_path / f"{name}.keras")

    np.save(tmp_path / "photographs.npy", last(photographs))
    subprocess.run([sys.executable, "-c", RELOAD, *NAMES], cwd=tmp_path, check=True)
    for name in NAMES:
        assert_close(np.load(tmp_path / f"{name}.npy"), expected[name])
